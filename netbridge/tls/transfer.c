/*
 * nsbox-tls passes on no framing that it received. It takes the content out of its chunks or
 * WebSocket frames, and frames it again. The scrubber thus sees a secret that the framing splits,
 * and a server sees no odd chunk that it might read differently. Trailers are dropped.
 */
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "netbridge/tls/tls.h"

/* RFC 6455, section 5.2. */
enum {
    FRAME_FINAL = 0x80,
    FRAME_RESERVED = 0x70,
    FRAME_OPCODE = 0x0f,
    FRAME_CONTROL = 0x08,
    FRAME_MASKED = 0x80,
    FRAME_SHORT_LIMIT = 125,
    FRAME_16_BITS = 126,
    FRAME_64_BITS = 127,
};

/* A WebSocket frame keeps its bounds unless it is longer than this. */
enum { FRAGMENT_SIZE = 64 * 1024 };

/* ---- HTTP bodies ---- */

static void add_content(struct transfer *transfer, struct span content, bool is_last,
                        struct text *out)
{
    struct text *target = transfer->framing == FRAMING_NONE ? out : &transfer->scrubbed;
    if (transfer->scrubber)
        scrub(transfer->scrubber, content, is_last, target);
    else
        text_add_bytes(target, content.bytes, content.length);
}

static void end_piece(struct transfer *transfer, struct text *out)
{
    bool is_last = transfer->body.state == BODY_COMPLETE;
    struct text *scrubbed = &transfer->scrubbed;
    if (is_last)
        add_content(transfer, (struct span){0}, true, out);
    if (transfer->framing == FRAMING_RANGE && scrubbed->bytes) {
        struct span piece = {scrubbed->bytes, scrubbed->length};
        if (!range_trim(&transfer->range, piece, is_last, out))
            transfer->body.state = BODY_MALFORMED;
        text_cut(scrubbed, 0);
    }
    if (transfer->framing != FRAMING_CHUNKED)
        return;
    if (scrubbed->length) {
        text_printf(out, "%zx\r\n", scrubbed->length);
        text_add_bytes(out, scrubbed->bytes, scrubbed->length);
        text_add(out, "\r\n");
        text_cut(scrubbed, 0);
    }
    text_add(out, is_last ? "0\r\n\r\n" : "");
}

static bool is_over(const struct transfer *transfer)
{
    return transfer->body.state == BODY_COMPLETE || transfer->body.state == BODY_MALFORMED;
}

static size_t run_body(struct transfer *transfer, struct span input, struct text *out)
{
    size_t taken = 0;
    while (taken < input.length && !is_over(transfer)) {
        size_t length = (size_t)MIN(body_opaque_length(&transfer->body), input.length - taken);
        if (length)
            add_content(transfer, (struct span){input.bytes + taken, length}, false, out);
        taken += body_scan(&transfer->body, input.bytes + taken, MAX(length, 1));
    }
    end_piece(transfer, out);
    return taken;
}

/* ---- WebSocket frames ---- */

static void add_frame(struct text *out, uint8_t start, const char *payload, size_t length)
{
    uint8_t header[10] = {start, (uint8_t)length};
    size_t size = 2;
    if (length > FRAME_SHORT_LIMIT) {
        header[1] = length > UINT16_MAX ? FRAME_64_BITS : FRAME_16_BITS;
        for (int shift = length > UINT16_MAX ? 56 : 8; shift >= 0; shift -= 8)
            header[size++] = (uint8_t)((uint64_t)length >> shift);
    }
    text_add_bytes(out, header, size);
    text_add_bytes(out, payload, length);
}

/* Returns the length of the frame's header, and gives that of its payload. */
static ssize_t parse_frame_header(const uint8_t *bytes, size_t length, uint64_t *payload)
{
    if (length < 2)
        return WIRE_INCOMPLETE;
    if (bytes[0] & FRAME_RESERVED || bytes[1] & FRAME_MASKED ||
        (bytes[0] & FRAME_CONTROL && bytes[1] > FRAME_SHORT_LIMIT))
        return WIRE_MALFORMED;
    size_t size = bytes[1] <= FRAME_SHORT_LIMIT ? 2 : 4;
    size += bytes[1] == FRAME_64_BITS ? 6 : 0;
    if (length < size)
        return WIRE_INCOMPLETE;
    *payload = size == 2 ? bytes[1] : 0;
    for (size_t i = 2; i < size; i++)
        *payload = *payload << 8 | bytes[i];
    return (ssize_t)size;
}

