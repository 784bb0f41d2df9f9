#include "netbridge/bridge/proxy.h"

#include <errno.h>
#include <string.h>

#include "netbridge/bridge/reply.h"
#include "netbridge/bridge/stub.h"
#include "netbridge/io/message.h"
#include "netbridge/io/socket.h"
#include "netbridge/wire/wire.h"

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

/* A client that looks a name up itself asks for its stand-in address. */
static const struct host *meant_host(const struct connection *connection, const struct host *host)
{
    const struct host *name =
        host->is_address ? stub_name_at(connection->bridge->stub, &host->address) : NULL;
    return name ? name : host;
}

static void take_socks_request(struct connection *connection)
{
    const uint8_t *bytes = (const uint8_t *)connection->from_client.bytes;
    struct socks_request request = {0};
    struct host host;
    if (connection->protocol == PROTOCOL_SOCKS4)
        socks4_parse_request(&request, bytes, connection->from_client.length);
    else
        socks5_parse_request(&request, bytes, connection->from_client.length);
    if (!request.name.bytes) {
        host_from_address(&host, &request.address);
        request.name = (struct span){host.name, strlen(host.name)};
    }
    struct host parsed;
    if (!request.is_connect)
        reply_socks_unsupported(connection);
    else if (!request.port || !host_parse(&parsed, request.name.bytes, request.name.length))
        connection_deny_malformed(connection, request.name, request.port);
    else
        connection_request(connection, meant_host(connection, &parsed), request.port);
}

static void take_socks5_greeting(struct connection *connection)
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
        reply_and_close(connection);
    else
        relay_wait(relay, EPOLLIN, 0);
}

/* The server of the last request serves this one too if it is the same, and has said nothing. */
static bool can_reuse_server(const struct connection *connection, const struct host *host,
                             uint16_t port)
{
    char byte;
    return connection->relay.server.fd >= 0 && connection->protocol == PROTOCOL_HTTP &&
           !connection->exchange.request.head.upgrades && port == connection->port &&
           strcmp(host->name, connection->host.name) == 0 &&
           recv(connection->relay.server.fd, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

static void take_http_request(struct connection *connection)
{
    struct http_request *request = &connection->exchange.request;
    const char *mistake =
        http_parse_request(request, connection->from_client.bytes, connection->from_client.length);
    if (mistake) {
        reply_http_error(connection, "400 Bad Request", mistake);
        return;
    }
    connection->protocol = http_method_is(request, "CONNECT") ? PROTOCOL_CONNECT : PROTOCOL_HTTP;
    connection->exchange.is_head = http_method_is(request, "HEAD");
    struct host host;
    uint16_t port;
    if (!host_parse_with_port(&host, &port, request->authority.bytes, request->authority.length) ||
        (!port && connection->protocol == PROTOCOL_CONNECT)) {
        connection_deny_malformed(connection, request->authority, 0);
        return;
    }
    const struct host *meant = meant_host(connection, &host);
    port = port ? port : HTTP_PORT;
    connection->exchange.reuses_server = can_reuse_server(connection, meant, port);
    if (!connection->exchange.reuses_server)
        reactor_close(connection->relay.reactor, &connection->relay.server);
    connection_request(connection, meant, port);
}

static bool is_socks(const struct connection *connection)
{
    const struct text *message = &connection->from_client;
    return connection->protocol == PROTOCOL_SOCKS5 ||
           (connection->protocol == PROTOCOL_NONE && message->length &&
            (message->bytes[0] == SOCKS_VERSION_4 || message->bytes[0] == SOCKS_VERSION_5));
}

static void take_message(struct connection *connection)
{
    if (!is_socks(connection)) {
        take_http_request(connection);
    } else if (connection->protocol == PROTOCOL_SOCKS5) {
        take_socks_request(connection);
    } else if (connection->from_client.bytes[0] == SOCKS_VERSION_5) {
        take_socks5_greeting(connection);
    } else {
        connection->protocol = PROTOCOL_SOCKS4;
        take_socks_request(connection);
    }
}

static message_length *measure_for(enum protocol protocol)
{
    if (protocol == PROTOCOL_NONE)
        return opening_length;
    return protocol == PROTOCOL_SOCKS5 ? socks5_length : http_head_length;
}

static void client_speaks(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    struct connection *connection = connection_of(relay);
    enum reading reading = READ_PART;
    if (server_events) /* it has nothing to answer, so it is closing */
        reactor_close(relay->reactor, &relay->server);
    if (client_events)
        reading = read_message(relay->client.fd, &connection->from_client,
                               measure_for(connection->protocol));
    if (reading == READ_WHOLE)
        take_message(connection);
    else if (reading == READ_PART)
        relay_wait(relay, EPOLLIN, relay->server.fd < 0 ? 0 : EPOLLIN);
    else if (reading == READ_ENDED || is_socks(connection))
        relay_close(relay);
    else if (reading == READ_TOO_LONG)
        reply_http_error(connection, "431 Request Header Fields Too Large",
                         "its head is longer than 64 KiB");
    else
        reply_http_error(connection, "400 Bad Request", "not HTTP with lines that end in CRLF");
}

static void client_is_slow(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    if (!connection->from_client.length || is_socks(connection))
        relay_close(&connection->relay);
    else
        reply_http_error(connection, "408 Request Timeout", "its head took more than 30 seconds");
}

void proxy_await_request(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    connection->exchange = (struct exchange){0};
    timer_start(relay->reactor, &connection->timer, DELAY_PEER, client_is_slow);
    relay->ready = client_speaks;
    /* A new client has often spoken already. A pipelined request waits its turn in the loop. */
    client_speaks(relay, connection->protocol == PROTOCOL_NONE ? EPOLLIN : 0, 0);
}
