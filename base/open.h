/* Path lookups that the kernel constrains, with openat2(2). Failure is -1 and errno. */
#pragma once

#include <linux/openat2.h>
#include <stdint.h>

/* openat2 itself, with no flag added and no retry. `resolve` is a set of RESOLVE_* flags. */
int open_resolved(int directory, const char *path, uint64_t flags, uint64_t mode, uint64_t resolve);

/*
 * These return an O_PATH descriptor, treat `root` as "/", and refuse any symlink before the last
 * name. open_within opens a final symlink itself; open_real_within refuses that too.
 */
int open_within(int root, const char *path);
int open_real_within(int root, const char *path);
/* The directory that contains `path`. */
int open_parent_within(int root, const char *path);
/* The same within this process's own root. */
int open_parent(const char *path);
