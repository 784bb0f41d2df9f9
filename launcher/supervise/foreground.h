/*
 * The sandbox's process group, and who is the terminal's foreground group. The sandbox gets a group
 * of its own, led by init, and the terminal with it, unless nsbox is one of several programs that
 * use the terminal, as in a pipeline. Then it stays in their group and the terminal is left alone.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/base.h"

struct foreground {
    int terminal; /* the controlling terminal, or -1 */
    pid_t init;
    pid_t inner_group;  /* the group inside that last had the terminal */
    pid_t watchdog;     /* gives a script its terminal back if nsbox is killed, or 0 */
    bool shares_group;  /* the sandbox stays in nsbox's group */
    bool serves_script; /* the sandbox takes the terminal from a group that nsbox does not lead */
    bool is_lent;       /* the sandbox got the terminal when the job last started or resumed */
};

/* Decides on the group, before init exists. */
void foreground_plan(struct foreground *foreground);
/* Makes the group and lends it the terminal, before init may go on. */
int foreground_begin(struct foreground *foreground, pid_t init, struct error *error);
/* True if nsbox's group has the terminal and the sandbox, in a group of its own, could have it. */
bool foreground_can_lend(const struct foreground *foreground);
/* Gives the terminal to the sandbox, if the shell has given it to nsbox's group. */
void foreground_lend(struct foreground *foreground);
/* Notes which group inside has the terminal, for the next foreground_lend. False if none has. */
bool foreground_save(struct foreground *foreground);
/* Takes the terminal from a running sandbox, for another process of nsbox's group. */
void foreground_reclaim(struct foreground *foreground);
/* Takes the terminal from a sandbox whose command has ended. False if it did not have it. */
bool foreground_restore(const struct foreground *foreground);
/* Restores the terminal and ends the watchdog, once init is reaped. */
void foreground_end(struct foreground *foreground);
