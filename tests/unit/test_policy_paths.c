#include "tests/unit/policy_cases.h"

#include "conf/conf.h"

#define HIDE(item, ...) CASE(FILESYSTEM "deny_read = " item "\n", __VA_ARGS__)

static void home_and_variables_expand(void **state)
{
    (void)state;
    CHECK_POLICIES(
        HIDE("~, ~/a/, \"~/b c\", /",
             "hide /home/me; hide /home/me/a/; hide /home/me/b c; hide //"),
        HIDE("$A/x, ${A}y, \"$A\"", "hide /a b/x; hide /a by; hide /a b", .variables = {"A=/a b"}),
        HIDE("'~/$A', a~, a$, A$1.class", "hide @/~/$A; hide @/a~; hide @/a$; hide @/A$1.class"),
        HIDE("$A/x", "!the variable A is unset or empty", .variables = {"AB=x"}),
        HIDE("$A/x", "!the variable A is unset or empty", .variables = {"A="}),
        HIDE("${A:-x}", "!only $NAME and ${NAME}"), HIDE("$(pwd)/x", "!only $NAME and ${NAME}"));
}

static void only_typed_characters_are_globs(void **state)
{
    (void)state;
    CHECK_POLICIES(
        HIDE("**/*.key, '/a?', /[!]]/**", "hide <@/**/*.key>; hide </a?>; hide </[!]]/**>"),
        HIDE("$A, $A/*", "hide /[x]*{; hide </\\[x]\\*{/*>", .variables = {"A=/[x]*{"}),
        HIDE("'/a\\*'", "hide </a\\\\*>; hide </a/*>"),
        CASE(PROCESS "chdir = app/[id]\n", "chdir @/app/[id]"),
        CASE(PROCESS "chdir = a*\n", "!one path, not a glob"),
        CASE(FILESYSTEM "unprotect = '.vscode/', out/*\n",
             "unprotect .vscode or @/.vscode/; unprotect out/* or <@/out/*>"));
}

static void slips_are_errors_unless_the_path_exists(void **state)
{
    (void)state;
    CHECK_POLICIES(
        HIDE("two words, {x}", "hide @/two words; hide @/{x}"),
        HIDE("a b", "!p.ini:2: deny_read = a b: no such path exists, and it contains a space"),
        HIDE("\"a\" \"b\"", "!contains a space"), HIDE("a;b", "!contains one of"),
        HIDE("a:b", "!contains one of"), HIDE("a#why", "!contains one of"),
        HIDE("a, \\", "!contains one of"), HIDE("[\"a\"]", "!contains one of"),
        HIDE("[a, b]", "![ is not closed"), HIDE("[a/b]", "![ is not closed"),
        HIDE("*.{key,pem}", "!no {a,b}"), HIDE("\"*.{key,pem}\"", "!no {a,b}"),
        HIDE("'*.@(a|b)'", "!no (a|b)"), HIDE("**.key", "!** must stand alone"),
        HIDE("a**/b", "!** must stand alone"), HIDE("!a", "!makes no exception"),
        HIDE("~root/.ssh", "!another user's home"), HIDE("\u201ca\u201d", "!curly quote"),
        HIDE("\u00a0a", "!invisible character"), HIDE("caf\xe9", "!save the file as UTF-8"),
        HIDE("a, allow_read=b", "!looks like a key"), HIDE("year=2020", "hide @/year=2020"),
        HIDE("[.env]", "!takes no brackets"), HIDE("caf\u00e9", "hide @/caf\u00e9"));
}

static void a_list_is_not_taken_for_one_absent_path(void **state)
{
    (void)state;
    CHECK_POLICIES(HIDE("\"~/.ssh, ~/.aws\"", "!looks like a list"),
                   HIDE("\"app,b\"", "!looks like a list"), HIDE("'app, /b'", "hide @/app, /b"),
                   FLAGS("!give one path for each flag", "--deny-read=/a,/b"),
                   FLAGS("!give one path for each flag", "--deny-write=app,b"),
                   FLAGS("hide @/absent,b", "--deny-read=absent,b"));
}

