#include "netbridge/bridge/stub.h"

#include <string.h>
#include <sys/param.h>

#include "netbridge/io/message.h"
#include "netbridge/io/socket.h"
#include "netbridge/wire/wire.h"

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
    bool is_own = host_is_localhost(&name) || strcmp(name.name, stub->bridge->own_name.name) == 0;
    struct decision decision = decide_name(stub->bridge, &name);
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
    return address_classify(address) == ADDRESS_LOOPBACK ? &localhost : stub_name_at(stub, address);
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
    (void)sendto(watch->fd, packet, answer_length, 0, &client.any, client.length); /* it retries */
}

/* False if it is no query, or if the client has let its answers pile up unread. */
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

static void stream_ready(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    (void)client_events;
    (void)server_events;
    struct connection *connection = connection_of(relay);
    enum reading reading =
        read_message(relay->client.fd, &connection->from_client, dns_stream_length);
    if (reading == READ_WHOLE && answer_on_stream(connection))
        stub_await_query(connection);
    else if (reading != READ_PART)
        relay_close(relay);
}

static void stream_is_idle(struct timer *timer)
{
    relay_close(&CONTAINER_OF(timer, struct connection, timer)->relay);
}

void stub_await_query(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    timer_start(relay->reactor, &connection->timer, DELAY_PEER, stream_is_idle);
    relay->ready = stream_ready;
    relay_wait(relay, EPOLLIN, 0);
}

struct stub *stub_open(struct bridge *bridge, int fd, size_t max_doors)
{
    struct stub *stub = allocate(sizeof *stub);
    *stub = (struct stub){.watch = {.fd = fd, .ready = query_came},
                          .bridge = bridge,
                          .name_room = MAX_NAMES,
                          .door_room = max_doors};
    list_init(&stub->stand_ins);
    reactor_watch(&bridge->reactor, &stub->watch, EPOLLIN);
    return stub;
}
