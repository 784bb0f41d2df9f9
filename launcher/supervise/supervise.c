/*
 * The supervisor's life has three parts: `start` creates the other processes, an event loop serves
 * them until init reports the end, and `finish` waits until nothing of the run is left. The
 * sequence of messages is drawn in launcher/sandbox/sandbox.h.
 *
 * The supervisor enforces nothing, but it has the last word: the command waits for its second
 * MESSAGE_GO, which let_command_start sends only if every helper is in place.
 */
#include "launcher/supervise/supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher/monitor/monitor.h"
#include "launcher/report/report.h"
#include "launcher/supervise/internal.h"
#include "netbridge/netbridge.h"

struct supervisor {
    const struct plan *plan;
    struct error *error;
    struct report *report;
    struct sandbox sandbox;
    pid_t init;
    struct monitor monitor;
    struct broker broker;
    struct loopback loopback;
    struct cgroup cgroup;
    struct log_relay log;
    struct job_control job;
    struct loop loop;
    struct watch signals, from_init, from_monitor;
    int wait_status;
    int64_t deadline; /* This is when the timeout ends, or 0. */
    bool has_started, is_over;
};

static const int relayed_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,  SIGUSR2,
                                      SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH, SIGPIPE};

static void on_signals(struct watch *watch, uint32_t events)
{
    (void)events;
    job_receive_signals(&CONTAINER_OF(watch, struct supervisor, signals)->job);
}

/*
 * A pipe must end for its peer when the command closes it, so the supervisor keeps no copy, except
 * of standard error. The numbers stay occupied, so that no later file is mistaken for a stream.
 */
static void close_streams(const struct supervisor *supervisor)
{
    (void)dup3(supervisor->signals.fd, STDIN_FILENO, O_CLOEXEC);
    (void)dup3(supervisor->signals.fd, STDOUT_FILENO, O_CLOEXEC);
    FOR_EACH (fd, &supervisor->plan->kept_fds)
        if (*fd > STDERR_FILENO)
            (void)dup3(supervisor->signals.fd, *fd, O_CLOEXEC);
}

/* The first MESSAGE_GO brings init its channel to the monitor. */
static int send_go(struct supervisor *supervisor)
{
    SCOPED_FD monitor = take_fd(&supervisor->monitor.to_init[0]);
    /* If init has failed meanwhile, the event loop receives the cause. */
    if (message_send_fds(supervisor->from_init.fd, MESSAGE_GO, 0, &monitor, monitor >= 0) < 0 &&
        errno != EPIPE)
        return fail_errno(supervisor->error, "cannot reach init");
    return 0;
}

