/*
 * `stages`, at the end of this file, is the whole set-up. Every launch runs all of them, and no
 * Plan can skip drop_privileges or install_filters. Their order follows from these facts:
 *
 *   - What needs no ids comes first, while nsbox writes the id maps.
 *   - The listeners and the mounts need capabilities, and a fresh /proc needs the old one in sight.
 *   - The keeper gets its descriptors before init stops being dumpable, when none can be opened.
 *   - The filters forbid most of the above, so they follow it. Init runs under them too.
 *
 * Any failure ends init before the command exists, and the kernel takes the namespaces with it.
 */
#include "launcher/sandbox/init.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/sandbox/fence.h"
#include "launcher/sandbox/inherited.h"
#include "launcher/sandbox/message.h"
#include "launcher/sandbox/namespaces.h"
#include "launcher/sandbox/reaper.h"
#include "launcher/sandbox/tree.h"
#include "seccomp/filter.h"

struct setup {
    const struct init *init;
    struct tree tree;
    int self;            /* init's directory in /proc */
    int socket_requests; /* from the bridge, or -1 */
    int keeper;          /* the channel to it, or -1 if there is none */
    bool names_are_held;
};

/* If nsbox died before this, await_go finds the channel closed. */
static int die_with_nsbox(struct setup *setup, struct error *error)
{
    if (setup->init->own_arguments)
        process_rename(setup->init->own_arguments, "init");
    return prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ? fail_errno(error, "cannot tie init to nsbox") : 0;
}

static int ask_for_ids(struct setup *setup, struct error *error)
{
    setup->self = open_proc_self();
    if (setup->self < 0) {
        fail_refused(error, "cannot open /proc/self");
        error->errno_value = ENOENT; /* The cause is that /proc is missing, whatever failed last. */
        return -1;
    }
    if (message_send_fds(setup->init->channel, MESSAGE_NEEDS_IDS, 0, &setup->self, 1) < 0)
        return fail_errno(error, "init cannot reach nsbox");
    return 0;
}

static int begin_tree(struct setup *setup, struct error *error)
{
    return tree_begin(&setup->tree, setup->init->plan, setup->self, error);
}

static int raise_loopback(struct setup *setup, struct error *error)
{
    return setup->init->plan->network->mode == NETWORK_HOST ? 0 : namespaces_set_up_loopback(error);
}

static int await_go(struct setup *setup, struct error *error)
{
    struct message message;
    if (message_receive(setup->init->channel, &message, &setup->keeper, 1) < 0 ||
        message.type != MESSAGE_GO)
        return fail_errno(error, "init cannot hear from nsbox");
    return 0;
}

static int await_keeper(const struct setup *setup, enum launch_message type, struct error *error)
{
    if (setup->keeper >= 0 && message_await(setup->keeper, type) < 0)
        return fail_errno(error, "init cannot hear from the keeper");
    return 0;
}

static int open_listeners(struct setup *setup, struct error *error)
{
    if (!setup->init->bridge)
        return 0;
    setup->socket_requests = netbridge_enter(setup->init->bridge, error);
    return setup->socket_requests < 0 ? -1 : 0;
}

/* The keeper makes them meanwhile, so this is put off for as long as it can be. */
static int await_placeholders(struct setup *setup, struct error *error)
{
    if (setup->names_are_held)
        return 0;
    setup->names_are_held = true;
    return await_keeper(setup, MESSAGE_HELD, error);
}

static int build_tree(struct setup *setup, struct error *error)
{
    mode_t callers_umask = umask(0);
    FOR_EACH (step, &setup->init->plan->mounts) {
        if (step->kind == MOUNT_RESERVE && await_placeholders(setup, error) < 0)
            return -1;
        if (tree_take_step(&setup->tree, step, error) == 0)
            continue;
        if (step == setup->init->plan->mounts.items) /* This is the first use of the mount API. */
            error->code = ERROR_HOST_REFUSED;
        return -1;
    }
    umask(callers_umask);
    return 0;
}

static int reopen_inherited(struct setup *setup, struct error *error)
{
    return inherited_reopen(&setup->tree, setup->init, error);
}

