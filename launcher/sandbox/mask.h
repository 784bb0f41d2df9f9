/*
 * Masks: the mounts that sit on the host's own files. Init makes them, and the keeper makes them
 * again when the host replaces a file. Failure is -1 and errno.
 */
#pragma once

#include "launcher/sandbox/tree.h"

/* The deepest directory above every pin, or NULL if there is no pin. Never freed. */
const char *mask_pinned_directory(const struct plan *plan);
int mask_fill_store(struct tree *tree);
/* For the keeper: opens `pins` in a store that init has filled. */
int mask_find_pins(struct tree *tree);

/* Opens `path`, a step's own or a part of it, in the view where that step is mounted. */
int mask_open_target(const struct tree *tree, const struct mount_op *step, const char *path);
/* Masks whatever is at the step's path now. A link of a user's cannot be protected: ELOOP. */
int mask_apply(const struct tree *tree, const struct mount_op *step);
/* 1 if the step's mask is also found under another spelling of its name, or nothing is. */
int mask_holds_in_any_case(const struct tree *tree, const struct mount_op *step);
/* The same as mask_apply in half the calls, for a file in `directory`. It fails on a directory. */
int mask_hide_file(const struct tree *tree, int directory, const struct mount_op *step);
