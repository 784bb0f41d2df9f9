/* HTTP heads: the end is found however the bytes arrive, and what is sent on is what was judged. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "fuzz/harness.h"
#include "netbridge/wire/wire.h"

static size_t count_fields(const char *head, const char *name)
{
    size_t count = 0;
    for (const char *line = strchr(head, '\n'); line; line = strchr(line + 1, '\n'))
        count += strncasecmp(line + 1, name, strlen(name)) == 0;
    return count;
}

static void check_sent_on(const struct http_request *request, const struct http_hop *hop)
{
    struct text sent = {0};
    struct http_request again;
    http_write_request(&sent, request, hop);
    assert(http_head_length(sent.bytes, sent.length, 0) == (ssize_t)sent.length);
    assert(strlen(sent.bytes) == sent.length);
    assert(count_fields(sent.bytes, "host:") == 1 && strstr(sent.bytes, "\nHost: judged:81\r\n"));
    assert(count_fields(sent.bytes, "proxy-authorization:") == (hop->credentials != NULL));
    size_t encodings = count_fields(sent.bytes, "transfer-encoding:");
    assert(encodings + count_fields(sent.bytes, "content-length:") <= 1);
    assert(encodings == (request->head.body.state == BODY_CHUNKED));
    if (hop->is_proxy) {
        assert(!http_parse_request(&again, sent.bytes, sent.length));
        assert(again.authority.length == strlen(hop->authority) &&
               starts_with(again.authority.bytes, hop->authority));
        assert(again.head.body.state == request->head.body.state &&
               again.head.body.left == request->head.body.left && again.head.closes);
    }
    text_free(&sent);
}

static void check_connect(const char *credentials)
{
    struct text sent = {0};
    struct http_request again;
    http_write_connect(&sent, "judged:81", credentials);
    assert(!http_parse_request(&again, sent.bytes, sent.length));
    assert(http_method_is(&again, "CONNECT"));
    text_free(&sent);
}

static void check_head(const char *head, size_t length)
{
    struct http_request request;
    char *string = strndup(head, length);
    if (!http_parse_request(&request, head, length)) {
        if (http_method_is(&request, "CONNECT")) {
            assert(request.head.body.state == BODY_COMPLETE);
            check_connect(string);
        } else {
            check_sent_on(&request, &(struct http_hop){.authority = "judged:81"});
            check_sent_on(&request, &(struct http_hop){"judged:81", true, true, string});
        }
    }
    free(string);
}

/* Whatever came, the client gets a strict head with one framing, which a second pass keeps. */
static void check_strict(const struct http_response *response, const struct text *head)
{
    struct http_response again;
    struct text copy = {0};
    assert(http_head_length(head->bytes, head->length, 0) == (ssize_t)head->length);
    assert(strlen(head->bytes) == head->length && !strstr(head->bytes, "\n "));
    assert(response->status >= 100 && response->status <= 999);
    assert(!count_fields(head->bytes, "content-length:") ||
           !count_fields(head->bytes, "transfer-encoding:"));
    assert(response->status >= 200 || response->head.body.state == BODY_COMPLETE);
    text_add(&copy, head->bytes);
    assert(!http_read_response(&again, &copy) && strcmp(copy.bytes, head->bytes) == 0);
    text_free(&copy);
}

static void check_response(const char *bytes, size_t length)
{
    struct http_response response;
    struct text head = {0};
    text_add_bytes(&head, bytes, length);
    if (!http_read_response(&response, &head))
        check_strict(&response, &head);
    text_free(&head);
}

static ssize_t measure_in_parts(ssize_t (*measure)(const char *, size_t, size_t), const char *bytes,
                                size_t size)
{
    ssize_t length = measure(bytes, size, 0);
    for (size_t split = 0; split <= size && size < 300; split++) {
        ssize_t first = measure(bytes, split, 0);
        assert(length == (first ? first : measure(bytes, size, split)));
    }
    return length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    ssize_t length = measure_in_parts(http_response_length, bytes, size);
    if (length > 0)
        check_response(bytes, (size_t)length);
    length = measure_in_parts(http_head_length, bytes, size);
    if (length > 0) {
        assert((const char *)memmem(bytes, size, "\r\n\r\n", 4) + 4 == bytes + length);
        char *exact = memcpy(malloc((size_t)length), bytes, (size_t)length);
        check_head(exact, (size_t)length);
        free(exact);
    }
    return 0;
}
