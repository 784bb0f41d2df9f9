#include "launcher/supervise/parent.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/doctor/doctor.h"
#include "launcher/sandbox/message.h"
#include "launcher/sandbox/namespaces.h"
#include "launcher/supervise/spawn.h"

struct parent {
    const struct plan *plan;
    const struct plain_child *child;
    struct spawned init;
    bool has_started;
};

/* The two reports differ only in the white space before each member and at the end. */
static int report_start(const struct parent *parent, int fd, const char *gap, const char *end)
{
    static const struct {
        unsigned flag;
        const char *name;
    } namespaces[] = {{CLONE_NEWCGROUP, "cgroup"}, {CLONE_NEWIPC, "ipc"}, {CLONE_NEWNS, "mnt"},
                      {CLONE_NEWNET, "net"},       {CLONE_NEWPID, "pid"}, {CLONE_NEWUTS, "uts"}};
    if (fd < 0)
        return 0;
    struct text json = {0};
    text_printf(&json, "{%s\"child-pid\": %d", gap, parent->init.pid);
    for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
        char path[16];
        struct stat status;
        (void)snprintf(path, sizeof path, "ns/%s", namespaces[i].name);
        if ((namespaces_of(parent->plan) & namespaces[i].flag) &&
            fstatat(parent->init.folder, path, &status, 0) == 0)
            text_printf(&json, ",%s\"%s-namespace\": %llu", gap, namespaces[i].name,
                        (unsigned long long)status.st_ino);
    }
    text_printf(&json, "%s}\n", end);
    int result = write_all(fd, json.bytes, json.length);
    text_free(&json);
    return result;
}

/* A change of namespace can undo the tie, so it is made afterwards, and checked. */
static int tie_to_caller(pid_t caller, struct error *error)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail_errno(error, "cannot tie the sandbox to the caller");
    return getppid() == caller ? 0 : fail(error, "the caller has ended");
}

static int let_init_build(const struct parent *parent, struct error *error)
{
    const struct plain_child *child = parent->child;
    int maps_written = parent->plan->identity ? parent->plan->identity->maps_written : -1;
    if (report_start(parent, child->info_fd, "\n    ", "\n") < 0 ||
        report_start(parent, child->status_fd, " ", " ") < 0)
        return fail_errno(error, "cannot write the report");
    const int keep[] = {parent->init.channel, child->status_fd, maps_written};
    if (close_other_fds(STDERR_FILENO + 1, keep, COUNT_OF(keep)) < 0)
        return fail_errno(error, "cannot close the inherited descriptors");
    if (maps_written >= 0 && read(maps_written, &(char){0}, 1) < 0)
        return fail_errno(error, "cannot wait for the id maps");
    (void)message_send(parent->init.channel, MESSAGE_GO, 0); /* if init is gone, it has said why */
    return 0;
}

/* Returns the wait status, or -1. The channel closes when init turns into the command. */
static int await_end(struct parent *parent, struct error *error)
{
    struct message message;
    while (message_receive(parent->init.channel, &message, NULL, 0) == 0) {
        if (message.kind == MESSAGE_ENDED)
            return message.value & 0xffff; /* the command can trace the waiter, and speak for it */
        if (message.kind != MESSAGE_READY) {
            *error = message.error;
            if (message.kind == MESSAGE_REFUSED)
                doctor_explain_refusal(error, message.value);
            return -1;
        }
        parent->has_started = message_send(parent->init.channel, MESSAGE_GO, 0) == 0;
    }
    int status = process_wait(parent->init.pid);
    return status < 0 ? fail_errno(error, "cannot wait for the sandbox") : status;
}

int parent_run(const struct plan *plan, struct error *error)
{
    struct parent parent = {.plan = plan, .child = plan->plain_child};
    struct init init = {.plan = plan};
    pid_t caller = getppid();
    if (signal(SIGCHLD, SIG_DFL) == SIG_ERR || process_signal_mask(&init.signals.mask) < 0)
        return fail_errno(error, "cannot read the signal mask");
    if (spawn_init(&init, &parent.init, error) < 0)
        return -1;
    int status = -1;
    if ((!parent.child->dies_with_parent || tie_to_caller(caller, error) == 0) &&
        let_init_build(&parent, error) == 0)
        status = await_end(&parent, error);
    if (status < 0) {
        kill(parent.init.pid, SIGKILL);
        process_wait(parent.init.pid);
        return -1;
    }
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (parent.has_started && parent.child->status_fd >= 0)
        (void)dprintf(parent.child->status_fd, "{ \"exit-code\": %d }\n", code);
    return code;
}
