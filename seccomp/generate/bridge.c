/*
 * All that the bridge process and nsbox-tls may do. The bridge runs no program and opens no file
 * for writing. nsbox-tls opens nothing at all, and uses only the descriptors that it is given.
 */
#include <fcntl.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "seccomp/file_calls.h"
#include "seccomp/generate/rules.h"

/* What any program with threads needs. */
/* clang-format off */
#define RUNTIME_RULES \
    /* Memory, but no new code */ \
    {"brk", ALLOW, ALWAYS}, \
    {"mmap", ALLOW, IF_MASKED(2, PROT_EXEC, 0)}, \
    {"mremap", ALLOW, ALWAYS}, \
    {"munmap", ALLOW, ALWAYS}, \
    {"mprotect", ALLOW, IF_MASKED(2, PROT_EXEC, 0)}, \
    {"madvise", ALLOW, ALWAYS}, \
    /* Threads, and no other kind of process */ \
    {"futex", ALLOW, ALWAYS}, \
    {"set_robust_list", ALLOW, ALWAYS}, \
    {"rseq", ALLOW, ALWAYS}, \
    {"sched_getaffinity", ALLOW, ALWAYS}, \
    {"getpid", ALLOW, ALWAYS}, \
    {"gettid", ALLOW, ALWAYS}, \
    {"exit", ALLOW, ALWAYS}, \
    {"exit_group", ALLOW, ALWAYS}, \
    {"clone", ALLOW, IF_ANY_BIT(0, CLONE_THREAD)}, \
    {"clone3", PRETEND_ABSENT, ALWAYS}, \
    /* Signals and time */ \
    {"rt_sigprocmask", ALLOW, ALWAYS}, \
    {"restart_syscall", ALLOW, ALWAYS}, \
    {"clock_gettime", ALLOW, ALWAYS}, \
    {"gettimeofday", ALLOW, ALWAYS}
/* clang-format on */

static const struct rule bridge[] = {
    RUNTIME_RULES,

    /* Waiting */
    {"epoll_ctl", ALLOW, ALWAYS},
    {"epoll_wait", ALLOW, ALWAYS},
    {"epoll_pwait", ALLOW, ALWAYS},
    {"poll", ALLOW, ALWAYS},
    {"ppoll", ALLOW, ALWAYS},

    /* Descriptors */
    {"read", ALLOW, ALWAYS},
    {"readv", ALLOW, ALWAYS},
    {"pread64", ALLOW, ALWAYS},
    {"write", ALLOW, ALWAYS},
    {"splice", ALLOW, ALWAYS},
    {"pipe2", ALLOW, ALWAYS},
    {"fcntl", ALLOW, IF_IS(1, F_SETFD)}, /* not F_SETOWN, with which one can send signals */
    {"fcntl", ALLOW, IF_IS(1, F_SETPIPE_SZ)},
    {"close", ALLOW, ALWAYS},

    /* Sockets */
    {"bind", ALLOW, ALWAYS},
    {"listen", ALLOW, ALWAYS},
    {"accept4", ALLOW, ALWAYS},
    {"connect", ALLOW, ALWAYS},
    {"shutdown", ALLOW, ALWAYS},
    {"getsockname", ALLOW, ALWAYS},
    {"setsockopt", ALLOW, ALWAYS},
    {"sendto", ALLOW, ALWAYS},
    {"sendmsg", ALLOW, ALWAYS},
    {"sendmmsg", ALLOW, ALWAYS},
    {"recvfrom", ALLOW, ALWAYS},
    {"recvmsg", ALLOW, ALWAYS},
    {"ioctl", ALLOW, IF_IS(1, SIOCOUTQNSD)}, /* to see that an upload still moves */
    {"socketpair", ALLOW, IF_MASKED(1, 0xf, SOCK_SEQPACKET)}, /* a channel to nsbox-tls */
    {"socket", ALLOW, IF_IS(0, AF_INET)},
    {"socket", ALLOW, IF_IS(0, AF_INET6)},
    {"socket", ALLOW, IF_IS(0, AF_UNIX)},
    {"socket", ALLOW, IF_IS(0, AF_NETLINK)},

    /* What libc does to look a name up */
    {"ioctl", ALLOW, IF_IS(1, FIONREAD)},
    {"ioctl", ALLOW, IF_IS(1, SIOCGIFINDEX)}, /* for a name server with a %zone */
    {"writev", ALLOW, ALWAYS},                /* for a long answer, over TCP */
    {"stat", ALLOW, ALWAYS},
    {"fstat", ALLOW, ALWAYS},
    {"newfstatat", ALLOW, ALWAYS},
    {"lseek", ALLOW, ALWAYS},
    {"uname", ALLOW, ALWAYS},
    {"getrandom", ALLOW, ALWAYS},
    {"open", ALLOW, IF_MASKED(1, OPEN_WRITE_FLAGS, 0)},
    {"openat", ALLOW, IF_MASKED(2, OPEN_WRITE_FLAGS, 0)},
};

const struct table bridge_table = {bridge, COUNT_OF(bridge), .otherwise = REFUSE,
                                   .main_abi_only = true};

static const struct rule tls[] = {
    RUNTIME_RULES,
    {"rt_sigaction", ALLOW, ALWAYS}, /* glibc calls it before its first thread. */
    {"time", ALLOW, ALWAYS},
    {"getrandom", ALLOW, ALWAYS},
    {"poll", ALLOW, ALWAYS},
    {"ppoll", ALLOW, ALWAYS},
    {"read", ALLOW, ALWAYS},
    {"write", ALLOW, ALWAYS},
    {"close", ALLOW, ALWAYS},
    {"recvfrom", ALLOW, ALWAYS},
    {"recvmsg", ALLOW, ALWAYS},
    {"sendmsg", ALLOW, IF_MASKED(2, MSG_FASTOPEN, 0)}, /* That flag would connect. */
    {"shutdown", ALLOW, ALWAYS},
    {"setsockopt", ALLOW, IF_IS(2, SO_LINGER)},
};

const struct table tls_table = {tls, COUNT_OF(tls), .otherwise = REFUSE, .main_abi_only = true};
