/*
 * Placeholders on the host, shared between runs. Removing one detaches its mask in every sandbox,
 * so only the last run that uses a name removes it.
 */
#pragma once

#include "launcher/placeholder.h"
/* 1 if it was made, and 0 if the name is taken already. Failure is -1 and errno. */
int placeholder_make(int directory, const char *name, enum placeholder form);

/* A name under which every form is still known for a placeholder, should it be left behind. */
struct spare_name {
    char text[48];
};

/* 1 if the entry was there, whatever it is. */
int rename_to_spare(int directory, const char *name, struct spare_name *spare);
/* 1 if the entry was a placeholder. It then has the spare name, which is safe to unlink. */
int placeholder_set_aside(int directory, const char *name, struct spare_name *spare);
#include "launcher/monitor/leases.h"
#include "launcher/monitor/locks.h"

struct held_directory {
    const char *path;
    int fd;
    struct locks locks;
    struct lease lease;
    bool is_making;     /* this run has LOCK_MAKING */
    bool is_watched;    /* its commondir is a PLACEHOLDER_WATCH */
    mode_t closed_mode; /* to go back to after the sweep, or 0 */
    ARRAY(struct spare_name) spares;
};

/* A zeroed one holds nothing. */
struct holds {
    ARRAY(struct held_directory) directories;
    bool has_opened_dev;
    int dev;
    int64_t patient_until; /* with locks that may be a sandboxed command's; 0 before the first */
    struct arena arena;
};

/* Makes, or joins in using, the placeholder of each MOUNT_RESERVE. */
int holds_take(struct holds *holds, const struct plan *plan, struct error *error);
/* The same for one name, at any later time. */
int holds_add(struct holds *holds, const char *path, enum placeholder form, struct error *error);
/* Returns the number of leases, which are due again after LEASE_RENEWAL_MS. */
int holds_renew(const struct holds *holds, struct error *error);
/* Fails if the name of a PLACEHOLDER_WATCH exists. holds_release then sets it aside. */
int holds_check_watched(const struct holds *holds, struct error *error);
/*
 * Removes, from each directory in use, every placeholder that no run needs, whoever made it.
 * Nothing may run in the sandbox any more but its init, of which `init` is a pidfd, or else -1.
 */
int holds_release(struct holds *holds, int init, struct error *error);
/* The same on behalf of a keeper that was killed. */
int holds_sweep(const struct plan *plan, struct error *error);
