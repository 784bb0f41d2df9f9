#include "tests/unit/policy_cases.h"

#include <string.h>

#include "conf/internal.h"

static void spellings_of_one_policy(void **state)
{
    (void)state;
    const char *same = "write @/.; hide @/a; hide @/b";
    CHECK_POLICIES(
        CASE(FILESYSTEM "allow_write = .\ndeny_read = a, b\n", same),
        CASE("\ufeff[filesystem]\r\nallow_write = .\r\ndeny_read = a,b", same),
        CASE("[filesystem]\rallow_write = .\rdeny_read = a,b\r", same),
        CASE("[ File-System ]\nallowWrite: .\nDENY-READ=a\ndenyread :b\n", same),
        CASE("  [filesystem]\n  allow_write = .\n    deny_read = a\n\tdeny_read = b\n", same),
        CASE(FILESYSTEM "allow_write = .\ndeny_read =\n  a,\n\n  # why\n\tb ; it's so\n", same),
        CASE(FILESYSTEM "  allow_write = .\n  deny_read = a\n  b\n", same),
        CASE("; x\n[filesystem] # y\nallow_write = . # z\ndeny_read = \"a\", , 'b',\n", same),
        CASE(FILESYSTEM "deny_read = a\n" NETWORK "\ufeff" FILESYSTEM "allow_write=.\ndeny_read=b",
             same));
}

static void empty_lists_allow_nothing(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE("", ""), CASE(FILESYSTEM "allow_write =\nallow_read = , # none\n", ""),
        CASE(NETWORK "allowed_domains =\n", ""), CASE(PROCESS "keep_env =\n", "drop others"),
        CASE(FILESYSTEM "allow_write = \"\"\n", "!p.ini:2: allow_write = \"\": the path is empty"));
}

static void quotes_keep_what_they_hold(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(FILESYSTEM "deny_read = \"a, b ; c # d\" ; e\n", "hide @/a, b ; c # d"),
        CASE(FILESYSTEM "deny_read = ~/'My Files', \"it's\"\n",
             "hide /home/me/My Files; hide @/it's"),
        CASE(FILESYSTEM "deny_read = o'brien, o'brien\n", "hide @/o'brien; hide @/o'brien"),
        CASE(FILESYSTEM "deny_read = 'a'\"'\"'b'\n", "hide @/a'b"),
        CASE(FILESYSTEM "deny_read = \"a, b\n", "!p.ini:2: a quote is not closed"));
}

static void indented_lines_are_keys_or_items(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(NETWORK "allowed_domains =\n  localhost:5432\n  [::1]:80\n  [::2]\n  ask: no\n",
             "allow localhost 5432; allow ::1 80; allow ::2"),
        CASE(NETWORK "denied_resolved_addresses =\n  fc00::/7\n", "range fc00:: 7"),
        CASE(NETWORK "allowed_domains =\n  bridge:80\n",
             "!p.ini:3: this could be a key or an item"),
        CASE(NETWORK " allowed_domains =\n bridge:80\n", "bridge 80 localhost 80"),
        CASE(PROCESS "set_env =\n  TIMEOUT=5\n  http_x=1\n  timeout = 5\n",
             "set TIMEOUT=5; set http_x=1; timeout 5000"),
        CASE(PROCESS "  set_env = A=1\n  TIMEOUT=5\n", "set A=1; timeout 5000"),
        CASE(PROCESS "set_env =\n  timeout=5\n", "!p.ini:3: this could be a key or an item"),
        CASE(PROCESS "set_env =\n  \"timeout=5\"\n", "set timeout=5"),
        CASE(PROCESS "set_env =\n  TIMEOUT = 5\n", "!no space before the ="),
        CASE(FILESYSTEM "deny_read =\n  [ab].txt\n  proc\n  [network]\n",
             "hide <@/[ab].txt>; hide @/proc"),
        CASE(FILESYSTEM "allow_write = .\n  denyRead\n  a\n", "!p.ini:3: expected KEY = VALUE"),
        CASE(PROCESS "timeout = 1\n  2\n", "!p.ini:3: timeout takes one value"),
        CASE(PROCESS "timeout =\n", "!p.ini:2: timeout takes one value"));
}

