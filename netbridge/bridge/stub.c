#include "netbridge/bridge/stub.h"

#include <string.h>
#include <sys/utsname.h>

#include "netbridge/io/socket.h"
#include "netbridge/wire/dns.h"

enum { MAX_NAMES = 1024, BURST_MS = 1000 };
enum { STAND_IN_COUNT = (1 << 17) - 3 }; /* less the range's ends and lo's own */

struct stand_in {
    struct link link;
    struct host name;
    struct address address;
    struct link entrances; /* in the order of the bridge's ports */
};

struct stub {
    struct watch watch;
    struct bridge *bridge;
    struct host own_name;
    struct link stand_ins; /* the one that was looked up longest ago comes first */
    size_t name_room, door_room;
    uint32_t addresses_given;
    struct dns_query last_refused;
    int64_t last_refused_at;
};

static struct stand_in *stand_in_of(struct link *link)
{
    return CONTAINER_OF(link, struct stand_in, link);
}

const struct host *stub_name_at(const struct stub *stub, const struct address *address)
{
    for (struct link *at = stub->stand_ins.next; at != &stub->stand_ins; at = at->next)
        if (memcmp(&stand_in_of(at)->address, address, sizeof *address) == 0)
            return &stand_in_of(at)->name;
    return NULL;
}

static bool is_taken(const struct stub *stub, const struct address *address)
{
    FOR_EACH (door, &stub->bridge->doors)
        if (memcmp(&door->address, address, sizeof *address) == 0)
            return true;
    return stub_name_at(stub, address);
}

/* They are given in turn, so one that a client still remembers is not soon another name's. */
static struct address next_address(struct stub *stub)
{
    struct address address;
    do {
        uint32_t number = 2 + stub->addresses_given++ % STAND_IN_COUNT;
        address = stand_in_range.first;
        address.bytes[13] |= (uint8_t)(number >> 16);
        address.bytes[14] = (uint8_t)(number >> 8);
        address.bytes[15] = (uint8_t)number;
    } while (is_taken(stub, &address));
    return address;
}

static void forget_oldest(struct stub *stub)
{
    struct stand_in *oldest = stand_in_of(stub->stand_ins.next);
    while (!list_is_empty(&oldest->entrances)) {
        struct entrance *entrance = CONTAINER_OF(oldest->entrances.next, struct entrance, link);
        list_remove(&entrance->link);
        listener_close(&entrance->listener);
        reactor_discard(&stub->bridge->reactor, entrance);
        stub->door_room++;
    }
    list_remove(&oldest->link);
    reactor_discard(&stub->bridge->reactor, oldest);
    stub->name_room++;
}

static struct stand_in *stand_in_for(struct stub *stub, const struct host *name)
{
    for (struct link *at = stub->stand_ins.next; at != &stub->stand_ins; at = at->next)
        if (strcmp(stand_in_of(at)->name.name, name->name) == 0)
            return stand_in_of(at);
    if (!stub->name_room)
        forget_oldest(stub);
    stub->name_room--;
    struct stand_in *stand_in = allocate(sizeof *stand_in);
    stand_in->name = *name;
    stand_in->address = next_address(stub);
    list_init(&stand_in->entrances);
    return stand_in;
}

/* A port that a deny rule takes out of an allowed name is opened too, to report that rule. */
static bool needs_door(const struct bridge *bridge, const struct host *name, uint16_t port)
{
    return bridge->policy->ask || rule_matching(&bridge->rules.allowed, name, port);
}

/* `stand_in` is not in the list, so it is not forgotten to make room for itself. */
static void open_doors(struct stub *stub, struct stand_in *stand_in)
{
    struct bridge *bridge = stub->bridge;
    struct link *place = stand_in->entrances.next;
    FOR_EACH (port, &bridge->ports.list) {
        if (place != &stand_in->entrances &&
            CONTAINER_OF(place, struct entrance, link)->door.port == *port) {
            place = place->next;
            continue;
        }
        if (!needs_door(bridge, &stand_in->name, *port))
            continue;
        while (!stub->door_room && !list_is_empty(&stub->stand_ins))
            forget_oldest(stub);
        if (!stub->door_room)
            return;
        struct entrance *entrance =
            bridge_open_door(bridge, (struct door){.kind = DOOR_DIRECT,
                                                   .address = stand_in->address,
                                                   .port = *port,
                                                   .host = &stand_in->name,
                                                   .origin = stand_in->name.name});
        if (entrance) {
            list_append(place, &entrance->link);
            stub->door_room--;
        }
    }
}

