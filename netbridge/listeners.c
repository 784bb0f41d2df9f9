/*
 * Where the bridge's clients come from. A socket stays in the network namespace in which it was
 * made, whichever process holds it. So init makes the listeners inside the sandbox and passes them
 * out, and the bridge accepts on them while it dials from the host's network. For listeners that
 * are needed later, init hands out unbound sockets, which takes no capability. The bridge can bind
 * them, also below port 1024, because its user owns the sandbox's user namespace.
 *
 * With no namespace, the listeners inside are never opened. Their list tells handover.c what the
 * command should find at each address.
 */
#include "netbridge/internal.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* 198.18.0.0/15 is set aside for benchmarks (RFC 2544), so no real host has such an address. */
const struct address_range synthetic_range = {{{[10] = 0xff, 0xff, 198, 18, 0, 1}}, 96 + 15};

/* ---- Which listeners a plan needs ---- */

const struct listener_spec *listeners_find(const listener_specs *specs,
                                           const struct address *address, uint16_t port)
{
    FOR_EACH (spec, specs)
        if (spec->port == port && spec->service.kind != SERVICE_DNS_UDP &&
            spec->service.kind != SERVICE_PUBLISHED && address_equals(&spec->address, address))
            return spec;
    return NULL;
}

static bool is_published(const listener_specs *specs, uint16_t inside_port)
{
    FOR_EACH (spec, specs)
        if (spec->service.kind == SERVICE_PUBLISHED && spec->service.port == inside_port)
            return true;
    return false;
}

/* This and the other add functions return false if the listeners do not fit. */
static bool add(listener_specs *specs, struct listener_spec spec, const struct address *address)
{
    spec.address = *address;
    spec.fd = -1;
    if (spec.service.kind == SERVICE_DIRECT && !spec.range &&
        listeners_find(specs, address, spec.port))
        return true;
    if (specs->count == MAX_LISTENERS)
        return false;
    ARRAY_PUSH(specs, spec);
    return true;
}

static bool add_on_loopback(listener_specs *specs, struct listener_spec spec)
{
    return add(specs, spec, &loopback_ipv4) && add(specs, spec, &loopback_ipv6);
}

static bool add_direct(listener_specs *specs, const struct domain_rule *rule, uint16_t port)
{
    const struct host *host = &rule->pattern.host;
    struct listener_spec spec = {.service = {.kind = SERVICE_DIRECT, .host = host, .port = port},
                                 .port = port,
                                 .origin = rule->origin};
    /* A published port that led back out would connect to itself without end. */
    if (host_is_loopback(host) && is_published(specs, port))
        return true;
    return host->is_address ? add(specs, spec, &host->address) : add_on_loopback(specs, spec);
}

/*
 * A range has too many addresses to listen on each, so its listeners take a port on all of them.
 * A server inside cannot have that port then, so ports that other rules name are left alone.
 */
static bool add_range(listener_specs *specs, const struct domain_rule *rule,
                      const struct rules *rules)
{
    const struct host_pattern *range = &rule->pattern;
    const uint16_t *ports = range->port ? &range->port : rules->ports.items;
    size_t count = range->port ? 1 : USUAL_PORT_COUNT;
    for (size_t i = 0; i < count; i++) {
        struct listener_spec spec = {.service = {.kind = SERVICE_DIRECT, .port = ports[i]},
                                     .port = ports[i],
                                     .range = range,
                                     .origin = rule->origin};
        if (!is_published(specs, ports[i]) &&
            !add(specs, spec, address_is_ipv4(&range->host.address) ? &any_ipv4 : &any_ipv6))
            return false;
    }
    return true;
}

static bool names_loopback_port(const struct host_pattern *pattern)
{
    return pattern->kind == PATTERN_EXACT && pattern->port && host_is_loopback(&pattern->host);
}

static bool can_be_local(const struct address *address)
{
    enum address_class class = address_classify(address);
    return class == ADDRESS_ORDINARY || class == ADDRESS_METADATA ||
           (class == ADDRESS_LINK_LOCAL && address_is_ipv4(address));
}

