/*
 * Paths as input methods, word processors and Windows spell them. A deny rule whose path has a
 * full-width tilde or a backslash would match nothing, and silently leave a secret readable. This
 * file works out what such a path was meant to be.
 */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "conf/internal.h"

#define WRAPPING " \t\"'`"

/* Unicode's full-width forms repeat printable ASCII in order. */
enum { FIRST_FULL_WIDTH = 0xff01, LAST_FULL_WIDTH = 0xff5e };

/* clang-format off */
static const struct {
    uint32_t first, last;
    char ascii;
} look_alikes[] = {
    /* Invisible: the soft hyphen, joiners, direction marks, fillers, selectors and the BOM. */
    {0x00ad, 0x00ad, 0},    {0x034f, 0x034f, 0},    {0x061c, 0x061c, 0},    {0x180e, 0x180e, 0},
    {0x200b, 0x200f, 0},    {0x202a, 0x202e, 0},    {0x2060, 0x206f, 0},    {0x3164, 0x3164, 0},
    {0xfe00, 0xfe0f, 0},    {0xfeff, 0xfeff, 0},    {0xe0000, 0xe01ef, 0},
    {0x00a0, 0x00a0, ' '},  {0x2000, 0x200a, ' '},  {0x2028, 0x2029, ' '},  {0x202f, 0x202f, ' '},
    {0x205f, 0x205f, ' '},  {0x3000, 0x3000, ' '},
    {0x00b4, 0x00b4, '\''}, {0x2018, 0x201b, '\''}, {0x2032, 0x2032, '\''}, {0x2039, 0x203a, '\''},
    {0x00ab, 0x00ab, '"'},  {0x00bb, 0x00bb, '"'},  {0x201c, 0x201f, '"'},  {0x2033, 0x2033, '"'},
    {0x300c, 0x300f, '"'},
    {0x02dc, 0x02dc, '~'},  {0x2053, 0x2053, '~'},  {0x223c, 0x223c, '~'},  {0x301c, 0x301c, '~'},
    {0x2044, 0x2044, '/'},  {0x2215, 0x2215, '/'},  {0x29f8, 0x29f8, '/'},
    {0x060c, 0x060c, ','},  {0x3001, 0x3001, ','},  {0xfe50, 0xfe51, ','},  {0xff64, 0xff64, ','},
    {0x037e, 0x037e, ';'},  {0x061b, 0x061b, ';'},  {0xfe54, 0xfe54, ';'},
    {0x2024, 0x2024, '.'},  {0x3002, 0x3002, '.'},  {0xfe52, 0xfe52, '.'},  {0xff61, 0xff61, '.'},
    {0x2010, 0x2015, '-'},  {0x2212, 0x2212, '-'},  {0x204e, 0x204e, '*'},  {0x2217, 0x2217, '*'},
};
/* clang-format on */

