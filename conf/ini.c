/*
 * Reading and writing the INI format.
 *
 * inih tracks the sections and keys. On its own it would split a line of over 198 bytes in two, cut
 * a quoted value at " ;", and take an indented key for a continuation line. So this file reads the
 * lines itself and gives ini_parse_stream only a short outline of each: "[section]", "key =" or
 * " item". The handler then takes the value from the whole line.
 */
#include <ctype.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "conf/internal.h"

enum { TAB_WIDTH = 8 };

struct ini_reader {
    struct draft *draft;
    const char *name;
    const char *next, *end;
    unsigned line_number;
    struct text line;
    size_t indent;
    char *value; /* It points into `line`. */
    bool is_continuation, has_look_alike;
    const struct key *key; /* The last key in this section, or NULL. */
    size_t key_indent;
    bool has_failed;
    struct error *error;
};

static char *trim(char *string)
{
    string += strspn(string, BLANKS);
    size_t length = strlen(string);
    while (length && strchr(BLANKS, string[length - 1]))
        length--;
    string[length] = '\0';
    return string;
}

/* Moves on by one line, which ends in LF, CRLF or CR. */
static int take_line(struct ini_reader *reader)
{
    const char *start = reader->next;
    const char *end = start;
    while (end < reader->end && *end != '\n' && *end != '\r')
        end++;
    reader->next = end + (end < reader->end);
    if (reader->next < reader->end && *end == '\r' && *reader->next == '\n')
        reader->next++;
    reader->line_number++;
    size_t length = (size_t)(end - start);
    if (memchr(start, '\0', length) ||
        (length >= 2 && (memcmp(start, "\xff\xfe", 2) == 0 || memcmp(start, "\xfe\xff", 2) == 0)))
        return fail(reader->error, NOT_UTF8);
    if (length > MAX_LINE_LENGTH)
        return fail(reader->error, "a line may have at most 8 KiB; a list can go on over "
                                   "indented lines");
    text_cut(&reader->line, 0);
    text_add_bytes(&reader->line, start, length);
    return 0;
}

/* Returns the line without its indent and comment, or NULL if a quote is left open. */
static char *content_of_line(struct ini_reader *reader)
{
    char *content = reader->line.bytes;
    if (starts_with(content, BYTE_ORDER_MARK)) /* Concatenated files have one on a later line. */
        content += strlen(BYTE_ORDER_MARK);
    for (reader->indent = 0; *content == ' ' || *content == '\t'; content++)
        reader->indent += *content == ' ' ? 1 : TAB_WIDTH - reader->indent % TAB_WIDTH;
    struct scan scan = {.at = content};
    for (char next; (next = scan_next(&scan));) {
        size_t offset = (size_t)(scan.at - content) - 1;
        if (!scan.quote && strchr("#;", next) && (!offset || strchr(BLANKS, content[offset - 1]))) {
            content[offset] = '\0';
            break;
        }
    }
    return scan.quote ? NULL : trim(content);
}

/* Returns the length of what could be the name of a key or section. */
static size_t word_length(const char *string)
{
    size_t length = 0;
    if (isalpha((unsigned char)string[0]))
        while (isalnum((unsigned char)string[length]) || string[length] == '_' ||
               string[length] == '-')
            length++;
    return length;
}

/* [word] is a header wherever it stands, while [::1] and [ab].txt can be items. */
static bool is_header(const char *content)
{
    if (*content != '[')
        return false;
    const char *word = content + 1 + strspn(content + 1, BLANKS);
    const char *after = word + word_length(word);
    return after > word && strcmp(after + strspn(after, BLANKS), "]") == 0;
}

enum line_kind { LINE_KEY, LINE_ITEM, LINE_AMBIGUOUS };

/* An indented line that starts with a word. */
struct opening {
    const struct key *key; /* The key of this section that the word names, or NULL. */
    char separator;        /* The character after the word and any blanks. */
    bool is_tight;         /* There is no blank on either side of the separator. */
    bool has_lower_case;
};

