/* The policy lines that --suggest prints. Nothing here applies them. */
#pragma once

#include "launcher/report/judge.h"
#include "netbridge/netbridge.h"

enum { MAX_SUGGESTIONS = 1000 }; /* of each key */

/* A zeroed one is empty. */
struct suggestions {
    ARRAY(char *) paths; /* none lies within another */
    ARRAY(struct host_pattern) hosts;
    bool withheld, overflowed;
    char *homes[2]; /* the one in HOME and the account's; each is canonical, or NULL */
};

void suggestions_open(struct suggestions *suggestions);
void suggest_for_write(struct suggestions *suggestions, const struct plan *plan,
                       const struct refusal *refusal);
void suggest_for_host(struct suggestions *suggestions, const struct network_event *denial);
/* Adds nothing if nothing was refused. */
void suggestions_print(const struct suggestions *suggestions, struct text *text);
void suggestions_free(struct suggestions *suggestions);
