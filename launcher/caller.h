/* What nsbox finds out about the process that it was started as. */
#pragma once

#include "launcher/resolve/resolve.h"

/* The streams and the kept descriptors must be fit to hand to the command. */
int caller_check_descriptors(const int_array *kept, struct error *error);
int caller_describe(struct caller *caller, const char *start_directory, struct arena *arena,
                    struct error *error);
