/* The bridge process. It parses hostile bytes with the user's rights, so it confines itself. */
#pragma once

#include <sys/types.h>

#include "netbridge/control.h"
#include "netbridge/doors.h"

struct bridge_setup {
    const struct network_policy *policy;
    door_array doors;
    amendment_array amendments; /* that came before the process */
    int control;                /* to nsbox */
    int inside;                 /* to init */
    pid_t parent;
    bool reports; /* nsbox wants to hear of events */
};

/* In a fresh child of nsbox. */
_Noreturn void bridge_main(const struct bridge_setup *setup);
