/*
 * With no namespaces, the command may make only these calls. Any other gets ENOSYS, so a call that
 * a later kernel adds cannot bypass the broker. The other filters still refuse or trap some of
 * them.
 *
 * These are left out on purpose: the mq_ calls, whose queues Landlock does not see; ipc, which
 * keeps its arguments in memory; and setxattrat, removexattrat and file_setattr, which have older
 * forms.
 */
#include "seccomp/generate/rules.h"

const char known_calls[] =
    /* Descriptors */
    "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek _llseek close "
    "close_range dup dup2 dup3 fcntl fcntl64 ioctl flock pipe pipe2 sendfile sendfile64 splice tee "
    "vmsplice copy_file_range fallocate ftruncate ftruncate64 fadvise64 fadvise64_64 readahead "
    "fsync fdatasync sync syncfs sync_file_range cachestat eventfd eventfd2 memfd_create "
    "memfd_secret io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents "
    "io_pgetevents_time64 "
    /* Waiting */
    "poll ppoll ppoll_time64 select _newselect pselect6 pselect6_time64 epoll_create epoll_create1 "
    "epoll_ctl epoll_wait epoll_pwait epoll_pwait2 futex futex_time64 futex_waitv futex_wake "
    "futex_wait futex_requeue inotify_init inotify_init1 inotify_add_watch inotify_rm_watch "
    "fanotify_mark "
    /* Looking at files */
    "stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 statx statfs statfs64 fstatfs "
    "fstatfs64 access faccessat faccessat2 readlink readlinkat getdents getdents64 getcwd chdir "
    "fchdir chroot umask getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr "
    "name_to_handle_at "
    /* Calls on files that Landlock or the broker judges */
    "open openat creat truncate truncate64 mkdir mkdirat mknod mknodat symlink symlinkat link "
    "linkat unlink unlinkat rmdir rename renameat renameat2 execve execveat chmod fchmod fchmodat "
    "fchmodat2 chown chown32 lchown lchown32 fchown fchown32 fchownat utime utimes futimesat "
    "utimensat utimensat_time64 setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr "
    /* Memory */
    "brk mmap mmap2 munmap mremap mprotect madvise mincore msync mlock mlock2 mlockall munlock "
    "munlockall mseal membarrier remap_file_pages pkey_alloc pkey_free pkey_mprotect mbind "
    "get_mempolicy set_mempolicy set_mempolicy_home_node map_shadow_stack "
    /* Processes */
    "clone fork vfork unshare exit exit_group wait4 waitid waitpid getpid getppid gettid getpgid "
    "getpgrp setpgid getsid setsid prctl arch_prctl personality seccomp set_tid_address rseq "
    "set_robust_list get_robust_list set_thread_area get_thread_area modify_ldt pidfd_open ptrace "
    "landlock_restrict_self process_vm_readv process_vm_writev kcmp getrlimit ugetrlimit setrlimit "
    "prlimit64 getrusage times nice getpriority setpriority ioprio_get ioprio_set getcpu "
    "sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam "
    "sched_setparam sched_getscheduler sched_setscheduler sched_get_priority_max "
    "sched_get_priority_min sched_rr_get_interval sched_rr_get_interval_time64 "
    /* Credentials */
    "capget capset getuid getuid32 geteuid geteuid32 getgid getgid32 getegid getegid32 getresuid "
    "getresuid32 getresgid getresgid32 getgroups getgroups32 setuid setuid32 setgid setgid32 "
    "setreuid setreuid32 setregid setregid32 setresuid setresuid32 setresgid setresgid32 setfsuid "
    "setfsuid32 setfsgid setfsgid32 setgroups setgroups32 "
    /* Signals */
    "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal rt_sigaction "
    "rt_sigprocmask rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigtimedwait_time64 "
    "rt_sigreturn signal sigaction sigprocmask sigpending sigsuspend sigreturn sigaltstack "
    "signalfd signalfd4 pause restart_syscall "
    /* Time, and facts about the machine */
    "time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 nanosleep "
    "clock_nanosleep clock_nanosleep_time64 alarm getitimer setitimer timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_gettime64 timer_settime timer_settime64 timerfd_create "
    "timerfd_gettime timerfd_gettime64 timerfd_settime timerfd_settime64 adjtimex clock_adjtime "
    "clock_adjtime64 uname sysinfo getrandom "
    /* Sockets */
    "socket socketpair socketcall bind connect listen accept accept4 shutdown getsockname "
    "getpeername getsockopt setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg "
    "recvmmsg_time64 "
    /* System V IPC */
    "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl";
