#include "tests/unit/policy_cases.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "conf/conf.h"
#include "tests/unit/policy_text.h"

static const char *const directories[] = {"app", "~"};
static const char *const files[] = {"p.ini", "two words", "o'brien", "app/[id]", "{x}", "~/x"};

static int save(const char *name, const char *content)
{
    SCOPED_FD fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    return fd < 0 ? -1 : write_all(fd, content, strlen(content));
}

int enter_policy_directory(void **state)
{
    char directory[] = "/tmp/nsbox-policy-XXXXXX";
    int result = mkdtemp(directory) ? chdir(directory) : -1;
    (void)state;
    for (size_t i = 0; result == 0 && i < COUNT_OF(directories); i++)
        result = mkdir(directories[i], 0700);
    for (size_t i = 0; result == 0 && i < COUNT_OF(files); i++)
        result = save(files[i], "");
    return result;
}

int leave_policy_directory(void **state)
{
    char directory[PATH_MAX];
    int result = getcwd(directory, sizeof directory) ? 0 : -1;
    (void)state;
    for (size_t i = 0; result == 0 && i < COUNT_OF(files); i++)
        result = unlink(files[i]);
    for (size_t i = 0; result == 0 && i < COUNT_OF(directories); i++)
        result = rmdir(directories[i]);
    return result == 0 ? rmdir(directory) : -1;
}

static void add_with_directory_shortened(struct text *text, const char *string,
                                         const char *directory)
{
    for (const char *at; (at = strstr(string, directory)); string = at + strlen(directory))
        text_printf(text, "%.*s@", (int)(at - string), string);
    text_add(text, string);
}

static void add_outcome(struct text *outcome, const struct policy_case *test)
{
    struct arena arena = {0};
    ARRAY(char *) words = {0};
    char *environment[COUNT_OF(test->variables) + 2] = {"HOME=/home/me"};
    for (size_t i = 0; i < COUNT_OF(test->variables) && test->variables[i]; i++)
        environment[i + 1] = arena_copy(&arena, test->variables[i]);
    ARRAY_PUSH(&words, "nsbox");
    if (test->file) {
        assert_int_equal(save("p.ini", test->file), 0);
        ARRAY_PUSH(&words, "--conf=p.ini");
    }
    for (size_t i = 0; i < COUNT_OF(test->flags) && test->flags[i]; i++)
        ARRAY_PUSH(&words, arena_copy(&arena, test->flags[i]));
    ARRAY_PUSH(&words, "command");

    struct invocation invocation;
    struct error error;
    struct text policy = {0};
    if (invocation_parse(&invocation, (int)words.count, words.items, environment, &error) < 0) {
        text_printf(outcome, "!%s", error.text);
    } else {
        add_policy(&policy, &invocation.policy);
        add_with_directory_shortened(outcome, policy.bytes, invocation.start_directory);
    }
    text_free(&policy);
    invocation_free(&invocation);
    ARRAY_FREE(&words);
    arena_free(&arena);
}

static bool is_expected(const char *outcome, const char *expected)
{
    if (expected[0] != '!')
        return strcmp(outcome, expected) == 0;
    return outcome[0] == '!' && strstr(outcome, expected + 1) && !strstr(outcome, "hunter2");
}

void check_policy_cases(const struct policy_case *cases, size_t count)
{
    size_t failures = 0;
    for (const struct policy_case *test = cases; test < cases + count; test++) {
        struct text outcome = {0};
        add_outcome(&outcome, test);
        if (!is_expected(outcome.bytes, test->expected)) {
            print_error("%.300s\n  expected %.300s\n   but got %.300s\n",
                        test->file ? test->file : test->flags[0], test->expected, outcome.bytes);
            failures++;
        }
        text_free(&outcome);
    }
    assert_int_equal(failures, 0);
}
