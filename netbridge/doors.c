#include "netbridge/doors.h"

#include <errno.h>
#include <string.h>

#include "base/base.h"
#include "netbridge/decide/guard.h"
#include "netbridge/io/socket.h"

/* 198.18.0.1/15, which is set aside for benchmarks and so is no real host's. */
const struct address_range stand_in_range = {{{[10] = 0xff, 0xff, 198, 18, 0, 1}}, 96 + 15};

void port_set_add(struct port_set *ports, uint16_t port)
{
    if (port && !(ports->members[port / 8] & 1U << port % 8)) {
        ports->members[port / 8] |= (uint8_t)(1U << port % 8);
        ARRAY_PUSH(&ports->list, port);
    }
}

void port_set_open(struct port_set *ports, const struct network_policy *policy)
{
    static const uint16_t usual[] = {80, 443, 22};
    *ports = (struct port_set){.members = allocate(UINT16_MAX / 8 + 1)};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        port_set_add(ports, usual[i]);
    FOR_EACH (rule, &policy->allowed)
        port_set_add(ports, rule->pattern.port);
    FOR_EACH (rule, &policy->denied)
        port_set_add(ports, rule->pattern.port);
}

void port_set_close(struct port_set *ports)
{
    ARRAY_FREE(&ports->list);
    free(ports->members);
}

/* The door inside that holds this TCP port, or NULL. */
static const struct door *door_at(const door_array *doors, const struct address *address,
                                  uint16_t port)
{
    FOR_EACH (door, doors)
        if (door->port == port && door->kind != DOOR_NAMES && door->kind != DOOR_PUBLISH &&
            memcmp(&door->address, address, sizeof *address) == 0)
            return door;
    return NULL;
}

static bool add(door_array *doors, struct door door, const struct address *address)
{
    door.address = *address;
    door.fd = -1;
    if (door.kind == DOOR_DIRECT && door_at(doors, address, door.port))
        return true;
    if (doors->count == MAX_DOORS)
        return false;
    ARRAY_PUSH(doors, door);
    return true;
}

static bool add_on_loopback(door_array *doors, struct door door)
{
    return add(doors, door, &loopback_ipv4) && add(doors, door, &loopback_ipv6);
}

static bool can_be_local(const struct address *address)
{
    enum address_class class = address_classify(address);
    return class == ADDRESS_ORDINARY || class == ADDRESS_METADATA ||
           (class == ADDRESS_LINK_LOCAL && address_is_ipv4(address));
}

static bool is_bridged(const struct host_pattern *pattern)
{
    return pattern->kind == PATTERN_EXACT && pattern->port && host_is_loopback(&pattern->host);
}

static bool is_published(const door_array *doors, uint16_t inside_port)
{
    FOR_EACH (door, doors)
        if (door->kind == DOOR_PUBLISH && door->inside_port == inside_port)
            return true;
    return false;
}

bool doors_add_rule(door_array *doors, const struct domain_rule *rule, const struct port_set *ports)
{
    const struct host *host = &rule->pattern.host;
    struct door door = {
        .kind = DOOR_DIRECT, .port = rule->pattern.port, .host = host, .origin = rule->origin};
    /* A published port that led back out would connect to itself without end. */
    if (is_bridged(&rule->pattern) && is_published(doors, door.port))
        return true;
    if (is_bridged(&rule->pattern))
        return host->is_address ? add(doors, door, &host->address) : add_on_loopback(doors, door);
    if (!host->is_address || !can_be_local(&host->address))
        return true;
    if (door.port)
        return add(doors, door, &host->address);
    FOR_EACH (port, &ports->list) {
        door.port = *port;
        if (!add(doors, door, &host->address))
            return false;
    }
    return true;
}

static int too_many(const char *origin, struct error *error)
{
    return fail(error, "%s: bridged and published ports need more than %d listeners", origin,
                MAX_DOORS);
}

