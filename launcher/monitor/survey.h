/* Whether a mask is still in its place, seen from outside the sandbox. */
#pragma once

#include "launcher/sandbox/sandbox.h"

enum mask_state {
    MASK_INTACT, /* or there is nothing that it would guard */
    MASK_LOST,
    MASK_VACANT,  /* the path is gone, and the command could create it */
    MASK_DORMANT, /* the same, but for a read-only mount */
    MASK_UNKNOWN, /* a directory on the way cannot be searched just now */
};

struct finding {
    enum mask_state state;
    struct mount_op mend;         /* the mask that is missing; its path points into `path` */
    enum placeholder placeholder; /* the one that is there, or is to be made */
    char path[4096];
};

/* Failure is -1 and errno. */
int survey(const struct mount_tree *tree, const struct mount_op *step, struct finding *finding);
