#include "base/base.h"

#include <fcntl.h>
#include <linux/stat.h> /* not sys/stat.h: the statx of musl 1.2.5 has no mount id */
#include <sys/syscall.h>
#include <unistd.h>

#ifndef AT_STATX_DONT_SYNC
#define AT_STATX_DONT_SYNC 0x4000
#endif

static int change(int mount, struct mount_attr attributes, int at_flags)
{
    return (int)syscall(SYS_mount_setattr, mount, "", AT_EMPTY_PATH | at_flags, &attributes,
                        sizeof attributes);
}

int mount_copy(int directory, const char *name, unsigned attributes)
{
    int flags = OPEN_TREE_CLONE | O_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
    SCOPED_FD mount = (int)syscall(SYS_open_tree, directory, name, flags);
    if (mount < 0 || (attributes &&
                      change(mount, (struct mount_attr){.attr_set = attributes}, AT_RECURSIVE) < 0))
        return -1;
    return take_fd(&mount);
}

int mount_copy_path(int root, const char *path, unsigned attributes)
{
    SCOPED_FD source = open_real_within(root, path);
    return source < 0 ? -1 : mount_copy(source, "", attributes);
}

int mount_new(const char *type, const char *const *options, unsigned attributes)
{
    SCOPED_FD context = (int)syscall(SYS_fsopen, type, FSOPEN_CLOEXEC);
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "source", type, 0) < 0)
        return -1;
    for (; options && *options; options += 2) {
        const char *value = *options[1] ? options[1] : NULL;
        int command = value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG;
        if (syscall(SYS_fsconfig, context, command, options[0], value, 0) < 0)
            return -1;
    }
    if (syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, attributes);
}

int mount_new_devpts(void)
{
    static const char *const options[] = {"ptmxmode", "0666", "mode", "0620", NULL};
    return mount_new("devpts", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
}

int mount_attach(int mount, int directory, const char *name)
{
    return (int)syscall(SYS_move_mount, mount, "", directory, name,
                        MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

int mount_is_at(int mount, int directory, const char *name)
{
    struct statx top, found;
    const unsigned wanted = STATX_INO | STATX_MNT_ID;
    if (syscall(SYS_statx, mount, "", AT_EMPTY_PATH, wanted, &top) < 0 ||
        syscall(SYS_statx, directory, name, AT_EMPTY_PATH, wanted, &found) < 0)
        return -1;
    return found.stx_mnt_id == top.stx_mnt_id && found.stx_ino == top.stx_ino;
}

int mount_is_top(int fd)
{
    struct statx status;
    if (syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
        return -1;
    return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

int mount_restrict(int mount, unsigned attributes)
{
    return change(mount, (struct mount_attr){.attr_set = attributes}, 0);
}

int mount_make_writable(int mount)
{
    return change(mount, (struct mount_attr){.attr_clr = MOUNT_ATTR_RDONLY}, 0);
}

int mount_set_propagation(int mount, enum propagation propagation, int at_flags)
{
    return change(mount, (struct mount_attr){.propagation = propagation}, at_flags);
}
