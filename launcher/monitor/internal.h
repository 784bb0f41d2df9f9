/*
 * What the mount monitor's files share. monitor.c drives three jobs:
 *
 *   remasking      remask.c, with matches.c for what a deny_read glob comes to match
 *   rebinding      rebind.c
 *   placeholders   placeholders.c, which uses locks.c; vacancy.c, which also uses remask.c
 *
 * A Plan in which no operation has a placeholder gives the last job nothing to do.
 */
#pragma once

#include <limits.h>

#include "base/base.h"
#include "launcher/plan.h"
#include "launcher/sandbox/sandbox.h"

/* ---- remask.c ---- */

struct writable_root {
    const char *path;
    int fd;
};

/* In this watched directory, each event for a name that the pattern matches matters. */
struct pattern_watch {
    int descriptor;
    const char *pattern;
};

struct masks {
    const struct plan *plan;
    int supervisor;            /* The channel on which each remask is reported. */
    int fds[MONITOR_FD_COUNT]; /* Init sends these once it has built the sandbox. */
    struct mount_tree tree;
    int inotify;
    bool is_prepared;              /* The first pass has filled in `tree` and the next two. */
    string_array ancestors, names; /* These are sorted, and say which events matter. */
    ARRAY(struct pattern_watch) pattern_watches;
    ARRAY(struct mount_op) matches; /* These lack a mask. Their paths are in the next member. */
    struct arena match_arena;
    ARRAY(struct writable_root) writable_roots;
    int_array hidden_entries, sockets; /* These are descriptors; see rebind.c. */
    struct arena arena;
};

enum mask_state {
    MASK_INTACT,       /* The mask is in place, or there is nothing for it to cover. */
    MASK_LOST,         /* The path exists without its mask. */
    MASK_UNSEARCHABLE, /* Only remask_all has the capabilities to look. */
    /* These two only occur where the operation has a placeholder. */
    MASK_VACANT,           /* The path is gone, and the command could create it. */
    MASK_VACANT_READ_ONLY, /* The path is gone from a mount that is read-only. */
};

struct mask_check {
    enum mask_state state;
    char path[PATH_MAX];          /* The operation's path, or the ancestor at which lookup ends. */
    enum mount_kind kind;         /* The mask that `path` needs. */
    enum placeholder placeholder; /* The one that is at `path`, or that a vacant `path` needs. */
};

/* Leaves every descriptor at -1. The caller fills in `fds`. */
void masks_init(struct masks *masks, const struct plan *plan, int supervisor);
/* Closes all that keeps the sandbox's mounts alive. Init's pidfd stays open. */
void masks_close(struct masks *masks);
/* Call this before each pass of checks. It returns 0 if inotify cannot report every change. */
int masks_watch(struct masks *masks, struct error *error);
/* Returns false if changes in the directory will go unreported. `pattern` may be NULL. */
bool masks_watch_directory(struct masks *masks, const char *path, const char *pattern);
/* Reads the pending inotify events, and says whether one of them may concern a mask. */
bool masks_may_have_changed(const struct masks *masks);
/* Remembers the writable directories that have masks in them. The check fails if one has moved. */
void masks_open_writable_roots(struct masks *masks);
int masks_check_writable_roots(const struct masks *masks, struct error *error);

bool op_needs_checking(const struct mount_op *op);
int check_mask(const struct masks *masks, const struct mount_op *op, struct mask_check *check,
               struct error *error);
/* Mounts every lost mask again. */
int remask_all(const struct masks *masks, struct error *error);

/* Calls a function in a child that has joined the sandbox's user and mount namespaces. */
int run_in_sandbox(const struct masks *masks, int (*run)(const void *context, struct error *error),
                   const void *context, struct error *error);
/* The same, but the child stays in the host's mount namespace. */
int run_as_owner(const struct masks *masks, int (*run)(const void *context, struct error *error),
                 const void *context, struct error *error);
void sort_unique(string_array *strings);
/* Closes an inotify descriptor, if it is open, without the delay of close(2). */
void close_inotify(int *fd);

/* ---- matches.c ---- */

/* Fills masks->matches. Returns false if a directory that can get more cannot be watched. */
bool matches_find(struct masks *masks);

/* ---- rebind.c ---- */

/* Call this before the command starts. */
void rebind_prepare(struct masks *masks);
/* Adds the names in a directory of either tree, if it can be listed. */
void list_within(int root, const char *path, string_array *names, struct arena *arena);
/* Binds each file anew that the host has replaced. */
void rebind_all(struct masks *masks);

/* ---- locks.c: failure is -1 and errno ---- */

