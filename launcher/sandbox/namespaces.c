#include "launcher/sandbox/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/base.h"

enum { MAP_SIZE_LIMIT = 16 * 1024 };

pid_t namespaces_fork(const struct plan *plan, bool with_user_namespace)
{
    return fork_into_namespaces(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS |
                                (plan->network->mode == NETWORK_HOST ? 0 : CLONE_NEWNET) |
                                (with_user_namespace ? CLONE_NEWUSER : 0));
}

int namespaces_set_up_loopback(struct error *error)
{
    return bring_up_loopback() < 0 ? fail_refused(error, "cannot bring up the loopback interface")
                                   : 0;
}

bool namespaces_need_no_user(void)
{
    return has_capability(CAP_SYS_ADMIN);
}

/* Every id that exists out here, as itself. */
static int add_all_ids(struct text *map, const char *own_map)
{
    struct text ranges = {0};
    int result = read_file(AT_FDCWD, own_map, &ranges, MAP_SIZE_LIMIT);
    for (char *at = ranges.bytes; result == 0 && at[0] && at[1];) {
        unsigned long first = strtoul(at, &at, 10);
        (void)strtoul(at, &at, 10);
        text_printf(map, "%lu %lu %lu\n", first, first, strtoul(at, &at, 10));
    }
    text_free(&ranges);
    return result;
}

/* A caller who may map every id does, so that files keep their owners and init can reach them. */
static int add_map(struct text *map, const char *own_map, unsigned own_id, int to_map_all)
{
    text_add(map, "");
    if (has_capability(to_map_all))
        return add_all_ids(map, own_map);
    text_printf(map, "%u %u 1\n", own_id, own_id);
    return 0;
}

int namespaces_map_ids(int process, struct error *error)
{
    struct text uids = {0}, gids = {0};
    int result = add_map(&uids, "/proc/self/uid_map", geteuid(), CAP_SETUID) < 0 ||
                         add_map(&gids, "/proc/self/gid_map", getegid(), CAP_SETGID) < 0
                     ? fail_errno(error, "cannot read the caller's id maps")
                     : ids_write_maps(process, uids.bytes, gids.bytes, error);
    text_free(&uids);
    text_free(&gids);
    return result;
}
