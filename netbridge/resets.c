/*
 * Reports connections to ports on which nothing listens inside: another port of an allowed host, or
 * a service on the host's loopback. The kernel refuses those by itself, with a reset. In a run with
 * reports, a raw socket in the sandbox's network namespace gets a copy of each such reset. With no
 * namespace, handover.c asks instead.
 */
#include "netbridge/internal.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { RESETS_PER_TURN = 256, LISTING_LIFE_MS = 1000 };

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
    bool can_be_allowed =
        !(is_denied && decision.rule) && is_worth_allowing(&bridge->guard, host, port);
    const char *reason = is_denied ? decision.reason : "no rule of allowed_domains names this port";
    bridge_report(bridge, &(struct network_event){VERDICT_DENY, host->name, port, reason,
                                                  can_be_allowed, NULL});
}

void resets_ignore_port(struct bridge *bridge, uint16_t port)
{
    ports_add(bridge->resets.dialled_by_bridge, port);
}

static void resets_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct bridge *bridge = CONTAINER_OF(watch, struct bridge, resets.watch);
    struct address address;
    uint16_t port;
    for (int i = 0; i < RESETS_PER_TURN && socket_read_reset(watch->fd, &address, &port) == 0; i++)
        resets_report(bridge, &address, port);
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
