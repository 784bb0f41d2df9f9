#include "base/process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void process_rename(char **arguments, const char *name)
{
    size_t room = arguments[0] ? strlen(arguments[0]) + 1 : 0;
    for (char **argument = arguments; *argument; argument++)
        memset(*argument, 0, strlen(*argument));
    (void)snprintf(arguments[0], room, "%s", name);
    (void)prctl(PR_SET_NAME, name);
}

int process_signal_mask(sigset_t *mask)
{
    return (int)syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, mask, NSIG / 8);
}

void process_set_blocked(int how, int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    (void)sigprocmask(how, &only, NULL);
}

int process_wait(pid_t child)
{
    int status;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return -1;
    return status;
}

_Noreturn void process_end_as(int wait_status)
{
    if (WIFEXITED(wait_status))
        _exit(WEXITSTATUS(wait_status));
    int number = WTERMSIG(wait_status);
    (void)prctl(PR_SET_DUMPABLE, 0); /* a core of this process would help nobody */
    (void)signal(number, SIG_DFL);
    process_set_blocked(SIG_UNBLOCK, number);
    (void)kill(getpid(), number);
    _exit(128 + number); /* PID 1 of a container cannot signal itself */
}
