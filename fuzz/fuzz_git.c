/* The input is read as each of git's files in turn: a config, a todo list, a hook and an index. */
#include <assert.h>
#include <string.h>

#include "fuzz/harness.h"
#include "launcher/git/git.h"

/* Cutting out the offending settings must leave all the others, and reveal no new one. */
static void check_config(const char *text, size_t size)
{
    struct git_config config = {0}, rest = {0};
    git_settings offending = {0};
    struct text kept = {0};
    size_t from = 0;
    if (!git_config_parse(&config, text, size))
        size = config.settings.count ? config.settings.items[config.settings.count - 1].end : 0;
    git_judge_config(&config, &offending);
    FOR_EACH (setting, &offending) {
        text_add_bytes(&kept, text + from, (*setting)->start - from);
        from = (*setting)->end;
    }
    text_add_bytes(&kept, text + from, size - from);
    git_config_parse(&rest, kept.bytes, kept.length);
    assert(rest.settings.count == config.settings.count - offending.count);
    assert(git_judge_config(&rest, &offending) == GIT_HARMLESS);
    ARRAY_FREE(&offending);
    text_free(&kept);
    git_config_free(&config);
    git_config_free(&rest);
}

static void check_todo(const char *text, size_t size)
{
    struct text once = {0}, twice = {0};
    git_todo_without_exec(&once, text, size);
    assert(git_todo_without_exec(&twice, once.bytes, once.length) == 0);
    assert(!git_is_lfs_hook("pre-push", once.bytes) || !strchr(once.bytes, '`'));
    text_free(&once);
    text_free(&twice);
}

static bool is_any(const void *context, const char *path)
{
    (void)context;
    return *path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = size ? (const char *)data : "";
    struct git_index index = {0};
    check_config(text, size);
    check_todo(text, size);
    git_index_parse(&index, text, size, is_any, NULL);
    FOR_EACH (entry, &index.entries)
        assert(entry->id + index.id_size <= data + size);
    git_index_free(&index);
    return 0;
}
