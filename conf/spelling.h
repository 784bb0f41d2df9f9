/* Paths as input methods, word processors and Windows spell them, and what they then mean. */
#pragma once

#include <stdbool.h>

#include "base/base.h"

/* Names do hold full-width letters and punctuation, so a path is read both with and without. */
enum respelling {
    RESPELL_SYNTAX,     /* what gives a path its form: a leading ~, slashes and variables */
    RESPELL_SEPARATORS, /* that, and a newline for each look-alike comma, semicolon or space */
    RESPELL_ALL,        /* every character that looks like an ASCII one */
};

/*
 * The path with ASCII for its look-alikes, slashes for backslashes, and ${NAME} for %NAME% and
 * $env:NAME. Invisible characters are dropped, and so are the quotes and blanks around it.
 */
char *respell(struct arena *arena, const char *path, enum respelling respelling);

/* Whether it holds only such characters that it has no other reading. */
bool is_plainly_spelt(const char *path);
/* Whether it holds a character that is invisible, or looks like an ASCII one. */
bool has_look_alike(const char *string);
/* Whether it holds a character that looks like a comma, a semicolon or a space. */
bool has_wide_separator(const char *string);

enum quoting { QUOTING_NONE, QUOTING_DOUBLE, QUOTING_SINGLE };

#define WIDE_LIST "it looks like a list; put a plain comma between two paths, or quotes around one"

/* Why the path is likely a slip, or NULL. Leaves out what respelling mends, if `is_respelled`. */
const char *doubt_about_spelling(struct arena *arena, const char *path, enum quoting quoting,
                                 bool is_respelled);
