#include "launcher/supervise/job.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/process.h"
#include "launcher/sandbox/message.h"

enum { DEPUTY_WAIT_MS = 500 };

static bool is_piped(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

void job_plan(struct job *job)
{
    *job = (struct job){.terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (job->terminal < 0)
        return;
    bool in_pipeline = is_piped(STDIN_FILENO) || is_piped(STDOUT_FILENO) || is_piped(STDERR_FILENO);
    bool was_given_terminal = getpgrp() == getpid() || tcgetpgrp(STDIN_FILENO) > 0;
    job->shares_group = in_pipeline || !was_given_terminal || getpgrp() == 0;
    job->serves_script = !job->shares_group && getpgrp() != getpid();
}

static bool holds_terminal(const struct job *job)
{
    return job->terminal >= 0 && tcgetpgrp(job->terminal) == getpgrp();
}

/* Hands the terminal in, if the shell has given it to this job. */
static void pass_terminal_on(struct job *job)
{
    job->in_foreground = holds_terminal(job);
    if (!job->in_foreground || job->inner_group <= 0)
        return;
    process_set_blocked(SIG_UNBLOCK,
                        SIGTTOU); /* if the shell takes it back just now, nsbox must stop */
    if (tcsetpgrp(job->terminal, job->inner_group) < 0 && !job->shares_group)
        (void)tcsetpgrp(job->terminal, job->init);
    process_set_blocked(SIG_BLOCK, SIGTTOU);
}

/* From the sandbox's group, or from one of an inner shell's that has no process left. */
static bool take_terminal_back(const struct job *job)
{
    pid_t foreground = job->terminal < 0 ? -1 : tcgetpgrp(job->terminal);
    return foreground > 1 &&
           (foreground == job->init ||
            (job->in_foreground && kill(-foreground, 0) < 0 && errno == ESRCH)) &&
           tcsetpgrp(job->terminal, getpgrp()) == 0;
}

/* Outlives a killed nsbox for as long as the kernel may need to empty the sandbox. */
static void deputy_main(const struct job *job, int lifeline)
{
    if (close_other_fds(0, (int[]){lifeline, job->terminal}, 2) < 0 ||
        read(lifeline, &(char){0}, 1) != 0)
        return;
    for (int waited = 0; waited < DEPUTY_WAIT_MS && !holds_terminal(job); waited++) {
        if (take_terminal_back(job))
            kill(0, SIGCONT);
        else
            poll(NULL, 0, 1);
    }
}

/* A shell takes its terminal back by itself. A script would be left in the background. */
static int start_deputy(struct job *job)
{
    int lifeline[2];
    job->in_foreground = holds_terminal(job);
    pid_t pid = pipe2(lifeline, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid == 0) {
        deputy_main(job, lifeline[0]);
        _exit(0);
    }
    job->deputy = pid < 0 ? 0 : pid;
    return pid < 0 ? -1 : close(lifeline[0]);
}

int job_begin(struct job *job, pid_t init, int channel, struct error *error)
{
    job->init = init;
    job->channel = channel;
    if (!job->shares_group && setpgid(init, init) < 0)
        return fail_errno(error, "cannot give the sandbox a process group");
    if (job->serves_script && start_deputy(job) < 0)
        return fail_errno(error, "cannot start a process to look after the terminal");
    job->inner_group = job->shares_group ? 0 : init;
    pass_terminal_on(job);
    return 0;
}

/* If init is gone, the loop sees the channel close. */
static void send_in(struct job *job, enum message_kind kind, int number)
{
    job->resumes_under_way += number == SIGCONT;
    (void)message_send(job->channel, kind, number);
}

static void resume(struct job *job)
{
    pass_terminal_on(job);
    send_in(job, MESSAGE_SIGNAL_GROUP, SIGCONT);
}

static bool is_terminal_access(int number)
{
    return number == SIGTTIN || number == SIGTTOU;
}

void job_signal_came(struct job *job, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;
    bool from_terminal = info->ssi_code == SI_KERNEL;
    if (number == SIGPIPE || (info->ssi_code == SI_USER && (pid_t)info->ssi_pid == getpid()) ||
        (number == SIGCONT && info->ssi_code > 0 && !from_terminal))
        return; /* nsbox's own doing */
    if (number == SIGCONT) {
        resume(job);
    } else if (from_terminal && is_terminal_access(number) && job->in_foreground &&
               !job->shares_group) {
        /* A neighbour wants the terminal after all. The command gets it back in the same way. */
        job->inner_group = tcgetpgrp(job->terminal);
        (void)tcsetpgrp(job->terminal, getpgrp());
        kill(0, SIGCONT);
    } else if (from_terminal) {
        send_in(job, MESSAGE_TYPED, number);
    } else {
        send_in(job, number == SIGTSTP ? MESSAGE_SIGNAL_GROUP : MESSAGE_SIGNAL_COMMAND, number);
    }
}

/* nsbox has sent itself this signal, which waits, blocked, unless a SIGCONT has discarded it. */
static void take_stop(int number)
{
    process_set_blocked(SIG_UNBLOCK, number);
    process_set_blocked(SIG_BLOCK, number);
}

/* A script that runs nsbox would have had it too. */
void job_signal_typed(struct job *job, int number)
{
    kill(0, number);
    if (number != SIGTSTP)
        return;
    /* Its shell takes the terminal. To stop later than the script would be to miss a quick fg. */
    job->inner_group = job->init;
    job->in_foreground = false;
    take_stop(number);
}

/* While this is on, any word from init wakes a stopped nsbox: the command ended, or runs again. */
static int wake_on_news(const struct job *job, bool on)
{
    if (fcntl(job->channel, F_SETOWN, getpid()) < 0 || fcntl(job->channel, F_SETSIG, SIGCONT) < 0)
        return -1;
    return fcntl(job->channel, F_SETFL, on ? O_ASYNC : 0);
}

static void stop(const struct job *job, pid_t whom, int number)
{
    (void)signal(number, SIG_DFL);
    kill(whom, number);
    if (poll(&(struct pollfd){job->channel, POLLIN, 0}, 1, 0) != 0)
        kill(whom, SIGCONT);
    take_stop(number);
}

void job_command_stopped(struct job *job, int number)
{
    if (job->resumes_under_way) /* which undo this stop */
        return;
    if (is_terminal_access(number) && !job->shares_group && holds_terminal(job)) {
        resume(job);
        return;
    }
    /* With no terminal, SIGSTOP is a debugger's business, not job control. */
    if ((number == SIGSTOP && job->terminal < 0) || wake_on_news(job, true) < 0)
        return;
    pid_t foreground = job->in_foreground ? tcgetpgrp(job->terminal) : -1;
    bool terminal_is_inside = foreground > 0 && foreground != getpgrp() && !job->shares_group;
    if (terminal_is_inside)
        job->inner_group = foreground;
    /* The terminal stopped only the sandbox, and a script that waits for nsbox has to stop too. */
    bool waits_for_terminal = is_terminal_access(number) && job->terminal >= 0;
    bool whole_job = terminal_is_inside || (waits_for_terminal && !job->shares_group);
    stop(job, whole_job ? 0 : getpid(), number == SIGSTOP ? SIGTSTP : number);
    (void)wake_on_news(job, false);

    /* The kernel discards such a stop where no shell could undo it, and so for the command too. */
    sigset_t pending;
    if (number != SIGSTOP && sigpending(&pending) == 0 && !sigismember(&pending, SIGCONT))
        send_in(job, MESSAGE_SIGNAL_GROUP, SIGCONT);
}

void job_command_ended(struct job *job)
{
    struct message message;
    take_terminal_back(job);
    if (!job->serves_script || shutdown(job->channel, SHUT_WR) < 0)
        return;
    while (message_receive(job->channel, &message, NULL, 0) == 0)
        if (message.kind == MESSAGE_TYPED)
            job_signal_typed(job, message.value);
}

void job_end(struct job *job)
{
    take_terminal_back(job);
    close_fd(&job->terminal);
    if (job->deputy) {
        kill(job->deputy, SIGKILL);
        process_wait(job->deputy);
    }
}

/* bash ends a script on Ctrl-C only if the program that it waits for dies of it. */
void job_take_late_keys(void)
{
    process_set_blocked(SIG_UNBLOCK, SIGINT);
    process_set_blocked(SIG_UNBLOCK, SIGTSTP);
}
