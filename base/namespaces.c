/*
 * A new root is built on top of the old one, so it needs no directory on the host to stand on.
 * pivot_root(".", ".") then swaps the two, which leaves the old root stacked on the new one, where
 * umount2 can take it off. pivot_root(2) describes this use under NOTES.
 */
#include "base/base.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { UNMOUNT_DETACH = 2 }; /* MNT_DETACH; <sys/mount.h> clashes with the kernel's header. */

pid_t fork_into_namespaces(unsigned flags)
{
    struct clone_args arguments = {.flags = flags, .exit_signal = SIGCHLD};
    long pid = syscall(SYS_clone3, &arguments, sizeof arguments);
    /* Container runtimes refuse clone3, because a seccomp filter cannot read its flags. */
    if (pid < 0 && (errno == ENOSYS || errno == EPERM))
        pid = syscall(SYS_clone, (unsigned long)flags | SIGCHLD, NULL, NULL, NULL, NULL);
    return (pid_t)pid;
}

int open_proc_self(void)
{
    int self = open("/proc/self", O_PATH | O_CLOEXEC);
    if (self >= 0 || errno != ENOENT)
        return self;
    SCOPED_FD proc = mount_new("proc", NULL, MOUNT_NOSUID_NODEV);
    return proc < 0 ? -1 : openat(proc, "self", O_PATH | O_CLOEXEC);
}

int bring_up_loopback(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    SCOPED_FD fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return fd < 0 ? -1 : ioctl(fd, SIOCSIFFLAGS, &request);
}

static int set_root_propagation(enum propagation propagation)
{
    SCOPED_FD root = open("/", O_PATH | O_CLOEXEC);
    return root < 0 ? -1 : mount_set_propagation(root, propagation, AT_RECURSIVE);
}

int root_make_private(void)
{
    return set_root_propagation(PROPAGATION_PRIVATE);
}

int root_make_slave(void)
{
    return set_root_propagation(PROPAGATION_SLAVE);
}

int root_attach(int mount, bool is_first)
{
    if (mount_attach(mount, AT_FDCWD, "/") < 0)
        return -1;
    return is_first ? mount_set_propagation(mount, PROPAGATION_UNBINDABLE, 0) : 0;
}

/* Each umount2 takes off only the topmost old root. ".." leads to it as long as one is left. */
static int detach_old_roots(int root)
{
    for (;;) {
        if (syscall(SYS_umount2, ".", UNMOUNT_DETACH) < 0)
            return -1;
        int is_uncovered = mount_is_at(root, root, "..");
        if (is_uncovered)
            return is_uncovered < 0 ? -1 : 0;
    }
}

int root_enter(int mount, bool is_first)
{
    if (is_first && mount_set_propagation(mount, PROPAGATION_PRIVATE, 0) < 0)
        return -1;
    if (fchdir(mount) < 0)
        return -1;
    if (syscall(SYS_pivot_root, ".", ".") == 0)
        return detach_old_roots(mount);
    /*
     * An initramfs and Docker refuse pivot_root. The new root already covers the old one, so even
     * a process that left the chroot by ".." would land in it again.
     */
    return chroot(".");
}

int ids_write_maps(int process, const char *uid_map, const char *gid_map, struct error *error)
{
    if (write_file(process, "uid_map", uid_map) < 0)
        return fail_errno(error, "cannot write the user namespace's uid_map");
    if (write_file(process, "setgroups", "deny") < 0 || write_file(process, "gid_map", gid_map) < 0)
        return fail_errno(error, "cannot write the user namespace's gid_map");
    return 0;
}

int ids_map_one(int process, struct ids inside, struct ids outside, struct error *error)
{
    char uid_map[32], gid_map[32];
    (void)snprintf(uid_map, sizeof uid_map, "%u %u 1\n", inside.uid, outside.uid);
    (void)snprintf(gid_map, sizeof gid_map, "%u %u 1\n", inside.gid, outside.gid);
    return ids_write_maps(process, uid_map, gid_map, error);
}
