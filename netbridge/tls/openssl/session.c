/*
 * One client of an inspected host. A session takes one request at a time:
 *
 *   read its head -> ask the bridge -> connect and verify -> swap the secrets -> relay both ways
 *
 * The host is the one that the bridge decided on. The client's server name and Host field are
 * never used, so the name that is dialled, verified and sent is always the same.
 */
#include <ctype.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "netbridge/tls/openssl/internal.h"

enum { PEER_MS = 30 * 1000, LINGER_MS = 5 * 1000, SILENCE_MS = 1000 };
enum { MAX_METHOD = 32 };

struct session {
    const struct settings *settings;
    int channel; /* to the bridge */
    struct tls_target target;
    secret_array secrets; /* that this host may get */
    struct peer client, server;
    struct text scratch; /* what is about to be written to either */
    bool has_passed_end; /* The server was told that the client has closed its side. */
};

/* One request and its response, or a stream that is not HTTP. */
struct inspected_request {
    struct text head; /* of the request, which points into it */
    struct http_request request;
    struct scrubber scrubber;
    struct transfer up, down;
    size_t checked; /* how much of the server's input is known not to end a head */
    bool reuses_server;
    bool drops_range;              /* The request is sent a second time, without its range. */
    bool has_interim, is_answered; /* A head has gone to the client: a 1xx, or the final one. */
    bool is_last_of_client, is_last_of_server;
};

static void send_to_bridge(const struct session *session, enum tls_message type, int value,
                           const char *text)
{
    /* If the bridge is gone, the next wait for it ends the session. */
    (void)message_send_payload(session->channel, (int)type, value, text, strlen(text));
}

/* ---- Answers of nsbox's own. Each is the last on its connection, and so returns false. ---- */

static bool reply(struct session *session, const struct inspected_request *exchange,
                  const char *status, const char *reason)
{
    if (exchange->head.length) {
        http_write_refusal(&session->scratch, status, reason,
                           http_method_is(&exchange->request, "HEAD"));
        peer_write(&session->client, &session->scratch);
    }
    return false;
}

static bool refuse_server(struct session *session, const struct inspected_request *exchange,
                          const char *reason)
{
    send_to_bridge(session, TLS_REFUSED, 1, reason);
    return reply(session, exchange, HTTP_BAD_GATEWAY, reason);
}

/* A reset keeps the client from taking a broken response for a whole one. */
static bool abort_client(struct session *session)
{
    (void)peer_flush(&session->client);
    (void)setsockopt(session->client.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                     sizeof(struct linger));
    peer_close(&session->client);
    return false;
}

/* ---- The relay. Each step returns false if it cannot go on. ---- */

static bool is_complete(const struct transfer *transfer)
{
    return transfer->body.state == BODY_COMPLETE;
}

static void move(struct session *session, struct transfer *transfer, struct peer *from,
                 struct peer *to)
{
    peer_take(from, transfer_run(transfer, from->input, &session->scratch));
    if (from->has_ended && from->was_reset && !is_complete(transfer))
        transfer->body.state = BODY_MALFORMED;
    if (from->has_ended)
        transfer_end(transfer, &session->scratch);
    peer_write(to, &session->scratch);
}

static bool move_up(struct session *session, struct inspected_request *exchange)
{
    struct peer *client = &session->client, *server = &session->server;
    if (!peer_flush(server))
        return true;
    peer_read(client);
    move(session, &exchange->up, client, server);
    if (exchange->up.body.state == BODY_MALFORMED)
        return exchange->is_answered || client->has_ended
                   ? abort_client(session)
                   : reply(session, exchange, HTTP_BAD_REQUEST, "malformed chunk");
    /* The server of a long poll must learn that its client has left. */
    if (peer_flush(server) && client->has_ended && !client->input.length &&
        !session->has_passed_end) {
        peer_shut_down(server, now_ms() + LINGER_MS);
        send_to_bridge(session, TLS_DELIVERED, 0, "");
        session->has_passed_end = true;
    }
    return true;
}

