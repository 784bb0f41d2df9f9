/* What the bridge itself says: reports to nsbox, and answers to a client in the client's protocol.
 */
#include "netbridge/internal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void send_report(const struct bridge *bridge, enum bridge_message type,
                        const struct network_event *event)
{
    struct bridge_report report = {.port = event->port, .can_be_allowed = event->can_be_allowed};
    snprintf(report.host, sizeof report.host, "%s", event->host);
    snprintf(report.reason, sizeof report.reason, "%s", event->reason ? event->reason : "");
    size_t length = offsetof(struct bridge_report, reason) + strlen(report.reason);
    if (message_send_payload(bridge->control.fd, (int)type, (int)event->verdict, &report, length) <
        0)
        _exit(EXIT_SETUP);
}

void bridge_report(const struct bridge *bridge, const struct network_event *event)
{
    if (bridge->reports)
        send_report(bridge, BRIDGE_EVENT, event);
}

void report_verdict(const struct connection *connection, enum network_verdict verdict)
{
    struct network_event event = {
        .verdict = verdict, .host = connection->host.name, .port = connection->port};
    bridge_report(connection->bridge, &event);
}

void report_cut(struct connection *connection, const char *reason)
{
    if (!connection->drain.is_owed)
        return;
    struct text place = {0};
    text_add_authority(&place, &connection->host, connection->port);
    send_report(connection->bridge, BRIDGE_UPLOAD_CUT,
                &(struct network_event){.host = place.bytes, .reason = reason});
    text_free(&place);
    connection->drain.is_owed = false;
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

enum connection_state reply_denied(struct connection *connection, const char *reason,
                                   bool can_be_allowed)
{
    struct network_event event = {VERDICT_DENY, connection->host.name, connection->port, reason,
                                  can_be_allowed};
    bridge_report(connection->bridge, &event);
    connection->drain.is_owed = false;
    if (connection->protocol == PROTOCOL_NONE && connection->port != HTTP_PORT)
        return STATE_ABORTED;
    if (speaks_socks(connection))
        queue_socks(connection, SOCKS_NOT_ALLOWED);
    else
        queue_http(connection, "403 Forbidden", "X-Proxy-Error: blocked-by-allowlist\r\n",
                   "Connection blocked by network allowlist", reason);
    return STATE_LINGER;
}

static enum socks_reply socks_reply_for(int error)
{
    if (error == ECONNREFUSED)
        return SOCKS_REFUSED;
    if (error == ENETUNREACH)
        return SOCKS_NO_NETWORK;
    return error == EHOSTUNREACH || error == ETIMEDOUT ? SOCKS_NO_HOST : SOCKS_FAILED;
}

enum connection_state reply_unreachable(struct connection *connection, int error,
                                        const char *reason)
{
    if (connection->protocol == PROTOCOL_NONE)
        return STATE_ABORTED;
    if (speaks_socks(connection))
        queue_socks(connection, socks_reply_for(error));
    else
        queue_http(connection, "502 Bad Gateway", "", "nsbox cannot reach the host", reason);
    return STATE_LINGER;
}

enum connection_state reply_http_error(struct connection *connection, const char *status,
                                       const char *reason)
{
    queue_http(connection, status, "", "nsbox cannot pass the request on", reason);
    return STATE_LINGER;
}

enum connection_state reply_socks_unsupported(struct connection *connection)
{
    queue_socks(connection, SOCKS_UNSUPPORTED);
    return STATE_LINGER;
}

/*
 * Closing a socket that has unread input sends a reset, which can overtake the answer. So the
 * bridge half-closes, and drops what the client sends until that closes too (RFC 9112,
 * section 9.6).
 */
enum connection_state linger_ready(struct connection *connection, struct relay_events events)
{
    struct relay *relay = &connection->relay;
    char dropped[16 * 1024];
    bool was_sending = flow_is_active(&relay->down);
    relay_move(relay, events);
    if (flow_is_active(&relay->down)) {
        relay_wait(relay, 0, 0);
        return STATE_SAME;
    }
    if (was_sending)
        (void)shutdown(relay->client.fd, SHUT_WR);
    ssize_t length = recv(relay->client.fd, dropped, sizeof dropped, MSG_TRUNC);
    if (length == 0 || (length < 0 && errno != EAGAIN))
        return STATE_CLOSED;
    relay_wait(relay, EPOLLIN, 0);
    return STATE_SAME;
}

enum connection_state linger_enter(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    dial_close(&connection->dial);
    flow_clear(&relay->up, relay->pipes);
    reactor_close(relay->reactor, &relay->server);
    flow_start(&relay->down, (struct body){0});
    if (!flow_is_active(&relay->down))
        (void)shutdown(relay->client.fd, SHUT_WR);
    return linger_ready(connection, (struct relay_events){.client = EPOLLOUT});
}
