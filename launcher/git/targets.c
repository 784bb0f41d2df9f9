/*
 * Says which paths core.hooksPath and core.fsmonitor send git to. The resolver, the broker's guard
 * and the check after the run each look those paths up in their own view of the files.
 */
#include <string.h>

#include "launcher/git/internal.h"

#define SEPARATORS " \t;&|"

enum git_runner git_runner_of(const struct git_setting *setting)
{
    if (strcmp(setting->section, "core") != 0 || setting->subsection || !setting->value ||
        !*setting->value || git_setting_is_harmless(setting))
        return GIT_RUNS_NOTHING;
    if (strcmp(setting->key, "fsmonitor") == 0 && git_boolean(setting->value) < 0)
        return GIT_RUNS_MONITOR;
    return strcmp(setting->key, "hookspath") == 0 ? GIT_RUNS_HOOKS : GIT_RUNS_NOTHING;
}

/* Husky's core.hooksPath is DIRECTORY/_, and each hook there runs the script DIRECTORY/HOOK. */
static void add_hooks(git_targets *targets, struct arena *arena, const char *path)
{
    ARRAY_PUSH(targets, (struct git_target){GIT_TARGET_HOOKS, path});
    char *parent = arena_copy(arena, path);
    char *slash = strrchr(parent, '/');
    for (; slash && (!slash[1] || strcmp(slash, "/.") == 0); slash = strrchr(parent, '/'))
        *slash = '\0';
    if (!slash || strcmp(slash + 1, HUSKY_HOOKS) != 0)
        return;
    *slash = '\0';
    if (*parent && strcmp(parent, ".") != 0)
        ARRAY_PUSH(targets, (struct git_target){GIT_TARGET_SCRIPTS, parent});
}

/* Moves past one word of a shell command, and returns it without its quotes. */
static const char *take_word(struct arena *arena, const char **command)
{
    const char *at = *command;
    char word[PATH_MAX];
    size_t length = 0;
    for (char quote = '\0'; *at && (quote || !strchr(SEPARATORS, *at)); at++) {
        if (*at == quote)
            quote = '\0';
        else if (!quote && strchr("'\"", *at))
            quote = *at;
        else if (length < sizeof word)
            word[length++] = *at;
    }
    *command = at + strspn(at, SEPARATORS);
    return arena_copy_part(arena, word, length);
}

/*
 * A shell runs the value, and looks its first word up in PATH unless that has a slash. Any other
 * word may name a script, or be a command itself, as after `sh -c`.
 */
static void add_command(git_targets *targets, struct arena *arena, const char *command)
{
    const char *program = take_word(arena, &command);
    if (strchr(program, '/'))
        ARRAY_PUSH(targets, (struct git_target){GIT_TARGET_PROGRAM, program});
    while (*command) {
        const char *word = take_word(arena, &command);
        if (word[strspn(word, "./")])
            ARRAY_PUSH(targets, (struct git_target){GIT_TARGET_ARGUMENT, word});
        if (!strpbrk(word, SEPARATORS))
            continue;
        for (char *rest = arena_copy(arena, word), *part; (part = strsep(&rest, SEPARATORS "'\""));)
            if (part[strspn(part, "./")])
                ARRAY_PUSH(targets, (struct git_target){GIT_TARGET_ARGUMENT, part});
    }
}

git_targets git_targets_of(struct arena *arena, enum git_runner runner, const char *value)
{
    git_targets targets = {0};
    if (runner == GIT_RUNS_HOOKS)
        add_hooks(&targets, arena, value);
    else if (runner == GIT_RUNS_MONITOR)
        add_command(&targets, arena, value + strspn(value, SEPARATORS));
    return targets;
}
