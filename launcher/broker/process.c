/*
 * The supervisor's side of the broker. The broker is started by the command's first trapped call,
 * so a command that writes nothing never pays for it.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "seccomp/filter.h"

/* ---- What the host must offer ---- */

/* A notification names a task by its pid in nsbox's namespace, which another /proc would mistake.
 */
static int check_proc(struct error *error)
{
    char name[16];
    unsigned long long pid;
    ssize_t length = readlink("/proc/self", name, sizeof name);
    if (length <= 0 || !parse_number(name, (size_t)length, INT_MAX, &pid) || (pid_t)pid != getpid())
        return fail(error,
                    "the broker needs a /proc of the PID namespace that nsbox was started in");
    return 0;
}

static int check_yama(char first_too_strict, struct error *error)
{
    char scope = '0';
    SCOPED_FD fd = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, &scope, 1) == 1 && scope >= first_too_strict)
        return fail(error, "kernel.yama.ptrace_scope = %c forbids reading a call's arguments",
                    scope);
    return 0;
}

static int check_reading(struct error *error)
{
    char byte = 0;
    const struct iovec place = {&byte, sizeof byte};
    if (process_vm_readv(getpid(), &place, 1, &place, 1, 0) < 0)
        return fail_errno(error, "process_vm_readv");
    return 0;
}

/* Only a seccomp filter answers these calls before the kernel has looked at their arguments. */
static int check_calls(struct error *error)
{
    if (check_reading(error) < 0)
        return -1;
    if (setns(-1, 0) < 0 && errno != EBADF)
        return fail_errno(error, "setns");
    if (chroot("") < 0 && errno != ENOENT)
        return fail_errno(error, "chroot");
    return 0;
}

/* A process can have one listener. WSL's mirrored networking and LXD have taken it already. */
static int check_listener(struct error *error)
{
    pid_t child = fork();
    if (child == 0)
        _exit(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
                      filter_install_traps(TRAP_OPENAT2, error) < 0
                  ? errno
                  : 0);
    int status = child < 0 ? -1 : process_wait(child);
    if (status < 0)
        return fail_errno(error, "cannot test for a seccomp listener");
    errno = status >> 8;
    if (errno == EBUSY)
        return fail(error, "another program already listens to this process's system calls");
    return status ? fail_errno(error, "cannot install a seccomp listener") : 0;
}

/* With SIGCHLD ignored, the child's status would be lost. */
static int check_under_filter(struct error *error)
{
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL);
    int result = check_calls(error) < 0 ? -1 : check_listener(error);
    (void)signal(SIGCHLD, on_child);
    return result;
}

static int check_listening(struct error *error)
{
    if (check_proc(error) < 0 || check_yama('3', error) < 0)
        return -1;
    return prctl(PR_GET_SECCOMP) == 0 ? 0 : check_under_filter(error);
}

static int check_landlock(struct error *error)
{
    int abi = landlock_query_abi(error);
    if (abi < 0)
        return -1;
    if (abi < LANDLOCK_ABI_REFER)
        return fail(error, "the broker needs Landlock ABI 2, which came with Linux 5.19");
    return 0;
}

int broker_check_host(struct error *error)
{
    return check_landlock(error) < 0 ? -1 : check_listening(error);
}

/* There is nothing to fall back on, so the launch itself finds out whether it gets a listener. */
int broker_check_bare_host(struct error *error)
{
    if (check_landlock(error) < 0 || check_proc(error) < 0 || check_yama('2', error) < 0)
        return -1;
    return check_reading(error);
}

/* ---- One run ---- */

/* openat2 keeps its flags in memory, so the kernel can never be left to tell a read from a write.
 */
static unsigned traps_for(const struct plan *plan)
{
    const struct broker_plan *broker = &plan->broker;
    return TRAP_WRITES | (broker->is_used ? TRAP_LANDLOCK : 0) |
           (broker->is_used && plan->sockets != SOCKETS_NO_UNIX ? TRAP_BIND : 0) |
           (broker->guards_reads ? TRAP_READS : 0) |
           (broker->is_used && (broker->guards_reads || broker->guards_truncation) ? 0
                                                                                   : TRAP_OPENAT2);
}

