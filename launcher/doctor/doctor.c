/*
 * --doctor tries each kernel feature that nsbox uses, and then a whole sandbox. A trial may change
 * its process for good, so each runs in a child, whose exit also closes whatever the trial opened.
 */
#include "launcher/doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "launcher/broker/broker.h"
#include "launcher/resolve/resolve.h"
#include "launcher/sandbox/sandbox.h"
#include "launcher/supervise/supervise.h"
#include "seccomp/filter.h"

struct feature {
    const char *name;
    int (*try)(struct error *error);
    bool needs_namespaces;
    const char *effect; /* This is what its absence means, or NULL if no sandbox can start. */
    const char *fix;    /* It is NULL if the host probe has to find it, or none is needed. */
};

static int build_bare_tree(struct mount_tree *tree, struct error *error)
{
    const struct mount_op root = {.kind = MOUNT_BIND, .path = "/", .host_path = "/"};
    const struct plan plan = {.network = &(struct network_plan){.mode = NETWORK_NONE}};
    if (mounts_begin(tree, &plan, open("/proc/self", O_PATH | O_CLOEXEC), error) < 0)
        return -1;
    return mounts_apply(tree, &root, error);
}

static int try_mounts(struct error *error)
{
    if (build_bare_tree(&(struct mount_tree){0}, error) < 0)
        return -1;
    return mount_new("tmpfs", NULL, MOUNT_NOSUID_NODEV) < 0
               ? fail_errno(error, "cannot make a tmpfs")
               : 0;
}

static int try_pivot_root(struct error *error)
{
    struct mount_tree tree;
    if (build_bare_tree(&tree, error) < 0)
        return -1;
    if (fchdir(tree.root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0)
        return fail_errno(error, "refused");
    return 0;
}

static int try_proc(struct error *error)
{
    int proc = mount_new("proc", NULL, MOUNT_NOSUID_NODEV | MOUNT_ATTR_NOEXEC);
    return proc < 0 ? fail_errno(error, "refused") : 0;
}

static int set_no_new_privs(struct error *error)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? fail_errno(error, "no_new_privs") : 0;
}

static int try_filters(struct error *error)
{
    if (set_no_new_privs(error) < 0 || filter_install(FILTER_SOCKETS, error) < 0)
        return -1;
    return filter_install(FILTER_NAMESPACES, error);
}

/* Only a seccomp profile answers before the kernel has looked at the descriptor. */
static int try_setns(struct error *error)
{
    return setns(-1, CLONE_NEWNS) < 0 && errno != EBADF ? fail_errno(error, "refused") : 0;
}

static int try_inotify(struct error *error)
{
    return inotify_init1(IN_CLOEXEC) < 0 ? fail_errno(error, "refused") : 0;
}

static int need_landlock(int wanted, struct error *error)
{
    int abi = landlock_query_abi(error);
    if (abi < 0)
        return -1;
    if (abi == 0)
        return fail(error, "Landlock is absent or turned off");
    return abi < wanted ? fail(error, "needs ABI %d, and this kernel has %d", wanted, abi) : 0;
}

static int try_landlock_writes(struct error *error)
{
    return need_landlock(LANDLOCK_ABI_REFER, error);
}

static int try_landlock_signals(struct error *error)
{
    return need_landlock(LANDLOCK_ABI_SCOPES, error);
}

static int try_landlock_sockets(struct error *error)
{
    return need_landlock(LANDLOCK_ABI_UNIX_SOCKETS, error);
}

static const struct feature features[] = {
    {"the mount API", try_mounts, true, NULL, NULL},
    {"loopback in a network namespace", namespaces_set_up_loopback, true, NULL, NULL},
    {"pivot_root", try_pivot_root, true, "nsbox enters its root with chroot, which is as strict",
     NULL},
    {"a fresh /proc", try_proc, true, "/proc is empty inside",
     "proc = host shows the surrounding one; or leave no part of a container's /proc masked"},
    {"seccomp filters", try_filters, false, NULL, "boot a kernel with CONFIG_SECCOMP_FILTER"},
    {"the broker", broker_check_host, false, "placeholders reserve the protected names",
     "use Linux 5.19 or later, outside any other program that intercepts system calls"},
    {"running without namespaces", broker_check_bare_host, false,
     "no sandbox can start where namespaces are refused",
     "use Linux 5.19 or later with landlock in lsm="},
    {"setns", try_setns, false, "the sandbox stops when the host replaces a masked file",
     "allow it in the seccomp profile"},
    {"inotify", try_inotify, false, "nsbox polls for masked files that the host renames",
     "raise fs.inotify.max_user_instances, or boot a kernel with CONFIG_INOTIFY_USER"},
    {"Landlock for writes", try_landlock_writes, false, "only the mounts restrict writes",
     "boot Linux 5.19 or later with landlock in lsm="},
    {"Landlock for signals", try_landlock_signals, false, "in a pipeline, kill 0 fails inside",
     "boot Linux 6.12 or later with landlock in lsm="},
    {"Landlock for Unix sockets", try_landlock_sockets, false,
     "unix_sockets = private is an error, and auto means none",
     "boot Linux 7.1 or later with landlock in lsm="},
};

