/*
 * An inherited descriptor is on the host's mounts, where no mask is. Those that would lead around
 * one are opened anew: a folder inside the sandbox, a denied file on a read-only mount.
 */
#pragma once

#include "launcher/sandbox/tree.h"

/* After the last step, and before tree_enter. */
int inherited_reopen(const struct tree *tree, const struct plan *plan, struct error *error);
