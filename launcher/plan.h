/*
 * The Plan says what sandbox to build. The resolver writes it, and everything after only reads it.
 *
 * The access rules are the meaning of the policy: for any path, plan_rule() says what the command
 * may do there. The mounts are one way to enforce those rules, and the Landlock rules are the
 * other.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/base.h"
#include "conf/conf.h"
#include "netbridge/netbridge.h"

enum back_end { BACK_END_NAMESPACES, BACK_END_LANDLOCK };

enum access { ACCESS_WRITABLE, ACCESS_READ_ONLY, ACCESS_HIDDEN };

/* Why a path is read-only or hidden. Where several causes apply, the last in this list is given. */
enum denial {
    DENIAL_NONE,      /* Nothing denies it. If it is read-only, an allow_write would change that. */
    DENIAL_NESTED,    /* It is a protected name below the top of a tree, and can be removed. */
    DENIAL_PROTECTED, /* It is any other protected name, or a file that one of them points to. */
    DENIAL_RULE,      /* A deny_read or a deny_write covers it. */
    DENIAL_SYSTEM,    /* It belongs to /dev, /proc or /sys, or is a file that nsbox replaces. */
};

/* What the command may do at a path and beneath it, down to the next rule. */
struct access_rule {
    const char *path; /* It is canonical, but its last component may be a symlink. */
    enum access access;
    enum denial denial;
    bool is_reserved; /* The name is absent, and the command must not create it. */
    bool is_private;  /* It is writable, but on a tmpfs: nothing written there reaches the host. */
    bool is_in_place; /* It is private, but with no mounts; see launcher/broker/private.c. */
    bool is_noexec;   /* It is in place, among programs of the host's. No program in it can run. */
    bool is_device;   /* It is a device of the host's that may be opened. */
    bool is_brokered; /* Landlock allows no write here. The broker performs or refuses each. */
    bool is_anchor;   /* It is as writable as its parent, and has a rule only to stay in place. */
    bool is_home;     /* It is in a lasting home, where only git's names are protected. */
    /* For a symlink that leads to a denied path, this holds for a file that takes its place. */
    enum access if_replaced;
    bool leads_to_file;
    /* These two describe `path` itself, at the time of the launch. */
    bool is_absent, is_directory;
    const char *origin; /* The line, flag or protected name that decides. */
};

enum { MAX_MOUNTS = 50000 };

/* /dev is read-only, so a symlink to here reads as ENOENT and refuses a write with EROFS. */
#define ABSENT_TARGET "/dev/.absent"
/* An allowed socket that the host has replaced is bound here; see launcher/monitor/rebind.c. */
#define REBOUND_SOCKETS "/dev/.sockets"

/* The operations that build the sandbox's file tree, in order. The first one mounts "/". */
enum mount_kind {
    MOUNT_BIND,    /* Binds `host_path` recursively. */
    MOUNT_TMPFS,   /* Mounts an empty tmpfs whose root has `mode`. */
    MOUNT_PROC,    /* Mounts a new procfs, or an empty tmpfs if the kernel refuses one. */
    MOUNT_DEVPTS,  /* Mounts a new devpts instance. */
    MOUNT_STAGING, /* Mounts the tmpfs that masks are cloned from. The next operation covers it. */

    /* These four mount nothing. They only ever act on a mount that the sandbox made. */
    MOUNT_DIRECTORY, /* Creates a directory with `mode`. */
    MOUNT_FILE,      /* Creates an empty file to mount on, or else a node of `mode`. */
    MOUNT_SYMLINK,   /* Creates a symlink to `symlink_target`. */
    MOUNT_SEAL,      /* Makes one mount read-only, now that it is filled. */

    /* A mask is a mount over a file, directory or symlink of the host's. */
    MOUNT_DATA,    /* Covers a file with one that holds `content`. */
    MOUNT_PROTECT, /* Binds a path in a writable tree onto itself, read-only. */
    MOUNT_HIDE,    /* Covers a directory with an empty one of `mode`, or a file if that is 0. */
    MOUNT_RESERVE, /* Covers the `placeholder` that occupies a reserved name on the host. */
    MOUNT_PIN,     /* Makes a path a mount point, so that rename(2) and rmdir(2) fail on it. */
};

