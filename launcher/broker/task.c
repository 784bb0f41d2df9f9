/*
 * The thread that waits in a trapped call: its notification (seccomp_unotify(2)), its memory, and
 * its state in /proc.
 *
 * The broker keeps CAP_SYS_PTRACE in the sandbox's user namespace, for tasks that are not dumpable
 * and for Yama. It raises the capability only here, for one call at a time. Otherwise it could open
 * /proc/1/mem on the command's behalf.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include "launcher/broker/internal.h"

enum {
    /* Most paths fit in one piece. None crosses into the next page, which may be unmapped. */
    PIECE = 256,
    SMALLEST_PAGE = 4096,
    STATUS_SIZE = 4096,
    /* The kernel turns this into EINTR or a restart, as the signal's SA_RESTART says. */
    ERESTARTSYS = 512,
    PTS_MAJOR = 136,
    PIDFD_OF_THREAD = O_EXCL, /* This is PIDFD_THREAD, from Linux 6.9. */
};

/* The request has a different type in each libc's ioctl(). */
static int ask(int listener, unsigned long request, void *argument)
{
    return (int)syscall(SYS_ioctl, listener, request, argument);
}

int receive_once(int listener, struct seccomp_notif *notification)
{
    *notification = (struct seccomp_notif){0};
    return ask(listener, SECCOMP_IOCTL_NOTIF_RECV, notification);
}

/* ENOENT means that one caller has gone or, with POLLHUP, that all have. */
bool receive_notification(int listener, struct seccomp_notif *notification)
{
    for (;;) {
        struct pollfd state = {listener, POLLIN, 0};
        if (receive_once(listener, notification) == 0)
            return true;
        if (errno != ENOENT && errno != EINTR)
            _exit(EXIT_SETUP);
        if (poll(&state, 1, 0) > 0 && state.revents & POLLHUP)
            return false;
    }
}

