/* The last steps, which are the command's alone, and its exec. */
#pragma once

#include "launcher/sandbox/init.h"

/* In the command's process: waits for nsbox's word, then sets the limits and signals. */
int command_prepare(const struct init *init, struct error *error);
/* Returns only if exec fails, and then the exit status for that. */
int command_execute(const char *program, const struct plan *plan, struct error *error);
/* Returns once the command's process has called exec, or told nsbox why it could not and exited. */
pid_t command_start(const struct init *init, struct error *error);
