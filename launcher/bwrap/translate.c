#include "launcher/bwrap/translate.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/capabilities.h"

/* Stands for a descriptor that is not open, whose own number nsbox may come to use. */
enum { NEVER_OPEN = INT_MAX };

/* For a descriptor that the command inherits as well. */
static int borrow(int fd)
{
    return fd == UNSET || fcntl(fd, F_GETFD) >= 0 ? fd : NEVER_OPEN;
}

/* For one that an option uses up. No inherited one is close-on-exec, so that marks it as used. */
static int claim(int fd)
{
    if (fd == UNSET)
        return fd;
    return fcntl(fd, F_GETFD) == 0 && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? fd : NEVER_OPEN;
}

/* A report's descriptor is closed early, which must not free the number of a standard stream. */
static int move_off_streams(int *fd, struct error *error)
{
    int stream = *fd;
    if (stream == UNSET || stream > STDERR_FILENO)
        return 0;
    *fd = fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return *fd < 0 || close(stream) < 0 ? fail_errno(error, "cannot move descriptor %d", stream)
                                        : 0;
}

static void plan_namespaces(struct translation *made, const struct request *request)
{
    unsigned unshared = request->unshared | (request->unshared_if_possible & CLONE_NEWUSER);
    if (getuid() != 0 && request->userns_fd == UNSET)
        unshared |= CLONE_NEWUSER;
    made->plan.shared_namespaces =
        (CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS) & ~unshared;
    made->plan.has_cgroup_namespace =
        (unshared & CLONE_NEWCGROUP) || ((request->unshared_if_possible & CLONE_NEWCGROUP) &&
                                         access("/proc/self/ns/cgroup", F_OK) == 0);
    made->network.mode = unshared & CLONE_NEWNET ? NETWORK_NONE : NETWORK_HOST;
    made->plan.follows_host_mounts = true;
    made->plan.host_name = request->host_name;
}

static bool mounts_terminals(const struct request *request)
{
    FOR_EACH (step, &request->steps)
        if (step->kind == STEP_DEVPTS)
            return true;
    return false;
}

static int plan_ids(struct translation *made, const struct request *request, struct error *error)
{
    struct identity *identity = &made->identity;
    struct ids own = {getuid(), getgid()};
    struct ids given = {(uid_t)request->uid, (gid_t)request->gid};
    struct ids wanted = {request->uid == UNSET ? own.uid : given.uid,
                         request->gid == UNSET ? own.gid : given.gid};
    bool differs = wanted.uid != own.uid || wanted.gid != own.gid;
    identity->assumed = request->userns_fd == UNSET ? (struct ids){(uid_t)-1, (gid_t)-1} : given;
    if (made->plan.shared_namespaces & CLONE_NEWUSER) {
        if (differs && request->userns_fd == UNSET)
            return fail(error, "Specifying --%cid requires --unshare-user or --userns",
                        wanted.uid != own.uid ? 'u' : 'g');
        return 0;
    }
    identity->needs_user_namespace = own.uid != 0 || differs || (request->unshared & CLONE_NEWUSER);
    /* With --dev, bubblewrap mounts as root and nests the command's namespace in that one. */
    identity->mapped = mounts_terminals(request) ? (struct ids){0, 0} : wanted;
    identity->nested = wanted;
    identity->nests = request->userns_block_fd == UNSET &&
                      (request->disables_userns || identity->mapped.uid != wanted.uid ||
                       identity->mapped.gid != wanted.gid);
    return 0;
}

static bool has_selinux(void)
{
    struct statfs status;
    return statfs("/sys/fs/selinux", &status) == 0 && (uint32_t)status.f_type == SELINUX_MAGIC;
}

