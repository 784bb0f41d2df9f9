/*
 * The stream of --events-fd.
 *
 * A slow reader must never stall the sandbox, but setting O_NONBLOCK would change the open file for
 * the caller too. So each write follows a poll(2) and is at most PIPE_BUF bytes, which a writable
 * pipe or socket accepts without blocking. That does not hold for a terminal, or for a pipe with
 * other writers, so both are reopened through /proc, non-blocking, where that is permitted.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/report/internal.h"

enum { FINAL_WAIT_MS = 1000 };

/* Reopening a pseudo-terminal's master would create a new one. TIOCGPTN identifies a master. */
static bool can_be_reopened(int fd)
{
    return fcntl(fd, F_GETPIPE_SZ) > 0 ||
           (isatty(fd) && syscall(SYS_ioctl, fd, TIOCGPTN, &(unsigned){0}) < 0);
}

struct events events_open(int fd)
{
    if (fd >= 0 && can_be_reopened(fd)) {
        SCOPED_FD own =
            open(fd_path(fd).text, fcntl(fd, F_GETFL) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (own >= 0)
            (void)dup3(own, fd, O_CLOEXEC);
    }
    return (struct events){.fd = fd};
}

/* Writes end at a newline where possible, so that several sandboxes can share one pipe. */
static size_t next_piece(const struct text *backlog)
{
    if (backlog->length <= PIPE_BUF)
        return backlog->length;
    const char *end = memrchr(backlog->bytes, '\n', PIPE_BUF);
    return end ? (size_t)(end + 1 - backlog->bytes) : PIPE_BUF;
}

static bool consume(struct text *backlog, ssize_t written)
{
    if (written <= 0)
        return false;
    size_t left = backlog->length - (size_t)written;
    memmove(backlog->bytes, backlog->bytes + written, left);
    text_cut(backlog, left);
    return true;
}

static void give_up(struct events *events)
{
    if (errno != EPIPE && errno != ECONNRESET) /* The reader is free to close its end. */
        print_warning("--events-fd: cannot write any more events: %s", strerror(errno));
    events->fd = -1;
}

static void write_backlog(struct events *events, int wait_ms)
{
    struct text *backlog = &events->backlog;
    struct pollfd reader = {events->fd, POLLOUT, 0};
    int64_t deadline = now_ms() + wait_ms;
    while (events->fd >= 0 && backlog->length && poll(&reader, 1, ms_until(deadline)) > 0) {
        if (consume(backlog, write(events->fd, backlog->bytes, next_piece(backlog))))
            deadline = now_ms() + wait_ms;
        else if (errno != EAGAIN)
            give_up(events);
        else if (!ms_until(deadline))
            return;
    }
}

void events_flush(struct events *events)
{
    write_backlog(events, 0);
}

void events_send(struct events *events, const struct text *line, enum event_room room)
{
    if (events->fd < 0)
        return;
    if (events->backlog.length >= (size_t)room) {
        events->dropped++;
        return;
    }
    if (events->dropped)
        text_printf(&events->backlog, "{\"event\":\"dropped\",\"count\":%llu}\n", events->dropped);
    events->dropped = 0;
    text_add_bytes(&events->backlog, line->bytes, line->length);
    events_flush(events);
}

/*
 * Many callers read only after nsbox has exited. F_SETPIPE_SZ makes room in a pipe, and a socket
 * accepts more data than poll(2) suggests.
 */
static void use_spare_room(struct events *events)
{
    struct text *backlog = &events->backlog;
    int size = fcntl(events->fd, F_GETPIPE_SZ);
    if (size > 0)
        (void)fcntl(events->fd, F_SETPIPE_SZ, size + 2 * (long)backlog->length);
    while (backlog->length &&
           consume(backlog, send(events->fd, backlog->bytes, next_piece(backlog), MSG_DONTWAIT)))
        continue;
}

void events_close(struct events *events)
{
    if (events->backlog.length)
        use_spare_room(events);
    write_backlog(events, FINAL_WAIT_MS);
    text_free(&events->backlog);
    events->fd = -1;
}
