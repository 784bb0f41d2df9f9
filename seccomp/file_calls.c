#include "seccomp/file_calls.h"

#include "base/base.h"

#define NO_FOLLOW .implied_flags = AT_SYMLINK_NOFOLLOW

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

    {"unlinkat", CALL_UNLINK, .target = {1, 2}, .flags = 3},
    {"unlink", CALL_UNLINK, .target = {0, 1}},
    {"rmdir", CALL_UNLINK, .target = {0, 1}, .implied_flags = AT_REMOVEDIR},
    {"renameat2", CALL_RENAME, .source = {1, 2}, .target = {3, 4}, .flags = 5},
    {"renameat", CALL_RENAME, .source = {1, 2}, .target = {3, 4}},
    {"rename", CALL_RENAME, .source = {0, 1}, .target = {0, 2}},

    {"fchmodat2", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 4},
    {"fchmodat", CALL_ATTRIBUTES, .target = {1, 2}},
    {"chmod", CALL_ATTRIBUTES, .target = {0, 1}},
    {"fchownat", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 5},
    {"chown", CALL_ATTRIBUTES, .target = {0, 1}},
    {"chown32", CALL_ATTRIBUTES, .target = {0, 1}},
    {"lchown", CALL_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"lchown32", CALL_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"utimensat", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 4, .path_is_optional = true},
    {"utimensat_time64", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 4, .path_is_optional = true},
    {"futimesat", CALL_ATTRIBUTES, .target = {1, 2}},
    {"utimes", CALL_ATTRIBUTES, .target = {0, 1}},
    {"utime", CALL_ATTRIBUTES, .target = {0, 1}},
    {"setxattrat", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 3},
    {"setxattr", CALL_ATTRIBUTES, .target = {0, 1}},
    {"lsetxattr", CALL_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"removexattrat", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 3},
    {"removexattr", CALL_ATTRIBUTES, .target = {0, 1}},
    {"lremovexattr", CALL_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"file_setattr", CALL_ATTRIBUTES, .target = {1, 2}, .flags = 5},
};

const size_t file_call_count = COUNT_OF(file_calls);
