#include "seccomp/write_calls.h"

#include "base/base.h"

#define NO_FOLLOW .implied_flags = AT_SYMLINK_NOFOLLOW

const struct write_call write_calls[] = {
    {"openat", WRITE_OPEN, .target = {1, 2}, .flags = 3},
    {"open", WRITE_OPEN, .target = {0, 1}, .flags = 2},
    {"creat", WRITE_OPEN, .target = {0, 1}, .implied_flags = O_WRONLY | O_CREAT | O_TRUNC},
    {"openat2", WRITE_OPEN_HOW, .target = {1, 2}, .flags = 3},
    {"truncate", WRITE_TRUNCATE, .target = {0, 1}},
    {"truncate64", WRITE_TRUNCATE, .target = {0, 1}},

    {"mkdirat", WRITE_MAKE_DIRECTORY, .target = {1, 2}},
    {"mkdir", WRITE_MAKE_DIRECTORY, .target = {0, 1}},
    {"mknodat", WRITE_MAKE_NODE, .target = {1, 2}},
    {"mknod", WRITE_MAKE_NODE, .target = {0, 1}},
    {"symlinkat", WRITE_MAKE_NODE, .target = {2, 3}},
    {"symlink", WRITE_MAKE_NODE, .target = {0, 2}},
    {"linkat", WRITE_LINK, .source = {1, 2}, .target = {3, 4}, .flags = 5},
    {"link", WRITE_LINK, .source = {0, 1}, .target = {0, 2}},

    {"unlinkat", WRITE_UNLINK, .target = {1, 2}, .flags = 3},
    {"unlink", WRITE_UNLINK, .target = {0, 1}},
    {"rmdir", WRITE_REMOVE_DIRECTORY, .target = {0, 1}},
    {"renameat2", WRITE_RENAME, .source = {1, 2}, .target = {3, 4}, .flags = 5},
    {"renameat", WRITE_RENAME, .source = {1, 2}, .target = {3, 4}},
    {"rename", WRITE_RENAME, .source = {0, 1}, .target = {0, 2}},

    {"fchmodat2", WRITE_ATTRIBUTES, .target = {1, 2}, .flags = 4},
    {"fchmodat", WRITE_ATTRIBUTES, .target = {1, 2}},
    {"chmod", WRITE_ATTRIBUTES, .target = {0, 1}},
    {"fchownat", WRITE_ATTRIBUTES, .target = {1, 2}, .flags = 5},
    {"chown", WRITE_ATTRIBUTES, .target = {0, 1}},
    {"chown32", WRITE_ATTRIBUTES, .target = {0, 1}},
    {"lchown", WRITE_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"lchown32", WRITE_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"utimensat", WRITE_ATTRIBUTES, .target = {1, 2}, .flags = 4, .path_is_optional = true},
    {"utimensat_time64", WRITE_ATTRIBUTES, .target = {1, 2}, .flags = 4, .path_is_optional = true},
    {"futimesat", WRITE_ATTRIBUTES, .target = {1, 2}},
    {"utimes", WRITE_ATTRIBUTES, .target = {0, 1}},
    {"utime", WRITE_ATTRIBUTES, .target = {0, 1}},
    {"setxattrat", WRITE_ATTRIBUTES, .target = {1, 2}, .flags = 3},
    {"setxattr", WRITE_ATTRIBUTES, .target = {0, 1}},
    {"lsetxattr", WRITE_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"removexattrat", WRITE_ATTRIBUTES, .target = {1, 2}, .flags = 3},
    {"removexattr", WRITE_ATTRIBUTES, .target = {0, 1}},
    {"lremovexattr", WRITE_ATTRIBUTES, .target = {0, 1}, NO_FOLLOW},
    {"file_setattr", WRITE_ATTRIBUTES, .target = {1, 2}, .flags = 5},
};

const size_t write_call_count = COUNT_OF(write_calls);
