/*
 * A secret replaces its placeholder in a request, and the scrubber undoes that in the response.
 *
 * The command chooses the request, and so it can often choose what the server echoes. These rules
 * keep that from revealing a secret:
 *
 *   - No request can ask for an echo that is compressed, or cut by a range (see range.c). That
 *     holds without a placeholder too, since the server may have stored what an earlier one sent.
 *   - No secret is put inside an escape, such as "\u00", where a server would decode its first
 *     bytes. For "=", which cannot be refused, the scrubber knows a secret without those bytes.
 *   - Matches may overlap, or text that the command knows could hide the start of a secret.
 *   - Where a host has several secrets, each is sent only between delimiters. The command may know
 *     one, put all but its last byte before another, and see whether the two make an echo.
 *   - What the scrubber holds back never depends on the secret. If it held only true prefixes, the
 *     length of each piece of output would tell whether a guess at the next byte was right.
 *   - Nor does the speed of the search. memmem(3) skips ahead by where a pair of bytes occurs in
 *     its needle, which a long download would reveal. So the search goes in even steps, and stops
 *     only for 8 bytes from the end of a secret. Its start is often common to all of its kind.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "netbridge/tls/tls.h"

/* The base64 of a shorter secret would turn up in any long download by chance. */
enum { MIN_BASE64_SECRET = 8 };
/* A part this long can be neither guessed nor taken for an ordinary word. */
enum { MIN_PART = 12 };
/* An escape that ends in a secret takes no more of it than the six digits of a code point. */
enum { MAX_ESCAPE = 6 };
enum { CASE_BIT = 'a' ^ 'A', MAX_STEP = 8 };
/* A window is read as a whole word, even if it is narrower. */
enum { PADDING = sizeof(uint64_t) };

/* These ask for another encoding, or for a part (RFC 9110, sections 12.5 and 14; RFC 7692). */
static const char *const dropped_fields[] = {
    "accept-encoding", "accept-charset", "te",        "a-im", "sec-websocket-extensions",
    "range",           "request-range",  "x-ms-range"};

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

/* With the slash, this is all of printable ASCII that a URL escapes (RFC 3986, section 2.3). */
#define RESERVED " !\"#$%&'()*+,:;<=>?@[\\]^`{|}"

enum { AS_IT_IS, PERCENT };

static const struct encoding {
    const char *escaped, *prefix;
    enum { BYTE, UPPER_HEX, LOWER_HEX } follows;
} encodings[] = {
    [AS_IT_IS] = {"", "", BYTE},
    [PERCENT] = {RESERVED "/", "%", UPPER_HEX},
    {RESERVED "/", "%", LOWER_HEX},
    {RESERVED, "%", UPPER_HEX},       /* in a path */
    {RESERVED "/", "%25", UPPER_HEX}, /* in a URL within a URL */
    {"\"\\", "\\", BYTE},             /* in JSON */
    {"\"\\/", "\\", BYTE},
};

static bool is_unreserved(char byte)
{
    return isalnum((uint8_t)byte) || (byte && strchr("-._~", byte));
}

static void add_encoded(struct text *text, const char *value, const struct encoding *encoding)
{
    while (*value) {
        size_t plain = strcspn(value, encoding->escaped);
        text_add_bytes(text, value, plain);
        value += plain;
        if (!*value)
            return;
        if (encoding->follows == BYTE)
            text_printf(text, "%s%c", encoding->prefix, *value);
        else
            text_printf(text, encoding->follows == UPPER_HEX ? "%s%02X" : "%s%02x",
                        encoding->prefix, (uint8_t)*value);
        value++;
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
    secret.bytes = memcpy(arena_allocate(&scrubber->arena, secret.length + PADDING), secret.bytes,
                          secret.length);
    replacement.bytes = arena_copy_part(&scrubber->arena, replacement.bytes, replacement.length);
    ARRAY_PUSH(&scrubber->spellings, (struct spelling){secret, replacement, 0});
    scrubber->filter.key = 0;
    scrubber->longest = MAX(scrubber->longest, secret.length);
    scrubber->changes_length |= secret.length != replacement.length;
    for (size_t i = 0; i < secret.length; i++)
        scrubber->has_punctuation |= !is_usual_in_tokens(secret.bytes[i]);
}

/* Encodes the string as if it started `offset` bytes in. The bits next to it are zero. */
static void add_shifted_base64(struct text *digits, const char *string, size_t offset)
{
    struct text shifted = {0};
    text_add_bytes(&shifted, "\0\0", offset);
    text_add(&shifted, string);
    text_add_base64(digits, span_of_text(&shifted));
    text_free(&shifted);
}

static void set_bits(char *digit, unsigned mask, unsigned bits)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    *digit = digits[((unsigned)(strchr(digits, *digit) - digits) & ~mask) | bits];
}

