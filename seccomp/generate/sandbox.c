/*
 * The system calls that the sandboxed command may not make. These are deny lists: a call that no
 * rule matches is allowed, and a call in an unknown ABI, such as x32, kills the process.
 */
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "seccomp/generate/rules.h"

#define NETWORK_FAMILIES (MEMBER(AF_INET) | MEMBER(AF_INET6) | MEMBER(AF_NETLINK))

enum { SOCKET_TYPE_BITS = 0xf };
/* The types of ioctl requests. Not all of their headers come with the kernel's. */
enum { BTRFS = 0x94, BCACHEFS = 0xbc, XFS = 'X', FSCRYPT = 'f' };

/*
 * The socketcall of 32-bit x86 keeps its arguments in memory, where no filter can see them. So a
 * rule for socket or socketpair refuses that operation of socketcall whole; the others pass.
 */
static const struct rule sockets[] = {
    /* A table has either this rule or the last one. With that, the broker answers for AF_UNIX. */
    {"socket", REFUSE, UNLESS_IN(0, NETWORK_FAMILIES)},
    {"socketpair", REFUSE, UNLESS_IN(0, MEMBER(AF_UNIX))},
    /* sendto(2) on a datagram pair can reach a named socket. SOCK_RAW makes such a pair too. */
    {"socketpair", REFUSE, IF_MASKED(1, SOCKET_TYPE_BITS, SOCK_DGRAM)},
    {"socketpair", REFUSE, IF_MASKED(1, SOCKET_TYPE_BITS, SOCK_RAW)},
    /* IORING_OP_SOCKET creates a socket without a system call that a filter could see. */
    {"io_uring_setup", REFUSE, ALWAYS},
    {"io_uring_enter", REFUSE, ALWAYS},
    {"io_uring_register", REFUSE, ALWAYS},
    {"socket", REFUSE, UNLESS_IN(0, NETWORK_FAMILIES | MEMBER(AF_UNIX))},
};

static const struct rule sockets_with_unix[] = {
    {"socket", REFUSE, UNLESS_IN(0, NETWORK_FAMILIES | MEMBER(AF_UNIX))},
    {"socketpair", REFUSE, UNLESS_IN(0, MEMBER(AF_UNIX))},
    {"io_uring_setup", REFUSE, ALWAYS},
    {"io_uring_enter", REFUSE, ALWAYS},
    {"io_uring_register", REFUSE, ALWAYS},
};

/*
 * allow_nested_user_namespaces skips the first two rules. The capabilities that a new user
 * namespace gives do not extend to the sandbox's mounts, and every mount call stays refused.
 */
enum { USER_NAMESPACE_RULES = 2 };

