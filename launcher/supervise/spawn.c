#include "launcher/supervise/spawn.h"

#include <errno.h>
#include <sched.h>

#include "base/fd.h"
#include "base/process.h"
#include "launcher/doctor/doctor.h"
#include "launcher/sandbox/bwrap/identity.h"
#include "launcher/sandbox/message.h"
#include "launcher/sandbox/namespaces.h"

static int refusal(struct error *error)
{
    doctor_explain_refusal(error, errno);
    return -1;
}

static int give_ids(const struct init *init, int channel, int *folder, struct error *error)
{
    struct message message;
    const struct identity *identity = init->plan->identity;
    if (message_receive(channel, &message, folder, 1) < 0)
        return fail_errno(error, "cannot hear from init");
    if (message.kind != MESSAGE_NEEDS_IDS) {
        *error = message.error;
        errno = message.kind == MESSAGE_REFUSED ? message.value : 0;
        return refusal(error);
    }
    if (init->has_user_namespace && (identity ? identity_map(identity, *folder, error)
                                              : namespaces_map_ids(*folder, error)) < 0)
        return refusal(error);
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
    if (pid < 0) {
        fail_errno(error, "cannot create the namespaces%s",
                   init->has_user_namespace ? "" : " in the caller's user namespace");
        return refusal(error);
    }
    SCOPED_FD folder = -1;
    if (give_ids(init, own_end, &folder, error) < 0) {
        kill(pid, SIGKILL);
        process_wait(pid);
        return -1;
    }
    *spawned = (struct spawned){pid, take_fd(&own_end), take_fd(&folder)};
    return 0;
}

int spawn_init(struct init *init, struct spawned *spawned, struct error *error)
{
    const struct identity *identity = init->plan->identity;
    if (identity && identity_join(identity, error) < 0)
        return -1;
    init->has_user_namespace = !(init->plan->shared_namespaces & CLONE_NEWUSER);
    if (try_spawn(init, spawned, error) == 0)
        return 0;
    if (!init->has_user_namespace || (identity && identity->needs_user_namespace) ||
        !namespaces_need_no_user())
        return -1;
    init->has_user_namespace = false;
    return try_spawn(init, spawned, error);
}
