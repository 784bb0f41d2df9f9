/* Makes one connection without blocking. An address that stays silent is joined by the next. */
#pragma once

#include "conf/policy.h"
#include "netbridge/io/lookup.h"

struct dial_order {
    struct endpoint target;
    bool is_absolute;   /* the name is not tried under the search domains */
    bool follows_links; /* in the path of a Unix socket */
    void *context;
    /* Optional. May drop addresses before any is dialled. False ends the dial with no outcome. */
    bool (*screen)(void *context, struct address_list *addresses);
    /* Optional. Makes the TCP sockets. */
    int (*open_socket)(void *context, int family);
    void (*connected)(void *context, int fd);
    void (*failed)(void *context, int error, const char *reason);
};

/* The outcome may come before this returns. The context must stay until it comes. */
void dial_start(struct reactor *reactor, struct lookups *lookups, const struct dial_order *order);
