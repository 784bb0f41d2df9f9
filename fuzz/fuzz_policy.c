/* Policy text: the way it was saved changes nothing, no password leaks, and quoting holds. */
#include <assert.h>
#include <fnmatch.h>
#include <string.h>

#include "conf/internal.h"
#include "fuzz/harness.h"
#include "tests/unit/policy_text.h"

#define START_DIRECTORY "/absent/[start]*"

enum { PASSWORD_MARK = 1 }; /* a byte of input that stands for credentials */

static int read_policy(struct invocation *invocation, const struct text *file, struct error *error)
{
    static char *const environment[] = {"HOME=/home/m?e", "A=a b", "E=", "https_proxy=p:1", NULL};
    *invocation = (struct invocation){.reports = {.events_fd = 3, .control_fd = 4}};
    policy_init(&invocation->policy);
    struct draft draft = {.policy = &invocation->policy,
                          .start_directory = START_DIRECTORY,
                          .environment = environment};
    if (ini_read(&draft, "p", file->bytes, file->length, error) < 0)
        return -1;
    return draft_finish(&draft, invocation, error);
}

static void check_paths(path_rules rules)
{
    FOR_EACH (rule, &rules) {
        assert(rule->path[0] == '/' && starts_with(rule->origin, "p:"));
        assert(!rule->pattern || (rule->pattern[0] == '/' && strpbrk(rule->path, "*?[")));
    }
}

/* The policy, or the error. */
static struct text outcome_of(const struct text *file)
{
    struct invocation invocation;
    struct error error;
    struct text outcome = {0};
    if (read_policy(&invocation, file, &error) < 0) {
        assert(starts_with(error.text, "p:") && !starts_with(strchr(error.text, ' '), " the inih"));
        text_printf(&outcome, "!%s", error.text);
    } else {
        check_paths(invocation.policy.files.allow_write);
        check_paths(invocation.policy.files.deny_read);
        add_policy(&outcome, &invocation.policy);
    }
    invocation_free(&invocation);
    return outcome;
}

static void check_text(const uint8_t *data, size_t size)
{
    struct text plain = {0};
    struct text windows = {0};
    text_add(&plain, "\n");
    text_add(&windows, "\ufeff; saved on Windows\r\n");
    for (size_t i = 0; i < size; i++) {
        size_t start = plain.length;
        if (data[i] == PASSWORD_MARK)
            text_add(&plain, "//me:hunter2@");
        else
            text_add_bytes(&plain, data + i, 1);
        if (data[i] == '\n' && plain.bytes[start - 1] != '\r')
            text_add(&windows, "\r");
        text_add_bytes(&windows, plain.bytes + start, plain.length - start);
    }
    struct text first = outcome_of(&plain);
    struct text second = outcome_of(&windows);
    assert(strcmp(first.bytes, second.bytes) == 0);
    if (first.bytes[0] == '!' && !memmem(data, size, "hunter", strlen("hunter")))
        assert(!strstr(first.bytes, "hunter2"));
    text_free(&first);
    text_free(&second);
    text_free(&plain);
    text_free(&windows);
}

static void check_quoting(const uint8_t *data, size_t size)
{
    struct text path = {0};
    struct text file = {0};
    text_add(&path, "/");
    text_add_bytes(&path, data, strnlen((const char *)data, size < 200 ? size : 200));
    text_add(&path, "x");
    text_add(&file, "[filesystem]\nallow_write = ");
    if (quote_path(&file, path.bytes)) {
        struct invocation invocation;
        struct error error;
        assert(read_policy(&invocation, &file, &error) == 0);
        assert(invocation.policy.files.allow_write.count == 1);
        const struct path_rule *rule = invocation.policy.files.allow_write.items;
        assert(rule->pattern ? fnmatch(rule->pattern, path.bytes, FNM_PATHNAME) == 0
                             : strcmp(rule->path, path.bytes) == 0);
        invocation_free(&invocation);
    }
    text_free(&path);
    text_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_text(data, size);
    check_quoting(data, size);
    return 0;
}
