/* The id maps of a new user namespace. `process` is a member's folder in /proc. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct ids {
    uid_t uid;
    gid_t gid;
};

/* Each map is lines of "inside outside count". */
int ids_write_maps(int process, const char *uid_map, const char *gid_map, struct error *error);
int ids_map_one(int process, struct ids inside, struct ids outside, struct error *error);
