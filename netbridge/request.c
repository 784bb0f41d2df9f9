/* STATE_REQUEST: reads what a client of the proxy asks for. Its first byte tells the protocol. */
#include "netbridge/internal.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

static ssize_t opening_length(const char *bytes, size_t length, size_t checked)
{
    if (bytes[0] == SOCKS_VERSION_4)
        return socks4_parse_request(&(struct socks_request){0}, (const uint8_t *)bytes, length);
    if (bytes[0] == SOCKS_VERSION_5)
        return socks5_parse_greeting(&(bool){false}, (const uint8_t *)bytes, length);
    return http_head_length(bytes, length, checked);
}

static ssize_t socks5_length(const char *bytes, size_t length, size_t checked)
{
    (void)checked;
    return socks5_parse_request(&(struct socks_request){0}, (const uint8_t *)bytes, length);
}

/* The bytes become the connection's host name only so that the report can show them. */
static enum connection_state deny_malformed(struct connection *connection, struct span host,
                                            uint16_t port)
{
    connection->host = (struct host){0};
    connection->port = port;
    for (size_t i = 0; i < MIN(host.length, sizeof connection->host.name - 1); i++)
        connection->host.name[i] = (char)(host.bytes[i] ? host.bytes[i] : '?');
    return reply_denied(connection, reason_malformed, false);
}

/* The last request's server is kept only if it is still the right one and has sent nothing. */
static enum connection_state set_target(struct connection *connection, const struct host *host,
                                        uint16_t port)
{
    struct relay *relay = &connection->relay;
    struct exchange *exchange = &connection->exchange;
    host = stub_real_host(connection->bridge->stub, host);
    bool is_same = port == connection->port && strcmp(host->name, connection->host.name) == 0;
    exchange->reuses_server =
        is_same && relay->server.fd >= 0 && connection->protocol == PROTOCOL_HTTP &&
        !exchange->request.head.upgrades && socket_peek(relay->server.fd) < 0 && errno == EAGAIN;
    if (!exchange->reuses_server)
        reactor_close(relay->reactor, &relay->server);
    connection->is_allowed_once &= is_same;
    connection->host = *host;
    connection->port = port;
    return STATE_TARGET;
}

static enum connection_state take_socks_request(struct connection *connection)
{
    const uint8_t *bytes = (const uint8_t *)connection->from_client.bytes;
    struct socks_request request = {0};
    struct host literal;
    struct host host;
    if (connection->protocol == PROTOCOL_SOCKS4)
        socks4_parse_request(&request, bytes, connection->from_client.length);
    else
        socks5_parse_request(&request, bytes, connection->from_client.length);
    if (!request.is_connect)
        return reply_socks_unsupported(connection);
    if (!request.name.bytes) {
        host_from_address(&literal, &request.address);
        request.name = (struct span){literal.name, strlen(literal.name)};
    }
    if (!request.port || !host_parse(&host, request.name.bytes, request.name.length))
        return deny_malformed(connection, request.name, request.port);
    return set_target(connection, &host, request.port);
}

static enum connection_state take_socks5_greeting(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    bool needs_no_password = false;
    socks5_parse_greeting(&needs_no_password, (const uint8_t *)connection->from_client.bytes,
                          connection->from_client.length);
    const uint8_t method[] = {SOCKS_VERSION_5,
                              needs_no_password ? SOCKS_NO_PASSWORD : SOCKS_NO_METHOD};
    text_cut(&connection->from_client, 0);
    connection->protocol = PROTOCOL_SOCKS5;
    if (socket_send_all(relay->client.fd, method, sizeof method) < 0 || !needs_no_password)
        return STATE_LINGER;
    relay_wait(relay, EPOLLIN, 0);
    return STATE_SAME;
}

static enum connection_state take_http_request(struct connection *connection)
{
    struct http_request *request = &connection->exchange.request;
    const char *mistake =
        http_parse_request(request, connection->from_client.bytes, connection->from_client.length);
    if (mistake)
        return reply_http_error(connection, HTTP_BAD_REQUEST, mistake);
    connection->protocol = http_method_is(request, "CONNECT") ? PROTOCOL_CONNECT : PROTOCOL_HTTP;
    connection->exchange.is_head = http_method_is(request, "HEAD");
    struct host host;
    uint16_t port;
    if (!host_parse_with_port(&host, &port, request->authority.bytes, request->authority.length) ||
        (!port && connection->protocol == PROTOCOL_CONNECT))
        return deny_malformed(connection, request->authority, 0);
    return set_target(connection, &host, port ? port : HTTP_PORT);
}

static bool is_socks(const struct connection *connection)
{
    const struct text *message = &connection->from_client;
    return connection->protocol == PROTOCOL_SOCKS5 ||
           (connection->protocol == PROTOCOL_NONE && message->length &&
            (message->bytes[0] == SOCKS_VERSION_4 || message->bytes[0] == SOCKS_VERSION_5));
}

static enum connection_state take_message(struct connection *connection)
{
    if (!is_socks(connection))
        return take_http_request(connection);
    if (connection->protocol == PROTOCOL_SOCKS5)
        return take_socks_request(connection);
    if (connection->from_client.bytes[0] == SOCKS_VERSION_5)
        return take_socks5_greeting(connection);
    connection->protocol = PROTOCOL_SOCKS4;
    return take_socks_request(connection);
}

static message_length *measure_for(enum protocol protocol)
{
    if (protocol == PROTOCOL_NONE)
        return opening_length;
    return protocol == PROTOCOL_SOCKS5 ? socks5_length : http_head_length;
}

enum connection_state request_ready(struct connection *connection, struct relay_events events)
{
    struct relay *relay = &connection->relay;
    enum reading reading = READ_PART;
    if (events.server) /* A kept-alive server has nothing to answer, so it is closing. */
        reactor_close(relay->reactor, &relay->server);
    if (events.client)
        reading = read_message(relay->client.fd, &connection->from_client,
                               measure_for(connection->protocol));
    if (reading == READ_WHOLE)
        return take_message(connection);
    if (reading == READ_PART) {
        relay_wait(relay, EPOLLIN, relay->server.fd < 0 ? 0 : EPOLLIN);
        return STATE_SAME;
    }
    if (reading == READ_ENDED || is_socks(connection))
        return STATE_CLOSED;
    if (reading == READ_TOO_LONG)
        return reply_http_error(connection, HTTP_HEAD_TOO_LONG, "its head is longer than 64 KiB");
    return reply_http_error(connection, HTTP_BAD_REQUEST, "not HTTP with lines that end in CRLF");
}

/* A new client has often sent its request already. A pipelined request waits for its turn. */
enum connection_state request_enter(struct connection *connection)
{
    bool is_new = connection->protocol == PROTOCOL_NONE;
    connection->exchange = (struct exchange){0};
    free(connection->request);
    connection->request = NULL;
    return request_ready(connection, (struct relay_events){.client = is_new ? EPOLLIN : 0});
}

enum connection_state request_expired(struct connection *connection)
{
    if (!connection->from_client.length || is_socks(connection))
        return STATE_CLOSED;
    return reply_http_error(connection, "408 Request Timeout",
                            "its head took more than 30 seconds");
}
