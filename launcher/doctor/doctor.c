/* --doctor tries each kernel feature that nsbox uses, and then a whole sandbox. */
#include "launcher/doctor/doctor.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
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
