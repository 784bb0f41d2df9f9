/* Two sockets and a flow each way. SIGPIPE must be blocked or ignored, since splice raises it. */
#pragma once

#include "netbridge/io/flow.h"
#include "netbridge/io/reactor.h"

struct relay {
    struct reactor *reactor;
    struct pipe_pool *pipes;
    struct watch client, server;
    struct flow up, down; /* up is from the client */
    bool was_aborted;
    /* Is called with the events of one of the sockets. */
    void (*ready)(struct relay *relay, uint32_t client_events, uint32_t server_events);
    void (*ended)(struct relay *relay); /* both sockets are closed */
};

/* Takes the client's socket. The server's is put in `server.fd` once there is one. */
void relay_open(struct relay *relay, struct reactor *reactor, struct pipe_pool *pipes, int client,
                void (*ended)(struct relay *relay));
/* Moves each flow that these events let move. Passes a half-close on. */
void relay_move(struct relay *relay, uint32_t client_events, uint32_t server_events);
/* Waits for what the flows need, and for these events besides. */
void relay_wait(struct relay *relay, uint32_t client_events, uint32_t server_events);
/* The client's events that mean it is gone for good. None while it has more to deliver. */
uint32_t relay_desertion_events(const struct relay *relay);
/* From now on all passes, after the flows' heads, until both directions have ended. */
void relay_tunnel(struct relay *relay);
void relay_close(struct relay *relay);
/* Closes with a reset. */
void relay_abort(struct relay *relay);
