#include "netbridge/io/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>

enum { IPV4_OFFSET = 12, PROBE_SECONDS = 60 };

int address_family(const struct address *address)
{
    return address_is_ipv4(address) ? AF_INET : AF_INET6;
}

struct address address_of_socket(const struct sockaddr *socket_address)
{
    struct address address;
    const void *any = socket_address;
    if (socket_address->sa_family == AF_INET)
        return address_from_ipv4(&((const struct sockaddr_in *)any)->sin_addr);
    memcpy(address.bytes, &((const struct sockaddr_in6 *)any)->sin6_addr, sizeof address);
    return address;
}

struct socket_address socket_address_of(const struct address *address, uint16_t port)
{
    struct socket_address made = {.local = {0}};
    if (address_is_ipv4(address)) {
        made.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&made.ipv4.sin_addr, address->bytes + IPV4_OFFSET, 4);
        made.length = sizeof made.ipv4;
    } else {
        made.ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&made.ipv6.sin6_addr, address, sizeof *address);
        made.length = sizeof made.ipv6;
    }
    return made;
}

int socket_address_of_path(struct socket_address *socket_address, const char *path)
{
    size_t size = strlen(path) + 1;
    *socket_address = (struct socket_address){.local.sun_family = AF_UNIX,
                                              .length = sizeof socket_address->local};
    if (size > sizeof socket_address->local.sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(socket_address->local.sun_path, path, size);
    return 0;
}

int socket_open(int family, int type)
{
    return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value);
}

/*
 * The connections inherit the options. A relay must not hold back what its peer sent at once, and
 * `lo` needs no pacing, which costs a timer a packet where the host's default is BBR. Only a probe
 * tells a client that has closed from one that has half-closed; the kernel answers for a live one.
 */
int socket_listen(int fd, const struct address *address, uint16_t port)
{
    static const char unpaced[] = "reno";
    struct socket_address place = socket_address_of(address, port);
    (void)setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof unpaced); /* only for speed */
    if (socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) < 0 ||
        socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) < 0 ||
        socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_SECONDS) < 0 ||
        socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1) < 0 || bind(fd, &place.any, place.length) < 0)
        return -1;
    return listen(fd, MAX_CONNECTIONS);
}

void socket_abort(int fd)
{
    struct linger none = {.l_onoff = 1};
    if (fd >= 0)
        (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

size_t socket_unsent(int fd)
{
    int count = 0;
    return ioctl(fd, SIOCOUTQNSD, &count) < 0 ? 0 : (size_t)count;
}

int socket_send_all(int fd, const void *bytes, size_t length)
{
    errno = ENOBUFS;
    return send(fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length ? 0 : -1;
}
