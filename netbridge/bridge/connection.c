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
#include "netbridge/wire/wire.h"

struct connection *connection_of(struct relay *relay)
{
    return CONTAINER_OF(relay, struct connection, relay);
}

static void release(struct relay *relay)
{
    struct connection *connection = connection_of(relay);
    if (connection->tail.is_owed)
        bridge_report_cut(connection->bridge, &connection->host, connection->port,
                          "the connection failed");
    free(connection->addresses);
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
    connection->tail.is_owed = false;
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
    connection->tail = (struct tail){0};
    if (connection->protocol == PROTOCOL_HTTP) {
        exchange_start(connection);
        return;
    }
    text_free(&connection->from_client);
    reply_connected(connection);
    relay_tunnel(&connection->relay);
}

static void dial_parent(struct connection *connection)
{
    connection_lead_out(connection, &connection->parent->endpoint);
}

static void parent_failed(struct connection *connection, int error, const char *reason)
{
    struct address_list *addresses = connection->addresses;
    bool has_next =
        connection->parent_step == AWAITS_SOCKS_REQUEST && addresses && addresses->count > 1;
    connection->parent_step = AWAITS_NOTHING;
    if (!has_next) {
        reply_unreachable(connection, error, reason);
        return;
    }
    addresses->count--;
    memmove(addresses->items, addresses->items + 1, addresses->count * sizeof *addresses->items);
    timer_stop(&connection->timer);
    reactor_close(connection->relay.reactor, &connection->relay.server);
    dial_parent(connection);
}

static void parent_is_silent(struct timer *timer)
{
    parent_failed(CONTAINER_OF(timer, struct connection, timer), ETIMEDOUT,
                  "the parent proxy did not answer");
}

static void write_for_parent(struct text *message, const struct connection *connection)
{
    const struct parent_proxy *parent = connection->parent;
    struct host host = connection->host;
    if (connection->addresses)
        host_from_address(&host, &connection->addresses->items[0]);
    if (connection->parent_step == AWAITS_GREETING) {
        socks5_write_greeting(message, parent->credentials);
    } else if (connection->parent_step == AWAITS_PASSWORD) {
        socks5_write_password(message, parent->credentials, parent->user_length);
    } else if (connection->parent_step == AWAITS_SOCKS_REQUEST) {
        socks5_write_request(message, &host, connection->port);
    } else {
        struct text authority = {0};
        text_add_authority(&authority, &host, connection->port);
        http_write_connect(message, authority.bytes, parent->credentials);
        text_free(&authority);
    }
}

static void ask_parent(struct connection *connection, enum parent_step step)
{
    struct relay *relay = &connection->relay;
    struct text message = {0};
    connection->parent_step = step;
    write_for_parent(&message, connection);
    /* A failure shows in the answer. */
    (void)socket_send_all(relay->server.fd, message.bytes, message.length);
    text_free(&message);
    text_free(&connection->from_server);
    timer_start(relay->reactor, &connection->timer, DELAY_PEER, parent_is_silent);
    relay_wait(relay, 0, EPOLLIN);
}

static void parent_agreed(struct connection *connection)
{
    connection->parent_step = AWAITS_NOTHING;
    establish(connection);
}

static void take_connect_answer(struct connection *connection)
{
    struct http_response response;
    struct error error;
    if (http_read_response(&response, &connection->from_server)) {
        parent_failed(connection, EPROTO, "the parent proxy gave no valid answer");
    } else if (response.status / 100 != 2) {
        fail(&error, "the parent proxy answered %u", response.status);
        parent_failed(connection, EPROTO, error.text);
    } else {
        parent_agreed(connection);
    }
}

static void take_greeting_answer(struct connection *connection)
{
    const uint8_t *answer = (const uint8_t *)connection->from_server.bytes;
    if (answer[0] != SOCKS_VERSION_5)
        parent_failed(connection, EPROTO, "the parent proxy does not speak SOCKS5");
    else if (answer[1] == SOCKS_NO_PASSWORD)
        ask_parent(connection, AWAITS_SOCKS_REQUEST);
    else if (answer[1] == SOCKS_PASSWORD && connection->parent->credentials)
        ask_parent(connection, AWAITS_PASSWORD);
    else
        parent_failed(connection, EPROTO, "the parent proxy wants a password or another login");
}

static void take_password_answer(struct connection *connection)
{
    if (connection->from_server.bytes[1] == 0)
        ask_parent(connection, AWAITS_SOCKS_REQUEST);
    else
        parent_failed(connection, EPROTO, "the parent proxy refused the user name or password");
}

static void take_socks_reply(struct connection *connection)
{
    static const int errors[] = {[SOCKS_NOT_ALLOWED] = EACCES,
                                 [SOCKS_NO_NETWORK] = ENETUNREACH,
                                 [SOCKS_NO_HOST] = EHOSTUNREACH,
                                 [SOCKS_REFUSED] = ECONNREFUSED};
    uint8_t code = (uint8_t)connection->from_server.bytes[1];
    if (code == SOCKS_CONNECTED) {
        parent_agreed(connection);
        return;
    }
    struct error message;
    int error = code < COUNT_OF(errors) ? errors[code] : 0;
    fail(&message, "the parent proxy answered with SOCKS5 code %u%s%s", code, error ? ": " : "",
         error ? strerror(error) : "");
    parent_failed(connection, error, message.text);
}

static ssize_t two_bytes(const char *bytes, size_t length, size_t checked)
{
    (void)bytes;
    (void)checked;
    return length < 2 ? WIRE_INCOMPLETE : 2;
}

