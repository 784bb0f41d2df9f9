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

static void expect_verdict(const char *text, enum git_verdict verdict, size_t count)
{
    struct git_config config = {0};
    git_settings offending = {0};
    git_config_parse(&config, text, strlen(text));
    if (git_judge_config(&config, &offending) != verdict || offending.count != count)
        fail_msg("%s", text);
    ARRAY_FREE(&offending);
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
        expect_verdict(harmless[i], GIT_HARMLESS, 0);
    for (size_t i = 0; i < COUNT_OF(harmful); i++)
        expect_verdict(harmful[i], GIT_HARMFUL, 1);
    expect_verdict("[core]worktree=../x", GIT_NAMES_WORK_TREE, 1);
    expect_verdict("[core]bare\n[", GIT_HARMFUL, 0);
}

static void todo_lists(void **state)
{
    (void)state;
    struct text kept = {0};
    assert_int_equal(git_todo_without_exec(&kept, BYTES("exec a\nedit 1\n \tx b\n# x\nexec\tc")),
                     3);
    assert_string_equal(kept.bytes, "edit 1\n# x\n");
    text_free(&kept);
}

#define LFS_HOOK(complaint)                                                    \
    "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { echo >&2 \"" complaint \
    "\"; exit 2; }\ngit lfs pre-push \"$@\"\n"

static void lfs_hooks(void **state)
{
    (void)state;
    assert_true(git_is_lfs_hook("pre-push", LFS_HOOK("\\nNo 'git-lfs' here.\\n")));
    assert_false(git_is_lfs_hook("post-merge", LFS_HOOK("No.")));
    assert_false(git_is_lfs_hook("pre-push", LFS_HOOK("$(x)")));
    assert_false(git_is_lfs_hook("pre-push", LFS_HOOK("\\")));
    assert_false(git_is_lfs_hook("pre-push", LFS_HOOK("No.") "x\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(syntax),     cmocka_unit_test(booleans),  cmocka_unit_test(settings),
        cmocka_unit_test(todo_lists), cmocka_unit_test(lfs_hooks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
