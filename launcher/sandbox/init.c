/*
 * Init is PID 1 of the sandbox. It builds the sandbox around itself, gives up its privileges, and
 * only then starts the command, which inherits every restriction.
 *
 * `stages`, at the end of this file, is the whole set-up; landlock.c has the list for a launch with
 * no namespaces. A launch runs every stage, and only the last starts a command, so no policy can
 * skip the confinement. If a stage fails, init exits, and the kernel destroys the namespaces.
 *
 * The mounts take as long as the network and the filters, so a second thread builds them. It shares
 * init's root and descriptors. But capabilities, filters and the network namespace belong to one
 * thread, and the command inherits those of the first. The order has these reasons:
 *
 *   1. Only the mounts need the ID maps, so the rest overlaps with the supervisor's writing them.
 *   2. The network needs capabilities. So do the filters, since no_new_privs is not set yet.
 *   3. The kernel allows a new procfs only while the host's is visible, and inherited descriptors
 *      are reopened through the host's root. Both therefore precede enter_root.
 *   4. Nobody can open the namespaces of a process that is not dumpable, so the mount monitor
 *      and the broker get their descriptors before drop_privileges.
 *   5. Landlock needs no_new_privs and the finished mounts.
 *   6. Init waits for the monitor as late as it can, so that the two work in parallel.
 */
#include "launcher/sandbox/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "netbridge/netbridge.h"

/* What the stages pass on to each other. */
struct init {
    const struct sandbox *sandbox;
    const struct plan *plan;
    struct mount_tree tree;
    int self;            /* This is init's directory in /proc. */
    int socket_requests; /* This is the channel to the bridge, or -1. */
    int monitor;         /* This is the channel to the mount monitor, or -1. */
    bool has_placeholders, has_builder;
    pthread_t builder;
};

typedef int init_stage(struct init *init, struct error *error);

/* A failure in either thread ends the whole process. */
static void run_stages(struct init *init, init_stage *const *stages)
{
    struct error error;
    for (; *stages; stages++) {
        if ((*stages)(init, &error) < 0) {
            (void)message_send_error(init->sandbox->channel, MESSAGE_FAILED, EXIT_SETUP, &error);
            _exit(EXIT_SETUP);
        }
    }
}

/* If the supervisor has died already, await_ids finds the channel closed. */
static int die_with_supervisor(struct init *init, struct error *error)
{
    process_rename(init->sandbox->own_arguments, "init");
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail_errno(error, "cannot set init's parent-death signal");
    return 0;
}

static int request_ids(struct init *init, struct error *error)
{
    init->self = open_proc_self();
    if (init->self < 0) {
        fail_refused(error, "cannot open /proc/self");
        error->errno_value = ENOENT; /* The cause is that /proc is missing, whatever failed last. */
        return -1;
    }
    if (message_send_fd(init->sandbox->channel, MESSAGE_NEEDS_IDS, 0, init->self) < 0)
        return fail_errno(error, "init cannot reach nsbox");
    return 0;
}

static int detach_from_host_mounts(struct init *init, struct error *error)
{
    return mounts_begin(&init->tree, init->plan, init->self, error);
}

static int await_ids(struct init *init, struct error *error)
{
    struct message message;
    if (message_receive(init->sandbox->channel, &message, &init->monitor, 1) < 0 ||
        message.type != MESSAGE_GO)
        return fail_errno(error, "init got no answer from nsbox");
    return 0;
}

static int await_from_monitor(const struct init *init, enum launch_message type,
                              struct error *error)
{
    if (init->monitor >= 0 && message_await(init->monitor, (int)type) < 0)
        return fail_errno(error, "init got no answer from the mount monitor");
    return 0;
}

/* build_mounts calls this early if it meets a reserved name. */
static int await_placeholders(struct init *init, struct error *error)
{
    if (init->has_placeholders)
        return 0;
    init->has_placeholders = true;
    return await_from_monitor(init, MESSAGE_PLACEHOLDERS, error);
}

static int build_mounts(struct init *init, struct error *error)
{
    mode_t callers_umask = umask(0);
    FOR_EACH (op, &init->plan->mounts) {
        if (op->flags & MOUNT_DEFERRED)
            continue;
        if (op->kind == MOUNT_RESERVE && await_placeholders(init, error) < 0)
            return -1;
        /* If the very first mount fails, the host refuses the mount API as a whole. */
        if (mounts_apply(&init->tree, op, error) < 0)
            return op == init->plan->mounts.items ? fail_as(error, ERROR_HOST_REFUSED) : -1;
    }
    umask(callers_umask);
    return 0;
}

static int reopen_inherited(struct init *init, struct error *error)
{
    return inherited_reopen(&init->tree, init->sandbox, error);
}

static int enter_root(struct init *init, struct error *error)
{
    const char *directory = init->plan->working_directory;
    if (mounts_enter(&init->tree, error) < 0)
        return -1;
    if (chdir(directory) < 0)
        return fail_errno(error, "cannot enter the working directory %s", directory);
    return 0;
}

static init_stage *const builder_stages[] = {
    await_ids, build_mounts, reopen_inherited, enter_root, await_placeholders, NULL,
};

static void *builder_main(void *init)
{
    run_stages(init, builder_stages);
    return NULL;
}

