/* One of socat's address arguments, such as TCP-LISTEN:3128,fork. */
#pragma once

#include "conf/policy.h"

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