static bool take_response(struct session *session, struct inspected_request *exchange,
                          size_t length)
{
    struct text head = {0};
    struct http_response response;
    text_add_bytes(&head, session->server.input.bytes, length);
    peer_take(&session->server, length);
    exchange->request.head.upgrades &= is_complete(&exchange->up);
    const char *mistake = http_read_response(&response, &head);
    if (!mistake && range_is_unconfirmed(&exchange->down.range, &response)) {
        text_free(&head);
        exchange->drops_range = true;
        return false;
    }
    if (!mistake)
        mistake = transfer_response(&exchange->down, &exchange->request, &response,
                                    (struct span){head.bytes, head.length}, &session->scratch);
    text_free(&head);
    if (mistake)
        return refuse_server(session, exchange, mistake);
    exchange->has_interim = true;
    exchange->is_answered = response.status >= 200 || response.status == HTTP_SWITCHING;
    exchange->is_last_of_client |= exchange->is_answered && response.head.closes;
    if (response.status == HTTP_SWITCHING) {
        transfer_free(&exchange->up);
        exchange->up.body.state = BODY_UNTIL_CLOSE;
    }
    if (!exchange->is_answered)
        peer_write(&session->client, &session->scratch);
    return true;
}

static bool move_down(struct session *session, struct inspected_request *exchange)
{
    struct peer *server = &session->server;
    if (!peer_flush(&session->client))
        return true;
    peer_read(server);
    while (!exchange->is_answered) {
        size_t available = MIN(server->input.length, HTTP_HEAD_LIMIT);
        ssize_t length = http_response_length(server->input.bytes, available, exchange->checked);
        exchange->checked = length ? 0 : available;
        if (length == WIRE_INCOMPLETE && available < HTTP_HEAD_LIMIT && !server->has_ended)
            return true;
        /* A server may close a kept connection just as a request comes. Clients try again. */
        if (!available && exchange->reuses_server && !exchange->has_interim)
            return false;
        if (length <= 0)
            return reply(session, exchange, HTTP_BAD_GATEWAY, "it gave no valid response");
        if (!take_response(session, exchange, (size_t)length))
            return false;
    }
    move(session, &exchange->down, server, &session->client);
    return exchange->down.body.state != BODY_MALFORMED || abort_client(session);
}

/* Sets what to wait for on `from`. Returns whether it can be read without waiting. */
static bool plan_wait(struct pollfd *watch, struct peer *from, const struct peer *to,
                      bool wants_input)
{
    bool reads = wants_input && !to->output.length && !from->has_ended;
    watch->events = (short)((reads ? POLLIN : 0) | (from->output.length ? POLLOUT : 0));
    watch->fd = from->fd;
    return reads && !from->is_drained;
}

static bool await_peers(struct session *session, const struct inspected_request *exchange)
{
    enum { CLIENT, SERVER, BRIDGE };
    struct peer *client = &session->client, *server = &session->server;
    struct pollfd watched[] = {[BRIDGE] = {session->channel, POLLIN, 0}};
    bool is_ready =
        plan_wait(&watched[CLIENT], client, server, client->input.length < PEER_BUFFER_SIZE);
    is_ready |= plan_wait(&watched[SERVER], server, client,
                          !exchange->is_answered || !is_complete(&exchange->down));
    /* A WebSocket client may have sent frames before the server switched. */
    is_ready |= client->input.length && !is_complete(&exchange->up) && !server->output.length;
    /* poll(2) reports a hang-up unasked, and would do so over and over. */
    for (int i = CLIENT; i <= SERVER; i++)
        if (!watched[i].events && (i == SERVER || !session->has_passed_end || client->is_deaf))
            watched[i].fd = -1;
    if (poll(watched, COUNT_OF(watched), is_ready ? 0 : -1) < 0 || watched[BRIDGE].revents)
        return false;
    client->is_drained &= !(watched[CLIENT].revents & ~POLLOUT);
    server->is_drained &= !(watched[SERVER].revents & ~POLLOUT);
    return watched[CLIENT].events || !watched[CLIENT].revents;
}

