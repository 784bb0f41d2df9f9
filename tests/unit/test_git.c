#include "launcher/git/git.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define BYTES(literal) literal, sizeof(literal) - 1

static void syntax(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        size_t length;
        const char *settings;
        size_t malformed_line;
    } cases[] = {
        {BYTES(""), "", 0},
        {BYTES("\xef\xbb\xbf[A]\r\nB = c \r\nd\r\n"), "a||b=c;a||d;", 0},
        {BYTES("[a \"B.\\\"\\c\"]k=v"), "a|B.\"c|k=v;", 0},
        {BYTES("[a.B] k = v # [c]\n; x\n[d][e]f="), "a|b|k=v;e||f=;", 0},
        {BYTES("[a]k = \" x;\" y\\\n z\\t\\n\\\\ ;\\\nl"), "a||k= x; y z\t\n\\;a||l;", 0},
        {BYTES("[a]\rk=v\rl=w"), "a||k=v\rl=w;", 0},
        {BYTES("[core \"pager\0\"]bare=x\0y"), "core||pager=x;", 0},
        {BYTES("k=v"), "||k=v;", 0},
        {BYTES("\xef\xbb[a]"), "", 1},
        {BYTES("[a]\nk=v\nl=\"w\nm=x"), "a||k=v;", 3},
        {BYTES("[a]k=\\x"), "", 1},
        {BYTES("[a]k # comment"), "", 1},
        {BYTES("[a \"b\" ]"), "", 1},
        {BYTES("[]"), "", 1},
        {BYTES("\n[a]1=2"), "", 2},
        {BYTES("[a]\0"), "", 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct git_config config = {0};
        struct text seen = {0};
        text_add(&seen, "");
        bool is_valid = git_config_parse(&config, cases[i].text, cases[i].length);
        FOR_EACH (each, &config.settings)
            text_printf(&seen, "%s|%s|%s%s%s;", each->section,
                        each->subsection ? each->subsection : "", each->key, each->value ? "=" : "",
                        each->value ? each->value : "");
        assert_string_equal(seen.bytes, cases[i].settings);
        assert_int_equal(config.malformed_line, cases[i].malformed_line);
        assert_int_equal(is_valid, !cases[i].malformed_line);
        text_free(&seen);
        git_config_free(&config);
    }
}