/* Returns a signal that came during set-up and would end the command at once, or 0. */
static int fatal_signal(const struct caller_signals *callers)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t pending = {0};
    struct sigaction action;
    (void)sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        if (sigismember(&pending, fatal[i]) && !sigismember(&callers->mask, fatal[i]) &&
            sigaction(fatal[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL)
            return fatal[i];
    return 0;
}

static int open_log(struct supervisor *supervisor)
{
    if (!supervisor->plan->has_syslog)
        return 0;
    supervisor->broker.log = log_relay_open(&supervisor->log, &supervisor->loop, supervisor->error);
    return supervisor->broker.log < 0 ? -1 : 0;
}

/* The command waits for the answer, so a failure here still runs nothing. */
static int let_command_start(struct supervisor *supervisor, int listener)
{
    struct netbridge *bridge = supervisor->sandbox.bridge;
    struct loop *loop = &supervisor->loop;
    struct error *error = supervisor->error;
    int early_end = fatal_signal(&supervisor->sandbox.signals);
    if (early_end) {
        supervisor->wait_status = early_end;
        return -1;
    }
    /* The sandbox is already ending. If the monitor has not said why, init's next message may. */
    if (supervisor->monitor.pid && !supervisor->from_monitor.events)
        return error->text[0] ? -1 : 0;
    if (bridge &&
        netbridge_watch(bridge, loop, report_network_subscriber(supervisor->report), error) < 0)
        return -1;
    if (loop_watch(loop, &supervisor->signals, EPOLLIN) < 0)
        return fail_errno(error, "cannot listen for signals");
    if (open_log(supervisor) < 0 || broker_watch(&supervisor->broker, loop, listener, error) < 0 ||
        report_start(supervisor->report, loop, supervisor->init, bridge, error) < 0)
        return -1;
    job_start(&supervisor->job);
    if (send_go(supervisor) < 0)
        return -1;
    supervisor->has_started = true;
    if (supervisor->plan->timeout_ms)
        supervisor->deadline = now_ms() + supervisor->plan->timeout_ms;
    supervisor->wait_status = SIGKILL; /* This stands if init dies without reporting. */
    close_streams(supervisor);
    return 0;
}

static void on_failure(struct supervisor *supervisor, const struct message *message)
{
    /* If the monitor has sent an error, init failed only because of that. */
    if (!supervisor->error->text[0])
        message_to_error(message, supervisor->error);
    supervisor->wait_status = message->value << 8;
    supervisor->has_started = false;
    supervisor->is_over = true;
}

static void handle_message(struct supervisor *supervisor, struct message *message,
                           int fds[VIEW_FD_COUNT])
{
    switch (message->type) {
    case MESSAGE_VIEW:
        for (size_t i = 0; i < VIEW_FD_COUNT; i++)
            supervisor->broker.view[i] = take_fd(&fds[i]);
        break;
    case MESSAGE_READY:
        supervisor->is_over = let_command_start(supervisor, take_fd(fds)) < 0;
        break;
    case MESSAGE_KILLED:
        print_warning("the command exited and left %d %s running, which nsbox killed; "
                      "run a daemon in the foreground",
                      message->value, message->value == 1 ? "process" : "processes");
        break;
    case MESSAGE_TIMED_OUT:
        report_timeout(supervisor->report);
        break;
    case MESSAGE_ENDED:
        supervisor->wait_status = message->value;
        supervisor->is_over = true;
        (void)loop_watch(&supervisor->loop, &supervisor->signals, 0);
        job_receive_message(&supervisor->job, message, -1);
        break;
    case MESSAGE_FAILED:
        on_failure(supervisor, message);
        break;
    default:
        job_receive_message(&supervisor->job, message, fds[0]);
        break;
    }
}

static void on_init_message(struct watch *watch, uint32_t events)
{
    (void)events;
    struct supervisor *supervisor = CONTAINER_OF(watch, struct supervisor, from_init);
    struct message message;
    int fds[VIEW_FD_COUNT];
    if (message_receive(watch->fd, &message, fds, VIEW_FD_COUNT) == 0) {
        handle_message(supervisor, &message, fds);
        close_fd(&fds[0]);
        return;
    }
    if (!supervisor->error->text[0] && (!supervisor->has_started || errno != EPIPE))
        fail_errno(supervisor->error, "lost contact with init");
    supervisor->is_over = true;
}

/* Returns false once the monitor has closed its channel. */
static bool receive_from_monitor(struct supervisor *supervisor)
{
    struct message message;
    if (message_receive(supervisor->from_monitor.fd, &message, NULL, 0) < 0)
        return false;
    if (message.type == MESSAGE_REMASKED)
        report_remask(supervisor->report, supervisor->plan->mounts.items[message.value].path);
    else
        message_to_error(&message, supervisor->error);
    return true;
}

static void on_monitor_message(struct watch *watch, uint32_t events)
{
    (void)events;
    struct supervisor *supervisor = CONTAINER_OF(watch, struct supervisor, from_monitor);
    if (receive_from_monitor(supervisor))
        return;
    /* The monitor leaves after init has, unless it failed or was killed. */
    (void)loop_watch(&supervisor->loop, watch, 0);
    if (supervisor->plan->back_end == BACK_END_NAMESPACES)
        kill(supervisor->init, SIGKILL);
    else /* The broker may be dead too, and then only init can kill the rest. */
        (void)shutdown(supervisor->from_init.fd, SHUT_WR);
}

static void on_refusal(struct broker *broker, const struct refusal *refusal)
{
    report_call(CONTAINER_OF(broker, struct supervisor, broker)->report, refusal);
}

/* Signals are blocked, not handled, so that the command inherits the caller's dispositions. */
static int block_signals(struct supervisor *supervisor)
{
    sigset_t relayed;
    sigemptyset(&relayed);
    for (size_t i = 0; i < COUNT_OF(relayed_signals); i++)
        sigaddset(&relayed, relayed_signals[i]);
    sigset_t blocked = relayed;
    sigaddset(&blocked, SIGCHLD);
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL);
    supervisor->sandbox.signals.ignores_children = on_child == SIG_IGN;
    if (on_child == SIG_ERR || process_signal_mask(&supervisor->sandbox.signals.mask) < 0 ||
        sigprocmask(SIG_BLOCK, &blocked, NULL) < 0)
        return fail_errno(supervisor->error, "cannot block signals");
    supervisor->signals.fd = signalfd(-1, &relayed, SFD_NONBLOCK | SFD_CLOEXEC);
    if (supervisor->signals.fd < 0)
        return fail_errno(supervisor->error, "cannot create a signalfd");
    return 0;
}

static bool shares_loopback(const struct plan *plan)
{
    return plan->back_end == BACK_END_LANDLOCK && plan->network->mode != NETWORK_HOST;
}

