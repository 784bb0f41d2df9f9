/* The writable folders that the policy asks to have created on the host. */
#pragma once

#include "launcher/plan.h"

int folders_make(const struct plan *plan, struct error *error);
/* For a command that never ran. Takes only empty folders. */
void folders_remove(const struct plan *plan);
