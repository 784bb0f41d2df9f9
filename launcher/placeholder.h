/*
 * A mount needs something to sit on, so an absent name is held by a placeholder on the host. Each
 * form carries a mark that no file of a user's has, so that any run can tell it and remove it.
 *
 *   socket     git passes over it; its mode is the mark
 *   link       dangling, so that shells pass over it; its target is the mark
 *   commondir  git reads this name whenever it exists, so it is a file that says "./" (libgit2
 *              takes a bare "." for a path from the working directory)
 *   watch      none at all: beside any commondir, git opens a reftable twice and cannot commit
 */
#pragma once

#include <sys/stat.h>

#include "launcher/plan.h"

/* Write permission lets another user's run set its times; see launcher/supervise/holds.c. */
#define PLACEHOLDER_SOCKET_MODE (S_IFSOCK | S_ISVTX | 0222)
#define PLACEHOLDER_LINK_TARGET "/proc/nsbox-placeholder"
#define PLACEHOLDER_COMMONDIR_MODE (S_IFREG | S_ISVTX | 0444)
#define PLACEHOLDER_COMMONDIR_TEXT "./\n"

/* Which placeholder the entry `name`, with the result of lstat in `status`, is, if any. */
enum placeholder placeholder_of(int directory, const char *name, const struct stat *status);

/* 1 if it was made, and 0 if the name is taken already. Failure is -1 and errno. */
int placeholder_make(int directory, const char *name, enum placeholder form);

/* A name under which every form is still known for a placeholder, should it be left behind. */
struct spare_name {
    char text[48];
};

/* 1 if the entry was there, whatever it is. */
int rename_to_spare(int directory, const char *name, struct spare_name *spare);
/* 1 if the entry was a placeholder. It then has the spare name, which is safe to unlink. */
int placeholder_set_aside(int directory, const char *name, struct spare_name *spare);
