/* What nsbox finds out about the process that it was started as. */
#pragma once

#include "launcher/resolve/resolve.h"

/* A closed standard stream gets a stand-in, so that no file of nsbox's lands on its number. */
int caller_fill_streams(struct error *error);
/* The streams and the kept descriptors must be fit to hand to the command. */
int caller_check_descriptors(const int_array *kept, struct error *error);
int caller_describe(struct caller *caller, const char *start_directory, struct arena *arena,
                    struct error *error);
