/*
 * Reads a config file byte for byte as git does. Any difference would let a setting reach git that
 * nsbox has not seen, so the oddities are kept on purpose.
 */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "launcher/git/internal.h"

struct parser {
    const char *text;
    size_t length, offset;
    size_t last; /* the offset of the character that was read last */
    bool is_at_end;
    struct text header, key, value;
};

/* CRLF counts as one newline, and so does the end of the text. */
static char next(struct parser *parser)
{
    parser->last = parser->offset;
    parser->is_at_end = parser->offset == parser->length;
    if (parser->is_at_end)
        return '\n';
    char c = parser->text[parser->offset++];
    if (c == '\r' && parser->offset < parser->length && parser->text[parser->offset] == '\n')
        return parser->text[parser->offset++];
    return c;
}

/* Git has its own character classes: they ignore the locale, and \v and \f are not spaces. */
static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

static char to_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static bool is_letter(char c)
{
    return to_lower(c) >= 'a' && to_lower(c) <= 'z';
}

static bool is_key_character(char c)
{
    return is_letter(c) || (c >= '0' && c <= '9') || c == '-';
}

static void add(struct text *text, char c)
{
    text_add_bytes(text, &c, 1);
}

static void clear(struct text *text)
{
    text_add(text, "");
    text_cut(text, 0);
}

static void skip_line(struct parser *parser)
{
    while (next(parser) != '\n')
        continue;
}

static bool read_subsection(struct parser *parser)
{
    add(&parser->header, '.');
    for (char c = next(parser); c != '"'; c = next(parser)) {
        if (c == '\\')
            c = next(parser);
        if (c == '\n')
            return false;
        add(&parser->header, c);
    }
    return next(parser) == ']';
}

static bool read_header(struct parser *parser)
{
    clear(&parser->header);
    char c = next(parser);
    for (; is_key_character(c) || c == '.'; c = next(parser))
        add(&parser->header, to_lower(c));
    if (!is_blank(c))
        return c == ']' && parser->header.length > 0;
    while (is_blank(c))
        c = next(parser);
    return c == '"' && read_subsection(parser);
}

static bool read_escape(struct parser *parser)
{
    static const char written[] = "tbn\\\"", meant[] = "\t\b\n\\\"";
    char c = next(parser);
    const char *known = c ? strchr(written, c) : NULL;
    if (known)
        add(&parser->value, meant[known - written]);
    return known || c == '\n';
}

/* Blanks within a value stay as they are. Before 2.45, git made each unquoted one a space. */
static bool read_value(struct parser *parser)
{
    struct text *value = &parser->value;
    size_t kept = 0;
    bool is_quoted = false;
    clear(value);
    for (char c = next(parser); c != '\n'; c = next(parser)) {
        if (!is_quoted && (c == '#' || c == ';')) {
            skip_line(parser);
            break;
        }
        if (!is_quoted && is_blank(c)) {
            if (value->length > 0)
                add(value, c);
            continue;
        }
        if (c == '"')
            is_quoted = !is_quoted;
        else if (c != '\\')
            add(value, c);
        else if (!read_escape(parser))
            return false;
        kept = value->length;
    }
    text_cut(value, kept);
    return !is_quoted;
}

/*
 * Git joins the header and the key into one C string and splits that at its first and last dot. So
 * a NUL in a subsection ends the name: any key under [core "pager<NUL>"] is core.pager.
 */
static struct git_setting split_name(struct arena *arena, const struct parser *parser)
{
    const struct text *header = &parser->header;
    char *name = strlen(header->bytes) < header->length
                     ? arena_copy(arena, header->bytes)
                     : arena_printf(arena, "%s.%s", header->bytes, parser->key.bytes);
    char *first = strchr(name, '.');
    char *last = strrchr(name, '.');
    *first = '\0';
    *last = '\0';
    return (struct git_setting){
        .section = name, .subsection = first < last ? first + 1 : NULL, .key = last + 1};
}

