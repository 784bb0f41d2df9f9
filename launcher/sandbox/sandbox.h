/*
 * The trusted core, which turns a Plan into a running sandbox. Start reading at init.c.
 *
 * A launch involves four processes. The supervisor is the nsbox that the user started. Init is
 * PID 1 of the new namespaces, and the command is its child. The mount monitor stays outside, and
 * exists only if the Plan has work for it. They exchange these messages:
 *
 *   supervisor                     init                          mount monitor
 *     |-- clone3(2) ---------------->|
 *     |<- NEEDS_IDS -----------------|
 *     | writes the ID maps           |
 *     |-- GO ----------------------->|
 *     |-- fork(2) ------------------------------------------------>|
 *     |                              |<- PLACEHOLDERS -------------|
 *     |                              | mounts, network, filters    |
 *     |                              |-- BUILT ------------------->|
 *     |<- VIEW ----------------------|                             |
 *     |                              | Landlock                    |
 *     |                              |<- MONITORING ---------------|
 *     |<- READY ---------------------| (the command's process      |
 *     |-- GO ----------------------->|  then calls execve(2))      |
 *     |<> signals and job control <> |                             |
 *     |<- REMASKED ------------------------------------------------|
 *     |<- ENDED ---------------------|-- ENDED ------------------->|
 *
 * Init or the monitor may send FAILED to the supervisor at any point. A closed channel counts as
 * a failure too, so the command starts only if all three processes have done their part.
 */
#pragma once

#include <signal.h>

#include "base/base.h"
#include "launcher/plan.h"

enum launch_message {
    /* Init sends these. */
    MESSAGE_NEEDS_IDS, /* It carries init's directory in /proc. */
    MESSAGE_FORKED,    /* It replaces that with no namespaces. The value is init's PID. */
    MESSAGE_BUILT,     /* It carries the descriptors of enum monitor_fd. */
    MESSAGE_VIEW,      /* It carries the sandbox's root and namespaces, for the broker. */
    MESSAGE_READY,     /* It carries the seccomp listener, if there is one. */
    MESSAGE_STOPPED,   /* The value stopped the command. It carries the stop pipe; see job.c. */
    MESSAGE_RESUMED,   /* It answers each request to send SIGCONT. */
    MESSAGE_KILLED,    /* The command succeeded, and left so many processes that init killed. */
    MESSAGE_TIMED_OUT, /* The timeout has ended the command. */
    MESSAGE_ENDED,     /* The value is the command's wait status. No other process is left. */

    /* The supervisor sends these. */
    MESSAGE_GO,             /* The first one carries init's channel to the monitor, if any. */
    MESSAGE_SIGNAL_COMMAND, /* The value is a signal for the command alone. */
    MESSAGE_SIGNAL_GROUP,   /* The value is a signal for the sandbox's process group. */
    MESSAGE_EARLY,          /* The next request's signal may have come before the command did. */

    /* The monitor sends these. */
    MESSAGE_PLACEHOLDERS, /* Every reserved name now has a placeholder to mount on. */
    MESSAGE_MONITORING,
    MESSAGE_REMASKED, /* The value is an index into the Plan's mounts. */

    /* These have more than one sender. */
    MESSAGE_TYPED,  /* The value is a signal that the terminal sent to the sender's group. */
    MESSAGE_FAILED, /* It carries an error, and the value is the exit status. */
};

/* What the monitor needs in order to remask, in the order in which init passes it. */
enum monitor_fd {
    MONITOR_FD_INIT, /* This is a pidfd. */
    MONITOR_FD_ROOT,
    MONITOR_FD_STAGING,
    MONITOR_FD_MOUNTINFO,
    MONITOR_FD_MOUNT_NAMESPACE,
    MONITOR_FD_USER_NAMESPACE, /* It is not passed if the sandbox has no user namespace. */
    MONITOR_FD_COUNT,
};

/* MESSAGE_VIEW has the root first, and then namespaces in the order in which to enter them. */
enum { VIEW_FD_COUNT = 5 };