/* A control frame may come between the fragments of a message, whose end is still held back. */
static void pass_control_frame(const struct transfer *transfer, uint8_t start, struct span payload,
                               struct text *out)
{
    struct scrubber own = *transfer->scrubber;
    struct text scrubbed = {0};
    own.held = (struct text){0};
    own.replaced = 0;
    scrub(&own, payload, true, &scrubbed);
    add_frame(out, start, scrubbed.bytes, MIN(scrubbed.length, FRAME_SHORT_LIMIT));
    text_free(&own.held);
    text_free(&scrubbed);
}

static size_t take_frame_data(struct transfer *transfer, struct span input, struct text *out)
{
    input.length = (size_t)MIN(input.length, transfer->frame_left);
    transfer->frame_left -= input.length;
    uint8_t start = transfer->frame_start & (transfer->frame_left ? FRAME_OPCODE : UINT8_MAX);
    scrub(transfer->scrubber, input, start & FRAME_FINAL, &transfer->scrubbed);
    if (!transfer->frame_left || transfer->scrubbed.length > FRAGMENT_SIZE) {
        add_frame(out, start, transfer->scrubbed.bytes, transfer->scrubbed.length);
        text_cut(&transfer->scrubbed, 0);
        transfer->frame_start &= FRAME_FINAL; /* The rest is a continuation, with opcode 0. */
    }
    return input.length;
}

static size_t take_frame(struct transfer *transfer, struct span input, struct text *out)
{
    const uint8_t *bytes = (const uint8_t *)input.bytes;
    uint64_t length = 0;
    ssize_t header = parse_frame_header(bytes, input.length, &length);
    if (header == WIRE_MALFORMED)
        transfer->body.state = BODY_MALFORMED;
    if (header <= 0)
        return 0;
    struct span rest = {input.bytes + header, input.length - (size_t)header};
    if (!(bytes[0] & FRAME_CONTROL)) {
        transfer->frame_start = bytes[0];
        transfer->frame_left = length;
        return (size_t)header + take_frame_data(transfer, rest, out);
    }
    if (rest.length < length)
        return 0;
    pass_control_frame(transfer, bytes[0], (struct span){rest.bytes, length}, out);
    return (size_t)header + length;
}

static size_t run_frames(struct transfer *transfer, struct span input, struct text *out)
{
    size_t taken = 0;
    for (size_t step = 1; step && taken < input.length; taken += step) {
        struct span rest = {input.bytes + taken, input.length - taken};
        step = (transfer->frame_left ? take_frame_data : take_frame)(transfer, rest, out);
    }
    return taken;
}

/* ---- Either ---- */

size_t transfer_run(struct transfer *transfer, struct span input, struct text *out)
{
    if (is_over(transfer))
        return 0;
    return (transfer->framing == FRAMING_WEBSOCKET ? run_frames : run_body)(transfer, input, out);
}

void transfer_end(struct transfer *transfer, struct text *out)
{
    if (is_over(transfer))
        return;
    transfer->body.state =
        transfer->body.state == BODY_UNTIL_CLOSE ? BODY_COMPLETE : BODY_MALFORMED;
    if (transfer->framing != FRAMING_WEBSOCKET)
        end_piece(transfer, out);
}

void transfer_free(struct transfer *transfer)
{
    text_free(&transfer->scrubbed);
    *transfer = (struct transfer){0};
}

/* ---- The head of a response ---- */

/* Some servers answer in any character set that Accept names, such as UTF-16 or EBCDIC. */
static bool is_like_ascii(struct span type)
{
    static const char *const families[] = {
        "utf-8",       "utf8",      "us-ascii", "ascii", "iso-8859", "iso8859", "latin",
        "windows-125", "shift_jis", "euc-",     "gb",    "big5",     "koi8",    "binary"};
    struct text text = {0};
    text_add_bytes(&text, type.bytes, type.length);
    bool is_known = true;
    for (const char *name = text.bytes; is_known && (name = strcasestr(name, "charset="));) {
        name += strlen("charset=") + strspn(name + strlen("charset="), "\" ");
        is_known = false;
        for (size_t i = 0; i < COUNT_OF(families); i++)
            is_known |= strncasecmp(name, families[i], strlen(families[i])) == 0;
    }
    text_free(&text);
    return is_known;
}