static ssize_t socks_reply_length(const char *bytes, size_t length, size_t checked)
{
    (void)checked;
    return socks5_reply_length((const uint8_t *)bytes, length);
}

static void parent_answers(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    static const struct {
        message_length *measure;
        void (*take)(struct connection *connection);
    } answers[] = {
        [AWAITS_CONNECT] = {http_response_length, take_connect_answer},
        [AWAITS_GREETING] = {two_bytes, take_greeting_answer},
        [AWAITS_PASSWORD] = {two_bytes, take_password_answer},
        [AWAITS_SOCKS_REQUEST] = {socks_reply_length, take_socks_reply},
    };
    (void)client_events;
    (void)server_events;
    struct connection *connection = connection_of(relay);
    enum parent_step step = connection->parent_step;
    enum reading reading =
        read_message(relay->server.fd, &connection->from_server, answers[step].measure);
    if (reading == READ_PART)
        relay_wait(relay, 0, EPOLLIN);
    else if (reading == READ_WHOLE)
        answers[step].take(connection); // NOLINT(clang-analyzer-core.CallAndMessage)
    else
        parent_failed(connection, EPROTO, "the parent proxy gave no valid answer");
}

static void connected(void *context, int fd)
{
    struct connection *connection = context;
    connection->is_dialling = false;
    connection->relay.server.fd = fd;
    if (!connection->link.next) { /* it was given up after the command's end */
        relay_abort(&connection->relay);
        return;
    }
    if (!connection->parent || connection->server_is_proxy) {
        establish(connection);
        return;
    }
    connection->relay.ready = parent_answers;
    ask_parent(connection,
               connection->parent->kind == PARENT_HTTP ? AWAITS_CONNECT : AWAITS_GREETING);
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
    order.failed = order.failed ? order.failed : failed;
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

/* Under a search domain, a name that the command chose would be one that no rule has judged. */
static bool is_spelt_out(const struct connection *connection)
{
    return rule_naming(&connection->bridge->rules.allowed, &connection->host, connection->port);
}

static void resolved_for_parent(struct lookup_client *client, const struct address_list *addresses,
                                const char *reason)
{
    struct connection *connection = CONTAINER_OF(client, struct connection, lookup);
    connection->is_dialling = false;
    connection->addresses = allocate(sizeof *addresses);
    *connection->addresses = *addresses;
    if (!screen(connection, connection->addresses))
        return;
    if (connection->addresses->count)
        dial_parent(connection);
    else
        reply_unreachable(connection, EHOSTUNREACH, reason);
}

static void go_through_parent(struct connection *connection)
{
    free(connection->addresses);
    connection->addresses = NULL;
    if (connection->parent->kind == PARENT_SOCKS5) {
        connection->is_dialling = true;
        connection->lookup.answered = resolved_for_parent;
        lookup_start(&connection->bridge->lookups, &connection->host, !is_spelt_out(connection),
                     &connection->lookup);
        return;
    }
    /* Any other parent resolves a name itself, so only a literal can be guarded. */
    struct address_list known = {{connection->host.address}, connection->host.is_address ? 1 : 0};
    if (screen(connection, &known))
        dial_parent(connection);
}

static void go_directly(struct connection *connection)
{
    dial(connection,
         (struct dial_order){.target = {.host = connection->host, .port = connection->port},
                             .is_absolute = !is_spelt_out(connection),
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
    connection->server_is_proxy =
        connection->parent && connection->parent->kind == PARENT_HTTP && is_plain;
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

/* What a server inside may print as its address. No NO_PROXY says all this to every client. */
static bool may_be_inside(const struct connection *connection)
{
    const struct host *host = &connection->host;
    bool is_on_lo = memcmp(&host->address, &stand_in_range.first, sizeof host->address) == 0;
    return host_is_loopback(host) || is_on_lo || strcmp(host->name, "0.0.0.0") == 0 ||
           strcmp(host->name, "::") == 0 ||
           strcmp(host->name, connection->bridge->own_name.name) == 0;
}

static void nothing_listens_inside(void *context, int error, const char *reason)
{
    (void)error;
    (void)reason;
    struct connection *connection = context;
    connection->is_dialling = false;
    connection->stays_inside = false;
    judge(connection);
}

/* The sockets are of the sandbox's own namespace, so this reaches only what the client could. */
static void try_inside(struct connection *connection)
{
    struct endpoint target = {.host.name = "localhost", .port = connection->port};
    if (connection->host.is_address)
        target.host = connection->host;
    connection->parent = NULL;
    connection->server_is_proxy = false;
    dial(connection, (struct dial_order){.target = target,
                                         .open_socket = socket_inside,
                                         .failed = nothing_listens_inside});
}

void connection_request(struct connection *connection, const struct host *host, uint16_t port)
{
    connection->host = *host;
    connection->port = port;
    connection->relay.ready = not_now;
    bool is_kept_alive = connection->relay.server.fd >= 0;
    if (!is_kept_alive)
        connection->stays_inside = connection->protocol != PROTOCOL_NONE &&
                                   may_be_inside(connection) && !is_spelt_out(connection);
    if (!connection->stays_inside)
        judge(connection);
    else if (is_kept_alive)
        establish(connection);
    else
        try_inside(connection);
}

void connections_settle_asks(struct bridge *bridge)
{
    for (struct link *at = bridge->asking.next, *next; at != &bridge->asking; at = next) {
        next = at->next;
        judge(CONTAINER_OF(at, struct connection, asking));
    }
}
