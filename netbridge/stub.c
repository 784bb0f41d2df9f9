/*
 * The stub resolver: the DNS server inside the sandbox, for programs that ignore the proxy. It
 * never asks another server, so no query can carry data out. A name that may be reached gets a
 * synthetic address, and the bridge listens on that address before it sends the answer. The
 * listener on which a client arrives then says which name it meant.
 */
#include "netbridge/internal.h"

#include <string.h>
#include <sys/param.h>

enum { MAX_NAMES = 1024, BURST_MS = 1000 };
/* A restarted bridge skips the addresses that clients may remember from the one before. */
enum { ADDRESSES_PER_RESTART = 16 * 1024 };
/* The range has 17 bits. Its two ends are left out, and so is the address of `lo`. */
enum { SYNTHETIC_COUNT = (1 << 17) - 3 };

struct mapping {
    struct list node;
    struct host name;
    struct address address;
    struct list listeners; /* in the order of the rules' ports */
};

struct stub {
    struct watch watch;
    struct bridge *bridge;
    struct list mappings; /* The one that was looked up longest ago comes first. */
    size_t name_room, listener_room;
    uint32_t addresses_given;
    struct dns_query last_refused;
    int64_t last_refused_at;
};

static const struct host *name_at(const struct stub *stub, const struct address *address)
{
    LIST_FOR_EACH (struct mapping, mapping, &stub->mappings)
        if (address_equals(&mapping->address, address))
            return &mapping->name;
    return NULL;
}

const struct host *stub_real_host(const struct stub *stub, const struct host *host)
{
    const struct host *name = host->is_address ? name_at(stub, &host->address) : NULL;
    return name ? name : host;
}

static bool is_taken(const struct stub *stub, const struct address *address)
{
    FOR_EACH (spec, &stub->bridge->listeners)
        if (address_equals(&spec->address, address))
            return true;
    return name_at(stub, address);
}

/* Addresses are given in turn, so one that a client remembers is not soon another name's. */
static struct address next_address(struct stub *stub)
{
    struct address address;
    do {
        uint32_t number = 2 + stub->addresses_given++ % SYNTHETIC_COUNT;
        address = synthetic_range.first;
        address.bytes[13] |= (uint8_t)(number >> 16);
        address.bytes[14] = (uint8_t)(number >> 8);
        address.bytes[15] = (uint8_t)number;
    } while (is_taken(stub, &address));
    return address;
}

static void forget_oldest(struct stub *stub)
{
    struct mapping *oldest = CONTAINER_OF(stub->mappings.next, struct mapping, node);
    LIST_FOR_EACH (struct bridge_listener, listener, &oldest->listeners) {
        listener_close(&listener->listener);
        reactor_discard(&stub->bridge->reactor, listener);
        stub->listener_room++;
    }
    list_remove(&oldest->node);
    reactor_discard(&stub->bridge->reactor, oldest);
    stub->name_room++;
}

static struct mapping *mapping_for(struct stub *stub, const struct host *name)
{
    LIST_FOR_EACH (struct mapping, mapping, &stub->mappings)
        if (strcmp(mapping->name.name, name->name) == 0)
            return mapping;
    if (!stub->name_room)
        forget_oldest(stub);
    stub->name_room--;
    struct mapping *mapping = allocate(sizeof *mapping);
    mapping->name = *name;
    mapping->address = next_address(stub);
    list_init(&mapping->listeners);
    return mapping;
}

/* A port that a deny rule takes out of an allowed name is opened too, to report that rule. */
static bool needs_listener(const struct bridge *bridge, const struct host *name, uint16_t port)
{
    return bridge->plan->ask || rule_matching(&bridge->rules.allowed, name, port);
}

/* `mapping` is not in the list, so it is not forgotten to make room for itself. */
static void open_listeners(struct stub *stub, struct mapping *mapping)
{
    struct bridge *bridge = stub->bridge;
    struct list *place = mapping->listeners.next;
    FOR_EACH (port, &bridge->rules.ports) {
        if (place != &mapping->listeners &&
            CONTAINER_OF(place, struct bridge_listener, node)->spec.port == *port) {
            place = place->next;
            continue;
        }
        if (!needs_listener(bridge, &mapping->name, *port))
            continue;
        while (!stub->listener_room && !list_is_empty(&stub->mappings))
            forget_oldest(stub);
        if (!stub->listener_room)
            return;
        struct listener_spec spec = {
            .service = {.kind = SERVICE_DIRECT, .host = &mapping->name, .port = *port},
            .address = mapping->address,
            .port = *port,
            .origin = mapping->name.name};
        struct bridge_listener *listener = bridge_listen_inside(bridge, spec);
        if (listener) {
            list_append(place, &listener->node);
            stub->listener_room--;
        }
    }
}

