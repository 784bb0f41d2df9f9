/*
 * With no PID or IPC namespace, the command can name its neighbours' processes and System V
 * objects. Landlock stops whatever needs the right to trace, and from ABI 6 signals too. The broker
 * checks the rest. Where the ID is in a register, which cannot change, the kernel may then make the
 * call.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/major.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ipc.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "launcher/broker/internal.h"

enum { IOPRIO_WHO_PROCESS = 1, IPC_64 = 0x100, CONSOLE_MINOR = 1 };

static const struct outcome proceed = {.kind = OUTCOME_CONTINUE};

static int value(const struct call *call, int offset)
{
    return (int)call_argument(call->data, (unsigned)(call->type->value + offset));
}

/* ---- Processes ---- */

static struct outcome check_process(const struct call *call, pid_t pid)
{
    if (pid == 0 || pid == call->task.tid)
        return proceed;
    int is_inside = pid < 0 ? 0 : descendants_include(call->task.server->init, pid);
    return is_inside > 0 ? proceed : outcome_error(is_inside < 0 ? ESRCH : EPERM);
}

/* A process group may have members outside, so the broker signals those inside one by one. */
static struct outcome send_signal(struct call *call)
{
    pid_t pid = value(call, 0);
    int number = value(call, 1);
    uint64_t caller = 0;
    if (pid > 0)
        return check_process(call, pid);
    if (number < 0 || number >= NSIG)
        return outcome_error(EINVAL);
    pid_t group = pid == 0 ? getpgid(call->task.tid) : (pid_t)(0U - (unsigned)pid);
    if (group <= 0 || (pid == -1 && task_status(&call->task, "Tgid", 0, 10, &caller) < 0))
        return outcome_error(ESRCH);
    int count =
        descendants_signal(call->task.server->init, pid == -1 ? 0 : group, (pid_t)caller, number);
    return outcome_error(count ? 0 : ESRCH);
}

/* The other kinds of target are a process group and a user. */
static struct outcome set_priority(const struct call *call)
{
    int one_process = call->type->name[0] == 'i' ? IOPRIO_WHO_PROCESS : PRIO_PROCESS;
    return value(call, -1) == one_process ? check_process(call, value(call, 0))
                                          : outcome_error(EPERM);
}

/* ---- Process groups: a terminal signals a whole group, and Landlock does not check that ---- */

/* A group's leader may have exited. */
static bool is_own_group(const struct call *call, pid_t group)
{
    pid_t init = call->task.server->init;
    return descendants_include(init, group) > 0 || group == getpgid(init) ||
           descendants_signal(init, group, 0, 0) > 0;
}

/*
 * nsbox's own job lends the terminal, and a group that has ended cannot miss it. Unlike kill(2),
 * getpriority(2) finds a group in any Landlock domain.
 */
static bool may_take_terminal_from(const struct call *call, pid_t group)
{
    return group == getpgid(getppid()) || is_own_group(call, group) ||
           syscall(SYS_getpriority, PRIO_PGRP, group) < 0;
}

static struct outcome join_group(const struct call *call)
{
    pid_t group = value(call, 0);
    return group <= 0 || is_own_group(call, group) ? proceed : outcome_error(EPERM);
}

/* Opens the controlling terminal, if that is what the task's descriptor refers to. */
static int open_same_terminal(struct task *task, int number)
{
    struct statx status;
    unsigned device;
    errno = EBADF;
    SCOPED_FD given = number < 0 ? -1 : task_open(task, number);
    if (given < 0 || examine(given, "", &status) < 0)
        return -1;
    SCOPED_FD terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal >= 0 && syscall(SYS_ioctl, terminal, TIOCGDEV, &device) == 0 &&
        S_ISCHR(status.stx_mode) &&
        (makedev(status.stx_rdev_major, status.stx_rdev_minor) == device ||
         (status.stx_rdev_major == TTYAUX_MAJOR && status.stx_rdev_minor <= CONSOLE_MINOR)))
        return take_fd(&terminal);
    errno = ENOTTY;
    return -1;
}

static bool takes_signal(struct task *task, int number)
{
    uint64_t blocked = 0, ignored = 0;
    return task_status(task, "SigBlk", 0, 16, &blocked) == 0 &&
           task_status(task, "SigIgn", 0, 16, &ignored) == 0 &&
           !((blocked | ignored) >> (number - 1) & 1);
}

/*
 * tcsetpgrp(3) keeps the group in memory, so the broker makes the call. The terminal can pass only
 * between the sandbox's groups: a neighbour that lost it would get SIGTTIN. Any other session than
 * the broker's was made in the sandbox, and has no neighbour in it.
 */
