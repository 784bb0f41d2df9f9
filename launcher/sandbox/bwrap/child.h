/* Init's last stage under a Plan with a struct plain_child. */
#pragma once

#include "launcher/sandbox/init.h"

/* Becomes the command, or else its waiter, which returns when it has no child left. */
int child_run(const struct init *init, struct error *error);
