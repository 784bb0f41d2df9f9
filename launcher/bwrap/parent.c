/*
 * The process that the caller started. It stays outside the sandbox, and does only what the child
 * cannot do for itself:
 *
 *   parent                              child
 *     |-- clone3(2) --------------------->|
 *     |<- CREATED ------------------------|
 *     | writes the ID maps and --info-fd  |
 *     |-- GO ---------------------------->| builds the sandbox
 *     |<- READY --------------------------|
 *     |-- GO ---------------------------->| execve(2) closes the channel, unless a reaper stays
 *     |<- REAPED, or the child's exit ----|
 *     | writes --json-status-fd
 *
 * The command can trace the reaper and send messages in its name, so none of them is trusted.
 * Like bubblewrap, it relays no signals, and what the command starts may outlive it.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/bwrap/internal.h"

struct bwrap_parent {
    struct bwrap_sandbox *sandbox;
    pid_t child;
    int channel;
    int child_proc; /* This is the child's directory in /proc. */
    bool has_started;
};

static int join_namespaces(const struct bwrap_request *request, struct error *error)
{
    if (request->userns_fd != UNSET && setns(request->userns_fd, CLONE_NEWUSER) < 0) {
        if (errno == EINVAL)
            return fail(error, "Joining the specified user namespace failed, it might not be a "
                               "descendant of the current user namespace.");
        return fail_errno(error, "Joining specified user namespace failed");
    }
    if (request->pidns_fd != UNSET && setns(request->pidns_fd, CLONE_NEWPID) < 0)
        return fail_errno(error, "Setting pidns failed");
    return 0;
}

/*
 * Only a member of a joined PID namespace can create one beneath it, so an intermediate process
 * clones the child as its own sibling. It then makes the child the owner of a pipe, and F_GETOWN
 * translates the pid into this process's namespace.
 */
static pid_t fork_beneath_joined(unsigned long flags)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    SCOPED_FD owned = ends[0];
    close(ends[1]);
    pid_t intermediate = fork();
    if (intermediate == 0) {
        long pid = syscall(SYS_clone, flags | CLONE_PARENT | SIGCHLD, NULL, NULL, NULL, NULL);
        if (pid == 0)
            return 0;
        _exit(pid < 0 || fcntl(owned, F_SETOWN, (pid_t)pid) < 0 ? errno : 0);
    }
    int status = intermediate < 0 ? -1 : process_wait(intermediate);
    if (status > 0)
        errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    pid_t pid = status == 0 ? fcntl(owned, F_GETOWN) : -1;
    return pid > 0 ? pid : -1;
}

static int fail_to_clone(unsigned flags, struct error *error)
{
    static const struct {
        int errno_value;
        const char *text;
    } known[] = {
        {EPERM, "No permissions to create a new namespace, likely because the kernel does not "
                "allow non-privileged user namespaces"},
        {EINVAL, "Creating new namespace failed, likely because the kernel does not support user "
                 "namespaces"},
        {ENOSPC, "Creating new namespace failed: nesting depth or /proc/sys/user/max_*_namespaces "
                 "exceeded (ENOSPC)"},
    };
    fail_errno(error, "Creating new namespace failed");
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if ((flags & CLONE_NEWUSER) && known[i].errno_value == error->errno_value)
            error_set_text(error, "%s", known[i].text);
    return fail_as(error, ERROR_HOST_REFUSED);
}

static int map_ids(const struct bwrap_parent *parent, struct error *error)
{
    const struct bwrap_sandbox *sandbox = parent->sandbox;
    struct ids own = {geteuid(), getegid()};
    if (!(sandbox->namespaces & CLONE_NEWUSER) || sandbox->request->userns_block_fd != UNSET)
        return 0;
    if (bwrap_map_ids(parent->child_proc, sandbox->mapped, own, error) < 0)
        return fail_as(error, ERROR_HOST_REFUSED);
    return 0;
}

static int await_creation(struct bwrap_parent *parent, struct error *error)
{
    struct message message;
    if (message_receive(parent->channel, &message, &parent->child_proc, 1) < 0)
        return fail_errno(error, "Lost contact with the child");
    return message.type == BWRAP_CREATED ? 0 : message_to_error(&message, error);
}

static void kill_child(struct bwrap_parent *parent)
{
    kill(parent->child, SIGKILL);
    process_wait(parent->child);
    close_fd(&parent->channel);
}

static int try_create_child(struct bwrap_parent *parent, struct error *error)
{
    unsigned flags = parent->sandbox->namespaces;
    bool is_nested = parent->sandbox->request->pidns_fd != UNSET && (flags & CLONE_NEWPID);
    int ends[2];
    if (message_channel(ends) < 0)
        return fail_errno(error, "Can't make a channel to the child");
    parent->channel = ends[0];
    parent->child = is_nested ? fork_beneath_joined(flags) : fork_into_namespaces(flags);
    if (parent->child == 0) {
        close_fd(&parent->channel);
        bwrap_run_child(parent->sandbox, ends[1]);
    }
    close_fd(&ends[1]);
    if (parent->child < 0) {
        close_fd(&parent->channel);
        return fail_to_clone(flags, error);
    }
    if (await_creation(parent, error) == 0 && map_ids(parent, error) == 0)
        return 0;
    kill_child(parent);
    close_fd(&parent->child_proc);
    return -1;
}

