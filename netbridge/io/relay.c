#include "netbridge/io/relay.h"

#include "netbridge/io/socket.h"

static void client_ready(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, client);
    relay->ready(relay, events, 0);
}

static void server_ready(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, server);
    relay->ready(relay, 0, events);
}

void relay_open(struct relay *relay, struct reactor *reactor, struct pipe_pool *pipes, int client,
                void (*ended)(struct relay *relay))
{
    *relay = (struct relay){.reactor = reactor,
                            .pipes = pipes,
                            .client = {.fd = client, .ready = client_ready},
                            .server = {.fd = -1, .ready = server_ready},
                            .ended = ended};
}

static void move(struct relay *relay, struct flow *flow, int from, uint32_t from_events, int to,
                 uint32_t to_events)
{
    bool has_input = flow->state == FLOW_WANTS_INPUT && from_events & ~(uint32_t)EPOLLOUT;
    bool has_room = flow->state == FLOW_WANTS_ROOM && to_events & ~(uint32_t)EPOLLIN;
    if (!has_input && !has_room)
        return;
    flow_move(flow, relay->pipes, from, to);
    if (flow->state == FLOW_ENDED)
        (void)shutdown(to, SHUT_WR); /* if that peer is gone, the other flow learns of it */
}

void relay_move(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    move(relay, &relay->up, relay->client.fd, client_events, relay->server.fd, server_events);
    move(relay, &relay->down, relay->server.fd, server_events, relay->client.fd, client_events);
}

static uint32_t needed_events(const struct flow *outgoing, const struct flow *incoming)
{
    return (outgoing->state == FLOW_WANTS_INPUT ? EPOLLIN : 0U) |
           (incoming->state == FLOW_WANTS_ROOM ? EPOLLOUT : 0U);
}

void relay_wait(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    reactor_watch(relay->reactor, &relay->client,
                  client_events | needed_events(&relay->up, &relay->down));
    reactor_watch(relay->reactor, &relay->server,
                  server_events | needed_events(&relay->down, &relay->up));
}

uint32_t relay_desertion_events(const struct relay *relay)
{
    return relay->up.state == FLOW_IDLE || relay->up.state == FLOW_ENDED ? EPOLLERR | EPOLLHUP : 0U;
}

/* What a peer said before it stopped listening is passed on first, and then the reset. */
static bool has_broken(const struct flow *flow, const struct flow *opposite)
{
    bool is_cut_short = flow->state == FLOW_RESET || flow->state == FLOW_UNWANTED;
    return flow->state == FLOW_FAILED || (is_cut_short && !flow_is_active(opposite));
}

static void tunnel_ready(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    bool is_deserted = client_events & relay_desertion_events(relay);
    relay_move(relay, client_events, server_events);
    if (has_broken(&relay->up, &relay->down) || has_broken(&relay->down, &relay->up))
        relay_abort(relay);
    else if (is_deserted || (relay->up.state == FLOW_ENDED && relay->down.state == FLOW_ENDED))
        relay_close(relay);
    else
        relay_wait(relay, relay_desertion_events(relay), 0);
}

void relay_tunnel(struct relay *relay)
{
    flow_start(&relay->up, (struct body){.state = BODY_UNTIL_CLOSE});
    flow_start(&relay->down, (struct body){.state = BODY_UNTIL_CLOSE});
    relay->ready = tunnel_ready;
    tunnel_ready(relay, EPOLLOUT, EPOLLOUT);
}

void relay_close(struct relay *relay)
{
    flow_clear(&relay->up, relay->pipes);
    flow_clear(&relay->down, relay->pipes);
    reactor_close(relay->reactor, &relay->client);
    reactor_close(relay->reactor, &relay->server);
    relay->ended(relay);
}

void relay_abort(struct relay *relay)
{
    relay->was_aborted = true;
    socket_abort(relay->client.fd);
    socket_abort(relay->server.fd);
    relay_close(relay);
}