/*
 * The digit at either end may share its bits with a neighbour of the secret. Each digit that this
 * can give makes a spelling with those inside, and the matches for the two ends overlap.
 */
static void add_base64(struct scrubber *scrubber, const struct secret *secret, size_t offset)
{
    enum { DIGIT_BITS = 6 };
    const unsigned all = (1U << DIGIT_BITS) - 1;
    struct text value = {0}, placeholder = {0};
    add_shifted_base64(&value, secret->value, offset);
    add_shifted_base64(&placeholder, secret->placeholder, offset);
    size_t first_bit = offset * 8, end_bit = first_bit + strlen(secret->value) * 8;
    size_t first = (first_bit + DIGIT_BITS - 1) / DIGIT_BITS, end = end_bit / DIGIT_BITS;
    const struct {
        size_t start, end, digit;
        unsigned foreign; /* the bits of that digit that are a neighbour's */
    } forms[] = {
        {first, end, first, 0},
        {first - 1, end, first - 1, all & ~(all >> first_bit % DIGIT_BITS)},
        {first, end + 1, end, end_bit % DIGIT_BITS ? all >> end_bit % DIGIT_BITS : 0},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        size_t start = forms[i].start, length = forms[i].end - start;
        for (unsigned bits = 0; bits <= forms[i].foreign && (forms[i].foreign || !i); bits++) {
            if (bits & ~forms[i].foreign)
                continue;
            set_bits(value.bytes + forms[i].digit, forms[i].foreign, bits);
            set_bits(placeholder.bytes + forms[i].digit, forms[i].foreign, bits);
            add_spelling(scrubber, (struct span){value.bytes + start, length},
                         (struct span){placeholder.bytes + start, length});
        }
    }
    text_free(&value);
    text_free(&placeholder);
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
    struct text value = {0};
    size_t length = strlen(secret->value);
    for (size_t i = 0; i < COUNT_OF(encodings); i++) {
        text_cut(&value, 0);
        add_encoded(&value, secret->value, &encodings[i]);
        add_spelling(scrubber, span_of_text(&value), span_of(secret->placeholder));
    }
    if (length >= MAX_ESCAPE + MIN_PART)
        add_spelling(scrubber, span_of(secret->value + MAX_ESCAPE),
                     span_of(secret->placeholder + MAX_ESCAPE));
    for (size_t offset = 0; offset < 3 && length >= MIN_BASE64_SECRET; offset++)
        add_base64(scrubber, secret, offset);
    add_parts(scrubber, secret);
    text_free(&value);
}

void scrubber_free(struct scrubber *scrubber)
{
    ARRAY_FREE(&scrubber->spellings);
    text_free(&scrubber->held);
    arena_free(&scrubber->arena);
    *scrubber = (struct scrubber){0};
}

/* ---- The response ---- */

struct echo {
    size_t start;
    const struct spelling *spelling;
};
typedef ARRAY(struct echo) echoes;

/* A line end is never held, so each server-sent event passes at once. */
static size_t length_to_hold(const struct scrubber *scrubber, struct span text)
{
    size_t length = 0;
    for (; length < text.length && length + 1 < scrubber->longest; length++) {
        char byte = text.bytes[text.length - 1 - length];
        if (!(scrubber->has_punctuation ? wire_is_text(byte) : is_usual_in_tokens(byte)))
            break;
    }
    return length;
}

