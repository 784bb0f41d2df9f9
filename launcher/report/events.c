/*
 * O_NONBLOCK would change the descriptor for the caller too. So each write follows a poll and is at
 * most PIPE_BUF bytes, which a pipe or socket that polls as writable takes without waiting.
 */
#include "launcher/report/events.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PATIENCE_MS = 1000 };

/* Whole lines where they fit, so that sandboxes can share a pipe. */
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

static void write_backlog(struct events *events, int timeout_ms)
{
    struct text *backlog = &events->backlog;
    struct pollfd reader = {events->fd, POLLOUT, 0};
    while (events->fd >= 0 && backlog->length && poll(&reader, 1, timeout_ms) > 0) {
        if (consume(backlog, write(events->fd, backlog->bytes, next_piece(backlog))))
            continue;
        if (errno != EAGAIN)
            events->fd = -1;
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

/* Many callers read only once nsbox has ended. A pipe can grow; a socket has room past its poll. */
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
    write_backlog(events, PATIENCE_MS);
    text_free(&events->backlog);
    events->fd = -1;
}