static bool read_setting(struct parser *parser, char c, struct git_config *config)
{
    size_t start = parser->last;
    clear(&parser->key);
    for (; is_key_character(c); c = next(parser))
        add(&parser->key, to_lower(c));
    while (c == ' ' || c == '\t')
        c = next(parser);
    if (c != '\n' && (c != '=' || !read_value(parser)))
        return false;
    struct git_setting setting = split_name(&config->arena, parser);
    setting.value = c == '=' ? arena_copy(&config->arena, parser->value.bytes) : NULL;
    setting.start = start;
    setting.end = parser->last;
    ARRAY_PUSH(&config->settings, setting);
    return true;
}

static bool read_item(struct parser *parser, struct git_config *config)
{
    char c = next(parser);
    if (c == '[')
        return read_header(parser);
    if (is_letter(c))
        return read_setting(parser, c, config);
    if (c != '#' && c != ';')
        return c == '\n' || is_blank(c);
    skip_line(parser);
    return true;
}

bool git_config_parse(struct git_config *config, const char *text, size_t length)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct parser parser = {.text = text, .length = length};
    if (length >= 3 && memcmp(text, byte_order_mark, 3) == 0)
        parser.offset = 3;
    clear(&parser.header);
    bool is_valid = true;
    while (is_valid && !parser.is_at_end)
        is_valid = read_item(&parser, config);
    if (!is_valid) {
        config->malformed_line = 1;
        for (size_t i = 0; i < parser.last; i++)
            config->malformed_line += text[i] == '\n';
    }
    text_free(&parser.header);
    text_free(&parser.key);
    text_free(&parser.value);
    return is_valid;
}

void git_config_free(struct git_config *config)
{
    ARRAY_FREE(&config->settings);
    arena_free(&config->arena);
    config->malformed_line = 0;
    config->is_incomplete = false;
}

static bool is_same_or_null(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

bool git_is_same_name(const struct git_setting *one, const struct git_setting *other)
{
    return strcmp(one->key, other->key) == 0 && strcmp(one->section, other->section) == 0 &&
           is_same_or_null(one->subsection, other->subsection);
}

bool git_is_same_setting(const struct git_setting *one, const struct git_setting *other)
{
    return git_is_same_name(one, other) && is_same_or_null(one->value, other->value);
}

const struct git_setting *git_config_find(const struct git_config *config, const char *section,
                                          const char *subsection, const char *key)
{
    const struct git_setting wanted = {.section = section, .subsection = subsection, .key = key};
    for (size_t i = config->settings.count; i-- > 0;)
        if (git_is_same_name(&config->settings.items[i], &wanted))
            return &config->settings.items[i];
    return NULL;
}

bool git_config_has(const struct git_config *config, const struct git_setting *setting)
{
    FOR_EACH (each, &config->settings)
        if (git_is_same_setting(each, setting))
            return true;
    return false;
}

void git_add_setting_name(struct text *text, const struct git_setting *setting)
{
    text_printf(text, "%s.", setting->section);
    if (setting->subsection)
        text_printf(text, "%s.", setting->subsection);
    text_add(text, setting->key);
}

/* A number in C's notation, with an optional k, m or g, that fits an int. */
static int number_as_boolean(const char *value)
{
    static const char *const units[] = {"", "k", "m", "g"};
    char *unit;
    errno = 0;
    intmax_t number = strtoimax(value, &unit, 0);
    if (errno != 0 || unit == value)
        return -1;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        intmax_t limit = INT_MAX >> (10 * i);
        if (strcasecmp(unit, units[i]) == 0 && number >= -limit && number <= limit)
            return number != 0;
    }
    return -1;
}

int git_boolean(const char *value)
{
    static const struct {
        const char *word;
        int meaning;
    } words[] = {{"true", 1}, {"yes", 1}, {"on", 1}, {"false", 0}, {"no", 0}, {"off", 0}, {"", 0}};
    if (!value)
        return 1;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i].word) == 0)
            return words[i].meaning;
    return number_as_boolean(value);
}

size_t git_id_size(const struct git_config *config)
{
    const struct git_setting *format = git_config_find(config, "extensions", NULL, "objectformat");
    return format && format->value && strcmp(format->value, "sha256") == 0 ? GIT_SHA256_SIZE
                                                                           : GIT_SHA1_SIZE;
}
