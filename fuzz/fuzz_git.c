/* The input is read as each of git's files in turn: a config, a todo list, a hook and an index. */
#include <assert.h>
#include <string.h>

#include "fuzz/harness.h"
#include "launcher/git/git.h"

static bool refuse_path(void *context, const char *path)
{
    (void)context;
    (void)path;
    return false;
}

static bool refuse_host(void *context, const char *host, unsigned port)
{
    (void)port;
    return refuse_path(context, host);
}

static struct git_change change_of(const struct git_config *before, const struct git_config *after)
{
    return (struct git_change){before, after, .at_launch = before, .is_host_allowed = refuse_host,
                               .is_work_tree_allowed = refuse_path};
}

static bool is_harmless(const struct git_config *before, const struct git_config *after)
{
    struct git_change change = change_of(before, after);
    struct text offender = {0};
    bool result = git_change_is_harmless(&change, &offender);
    text_free(&offender);
    return result;
}

/* Cutting out the offending settings must leave all the others, and reveal no new one. */
static void check_config(const char *text, size_t size)
{
    struct git_config config = {0}, rest = {0};
    struct text kept = {0};
    size_t from = 0, removed = 0;
    if (!git_config_parse(&config, text, size))
        size = config.settings.count ? config.settings.items[config.settings.count - 1].end : 0;
    struct git_change change = change_of(NULL, &config);
    FOR_EACH (setting, &config.settings) {
        if (git_setting_is_harmless(setting) && !git_fetches_unasked(&change, setting))
            continue;
        text_add_bytes(&kept, text + from, setting->start - from);
        from = setting->end;
        removed++;
    }
    text_add_bytes(&kept, text + from, size - from);
    git_config_parse(&rest, kept.bytes, kept.length);
    assert(rest.settings.count == config.settings.count - removed);
    assert(is_harmless(NULL, &rest));
    assert(config.malformed_line || is_harmless(&config, &config));
    assert(config.malformed_line || is_harmless(NULL, &config) == !removed);
    text_free(&kept);
    git_config_free(&config);
    git_config_free(&rest);
}

static void check_todo_and_hook(const char *text, size_t size)
{
    struct git_hook hook = {.path = "hooks/pre-push"};
    struct text once = {0}, twice = {0};
    text_add_bytes(&hook.content, text, size);
    git_filter_sequencer_file(GIT_TODO, &hook.content, &once);
    assert(git_filter_sequencer_file(GIT_TODO, &once, &twice));
    assert(!git_hook_is_expected(&(struct git_template){0}, &hook) || !memchr(text, '`', size));
    text_free(&hook.content);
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
    check_todo_and_hook(text, size);
    git_index_parse(&index, text, size, is_any, NULL);
    FOR_EACH (entry, &index.entries)
        assert(entry->id + index.id_size <= data + size);
    git_index_free(&index);
    (void)git_index_is_harmless(text, size, 20);
    (void)git_index_is_harmless(text, size, 32);
    return 0;
}
