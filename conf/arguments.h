/* The command line, with the policy files that it names. */
#pragma once

#include "conf/policy.h"

enum action { ACTION_RUN, ACTION_PLAN, ACTION_EXPLAIN, ACTION_DOCTOR, ACTION_HELP, ACTION_VERSION };

/* One --explain or --explain-host. */
struct question {
    bool is_host;
    const char *text;
};

struct report_options {
    bool violations, suggest;
    int events_fd, control_fd; /* -1: none */
};

/* Holds copies of the arguments, so that the originals can be wiped. */
struct invocation {
    enum action action;
    struct policy policy;
    const char *start_directory;
    string_array command; /* ends in a NULL that `count` includes; empty if there is none */
    ARRAY(struct question) questions;
    struct report_options reports;
};

/* Also overwrites a proxy password in `argv`, which other processes can read. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, char *const *environment,
                     struct error *error);
void invocation_free(struct invocation *invocation);

struct text;
void help_text(struct text *text);
