/* nsbox's own process under a Plan with a struct plain_child: it reports, and waits. */
#pragma once

#include "launcher/plan.h"

/* Returns the command's exit status as a shell gives it, or -1 if the command never ran. */
int parent_run(const struct plan *plan, struct error *error);
