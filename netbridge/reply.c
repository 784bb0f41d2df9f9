/* What the bridge itself says: reports to nsbox, and answers to a client in its own protocol. */
#include "netbridge/internal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static void send_report(const struct bridge *bridge, enum bridge_message type,
                        const struct network_event *event)
{
    struct bridge_report report = {.port = event->port, .can_be_allowed = event->can_be_allowed};
    snprintf(report.host, sizeof report.host, "%s", event->host);
    int used =
        snprintf(report.reason, sizeof report.reason, "%s%c%s", event->reason ? event->reason : "",
                 '\0', event->request ? event->request : "");
    size_t length =
        offsetof(struct bridge_report, reason) + MIN((size_t)used, sizeof report.reason);
    if (message_send_payload(bridge->control.fd, (int)type, (int)event->verdict, &report, length) <
        0)
        _exit(EXIT_SETUP);
}

void bridge_report(const struct bridge *bridge, const struct network_event *event)
{
    if (bridge->reports)
        send_report(bridge, BRIDGE_EVENT, event);
}

static void report_connection(const struct connection *connection, struct network_event event)
{
    event.host = connection->host.name;
    event.port = connection->port;
    event.request = connection->request ? connection->request->line : NULL;
    bridge_report(connection->bridge, &event);
}

void report_verdict(const struct connection *connection, enum network_verdict verdict)
{
    report_connection(connection, (struct network_event){.verdict = verdict});
}

void report_refusal(const struct connection *connection, const char *reason, bool can_be_allowed)
{
    report_connection(connection, (struct network_event){.verdict = VERDICT_DENY,
                                                         .reason = reason,
                                                         .can_be_allowed = can_be_allowed});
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

enum connection_state reply_inspected(struct connection *connection, enum tls_message type,
                                      const char *reason)
{
    const struct relay *relay = &connection->relay;
    int result = reason
                     ? message_send_payload(relay->client.fd, (int)type, 0, reason, strlen(reason))
                     : message_send_fd(relay->client.fd, (int)type, 0, relay->server.fd);
    return result < 0 ? STATE_CLOSED : STATE_INSPECTED;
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
    report_refusal(connection, reason, can_be_allowed);
    connection->drain.is_owed = false;
    if (connection->protocol == PROTOCOL_INSPECTED)
        return reply_inspected(connection, TLS_DENIED, reason);
    if (connection->protocol == PROTOCOL_NONE && connection->port != HTTP_PORT)
        return STATE_ABORTED;
    if (!speaks_socks(connection))
        return reply_http_error(connection, HTTP_FORBIDDEN, reason);
    queue_socks(connection, SOCKS_NOT_ALLOWED);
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
    if (connection->protocol == PROTOCOL_INSPECTED)
        return reply_inspected(connection, TLS_UNREACHABLE, reason);
    if (!speaks_socks(connection))
        return reply_http_error(connection, HTTP_BAD_GATEWAY, reason);
    queue_socks(connection, socks_reply_for(error));
    return STATE_LINGER;
}

enum connection_state reply_http_error(struct connection *connection, const char *status,
                                       const char *reason)
{
    http_write_refusal(&connection->relay.down.head, status, reason, connection->exchange.is_head);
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
