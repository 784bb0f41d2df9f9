/* The writable directories that the policy asks to have created on the host. */
#pragma once

#include "launcher/plan.h"

int directories_make(const struct plan *plan, struct error *error);
/* For a command that never ran. Takes only empty directories. */
void directories_remove(const struct plan *plan);
