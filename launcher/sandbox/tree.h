/* The sandbox's file tree: the Plan's steps, taken in the new mount namespace. */
#pragma once

#include "base/base.h"
#include "launcher/plan.h"

/* Every descriptor is -1 until it exists. */
struct tree {
    int host;   /* the root in which sources are looked up */
    int root;   /* the sandbox's */
    int store;  /* a covered tmpfs with the masks' sources */
    int pins;   /* a covered view of `pinned_directory`, in which the pins are mounted */
    int self;   /* this process's directory in /proc */
    int parent; /* the directory that holds `child`, an earlier step's path */
    const char *child;
    const char *pinned_directory;
    bool root_is_first, shares_network;
};

/* Cuts the namespace off from the host's mounts. `self` is this process's directory in /proc. */
int tree_begin(struct tree *tree, const struct plan *plan, int self, struct error *error);
int tree_take_step(struct tree *tree, const struct mount_op *step, struct error *error);
/* Makes the tree this process's root, and lets go of the host's. */
int tree_enter(struct tree *tree, struct error *error);
