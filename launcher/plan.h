/* The Plan: plain data that says what to build. It is all that the sandbox code reads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/base.h"
#include "conf/policy.h"

enum { MAX_MOUNTS = 50000 };

/* The steps that build the file tree, taken in order. The first one mounts "/". */
enum step_kind {
    STEP_BIND,      /* the host's `source`, with everything mounted beneath it */
    STEP_TMPFS,     /* an empty file system whose top has `mode` */
    STEP_PROC,      /* a fresh /proc with its knobs read-only; an empty one if the kernel refuses */
    STEP_DEVPTS,    /* private terminals */
    STEP_DATA,      /* a file that holds `source`, over a file or over a link itself */
    STEP_DIRECTORY, /* makes a directory with `mode`; only ever on a tmpfs of the sandbox's own */
    STEP_FILE,      /* makes an empty file to mount on, likewise */
    STEP_LINK,      /* makes a link to `source`, likewise */
    STEP_SEAL,      /* makes this one mount read-only, once it is filled */
    STEP_STORE,     /* parks what masks and pins are made from; the next step must cover it */
    STEP_PROTECT,   /* a read-only bind of an existing path onto itself, in a writable tree */
    STEP_HIDE, /* an empty read-only directory with `mode` (0555 or 0444); for a file, mode 0 */
    STEP_HOLD, /* an absent name: a `placeholder` on the host, with a mask on it */
    STEP_PIN,  /* a directory or link that cannot be renamed or removed; it looks unchanged.
                  A link to a masked path has its text in `source`: see STEP_HIDES. */
};

enum step_flag {
    STEP_READ_ONLY = 1 << 0,
    STEP_DEVICES = 1 << 1, /* device nodes can be opened, for writing too */
    STEP_HIDES = 1 << 2, /* a tmpfs that stands for a hidden directory with allowed paths in it; or
                            a link's pin: what the host puts there is hidden, not just protected */
    STEP_OPTIONAL = 1 << 3, /* may be absent: a mask's target in /proc */
    STEP_SCANNED = 1 << 4,  /* only the scan's find: if its directory goes, that name is not held */
    STEP_SEEMS_ABSENT = 1 << 5, /* a hidden file reads as ENOENT, not as EACCES */
    STEP_CASE_UNKNOWN = 1 << 6, /* only the placeholder can show whether letter case matters here */
};

/* What holds an absent name on the host; see launcher/placeholder.h. */
enum placeholder {
    PLACEHOLDER_NONE,
    PLACEHOLDER_SOCKET,
    PLACEHOLDER_LINK,
    PLACEHOLDER_COMMONDIR,
    PLACEHOLDER_WATCH, /* No file is harmless here, so the name is watched instead. */
};

struct step {
    enum step_kind kind;
    const char *path; /* canonical, as seen inside */
    const char *source;
    unsigned flags;
    mode_t mode;
    enum placeholder placeholder; /* also for STEP_PROTECT, in case the host deletes the path */
    const char *origin;           /* the rule that caused it */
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

/* What `unprotect` names: a glob's parts, ending in NULL, beneath a canonical directory. */
struct exempt_path {
    const char *base;
    const char **parts;
};

struct plan {
    ARRAY(struct step) steps;
    ARRAY(struct zone) zones;       /* in path_compare order; the first is "/" */
    string_array fixed_paths;       /* mount points and pins, in path_compare order */
    path_rules directories_to_make; /* on the host before anything else, parents first; canonical */
    path_rules absent_rules;        /* with nothing to hide or show */
    string_array warnings;
    ARRAY(struct exempt_path) exempt_paths;
    string_array exempt_names;      /* such as .git/hooks, in any git directory */
    size_t private_directory_count; /* so many of directories_to_make, at the end, get mode 0700 */
    /* Protected names whose parent is absent and must stay free. See supervise/unreserved.h. */
    string_array unreserved_names;

    const struct network_policy *network;
    enum socket_rule sockets;
    string_array host_sockets; /* canonical; open under SOCKETS_PRIVATE_UNIX */

    string_array command, environment; /* each ends in a NULL that `count` includes */
    size_t inherited_count;            /* so many variables, at the front, are the caller's */
    const char *working_directory;
    int_array kept_fds;
    string_array allowed_syscalls; /* of those that the filters refuse by default */
    limit_rules limits;
    int64_t timeout_ms;

    struct arena arena;
};

void plan_free(struct plan *plan);

bool step_is_mount(const struct step *step);

/* The zone that decides for a canonical path, which need not exist. */
const struct zone *plan_zone(const struct plan *plan, const char *path);
/* Whether a canonical path cannot be renamed, removed or replaced, though it may be writable. */
bool plan_is_fixed(const struct plan *plan, const char *path);
/* Whether `unprotect` covers a canonical path, or `name` wherever it lies. */
bool path_is_exempt(const struct plan *plan, const char *path, const char *name);
