/* Scripts match bubblewrap's messages, so the sandbox's own are put into its words. */
#pragma once

#include "base/error.h"

/* Replaces the opening words. The path, the reason and any cure stay. */
void reword_as_bubblewrap(struct error *error);
