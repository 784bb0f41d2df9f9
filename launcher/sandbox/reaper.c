/*
 * What init does while the command runs: it reaps orphans, forwards signals, reports stops and
 * enforces the timeout. launcher/supervise/job.c has the other half of job control, and its design.
 *
 * kill(-1) is safe only in PID 1 of a PID namespace. Anywhere else it would signal every process of
 * the user, so an init that is not PID 1 looks for its descendants instead.
 */
#include "launcher/sandbox/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "netbridge/netbridge.h"

enum { TERM_TO_KILL_MS = 2000 };

struct reaper {
    const struct sandbox *sandbox;
    int signals;
    /* The process group got these from an outside process, and from the terminal. */
    sigset_t sent, typed;
    pid_t command;
    int reported_stop; /* This is the signal in the last MESSAGE_STOPPED, or 0 once that is over. */
    int stop_pipe;     /* This is the write end of that message's pipe, or -1. */
    int wait_status;
    int64_t deadline;
    bool timed_out, is_over;
};

static void signal_all(int number)
{
    if (getpid() == 1)
        kill(-1, number);
    else
        (void)descendants_signal(getpid(), 0, 0, number);
}

/* With no PID namespace, the command cannot signal init, so any other sender is outside. */
static bool is_from_outside(pid_t sender)
{
    return sender == 0 || (getpid() != 1 && sender != getpid());
}

/* If the supervisor is gone, the loop sees the channel close. */
static void send_to_supervisor(const struct reaper *reaper, enum launch_message type, int value)
{
    (void)message_send(reaper->sandbox->channel, (int)type, value);
}

/*
 * Returns the signal by which the command is stopped now, or 0. WNOWAIT leaves the state with the
 * kernel. A copy kept here could go stale: an exit that has begun erases the WCONTINUED event.
 */
static int current_stop(const struct reaper *reaper)
{
    siginfo_t info = {0};
    if (reaper->is_over ||
        waitid(P_PID, (id_t)reaper->command, &info, WSTOPPED | WNOHANG | WNOWAIT) < 0)
        return 0;
    return info.si_code == CLD_STOPPED ? info.si_status : 0;
}

/* This wakes the supervisor if it has stopped with the command. */
static void withdraw_stop(struct reaper *reaper)
{
    close_fd(&reaper->stop_pipe);
    reaper->reported_stop = 0;
}

static void report_stop(struct reaper *reaper)
{
    int number = current_stop(reaper);
    if (number == reaper->reported_stop)
        return;
    withdraw_stop(reaper);
    if (!number)
        return;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        ends[0] = ends[1] = -1; /* Given no pipe, the supervisor resumes the command. */
    (void)message_send_fd(reaper->sandbox->channel, MESSAGE_STOPPED, number, ends[0]);
    close_fd(&ends[0]);
    reaper->stop_pipe = ends[1];
    reaper->reported_stop = number;
}

static void reap(struct reaper *reaper)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == reaper->command && !WIFSTOPPED(status)) { /* PTRACE_TRACEME reports stops. */
            reaper->wait_status = status;
            reaper->is_over = true;
        }
    }
    report_stop(reaper);
}

static bool is_key(const struct signalfd_siginfo *info)
{
    return info->ssi_code == SI_KERNEL &&
           (info->ssi_signo == SIGINT || info->ssi_signo == SIGQUIT || info->ssi_signo == SIGTSTP);
}

/* Init is in the command's process group, so it learns what was sent to that. */
static void read_signals(struct reaper *reaper)
{
    struct signalfd_siginfo info;
    bool got_sigchld = false;
    while (read(reaper->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD)
            got_sigchld = true;
        else if (is_from_outside((pid_t)info.ssi_pid))
            sigaddset(info.ssi_code == SI_KERNEL ? &reaper->typed : &reaper->sent,
                      (int)info.ssi_signo);
        if (reaper->sandbox->relays_keys && is_key(&info))
            send_to_supervisor(reaper, MESSAGE_TYPED, (int)info.ssi_signo);
    }
    /* A key is reported before the stop or the exit that it may have caused. */
    if (got_sigchld)
        reap(reaper);
}

/*
 * Says whether the process group, and so the command, has had this signal already. Pending signals
 * merge and cannot be counted, but one signal from the terminal shows that all of its kind arrive.
 */
static bool came_to_group(struct reaper *reaper, const struct message *message)
{
    if (message->type == MESSAGE_TYPED)
        return sigismember(&reaper->typed, message->value);
    bool has_come = sigismember(&reaper->sent, message->value);
    sigdelset(&reaper->sent, message->value);
    return has_come;
}

static void forget_signal(struct reaper *reaper, int number)
{
    sigdelset(&reaper->sent, number);
    sigdelset(&reaper->typed, number);
}

/*
 * SIGCONT and the stop signals undo each other. When init sends one kind late, the command needs
 * the other kind again, even if that has come to the group meanwhile.
 */
static void forget_opposite_signals(struct reaper *reaper, int number)
{
    static const int stops[] = {SIGTSTP, SIGTTIN, SIGTTOU};
    read_signals(reaper); /* It may have come just before init's kill(2). */
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        if (number == stops[i])
            forget_signal(reaper, SIGCONT);
        if (number == SIGCONT)
            forget_signal(reaper, stops[i]);
    }
}

