/* Creating the namespaces, and the ids within them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "launcher/plan.h"

/* Like fork, into all the Plan's namespaces in one step. Failure is -1 and errno. */
pid_t namespaces_fork(const struct plan *plan, bool with_user_namespace);
int namespaces_set_up_loopback(struct error *error);
/* Whether this process may make the other namespaces without a user namespace. */
bool namespaces_need_no_user(void);
/* Gives the process whose directory in /proc is `process` the caller's own ids. */
int namespaces_map_ids(int process, struct error *error);