static const struct address *address_for(struct stub *stub, const struct host *name)
{
    struct mapping *mapping = mapping_for(stub, name);
    list_remove(&mapping->node);
    if (!stub->bridge->loopback)
        open_listeners(stub, mapping);
    list_append(&stub->mappings, &mapping->node);
    return &mapping->address;
}

/* One lookup is a burst of queries, which is reported once. PTR queries are not reported. */
static enum dns_result refuse(struct stub *stub, const struct dns_query *query, const char *name,
                              struct decision decision)
{
    bool is_repeat = now_ms() < stub->last_refused_at + BURST_MS &&
                     strcmp(query->name, stub->last_refused.name) == 0;
    if (!is_repeat && query->type != DNS_TYPE_PTR) {
        bool can_be_allowed = !decision.rule && decision.reason != reason_malformed;
        bridge_report(stub->bridge, &(struct network_event){VERDICT_DENY, name, 0, decision.reason,
                                                            can_be_allowed, NULL});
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
    bool is_own = host_is_localhost(&name) || strcmp(name.name, stub->bridge->own_name.name) == 0;
    struct decision decision = rules_decide_name(&stub->bridge->rules, &name);
    if (!is_own && (decision.verdict == VERDICT_DENY || query->type == DNS_TYPE_PTR))
        return refuse(stub, query, name.name, decision);
    if (is_own)
        *address = query->type == DNS_TYPE_A ? &loopback_ipv4 : &loopback_ipv6;
    else if (query->type == DNS_TYPE_A)
        *address = address_for(stub, &name);
    return DNS_FOUND;
}

static const struct host *name_of(const struct stub *stub, const struct address *address)
{
    static const struct host localhost = {.name = "localhost"};
    return address_classify(address) == ADDRESS_LOOPBACK ? &localhost : name_at(stub, address);
}

/* Turns the query into its answer, and returns that length. */
static size_t answer(struct stub *stub, uint8_t *packet, size_t length)
{
    struct dns_query query;
    struct address reversed;
    if (!dns_parse_query(&query, packet, length))
        return dns_write_answer(packet, &query, DNS_MALFORMED, NULL);
    const struct host *name =
        dns_reversed_address(&reversed, &query) ? name_of(stub, &reversed) : NULL;
    if (name)
        return dns_write_name_answer(packet, &query, name);
    const struct address *address = NULL;
    enum dns_result result = resolve(stub, &query, &address);
    return dns_write_answer(packet, &query, result, address);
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
    size_t answer_length = answer(stub, packet, (size_t)length);
    (void)sendto(watch->fd, packet, answer_length, 0, &client.any, client.length);
}

/* Returns false if it is no query, or if the client has let its answers pile up unread. */
static bool answer_on_stream(struct connection *connection)
{
    uint8_t message[DNS_LENGTH_SIZE + DNS_PACKET_SIZE];
    uint8_t *packet = message + DNS_LENGTH_SIZE;
    size_t length = MIN(connection->from_client.length, sizeof message) - DNS_LENGTH_SIZE;
    memcpy(packet, connection->from_client.bytes + DNS_LENGTH_SIZE, length);
    text_cut(&connection->from_client, 0);
    if (!dns_is_query(packet, length))
        return false;
    length = answer(connection->bridge->stub, packet, length);
    message[0] = (uint8_t)(length >> 8);
    message[1] = (uint8_t)length;
    return socket_send_all(connection->relay.client.fd, message, DNS_LENGTH_SIZE + length) == 0;
}

enum connection_state query_enter(struct connection *connection)
{
    relay_wait(&connection->relay, EPOLLIN, 0);
    return STATE_SAME;
}

enum connection_state query_ready(struct connection *connection, struct relay_events events)
{
    (void)events;
    enum reading reading =
        read_message(connection->relay.client.fd, &connection->from_client, dns_stream_length);
    if (reading == READ_PART)
        return STATE_SAME;
    return reading == READ_WHOLE && answer_on_stream(connection) ? STATE_QUERY : STATE_CLOSED;
}

struct stub *stub_open(struct bridge *bridge, int fd, size_t max_listeners)
{
    struct stub *stub = allocate(sizeof *stub);
    *stub = (struct stub){.watch = {.fd = fd, .ready = query_came},
                          .bridge = bridge,
                          .name_room = MAX_NAMES,
                          .addresses_given = bridge->restarts * ADDRESSES_PER_RESTART,
                          .listener_room = max_listeners};
    list_init(&stub->mappings);
    reactor_watch(&bridge->reactor, &stub->watch, fd < 0 ? 0 : EPOLLIN);
    return stub;
}
