/* A name stays text in the violations block and in JSON. libc's UTF-8 decoder is the judge. */
#include <assert.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>

#include "fuzz/harness.h"
#include "launcher/report/internal.h"

enum { REPLACEMENT = 0xfffd };

/* -1 for a byte that starts no character. */
static long take_code_point(const char **at)
{
    wchar_t code;
    size_t length = mbrtowc(&code, *at, strnlen(*at, 4), &(mbstate_t){0});
    bool is_valid = length <= 4 && code <= 0x10ffff;
    *at += is_valid ? length : 1;
    return is_valid ? code : -1;
}

static long take_hex(const char **at, size_t digits)
{
    char copy[5] = "";
    assert(strspn(*at, "0123456789abcdef") >= digits);
    memcpy(copy, *at, digits);
    *at += digits;
    return strtol(copy, NULL, 16);
}

static bool take(const char **at, const char *expected)
{
    bool is_there = starts_with(*at, expected);
    if (is_there)
        *at += strlen(expected);
    return is_there;
}

static void check_printable(const char *at)
{
    while (*at) {
        long code = take_code_point(&at);
        assert(code >= ' ' && (code < 0x7f || code > 0x9f));
        assert((code < 0x2028 || code > 0x202e) && (code < 0x2066 || code > 0x2069));
    }
}

static void check_json(const char *name)
{
    struct text json = {0};
    text_add_json(&json, name);
    check_printable(json.bytes);
    const char *at = json.bytes;
    assert(take(&at, "\""));
    while (*name) {
        long wanted = take_code_point(&name);
        if (take(&at, "\\u")) {
            assert(take_hex(&at, 4) == (wanted < 0 ? REPLACEMENT : wanted));
        } else {
            assert(take(&at, "\\") == (wanted == '"' || wanted == '\\'));
            assert(take_code_point(&at) == wanted);
        }
    }
    assert(strcmp(at, "\"") == 0);
    text_free(&json);
}

/* The block must be one line between its tags, which reads back as `expected`. */
static void check_block(struct violations *violations, struct text *expected)
{
    struct text block = {0};
    violations_print(violations, &block);
    const char *at = block.bytes;
    assert(take(&at, "<sandbox_violations>\n"));
    char *end = strchr(at, '\n');
    assert(end && strcmp(end, "\n</sandbox_violations>\n") == 0);
    *end = '\0';
    check_printable(at);
    assert(!strchr(at, '<'));
    for (const char *wanted = expected->bytes; *wanted; wanted++) {
        assert(*at);
        assert((take(&at, "\\x") ? (char)take_hex(&at, 2) : *at++) == *wanted);
    }
    assert(at == end);
    text_free(&block);
    text_free(expected);
    violations_free(violations);
}

static void check_write(const char *name)
{
    struct violations violations = {0};
    struct text expected = {0};
    violations_add_call(&violations, "openat", name);
    violations_add_call(&violations, "openat", name);
    text_printf(&expected, "deny openat %s", name);
    check_block(&violations, &expected);
}

static void check_network(const char *name)
{
    struct violations violations = {0};
    struct text expected = {0};
    violations_add_network(&violations,
                           &(struct network_event){VERDICT_DENY, name, 1, name, true, NULL});
    bool bracket = strchr(name, ':') && name[0] != '[';
    text_printf(&expected, "deny network-outbound %s%s%s:1 (%s)", bracket ? "[" : "", name,
                bracket ? "]" : "", name);
    check_block(&violations, &expected);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (MB_CUR_MAX == 1)
        assert(setlocale(LC_CTYPE, "C.UTF-8"));
    struct text name = {0};
    text_add_bytes(&name, data, size);
    check_json(name.bytes);
    check_write(name.bytes);
    check_network(name.bytes);
    text_free(&name);
    return 0;
}