/* With no PID namespace, the command can read nsbox's arguments in /proc. The Plan has copies. */
static void wipe_proxy_password(const struct network_plan *network, char **arguments)
{
    if (!network->http_parent.credentials && !network->tunnel_parent.credentials)
        return;
    for (; *arguments; arguments++)
        if (strchr(*arguments, '@'))
            memset(*arguments, '*', strlen(*arguments));
}

static int open_bridge(struct supervisor *supervisor, const struct user *user)
{
    const struct network_plan *network = supervisor->plan->network;
    struct error *error = supervisor->error;
    bool is_shared = shares_loopback(supervisor->plan);
    if (is_shared)
        wipe_proxy_password(network, supervisor->sandbox.own_arguments);
    if (is_shared && loopback_open(&supervisor->loopback, network, error) < 0)
        return -1;
    supervisor->loopback.user = user->ids.uid;
    if (network->mode != NETWORK_FILTERED)
        return 0;
    supervisor->sandbox.bridge = is_shared ? netbridge_open_shared(&supervisor->loopback, error)
                                           : netbridge_open(network, error);
    if (supervisor->sandbox.bridge && report_wants_refusals(supervisor->report))
        netbridge_expect_subscriber(supervisor->sandbox.bridge);
    return supervisor->sandbox.bridge ? 0 : -1;
}

/* This is all that needs root under `user`. */
static int open_as_caller(struct supervisor *supervisor, const struct launch *launch)
{
    struct error *error = supervisor->error;
    if (user_suspend(&launch->user, error) < 0 ||
        cgroup_open(&supervisor->cgroup, launch, error) < 0 ||
        open_bridge(supervisor, &launch->user) < 0 ||
        user_make_directories(&launch->user, launch->plan, error) < 0)
        return -1;
    supervisor->sandbox.cgroup = supervisor->cgroup.command;
    return user_begin_spawn(&launch->user, error);
}

static int open_loop(struct supervisor *supervisor)
{
    struct loop *loop = &supervisor->loop;
    supervisor->from_monitor.fd = supervisor->monitor.channel;
    if (loop_open(loop) < 0 || cgroup_watch(&supervisor->cgroup, loop) < 0 ||
        loop_watch(loop, &supervisor->from_init, EPOLLIN) < 0 ||
        loop_watch(loop, &supervisor->from_monitor, supervisor->monitor.pid ? EPOLLIN : 0) < 0)
        return fail_errno(supervisor->error, "cannot set up the event loop");
    return 0;
}

/* With no namespaces the broker comes first, and must know when the run began. */
static pid_t spawn_init(struct supervisor *supervisor)
{
    if (supervisor->plan->back_end == BACK_END_NAMESPACES)
        return sandbox_spawn(&supervisor->sandbox, supervisor->error);
    if (monitor_mark_start(&supervisor->monitor, supervisor->plan, supervisor->error) < 0)
        return -1;
    return broker_spawn(&supervisor->broker, &supervisor->sandbox, supervisor->error);
}

/* The monitor comes after init, so that it starts and makes placeholders while init is at work. */
static int start(struct supervisor *supervisor, const struct launch *launch)
{
    struct sandbox *sandbox = &supervisor->sandbox;
    struct foreground *foreground = &supervisor->job.foreground;
    struct error *error = supervisor->error;
    if (report_open(&supervisor->report, &launch->reports, launch->plan, error) < 0 ||
        block_signals(supervisor) < 0 || open_as_caller(supervisor, launch) < 0 ||
        directories_make(launch->plan, error) < 0)
        return -1;
    foreground_plan(foreground);
    sandbox->shares_group = foreground->shares_group;
    sandbox->relays_keys = foreground->serves_script;
    supervisor->broker =
        (struct broker){launch->plan,
                        &supervisor->monitor.audit,
                        launch->own_arguments,
                        .on_refusal = report_wants_refusals(supervisor->report) ? on_refusal : NULL,
                        .cgroup = supervisor->cgroup.broker,
                        .log = -1,
                        .loopback = shares_loopback(launch->plan) ? &supervisor->loopback : NULL};
    sandbox->traps = broker_open(&supervisor->broker);
    if (broker_check(&supervisor->broker, error) < 0)
        return -1;
    supervisor->init = spawn_init(supervisor);
    if (supervisor->init < 0)
        return -1;
    supervisor->from_init.fd = sandbox->channel;
    supervisor->job.channel = sandbox->channel;
    supervisor->job.signals = supervisor->signals.fd;
    bool needs_capabilities =
        launch->plan->back_end == BACK_END_NAMESPACES && !sandbox->has_user_namespace;
    *error = (struct error){0}; /* sandbox_spawn may have failed once before it succeeded. */
    if (user_end_spawn(&launch->user, needs_capabilities, error) < 0)
        return -1;
    home_make_symlinks(&launch->plan->home);
    if (foreground_begin(foreground, supervisor->init, error) < 0 ||
        monitor_open(&supervisor->monitor, launch->plan, error) < 0 || send_go(supervisor) < 0 ||
        monitor_start(&supervisor->monitor, launch->plan, launch->own_arguments, error) < 0)
        return -1;
    return open_loop(supervisor);
}