/* Each lock is one byte. Names share 1,024 bytes, since the kernel keeps locks in a linked list. */
enum { LOCK_SWEEPING = 0, LOCK_FIRST_NAME = 1, LOCK_NAME_COUNT = 1024, LOCK_CREATING = 1025 };
enum { LEASE_RENEWAL_MS = 60000 };
#define LEASE_PREFIX ".nsbox-lease-"

/* One run's claims on one directory. */
struct locks {
    int fd;
    int dev;         /* The host's /dev, which is borrowed, or -1 if it cannot be opened. */
    uint64_t domain; /* Equal for all runs that have this /dev and this view of the directory. */
    char lease[80];  /* The name of this run's lease, or "". */
};

/* Also takes a lease, if the directory is on a file system that other kernels may share. */
int locks_open(struct locks *locks, int directory, int dev);
/* Announces that this run needs a name, and waits until its domain is not sweeping. */
int locks_claim(const struct locks *locks, const char *name);
/* Announces a sweep, and gives up every claim. */
int locks_begin_sweep(struct locks *locks);
/* `type` is F_RDLCK or F_UNLCK. */
int lock_set_public(const struct locks *locks, short type, off_t byte);
/* Returns 1 if another run of this domain has the lock. A sandboxed command cannot fake that. */
int lock_test_private(const struct locks *locks, off_t byte);
/* Returns 1 if anybody has the lock, which may be any process that can read the directory. */
int lock_test_public(const struct locks *locks, off_t byte);
off_t lock_of_name(const char *name);

int lease_take(struct locks *locks);
/* These two do nothing if this run has no lease. */
int lease_renew(const struct locks *locks);
int lease_remove(const struct locks *locks);
/* Returns 1 if the entry is the lease of a live run whose locks this run cannot see. It removes the
 * lease of a run that has died. */
int lease_blocks_sweep(const struct locks *locks, const char *name);

/* Lists the entries that may be placeholders or leases, as they are now. */
int list_candidates(int directory, string_array *names, struct arena *arena);
/* Sleeps between two looks at a lock. */
void pause_briefly(void);

/* ---- placeholders.c ---- */

/* A zeroed one has no placeholders. */
struct placeholders {
    ARRAY(struct reserved_directory) directories;
    int dev;                 /* It is opened along with the first directory. */
    int64_t public_deadline; /* When to stop waiting for public locks, or 0 before any wait. */
    struct arena arena;
};

/* Creates the placeholder of each MOUNT_RESERVE, or shares the one that is there. */
int placeholders_create(struct placeholders *all, const struct plan *plan, struct error *error);
/* Does the same for one path, at any later time. It keeps the errno of a failure. */
int placeholders_add(struct placeholders *all, const char *path, enum placeholder form,
                     struct error *error);
/* Fails if a name with PLACEHOLDER_WATCH exists. placeholders_remove then renames it. */
int placeholders_check_watched(struct placeholders *all, const struct plan *plan,
                               struct error *error);
/* Returns the number of leases, which are due again after LEASE_RENEWAL_MS. */
int placeholders_renew_leases(const struct placeholders *all, struct error *error);
/* Removes each placeholder that no run needs from the directories in use, whoever created it.
 * Nothing but init may still run in the sandbox. `init` is its pidfd, or -1. */
int placeholders_remove(struct placeholders *all, int init, struct error *error);
/* Does the same on behalf of a monitor that was killed. */
int placeholders_remove_orphans(const struct plan *plan, struct error *error);

/* ---- vacancy.c ---- */

/* How often a vacant name is checked. */
enum { VACANCY_CHECK_MS = 30 };

/* It starts zeroed but for `masks`, with `inotify` at -1. */
struct vacancies {
    const struct masks *masks;
    int64_t *since; /* For each operation, the time at which its path became vacant, or 0. */
    int inotify;
    int64_t last_deletion;
    int_array suspended; /* Writable mounts that are read-only while the host deletes files. */
    /* These two describe the current pass. */
    bool is_waiting;        /* A name has been left vacant. */
    char watched[PATH_MAX]; /* The directory that was last added to `inotify`. */
};

void vacancies_begin_pass(struct vacancies *vacancies);
/* Decides for a checked operation that has a placeholder. A vacant state becomes MASK_LOST if the
 * name is to get its placeholder now, and MASK_INTACT if not. */
int vacancies_decide(struct vacancies *vacancies, const struct mount_op *op,
                     struct mask_check *check, struct error *error);
/* Makes the suspended mounts writable again. Call it only when every mask is in place. */
int vacancies_settle(struct vacancies *vacancies, struct error *error);
void vacancies_close(struct vacancies *vacancies);
