/*
 * Creates init in its namespaces. The supervisor does this, and also writes init's ID maps, since
 * only a process in the parent user namespace may map more than one ID; see user_namespaces(7).
 */
#include "launcher/sandbox/internal.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

enum { MAP_SIZE_LIMIT = 16 * 1024 };

pid_t namespaces_fork(unsigned more)
{
    return fork_into_namespaces(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | more);
}

int namespaces_set_up_loopback(struct error *error)
{
    return bring_up_loopback() < 0 ? fail_refused(error, "cannot bring up the loopback interface")
                                   : 0;
}

/* Maps every ID of the caller's user namespace to itself. */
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

/* A caller who may map every ID does so. Files then keep their owners, and init can reach them. */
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
                     ? fail_errno(error, "cannot read the caller's ID maps")
                     : ids_write_maps(process, uids.bytes, gids.bytes, error);
    text_free(&uids);
    text_free(&gids);
    return result;
}

static int answer_id_request(const struct sandbox *sandbox, struct error *error)
{
    struct message message;
    SCOPED_FD process = -1;
    if (message_receive(sandbox->channel, &message, &process, 1) < 0)
        return fail_errno(error, "lost contact with init");
    if (message.type != MESSAGE_NEEDS_IDS)
        return message_to_error(&message, error);
    if (!sandbox->has_user_namespace || namespaces_map_ids(process, error) == 0)
        return 0;
    /* If init has failed and exited meanwhile, that is why its maps cannot be opened. */
    if (poll(&(struct pollfd){sandbox->channel, POLLIN, 0}, 1, 0) > 0 &&
        message_receive(sandbox->channel, &message, NULL, 0) == 0)
        return message_to_error(&message, error);
    return fail_as(error, ERROR_HOST_REFUSED);
}

static pid_t try_spawn(struct sandbox *sandbox, struct error *error)
{
    int ends[2];
    bool has_network = sandbox->plan->network->mode != NETWORK_HOST;
    /* A container's seccomp profile may allow clone(2) and yet refuse unshare(2). */
    sandbox->unshares_network = has_network && unshare(0) == 0;
    if (message_channel(ends) < 0)
        return fail_errno(error, "cannot make a channel to init");
    pid_t pid = namespaces_fork((sandbox->has_user_namespace ? CLONE_NEWUSER : 0) |
                                (has_network && !sandbox->unshares_network ? CLONE_NEWNET : 0));
    sandbox->channel = take_fd(&ends[pid == 0 ? 1 : 0]);
    close_fd(&ends[pid == 0 ? 0 : 1]);
    if (pid == 0)
        init_main(sandbox);
    if (pid < 0) {
        fail_refused(error, "cannot create the namespaces%s",
                     sandbox->has_user_namespace ? "" : " in the caller's user namespace");
    } else if (answer_id_request(sandbox, error) == 0) {
        return pid;
    } else {
        kill(pid, SIGKILL);
        process_wait(pid);
    }
    close_fd(&sandbox->channel);
    return -1;
}

/* Where user namespaces are refused, a caller with CAP_SYS_ADMIN can still create the others. */
pid_t sandbox_spawn(struct sandbox *sandbox, struct error *error)
{
    sandbox->has_user_namespace = true;
    pid_t pid = try_spawn(sandbox, error);
    if (pid > 0 || !has_capability(CAP_SYS_ADMIN))
        return pid;
    sandbox->has_user_namespace = false;
    return try_spawn(sandbox, error);
}
