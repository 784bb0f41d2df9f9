/*
 * inject LOG CALL ERROR nsbox ARG...
 *
 * Runs nsbox, and lists in LOG each system call that any of its processes makes until the command
 * starts, as PROCESS:NAME:NTH. The one that is named by CALL fails with the number ERROR.
 * Ends, as nsbox did, once no process is left.
 */
#include <err.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <seccomp.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PROCESSES = 16, MAX_CALLS = 1024, BROKEN = 99 };

struct injector {
    FILE *log;
    const char *victim;
    int error, listener, execs;
    sem_t is_listening;
    unsigned pids[MAX_PROCESSES];
    int counts[MAX_PROCESSES][MAX_CALLS];
};

/* Processes are numbered in the order of their first calls. */
static int process_number(struct injector *injector, unsigned pid)
{
    for (int i = 0; i < MAX_PROCESSES; i++)
        if (injector->pids[i] == pid || !injector->pids[i]) {
            injector->pids[i] = pid;
            return i;
        }
    errx(BROKEN, "too many processes");
}

static bool should_fail(struct injector *injector, const struct seccomp_notif *call)
{
    int number = call->data.nr;
    if (number == SCMP_SYS(execve))
        injector->execs++;
    if (injector->execs != 1 || number == SCMP_SYS(execve) || call->pid == (unsigned)getpid())
        return false;

    int process = process_number(injector, call->pid);
    char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number), label[100];
    snprintf(label, sizeof label, "%d:%s:%d", process, name ? name : "unknown",
             ++injector->counts[process][number % MAX_CALLS]);
    free(name);
    fprintf(injector->log, "%s\n", label);
    return strcmp(label, injector->victim) == 0;
}

static void *answer_calls(void *context)
{
    struct injector *injector = context;
    sem_wait(&injector->is_listening);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(injector->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
            continue; /* its caller was interrupted */
        struct seccomp_notif_resp answer = {.id = call.id};
        if (should_fail(injector, &call))
            answer.error = -injector->error;
        else
            answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        ioctl(injector->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    return NULL;
}

/* Binds this thread and its children. Waking the other thread takes a futex, so that passes. */
static int intercept_calls(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_NOTIFY);
    if (!filter || seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, getuid() != 0) < 0 ||
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(futex), 0) < 0 ||
        seccomp_load(filter) < 0)
        errx(BROKEN, "cannot intercept system calls");
    return seccomp_notify_fd(filter);
}

int main(int count, char **words)
{
    static struct injector injector;
    pthread_t thread;
    if (count < 5 || !(injector.log = fopen(words[1], "we")))
        errx(BROKEN, "bad arguments");
    injector.victim = words[2];
    injector.error = (int)strtol(words[3], NULL, 10);
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || sem_init(&injector.is_listening, 0, 0) < 0 ||
        pthread_create(&thread, NULL, answer_calls, &injector) != 0)
        errx(BROKEN, "cannot start");
    injector.listener = intercept_calls();
    sem_post(&injector.is_listening);

    pid_t nsbox = fork();
    if (nsbox == 0)
        execv(words[4], words + 4);
    int status;
    if (nsbox <= 0 || waitpid(nsbox, &status, 0) < 0)
        err(BROKEN, "%s", words[4]);
    while (wait(NULL) > 0)
        continue;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
