/* nsbox in place of socat, for the few forms that sandboxes use. */
#pragma once

#include "netbridge/io/io.h"

/* Takes socat's whole command line, and returns its exit status. */
int socat_main(int argc, char **argv);

/* ---- address.c: one of socat's arguments, such as TCP-LISTEN:3128,fork ---- */

enum socat_kind {
    SOCAT_TCP4_LISTEN,
    SOCAT_TCP6_LISTEN,
    SOCAT_UNIX_LISTEN,
    SOCAT_TCP,
    SOCAT_UNIX_CONNECT,
    SOCAT_STDIO,
    SOCAT_PROXY,
};

enum socat_option {
    SOCAT_FORK,
    SOCAT_REUSEADDR,
    SOCAT_BACKLOG,
    SOCAT_IPV6ONLY,
    SOCAT_KEEPALIVE,
    SOCAT_KEEPIDLE,
    SOCAT_KEEPINTVL,
    SOCAT_KEEPCNT,
    SOCAT_PROXYPORT,
    SOCAT_PROXYAUTH,
    SOCAT_OPTION_COUNT,
};

struct socat_address {
    enum socat_kind kind;
    struct endpoint endpoint; /* where to listen or to connect; for PROXY, the proxy */
    struct endpoint beyond;   /* what the proxy is asked for */
    const char *credentials;
    int options[SOCAT_OPTION_COUNT]; /* -1 where one is not given */
};

/* Cuts `text` up, and points into it. A message never holds an option's value. */
int socat_parse_address(struct socat_address *address, char *text, struct error *error);
/* Applies those of the address's options that are socket options. */
int socat_set_options(int fd, const struct socat_address *address);

/* ---- stdio.c ---- */

struct socat {
    struct socat_address from, to;
    struct reactor reactor;
    struct lookup_pool lookups;
};

/* Relays the standard streams through a PROXY address. */
int socat_through_proxy(struct socat *socat, struct error *error);