static int enter_tree(struct setup *setup, struct error *error)
{
    const char *directory = setup->init->plan->working_directory;
    if (tree_enter(&setup->tree, error) < 0)
        return -1;
    return chdir(directory) < 0
               ? fail_errno(error, "cannot enter the working directory %s", directory)
               : 0;
}

static int equip_keeper(struct setup *setup, struct error *error)
{
    static const char *const names[KEEPER_FD_COUNT] = {[KEEPER_MOUNTINFO] = "mountinfo",
                                                       [KEEPER_MOUNT_NAMESPACE] = "ns/mnt",
                                                       [KEEPER_USER_NAMESPACE] = "ns/user"};
    if (setup->keeper < 0)
        return 0;
    int fds[KEEPER_FD_COUNT] = {[KEEPER_INIT] = (int)syscall(SYS_pidfd_open, 1, 0),
                                [KEEPER_ROOT] = setup->tree.root,
                                [KEEPER_STORE] = setup->tree.store};
    size_t count = setup->init->has_user_namespace ? KEEPER_FD_COUNT : KEEPER_USER_NAMESPACE;
    for (size_t i = 0; i < count; i++) {
        if (names[i])
            fds[i] = openat(setup->self, names[i], O_RDONLY | O_CLOEXEC);
        if (fds[i] < 0)
            return fail_errno(error, "cannot open the sandbox for the keeper");
    }
    if (message_send_fds(setup->keeper, MESSAGE_BUILT, 0, fds, count) < 0)
        return fail_errno(error, "init cannot reach the keeper");
    return 0;
}

static int drop_privileges(struct setup *setup, struct error *error)
{
    (void)setup;
    if (capabilities_drop_all_except(0) < 0)
        return fail_errno(error, "cannot drop the capabilities");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot set no_new_privs");
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(error, "cannot shield init from tracing");
    return 0;
}

static int raise_fence(struct setup *setup, struct error *error)
{
    return fence_raise(setup->init->plan, setup->init->landlock_abi, setup->tree.root, error);
}

static int await_guard(struct setup *setup, struct error *error)
{
    return await_keeper(setup, MESSAGE_GUARDING, error);
}

static int close_descriptors(struct setup *setup, struct error *error)
{
    int_array keep = {0};
    ARRAY_PUSH(&keep, setup->init->channel);
    ARRAY_PUSH(&keep, setup->socket_requests);
    ARRAY_PUSH(&keep, setup->keeper);
    FOR_EACH (fd, &setup->init->plan->kept_fds)
        ARRAY_PUSH(&keep, *fd);
    int result = close_other_fds(STDERR_FILENO + 1, keep.items, keep.count);
    ARRAY_FREE(&keep);
    return result < 0 ? fail_errno(error, "cannot close the inherited descriptors") : 0;
}

static int install_filters(struct setup *setup, struct error *error)
{
    const struct init *init = setup->init;
    bool has_unix = init->plan->sockets != SOCKETS_NO_UNIX;
    if (filter_install(has_unix ? FILTER_SOCKETS_WITH_UNIX : FILTER_SOCKETS, error) < 0 ||
        filter_install_namespaces(&init->plan->allowed_syscalls, error) < 0)
        return -1;
    if (init->shares_group && !fence_holds_signals(init->landlock_abi))
        return filter_install(FILTER_SHARED_GROUP, error);
    return 0;
}

static int run_command(struct setup *setup, struct error *error)
{
    return reaper_run(setup->init, setup->socket_requests, setup->keeper, error);
}

static int (*const stages[])(struct setup *setup, struct error *error) = {
    die_with_nsbox,     //
    ask_for_ids,        //
    begin_tree,         //
    raise_loopback,     //
    await_go,           //
    open_listeners,     //
    build_tree,         //
    reopen_inherited,   //
    enter_tree,         //
    await_placeholders, //
    equip_keeper,       //
    drop_privileges,    //
    raise_fence,        //
    install_filters,    //
    await_guard,        //
    close_descriptors,  //
    run_command,
};

_Noreturn void init_main(const struct init *init)
{
    struct setup setup = {.init = init, .self = -1, .socket_requests = -1, .keeper = -1};
    struct error error;
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        if (stages[i](&setup, &error) < 0) {
            (void)message_send_error(init->channel, MESSAGE_FAILED, EXIT_SETUP, &error);
            _exit(EXIT_SETUP);
        }
    }
    _exit(0);
}