/* Returns the bytes before `end` without their letter case. */
static uint64_t window_before(const struct window_filter *filter, const char *end)
{
    uint64_t window;
    memcpy(&window, end - filter->width, sizeof window);
    return window & filter->mask;
}

static size_t slot_of(const struct window_filter *filter, const char *end)
{
    return (size_t)(window_before(filter, end) * filter->key >> (64 - FILTER_BITS));
}

/* With the last `step` windows of each spelling in the filter, the search cannot step over one. */
static void build_filter(struct scrubber *scrubber)
{
    struct window_filter *filter = &scrubber->filter;
    size_t shortest = scrubber->longest;
    uint64_t key = (uint64_t)now_ms();
    FOR_EACH (spelling, &scrubber->spellings) {
        shortest = MIN(shortest, spelling->secret.length);
        key = hash_string(key, spelling->secret.bytes);
    }
    *filter = (struct window_filter){.key = key | 1, .width = MIN(shortest, sizeof key)};
    filter->step = MIN(MAX(shortest / 2, filter->width) - filter->width + 1, MAX_STEP);
    memset(&filter->mask, UINT8_MAX ^ CASE_BIT, filter->width);
    FOR_EACH (spelling, &scrubber->spellings) {
        const char *end = spelling->secret.bytes + spelling->secret.length;
        spelling->window = window_before(filter, end);
        for (size_t i = 0; i < filter->step; i++)
            filter->slots[slot_of(filter, end - i)] = true;
    }
}

/*
 * Unlike memcmp, it takes as long wherever the first difference lies. Servers change the case of
 * what they take for a name, so only a spelling that could be an ordinary word must keep its own.
 */
static bool is_same(const char *bytes, struct span secret)
{
    unsigned difference = 0;
    for (size_t i = 0; i < secret.length; i++) {
        unsigned ignored =
            secret.length >= MIN_PART && isalpha((uint8_t)secret.bytes[i]) ? CASE_BIT : 0;
        difference |= (uint8_t)(bytes[i] ^ secret.bytes[i]) & ~ignored;
    }
    return !difference;
}

/* Appends the spellings that end `end` bytes into the text. */
static void add_echoes(echoes *found, const struct scrubber *scrubber, const char *text, size_t end)
{
    uint64_t window = window_before(&scrubber->filter, text + end);
    FOR_EACH (spelling, &scrubber->spellings) {
        size_t length = spelling->secret.length;
        if (spelling->window == window && length <= end &&
            is_same(text + end - length, spelling->secret))
            ARRAY_PUSH(found, (struct echo){end - length, spelling});
    }
}

/* Of two that start at the same byte, the longer comes first. */
static int compare_echoes(const void *one, const void *other)
{
    const struct echo *left = one, *right = other;
    if (left->start != right->start)
        return left->start < right->start ? -1 : 1;
    return (int)right->spelling->secret.length - (int)left->spelling->secret.length;
}

/* Returns the end of the next window that is in the filter, or else a place past the text. */
static size_t next_hit(const struct window_filter *filter, struct span text, size_t at)
{
    while (at <= text.length && !filter->slots[slot_of(filter, text.bytes + at)])
        at += filter->step;
    return at;
}

static void find_echoes(echoes *found, const struct scrubber *scrubber, struct span text)
{
    const struct window_filter *filter = &scrubber->filter;
    for (size_t at = filter->width; (at = next_hit(filter, text, at)) <= text.length;)
        for (size_t stop = at + filter->step; at < stop && at <= text.length; at++)
            add_echoes(found, scrubber, text.bytes, at);
    if (found->count)
        qsort(found->items, found->count, sizeof *found->items, compare_echoes);
}

/* Appends the text as far as `limit`, or to the end of an echo that starts before that. */
static void replace_echoes(struct scrubber *scrubber, const char *text, size_t limit,
                           const echoes *found, struct text *out)
{
    size_t done = scrubber->replaced;
    FOR_EACH (echo, found) {
        size_t end = echo->start + echo->spelling->secret.length;
        if (echo->start >= limit || end <= done)
            continue;
        if (echo->start > done)
            text_add_bytes(out, text + done, echo->start - done);
        struct span replacement = echo->spelling->replacement;
        size_t length = scrubber->keeps_length ? end - echo->start : replacement.length;
        for (size_t i = done > echo->start ? done - echo->start : 0; i < length; i++)
            text_add_bytes(out, replacement.bytes + i % replacement.length, 1);
        done = end;
    }
    if (done < limit)
        text_add_bytes(out, text + done, limit - done);
    scrubber->replaced = done > limit ? done - limit : 0;
}

