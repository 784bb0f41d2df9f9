/* JSON settings: every error names its line, and a string that nsbox writes reads back the same. */
#include <assert.h>
#include <string.h>

#include "conf/internal.h"
#include "fuzz/harness.h"

static void check_settings(const struct text *file)
{
    static char *const environment[] = {"HOME=/home/m?e", "GIT_CONFIG_COUNT=1", NULL};
    struct invocation invocation = {.reports = {.events_fd = 3, .control_fd = 4}};
    policy_init(&invocation.policy);
    struct draft draft = {
        .policy = &invocation.policy, .start_directory = "/tmp", .environment = environment};
    struct error error;
    if (settings_read(&draft, ".claude/s", file, &error) < 0 ||
        draft_finish(&draft, &invocation, &error) < 0)
        assert(starts_with(error.text, ".claude/s:"));
    FOR_EACH (rule, &invocation.policy.files.deny_read)
        assert(rule->path[0] == '/' && starts_with(rule->origin, ".claude/s:"));
    assert(invocation.policy.warnings.count <= 1);
    invocation_free(&invocation);
}

static void check_round_trip(const char *string)
{
    struct text written = {0};
    struct arena arena = {0};
    struct json value;
    struct error error;
    text_add_json(&written, string);
    assert(json_parse(&value, "s", &written, &arena, &error) == 0 && value.type == JSON_STRING);
    /* The writer turns a byte that is not UTF-8 into U+FFFD. */
    assert(strcmp(value.text, string) == 0 || strstr(value.text, "\ufffd"));
    arena_free(&arena);
    text_free(&written);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text file = {0};
    text_add_bytes(&file, data, size);
    check_settings(&file);
    check_round_trip(file.bytes);
    text_free(&file);
    return 0;
}
