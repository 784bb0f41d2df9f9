/* Non-blocking sockets by struct address: for streams, for TCP resets, and for rtnetlink. */
#include "netbridge/io/io.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

enum { IPV4_OFFSET = 12, PROBE_SECONDS = 60 };

const struct address loopback_ipv4 = {{[10] = 0xff, 0xff, 127, 0, 0, 1}};
const struct address loopback_ipv6 = {{[15] = 1}};
const struct address any_ipv4 = {{[10] = 0xff, 0xff}};
const struct address any_ipv6 = {{0}};

bool address_equals(const struct address *one, const struct address *other)
{
    return memcmp(one, other, sizeof *one) == 0;
}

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

int socket_local_address(int fd, struct address *address, uint16_t *port)
{
    struct socket_address place = {.length = sizeof place.ipv6};
    if (getsockname(fd, &place.any, &place.length) < 0)
        return -1;
    *address = address_of_socket(&place.any);
    *port = ntohs(place.ipv4.sin_port); /* Both families have it in the same place. */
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
 * Accepted sockets inherit these options. TCP_NODELAY keeps a relay from holding back what its peer
 * sent at once. Reno spares `lo` the pacing of BBR, which costs a timer for each packet; it only
 * serves speed, so it may fail. A keepalive probe is the only way to tell a client that has closed
 * from one that has half-closed.
 */
int socket_listen(int fd, const struct address *address, uint16_t port)
{
    static const char unpaced[] = "reno";
    struct socket_address place = socket_address_of(address, port);
    (void)setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof unpaced);
    if (address_equals(address, &any_ipv6) && socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1) < 0)
        return -1;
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

ssize_t socket_peek(int fd)
{
    char byte;
    return recv(fd, &byte, 1, MSG_PEEK);
}

enum reading read_message(int fd, struct text *message, message_length *measure)
{
    char block[4096];
    size_t checked = message->length;
    ssize_t arrived = recv(fd, block, MIN(sizeof block, HTTP_HEAD_LIMIT - checked), MSG_PEEK);
    if (arrived <= 0)
        return arrived < 0 && errno == EAGAIN ? READ_PART : READ_ENDED;
    text_add_bytes(message, block, (size_t)arrived);
    ssize_t length = measure(message->bytes, message->length, checked);
    if (length == WIRE_MALFORMED)
        return READ_MALFORMED;
    if (length != WIRE_INCOMPLETE)
        text_cut(message, (size_t)length);
    size_t taken = message->length - checked;
    if (recv(fd, block, taken, 0) != (ssize_t)taken)
        return READ_ENDED;
    if (length != WIRE_INCOMPLETE)
        return READ_WHOLE;
    return message->length < HTTP_HEAD_LIMIT ? READ_PART : READ_TOO_LONG;
}

/* ---- Refused connections ---- */

enum { MAX_IP_HEADER = 60, IP_SOURCE_AT = 12 };
/* These are offsets in a TCP header. */
enum { SEQUENCE_AT = 4, FLAGS_AT = 13 };

/* The reset that refuses a connection has the sequence number 0 (RFC 9293, section 3.10.7.1). */
int socket_open_for_resets(void)
{
    static struct sock_filter code[] = {
        BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0), /* the length of the IP header */
        BPF_STMT(BPF_LD | BPF_B | BPF_IND, FLAGS_AT),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TH_RST | TH_ACK, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_IND, SEQUENCE_AT),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, MAX_IP_HEADER + sizeof(uint16_t)),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog filter = {COUNT_OF(code), code};
    SCOPED_FD fd = socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_TCP);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0)
        return -1;
    return take_fd(&fd);
}

/* A reset comes from the address and port that were dialled. */
int socket_read_reset(int fd, struct address *address, uint16_t *port)
{
    uint8_t packet[MAX_IP_HEADER + sizeof(uint16_t)] = {0};
    if (recv(fd, packet, sizeof packet, 0) <= 0)
        return -1;
    *address = address_from_ipv4(packet + IP_SOURCE_AT);
    *port = wire_read_16(packet + (size_t)4 * (packet[0] & 0xf));
    return 0;
}

/* ---- rtnetlink ---- */

enum { LOOPBACK_INDEX = 1 };

union netlink_packet {
    struct nlmsghdr header;
    char room[1024];
};

int routing_open(void)
{
    return socket_open(AF_NETLINK, SOCK_RAW); /* Protocol 0 is NETLINK_ROUTE. */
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
    /* With an explicit destination, the kernel checks only the sender's capabilities, and not those
     * of the process that opened `fd`. */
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

static uint8_t prefix_length(const struct address_range *range)
{
    return (uint8_t)(range->prefix - 128 + 8U * address_size(&range->first));
}

/* Has the kernel create an address or a route. One that exists already is no failure. */
static int create(int fd, uint16_t type, const void *body, size_t length, uint16_t attribute,
                  const struct address *address)
{
    union netlink_packet message = {
        .header = {.nlmsg_len = NLMSG_HDRLEN,
                   .nlmsg_type = type,
                   .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE}};
    add(&message, body, length);
    if (ask(fd, &message, attribute, address) < 0)
        return -1;
    errno = error_in(&message);
    return errno && errno != EEXIST ? -1 : 0;
}

int routing_add_to_loopback(int fd, const struct address_range *range)
{
    struct ifaddrmsg body = {
        .ifa_family = (uint8_t)address_family(&range->first),
        .ifa_prefixlen = prefix_length(range),
        .ifa_flags = IFA_F_NODAD,
        .ifa_index = LOOPBACK_INDEX,
    };
    return create(fd, RTM_NEWADDR, &body, sizeof body, IFA_LOCAL, &range->first);
}

int routing_add_local_route(int fd, const struct address_range *range)
{
    struct {
        struct rtmsg route;
        struct rtattr attribute;
        uint32_t interface;
    } body = {
        .route = {.rtm_family = (uint8_t)address_family(&range->first),
                  .rtm_dst_len = prefix_length(range),
                  .rtm_table = RT_TABLE_LOCAL,
                  .rtm_protocol = RTPROT_STATIC,
                  .rtm_scope = RT_SCOPE_HOST,
                  .rtm_type = RTN_LOCAL},
        .attribute = {RTA_LENGTH(sizeof body.interface), RTA_OIF},
        .interface = LOOPBACK_INDEX,
    };
    return create(fd, RTM_NEWROUTE, &body, sizeof body, RTA_DST, &range->first);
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
