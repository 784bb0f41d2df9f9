/* Chunked bodies: the scanner agrees with a reader of whole lines, wherever the bytes are cut. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/harness.h"
#include "netbridge/wire/wire.h"

/* Where the line's CRLF starts, or NULL if the line is unfinished or holds a control. */
static const char *line_end(const char *at)
{
    while (wire_is_text(*at))
        at++;
    return starts_with(at, "\r\n") ? at : NULL;
}

static const char *after_trailers(const char *at)
{
    for (const char *end; (end = line_end(at)); at = end + 2) {
        const char *colon = at;
        while (http_is_token(*colon))
            colon++;
        if (end == at)
            return end + 2;
        if (colon == at || *colon != ':')
            break;
    }
    return NULL;
}

/* The end of a whole, valid body, or NULL. A NUL follows `limit`. */
static const char *after_body(const char *at, const char *limit)
{
    for (const char *end; (end = line_end(at));) {
        const char *rest = at + strspn(at, "0123456789abcdefABCDEF");
        unsigned long long size = strtoull(at, NULL, 16);
        if (rest == at || !strchr(";\r", rest[strspn(rest, " \t")]))
            break;
        at = end + 2;
        if (size == 0)
            return after_trailers(at);
        if (size > (size_t)(limit - at) || !starts_with(at + size, "\r\n"))
            break;
        at += size + 2;
    }
    return NULL;
}

static size_t check_splits(struct body start, struct body *end, const char *bytes, size_t size)
{
    *end = start;
    size_t length = body_scan(end, bytes, size);
    for (size_t split = 0; split <= size && size < 300; split++) {
        struct body body = start;
        size_t first = body_scan(&body, bytes, split);
        assert(first + body_scan(&body, bytes + split, size - split) == length);
        assert(body.state == end->state && body.left == end->left);
    }
    return length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text input = {0};
    struct body end;
    text_add_bytes(&input, data, size);
    const char *bytes = (const char *)data;
    const char *expected = after_body(input.bytes, input.bytes + size);
    size_t length = check_splits((struct body){.state = BODY_CHUNKED}, &end, bytes, size);
    assert(expected == (end.state == BODY_COMPLETE ? input.bytes + length : NULL));
    assert(check_splits((struct body){BODY_COUNTED, 9}, &end, bytes, size) ==
           (size < 9 ? size : 9));
    assert(check_splits((struct body){.state = BODY_UNTIL_CLOSE}, &end, bytes, size) == size);
    text_free(&input);
    return 0;
}
