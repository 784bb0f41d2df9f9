/* Policy and a view of the files -> Plan. Changes nothing. */
#pragma once

#include "conf/policy.h"
#include "launcher/plan.h"
#include "launcher/resolve/view.h"

/* What the Plan depends on besides the policy and the files. */
struct caller {
    const char *start_directory; /* canonical */
    char *const *environment;
    const char *own_binary; /* NULL if it has no path */
    const char *terminal;   /* the device behind a standard stream, or NULL */
    const char *host_name;
    uid_t uid;
    gid_t gid;
    int landlock_abi; /* 0: none */
};

/* Fills all of a zeroed plan but its command. The plan points into the policy. */
int resolve(struct plan *plan, const struct policy *policy, const struct caller *caller,
            const struct view *view, struct error *error);

/* The zone that decides for a path as a user typed it, and in *canonical where it leads. */
const struct access_rule *resolve_explain(struct plan *plan, const struct caller *caller,
                                          const struct view *view, const char *path,
                                          const char **canonical, struct error *error);

/* Whether a canonical path is a protected name or lies in one, going by its names alone. */
bool path_is_protected(const char *path);
