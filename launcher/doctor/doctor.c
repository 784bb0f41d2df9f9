#include "launcher/doctor/doctor.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Tries the namespaces that every sandbox needs. */
int doctor_main(void)
{
    long child = syscall(SYS_clone,
                         CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC |
                             CLONE_NEWUTS | SIGCHLD,
                         0, 0, 0, 0);
    if (child == 0)
        _exit(0);
    if (child > 0)
        return waitpid((pid_t)child, NULL, 0) < 0 ? EXIT_SETUP : 0;
    struct error error;
    fail_errno(&error, "cannot create the namespaces");
    doctor_explain_refusal(&error, errno);
    say("%s", error.text);
    return EXIT_SETUP;
}