enum mount_flag {
    MOUNT_READ_ONLY = 1 << 0,
    MOUNT_DEVICES = 1 << 1, /* Device nodes on it can be opened, for writing too. */
    /* On a tmpfs: it covers a hidden directory that has allowed paths in it.
     * On a symlink: whatever the host puts in its place must be hidden. */
    MOUNT_HIDES = 1 << 2,
    MOUNT_OPTIONAL = 1 << 3,      /* The file may have gone since the Plan was made. */
    MOUNT_NESTED = 1 << 4,        /* If the host removes its directory, the name is not reserved. */
    MOUNT_SEEMS_ABSENT = 1 << 5,  /* Opening the hidden file gives ENOENT instead of EACCES. */
    MOUNT_CASE_UNKNOWN = 1 << 6,  /* Only the placeholder can show whether letter case matters. */
    MOUNT_ALLOWS_WRITES = 1 << 7, /* Landlock must allow writes beneath it. */
    MOUNT_MONITORED = 1 << 8,     /* The host can detach it, by removing or replacing its target. */
    MOUNT_DEFERRED = 1 << 9,      /* The launch mounts nothing. The broker or monitor acts. */
    MOUNT_FOLLOWS_HOST = 1 << 10, /* The monitor binds anew what the host replaces here. */
};

/* What occupies a reserved name on the host, so that a mask has something to cover. */
enum placeholder {
    PLACEHOLDER_NONE,
    PLACEHOLDER_SOCKET,
    PLACEHOLDER_LINK,
    PLACEHOLDER_COMMONDIR,
    PLACEHOLDER_WATCH, /* No file is harmless here, so the name is watched instead. */
};

struct mount_op {
    enum mount_kind kind;
    const char *path; /* It is canonical, as seen inside. */
    const char *host_path;
    const char *content;
    const char *symlink_target; /* A MOUNT_PIN of a symlink has this too. */
    unsigned flags;
    mode_t mode;
    enum placeholder placeholder; /* Other masks have one in case the host deletes their target. */
    const char *origin;
};

#define SYSLOG_PATH "/dev/log"

/* The rights beneath a path, in the command's Landlock domain and in the broker's around it. */
struct landlock_rule {
    const char *path;
    uint32_t command, broker;
};

enum socket_rule { SOCKETS_NO_UNIX, SOCKETS_PRIVATE_UNIX, SOCKETS_ALL_UNIX };

/* An allow rule beats a deny_read glob's matches above its path. */
struct glob_exception {
    const char *path;
    bool is_named; /* An allow_read names it without a glob, and so beats a match of the path. */
    const struct glob_exception *next;
};

/* A glob's components, ending in NULL, beneath a canonical directory. */
struct path_glob {
    const char *base;
    const char **parts;
    const char *origin;
    /* Only a deny_read glob has the rest. */
    bool names_directory;    /* A file does not match. */
    bool is_for_directories; /* It ends in a slash or in "**". */
    const struct glob_exception *exceptions;
};
typedef ARRAY(struct path_glob) path_globs;

/* What the broker does besides enforcing the access rules; see launcher/broker/broker.h. */
struct broker_plan {
    bool is_used;
    bool guards_reads;      /* A hidden file lies in a writable tree, or may come to. */
    bool guards_listing;    /* With no mounts, Landlock cannot let some directory be listed. */
    bool guards_truncation; /* This kernel's Landlock does not. */
    unsigned search_depth;  /* A protected name that the host creates counts down to here. */
    path_globs write_globs; /* These deny_write globs also cover new files. */
    const char *why_unused;
};

struct home_symlink {
    const char *path, *target;
};

/* The access rules already hide the caller's home, and make this one writable. */
struct home_plan {
    const char *directory; /* HOME inside, or NULL for the caller's. It is the host's path too. */
    ARRAY(struct home_symlink) symlinks; /* These are made beneath it, with their directories. */
};

