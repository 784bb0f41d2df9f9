/* Which connections go through a parent proxy. */
#pragma once

#include "conf/policy.h"

/* NULL if the host is dialled directly. */
const struct parent_proxy *parent_for(const struct network_policy *policy, bool is_plain_http,
                                      const struct host *host, uint16_t port);
