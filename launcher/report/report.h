/* Tells the caller what was refused, and takes its answers. Runs outside, in nsbox itself. */
#pragma once

#include "base/base.h"
#include "conf/arguments.h"
#include "launcher/plan.h"
#include "netbridge/netbridge.h"

/* Every function below takes NULL, for a run with no reports. */
struct report;

/* Before anything starts: checks the descriptors. *report is NULL if none was asked for. */
int report_open(struct report **report, const struct report_options *options,
                const struct plan *plan, struct error *error);
bool report_needs_observer(const struct report *report);
struct network_listener report_network_listener(struct report *report);

/*
 * The sandbox is built and its command is starting. Takes over `observer`, the filter's listener,
 * which is -1 if there is none. `bridge` may be NULL.
 */
int report_start(struct report *report, const struct loop *loop, pid_t init, int observer,
                 struct netbridge *bridge, struct error *error);
void report_remask(struct report *report, const char *path);
/* Every process of the sandbox has ended. `wait_status` is how nsbox itself will end. */
void report_finish(struct report *report, int wait_status);
