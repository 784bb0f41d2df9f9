/*
 * The calling thread's capabilities, as masks with one bit for each. Other threads keep theirs.
 * Failure is -1 and errno.
 */
#pragma once

#include <linux/capability.h>
#include <stdbool.h>
#include <stdint.h>

#define CAPABILITY_BIT(number) (UINT64_C(1) << (number))

int capabilities_in_effect(uint64_t *mask);
bool has_capability(int number);
/* Raises or lowers one capability in the effective set. It stays in the permitted set. */
int capability_set_effective(int number, bool is_raised);

/* Leaves only the effective capabilities that are in `mask`, and none inheritable or ambient. */
int capabilities_keep(uint64_t mask);
/* The same, but makes them inheritable and ambient too, so that they survive execve. */
int capabilities_keep_across_exec(uint64_t mask);
/* Removes all others from the bounding set. Needs CAP_SETPCAP. */
int capabilities_bound(uint64_t mask);
/*
 * capabilities_keep, made final: it also empties the bounding set and locks the securebits, so
 * that not even uid 0 gains anything from execve. Needs CAP_SETPCAP.
 */
int capabilities_drop_all_except(uint64_t mask);
