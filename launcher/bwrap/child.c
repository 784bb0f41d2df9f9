/*
 * The child, from its first moment in the new namespaces to the command. `stages`, at the end of
 * the file, is the whole story. Its order follows from these facts:
 *
 *   - What needs no ids comes first, while the parent writes the id maps.
 *   - The SELinux labels and the ids must be set before the first file is made.
 *   - Mounting needs capabilities in the first user namespace, so the second one comes after it.
 *   - The caller's seccomp filters may allow very little. They are installed last, and after them
 *     the command's process only calls execve, and the reaper only wait and write.
 *
 * A stage that fails ends the child before the command exists.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/bwrap/internal.h"

struct bwrap_child {
    const struct bwrap_sandbox *sandbox;
    const struct bwrap_request *request;
    int channel; /* It leads to the parent. */
    int self;    /* This is the process's own directory in /proc. */
    ARRAY(struct text) filters;
};

static int announce(const struct bwrap_child *child, enum bwrap_message type, int fd,
                    struct error *error)
{
    if (message_send_fd(child->channel, (int)type, 0, fd) < 0)
        return fail_errno(error, "Can't reach the parent");
    return 0;
}

static int await_parent(struct bwrap_child *child, struct error *error)
{
    if (message_await(child->channel, BWRAP_GO) < 0)
        return fail_errno(error, "Lost contact with the parent");
    return 0;
}

/* If the parent died before this call, the next await_parent finds the channel closed. */
static int set_parent_death_signal(bool is_wanted, struct error *error)
{
    if (prctl(PR_SET_PDEATHSIG, is_wanted ? SIGKILL : 0) < 0)
        return fail_errno(error, "Can't set the parent-death signal");
    return 0;
}

static int die_with_parent(struct bwrap_child *child, struct error *error)
{
    (void)child;
    return set_parent_death_signal(true, error);
}

/* Their reader may wait for the end of the stream before it lets the set-up go on. */
static int close_info_fds(struct bwrap_child *child, struct error *error)
{
    (void)error;
    if (child->request->info_fd != UNSET)
        close(child->request->info_fd);
    if (child->request->status_fd != UNSET)
        close(child->request->status_fd);
    return 0;
}

static int ask_for_id_maps(struct bwrap_child *child, struct error *error)
{
    child->self = open_proc_self();
    if (child->self >= 0)
        return announce(child, BWRAP_CREATED, child->self, error);
    fail_errno(error, "Can't open /proc/self");
    error->errno_value = ENOENT; /* The cause is the missing /proc, not the failure to mount one. */
    return fail_as(error, ERROR_HOST_REFUSED);
}

/* What the host mounts later shows in the binds, and nothing mounted here shows on the host. */
static int make_mounts_slaves(struct bwrap_child *child, struct error *error)
{
    (void)child;
    return root_make_slave() < 0 ? fail_refused(error, "Failed to make / slave") : 0;
}

static int set_up_loopback(struct bwrap_child *child, struct error *error)
{
    if ((child->sandbox->namespaces & CLONE_NEWNET) && bring_up_loopback() < 0)
        return fail_refused(error, "loopback: Failed RTM_NEWADDR");
    return 0;
}

static int set_host_name(struct bwrap_child *child, struct error *error)
{
    const char *name = child->request->host_name;
    if (name && sethostname(name, strlen(name)) < 0)
        return fail_errno(error, "Can't set hostname to %s", name);
    return 0;
}

static int set_labels(struct bwrap_child *child, struct error *error)
{
    const struct bwrap_request *request = child->request;
    if (request->exec_label && write_file(child->self, "attr/exec", request->exec_label) < 0)
        return fail_errno(error, "Can't set the exec label %s", request->exec_label);
    if (request->file_label && write_file(child->self, "attr/fscreate", request->file_label) < 0)
        return fail_errno(error, "Can't set the file label %s", request->file_label);
    return 0;
}

/* The mounts are still to come, so the capabilities have to outlast the change of uid. */
static int switch_user(uid_t uid)
{
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 || setuid(uid) < 0)
        return -1;
    return prctl(PR_SET_SECUREBITS, 0);
}

/* A namespace joined with --userns has its maps already, so --uid and --gid choose among them. */
static int switch_ids(struct bwrap_child *child, struct error *error)
{
    const struct bwrap_request *request = child->request;
    if (request->userns_fd == UNSET)
        return 0;
    if (request->gid != UNSET && setgid((gid_t)request->gid) < 0)
        return fail_errno(error, "unable to switch to gid %d", request->gid);
    if (request->uid != UNSET && switch_user((uid_t)request->uid) < 0)
        return fail_errno(error, "unable to switch to uid %d", request->uid);
    return 0;
}

