/* The packets between nsbox and its bridge process. */
#pragma once

#include "netbridge/netbridge.h"

/*
 * To the bridge. A packet of one byte says that the command has ended. The end of the stream says
 * so too, and leaves the bridge only HURRY_MS to deliver the rest.
 */
struct amendment {
    enum verdict verdict;
    struct host_pattern pattern;
};
typedef ARRAY(struct amendment) amendment_array;

enum notice_kind {
    NOTICE_EVENT,   /* a network_event */
    NOTICE_FAILURE, /* the bridge could not start */
    NOTICE_CUT,     /* not all that the command sent was delivered */
};

/* From the bridge, which nsbox does not trust. It is sent without the unused end of `reason`. */
struct notice {
    uint8_t kind;
    uint8_t verdict, can_be_allowed;
    uint16_t port;
    char host[320];
    char reason[8192];
};

enum { HURRY_MS = 1000 };
