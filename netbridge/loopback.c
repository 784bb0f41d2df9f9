/*
 * TCP for a sandbox that shares a network namespace with its neighbours. The broker calls these
 * functions on its copy of the command's socket. Such a socket is only ever bound to loopback, and
 * only ever connected to one of the command's own servers or to the bridge.
 *
 * The command's servers are listed in an epoll(7) set. It holds no reference to them, so the kernel
 * removes a listener when the command closes it, and /proc/PID/fdinfo shows those that are left.
 * While one is listed, no neighbour can have its address and port.
 *
 * The bridge has no port here, since a neighbour could use it. The broker connects the command's
 * socket to a listener of its own, accepts that one peer, and passes the accepted socket on.
 */
#include "netbridge/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { BRIDGE_PATIENCE_S = 10, LISTING_SIZE = 4096 };

/* What a listener answers to, besides the address that it really has. */
enum alias { ALIAS_LOOPBACK_IPV4 = 1 << 0, ALIAS_LOOPBACK_IPV6 = 1 << 1, ALIAS_ALL_IPV4 = 1 << 2 };

/* The epoll data of a listener. */
union listed_server {
    uint64_t data;
    struct {
        uint8_t ipv4[4]; /* It is all zeros for ::1. */
        uint16_t port, aliases;
    };
};

/* A server goes here if it cannot have 127.0.0.1 or ::1. */
static const struct address second_for_ipv4 = {{[10] = 0xff, 0xff, 127, 0, 0, 2}};
static const struct address second_for_ipv6 = {{[10] = 0xff, 0xff, 127, 0, 0, 3}};

bool address_is_loopback(const struct address *address)
{
    return address_is_ipv4(address) ? address->bytes[12] == 127
                                    : address_equals(address, &loopback_ipv6);
}

static int set_patience(int fd, int option)
{
    struct timeval limit = {.tv_sec = BRIDGE_PATIENCE_S};
    return setsockopt(fd, SOL_SOCKET, option, &limit, sizeof limit);
}

int loopback_open(struct loopback *loopback, const struct network_plan *plan, struct error *error)
{
    char path[48];
    *loopback = (struct loopback){plan, -1, -1, {-1, -1}, -1, PTHREAD_MUTEX_INITIALIZER, 0};
    loopback->servers = epoll_create1(EPOLL_CLOEXEC);
    (void)snprintf(path, sizeof path, "/proc/self/fdinfo/%d", loopback->servers);
    if (loopback->servers >= 0)
        loopback->listing = open(path, O_RDONLY | O_CLOEXEC);
    if (loopback->listing < 0)
        return fail_errno(error, "cannot keep track of the command's servers");
    if (plan->mode == NETWORK_FILTERED && (message_channel(loopback->channel) < 0 ||
                                           set_patience(loopback->channel[0], SO_SNDTIMEO) < 0))
        return fail_errno(error, "cannot make the channel to the network bridge");
    return 0;
}

/* ---- The command's own servers ---- */

/* Only an address of this machine can be bound. */
static bool is_own_address(const struct address *address)
{
    struct socket_address place = socket_address_of(address, 0);
    SCOPED_FD probe = socket_open(address_family(address), SOCK_STREAM);
    return probe >= 0 && address_classify(address) == ADDRESS_ORDINARY &&
           bind(probe, &place.any, place.length) == 0;
}

/* The broker's threads and the bridge share the file, so it is read in one call. */
static char *read_listing(const struct loopback *loopback)
{
    struct epoll_event events[16];
    /* A listener that was shut down has given up its port. Taking its event disarms its entry. */
    while (epoll_wait(loopback->servers, events, COUNT_OF(events), 0) > 0)
        continue;
    for (size_t size = LISTING_SIZE;; size *= 4) {
        char *listing = allocate(size);
        if (pread(loopback->listing, listing, size, 0) < (ssize_t)size)
            return listing;
        free(listing);
    }
}

/* Takes the next line of the form "tfd: 5 events: 40000018 data: 3e80100007f ...". */
static bool next_server(char **at, union listed_server *server)
{
    while ((*at = strstr(*at, "events:"))) {
        unsigned long events = strtoul(*at + strlen("events:"), at, 16);
        if (!starts_with(*at, " data:"))
            return false;
        server->data = strtoull(*at + strlen(" data:"), at, 16);
        if (events & EPOLLHUP)
            return true;
    }
    return false;
}

static bool has_alias(const union listed_server *server, const struct address *address)
{
    if (address_equals(address, &loopback_ipv6))
        return server->aliases & ALIAS_LOOPBACK_IPV6;
    if (server->aliases & ALIAS_LOOPBACK_IPV4 && address_equals(address, &loopback_ipv4))
        return true;
    return server->aliases & ALIAS_ALL_IPV4 && address_is_ipv4(address) &&
           (address_is_loopback(address) || is_own_address(address));
}

