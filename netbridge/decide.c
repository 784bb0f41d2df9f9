/* The states between a client's request and a connected server: decide, ask, resolve and dial. */
#include "netbridge/internal.h"

#include <errno.h>
#include <string.h>

/*
 * Whether an allow rule names the host exactly. Only then are the host's search domains used: under
 * them, a name that the command chose would become one that no rule has checked.
 */
static bool is_named_exactly(const struct connection *connection)
{
    return rule_naming(&connection->bridge->rules.allowed, &connection->host, connection->port);
}

/* A server inside may print any of these as its address, and no NO_PROXY covers every client. */
static bool may_be_inside(const struct connection *connection)
{
    const struct host *host = &connection->host;
    return host_is_loopback(host) || address_equals(&host->address, &synthetic_range.first) ||
           strcmp(host->name, "0.0.0.0") == 0 || strcmp(host->name, "::") == 0 ||
           strcmp(host->name, connection->bridge->own_name.name) == 0;
}

static bool has_server(const struct connection *connection)
{
    return connection->relay.server.fd >= 0;
}

enum connection_state target_enter(struct connection *connection)
{
    if (has_server(connection))
        return connection->stays_inside ? STATE_ESTABLISHED : STATE_DECIDE;
    connection->stays_inside = connection->protocol != PROTOCOL_NONE && may_be_inside(connection) &&
                               !is_named_exactly(connection);
    return connection->stays_inside ? STATE_DIAL_INSIDE : STATE_DECIDE;
}

/* ---- The domain lists ---- */

enum connection_state decide_enter(struct connection *connection)
{
    struct decision decision =
        rules_decide(&connection->bridge->rules, &connection->host, connection->port);
    if (decision.verdict == VERDICT_ASK)
        return connection->is_allowed_once ? STATE_INSPECT : STATE_ASK;
    if (decision.verdict == VERDICT_ALLOW)
        return STATE_INSPECT;
    return reply_denied(connection, decision.reason,
                        !decision.rule && is_worth_allowing(&connection->bridge->guard,
                                                            &connection->host, connection->port));
}

static const char *asked_request(const struct connection *connection)
{
    return connection->asks_about_request ? connection->request->line : "";
}

struct connection *ask_twin(const struct connection *connection)
{
    LIST_FOR_EACH (struct connection, other, &connection->bridge->connections)
        if (other != connection && other->state == STATE_ASK && other->port == connection->port &&
            strcmp(other->host.name, connection->host.name) == 0 &&
            strcmp(asked_request(other), asked_request(connection)) == 0)
            return other;
    return NULL;
}

enum connection_state ask_enter(struct connection *connection)
{
    if (!ask_twin(connection))
        report_verdict(connection, VERDICT_ASK);
    return STATE_SAME;
}

/*
 * Until there is a server, what the client sends waits in the kernel. The watch is dropped only
 * when it fires, which spares most connections two calls of epoll_ctl(2).
 */
static void postpone(struct connection *connection, struct relay_events events)
{
    if (events.client || events.server)
        relay_wait(&connection->relay, 0, 0);
}

enum connection_state ask_ready(struct connection *connection, struct relay_events events)
{
    postpone(connection, events);
    return STATE_SAME;
}

enum connection_state ask_expired(struct connection *connection)
{
    if (connection->asks_about_request)
        return reply_denied(
            connection, "request is not on the allow list, and the ask was not answered", false);
    return reply_denied(
        connection, "host is not on the allow list, and the ask was not answered",
        is_worth_allowing(&connection->bridge->guard, &connection->host, connection->port));
}

/* ---- The address check ---- */

/* An answer for one connection can open a port of the host's loopback, but no other exemption. */
static const char *objection_to(const struct connection *connection, const struct address *address)
{
    const struct host *host = &connection->host;
    const struct bridge *bridge = connection->bridge;
    if (connection->is_allowed_once && host_is_loopback(host) &&
        !address_is_denied(&bridge->rules, address, connection->port))
        return NULL;
    return guard_objection(&bridge->guard, host, address, connection->port);
}

/* Removes the addresses that the guard objects to. Returns `next` unless that removed them all. */
static enum connection_state apply_guard(struct connection *connection,
                                         struct address_list *addresses, enum connection_state next)
{
    const char *objection = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        objection = objection_to(connection, &addresses->items[i]);
        if (!objection)
            addresses->items[kept++] = addresses->items[i];
    }
    addresses->count = kept;
    if (!kept && objection)
        return reply_denied(connection, objection, false);
    report_verdict(connection, VERDICT_ALLOW);
    return next;
}

enum connection_state allowed_enter(struct connection *connection)
{
    const struct host *host = &connection->host;
    if (has_server(connection)) { /* It was kept alive, and serves the same host and port. */
        report_verdict(connection, VERDICT_ALLOW);
        return STATE_ESTABLISHED;
    }
    /* An upgrade gets a tunnel, or the parent might read what follows it as further requests. */
    bool is_plain =
        connection->protocol == PROTOCOL_HTTP && !connection->exchange.request.head.upgrades;
    const struct parent_proxy *parent =
        parent_for(connection->bridge->plan, is_plain, host, connection->port);
    connection->parent = parent;
    connection->server_is_proxy = parent && parent->kind == PARENT_HTTP && is_plain;
    free(connection->addresses);
    connection->addresses = NULL;
    if (!parent || parent->kind == PARENT_SOCKS5)
        return STATE_RESOLVE;
    /* Any other parent resolves a name itself, so only a literal address can be guarded. */
    struct address_list known = {{host->address}, host->is_address ? 1 : 0};
    return apply_guard(connection, &known, STATE_DIAL_PARENT);
}

