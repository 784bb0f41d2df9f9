/* What the parts of the bridge process share. */
#pragma once

#include "netbridge/decide/guard.h"
#include "netbridge/doors.h"
#include "netbridge/io/flow.h"
#include "netbridge/io/listener.h"
#include "netbridge/io/lookup.h"

struct bridge {
    const struct network_policy *policy;
    struct rules rules;
    struct guard guard;
    struct port_set ports;
    door_array doors;
    struct host own_name; /* which is loopback inside */

    struct reactor reactor;
    struct gate gate;
    struct lookups lookups;
    struct pipe_pool pipes;
    struct watch control;
    int inside;
    bool reports;
    bool is_finishing; /* the command has ended */

    struct link connections;
    struct link asking; /* the connections that wait for an answer */
    size_t accepted;    /* ever */
    struct stub *stub;
};

/* A door that is being served. */
struct entrance {
    struct listener listener;
    struct bridge *bridge;
    struct door door;
    struct link link; /* for its owner */
};

/* Tells nsbox, and waits if nsbox is behind: an ask must not get lost. */
void bridge_report(const struct bridge *bridge, const struct network_event *event);
/* Tells nsbox that not all of what the command sent to that place was delivered. */
void bridge_report_cut(const struct bridge *bridge, const struct host *host, uint16_t port,
                       const char *reason);
/* Serves an open TCP door. */
struct entrance *bridge_serve(struct bridge *bridge, const struct door *door);
/* Opens a door inside and serves it. NULL if that fails, as when the command has taken the port. */
struct entrance *bridge_open_door(struct bridge *bridge, struct door door);
