/* Init's life once the sandbox stands: it reaps, passes signals on and keeps the time. */
#pragma once

#include "launcher/sandbox/init.h"

/* Starts the command, and returns when nothing else is left inside. */
int reaper_run(const struct init *init, int socket_requests, int keeper, struct error *error);
