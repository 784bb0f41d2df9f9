#include "base/base.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static char *extend(struct text *text, size_t length)
{
    if (text->capacity - text->length <= length) {
        text->capacity = (text->length + length) * 2 + 64;
        text->bytes = reallocate(text->bytes, text->capacity, 1);
    }
    text->length += length;
    text->bytes[text->length] = '\0';
    return text->bytes + text->length - length;
}

void text_add(struct text *text, const char *string)
{
    text_add_bytes(text, string, strlen(string));
}

void text_add_bytes(struct text *text, const void *bytes, size_t length)
{
    char *room = extend(text, length);
    if (length)
        memcpy(room, bytes, length);
}

void text_printf(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    va_start(arguments, format);
    (void)vsnprintf(extend(text, (size_t)length), (size_t)length + 1, format, arguments);
    va_end(arguments);
}

/* A static program has no locale for mbrtowc. */
size_t decode_utf8(const char *at, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = (unsigned char)*at;
    if (*code < 0x80)
        return 1;
    size_t length = (size_t)__builtin_clz(~(*code << 24));
    if (length < 2 || length > 4)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

/* C0 and C1 controls, line separators, and the marks that reorder text. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

void text_add_escaped(struct text *text, const char *string, const char *also)
{
    extend(text, 0);
    while (*string) {
        uint32_t code;
        size_t length = decode_utf8(string, &code);
        if (!length || is_control(code) || strchr(also, *string)) {
            text_printf(text, "\\x%02x", (unsigned char)*string++);
        } else {
            text_add_bytes(text, string, length);
            string += length;
        }
    }
}

void text_add_json(struct text *text, const char *string)
{
    text_add(text, "\"");
    while (*string) {
        uint32_t code;
        size_t length = decode_utf8(string, &code);
        if (!length || is_control(code))
            text_printf(text, "\\u%04x", length ? code : 0xfffd);
        else if (code == '"' || code == '\\')
            text_printf(text, "\\%c", *string);
        else
            text_add_bytes(text, string, length);
        string += length ? length : 1;
    }
    text_add(text, "\"");
}

void text_cut(struct text *text, size_t length)
{
    text->length = length;
    extend(text, 0);
}

void text_free(struct text *text)
{
    free(text->bytes);
    *text = (struct text){0};
}

bool starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool parse_number(const char *bytes, size_t length, unsigned long long limit,
                  unsigned long long *number)
{
    *number = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned digit = (unsigned)(bytes[i] - '0');
        if (digit > 9 || digit > limit || *number > (limit - digit) / 10)
            return false;
        *number = *number * 10 + digit;
    }
    return length > 0;
}

uint64_t hash_string(uint64_t seed, const char *string)
{
    const uint64_t basis = 0xcbf29ce484222325, prime = 0x100000001b3; /* FNV-1a */
    uint64_t hash = (basis ^ seed) * prime;
    for (; *string; string++)
        hash = (hash ^ (unsigned char)*string) * prime;
    return hash ^ hash >> 32;
}