/* The command's other filters leave these refusals to the broker, which reports them. */
static unsigned traps_for_reports(const struct plan *plan)
{
    static const unsigned by_rule[] = {
        [SOCKETS_NO_UNIX] = TRAP_UNIX_SOCKET | TRAP_UNIX_CONNECT | TRAP_BIND,
        [SOCKETS_PRIVATE_UNIX] = TRAP_UNIX_CONNECT,
        [SOCKETS_ALL_UNIX] = 0,
    };
    if (plan->back_end == BACK_END_LANDLOCK)
        return by_rule[plan->sockets] | TRAP_SOCKETS;
    return by_rule[plan->sockets] | TRAP_ATTRIBUTES |
           (plan->allows_user_namespaces ? 0 : TRAP_USER_NAMESPACE);
}

static unsigned traps_without_namespaces(const struct plan *plan, int landlock_abi)
{
    const struct broker_plan *broker = &plan->broker;
    return (traps_for(plan) & ~(unsigned)TRAP_OPENAT2) | TRAP_ATTRIBUTES | TRAP_NEIGHBOURS |
           (broker->guards_listing || broker->guards_reads ? TRAP_LISTING : 0) |
           (landlock_abi < LANDLOCK_ABI_SCOPES ? TRAP_SIGNALS | TRAP_UNCHECKED_SIGNALS : 0) |
           (plan->network->mode == NETWORK_HOST && plan->sockets == SOCKETS_NO_UNIX ? 0
                                                                                    : TRAP_SOCKETS);
}

static pid_t await_init(int channel, struct error *error)
{
    struct message message;
    if (message_receive(channel, &message, NULL, 0) < 0)
        return fail_errno(error, "lost contact with init");
    return message.type == MESSAGE_FORKED ? message.value : message_to_error(&message, error);
}

pid_t broker_spawn(struct broker *broker, struct sandbox *sandbox, struct error *error)
{
    int to_broker[2], to_init[2];
    if (message_channel(to_broker) < 0 || message_channel(to_init) < 0)
        return fail_errno(error, "cannot make a channel to the broker");
    sandbox->traps = traps_without_namespaces(broker->plan, sandbox->landlock_abi) |
                     (broker->on_refusal ? traps_for_reports(broker->plan) : 0);
    pid_t pid = fork();
    close_fd(&to_broker[pid == 0 ? 0 : 1]);
    close_fd(&to_init[pid == 0 ? 0 : 1]);
    sandbox->channel = to_init[pid == 0 ? 1 : 0];
    if (pid == 0)
        server_spawn(broker, to_broker[1], sandbox);
    if (pid < 0)
        return fail_errno(error, "cannot start the broker");
    broker->pid = pid;
    broker->channel.fd = to_broker[0];
    close_fd(&broker->audit->channel[0]);
    return await_init(sandbox->channel, error);
}

unsigned broker_open(struct broker *broker)
{
    struct error obstacle;
    for (size_t i = 0; i < VIEW_FD_COUNT; i++)
        broker->view[i] = -1;
    broker->listener.fd = broker->channel.fd = -1;
    const struct plan *plan = broker->plan;
    unsigned traps = broker->on_refusal ? traps_for_reports(plan) : 0;
    if (plan->broker.is_used || broker->on_refusal)
        traps |= traps_for(plan);
    if (plan->has_syslog)
        traps |= TRAP_UNIX_CONNECT | (plan->sockets == SOCKETS_NO_UNIX ? TRAP_UNIX_SOCKET : 0);
    if (!traps || plan->broker.is_used || check_listening(&obstacle) == 0)
        return traps;
    if (plan->has_syslog)
        fail(&broker->failure, "syslog: %s", obstacle.text);
    else
        print_warning("file reports are off: %s", obstacle.text);
    return 0;
}

/*
 * The view keeps the sandbox's mounts alive. The listener stays open: if the broker died and none
 * were left, the command could install its own, and let every trapped call through.
 */
static void release(struct broker *broker)
{
    if (broker->listener.fd >= 0)
        (void)loop_watch(broker->loop, &broker->listener, 0);
    for (size_t i = 0; i < VIEW_FD_COUNT; i++)
        close_fd(&broker->view[i]);
}