static int plan_identity(struct translation *made, const struct request *request,
                         struct error *error)
{
    bool is_root = getuid() == 0;
    uint64_t usual = 0;
    if ((request->exec_label || request->file_label) && !has_selinux())
        return fail(error, "labeling not supported on this system");
    if (is_root && capabilities_in_effect(&usual) < 0)
        return fail_errno(error, "cannot read the capabilities");
    made->identity = (struct identity){
        .outer_user_namespace = borrow(request->userns_fd),
        .outer_pid_namespace = borrow(request->pidns_fd),
        .inner_user_namespace = borrow(request->userns2_fd),
        .maps_written = borrow(request->userns_block_fd),
        .forbids_user_namespaces = request->disables_userns,
        .expects_no_user_namespaces = request->disables_userns || request->asserts_userns_disabled,
        .capabilities = (usual & ~request->dropped_capabilities) | request->added_capabilities,
        .hands_capabilities_on =
            !is_root || request->added_capabilities || request->dropped_capabilities,
        .exec_label = request->exec_label,
        .file_label = request->file_label,
    };
    return plan_ids(made, request, error);
}

static bool needs_store(const struct request *request)
{
    FOR_EACH (step, &request->steps)
        if (step->kind == STEP_BIND_COPY || step->kind == STEP_OVERLAY)
            return true;
    return false;
}

static void plan_steps(struct plan *plan, const struct request *request)
{
    const struct step root = {.kind = STEP_TMPFS, .path = "/", .mode = 0755};
    bool has_own_processes = (request->unshared & CLONE_NEWPID) || request->pidns_fd != UNSET;
    if (needs_store(request)) {
        ARRAY_PUSH(&plan->steps, root);
        ARRAY_PUSH(&plan->steps, (struct step){.kind = STEP_FOLDER, .path = "/store"});
        ARRAY_PUSH(&plan->steps, (struct step){.kind = STEP_STORE, .path = "/store"});
    }
    ARRAY_PUSH(&plan->steps, root);
    FOR_EACH (given, &request->steps) {
        struct step step = *given;
        if (step.kind == STEP_COPY || step.kind == STEP_BIND_COPY || step.kind == STEP_BIND_OPEN)
            step.fd = claim(step.fd);
        if (step.kind == STEP_FILE_SYSTEM && !has_own_processes &&
            strcmp(step.source, "proc") == 0) {
            step.kind = STEP_BIND;
            step.source = "/proc";
        }
        ARRAY_PUSH(&plan->steps, step);
    }
}

static void plan_child(struct plain_child *child, const struct request *request)
{
    bool needs_waiter = (request->unshared & CLONE_NEWPID) || request->lock_files.count ||
                        request->sync_fd != UNSET;
    *child = (struct plain_child){
        .program = request->command.items[0],
        .has_waiter = needs_waiter && !request->is_pid_1,
        .has_own_session = request->has_new_session,
        .dies_with_parent = request->dies_with_parent,
        .lock_files = request->lock_files,
    };
    child->info_fd = claim(request->info_fd);
    child->status_fd = claim(request->status_fd);
    child->start_fd = claim(request->block_fd);
    child->held_fd = child->has_waiter ? claim(request->sync_fd) : UNSET;
    FOR_EACH (fd, &request->filter_fds)
        ARRAY_PUSH(&child->filter_fds, claim(*fd));
}

static void plan_command(struct translation *made, struct request *request)
{
    struct plan *plan = &made->plan;
    string_array *folders = &made->child.working_folders;
    if (request->argv0)
        request->command.items[0] = request->argv0;
    ARRAY_PUSH(&request->command, NULL);
    ARRAY_PUSH(&request->environment, NULL);
    plan->command = request->command;
    plan->environment = request->environment;
    plan->working_folder = "/";
    environ = (char **)plan->environment.items; /* HOME and PWD count as the options left them */
    if (request->chdir) {
        ARRAY_PUSH(folders, request->chdir);
        return;
    }
    const char *choices[] = {get_current_dir_name(), getenv("HOME"), "/"};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (choices[i])
            ARRAY_PUSH(folders, choices[i]);
}

int translate(struct translation *made, struct request *request, struct error *error)
{
    made->plan = (struct plan){.network = &made->network,
                               .identity = &made->identity,
                               .plain_child = &made->child,
                               .is_unfiltered = true};
    plan_namespaces(made, request);
    if (plan_identity(made, request, error) < 0)
        return -1;
    plan_child(&made->child, request);
    plan_steps(&made->plan, request);
    plan_command(made, request);
    if (move_off_streams(&made->child.info_fd, error) < 0)
        return -1;
    return move_off_streams(&made->child.status_fd, error);
}
