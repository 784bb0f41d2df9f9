#include "netbridge/io/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "base/base.h"
#include "netbridge/io/socket.h"

enum { MAX_ATTEMPTS = 4 }; /* at one time; a further one takes the place of the oldest */

struct attempt {
    struct watch watch;
    struct dial *dial;
    const struct address *address;
};

struct dial {
    struct reactor *reactor;
    struct dial_order order;
    struct lookup_client lookup;
    struct address_list addresses;
    size_t tried;
    struct attempt attempts[MAX_ATTEMPTS];
    struct timer next, deadline;
    int error; /* the most telling one so far */
};

static void dial_close(struct dial *dial)
{
    timer_stop(&dial->next);
    timer_stop(&dial->deadline);
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        reactor_close(dial->reactor, &dial->attempts[i].watch);
    reactor_discard(dial->reactor, dial);
}

static void succeed(struct dial *dial, int fd)
{
    dial_close(dial);
    dial->order.connected(dial->order.context, fd);
}

static void give_up(struct dial *dial, int error, const char *reason)
{
    dial_close(dial);
    dial->order.failed(dial->order.context, error, reason ? reason : strerror(error));
}

static void time_is_up(struct timer *timer)
{
    give_up(CONTAINER_OF(timer, struct dial, deadline), ETIMEDOUT, NULL);
}

static void drop_attempt(struct attempt *attempt)
{
    struct dial *dial = attempt->dial;
    if (dial->error != ECONNREFUSED)
        dial->error = errno;
    reactor_close(dial->reactor, &attempt->watch);
}

/* Repeating connect tells how it went. Returns false if the attempt failed. */
static bool check_attempt(struct attempt *attempt)
{
    struct dial *dial = attempt->dial;
    struct socket_address place = socket_address_of(attempt->address, dial->order.target.port);
    int result = connect(attempt->watch.fd, &place.any, place.length);
    if (result < 0 && errno == EINPROGRESS) /* a peer on this host has answered already */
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
    struct attempt *attempt = &dial->attempts[dial->tried % MAX_ATTEMPTS];
    reactor_close(dial->reactor, &attempt->watch);
    attempt->address = &dial->addresses.items[dial->tried++];
    int family = address_family(attempt->address);
    attempt->watch.fd = order->open_socket ? order->open_socket(order->context, family)
                                           : socket_open(family, SOCK_STREAM);
    if (attempt->watch.fd >= 0 && socket_set(attempt->watch.fd, IPPROTO_TCP, TCP_NODELAY, 1) == 0)
        return check_attempt(attempt);
    drop_attempt(attempt);
    return false;
}

static void try_next_address(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, next);
    while (dial->tried < dial->addresses.count) {
        timer_start(dial->reactor, timer, DELAY_RETRY, try_next_address);
        if (start_attempt(dial))
            return;
    }
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        if (dial->attempts[i].watch.fd >= 0)
            return;
    give_up(dial, dial->error, NULL);
}

static void attempt_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct attempt *attempt = CONTAINER_OF(watch, struct attempt, watch);
    if (!check_attempt(attempt))
        try_next_address(&attempt->dial->next);
}

static void addresses_came(struct lookup_client *client, const struct address_list *addresses,
                           const char *reason)
{
    struct dial *dial = CONTAINER_OF(client, struct dial, lookup);
    dial->addresses = *addresses;
    if (dial->order.screen && !dial->order.screen(dial->order.context, &dial->addresses)) {
        dial_close(dial);
    } else if (!dial->addresses.count) {
        give_up(dial, EHOSTUNREACH, reason);
    } else {
        timer_start(dial->reactor, &dial->deadline, DELAY_PEER, time_is_up);
        try_next_address(&dial->next);
    }
}

/* By hand, since a filter cannot see the flags of openat2 and so cannot allow it. */
static int open_without_links(const char *path)
{
    int fd = open("/", O_PATH | O_CLOEXEC);
    while (fd >= 0 && *(path += strspn(path, "/"))) {
        SCOPED_FD directory = fd;
        char name[NAME_MAX + 2]; /* a name that is cut is still too long */
        int length = (int)strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", length, path);
        fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        path += length;
    }
    return fd;
}

static int connect_to_path(int fd, const char *path, bool follows_links)
{
    struct socket_address place;
    char handle_path[sizeof "/proc/self/fd/" + 11];
    SCOPED_FD handle = follows_links ? -1 : open_without_links(path);
    if (!follows_links && handle < 0)
        return -1;
    snprintf(handle_path, sizeof handle_path, "/proc/self/fd/%d", handle);
    if (socket_address_of_path(&place, follows_links ? path : handle_path) < 0)
        return -1;
    return connect(fd, &place.any, place.length);
}

static void try_path(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, next);
    SCOPED_FD fd = socket_open(AF_UNIX, SOCK_STREAM);
    if (fd >= 0 &&
        connect_to_path(fd, dial->order.target.unix_path, dial->order.follows_links) == 0)
        succeed(dial, take_fd(&fd));
    else if (errno == EAGAIN) /* its queue is full, and there is no event for when it is not */
        timer_start(dial->reactor, timer, DELAY_RETRY, try_path);
    else
        give_up(dial, errno, NULL);
}

void dial_start(struct reactor *reactor, struct lookups *lookups, const struct dial_order *order)
{
    struct dial *dial = allocate(sizeof *dial);
    dial->reactor = reactor;
    dial->order = *order;
    dial->lookup.answered = addresses_came;
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        dial->attempts[i] = (struct attempt){{.fd = -1, .ready = attempt_ready}, dial, NULL};
    if (order->target.unix_path) {
        timer_start(reactor, &dial->deadline, DELAY_PEER, time_is_up);
        try_path(&dial->next);
    } else {
        lookup_start(lookups, &dial->order.target.host, order->is_absolute, &dial->lookup);
    }
}