/* The command gets its signals as the caller left them, not as nsbox has set them since. */
struct caller_signals {
    sigset_t mask;
    bool ignores_children;
};

/* What init inherits from the supervisor: the Plan, and the facts about this one launch. */
struct sandbox {
    const struct plan *plan;
    char **own_arguments; /* Init overwrites this argv of nsbox's with its own name. */
    struct caller_signals signals;
    struct netbridge *bridge; /* It is NULL unless the network is filtered. */
    int cgroup;               /* The command writes to this cgroup.procs, unless it is -1. */
    int landlock_abi;
    bool shares_group; /* It stays in nsbox's process group, which may have other members. */
    bool relays_keys;  /* It takes the terminal from a script, which must still get Ctrl-C. */
    unsigned traps;    /* These calls go to the broker; see seccomp/filter.h. */

    /* sandbox_spawn sets these three. */
    bool has_user_namespace;
    bool unshares_network; /* Init creates that namespace itself, while the mounts are built. */
    int channel;           /* Init and the supervisor each find their own end here. */

    int ruleset; /* The command's process enters this Landlock domain, unless it is -1. */
};

/* ---- namespaces.c ---- */

/* Starts init and maps its IDs. Returns its PID. Init then waits for MESSAGE_GO. */
pid_t sandbox_spawn(struct sandbox *sandbox, struct error *error);

/* --doctor tries these parts of a launch one at a time. */

/* Forks into mount, PID, IPC and UTS namespaces, and those in `more`. Failure is -1 and errno. */
pid_t namespaces_fork(unsigned more);
/* Maps the caller's IDs to themselves. `process` is the child's directory in /proc. */
int namespaces_map_ids(int process, struct error *error);
int namespaces_set_up_loopback(struct error *error);

/* ---- landlock.c: the back end with no namespaces ---- */

/* Confines the broker's new process, and forks init. On failure it has sent MESSAGE_FAILED. */
pid_t sandbox_fork_init(struct sandbox *sandbox);

/* ---- descendants.c: the processes of a sandbox that has no PID namespace ---- */

/* Returns 1 if the process or thread descends from `ancestor`, 0 if not, and -1 if it is gone. */
int descendants_include(pid_t ancestor, pid_t pid);
/* Signals those in `group`, or all if that is 0, except `spared`. Returns how many. */
int descendants_signal(pid_t ancestor, pid_t group, pid_t spared, int number);
/* Kills and reaps all that descend from this process. Returns how many died of that. */
int descendants_kill(void);

/* ---- mounts.c ---- */

/* The sandbox's file tree while it is built or remasked. A descriptor is -1 until it exists. */
struct mount_tree {
    int host;    /* The sources of bind mounts are looked up in this root. */
    int root;    /* This is the sandbox's root. */
    int staging; /* Masks are cloned from this tmpfs, which another mount covers. */
    int pins;    /* Pins are mounted in this copy of `pinned_directory`, within `staging`. */
    const char *pinned_directory;
    int self; /* This is the process's own directory in /proc. */
    /* This caches the directory that contains `child`, the path of an earlier operation. */
    int parent;
    const char *child;
    uint64_t tmpfs_size;
    bool root_is_first, shares_network;
};

/* Stops mount propagation to and from the host. */
int mounts_begin(struct mount_tree *tree, const struct plan *plan, int self, struct error *error);
int mounts_apply(struct mount_tree *tree, const struct mount_op *op, struct error *error);

/* ---- masks.c: the mount monitor uses these to remask. Failure is -1 and errno. ---- */

/* Returns the deepest directory above every pin, or NULL if there is none. It is never freed. */
const char *mask_pinned_directory(const struct plan *plan);
/* Opens `pins` in a staging tmpfs that init has filled. */
int mask_find_pins(struct mount_tree *tree);
/* Opens the operation's path, or an ancestor of it, in the tree where its mask is mounted. */
int mask_open_target(const struct mount_tree *tree, const struct mount_op *op, const char *path);
/* Masks whatever is at the path now. A symlink other than a placeholder gives ELOOP. */
int mask_apply(const struct mount_tree *tree, const struct mount_op *op);