/* Most pieces have no echo, so each is searched where it would then belong. */
void scrub(struct scrubber *scrubber, struct span bytes, bool is_last, struct text *out)
{
    struct text *held = &scrubber->held, copy = {0};
    echoes found = {0};
    size_t start = out->length;
    if (!scrubber->filter.key)
        build_filter(scrubber);
    text_add_bytes(out, held->bytes, held->length);
    text_add_bytes(out, bytes.bytes, bytes.length);
    text_add_bytes(out, (char[PADDING]){0}, PADDING);
    struct span text = {out->bytes + start, held->length + bytes.length};
    size_t limit = text.length - (is_last ? 0 : length_to_hold(scrubber, text));
    find_echoes(&found, scrubber, text);
    text_cut(held, 0);
    text_add_bytes(held, text.bytes + limit, text.length - limit);
    if (!found.count && !scrubber->replaced) {
        text_cut(out, start + limit);
        return;
    }
    text_add_bytes(&copy, text.bytes, limit);
    text_cut(out, start);
    replace_echoes(scrubber, copy.bytes, limit, &found, out);
    text_free(&copy);
    ARRAY_FREE(&found);
}

/* ---- The request ---- */

/* Gives the next character, which may be written as %XX, and returns its length. */
static size_t decode_character(struct span rest, char *byte)
{
    *byte = *rest.bytes;
    if (*byte != '%' || rest.length < 3 || !isxdigit((uint8_t)rest.bytes[1]) ||
        !isxdigit((uint8_t)rest.bytes[2]))
        return 1;
    *byte = (char)strtol((char[]){rest.bytes[1], rest.bytes[2], '\0'}, NULL, 16);
    return 3;
}

/* An escape starts with "%", "\" or the "#" of "&#", and lasts while strtol(3) could read on. */
static bool is_in_escape_after(char byte, bool was_in_escape)
{
    bool goes_on = isalnum((uint8_t)byte) || strchr("{+- ", byte);
    return (byte && strchr("%\\#", byte)) || (was_in_escape && goes_on);
}

static bool is_delimiter(char byte)
{
    return byte == '=' || !is_usual_in_tokens(byte);
}

static bool is_delimited(char before, struct span rest, const struct secret *secret)
{
    size_t length = strlen(secret->placeholder);
    char after = ' ';
    if (length < rest.length)
        decode_character((struct span){rest.bytes + length, rest.length - length}, &after);
    return is_delimiter(before) && is_delimiter(after);
}

/* In base64, other bytes can give any digits, even beside a delimiter. */
static bool is_all_ascii(struct span text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!isascii((uint8_t)text.bytes[i]))
            return false;
    return true;
}

static const struct secret *secret_at(struct span rest, const secret_array *secrets)
{
    FOR_EACH (secret, secrets) {
        size_t length = *rest.bytes == *secret->placeholder ? strlen(secret->placeholder) : 0;
        if (length && length <= rest.length && memcmp(rest.bytes, secret->placeholder, length) == 0)
            return secret;
    }
    return NULL;
}

/*
 * Appends the input with secrets for their placeholders. Returns whether there were any. Only the
 * input decides that, or the fate of one placeholder would tell how the secret before it ends.
 */
static bool swap(struct text *out, struct span input, const secret_array *secrets,
                 const struct encoding *encoding)
{
    bool has_swapped = false, is_in_escape = false, is_plain = is_all_ascii(input);
    char last = ' ';
    text_add(out, "");
    while (input.length) {
        const struct secret *found = is_in_escape ? NULL : secret_at(input, secrets);
        if (found && secrets->count > 1 && !(is_plain && is_delimited(last, input, found)))
            found = NULL;
        size_t length = decode_character(input, &last);
        is_in_escape = is_in_escape_after(last, is_in_escape);
        if (found) {
            length = strlen(found->placeholder);
            add_encoded(out, found->value, encoding);
        } else {
            text_add_bytes(out, input.bytes, length);
        }
        input = (struct span){input.bytes + length, input.length - length};
        has_swapped |= found != NULL;
    }
    return has_swapped;
}

