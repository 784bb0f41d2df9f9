/*
 * A secret replaces its placeholder in a request, and the scrubber undoes that in the response.
 *
 * The command chooses the request, and so it can often choose what the server echoes. Three rules
 * keep that from revealing a secret:
 *
 *   - The request cannot ask for an echo that is compressed or cut into ranges.
 *   - No secret is put after "%" or "\", where a server would decode its first bytes.
 *   - What the scrubber holds back never depends on the secret. If it held only true prefixes, the
 *     length of each piece of output would tell whether a guess at the next byte was right.
 */
#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "netbridge/tls/tls.h"

/* The base64 of a shorter secret would turn up in any long download by chance. */
enum { MIN_BASE64_SECRET = 8 };
/* A part this long can be neither guessed nor taken for an ordinary word. */
enum { MIN_PART = 12 };

/* These ask for a response in another encoding (RFC 9110, section 12.5; RFC 7692). */
static const char *const encoding_fields[] = {
    "accept-encoding", "accept-charset", "te", "a-im", "sec-websocket-extensions", NULL};
static const char *const range_fields[] = {"range", "if-range", "request-range", NULL};

static struct span span_of(const char *string)
{
    return (struct span){string, strlen(string)};
}

static struct span span_of_text(const struct text *text)
{
    return (struct span){text->bytes, text->length};
}

static const char *find(struct span haystack, const char *needle)
{
    return haystack.length ? memmem(haystack.bytes, haystack.length, needle, strlen(needle)) : NULL;
}

/* ---- The spellings of a secret ---- */

enum encoding {
    AS_IT_IS,
    PERCENT,
    PERCENT_LOWER,
    JSON,
    JSON_SLASHES,
    LOWER_CASE,
    UPPER_CASE,
    ENCODING_COUNT
};

static bool is_unreserved(char byte)
{
    return isalnum((uint8_t)byte) || (byte && strchr("-._~", byte));
}

static void add_encoded(struct text *text, const char *value, enum encoding encoding)
{
    for (; *value; value++) {
        if (encoding == PERCENT && !is_unreserved(*value))
            text_printf(text, "%%%02X", (uint8_t)*value);
        else if (encoding == PERCENT_LOWER && !is_unreserved(*value))
            text_printf(text, "%%%02x", (uint8_t)*value);
        else if (encoding >= LOWER_CASE)
            text_add_bytes(text,
                           &(char){(char)(encoding == LOWER_CASE ? tolower : toupper)(*value)}, 1);
        else if (encoding >= JSON && strchr(encoding == JSON ? "\"\\" : "\"\\/", *value))
            text_printf(text, "\\%c", *value);
        else
            text_add_bytes(text, value, 1);
    }
}

static bool is_usual_in_tokens(char byte)
{
    return is_unreserved(byte) || (byte && strchr("+/=%\\", byte));
}

static void add_spelling(struct scrubber *scrubber, struct span secret, struct span replacement)
{
    FOR_EACH (known, &scrubber->spellings)
        if (known->secret.length == secret.length &&
            memcmp(known->secret.bytes, secret.bytes, secret.length) == 0)
            return;
    secret.bytes = arena_copy_part(&scrubber->arena, secret.bytes, secret.length);
    replacement.bytes = arena_copy_part(&scrubber->arena, replacement.bytes, replacement.length);
    ARRAY_PUSH(&scrubber->spellings, (struct spelling){secret, replacement, NULL});
    scrubber->longest = MAX(scrubber->longest, secret.length);
    scrubber->changes_length |= secret.length != replacement.length;
    for (size_t i = 0; i < secret.length; i++)
        scrubber->has_punctuation |= !is_usual_in_tokens(secret.bytes[i]);
}

/* Returns the base64 digits that depend on the string alone, if it starts `offset` bytes in. */
static struct span base64_inside(struct text *digits, const char *string, int offset)
{
    struct text shifted = {0};
    text_printf(&shifted, "%*s%s", offset, "", string);
    text_cut(digits, 0);
    text_add_base64(digits, span_of_text(&shifted));
    size_t first = ((size_t)offset * 8 + 5) / 6, end = shifted.length * 8 / 6;
    text_free(&shifted);
    return (struct span){digits->bytes + first, end - first};
}