bool loopback_find_server(const struct loopback *loopback, struct address *address, uint16_t port)
{
    struct address wanted = *address;
    union listed_server server;
    bool is_found = false, is_exact = false;
    if (address_equals(&wanted, &any_ipv4) || address_equals(&wanted, &any_ipv6))
        wanted = address_is_ipv4(&wanted) ? loopback_ipv4 : loopback_ipv6;
    *address = wanted;
    char *listing = read_listing(loopback);
    for (char *at = listing; !is_exact && next_server(&at, &server);) {
        if (server.port != port)
            continue;
        struct address real = server.ipv4[0] ? address_from_ipv4(server.ipv4) : loopback_ipv6;
        is_exact = address_equals(&real, &wanted);
        if (is_exact || has_alias(&server, &wanted)) {
            *address = real;
            is_found = true;
        }
    }
    free(listing);
    return is_found;
}

/* An IPv6 socket can use an IPv4 address in its mapped form. */
static struct socket_address address_for(const struct loopback_socket *socket,
                                         const struct address *address, uint16_t port)
{
    if (socket->family == AF_INET || !address_is_ipv4(address))
        return socket_address_of(address, port);
    struct socket_address place = socket_address_of(&any_ipv6, port);
    memcpy(&place.ipv6.sin6_addr, address, sizeof *address);
    (void)socket_set(socket->fd, IPPROTO_IPV6, IPV6_V6ONLY, 0); /* It fails once it is bound. */
    return place;
}

static int bind_to(struct loopback_socket *socket, const struct address *address, uint16_t port,
                   unsigned aliases)
{
    struct socket_address place = address_for(socket, address, port);
    if (bind(socket->fd, &place.any, place.length) < 0)
        return -1;
    socket->is_bound = true;
    socket->aliases = (uint16_t)aliases;
    struct address bound;
    return socket_local_address(socket->fd, &bound, &socket->port);
}

static bool is_ipv6_only(int fd)
{
    int is_set = 1;
    (void)getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_set, &(socklen_t){sizeof is_set});
    return is_set;
}

static bool is_proxy_port(const struct loopback *loopback, const struct address *address,
                          uint16_t port)
{
    return loopback->plan->mode == NETWORK_FILTERED && address_equals(address, &loopback_ipv4) &&
           (port == HTTP_PROXY_PORT || port == SOCKS_PROXY_PORT);
}

/*
 * The bridge listens on a published port in this same namespace, so the server gets another
 * loopback address. If the bridge has the port on 0.0.0.0, both need SO_REUSEPORT.
 */
static int bind_beside_bridge(const struct loopback *loopback, struct loopback_socket *socket,
                              struct address address, uint16_t port, unsigned aliases)
{
    bool shares_port = false;
    FOR_EACH (rule, &loopback->plan->published)
        shares_port |= rule->host_port == port && rule->host.is_address &&
                       address_equals(&rule->host.address, &any_ipv4);
    if (address_equals(&address, &loopback_ipv4)) {
        address = second_for_ipv4;
        aliases |= ALIAS_LOOPBACK_IPV4;
    } else if (address_equals(&address, &loopback_ipv6)) {
        address = second_for_ipv6;
        aliases |= ALIAS_LOOPBACK_IPV6;
    }
    struct address taken = address;
    if (loopback_find_server(loopback, &taken, port) && address_equals(&taken, &address)) {
        errno = EADDRINUSE;
        return -1;
    }
    if (socket_set(socket->fd, SOL_SOCKET, SO_REUSEPORT, shares_port) < 0)
        return -1;
    if (bind_to(socket, &address, port, aliases) == 0)
        return 0;
    int cause = errno;
    if (socket_set(socket->fd, SOL_SOCKET, SO_REUSEPORT, 0) < 0)
        _exit(EXIT_SETUP);
    errno = cause;
    return -1;
}

int loopback_bind(const struct loopback *loopback, struct loopback_socket *socket,
                  const struct address *wanted, uint16_t port)
{
    struct address address = *wanted;
    unsigned aliases = 0;
    if (address_equals(wanted, &any_ipv6)) {
        aliases = ALIAS_LOOPBACK_IPV6 | (is_ipv6_only(socket->fd) ? 0 : ALIAS_ALL_IPV4);
        address = aliases & ALIAS_ALL_IPV4 ? loopback_ipv4 : loopback_ipv6;
    } else if (!address_is_loopback(wanted)) {
        if (!address_equals(wanted, &any_ipv4) &&
            !(address_is_ipv4(wanted) && is_own_address(wanted))) {
            errno = EADDRNOTAVAIL;
            return -1;
        }
        aliases = ALIAS_ALL_IPV4;
        address = loopback_ipv4;
    }
    if (is_proxy_port(loopback, &address, port)) {
        errno = EADDRINUSE;
        return -1;
    }
    FOR_EACH (rule, &loopback->plan->published)
        if (rule->host_port == port)
            return bind_beside_bridge(loopback, socket, address, port, aliases);
    if (bind_to(socket, &address, port, aliases) == 0)
        return 0;
    /* Many containers have no ::1, and a server can still bind :: there. */
    bool lacks_ipv6 = errno == EADDRNOTAVAIL && aliases == ALIAS_LOOPBACK_IPV6;
    return lacks_ipv6 ? bind_to(socket, &second_for_ipv6, port, aliases) : -1;
}

