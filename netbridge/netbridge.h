/*
 * The only way out of the sandbox's network namespace, as the launcher sees it. Init opens the
 * listeners inside and passes them out; a confined process outside serves them.
 */
#pragma once

#include "base/base.h"
#include "conf/policy.h"

struct netbridge;

enum verdict { VERDICT_ALLOW, VERDICT_DENY, VERDICT_ASK };

/* The strings may hold any bytes. */
struct network_event {
    enum verdict verdict;
    const char *host;
    uint16_t port;       /* 0 for a name lookup */
    const char *reason;  /* on a deny */
    bool can_be_allowed; /* adding the host to allowed_domains would lift this deny */
};

struct network_listener {
    void (*heard)(void *context, const struct network_event *event); /* NULL: no reports */
    void *context;
};

/*
 * Outside, before init exists, in filtered mode only. Takes the published ports. The policy is the
 * Plan's, whose socket paths are canonical, and must outlive the bridge.
 */
struct netbridge *netbridge_open(const struct network_policy *policy, struct error *error);

/*
 * In init, once `lo` is up: opens the listeners and passes them out. Returns the descriptor, the
 * only one that init need keep, on which the bridge asks for sockets of this namespace.
 */
int netbridge_enter(struct netbridge *bridge, struct error *error);
/* In init, when that descriptor is readable. -1 once no more will be asked. */
int netbridge_serve_inside(int fd);

/* Outside, after netbridge_enter returned in init: the first client starts the bridge process. */
int netbridge_watch(struct netbridge *bridge, const struct loop *loop,
                    struct network_listener listener, struct error *error);
/* Adds to a domain list at once, and settles the asks that this decides. */
void netbridge_amend(struct netbridge *bridge, enum verdict verdict,
                     const struct host_pattern *pattern);
/*
 * Waits while what the command sent is still being delivered, then ends and reaps the bridge
 * process. Takes NULL too. The wait is cut short at `deadline`, unless that is 0, or by a blocked
 * HUP, INT, QUIT or TERM. Returns that signal if data was lost by it, and otherwise 0.
 */
int netbridge_close(struct netbridge *bridge, int64_t deadline);

/* The line that --explain-host prints for HOST:PORT. */
int netbridge_explain(struct text *text, const struct network_policy *policy, const char *target,
                      struct error *error);
/* The network's part of --plan. */
void netbridge_describe(struct text *text, const struct network_policy *policy);