/* This is the "try" in --unshare-user-try: root goes without where the kernel refuses. */
static int create_child(struct bwrap_parent *parent, struct error *error)
{
    struct bwrap_sandbox *sandbox = parent->sandbox;
    if (try_create_child(parent, error) == 0)
        return 0;
    if (!(sandbox->namespaces & CLONE_NEWUSER) || sandbox->needs_user_namespace ||
        !has_capability(CAP_SYS_ADMIN))
        return -1;
    sandbox->namespaces &= ~(unsigned)CLONE_NEWUSER;
    sandbox->nests = false;
    return try_create_child(parent, error);
}

/* setns can clear the parent-death signal, so it is set afterwards, and the parent checked. */
static int die_with_caller(pid_t caller, struct error *error)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail_errno(error, "Can't set the parent-death signal");
    return getppid() == caller ? 0 : fail(error, "the caller has ended");
}

/* --info-fd and --json-status-fd differ only in the white space before each member and the end. */
static int write_info(const struct bwrap_parent *parent, int fd, const char *gap, const char *end)
{
    static const struct {
        unsigned flag;
        const char *name;
    } namespaces[] = {{CLONE_NEWCGROUP, "cgroup"}, {CLONE_NEWIPC, "ipc"}, {CLONE_NEWNS, "mnt"},
                      {CLONE_NEWNET, "net"},       {CLONE_NEWPID, "pid"}, {CLONE_NEWUTS, "uts"}};
    if (fd == UNSET)
        return 0;
    struct text json = {0};
    text_printf(&json, "{%s\"child-pid\": %d", gap, parent->child);
    for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
        char path[16];
        struct stat status;
        (void)snprintf(path, sizeof path, "ns/%s", namespaces[i].name);
        if ((parent->sandbox->namespaces & namespaces[i].flag) &&
            fstatat(parent->child_proc, path, &status, 0) == 0)
            text_printf(&json, ",%s\"%s-namespace\": %llu", gap, namespaces[i].name,
                        (unsigned long long)status.st_ino);
    }
    text_printf(&json, "%s}\n", end);
    int result = write_all(fd, json.bytes, json.length);
    text_free(&json);
    return result;
}

static int let_child_build(const struct bwrap_parent *parent, struct error *error)
{
    const struct bwrap_request *request = parent->sandbox->request;
    if (write_info(parent, request->info_fd, "\n    ", "\n") < 0 ||
        write_info(parent, request->status_fd, " ", " ") < 0)
        return fail_errno(error, "Write to info_fd");
    const int keep[] = {parent->channel, request->status_fd, request->userns_block_fd};
    if (close_other_fds(STDERR_FILENO + 1, keep, COUNT_OF(keep)) < 0)
        return fail_errno(error, "Can't close the inherited descriptors");
    if (request->userns_block_fd != UNSET && read(request->userns_block_fd, &(char){0}, 1) < 0)
        return fail_errno(error, "Can't wait for the id maps");
    /* If the child is gone, its last message says why. */
    (void)message_send(parent->channel, BWRAP_GO, 0);
    return 0;
}

/* Returns the command's wait status, or -1. */
static int await_command(struct bwrap_parent *parent, struct error *error)
{
    struct message message;
    while (message_receive(parent->channel, &message, NULL, 0) == 0) {
        if (message.type == BWRAP_REAPED)
            return message.value & 0xffff;
        if (message.type != BWRAP_READY)
            return message_to_error(&message, error);
        parent->has_started = message_send(parent->channel, BWRAP_GO, 0) == 0;
    }
    int status = process_wait(parent->child);
    return status < 0 ? fail_errno(error, "Can't wait for the sandbox") : status;
}

int bwrap_run_parent(struct bwrap_sandbox *sandbox, struct error *error)
{
    const struct bwrap_request *request = sandbox->request;
    struct bwrap_parent parent = {.sandbox = sandbox, .channel = -1, .child_proc = -1};
    pid_t caller = getppid();
    if (signal(SIGCHLD, SIG_DFL) == SIG_ERR)
        return fail_errno(error, "Can't reset SIGCHLD");
    if (join_namespaces(request, error) < 0 || create_child(&parent, error) < 0)
        return -1;
    int status = -1;
    if ((!request->dies_with_parent || die_with_caller(caller, error) == 0) &&
        let_child_build(&parent, error) == 0)
        status = await_command(&parent, error);
    if (status < 0) {
        kill_child(&parent);
        return -1;
    }
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (parent.has_started && request->status_fd != UNSET)
        (void)dprintf(request->status_fd, "{ \"exit-code\": %d }\n", code);
    return code;
}