static void a_path_has_a_longest_length(void **state)
{
    (void)state;
    struct text text = {0};
    text_printf(&text, FILESYSTEM "deny_read = /%04095d\n", 0);
    CHECK_POLICIES(CASE(text.bytes, "!at most 4095 bytes"));
    text_free(&text);
}

static void flags_are_literal(void **state)
{
    (void)state;
    CHECK_POLICIES(
        FLAGS("hide @/a, b #c; hide @/\"$HOME\"; hide /home/me", "--deny-read", "a, b #c",
              "--deny-read=\"$HOME\""),
        FLAGS("hide /home/me/.ssh; hide <@/**/*.key>", "--deny-read=~/.ssh",
              "--deny-read=**/*.key"),
        FLAGS("write @/~/x; write @/app/[id]", "--allow-write=~/x", "--allow-write=app/[id]"),
        FLAGS("hide @/{x}", "--deny-read={x}"), FLAGS("!no {a,b}", "--deny-read=*.{a,b}"),
        FLAGS("!--allow-write: the path is empty", "--allow-write="));
}

static void a_file_named_like_a_glob_disables_no_flag(void **state)
{
    (void)state;
    CHECK_POLICIES(FLAGS("hide @/~/x; hide /home/me/x", "--deny-read=~/x"),
                   FLAGS("keep @/app/[id]; keep <@/app/[id]>", "--deny-write=app/[id]"));
}

static void a_denial_also_covers_what_was_meant(void **state)
{
    (void)state;
    CHECK_POLICIES(
        HIDE("'~/.ssh'", "hide @/~/.ssh; hide /home/me/.ssh"),
        HIDE("'~/x'", "hide @/~/x; hide /home/me/x"),
        HIDE("'$HOME/*.key'", "hide <@/$HOME/*.key>; hide </home/me/*.key>"),
        HIDE("'${HOME}/a'", "hide @/${HOME}/a; hide /home/me/a"),
        HIDE("\uff5e\uff0fa", "hide @/\uff5e\uff0fa; hide /home/me/a"),
        HIDE("\u301c/a\uff08", "hide @/\u301c/a\uff08; hide /home/me/a\uff08; hide /home/me/a("),
        HIDE("\uff0a.key", "hide @/\uff0a.key; hide <@/*.key>"),
        HIDE("/a\u2013b\u200e", "hide /a\u2013b\u200e; hide /a\u2013b; hide /a-b"),
        HIDE("\u00ab/a\u00bb", "hide @/\u00ab/a\u00bb; hide /a"),
        HIDE("\" /a \"", "hide @/ /a ; hide /a"), HIDE("/a\u3000", "hide /a\u3000; hide /a"),
        HIDE("'~\\a\\b\\ c'", "hide @/~\\a\\b\\ c; hide /home/me/a/b c"),
        HIDE("%HOME%/a", "hide @/%HOME%/a; hide /home/me/a"),
        HIDE("'$env:HOME/a'", "hide @/$env:HOME/a; hide /home/me/a"),
        HIDE("/\u79d8\uff0c\u9375", "hide /\u79d8\uff0c\u9375; hide /\u79d8,\u9375; "
                                    "hide /\u79d8; hide @/\u9375"),
        CASE(FILESYSTEM "deny_write = '~/a'\n", "keep @/~/a; keep /home/me/a"),
        CASE(FILESYSTEM "tmpfs = '$A', '~/absent'\n", "tmpfs @/$A; tmpfs /tmp; tmpfs @/~/absent",
             .variables = {"A=/tmp"}),
        FLAGS("hide @/$HOME/a; hide /home/me/a", "--deny-read=$HOME/a"));
}

