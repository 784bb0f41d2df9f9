#include "base/base.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef __GLIBC__
/* Returns 1, or -1 on failure. Either ends the walk at the first object, which is the program. */
static int protect_relro(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size, (void)unused;
    uintptr_t page_mask = ~((uintptr_t)getpagesize() - 1);
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        if (program->dlpi_phdr[i].p_type != PT_GNU_RELRO)
            continue;
        uintptr_t start = program->dlpi_addr + program->dlpi_phdr[i].p_vaddr;
        uintptr_t end = (start + program->dlpi_phdr[i].p_memsz) & page_mask;
        start &= page_mask;
        if (mprotect((void *)start, end - start, PROT_READ) < 0)
            return -1;
    }
    return 1;
}

/* musl makes the relocated tables read-only (RELRO) only in a dynamically linked program. */
__attribute__((constructor)) static void apply_relro(void)
{
    if (dl_iterate_phdr(protect_relro, NULL) > 0)
        return;
    print_warning("cannot make the relocated data read-only: %s", strerror(errno));
    _exit(EXIT_SETUP);
}
#endif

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

/* execvp also says EACCES when it merely met a directory in PATH that it may not search. */
static bool is_in_path(const char *name)
{
    for (const char *directory = getenv("PATH"); directory; directory = strchr(directory, ':')) {
        char path[PATH_MAX];
        directory += *directory == ':';
        int length = (int)strcspn(directory, ":");
        (void)snprintf(path, sizeof path, "%.*s%s%s", length, directory, length ? "/" : "", name);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

/* glibc's execvp gives a script with no #! line to the shell, as POSIX asks. musl's does not. */
static void execute_as_script(const char *program, const char *const *arguments)
{
    const char *const opening[] = {"sh", "-c", "exec \"$0\" \"$@\"", program};
    string_array words = {0};
    for (size_t i = 0; i < COUNT_OF(opening); i++)
        ARRAY_PUSH(&words, opening[i]);
    for (size_t i = 1; arguments[i]; i++)
        ARRAY_PUSH(&words, arguments[i]);
    ARRAY_PUSH(&words, NULL);
    execv("/bin/sh", (char *const *)words.items);
    ARRAY_FREE(&words);
}

void process_execute(const char *program, const char *const *arguments)
{
    execvp(program, (char *const *)arguments);
    int reason = errno;
    if (reason == ENOEXEC)
        execute_as_script(program, arguments);
    if (reason == EACCES && !strchr(program, '/') && !is_in_path(program))
        reason = ENOENT;
    errno = reason;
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
    (void)prctl(PR_SET_DUMPABLE, 0); /* A core dump of this process would help nobody. */
    (void)signal(number, SIG_DFL);
    process_set_blocked(SIG_UNBLOCK, number);
    (void)kill(getpid(), number);
    _exit(128 + number); /* PID 1 of a container cannot signal itself. */
}

int thread_start(pthread_t *thread, void *(*run)(void *context), void *context)
{
    pthread_attr_t attributes;
    if ((errno = pthread_attr_init(&attributes)))
        return -1;
    int reason = pthread_attr_setstacksize(&attributes, 256 * 1024);
    if (!reason)
        reason = pthread_create(thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    errno = reason;
    return reason ? -1 : 0;
}