struct plan {
    enum back_end back_end;
    bool may_write_proc; /* A process may change its own settings in /proc, such as its name. */
    ARRAY(struct access_rule) rules; /* They are in path_compare order, so the first is "/". */
    string_array pinned_paths;       /* See plan_is_pinned. They are in the same order. */
    path_globs read_globs; /* These deny_read globs also hide what the host makes later. */
    ARRAY(struct mount_op) mounts;
    uint64_t tmpfs_size; /* Unless it is 0, it bounds each tmpfs that the command can write. */
    /* These are created on the host before anything else, parents first. The last
     * `private_directory_count` of them get mode 0700. */
    path_rules directories_to_make;
    size_t private_directory_count;
    string_array user_directories; /* Under `user`, root may create these and give them away. */
    path_rules absent_rules;       /* These rules of the policy found nothing to hide or show. */
    string_array warnings;
    path_globs exempt_paths;   /* `unprotect` names these. */
    string_array exempt_names; /* `unprotect` covers these, such as .git/hooks, everywhere. */
    /* These protected paths, such as .github/hooks, have an absent parent that the command may
     * create. No rule or mount covers them, so whatever appears there is set aside afterwards. */
    string_array unreserved_names;
    struct broker_plan broker;
    struct home_plan home;

    /* BACK_END_LANDLOCK has these in place of mounts. */
    ARRAY(struct landlock_rule) landlock_rules;
    const char *scratch; /* This directory is created for the run, and removed afterwards. */
    /* Either of these keeps hidden sockets closed under SOCKETS_ALL_UNIX. The first is Landlock. */
    bool limits_all_sockets, refuses_unix_datagrams;

    const struct network_plan *network;
    enum socket_rule sockets;
    string_array host_sockets; /* These canonical paths stay open under SOCKETS_PRIVATE_UNIX. */
    bool has_syslog;

    string_array command, environment; /* Each ends in a NULL that `count` includes. */
    size_t inherited_count;            /* This many variables, at the front, are the caller's. */
    const char *working_directory;
    int_array kept_fds;
    string_array allowed_syscalls; /* The filters would otherwise refuse these. */
    bool allows_user_namespaces;
    limit_rules limits;
    uint64_t totals[TOTAL_COUNT];
    const char *user;  /* This is UID:GID if the policy names a user, and otherwise NULL. */
    bool is_activated; /* LISTEN_PID must name the command; see sd_listen_fds(3). */
    int64_t timeout_ms;

    struct arena arena;
};

struct copy_name;

void plan_free(struct plan *plan);

/* Returns the rule that decides for a canonical path, which need not exist. */
const struct access_rule *plan_rule(const struct plan *plan, const char *path);
const struct access_rule *plan_rule_of_parent(const struct plan *plan, const char *path);
/* Returns the first rule at or beneath a canonical path, or NULL. The others follow it. */
const struct access_rule *plan_first_rule_within(const struct plan *plan, const char *path);
#define FOR_RULES_WITHIN(rule, plan, directory)                                    \
    for (const struct access_rule *rule = plan_first_rule_within(plan, directory); \
         rule && rule < (plan)->rules.items + (plan)->rules.count &&               \
         path_is_within(rule->path, directory);                                    \
         rule++)
/*
 * Editors and git keep copies of a file beside it, such as .env.swp or config.lock. If `path` is
 * named like a copy of a denied file, and must be denied as well, this returns that file's rule.
 */
const struct access_rule *plan_rule_of_original(const struct plan *plan, const char *path);
/* Calls `is_denied` for each file of which `path` is named like a copy, until it returns true. */
typedef bool original_test(void *context, const char *original, const struct copy_name *copy);
bool path_is_copy(const char *path, original_test *is_denied, void *context);
/* Says whether the command may change files of the host's under the rule. */
bool rule_writes_to_host(const struct access_rule *rule);
/* Says whether the rule hides a regular file, which the host may save at any time. */
bool rule_hides_file(const struct access_rule *rule);
bool plan_hides_as_copy(const struct plan *plan, const char *path);
/* Says whether a canonical path must not be renamed, removed or replaced, even if it is writable:
 * a rule starts there, or it is a directory or symlink that leads to a denied path. */
bool plan_is_pinned(const struct plan *plan, const char *path);
/* Says whether `unprotect` covers a canonical path, or `name` wherever it lies. */
bool path_is_exempt(const struct plan *plan, const char *path, const char *name);

/* This explains a refusal that the kernel's permissions cause. It takes a path and a user ID. */
#define ROOT_LACKS_ACCESS                                                                          \
    "%s belongs to uid %u, and root has no capability in the sandbox; run as that user, or chown " \
    "it"

/* Says whether an operation leaves a new mount at its path. */
bool op_is_mount(const struct mount_op *op);