/* Builds a sandbox from the default policy, up to the moment at which a command would run. */
static int try_empty_sandbox(struct error *error)
{
    struct policy policy;
    struct caller caller;
    struct plan plan = {0};
    policy_init(&policy);
    /* /proc has its own line in the report, and never stops a launch. */
    policy.files.proc = PROC_NONE;
    /* In a new session, the sandbox cannot take the caller's terminal. */
    if (setsid() < 0)
        return fail_errno(error, "cannot start a session");
    if (caller_describe(&caller, "/", &plan.arena, error) < 0 ||
        choose_back_end(&caller, TRISTATE_AUTO, &plan.arena, error) < 0 ||
        resolve(&plan, &policy, &caller, &host_view, error) < 0)
        return -1;

    /* Nothing can have this path, and only a finished sandbox gets as far as not finding it. */
    ARRAY_PUSH(&plan.command, "/dev/null/nothing");
    ARRAY_PUSH(&plan.command, NULL);
    struct launch launch = {.plan = &plan,
                            .reports = {.events_fd = -1, .control_fd = -1},
                            .landlock_abi = caller.landlock_abi,
                            .own_arguments = (char *[]){(char[]){"nsbox"}, NULL}};
    return supervise(&launch, error) == EXIT_NOT_FOUND << 8 ? 0 : -1;
}

enum trial_place { OUTSIDE, IN_ALL_NAMESPACES, WITHOUT_USER_NAMESPACE };

static _Noreturn void child_main(int (*try)(struct error *), int channel)
{
    struct error error;
    SCOPED_FD self = open("/proc/self", O_PATH | O_CLOEXEC);
    if (message_send_fd(channel, MESSAGE_NEEDS_IDS, 0, self) < 0 ||
        message_await(channel, MESSAGE_GO) < 0)
        _exit(EXIT_SETUP);
    if (try && try(&error) < 0)
        _exit(message_send_error(channel, MESSAGE_FAILED, EXIT_SETUP, &error) < 0);
    _exit(message_send(channel, MESSAGE_ENDED, 0) < 0);
}

static int await_child(int channel, enum trial_place place, struct error *error)
{
    struct message message;
    SCOPED_FD process = -1;
    if (message_receive(channel, &message, &process, 1) < 0)
        return fail_errno(error, "the trial ended early");
    errno = ENOENT;
    if (place == IN_ALL_NAMESPACES && process < 0)
        return fail_errno(error, "cannot open /proc/self");
    if (place == IN_ALL_NAMESPACES && namespaces_map_ids(process, error) < 0)
        return -1;
    if (message_send(channel, MESSAGE_GO, 0) < 0 || message_receive(channel, &message, NULL, 0) < 0)
        return fail_errno(error, "the trial ended early");
    return message.type == MESSAGE_ENDED ? 0 : message_to_error(&message, error);
}

/* With no `try`, only getting to the place is tried. */
static int try_in_child(int (*try)(struct error *), enum trial_place place, struct error *error)
{
    unsigned more = CLONE_NEWNET | (place == IN_ALL_NAMESPACES ? CLONE_NEWUSER : 0);
    int ends[2];
    if (message_channel(ends) < 0)
        return fail_errno(error, "cannot make a channel");
    pid_t child = place == OUTSIDE ? fork() : namespaces_fork(more);
    close_fd(&ends[child == 0 ? 0 : 1]);
    if (child == 0)
        child_main(try, ends[1]);
    int result = child < 0 ? fail_errno(error, "refused") : await_child(ends[0], place, error);
    close_fd(&ends[0]);
    if (child > 0)
        process_wait(child);
    return result;
}

