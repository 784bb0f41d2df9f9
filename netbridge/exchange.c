/*
 * STATE_EXCHANGE: forwards one plain HTTP request and its response. Nothing after the request's
 * body is read until the response is over, so the next request, pipelined or not, is decided like
 * the first and cannot be smuggled past the rules (RFC 9112, section 11.2).
 */
#include "netbridge/internal.h"

#include <errno.h>

enum { STATUS_PROXY_PASSWORD = 407 };

static bool awaits_head(const struct connection *connection)
{
    return !connection->exchange.is_answered && connection->relay.down.state == FLOW_IDLE;
}

static bool awaits_half_close(const struct connection *connection)
{
    return !connection->exchange.client_has_closed && connection->relay.up.state == FLOW_IDLE;
}

static void queue_response(struct connection *connection)
{
    connection->relay.down.head = connection->from_server;
    connection->from_server = (struct text){0};
}

/* Returns NULL if the response may go to the client. */
static const char *objection_to(const struct connection *connection, unsigned status)
{
    bool can_switch =
        connection->exchange.request.head.upgrades && connection->relay.up.state == FLOW_IDLE;
    if (status == HTTP_SWITCHING && !can_switch)
        return "an upgrade out of place";
    /* The client would take it for nsbox's own, and the page may quote the password it got. */
    if (status == STATUS_PROXY_PASSWORD && connection->server_is_proxy)
        return "the parent proxy answered 407";
    return NULL;
}

static enum connection_state take_response(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    struct exchange *exchange = &connection->exchange;
    struct http_response response;
    const char *mistake = http_read_response(&response, &connection->from_server);
    if (!mistake)
        mistake = objection_to(connection, response.status);
    if (mistake)
        return reply_unreachable(connection, EPROTO, mistake);
    queue_response(connection);
    if (response.status == HTTP_SWITCHING)
        return STATE_TUNNEL;
    exchange->is_answered = response.status >= 200;
    exchange->is_last_of_client |= exchange->is_answered && response.head.closes;
    relay->down.fixes_line_ends = true;
    flow_start(&relay->down, exchange->is_head ? (struct body){0} : response.head.body);
    relay_move(relay, (struct relay_events){.client = EPOLLOUT});
    return STATE_SAME;
}

static enum connection_state read_response(struct connection *connection)
{
    enum reading reading =
        read_message(connection->relay.server.fd, &connection->from_server, http_response_length);
    if (reading == READ_PART || reading == READ_WHOLE)
        return reading == READ_PART ? STATE_SAME : take_response(connection);
    /* A server may close a kept connection just as a request comes. Clients know to try again. */
    if (connection->exchange.reuses_server && !connection->from_server.length)
        return STATE_LINGER;
    return reply_unreachable(connection, EPROTO, "it gave no valid response");
}

/* The server of a long poll must learn that its client has left. */
static void pass_half_close(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    exchange->client_has_closed = exchange->is_last_of_server = true;
    /* What follows a request to upgrade is for this server still. */
    if (!exchange->request.head.upgrades || socket_peek(connection->relay.client.fd) <= 0)
        (void)shutdown(connection->relay.server.fd, SHUT_WR);
}

static enum connection_state end_exchange(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    if (connection->exchange.is_last_of_client || relay->up.state != FLOW_IDLE ||
        relay->down.state != FLOW_IDLE)
        return STATE_LINGER;
    if (connection->exchange.is_last_of_server)
        reactor_close(relay->reactor, &relay->server);
    return STATE_REQUEST;
}

static bool has_broken(const struct relay *relay)
{
    enum flow_state down = relay->down.state;
    return relay->up.state == FLOW_FAILED || relay->up.state == FLOW_MALFORMED ||
           (!flow_is_active(&relay->down) && down != FLOW_IDLE && down != FLOW_ENDED);
}

static bool is_over(const struct connection *connection)
{
    const struct relay *relay = &connection->relay;
    /* A parent that has answered early might take the rest of the body for a request. */
    return connection->exchange.is_answered && !flow_is_active(&relay->down) &&
           (!flow_is_active(&relay->up) || connection->server_is_proxy);
}

enum connection_state exchange_ready(struct connection *connection, struct relay_events events)
{
    struct relay *relay = &connection->relay;
    if (events.client & relay_hangup_events(relay))
        return STATE_CLOSED;
    if (awaits_half_close(connection) && events.client & EPOLLRDHUP)
        pass_half_close(connection);
    relay_move(relay, events);
    if (awaits_head(connection) && events.server & ~(uint32_t)EPOLLOUT) {
        enum connection_state next = read_response(connection);
        if (next != STATE_SAME)
            return next;
    }
    if (relay->up.state == FLOW_MALFORMED && awaits_head(connection))
        return reply_http_error(connection, HTTP_BAD_REQUEST, "malformed chunk");
    if (has_broken(relay))
        return STATE_ABORTED;
    if (is_over(connection))
        return end_exchange(connection);
    relay_wait(relay, awaits_half_close(connection) ? EPOLLRDHUP : relay_hangup_events(relay),
               awaits_head(connection) ? EPOLLIN : 0);
    return STATE_SAME;
}

enum connection_state exchange_enter(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    struct exchange *exchange = &connection->exchange;
    const struct http_request *request = &exchange->request;
    struct http_hop hop = {.is_proxy = connection->server_is_proxy,
                           .closes = exchange->is_last_of_server};
    if (hop.is_proxy) {
        hop.credentials = connection->parent->credentials;
        /* However the parent frames a body, it must not find a request in it. */
        hop.closes |= request->head.body.state != BODY_COMPLETE;
    }
    if (hop.credentials && http_method_resembles(request, "TRACE"))
        return reply_http_error(connection, "501 Not Implemented",
                                "TRACE could echo the parent's password");
    struct text authority = {0};
    text_add_authority(&authority, &connection->host,
                       connection->port == HTTP_PORT ? 0 : connection->port);
    hop.authority = authority.bytes;
    http_write_request(&relay->up.head, request, &hop);
    text_free(&authority);
    text_free(&connection->from_client);
    exchange->is_last_of_client = request->head.closes;
    exchange->is_last_of_server = hop.closes || request->head.upgrades;
    flow_start(&relay->up, request->head.body);
    return exchange_ready(connection, (struct relay_events){.server = EPOLLOUT});
}
