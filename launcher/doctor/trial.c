/*
 * Trials of what the host allows, and the choice of a back end, which every launch makes. A trial
 * may change its process for good, so each runs in a child, whose exit also closes whatever the
 * trial opened. A launch makes one only if probe_refusal has seen a hint of trouble.
 */
#include "launcher/doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/broker.h"
#include "launcher/sandbox/sandbox.h"

static int build_bare_tree(struct mount_tree *tree, struct error *error)
{
    const struct mount_op root = {.kind = MOUNT_BIND, .path = "/", .host_path = "/"};
    const struct plan plan = {.network = &(struct network_plan){.mode = NETWORK_NONE}};
    if (mounts_begin(tree, &plan, open("/proc/self", O_PATH | O_CLOEXEC), error) < 0)
        return -1;
    return mounts_apply(tree, &root, error);
}

int try_mounts(struct error *error)
{
    if (build_bare_tree(&(struct mount_tree){0}, error) < 0)
        return -1;
    return mount_new("tmpfs", NULL, MOUNT_NOSUID_NODEV) < 0
               ? fail_errno(error, "cannot make a tmpfs")
               : 0;
}

int try_pivot_root(struct error *error)
{
    struct mount_tree tree;
    if (build_bare_tree(&tree, error) < 0)
        return -1;
    if (fchdir(tree.root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0)
        return fail_errno(error, "refused");
    return 0;
}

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

int try_in_child(int (*try)(struct error *), enum trial_place place, struct error *error)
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
