/* The command has ended. On a real network what it sent last would still arrive; so it does here.
 */
#pragma once

#include "netbridge/bridge/bridge.h"

/* Closes each connection that has nothing left to deliver or has stalled, or else all of them. */
void tails_check(struct bridge *bridge, bool ends_all);