/* However a server escapes the punctuation, in HTML for one, it leaves what lies between. */
static void add_parts(struct scrubber *scrubber, const struct secret *secret)
{
    size_t length = MIN(strlen(secret->value), strlen(secret->placeholder));
    for (size_t start = 0, end = 0; end <= length; end++) {
        if (is_unreserved(secret->value[end]))
            continue;
        if (end - start >= MIN_PART)
            add_spelling(scrubber, (struct span){secret->value + start, end - start},
                         (struct span){secret->placeholder + start, end - start});
        start = end + 1;
    }
}

void scrubber_add(struct scrubber *scrubber, const struct secret *secret)
{
    struct text value = {0}, placeholder = {0};
    bool is_long = strlen(secret->value) >= MIN_PART;
    for (enum encoding encoding = AS_IT_IS; encoding < (is_long ? ENCODING_COUNT : LOWER_CASE);
         encoding++) {
        text_cut(&value, 0);
        add_encoded(&value, secret->value, encoding);
        add_spelling(scrubber, span_of_text(&value), span_of(secret->placeholder));
    }
    for (int offset = 0; offset < 3 && strlen(secret->value) >= MIN_BASE64_SECRET; offset++)
        add_spelling(scrubber, base64_inside(&value, secret->value, offset),
                     base64_inside(&placeholder, secret->placeholder, offset));
    add_parts(scrubber, secret);
    text_free(&value);
    text_free(&placeholder);
}

void scrubber_free(struct scrubber *scrubber)
{
    ARRAY_FREE(&scrubber->spellings);
    text_free(&scrubber->held);
    arena_free(&scrubber->arena);
    *scrubber = (struct scrubber){0};
}

/* ---- The response ---- */

/* A line end is never held, so each server-sent event passes at once. */
static size_t length_to_hold(const struct scrubber *scrubber)
{
    const struct text *held = &scrubber->held;
    size_t length = 0;
    for (; length < held->length && length + 1 < scrubber->longest; length++) {
        char byte = held->bytes[held->length - 1 - length];
        if (!(scrubber->has_punctuation ? wire_is_text(byte) : is_usual_in_tokens(byte)))
            break;
    }
    return length;
}

/* Returns the spelling that comes first from `at` on. Of two in one place, it is the longer. */
static const struct spelling *first_spelling(struct scrubber *scrubber, const char *at,
                                             const char *end)
{
    const struct spelling *first = NULL;
    FOR_EACH (spelling, &scrubber->spellings) {
        struct span secret = spelling->secret;
        if (spelling->next && spelling->next <= at)
            spelling->next = memmem(at, (size_t)(end - at), secret.bytes, secret.length);
        if (spelling->next &&
            (!first || spelling->next < first->next ||
             (spelling->next == first->next && secret.length > first->secret.length)))
            first = spelling;
    }
    return first;
}

void scrub(struct scrubber *scrubber, struct span bytes, bool is_last, struct text *out)
{
    struct text *held = &scrubber->held;
    text_add_bytes(held, bytes.bytes, bytes.length);
    const char *at = held->bytes, *end = at + held->length;
    const char *settled = is_last ? end : end - length_to_hold(scrubber);
    FOR_EACH (spelling, &scrubber->spellings)
        spelling->next = at;
    for (const struct spelling *found;
         (found = first_spelling(scrubber, at, end)) && found->next < settled;) {
        text_add_bytes(out, at, (size_t)(found->next - at));
        text_add_bytes(out, found->replacement.bytes, found->replacement.length);
        at = found->next + found->secret.length;
    }
    settled = MAX(settled, at);
    text_add_bytes(out, at, (size_t)(settled - at));
    memmove(held->bytes, settled, (size_t)(end - settled));
    text_cut(held, (size_t)(end - settled));
}

/* ---- The request ---- */

static bool ends_inside_escape(const struct text *text)
{
    const char *end = text->bytes + text->length;
    return (text->length >= 1 && (end[-1] == '%' || end[-1] == '\\')) ||
           (text->length >= 2 && end[-2] == '%');
}

