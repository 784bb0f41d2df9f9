/*
 * The name server inside, for programs that ignore the proxy. It never asks another. A name that
 * may be reached gets a stand-in address, whose doors are open before the answer is sent.
 */
#pragma once

#include "netbridge/bridge/connection.h"

/* Serves the UDP socket, and keeps at most `max_doors` open for names. */
struct stub *stub_open(struct bridge *bridge, int fd, size_t max_doors);
/* Answers the queries of a TCP client until it closes or falls silent. */
void stub_await_query(struct connection *connection);
/* The name that the address stands in for, or NULL. */
const struct host *stub_name_at(const struct stub *stub, const struct address *address);