/* glibc can start no thread where a container's profile answers clone3(2) with EPERM. */
static int start_builder(struct init *init, struct error *error)
{
    (void)error;
    init->has_builder = thread_start(&init->builder, builder_main, init) == 0;
    if (!init->has_builder)
        run_stages(init, builder_stages);
    return 0;
}

static int join_builder(struct init *init, struct error *error)
{
    errno = init->has_builder ? pthread_join(init->builder, NULL) : 0;
    return errno ? fail_errno(error, "cannot wait for the mounts") : 0;
}

static int create_network(struct init *init, struct error *error)
{
    if (init->plan->network->mode == NETWORK_HOST)
        return 0;
    if (init->sandbox->unshares_network && unshare(CLONE_NEWNET) < 0)
        return fail_refused(error, "cannot create the namespaces");
    /*
     * The network namespace is the command's own, so it may bind any port there. This protects
     * nothing, so a container's read-only /proc/sys only leaves the low ports closed.
     */
    (void)write_file(init->self, "../sys/net/ipv4/ip_unprivileged_port_start", "0");
    return namespaces_set_up_loopback(error);
}

static int open_listeners(struct init *init, struct error *error)
{
    if (!init->sandbox->bridge)
        return 0;
    init->socket_requests = netbridge_enter(init->sandbox->bridge, error);
    return init->socket_requests < 0 ? -1 : 0;
}

static int send_mounts_to_monitor(struct init *init, struct error *error)
{
    static const char *const names[MONITOR_FD_COUNT] = {[MONITOR_FD_MOUNTINFO] = "mountinfo",
                                                        [MONITOR_FD_MOUNT_NAMESPACE] = "ns/mnt",
                                                        [MONITOR_FD_USER_NAMESPACE] = "ns/user"};
    if (init->monitor < 0)
        return 0;
    int fds[MONITOR_FD_COUNT] = {[MONITOR_FD_INIT] = (int)syscall(SYS_pidfd_open, 1, 0),
                                 [MONITOR_FD_ROOT] = init->tree.root,
                                 [MONITOR_FD_STAGING] = init->tree.staging};
    size_t count = init->sandbox->has_user_namespace ? MONITOR_FD_COUNT : MONITOR_FD_USER_NAMESPACE;
    for (size_t i = 0; i < count; i++) {
        if (names[i])
            fds[i] = openat(init->self, names[i], O_RDONLY | O_CLOEXEC);
        if (fds[i] < 0)
            return fail_errno(error, "cannot open the sandbox for the mount monitor");
    }
    if (message_send_fds(init->monitor, MESSAGE_BUILT, 0, fds, count) < 0)
        return fail_errno(error, "init cannot reach the mount monitor");
    return 0;
}

static int send_view_to_supervisor(struct init *init, struct error *error)
{
    const char *const names[VIEW_FD_COUNT] = {
        NULL, init->sandbox->has_user_namespace ? "ns/user" : NULL, "ns/ipc", "ns/uts",
        init->plan->network->mode == NETWORK_HOST ? NULL : "ns/net"};
    int fds[VIEW_FD_COUNT] = {init->tree.root};
    size_t count = 1;
    if (!init->sandbox->traps)
        return 0;
    for (size_t i = 0; i < VIEW_FD_COUNT; i++) {
        if (!names[i])
            continue;
        fds[count] = openat(init->self, names[i], O_RDONLY | O_CLOEXEC);
        if (fds[count++] < 0)
            return fail_errno(error, "cannot open the sandbox for the broker");
    }
    if (message_send_fds(init->sandbox->channel, MESSAGE_VIEW, 0, fds, count) < 0)
        return fail_errno(error, "init cannot reach nsbox");
    return 0;
}

static int drop_capabilities(struct init *init, struct error *error)
{
    (void)init;
    return confine_capabilities(error);
}

static int drop_privileges(struct init *init, struct error *error)
{
    (void)init;
    return confine_privileges(error);
}

static int enforce_landlock(struct init *init, struct error *error)
{
    return confine_with_landlock(init->sandbox, init->tree.root, error);
}

static int install_filters(struct init *init, struct error *error)
{
    return confine_with_seccomp(init->sandbox, error);
}

static int await_monitoring(struct init *init, struct error *error)
{
    return await_from_monitor(init, MESSAGE_MONITORING, error);
}

static int close_descriptors(struct init *init, struct error *error)
{
    const int own[] = {init->sandbox->channel, init->sandbox->cgroup, init->socket_requests,
                       init->monitor};
    return confine_descriptors(init->plan, own, COUNT_OF(own), error);
}

static int run_command(struct init *init, struct error *error)
{
    return reaper_run(init->sandbox, init->socket_requests, init->monitor, error);
}

static init_stage *const stages[] = {
    /* Start. */
    die_with_supervisor,
    request_ids,
    detach_from_host_mounts,
    start_builder,
    /* These overlap with builder_stages. */
    create_network,
    open_listeners,
    install_filters,
    drop_capabilities,
    /* From here on, init has one thread. */
    join_builder,
    send_mounts_to_monitor,
    send_view_to_supervisor,
    drop_privileges,
    enforce_landlock,
    await_monitoring,
    close_descriptors,
    /* Run. */
    run_command,
    NULL,
};

_Noreturn void init_main(const struct sandbox *sandbox)
{
    struct init init = {.sandbox = sandbox, .plan = sandbox->plan, .socket_requests = -1};
    run_stages(&init, stages);
    _exit(0);
}
