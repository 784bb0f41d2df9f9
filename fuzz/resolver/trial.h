/* One scenario, put through the real resolver and compared with the oracle. */
#pragma once

#include "conf/arguments.h"
#include "fuzz/resolver/model.h"
#include "fuzz/resolver/oracle.h"
#include "launcher/resolve/resolve.h"

/* The resolver's answer to one form of the policy. */
struct launch {
    struct invocation invocation;
    struct plan plan;
    struct model model;
    unsigned *rights; /* the model's, with the modes applied */
    bool starts;
    struct error refusal;
};

/* OPENED is the policy as written, before a command closed any of the caller's directories. */
enum form { AS_WRITTEN, REORDERED, LESS_ONE_DENY, OPENED, FORMS };

struct trial {
    const struct scenario *scenario;
    struct tree tree;
    struct caller caller;
    string_array environment; /* ends in NULL */
    struct launch launches[FORMS];
    struct verdict verdict;
    bool is_valid; /* the flags could be read */
};

/* Fails with the first disagreement. The trial must be freed either way. */
int trial_run(struct trial *trial, const struct scenario *scenario, struct error *error);
void trial_free(struct trial *trial);

/* The checks, for a trial whose plans are made and modelled. */
int check_trial(struct trial *trial, struct error *error);

typedef int scenario_check(const struct scenario *scenario, const void *context,
                           struct error *error);
/* A whole trial, which needs no context. */
scenario_check try_scenario;

/* Drops every line without which `check` still fails, then prints the failure and what is left. */
void report_failure(struct scenario *scenario, scenario_check *check, const void *context);
