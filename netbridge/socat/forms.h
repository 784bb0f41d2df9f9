/* The two things that socat_main can do. Each returns an exit status, or -1 with an error. */
#pragma once

#include "netbridge/io/lookup.h"
#include "netbridge/socat/address.h"

struct socat {
    struct socat_address from, to;
    struct reactor reactor;
    struct lookups lookups;
};

/* From a listener to TCP or UNIX-CONNECT. With `fork`, one process serves every client. */
int socat_relay(struct socat *socat, struct error *error);
/* From the standard streams to PROXY. */
int socat_through_proxy(struct socat *socat, struct error *error);

int socat_set_options(int fd, const struct socat_address *address);