/* Returns whether the client may send another request. */
static bool relay(struct session *session, struct inspected_request *exchange)
{
    struct peer *client = &session->client, *server = &session->server;
    for (;;) {
        if (!move_up(session, exchange) || !move_down(session, exchange))
            return false;
        bool is_whole = is_complete(&exchange->up) && !server->output.length;
        bool has_ended = exchange->is_answered && is_complete(&exchange->down);
        bool is_stream = !exchange->head.length;
        if (has_ended && (is_whole || server->is_deaf || (server->has_ended && !is_stream)))
            return is_whole && !exchange->is_last_of_client;
        if (has_ended && is_stream && !client->is_deaf)
            peer_shut_down(client, 0);
        (void)peer_flush(client);
        if ((client->is_deaf && !has_ended) || !await_peers(session, exchange))
            return abort_client(session);
    }
}

/* ---- One request ---- */

static bool can_reuse_server(struct peer *server)
{
    if (server->fd < 0)
        return false;
    server->is_drained = false;
    peer_read(server);
    return !server->input.length && !server->has_ended && !server->is_deaf;
}

/* Asks the bridge. If the request may pass, the session then has a verified server. */
static bool obtain_server(struct session *session, struct inspected_request *exchange,
                          struct request_summary *summary)
{
    struct peer *server = &session->server;
    struct message answer;
    SCOPED_FD fd = -1;
    exchange->reuses_server = can_reuse_server(server);
    if (!exchange->reuses_server) {
        peer_close(server);
        summary->flags |= REQUEST_NEEDS_SERVER;
    }
    send_to_bridge(session, TLS_REQUEST, summary->flags, summary->line);
    if (message_receive(session->channel, &answer, &fd, 1) < 0)
        return false;
    if (answer.type != TLS_ALLOWED)
        return reply(session, exchange,
                     answer.type == TLS_DENIED ? HTTP_FORBIDDEN : HTTP_BAD_GATEWAY, answer.payload);
    if (exchange->reuses_server)
        return true;
    peer_open(server, take_fd(&fd));
    if (!session->client.tls ||
        peer_start_tls(server, tls_for_server(session->settings->authority, &session->target.host),
                       now_ms() + PEER_MS)) {
        send_to_bridge(session, TLS_CONNECTED, 0, "");
        return true;
    }
    struct error error;
    fail(&error, "TLS with the server failed: %s", tls_failure(server->tls));
    return refuse_server(session, exchange, error.text);
}

static bool is_swapped_here(const struct session *session, const struct secret *secret)
{
    FOR_EACH (own, &session->secrets)
        if (own->placeholder == secret->placeholder)
            return session->server.tls != NULL;
    return false;
}

static void send_request(struct session *session, struct inspected_request *exchange)
{
    const struct tls_target *target = &session->target;
    struct text authority = {0}, head = {0};
    uint16_t usual_port = session->server.tls ? HTTPS_PORT : HTTP_PORT;
    text_add_authority(&authority, &target->host, target->port == usual_port ? 0 : target->port);
    struct http_hop hop = {.authority = authority.bytes, .closes = exchange->is_last_of_server};
    http_write_request(&head, &exchange->request, &hop);
    struct span written = {head.bytes, head.length};
    FOR_EACH (each, &session->settings->secrets)
        if (!is_swapped_here(session, &each->secret) &&
            head_has_placeholder(written, each->secret.placeholder))
            send_to_bridge(session, TLS_MISPLACED, 0, each->secret.placeholder);
    struct scrubber *scrubber = &exchange->scrubber;
    FOR_EACH (secret, &session->secrets)
        scrubber_add(scrubber, secret);
    if (session->secrets.count) {
        swap_head(&session->scratch, written,
                  session->server.tls ? &session->secrets : &(secret_array){0}, scrubber);
        if (!exchange->drops_range)
            range_ask(&exchange->down.range, &exchange->request, scrubber->longest,
                      &session->scratch);
        exchange->down.scrubber = scrubber;
    }
    peer_write(&session->server, session->secrets.count ? &session->scratch : &head);
    text_free(&authority);
    text_free(&head);
}

