/* The differential fuzzer, which docs/fuzzing.md describes. */
#pragma once

#include <stdbool.h>

/* This line ends the trace of a sequence. */
#define END_OF_SEQUENCE "end\n"

enum { CALLS_PER_SEQUENCE = 250 };

/* Makes one seed's calls beneath the working directory, prints their results and cleans up. */
void run_sequence(unsigned seed, bool has_openat2);
