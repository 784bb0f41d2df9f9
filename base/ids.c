#include "base/base.h"

#include <stdio.h>

int ids_write_maps(int process, const char *uid_map, const char *gid_map, struct error *error)
{
    if (write_file(process, "uid_map", uid_map) < 0)
        return fail_errno(error, "cannot write the user namespace's uid_map");
    if (write_file(process, "setgroups", "deny") < 0 || write_file(process, "gid_map", gid_map) < 0)
        return fail_errno(error, "cannot write the user namespace's gid_map");
    return 0;
}

int ids_map_one(int process, struct ids inside, struct ids outside, struct error *error)
{
    char uid_map[32], gid_map[32];
    (void)snprintf(uid_map, sizeof uid_map, "%u %u 1\n", inside.uid, outside.uid);
    (void)snprintf(gid_map, sizeof gid_map, "%u %u 1\n", inside.gid, outside.gid);
    return ids_write_maps(process, uid_map, gid_map, error);
}
