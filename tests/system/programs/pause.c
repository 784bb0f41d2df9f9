/*
 * pause CALL NTH COMMAND...
 *
 * Runs the command. When its processes make that system call for the NTH time, this says "<paused>"
 * and holds the call until the FIFO `go` is opened. The CALL `any` counts every call.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BROKEN = 99 };

static _Noreturn void answer_calls(int listener, long nth)
{
    struct pollfd calls = {listener, POLLIN, 0};
    while (poll(&calls, 1, -1) > 0 && !(calls.revents & POLLHUP)) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
            continue; /* The listener does not exist yet, or a signal has ended the call. */
        if (--nth == 0 &&
            (dprintf(STDERR_FILENO, "<paused>\n") < 0 || open("go", O_RDONLY | O_CLOEXEC) < 0))
            _exit(BROKEN);
        struct seccomp_notif_resp answer = {call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        (void)ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    _exit(0);
}

int main(int count, char **words)
{
    if (count < 4)
        errx(BROKEN, "too few arguments");
    int is_any = strcmp(words[1], "any") == 0;
    scmp_filter_ctx filter = seccomp_init(is_any ? SCMP_ACT_NOTIFY : SCMP_ACT_ALLOW);
    if (!filter || (!is_any && seccomp_rule_add(filter, SCMP_ACT_NOTIFY,
                                                seccomp_syscall_resolve_name(words[1]), 0) < 0))
        errx(BROKEN, "cannot intercept %s", words[1]);
    /* The child shares the descriptors until the exec, and the listener gets the first free one. */
    int listener = dup(STDERR_FILENO);
    close(listener);
    pid_t child = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
    if (child == 0)
        answer_calls(listener, strtol(words[2], NULL, 10));
    /* Outside the job's process group, the child gets no key. */
    if (child < 0 || setpgid(child, child) < 0 || seccomp_load(filter) < 0)
        errx(BROKEN, "cannot intercept %s", words[1]);
    execvp(words[3], words + 3);
    err(BROKEN, "%s", words[3]);
}