static const struct rule namespaces[] = {
    {"unshare", REFUSE, IF_ANY_BIT(0, CLONE_NEWUSER)},
    {"clone", REFUSE, IF_ANY_BIT(0, CLONE_NEWUSER)},

    {"unshare", REFUSE, IF_ANY_BIT(0, CLONE_NEWNS)},
    {"clone", REFUSE, IF_ANY_BIT(0, CLONE_NEWNS)},
    /* A filter cannot read clone3's flags, which are in memory. On ENOSYS, libc uses clone. */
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
    /* Any descriptor on a file system reaches its keyring, and can lock the user's directories. */
    {"ioctl", REFUSE, IF_REQUEST(FSCRYPT, 23)}, /* FS_IOC_ADD_ENCRYPTION_KEY */
    {"ioctl", REFUSE, IF_REQUEST(FSCRYPT, 24)}, /* FS_IOC_REMOVE_ENCRYPTION_KEY */

    /* Both can type into the caller's terminal (CVE-2017-5226 and CVE-2023-28100). */
    {"ioctl", REFUSE, IF_IS(1, TIOCSTI)},
    {"ioctl", REFUSE, IF_IS(1, TIOCLINUX)},

    /*
     * A mask is a mount, so whatever reaches files by subvolume, inode or handle bypasses it.
     * The owner of a btrfs subvolume needs no capability to take a snapshot, which has no masks.
     */
    {"open_by_handle_at", REFUSE, ALWAYS},
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 1)},  /* SNAP_CREATE */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 15)}, /* SNAP_DESTROY */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 17)}, /* TREE_SEARCH and TREE_SEARCH_V2 */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 18)}, /* INO_LOOKUP */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 23)}, /* SNAP_CREATE_V2 */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 26)}, /* SUBVOL_SETFLAGS */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 35)}, /* INO_PATHS */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 36)}, /* LOGICAL_INO */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 37)}, /* SET_RECEIVED_SUBVOL */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 38)}, /* SEND */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 59)}, /* LOGICAL_INO_V2 */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 61)}, /* GET_SUBVOL_ROOTREF */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 62)}, /* INO_LOOKUP_USER */
    {"ioctl", REFUSE, IF_REQUEST(BTRFS, 63)}, /* SNAP_DESTROY_V2 */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 62)},   /* GETPARENTS */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 63)},   /* GETPARENTS_BY_HANDLE */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 101)},  /* FSBULKSTAT */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 102)},  /* FSBULKSTAT_SINGLE */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 103)},  /* FSINUMBERS */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 107)},  /* OPEN_BY_HANDLE */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 108)},  /* READLINK_BY_HANDLE */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 122)},  /* ATTRLIST_BY_HANDLE */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 123)},  /* ATTRMULTI_BY_HANDLE */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 127)},  /* BULKSTAT */
    {"ioctl", REFUSE, IF_REQUEST(XFS, 128)},  /* INUMBERS */
    /* bcachefs has one request for subvolumes and snapshots, and none for ordinary programs. */
    {"ioctl", REFUSE, IF_REQUEST_TYPE(BCACHEFS)},
};

/*
 * Docker's default profile refuses these too. No guarantee depends on them: refusing them only
 * leaves less of the kernel to attack. Of the others that Docker refuses, kcmp, personality and the
 * NUMA policy calls have ordinary users, and the rest are gone from the kernel or only serve old
 * libcs.
 */
/* clang-format off */
static const char *const optional_calls[] = {
    /* These can work without a capability. */
    "bpf", "perf_event_open", "userfaultfd", "fanotify_init", "syslog", "quotactl", "quotactl_fd",
    "pidfd_getfd", "process_madvise", "move_pages", "migrate_pages", "uselib", "ustat", "sysfs",
    /* These administer the machine. */
    "kexec_load", "kexec_file_load", "init_module", "finit_module", "delete_module", "reboot",
    "swapon", "swapoff", "acct", "settimeofday", "stime", "clock_settime", "clock_settime64",
    "sethostname", "setdomainname", "iopl", "ioperm", "vhangup",
};
/* clang-format on */

/* A process group led from outside the PID namespace has no id inside. Only kill(0) reaches it. */
static const struct rule shared_group[] = {
    {"kill", REFUSE, IF_IS(0, 0)},
};

const struct table sockets_table = {sockets, COUNT_OF(sockets) - 1, .otherwise = ALLOW};
const struct table sockets_with_trap_table = {sockets + 1, COUNT_OF(sockets) - 1,
                                              .otherwise = ALLOW};
const struct table sockets_with_unix_table = {sockets_with_unix, COUNT_OF(sockets_with_unix),
                                              .otherwise = ALLOW};
const struct table namespaces_table = {namespaces, COUNT_OF(namespaces), .otherwise = ALLOW,
                                       .optional_calls = optional_calls,
                                       .optional_count = COUNT_OF(optional_calls)};
const struct table nested_namespaces_table = {namespaces + USER_NAMESPACE_RULES,
                                              COUNT_OF(namespaces) - USER_NAMESPACE_RULES,
                                              .otherwise = ALLOW, .optional_calls = optional_calls,
                                              .optional_count = COUNT_OF(optional_calls)};
const struct table shared_group_table = {shared_group, COUNT_OF(shared_group), .otherwise = ALLOW};
