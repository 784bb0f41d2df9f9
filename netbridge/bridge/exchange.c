#include "netbridge/bridge/exchange.h"

#include <errno.h>

#include "netbridge/bridge/proxy.h"
#include "netbridge/bridge/reply.h"
#include "netbridge/io/message.h"
#include "netbridge/io/socket.h"

enum { STATUS_SWITCHING = 101, STATUS_PROXY_PASSWORD = 407 };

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

/* NULL if the response may go to the client. */
static const char *objection_to(const struct connection *connection, unsigned status)
{
    bool can_switch =
        connection->exchange.request.head.upgrades && connection->relay.up.state == FLOW_IDLE;
    if (status == STATUS_SWITCHING && !can_switch)
        return "an upgrade out of place";
    /* The client would take it for nsbox's own, and the page may quote the password it got. */
    if (status == STATUS_PROXY_PASSWORD && connection->server_is_proxy)
        return "the parent proxy answered 407";
    return NULL;
}

/* Returns false if the exchange is over. */
static bool take_response(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    struct exchange *exchange = &connection->exchange;
    struct http_response response;
    const char *mistake = http_read_response(&response, &connection->from_server);
    if (mistake || (mistake = objection_to(connection, response.status))) {
        reply_unreachable(connection, EPROTO, mistake);
        return false;
    }
    queue_response(connection);
    if (response.status == STATUS_SWITCHING) {
        relay_tunnel(relay);
        return false;
    }
    exchange->is_answered = response.status >= 200;
    exchange->is_last_of_client |= exchange->is_answered && response.head.closes;
    relay->down.mends_line_ends = true;
    flow_start(&relay->down, exchange->is_head ? (struct body){0} : response.head.body);
    relay_move(relay, EPOLLOUT, 0);
    return true;
}

/* Returns false if the exchange is over. */
static bool read_response(struct connection *connection)
{
    enum reading reading =
        read_message(connection->relay.server.fd, &connection->from_server, http_response_length);
    if (reading == READ_PART || reading == READ_WHOLE)
        return reading == READ_PART || take_response(connection);
    /* A server may close a kept connection just as a request comes. Clients know to try again. */
    if (connection->exchange.reuses_server && !connection->from_server.length)
        reply_and_close(connection);
    else
        reply_unreachable(connection, EPROTO, "it gave no valid response");
    return false;
}

/* The server of a long poll must learn that its client has left. */
static void pass_half_close(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    char byte;
    exchange->client_has_closed = exchange->is_last_of_server = true;
    /* What follows a request to upgrade is for this server still. */
    if (!exchange->request.head.upgrades ||
        recv(connection->relay.client.fd, &byte, 1, MSG_PEEK) <= 0)
        (void)shutdown(connection->relay.server.fd, SHUT_WR);
}

static void end_exchange(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    if (connection->exchange.is_last_of_client || relay->up.state != FLOW_IDLE ||
        relay->down.state != FLOW_IDLE) {
        reply_and_close(connection);
        return;
    }
    if (connection->exchange.is_last_of_server)
        reactor_close(relay->reactor, &relay->server);
    proxy_await_request(connection);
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

static void exchange_ready(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    struct connection *connection = connection_of(relay);
    if (client_events & relay_desertion_events(relay)) {
        relay_close(relay);
        return;
    }
    if (awaits_half_close(connection) && client_events & EPOLLRDHUP)
        pass_half_close(connection);
    relay_move(relay, client_events, server_events);
    if (awaits_head(connection) && server_events & ~(uint32_t)EPOLLOUT &&
        !read_response(connection))
        return;
    if (relay->up.state == FLOW_MALFORMED && awaits_head(connection))
        reply_http_error(connection, "400 Bad Request", "malformed chunk");
    else if (has_broken(relay))
        relay_abort(relay);
    else if (is_over(connection))
        end_exchange(connection);
    else
        relay_wait(relay,
                   awaits_half_close(connection) ? EPOLLRDHUP : relay_desertion_events(relay),
                   awaits_head(connection) ? EPOLLIN : 0);
}

void exchange_start(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    struct exchange *exchange = &connection->exchange;
    const struct http_request *request = &exchange->request;
    struct http_hop hop = {.is_proxy = connection->server_is_proxy};
    if (hop.is_proxy) {
        hop.credentials = connection->parent->credentials;
        /* However the parent frames a body, it must not find a request in it. */
        hop.closes = request->head.body.state != BODY_COMPLETE;
    }
    if (hop.credentials && http_method_resembles(request, "TRACE")) {
        reply_http_error(connection, "501 Not Implemented",
                         "TRACE could echo the parent's password");
        return;
    }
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
    relay->ready = exchange_ready;
    exchange_ready(relay, 0, EPOLLOUT);
}