static void a_spelling_that_cannot_be_read_is_refused(void **state)
{
    (void)state;
    CHECK_POLICIES(
        HIDE("~/a\uff0c~/b", "!p.ini:2: deny_read = ~/a\uff0c~/b: no such path exists, and it "
                             "looks like a list"),
        HIDE("a\u3001b", "!like a list"), HIDE("a\uff1bb", "!like a list"),
        HIDE("~/a\u3000\uff5e/b", "!like a list"), HIDE("*.key\uff0c*.pem", "!like a list"),
        HIDE("\u79d8\uff0capp", "!like a list"), HIDE("\"/a;/b\"", "!like a list"),
        HIDE("\"/a:/b\"", "!like a list"), HIDE("'~/a, ~/b'", "!like a list"),
        HIDE("\"~/a ~/b\"", "!like a list"), FLAGS("!like a list", "--deny-read=/a;/b"),
        HIDE("'$HOME/a, $HOME/b'", "!like a list"), HIDE("\"$HOME/a $HOME/b\"", "!like a list"),
        HIDE("%USERPROFILE%/.ssh", "!the variable USERPROFILE is unset"),
        HIDE("/mnt/c/Users/%USERNAME%", "!the variable USERNAME is unset"),
        HIDE("'$SECRETS/key'", "!the variable SECRETS is unset"),
        HIDE("$env:USERPROFILE/a", "!PowerShell"), HIDE("'C:\\Users\\me'", "!a Windows path"),
        HIDE("'\\\\wsl$\\a'", "!a Windows path"), HIDE("'~alice/a'", "!another user's home"),
        CASE(FILESYSTEM "deny_read \uff1d a\n", "!full-width"));
}

static void real_names_stay_as_they_are(void **state)
{
    (void)state;
    CHECK_POLICIES(HIDE("'$RECYCLE.BIN', '~$a.doc'", "hide @/$RECYCLE.BIN; hide @/~$a.doc"),
                   HIDE("%E6%97%A5, 50%, \"12:*\"", "hide @/%E6%97%A5; hide @/50%; hide <@/12:*>"),
                   HIDE("'./$A/x', './~a/x'", "hide @/./$A/x; hide @/./~a/x"),
                   HIDE("'a\uff0cb'", "hide @/a\uff0cb; hide @/a,b"));
}

static void no_reading_widens_an_allowing_rule(void **state)
{
    (void)state;
    CHECK_POLICIES(CASE(FILESYSTEM "allow_write = '~', '$HOME', '\uff5e', a\uff0fb\n",
                        "write @/~; write @/$HOME; write @/\uff5e; write @/a\uff0fb"),
                   CASE(FILESYSTEM "allow_read = \uff5e/a\n", "!starts with a look-alike"),
                   CASE(FILESYSTEM "allow_write = %HOME%/a/\n", "!a Windows variable"),
                   CASE(FILESYSTEM "allow_write = a\uff0cb\n", "!like a list"),
                   FLAGS("write @/$HOME", "--allow-write=$HOME"));
}

static void quoted_paths_read_back(void **state)
{
    (void)state;
    static const char *const paths[][2] = {
        {"/a/b-1.c", "read /a/b-1.c"},       {"/a, b ;#c", "read /a, b ;#c"},
        {"/'a\"$HOME'", "read /'a\"$HOME'"}, {"/[a]/**/{b}?", "read </[[]a]/[*][*]/[{]b}[?]>"},
        {"/c++(x)", "read </c++[(]x)>"},
    };
    struct text text = {0};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        text_add(&text, FILESYSTEM "allow_read = ");
        assert_true(quote_path(&text, paths[i][0]));
        CHECK_POLICIES(CASE(text.bytes, paths[i][1]));
        text_free(&text);
    }
    assert_false(quote_path(&text, "/a\nallow_write = /"));
    assert_false(quote_path(&text, "/caf\xe9"));
    assert_int_equal(text.length, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(home_and_variables_expand),
        cmocka_unit_test(only_typed_characters_are_globs),
        cmocka_unit_test(slips_are_errors_unless_the_path_exists),
        cmocka_unit_test(a_list_is_not_taken_for_one_absent_path),
        cmocka_unit_test(a_path_has_a_longest_length),
        cmocka_unit_test(flags_are_literal),
        cmocka_unit_test(a_file_named_like_a_glob_disables_no_flag),
        cmocka_unit_test(a_denial_also_covers_what_was_meant),
        cmocka_unit_test(a_spelling_that_cannot_be_read_is_refused),
        cmocka_unit_test(real_names_stay_as_they_are),
        cmocka_unit_test(no_reading_widens_an_allowing_rule),
        cmocka_unit_test(quoted_paths_read_back),
    };
    return cmocka_run_group_tests(tests, enter_policy_directory, leave_policy_directory);
}
