/* The least that any launcher pays: one clone into nsbox's namespaces, and the command's exec. */
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    long flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC |
                 CLONE_NEWUTS | SIGCHLD;
    int status;
    pid_t child = argc < 2 ? -1 : (pid_t)syscall(SYS_clone, flags, NULL, NULL, NULL, NULL);
    if (child == 0)
        return execv(argv[1], argv + 1);
    return child < 0 || waitpid(child, &status, 0) < 0 || status != 0;
}