static int start(struct broker *broker, const struct seccomp_notif *first)
{
    int ends[2];
    if (broker->pid)
        return message_send_fd(broker->channel.fd, BROKER_FIRST_CALL, 0, broker->listener.fd) < 0
                   ? -1
                   : message_send_payload(broker->channel.fd, BROKER_FIRST_CALL, 0, first,
                                          sizeof *first);
    if (message_channel(ends) < 0)
        return -1;
    SCOPED_FD brokers_end = ends[1];
    broker->channel.fd = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        server_main(broker, brokers_end, first);
    if (pid < 0)
        return -1;
    broker->pid = pid;
    if (broker->plan->broker.is_used) /* The monitor must see it close if the broker dies. */
        close_fd(&broker->audit->channel[0]);
    return loop_watch(broker->loop, &broker->channel, EPOLLIN);
}

/* The call is received first, since until then a signal would make it fail with EINTR. */
static void on_first_call(struct watch *watch, uint32_t events)
{
    struct broker *broker = CONTAINER_OF(watch, struct broker, listener);
    struct seccomp_notif first;
    if (events & EPOLLIN && receive_once(watch->fd, &first) < 0) {
        if (errno == ENOENT) /* A signal has ended the call. */
            return;
        fail_errno(&broker->failure, "cannot receive a call for the broker");
    } else if (events & EPOLLIN && start(broker, &first) < 0) {
        fail_errno(&broker->failure, "cannot start the broker");
    }
    release(broker);
}

static bool receive_message(struct broker *broker)
{
    struct message message;
    struct refusal refusal;
    if (message_receive(broker->channel.fd, &message, NULL, 0) < 0)
        return false;
    if (message.type == BROKER_FAILED)
        message_to_error(&message, &broker->failure);
    if (message.type == BROKER_WARNING)
        print_warning("%s", message.payload);
    if (message.type != BROKER_REFUSED || !broker->on_refusal ||
        message.length <= offsetof(struct refusal, path) || message.length >= sizeof refusal)
        return true;
    /* The broker handles hostile input, so its strings and lengths are not taken on trust. */
    memcpy(&refusal, message.payload, message.length + 1);
    refusal.call[sizeof refusal.call - 1] = refusal.origin[sizeof refusal.origin - 1] = '\0';
    bool has_path = refusal.path[0] == '/' || (!refusal.path[0] && refusal.kind != REFUSED_WRITE);
    if (has_path && refusal.kind <= REFUSED_NAMESPACE &&
        refusal.writable_length <= strlen(refusal.path))
        broker->on_refusal(broker, &refusal);
    return true;
}

static void note_death(struct broker *broker)
{
    if (!broker->failure.text[0])
        fail(&broker->failure, "the broker has died");
}

static void on_message(struct watch *watch, uint32_t events)
{
    (void)events;
    struct broker *broker = CONTAINER_OF(watch, struct broker, channel);
    if (receive_message(broker))
        return;
    (void)loop_watch(broker->loop, watch, 0);
    note_death(broker);
}

int broker_watch(struct broker *broker, const struct loop *loop, int listener, struct error *error)
{
    broker->loop = loop;
    broker->listener = (struct watch){.fd = listener, .ready = on_first_call};
    broker->channel.ready = on_message;
    if ((listener >= 0 && loop_watch(loop, &broker->listener, EPOLLIN) < 0) ||
        (broker->pid && loop_watch(loop, &broker->channel, EPOLLIN) < 0))
        return fail_errno(error, "cannot watch the seccomp listener");
    return 0;
}

int broker_check(const struct broker *broker, struct error *error)
{
    return broker->failure.text[0]
               ? fail(error, "%s, so the sandbox was stopped", broker->failure.text)
               : 0;
}

void broker_finish(struct broker *broker)
{
    if (!broker->plan)
        return;
    release(broker);
    if (!broker->pid)
        return;
    if (shutdown(broker->channel.fd, SHUT_WR) < 0)
        kill(broker->pid, SIGKILL);
    while (receive_message(broker))
        continue;
    int status = process_wait(broker->pid);
    broker->pid = 0;
    if (status > 0 && WIFSIGNALED(status))
        note_death(broker);
}
