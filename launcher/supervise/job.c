/*
 * The shell sees only nsbox, so nsbox must be stopped exactly while the command is. The command is
 * init's child, so init reports its stops and signals it when nsbox asks; see sandbox/reaper.c.
 *
 *   State     Event                             Action                            Next state
 *   --------  --------------------------------  --------------------------------  ----------
 *   STARTING  the command's process exists      lend it the terminal              RUNNING
 *   RUNNING   SIGCONT                           resume                            RESUMING
 *             STOPPED, for want of a terminal   resume                            RESUMING
 *               that nsbox's group has
 *             STOPPED, otherwise                stop nsbox                        STOPPED
 *   STOPPED   init closes the stop pipe                                           RUNNING
 *             nsbox runs for any other reason   resume                            RESUMING
 *   RESUMING  SIGCONT                           resume                            RESUMING
 *             STOPPED, or Ctrl-Z in TYPED       none: the resume undoes it        RESUMING
 *             RESUMED, for the last request                                       RUNNING
 *   any       ENDED                             take the terminal back            ENDED
 *   any       TYPED, otherwise                  repeat the key to the script      unchanged
 *
 * Capitals under Event are init's messages. To resume is to lend the sandbox the terminal and ask
 * init to send SIGCONT. Signals wait while STARTING, and are nsbox's own once ENDED. SIGSTOP where
 * no shell does job control is a debugger's business: nsbox neither follows nor undoes it.
 *
 * Four rules keep the two sides in step, however they are scheduled:
 *
 * 1. nsbox never acts on a stop that it has already undone. It reads its signals before each
 *    message, and ignores stops until init has answered every request for SIGCONT. After each
 *    answer init asks the kernel afresh whether the command is stopped.
 *
 * 2. Init wakes nsbox only when the stop is over. Each report brings a new pipe, which init holds
 *    open until the command continues or ends, and O_ASYNC turns the close into SIGCONT. The
 *    channel would not do: its O_ASYNC signal can arrive after the message has been read.
 *
 * 3. nsbox never runs on while that pipe is open. Whether the shell woke it, or the kernel
 *    discarded the stop because the group is orphaned, it resumes the command.
 *
 * 4. Whatever comes before the command exists comes to nsbox, which still has the terminal. Init
 *    drops a request for a signal that its group has had, but cannot tell whether the command was
 *    in the group by then. So nsbox marks the signals that were pending at the start as EARLY.
 *
 * Like any program that stops itself, nsbox loses a SIGCONT that comes during its own kill(2).
 * Then both are stopped, the parent sees that, and the next SIGCONT resumes both.
 */
#include "launcher/supervise/internal.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum { OWN_GROUP = 0 }; /* kill(2) takes this for the caller's process group. */

static bool is_terminal_access(int number)
{
    return number == SIGTTIN || number == SIGTTOU;
}

static bool is_closed(int fd)
{
    return poll(&(struct pollfd){.fd = fd}, 1, 0) > 0;
}

/* If init is gone, the event loop sees the channel close. */
static void request_signal(const struct job_control *job, enum launch_message type, int number)
{
    if (sigismember(&job->early, number))
        (void)message_send(job->channel, MESSAGE_EARLY, number);
    (void)message_send(job->channel, (int)type, number);
}

static void resume(struct job_control *job)
{
    foreground_lend(&job->foreground);
    request_signal(job, MESSAGE_SIGNAL_GROUP, SIGCONT);
    job->unanswered++;
    job->state = JOB_RESUMING;
}

/* These come from nsbox's own writes, its own kill(2) or a stop pipe. */
static bool is_self_inflicted(const struct signalfd_siginfo *info)
{
    bool from_stop_pipe =
        info->ssi_signo == SIGCONT && info->ssi_code >= POLL_IN && info->ssi_code <= POLL_HUP;
    bool from_self = info->ssi_code == SI_USER && (pid_t)info->ssi_pid == getpid();
    return info->ssi_signo == SIGPIPE || from_stop_pipe || from_self;
}

static void on_signal(struct job_control *job, int number, bool from_terminal)
{
    /* A stop signal right after fg or bg has discarded the SIGCONT that woke nsbox. */
    if (job->state == JOB_STOPPED && (number == SIGTSTP || is_terminal_access(number)))
        resume(job);
    if (number == SIGCONT) {
        resume(job);
    } else if (from_terminal && is_terminal_access(number) && job->foreground.is_lent) {
        /* Another process of the job wants the terminal. The command gets it back the same way. */
        foreground_reclaim(&job->foreground);
        kill(OWN_GROUP, SIGCONT);
    } else if (from_terminal) {
        request_signal(job, MESSAGE_TYPED, number);
    } else if (number == SIGTSTP) {
        request_signal(job, MESSAGE_SIGNAL_GROUP, number);
    } else {
        request_signal(job, MESSAGE_SIGNAL_COMMAND, number);
    }
}

void job_receive_signals(struct job_control *job)
{
    if (job->state == JOB_STARTING || job->state == JOB_ENDED)
        return;
    /* ENDED is on its way, and a command in a group of its own cannot have had these signals. */
    if (!job->foreground.shares_group && is_closed(job->channel))
        return;
    struct signalfd_siginfo info;
    while (read(job->signals, &info, sizeof info) == sizeof info)
        if (!is_self_inflicted(&info))
            on_signal(job, (int)info.ssi_signo, info.ssi_code == SI_KERNEL);
    sigemptyset(&job->early);
}

