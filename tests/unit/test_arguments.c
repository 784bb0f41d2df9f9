#include "tests/unit/policy_cases.h"

#include <string.h>

#include "base/base.h"
#include "conf/conf.h"
#include "conf/internal.h"

#define PARSE(invocation, ...) parse(invocation, (char *[]){"nsbox", __VA_ARGS__, NULL})

static int parse(struct invocation *invocation, char **argv)
{
    struct error error;
    int argc = 0;
    while (argv[argc])
        argc++;
    return invocation_parse(invocation, argc, argv, argv + argc, &error);
}

/* Also frees the invocation. */
static void assert_command(struct invocation *invocation, const char *expected)
{
    struct text words = {0};
    FOR_EACH (word, &invocation->command)
        text_printf(&words, "<%s>", *word ? *word : "END");
    assert_string_equal(words.bytes, expected);
    text_free(&words);
    invocation_free(invocation);
}

static void options_end_at_the_command(void **state)
{
    (void)state;
    struct invocation invocation;
    assert_int_equal(PARSE(&invocation, "--suggest", "ls", "--plan", "", "--"), 0);
    assert_true(invocation.action == ACTION_RUN && invocation.reports.suggest);
    assert_command(&invocation, "<ls><--plan><><--><END>");
    assert_int_equal(PARSE(&invocation, "--", "--help"), 0);
    assert_command(&invocation, "<--help><END>");
    assert_int_equal(PARSE(&invocation, "-c", "a | b", "--violations"), 0);
    assert_true(invocation.reports.violations);
    assert_command(&invocation, "</bin/sh><-c><a | b><END>");
    assert_int_equal(PARSE(&invocation, "--events-fd=3", "--control-fd", "4", "--ask", "true"), 0);
    assert_command(&invocation, "<true><END>");
}

static void questions_keep_their_order(void **state)
{
    (void)state;
    struct invocation invocation;
    assert_int_equal(PARSE(&invocation, "--explain-host", "a:1", "--ask", "--explain=b"), 0);
    assert_int_equal(invocation.action, ACTION_EXPLAIN);
    assert_int_equal(invocation.questions.count, 2);
    assert_true(invocation.questions.items[0].is_host);
    assert_string_equal(invocation.questions.items[1].text, "b");
    invocation_free(&invocation);
}

static void the_proxy_password_is_wiped(void **state)
{
    (void)state;
    struct invocation invocation;
    char word[] = "--parent-proxy=http://me:p@ss@proxy:1";
    assert_int_equal(PARSE(&invocation, word, "true"), 0);
    assert_string_equal(word, "--parent-proxy=http://xxxxxxx@proxy:1");
    assert_string_equal(invocation.policy.network.tunnel_parent.credentials, "me:p@ss");
    invocation_free(&invocation);
}

static void flags_apply_after_files(void **state)
{
    (void)state;
    CHECK_POLICIES(CASE(PROCESS "timeout = 1\nunset_env = A\n",
                        "unset A; unset A; unset B; timeout 2000",
                        .flags = {"--timeout=2", "--unsetEnv=B", "--conf", "p.ini"}),
                   CASE(NETWORK "ask = yes\n", "", .flags = {"--ask", "no"}));
}

static void mistakes_are_named(void **state)
{
    (void)state;
    CHECK_POLICIES(
        FLAGS("!unknown option --alow-write; did you mean --allow-write?", "--alow-write=."),
        FLAGS("!did you mean --plan?", "-plan"),
        FLAGS("!--allow-write needs a value", "--allow-write", "--"),
        FLAGS("!--conf needs a value", "--conf="), FLAGS("!--plan takes no value", "--plan=yes"),
        FLAGS("!--plan and --doctor cannot be used together", "--plan", "--doctor"),
        FLAGS("!--bwrap must be the first argument", "--plan", "--bwrap"),
        FLAGS("!--events-fd takes a descriptor from 3 up", "--events-fd=2"),
        FLAGS("!no other command", "-c", "ls"),
        FLAGS("!no command to run", "--timeout=1", "--chdir"),
        FLAGS("!cannot read the policy file absent: No such file", "--conf=absent"),
        FLAGS("!cannot read the policy file app: Is a directory", "--conf=app"));
}

static void help_is_short_and_names_every_flag(void **state)
{
    (void)state;
    struct text help = {0};
    size_t lines = 0;
    help_text(&help);
    for (const char *line = help.bytes; *line; line = strchr(line, '\n') + 1, lines++)
        assert_in_range(strcspn(line, "\n"), 0, 80);
    assert_in_range(lines, 1, 3 * 24);
    for (size_t i = 0; i < key_count; i++)
        assert_non_null(strstr(help.bytes, flag_of(policy_keys[i].usage.name).text));
    for (size_t i = 0; i < OPTION_COUNT; i++)
        assert_non_null(strstr(help.bytes, flag_of(command_options[i].name).text));
    text_free(&help);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_end_at_the_command),
        cmocka_unit_test(questions_keep_their_order),
        cmocka_unit_test(the_proxy_password_is_wiped),
        cmocka_unit_test(flags_apply_after_files),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(help_is_short_and_names_every_flag),
    };
    return cmocka_run_group_tests(tests, enter_policy_directory, leave_policy_directory);
}
