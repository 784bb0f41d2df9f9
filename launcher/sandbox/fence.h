/* Landlock, the second fence: for writes, for signals and for the host's Unix sockets. */
#pragma once

#include "launcher/plan.h"

/* The kernel's Landlock ABI, 0 if it has none, or -1. */
int fence_abi(struct error *error);
bool fence_holds_signals(int abi);
/* Fences this process in. `root` is the finished tree. Needs no_new_privs or CAP_SYS_ADMIN. */
int fence_raise(const struct plan *plan, int abi, int root, struct error *error);