static void booleans(void **state)
{
    (void)state;
    static const struct {
        const char *value;
        int meaning;
    } cases[] = {{NULL, 1}, {"", 0},   {"YES", 1}, {"Off", 0}, {"0x0", 0},
                 {"-2", 1}, {"0k", 0}, {"2g", -1}, {"y", -1},  {"1 ", -1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(git_boolean(cases[i].value), cases[i].meaning);
}

static void expect_offenders(const char *text, size_t expected)
{
    struct git_config config = {0};
    size_t count = 0;
    assert_true(git_config_parse(&config, text, strlen(text)));
    FOR_EACH (setting, &config.settings)
        count += !git_setting_is_harmless(setting);
    if (count != expected)
        fail_msg("%s", text);
    git_config_free(&config);
}

static void settings(void **state)
{
    (void)state;
    static const char *const harmless[] = {
        "[core]bare\nfsmonitor=false\nhooksPath=/dev/null",
        "[remote \"a/b\"]url=https://u:p@host/r\npushurl=git@[::1]:r\ntagOpt=--no-tags\npromisor",
        "[remote \"o\"]url=ssh://git@host:22/~u/r\nurl=../a b/c:d\nurl=file:///r",
        "[branch \"b\"]remote=.\npushRemote=git@host:r.git\nmerge=refs/heads/b",
        "[submodule \"s\"]update=rebase",
        "[lfs \"https://host/r.git/info/lfs\"]access=basic",
        "[filter \"lfs\"]process=git-lfs filter-process",
    };
    static const char *const harmful[] = {
        "[core]fsmonitor=x",
        "[core]hooksPath=x",
        "[core]worktree=../x",
        "[core \"x\"]bare",
        "[include]path=x",
        "[includeIf \"gitdir:/\"]path=x",
        "[alias]st=status",
        "[extensions]partialClone=ext::x",
        "[extensions]unknown",
        "[remote \"o\"]url=ext::sh -c x",
        "[remote \"o\"]url=helper://x",
        "[remote \"o\"]url=HTTPS://x",
        "[remote \"o\"]url=--upload-pack=x",
        "[remote \"o\"]url=ssh://-oProxyCommand=x/r",
        "[remote \"o\"]url=ssh://%2doProxyCommand=x/r",
        "[remote \"o\"]url=ssh://`x`host/r",
        "[remote \"o\"]url=u@-host:r",
        "[remote \"o\"]url=https://host/\\nx",
        "[remote \"o\"]uploadpack=x",
        "[remote \"o\"]vcs=x",
        "[remote \"ext::x\"]promisor",
        "[branch \"b\"]remote=ext::x",
        "[branch \"b\"]mergeOptions=-s x",
        "[submodule \"s\"]update=!x",
        "[url \"ext::x\"]insteadOf=https://",
        "[protocol \"ext\"]allow=always",
        "[lfs \"customtransfer.x\"]path=x",
        "[filter \"lfs\"]clean=git-lfs clean -- %f x",
    };
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        expect_offenders(harmless[i], 0);
    for (size_t i = 0; i < COUNT_OF(harmful); i++)
        expect_offenders(harmful[i], 1);
}

static bool is_host_allowed(void *context, const char *host, unsigned port)
{
    (void)context;
    return (strcmp(host, "good") == 0 || strcmp(host, "::1") == 0) && (port == 443 || port == 22);
}

static bool is_host_familiar(void *context, const char *host)
{
    (void)context;
    return strcmp(host, "other") == 0;
}

static bool is_work_tree_allowed(void *context, const char *path)
{
    (void)context;
    return *path != '/';
}

/* `at_launch` is NULL for a new repository. An empty `offender` means that the change passes. */
static void expect_change(const char *at_launch, const char *before, const char *after,
                          const char *offender)
{
    const char *texts[] = {before, after, at_launch ? at_launch : "", "[alias]co=checkout"};
    struct git_config configs[COUNT_OF(texts)] = {0};
    struct text found = {0};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        git_config_parse(&configs[i], texts[i], strlen(texts[i]));
    struct git_change change = {
        .before = *before ? &configs[0] : NULL,
        .after = &configs[1],
        .at_launch = at_launch ? &configs[2] : NULL,
        .template = &configs[3],
        .is_host_allowed = is_host_allowed,
        .is_host_familiar = is_host_familiar,
        .is_work_tree_allowed = is_work_tree_allowed,
    };
    text_add(&found, "");
    if (git_change_is_harmless(&change, &found) != !*offender || strcmp(found.bytes, offender) != 0)
        fail_msg("\"%s\" for:\n%s", found.bytes, after);
    text_free(&found);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        git_config_free(&configs[i]);
}

#define HOOKS "[core]hooksPath=.husky\n"
#define INCLUDE "[include]path=more\n"
#define ORIGIN "[remote \"origin\"]url=https://other/r\n"
#define MODULE "[submodule \"s\"]url=https://other/s\n"
#define USERS HOOKS INCLUDE ORIGIN MODULE

static void changes_to_an_existing_repository(void **state)
{
    (void)state;
    static const struct {
        const char *after, *offender;
    } cases[] = {
        {USERS, ""},
        {"[user]name=me\n" USERS "[user]email=me@host", ""},
        {USERS "[branch \"b\"]remote=origin\nmerge=refs/heads/b\npushRemote=.", ""},
        {USERS "[remote \"origin\"]fetch=+refs/heads/b:refs/remotes/origin/b", ""},
        {USERS "[remote \"new\"]url=https://good/r\n[remote]pushDefault=new", ""},
        {USERS "[submodule \"new\"]url=git@good:s\nactive=true", ""},
        {HOOKS INCLUDE ORIGIN, ""},
        {USERS "[alias]co=checkout", "alias.co"},
        {USERS "[core]hooksPath=/dev/null", "core.hookspath"},
        {USERS "[extensions]objectFormat=sha256", "extensions.objectformat"},
        {USERS "[core]worktree=/", "core.worktree"},
        {INCLUDE ORIGIN MODULE, "core.hookspath"},
        {INCLUDE HOOKS ORIGIN MODULE, "include.path"},
        {HOOKS INCLUDE MODULE, "remote.origin.url"},
        {HOOKS INCLUDE "[remote \"origin\"]url=https://good/r", "remote.origin.url"},
        {USERS "[remote.ORIGIN]url=https://good/r", "remote.origin.url"},
        {USERS "[remote \"origin\"]pushurl=../r", "remote.origin.pushurl"},
        {USERS "[remote \"origin\"]mirror", "remote.origin.mirror"},
        {USERS "[remote \"origin\"]proxy=good", "remote.origin.proxy"},
        {USERS "[remote \".\"]url=https://good/r", "remote...url"},
        {USERS "[remote \"other:r\"]promisor", "remote.other:r.promisor"},
        {USERS "[url \"good:\"]insteadOf=https://other/", "url.good:.insteadof"},
        {USERS "[url \"good:\"]pushInsteadOf=https://other/", "url.good:.pushinsteadof"},
        {USERS "[http]proxy=good", "http.proxy"},
        {USERS "[branch \"b\"]remote=https://good/r", "branch.b.remote"},
        {USERS "[branch \"b\"]pushRemote=undefined", "branch.b.pushremote"},
        {USERS "[remote]pushDefault=good:r", "remote.pushdefault"},
        {USERS "[extensions]partialClone=good:r", "extensions.partialclone"},
        {USERS "[submodule \"s\"]url=https://good/s", "submodule.s.url"},
        {USERS "[submodule \"new\"]url=https://other/s", "submodule.new.url"},
        {USERS "[", "the malformed line 5"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_change(USERS, USERS, cases[i].after, cases[i].offender);

    /* What has been removed can come back only as it was. */
    expect_change(USERS, HOOKS, HOOKS MODULE, "");
    expect_change(USERS, HOOKS, HOOKS "[submodule \"s\"]url=good:s", "submodule.s.url");
    expect_change(USERS, HOOKS, HOOKS "[remote \"origin\"]url=good:r", "remote.origin.url");
    expect_change("", "[branch \"a\"]remote=other:r", "[branch \"b\"]remote=other:r", "");
    expect_change("", "[core]fsmonitor=x", "[core]fsmonitor=x\nfsmonitor=no", "core.fsmonitor");
}

static void expect_new_remote(const char *url, const char *offender)
{
    struct text after = {0};
    text_printf(&after, "[remote \"r\"]url=\"%s\"", url);
    expect_change("", "", after.bytes, offender);
    text_free(&after);
}

static void the_host_of_a_new_remote(void **state)
{
    (void)state;
    static const char *const allowed[] = {
        "https://good",
        "https://u:p%40@good:443/r",
        "ssh://git@good/r",
        "good:r",
        "git@[::1]:r",
        "../r",
        "/other:r",
        "file:///r",
        "ssh://me@mail@good:22/r",
    };
    static const char *const refused[] = {
        "https://other/good",
        "https://good@other/r",
        "https://other#@good/r",
        "https://other?@good/r",
        "https://other\\\\@good/r",
        "https://good:1/r",
        "https://good:443@other",
        "https://good.other/r",
        "http://good/r",
        "ssh://other%2f@good/r",
        "ssh://[other]@good/r",
        "ssh://good/@[other]/r",
        "good:@[other]:r",
        "other:x@good:r",
        "ssh://good/%40%5Bother%5D/r",
        "ext::good",
        "https::https://good/r",
        "https:///good",
    };
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        expect_new_remote(allowed[i], "");
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        expect_new_remote(refused[i], "remote.r.url");
}

static void changes_to_a_new_repository(void **state)
{
    (void)state;
    expect_change(NULL, "", ORIGIN MODULE "[core]worktree=../../s\n[alias]co=checkout", "");
    expect_change(NULL, ORIGIN, "[remote \"origin\"]url=good:r\n[branch \"b\"]remote=other:r", "");
    expect_change(NULL, "", "[remote \"o\"]url=third:r", "remote.o.url");
    expect_change(NULL, "", "[remote \"o\"]pushurl=https://other:1/r", "remote.o.pushurl");
    expect_change(NULL, "", "[branch \"b\"]remote=third:r", "branch.b.remote");
    expect_change(NULL, "[remote \"o\"]url=third:r", "[remote \"p\"]url=third:r", "");
    expect_change(NULL, "", "[remote \"origin\"]url=ext::x", "remote.origin.url");
    expect_change(NULL, "", "[alias]co=!x", "alias.co");
    expect_change(NULL, "", HOOKS, "core.hookspath");
    expect_change(NULL, "", "[remote \"o\"]url=good:r\npromisor", "");
    expect_change(NULL, ORIGIN, ORIGIN "promisor", "remote.origin.promisor");
    expect_change(NULL, "", ORIGIN "url=good:r\npromisor", "remote.origin.promisor");
    expect_change(NULL, "", "[remote \"other:r\"]promisor", "remote.other:r.promisor");
    expect_change(NULL, "", ORIGIN "[extensions]partialClone=origin", "extensions.partialclone");
    expect_change(ORIGIN, ORIGIN, ORIGIN "promisor", "remote.origin.promisor");
    expect_change(ORIGIN "promisor", ORIGIN "promisor", ORIGIN "promisor\n[user]name=me", "");
}

static void names(void **state)
{
    (void)state;
    assert_int_equal(git_file_kind("Config.worktree"), GIT_CONFIG);
    assert_int_equal(git_file_kind("rebase-merge/git-rebase-todo"), GIT_TODO);
    assert_int_equal(git_file_kind("index"), GIT_OTHER);
    assert_true(git_is_hook_name("pre-commit"));
    assert_true(git_is_hook_name("Post-Checkout."));
    assert_true(git_is_hook_name("po\xc5\xbft-commit"));
    assert_false(git_is_hook_name("pre-commit.sample"));
    assert_false(git_is_hook_name("README"));
}

static struct text text_of(const char *string)
{
    return (struct text){.bytes = (char *)string, .length = strlen(string)};
}

static void expect_kept(enum git_file_kind kind, const char *before, const char *after)
{
    struct text text = text_of(before), kept = {0};
    assert_int_equal(git_filter_sequencer_file(kind, &text, &kept), strcmp(before, after) == 0);
    assert_string_equal(kept.bytes, after);
    text_free(&kept);
}

static void sequencer_files(void **state)
{
    (void)state;
    expect_kept(GIT_TODO, "exec a\nedit 1\n \tx b\n# x\nexec\tc", "edit 1\n# x\n");
    expect_kept(GIT_TODO, "pick 1 a/b\n", "pick 1 a/b\n");
    expect_kept(GIT_STRATEGY, "ort\n", "ort\n");
    expect_kept(GIT_STRATEGY, "a/b\n", "");
}

#define LFS_HOOK(message)                                                    \
    "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { echo >&2 \"" message \
    "\"; exit 2; }\ngit lfs pre-push \"$@\"\n"

static bool is_expected(const char *path, bool is_symlink, const char *content)
{
    struct git_hook original = {"hooks/pre-commit", false, text_of("lint")};
    struct git_template template = {.hooks = {&original, 1, 1}};
    return git_hook_is_expected(&template, &(struct git_hook){path, is_symlink, text_of(content)});
}

static void hooks_of_a_fresh_clone(void **state)
{
    (void)state;
    assert_true(is_expected("hooks/pre-commit", false, "lint"));
    assert_false(is_expected("hooks/pre-commit", true, "lint"));
    assert_false(is_expected("hooks/pre-commit", false, "lint2"));
    assert_false(is_expected("hooks/pre-push", false, "lint"));
    assert_true(is_expected("hooks/pre-push", false, LFS_HOOK("\\nNo 'git-lfs' here.\\n")));
    assert_false(is_expected("hooks/post-merge", false, LFS_HOOK("No.")));
    assert_false(is_expected("hooks/pre-push", false, LFS_HOOK("$(x)")));
    assert_false(is_expected("hooks/pre-push", false, LFS_HOOK("\\")));
    assert_false(is_expected("hooks/pre-push", false, LFS_HOOK("No.") "x\n"));
}

static void add_number(struct text *index, size_t number, size_t size)
{
    while (size-- > 0)
        text_add_bytes(index, &(unsigned char){(unsigned char)(number >> 8 * size)}, 1);
}

static void add_entry(struct text *index, const char *path)
{
    static const char zeros[60];
    text_add_bytes(index, zeros, sizeof zeros);
    add_number(index, strlen(path), 2);
    text_add(index, path);
    text_add_bytes(index, zeros, 8 - (62 + strlen(path)) % 8);
}

static struct text index_with(const char *path)
{
    struct text index = {0};
    text_add_bytes(&index, BYTES("DIRC\0\0\0\2\0\0\0\1"));
    add_entry(&index, path);
    return index;
}

static bool finish_index(struct text index, size_t id_size)
{
    text_add(&index, "the twenty byte sum.");
    bool is_harmless = git_index_is_harmless(index.bytes, index.length, id_size);
    text_free(&index);
    return is_harmless;
}

static void paths_in_an_index(void **state)
{
    (void)state;
    static const char *const harmless[] = {"a", "a/..b/.../c", ".gitignore", "sparse/", ""};
    static const char *const harmful[] = {"../a",        "a/../../b",  "/a",
                                          ".git/config", "a/.GIT. /b", "git~1/config"};
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        assert_true(finish_index(index_with(harmless[i]), 20));
    for (size_t i = 0; i < COUNT_OF(harmful); i++)
        assert_false(finish_index(index_with(harmful[i]), 20));
    assert_false(finish_index(index_with("a"), 32));
    assert_true(git_index_is_harmless(BYTES("another program's file"), 20));
}

/* The index has one entry at 12, an extension at 76 that hides another at 84, and an IEOT. */
static bool is_harmless_with_offsets(size_t block, size_t extensions)
{
    struct text index = index_with("a");
    text_add_bytes(&index, BYTES("HIDE\0\0\0\110"));
    add_entry(&index, "../a");
    text_add_bytes(&index, BYTES("IEOT\0\0\0\14\0\0\0\1"));
    add_number(&index, block, 4);
    add_number(&index, 1, 4);
    text_add_bytes(&index, BYTES("EOIE\0\0\0\30"));
    add_number(&index, extensions, 4);
    text_add(&index, "a twenty byte digest");
    return finish_index(index, 20);
}

static void offsets_in_an_index(void **state)
{
    (void)state;
    assert_true(is_harmless_with_offsets(12, 76));
    assert_false(is_harmless_with_offsets(84, 76));
    assert_false(is_harmless_with_offsets(1000, 76));
    assert_false(is_harmless_with_offsets(12, 84));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(syntax),
        cmocka_unit_test(booleans),
        cmocka_unit_test(settings),
        cmocka_unit_test(changes_to_an_existing_repository),
        cmocka_unit_test(the_host_of_a_new_remote),
        cmocka_unit_test(changes_to_a_new_repository),
        cmocka_unit_test(names),
        cmocka_unit_test(sequencer_files),
        cmocka_unit_test(hooks_of_a_fresh_clone),
        cmocka_unit_test(paths_in_an_index),
        cmocka_unit_test(offsets_in_an_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