static const struct address *address_for(struct stub *stub, const struct host *name)
{
    struct stand_in *stand_in = stand_in_for(stub, name);
    list_remove(&stand_in->link);
    open_doors(stub, stand_in);
    list_append(&stub->stand_ins, &stand_in->link);
    return &stand_in->address;
}

/* A name is refused only if it is on every port. */
static struct decision decide_name(const struct bridge *bridge, const struct host *name)
{
    struct decision whole = rules_decide(&bridge->rules, name, 0);
    if (whole.verdict != VERDICT_DENY || whole.rule)
        return whole;
    FOR_EACH (port, &bridge->ports.list) {
        struct decision decision = rules_decide(&bridge->rules, name, *port);
        if (decision.verdict == VERDICT_ALLOW)
            return decision;
    }
    return whole;
}

/* One lookup is a burst of queries, and clients ask for the names of addresses unbidden. */
static enum dns_result refuse(struct stub *stub, const struct dns_query *query, const char *name,
                              struct decision decision)
{
    bool is_repeat = now_ms() < stub->last_refused_at + BURST_MS &&
                     strcmp(query->name, stub->last_refused.name) == 0;
    if (!is_repeat && query->type != DNS_TYPE_PTR) {
        bool can_be_allowed = !decision.rule && decision.reason != reason_malformed;
        bridge_report(stub->bridge, &(struct network_event){VERDICT_DENY, name, 0, decision.reason,
                                                            can_be_allowed});
        stub->last_refused = *query;
        stub->last_refused_at = now_ms();
    }
    return DNS_NO_SUCH_NAME;
}

static enum dns_result resolve(struct stub *stub, const struct dns_query *query,
                               const struct address **address)
{
    struct host name;
    if (!host_parse(&name, query->name, strlen(query->name)) || name.is_address)
        return refuse(stub, query, query->name, (struct decision){.reason = reason_malformed});
    bool is_own =
        strcmp(name.name, "localhost") == 0 || strcmp(name.name, stub->own_name.name) == 0;
    struct decision decision = decide_name(stub->bridge, &name);
    if (!is_own && (decision.verdict == VERDICT_DENY || query->type == DNS_TYPE_PTR))
        return refuse(stub, query, name.name, decision);
    if (is_own || host_is_localhost(&name))
        *address = query->type == DNS_TYPE_A ? &loopback_ipv4 : &loopback_ipv6;
    else if (query->type == DNS_TYPE_A)
        *address = address_for(stub, &name);
    return DNS_FOUND;
}

static void query_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct stub *stub = CONTAINER_OF(watch, struct stub, watch);
    uint8_t packet[DNS_PACKET_SIZE];
    struct socket_address client = {.length = sizeof client.ipv4};
    ssize_t length = recvfrom(watch->fd, packet, sizeof packet, 0, &client.any, &client.length);
    if (length < 0 || !dns_is_query(packet, (size_t)length))
        return;
    struct dns_query query;
    const struct address *address = NULL;
    enum dns_result result = dns_parse_query(&query, packet, (size_t)length)
                                 ? resolve(stub, &query, &address)
                                 : DNS_MALFORMED;
    size_t answer_length = dns_write_answer(packet, &query, result, address);
    (void)sendto(watch->fd, packet, answer_length, 0, &client.any, client.length); /* it retries */
}

struct stub *stub_open(struct bridge *bridge, int fd, size_t max_doors)
{
    struct utsname system;
    struct stub *stub = allocate(sizeof *stub);
    *stub = (struct stub){.watch = {.fd = fd, .ready = query_came},
                          .bridge = bridge,
                          .name_room = MAX_NAMES,
                          .door_room = max_doors};
    if (uname(&system) == 0)
        host_parse(&stub->own_name, system.nodename, strlen(system.nodename));
    list_init(&stub->stand_ins);
    reactor_watch(&bridge->reactor, &stub->watch, EPOLLIN);
    return stub;
}
