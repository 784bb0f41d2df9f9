#include "launcher/sandbox/reaper.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "launcher/sandbox/command.h"
#include "launcher/sandbox/message.h"

enum { TERM_TO_KILL_MS = 2000 };

struct reaper {
    const struct init *init;
    int signals;
    /* What came to the group from outside, so that the command has had it too. */
    sigset_t sent, typed; /* by a process; by the terminal */
    pid_t command;
    int stopped_by; /* 0 while it runs */
    int wait_status;
    int64_t deadline;
    bool timed_out, is_over;
};

/* If nsbox is gone, the loop sees the channel close. */
static void tell(const struct reaper *reaper, enum message_kind kind, int value)
{
    (void)message_send(reaper->init->channel, kind, value);
}

static void reap(struct reaper *reaper)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid != reaper->command)
            continue;
        reaper->stopped_by = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
        if (reaper->stopped_by) {
            tell(reaper, MESSAGE_STOPPED, reaper->stopped_by);
        } else if (WIFCONTINUED(status)) {
            tell(reaper, MESSAGE_CONTINUED, 0);
        } else {
            reaper->wait_status = status;
            reaper->is_over = true;
        }
    }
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
    bool has_child_news = false;
    while (read(reaper->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD)
            has_child_news = true;
        else if (info.ssi_pid == 0)
            sigaddset(info.ssi_code == SI_KERNEL ? &reaper->typed : &reaper->sent,
                      (int)info.ssi_signo);
        /* The command can be quicker to stop than the key is to reach init. */
        bool is_known = info.ssi_signo == SIGTSTP && reaper->stopped_by;
        if (reaper->init->relays_keys && is_key(&info) && !is_known)
            tell(reaper, MESSAGE_TYPED, (int)info.ssi_signo);
    }
    if (has_child_news) /* after the key that may have caused it */
        reap(reaper);
}

/* Repeats of a signal merge, so they cannot be counted. One key shows that all of them come. */
static bool came_to_group(struct reaper *reaper, const struct message *message)
{
    if (message->kind == MESSAGE_TYPED)
        return sigismember(&reaper->typed, message->value);
    bool has_come = sigismember(&reaper->sent, message->value);
    sigdelset(&reaper->sent, message->value);
    return has_come;
}

static void pass_signal_on(struct reaper *reaper, const struct message *message)
{
    take_signals(reaper);
    bool command_is_in_group = getpgid(reaper->command) == getpgrp();
    if ((came_to_group(reaper, message) && reaper->init->shares_group && command_is_in_group) ||
        reaper->is_over)
        return;
    if (message->value == SIGCONT) /* which undoes a Ctrl-Z that has overtaken it */
        sigdelset(&reaper->typed, SIGTSTP);
    bool to_group = message->kind != MESSAGE_SIGNAL_COMMAND && !reaper->init->shares_group;
    if (to_group)
        kill(0, message->value);
    if (!to_group || !command_is_in_group)
        kill(reaper->command, message->value);
}

static void hear_nsbox(struct reaper *reaper)
{
    struct message message;
    if (message_receive(reaper->init->channel, &message, NULL, 0) < 0) {
        reaper->is_over = true;
        return;
    }
    pass_signal_on(reaper, &message);
    if (message.value != SIGCONT)
        return;
    reap(reaper);
    tell(reaper, MESSAGE_RESUMED, 0);
    if (reaper->stopped_by) /* once more, as nsbox took no notice meanwhile */
        tell(reaper, MESSAGE_STOPPED, reaper->stopped_by);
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
            hear_nsbox(reaper);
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
    struct reaper reaper = {.init = init, .wait_status = SIGKILL};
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

    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
    tell(&reaper, MESSAGE_ENDED, reaper.timed_out ? EXIT_TIMEOUT << 8 : reaper.wait_status);
    if (keeper >= 0) /* second, as nsbox kills init once the keeper has left */
        (void)message_send(keeper, MESSAGE_ENDED, 0);
    if (init->relays_keys)
        relay_last_keys(&reaper);
    return 0;
}
