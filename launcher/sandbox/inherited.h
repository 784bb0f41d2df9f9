/*
 * An inherited descriptor is on the host's mounts, where no mask is. Those that would lead around
 * one are opened anew: a directory or /dev/null inside the sandbox, an unwritable file on a
 * read-only mount.
 */
#pragma once

#include "launcher/sandbox/init.h"
#include "launcher/sandbox/tree.h"

/* After the last step, and before tree_enter. */
int inherited_reopen(const struct tree *tree, const struct init *init, struct error *error);
