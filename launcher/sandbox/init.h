/* Init, PID 1 of the sandbox: it builds the sandbox, starts the command and outlives it. */
#pragma once

#include <signal.h>

#include "launcher/plan.h"
#include "netbridge/netbridge.h"

/* How the caller left the signals, which is how the command gets them. */
struct caller_signals {
    sigset_t mask;
    bool ignores_children;
};

struct init {
    const struct plan *plan;
    char **own_arguments; /* nsbox's, which init and the keeper overwrite; NULL leaves them */
    struct caller_signals signals;
    struct netbridge *bridge; /* NULL if there is none */
    int landlock_abi;
    bool has_user_namespace;
    bool shares_group; /* with nsbox, and so perhaps with strangers */
    bool relays_keys;  /* it gets the terminal from a script, which must still hear Ctrl-C */
    bool is_observed;
    int channel; /* to nsbox */
};

_Noreturn void init_main(const struct init *init);
