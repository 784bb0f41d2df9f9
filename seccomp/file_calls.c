#include "seccomp/file_calls.h"

#include "base/base.h"

#define NO_FOLLOW .implied_flags = AT_SYMLINK_NOFOLLOW
#define BY_DESCRIPTOR .target = {1, 0}, .implied_flags = AT_EMPTY_PATH
#define SETS(what) CALL_ATTRIBUTES, .attribute = ATTRIBUTE_##what

const struct file_call file_calls[] = {
    {"openat", CALL_OPEN, .target = {1, 2}, .flags = 3, .value = 4},
    {"open", CALL_OPEN, .target = {0, 1}, .flags = 2, .value = 3},
    {"creat", CALL_OPEN, .target = {0, 1}, .value = 2,
     .implied_flags = O_WRONLY | O_CREAT | O_TRUNC},
    {"openat2", CALL_OPEN_HOW, .target = {1, 2}, .flags = 3},
    {"truncate", CALL_TRUNCATE, .target = {0, 1}, .value = 2},
    {"truncate64", CALL_TRUNCATE, .target = {0, 1}, .value = 2},

    {"mkdirat", CALL_MKDIR, .target = {1, 2}, .value = 3},
    {"mkdir", CALL_MKDIR, .target = {0, 1}, .value = 2},
    {"mknodat", CALL_MKNOD, .target = {1, 2}, .value = 3},
    {"mknod", CALL_MKNOD, .target = {0, 1}, .value = 2},
    {"symlinkat", CALL_SYMLINK, .target = {2, 3}, .value = 1},
    {"symlink", CALL_SYMLINK, .target = {0, 2}, .value = 1},
    {"linkat", CALL_LINK, .source = {1, 2}, .target = {3, 4}, .flags = 5},
    {"link", CALL_LINK, .source = {0, 1}, .target = {0, 2}},
    {"bind", CALL_BIND, .target = {0, 2}, .value = 1},
    {"connect", CALL_CONNECT, .target = {0, 2}, .value = 1},
    {"socket", CALL_SOCKET, .value = 2},
    {"unshare", CALL_NAMESPACE, .flags = 1},
    {"clone", CALL_NAMESPACE, .flags = 1},

    {"unlinkat", CALL_UNLINK, .target = {1, 2}, .flags = 3},
    {"unlink", CALL_UNLINK, .target = {0, 1}},
    {"rmdir", CALL_UNLINK, .target = {0, 1}, .implied_flags = AT_REMOVEDIR},
    {"renameat2", CALL_RENAME, .source = {1, 2}, .target = {3, 4}, .flags = 5},
    {"renameat", CALL_RENAME, .source = {1, 2}, .target = {3, 4}},
    {"rename", CALL_RENAME, .source = {0, 1}, .target = {0, 2}},

    {"fchmodat2", SETS(MODE), .target = {1, 2}, .flags = 4},
    {"fchmodat", SETS(MODE), .target = {1, 2}},
    {"chmod", SETS(MODE), .target = {0, 1}},
    {"fchownat", SETS(OWNER), .target = {1, 2}, .flags = 5},
    {"chown", SETS(OWNER), .target = {0, 1}},
    {"chown32", SETS(OWNER), .target = {0, 1}},
    {"lchown", SETS(OWNER), .target = {0, 1}, NO_FOLLOW},
    {"lchown32", SETS(OWNER), .target = {0, 1}, NO_FOLLOW},
    {"utimensat", SETS(TIMESPEC), .target = {1, 2}, .flags = 4, .path_is_optional = true},
    {"utimensat_time64", SETS(TIMESPEC), .target = {1, 2}, .flags = 4, .path_is_optional = true},
    {"futimesat", SETS(TIMEVAL), .target = {1, 2}, .path_is_optional = true},
    {"utimes", SETS(TIMEVAL), .target = {0, 1}},
    {"utime", SETS(UTIMBUF), .target = {0, 1}},
    {"setxattrat", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 3},
    {"setxattr", SETS(XATTR), .target = {0, 1}},
    {"lsetxattr", SETS(XATTR), .target = {0, 1}, NO_FOLLOW},
    {"removexattrat", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 3},
    {"removexattr", SETS(NO_XATTR), .target = {0, 1}},
    {"lremovexattr", SETS(NO_XATTR), .target = {0, 1}, NO_FOLLOW},
    {"file_setattr", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 5},
    {"fchmod", SETS(MODE), BY_DESCRIPTOR},
    {"fchown", SETS(OWNER), BY_DESCRIPTOR},
    {"fchown32", SETS(OWNER), BY_DESCRIPTOR},
    {"fsetxattr", SETS(XATTR), BY_DESCRIPTOR},
    {"fremovexattr", SETS(NO_XATTR), BY_DESCRIPTOR},
    {"ioctl", SETS(IOCTL), BY_DESCRIPTOR},

    {"listen", CALL_LISTEN, .value = 1},
    {"setsockopt", CALL_SET_OPTION, .value = 3},
    {"sendto", CALL_SEND, .flags = 4},
    {"sendmsg", CALL_SEND, .flags = 3},
    {"sendmmsg", CALL_SEND, .flags = 4},

    {"execve", CALL_EXECUTE, .target = {0, 1}},
    {"execveat", CALL_EXECUTE, .target = {1, 2}, .flags = 5},

    {"kill", CALL_KILL, .value = 1},
    {"tkill", CALL_SIGNAL, .value = 1},
    {"tgkill", CALL_SIGNAL, .value = 1},
    {"rt_sigqueueinfo", CALL_SIGNAL, .value = 1},
    {"rt_tgsigqueueinfo", CALL_SIGNAL, .value = 1},
    {"fcntl", CALL_SET_OWNER, .value = 3},
    {"fcntl64", CALL_SET_OWNER, .value = 3},
    {"setpriority", CALL_PRIORITY, .value = 2},
    {"ioprio_set", CALL_PRIORITY, .value = 2},
    {"prlimit64", CALL_ON_PROCESS, .value = 1},
    {"sched_setaffinity", CALL_ON_PROCESS, .value = 1},
    {"sched_setattr", CALL_ON_PROCESS, .value = 1},
    {"sched_setparam", CALL_ON_PROCESS, .value = 1},
    {"sched_setscheduler", CALL_ON_PROCESS, .value = 1},
    {"setpgid", CALL_JOIN_GROUP, .value = 2},
    {"shmget", CALL_IPC, .value = 1},
    {"shmat", CALL_IPC, .value = 1},
    {"shmctl", CALL_IPC, .value = 1},
    {"semget", CALL_IPC, .value = 1},
    {"semop", CALL_IPC, .value = 1},
    {"semtimedop", CALL_IPC, .value = 1},
    {"semctl", CALL_IPC, .value = 1},
    {"msgget", CALL_IPC, .value = 1},
    {"msgsnd", CALL_IPC, .value = 1},
    {"msgrcv", CALL_IPC, .value = 1},
    {"msgctl", CALL_IPC, .value = 1},
};

bool is_socket_call(enum file_call_kind kind)
{
    return kind == CALL_SOCKET || kind == CALL_BIND || kind == CALL_CONNECT ||
           (kind >= CALL_LISTEN && kind <= CALL_SEND);
}

const size_t file_call_count = COUNT_OF(file_calls);