/* A client does not look an address up, so these listeners cannot wait for the stub resolver. */
static bool add_for_rule(listener_specs *specs, const struct domain_rule *rule,
                         const struct rules *rules)
{
    const struct host_pattern *pattern = &rule->pattern;
    if (pattern->kind == PATTERN_RANGE)
        return host_is_loopback(&pattern->host) || add_range(specs, rule, rules);
    if (!names_loopback_port(pattern) &&
        !(pattern->host.is_address && can_be_local(&pattern->host.address)))
        return true;
    if (pattern->port)
        return add_direct(specs, rule, pattern->port);
    FOR_EACH (port, &rules->ports)
        if (!add_direct(specs, rule, *port))
            return false;
    return true;
}

static int too_many(const char *origin, struct error *error)
{
    return fail(error, "%s: bridged and published ports need more than %d listeners", origin,
                MAX_LISTENERS);
}

static int plan_bridged(listener_specs *specs, const struct network_plan *plan, struct error *error)
{
    FOR_EACH (rule, &plan->bridges) {
        struct listener_spec spec = {.service = {.kind = SERVICE_BRIDGED,
                                                 .port = rule->inside_port,
                                                 .target = &rule->target},
                                     .port = rule->inside_port,
                                     .origin = rule->origin};
        if (!add_on_loopback(specs, spec))
            return too_many(rule->origin, error);
    }
    FOR_EACH (rule, &plan->allowed) {
        uint16_t port = rule->pattern.port;
        if (!names_loopback_port(&rule->pattern))
            continue;
        if (port == HTTP_PROXY_PORT || port == SOCKS_PROXY_PORT)
            return fail(error,
                        "%s: port %u inside is the proxy's; use `bridge = PORT localhost:%u`",
                        rule->origin, port, port);
        if (!add_direct(specs, rule, port))
            return too_many(rule->origin, error);
    }
    return 0;
}

static int plan_published(listener_specs *specs, const struct network_plan *plan,
                          struct error *error)
{
    FOR_EACH (rule, &plan->published) {
        const struct listener_spec *holder =
            listeners_find(specs, &loopback_ipv4, rule->inside_port);
        if (!holder)
            holder = listeners_find(specs, &loopback_ipv6, rule->inside_port);
        if (holder)
            return fail(error, "%s: cannot publish port %u, which %s holds inside", rule->origin,
                        rule->inside_port, holder->origin);
        struct listener_spec spec = {
            .service = {.kind = SERVICE_PUBLISHED, .port = rule->inside_port},
            .port = rule->host_port,
            .is_required = rule->host.is_address,
            .origin = rule->origin};
        if (!(spec.is_required ? add(specs, spec, &rule->host.address)
                               : add_on_loopback(specs, spec)))
            return too_many(rule->origin, error);
    }
    return 0;
}

static void plan_addresses(listener_specs *specs, const struct network_plan *plan)
{
    struct rules *rules = NULL; /* A launch that allows no address is spared the table. */
    FOR_EACH (rule, &plan->allowed) {
        if (!rule->pattern.host.is_address)
            continue;
        if (!rules) {
            rules = allocate(sizeof *rules);
            rules_open(rules, plan);
        }
        if (!add_for_rule(specs, rule, rules)) {
            print_warning(
                "%s: past %d listeners, allowed addresses are reached through the proxy only",
                rule->origin, MAX_LISTENERS);
            break;
        }
    }
    if (rules)
        rules_close(rules);
    free(rules);
}

static void add_own(listener_specs *specs, enum service_kind kind, uint16_t port)
{
    const char *origin = kind == SERVICE_PROXY ? "the proxy" : "the stub resolver";
    add(specs, (struct listener_spec){.service.kind = kind, .port = port, .origin = origin},
        &loopback_ipv4);
}

/* ---- Opening them ---- */

static int socket_for(const struct listener_spec *spec)
{
    int type = spec->service.kind == SERVICE_DNS_UDP ? SOCK_DGRAM : SOCK_STREAM;
    return socket_open(address_family(&spec->address), type);
}

/* Whether errno says only that there is no IPv6, or that a range's listener shares this port. */
static bool can_do_without(const struct listener_spec *spec)
{
    if (errno == EADDRINUSE)
        return spec->service.kind == SERVICE_DIRECT &&
               address_classify(&spec->address) != ADDRESS_LOOPBACK;
    return (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL) && !address_is_ipv4(&spec->address) &&
           !spec->is_required;
}

