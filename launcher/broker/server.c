/*
 * The broker's process: its confinement, and the threads that receive calls.
 *
 * It lives outside the sandbox's PID namespace, where the command cannot signal or trace it. It
 * enters the user namespace and changes its root to the sandbox's, so it sees the same mounts and
 * masks as the command, and can write only where they allow. It stays out of the sandbox's mount
 * namespace, because the kernel would there refuse to rename a new config over its mask.
 *
 * With no namespaces it is init's parent instead; see launcher/sandbox/landlock.c.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "seccomp/filter.h"

/* From Linux 6.6, a task and the thread that answers it can take turns on one processor. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)
#define SYNC_WAKE_UP 1UL

enum {
    /* A signal fails a call with EINTR until it is received, so a thread must always be waiting. */
    MIN_IDLE_THREADS = 1,
    MAX_IDLE_THREADS = 4,
    STACK_SIZE = 1 << 20, /* A renamed directory is walked by recursion, down to PATH_MAX. */
    BLOCKED_CALLS_MS = 10,
    ENDING_S = 2,
    TIME_SLICE_NS = 100000, /* This is the shortest that the kernel grants. */
};

struct broker_setup {
    struct server *server;
    const struct broker *broker;
    struct seccomp_notif first;
};

static void ignore_signal(int number)
{
    (void)number;
}

/* The files and threads that it makes for the command count against the command's totals. */
static int join_cgroup(struct broker_setup *setup, struct error *error)
{
    if (setup->broker->cgroup >= 0 && write_all(setup->broker->cgroup, "0", 1) < 0)
        return fail_errno(error, "cannot move the broker into its cgroup");
    return 0;
}

/* It keeps nsbox's session for /dev/tty, but leaves its process group, to outlive a kill -9. */
static int detach(struct broker_setup *setup, struct error *error)
{
    struct server *server = setup->server;
    const int *view = setup->broker->view;
    const int monitor = server->plan->broker.is_used ? server->audit->channel[0] : -1;
    const struct loopback *loopback = server->loopback;
    const int kept[] = {monitor,
                        server->listener,
                        server->channel,
                        server->log,
                        view[0],
                        view[1],
                        view[2],
                        view[3],
                        view[4],
                        loopback ? loopback->servers : -1,
                        loopback ? loopback->listing : -1,
                        loopback ? loopback->channel[0] : -1};
    sigset_t all;
    sigfillset(&all);
    process_rename(setup->broker->own_arguments, "broker");
    raise_fd_limit();
    umask(server->umask);
    /* With no SA_RESTART, SIGUSR1 ends an open that waits for a FIFO's other end. */
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 ||
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL) < 0 ||
        setpgid(0, 0) < 0 || close_other_fds(0, kept, COUNT_OF(kept)) < 0)
        return fail_errno(error, "cannot detach the broker");
    server->proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    server->has_blocked_calls = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    sigset_t lease_break;
    sigemptyset(&lease_break);
    sigaddset(&lease_break, SIGIO);
    server->lease_breaks = signalfd(-1, &lease_break, SFD_CLOEXEC | SFD_NONBLOCK);
    if (server->proc < 0 || server->has_blocked_calls < 0 || server->lease_breaks < 0)
        return fail_errno(error, "cannot prepare the broker");
    return 0;
}

/*
 * Before Linux 7.4, a signal can fail a call with EINTR until the broker has received it.
 * From 6.12, a thread that asks for a short time slice runs sooner after waking, and gets no more
 * time in all.
 */
static int shorten_time_slice(struct broker_setup *setup, struct error *error)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        uint32_t nice, priority;
        uint64_t runtime, deadline, period;
    } attributes; /* This is struct sched_attr, which few libcs have. */
    (void)setup;
    (void)error;
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0) {
        attributes.runtime = TIME_SLICE_NS;
        (void)syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
    return 0;
}

/* Files such as /proc/sys/net and /proc/sysvipc show the namespaces of whoever opens them. */
static int enter_namespaces(struct broker_setup *setup, struct error *error)
{
    for (size_t i = 1; i < VIEW_FD_COUNT; i++) {
        SCOPED_FD namespace = setup->broker->view[i];
        if (namespace >= 0 && setns(namespace, 0) < 0)
            return fail_errno(error, "the broker cannot enter the sandbox's namespaces");
    }
    return 0;
}

/* A socket of a pair cannot be connected again, even after its peer has gone. */
static int make_unconnected_socket(struct broker_setup *setup, struct error *error)
{
    int ends[2];
    if (setup->server->log < 0 && !setup->server->reports)
        return 0;
    if (message_channel(ends) < 0)
        return fail_errno(error, "the broker cannot make a socket");
    setup->server->unconnected = ends[0];
    close_fd(&ends[1]);
    return 0;
}

