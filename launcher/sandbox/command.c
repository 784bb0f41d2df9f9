#include "launcher/sandbox/command.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/sandbox/message.h"
#include "seccomp/filter.h"

static int set_limit(const struct limit_rule *limit, struct error *error)
{
    struct rlimit callers;
    if (setrlimit((uint8_t)limit->resource, &(struct rlimit){limit->value, limit->value}) == 0)
        return 0;
    if (errno == EPERM && getrlimit((uint8_t)limit->resource, &callers) == 0)
        return fail(error, "%s: %s is above the caller's hard limit of %llu", limit->origin,
                    limit->key, (unsigned long long)callers.rlim_max);
    return fail_errno(error, "%s: cannot set %s", limit->origin, limit->key);
}

static int restore_signals(const struct caller_signals *signals, struct error *error)
{
    if ((signals->ignores_children && signal(SIGCHLD, SIG_IGN) == SIG_ERR) ||
        sigprocmask(SIG_SETMASK, &signals->mask, NULL) < 0)
        return fail_errno(error, "cannot restore the caller's signals");
    return 0;
}

/* The observer decides nothing, so the sandbox is as tight without it. */
static int announce(const struct init *init, struct error *error)
{
    int observer = init->is_observed ? filter_install_observer(error) : -1;
    if (init->is_observed && observer < 0)
        print_warning("file reports are off: %s", error->text);
    if (message_send_fds(init->channel, MESSAGE_READY, 0, &observer, observer < 0 ? 0 : 1) < 0 ||
        message_await(init->channel, MESSAGE_GO) < 0)
        return fail_errno(error, "init cannot reach nsbox");
    return 0;
}

static int prepare(const struct init *init, struct error *error)
{
    if (announce(init, error) < 0)
        return -1;
    FOR_EACH (limit, &init->plan->limits)
        if (set_limit(limit, error) < 0)
            return -1;
    return restore_signals(&init->signals, error);
}

/* Returns only if execve fails, and then the exit status for that. */
static int execute(const struct plan *plan, struct error *error)
{
    const char *program = plan->command.items[0];
    process_execute(program, plan->command.items);
    fail_errno(error, "cannot run %s", program);
    return errno == ENOENT || errno == ENOTDIR ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

static volatile sig_atomic_t stop_is_owed;

static void put_stop_off(int number)
{
    stop_is_owed = number;
}

/* Stopped before its exec, the child would leave init asleep in vfork. The exec undoes this. */
static int catch_stop(int number, struct error *error)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 ||
        (action.sa_handler == SIG_DFL && signal(number, put_stop_off) == SIG_ERR))
        return fail_errno(error, "cannot prepare the command's signals");
    return 0;
}

/* In a shared group, another process's use of the terminal stops the whole group. */
static int catch_stops(const struct init *init, struct error *error)
{
    if (init->shares_group && (catch_stop(SIGTTIN, error) < 0 || catch_stop(SIGTTOU, error) < 0))
        return -1;
    return catch_stop(SIGTSTP, error);
}

static _Noreturn __attribute__((noinline)) void become_command(const struct init *init)
{
    struct error error;
    int status = EXIT_SETUP;
    if (catch_stops(init, &error) == 0 && prepare(init, &error) == 0)
        status = execute(init->plan, &error);
    (void)message_send_error(init->channel, MESSAGE_FAILED, status, &error);
    _exit(status);
}

pid_t command_start(const struct init *init, struct error *error)
{
    environ = (char **)init->plan->environment.items; /* also for execvp's PATH */
    /* Safe, as init has one thread and no handler, and is at rest until the exec. */
    pid_t pid = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (pid == 0)
        become_command(init); // NOLINT(clang-analyzer-unix.Vfork)
    if (pid > 0 && stop_is_owed)
        kill(pid, stop_is_owed);
    return pid < 0 ? fail_errno(error, "cannot start the command") : pid;
}
