/*
 * STATE_DRAIN. On a real network, what a program sent just before it ended still arrives. Here it
 * may still sit in the program's closed socket or in the bridge, so the bridge goes on delivering
 * it for as long as it moves, and the user is warned of any that is lost.
 */
#include "netbridge/internal.h"

#include <errno.h>

/* How long each may go without progress. A client that only asked may have given up already. */
enum { REQUEST_LIMIT_MS = 1000, DIAL_LIMIT_MS = 5000, STALL_LIMIT_MS = 10000 };

/* Returns the flow that leaves the sandbox. */
static struct flow *outgoing(struct connection *connection)
{
    return connection->is_inbound ? &connection->relay.down : &connection->relay.up;
}

/* Returns the socket of the peer outside. */
static int peer_fd(const struct connection *connection)
{
    return connection->is_inbound ? connection->relay.client.fd : connection->relay.server.fd;
}

static enum connection_state wait_for_peer(struct connection *connection, uint32_t events)
{
    bool is_inbound = connection->is_inbound;
    relay_wait(&connection->relay, is_inbound ? events : 0, is_inbound ? 0 : events);
    return STATE_SAME;
}

enum connection_state drain_enter(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    struct flow *incoming = connection->is_inbound ? &relay->up : &relay->down;
    /* After a whole stream, a reset shows as EPIPE and FLOW_UNWANTED instead. */
    connection->drain.was_reset = incoming->state == FLOW_RESET;
    flow_clear(incoming, relay->pipes);
    return wait_for_peer(connection, EPOLLIN);
}

/*
 * What the peer sends is dropped. Passed on to the command's closed socket, it would make the
 * kernel reset that socket and discard what it still holds. Left unread, it could block the peer.
 */
enum connection_state drain_ready(struct connection *connection, struct relay_events events)
{
    char dropped[64 * 1024];
    relay_move(&connection->relay, events);
    ssize_t length = recv(peer_fd(connection), dropped, sizeof dropped, MSG_TRUNC);
    if ((length < 0 && errno != EAGAIN) || flow_is_refused(outgoing(connection)))
        return STATE_ABORTED;
    return wait_for_peer(connection, length == 0 ? 0 : EPOLLIN);
}

/* Whether the stream has come to its proper end. */
static bool is_whole(struct connection *connection)
{
    enum flow_state state = outgoing(connection)->state;
    return state == FLOW_IDLE || (state == FLOW_ENDED && !connection->drain.was_reset);
}

/* Returns how long it may stall, or 0 if all has left. A send buffer can take minutes to drain. */
static int check_flow(struct connection *connection, size_t unsent, int64_t now)
{
    struct drain *drain = &connection->drain;
    const struct flow *flow = outgoing(connection);
    if (drain->sent != flow->sent - unsent)
        drain->moved_at = now;
    drain->sent = flow->sent - unsent;
    if (!flow_is_active(flow) && !unsent) {
        drain->is_owed &= !is_whole(connection);
        return 0;
    }
    drain->is_owed |= unsent || flow->state == FLOW_WANTS_ROOM;
    return STALL_LIMIT_MS;
}

/* Returns the same for a connection that carries nothing yet. */
static int check_request(struct connection *connection)
{
    enum connection_state state = connection->state;
    if (connection->is_inbound || state == STATE_ASK)
        return 0;
    bool has_input = socket_peek(connection->relay.client.fd) > 0;
    bool is_connecting = state >= STATE_DIAL_INSIDE && state < STATE_ESTABLISHED;
    if (is_connecting && has_input) {
        connection->drain.is_owed = true;
        return DIAL_LIMIT_MS;
    }
    bool holds_request = is_connecting && connection->protocol == PROTOCOL_HTTP;
    return has_input || holds_request ? REQUEST_LIMIT_MS : 0;
}

/* nsbox-tls does the delivering, and closes the channel or sends word when it is done. */
static int check_inspected(struct connection *connection)
{
    int flags = connection->request ? connection->request->flags : 0;
    if (connection->state == STATE_ASK || connection->drain.is_delivered)
        return 0;
    if (!(flags & REQUEST_NEEDS_SERVER))
        return STALL_LIMIT_MS;
    return flags & REQUEST_HAS_BODY ? DIAL_LIMIT_MS : REQUEST_LIMIT_MS;
}

static int check(struct connection *connection, int64_t now)
{
    const struct flow *flow = outgoing(connection);
    if (connection->protocol == PROTOCOL_INSPECTED)
        return check_inspected(connection);
    if (flow_is_refused(flow))
        return 0;
    size_t unsent = flow->sent ? socket_unsent(peer_fd(connection)) : 0;
    if (unsent || flow_is_active(flow) || connection->state == STATE_DRAIN)
        return check_flow(connection, unsent, now);
    return check_request(connection);
}

enum connection_state drain_check(struct connection *connection, bool is_out_of_time)
{
    int64_t now = now_ms();
    if (!connection->drain.moved_at)
        connection->drain.moved_at = now;
    int limit = check(connection, now);
    if (!limit)
        return is_whole(connection) ? STATE_CLOSED : STATE_ABORTED;
    bool is_stalled = now - connection->drain.moved_at > limit;
    if (connection->protocol == PROTOCOL_INSPECTED) {
        if (!is_out_of_time && !is_stalled)
            return STATE_SAME;
        connection->drain.is_owed = is_stalled && limit != REQUEST_LIMIT_MS;
    }
    if (is_out_of_time) {
        report_cut(connection, "nsbox had to end");
        return STATE_ABORTED;
    }
    if (is_stalled) {
        report_cut(connection, limit == STALL_LIMIT_MS ? "the peer took nothing for 10 s"
                                                       : "it could not be reached in 5 s");
        return STATE_ABORTED;
    }
    return limit == STALL_LIMIT_MS && connection->state != STATE_DRAIN ? STATE_DRAIN : STATE_SAME;
}
