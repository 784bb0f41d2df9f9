#include "netbridge/inside.h"

#include <errno.h>

#include "base/base.h"
#include "netbridge/io/routing.h"
#include "netbridge/io/socket.h"
#include "netbridge/netbridge.h"

/* The doors go in groups of MAX_PASSED_FDS. A packet's bits say which of its group are open. */
typedef uint32_t door_bits;

static int open_inside(struct door *door, int routing, struct error *error)
{
    /* Where IPv6 is off, the bind that follows tells. */
    if (door_needs_address(door) &&
        routing_add_to_loopback(routing, &(struct address_range){door->address, 128}) < 0 &&
        address_is_ipv4(&door->address))
        return fail_errno(error, "%s: cannot set up %s inside", door->origin, door->host->name);
    int type = door->kind == DOOR_NAMES ? SOCK_DGRAM : SOCK_STREAM;
    return door_open(door, socket_open(address_family(&door->address), type), error);
}

static int send_group(int channel, door_array *doors, size_t first, int routing,
                      struct error *error)
{
    int fds[MAX_PASSED_FDS];
    size_t count = 0;
    door_bits bits = 0;
    for (size_t i = 0; i < MAX_PASSED_FDS && first + i < doors->count; i++) {
        struct door *door = &doors->items[first + i];
        if (door->kind == DOOR_PUBLISH)
            close_fd(&door->fd);
        else if (open_inside(door, routing, error) < 0)
            return -1;
        if (door->fd >= 0) {
            bits |= 1U << i;
            fds[count++] = take_fd(&door->fd);
        }
    }
    int result = send_with_fds(channel, &bits, sizeof bits, fds, count);
    while (count)
        close_fd(&fds[--count]);
    return result < 0 ? fail_errno(error, "cannot pass the listeners out") : 0;
}

int inside_send_doors(int channel, door_array *doors, struct error *error)
{
    /* Not left until the first lookup, which libc skips under AI_ADDRCONFIG if `lo` has none. */
    SCOPED_FD routing = routing_open();
    if (routing < 0 || routing_add_to_loopback(routing, &stand_in_range) < 0)
        return fail_errno(error, "cannot set up the stand-in addresses");
    for (size_t first = 0; first < doors->count; first += MAX_PASSED_FDS)
        if (send_group(channel, doors, first, routing, error) < 0)
            return -1;
    return 0;
}

int inside_receive_doors(int channel, door_array *doors, struct error *error)
{
    for (size_t first = 0; first < doors->count; first += MAX_PASSED_FDS) {
        int fds[MAX_PASSED_FDS];
        door_bits bits;
        errno = ECONNRESET;
        if (receive_with_fds(channel, &bits, sizeof bits, fds, MAX_PASSED_FDS) != sizeof bits)
            return fail_errno(error, "cannot take over the listeners");
        for (size_t i = 0, used = 0; i < MAX_PASSED_FDS && first + i < doors->count; i++)
            if (bits & 1U << i)
                doors->items[first + i].fd = fds[used++];
    }
    return 0;
}

int netbridge_serve_inside(int fd)
{
    int family;
    if (receive_with_fds(fd, &family, sizeof family, NULL, 0) != sizeof family)
        return -1;
    if (family != AF_INET && family != AF_INET6 && family != AF_NETLINK)
        return -1;
    SCOPED_FD made = family == AF_NETLINK ? routing_open() : socket_open(family, SOCK_STREAM);
    int error = errno;
    return send_with_fds(fd, &error, sizeof error, &made, made >= 0);
}

int inside_socket(int channel, int family)
{
    int fd;
    int error = ECONNRESET;
    if (send_with_fds(channel, &family, sizeof family, NULL, 0) < 0 ||
        receive_with_fds(channel, &error, sizeof error, &fd, 1) < 0)
        return -1;
    errno = error;
    return fd;
}
