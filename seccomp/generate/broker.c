/* All that the broker may do. It runs no program, makes no socket, and changes no other process. */
#include <sched.h>
#include <sys/mman.h>

#include "seccomp/generate/rules.h"

enum { SECCOMP_REQUESTS = '!' };

static const struct rule broker[] = {
    /* Memory, but no new code */
    {"mmap", ALLOW, IF_MASKED(2, PROT_EXEC, 0)},
    {"mprotect", ALLOW, IF_MASKED(2, PROT_EXEC, 0)},
    {"brk", ALLOW, ALWAYS},
    {"mremap", ALLOW, ALWAYS},
    {"munmap", ALLOW, ALWAYS},
    {"madvise", ALLOW, ALWAYS},

    /* Threads, and no other kind of process */
    {"clone", ALLOW, IF_ANY_BIT(0, CLONE_THREAD)},
    {"clone3", PRETEND_ABSENT, ALWAYS},
    {"futex", ALLOW, ALWAYS},
    {"set_robust_list", ALLOW, ALWAYS},
    {"rseq", ALLOW, ALWAYS},
    {"sched_getaffinity", ALLOW, ALWAYS},
    {"getpid", ALLOW, ALWAYS},
    {"gettid", ALLOW, ALWAYS},
    {"exit", ALLOW, ALWAYS},
    {"exit_group", ALLOW, ALWAYS},
    {"tkill", ALLOW, ALWAYS},
    {"tgkill", ALLOW, ALWAYS},
    {"rt_sigaction", ALLOW, ALWAYS},
    {"rt_sigprocmask", ALLOW, ALWAYS},
    {"rt_sigreturn", ALLOW, ALWAYS},
    {"restart_syscall", ALLOW, ALWAYS},
    {"clock_gettime", ALLOW, ALWAYS},
    {"poll", ALLOW, ALWAYS},
    {"ppoll", ALLOW, ALWAYS},
    {"getrandom", ALLOW, ALWAYS},

    /* The task that has made a call */
    {"ioctl", ALLOW, IF_REQUEST_TYPE(SECCOMP_REQUESTS)},
    {"prlimit64", ALLOW, IF_IS(2, 0)},
    {"process_vm_readv", ALLOW, ALWAYS},
    {"pidfd_open", ALLOW, ALWAYS},
    {"pidfd_getfd", ALLOW, ALWAYS},
    {"capget", ALLOW, ALWAYS},
    {"capset", ALLOW, ALWAYS},
    {"geteuid", ALLOW, ALWAYS},
    {"getsid", ALLOW, ALWAYS},

    /* Files */
    {"ioctl", ALLOW, IF_REQUEST('f', 1)}, /* FS_IOC_GETFLAGS */
    {"open", ALLOW, ALWAYS},
    {"openat", ALLOW, ALWAYS},
    {"openat2", ALLOW, ALWAYS},
    {"close", ALLOW, ALWAYS},
    {"fcntl", ALLOW, ALWAYS},
    {"read", ALLOW, ALWAYS},
    {"pread64", ALLOW, ALWAYS},
    {"write", ALLOW, ALWAYS},
    {"lseek", ALLOW, ALWAYS},
    {"getdents64", ALLOW, ALWAYS},
    {"flock", ALLOW, ALWAYS},
    {"memfd_create", ALLOW, ALWAYS},
    {"statx", ALLOW, ALWAYS},
    {"fstat", ALLOW, ALWAYS},
    {"newfstatat", ALLOW, ALWAYS},
    {"fstatfs", ALLOW, ALWAYS},
    {"readlinkat", ALLOW, ALWAYS},
    {"access", ALLOW, ALWAYS},
    {"faccessat", ALLOW, ALWAYS},
    {"faccessat2", ALLOW, ALWAYS},
    {"umask", ALLOW, ALWAYS},
    {"fchdir", ALLOW, ALWAYS},
    {"ftruncate", ALLOW, ALWAYS},
    {"fchmod", ALLOW, ALWAYS},
    {"utimensat", ALLOW, ALWAYS},
    {"mkdirat", ALLOW, ALWAYS},
    {"mknodat", ALLOW, ALWAYS},
    {"symlinkat", ALLOW, ALWAYS},
    {"linkat", ALLOW, ALWAYS},
    {"unlinkat", ALLOW, ALWAYS},
    {"renameat2", ALLOW, ALWAYS},
    {"bind", ALLOW, ALWAYS},
    {"sendmsg", ALLOW, ALWAYS},
};

/* With no namespaces it does these too. See attributes.c, neighbours.c and private.c. */
static const struct rule landlock_broker[] = {
    {"fchmodat", ALLOW, ALWAYS},
    {"fchownat", ALLOW, ALWAYS},
    {"setxattr", ALLOW, ALWAYS},
    {"removexattr", ALLOW, ALWAYS},
    {"ioctl", ALLOW, IF_REQUEST('f', 2)},    /* FS_IOC_SETFLAGS */
    {"ioctl", ALLOW, IF_REQUEST('X', 32)},   /* FS_IOC_FSSETXATTR */
    {"ioctl", ALLOW, IF_REQUEST('T', 0x30)}, /* TIOCGPTN */
    {"ioctl", ALLOW, IF_REQUEST('T', 0x0f)}, /* TIOCGPGRP */
    {"ioctl", ALLOW, IF_REQUEST('T', 0x10)}, /* TIOCSPGRP */
    {"ioctl", ALLOW, IF_REQUEST('T', 0x32)}, /* TIOCGDEV */
    {"getpriority", ALLOW, ALWAYS},
    {"getppid", ALLOW, ALWAYS},
    {"getpgid", ALLOW, ALWAYS},
    {"pidfd_send_signal", ALLOW, ALWAYS},
    {"kill", ALLOW, ALWAYS},
    {"wait4", ALLOW, ALWAYS},
    {"shmget", ALLOW, ALWAYS},
    {"shmctl", ALLOW, ALWAYS},
    {"semget", ALLOW, ALWAYS},
    {"semctl", ALLOW, ALWAYS},
    {"msgget", ALLOW, ALWAYS},
    {"msgctl", ALLOW, ALWAYS},

    /* See sockets.c. */
    {"socket", ALLOW, ALWAYS},
    {"socketpair", ALLOW, ALWAYS},
    {"connect", ALLOW, ALWAYS},
    {"listen", ALLOW, ALWAYS},
    {"accept4", ALLOW, ALWAYS},
    {"getsockname", ALLOW, ALWAYS},
    {"getsockopt", ALLOW, ALWAYS},
    {"setsockopt", ALLOW, ALWAYS},
    {"recvmsg", ALLOW, ALWAYS},
    {"epoll_ctl", ALLOW, ALWAYS},
    {"epoll_wait", ALLOW, ALWAYS},
    {"epoll_pwait", ALLOW, ALWAYS},
};

const struct table broker_table = {broker, COUNT_OF(broker), .otherwise = REFUSE,
                                   .main_abi_only = true};
const struct table landlock_broker_table = {landlock_broker, COUNT_OF(landlock_broker),
                                            .otherwise = REFUSE, .main_abi_only = true,
                                            .base = &broker_table};
