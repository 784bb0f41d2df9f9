/*
 * Moves a stream between two sockets. Neither direction has a buffer of its own. Bytes go through
 * a borrowed pipe with splice(2). Where no pipe is free, or where chunk framing must be read, they
 * are peeked at and consumed only once they have been sent. So an idle connection costs no memory,
 * a slow reader holds back the writer, and a flow never reads past the end of its HTTP body.
 */
#include "netbridge/io/io.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

/* A larger pipe is no faster, and all of a user's pipes share one allowance. */
enum { PIPE_SIZE = 256 * 1024, COPY_SIZE = 64 * 1024 };

static bool borrow_pipe(struct pipe_pool *pool, struct pipe *pipe)
{
    int ends[2];
    if (pool->has_spare) {
        *pipe = pool->spare;
        pool->has_spare = false;
    } else if (pool->room && pipe2(ends, O_NONBLOCK | O_CLOEXEC) == 0) {
        *pipe = (struct pipe){ends[0], ends[1]};
        (void)fcntl(pipe->writer, F_SETPIPE_SZ, PIPE_SIZE); /* A small pipe is only slower. */
    } else {
        return false;
    }
    pool->room--;
    return true;
}

static void return_pipe(struct pipe_pool *pool, struct pipe pipe, bool is_empty)
{
    pool->room++;
    if (is_empty && !pool->has_spare) {
        pool->spare = pipe;
        pool->has_spare = true;
    } else {
        close(pipe.reader);
        close(pipe.writer);
    }
}

bool flow_is_active(const struct flow *flow)
{
    return flow->state == FLOW_WANTS_INPUT || flow->state == FLOW_WANTS_ROOM;
}

bool flow_is_refused(const struct flow *flow)
{
    return flow->state == FLOW_RESET || flow->state == FLOW_UNWANTED;
}

static enum flow_state with_all_sent(const struct flow *flow)
{
    if (flow->body.state == BODY_MALFORMED)
        return FLOW_MALFORMED;
    return flow->body.state == BODY_COMPLETE ? FLOW_IDLE : FLOW_WANTS_INPUT;
}

static enum flow_state with_some_unsent(ssize_t sent)
{
    if (sent >= 0 || errno == EAGAIN)
        return FLOW_WANTS_ROOM;
    return errno == EPIPE ? FLOW_UNWANTED : FLOW_RESET;
}

void flow_start(struct flow *flow, struct body body)
{
    flow->body = body;
    flow->state = flow->head.length ? FLOW_WANTS_ROOM : with_all_sent(flow);
}

static enum flow_state send_head(struct flow *flow, int to)
{
    size_t left = flow->head.length - flow->head_sent;
    ssize_t sent = send(to, flow->head.bytes + flow->head_sent, left, MSG_NOSIGNAL);
    flow->sent += (size_t)MAX(sent, 0);
    if (sent != (ssize_t)left) {
        flow->head_sent += (size_t)MAX(sent, 0);
        return with_some_unsent(sent);
    }
    text_free(&flow->head);
    flow->head_sent = 0;
    return with_all_sent(flow);
}

static enum flow_state send_piped(struct flow *flow, struct pipe_pool *pool, int to)
{
    ssize_t sent = splice(flow->pipe.reader, NULL, to, NULL, flow->piped, SPLICE_F_NONBLOCK);
    flow->piped -= (size_t)MAX(sent, 0);
    flow->sent += (size_t)MAX(sent, 0);
    if (flow->piped)
        return with_some_unsent(sent);
    return_pipe(pool, flow->pipe, true);
    return with_all_sent(flow);
}

/* The LF stays in the socket, and is read again after the CR has gone. */
static enum flow_state insert_carriage_return(struct flow *flow)
{
    if (!body_scan(&flow->body, "\r", 1))
        return FLOW_MALFORMED;
    text_add(&flow->head, "\r");
    return FLOW_WANTS_ROOM;
}

static enum flow_state copy(struct flow *flow, int from, int to)
{
    char block[COPY_SIZE];
    ssize_t length = recv(from, block, sizeof block, MSG_PEEK);
    if (length < 0)
        return errno == EAGAIN ? FLOW_WANTS_INPUT : FLOW_FAILED;
    if (length == 0)
        return FLOW_ENDED;
    struct body ahead = flow->body;
    size_t wanted = body_scan(&ahead, block, (size_t)length);
    if (ahead.state == BODY_MALFORMED && !(flow->fixes_line_ends && block[wanted] == '\n'))
        return FLOW_MALFORMED;
    if (ahead.state == BODY_MALFORMED && !wanted)
        return insert_carriage_return(flow);
    ssize_t sent = send(to, block, wanted, MSG_NOSIGNAL);
    if (sent > 0) {
        flow->sent += (size_t)sent;
        body_scan(&flow->body, block, (size_t)sent);
        if (recv(from, block, (size_t)sent, MSG_TRUNC) != sent)
            return FLOW_FAILED;
    }
    return sent == (ssize_t)wanted ? with_all_sent(flow) : with_some_unsent(sent);
}

