#include "launcher/monitor/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/monitor/guard.h"
#include "launcher/resolve/resolve.h"

/* From here on, neither a signal to nsbox's group nor a reader of its streams meets the mount
 * monitor. */
static int detach(int channel, int init_channel, int notices, struct error *error)
{
    sigset_t all;
    sigfillset(&all);
    umask(0);
    raise_fd_limit();
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setsid() < 0 ||
        close_other_fds(0, (int[]){channel, init_channel, notices}, 3) < 0 ||
        fcntl(channel, F_SETFL, O_NONBLOCK) < 0) /* nsbox may be stopped */
        return fail_errno(error, "cannot set the mount monitor apart");
    return 0;
}

/* The placeholders must stay until nothing inside runs. */
static void stop_sandbox(const struct guard *guard, struct error *error)
{
    struct pollfd init = {guard->fds[MONITOR_FD_INIT], POLLIN, 0};
    (void)syscall(SYS_pidfd_send_signal, init.fd, SIGKILL, NULL, 0);
    fail(error, "%s; the sandbox was stopped", error->text);
    (void)message_send_error(guard->channel, MESSAGE_FAILED, 0, error);
    while (poll(&init, 1, -1) < 0 && errno == EINTR)
        continue;
}

/* Returns whether the command may have run. */
static bool serve(struct guard *guard, struct git_audit *audit)
{
    int init_channel = guard->init_channel;
    struct error error;
    struct message message;
    if (detach(guard->channel, init_channel, audit->notices, &error) < 0 ||
        holds_take(guard->holds, guard->plan, &error) < 0 || git_audit_prepare(audit, &error) < 0) {
        (void)message_send_error(guard->channel, MESSAGE_FAILED, EXIT_SETUP, &error);
        return false;
    }
    /* Init starts nothing without the last of these, and tells nsbox if it does not come. */
    if (message_send(init_channel, MESSAGE_PLACEHOLDERS, 0) < 0 ||
        message_receive(init_channel, &message, guard->fds, MONITOR_FD_COUNT) < 0 ||
        message_send(init_channel, MESSAGE_MONITORING, 0) < 0)
        return false;
    if (guard_run(guard, &error) < 0)
        stop_sandbox(guard, &error);
    return true;
}

static _Noreturn void monitor_main(const struct plan *plan, struct git_audit *audit, int channel,
                                   int init_channel)
{
    struct holds holds = {0};
    struct guard guard = {plan, &holds, {-1, -1, -1, -1, -1, -1}, channel, init_channel};
    struct error error;
    bool has_run = serve(&guard, audit);
    int init = take_fd(&guard.fds[MONITOR_FD_INIT]);
    for (int i = 0; i < MONITOR_FD_COUNT; i++) /* so that the mounts go with init */
        close_fd(&guard.fds[i]);
    if (has_run) /* while the kernel takes the mounts down */
        git_audit_run(audit);
    _exit(holds_release(&holds, init, &error) < 0 ? EXIT_SETUP : 0);
}

int monitor_open(struct monitor *monitor, const struct plan *plan, struct error *error)
{
    if ((guard_is_needed(plan) || git_audit_is_needed(plan)) &&
        message_channel(monitor->to_init) < 0)
        return fail_errno(error, "cannot make a channel to the mount monitor");
    return 0;
}

int monitor_start(struct monitor *monitor, const struct plan *plan, char **own_arguments,
                  struct error *error)
{
    int to_nsbox[2] = {-1, -1};
    SCOPED_FD to_init = take_fd(&monitor->to_init[1]);
    if (to_init < 0)
        return 0;
    monitor->audit = (struct git_audit){.plan = plan, .is_exempt = path_is_exempt};
    if (git_audit_open(&monitor->audit, error) < 0)
        return -1;
    pid_t pid = message_channel(to_nsbox) < 0 ? -1 : fork();
    if (pid == 0) {
        process_rename(own_arguments, "monitor");
        monitor_main(plan, &monitor->audit, to_nsbox[1], to_init);
    }
    close_fd(&to_nsbox[1]);
    monitor->pid = pid < 0 ? 0 : pid;
    monitor->channel = to_nsbox[0];
    return pid < 0 ? fail_errno(error, "cannot start the mount monitor") : 0;
}

/* nsbox does the audit itself for a monitor that was killed. */
static void finish_audit(struct git_audit *audit, bool was_killed)
{
    struct error error;
    if (was_killed && git_audit_prepare(audit, &error) < 0)
        git_notice(audit, "cannot check for new git repositories: %s", error.text);
    if (was_killed)
        git_audit_run(audit);
    git_audit_close(audit);
}

int monitor_finish(struct monitor *monitor, const struct plan *plan, struct error *error)
{
    int status = monitor->pid ? process_wait(monitor->pid) : 0;
    if (monitor->pid)
        finish_audit(&monitor->audit, status < 0 || WIFSIGNALED(status));
    if (status != 0 && holds_sweep(plan, error) < 0)
        return -1;
    if (status > 0 && WIFSIGNALED(status))
        return fail(error, "the mount monitor was killed, so the sandbox was stopped");
    return 0;
}
