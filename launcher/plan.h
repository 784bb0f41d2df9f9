/* The Plan: plain data that says what to build. It is all that the sandbox code reads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/ids.h"
#include "base/landlock.h"
#include "base/memory.h"
#include "conf/policy.h"

enum { MAX_MOUNTS = 50000 };

/* The steps that build the file tree, taken in order. The first one mounts "/". */
enum step_kind {
    STEP_BIND,    /* the host's `source`, with everything mounted beneath it */
    STEP_TMPFS,   /* an empty file system whose top has `mode` */
    STEP_PROC,    /* a fresh /proc with its knobs read-only; an empty one if the kernel refuses */
    STEP_DEVPTS,  /* private terminals */
    STEP_DATA,    /* a file that holds `source`, over a file or over a link itself */
    STEP_FOLDER,  /* makes a folder with `mode`; only ever on a tmpfs of the sandbox's own */
    STEP_FILE,    /* makes an empty file to mount on, likewise */
    STEP_LINK,    /* makes a link to `source`, likewise */
    STEP_SEAL,    /* makes this one mount read-only, once it is filled */
    STEP_STORE,   /* parks what masks and pins are made from; the next step must cover it */
    STEP_PROTECT, /* a read-only bind of an existing path onto itself, in a writable tree */
    STEP_HIDE,    /* an empty read-only folder with `mode` (0555 or 0444); for a file, mode 0 */
    STEP_HOLD,    /* an absent name: a `placeholder` on the host, with a mask on it */
    STEP_PIN,     /* a folder or link that cannot be renamed or removed; it looks unchanged.
                     A link to a masked path has its text in `source`: see STEP_HIDES. */

    /* The rest come only with STEP_AS_TYPED. */
    STEP_BIND_OPEN,   /* a STEP_BIND whose source must be what `fd` has open */
    STEP_BIND_COPY,   /* a file with `mode` that holds what `fd` does; needs a STEP_STORE */
    STEP_FILE_SYSTEM, /* a new one of the type `source` */
    STEP_OVERLAY,     /* of `layers`; without an upper one, writes go to the STEP_STORE */
    STEP_FREEZE,      /* a read-only bind of the path onto itself, if it is there and writable */
    STEP_HAVE_FOLDER, /* makes a folder with `mode`, unless there is one */
    STEP_HAVE_LINK,   /* makes a link to `source`, unless there is just that */
    STEP_COPY,        /* writes what `fd` holds to a file, which has `mode` if it is new */
    STEP_CHMOD,
};

enum step_flag {
    STEP_READ_ONLY = 1 << 0,
    STEP_DEVICES = 1 << 1,  /* device nodes can be opened, for writing too */
    STEP_HIDES = 1 << 2,    /* a tmpfs that stands for a hidden folder with allowed paths in it; or
                               a link's pin: what the host puts there is hidden, not just protected */
    STEP_OPTIONAL = 1 << 3, /* may be absent: a mask's target in /proc, or a typed source */
    STEP_AS_TYPED =
        1 << 4, /* neither path nor source is canonical; see launcher/sandbox/bwrap/way.h */
    STEP_SCANNED = 1 << 5, /* only the scan's find: if its folder goes, that name is not held */
};

/* What holds an absent name on the host; see launcher/placeholder.h. */
enum placeholder { PLACEHOLDER_NONE, PLACEHOLDER_SOCKET, PLACEHOLDER_LINK, PLACEHOLDER_COMMONDIR };

struct layers {
    const char **lower; /* the topmost first, then NULL */
    const char *upper, *work;
};

struct step {
    enum step_kind kind;
    const char *path; /* canonical, as seen inside */
    const char *source;
    unsigned flags;
    mode_t mode;
    enum placeholder placeholder; /* also for STEP_PROTECT, in case the host deletes the path */
    const char *origin;           /* the rule that caused it */
    uint64_t size;                /* of a tmpfs; 0 leaves it to the kernel */
    mode_t parent_mode;           /* of the folders made on the way to a typed path */
    int fd;
    struct layers *layers;
};