static bool starts_with_word(struct span value, const char *word)
{
    return span_is_word((struct span){value.bytes, MIN(value.length, strlen(word))}, word);
}

/* Whether a field of the response says that a secret in its body might not be recognized. */
static bool hides_secrets(const struct http_field *field, bool has_margins)
{
    struct span value = field->value;
    if (span_is_word(field->name, "content-encoding"))
        return value.length && !span_is_word(value, "identity");
    if (span_is_word(field->name, "content-range"))
        return !has_margins && starts_with_word(value, "bytes") &&
               !starts_with_word(value, "bytes */");
    return span_is_word(field->name, "content-type") &&
           (!is_like_ascii(value) || starts_with_word(value, "multipart/byteranges"));
}

static bool is_encoded(const struct transfer *transfer, const struct http_response *response)
{
    struct http_field field;
    unsigned codings = 0;
    for (struct span rest = response->head.fields; http_take_field(&rest, &field);) {
        if (span_is_word(field.name, "transfer-encoding") &&
            (codings++ || !span_is_word(field.value, "chunked")))
            return true;
        if (transfer->scrubber && hides_secrets(&field, transfer->framing == FRAMING_RANGE))
            return true;
    }
    return false;
}

/* Where the length may change, the client is told of chunks, or an HTTP/1.0 one of the close. */
static void write_head(struct text *text, struct span head, const struct http_response *response,
                       const char *new_framing)
{
    struct span rest = response->head.fields;
    text_add_bytes(text, head.bytes, (size_t)(rest.bytes - head.bytes));
    for (struct http_field field; http_take_field(&rest, &field);)
        if (!*new_framing || !span_is_word(field.name, "content-length"))
            text_add_bytes(text, field.line.bytes, field.line.length);
    text_printf(text, "%s\r\n", new_framing);
}

/* Appends the head for the client. Returns false if the response must not pass. */
static bool adapt_head(struct transfer *transfer, const struct http_request *request,
                       struct http_response *response, struct span head, struct text *text)
{
    const char *new_framing = "";
    if (transfer->body.state != BODY_COMPLETE && is_encoded(transfer, response))
        return false;
    if (transfer->framing == FRAMING_RANGE)
        return transfer->body.state != BODY_COMPLETE &&
               range_answer(&transfer->range, response, text);
    if (transfer->body.state == BODY_COUNTED && transfer->scrubber &&
        transfer->scrubber->changes_length) {
        bool has_chunks = !request->head.is_version_0 && !response->head.is_version_0;
        new_framing = has_chunks ? "Transfer-Encoding: chunked\r\n" : "Connection: close\r\n";
        transfer->framing = has_chunks ? FRAMING_CHUNKED : FRAMING_NONE;
        response->head.closes |= !has_chunks;
    }
    write_head(text, head, response, new_framing);
    return true;
}

const char *transfer_response(struct transfer *transfer, const struct http_request *request,
                              struct http_response *response, struct span head, struct text *out)
{
    struct scrubber *scrubber = transfer->scrubber;
    struct text text = {0};
    transfer->body = http_method_is(request, "HEAD") ? (struct body){0} : response->head.body;
    transfer->framing = transfer->body.state == BODY_CHUNKED ? FRAMING_CHUNKED : FRAMING_NONE;
    if (response->status == HTTP_PARTIAL_CONTENT && transfer->range.margin)
        transfer->framing = FRAMING_RANGE;
    if (response->status == HTTP_SWITCHING && !request->head.upgrades)
        return "the server switched to a protocol that nsbox cannot inspect";
    if (!adapt_head(transfer, request, response, head, &text))
        return "the response is compressed, cut or encoded in a way that nsbox cannot inspect";
    if (response->status == HTTP_SWITCHING) {
        transfer->body.state = BODY_UNTIL_CLOSE;
        transfer->framing = scrubber ? FRAMING_WEBSOCKET : FRAMING_NONE;
    }
    response->head.closes |= transfer->body.state == BODY_UNTIL_CLOSE;
    if (scrubber) {
        scrub(scrubber, (struct span){text.bytes, text.length}, true, out);
        scrubber->keeps_length = transfer->framing == FRAMING_RANGE;
    } else {
        text_add_bytes(out, text.bytes, text.length);
    }
    text_free(&text);
    return NULL;
}
