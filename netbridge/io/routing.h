/* Addresses and routes, over a netlink socket. Failure is -1 and errno. */
#pragma once

#include "conf/host.h"

int routing_open(void);
/* Gives `lo` the address. For IPv4, the rest of the range becomes local too. */
int routing_add_to_loopback(int fd, const struct address_range *range);
/* Whether packets for the address stay on this host. Also true if the kernel cannot be asked. */
bool routing_is_local(int fd, const struct address *address);
