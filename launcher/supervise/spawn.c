#include "launcher/supervise/spawn.h"

#include <errno.h>

#include "base/fd.h"
#include "base/process.h"
#include "launcher/doctor/doctor.h"
#include "launcher/sandbox/message.h"
#include "launcher/sandbox/namespaces.h"

static int refusal(struct error *error)
{
    doctor_explain_refusal(error, errno);
    return -1;
}

static int give_ids(const struct init *init, int channel, struct error *error)
{
    struct message message;
    SCOPED_FD process = -1;
    if (message_receive(channel, &message, &process, 1) < 0)
        return fail_errno(error, "cannot hear from init");
    if (message.kind != MESSAGE_NEEDS_IDS) {
        *error = message.error;
        errno = message.kind == MESSAGE_REFUSED ? message.value : 0;
        return refusal(error);
    }
    if (init->has_user_namespace && namespaces_map_ids(process, error) < 0)
        return refusal(error);
    return 0;
}

static pid_t try_spawn(struct init *init, int *channel, struct error *error)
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
        fail_errno(error, "cannot create the namespaces");
        return refusal(error);
    }
    if (give_ids(init, own_end, error) < 0) {
        kill(pid, SIGKILL);
        process_wait(pid);
        return -1;
    }
    *channel = take_fd(&own_end);
    return pid;
}

pid_t spawn_init(struct init *init, int *channel, struct error *error)
{
    init->has_user_namespace = true;
    pid_t pid = try_spawn(init, channel, error);
    if (pid > 0 || !namespaces_need_no_user())
        return pid;
    init->has_user_namespace = false;
    return try_spawn(init, channel, error);
}
