/* The input is a glob, a newline and a path. libc's fnmatch is the second opinion. */
#include <assert.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "base/base.h"
#include "fuzz/harness.h"
#include "launcher/resolve/resolve.h"

/* Leaves out what POSIX leaves open: a final backslash, an open set, and classes in a set. */
static bool has_one_meaning(const char *pattern)
{
    size_t length = strlen(pattern);
    if (!is_ascii(pattern) || (length && pattern[length - 1] == '\\') || strstr(pattern, "[:") ||
        strstr(pattern, "[.") || strstr(pattern, "[="))
        return false;
    for (const char *at = pattern; (at = strchr(at, '[')); at++) {
        const char *end = at + strcspn(at, "]");
        if (!*end || end[-1] == '\\' || end - at < 2 || strchr("!^", end[-1]))
            return false;
    }
    return true;
}

static void check_name(struct arena *arena, const char *pattern, const char *name)
{
    bool matches = pattern_matches(pattern, name);
    if (has_one_meaning(pattern) && is_ascii(name))
        assert(matches == (fnmatch(pattern, name, 0) == 0));
    const char *literal = pattern_literal(arena, pattern);
    if (literal && is_ascii(pattern))
        assert(matches == (strcmp(literal, name) == 0));
    if (matches)
        assert(pattern_matches(arena_printf(arena, "*%s", pattern), name));

    struct text escaped = {0};
    text_add(&escaped, "");
    for (const char *at = name; *at; at++)
        text_printf(&escaped, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    assert(pattern_matches(escaped.bytes, name));
    assert(strcmp(pattern_literal(arena, escaped.bytes), name) == 0);
    text_free(&escaped);
}

/* The definition, which tries every way. */
static bool covers_slowly(const char *const *parts, char *const *names)
{
    if (!*parts || !*names)
        return !*parts;
    if (strcmp(*parts, "**") == 0)
        return covers_slowly(parts + 1, names) || covers_slowly(parts, names + 1);
    return pattern_matches(*parts, *names) && covers_slowly(parts + 1, names + 1);
}

static void check_path(struct arena *arena, const char *pattern, char *path)
{
    char *names[12] = {0};
    struct text clean = {0};
    text_add(&clean, "");
    for (size_t count = 0; path && count < COUNT_OF(names) - 1;) {
        char *name = strsep(&path, "/");
        if (*name && strlen(name) <= NAME_MAX) {
            text_printf(&clean, "%s%s", count ? "/" : "", name);
            names[count++] = name;
        }
    }
    const char **parts = pattern_split(arena, pattern);
    assert((pattern_reach(parts, clean.bytes, LIKE_EXACTLY) == GLOB_COVERS) ==
           covers_slowly(parts, names));
    text_free(&clean);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    char *path = arena_copy_part(&arena, size ? (const char *)data : "", size < 600 ? size : 600);
    const char *pattern = strsep(&path, "\n");
    if (path) {
        check_name(&arena, pattern, path);
        check_path(&arena, pattern, path);
    }
    arena_free(&arena);
    return 0;
}
