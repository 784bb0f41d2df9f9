/* Letters in UTF-8 file names. A static program has no locale, so libc knows only ASCII. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes one character, with its bytes packed into a number, which keeps characters in order. */
uint32_t take_character(const char **at);
/* Takes the combining marks that come next, and returns how many there were. */
unsigned take_combining_marks(const char **at);
/* Whether `base` and the marks can be one letter. Past U+017F, only the scripts are compared. */
bool may_compose_to(uint32_t composed, uint32_t base, const char *marks);
/* The other case of a Latin, Greek or Cyrillic letter. Any other character is returned as it is. */
uint32_t other_case(uint32_t character);

bool is_ascii(const char *text);
bool has_ascii_letter(const char *text);
bool equals_ignoring_case(const char *left, const char *right);
/* Changes the case of one letter, an ASCII one if there is any. False if there is no letter. */
bool change_one_case(char *name);
