/* Random scenarios, and small changes to one. The same seed gives the same result. */
#pragma once

#include <stdint.h>

#include "fuzz/resolver/scenario.h"

void scenario_generate(struct scenario *scenario, uint64_t seed);
void scenario_mutate(struct scenario *scenario, uint64_t seed);
