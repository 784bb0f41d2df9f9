#include "netbridge/bridge/connection.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "netbridge/bridge/exchange.h"
#include "netbridge/bridge/reply.h"
#include "netbridge/decide/parent.h"
#include "netbridge/inside.h"
#include "netbridge/io/dial.h"
#include "netbridge/io/message.h"
#include "netbridge/io/socket.h"

struct connection *connection_of(struct relay *relay)
{
    return CONTAINER_OF(relay, struct connection, relay);
}

static void release(struct relay *relay)
{
    struct connection *connection = connection_of(relay);
    list_remove(&connection->link);
    list_remove(&connection->asking);
    timer_stop(&connection->timer);
    text_free(&connection->from_client);
    text_free(&connection->from_server);
    gate_leave(&connection->bridge->gate);
    reactor_discard(relay->reactor, connection);
}

struct connection *connection_open(struct bridge *bridge, int fd)
{
    struct connection *connection = allocate(sizeof *connection);
    connection->bridge = bridge;
    bridge->accepted++;
    list_append(&bridge->connections, &connection->link);
    relay_open(&connection->relay, &bridge->reactor, &bridge->pipes, fd, release);
    return connection;
}

/* While a connection is decided and dialled, what its client sends waits in the kernel. */
static void not_now(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    (void)client_events;
    (void)server_events;
    relay_wait(relay, 0, 0);
}

static void report(const struct connection *connection, enum verdict verdict, const char *reason,
                   bool can_be_allowed)
{
    bridge_report(connection->bridge,
                  &(struct network_event){verdict, connection->host.name, connection->port, reason,
                                          can_be_allowed});
}

static void deny(struct connection *connection, const char *reason, bool can_be_allowed)
{
    report(connection, VERDICT_DENY, reason, can_be_allowed);
    reply_denied(connection, reason);
}

void connection_deny_malformed(struct connection *connection, struct span host, uint16_t port)
{
    connection->host = (struct host){0};
    connection->port = port;
    for (size_t i = 0; i < MIN(host.length, sizeof connection->host.name - 1); i++)
        connection->host.name[i] = (char)(host.bytes[i] ? host.bytes[i] : '?');
    deny(connection, reason_malformed, false);
}

static void establish(struct connection *connection)
{
    timer_stop(&connection->timer);
    text_free(&connection->from_server);
    if (connection->protocol == PROTOCOL_HTTP) {
        exchange_start(connection);
        return;
    }
    text_free(&connection->from_client);
    reply_connected(connection);
    relay_tunnel(&connection->relay);
}

static void parent_answers(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    (void)client_events;
    (void)server_events;
    struct connection *connection = connection_of(relay);
    struct text *head = &connection->from_server;
    struct http_response response;
    struct error error;
    enum reading reading = read_message(relay->server.fd, head, http_head_length);
    if (reading == READ_PART) {
        relay_wait(relay, 0, EPOLLIN);
    } else if (reading != READ_WHOLE || http_parse_response(&response, head->bytes, head->length)) {
        reply_unreachable(connection, EPROTO, "the parent proxy gave no valid answer");
    } else if (response.status / 100 != 2) {
        fail(&error, "the parent proxy answered %u", response.status);
        reply_unreachable(connection, EPROTO, error.text);
    } else {
        establish(connection);
    }
}

static void parent_is_silent(struct timer *timer)
{
    reply_unreachable(CONTAINER_OF(timer, struct connection, timer), ETIMEDOUT,
                      "the parent proxy did not answer");
}

static void ask_parent_for_tunnel(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    struct text authority = {0};
    text_add_authority(&authority, &connection->host, connection->port);
    http_write_connect(&relay->up.head, authority.bytes, connection->parent->credentials);
    text_free(&authority);
    /* A failure shows in the answer. */
    (void)socket_send_all(relay->server.fd, relay->up.head.bytes, relay->up.head.length);
    text_free(&relay->up.head);
    timer_start(relay->reactor, &connection->timer, DELAY_PEER, parent_is_silent);
    relay->ready = parent_answers;
    relay_wait(relay, 0, EPOLLIN);
}

static void connected(void *context, int fd)
{
    struct connection *connection = context;
    connection->is_dialling = false;
    connection->relay.server.fd = fd;
    if (connection->parent && !connection->server_is_proxy)
        ask_parent_for_tunnel(connection);
    else
        establish(connection);
}

static void failed(void *context, int error, const char *reason)
{
    struct connection *connection = context;
    struct error message;
    connection->is_dialling = false;
    fail(&message, "%s%s", connection->parent ? "the parent proxy: " : "", reason);
    reply_unreachable(connection, error, message.text);
}

static void dial(struct connection *connection, struct dial_order order)
{
    order.context = connection;
    order.connected = connected;
    order.failed = failed;
    connection->is_dialling = true;
    connection->relay.ready = not_now;
    dial_start(&connection->bridge->reactor, &connection->bridge->lookups, &order);
}

void connection_lead_out(struct connection *connection, const struct endpoint *target)
{
    dial(connection, (struct dial_order){.target = *target});
}

static int socket_inside(void *context, int family)
{
    const struct connection *connection = context;
    return inside_socket(connection->bridge->inside, family);
}

void connection_lead_in(struct connection *connection, uint16_t port)
{
    connection->leads_in = true;
    dial(connection, (struct dial_order){.target = {.host.name = "localhost", .port = port},
                                         .open_socket = socket_inside});
}

