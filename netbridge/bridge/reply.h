/* What nsbox itself tells a client, in the client's protocol. All but the first end the talk. */
#pragma once

#include "netbridge/bridge/connection.h"

/* Queues the answer that opens a tunnel. */
void reply_connected(struct connection *connection);
void reply_denied(struct connection *connection, const char *reason);
void reply_unreachable(struct connection *connection, int error, const char *reason);
/* `status` is a code and its phrase. */
void reply_http_error(struct connection *connection, const char *status, const char *reason);
void reply_socks_unsupported(struct connection *connection);
/* Sends what is queued, if anything, and closes without a reset that could overtake it. */
void reply_and_close(struct connection *connection);