/* If the field is Basic authentication (RFC 7617), gives what its digits decode to. */
static bool decode_basic(const struct http_field *field, struct text *decoded)
{
    static const char scheme[] = "basic ";
    size_t start = strlen(scheme);
    if (!span_is_word(field->name, "authorization") || field->value.length <= start ||
        strncasecmp(field->value.bytes, scheme, start) != 0)
        return false;
    while (field->value.bytes[start] == ' ')
        start++;
    struct span digits = {field->value.bytes + start, field->value.length - start};
    return text_add_from_base64(decoded, digits);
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
        is_found = decode_basic(&field, &decoded) && find(span_of_text(&decoded), placeholder);
        text_free(&decoded);
    }
    return is_found;
}

/*
 * Only the digits that the swap changed become a spelling. The command chose the others, and could
 * make them a guess at the start or the end of another secret. How many changed must not show in
 * `longest`, since that would tell whether the secret ends like its placeholder.
 */
static void add_changed_digits(struct scrubber *scrubber, struct span sent, struct span given)
{
    scrubber->longest = MAX(scrubber->longest, given.length);
    while (MIN(sent.length, given.length) > 1 && *sent.bytes == *given.bytes) {
        sent = (struct span){sent.bytes + 1, sent.length - 1};
        given = (struct span){given.bytes + 1, given.length - 1};
    }
    while (MIN(sent.length, given.length) > 1 &&
           sent.bytes[sent.length - 1] == given.bytes[given.length - 1]) {
        sent.length--;
        given.length--;
    }
    add_spelling(scrubber, sent, given);
}

static bool swap_basic(struct text *out, const struct http_field *field,
                       const secret_array *secrets, struct scrubber *scrubber)
{
    struct text decoded = {0}, swapped = {0}, given = {0};
    bool has_swapped = decode_basic(field, &decoded) &&
                       swap(&swapped, span_of_text(&decoded), secrets, &encodings[AS_IT_IS]);
    if (has_swapped) {
        text_add(out, "Basic ");
        size_t start = out->length;
        text_add_base64(out, span_of_text(&swapped));
        text_add_base64(&given, span_of_text(&decoded));
        add_changed_digits(scrubber, (struct span){out->bytes + start, out->length - start},
                           span_of_text(&given));
    }
    text_free(&decoded);
    text_free(&swapped);
    text_free(&given);
    return has_swapped;
}

static bool is_dropped(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(dropped_fields); i++)
        if (span_is_word(name, dropped_fields[i]))
            return true;
    return false;
}

static void swap_request_line(struct text *out, struct span line, const secret_array *secrets)
{
    const char *query = find(line, "?");
    size_t kept = query ? (size_t)(query - line.bytes) : line.length;
    text_add_bytes(out, line.bytes, kept);
    swap(out, (struct span){line.bytes + kept, line.length - kept}, secrets, &encodings[PERCENT]);
}

void swap_head(struct text *out, struct span head, const secret_array *secrets,
               struct scrubber *scrubber)
{
    struct span rest = fields_of(head);
    swap_request_line(out, (struct span){head.bytes, head.length - rest.length}, secrets);
    for (struct http_field field; http_take_field(&rest, &field);) {
        if (is_dropped(field.name))
            continue;
        text_printf(out, "%.*s: ", (int)field.name.length, field.name.bytes);
        if (span_is_word(field.name, "host"))
            text_add_bytes(out, field.value.bytes, field.value.length);
        else if (!swap_basic(out, &field, secrets, scrubber))
            swap(out, field.value, secrets, &encodings[AS_IT_IS]);
        text_add(out, "\r\n");
    }
    text_add(out, "Accept-Encoding: identity\r\n\r\n");
}
