/* The block that --violations prints. Its memory is bounded, whatever is refused. */
#pragma once

#include "netbridge/netbridge.h"

enum { MAX_VIOLATION_LINES = 100 };

/* A zeroed one is empty. */
struct violations {
    struct text lines;
    unsigned long long count;
    uint64_t *seen; /* a hash table of the lines, also of those that are only counted */
};

void violations_add_write(struct violations *violations, const char *call, const char *path);
void violations_add_network(struct violations *violations, const struct network_event *event);
/* Adds nothing if nothing was refused. */
void violations_print(const struct violations *violations, struct text *text);
void violations_free(struct violations *violations);
