/*
 * Landlock. A ruleset names the rights that it handles, and denies each of them except beneath the
 * files and directories that its rules allow. Enforcing a second ruleset nests it in the first: an
 * access then needs the consent of both. Failure is -1 and errno.
 *
 * The constants repeat <linux/landlock.h>, which lacks the newer ones on many build machines.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The first ABI version that has each feature. */
enum {
    LANDLOCK_ABI_REFER = 2,
    LANDLOCK_ABI_TRUNCATE = 3,
    LANDLOCK_ABI_IOCTL_DEV = 5,
    LANDLOCK_ABI_SCOPES = 6,
    LANDLOCK_ABI_UNIX_SOCKETS = 9,
};

enum landlock_right {
    LANDLOCK_EXECUTE = 1 << 0,
    LANDLOCK_WRITE_FILE = 1 << 1,
    LANDLOCK_READ_FILE = 1 << 2,
    LANDLOCK_READ_DIR = 1 << 3,
    LANDLOCK_REMOVE_DIR = 1 << 4,
    LANDLOCK_REMOVE_FILE = 1 << 5,
    LANDLOCK_MAKE_CHAR = 1 << 6,
    LANDLOCK_MAKE_DIR = 1 << 7,
    LANDLOCK_MAKE_REG = 1 << 8,
    LANDLOCK_MAKE_SOCK = 1 << 9,
    LANDLOCK_MAKE_FIFO = 1 << 10,
    LANDLOCK_MAKE_BLOCK = 1 << 11,
    LANDLOCK_MAKE_SYM = 1 << 12,
    LANDLOCK_REFER = 1 << 13, /* Without it, rename and link between directories give EXDEV. */
    LANDLOCK_TRUNCATE = 1 << 14,
    LANDLOCK_IOCTL_DEV = 1 << 15,
    LANDLOCK_RESOLVE_UNIX = 1 << 16,
};

/* What a process can no longer reach outside its own Landlock domain. */
enum landlock_scope {
    LANDLOCK_SCOPED_ABSTRACT_SOCKETS = 1 << 0,
    LANDLOCK_SCOPED_SIGNALS = 1 << 1,
};

/* Whether this errno means that Landlock is not built, not enabled, or refused by a filter. */
bool landlock_is_absent(int errno_value);
/* Returns the kernel's ABI version, or 0 if Landlock is absent. */
int landlock_query_abi(void);
/* Returns a new ruleset's descriptor. */
int landlock_create(uint64_t handled_rights, uint64_t scopes);
/* EBADFD means that `fd` is a pipe or a socket, which Landlock never restricts. */
int landlock_allow(int ruleset, int fd, uint64_t rights);
/* Restricts the calling thread and its future children. Needs no_new_privs or CAP_SYS_ADMIN. */
int landlock_enforce(int ruleset);
