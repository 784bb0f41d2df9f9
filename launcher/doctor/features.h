/* The things that --doctor tries. Each may change its process for good, so it runs in a child. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct feature {
    const char *name;
    int (*try)(struct error *error); /* sets errno too */
    bool needs_namespaces;
    /* What follows from its absence. NULL if no sandbox starts without it. */
    const char *effect;
    const char *cure; /* NULL if it depends on the surroundings, or none is needed */
};

extern const struct feature features[];
extern const size_t feature_count;

/* Builds a sandbox from the default policy, up to the moment at which a command would run. */
int try_empty_sandbox(struct error *error);
