/*
 * The monitor's process, from fork to exit.
 *
 * It creates the placeholders while init builds the sandbox, and then receives descriptors for the
 * sandbox's namespaces. While the command runs, it checks every mask in one pass whenever inotify
 * or the mount table reports a change. If it cannot restore a mask, it kills the sandbox; if the
 * monitor itself dies, nsbox does. Only when nothing runs inside does it remove the placeholders.
 */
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
#include "launcher/monitor/internal.h"

enum {
    /* A command that ends sooner than this never pays for inotify watches or for a pass. */
    FIRST_PASS_MS = 10,
    /* The time between passes while a directory cannot be watched or a mask is not yet intact. */
    POLLING_MS = 100,
};

struct monitor_state {
    const struct plan *plan;
    int supervisor, init; /* The channels to those processes. */
    int64_t next_pass;    /* 0 means not until something changes. */
    struct masks masks;
    struct placeholders placeholders;
    struct vacancies vacancies;
};

static void schedule_pass(struct monitor_state *state, int delay_ms)
{
    int64_t time = now_ms() + delay_ms;
    if (!state->next_pass || time < state->next_pass)
        state->next_pass = time;
}

/* Returns 1 if the path needs remasking. By then it has its placeholder, if it needs one. */
static int check_op(struct monitor_state *state, const struct mount_op *op, struct error *error)
{
    struct mask_check check;
    if (check_mask(&state->masks, op, &check, error) < 0)
        return -1;
    if (op->placeholder != PLACEHOLDER_NONE &&
        vacancies_decide(&state->vacancies, op, &check, error) < 0)
        return -1;
    if (check.state == MASK_INTACT)
        return 0;
    schedule_pass(state, POLLING_MS);
    if (check.placeholder != PLACEHOLDER_NONE &&
        placeholders_add(&state->placeholders, check.path, check.placeholder, error) < 0)
        return errno == ENOENT ? 0 : -1; /* The host has removed the directory too. */
    return 1;
}

/* A lease is not renewed while a name is vacant, since that could create it in a directory that the
 * host is deleting. */
static int finish_pass(struct monitor_state *state, bool needs_remask, struct error *error)
{
    if (needs_remask && remask_all(&state->masks, error) < 0)
        return -1;
    if (state->vacancies.is_waiting) {
        schedule_pass(state, VACANCY_CHECK_MS);
        return 0;
    }
    int lease_count = placeholders_renew_leases(&state->placeholders, error);
    if (lease_count < 0)
        return -1;
    if (lease_count > 0)
        schedule_pass(state, LEASE_RENEWAL_MS);
    return needs_remask ? 0 : vacancies_settle(&state->vacancies, error);
}

/* The watches are added first, so that a change during this pass causes another. */
static int run_pass(struct monitor_state *state, struct error *error)
{
    int sees_everything = masks_watch(&state->masks, error);
    if (sees_everything < 0 || masks_check_writable_roots(&state->masks, error) < 0 ||
        placeholders_check_watched(&state->placeholders, state->plan, error) < 0)
        return -1;
    state->next_pass = sees_everything ? 0 : now_ms() + POLLING_MS;
    vacancies_begin_pass(&state->vacancies);
    bool needs_remask = state->masks.matches.count > 0;
    FOR_EACH (op, &state->plan->mounts) {
        int result = op_needs_checking(op) ? check_op(state, op, error) : 0;
        if (result < 0)
            return -1;
        needs_remask |= result;
    }
    if (finish_pass(state, needs_remask, error) < 0)
        return -1;
    rebind_all(&state->masks);
    return 0;
}

