/*
 * The kernel's descriptor-based mount API (open_tree, fsopen, move_mount, mount_setattr). A mount
 * is made detached, given its attributes, and only then attached, so it is never visible with
 * fewer restrictions than it should have. Failure is -1 and errno.
 */
#pragma once

#include <linux/mount.h>

#ifndef AT_RECURSIVE
#define AT_RECURSIVE 0x8000
#endif

enum {
    MOUNT_NOSUID_NODEV = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    MOUNT_RO_NOSUID_NODEV = MOUNT_ATTR_RDONLY | MOUNT_NOSUID_NODEV,
};

/* These return a detached mount. `attributes` is a set of MOUNT_ATTR_* flags. */

/* A recursive bind mount. A final symlink is not followed, but mounted itself. */
int mount_copy(int directory, const char *name, unsigned attributes);
/* The same for a path within `root`, which must have no symlink in it. */
int mount_copy_path(int root, const char *path, unsigned attributes);
/* `options` is name, value, name, value ... and NULL. A flag's value is "". */
int mount_new(const char *type, const char *const *options, unsigned attributes);
/* A private set of pseudo-terminals. */
int mount_new_devpts(void);

int mount_attach(int mount, int directory, const char *name);
/* 1 if the name leads to the root of `mount`, and 0 if it leads anywhere else. */
int mount_is_at(int mount, int directory, const char *name);
/* 1 if the descriptor is the root of any mount. */
int mount_is_top(int fd);
/* These two change one mount, not those beneath it. */
int mount_restrict(int mount, unsigned attributes);
int mount_make_writable(int mount);

/* MS_UNBINDABLE, MS_PRIVATE and MS_SLAVE; <sys/mount.h> clashes with the kernel's header. */
enum propagation {
    PROPAGATION_UNBINDABLE = 1 << 17,
    PROPAGATION_PRIVATE = 1 << 18,
    PROPAGATION_SLAVE = 1 << 19,
};
int mount_set_propagation(int mount, enum propagation propagation, int at_flags);
