/*
 * Decides the sandbox's process group, and which group is in the terminal's foreground.
 *
 * Sharing the caller's group across a PID namespace goes wrong in several ways: kill(0) reaches
 * outsiders, an editor cannot suspend itself, and an interactive shell cannot name its own group.
 * So the sandbox gets a group of its own, led by init, and borrows the terminal with tcsetpgrp(3).
 * The exception is a pipeline, whose other programs need the terminal too. There the sandbox stays
 * in their group, and the terminal is left alone.
 */
#include "launcher/supervise/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WATCHDOG_WAIT_MS = 500 };

static bool is_piped(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

void foreground_plan(struct foreground *foreground)
{
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    *foreground = (struct foreground){.terminal = terminal};
    if (terminal < 0)
        return;
    pid_t group = getpgrp(); /* This is 0 if its leader is outside nsbox's PID namespace. */
    bool leads_group = group == getpid();
    bool in_pipeline = is_piped(STDIN_FILENO) || is_piped(STDOUT_FILENO) || is_piped(STDERR_FILENO);
    bool was_given_terminal = leads_group || tcgetpgrp(STDIN_FILENO) > 0;
    foreground->shares_group = in_pipeline || !was_given_terminal || group == 0;
    foreground->serves_script = !foreground->shares_group && !leads_group;
}

/* Returns -1 if there is no terminal. */
static pid_t current_group(const struct foreground *foreground)
{
    return foreground->terminal < 0 ? -1 : tcgetpgrp(foreground->terminal);
}

bool foreground_can_lend(const struct foreground *foreground)
{
    return !foreground->shares_group && current_group(foreground) == getpgrp();
}

void foreground_lend(struct foreground *foreground)
{
    if (!foreground_can_lend(foreground)) {
        foreground->is_lent = current_group(foreground) == foreground->init;
        return;
    }
    /* If the shell takes the terminal just now, SIGTTOU stops nsbox before it can steal it. */
    process_set_blocked(SIG_UNBLOCK, SIGTTOU);
    if (tcsetpgrp(foreground->terminal, foreground->inner_group) < 0)
        (void)tcsetpgrp(foreground->terminal, foreground->init);
    process_set_blocked(SIG_BLOCK, SIGTTOU);
    foreground->is_lent = true;
}

/* Says whether the group's leader is known to be in nsbox's own PID namespace. */
static bool is_outside(pid_t group)
{
    char path[sizeof "/proc/2147483647/ns/pid"];
    struct stat theirs, ours;
    (void)snprintf(path, sizeof path, "/proc/%u/ns/pid", (unsigned)group);
    return stat(path, &theirs) == 0 && stat("/proc/self/ns/pid", &ours) == 0 &&
           is_same_file(&theirs, &ours);
}

bool foreground_save(struct foreground *foreground)
{
    pid_t group = current_group(foreground);
    if (!foreground->is_lent || group <= 0 || group == getpgrp())
        return false;
    /* The shell takes the terminal when a script stops, which it can do before the command. */
    if (group != foreground->init && is_outside(group) &&
        descendants_include(foreground->init, group) <= 0)
        return false;
    foreground->inner_group = group;
    return true;
}

void foreground_reclaim(struct foreground *foreground)
{
    if (foreground_save(foreground))
        (void)tcsetpgrp(foreground->terminal, getpgrp());
}

bool foreground_restore(const struct foreground *foreground)
{
    pid_t group = current_group(foreground);
    if (group <= 1)
        return false;
    /* A shell inside may have left the terminal to one of its jobs, which has no process now. */
    bool is_inside =
        group == foreground->init || (foreground->is_lent && kill(-group, 0) < 0 && errno == ESRCH);
    return is_inside && tcsetpgrp(foreground->terminal, getpgrp()) == 0;
}

/* The watchdog outlives a killed nsbox for as long as the kernel may need to empty the sandbox. */
static void watchdog_main(const struct foreground *foreground, int lifeline)
{
    if (close_other_fds(0, (int[]){lifeline, foreground->terminal}, 2) < 0 ||
        read(lifeline, &(char){0}, 1) != 0)
        return;
    for (int ms = 0; ms < WATCHDOG_WAIT_MS && current_group(foreground) != getpgrp(); ms++) {
        if (foreground_restore(foreground))
            kill(0, SIGCONT); /* The script may have been stopped by SIGTTIN meanwhile. */
        else
            poll(NULL, 0, 1);
    }
}

/* A shell takes its terminal back by itself, but a script would be left in the background. */
static int start_watchdog(struct foreground *foreground)
{
    int lifeline[2]; /* The write end stays open until nsbox dies. */
    if (pipe2(lifeline, O_CLOEXEC) < 0)
        return -1;
    foreground->is_lent = foreground_can_lend(foreground); /* The child needs this in its copy. */
    pid_t pid = fork();
    if (pid < 0)
        return -1;
    if (pid == 0) {
        watchdog_main(foreground, lifeline[0]);
        _exit(0);
    }
    foreground->watchdog = pid;
    return close(lifeline[0]);
}

int foreground_begin(struct foreground *foreground, pid_t init, struct error *error)
{
    foreground->init = init;
    foreground->inner_group = init;
    if (foreground->shares_group)
        return 0;
    if (setpgid(init, init) < 0 && getpgid(init) != init)
        return fail_errno(error, "cannot give the sandbox a process group");
    if (foreground->serves_script && start_watchdog(foreground) < 0)
        return fail_errno(error, "cannot start the process that restores the terminal");
    return 0;
}

void foreground_end(struct foreground *foreground)
{
    foreground_restore(foreground);
    close_fd(&foreground->terminal);
    if (foreground->watchdog) {
        kill(foreground->watchdog, SIGKILL);
        process_wait(foreground->watchdog);
    }
}
