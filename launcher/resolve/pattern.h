/*
 * Globs as text: `*`, `?`, `[..]`, and a backslash before a literal character. This is not fnmatch
 * because a static program has no locale, and there `?` would miss a character of several bytes.
 */
#pragma once

#include <stdbool.h>

#include "base/base.h"

/* One name against one part of a glob. A leading dot is nothing special. */
bool pattern_matches(const char *pattern, const char *name);
enum likeness {
    LIKE_EXACTLY,
    LIKE_IN_ANY_CASE,
    LIKE_IN_ANY_FORM, /* precomposed or decomposed */
};
/* The same, but less strict. */
bool pattern_resembles(const char *pattern, const char *name, enum likeness likeness);
/* The part that matches only this name. */
const char *pattern_quote(struct arena *arena, const char *name);
/* The one name that a part matches, or NULL if it holds a wildcard. */
const char *pattern_literal(struct arena *arena, const char *pattern);
/* The parts between slashes, less "." and a repeated or final "**". The list ends in NULL. */
const char **pattern_split(struct arena *arena, const char *pattern);
/* Whether the parts match a relative path or a directory above it. */
bool pattern_covers(const char *const *parts, const char *path);