static int build_root(struct bwrap_child *child, struct error *error)
{
    return bwrap_build_root(child->request, child->self, error);
}

static int join_userns2(struct bwrap_child *child, struct error *error)
{
    int fd = child->request->userns2_fd;
    if (fd != UNSET && setns(fd, CLONE_NEWUSER) < 0)
        return fail_errno(error, "Setting userns2 failed");
    return 0;
}

int bwrap_map_ids(int process, struct ids inside, struct ids outside, struct error *error)
{
    char uid_map[32], gid_map[32];
    (void)snprintf(uid_map, sizeof uid_map, "%u %u 1\n", inside.uid, outside.uid);
    (void)snprintf(gid_map, sizeof gid_map, "%u %u 1\n", inside.gid, outside.gid);
    if (write_file(process, "uid_map", uid_map) < 0)
        return fail_errno(error, "setting up uid map");
    if (write_file(process, "setgroups", "deny") < 0 || write_file(process, "gid_map", gid_map) < 0)
        return fail_errno(error, "setting up gid map");
    return 0;
}

/* For --disable-userns, the nested namespace uses up a limit of one, and cannot raise it. */
static int nest_user_namespace(struct bwrap_child *child, struct error *error)
{
    if (!child->sandbox->nests)
        return 0;
    if (child->request->disables_userns &&
        write_file(child->self, "../sys/user/max_user_namespaces", "1") < 0)
        return fail_errno(error, "Can't set user.max_user_namespaces in the sandbox");
    if (unshare(CLONE_NEWUSER) < 0)
        return fail_errno(error, "Can't nest a user namespace");
    return bwrap_map_ids(child->self, child->sandbox->final, child->sandbox->mapped, error);
}

static int check_userns_disabled(struct bwrap_child *child, struct error *error)
{
    bool is_expected = child->request->disables_userns || child->request->asserts_userns_disabled;
    if (is_expected && unshare(CLONE_NEWUSER) == 0)
        return fail(error, "creation of new user namespaces was not disabled as requested");
    return 0;
}

static int drop_privileges(struct bwrap_child *child, struct error *error)
{
    const struct bwrap_sandbox *sandbox = child->sandbox;
    bool has_userns = (sandbox->namespaces & CLONE_NEWUSER) || child->request->userns_fd != UNSET;
    bool is_bounded = has_userns && child->request->userns2_fd == UNSET;
    if ((is_bounded && capabilities_bound(sandbox->capabilities) < 0) ||
        (sandbox->sets_capabilities && capabilities_keep_across_exec(sandbox->capabilities) < 0))
        return fail_errno(error, "Can't set the capabilities");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "Can't set no_new_privs");
    if (prctl(PR_SET_DUMPABLE, 1) < 0) /* A change of ids has cleared it. */
        return fail_errno(error, "Can't make the sandbox dumpable");
    return 0;
}

static int await_block_fd(struct bwrap_child *child, struct error *error)
{
    int fd = child->request->block_fd;
    if (fd != UNSET && read(fd, &(char){0}, 1) < 0)
        return fail_errno(error, "Can't read from --block-fd");
    return 0;
}

static int read_filters(struct bwrap_child *child, struct error *error)
{
    FOR_EACH (fd, &child->request->filter_fds) {
        struct text filter = {0};
        if (read_all(*fd, &filter, BPF_MAXINSNS * sizeof(struct sock_filter)) < 0)
            return fail_errno(error, "Can't read seccomp data");
        if (filter.length % sizeof(struct sock_filter))
            return fail(error, "Invalid seccomp data, must be multiple of 8");
        ARRAY_PUSH(&child->filters, filter);
    }
    return 0;
}

static int enter_working_directory(struct bwrap_child *child, struct error *error)
{
    FOR_EACH (path, &child->sandbox->working_directories) {
        if (chdir(*path) == 0)
            return setenv("PWD", *path, true) < 0 ? fail_errno(error, "Can't set PWD") : 0;
        fail_errno(error, "Can't chdir to %s", *path);
    }
    return -1;
}

static int choose_lifetime(struct bwrap_child *child, struct error *error)
{
    return set_parent_death_signal(child->request->dies_with_parent, error);
}