static void forward_signal(struct reaper *reaper, const struct message *message)
{
    int number = message->value;
    bool shares_group = reaper->sandbox->shares_group;
    bool command_is_in_group = getpgid(reaper->command) == getpgrp();
    bool is_duplicate = came_to_group(reaper, message) && shares_group && command_is_in_group;
    if (is_duplicate || reaper->is_over)
        return;
    bool to_group = message->type != MESSAGE_SIGNAL_COMMAND && !shares_group;
    if (to_group)
        kill(0, number);
    if (!to_group || !command_is_in_group)
        kill(reaper->command, number);
    forget_opposite_signals(reaper, number);
}

static void receive_request(struct reaper *reaper)
{
    struct message message;
    if (message_receive(reaper->sandbox->channel, &message, NULL, 0) < 0) {
        reaper->is_over = true;
        return;
    }
    read_signals(reaper);
    if (message.type == MESSAGE_EARLY) {
        forget_signal(reaper, message.value);
        return;
    }
    forward_signal(reaper, &message);
    if (message.value != SIGCONT)
        return;
    /* The supervisor ignores stops until this answer, so a current one is reported again. */
    withdraw_stop(reaper);
    send_to_supervisor(reaper, MESSAGE_RESUMED, 0);
    report_stop(reaper);
}

static void enforce_timeout(struct reaper *reaper)
{
    if (reaper->is_over || ms_until(reaper->deadline) != 0)
        return;
    reaper->is_over = reaper->timed_out;
    reaper->timed_out = true;
    reaper->deadline = now_ms() + TERM_TO_KILL_MS;
    signal_all(SIGTERM);
    signal_all(SIGCONT);
}

static void serve(struct reaper *reaper, int socket_requests)
{
    enum { SIGNALS, SUPERVISOR, BRIDGE };
    struct pollfd watched[] = {[SIGNALS] = {reaper->signals, POLLIN, 0},
                               [SUPERVISOR] = {reaper->sandbox->channel, POLLIN, 0},
                               [BRIDGE] = {socket_requests, POLLIN, 0}};
    while (!reaper->is_over) {
        if (poll(watched, COUNT_OF(watched), ms_until(reaper->deadline)) < 0 && errno != EINTR)
            return;
        if (watched[SIGNALS].revents)
            read_signals(reaper);
        if (watched[SUPERVISOR].revents)
            receive_request(reaper);
        if (watched[BRIDGE].revents && netbridge_serve_inside(socket_requests) < 0)
            watched[BRIDGE].fd = -1;
        enforce_timeout(reaper);
    }
}

/* A pipe must end for its peer when the command closes it, so init keeps no copy. */
static void close_streams(const struct plan *plan)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    FOR_EACH (fd, &plan->kept_fds)
        close(*fd);
}

/* Keys still come here until the supervisor has taken the terminal back and shut the channel. */
static void relay_last_keys(struct reaper *reaper)
{
    struct message message;
    while (message_receive(reaper->sandbox->channel, &message, NULL, 0) == 0)
        continue;
    read_signals(reaper);
}

/* A daemon that puts itself in the background looks like a command that has succeeded. */
static void kill_the_rest(const struct reaper *reaper)
{
    int killed = getpid() == 1 ? 0 : descendants_kill();
    if (getpid() == 1)
        signal_all(SIGKILL);
    for (int status; waitpid(-1, &status, __WALL) > 0;)
        killed += WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (killed && reaper->wait_status == 0 && !reaper->timed_out)
        send_to_supervisor(reaper, MESSAGE_KILLED, killed);
}

int reaper_run(const struct sandbox *sandbox, int socket_requests, int monitor, struct error *error)
{
    sigset_t all;
    sigfillset(&all);
    struct reaper reaper = {.sandbox = sandbox, .stop_pipe = -1, .wait_status = SIGKILL};
    reaper.signals = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
    if (reaper.signals < 0)
        return fail_errno(error, "init cannot create a signalfd");
    int stop = 0;
    reaper.command = command_start(sandbox, &stop, error);
    if (reaper.command < 0)
        return -1;
    if (stop && kill(reaper.command, stop) == 0)
        forget_opposite_signals(&reaper, stop);
    close_streams(sandbox->plan);
    if (sandbox->plan->timeout_ms)
        reaper.deadline = now_ms() + sandbox->plan->timeout_ms;

    serve(&reaper, socket_requests);

    withdraw_stop(&reaper);
    kill_the_rest(&reaper);
    if (reaper.timed_out)
        send_to_supervisor(&reaper, MESSAGE_TIMED_OUT, 0);
    send_to_supervisor(&reaper, MESSAGE_ENDED,
                       reaper.timed_out ? EXIT_TIMEOUT << 8 : reaper.wait_status);
    /* The monitor is told second, because the supervisor kills init once the monitor has left. */
    if (monitor >= 0)
        (void)message_send(monitor, MESSAGE_ENDED, 0);
    if (sandbox->relays_keys)
        relay_last_keys(&reaper);
    return 0;
}
