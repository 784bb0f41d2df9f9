/*
 * Makes one connection without blocking. The addresses of a name are tried in turn, and one that
 * stays silent for 250 ms is joined by the next (Happy Eyeballs, RFC 8305). The first to answer
 * wins. When MAX_DIAL_ATTEMPTS are under way, a further one takes the place of the oldest.
 */
#include "netbridge/io/io.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

static void stop_trying(struct dial *dial)
{
    list_remove(&dial->lookup.node);
    timer_stop(&dial->next);
    timer_stop(&dial->deadline);
    for (size_t i = 0; i < MAX_DIAL_ATTEMPTS; i++)
        reactor_close(dial->reactor, &dial->attempts[i].watch);
}

static void succeed(struct dial *dial, int fd)
{
    stop_trying(dial);
    dial->status = DIAL_CONNECTED;
    dial->fd = fd;
}

static void give_up(struct dial *dial, int error, const char *reason)
{
    stop_trying(dial);
    dial->status = DIAL_FAILED;
    dial->error = error;
    dial->reason = reason ? reason : strerror(error);
}

static void wake_owner(struct dial *dial)
{
    if (dial->status != DIAL_BUSY)
        dial->order.wake(dial->order.context);
}

/* ECONNREFUSED says more than the error of an address family that does not work here. */
static void drop_attempt(struct dial_attempt *attempt)
{
    struct dial *dial = attempt->dial;
    if (dial->error != ECONNREFUSED)
        dial->error = errno;
    reactor_close(dial->reactor, &attempt->watch);
}

/* A repeated connect(2) reports how the first one went. Returns false if the attempt failed. */
static bool check_attempt(struct dial_attempt *attempt)
{
    struct dial *dial = attempt->dial;
    struct socket_address place = socket_address_of(attempt->address, dial->order.target.port);
    int result = connect(attempt->watch.fd, &place.any, place.length);
    if (result < 0 && errno == EINPROGRESS) /* A peer on this host has answered already. */
        result = connect(attempt->watch.fd, &place.any, place.length);
    if (result < 0 && errno != EALREADY) {
        drop_attempt(attempt);
        return false;
    }
    reactor_watch(dial->reactor, &attempt->watch, result < 0 ? EPOLLOUT : 0);
    if (result == 0)
        succeed(dial, take_fd(&attempt->watch.fd));
    return true;
}

static bool start_attempt(struct dial *dial)
{
    const struct dial_order *order = &dial->order;
    struct dial_attempt *attempt = &dial->attempts[dial->tried % MAX_DIAL_ATTEMPTS];
    reactor_close(dial->reactor, &attempt->watch);
    attempt->address = &dial->lookup.addresses.items[dial->tried++];
    int family = address_family(attempt->address);
    attempt->watch.fd = order->open_socket ? order->open_socket(order->context, family)
                                           : socket_open(family, SOCK_STREAM);
    if (attempt->watch.fd >= 0 && socket_set(attempt->watch.fd, IPPROTO_TCP, TCP_NODELAY, 1) == 0)
        return check_attempt(attempt);
    drop_attempt(attempt);
    return false;
}

static void try_next_address(struct dial *dial)
{
    while (dial->tried < dial->lookup.addresses.count)
        if (start_attempt(dial))
            return;
    for (size_t i = 0; i < MAX_DIAL_ATTEMPTS; i++)
        if (dial->attempts[i].watch.fd >= 0)
            return;
    give_up(dial, dial->error, NULL);
}

/* This walks the path by hand, since seccomp cannot see openat2's flags and so cannot allow it. */
static int open_without_symlinks(const char *path)
{
    int fd = open("/", O_PATH | O_CLOEXEC);
    for (path += strspn(path, "/"); fd >= 0 && *path; path += strspn(path, "/")) {
        SCOPED_FD directory = fd;
        char name[NAME_MAX + 2]; /* A name that is cut to fit is still too long. */
        int length = (int)strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", length, path);
        fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        path += length;
    }
    return fd;
}

static int connect_to_path(int fd, const char *path, bool follows_symlinks)
{
    struct socket_address place;
    SCOPED_FD handle = follows_symlinks ? -1 : open_without_symlinks(path);
    if (!follows_symlinks && handle < 0)
        return -1;
    if (socket_address_of_path(&place, follows_symlinks ? path : fd_path(handle).text) < 0)
        return -1;
    return connect(fd, &place.any, place.length);
}

/* EAGAIN means a full backlog. No event says when it has room, so the timer tries again. */
static void try_path(struct dial *dial)
{
    const struct dial_order *order = &dial->order;
    SCOPED_FD fd = socket_open(AF_UNIX, SOCK_STREAM);
    if (fd >= 0 && connect_to_path(fd, order->target.unix_path, order->follows_symlinks) == 0)
        succeed(dial, take_fd(&fd));
    else if (errno != EAGAIN)
        give_up(dial, errno, NULL);
}

static void retry_is_due(struct timer *timer);

static void try_next(struct dial *dial)
{
    if (dial->order.target.unix_path)
        try_path(dial);
    else
        try_next_address(dial);
    if (dial->status == DIAL_BUSY)
        timer_start(dial->reactor, &dial->next, DELAY_RETRY, retry_is_due);
}

static void retry_is_due(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, next);
    try_next(dial);
    wake_owner(dial);
}

static void attempt_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct dial_attempt *attempt = CONTAINER_OF(watch, struct dial_attempt, watch);
    if (!check_attempt(attempt))
        try_next(attempt->dial);
    wake_owner(attempt->dial);
}

static void time_is_up(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, deadline);
    give_up(dial, ETIMEDOUT, NULL);
    wake_owner(dial);
}

void dial_connect(struct dial *dial)
{
    if (!dial->order.target.unix_path && !dial->lookup.addresses.count) {
        give_up(dial, EHOSTUNREACH, dial->lookup.failure);
        return;
    }
    dial->status = DIAL_BUSY;
    timer_start(dial->reactor, &dial->deadline, DELAY_PEER, time_is_up);
    try_next(dial);
}

static void finish_lookup(struct dial *dial)
{
    dial->status = DIAL_RESOLVED;
    if (!dial->order.pauses)
        dial_connect(dial);
}

static void lookup_answered(struct host_lookup *lookup)
{
    struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);
    finish_lookup(dial);
    wake_owner(dial);
}

struct dial *dial_start(struct reactor *reactor, struct lookup_pool *lookups,
                        const struct dial_order *order)
{
    struct dial *dial = allocate(sizeof *dial);
    dial->fd = -1;
    dial->reactor = reactor;
    dial->order = *order;
    dial->lookup.answered = lookup_answered;
    for (size_t i = 0; i < MAX_DIAL_ATTEMPTS; i++)
        dial->attempts[i] = (struct dial_attempt){{.fd = -1, .ready = attempt_ready}, dial, NULL};
    if (order->target.unix_path ||
        lookup_start(lookups, &order->target.host, order->is_absolute, &dial->lookup))
        finish_lookup(dial);
    return dial;
}

void dial_close(struct dial **dial)
{
    if (!*dial)
        return;
    stop_trying(*dial);
    close_fd(&(*dial)->fd);
    reactor_discard((*dial)->reactor, *dial);
    *dial = NULL;
}
