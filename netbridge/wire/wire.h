/*
 * What the parsers share. They do no I/O and allocate nothing. One that reads a message from a
 * stream returns the message's length, or one of the two values below.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { WIRE_MALFORMED = -1, WIRE_INCOMPLETE = 0 };

/* A part of the parser's input. */
struct span {
    const char *bytes;
    size_t length;
};

static inline uint16_t wire_read_16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* What HTTP allows in a field's value. */
static inline bool wire_is_text(char byte)
{
    return byte == '\t' || ((uint8_t)byte >= ' ' && byte != 0x7f);
}
