/*
 * The states that ask a parent proxy for a tunnel: with CONNECT (RFC 9110, section 9.3.6), or with
 * SOCKS5's greeting, password and request (RFC 1928 and RFC 1929).
 */
#include "netbridge/internal.h"

#include <errno.h>
#include <string.h>

static const char no_valid_answer[] = "the parent proxy gave no valid answer";

/* A socks5:// parent is asked for each address of the host in turn, on a new connection. */
static enum connection_state parent_failed(struct connection *connection, int error,
                                           const char *reason)
{
    struct address_list *addresses = connection->addresses;
    if (connection->state != STATE_PARENT_REQUEST || !addresses || addresses->count < 2)
        return reply_unreachable(connection, error, reason);
    addresses->count--;
    memmove(addresses->items, addresses->items + 1, addresses->count * sizeof *addresses->items);
    reactor_close(connection->relay.reactor, &connection->relay.server);
    return STATE_DIAL_PARENT;
}

static void write_message(struct text *message, const struct connection *connection)
{
    const struct parent_proxy *parent = connection->parent;
    struct host host = connection->host;
    if (connection->addresses)
        host_from_address(&host, &connection->addresses->items[0]);
    if (connection->state == STATE_PARENT_GREETING) {
        socks5_write_greeting(message, parent->credentials);
    } else if (connection->state == STATE_PARENT_PASSWORD) {
        socks5_write_password(message, parent->credentials, parent->user_length);
    } else if (connection->state == STATE_PARENT_REQUEST) {
        socks5_write_request(message, &host, connection->port);
    } else {
        struct text authority = {0};
        text_add_authority(&authority, &host, connection->port);
        http_write_connect(message, authority.bytes, parent->credentials);
        text_free(&authority);
    }
}

enum connection_state parent_enter(struct connection *connection)
{
    struct text message = {0};
    write_message(&message, connection);
    /* A failure shows when the answer is read. */
    (void)socket_send_all(connection->relay.server.fd, message.bytes, message.length);
    text_free(&message);
    text_free(&connection->from_server);
    relay_wait(&connection->relay, 0, EPOLLIN);
    return STATE_SAME;
}

static enum connection_state take_connect_answer(struct connection *connection)
{
    struct http_response response;
    struct error cause;
    if (http_read_response(&response, &connection->from_server))
        return parent_failed(connection, EPROTO, no_valid_answer);
    if (response.status / 100 == 2)
        return STATE_ESTABLISHED;
    fail(&cause, "the parent proxy answered %u", response.status);
    return parent_failed(connection, EPROTO, cause.text);
}

static enum connection_state take_greeting_answer(struct connection *connection)
{
    const uint8_t *answer = (const uint8_t *)connection->from_server.bytes;
    if (answer[0] != SOCKS_VERSION_5)
        return parent_failed(connection, EPROTO, "the parent proxy does not speak SOCKS5");
    if (answer[1] == SOCKS_NO_PASSWORD)
        return STATE_PARENT_REQUEST;
    if (answer[1] == SOCKS_PASSWORD && connection->parent->credentials)
        return STATE_PARENT_PASSWORD;
    return parent_failed(connection, EPROTO, "the parent proxy wants a password or another login");
}

static enum connection_state take_password_answer(struct connection *connection)
{
    if (connection->from_server.bytes[1] == 0)
        return STATE_PARENT_REQUEST;
    return parent_failed(connection, EPROTO, "the parent proxy refused the user name or password");
}

static enum connection_state take_socks_reply(struct connection *connection)
{
    static const int errors[] = {[SOCKS_NOT_ALLOWED] = EACCES,
                                 [SOCKS_NO_NETWORK] = ENETUNREACH,
                                 [SOCKS_NO_HOST] = EHOSTUNREACH,
                                 [SOCKS_REFUSED] = ECONNREFUSED};
    uint8_t code = (uint8_t)connection->from_server.bytes[1];
    if (code == SOCKS_CONNECTED)
        return STATE_ESTABLISHED;
    struct error cause;
    int error = code < COUNT_OF(errors) ? errors[code] : 0;
    fail(&cause, "the parent proxy answered with SOCKS5 code %u%s%s", code, error ? ": " : "",
         error ? strerror(error) : "");
    return parent_failed(connection, error, cause.text);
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

enum connection_state parent_ready(struct connection *connection, struct relay_events events)
{
    static const struct {
        message_length *measure;
        state_handler *take;
    } answers[] = {
        [STATE_PARENT_CONNECT] = {http_response_length, take_connect_answer},
        [STATE_PARENT_GREETING] = {two_bytes, take_greeting_answer},
        [STATE_PARENT_PASSWORD] = {two_bytes, take_password_answer},
        [STATE_PARENT_REQUEST] = {socks_reply_length, take_socks_reply},
    };
    (void)events;
    enum connection_state state = connection->state;
    enum reading reading =
        read_message(connection->relay.server.fd, &connection->from_server, answers[state].measure);
    if (reading == READ_WHOLE)
        return answers[state].take(connection); // NOLINT(clang-analyzer-core.CallAndMessage)
    return reading == READ_PART ? STATE_SAME : parent_failed(connection, EPROTO, no_valid_answer);
}

enum connection_state parent_expired(struct connection *connection)
{
    return parent_failed(connection, ETIMEDOUT, "the parent proxy did not answer");
}