static bool has_nested_directory(const struct plan *plan, const char *path)
{
    FOR_RULES_WITHIN (rule, plan, path)
        if (rule->denial == DENIAL_NESTED && rule->is_directory && rule->is_brokered)
            return true;
    return false;
}

/* open_tree(2) clones only mounts of a namespace in which the caller is privileged. */
static int clone_unmasked_trees(struct broker_setup *setup, struct error *error)
{
    struct server *server = setup->server;
    FOR_EACH (op, &server->plan->mounts) {
        if (op->kind != MOUNT_BIND || op->flags & MOUNT_READ_ONLY ||
            !has_nested_directory(server->plan, op->path))
            continue;
        if (!server->unmasked_trees.count && (unshare(CLONE_NEWNS) < 0 || root_make_slave() < 0))
            return fail_errno(error, "the broker cannot copy the host's mounts");
        SCOPED_FD root = open("/", O_PATH | O_CLOEXEC);
        int tree = mount_copy_path(root, op->host_path, MOUNT_NOSUID_NODEV);
        if (tree < 0)
            return fail_errno(error, "the broker cannot open %s", op->path);
        ARRAY_PUSH(&server->unmasked_trees, (struct unmasked_tree){op->path, tree});
    }
    return 0;
}

static int enter_root(struct broker_setup *setup, struct error *error)
{
    SCOPED_FD root = setup->broker->view[0];
    if (fchdir(root) < 0 || chroot(".") < 0)
        return fail_errno(error, "the broker cannot enter the sandbox's root");
    return 0;
}

