#include "base/base.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

static int rank(char character)
{
    if (character == '/')
        return 1;
    return character ? (unsigned char)character + 1 : 0;
}

int path_compare(const char *left, const char *right)
{
    while (*left && *left == *right)
        left++, right++;
    return rank(*left) - rank(*right);
}

const char *path_last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t path_parent_length(const char *path)
{
    size_t length = (size_t)(path_last_name(path) - path);
    return length > 1 ? length - 1 : length;
}

int open_resolved(int directory, const char *path, uint64_t flags, uint64_t mode, uint64_t resolve)
{
    struct open_how how = {.flags = flags, .mode = mode, .resolve = resolve};
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
}

enum { ATTEMPTS = 8 };

/* RESOLVE_IN_ROOT gives EXDEV if the host removes a mount point during the lookup, so try again. */
static int open_without_symlinks(int root, const char *path, unsigned flags)
{
    uint64_t resolve = RESOLVE_NO_SYMLINKS | (root == AT_FDCWD ? 0 : RESOLVE_IN_ROOT);
    for (int attempt = 1;; attempt++) {
        int fd = open_resolved(root, path, O_PATH | O_CLOEXEC | flags, 0, resolve);
        if (fd >= 0 || errno != EXDEV || attempt == ATTEMPTS)
            return fd;
    }
}

int open_within(int root, const char *path)
{
    return open_without_symlinks(root, path, O_NOFOLLOW);
}

int open_real_within(int root, const char *path)
{
    return open_without_symlinks(root, path, 0);
}

int open_parent_within(int root, const char *path)
{
    char parent[PATH_MAX];
    int length = snprintf(parent, sizeof parent, "%.*s", (int)path_parent_length(path), path);
    if (length < 0 || length >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return open_without_symlinks(root, parent, O_DIRECTORY);
}

int open_parent(const char *path)
{
    return open_parent_within(AT_FDCWD, path);
}
