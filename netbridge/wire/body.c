/* Finds where the body of an HTTP message ends, one byte of chunk framing at a time. */
#include "netbridge/wire/wire.h"

#include <ctype.h>

uint64_t body_opaque_length(const struct body *body)
{
    if (body->state == BODY_UNTIL_CLOSE)
        return UINT64_MAX;
    return body->state == BODY_COUNTED || body->state == CHUNK_DATA ? body->left : 0;
}

void body_skip_opaque(struct body *body, size_t length)
{
    if (body->state == BODY_UNTIL_CLOSE)
        return;
    body->left -= length;
    if (!body->left)
        body->state = body->state == CHUNK_DATA ? CHUNK_DATA_CR : BODY_COMPLETE;
}

static enum body_state only_if(bool is_right, enum body_state next)
{
    return is_right ? next : BODY_MALFORMED;
}

static enum body_state add_digit(struct body *body, char digit)
{
    if (!isxdigit((uint8_t)digit) || body->left > INT64_MAX / 16)
        return BODY_MALFORMED;
    body->left = body->left * 16 + (uint64_t)(digit <= '9' ? digit - '0' : (digit & 7) + 9);
    return CHUNK_SIZE;
}

static enum body_state after_size(char byte)
{
    if (byte == ' ' || byte == '\t')
        return CHUNK_AFTER_SIZE;
    return byte == ';' ? CHUNK_EXTENSION : only_if(byte == '\r', CHUNK_SIZE_LF);
}

static enum body_state next_state(struct body *body, char byte)
{
    switch (body->state) {
    case BODY_CHUNKED:
        return add_digit(body, byte);
    case CHUNK_SIZE:
        return isxdigit((uint8_t)byte) ? add_digit(body, byte) : after_size(byte);
    case CHUNK_AFTER_SIZE:
        return after_size(byte);
    case CHUNK_EXTENSION:
        return byte == '\r' ? CHUNK_SIZE_LF : only_if(wire_is_text(byte), CHUNK_EXTENSION);
    case CHUNK_SIZE_LF:
        return only_if(byte == '\n', body->left ? CHUNK_DATA : TRAILER_START);
    case CHUNK_DATA_CR:
        return only_if(byte == '\r', CHUNK_DATA_LF);
    case CHUNK_DATA_LF:
        return only_if(byte == '\n', BODY_CHUNKED);
    case TRAILER_START:
        return byte == '\r' ? TRAILER_END_LF : only_if(http_is_token(byte), TRAILER_NAME);
    case TRAILER_NAME:
        return byte == ':' ? TRAILER_VALUE : only_if(http_is_token(byte), TRAILER_NAME);
    case TRAILER_VALUE:
        return byte == '\r' ? TRAILER_LF : only_if(wire_is_text(byte), TRAILER_VALUE);
    case TRAILER_LF:
        return only_if(byte == '\n', TRAILER_START);
    default:
        return only_if(byte == '\n', BODY_COMPLETE);
    }
}

size_t body_scan(struct body *body, const char *bytes, size_t length)
{
    size_t done = 0;
    while (done < length && body->state != BODY_COMPLETE && body->state != BODY_MALFORMED) {
        uint64_t opaque = body_opaque_length(body);
        if (opaque) {
            size_t part = opaque < length - done ? (size_t)opaque : length - done;
            body_skip_opaque(body, part);
            done += part;
        } else {
            body->state = next_state(body, bytes[done]);
            done += body->state != BODY_MALFORMED;
        }
    }
    return done;
}