static bool namespaces_are_refused(void)
{
    struct error error;
    enum likelihood likelihood = probe_refusal();
    if (likelihood != POSSIBLE)
        return likelihood == CERTAIN;
    return try_in_child(try_mounts, IN_ALL_NAMESPACES, &error) < 0 &&
           (!has_capability(CAP_SYS_ADMIN) ||
            try_in_child(try_mounts, WITHOUT_USER_NAMESPACE, &error) < 0);
}

int choose_back_end(struct caller *caller, enum tristate namespaces, struct arena *arena,
                    struct error *error)
{
    uint64_t random;
    if (namespaces == TRISTATE_YES || (namespaces == TRISTATE_AUTO && !namespaces_are_refused()))
        return 0;
    if (broker_check_bare_host(error) < 0)
        return namespaces == TRISTATE_NO ? fail_within(error, "namespaces = no") : 0;
    if (getrandom(&random, sizeof random, 0) < 0)
        return fail_errno(error, "cannot choose a name for TMPDIR");
    caller->back_end = BACK_END_LANDLOCK;
    caller->can_have_broker = true;
    caller->run_name = arena_printf(arena, "%016" PRIx64, random);
    return 0;
}

void append_alternative(struct error *error)
{
    struct error obstacle;
    if (error->code != ERROR_HOST_REFUSED)
        return;
    if (broker_check_bare_host(&obstacle) == 0)
        error_set_text(error, "%s. Or set namespaces = no", error->text);
    else
        error_set_text(error, "%s. Nor can nsbox run without namespaces: %s", error->text,
                       obstacle.text);
}

/* Gives the cause and the fix a line each. */
static void add_error(struct text *report, const struct error *error)
{
    struct diagnosis diagnosis;
    text_add_escaped(report, error->text, "");
    text_add(report, "\n");
    if (diagnose_error(error, &diagnosis))
        text_printf(report, "     Cause: %s\n     Fix: %s\n", diagnosis.cause, diagnosis.fix);
}

static bool examine(struct text *report, const struct feature *feature, enum trial_place place)
{
    struct error error;
    if (try_in_child(feature->try, place, &error) == 0) {
        text_printf(report, "yes  %s\n", feature->name);
        return true;
    }
    error.code = feature->effect || feature->fix ? ERROR_OTHER : ERROR_HOST_REFUSED;
    text_printf(report, "no   %s: ", feature->name);
    add_error(report, &error);
    if (feature->effect)
        text_printf(report, "     Effect: %s\n", feature->effect);
    if (feature->fix)
        text_printf(report, "     Fix: %s\n", feature->fix);
    return false;
}

/* Returns the namespaces that a launch would end up in, or OUTSIDE. */
static enum trial_place examine_namespaces(struct text *report)
{
    const struct feature all = {.name = "user, mount, PID, network, IPC and UTS namespaces"};
    const struct feature most = {.name = "the same without a user namespace, by CAP_SYS_ADMIN"};
    if (examine(report, &all, IN_ALL_NAMESPACES))
        return IN_ALL_NAMESPACES;
    if (has_capability(CAP_SYS_ADMIN) && examine(report, &most, WITHOUT_USER_NAMESPACE))
        return WITHOUT_USER_NAMESPACE;
    return OUTSIDE;
}

int doctor_main(void)
{
    struct text report = {0};
    struct error error;
    enum trial_place inside = examine_namespaces(&report);
    for (const struct feature *feature = features; feature < features + COUNT_OF(features);
         feature++) {
        if (feature->needs_namespaces && inside == OUTSIDE)
            text_printf(&report, "?    %s: not tried\n", feature->name);
        else
            examine(&report, feature, feature->needs_namespaces ? inside : OUTSIDE);
    }
    bool starts = try_in_child(try_empty_sandbox, OUTSIDE, &error) == 0;
    text_add(&report, starts ? "\nA sandbox can start.\n" : "\nNo sandbox can start: ");
    if (!starts)
        add_error(&report, &error);
    int written = write_all(STDOUT_FILENO, report.bytes, report.length);
    if (written < 0)
        print_warning("cannot write to standard output: %s", strerror(errno));
    text_free(&report);
    return starts && written == 0 ? 0 : EXIT_SETUP;
}
