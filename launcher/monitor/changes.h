/* Notice of names that come and go on the way to a mask. */
#pragma once

#include "launcher/plan.h"

/* Starts zeroed, with `fd` at -1. */
struct changes {
    int fd;
    string_array directories, names; /* sorted */
    struct arena arena;
};

/* Watches every directory on the way to a mask, new ones too. False if some cannot be watched. */
bool changes_watch(struct changes *changes, const struct plan *plan);
/* Reads what has come. True if it may concern a mask. */
bool changes_matter(const struct changes *changes);
/* Closes *fd, if it is open, without the usual wait. */
void close_inotify(int *fd);