/* Takes the socket, which may be -1 with errno set. */
static int bind_listener(struct listener_spec *spec, int fd, struct error *error)
{
    struct socket_address place = socket_address_of(&spec->address, spec->port);
    bool is_udp = spec->service.kind == SERVICE_DNS_UDP;
    spec->fd = fd;
    if (fd >= 0 && (is_udp ? bind(fd, &place.any, place.length)
                           : socket_listen(fd, &spec->address, spec->port)) == 0)
        return 0;
    close_fd(&spec->fd);
    if (can_do_without(spec))
        return 0;
    struct host host;
    host_from_address(&host, &spec->address);
    return fail_errno(error, "%s: cannot listen on port %u of %s %s", spec->origin, spec->port,
                      host.name,
                      spec->service.kind == SERVICE_PUBLISHED ? "on the host" : "inside");
}

/*
 * With no namespace, the command's server must be able to have the same port on loopback; see
 * bind_beside_bridge. SO_REUSEPORT allows that only between sockets of one owner.
 */
static int open_published(struct listener_spec *spec, const struct loopback *loopback,
                          struct error *error)
{
    if (bind_listener(spec, socket_for(spec), error) < 0)
        return -1;
    if (!loopback || !address_equals(&spec->address, &any_ipv4))
        return 0;
    if (socket_set(spec->fd, SOL_SOCKET, SO_REUSEPORT, 1) < 0 ||
        (loopback->user && fchown(spec->fd, loopback->user, (gid_t)-1) < 0))
        return fail_errno(error, "%s: cannot share port %u", spec->origin, spec->port);
    return 0;
}

int listeners_plan(listener_specs *specs, const struct network_plan *plan,
                   const struct loopback *loopback, struct error *error)
{
    if (loopback)
        ARRAY_PUSH(specs, (struct listener_spec){.service.kind = SERVICE_HANDOVER,
                                                 .fd = loopback->channel[1]});
    add_own(specs, SERVICE_PROXY, HTTP_PROXY_PORT);
    add_own(specs, SERVICE_PROXY, SOCKS_PROXY_PORT);
    add_own(specs, SERVICE_DNS_UDP, DNS_PORT);
    if (plan_bridged(specs, plan, error) < 0 || plan_published(specs, plan, error) < 0)
        return -1;
    /* A rule that wants this port has it. No answer is so long that a client needs TCP. */
    if (!listeners_find(specs, &loopback_ipv4, DNS_PORT) && !is_published(specs, DNS_PORT))
        add_own(specs, SERVICE_DNS, DNS_PORT);
    if (!loopback)
        plan_addresses(specs, plan);
    FOR_EACH (spec, specs)
        if (spec->service.kind == SERVICE_PUBLISHED && open_published(spec, loopback, error) < 0)
            return -1;
    return 0;
}

/* Makes the listener's address a local one of the sandbox, so that it can be bound. */
static int make_local(const struct listener_spec *spec, int routing)
{
    const struct host_pattern *range = spec->range;
    if (range)
        return routing_add_local_route(routing,
                                       &(struct address_range){range->host.address, range->prefix});
    if (address_classify(&spec->address) == ADDRESS_LOOPBACK)
        return 0;
    return routing_add_to_loopback(routing, &(struct address_range){spec->address, 128});
}

static int open_inside(struct listener_spec *spec, int routing, struct error *error)
{
    if (spec->service.kind == SERVICE_RESETS) {
        spec->fd = socket_open_for_resets(); /* Only reports need it, so it may fail. */
        return 0;
    }
    /* Where IPv6 is off, the bind that follows finds that out. */
    if (make_local(spec, routing) < 0 && address_is_ipv4(&spec->address))
        return fail_errno(error, "%s: cannot set up the address inside", spec->origin);
    return bind_listener(spec, socket_for(spec), error);
}

static int send_group(int channel, listener_specs *specs, size_t first, int routing,
                      struct error *error)
{
    int fds[MAX_PASSED_FDS];
    size_t count = 0;
    int bits = 0;
    for (size_t i = 0; i < MAX_PASSED_FDS && first + i < specs->count; i++) {
        struct listener_spec *spec = &specs->items[first + i];
        if (spec->service.kind == SERVICE_PUBLISHED) {
            close_fd(&spec->fd);
            continue;
        }
        if (open_inside(spec, routing, error) < 0)
            return -1;
        if (spec->fd >= 0) {
            bits |= 1 << i;
            fds[count++] = take_fd(&spec->fd);
        }
    }
    int result = message_send_fds(channel, BRIDGE_LISTENERS, bits, fds, count);
    while (count)
        close_fd(&fds[--count]);
    return result < 0 ? fail_errno(error, "cannot pass the listeners out") : 0;
}

