/*
 * Range requests to a host with a secret (RFC 9110, section 14). A range could cut a stored secret
 * into pieces that the scrubber does not know. So the server is asked for a margin on either side,
 * as long as the longest spelling. Any echo that touches the client's range then arrives whole, and
 * the margins are removed after it has been replaced.
 *
 * Some servers cut the body without saying so in the status. That looks like a server that ignores
 * ranges, so such a response is dropped, and the request is sent again without the range.
 */
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "netbridge/tls/tls.h"

/* It stands for a position or a size that is not given. No sum of two such numbers overflows. */
#define UNBOUNDED (UINT64_C(1) << 62)

/*
 * Any other field might be a checksum of the margins, which would give away a byte at a time. That
 * includes ETag, which Express and other frameworks make from the bytes that they send.
 */
static const char *const kept_fields[] = {"accept-ranges",       "cache-control", "connection",
                                          "content-disposition", "content-type",  "date",
                                          "last-modified"};

/* Returns how many such fields the head has, and gives the first one's value. */
static unsigned find_field(struct span fields, const char *name, struct span *value)
{
    unsigned count = 0;
    for (struct http_field field; http_take_field(&fields, &field);)
        if (span_is_word(field.name, name) && !count++)
            *value = field.value;
    return count;
}

static bool take_word(struct span *rest, const char *word)
{
    size_t length = strlen(word);
    if (rest->length < length || strncasecmp(rest->bytes, word, length) != 0)
        return false;
    *rest = (struct span){rest->bytes + length, rest->length - length};
    return true;
}

/* Takes nothing and returns UNBOUNDED if no number comes next. */
static uint64_t take_number(struct span *rest)
{
    unsigned long long number;
    size_t length = 0;
    while (length < rest->length && rest->bytes[length] >= '0' && rest->bytes[length] <= '9')
        length++;
    if (!parse_number(rest->bytes, length, UNBOUNDED - 1, &number))
        return UNBOUNDED;
    *rest = (struct span){rest->bytes + length, rest->length - length};
    return number;
}

static bool take_bounds(struct span *rest, const char *unit, uint64_t *first, uint64_t *last)
{
    if (!take_word(rest, unit))
        return false;
    *first = take_number(rest);
    if (!take_word(rest, "-"))
        return false;
    *last = take_number(rest);
    return *first == UNBOUNDED ? *last < UNBOUNDED : *first <= *last;
}

void range_ask(struct range *range, const struct http_request *request, size_t margin,
               struct text *head)
{
    struct span value, fields = request->head.fields;
    /* The status would confirm a guess at such an ETag. */
    if (find_field(fields, "if-match", &value) || find_field(fields, "if-none-match", &value))
        return;
    /* A request with a body could not be sent again. */
    if (!http_method_is(request, "GET") || request->head.body.state != BODY_COMPLETE)
        return;
    if (find_field(fields, "range", &value) != 1 ||
        !take_bounds(&value, "bytes=", &range->first, &range->last) || value.length)
        return;
    range->margin = margin;
    text_cut(head, head->length - strlen("\r\n"));
    text_add(head, "Range: bytes=");
    if (range->first < UNBOUNDED)
        text_printf(head, "%" PRIu64, range->first - MIN(range->first, margin));
    text_add(head, "-");
    if (range->last < UNBOUNDED)
        text_printf(head, "%" PRIu64, range->last + margin);
    text_add(head, "\r\n\r\n");
}

bool range_is_unconfirmed(const struct range *range, const struct http_response *response)
{
    return range->margin && response->head.body.state != BODY_COMPLETE &&
           response->status != HTTP_PARTIAL_CONTENT && response->status != HTTP_BAD_RANGE;
}

static void add_kept_fields(struct text *head, struct span fields)
{
    for (struct http_field field; http_take_field(&fields, &field);)
        for (size_t i = 0; i < COUNT_OF(kept_fields); i++)
            if (span_is_word(field.name, kept_fields[i]))
                text_add_bytes(head, field.line.bytes, field.line.length);
}

bool range_answer(struct range *range, const struct http_response *response, struct text *head)
{
    struct span value;
    uint64_t from, to;
    if (find_field(response->head.fields, "content-range", &value) != 1 ||
        !take_bounds(&value, "bytes ", &from, &to) || !take_word(&value, "/"))
        return false;
    struct span size_as_sent = value;
    uint64_t size = take_number(&value);
    uint64_t first = range->first < UNBOUNDED ? range->first : size - MIN(size, range->last);
    uint64_t end = range->first < UNBOUNDED ? range->last + 1 : size;
    /* Only where the resource itself starts or ends can no echo have been cut. */
    end = MIN(end, to + 1 == size ? size : to + 1 - MIN(to + 1, range->margin));
    bool is_past_the_end = first >= size;
    if (from > to || to >= size ||
        (!is_past_the_end && (first >= end || (from && from + range->margin > first))))
        return false;
    range->left = to + 1 - from;
    range->skipped = is_past_the_end ? 0 : first - from;
    range->wanted = is_past_the_end ? 0 : end - first;
    text_printf(head, "HTTP/1.%d ", !response->head.is_version_0);
    if (is_past_the_end)
        text_add(head, "416 Range Not Satisfiable\r\nContent-Range: bytes *");
    else
        text_printf(head, "206 Partial Content\r\nContent-Range: bytes %" PRIu64 "-%" PRIu64, first,
                    end - 1);
    text_printf(head, "/%.*s\r\nContent-Length: %" PRIu64 "\r\n", (int)size_as_sent.length,
                size_as_sent.bytes, range->wanted);
    add_kept_fields(head, response->head.fields);
    text_add(head, "\r\n");
    return true;
}

bool range_trim(struct range *range, struct span piece, bool is_last, struct text *out)
{
    if (piece.length > range->left || (is_last && piece.length < range->left))
        return false;
    size_t skipped = (size_t)MIN(range->skipped, piece.length);
    size_t wanted = (size_t)MIN(range->wanted, piece.length - skipped);
    text_add_bytes(out, piece.bytes + skipped, wanted);
    range->left -= piece.length;
    range->skipped -= skipped;
    range->wanted -= wanted;
    return true;
}