static int confine(struct broker_setup *setup, struct error *error)
{
    (void)setup;
    /* task.c and git/guard.c each raise one of these for a moment. */
    if (capabilities_drop_all_except(CAPABILITY_BIT(CAP_SYS_PTRACE) |
                                     CAPABILITY_BIT(CAP_DAC_READ_SEARCH)) < 0 ||
        capability_set_effective(CAP_DAC_READ_SEARCH, false) < 0 ||
        capability_set_effective(CAP_SYS_PTRACE, false) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(error, "cannot drop the broker's privileges");
    return filter_install(FILTER_BROKER, error);
}

static int start_git_guard(struct broker_setup *setup, struct error *error)
{
    return git_start(setup->server) < 0 ? fail_errno(error, "cannot prepare the broker") : 0;
}

/* The supervisor sends it. If the channel closes instead, the run is over. */
static int await_first_call(struct broker_setup *setup, struct error *error)
{
    struct server *server = setup->server;
    struct message message;
    if (message_receive(server->channel, &message, &server->listener, 1) < 0 ||
        message_receive(server->channel, &message, NULL, 0) < 0)
        return fail_errno(error, "the broker got no call");
    memcpy(&setup->first, message.payload, sizeof setup->first);
    return 0;
}

static int confine_without_namespaces(struct broker_setup *setup, struct error *error)
{
    sockets_open(setup->server);
    return filter_install(FILTER_LANDLOCK_BROKER, error);
}

typedef int stage(struct broker_setup *setup, struct error *error);

static stage *const stages[] = {
    shorten_time_slice,      join_cgroup,          detach,     start_git_guard, enter_namespaces,
    make_unconnected_socket, clone_unmasked_trees, enter_root, confine,         NULL,
};

/* These follow the stages in launcher/sandbox/landlock.c. */
static stage *const stages_without_namespaces[] = {
    join_cgroup,
    detach,
    await_first_call,
    start_git_guard,
    shorten_time_slice,
    make_unconnected_socket,
    confine_without_namespaces,
    NULL,
};

/* ---- Threads ---- */

struct worker {
    struct call call;
    struct seccomp_notif notification;
    bool has_notification;
};

static void *work(void *context);

/* The thread counts as idle from now on, so that one busy moment does not start many. */
static bool start_worker(struct server *server, const struct seccomp_notif *first)
{
    pthread_attr_t attributes;
    pthread_t thread;
    struct worker *worker = allocate(sizeof *worker);
    struct call *call = &worker->call;
    call->task = (struct task){server, .directory = -1, .status = -1};
    call->source.parent = call->source.file = call->target.parent = call->target.file = -1;
    worker->has_notification = first != NULL;
    if (first)
        worker->notification = *first;
    server->idle_threads++;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    errno = pthread_create(&thread, &attributes, work, worker);
    pthread_attr_destroy(&attributes);
    if (errno == 0)
        return true;
    server->idle_threads--;
    free(worker);
    return false;
}

/* If no thread can be started, the others go on, and a slow call may then delay the next. */
static void *work(void *context)
{
    struct worker *worker = context;
    struct server *server = worker->call.task.server;
    while (worker->has_notification ||
           receive_notification(server->listener, &worker->notification)) {
        worker->has_notification = false;
        if (--server->idle_threads < MIN_IDLE_THREADS)
            (void)start_worker(server, NULL);
        call_answer(&worker->call, &worker->notification);
        if (server->idle_threads >= MAX_IDLE_THREADS)
            break;
        server->idle_threads++;
    }
    close_fd(&worker->call.task.directory);
    close_fd(&worker->call.task.status);
    git_forget_ancestors(&worker->call.git_ancestors);
    free(worker);
    return NULL;
}

/* Returns when the supervisor has closed the channel or died. */
static void watch_blocked_calls(struct server *server)
{
    struct pollfd events[] = {{server->channel, POLLIN, 0},
                              {server->lease_breaks, POLLIN, 0},
                              {server->has_blocked_calls, POLLIN, 0}};
    for (bool has_any = false; !events[0].revents;) {
        eventfd_t count;
        int ready = poll(events, has_any ? 2 : 3, has_any ? BLOCKED_CALLS_MS : -1);
        if (ready < 0 && errno != EINTR)
            _exit(EXIT_SETUP);
        struct signalfd_siginfo signal;
        if (events[1].revents && read(server->lease_breaks, &signal, sizeof signal) > 0)
            drafts_publish(server);
        (void)eventfd_read(server->has_blocked_calls, &count);
        has_any = !has_any || interrupt_blocked_calls(server);
    }
}

/* If nsbox was killed, the kernel is still killing the sandbox. The listener says when it is empty.
 */
static void finish(struct server *server)
{
    struct timespec deadline;
    (void)poll(&(struct pollfd){server->listener, 0, 0}, 1, ENDING_S * 1000);
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += ENDING_S;
    (void)pthread_rwlock_timedwrlock(&server->names, &deadline); /* A dead mount may hold it. */
    git_finish(server);
}

static int serve(struct broker_setup *setup, stage *const *next, struct error *error)
{
    struct server *server = setup->server;
    for (; *next; next++)
        if ((*next)(setup, error) < 0)
            return -1;
    (void)syscall(SYS_ioctl, server->listener, NOTIF_SET_FLAGS, SYNC_WAKE_UP);
    server->is_lapsed = allocate(server->plan->rules.count * sizeof *server->is_lapsed);
    spellings_collect(server);
    if (!start_worker(server, NULL) || !start_worker(server, &setup->first))
        return fail_errno(error, "cannot start the broker's threads");
    watch_blocked_calls(server);
    return 0;
}

static struct server new_server(const struct broker *broker, int channel)
{
    return (struct server){
        .plan = broker->plan,
        .audit = broker->audit,
        .loopback = broker->loopback,
        .listener = broker->listener.fd,
        .channel = channel,
        .log = broker->log,
        .reports = broker->on_refusal != NULL,
        .names = PTHREAD_RWLOCK_INITIALIZER,
        .umask_lock = PTHREAD_RWLOCK_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .made_files.lock = PTHREAD_MUTEX_INITIALIZER,
        .own_matches.lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

_Noreturn void server_main(const struct broker *broker, int channel,
                           const struct seccomp_notif *first)
{
    struct error error;
    struct server server = new_server(broker, channel);
    if (serve(&(struct broker_setup){&server, broker, *first}, stages, &error) < 0) {
        (void)message_send_error(channel, BROKER_FAILED, 0, &error);
        _exit(EXIT_SETUP);
    }
    finish(&server);
    _exit(0);
}

/* Init is reaped only here, so until then its PID names no other process. */
_Noreturn void server_spawn(const struct broker *broker, int channel, struct sandbox *sandbox)
{
    struct error error;
    struct server server = new_server(broker, channel);
    struct broker_setup setup = {.server = &server, .broker = broker};
    server.init = sandbox_fork_init(sandbox);
    bool has_served = server.init > 0 && serve(&setup, stages_without_namespaces, &error) == 0;
    if (server.init > 0 && !has_served && error.errno_value != EPIPE)
        (void)message_send_error(channel, BROKER_FAILED, 0, &error);
    if (server.init > 0 && kill(server.init, SIGKILL) == 0)
        process_wait(server.init);
    (void)descendants_kill();
    if (has_served)
        finish(&server);
    neighbours_finish(&server);
    private_finish(&server);
    _exit(0);
}