/* listen(2) would bind an unbound socket to every address. */
int loopback_listen(const struct loopback *loopback, struct loopback_socket *socket, int backlog)
{
    const struct address *any = socket->family == AF_INET ? &any_ipv4 : &any_ipv6;
    struct address address;
    union listed_server server = {0};
    if ((!socket->is_bound && loopback_bind(loopback, socket, any, 0) < 0) ||
        listen(socket->fd, backlog) < 0 ||
        socket_local_address(socket->fd, &address, &server.port) < 0)
        return -1;
    server.aliases = socket->aliases;
    if (address_is_ipv4(&address))
        memcpy(server.ipv4, address.bytes + 12, sizeof server.ipv4);
    struct epoll_event entry = {EPOLLHUP | EPOLLONESHOT, {.u64 = server.data}};
    return epoll_ctl(loopback->servers, EPOLL_CTL_ADD, socket->fd, &entry);
}

int loopback_connect(const struct loopback_socket *socket, const struct address *address,
                     uint16_t port)
{
    struct socket_address place = address_for(socket, address, port);
    return connect(socket->fd, &place.any, place.length);
}

/* ---- Connections through the bridge ---- */

/* Each question has a channel of its own, which ends if the bridge dies before it answers. */
static int ask_bridge(const struct loopback *loopback, const struct address *address, uint16_t port)
{
    int ends[2];
    struct message answer;
    if (message_channel(ends) < 0)
        return -1;
    SCOPED_FD ours = ends[0];
    int result = message_send_with_fd(loopback->channel[0], BRIDGE_MAY_CONNECT, port, address,
                                      sizeof *address, ends[1]);
    close_fd(&ends[1]);
    if (result < 0 || set_patience(ours, SO_RCVTIMEO) < 0 ||
        message_receive(ours, &answer, NULL, 0) < 0) {
        errno = errno == EAGAIN ? ETIMEDOUT : ECONNREFUSED;
        return -1;
    }
    if (answer.value == 0)
        return 0;
    errno = answer.value == ENETUNREACH ? ENETUNREACH : ECONNREFUSED;
    return -1;
}

/* Resets each waiting client until it meets the one with this address and port, if it does. */
static int accept_peer(int listener, const struct address *address, uint16_t port)
{
    for (size_t i = 0; i <= MAX_CONNECTIONS; i++) {
        struct socket_address peer = {.length = sizeof peer.ipv4};
        SCOPED_FD fd = accept4(listener, &peer.any, &peer.length, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0)
            return -1;
        struct address source = address_of_socket(&peer.any);
        if (address_equals(&source, address) && ntohs(peer.ipv4.sin_port) == port)
            return take_fd(&fd);
        socket_abort(fd);
    }
    errno = EAGAIN;
    return -1;
}

static int open_listener(struct loopback *loopback)
{
    SCOPED_FD fd = socket_open(AF_INET, SOCK_STREAM);
    if (fd < 0 || socket_listen(fd, &loopback_ipv4, 0) < 0)
        return -1;
    loopback->listener = take_fd(&fd);
    return 0;
}

/* Returns the other end of the connection. The caller holds the lock. */
static int connect_to_listener(struct loopback *loopback, const struct loopback_socket *socket)
{
    struct address address;
    uint16_t port;
    if ((loopback->listener < 0 && open_listener(loopback) < 0) ||
        socket_local_address(loopback->listener, &address, &port) < 0)
        return -1;
    (void)accept_peer(loopback->listener, &any_ipv4, 0); /* Neighbours may fill the backlog. */
    if ((loopback_connect(socket, &address, port) < 0 && errno != EINPROGRESS) ||
        socket_local_address(socket->fd, &address, &port) < 0)
        return -1;
    for (int64_t deadline = now_ms() + BRIDGE_PATIENCE_S * INT64_C(1000); ms_until(deadline);) {
        int fd = accept_peer(loopback->listener, &address, port);
        if (fd >= 0 || errno != EAGAIN)
            return fd;
        (void)poll(&(struct pollfd){loopback->listener, POLLIN, 0}, 1, ms_until(deadline));
    }
    errno = ETIMEDOUT;
    return -1;
}

int loopback_hand_over(struct loopback *loopback, const struct loopback_socket *socket,
                       const struct address *address, uint16_t port)
{
    if (loopback->plan->mode != NETWORK_FILTERED) {
        errno = address_is_loopback(address) ? ECONNREFUSED : ENETUNREACH;
        return -1;
    }
    if (!is_proxy_port(loopback, address, port) && ask_bridge(loopback, address, port) < 0)
        return -1;
    pthread_mutex_lock(&loopback->lock);
    SCOPED_FD accepted = connect_to_listener(loopback, socket);
    pthread_mutex_unlock(&loopback->lock);
    if (accepted < 0)
        return -1;
    /* If the bridge has no room for long, the client sees a reset. */
    if (message_send_with_fd(loopback->channel[0], BRIDGE_CLIENT, port, address, sizeof *address,
                             accepted) < 0)
        socket_abort(accepted);
    errno = EINPROGRESS;
    return fcntl(socket->fd, F_GETFL) & O_NONBLOCK ? -1 : 0;
}
