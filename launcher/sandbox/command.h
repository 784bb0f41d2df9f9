/* The last steps, which are the command's alone, and its exec. */
#pragma once

#include "launcher/sandbox/init.h"

/* Returns once the command's process has called exec, or told nsbox why it could not and exited. */
pid_t command_start(const struct init *init, struct error *error);