/* Stops nsbox with a signal that is pending and blocked, unless SIGCONT has discarded it since. */
static void deliver_stop(int number)
{
    process_set_blocked(SIG_UNBLOCK, number);
    process_set_blocked(SIG_BLOCK, number);
}

static bool is_pending(int number)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, number);
}

/* The signal goes to the thread, so that it cannot merge with the shell's, sent to the process. */
static int send_sigcont_on_close(int stop_pipe)
{
    if (fcntl(stop_pipe, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, getpid()}) < 0 ||
        fcntl(stop_pipe, F_SETSIG, SIGCONT) < 0)
        return -1;
    return fcntl(stop_pipe, F_SETFL, O_ASYNC);
}

/* Returns when nsbox runs again. */
static void stop(struct job_control *job, int number, int stop_pipe)
{
    struct foreground *foreground = &job->foreground;
    /* The terminal stopped only the sandbox's group, and a waiting script has to stop too. */
    bool had_terminal = foreground_save(foreground);
    bool wants_terminal =
        is_terminal_access(number) && foreground->terminal >= 0 && !foreground->shares_group;
    pid_t target = had_terminal || wants_terminal ? OWN_GROUP : getpid();

    job->state = JOB_STOPPED;
    (void)signal(number, SIG_DFL);
    /*
     * A stop signal discards a pending SIGCONT, and no call tests and sends at once. So look for
     * the shell's at the last moment before, and for a close of the pipe afterwards.
     */
    if (is_pending(SIGCONT))
        return;
    kill(target, number);
    if (is_closed(stop_pipe))
        kill(target, SIGCONT);
    deliver_stop(number);
}

static void on_wake(struct job_control *job, int number, int stop_pipe)
{
    /* From here on, the pipe's SIGCONT could only discard a Ctrl-Z that has yet to be relayed. */
    (void)fcntl(stop_pipe, F_SETFL, 0);
    if (is_closed(stop_pipe)) {
        foreground_lend(&job->foreground);
        job->state = JOB_RUNNING;
        return;
    }
    /* `kill %1` sends SIGTERM, then SIGCONT. In the other order the command could stop again. */
    job_receive_signals(job);
    if (job->state != JOB_STOPPED)
        return;
    if (number == SIGSTOP)
        job->state = JOB_RUNNING;
    else
        resume(job);
}

static void on_stopped(struct job_control *job, int number, int stop_pipe)
{
    if (job->state != JOB_RUNNING || is_closed(stop_pipe))
        return;
    if (number == SIGSTOP && job->foreground.terminal < 0)
        return;
    /* When bash brings a running job to the foreground, it sends no SIGCONT. */
    bool only_needs_terminal = is_terminal_access(number) && foreground_can_lend(&job->foreground);
    if (only_needs_terminal || send_sigcont_on_close(stop_pipe) < 0) {
        resume(job);
        return;
    }
    stop(job, number == SIGSTOP ? SIGTSTP : number, stop_pipe); /* SIGSTOP cannot be blocked. */
    on_wake(job, number, stop_pipe);
}

static void on_resumed(struct job_control *job)
{
    job->unanswered--;
    if (job->unanswered == 0)
        job->state = JOB_RUNNING;
}

/* The key went to the sandbox's group. Without nsbox the waiting script would have had it too. */
static void on_typed(struct job_control *job, int number)
{
    if (number == SIGTSTP && job->state == JOB_RESUMING)
        return;
    kill(OWN_GROUP, number);
    if (number != SIGTSTP)
        return;
    /*
     * The script stops now and its shell takes the terminal. If nsbox waited for the command to
     * stop, it could miss a quick fg.
     */
    job->foreground.inner_group = job->foreground.init;
    job->foreground.is_lent = false;
    deliver_stop(number);
}

/* Keys reach init until the terminal is back. It relays them once nsbox has shut its side. */
static void on_ended(struct job_control *job)
{
    job->state = JOB_ENDED;
    foreground_restore(&job->foreground);
    if (!job->foreground.serves_script || shutdown(job->channel, SHUT_WR) < 0)
        return;
    struct message message;
    while (message_receive(job->channel, &message, NULL, 0) == 0)
        if (message.type == MESSAGE_TYPED)
            on_typed(job, message.value);
}

void job_start(struct job_control *job)
{
    foreground_lend(&job->foreground);
    (void)sigpending(&job->early);
    job->state = JOB_RUNNING;
}

void job_receive_message(struct job_control *job, const struct message *message, int stop_pipe)
{
    job_receive_signals(job);
    if (message->type == MESSAGE_STOPPED)
        on_stopped(job, message->value, stop_pipe);
    else if (message->type == MESSAGE_RESUMED)
        on_resumed(job);
    else if (message->type == MESSAGE_TYPED)
        on_typed(job, message->value);
    else if (message->type == MESSAGE_ENDED)
        on_ended(job);
}

/* bash ends a script on Ctrl-C only if the program that it waits for dies of it. */
void job_take_late_keys(void)
{
    process_set_blocked(SIG_UNBLOCK, SIGINT);
    process_set_blocked(SIG_UNBLOCK, SIGTSTP);
}
