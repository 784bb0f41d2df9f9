/* The sandbox's file tree: the Plan's steps, taken in the new mount namespace. */
#pragma once

#include "base/mount.h"
#include "base/open.h"
#include "launcher/plan.h"

/* Every descriptor is -1 until it exists. */
struct tree {
    int host;   /* the root in which sources are looked up */
    int root;   /* the sandbox's */
    int store;  /* a covered tmpfs with the masks' sources */
    int pins;   /* a covered view of `pinned_folder`, in which the pins are mounted */
    int self;   /* this process's folder in /proc */
    int target; /* the present step's path, if it has been opened already */
    int parent; /* the folder that holds `child`, an earlier step's path */
    const char *child;
    const char *pinned_folder;
    const char *file_label;
    unsigned stored_count; /* names that typed steps have used in the store */
    bool root_is_unbindable, shares_network;
};

/* Cuts the namespace off from the host's mounts. `self` is this process's folder in /proc. */
int tree_begin(struct tree *tree, const struct plan *plan, int self, struct error *error);
int tree_take_step(struct tree *tree, const struct step *step, struct error *error);
/* The MOUNT_ATTR_... that a step's flags ask for. */
unsigned tree_attributes(const struct step *step);
/* Puts a new mount at the step's path, unless it is -1. Failure is -1 and errno. */
int tree_attach(struct tree *tree, const struct step *step, int *mount);
/* Makes the tree this process's root, and lets go of the host's. */
int tree_enter(struct tree *tree, struct error *error);
