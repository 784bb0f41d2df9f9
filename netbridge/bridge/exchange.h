/*
 * Forwards one plain HTTP request and its response. Nothing after the request's body is read until
 * the response is over, so the next request, pipelined or not, is judged like the first.
 */
#pragma once

#include "netbridge/bridge/connection.h"

/* The request is allowed, and its server is connected. */
void exchange_start(struct connection *connection);
