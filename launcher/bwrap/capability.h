/* Capabilities by name. Debian's libcap has a lookup too, but that part does not link with musl. */
#pragma once

#include <stdint.h>

/* The mask that "cap_chown", a number or "all" names, in any letter case; 0 for any other word. */
uint64_t capability_mask(const char *word);
