/*
 * The swap of secrets. The input is a request and then a response, in which \1 stands for the
 * placeholder and \2 for the secret. The command must never get the secret, and must get the same
 * content wherever the response is split.
 */
#include <assert.h>
#include <string.h>

#include "fuzz/harness.h"
#include "netbridge/tls/tls.h"

enum { MAX_INPUT = 500 };

/* No framing can write these by chance. The second has spellings of other lengths. */
static struct secret secrets[] = {{"nsboxaaaabbbbccc", "Zq7_Zq7_hiddenXY"},
                                  {"nsboxddddeeeeffffgggghhhh", "Zq/\"hid den+Zq/\"Zq7_Zq7_Y"}};

static struct span span_of(const struct text *text, size_t from)
{
    return (struct span){text->bytes + from, text->length - from};
}

static bool contains(const struct text *text, const char *string)
{
    return text->length && memmem(text->bytes, text->length, string, strlen(string));
}

/* Takes the framing off again, as the client would. */
static void add_content(struct text *content, enum framing framing, const struct text *framed)
{
    const uint8_t *bytes = (const uint8_t *)framed->bytes;
    if (framing != FRAMING_WEBSOCKET) {
        struct transfer reader = {.body.state =
                                      framing == FRAMING_CHUNKED ? BODY_CHUNKED : BODY_UNTIL_CLOSE};
        assert(transfer_run(&reader, span_of(framed, 0), content) == framed->length);
        assert(reader.body.state != BODY_MALFORMED);
        return;
    }
    for (size_t at = 0; at < framed->length;) {
        size_t header = bytes[at + 1] == 126 ? 4 : 2;
        size_t length = header == 2 ? bytes[at + 1] : wire_read_16(bytes + at + 2);
        assert(at + header + length <= framed->length);
        if (!(bytes[at] & 8))
            text_add_bytes(content, bytes + at + header, length);
        if (bytes[at] & 0x80 && !(bytes[at] & 8))
            text_add(content, "\n");
        at += header + length;
    }
}

/* Returns whether the body was whole. */
static bool run(struct transfer transfer, struct span body, size_t split, struct text *content)
{
    struct text out = {0};
    text_add(&out, "");
    text_cut(&transfer.scrubber->held, 0);
    transfer.scrubber->replaced = 0;
    size_t taken = transfer_run(&transfer, (struct span){body.bytes, split}, &out);
    transfer_run(&transfer, (struct span){body.bytes + taken, body.length - taken}, &out);
    transfer_end(&transfer, &out);
    bool is_whole = transfer.body.state == BODY_COMPLETE;
    add_content(content, transfer.framing, &out);
    transfer_free(&transfer);
    text_free(&out);
    return is_whole;
}

static void check_body(struct transfer transfer, struct span body, const struct secret *secret)
{
    struct text whole = {0};
    bool is_whole = run(transfer, body, 0, &whole);
    for (size_t split = 0; split <= body.length; split++) {
        struct text content = {0};
        assert(run(transfer, body, split, &content) == is_whole);
        assert(!contains(&content, secret->value));
        assert(!is_whole || content.length == whole.length);
        assert(!is_whole || !whole.length || memcmp(content.bytes, whole.bytes, whole.length) == 0);
        text_free(&content);
    }
    if (is_whole && transfer.framing == FRAMING_RANGE)
        assert(whole.length == transfer.range.wanted);
    else if (is_whole && transfer.body.state == BODY_COUNTED && !transfer.scrubber->changes_length)
        assert(whole.length == transfer.body.left);
    text_free(&whole);
}

static void check_response(const struct http_request *request, struct span rest,
                           struct transfer transfer, const struct secret *secret)
{
    struct http_response response;
    struct text head = {0}, out = {0};
    ssize_t length = http_response_length(rest.bytes, rest.length, 0);
    if (length <= 0)
        return;
    text_add_bytes(&head, rest.bytes, (size_t)length);
    if (!http_read_response(&response, &head) &&
        !transfer_response(&transfer, request, &response, span_of(&head, 0), &out)) {
        assert(!contains(&out, secret->value));
        if (transfer.body.state != BODY_COMPLETE)
            check_body(transfer, (struct span){rest.bytes + length, rest.length - (size_t)length},
                       secret);
    }
    text_free(&head);
    text_free(&out);
}

/* The swap must leave one request, framed as before, with no secret in its path. */
static void check_request(const struct http_request *request, struct transfer *transfer,
                          struct secret *secret)
{
    struct text plain = {0}, sent = {0};
    struct http_request swapped;
    struct request_summary before, after;
    http_write_request(&plain, request, &(struct http_hop){.authority = "a.test"});
    swap_head(&sent, span_of(&plain, 0), &(secret_array){secret, 1, 1}, transfer->scrubber);
    range_ask(&transfer->range, request, transfer->scrubber->longest, &sent);
    assert(http_head_length(sent.bytes, sent.length, 0) == (ssize_t)sent.length);
    assert(!http_parse_origin_request(&swapped, sent.bytes, sent.length));
    assert(swapped.head.body.state == request->head.body.state);
    assert(swapped.head.body.left == request->head.body.left);
    request_summarize(&before, request);
    request_summarize(&after, &swapped);
    assert(strcmp(before.line, after.line) == 0);
    text_free(&plain);
    text_free(&sent);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct secret *secret = &secrets[size % 2];
    struct text input = {0};
    struct scrubber scrubber = {0};
    struct transfer transfer = {.scrubber = &scrubber};
    struct http_request request;
    text_add(&input, "");
    for (size_t i = 0; i < size && input.length < MAX_INPUT; i++)
        if (data[i] == 1 || data[i] == 2)
            text_add(&input, data[i] == 1 ? secret->placeholder : secret->value);
        else /* \3 stands for a real \1, which starts a fragment of a WebSocket message. */
            text_add_bytes(&input, data[i] == 3 ? (const uint8_t *)"\1" : data + i, 1);
    ssize_t length = http_head_length(input.bytes, input.length, 0);
    if (length > 0 && !http_parse_origin_request(&request, input.bytes, (size_t)length)) {
        scrubber_add(&scrubber, secret);
        check_request(&request, &transfer, secret);
        check_response(&request, span_of(&input, (size_t)length), transfer, secret);
    }
    scrubber_free(&scrubber);
    text_free(&input);
    return 0;
}
