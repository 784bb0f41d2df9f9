/* The packets between nsbox and its bridge process. */
#pragma once

#include "netbridge/netbridge.h"

/* To the bridge. The end of the stream tells it to finish. */
struct amendment {
    enum verdict verdict;
    struct host_pattern pattern;
};
typedef ARRAY(struct amendment) amendment_array;

/* From the bridge, which nsbox does not trust. It is sent without the unused end of `reason`. */
struct notice {
    uint8_t is_failure; /* the bridge could not start; otherwise this is a network_event */
    uint8_t verdict, can_be_allowed;
    uint16_t port;
    char host[320];
    char reason[8192];
};

/* How long the bridge may go on delivering what the command sent just before it ended. */
enum { FINISH_LIMIT_MS = 5000 };
