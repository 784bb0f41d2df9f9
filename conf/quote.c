#include "conf/quote.h"

#include <ctype.h>
#include <string.h>

char scan_next(struct scan *scan)
{
    while (*scan->at) {
        char next = *scan->at++;
        bool may_open = !scan->quote && !scan->in_word && !scan->is_literal;
        if (next == scan->quote) {
            scan->quote = '\0';
            scan->in_word = false;
        } else if (may_open && (next == '"' || next == '\'')) {
            scan->quote = next;
        } else {
            scan->in_word = !strchr(BLANKS ",/=:", next);
            return next;
        }
    }
    return '\0';
}

char *scan_rest(struct scan scan, struct arena *arena)
{
    char *rest = arena_allocate(arena, strlen(scan.at) + 1);
    for (char *end = rest; (*end = scan_next(&scan));)
        end++;
    return rest;
}

bool is_quoted(const char *string)
{
    const char *close = *string == '"' || *string == '\'' ? strchr(string + 1, *string) : NULL;
    return close && !close[1];
}

bool is_printable(const char *string)
{
    struct text shown = {0};
    text_add_escaped(&shown, string, "");
    bool is_same = shown.length == strlen(string);
    text_free(&shown);
    return is_same;
}

bool has_typography(const char *string)
{
    static const char marks[][4] = {"\u00a0", "\u200b", "\u2018", "\u2019",
                                    "\u201c", "\u201d", "\ufeff"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(string, marks[i]))
            return true;
    return false;
}

static bool needs_quotes(const char *path)
{
    while (isalnum((unsigned char)*path) || (*path && strchr("/._-+@", *path)))
        path++;
    return *path;
}

bool quote_path(struct text *text, const char *path)
{
    if (!is_printable(path))
        return false;
    const char *quote = needs_quotes(path) ? "'" : "";
    text_add(text, quote);
    for (const char *at = path; *at; at++) {
        bool opens_group = *at == '(' && at > path && strchr("@!+", at[-1]);
        if (*at == '\'')
            text_add(text, "'\"'\"'");
        else if (strchr("*?[{", *at) || opens_group)
            text_printf(text, "[%c]", *at); /* globs work within quotes too */
        else
            text_add_bytes(text, at, 1);
    }
    text_add(text, quote);
    return true;
}