/* The last word on a connection: keeps the addresses that pass the guard, or denies it. */
static bool screen(void *context, struct address_list *addresses)
{
    struct connection *connection = context;
    const char *objection = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        objection = guard_objection(&connection->bridge->guard, &connection->host,
                                    &addresses->items[i], connection->port);
        if (!objection)
            addresses->items[kept++] = addresses->items[i];
    }
    addresses->count = kept;
    if (kept || !objection) {
        report(connection, VERDICT_ALLOW, NULL, false);
        return true;
    }
    connection->is_dialling = false;
    deny(connection, objection, false);
    return false;
}

static void go_through_parent(struct connection *connection)
{
    /* The parent resolves a name, so only a literal can be guarded. */
    struct address_list known = {{connection->host.address}, connection->host.is_address ? 1 : 0};
    if (screen(connection, &known))
        connection_lead_out(connection, &connection->parent->endpoint);
}

/* Under a search domain, a name that the command chose would be one that no rule has judged. */
static void go_directly(struct connection *connection)
{
    bool is_spelt_out =
        rule_naming(&connection->bridge->rules.allowed, &connection->host, connection->port);
    dial(connection,
         (struct dial_order){.target = {.host = connection->host, .port = connection->port},
                             .is_absolute = !is_spelt_out,
                             .screen = screen});
}

static void allow(struct connection *connection)
{
    if (connection->relay.server.fd >= 0) { /* kept alive, and to the same host and port */
        report(connection, VERDICT_ALLOW, NULL, false);
        establish(connection);
        return;
    }
    /* An upgrade gets a tunnel, lest the parent read what follows it as further requests. */
    bool is_plain =
        connection->protocol == PROTOCOL_HTTP && !connection->exchange.request.head.upgrades;
    connection->parent =
        parent_for(connection->bridge->policy, is_plain, &connection->host, connection->port);
    connection->server_is_proxy = connection->parent && is_plain;
    if (connection->parent)
        go_through_parent(connection);
    else
        go_directly(connection);
}

/* Naming an address would lift the guard for it, so only harmless ones are worth proposing. */
static bool is_worth_allowing(const struct connection *connection)
{
    const struct host *host = &connection->host;
    return !host->is_address || host_is_loopback(host) ||
           !guard_objection(&connection->bridge->guard, host, &host->address, connection->port);
}

static void nobody_answered(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    list_remove(&connection->asking);
    deny(connection, "host is not on the allow list, and the ask was not answered",
         is_worth_allowing(connection));
}

static void ask(struct connection *connection)
{
    struct link *asking = &connection->bridge->asking;
    bool is_new = true;
    for (struct link *at = asking->next; at != asking && is_new; at = at->next) {
        const struct connection *other = CONTAINER_OF(at, struct connection, asking);
        is_new =
            other->port != connection->port || strcmp(other->host.name, connection->host.name) != 0;
    }
    list_append(asking, &connection->asking);
    timer_start(connection->relay.reactor, &connection->timer, DELAY_ASK, nobody_answered);
    if (is_new)
        report(connection, VERDICT_ASK, NULL, false);
}

static void judge(struct connection *connection)
{
    struct decision decision =
        rules_decide(&connection->bridge->rules, &connection->host, connection->port);
    if (decision.verdict == VERDICT_ASK) {
        if (!connection->asking.next)
            ask(connection);
        return;
    }
    list_remove(&connection->asking);
    timer_stop(&connection->timer);
    if (decision.verdict == VERDICT_ALLOW)
        allow(connection);
    else
        deny(connection, decision.reason, !decision.rule && is_worth_allowing(connection));
}

void connection_request(struct connection *connection, const struct host *host, uint16_t port)
{
    connection->host = *host;
    connection->port = port;
    connection->relay.ready = not_now;
    judge(connection);
}

void connections_settle_asks(struct bridge *bridge)
{
    for (struct link *at = bridge->asking.next, *next; at != &bridge->asking; at = next) {
        next = at->next;
        judge(CONTAINER_OF(at, struct connection, asking));
    }
}

static bool has_undelivered(const struct connection *connection)
{
    const struct relay *relay = &connection->relay;
    if (connection->leads_in)
        return flow_is_active(&relay->down);
    if (flow_is_active(&relay->up))
        return true;
    char byte;
    bool holds_request = connection->is_dialling && connection->protocol == PROTOCOL_HTTP;
    return !connection->asking.next &&
           (holds_request || recv(relay->client.fd, &byte, 1, MSG_PEEK) > 0);
}

void connections_wind_down(struct bridge *bridge, bool drops_dialling, bool drops_all)
{
    for (struct link *at = bridge->connections.next, *next; at != &bridge->connections; at = next) {
        struct connection *connection = CONTAINER_OF(at, struct connection, link);
        struct relay *relay = &connection->relay;
        bool is_flowing = flow_is_active(&relay->up) || flow_is_active(&relay->down);
        next = at->next;
        if (has_undelivered(connection) && (is_flowing ? !drops_all : !drops_dialling))
            continue;
        if (connection->is_dialling)
            list_remove(at); /* the dial still points at it; the process is about to end */
        else if (has_undelivered(connection))
            relay_abort(relay);
        else
            relay_close(relay);
    }
}
