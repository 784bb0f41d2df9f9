/*
 * How to recognise a placeholder: a file that the mount monitor creates on the host so that a mask
 * can be mounted on a name that does not exist. Each form carries a mark that no user's file has.
 *
 *   socket     Git ignores sockets. The mark is its mode.
 *   symlink    Shells skip a dangling symlink. The mark is its target.
 *   commondir  Git reads this file whenever it exists, so it holds "./", the directory itself.
 *              (libgit2 resolves a bare "." against the working directory.) The mark is its mode.
 */
#pragma once

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/plan.h"

/* Write permission lets a run by another user change the socket's mtime; see monitor/. */
#define PLACEHOLDER_SOCKET_MODE (S_IFSOCK | S_ISVTX | 0222)
#define PLACEHOLDER_LINK_TARGET "/proc/nsbox-placeholder"
#define PLACEHOLDER_COMMONDIR_MODE (S_IFREG | S_ISVTX | 0444)
#define PLACEHOLDER_COMMONDIR_TEXT "./\n"

/* Returns the form of the entry `name`, whose lstat result is `status`. */
static inline enum placeholder placeholder_of(int directory, const char *name,
                                              const struct stat *status)
{
    char target[sizeof PLACEHOLDER_LINK_TARGET];
    /* A default ACL may have cleared the write bits. */
    if ((status->st_mode | 0222) == PLACEHOLDER_SOCKET_MODE)
        return PLACEHOLDER_SOCKET;
    if (S_ISLNK(status->st_mode) &&
        readlinkat(directory, name, target, sizeof target) == sizeof target - 1 &&
        memcmp(target, PLACEHOLDER_LINK_TARGET, sizeof target - 1) == 0)
        return PLACEHOLDER_LINK;
    if (status->st_mode == PLACEHOLDER_COMMONDIR_MODE &&
        status->st_size < (off_t)sizeof PLACEHOLDER_COMMONDIR_TEXT &&
        starts_with(path_last_name(name), "commondir"))
        return PLACEHOLDER_COMMONDIR;
    return PLACEHOLDER_NONE;
}
