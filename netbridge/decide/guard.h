/* Which addresses an allowed host may lead to. Pure: the caller says which are this host's own. */
#pragma once

#include "netbridge/decide/rules.h"

enum address_class {
    ADDRESS_ORDINARY,
    ADDRESS_LOOPBACK,
    ADDRESS_UNSPECIFIED,
    ADDRESS_LINK_LOCAL,
    ADDRESS_MULTICAST,
    ADDRESS_BROADCAST,
    ADDRESS_METADATA,
    ADDRESS_OWN,
    ADDRESS_DENIED,
};

struct guard {
    const struct rules *rules;
    bool (*is_own)(int routing, const struct address *address);
    int routing;
};

extern const struct address loopback_ipv4, loopback_ipv6;

/* What the address is on every host and under every policy. */
enum address_class address_classify(const struct address *address);
/* "localhost" and the names beneath it, which mean loopback without a lookup. */
bool host_is_localhost(const struct host *host);
bool host_is_loopback(const struct host *host);

/* NULL if a connection to `host` may dial this address of it, or else the reason why not. */
const char *guard_objection(const struct guard *guard, const struct host *host,
                            const struct address *address, uint16_t port);
