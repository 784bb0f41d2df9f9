/* Reads what a client of the proxy ports asks for, in HTTP or SOCKS. */
#pragma once

#include "netbridge/bridge/connection.h"

/* For a new connection, and for one that is kept alive. */
void proxy_await_request(struct connection *connection);