enum access { ACCESS_WRITABLE, ACCESS_READ_ONLY, ACCESS_HIDDEN };

/* What holds at a path and beneath it, down to the next zone. */
struct zone {
    const char *path;
    enum access access;
    bool is_denied;  /* by a deny rule or a protected name, so no allow_write is the cure */
    bool is_held;    /* an absent name that cannot be created */
    bool is_private; /* writable, but nothing written there reaches the host's files */
    const char *origin;
};

enum socket_rule { SOCKETS_NO_UNIX, SOCKETS_PRIVATE_UNIX, SOCKETS_ALL_UNIX };

/* Who the command is. In the order of effect; a descriptor or id that is not given is -1. */
struct identity {
    int outer_user_namespace, outer_pid_namespace; /* joined before any is made */
    bool needs_user_namespace; /* even a caller with CAP_SYS_ADMIN must not go without */
    struct ids mapped;         /* the caller's ids in the new user namespace */
    int maps_written;          /* readable once somebody else has written the maps instead */
    const char *exec_label, *file_label; /* for SELinux, or NULL */
    struct ids assumed;                  /* switched to before the tree is built */

    int inner_user_namespace; /* joined once the tree stands */
    bool nests;               /* one more user namespace, in which the ids are `nested` */
    struct ids nested;
    bool forbids_user_namespaces, expects_no_user_namespaces;
    uint64_t capabilities;      /* the bounding set, in a new or outer user namespace */
    bool hands_capabilities_on; /* the command has just those; otherwise what exec gives its uid */
};

/*
 * A command that runs as any child would: it inherits every descriptor, nobody relays signals to
 * it, and what it starts can outlive it. A descriptor that is not given is -1.
 */
struct plain_child {
    int info_fd, status_fd;       /* for its pid and namespaces; the second also for its end */
    int start_fd;                 /* readable once it may start */
    int_array filter_fds;         /* BPF programs, installed in this order */
    string_array working_folders; /* the first that can be entered is taken, and named in PWD */
    const char *program;          /* what is run, whatever the command's first word says */
    bool has_own_session, dies_with_parent;

    bool has_waiter; /* init stays, to reap and to hold the next two, and is not the command */
    int held_fd;
    string_array lock_files;
};

struct plan {
    ARRAY(struct step) steps;
    ARRAY(struct zone) zones;   /* in path_compare order; the first is "/" */
    string_array fixed_paths;   /* mount points and pins, in path_compare order */
    path_rules folders_to_make; /* on the host before anything else, parents first; canonical */
    path_rules absent_rules;    /* with nothing to hide or show */
    string_array warnings;

    const struct network_policy *network;
    enum socket_rule sockets;
    string_array host_sockets; /* canonical; open under SOCKETS_PRIVATE_UNIX */

    string_array command, environment; /* each ends in a NULL that `count` includes */
    size_t inherited_count;            /* so many variables, at the front, are the caller's */
    const char *working_folder;
    int_array kept_fds;
    string_array allowed_syscalls; /* of those that the filters refuse by default */
    limit_rules limits;
    int64_t timeout_ms;

    /* Zeroed, as a policy leaves them, these ask for the tightest sandbox. */
    unsigned shared_namespaces; /* of CLONE_NEWUSER, PID, IPC and UTS, those that are not made */
    bool has_cgroup_namespace;
    bool follows_host_mounts; /* what the host mounts later shows in the binds */
    bool is_unfiltered;       /* by nsbox's own filters */
    const char *host_name;
    const struct identity *identity;       /* NULL: the caller's ids, and no capability ever */
    const struct plain_child *plain_child; /* NULL: a job that nsbox looks after */

    struct arena arena;
};

void plan_free(struct plan *plan);

bool step_is_mount(const struct step *step);

/* The zone that decides for a canonical path, which need not exist. */
const struct zone *plan_zone(const struct plan *plan, const char *path);
/* Whether a canonical path cannot be renamed, removed or replaced, though it may be writable. */
bool plan_is_fixed(const struct plan *plan, const char *path);