/* ---- Resolving and dialling ---- */

static void dial_has_outcome(void *context)
{
    struct connection *connection = context;
    connection->relay.ready(&connection->relay, (struct relay_events){0});
}

static int open_socket_inside(void *context, int family)
{
    const struct connection *connection = context;
    return bridge_socket_inside(connection->bridge, family);
}

static void start_dial(struct connection *connection, struct dial_order order)
{
    struct bridge *bridge = connection->bridge;
    order.context = connection;
    order.wake = dial_has_outcome;
    dial_close(&connection->dial);
    connection->dial = dial_start(&bridge->reactor, &bridge->lookups, &order);
}

static int refuse_socket(void *context, int family)
{
    (void)context;
    (void)family;
    errno = ECONNREFUSED;
    return -1;
}

/* On a loopback that neighbours share, only a server that the command has opened is dialled. */
static void aim_at_own_server(const struct loopback *loopback, struct dial_order *order)
{
    struct host *host = &order->target.host;
    struct address address = host->is_address ? host->address : loopback_ipv4;
    bool is_found = loopback_find_server(loopback, &address, order->target.port);
    if (!is_found && !host->is_address) {
        address = loopback_ipv6;
        is_found = loopback_find_server(loopback, &address, order->target.port);
    }
    host_from_address(host, &address);
    order->open_socket = is_found ? NULL : refuse_socket;
}

/* The sockets are of the sandbox's own namespace, so this reaches only what the command could. */
static void start_dial_inside(struct connection *connection, const struct host *host)
{
    struct dial_order order = {.target = {.host.name = "localhost", .port = connection->port},
                               .open_socket = open_socket_inside};
    if (host)
        order.target.host = *host;
    resets_ignore_port(connection->bridge, connection->port);
    if (connection->bridge->loopback)
        aim_at_own_server(connection->bridge->loopback, &order);
    start_dial(connection, order);
}

enum connection_state dial_inside_enter(struct connection *connection)
{
    connection->parent = NULL;
    connection->server_is_proxy = false;
    start_dial_inside(connection, connection->host.is_address ? &connection->host : NULL);
    return dial_inside_ready(connection, (struct relay_events){0});
}

enum connection_state dial_inside_ready(struct connection *connection, struct relay_events events)
{
    if (connection->dial->status != DIAL_FAILED)
        return dial_ready(connection, events);
    connection->stays_inside = false;
    return STATE_DECIDE;
}

enum connection_state resolve_enter(struct connection *connection)
{
    start_dial(connection,
               (struct dial_order){.target = {.host = connection->host, .port = connection->port},
                                   .is_absolute = !is_named_exactly(connection),
                                   .pauses = true});
    return resolve_ready(connection, (struct relay_events){0});
}

enum connection_state resolve_ready(struct connection *connection, struct relay_events events)
{
    struct host_lookup *lookup = &connection->dial->lookup;
    postpone(connection, events);
    if (connection->dial->status == DIAL_BUSY)
        return STATE_SAME;
    if (!lookup->addresses.count) {
        report_verdict(connection, VERDICT_ALLOW);
        return reply_unreachable(connection, EHOSTUNREACH, lookup->failure);
    }
    if (!connection->parent)
        return apply_guard(connection, &lookup->addresses, STATE_DIAL);
    connection->addresses = allocate(sizeof *connection->addresses);
    *connection->addresses = lookup->addresses;
    return apply_guard(connection, connection->addresses, STATE_DIAL_PARENT);
}

/* The policy itself names the other end of a bridged or published port, so nothing is decided. */
enum connection_state dial_fixed_enter(struct connection *connection)
{
    if (connection->is_inbound)
        start_dial_inside(connection, NULL);
    else
        start_dial(connection, (struct dial_order){.target = *connection->target});
    return STATE_DIAL;
}

enum connection_state dial_parent_enter(struct connection *connection)
{
    start_dial(connection, (struct dial_order){.target = connection->parent->endpoint});
    return STATE_DIAL;
}

enum connection_state dial_enter(struct connection *connection)
{
    if (connection->dial->status == DIAL_RESOLVED)
        dial_connect(connection->dial);
    return dial_ready(connection, (struct relay_events){0});
}

enum connection_state dial_ready(struct connection *connection, struct relay_events events)
{
    struct dial *dial = connection->dial;
    const struct parent_proxy *parent = connection->parent;
    postpone(connection, events);
    if (dial->status == DIAL_BUSY)
        return STATE_SAME;
    if (dial->status == DIAL_FAILED) {
        struct error cause;
        fail(&cause, "%s%s", parent ? "the parent proxy: " : "", dial->reason);
        return reply_unreachable(connection, dial->error, cause.text);
    }
    connection->relay.server.fd = take_fd(&dial->fd);
    dial_close(&connection->dial);
    if (!parent || connection->server_is_proxy)
        return STATE_ESTABLISHED;
    return parent->kind == PARENT_HTTP ? STATE_PARENT_CONNECT : STATE_PARENT_GREETING;
}
