/*
 * The stages that apply to the command's process alone, between vfork(2) and execve(2). Its parent
 * is already confined. Nothing here needs a namespace.
 *
 * vfork saves copying the page tables. It is safe because the parent has one thread and no signal
 * handler, and sleeps until the exec. The two share their memory until then.
 */
#include "launcher/sandbox/internal.h"

#include <errno.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "seccomp/filter.h"

/* This is a stop signal that arrived before the exec. The parent sends it again afterwards. */
static volatile sig_atomic_t deferred_stop;

static void defer_stop(int number)
{
    deferred_stop = number;
}

static int catch_stop(int number, struct error *error)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 ||
        (action.sa_handler == SIG_DFL && signal(number, defer_stop) == SIG_ERR))
        return fail_errno(error, "cannot prepare the command's signals");
    return 0;
}

/*
 * A child that stopped before its exec would leave the parent asleep in vfork. execve resets these
 * handlers. In a shared process group, another member's use of the terminal stops the whole group.
 */
static int catch_stops(const struct sandbox *sandbox, struct error *error)
{
    if (sandbox->shares_group && (catch_stop(SIGTTIN, error) < 0 || catch_stop(SIGTTOU, error) < 0))
        return -1;
    return catch_stop(SIGTSTP, error);
}

/* The broker may have to read the arguments of execve from the memory that init shares. */
static int enter_domain(const struct sandbox *sandbox, struct error *error)
{
    if (sandbox->ruleset >= 0 &&
        (landlock_enforce(sandbox->ruleset) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0))
        return fail_errno(error, "cannot enforce the command's Landlock ruleset");
    return 0;
}

/* The filters then refuse what they had left to a listener that served only the reports. */
static int do_without_reports(const struct sandbox *sandbox, struct error *error)
{
    struct sandbox untrapped = *sandbox;
    untrapped.traps = 0;
    print_warning("file reports are off: %s", error->text);
    return confine_with_seccomp(&untrapped, error);
}

static int await_supervisor(const struct sandbox *sandbox, struct error *error)
{
    SCOPED_FD listener = sandbox->traps ? filter_install_traps(sandbox->traps, error) : -1;
    if (listener < 0 && (sandbox->plan->broker.is_used || sandbox->plan->has_syslog))
        return -1;
    if (listener < 0 && sandbox->traps && do_without_reports(sandbox, error) < 0)
        return -1;
    if (message_send_fd(sandbox->channel, MESSAGE_READY, 0, listener) < 0 ||
        message_await(sandbox->channel, MESSAGE_GO) < 0)
        return fail_errno(error, "init cannot reach nsbox");
    return 0;
}

/* Init stays outside the cgroup, so neither a fork bomb nor the OOM killer can reach it. */
static int join_cgroup(const struct sandbox *sandbox, struct error *error)
{
    if (sandbox->cgroup >= 0 && write_all(sandbox->cgroup, "0", 1) < 0)
        return fail_errno(error, "cannot move the command into its cgroup");
    return 0;
}

static int set_listen_pid(const struct sandbox *sandbox, struct error *error)
{
    static char variable[32];
    if (!sandbox->plan->is_activated)
        return 0;
    (void)snprintf(variable, sizeof variable, "LISTEN_PID=%d", getpid());
    return putenv(variable) != 0 ? fail_errno(error, "cannot set LISTEN_PID") : 0;
}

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

static int set_limits(const struct sandbox *sandbox, struct error *error)
{
    FOR_EACH (limit, &sandbox->plan->limits)
        if (set_limit(limit, error) < 0)
            return -1;
    return 0;
}

static int restore_signals(const struct sandbox *sandbox, struct error *error)
{
    const struct caller_signals *signals = &sandbox->signals;
    if ((signals->ignores_children && signal(SIGCHLD, SIG_IGN) == SIG_ERR) ||
        sigprocmask(SIG_SETMASK, &signals->mask, NULL) < 0)
        return fail_errno(error, "cannot restore the caller's signals");
    return 0;
}

static int (*const stages[])(const struct sandbox *sandbox, struct error *error) = {
    catch_stops, enter_domain, await_supervisor, set_listen_pid,
    join_cgroup, set_limits,   restore_signals,
};

/* Returns only if the command cannot run, and then gives the exit status for that. */
static int execute(const struct sandbox *sandbox, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (stages[i](sandbox, error) < 0)
            return EXIT_SETUP;
    const char *const *command = sandbox->plan->command.items;
    process_execute(command[0], command);
    fail_errno(error, "cannot run %s", command[0]);
    return errno == ENOENT || errno == ENOTDIR ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

/* This is never inlined, so that the child does not write to the parent's stack frame. */
static _Noreturn __attribute__((noinline)) void become_command(const struct sandbox *sandbox)
{
    struct error error;
    int status = execute(sandbox, &error);
    (void)message_send_error(sandbox->channel, MESSAGE_FAILED, status, &error);
    _exit(status);
}

pid_t command_start(const struct sandbox *sandbox, int *stop, struct error *error)
{
    environ = (char **)sandbox->plan->environment.items; /* execvp takes PATH from here too. */
    pid_t pid = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (pid == 0)
        become_command(sandbox); // NOLINT(clang-analyzer-unix.Vfork)
    if (sandbox->ruleset >= 0 && confine_privileges(error) < 0)
        return -1;
    *stop = deferred_stop;
    return pid < 0 ? fail_errno(error, "cannot start the command") : pid;
}
