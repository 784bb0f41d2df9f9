#include "launcher/supervise/spawn.h"

#include "base/base.h"
#include "launcher/sandbox/message.h"
#include "launcher/sandbox/namespaces.h"

static int give_ids(const struct init *init, int channel, struct error *error)
{
    struct message message;
    SCOPED_FD process = -1;
    if (message_receive(channel, &message, &process, 1) < 0)
        return fail_errno(error, "cannot hear from init");
    if (message.type != MESSAGE_NEEDS_IDS) {
        *error = message.error;
        return -1;
    }
    if (init->has_user_namespace && namespaces_map_ids(process, error) < 0)
        return fail_as(error, ERROR_HOST_REFUSED);
    return 0;
}

static int try_spawn(struct init *init, struct spawned *spawned, struct error *error)
{
    int ends[2];
    if (message_channel(ends) < 0)
        return fail_errno(error, "cannot make a channel to init");
    SCOPED_FD own_end = ends[0];
    init->channel = ends[1];
    pid_t pid = namespaces_fork(init->plan, init->has_user_namespace);
    if (pid == 0) {
        close_fd(&own_end);
        init_main(init);
    }
    close_fd(&init->channel);
    if (pid < 0)
        return fail_refused(error, "cannot create the namespaces%s",
                            init->has_user_namespace ? "" : " in the caller's user namespace");
    if (give_ids(init, own_end, error) < 0) {
        kill(pid, SIGKILL);
        process_wait(pid);
        return -1;
    }
    *spawned = (struct spawned){pid, take_fd(&own_end)};
    return 0;
}

/* Where user namespaces are refused, a caller with CAP_SYS_ADMIN can still create the others. */
int spawn_init(struct init *init, struct spawned *spawned, struct error *error)
{
    init->has_user_namespace = true;
    if (try_spawn(init, spawned, error) == 0)
        return 0;
    if (!namespaces_need_no_user())
        return -1;
    init->has_user_namespace = false;
    return try_spawn(init, spawned, error);
}
