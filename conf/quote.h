/* Quotes in a policy file: reading them, and writing them. */
#pragma once

#include <stdbool.h>

#include "base/base.h"

#define BLANKS " \t"

/*
 * A place in a value. A quote mark opens only where a word could start, so that the one in
 * /home/o'brien is a character like any other.
 */
struct scan {
    const char *at;
    char quote; /* the open quote, which holds the character last returned */
    bool in_word;
    bool is_literal; /* quote marks are never special, as in a flag */
};

/* The next character that is not an opening or closing quote, or NUL at the end. */
char scan_next(struct scan *scan);
/* What is left, without its quotes. */
char *scan_rest(struct scan scan, struct arena *arena);
/* Whether all of the string is within one pair of quotes. */
bool is_quoted(const char *string);
/* Whether a terminal shows every byte of it as text. */
bool is_printable(const char *string);
/* Whether it holds what a word processor or a web page leaves in a pasted line. */
bool has_typography(const char *string);

/*
 * Appends an absolute path as an item of a path list that means this path and no other.
 * Returns false, and appends nothing, if it holds a control character or is not UTF-8.
 */
bool quote_path(struct text *text, const char *path);