/* A client may stay idle between requests, but not in the middle of a head. */
static bool read_request(struct session *session, struct inspected_request *exchange)
{
    struct peer *client = &session->client;
    int64_t deadline = 0;
    ssize_t length;
    for (size_t checked = 0;;) {
        size_t available = MIN(client->input.length, HTTP_HEAD_LIMIT);
        length = http_head_length(client->input.bytes, available, checked);
        checked = available;
        if (length != WIRE_INCOMPLETE || available == HTTP_HEAD_LIMIT)
            break;
        if (available && !deadline)
            deadline = now_ms() + PEER_MS;
        if (client->has_ended || !peer_await_input(client, deadline))
            return false;
        peer_read(client);
    }
    text_add_bytes(&exchange->head, client->input.bytes, (size_t)MAX(length, 1));
    if (length == WIRE_INCOMPLETE)
        return reply(session, exchange, HTTP_HEAD_TOO_LONG, "its head is longer than 64 KiB");
    const char *mistake = "not HTTP/1 with lines that end in CRLF";
    if (length > 0)
        mistake =
            http_parse_origin_request(&exchange->request, exchange->head.bytes, (size_t)length);
    if (mistake) {
        send_to_bridge(session, TLS_REFUSED, 0, mistake);
        return reply(session, exchange, HTTP_BAD_REQUEST, mistake);
    }
    peer_take(client, (size_t)length);
    return true;
}

static bool pass_request(struct session *session, struct inspected_request *exchange,
                         struct request_summary *summary)
{
    if (!obtain_server(session, exchange, summary))
        return false;
    send_request(session, exchange);
    return relay(session, exchange);
}

static bool run_exchange(struct session *session, struct inspected_request *exchange)
{
    struct http_request *request = &exchange->request;
    struct request_summary summary;
    if (!read_request(session, exchange))
        return false;
    request_summarize(&summary, request);
    exchange->is_last_of_server = request_restrict(request);
    exchange->is_last_of_client = request->head.closes;
    exchange->up.body = request->head.body;
    exchange->up.framing =
        request->head.body.state == BODY_CHUNKED ? FRAMING_CHUNKED : FRAMING_NONE;
    bool goes_on = pass_request(session, exchange, &summary);
    if (!exchange->drops_range)
        return goes_on;
    peer_close(&session->server);
    transfer_free(&exchange->down);
    return pass_request(session, exchange, &summary);
}

static void serve_requests(struct session *session)
{
    for (bool goes_on = true; goes_on;) {
        struct inspected_request exchange = {0};
        goes_on = run_exchange(session, &exchange);
        if (exchange.is_last_of_server)
            peer_close(&session->server);
        text_free(&exchange.head);
        scrubber_free(&exchange.scrubber);
        transfer_free(&exchange.up);
        transfer_free(&exchange.down);
    }
}

/* The bridge allows this only to a host that has a secret and no request rule, as for SSH. */
static bool connect_for_stream(struct session *session)
{
    struct request_summary summary = {.flags = REQUEST_IS_OPAQUE};
    return obtain_server(session, &(struct inspected_request){0}, &summary) ||
           abort_client(session);
}

static void serve_stream(struct session *session)
{
    struct inspected_request exchange = {.up.body.state = BODY_UNTIL_CLOSE,
                                         .down.body.state = BODY_UNTIL_CLOSE,
                                         .is_answered = true};
    if (session->server.fd >= 0 || connect_for_stream(session))
        relay(session, &exchange);
}

/* ---- The first bytes ---- */

enum client_protocol { SPEAKS_NOTHING, SPEAKS_TLS, SPEAKS_HTTP, SPEAKS_OTHER };

/*
 * Where the client is silent, the server may be meant to speak first, as in SMTP. Only a server
 * that does so gets a stream, or a client could keep its TLS uninspected just by waiting.
 */
static bool server_speaks_first(struct session *session)
{
    const struct tls_target *target = &session->target;
    struct pollfd peers[] = {{session->client.fd, POLLIN, 0}, {-1, POLLIN, 0}};
    if (target->port == HTTPS_PORT || target->port == HTTP_PORT ||
        poll(peers, 1, target->has_rules ? PEER_MS : SILENCE_MS) != 0 ||
        !connect_for_stream(session))
        return false;
    peers[1].fd = session->server.fd;
    if (poll(peers, COUNT_OF(peers), -1) > 0 && !peers[0].revents)
        return true;
    peer_close(&session->server);
    return false;
}

