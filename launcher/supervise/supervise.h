/* The supervisor is nsbox's own process. It stays outside, starts the others and waits for them. */
#pragma once

#include "conf/conf.h"
#include "launcher/plan.h"

/* The user whom the policy names. A user ID of 0 means that nsbox has no privilege to give up. */
struct user {
    struct ids ids;
    ARRAY(gid_t) groups;
};

/* Call this before anything looks at files or starts a process. Without a name it does nothing. */
int user_assume(struct user *user, const struct user_rule *rule, struct error *error);
/* These change back to root, and to the user again. With no `user`, they do nothing. */
int user_suspend(const struct user *user, struct error *error);
int user_resume(const struct user *user, struct error *error);

struct launch {
    const struct plan *plan;
    struct report_options reports;
    int landlock_abi;
    char **own_arguments;
    struct user user;
};

/*
 * Runs the Plan's command and returns the wait status to end with, once nothing of the run is left.
 * The error's text is empty unless there is something to report. Leaves signals blocked.
 */
int supervise(const struct launch *launch, struct error *error);
