#include "netbridge/bridge/tail.h"

#include <errno.h>

#include "netbridge/bridge/connection.h"
#include "netbridge/io/socket.h"

/* How long each may go without progress. A client that only asked may have given up already. */
enum { REQUEST_LIMIT_MS = 1000, DIAL_LIMIT_MS = 5000, STALL_LIMIT_MS = 10000 };

static struct flow *outgoing(struct connection *connection)
{
    return connection->leads_in ? &connection->relay.down : &connection->relay.up;
}

static int peer_fd(const struct connection *connection)
{
    return connection->leads_in ? connection->relay.client.fd : connection->relay.server.fd;
}

static bool is_refused(const struct flow *flow)
{
    return flow->state == FLOW_RESET || flow->state == FLOW_UNWANTED;
}

/* Whether the stream has come to its proper end. */
static bool is_whole(struct connection *connection)
{
    enum flow_state state = outgoing(connection)->state;
    return state == FLOW_IDLE || (state == FLOW_ENDED && !connection->tail.was_reset);
}

/*
 * What the peer says is dropped. Passed on to the command's closed socket, it would make the kernel
 * reset that socket and discard what it still holds. Left unread, it could block the peer.
 */
static void deliver(struct relay *relay, uint32_t client_events, uint32_t server_events)
{
    struct connection *connection = connection_of(relay);
    char dropped[64 * 1024];
    relay_move(relay, client_events, server_events);
    ssize_t length = recv(peer_fd(connection), dropped, sizeof dropped, MSG_TRUNC);
    if ((length < 0 && errno != EAGAIN) || is_refused(outgoing(connection))) {
        relay_abort(relay);
        return;
    }
    uint32_t events = length == 0 ? 0 : EPOLLIN;
    relay_wait(relay, connection->leads_in ? events : 0, connection->leads_in ? 0 : events);
}

static void start_delivering(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    struct flow *incoming = connection->leads_in ? &relay->up : &relay->down;
    timer_stop(&connection->timer);
    /* After a whole stream, a reset shows as EPIPE instead. */
    connection->tail.was_reset = incoming->state == FLOW_RESET;
    flow_clear(incoming, relay->pipes);
    relay->ready = deliver;
    relay_wait(relay, connection->leads_in ? EPOLLIN : 0, connection->leads_in ? 0 : EPOLLIN);
}

/* Returns how long it may stall, or 0 if all has left. A send buffer can take minutes to drain. */
static int check_flow(struct connection *connection, size_t unsent, int64_t now)
{
    struct tail *tail = &connection->tail;
    const struct flow *flow = outgoing(connection);
    if (tail->sent != flow->sent - unsent)
        tail->moved_at = now;
    tail->sent = flow->sent - unsent;
    if (!flow_is_active(flow) && !unsent) {
        tail->is_owed &= !is_whole(connection);
        return 0;
    }
    tail->is_owed |= unsent || flow->state == FLOW_WANTS_ROOM;
    if (connection->relay.ready != deliver)
        start_delivering(connection);
    return STALL_LIMIT_MS;
}

/* Likewise, for a connection that carries nothing yet. */
static int check_request(struct connection *connection)
{
    if (connection->leads_in || connection->asking.next)
        return 0;
    bool has_input = recv(connection->relay.client.fd, &(char){0}, 1, MSG_PEEK) > 0;
    bool is_connecting = connection->is_dialling || connection->parent_step != AWAITS_NOTHING;
    if (is_connecting && has_input) {
        connection->tail.is_owed = true;
        return DIAL_LIMIT_MS;
    }
    bool holds_request = is_connecting && connection->protocol == PROTOCOL_HTTP;
    return has_input || holds_request ? REQUEST_LIMIT_MS : 0;
}

static int check(struct connection *connection, int64_t now)
{
    const struct flow *flow = outgoing(connection);
    if (is_refused(flow))
        return 0;
    size_t unsent = flow->sent ? socket_unsent(peer_fd(connection)) : 0;
    if (unsent || flow_is_active(flow) || connection->relay.ready == deliver)
        return check_flow(connection, unsent, now);
    return check_request(connection);
}

static void end(struct connection *connection, bool has_all_left, const char *reason)
{
    if (connection->tail.is_owed)
        bridge_report_cut(connection->bridge, &connection->host, connection->port, reason);
    connection->tail.is_owed = false;
    if (connection->is_dialling) {
        list_remove(&connection->link); /* the dial points at it, and closes it if it succeeds */
    } else if (has_all_left && is_whole(connection)) {
        relay_close(&connection->relay);
    } else {
        relay_abort(&connection->relay);
    }
}

void tails_check(struct bridge *bridge, bool ends_all)
{
    int64_t now = now_ms();
    for (struct link *at = bridge->connections.next, *next; at != &bridge->connections; at = next) {
        struct connection *connection = CONTAINER_OF(at, struct connection, link);
        next = at->next;
        if (!connection->tail.moved_at)
            connection->tail.moved_at = now;
        int limit = check(connection, now);
        if (!limit)
            end(connection, true, "the connection failed");
        else if (ends_all)
            end(connection, false, "nsbox had to end");
        else if (now - connection->tail.moved_at > limit)
            end(connection, false,
                limit == STALL_LIMIT_MS ? "the peer took nothing for 10 s"
                                        : "it could not be reached in 5 s");
    }
}
