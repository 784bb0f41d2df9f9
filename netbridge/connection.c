/*
 * The state machine of a connection. A state's handlers, in the other files, do its work and return
 * the next state. Only `advance` changes the state, and only `release` frees a connection.
 *
 *     proxy port -> REQUEST <-----------------------------------------------------+
 *                      v                                                          |
 *     direct -----> TARGET -> DIAL_INSIDE ---------------------------+            |
 *                      v          v                                  |            |
 *                   DECIDE <------+                                  |            |
 *                      v  <-> ASK                                    v            |
 *                   ALLOWED -> RESOLVE --------> DIAL ---------> ESTABLISHED -> EXCHANGE
 *                      v          v              ^ ^ v               ^ v          v
 *                      +----> DIAL_PARENT -------+ | PARENT_* -------+ TUNNEL <---+
 *     bridged or published port -> DIAL_FIXED -----+
 *
 * INSPECT lies between DECIDE and ALLOWED. A client that it hands to nsbox-tls waits in INSPECTED,
 * goes to DECIDE for each request, and comes back with the answer.
 *
 * A host that the client chose reaches a socket of the host's network only through ALLOWED. Any
 * state may end in LINGER, CLOSED or ABORTED, and in DRAIN once the command has ended.
 */
#include "netbridge/internal.h"

#include <string.h>

static enum connection_state established_enter(struct connection *connection)
{
    text_free(&connection->from_server);
    connection->drain = (struct drain){0};
    if (connection->protocol == PROTOCOL_HTTP)
        return STATE_EXCHANGE;
    if (connection->protocol == PROTOCOL_INSPECTED)
        return reply_inspected(connection, TLS_ALLOWED, NULL);
    text_free(&connection->from_client);
    reply_connected(connection);
    return STATE_TUNNEL;
}

static const enum connection_state after_tunnel[] = {
    [TUNNEL_OPEN] = STATE_SAME, [TUNNEL_FINISHED] = STATE_CLOSED, [TUNNEL_BROKEN] = STATE_ABORTED};

static enum connection_state tunnel_enter(struct connection *connection)
{
    return after_tunnel[tunnel_start(&connection->relay)];
}

static enum connection_state tunnel_ready(struct connection *connection, struct relay_events events)
{
    return after_tunnel[tunnel_move(&connection->relay, events)];
}

static enum connection_state give_up(struct connection *connection)
{
    (void)connection;
    return STATE_CLOSED;
}

static enum connection_state release(struct connection *connection)
{
    struct bridge *bridge = connection->bridge;
    relay_close(&connection->relay, connection->state == STATE_ABORTED);
    report_cut(connection, "the connection failed");
    dial_close(&connection->dial);
    free(connection->addresses);
    free(connection->request);
    text_free(&connection->from_client);
    text_free(&connection->from_server);
    list_remove(&connection->node);
    acceptor_release(&bridge->acceptor);
    reactor_discard(&bridge->reactor, connection);
    return STATE_SAME;
}

/* A state with no `ready` handler is left at once. A dial has a time limit of its own. */
static const struct {
    state_handler *enter;
    event_handler *ready; /* A socket has an event, or the dial has an outcome. */
    enum delay time_limit;
    state_handler *expired;
} states[] = {
    /* Reads a DNS query over TCP, and answers it. */
    [STATE_QUERY] = {query_enter, query_ready, DELAY_PEER, give_up},
    /* Reads an HTTP or SOCKS request, which names the host. */
    [STATE_REQUEST] = {request_enter, request_ready, DELAY_PEER, request_expired},
    /* Sees whether the host may be a server inside the sandbox, and tries that first. */
    [STATE_TARGET] = {.enter = target_enter},
    [STATE_DIAL_INSIDE] = {.enter = dial_inside_enter, .ready = dial_inside_ready},
    /* Applies the domain lists. */
    [STATE_DECIDE] = {.enter = decide_enter},
    [STATE_ASK] = {ask_enter, ask_ready, DELAY_ASK, ask_expired},
    /* Applies the request rules, or hands the client to nsbox-tls. */
    [STATE_INSPECT] = {.enter = inspect_enter},
    /* Waits for nsbox-tls to ask about the client's next request. */
    [STATE_INSPECTED] = {.enter = inspected_enter, .ready = inspected_ready},
    /* Chooses between a kept-alive server, a parent proxy and a direct connection. */
    [STATE_ALLOWED] = {.enter = allowed_enter},
    /* Looks the name up, and applies the address check. */
    [STATE_RESOLVE] = {.enter = resolve_enter, .ready = resolve_ready},
    /* Connects to the server. */
    [STATE_DIAL_FIXED] = {.enter = dial_fixed_enter},
    [STATE_DIAL_PARENT] = {.enter = dial_parent_enter},
    [STATE_DIAL] = {.enter = dial_enter, .ready = dial_ready},
    /* Sends the parent proxy one message, and reads its answer. */
    [STATE_PARENT_CONNECT] = {parent_enter, parent_ready, DELAY_PEER, parent_expired},
    [STATE_PARENT_GREETING] = {parent_enter, parent_ready, DELAY_PEER, parent_expired},
    [STATE_PARENT_PASSWORD] = {parent_enter, parent_ready, DELAY_PEER, parent_expired},
    [STATE_PARENT_REQUEST] = {parent_enter, parent_ready, DELAY_PEER, parent_expired},
    /* Carries one plain HTTP request and its response, or else everything in both directions. */
    [STATE_ESTABLISHED] = {.enter = established_enter},
    [STATE_EXCHANGE] = {.enter = exchange_enter, .ready = exchange_ready},
    [STATE_TUNNEL] = {.enter = tunnel_enter, .ready = tunnel_ready},
    /* Sends a last answer, and waits for the client to close. */
    [STATE_LINGER] = {linger_enter, linger_ready, DELAY_LINGER, give_up},
    /* Delivers what the command sent before it ended. */
    [STATE_DRAIN] = {.enter = drain_enter, .ready = drain_ready},
    [STATE_CLOSED] = {.enter = release},
    [STATE_ABORTED] = {.enter = release},
};