static int plan_bridges(door_array *doors, const struct network_policy *policy, struct error *error)
{
    FOR_EACH (rule, &policy->bridges)
        if (!add_on_loopback(doors, (struct door){.kind = DOOR_BRIDGE,
                                                  .port = rule->inside_port,
                                                  .target = &rule->target,
                                                  .origin = rule->origin}))
            return too_many(rule->origin, error);
    FOR_EACH (rule, &policy->allowed) {
        uint16_t port = rule->pattern.port;
        if (!is_bridged(&rule->pattern))
            continue;
        if (port == HTTP_PROXY_PORT || port == SOCKS_PROXY_PORT)
            return fail(error,
                        "%s: port %u inside is the proxy's; use `bridge = PORT localhost:%u`",
                        rule->origin, port, port);
        if (!doors_add_rule(doors, rule, &(struct port_set){0}))
            return too_many(rule->origin, error);
    }
    return 0;
}

static int plan_published(door_array *doors, const struct network_policy *policy,
                          struct error *error)
{
    FOR_EACH (rule, &policy->published) {
        const struct door *holder = door_at(doors, &loopback_ipv4, rule->inside_port);
        if (holder || (holder = door_at(doors, &loopback_ipv6, rule->inside_port)))
            return fail(error, "%s: cannot publish port %u, which %s holds inside", rule->origin,
                        rule->inside_port, holder->origin);
        if (!add_on_loopback(doors, (struct door){.kind = DOOR_PUBLISH,
                                                  .port = rule->host_port,
                                                  .inside_port = rule->inside_port,
                                                  .origin = rule->origin}))
            return too_many(rule->origin, error);
    }
    return 0;
}

/* A client looks no address up, so its doors cannot wait for a lookup as those of a name do. */
static void plan_addresses(door_array *doors, const struct network_policy *policy)
{
    struct port_set ports = {0};
    FOR_EACH (rule, &policy->allowed) {
        if (!rule->pattern.host.is_address)
            continue;
        if (!ports.members)
            port_set_open(&ports, policy);
        if (!doors_add_rule(doors, rule, &ports)) {
            print_warning(
                "%s: past %d listeners, allowed addresses are reached through the proxy only",
                rule->origin, MAX_DOORS);
            break;
        }
    }
    port_set_close(&ports);
}

int doors_plan(door_array *doors, const struct network_policy *policy, struct error *error)
{
    static const struct door always[] = {
        {.kind = DOOR_PROXY, .port = HTTP_PROXY_PORT, .origin = "the proxy"},
        {.kind = DOOR_PROXY, .port = SOCKS_PROXY_PORT, .origin = "the proxy"},
        {.kind = DOOR_NAMES, .port = DNS_PORT, .origin = "the name stub"},
    };
    for (size_t i = 0; i < COUNT_OF(always); i++)
        add(doors, always[i], &loopback_ipv4);
    if (plan_bridges(doors, policy, error) < 0 || plan_published(doors, policy, error) < 0)
        return -1;
    /* A rule that wants this port has it. No answer is so long that a client needs TCP. */
    if (!door_at(doors, &loopback_ipv4, DNS_PORT) && !is_published(doors, DNS_PORT))
        add(doors,
            (struct door){.kind = DOOR_NAMES_TCP, .port = DNS_PORT, .origin = "the name stub"},
            &loopback_ipv4);
    plan_addresses(doors, policy);
    return 0;
}

bool door_needs_address(const struct door *door)
{
    return address_classify(&door->address) != ADDRESS_LOOPBACK;
}

int door_open(struct door *door, int fd, struct error *error)
{
    struct socket_address place = socket_address_of(&door->address, door->port);
    door->fd = fd;
    if (fd >= 0 && (door->kind == DOOR_NAMES ? bind(fd, &place.any, place.length)
                                             : socket_listen(fd, &door->address, door->port)) == 0)
        return 0;
    close_fd(&door->fd);
    if (!address_is_ipv4(&door->address) && (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL))
        return 0;
    struct host host;
    int reason = errno;
    host_from_address(&host, &door->address);
    return fail(error, "%s: cannot listen on port %u of %s %s: %s", door->origin, door->port,
                host.name, door->kind == DOOR_PUBLISH ? "on the host" : "inside", strerror(reason));
}