static struct opening opening_of(const struct ini_reader *reader, const char *content,
                                 size_t length)
{
    char word[MAX_NAME_LENGTH];
    const char *separator = content + length + strspn(content + length, BLANKS);
    struct opening opening = {
        .separator = *separator,
        .is_tight = *separator && separator == content + length && !isblank(separator[1]),
    };
    (void)snprintf(word, sizeof word, "%.*s", (int)length, content);
    opening.key = key_find(word);
    if (opening.key && opening.key->section != reader->key->section &&
        reader->key->type != VALUE_IGNORED)
        opening.key = NULL;
    for (size_t i = 0; i < length; i++)
        opening.has_lower_case |= islower((unsigned char)content[i]) != 0;
    return opening;
}

static bool takes_colons(const struct key *key)
{
    return key->type == VALUE_DOMAINS || key->type == VALUE_DENIED_DOMAINS ||
           key->type == VALUE_RANGES || key->type == VALUE_REQUESTS || key->type == VALUE_IGNORED;
}

static enum line_kind kind_of_line(const struct ini_reader *reader, const char *content)
{
    if (!reader->key || !reader->indent)
        return LINE_KEY;
    size_t length = word_length(content);
    struct opening opening = opening_of(reader, content, length);
    bool is_deeper = reader->indent > reader->key_indent;
    if (opening.key && !opening.separator && opening.has_lower_case &&
        strchr(opening.key->usage.name, '_'))
        return LINE_KEY; /* It is a key without its =, and will be refused. */
    if (!length || (opening.separator != '=' && opening.separator != ':'))
        return LINE_ITEM;
    if (reader->key->type == VALUE_ASSIGNMENTS && is_deeper && opening.separator == '=') {
        if (!opening.has_lower_case)
            return LINE_ITEM;
        if (content[length] == '=')
            return opening.key ? LINE_AMBIGUOUS : LINE_ITEM;
    }
    if (takes_colons(reader->key) && opening.separator == ':' && opening.is_tight) {
        bool has_port = isdigit((unsigned char)content[length + 1]);
        if (!opening.key && (has_port || !memchr(content, '_', length)))
            return LINE_ITEM;
        if (is_deeper && has_port)
            return LINE_AMBIGUOUS;
    }
    return LINE_KEY;
}

static int outline_header(struct ini_reader *reader, char *content, char *outline, size_t size)
{
    size_t length = strlen(content);
    if (strcspn(content, "]:") != length - 1 || content[length - 1] != ']')
        return fail(reader->error, "expected [SECTION] alone; the items of a list are indented");
    content[length - 1] = '\0';
    const char *name = trim(content + 1);
    enum section section = section_find(name);
    if (!section)
        return fail(reader->error, "unknown section [%.*s]; did you mean [%s]?", MAX_NAME_LENGTH,
                    name, section_nearest(name));
    reader->key = NULL;
    (void)snprintf(outline, size, "[%s]", section_names[section]);
    return 0;
}

static int outline_key(struct ini_reader *reader, char *content, char *outline, size_t size)
{
    size_t length = strcspn(content, "=:");
    if (*content == '{')
        return fail(reader->error, "a JSON file must start with its {, and cannot contain INI");
    if (!content[length])
        return fail(reader->error, "expected KEY = VALUE; the items of a list are indented");
    content[length] = '\0';
    reader->value = trim(content + length + 1);
    const char *name = trim(content);
    const struct key *key = key_find(name);
    if (!key)
        return fail(reader->error, "unknown key \"%.*s\"; did you mean %s?", MAX_NAME_LENGTH, name,
                    key_nearest(name, false));
    (void)snprintf(outline, size, "%s =", key->usage.name);
    return 0;
}

static int outline_line(struct ini_reader *reader, char *outline, size_t size)
{
    *outline = '\0';
    reader->has_look_alike = false;
    if (take_line(reader) < 0)
        return -1;
    char *content = content_of_line(reader);
    if (!content)
        return fail(reader->error, "a quote is not closed");
    if (!*content)
        return 0;
    reader->has_look_alike = has_look_alike(content);
    enum line_kind kind = kind_of_line(reader, content);
    if (is_header(content) || (kind == LINE_KEY && *content == '['))
        return outline_header(reader, content, outline, size);
    if (kind == LINE_AMBIGUOUS)
        return fail(reader->error,
                    "this could be a key or an item of %s; indent a key less, or "
                    "put an item in quotes",
                    reader->key->usage.name);
    reader->is_continuation = kind == LINE_ITEM;
    if (kind == LINE_KEY)
        return outline_key(reader, content, outline, size);
    reader->value = content;
    (void)snprintf(outline, size, " item");
    return 0;
}