static void time_is_up(struct timer *timer);

static void advance(struct connection *connection, enum connection_state next)
{
    while (next != STATE_SAME) {
        connection->state = next;
        timer_start(&connection->bridge->reactor, &connection->timer, states[next].time_limit,
                    time_is_up);
        next = states[next].enter(connection);
    }
}

static void time_is_up(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    advance(connection, states[connection->state].expired(connection));
}

static void event_came(struct relay *relay, struct relay_events events)
{
    struct connection *connection = CONTAINER_OF(relay, struct connection, relay);
    advance(connection, states[connection->state].ready(connection, events));
}

void connection_open(struct bridge *bridge, int fd, const struct service *service)
{
    static const enum connection_state first_states[] = {
        [SERVICE_PROXY] = STATE_REQUEST,        [SERVICE_DNS] = STATE_QUERY,
        [SERVICE_DIRECT] = STATE_TARGET,        [SERVICE_BRIDGED] = STATE_DIAL_FIXED,
        [SERVICE_PUBLISHED] = STATE_DIAL_FIXED,
    };
    struct connection *connection = allocate(sizeof *connection);
    connection->bridge = bridge;
    connection->host = *service->host;
    connection->port = service->port;
    connection->target = service->target;
    connection->is_inbound = service->kind == SERVICE_PUBLISHED;
    bridge->accepted++;
    list_append(&bridge->connections, &connection->node);
    relay_open(&connection->relay, &bridge->reactor, &bridge->pipes, fd, event_came);
    advance(connection, first_states[service->kind]);
}

static bool is_settled(const struct connection *connection)
{
    struct decision decision =
        rules_decide(&connection->bridge->rules, &connection->host, connection->port);
    if (!connection->asks_about_request)
        return decision.rule;
    return decision.verdict == VERDICT_DENY || decide_request(connection).rule;
}

void connections_settle_asks(struct bridge *bridge)
{
    LIST_FOR_EACH (struct connection, connection, &bridge->connections)
        if (connection->state == STATE_ASK && is_settled(connection))
            advance(connection, STATE_DECIDE);
}

/* A rule with no path answers an ask of either kind. */
static bool answers_request(const struct request_rule *rule, const struct connection *connection)
{
    struct inspection only = {.allowed = {.items = (struct request_rule *)rule, .count = 1}};
    return !rule->path ||
           (connection->asks_about_request &&
            request_decide(&only, &connection->host, connection->port, connection->request).rule);
}

static struct connection *oldest_ask(struct bridge *bridge, const struct request_rule *answer)
{
    struct connection *oldest = NULL;
    struct domain_rule rule = {.pattern = answer->pattern};
    struct rules only = {0};
    rules_add(&only, VERDICT_ALLOW, &rule);
    LIST_FOR_EACH (struct connection, connection, &bridge->connections)
        if (!oldest && connection->state == STATE_ASK &&
            rule_matching(&only.allowed, &connection->host, connection->port) &&
            answers_request(answer, connection))
            oldest = connection;
    rules_close(&only);
    return oldest;
}

/* Connections to one host and port share an ask, so those that still wait need a new one. */
void connections_answer_once(struct bridge *bridge, enum network_verdict verdict,
                             const struct request_rule *rule)
{
    struct connection *connection = oldest_ask(bridge, rule);
    if (!connection)
        return;
    const struct connection *twin = ask_twin(connection);
    if (connection->asks_about_request)
        connection->is_request_allowed_once = verdict == VERDICT_ALLOW;
    else
        connection->is_allowed_once = verdict == VERDICT_ALLOW;
    if (verdict == VERDICT_ALLOW)
        advance(connection, STATE_DECIDE);
    else
        advance(connection, reply_denied(connection, "this connection was denied", false));
    if (twin)
        report_verdict(twin, VERDICT_ASK);
}

void connections_drain(struct bridge *bridge, bool is_out_of_time)
{
    LIST_FOR_EACH (struct connection, connection, &bridge->connections)
        advance(connection, drain_check(connection, is_out_of_time));
}
