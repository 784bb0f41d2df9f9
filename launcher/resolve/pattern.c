#include "launcher/resolve/pattern.h"

#include <ctype.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>

#include "base/base.h"

static uint32_t take_literal(const char **at)
{
    if (**at == '\\' && (*at)[1])
        (*at)++;
    return take_character(at);
}

static const struct {
    const char *name;
    int (*has)(int character);
} classes[] = {
    {"[:alnum:]", isalnum}, {"[:alpha:]", isalpha}, {"[:blank:]", isblank},
    {"[:cntrl:]", iscntrl}, {"[:digit:]", isdigit}, {"[:graph:]", isgraph},
    {"[:lower:]", islower}, {"[:print:]", isprint}, {"[:punct:]", ispunct},
    {"[:space:]", isspace}, {"[:upper:]", isupper}, {"[:xdigit:]", isxdigit},
};

static bool take_set_item(const char **at, uint32_t character)
{
    for (size_t i = 0; **at == '[' && i < COUNT_OF(classes); i++) {
        if (starts_with(*at, classes[i].name)) {
            *at += strlen(classes[i].name);
            return character < 0x80 && classes[i].has((int)character);
        }
    }
    uint32_t first = take_literal(at), last = first;
    if (**at == '-' && (*at)[1] && (*at)[1] != ']') {
        (*at)++;
        last = take_literal(at);
    }
    return first <= character && character <= last;
}

/* Returns what follows the set that starts at `at`, or NULL if none does. */
static const char *match_set(const char *at, uint32_t character, uint32_t other, bool *matches)
{
    if (*at++ != '[')
        return NULL;
    bool is_negated = *at == '!' || *at == '^', is_listed = false;
    at += is_negated;
    do {
        if (!*at)
            return NULL;
        const char *item = at;
        is_listed |= take_set_item(&at, character);
        is_listed |= other != character && take_set_item(&item, other);
    } while (*at != ']');
    *matches = is_listed != is_negated;
    return at + 1;
}

/* Takes a letter and its combining marks from both sides. */
static bool match_letter(const char **pattern, uint32_t found, const char **name)
{
    uint32_t wanted = take_literal(pattern);
    const char *wanted_marks = *pattern, *found_marks = *name;
    unsigned wanted_count = take_combining_marks(pattern);
    unsigned found_count = take_combining_marks(name);
    if (wanted_count < found_count)
        return may_compose_to(wanted, found, found_marks);
    if (found_count < wanted_count)
        return may_compose_to(found, wanted, wanted_marks);
    return wanted == found &&
           strncmp(wanted_marks, found_marks, (size_t)(*pattern - wanted_marks)) == 0;
}

static bool match_one(const char **pattern, const char **name, enum likeness likeness)
{
    uint32_t character = take_character(name);
    uint32_t other = likeness == LIKE_IN_ANY_CASE ? other_case(character) : character;
    bool matches = true;
    const char *rest =
        **pattern == '?' ? *pattern + 1 : match_set(*pattern, character, other, &matches);
    if (!rest && likeness == LIKE_IN_ANY_FORM)
        return match_letter(pattern, character, name);
    if (!rest) {
        uint32_t wanted = take_literal(pattern);
        return wanted == character || wanted == other;
    }
    *pattern = rest;
    return matches;
}

/* Only the latest star ever needs to take more, so no input makes this exponential. */
bool pattern_resembles(const char *pattern, const char *name, enum likeness likeness)
{
    const char *after_star = NULL, *star_end = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = name;
        } else if (!*pattern || !match_one(&pattern, &name, likeness)) {
            if (!after_star)
                return false;
            take_character(&star_end);
            pattern = after_star;
            name = star_end;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

bool pattern_matches(const char *pattern, const char *name)
{
    return pattern_resembles(pattern, name, LIKE_EXACTLY);
}

const char *pattern_quote(struct arena *arena, const char *name)
{
    char *pattern = arena_allocate(arena, strlen(name) * 2 + 1), *end = pattern;
    for (; *name; name++) {
        if (strchr("*?[\\", *name))
            *end++ = '\\';
        *end++ = *name;
    }
    return pattern;
}

const char *pattern_literal(struct arena *arena, const char *pattern)
{
    char *name = arena_allocate(arena, strlen(pattern) + 1), *end = name;
    for (; *pattern; pattern++) {
        if (strchr("*?[", *pattern))
            return NULL;
        if (*pattern == '\\' && pattern[1])
            pattern++;
        *end++ = *pattern;
    }
    return name;
}

static bool is_any_depth(const char *part)
{
    return strcmp(part, "**") == 0;
}

const char **pattern_split(struct arena *arena, const char *pattern)
{
    const char **parts = arena_allocate(arena, (strlen(pattern) / 2 + 2) * sizeof *parts);
    size_t count = 0;
    char *rest = arena_copy(arena, pattern);
    for (const char *part; (part = strsep(&rest, "/"));) {
        bool is_repeat = is_any_depth(part) && count && is_any_depth(parts[count - 1]);
        if (*part && strcmp(part, ".") != 0 && !is_repeat)
            parts[count++] = part;
    }
    if (count && is_any_depth(parts[count - 1]))
        parts[count - 1] = NULL;
    return parts;
}

static const char *after_first_name(const char *path)
{
    path += strcspn(path, "/");
    return path + (*path == '/');
}

static bool matches_first_name(const char *pattern, const char *path)
{
    char name[NAME_MAX + 1] = "";
    size_t length = strcspn(path, "/");
    return length <= NAME_MAX && pattern_matches(pattern, memcpy(name, path, length));
}

/* pattern_matches again, with names for characters and "**" for the star. */
bool pattern_covers(const char *const *parts, const char *path)
{
    const char *const *after_stars = NULL;
    const char *stars_end = NULL;
    while (*parts && *path) {
        if (is_any_depth(*parts)) {
            after_stars = ++parts;
            stars_end = path;
        } else if (matches_first_name(*parts, path)) {
            parts++;
            path = after_first_name(path);
        } else if (after_stars) {
            parts = after_stars;
            path = stars_end = after_first_name(stars_end);
        } else {
            return false;
        }
    }
    return !*parts;
}
