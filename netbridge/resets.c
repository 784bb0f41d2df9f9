/*
 * Reports connections to ports on which nothing listens inside: another port of an allowed host, or
 * a service on the host's loopback. The kernel refuses those by itself, with a reset whose sequence
 * number is 0 (RFC 9293, section 3.10.7.1). In a run with reports, a raw socket in the sandbox's
 * network namespace gets a copy of each such reset. With no namespace, handover.c asks instead.
 */
#include "netbridge/internal.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

enum { RESETS_PER_TURN = 256, LISTING_LIFE_MS = 1000, MAX_IP_HEADER = 60 };
/* These are offsets in a TCP header. */
enum { SEQUENCE_AT = 4, FLAGS_AT = 13 };

static void ports_add(port_set ports, uint16_t port)
{
    ports[port / 8] |= (uint8_t)(1 << port % 8);
}

static bool ports_have(const port_set ports, uint16_t port)
{
    return ports[port / 8] & 1 << port % 8;
}

int resets_socket(void)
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

/* A line reads "0: 0100007F:1538 00000000:0000 0A ...". Listeners, in state 0A, come first. */
static void read_listing(int fd, port_set ports)
{
    char bytes[64 * 1024];
    size_t length = 0;
    for (ssize_t got;
         (got = pread(fd, bytes + length, sizeof bytes - 1 - length, (off_t)length)) > 0;)
        length += (size_t)got;
    bytes[length] = '\0';
    for (const char *at = bytes; (at = strstr(at, ":0000 0A ")); at++) {
        const char *colon = memrchr(bytes, ':', (size_t)(at - bytes));
        if (colon)
            ports_add(ports, (uint16_t)strtoul(colon + 1, NULL, 16));
    }
}

/* A test that waits for its own server dials it many times, so the list is kept for a while. */
static bool host_listens(struct resets *resets, uint16_t port)
{
    if (now_ms() >= resets->listing_expires) {
        memset(resets->listening, 0, sizeof resets->listening);
        for (size_t i = 0; i < COUNT_OF(resets->listings); i++)
            read_listing(resets->listings[i], resets->listening);
        resets->listing_expires = now_ms() + LISTING_LIFE_MS;
    }
    return ports_have(resets->listening, port);
}

/* Where the host has no server either, the sandbox has changed nothing. */
static bool is_service_of_host(struct bridge *bridge, uint16_t port)
{
    FOR_EACH (rule, &bridge->plan->published)
        if (rule->host_port == port || rule->inside_port == port)
            return false;
    return !ports_have(bridge->resets.dialled_by_bridge, port) &&
           host_listens(&bridge->resets, port);
}

void resets_report(struct bridge *bridge, const struct address *address, uint16_t port)
{
    struct host dialled = {.name = "localhost"};
    if (!bridge->reports)
        return;
    if (!address_is_loopback(address))
        host_from_address(&dialled, address);
    else if (!address_equals(address, &loopback_ipv4) || !is_service_of_host(bridge, port))
        return;
    const struct host *host = stub_real_host(bridge->stub, &dialled);
    if (host->is_address && address_in_range(address, &synthetic_range))
        return;
    struct decision decision = rules_decide(&bridge->rules, host, port);
    bool is_denied = decision.verdict == VERDICT_DENY;
    bool can_be_allowed = !(is_denied && decision.rule) && is_worth_allowing(bridge, host, port);
    const char *reason = is_denied ? decision.reason : "no rule of allowed_domains names this port";
    bridge_report(bridge, &(struct network_event){VERDICT_DENY, host->name, port, reason,
                                                  can_be_allowed, NULL});
}

void resets_ignore_port(struct bridge *bridge, uint16_t port)
{
    ports_add(bridge->resets.dialled_by_bridge, port);
}

/* A reset comes from the address and port that were dialled. */
static void resets_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct bridge *bridge = CONTAINER_OF(watch, struct bridge, resets.watch);
    uint8_t packet[MAX_IP_HEADER + sizeof(uint16_t)] = {0};
    for (int i = 0; i < RESETS_PER_TURN && recv(watch->fd, packet, sizeof packet, 0) > 0; i++) {
        const uint8_t *tcp = packet + (size_t)4 * (packet[0] & 0xf);
        struct address source = address_from_ipv4(packet + 12);
        resets_report(bridge, &source, (uint16_t)(tcp[0] << 8 | tcp[1]));
    }
}

/* Without /proc, no service of the host's is found, and only that report is lost. */
void resets_open(struct bridge *bridge)
{
    if (!bridge->reports)
        return;
    bridge->resets.listings[0] = open("/proc/net/tcp", O_RDONLY | O_CLOEXEC);
    bridge->resets.listings[1] = open("/proc/net/tcp6", O_RDONLY | O_CLOEXEC);
}

void resets_watch(struct bridge *bridge, int fd)
{
    bridge->resets.watch = (struct watch){.fd = fd, .ready = resets_came};
    if (fd >= 0)
        reactor_watch(&bridge->reactor, &bridge->resets.watch, EPOLLIN);
}