static struct outcome set_foreground(struct call *call)
{
    struct task *task = &call->task;
    pid_t group, callers = getpgid(task->tid);
    if (getsid(task->tid) != getsid(0))
        return proceed;
    SCOPED_FD terminal = open_same_terminal(task, (int)call_argument(call->data, 1));
    if (terminal < 0 || task_read(task, call_argument(call->data, 3), &group, sizeof group) < 0)
        return outcome_error(errno);
    pid_t foreground = tcgetpgrp(terminal);
    if (callers > 0 && callers != foreground && takes_signal(task, SIGTTOU)) {
        (void)descendants_signal(task->server->init, callers, 0, SIGTTOU);
        int interruption = task_interruption(task);
        return outcome_error(interruption ? interruption : EINTR);
    }
    if (group <= 0)
        return outcome_error(EINVAL);
    if (!is_own_group(call, group) || !may_take_terminal_from(call, foreground))
        return outcome_error(EPERM);
    return outcome_of(tcsetpgrp(terminal, group));
}

/* ---- System V IPC: each object is IPC_PRIVATE, and its key exists only in the broker ---- */

static const struct family {
    char prefix[4];
    long get, control;
    int flags, command; /* These count from the key or the ID, in the two calls. */
} families[] = {
    {"shm", SYS_shmget, SYS_shmctl, 2, 1},
    {"sem", SYS_semget, SYS_semctl, 2, 2},
    {"msg", SYS_msgget, SYS_msgctl, 1, 1},
};

static const struct family *family_of(const struct call *call)
{
    const struct family *family = families;
    while (!starts_with(call->type->name, family->prefix))
        family++;
    return family;
}

static int remove_object(const struct ipc_object *object)
{
    _Static_assert(IPC_RMID == 0, "so it does not matter which argument is the command");
    return (int)syscall(object->family->control, object->id, 0, 0, 0);
}

static struct outcome get_object(struct call *call)
{
    struct server *server = call->task.server;
    const struct family *family = family_of(call);
    int key = value(call, 0), flags = value(call, family->flags);
    FOR_EACH (object, &server->ipc_objects)
        if (key != IPC_PRIVATE && object->family == family && object->key == key)
            return flags & IPC_CREAT && flags & IPC_EXCL ? outcome_error(EEXIST)
                                                         : outcome_number(object->id);
    if (key != IPC_PRIVATE && !(flags & IPC_CREAT))
        return outcome_error(ENOENT);
    int id = (int)syscall(family->get, IPC_PRIVATE, call_argument(call->data, 2), flags);
    if (id >= 0)
        ARRAY_PUSH(&server->ipc_objects, (struct ipc_object){family, key, id});
    return outcome_number(id);
}

/*
 * A segment that has been removed can still be attached, for as long as it is in use. Any other
 * with this creator was left by an earlier process that had the broker's PID.
 */
static bool is_own_segment(int id)
{
    struct shmid_ds segment;
    return shmctl(id, IPC_STAT, &segment) == 0 && segment.shm_cpid == getpid() &&
           segment.shm_perm.mode & SHM_DEST;
}

static struct outcome use_object(struct call *call)
{
    struct server *server = call->task.server;
    const struct family *family = family_of(call);
    bool removes =
        strstr(call->type->name, "ctl") && (value(call, family->command) & ~IPC_64) == IPC_RMID;
    FOR_EACH (object, &server->ipc_objects) {
        if (object->family != family || object->id != value(call, 0))
            continue;
        if (!removes)
            return proceed;
        int result = remove_object(object);
        *object = server->ipc_objects.items[--server->ipc_objects.count];
        return outcome_of(result);
    }
    return family == families && is_own_segment(value(call, 0)) ? proceed : outcome_error(EINVAL);
}

void neighbours_finish(struct server *server)
{
    pthread_mutex_lock(&server->lock);
    FOR_EACH (object, &server->ipc_objects)
        (void)remove_object(object);
    server->ipc_objects.count = 0;
    pthread_mutex_unlock(&server->lock);
}

static struct outcome answer_ipc(struct call *call)
{
    pthread_mutex_lock(&call->task.server->lock);
    struct outcome outcome = strstr(call->type->name, "get") ? get_object(call) : use_object(call);
    pthread_mutex_unlock(&call->task.server->lock);
    return outcome;
}

struct outcome neighbours_answer(struct call *call)
{
    switch (call->type->kind) {
    case CALL_KILL:
        return send_signal(call);
    case CALL_PRIORITY:
        return set_priority(call);
    case CALL_JOIN_GROUP:
        return join_group(call);
    case CALL_ATTRIBUTES: /* This is the kind of every ioctl(2). */
        return set_foreground(call);
    case CALL_IPC:
        return answer_ipc(call);
    default:
        return check_process(call, value(call, 0));
    }
}
