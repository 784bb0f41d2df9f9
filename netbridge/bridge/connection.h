/* One client, from its request through the decision and the dialling to its tunnel or exchange. */
#pragma once

#include "netbridge/bridge/bridge.h"
#include "netbridge/io/relay.h"
#include "netbridge/wire/wire.h"

/* How the client asked, and so how it is answered. */
enum protocol { PROTOCOL_NONE, PROTOCOL_HTTP, PROTOCOL_CONNECT, PROTOCOL_SOCKS4, PROTOCOL_SOCKS5 };

/* One plain HTTP request and its response. */
struct exchange {
    struct http_request request; /* its spans point into `from_client` */
    bool is_head;
    bool reuses_server;
    bool is_answered;       /* the final response has begun */
    bool client_has_closed; /* its sending side, after this request or a later one */
    bool is_last_of_client, is_last_of_server;
};

/* What the parent proxy is to answer next. */
enum parent_step {
    AWAITS_NOTHING,
    AWAITS_CONNECT,
    AWAITS_GREETING,
    AWAITS_PASSWORD,
    AWAITS_SOCKS_REQUEST
};

/* What the command sent and, at its end, was still on the way. */
struct tail {
    int64_t moved_at; /* or when the command ended */
    uint64_t sent;
    bool is_owed;   /* some was seen waiting, so the user must hear if it is lost */
    bool was_reset; /* the command's socket was, which discards what it held */
};

struct connection {
    struct bridge *bridge;
    struct link link, asking;
    struct relay relay;
    struct timer timer;
    struct text from_client, from_server; /* the messages being read */
    enum protocol protocol;
    bool leads_in;     /* the sandbox holds the server's end */
    bool stays_inside; /* the sandbox holds both ends */
    bool is_dialling;
    struct host host;
    uint16_t port;
    const struct parent_proxy *parent;
    bool server_is_proxy; /* it is the parent, and is given plain HTTP to forward */
    enum parent_step parent_step;
    struct lookup_client lookup;
    struct address_list *addresses; /* that a socks5:// parent is yet to be asked for, in order */
    struct exchange exchange;
    struct tail tail;
};

struct connection *connection_open(struct bridge *bridge, int fd);
struct connection *connection_of(struct relay *relay);

/* Decides, and goes on from there. */
void connection_request(struct connection *connection, const struct host *host, uint16_t port);
void connection_deny_malformed(struct connection *connection, struct span host, uint16_t port);
/* These two are grants of their own: nothing is decided. */
void connection_lead_out(struct connection *connection, const struct endpoint *target);
void connection_lead_in(struct connection *connection, uint16_t port);

/* Goes on with each waiting connection that the rules now decide. */
void connections_settle_asks(struct bridge *bridge);
