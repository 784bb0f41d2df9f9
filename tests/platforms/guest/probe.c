/* Prints the errno of some system calls. Each is harmless, and none gets EPERM from the kernel. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"

static const struct {
    const char *name;
    long number, first, second;
} calls[] = {
    {"inet", SYS_socket, AF_INET, SOCK_STREAM},
    {"unix", SYS_socket, AF_UNIX, SOCK_STREAM},
    {"unix-high-bits", SYS_socket, 1L << 32 | AF_UNIX, SOCK_STREAM},
    {"datagram-pair", SYS_socketpair, AF_UNIX, SOCK_DGRAM},
    {"io_uring", SYS_io_uring_setup, 0, 0},
    {"unshare", SYS_unshare, CLONE_NEWUSER | CLONE_PIDFD, 0},
    {"clone", SYS_clone, CLONE_NEWNS | CLONE_FS, 0},
    {"clone3", SYS_clone3, 0, 0},
    {"setns", SYS_setns, -1, 0},
    {"mount", SYS_mount, 0, 0},
    {"open_tree", SYS_open_tree, -1, 0},
    {"keyctl", SYS_keyctl, -1, 0},
    {"TIOCSTI", SYS_ioctl, -1, TIOCSTI},
};

int main(void)
{
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        long result = syscall(calls[i].number, calls[i].first, calls[i].second, 0, 0, 0);
        printf("%s %d\n", calls[i].name, result < 0 ? errno : 0);
    }
    return 0;
}