int listeners_send(int channel, listener_specs *specs, struct error *error)
{
    /* This cannot wait for a lookup, as AI_ADDRCONFIG makes none if `lo` has only 127.0.0.1. */
    SCOPED_FD routing = routing_open();
    if (routing < 0 || routing_add_to_loopback(routing, &synthetic_range) < 0)
        return fail_errno(error, "cannot set up the synthetic addresses");
    for (size_t first = 0; first < specs->count; first += MAX_PASSED_FDS)
        if (send_group(channel, specs, first, routing, error) < 0)
            return -1;
    return 0;
}

int listeners_receive(int channel, listener_specs *specs, struct error *error)
{
    for (size_t first = 0; first < specs->count; first += MAX_PASSED_FDS) {
        int fds[MAX_PASSED_FDS];
        struct message message;
        if (message_receive(channel, &message, fds, MAX_PASSED_FDS) < 0)
            return fail_errno(error, "cannot take over the listeners");
        for (size_t i = 0, used = 0; i < MAX_PASSED_FDS && first + i < specs->count; i++)
            if (message.value & 1 << i)
                specs->items[first + i].fd = fds[used++];
    }
    return 0;
}

/* ---- While the command runs ---- */

int netbridge_serve_inside(int channel)
{
    struct message message;
    if (message_receive(channel, &message, NULL, 0) < 0 || message.type != BRIDGE_NEEDS_SOCKET)
        return -1;
    int family = message.value;
    if (family != AF_INET && family != AF_INET6 && family != AF_NETLINK)
        return -1;
    SCOPED_FD fd = family == AF_NETLINK ? routing_open() : socket_open(family, SOCK_STREAM);
    if (fd < 0)
        return message_send(channel, BRIDGE_NO_SOCKET, errno);
    return message_send_fd(channel, BRIDGE_SOCKET, family, fd);
}

/* An answer may be left over from a bridge process that died, so the family is checked. */
int bridge_socket_inside(const struct bridge *bridge, int family)
{
    struct message message;
    if (message_send(bridge->inside, BRIDGE_NEEDS_SOCKET, family) < 0)
        return -1;
    for (;;) {
        SCOPED_FD fd = -1;
        if (message_receive(bridge->inside, &message, &fd, 1) < 0)
            return -1;
        if (message.type == BRIDGE_NO_SOCKET) {
            errno = message.value;
            return -1;
        }
        if (message.value == family)
            return take_fd(&fd);
    }
}

struct bridge_listener *bridge_listen(struct bridge *bridge, const struct listener_spec *spec)
{
    struct bridge_listener *listener = allocate(sizeof *listener);
    listener->spec = *spec;
    listener_start(&listener->listener, &bridge->acceptor, spec->fd);
    return listener;
}

struct bridge_listener *bridge_listen_inside(struct bridge *bridge, struct listener_spec spec)
{
    struct error ignored;
    bind_listener(&spec, bridge_socket_inside(bridge, address_family(&spec.address)), &ignored);
    return spec.fd < 0 ? NULL : bridge_listen(bridge, &spec);
}

/* A host whose listener cannot be opened is still reached through the proxy. */
void bridge_listen_for_rule(struct bridge *bridge, const struct domain_rule *rule)
{
    listener_specs *specs = &bridge->listeners;
    size_t first = specs->count;
    if (bridge->loopback) {
        if (names_loopback_port(&rule->pattern))
            add_direct(specs, rule, rule->pattern.port);
        return;
    }
    add_for_rule(specs, rule, &bridge->rules);
    SCOPED_FD routing = first < specs->count ? bridge_socket_inside(bridge, AF_NETLINK) : -1;
    for (size_t i = first; i < specs->count; i++) {
        make_local(&specs->items[i], routing);
        bridge_listen_inside(bridge, specs->items[i]);
    }
}