static void unknown_names_get_the_nearest(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(FILESYSTEM "deny_raed = a\n",
             "!p.ini:2: unknown key \"deny_raed\"; did you mean deny_read?"),
        CASE(FILESYSTEM "allow_write = .\n  deny_raed=a\n", "!p.ini:3: unknown key"),
        CASE(FILESYSTEM "allow_write = .\n  deny_raed:a\n", "!p.ini:3: unknown key"),
        CASE(NETWORK "allowed_domains = a\n  denied_domain: b\n", "!did you mean denied_domains?"),
        CASE(NETWORK "allowed_domains = a\n  denied_domain:b\n", "!did you mean denied_domains?"),
        CASE(PROCESS "set_env = A=1\n  timeuot = 5\n", "!did you mean timeout?"),
        CASE(PROCESS "memory = 1G\n", "!did you mean limit_memory?"),
        CASE("[filesytem]\n", "!p.ini:1: unknown section [filesytem]; did you mean [filesystem]?"),
        CASE(FILESYSTEM "deny_read = a\n  [netwrok]\n", "!p.ini:3: unknown section"),
        CASE("deny_read = a\n", "!p.ini:1: deny_read belongs under [filesystem]"),
        CASE(FILESYSTEM "deny_read = a\n  mode = none\n", "!p.ini:3: mode belongs under [network]"),
        CASE("[network] mode = none\n", "!p.ini:1: expected [SECTION] alone"),
        CASE(FILESYSTEM "deny_read = a,\nb\n", "!p.ini:3: expected KEY = VALUE"),
        CASE(NETWORK "{\n}\n", "!p.ini:2: a JSON file must start with its {"),
        CASE("\xff\xfe[", "!UTF-16 text"));
}

static void long_lines_are_whole_or_refused(void **state)
{
    (void)state;
    struct text text = {0};
    text_printf(&text, FILESYSTEM "deny_read = a,%*s\r\n", MAX_LINE_LENGTH - 14, "b");
    CHECK_POLICIES(CASE(text.bytes, "hide @/a; hide @/b"));
    text_printf(&text, "#%*s\n", 250, "allow_write = /");
    CHECK_POLICIES(CASE(text.bytes, "hide @/a; hide @/b"));
    text_printf(&text, "#%*s\n", MAX_LINE_LENGTH, "");
    CHECK_POLICIES(CASE(text.bytes, "!p.ini:4: a line may have at most 8 KiB"));
    text_free(&text);
}

static void a_file_may_have_4_mib(void **state)
{
    (void)state;
    char *text = allocate(MAX_FILE_SIZE + 2);
    memset(text, '\n', MAX_FILE_SIZE);
    CHECK_POLICIES(CASE(text, ""));
    text[MAX_FILE_SIZE] = '\n';
    CHECK_POLICIES(CASE(text, "!p.ini: a policy file may have at most 4 MiB"));
    free(text);
}

static void no_message_holds_a_password(void **state)
{
    (void)state;
    CHECK_POLICIES(
        CASE(NETWORK "parent_proxy = http://me:hunter2@proxy:99999\n",
             "!p.ini:2: parent_proxy: expected"),
        CASE(NETWORK "parent_proxy = http://me:hunter2\n", "!p.ini:2: parent_proxy: expected"),
        CASE(NETWORK "parent_proxy http://me:hunter2@proxy:1\n", "!did you mean parent_proxy?"),
        CASE(NETWORK "parent_proxy = \"http://me:hunter2@proxy:1\n", "!not closed"),
        CASE(NETWORK "allowed_domains =\n  http://me:hunter2,x@proxy:1\n", "!p.ini:3"),
        CASE("[http://me:hunter2@proxy:1]\n", "!p.ini:1"),
        FLAGS("!--parent-proxy: ", "--parent-proxy", "socks4://me:hunter2@proxy:1"),
        FLAGS("!unknown option", "--parent-proxi=http://me:hunter2@proxy:1"),
        FLAGS("!unknown option", "--parent-proxy http://me:hunter2@proxy:1"),
        CASE(NETWORK "allowed_domains = a\n", "!the variable https_proxy",
             .variables = {"https_proxy=socks4://me:hunter2@proxy:1"}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_of_one_policy),
        cmocka_unit_test(empty_lists_allow_nothing),
        cmocka_unit_test(quotes_keep_what_they_hold),
        cmocka_unit_test(indented_lines_are_keys_or_items),
        cmocka_unit_test(unknown_names_get_the_nearest),
        cmocka_unit_test(long_lines_are_whole_or_refused),
        cmocka_unit_test(a_file_may_have_4_mib),
        cmocka_unit_test(no_message_holds_a_password),
    };
    return cmocka_run_group_tests(tests, enter_policy_directory, leave_policy_directory);
}
