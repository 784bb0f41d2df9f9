/* The supervisor is nsbox's own process. It stays outside, starts the others and waits for them. */
#pragma once

#include "conf/conf.h"
#include "launcher/plan.h"

struct launch {
    const struct plan *plan;
    struct report_options reports;
    int landlock_abi;
    char **own_arguments;
};

/*
 * Runs the Plan's command and returns the wait status to end with, once nothing of the run is left.
 * The error's text is empty unless there is something to report. Leaves signals blocked.
 */
int supervise(const struct launch *launch, struct error *error);
