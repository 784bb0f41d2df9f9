#pragma once

#include "netbridge/bridge/process.h"

/* Leaves nsbox's terminal, signals and descriptors behind, but dies with it. */
int detach_from_nsbox(const struct bridge_setup *setup, struct error *error);
/* After this the process cannot be traced, start a program or write a file. */
int confine_bridge(const struct network_policy *policy, struct error *error);
