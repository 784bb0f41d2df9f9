/* Brings init into being, with its namespaces and ids, up to where it waits for MESSAGE_GO. */
#pragma once

#include "launcher/sandbox/init.h"

/* Returns init's pid, and nsbox's end of the channel to it in *channel. */
pid_t spawn_init(struct init *init, int *channel, struct error *error);
