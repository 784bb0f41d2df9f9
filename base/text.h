/* A growing string, and the two ways in which untrusted bytes are put into one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* A zeroed text is empty. After any add, `bytes` ends in a NUL that `length` does not count. */
struct text {
    char *bytes;
    size_t length, capacity;
};

void text_add(struct text *text, const char *string);
void text_add_bytes(struct text *text, const void *bytes, size_t length);
void text_printf(struct text *text, const char *format, ...) PRINTF_LIKE(2);
/* For a terminal: controls, invalid UTF-8 and the ASCII characters in `also` become \xNN. */
void text_add_escaped(struct text *text, const char *string, const char *also);
/* A JSON string with its quotes. A byte that is not UTF-8 becomes U+FFFD. */
void text_add_json(struct text *text, const char *string);
void text_cut(struct text *text, size_t length);
void text_free(struct text *text);

/* The length of the character at `at`, or 0 if it is not UTF-8. */
size_t decode_utf8(const char *at, uint32_t *code);
/* For tables. Its low bits are as good as the others. */
uint64_t hash_string(uint64_t seed, const char *string);
bool starts_with(const char *string, const char *prefix);
/* Decimal digits and nothing else, at most `limit`. */
bool parse_number(const char *bytes, size_t length, unsigned long long limit,
                  unsigned long long *number);