static int start_session(struct bwrap_child *child, struct error *error)
{
    if (child->request->has_new_session && setsid() < 0)
        return fail_errno(error, "Can't start a new session");
    return 0;
}

/* Uses prctl, not seccomp(2), because that is what callers' earlier filters allow for. */
static int install_filters(const struct bwrap_child *child, struct error *error)
{
    FOR_EACH (filter, &child->filters) {
        struct sock_fprog program = {(unsigned short)(filter->length / sizeof(struct sock_filter)),
                                     (struct sock_filter *)(void *)filter->bytes};
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
            continue;
        if (errno == EINVAL)
            return fail(error, "Unable to set up system call filtering as requested: "
                               "prctl(PR_SET_SECCOMP) reported EINVAL.");
        return fail_errno(error, "prctl(PR_SET_SECCOMP)");
    }
    return 0;
}

static int execute_command(struct bwrap_child *child, struct error *error)
{
    if (announce(child, BWRAP_READY, -1, error) < 0 || await_parent(child, error) < 0 ||
        install_filters(child, error) < 0)
        return -1;
    process_execute(child->sandbox->program, child->sandbox->command.items);
    return fail_errno(error, "execvp %s", child->sandbox->program);
}

/* The descriptor stays open, and the lock held, for as long as the reaper lives. */
static int take_lock(const char *path, struct error *error)
{
    int file = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (file < 0)
        return fail_errno(error, "Unable to open lock file %s", path);
    if (fcntl(file, F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_whence = SEEK_SET}) < 0)
        return fail_errno(error, "Unable to lock file %s", path);
    return 0;
}

/* The command can trace the reaper, so it starts only once the reaper can do no more than it. */
static int prepare_reaper(const struct bwrap_child *child, int start_pipe, struct error *error)
{
    const int keep[] = {child->channel, child->request->sync_fd, start_pipe};
    if (close_other_fds(STDERR_FILENO + 1, keep, COUNT_OF(keep)) < 0)
        return fail_errno(error, "Can't close the inherited descriptors");
    FOR_EACH (path, &child->request->lock_files)
        if (take_lock(*path, error) < 0)
            return -1;
    (void)signal(SIGPIPE, SIG_IGN);
    if (install_filters(child, error) < 0)
        return -1;
    return write_all(start_pipe, "", 1) < 0 ? fail_errno(error, "Can't start the command") : 0;
}

static _Noreturn void reap(const struct bwrap_child *child, pid_t command)
{
    int status;
    for (pid_t pid; (pid = wait(&status)) > 0;)
        if (pid == command)
            (void)message_write(child->channel, BWRAP_REAPED, status, &(struct error){0});
    _exit(0);
}

/* The child stays behind as the reaper, and its fork returns to become the command. */
static int leave_reaper_behind(struct bwrap_child *child, struct error *error)
{
    int start_pipe[2];
    if (!child->sandbox->has_reaper)
        return 0;
    pid_t command = pipe2(start_pipe, O_CLOEXEC) < 0 ? -1 : fork();
    if (command < 0)
        return fail_errno(error, "Can't start the command");
    if (command > 0) {
        if (prepare_reaper(child, start_pipe[1], error) < 0)
            return -1;
        reap(child, command);
    }
    close(start_pipe[1]);
    if (choose_lifetime(child, error) < 0 || read(start_pipe[0], &(char){0}, 1) != 1)
        _exit(EXIT_SETUP);
    return 0;
}

static int (*const stages[])(struct bwrap_child *child, struct error *error) = {
    die_with_parent,         //
    close_info_fds,          //
    ask_for_id_maps,         //
    make_mounts_slaves,      //
    set_up_loopback,         //
    await_parent,            //
    set_host_name,           //
    set_labels,              //
    switch_ids,              //
    build_root,              //
    join_userns2,            //
    nest_user_namespace,     //
    check_userns_disabled,   //
    drop_privileges,         //
    await_block_fd,          //
    read_filters,            //
    enter_working_directory, //
    choose_lifetime,         //
    start_session,           //
    leave_reaper_behind,     //
    execute_command,
};

_Noreturn void bwrap_run_child(const struct bwrap_sandbox *sandbox, int channel)
{
    struct bwrap_child child = {
        .sandbox = sandbox, .request = sandbox->request, .channel = channel, .self = -1};
    struct error error = {0};
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (stages[i](&child, &error) < 0)
            break;
    /* The last stage returns only if it fails. The caller's filters may be in force by then. */
    (void)message_write(channel, BWRAP_FAILED, 0, &error);
    _exit(EXIT_SETUP);
}
