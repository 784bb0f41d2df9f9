#include "netbridge/io/routing.h"

#include <errno.h>
#include <string.h>

#include "netbridge/io/socket.h"

#include <linux/rtnetlink.h>

enum { LOOPBACK_INDEX = 1 };

union netlink_packet {
    struct nlmsghdr header;
    char room[1024];
};

int routing_open(void)
{
    return socket_open(AF_NETLINK, SOCK_RAW); /* protocol 0 is NETLINK_ROUTE */
}

static uint8_t address_size(const struct address *address)
{
    return address_is_ipv4(address) ? 4 : 16;
}

static void add(union netlink_packet *message, const void *bytes, size_t length)
{
    memcpy(message->room + message->header.nlmsg_len, bytes, length);
    message->header.nlmsg_len += (uint32_t)length;
}

/* Ends the message with an address, sends it, and reads the answer into its place. */
static int ask(int fd, union netlink_packet *message, uint16_t attribute,
               const struct address *address)
{
    /* With the destination named, only the sender's rights count, not those of who made `fd`. */
    static const struct sockaddr_nl kernel = {.nl_family = AF_NETLINK};
    uint8_t size = address_size(address);
    add(message, &(struct rtattr){(uint16_t)RTA_LENGTH(size), attribute}, sizeof(struct rtattr));
    add(message, address->bytes + sizeof *address - size, size);
    if (sendto(fd, message, message->header.nlmsg_len, 0, (const void *)&kernel, sizeof kernel) < 0)
        return -1;
    return recv(fd, message, sizeof *message, 0) < 0 ? -1 : 0;
}

static int error_in(const union netlink_packet *message)
{
    return -((const struct nlmsgerr *)NLMSG_DATA(&message->header))->error;
}

int routing_add_to_loopback(int fd, const struct address_range *range)
{
    union netlink_packet message = {
        .header = {.nlmsg_len = NLMSG_HDRLEN,
                   .nlmsg_type = RTM_NEWADDR,
                   .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE}};
    struct ifaddrmsg address = {
        .ifa_family = (uint8_t)address_family(&range->first),
        .ifa_prefixlen = (uint8_t)(range->prefix - 128 + 8U * address_size(&range->first)),
        .ifa_flags = IFA_F_NODAD,
        .ifa_index = LOOPBACK_INDEX,
    };
    add(&message, &address, sizeof address);
    if (ask(fd, &message, IFA_LOCAL, &range->first) < 0)
        return -1;
    errno = error_in(&message);
    return errno && errno != EEXIST ? -1 : 0;
}

/* EACCES and EINVAL come from "prohibit" and "blackhole" routes, EOPNOTSUPP from a lack of IPv6. */
static bool means_no_route(int error, const struct address *address)
{
    return error == ENETUNREACH || error == EHOSTUNREACH || error == EACCES || error == EINVAL ||
           (error == EOPNOTSUPP && !address_is_ipv4(address));
}

bool routing_is_local(int fd, const struct address *address)
{
    union netlink_packet message = {.header = {.nlmsg_len = NLMSG_HDRLEN,
                                               .nlmsg_type = RTM_GETROUTE,
                                               .nlmsg_flags = NLM_F_REQUEST}};
    struct rtmsg route = {.rtm_family = (uint8_t)address_family(address),
                          .rtm_dst_len = (uint8_t)(8 * address_size(address))};
    add(&message, &route, sizeof route);
    if (ask(fd, &message, RTA_DST, address) < 0)
        return true;
    if (message.header.nlmsg_type == NLMSG_ERROR)
        return !means_no_route(error_in(&message), address);
    uint8_t type = ((const struct rtmsg *)NLMSG_DATA(&message.header))->rtm_type;
    return type == RTN_LOCAL || type == RTN_BROADCAST || type == RTN_ANYCAST;
}
