#include "launcher/sandbox/reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/sandbox/command.h"
#include "launcher/sandbox/message.h"

enum { TERM_TO_KILL_MS = 2000 };

struct reaper {
    const struct init *init;
    int signals;
    /* What came to the group from outside, so that the command has had it too. */
    sigset_t sent, typed; /* by a process; by the terminal */
    pid_t command;
    int reported_stop; /* the signal in the last MESSAGE_STOPPED, or 0 if that stop is over */
    int stop_pipe;     /* the write end that goes with that message, or -1 */
    int wait_status;
    int64_t deadline;
    bool timed_out, is_over;
};

/* If nsbox is gone, the loop sees the channel close. */
static void send_to_nsbox(const struct reaper *reaper, enum launch_message type, int value)
{
    (void)message_send(reaper->init->channel, type, value);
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

/* This wakes nsbox if it has stopped with the command. See supervise/job.c. */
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
        ends[0] = ends[1] = -1; /* Given no pipe, nsbox resumes the command. */
    (void)message_send_fd(reaper->init->channel, MESSAGE_STOPPED, number, ends[0]);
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
static void take_signals(struct reaper *reaper)
{
    struct signalfd_siginfo info;
    bool got_sigchld = false;
    while (read(reaper->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD)
            got_sigchld = true;
        else if (info.ssi_pid == 0)
            sigaddset(info.ssi_code == SI_KERNEL ? &reaper->typed : &reaper->sent,
                      (int)info.ssi_signo);
        if (reaper->init->relays_keys && is_key(&info))
            send_to_nsbox(reaper, MESSAGE_TYPED, (int)info.ssi_signo);
    }
    if (got_sigchld) /* after the key that may have caused it */
        reap(reaper);
}

/* Repeats of a signal merge, so they cannot be counted. One key shows that all of them come. */
static bool came_to_group(struct reaper *reaper, const struct message *message)
{
    if (message->type == MESSAGE_TYPED)
        return sigismember(&reaper->typed, message->value);
    bool has_come = sigismember(&reaper->sent, message->value);
    sigdelset(&reaper->sent, message->value);
    return has_come;
}

/*
 * SIGCONT and the stop signals undo each other. When init sends one kind late, the command needs
 * the other kind again, even if that has come to the group meanwhile.
 */
static void forget_opposite_signals(struct reaper *reaper, int number)
{
    static const int stops[] = {SIGTSTP, SIGTTIN, SIGTTOU};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        if (number == stops[i])
            sigdelset(&reaper->sent, SIGCONT);
        if (number == SIGCONT) {
            sigdelset(&reaper->sent, stops[i]);
            sigdelset(&reaper->typed, stops[i]);
        }
    }
}

static void pass_signal_on(struct reaper *reaper, const struct message *message)
{
    int number = message->value;
    take_signals(reaper);
    bool shares_group = reaper->init->shares_group;
    bool command_is_in_group = getpgid(reaper->command) == getpgrp();
    bool is_duplicate = came_to_group(reaper, message) && shares_group && command_is_in_group;
    if (is_duplicate || reaper->is_over)
        return;
    forget_opposite_signals(reaper, number);
    bool to_group = message->type != MESSAGE_SIGNAL_COMMAND && !shares_group;
    if (to_group)
        kill(0, number);
    if (!to_group || !command_is_in_group)
        kill(reaper->command, number);
}

static void receive_request(struct reaper *reaper)
{
    struct message message;
    if (message_receive(reaper->init->channel, &message, NULL, 0) < 0) {
        reaper->is_over = true;
        return;
    }
    pass_signal_on(reaper, &message);
    if (message.value != SIGCONT)
        return;
    /* nsbox ignores every stop until this answer, so one that still holds is reported again. */
    withdraw_stop(reaper);
    send_to_nsbox(reaper, MESSAGE_RESUMED, 0);
    report_stop(reaper);
}

static void keep_time(struct reaper *reaper)
{
    if (reaper->is_over || ms_until(reaper->deadline) != 0)
        return;
    reaper->is_over = reaper->timed_out;
    reaper->timed_out = true;
    reaper->deadline = now_ms() + TERM_TO_KILL_MS;
    kill(-1, SIGTERM);
    kill(-1, SIGCONT);
}

static void serve(struct reaper *reaper, int socket_requests)
{
    enum { SIGNALS, NSBOX, BRIDGE };
    struct pollfd watched[] = {[SIGNALS] = {reaper->signals, POLLIN, 0},
                               [NSBOX] = {reaper->init->channel, POLLIN, 0},
                               [BRIDGE] = {socket_requests, POLLIN, 0}};
    while (!reaper->is_over) {
        if (poll(watched, COUNT_OF(watched), ms_until(reaper->deadline)) < 0 && errno != EINTR)
            return;
        if (watched[SIGNALS].revents)
            take_signals(reaper);
        if (watched[NSBOX].revents)
            receive_request(reaper);
        if (watched[BRIDGE].revents && netbridge_serve_inside(socket_requests) < 0)
            watched[BRIDGE].fd = -1;
        keep_time(reaper);
    }
}

/* A Ctrl-C that came during set-up found no command yet. */
static void pass_early_signals_on(const struct reaper *reaper)
{
    for (int number = 1; number <= SIGSYS; number++)
        if (sigismember(&reaper->sent, number) || sigismember(&reaper->typed, number))
            kill(reaper->command, number);
}

/* So that a stream ends for its peer when the command closes it. */
static void let_go_of_streams(const struct plan *plan)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    FOR_EACH (fd, &plan->kept_fds)
        close(*fd);
}

/* Keys still come here until nsbox has taken the terminal back and closed its side. */
static void relay_last_keys(struct reaper *reaper)
{
    struct message message;
    while (message_receive(reaper->init->channel, &message, NULL, 0) == 0)
        continue;
    take_signals(reaper);
}

int reaper_run(const struct init *init, int socket_requests, int keeper, struct error *error)
{
    sigset_t all;
    sigfillset(&all);
    struct reaper reaper = {.init = init, .stop_pipe = -1, .wait_status = SIGKILL};
    reaper.signals = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
    if (reaper.signals < 0)
        return fail_errno(error, "init cannot listen for signals");
    take_signals(&reaper);
    reaper.command = command_start(init, error);
    if (reaper.command < 0)
        return -1;
    pass_early_signals_on(&reaper);
    let_go_of_streams(init->plan);
    if (init->plan->timeout_ms)
        reaper.deadline = now_ms() + init->plan->timeout_ms;

    serve(&reaper, socket_requests);

    withdraw_stop(&reaper);
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
    send_to_nsbox(&reaper, MESSAGE_ENDED,
                  reaper.timed_out ? EXIT_TIMEOUT << 8 : reaper.wait_status);
    if (keeper >= 0) /* second, as nsbox kills init once the keeper has left */
        (void)message_send(keeper, MESSAGE_ENDED, 0);
    if (init->relays_keys)
        relay_last_keys(&reaper);
    return 0;
}
