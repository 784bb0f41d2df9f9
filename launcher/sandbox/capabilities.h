/* This process's capabilities as masks, a bit for each. Failure is -1 and errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

int capabilities_in_effect(uint64_t *mask);
bool has_capability(int number);
/* Takes all others out of the bounding set. */
int capabilities_bound(uint64_t mask);
/* Empties all five sets, and locks the securebits so that uid 0 regains nothing by exec. */
int capabilities_drop_all(void);
/* Keeps those of `mask` that are held, and no other, in a way that lasts through exec. */
int capabilities_hand_on(uint64_t mask);
