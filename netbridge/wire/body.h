/* Where the body of an HTTP message ends. The bytes themselves pass unchanged. */
#pragma once

#include "netbridge/wire/wire.h"

/* A zeroed body is complete. */
enum body_state {
    BODY_COMPLETE,
    BODY_MALFORMED,
    BODY_UNTIL_CLOSE,
    BODY_COUNTED,
    BODY_CHUNKED, /* at the start of a chunk; the states after this one lie further inside */
    CHUNK_SIZE,
    CHUNK_AFTER_SIZE,
    CHUNK_EXTENSION,
    CHUNK_SIZE_LF,
    CHUNK_DATA,
    CHUNK_DATA_CR,
    CHUNK_DATA_LF,
    TRAILER_START,
    TRAILER_NAME,
    TRAILER_VALUE,
    TRAILER_LF,
    TRAILER_END_LF,
};

struct body {
    enum body_state state;
    uint64_t left; /* of a counted body, or of this chunk */
};

/* How many of the next bytes are the body's whatever they hold, so that nobody need read them. */
uint64_t body_opaque_length(const struct body *body);
void body_skip_opaque(struct body *body, size_t length);
/* Advances, and returns how many of the bytes are the body's. Stops before a malformed one. */
size_t body_scan(struct body *body, const char *bytes, size_t length);
