/*
 * Reports what the sandbox refused (--violations, --suggest and --events-fd), and reads
 * --control-fd. It runs outside the sandbox, and enforces nothing.
 */
#pragma once

#include "conf/conf.h"
#include "launcher/broker/broker.h"
#include "netbridge/netbridge.h"

/* Every function below accepts NULL, for a run with no reports. */
struct report;

/* Checks the descriptors before anything starts. Sets *report to NULL if none was asked for. */
int report_open(struct report **report, const struct report_options *options,
                const struct plan *plan, struct error *error);
bool report_wants_refusals(const struct report *report);
struct network_subscriber report_network_subscriber(struct report *report);

/* Call this once the sandbox is built. `bridge` may be NULL. */
int report_start(struct report *report, const struct loop *loop, pid_t init,
                 struct netbridge *bridge, struct error *error);
/* `report` is not NULL here, since only a run that wants refusals has any. */
void report_call(struct report *report, const struct refusal *refusal);
void report_remask(struct report *report, const char *path);
void report_timeout(struct report *report);
/* It does nothing if the error's text is empty. */
void report_error(struct report *report, bool has_started, const struct error *error);
/* Call this once the sandbox is empty. `wait_status` is how nsbox itself will exit. */
void report_finish(struct report *report, int wait_status);
/* Sends all the events of a run that has failed before report_open. */
void report_early_failure(const struct report_options *options, const struct error *error);
