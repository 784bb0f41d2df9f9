#include "seccomp/observer.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "seccomp/programs.h"

/* Linux 6.6: caller and listener take turns on one processor. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)
#define SYNC_WAKE_UP 1UL

/* Most paths fit in one piece, and no aligned piece crosses into a page that may be unmapped. */
enum { PIECE = 512 };

/* Not ioctl(), whose request has another type in each libc. */
static bool ask(int listener, unsigned long request, const void *argument)
{
    return syscall(SYS_ioctl, listener, request, argument) == 0;
}

void observer_tune(int listener)
{
    (void)syscall(SYS_ioctl, listener, NOTIF_SET_FLAGS, SYNC_WAKE_UP);
}

static bool is_32_bit(const struct seccomp_data *data)
{
    return !(data->arch & __AUDIT_ARCH_64BIT);
}

static uint64_t argument(const struct seccomp_data *data, unsigned position)
{
    uint64_t value = position ? data->args[position - 1] : 0;
    return is_32_bit(data) ? (uint32_t)value : value;
}

static const struct write_call *find_call(const struct seccomp_data *data)
{
    const short *numbers = FOR_TARGET(write_call_numbers)[is_32_bit(data)];
    for (size_t i = 0; i < write_call_count; i++)
        if (numbers[i] == data->nr)
            return &write_calls[i];
    return NULL;
}

static bool read_memory(pid_t thread, uint64_t address, void *bytes, size_t length)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is another process's */
    struct iovec here = {bytes, length}, there = {(void *)address, length};
    return process_vm_readv(thread, &here, 1, &there, 1, 0) == (ssize_t)length;
}

static bool read_string(pid_t thread, uint64_t address, char text[PATH_MAX])
{
    for (size_t done = 0, length; done < PATH_MAX; done += length) {
        length = PIECE - (address + done) % PIECE;
        if (length > PATH_MAX - done)
            length = PATH_MAX - done;
        if (!read_memory(thread, address + done, text + done, length))
            return false;
        if (memchr(text + done, '\0', length))
            return true;
    }
    return false;
}

static bool read_path(const struct seccomp_notif *notice, struct path_arguments where,
                      bool may_be_empty, struct named_path *path)
{
    uint64_t address = argument(&notice->data, where.path);
    path->directory = where.directory ? (int)argument(&notice->data, where.directory) : AT_FDCWD;
    path->text[0] = '\0';
    if (!address)
        return may_be_empty;
    return read_string((pid_t)notice->pid, address, path->text) && (path->text[0] || may_be_empty);
}

static bool read_open_how(struct write_attempt *attempt, uint64_t address)
{
    struct open_how how;
    if (!read_memory(attempt->thread, address, &how, sizeof how))
        return false;
    attempt->kind = WRITE_OPEN;
    attempt->flags = (unsigned)how.flags;
    attempt->directory_is_root = how.resolve & RESOLVE_IN_ROOT;
    return true;
}

/* False for a call that cannot write, or whose arguments the kernel will not accept either. */
static bool decode(const struct seccomp_notif *notice, struct write_attempt *attempt)
{
    const struct write_call *call = find_call(&notice->data);
    if (!call)
        return false;
    uint64_t flags = argument(&notice->data, call->flags) | call->implied_flags;
    attempt->call = call->name;
    attempt->kind = call->kind;
    attempt->flags = (unsigned)flags;
    attempt->directory_is_root = false;
    if (call->kind == WRITE_OPEN_HOW && !read_open_how(attempt, flags))
        return false;
    if (attempt->kind == WRITE_OPEN &&
        (!(attempt->flags & OPEN_WRITE_FLAGS) || attempt->flags & O_PATH))
        return false;
    if (call->kind == WRITE_UNLINK && flags & AT_REMOVEDIR)
        attempt->kind = WRITE_REMOVE_DIRECTORY;

    bool empty = flags & AT_EMPTY_PATH;
    if (call->source.path &&
        !read_path(notice, call->source, empty && call->kind == WRITE_LINK, &attempt->source))
        return false;
    return read_path(notice, call->target, empty && call->kind == WRITE_ATTRIBUTES,
                     &attempt->target);
}

/* ENOENT means that one caller has gone, or on a newer kernel that all have. */
static bool may_retry(int listener)
{
    struct pollfd state = {listener, POLLIN, 0};
    return (errno == ENOENT || errno == EINTR) && poll(&state, 1, 0) >= 0 &&
           !(state.revents & POLLHUP);
}

bool observer_receive(int listener, struct write_attempt *attempt)
{
    for (;;) {
        struct seccomp_notif notice = {0};
        if (!ask(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice)) {
            if (may_retry(listener))
                continue;
            return false;
        }
        attempt->id = notice.id;
        attempt->thread = (pid_t)notice.pid;
        errno = 0;
        bool may_write = decode(&notice, attempt);
        attempt->read_error = errno == EPERM || errno == ENOSYS ? errno : 0;
        if (may_write || attempt->read_error)
            return true;
        (void)observer_release(listener, attempt);
    }
}

bool observer_is_waiting(int listener, const struct write_attempt *attempt)
{
    return ask(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &attempt->id);
}

bool observer_release(int listener, const struct write_attempt *attempt)
{
    struct seccomp_notif_resp answer = {attempt->id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    return ask(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