static enum flow_state pass_input(struct flow *flow, struct pipe_pool *pool, int from, int to)
{
    size_t opaque = (size_t)MIN(body_opaque_length(&flow->body), PIPE_SIZE);
    /* A splice would stop at the end of this chunk, but one copy takes the next ones too. */
    bool nears_framing = !opaque || (flow->body.state == CHUNK_DATA && opaque < COPY_SIZE);
    if (nears_framing || !borrow_pipe(pool, &flow->pipe))
        return copy(flow, from, to);
    ssize_t length = splice(from, NULL, flow->pipe.writer, NULL, opaque, SPLICE_F_NONBLOCK);
    if (length > 0) {
        flow->piped = (size_t)length;
        body_skip_opaque(&flow->body, flow->piped);
        return send_piped(flow, pool, to);
    }
    bool has_failed = length < 0 && errno != EAGAIN;
    return_pipe(pool, flow->pipe, true);
    /* Splice also stops at a byte of urgent data, so only a read can tell the end of the stream. */
    return has_failed ? FLOW_FAILED : copy(flow, from, to);
}

static void flow_move(struct flow *flow, struct pipe_pool *pool, int from, int to)
{
    if (flow->head.length)
        flow->state = send_head(flow, to);
    else if (flow->piped)
        flow->state = send_piped(flow, pool, to);
    else
        flow->state = pass_input(flow, pool, from, to);
}

void flow_clear(struct flow *flow, struct pipe_pool *pool)
{
    if (flow->piped)
        return_pipe(pool, flow->pipe, false);
    text_free(&flow->head);
    *flow = (struct flow){0};
}

static void client_ready(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, client);
    relay->ready(relay, (struct relay_events){.client = events});
}

static void server_ready(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, server);
    relay->ready(relay, (struct relay_events){.server = events});
}

void relay_open(struct relay *relay, struct reactor *reactor, struct pipe_pool *pipes, int client,
                void (*ready)(struct relay *relay, struct relay_events events))
{
    *relay = (struct relay){.reactor = reactor,
                            .pipes = pipes,
                            .client = {.fd = client, .ready = client_ready},
                            .server = {.fd = -1, .ready = server_ready},
                            .ready = ready};
}

static void move(struct relay *relay, struct flow *flow, int from, uint32_t from_events, int to,
                 uint32_t to_events)
{
    bool has_input = flow->state == FLOW_WANTS_INPUT && from_events & ~(uint32_t)EPOLLOUT;
    bool has_room = flow->state == FLOW_WANTS_ROOM && to_events & ~(uint32_t)(EPOLLIN | EPOLLRDHUP);
    if (!has_input && !has_room)
        return;
    flow_move(flow, relay->pipes, from, to);
    /* The end of a stream often comes with its last bytes, and then needs no further wake-up. */
    if (flow->state == FLOW_WANTS_INPUT && from_events & EPOLLRDHUP)
        flow_move(flow, relay->pipes, from, to);
    if (flow->state == FLOW_ENDED)
        (void)shutdown(to, SHUT_WR); /* If that peer is gone, the other flow finds out. */
}

void relay_move(struct relay *relay, struct relay_events events)
{
    move(relay, &relay->up, relay->client.fd, events.client, relay->server.fd, events.server);
    move(relay, &relay->down, relay->server.fd, events.server, relay->client.fd, events.client);
}

static uint32_t needed_events(const struct flow *outgoing, const struct flow *incoming)
{
    return (outgoing->state == FLOW_WANTS_INPUT ? EPOLLIN | EPOLLRDHUP : 0U) |
           (incoming->state == FLOW_WANTS_ROOM ? EPOLLOUT : 0U);
}

void relay_wait(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    reactor_watch(relay->reactor, &relay->client,
                  client_events | needed_events(&relay->up, &relay->down));
    reactor_watch(relay->reactor, &relay->server,
                  server_events | needed_events(&relay->down, &relay->up));
}

uint32_t relay_hangup_events(const struct relay *relay)
{
    return relay->up.state == FLOW_IDLE || relay->up.state == FLOW_ENDED ? EPOLLERR | EPOLLHUP : 0U;
}

/* What a peer sent before it stopped reading is passed on first, and only then the reset. */
static bool has_broken(const struct flow *flow, const struct flow *opposite)
{
    return flow->state == FLOW_FAILED || (flow_is_refused(flow) && !flow_is_active(opposite));
}

enum tunnel_status tunnel_move(struct relay *relay, struct relay_events events)
{
    bool client_is_gone = events.client & relay_hangup_events(relay);
    relay_move(relay, events);
    if (has_broken(&relay->up, &relay->down) || has_broken(&relay->down, &relay->up))
        return TUNNEL_BROKEN;
    if (client_is_gone || (relay->up.state == FLOW_ENDED && relay->down.state == FLOW_ENDED))
        return TUNNEL_FINISHED;
    relay_wait(relay, relay_hangup_events(relay), 0);
    return TUNNEL_OPEN;
}

enum tunnel_status tunnel_start(struct relay *relay)
{
    flow_start(&relay->up, (struct body){.state = BODY_UNTIL_CLOSE});
    flow_start(&relay->down, (struct body){.state = BODY_UNTIL_CLOSE});
    return tunnel_move(relay, (struct relay_events){EPOLLOUT, EPOLLOUT});
}

void relay_close(struct relay *relay, bool aborts)
{
    if (aborts) {
        socket_abort(relay->client.fd);
        socket_abort(relay->server.fd);
    }
    flow_clear(&relay->up, relay->pipes);
    flow_clear(&relay->down, relay->pipes);
    reactor_close(relay->reactor, &relay->client);
    reactor_close(relay->reactor, &relay->server);
}
