/*
 * A strict reader of JSON (RFC 8259), which builds a tree in an arena. It also refuses what the RFC
 * leaves open, since another program could read it differently: a repeated key, half of a surrogate
 * pair, and \u0000.
 */
#include <ctype.h>
#include <string.h>

#include "conf/internal.h"

/* The limit on members bounds the quadratic search for a repeated key. */
enum { MAX_DEPTH = 64, MAX_MEMBERS = 1000 };
enum { HIGH_SURROGATES = 0xd800, LOW_SURROGATES = 0xdc00, SURROGATE_MASK = 0xfc00 };

struct json_parser {
    const char *at; /* The text ends in a NUL, and contains no other. */
    unsigned line, depth;
    struct text string;
    struct arena *arena;
    struct error *error;
};

static void skip_space(struct json_parser *parser)
{
    for (; *parser->at && strchr(JSON_SPACE, *parser->at); parser->at++)
        parser->line += parser->at[0] == '\n' || (parser->at[0] == '\r' && parser->at[1] != '\n');
}

static bool take(struct json_parser *parser, const char *token)
{
    if (!starts_with(parser->at, token))
        return false;
    parser->at += strlen(token);
    return true;
}

static int fail_expecting(const struct json_parser *parser, const char *wanted)
{
    if (!*parser->at)
        return fail(parser->error, "expected %s, but the file ends", wanted);
    if (strchr("/#", *parser->at))
        return fail(parser->error, "JSON has no comments; remove this one");
    if (*parser->at == '`')
        return fail(parser->error, "this looks like a Markdown code fence; remove it");
    if (*parser->at == '\'' || (unsigned char)*parser->at > 0x7f)
        return fail(parser->error, "expected %s; JSON takes only plain spaces and \" quotes",
                    wanted);
    return fail(parser->error, "expected %s", wanted);
}

static bool take_hex_digits(struct json_parser *parser, uint32_t *unit)
{
    char digits[5] = "";
    for (size_t i = 0; i < 4; i++) {
        if (!isxdigit((unsigned char)*parser->at))
            return false;
        digits[i] = *parser->at++;
    }
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    return true;
}

static void add_utf8(struct text *text, uint32_t code)
{
    static const uint8_t first_bytes[] = {0x00, 0xc0, 0xe0, 0xf0};
    unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text_add_bytes(text, &(uint8_t){(uint8_t)(first_bytes[more] | code >> 6 * more)}, 1);
    for (; more > 0; more--)
        text_add_bytes(text, &(uint8_t){(uint8_t)(0x80 | (code >> 6 * (more - 1) & 0x3f))}, 1);
}

static int parse_escape(struct json_parser *parser)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = *parser->at ? strchr(letters, *parser->at) : NULL;
    if (letter) {
        text_add_bytes(&parser->string, &meanings[letter - letters], 1);
        parser->at++;
        return 0;
    }
    uint32_t code, low;
    if (!take(parser, "u") || !take_hex_digits(parser, &code))
        return fail(parser->error, "an unknown escape; write \\\\ for a backslash");
    if ((code & SURROGATE_MASK) == HIGH_SURROGATES && take(parser, "\\u") &&
        take_hex_digits(parser, &low) && (low & SURROGATE_MASK) == LOW_SURROGATES)
        code = 0x10000 + ((code - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES);
    else if (code == 0 || (code >= HIGH_SURROGATES && code < 0xe000))
        return fail(parser->error, "\\u%04x is not a character that a setting can contain", code);
    add_utf8(&parser->string, code);
    return 0;
}

/* The opening quote has been taken. */
static int parse_string(struct json_parser *parser, const char **string)
{
    text_cut(&parser->string, 0);
    while (!take(parser, "\"")) {
        uint32_t code;
        size_t length = decode_utf8(parser->at, &code);
        if ((unsigned char)*parser->at < ' ')
            return fail(parser->error, "a string is not closed, or contains a control character");
        if (!length)
            return fail(parser->error, "this is not UTF-8; save the file as UTF-8");
        parser->at += length;
        if (code != '\\')
            text_add_bytes(&parser->string, parser->at - length, length);
        else if (parse_escape(parser) < 0)
            return -1;
    }
    *string = arena_copy(parser->arena, parser->string.bytes);
    return 0;
}