static char *next_outline(char *outline, int size, void *context)
{
    struct ini_reader *reader = context;
    if (reader->has_failed || reader->next == reader->end)
        return NULL;
    reader->has_failed = outline_line(reader, outline, (size_t)size) < 0;
    return reader->has_failed ? NULL : outline;
}

/* Cuts the first item off a list. *rest becomes NULL after the last. */
static char *take_item(char **rest)
{
    char *item = *rest;
    struct scan scan = {.at = item};
    *rest = NULL;
    for (char next; !*rest && (next = scan_next(&scan));) {
        if (next == ',' && !scan.quote) {
            *rest = item + (scan.at - item);
            (*rest)[-1] = '\0';
        }
    }
    return trim(item);
}

static int read_items(struct ini_reader *reader)
{
    const struct key *key = reader->key;
    bool has_commas = key_is_list(key) && key->type != VALUE_ASSIGNMENTS;
    bool is_secret = key->type == VALUE_PROXY || may_hold_password(reader->value);
    struct item item = {
        .key = key,
        .origin =
            arena_printf(&reader->draft->policy->arena, "%s:%u", reader->name, reader->line_number),
    };
    draft_name_list(reader->draft, key);
    for (char *rest = reader->value; rest;) {
        item.text = has_commas ? take_item(&rest) : strsep(&rest, "");
        if (!*item.text || draft_add(reader->draft, &item, reader->error) == 0)
            continue;
        if (has_commas && is_quoted(item.text) && strchr(item.text, ','))
            fail(reader->error, "%s (quote each item of a list by itself)", reader->error->text);
        if (is_secret)
            return fail_within(reader->error, "%s", key->usage.name);
        return fail_within(reader->error, "%s = %.200s", key->usage.name, item.text);
    }
    return 0;
}

static int read_entry(struct ini_reader *reader, const char *section, const char *name)
{
    const struct key *key = key_find(name);
    /* ignore_violations is about both files and hosts, so it is at home in any section. */
    if (key->section != section_find(section) && key->type != VALUE_IGNORED)
        return fail(reader->error, "%s belongs under [%s]", name, section_names[key->section]);
    if (!key_is_list(key) && (reader->is_continuation || !*reader->value))
        return fail(reader->error, "%s takes one value, on the same line", name);
    if (!reader->is_continuation)
        reader->key_indent = reader->indent;
    reader->key = key;
    return read_items(reader);
}

static int on_entry(void *context, const char *section, const char *name, const char *outline)
{
    struct ini_reader *reader = context;
    (void)outline;
    reader->has_failed = read_entry(reader, section, name) < 0;
    return !reader->has_failed;
}

int ini_read(struct draft *draft, const char *name, const char *bytes, size_t length,
             struct error *error)
{
    struct ini_reader reader = {
        .draft = draft, .name = name, .next = bytes, .end = bytes + length, .error = error};
    int result = ini_parse_stream(next_outline, &reader, on_entry, &reader);
    text_free(&reader.line);
    if (reader.has_failed && reader.has_look_alike)
        fail(error, "%s (this line contains a curly quote, or a full-width or invisible character)",
             error->text);
    if (reader.has_failed)
        return fail_within(error, "%s:%u", name, reader.line_number);
    return result == 0 ? 0 : fail(error, "%s:%d: the inih library refused this line", name, result);
}

bool is_printable(const char *string)
{
    struct text shown = {0};
    text_add_escaped(&shown, string, "");
    bool is_same = shown.length == strlen(string);
    text_free(&shown);
    return is_same;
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
            text_printf(text, "[%c]", *at); /* Globs work within quotes too. */
        else
            text_add_bytes(text, at, 1);
    }
    text_add(text, quote);
    return true;
}
