/* The live mode: a scenario on disk, the real program, and a probe that tries every path. */
#pragma once

#include "fuzz/resolver/trial.h"

#define NSBOX_PATH TOOLS_DIRECTORY "/nsbox"
#define PROBE_PATH TOOLS_DIRECTORY "/probe"

/* The inode limit of the scenario's file systems, by which the probe tells them from stand-ins. */
enum { HOST_INODES = 77777 };

/*
 * A scenario with this flag runs on the other back end. The model is still that of the mounts and
 * the broker, since both back ends must keep the same rules.
 */
#define NO_NAMESPACES_FLAG "--namespaces=no"
bool has_namespaces(const struct scenario *scenario);

/* Makes the tree this process's root, in namespaces of its own, with the programs in it. */
int disk_enter(const struct mock_tree *tree, const char *nsbox, struct error *error);
/* Takes the caller's uid and working directory. */
int disk_become_caller(const struct mock_tree *tree, struct error *error);
/* After the run: nothing has been left behind, and nothing is gone that had to stay. */
int disk_check(const struct trial *trial, struct error *error);

/* Runs in the sandbox. Adds a line to `journal` for each attempt that should or may be reported. */
int probe(const struct trial *trial, struct text *journal, struct error *error);

/* A journal line is one of these, then for each path of the call a tab and the event's text. */
enum { JOURNAL_REFUSED = 'R', JOURNAL_FAILED_ANYWAY = 'F' };

void journal_add(struct text *journal, char kind, const char *call, const char *path,
                 const char *second_path);
/* The events name every write that the sandbox refused, and none that it let through. */
int journal_check(const char *journal, const char *events, struct error *error);

struct live_options {
    const char *nsbox;
    bool with_events;
};

/* A scenario is skipped if it means something else on disk than in memory. */
enum outcome { OUTCOME_PROBED, OUTCOME_REFUSED, OUTCOME_SKIPPED, OUTCOME_FAILED, OUTCOMES };

enum outcome live_run(const struct scenario *scenario, const struct live_options *options,
                      struct error *error);