/* Returns 0 once the sandbox has ended, and -1 as soon as a mask cannot be kept. */
static int watch_sandbox(struct monitor_state *state, struct error *error)
{
    enum { INIT_EXIT, INIT_MESSAGE, MOUNT_TABLE, INOTIFY };
    struct pollfd events[] = {
        [INIT_EXIT] = {state->masks.fds[MONITOR_FD_INIT], POLLIN, 0},
        [INIT_MESSAGE] = {state->init, POLLIN, 0},
        [MOUNT_TABLE] = {state->masks.fds[MONITOR_FD_MOUNTINFO], POLLPRI, 0},
        [INOTIFY] = {-1, POLLIN, 0},
    };
    if (state->plan->mounts.count)
        schedule_pass(state, FIRST_PASS_MS);
    for (;;) {
        events[INOTIFY].fd = state->masks.inotify;
        if (poll(events, COUNT_OF(events), ms_until(state->next_pass)) < 0 && errno != EINTR)
            return fail_errno(error, "cannot watch the masks");
        if (events[INIT_EXIT].revents ||
            (events[INIT_MESSAGE].revents && message_await(state->init, MESSAGE_ENDED) == 0))
            return placeholders_check_watched(&state->placeholders, state->plan, error);
        if (events[INIT_MESSAGE].revents) /* Init was killed, and its children may still run. */
            events[INIT_MESSAGE].fd = -1;
        bool is_due = (events[INOTIFY].revents && masks_may_have_changed(&state->masks)) ||
                      events[MOUNT_TABLE].revents || ms_until(state->next_pass) == 0;
        if (is_due && run_pass(state, error) < 0)
            return -1;
    }
}

/* Init's pidfd becomes readable only after every other process in its PID namespace has gone. */
static void stop_sandbox(const struct monitor_state *state, struct error *error)
{
    struct pollfd init = {state->masks.fds[MONITOR_FD_INIT], POLLIN, 0};
    (void)syscall(SYS_pidfd_send_signal, init.fd, SIGKILL, NULL, 0);
    error_set_text(error, "%s; the sandbox was stopped", error->text);
    (void)message_send_error(state->supervisor, MESSAGE_FAILED, 0, error);
    while (poll(&init, 1, -1) < 0 && errno == EINTR)
        continue;
}

/*
 * After this, a signal to nsbox's process group misses the monitor, and no reader of nsbox's output
 * waits for it. The channel must not block, because job control may have stopped nsbox.
 */
