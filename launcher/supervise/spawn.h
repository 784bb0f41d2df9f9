/* Brings init into being, with its namespaces and ids, up to where it waits for MESSAGE_GO. */
#pragma once

#include "launcher/sandbox/init.h"

struct spawned {
    pid_t pid;
    int channel; /* nsbox's end */
};

int spawn_init(struct init *init, struct spawned *spawned, struct error *error);
