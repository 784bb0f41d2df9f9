/* The kernel's mount API, by descriptor. Failure is -1 and errno. */
#pragma once

#include <linux/mount.h>

enum {
    MOUNT_INERT = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    MOUNT_FROZEN = MOUNT_INERT | MOUNT_ATTR_RDONLY,
};

/* An O_PATH descriptor of `path` within `root`. Follows no link; a final one is opened itself. */
int open_within(int root, const char *path);
/* The same for the folder that holds `path`. */
int open_parent_within(int root, const char *path);
/* The same within this process's own root. */
int open_parent(const char *path);

/* These three make a mount that is attached nowhere yet. `attributes` are MOUNT_ATTR_... */
int mount_copy(int folder, const char *name, unsigned attributes);
/* Refuses a link anywhere in the path. */
int mount_copy_path(int root, const char *path, unsigned attributes);
/* `options` is name, value, name, value ... and NULL. A flag's value is "". */
int mount_new(const char *type, const char *const *options, unsigned attributes);

int mount_attach(int mount, int folder, const char *name);
/* 1 if the name leads to the very top of `mount`, and 0 if to anywhere else. */
int mount_is_at(int mount, int folder, const char *name);
/* 1 if the descriptor is of the top of any mount. */
int mount_is_top(int fd);
/* These two change one mount, not those beneath it. */
int mount_restrict(int mount, unsigned attributes);
int mount_thaw(int mount);

enum propagation {
    PROPAGATION_UNBINDABLE = 1 << 17,
    PROPAGATION_PRIVATE = 1 << 18,
    PROPAGATION_SLAVE = 1 << 19,
};
int mount_set_propagation(int mount, enum propagation propagation, int at_flags);

#ifndef AT_RECURSIVE
#define AT_RECURSIVE 0x8000
#endif