bool task_is_waiting(const struct task *task)
{
    uint64_t id = task->id;
    return ask(task->server->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0;
}

/* This fails only if the task has been killed meanwhile. */
static void respond(const struct task *task, struct seccomp_notif_resp response)
{
    response.id = task->id;
    (void)ask(task->server->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

void task_return(const struct task *task, int error)
{
    respond(task, (struct seccomp_notif_resp){.error = -error});
}

void task_return_number(const struct task *task, int number)
{
    respond(task, (struct seccomp_notif_resp){.val = number});
}

void task_continue(const struct task *task)
{
    respond(task, (struct seccomp_notif_resp){.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

/*
 * SECCOMP_ADDFD_FLAG_SEND would save a step, but the task could then close the file before the
 * broker has. Its flock(2) or its port would outlast that close, and execve would give ETXTBSY.
 */
void task_return_fd(const struct task *task, int *fd, int open_flags)
{
    struct seccomp_notif_addfd request = {
        .id = task->id, .srcfd = (uint32_t)*fd, .newfd_flags = (uint32_t)open_flags & O_CLOEXEC};
    int number = ask(task->server->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &request);
    close_fd(fd);
    if (number < 0)
        task_return(task, errno);
    else
        task_return_number(task, number);
}

int task_replace_fd(const struct task *task, int number, int fd)
{
    struct seccomp_notif_addfd request = {task->id, SECCOMP_ADDFD_FLAG_SETFD, (uint32_t)fd,
                                          (uint32_t)number, O_CLOEXEC};
    return ask(task->server->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &request);
}

/* Returns whether the capability is now raised. Keeps errno. */
static bool raise_capability(void)
{
    int cause = errno;
    bool is_raised = capability_set_effective(CAP_SYS_PTRACE, true) == 0;
    errno = cause;
    return is_raised;
}

static void lower_capability(void)
{
    int cause = errno;
    if (capability_set_effective(CAP_SYS_PTRACE, false) < 0)
        _exit(EXIT_SETUP);
    errno = cause;
}

static int copy_from(pid_t tid, uint64_t address, void *bytes, size_t length)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): The address is another process's. */
    struct iovec here = {bytes, length}, there = {(void *)address, length};
    ssize_t copied = process_vm_readv(tid, &here, 1, &there, 1, 0);
    if (copied >= 0 && (size_t)copied < length)
        errno = EFAULT;
    return copied == (ssize_t)length ? 0 : -1;
}

/* Yama logs each refusal, so after the first one the broker does not try without the capability. */
int task_read(struct task *task, uint64_t address, void *bytes, size_t length)
{
    if (!task->server->needs_capability) {
        int result = copy_from(task->tid, address, bytes, length);
        if (result == 0 || errno != EPERM)
            return result;
        task->server->needs_capability = true;
    }
    bool is_raised = raise_capability();
    int result = copy_from(task->tid, address, bytes, length);
    if (is_raised)
        lower_capability();
    return result;
}

int task_read_string(struct task *task, uint64_t address, char text[PATH_MAX])
{
    for (size_t done = 0, length; done < PATH_MAX; done += length) {
        length = SMALLEST_PAGE - (address + done) % SMALLEST_PAGE;
        length = MIN(length, MIN(PIECE, PATH_MAX - done));
        if (task_read(task, address + done, text + done, length) < 0)
            return -1;
        if (memchr(text + done, '\0', length))
            return 0;
    }
    errno = ENAMETOOLONG;
    return -1;
}

/* With hidepid, a task that cannot be traced gives ENOENT instead of EACCES. */
int open_as_tracer(int directory, const char *name, int flags)
{
    int fd = openat(directory, name, flags | O_CLOEXEC);
    if (fd >= 0 || !raise_capability())
        return fd;
    fd = openat(directory, name, flags | O_CLOEXEC);
    lower_capability();
    return fd;
}

static int open_directory(struct task *task)
{
    char name[16];
    close_fd(&task->directory);
    close_fd(&task->status);
    (void)snprintf(name, sizeof name, "%d", task->tid);
    task->directory = open_as_tracer(task->server->proc, name, O_PATH);
    task->cached_tid = task->tid;
    return task->directory;
}

/* A directory of an earlier task with the same tid is empty, so a failure opens it anew. */
static int open_in_directory(struct task *task, const char *name, int flags)
{
    if (task->cached_tid == task->tid) {
        int fd = open_as_tracer(task->directory, name, flags);
        if (fd >= 0)
            return fd;
    }
    return open_directory(task) < 0 ? -1 : open_as_tracer(task->directory, name, flags);
}

/* A thread can have descriptors of its own. An older kernel offers only the main thread's. */
int task_duplicate(struct task *task, int fd)
{
    uint64_t process = 0;
    SCOPED_FD pidfd = (int)syscall(SYS_pidfd_open, task->tid, PIDFD_OF_THREAD);
    if (pidfd < 0 && task_status(task, "Tgid", 0, 10, &process) == 0)
        pidfd = (int)syscall(SYS_pidfd_open, (pid_t)process, 0);
    if (pidfd < 0)
        return -1;
    bool is_raised = raise_capability();
    int copy = (int)syscall(SYS_pidfd_getfd, pidfd, fd, 0);
    if (is_raised)
        lower_capability();
    return copy;
}

/* If the task is not dumpable, /proc/PID/fd belongs to root. */
int task_open(struct task *task, int fd)
{
    char name[24] = "cwd";
    if (fd != AT_FDCWD)
        (void)snprintf(name, sizeof name, "fd/%d", fd);
    int found = open_in_directory(task, name, O_PATH);
    if (found >= 0 || fd == AT_FDCWD)
        return found;
    if (errno == EACCES)
        return task_duplicate(task, fd);
    if (errno == ENOENT)
        errno = EBADF;
    return -1;
}

/* Descriptors are given out from the bottom, so the first look nearly always settles it. */
bool task_has_free_descriptor(struct task *task)
{
    char name[32];
    struct rlimit limit;
    struct statx status;
    if (prlimit(task->tid, RLIMIT_NOFILE, NULL, &limit) < 0 ||
        (task->cached_tid != task->tid && open_directory(task) < 0))
        return true;
    for (int fd = (int)limit.rlim_cur - 1; fd >= 0; fd--) {
        (void)snprintf(name, sizeof name, "fd/%d", fd);
        if (examine(task->directory, name, &status) < 0)
            return true;
    }
    return false;
}

int task_open_root(struct task *task)
{
    return open_in_directory(task, "root", O_PATH);
}

static int read_status(struct task *task, struct text *status)
{
    char start[STATUS_SIZE];
    bool is_open = task->cached_tid == task->tid && task->status >= 0;
    ssize_t length = is_open ? pread(task->status, start, sizeof start, 0) : -1;
    if (length < 0) {
        int fd = open_in_directory(task, "status", O_RDONLY);
        close_fd(&task->status);
        task->status = fd;
        length = fd < 0 ? -1 : pread(fd, start, sizeof start, 0);
    }
    /* Only a user with hundreds of groups has more. */
    while (length == sizeof start) {
        text_add_bytes(status, start, sizeof start);
        length = pread(task->status, start, sizeof start, (off_t)status->length);
    }
    if (length < 0)
        return -1;
    text_add_bytes(status, start, (size_t)length);
    return 0;
}

/* The kernel escapes a newline in the task's name, so that cannot forge a line. */
static int parse_field(const char *status, const char *field, int column, int base,
                       uint64_t *number)
{
    char label[24];
    int length = snprintf(label, sizeof label, "\n%s:", field);
    char *at = strstr(status, label);
    if (at)
        at += length;
    for (; at && *at == '\t'; column--) {
        *number = strtoull(at, &at, base);
        if (column == 0)
            return 0;
    }
    errno = ESRCH;
    return -1;
}

int task_status(struct task *task, const char *field, int column, int base, uint64_t *number)
{
    struct text status = {0};
    int result = -1;
    if (read_status(task, &status) == 0)
        result = parse_field(status.bytes, field, column, base, number);
    text_free(&status);
    return result;
}

/*
 * The kernel gives a signal for the process to the main thread, unless that blocks it. When the
 * main thread has stopped, all others have been told to stop too.
 */
static int interruption_of_other_thread(struct task *task, pid_t process, uint64_t pending)
{
    struct task leader = {task->server, .tid = process, .directory = -1, .status = -1};
    struct text status = {0};
    uint64_t blocked = 0;
    int interruption = 0;
    if (read_status(&leader, &status) == 0 &&
        parse_field(status.bytes, "SigBlk", 0, 16, &blocked) == 0) {
        if (strstr(status.bytes, "\nState:\tT"))
            interruption = ERESTARTSYS;
        else if (pending & (strstr(status.bytes, "\nState:\tZ") ? UINT64_MAX : blocked))
            interruption = EINTR;
    }
    text_free(&status);
    close_fd(&leader.directory);
    close_fd(&leader.status);
    return interruption;
}

/*
 * ERESTARTSYS is safe only if the kernel has chosen this thread to handle a signal. SIGCHLD goes to
 * the thread that forked, and /proc does not say which that was.
 */
int task_interruption(struct task *task)
{
    struct text status = {0};
    uint64_t blocked = 0, own = 0, shared = 0, process = 0, threads = 0;
    bool is_read = read_status(task, &status) == 0 &&
                   parse_field(status.bytes, "SigBlk", 0, 16, &blocked) == 0 &&
                   parse_field(status.bytes, "SigPnd", 0, 16, &own) == 0 &&
                   parse_field(status.bytes, "ShdPnd", 0, 16, &shared) == 0 &&
                   parse_field(status.bytes, "Tgid", 0, 10, &process) == 0 &&
                   parse_field(status.bytes, "Threads", 0, 10, &threads) == 0;
    text_free(&status);
    if (!is_read)
        return 0;
    if (own & ~blocked)
        return ERESTARTSYS;
    if (threads > 1 && shared & ~blocked & UINT64_C(1) << (SIGCHLD - 1))
        return EINTR;
    if ((pid_t)process != task->tid)
        return interruption_of_other_thread(task, (pid_t)process, shared & ~blocked);
    return shared & ~blocked ? ERESTARTSYS : 0;
}

/* Reads the session and the controlling terminal, which follow the name, state, ppid and pgrp. */
static int read_terminal(struct task *task, long *session, dev_t *terminal)
{
    char line[1024] = "";
    SCOPED_FD fd = open_in_directory(task, "stat", O_RDONLY);
    if (fd < 0 || read(fd, line, sizeof line - 1) < 0)
        return -1;
    char *at = strrchr(line, ')');
    if (!at || strlen(at) < 4) {
        errno = ESRCH;
        return -1;
    }
    at += 3;
    for (int i = 0; i < 3; i++)
        *session = strtol(at, &at, 10);
    *terminal = (uint32_t)strtol(at, NULL, 10);
    return 0;
}

/* The broker shares nsbox's session. Any other session can only have a terminal of the sandbox. */
int task_open_terminal(struct task *task, int flags)
{
    char name[32] = "/dev/tty";
    long session = 0;
    dev_t terminal = 0;
    if (read_terminal(task, &session, &terminal) < 0)
        return -1;
    bool is_callers = session == getsid(0);
    if (!is_callers && major(terminal) != PTS_MAJOR) {
        errno = ENXIO;
        return -1;
    }
    if (!is_callers)
        (void)snprintf(name, sizeof name, "/dev/pts/%u", minor(terminal));
    return open(name, flags | O_NOCTTY | O_CLOEXEC);
}

int reopen(const struct server *server, int fd, int flags)
{
    char name[32];
    (void)snprintf(name, sizeof name, "self/fd/%d", fd);
    return openat(server->proc, name, flags | O_NOCTTY | O_CLOEXEC);
}