static bool take_digits(struct json_parser *parser)
{
    size_t length = strspn(parser->at, "0123456789");
    parser->at += length;
    return length > 0;
}

static bool take_number(struct json_parser *parser)
{
    (void)take(parser, "-");
    if (!take(parser, "0") && !take_digits(parser))
        return false;
    if (take(parser, ".") && !take_digits(parser))
        return false;
    if (!take(parser, "e") && !take(parser, "E"))
        return true;
    (void)(take(parser, "+") || take(parser, "-"));
    return take_digits(parser);
}

const struct json *json_member(const struct json *object, const char *name)
{
    for (const struct json *member = object->first; member; member = member->next)
        if (member->name && strcmp(member->name, name) == 0)
            return member;
    return NULL;
}

static int parse_name(struct json_parser *parser, const struct json *object, struct json *member)
{
    if (!take(parser, "\""))
        return fail_expecting(parser, "a key in double quotes");
    if (parse_string(parser, &member->name) < 0)
        return -1;
    const struct json *earlier = json_member(object, member->name);
    if (earlier)
        return fail(parser->error, "\"%.*s\" is already set on line %u; merge the two",
                    MAX_NAME_LENGTH, member->name, earlier->line);
    skip_space(parser);
    return take(parser, ":") ? 0 : fail_expecting(parser, "a colon after the key");
}

static int parse_value(struct json_parser *parser, struct json *value);

/* Reads the members of an object or the items of an array, whose bracket has been taken. */
static int parse_children(struct json_parser *parser, struct json *parent)
{
    bool is_object = parent->type == JSON_OBJECT;
    const char *close = is_object ? "}" : "]";
    if (++parser->depth > MAX_DEPTH)
        return fail(parser->error, "values may be nested at most %d deep", MAX_DEPTH);
    const struct json **end = &parent->first;
    skip_space(parser);
    for (size_t count = 0; !take(parser, close); count++) {
        if (count && !take(parser, ","))
            return fail_expecting(parser, is_object ? "a comma or }" : "a comma or ]");
        skip_space(parser);
        if (*parser->at == *close)
            return fail(parser->error, "JSON allows no comma before %s; remove it", close);
        if (is_object && count == MAX_MEMBERS)
            return fail(parser->error, "an object may have at most %d keys", MAX_MEMBERS);
        struct json *child = arena_allocate(parser->arena, sizeof *child);
        child->parent = parent;
        child->line = parser->line;
        if ((is_object && parse_name(parser, parent, child) < 0) || parse_value(parser, child) < 0)
            return -1;
        *end = child;
        end = &child->next;
        skip_space(parser);
    }
    parser->depth--;
    return 0;
}

static int parse_value(struct json_parser *parser, struct json *value)
{
    skip_space(parser);
    const char *start = parser->at;
    value->text = "";
    if (take(parser, "{") || take(parser, "[")) {
        value->type = *start == '{' ? JSON_OBJECT : JSON_ARRAY;
        return parse_children(parser, value);
    }
    if (take(parser, "\"")) {
        value->type = JSON_STRING;
        return parse_string(parser, &value->text);
    }
    if (take(parser, "true") || take(parser, "false"))
        value->type = JSON_BOOLEAN;
    else if (take(parser, "null"))
        value->type = JSON_NULL;
    else if (take_number(parser))
        value->type = JSON_NUMBER;
    else
        return fail_expecting(parser, "a value");
    value->text = arena_copy_part(parser->arena, start, (size_t)(parser->at - start));
    return 0;
}

int json_parse(struct json *root, const char *name, const struct text *text, struct arena *arena,
               struct error *error)
{
    struct json_parser parser = {
        .at = text->length ? text->bytes : "", .line = 1, .arena = arena, .error = error};
    if (strlen(parser.at) != text->length)
        return fail(error, "%s:1: " NOT_UTF8, name);
    *root = (struct json){.line = 1};
    text_add(&parser.string, "");
    (void)take(&parser, BYTE_ORDER_MARK);
    int result = parse_value(&parser, root);
    text_free(&parser.string);
    if (result == 0) {
        skip_space(&parser);
        if (*parser.at)
            result = fail_expecting(&parser, "the end of the file");
    }
    return result < 0 ? fail_within(error, "%s:%u", name, parser.line) : 0;
}