/* Some servers take an alert before the hello, or a hello in the format of SSL 2. */
static bool may_start_tls(uint8_t byte)
{
    return (byte >= SSL3_RT_CHANGE_CIPHER_SPEC && byte <= SSL3_RT_APPLICATION_DATA) ||
           (byte & 0xf0) == 0x80;
}

static enum client_protocol detect_protocol(struct session *session)
{
    struct peer *client = &session->client;
    if (server_speaks_first(session))
        return SPEAKS_OTHER;
    int64_t deadline = now_ms() + PEER_MS;
    uint8_t first;
    client->is_drained = true;
    if (client->fd < 0 || !peer_await_input(client, deadline))
        return SPEAKS_NOTHING;
    if (recv(client->fd, &first, 1, MSG_PEEK) != 1)
        return SPEAKS_NOTHING;
    if (may_start_tls(first))
        return SPEAKS_TLS;
    do {
        peer_read(client);
        struct span input = client->input;
        size_t method = 0;
        while (method < MIN(input.length, MAX_METHOD) && http_is_token(input.bytes[method]))
            method++;
        if (method < input.length && (!method || input.bytes[method] != ' '))
            return SPEAKS_OTHER;
        if (method + 1 < input.length)
            return strchr("/hH", input.bytes[method + 1]) ? SPEAKS_HTTP : SPEAKS_OTHER;
    } while (!client->has_ended && peer_await_input(client, deadline));
    return SPEAKS_OTHER;
}

static bool accept_tls(struct session *session)
{
    SSL *tls = tls_for_client(session->settings->authority, &session->target.host);
    if (peer_start_tls(&session->client, tls, now_ms() + PEER_MS))
        return true;
    struct error error;
    fail(&error, "TLS with the command failed: %s", tls_failure(tls));
    send_to_bridge(session, TLS_REFUSED, 0, error.text);
    return false;
}

static bool receive_target(struct session *session)
{
    struct tls_target *target = &session->target;
    struct message message;
    struct tls_target sent;
    if (message_receive(session->channel, &message, NULL, 0) < 0 || message.type != TLS_TARGET ||
        message.length != sizeof sent)
        return false;
    /* The bridge reads hostile bytes, so nothing that it says is taken unchecked. */
    memcpy(&sent, message.payload, sizeof sent);
    *target = sent;
    if (!host_parse(&target->host, sent.host.name, strnlen(sent.host.name, sizeof sent.host.name)))
        return false;
    FOR_EACH (each, &session->settings->secrets) {
        bool is_named = false;
        FOR_EACH (pattern, &each->hosts)
            is_named |= host_pattern_matches(pattern, &target->host, target->port);
        if (is_named)
            ARRAY_PUSH(&session->secrets, each->secret);
    }
    return true;
}

/* To close a socket with input unread would reset it, and the client could lose the response. */
static void close_client(struct peer *client)
{
    if (client->fd >= 0)
        peer_shut_down(client, 0);
    int64_t deadline = now_ms() + LINGER_MS;
    while (client->fd >= 0 && !client->has_ended && peer_await_input(client, deadline) &&
           ms_until(deadline)) {
        peer_take(client, client->input.length);
        peer_read(client);
    }
    peer_close(client);
}

void session_run(const struct settings *settings, int client, int channel)
{
    struct session session = {.settings = settings, .channel = channel, .server.fd = -1};
    peer_open(&session.client, client);
    enum client_protocol protocol =
        receive_target(&session) ? detect_protocol(&session) : SPEAKS_NOTHING;
    if (protocol == SPEAKS_HTTP || (protocol == SPEAKS_TLS && accept_tls(&session)))
        serve_requests(&session);
    else if (protocol == SPEAKS_OTHER)
        serve_stream(&session);
    peer_close(&session.server);
    close_client(&session.client);
    close(channel);
    text_free(&session.scratch);
    ARRAY_FREE(&session.secrets);
}