/* Whoever ended the command by a signal does not want to wait for the rest of its uploads. */
static void close_bridge(struct supervisor *supervisor)
{
    int number = WIFSIGNALED(supervisor->wait_status) ? WTERMSIG(supervisor->wait_status) : 0;
    bool was_ended = number == SIGHUP || number == SIGINT || number == SIGQUIT ||
                     number == SIGTERM || number == SIGKILL;
    int ending =
        netbridge_close(supervisor->sandbox.bridge, was_ended ? now_ms() : supervisor->deadline);
    if (ending)
        supervisor->wait_status = ending;
}

/*
 * Init is the broker's child. If the broker has died, init empties the sandbox and then exits. But
 * it may be asleep in vfork(2), for a command whose execve(2) will never get an answer. Until its
 * channel hangs up, init's PID names no other process.
 */
static void end_without_namespaces(struct supervisor *supervisor)
{
    struct message message;
    struct pollfd hang_up = {.fd = supervisor->from_init.fd};
    if (supervisor->broker.failure.text[0] && supervisor->init > 0 && poll(&hang_up, 1, 0) == 0)
        (void)descendants_signal(supervisor->init, 0, 0, SIGKILL);
    if (supervisor->init > 0)
        (void)shutdown(supervisor->from_init.fd, SHUT_WR);
    broker_finish(&supervisor->broker);
    while (supervisor->init > 0 &&
           (message_receive(supervisor->from_init.fd, &message, NULL, 0) == 0 || errno == EPROTO))
        continue;
    if (supervisor->init > 0 && access(supervisor->plan->scratch, F_OK) == 0)
        broker_remove_scratch(supervisor->plan);
    supervisor->init = 0;
}

static void finish(struct supervisor *supervisor)
{
    struct error error;
    if (supervisor->plan->back_end == BACK_END_LANDLOCK)
        end_without_namespaces(supervisor);
    if (supervisor->init > 0)
        kill(supervisor->init, SIGKILL);
    close_bridge(supervisor);
    if (supervisor->init > 0)
        process_wait(supervisor->init);
    foreground_end(&supervisor->job.foreground);
    broker_finish(&supervisor->broker);
    /* The command may end before nsbox has noticed, and its last writes to git's files be lost. */
    if (broker_check(&supervisor->broker, supervisor->error) < 0)
        supervisor->wait_status = EXIT_SETUP << 8;
    if (monitor_finish(&supervisor->monitor, supervisor->plan, &error) < 0)
        print_warning("%s", error.text);
    while (supervisor->from_monitor.events && receive_from_monitor(supervisor))
        continue;
    log_relay_finish(&supervisor->log);
    cgroup_close(&supervisor->cgroup);
    if (!supervisor->has_started)
        directories_remove(supervisor->plan);
    report_error(supervisor->report, supervisor->has_started, supervisor->error);
    report_finish(supervisor->report, supervisor->wait_status);
}

int supervise(const struct launch *launch, struct error *error)
{
    struct supervisor supervisor = {
        .plan = launch->plan,
        .error = error,
        .sandbox = {.plan = launch->plan,
                    .own_arguments = launch->own_arguments,
                    .landlock_abi = launch->landlock_abi,
                    .ruleset = -1},
        .monitor.to_init = {-1, -1},
        .job.foreground.terminal = -1,
        .signals.ready = on_signals,
        .from_init.ready = on_init_message,
        .from_monitor.ready = on_monitor_message,
        .wait_status = EXIT_SETUP << 8,
    };
    *error = (struct error){0};
    supervisor.is_over = start(&supervisor, launch) < 0;
    while (!supervisor.is_over) {
        if (loop_wait(&supervisor.loop, -1) < 0) {
            fail_errno(error, "cannot wait for the sandbox");
            break;
        }
        if (!supervisor.is_over && (netbridge_check(supervisor.sandbox.bridge, error) < 0 ||
                                    broker_check(&supervisor.broker, error) < 0)) {
            supervisor.wait_status = EXIT_SETUP << 8;
            break;
        }
    }
    finish(&supervisor);
    if (supervisor.has_started && WIFEXITED(supervisor.wait_status))
        job_take_late_keys();
    return supervisor.wait_status;
}
