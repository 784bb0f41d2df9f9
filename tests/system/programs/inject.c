/*
 * inject LOG CALL ERROR nsbox ARG...
 *
 * Runs nsbox, and lists in LOG each system call that any of its processes makes until the command
 * starts, as PROCESS:NAME:NTH. After that it lists the calls of the supervisor and of the broker's
 * first thread. The one that is named by CALL fails with the number ERROR. Ends, as nsbox did, once
 * no process is left.
 *
 * It uses ptrace(2), since the broker needs the one seccomp listener that a process can have.
 */
#include <elf.h>
#include <err.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PROCESSES = 16, MAX_CALLS = 1024, BROKEN = 99 };

struct injector {
    FILE *log;
    const char *victim;
    int error, execs;
    pid_t nsbox, init, pids[MAX_PROCESSES];
    int counts[MAX_PROCESSES][MAX_CALLS];
};

/* Processes are numbered in the order of their first calls. */
static int process_number(struct injector *injector, pid_t pid)
{
    for (int i = 0; i < MAX_PROCESSES; i++)
        if (injector->pids[i] == pid || !injector->pids[i]) {
            injector->pids[i] = pid;
            return i;
        }
    errx(BROKEN, "too many processes");
}

/* Returns 0 for any thread but a process's first. */
static pid_t parent_of(pid_t pid)
{
    char line[100];
    long process = 0, parent = 0;
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = fopen(line, "re");
    while (status && !parent && fgets(line, sizeof line, status))
        if (strncmp(line, "Tgid:", 5) == 0)
            process = strtol(line + 5, NULL, 10);
        else if (strncmp(line, "PPid:", 5) == 0)
            parent = strtol(line + 5, NULL, 10);
    if (status)
        fclose(status);
    return process == pid ? (pid_t)parent : 0;
}

/* The broker is the one child that the supervisor starts after the command, if none connects. */
static bool is_broker(const struct injector *injector, pid_t pid)
{
    for (int i = 0; i < MAX_PROCESSES - 1; i++)
        if (injector->pids[i] == pid)
            return false;
    return parent_of(pid) == injector->nsbox;
}

static bool should_fail(struct injector *injector, pid_t pid, int number)
{
    char label[100], process[16];
    int index = MAX_PROCESSES - 1;
    if (!injector->execs || number == SCMP_SYS(execve) || pid == injector->init)
        return false;
    if (injector->execs == 1 || pid == injector->nsbox)
        index = process_number(injector, pid);
    else if (!is_broker(injector, pid))
        return false;
    if (injector->execs == 1)
        snprintf(process, sizeof process, "%d", index);
    else
        strcpy(process, pid == injector->nsbox ? "supervisor" : "broker");

    char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
    snprintf(label, sizeof label, "%s:%s:%d", process, name ? name : "unknown",
             ++injector->counts[index][number % MAX_CALLS]);
    free(name);
    fprintf(injector->log, "%s\n", label);
    return strcmp(label, injector->victim) == 0;
}

/* The kernel skips a call whose number is -1, and returns what the result's register holds. */
static void skip_call(pid_t pid, int error)
{
    struct user_regs_struct registers;
    struct iovec place = {&registers, sizeof registers};
    ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &place);
#ifdef __x86_64__
    registers.orig_rax = -1ULL;
    registers.rax = -error;
#else
    registers.regs[0] = -error;
    ptrace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, &(struct iovec){&(int){-1}, sizeof(int)});
#endif
    ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &place);
}

static void resume(struct injector *injector, pid_t pid, int status)
{
    struct __ptrace_syscall_info call;
    int event = status >> 16;
    injector->execs += event == PTRACE_EVENT_EXEC;
    /* When init wakes from vfork(2) the command runs, even if that has not been reported yet. */
    if (event == PTRACE_EVENT_VFORK && injector->execs == 1 && pid != injector->nsbox)
        injector->init = pid;
    if (event == PTRACE_EVENT_SECCOMP &&
        ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call) > 0 &&
        should_fail(injector, pid, (int)call.seccomp.nr))
        skip_call(pid, injector->error);
    ptrace(PTRACE_CONT, pid, 0, (long)(event ? 0 : WSTOPSIG(status)));
}

static void run_traced(int go, char **words)
{
    char byte;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRACE(0));
    if (read(go, &byte, 1) < 0 || close(go) < 0 || !filter ||
        seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, getuid() != 0) < 0 ||
        seccomp_load(filter) < 0)
        errx(BROKEN, "cannot intercept system calls");
    execv(words[0], words);
    err(BROKEN, "%s", words[0]);
}

int main(int count, char **words)
{
    static struct injector injector;
    const long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                         PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
    int go[2], result = 0;
    if (count < 5 || !(injector.log = fopen(words[1], "we")) || pipe(go) < 0)
        errx(BROKEN, "bad arguments");
    injector.victim = words[2];
    injector.error = (int)strtol(words[3], NULL, 10);
    injector.nsbox = fork();
    if (injector.nsbox == 0 && close(go[1]) == 0)
        run_traced(go[0], words + 4);
    if (injector.nsbox <= 0 || ptrace(PTRACE_SEIZE, injector.nsbox, 0, options) < 0)
        err(BROKEN, "cannot trace %s", words[4]);
    close(go[1]);

    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;)
        if (WIFSTOPPED(status))
            resume(&injector, pid, status);
        else if (pid == injector.nsbox)
            result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return result;
}
