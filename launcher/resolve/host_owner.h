/* The host with an owner's rights: a user namespace lifts the modes of one's own files. */
#pragma once

#include "launcher/resolve/view.h"

/* The caller's ids in there. Not root's, and not the one that every other owner seems to have. */
enum { OWNER_ID = 1 };

/* Runs `work` in such a namespace and returns its result, or fills `error` if it could not run. */
int run_as_owner(const struct view *view, view_work *work, void *context, struct error *error);
