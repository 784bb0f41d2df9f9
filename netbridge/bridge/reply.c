#include "netbridge/bridge/reply.h"

#include <errno.h>

#include "netbridge/io/socket.h"
#include "netbridge/wire/wire.h"

static void linger(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    char dropped[16 * 1024];
    bool was_sending = flow_is_active(&relay->down);
    relay_move(relay, client_events, server_events);
    if (flow_is_active(&relay->down)) {
        relay_wait(relay, 0, 0);
        return;
    }
    if (was_sending)
        (void)shutdown(relay->client.fd, SHUT_WR);
    ssize_t length = recv(relay->client.fd, dropped, sizeof dropped, MSG_TRUNC);
    if (length > 0 || (length < 0 && errno == EAGAIN))
        relay_wait(relay, EPOLLIN, 0);
    else
        relay_close(relay);
}

static void lingered_enough(struct timer *timer)
{
    relay_close(&CONTAINER_OF(timer, struct connection, timer)->relay);
}

void reply_and_close(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    flow_clear(&relay->up, relay->pipes);
    reactor_close(relay->reactor, &relay->server);
    flow_start(&relay->down, (struct body){0});
    if (!flow_is_active(&relay->down))
        (void)shutdown(relay->client.fd, SHUT_WR);
    timer_start(relay->reactor, &connection->timer, DELAY_LINGER, lingered_enough);
    relay->ready = linger;
    linger(relay, EPOLLOUT, 0);
}

static bool speaks_socks(const struct connection *connection)
{
    return connection->protocol == PROTOCOL_SOCKS4 || connection->protocol == PROTOCOL_SOCKS5;
}

/* The address in the reply is 0.0.0.0, port 0: the client has no use for the host's. */
static void queue_socks(struct connection *connection, enum socks_reply reply)
{
    const uint8_t version_4[8] = {0, reply == SOCKS_CONNECTED ? SOCKS4_GRANTED : SOCKS4_REJECTED};
    const uint8_t version_5[10] = {SOCKS_VERSION_5, (uint8_t)reply, 0, 1};
    if (connection->protocol == PROTOCOL_SOCKS4)
        text_add_bytes(&connection->relay.down.head, version_4, sizeof version_4);
    else
        text_add_bytes(&connection->relay.down.head, version_5, sizeof version_5);
}

static void queue_http(struct connection *connection, const char *status, const char *fields,
                       const char *summary, const char *reason)
{
    struct text body = {0};
    text_printf(&body, "%s: ", summary);
    text_add_escaped(&body, reason, "");
    text_add(&body, "\n");
    text_printf(&connection->relay.down.head,
                "HTTP/1.1 %s\r\n%sContent-Type: text/plain; charset=utf-8\r\n"
                "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                status, fields, body.length, connection->exchange.is_head ? "" : body.bytes);
    text_free(&body);
}

void reply_connected(struct connection *connection)
{
    if (speaks_socks(connection))
        queue_socks(connection, SOCKS_CONNECTED);
    else if (connection->protocol == PROTOCOL_CONNECT)
        text_add(&connection->relay.down.head, "HTTP/1.1 200 Connection established\r\n\r\n");
}

void reply_denied(struct connection *connection, const char *reason)
{
    if (connection->protocol == PROTOCOL_NONE && connection->port != HTTP_PORT) {
        relay_abort(&connection->relay);
        return;
    }
    if (speaks_socks(connection))
        queue_socks(connection, SOCKS_NOT_ALLOWED);
    else
        queue_http(connection, "403 Forbidden", "X-Proxy-Error: blocked-by-allowlist\r\n",
                   "Connection blocked by network allowlist", reason);
    reply_and_close(connection);
}

static enum socks_reply socks_reply_for(int error)
{
    if (error == ECONNREFUSED)
        return SOCKS_REFUSED;
    if (error == ENETUNREACH)
        return SOCKS_NO_NETWORK;
    return error == EHOSTUNREACH || error == ETIMEDOUT ? SOCKS_NO_HOST : SOCKS_FAILED;
}

void reply_unreachable(struct connection *connection, int error, const char *reason)
{
    if (connection->protocol == PROTOCOL_NONE) {
        relay_abort(&connection->relay);
        return;
    }
    if (speaks_socks(connection))
        queue_socks(connection, socks_reply_for(error));
    else
        queue_http(connection, "502 Bad Gateway", "", "nsbox cannot reach the host", reason);
    reply_and_close(connection);
}

void reply_http_error(struct connection *connection, const char *status, const char *reason)
{
    queue_http(connection, status, "", "nsbox cannot pass the request on", reason);
    reply_and_close(connection);
}

void reply_socks_unsupported(struct connection *connection)
{
    queue_socks(connection, SOCKS_UNSUPPORTED);
    reply_and_close(connection);
}