/* Appends the input with secrets for their placeholders. Returns whether there were any. */
static bool swap(struct text *out, struct span input, const secret_array *secrets,
                 enum encoding encoding)
{
    bool has_swapped = false;
    text_add(out, "");
    for (size_t at = 0; at < input.length;) {
        const struct secret *found = NULL;
        FOR_EACH (secret, secrets) {
            size_t length =
                input.bytes[at] == *secret->placeholder ? strlen(secret->placeholder) : 0;
            if (length && length <= input.length - at && !ends_inside_escape(out) &&
                memcmp(input.bytes + at, secret->placeholder, length) == 0)
                found = secret;
        }
        if (found)
            add_encoded(out, found->value, encoding);
        else
            text_add_bytes(out, input.bytes + at, 1);
        at += found ? strlen(found->placeholder) : 1;
        has_swapped |= found != NULL;
    }
    return has_swapped;
}

/* If the field is Basic authentication (RFC 7617), gives its digits and what they decode to. */
static bool decode_basic(const struct http_field *field, struct span *digits, struct text *decoded)
{
    static const char scheme[] = "basic ";
    size_t start = strlen(scheme);
    if (!span_is_word(field->name, "authorization") || field->value.length <= start ||
        strncasecmp(field->value.bytes, scheme, start) != 0)
        return false;
    while (field->value.bytes[start] == ' ')
        start++;
    *digits = (struct span){field->value.bytes + start, field->value.length - start};
    return text_add_from_base64(decoded, *digits);
}

/* Returns the lines after the request line. */
static struct span fields_of(struct span head)
{
    size_t length = (size_t)(find(head, " HTTP/1.") - head.bytes) + strlen(" HTTP/1.1\r\n");
    return (struct span){head.bytes + length, head.length - length};
}

bool head_has_placeholder(struct span head, const char *placeholder)
{
    bool is_found = find(head, placeholder);
    struct http_field field;
    for (struct span rest = fields_of(head); !is_found && http_take_field(&rest, &field);) {
        struct text decoded = {0};
        struct span digits;
        is_found =
            decode_basic(&field, &digits, &decoded) && find(span_of_text(&decoded), placeholder);
        text_free(&decoded);
    }
    return is_found;
}

static bool swap_basic(struct text *out, const struct http_field *field,
                       const secret_array *secrets, struct scrubber *scrubber)
{
    struct text decoded = {0}, swapped = {0};
    struct span digits;
    bool has_swapped = decode_basic(field, &digits, &decoded) &&
                       swap(&swapped, span_of_text(&decoded), secrets, AS_IT_IS);
    if (has_swapped) {
        text_add(out, "Basic ");
        size_t start = out->length;
        text_add_base64(out, span_of_text(&swapped));
        add_spelling(scrubber, (struct span){out->bytes + start, out->length - start}, digits);
    }
    text_free(&decoded);
    text_free(&swapped);
    return has_swapped;
}

static bool is_one_of(struct span name, const char *const *names)
{
    while (*names && !span_is_word(name, *names))
        names++;
    return *names != NULL;
}

static void swap_request_line(struct text *out, struct span line, const secret_array *secrets)
{
    const char *query = find(line, "?");
    size_t kept = query ? (size_t)(query - line.bytes) : line.length;
    text_add_bytes(out, line.bytes, kept);
    swap(out, (struct span){line.bytes + kept, line.length - kept}, secrets, PERCENT);
}

void swap_head(struct text *out, struct span head, const secret_array *secrets,
               struct scrubber *scrubber)
{
    bool has_secret = false;
    FOR_EACH (secret, secrets)
        has_secret |= head_has_placeholder(head, secret->placeholder);
    struct span rest = fields_of(head);
    swap_request_line(out, (struct span){head.bytes, head.length - rest.length}, secrets);
    for (struct http_field field; http_take_field(&rest, &field);) {
        if (is_one_of(field.name, encoding_fields) ||
            (has_secret && is_one_of(field.name, range_fields)))
            continue;
        text_printf(out, "%.*s: ", (int)field.name.length, field.name.bytes);
        if (span_is_word(field.name, "host"))
            text_add_bytes(out, field.value.bytes, field.value.length);
        else if (!swap_basic(out, &field, secrets, scrubber))
            swap(out, field.value, secrets, AS_IT_IS);
        text_add(out, "\r\n");
    }
    text_add(out, "Accept-Encoding: identity\r\n\r\n");
}