static int detach(const struct monitor_state *state, const struct git_audit *audit,
                  struct error *error)
{
    const int kept[] = {state->supervisor, state->init, audit->notices, audit->channel[1]};
    sigset_t all;
    sigfillset(&all);
    umask(0);
    raise_fd_limit();
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setsid() < 0 ||
        close_other_fds(0, kept, COUNT_OF(kept)) < 0 ||
        fcntl(state->supervisor, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno(error, "cannot detach the mount monitor");
    return 0;
}

static int prepare(struct monitor_state *state, struct git_audit *audit, struct error *error)
{
    if (detach(state, audit, error) < 0)
        return -1;
    masks_open_writable_roots(&state->masks);
    rebind_prepare(&state->masks);
    if (placeholders_create(&state->placeholders, state->plan, error) < 0)
        return -1;
    git_read_alternates(audit);
    return git_audit_prepare(audit, error);
}

/* Returns whether the command may have run. */
static bool serve(struct monitor_state *state, struct git_audit *audit)
{
    struct error error;
    struct message message;
    if (prepare(state, audit, &error) < 0) {
        (void)message_send_error(state->supervisor, MESSAGE_FAILED, EXIT_SETUP, &error);
        return false;
    }
    /* Init does not start the command without the last message, and reports if it is missing. */
    if (message_send(state->init, MESSAGE_PLACEHOLDERS, 0) < 0 ||
        message_receive(state->init, &message, state->masks.fds, MONITOR_FD_COUNT) < 0 ||
        message_send(state->init, MESSAGE_MONITORING, 0) < 0)
        return false;
    if (watch_sandbox(state, &error) < 0)
        stop_sandbox(state, &error);
    return true;
}

static _Noreturn void monitor_main(const struct plan *plan, struct git_audit *audit, int supervisor,
                                   int init)
{
    struct error error;
    struct monitor_state state = {
        .plan = plan,
        .supervisor = supervisor,
        .init = init,
        .vacancies = {.masks = &state.masks, .inotify = -1},
    };
    masks_init(&state.masks, plan, supervisor);
    bool has_run = serve(&state, audit);
    if (has_run)
        git_audit_await_broker(audit);
    vacancies_close(&state.vacancies);
    masks_close(&state.masks);
    if (has_run) /* This overlaps with the kernel's teardown of the mounts. */
        git_audit_run(audit);
    int result = placeholders_remove(&state.placeholders, state.masks.fds[MONITOR_FD_INIT], &error);
    _exit(result < 0 ? EXIT_SETUP : 0);
}

/* The rest of this file runs in nsbox's own process. */

static bool is_needed(const struct plan *plan)
{
    FOR_EACH (op, &plan->mounts)
        if (op->flags & (MOUNT_MONITORED | MOUNT_FOLLOWS_HOST))
            return true;
    return (plan->read_globs.count && plan->mounts.count) || plan->host_sockets.count ||
           git_audit_is_needed(plan);
}

int monitor_open(struct monitor *monitor, const struct plan *plan, struct error *error)
{
    if (is_needed(plan) && message_channel(monitor->to_init) < 0)
        return fail_errno(error, "cannot make a channel to the mount monitor");
    return 0;
}

int monitor_mark_start(struct monitor *monitor, const struct plan *plan, struct error *error)
{
    if (monitor->audit.plan)
        return 0;
    monitor->audit.plan = plan;
    return git_audit_open(&monitor->audit, error);
}

int monitor_start(struct monitor *monitor, const struct plan *plan, char **own_arguments,
                  struct error *error)
{
    int channel[2] = {-1, -1};
    SCOPED_FD to_init = take_fd(&monitor->to_init[1]);
    if (to_init < 0)
        return 0;
    if (monitor_mark_start(monitor, plan, error) < 0)
        return -1;
    pid_t pid = message_channel(channel) < 0 ? -1 : fork();
    if (pid == 0) {
        process_rename(own_arguments, "monitor");
        monitor_main(plan, &monitor->audit, channel[1], to_init);
    }
    close_fd(&channel[1]);
    close_fd(&monitor->audit.channel[1]);
    monitor->pid = pid < 0 ? 0 : pid;
    monitor->channel = channel[0];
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
    if (!monitor->pid)
        return 0;
    int status = process_wait(monitor->pid);
    finish_audit(&monitor->audit, status < 0 || WIFSIGNALED(status));
    /* If the monitor's own removal failed, this second try yields the message. */
    if (status != 0 && placeholders_remove_orphans(plan, error) < 0)
        return -1;
    if (status > 0 && WIFSIGNALED(status))
        return fail(error, "the mount monitor was killed, so the sandbox was stopped");
    return 0;
}

int directories_make(const struct plan *plan, struct error *error)
{
    size_t count = plan->directories_to_make.count;
    for (size_t i = 0; i < count; i++) {
        const struct path_rule *directory = &plan->directories_to_make.items[i];
        mode_t mode = i < count - plan->private_directory_count ? 0777 : 0700;
        SCOPED_FD parent = open_parent(directory->path);
        if (parent < 0 ||
            (mkdirat(parent, path_last_name(directory->path), mode) < 0 && errno != EEXIST))
            return fail_errno(error, "%s: cannot create %s", directory->origin, directory->path);
    }
    return 0;
}

void directories_remove(const struct plan *plan)
{
    for (size_t i = plan->directories_to_make.count; i-- > 0;) {
        const char *path = plan->directories_to_make.items[i].path;
        SCOPED_FD parent = open_parent(path);
        if (parent >= 0)
            (void)unlinkat(parent, path_last_name(path), AT_REMOVEDIR);
    }
}
