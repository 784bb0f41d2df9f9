/* What the command may not do. */
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "seccomp/generate/rules.h"

#define NETWORK_FAMILIES (MEMBER(AF_INET) | MEMBER(AF_INET6) | MEMBER(AF_NETLINK))
#define NEW_PRIVILEGES (CLONE_NEWUSER | CLONE_NEWNS)

enum { SOCKET_TYPE_BITS = 0xf };

/*
 * The socketcall of 32-bit x86 keeps its arguments in memory, where no filter can see them. So a
 * rule for socket or socketpair refuses that operation of socketcall whole; the others pass.
 */
static const struct rule sockets[] = {
    {"socket", REFUSE, UNLESS_IN(0, NETWORK_FAMILIES)},
    {"socketpair", REFUSE, UNLESS_IN(0, MEMBER(AF_UNIX))},
    /* One end of a datagram pair can be aimed at a named socket. A raw pair is a datagram pair. */
    {"socketpair", REFUSE, IF_MASKED(1, SOCKET_TYPE_BITS, SOCK_DGRAM)},
    {"socketpair", REFUSE, IF_MASKED(1, SOCKET_TYPE_BITS, SOCK_RAW)},
    /* A ring makes sockets with no system call. */
    {"io_uring_setup", REFUSE, ALWAYS},
    {"io_uring_enter", REFUSE, ALWAYS},
    {"io_uring_register", REFUSE, ALWAYS},
};

static const struct rule sockets_with_unix[] = {
    {"socket", REFUSE, UNLESS_IN(0, NETWORK_FAMILIES | MEMBER(AF_UNIX))},
    {"socketpair", REFUSE, UNLESS_IN(0, MEMBER(AF_UNIX))},
    {"io_uring_setup", REFUSE, ALWAYS},
    {"io_uring_enter", REFUSE, ALWAYS},
    {"io_uring_register", REFUSE, ALWAYS},
};

static const struct rule namespaces[] = {
    {"unshare", REFUSE, IF_ANY_BIT(0, NEW_PRIVILEGES)},
    {"clone", REFUSE, IF_ANY_BIT(0, NEW_PRIVILEGES)},
    /* Its flags are in memory. This answer makes libc fall back to clone. */
    {"clone3", PRETEND_ABSENT, ALWAYS},
    {"setns", REFUSE, ALWAYS},

    {"mount", REFUSE, ALWAYS},
    {"umount", REFUSE, ALWAYS},
    {"umount2", REFUSE, ALWAYS},
    {"pivot_root", REFUSE, ALWAYS},
    {"open_tree", REFUSE, ALWAYS},
    {"open_tree_attr", REFUSE, ALWAYS},
    {"move_mount", REFUSE, ALWAYS},
    {"fsopen", REFUSE, ALWAYS},
    {"fsconfig", REFUSE, ALWAYS},
    {"fsmount", REFUSE, ALWAYS},
    {"fspick", REFUSE, ALWAYS},
    {"mount_setattr", REFUSE, ALWAYS},

    /* The caller's session keyring is inherited, whatever the namespace. */
    {"add_key", REFUSE, ALWAYS},
    {"request_key", REFUSE, ALWAYS},
    {"keyctl", REFUSE, ALWAYS},

    /* Both type into the caller's terminal. */
    {"ioctl", REFUSE, IF_IS(1, TIOCSTI)},
    {"ioctl", REFUSE, IF_IS(1, TIOCLINUX)},
};

/* A group whose leader is outside has no number inside, so 0 is the only way to name it. */
static const struct rule shared_group[] = {
    {"kill", REFUSE, IF_IS(0, 0)},
};

const struct table sockets_table = {sockets, COUNT_OF(sockets), .otherwise = ALLOW};
const struct table sockets_with_unix_table = {sockets_with_unix, COUNT_OF(sockets_with_unix),
                                              .otherwise = ALLOW};
const struct table namespaces_table = {namespaces, COUNT_OF(namespaces), .otherwise = ALLOW};
const struct table shared_group_table = {shared_group, COUNT_OF(shared_group), .otherwise = ALLOW};