/* Consumes a character. Returns the ASCII one that it looks like, 0 if it is invisible, or -1. */
static int take_look_alike(const char **at)
{
    uint32_t code;
    size_t length = decode_utf8(*at, &code);
    *at += length ? length : 1;
    if (length < 2)
        return -1;
    if (code >= FIRST_FULL_WIDTH && code <= LAST_FULL_WIDTH)
        return (int)(code - FIRST_FULL_WIDTH) + '!';
    for (size_t i = 0; i < COUNT_OF(look_alikes); i++)
        if (code >= look_alikes[i].first && code <= look_alikes[i].last)
            return look_alikes[i].ascii;
    return -1;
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

bool has_look_alike(const char *string)
{
    while (*string)
        if (take_look_alike(&string) >= 0)
            return true;
    return false;
}

static bool is_separator(int ascii)
{
    return ascii == ',' || ascii == ';' || ascii == ' ';
}

bool has_wide_separator(const char *string)
{
    while (*string)
        if (is_separator(take_look_alike(&string)))
            return true;
    return false;
}

bool is_plainly_spelt(const char *path)
{
    while (isalnum((unsigned char)*path) || (*path && strchr("/._-~*", *path)))
        path++;
    return !*path;
}

static void add_in_ascii(struct text *text, const char *path, enum respelling respelling)
{
    size_t without_wrapping = 0;
    for (const char *at = path; *at;) {
        const char *start = at;
        int ascii = take_look_alike(&at);
        char plain = (char)(ascii < 0 ? *start : ascii);
        if (!plain || (!text->length && strchr(WRAPPING, plain)))
            continue;
        bool is_syntax = strchr(text->length ? "/\\" : "/\\~$%.", plain);
        if (respelling == RESPELL_SEPARATORS && is_separator(ascii))
            text_add(text, "\n");
        else if (ascii > 0 && (is_syntax || respelling == RESPELL_ALL))
            text_add_bytes(text, &plain, 1);
        else
            text_add_bytes(text, start, (size_t)(at - start));
        if (!strchr(WRAPPING, plain))
            without_wrapping = text->length;
    }
    text_cut(text, without_wrapping);
}

/* Adds cmd's %NAME% or PowerShell's $env:NAME as ${NAME}. Returns the length consumed, or 0. */
static size_t add_windows_variable(struct text *text, const char *at)
{
    bool is_cmd = *at == '%';
    if (!is_cmd && strncasecmp(at, "$env:", strlen("$env:")) != 0)
        return 0;
    const char *name = at + (is_cmd ? 1 : strlen("$env:"));
    const char *end = name;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    /* Two characters between percent signs are URL encoding, as in %E6%97. */
    if (is_cmd ? *end != '%' || end - name <= 2 || isdigit((unsigned char)*name) : end == name)
        return 0;
    text_printf(text, "${%.*s}", (int)(end - name), name);
    return (size_t)(end - at) + is_cmd;
}

char *respell(struct arena *arena, const char *path, enum respelling respelling)
{
    struct text ascii = {0};
    struct text meant = {0};
    text_add(&ascii, "");
    text_add(&meant, "");
    add_in_ascii(&ascii, path, respelling);
    for (const char *at = ascii.bytes; *at;) {
        size_t length = add_windows_variable(&meant, at);
        /* Before a space a backslash is a shell's escape, and is dropped. */
        if (!length && !starts_with(at, "\\ "))
            text_add_bytes(&meant, *at == '\\' ? "/" : at, 1);
        at += length ? length : 1;
    }
    char *copy = arena_copy(arena, meant.bytes);
    text_free(&ascii);
    text_free(&meant);
    return copy;
}

static bool is_ascii_byte(char character)
{
    return (unsigned char)character < 0x80;
}

/* Whether a second path seems to start after the character at `at`, which is not the first. */
static bool divides_paths(const char *at, enum quoting quoting)
{
    if (!strchr(",;:| \t\n", *at))
        return false;
    const char *next = at + 1 + strspn(at + 1, " \t");
    if (starts_with(next, "~/"))
        return true;
    if (quoting == QUOTING_SINGLE)
        return *next == '$' && strchr(",;:", *at);
    /* A colon is common in globs for times, and looks_like_list handles a plain comma. */
    const char *starts = *at == ';' ? "/$.*" : *at == ':' ? "/$." : *at == ',' ? "$" : "/$";
    return *next && strchr(starts, *next) && (*next != '$' || strchr(next, '/'));
}

/* Real names that contain a full-width comma or space also have such letters beside it. */
static bool divides_wide_list(const char *at, enum quoting quoting)
{
    const char *next = at + 1 + strspn(at + 1, " \n");
    if (*at != '\n' || quoting == QUOTING_SINGLE)
        return false;
    if (*next && strchr("/.*$", *next))
        return true;
    return quoting == QUOTING_NONE &&
           (at[-1] == '*' || (is_ascii_byte(at[-1]) && is_ascii_byte(*next)));
}

static bool is_list(struct arena *arena, const char *path, enum quoting quoting)
{
    const char *plain = respell(arena, path, RESPELL_ALL);
    const char *divided = respell(arena, path, RESPELL_SEPARATORS);
    for (const char *at = plain; *at; at++)
        if (at > plain && divides_paths(at, quoting))
            return true;
    for (const char *at = divided; *at; at++)
        if (at > divided && divides_wide_list(at, quoting))
            return true;
    return false;
}

const char *doubt_about_spelling(struct arena *arena, const char *path, enum quoting quoting,
                                 bool is_respelled)
{
    const char *meant = respell(arena, path, RESPELL_ALL);
    if ((isalpha((unsigned char)meant[0]) && starts_with(meant + 1, ":/")) ||
        starts_with(path, "\\\\") || starts_with(meant, "file:/"))
        return "it is a Windows path or a URL; write it as Linux does, such as /mnt/c/Users";
    if (meant[0] == '~' && !strchr("/", meant[1]) && strchr(meant, '/'))
        return "~ expands only alone or before a slash; write out another user's home";
    if (is_list(arena, path, quoting))
        return WIDE_LIST;
    if (!is_respelled && meant[0] && strchr("~$/", meant[0]) && meant[0] != path[0])
        return "it starts with a look-alike or a Windows variable; write a plain ~, / or $NAME";
    return NULL;
}
