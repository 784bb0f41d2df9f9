/*
 * The launch of the back end that has no namespaces. It needs no capability and makes no mount.
 *
 *   supervisor
 *    `- broker        the outer Landlock domain: it can write only in the writable trees
 *        `- init      the same domain; it does for the command what PID 1 does, in reaper.c
 *            `- command   the inner domain: it can write only in TMPDIR
 *
 * Landlock lets a process trace and signal only its own domain and those nested in it. So the
 * broker can read the command's memory, the command cannot touch the broker or init, and none of
 * the three can reach a neighbour. Yama also wants the broker to be an ancestor of each process
 * that it reads.
 *
 * Init and the broker are both subreapers, and whichever outlives the other kills what is left.
 * `stages` is the whole set-up, and its last stage is the only code here that starts a command.
 */
#include "launcher/sandbox/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "seccomp/filter.h"

struct setup {
    struct sandbox *sandbox;
    const struct plan *plan;
    int outer_ruleset;
    int monitor; /* This is init's channel to the monitor, or -1. */
    pid_t init;  /* It is 0 until fork_init, and stays 0 in init. */
};

/* Neither process is PID 1, which the kernel would shield from these. */
static int block_signals(struct setup *setup, struct error *error)
{
    sigset_t all;
    (void)setup;
    sigfillset(&all);
    return sigprocmask(SIG_SETMASK, &all, NULL) < 0 ? fail_errno(error, "cannot block signals") : 0;
}

static int become_subreaper(struct setup *setup, struct error *error)
{
    (void)setup;
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return fail_errno(error, "cannot become a subreaper");
    return 0;
}

/* Root in a container may lack CAP_SETPCAP. Under no_new_privs, execve then gives nothing back. */
static int drop_privileges(struct setup *setup, struct error *error)
{
    (void)setup;
    if (has_capability(CAP_SETPCAP) ? capabilities_drop_all_except(0) : capabilities_keep(0))
        return fail_errno(error, "cannot drop the capabilities");
    return confine_privileges(error);
}

/* With no capability, not even its owner can list the parent, and so find another run's name. */
static int make_scratch(struct setup *setup, struct error *error)
{
    const char *path = setup->plan->scratch, *home = setup->plan->home.directory;
    struct arena arena = {0};
    struct stat status;
    mode_t callers_umask = umask(0);
    (void)mkdir(arena_copy_part(&arena, path, path_parent_length(path)), 0300);
    arena_free(&arena);
    SCOPED_FD parent = open_parent(path);
    if (parent < 0 || fstat(parent, &status) < 0)
        return fail_errno(error, "cannot create %s", path);
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(error, "cannot create %s: another user could replace it", path);
    if (mkdirat(parent, path_last_name(path), 0700) < 0)
        return fail_errno(error, "cannot create %s", path);
    if (home && path_is_within(home, path) && mkdir(home, 0700) < 0)
        return fail_errno(error, "cannot create %s", home);
    umask(callers_umask);
    return 0;
}

static int make_rulesets(struct setup *setup, struct error *error)
{
    return confine_make_rulesets(setup->sandbox, &setup->outer_ruleset, error);
}

static int enter_outer_domain(struct setup *setup, struct error *error)
{
    SCOPED_FD ruleset = take_fd(&setup->outer_ruleset);
    if (landlock_enforce(ruleset) < 0)
        return fail_errno(error, "cannot enforce the Landlock ruleset");
    return 0;
}

static int fork_init(struct setup *setup, struct error *error)
{
    setup->init = fork();
    return setup->init < 0 ? fail_errno(error, "cannot start init") : 0;
}

/* The supervisor can give only its own children a process group. */
static int report_to_supervisor(struct setup *setup, struct error *error)
{
    const struct sandbox *sandbox = setup->sandbox;
    process_rename(sandbox->own_arguments, "init");
    if (!sandbox->shares_group && setpgid(0, 0) < 0)
        return fail_errno(error, "cannot give the sandbox a process group");
    if (message_send(sandbox->channel, MESSAGE_FORKED, getpid()) < 0)
        return fail_errno(error, "init cannot reach nsbox");
    return 0;
}

static int enter_directory(struct setup *setup, struct error *error)
{
    const char *directory = setup->plan->working_directory;
    if (chdir(directory) < 0)
        return fail_errno(error, "cannot enter the working directory %s", directory);
    return 0;
}

/* Of two filters that give an errno, the later one wins, so the allow list comes first. */
static int install_filters(struct setup *setup, struct error *error)
{
    if (filter_install(FILTER_KNOWN_CALLS, error) < 0)
        return -1;
    return confine_with_seccomp(setup->sandbox, error);
}

static int await_supervisor(struct setup *setup, struct error *error)
{
    struct message message;
    if (message_receive(setup->sandbox->channel, &message, &setup->monitor, 1) < 0 ||
        message.type != MESSAGE_GO)
        return fail_errno(error, "init got no answer from nsbox");
    return 0;
}

/* The monitor has only the git check to do. The broker's exit tells it that nothing runs. */
static int await_monitor(struct setup *setup, struct error *error)
{
    if (setup->monitor < 0)
        return 0;
    SCOPED_FD broker = (int)syscall(SYS_pidfd_open, getppid(), 0);
    if (broker < 0 || message_send_fd(setup->monitor, MESSAGE_BUILT, 0, broker) < 0 ||
        message_await(setup->monitor, MESSAGE_PLACEHOLDERS) < 0 ||
        message_await(setup->monitor, MESSAGE_MONITORING) < 0)
        return fail_errno(error, "init got no answer from the mount monitor");
    return 0;
}

static int close_descriptors(struct setup *setup, struct error *error)
{
    const struct sandbox *sandbox = setup->sandbox;
    const int own[] = {sandbox->channel, sandbox->cgroup, sandbox->ruleset, setup->monitor};
    return confine_descriptors(setup->plan, own, COUNT_OF(own), error);
}

static int run_command(struct setup *setup, struct error *error)
{
    return reaper_run(setup->sandbox, -1, setup->monitor, error);
}

static int (*const stages[])(struct setup *setup, struct error *error) = {
    /* The broker's process runs these. */
    block_signals,
    become_subreaper,
    drop_privileges,
    make_scratch,
    make_rulesets,
    enter_outer_domain,
    fork_init,
    /* Init runs the rest. The command's process enters the inner domain, in command.c. */
    report_to_supervisor,
    become_subreaper,
    enter_directory,
    install_filters,
    await_supervisor,
    await_monitor,
    close_descriptors,
    run_command,
};

pid_t sandbox_fork_init(struct sandbox *sandbox)
{
    struct setup setup = {sandbox, sandbox->plan, .outer_ruleset = -1, .monitor = -1};
    struct error error;
    pid_t broker = getpid();
    for (size_t i = 0; i < COUNT_OF(stages) && !setup.init; i++) {
        if (stages[i](&setup, &error) < 0) {
            (void)message_send_error(sandbox->channel, MESSAGE_FAILED, EXIT_SETUP, &error);
            if (getpid() == broker)
                return -1;
            _exit(EXIT_SETUP);
        }
    }
    if (!setup.init)
        _exit(0);
    return setup.init;
}
