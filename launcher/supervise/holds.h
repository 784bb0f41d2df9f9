/*
 * Placeholders on the host, shared between runs. Removing one detaches its mask in every sandbox,
 * so only the last run that uses a name removes it.
 */
#pragma once

#include "launcher/placeholder.h"

struct held_folder {
    const char *path;
    int fd;             /* carries this run's locks */
    mode_t closed_mode; /* to go back to after the sweep, or 0 */
    ARRAY(struct spare_name) spares;
};

/* A zeroed one holds nothing. */
struct holds {
    ARRAY(struct held_folder) folders;
    struct arena arena;
};

/* Makes, or joins in using, the placeholder of each STEP_HOLD. */
int holds_take(struct holds *holds, const struct plan *plan, struct error *error);
/* The same for one name, at any later time. */
int holds_add(struct holds *holds, const char *path, enum placeholder form, struct error *error);
/*
 * Removes, from each folder in use, every placeholder that no run needs, whoever made it. Nothing
 * may run in the sandbox any more but its init, of which `init` is a pidfd, or else -1.
 */
int holds_release(struct holds *holds, int init, struct error *error);
/* The same on behalf of a keeper that was killed. */
int holds_sweep(const struct plan *plan, struct error *error);
