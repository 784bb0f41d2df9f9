/* Why the host refuses to let a sandbox start, and what would fix that. */
#pragma once

#include <stdbool.h>

#include "base/base.h"

/* What can be seen from this process. Zeroed, it describes a machine that refuses nothing. */
struct host_probe {
    bool inside_nsbox;
    bool filter_refuses_namespaces, filter_refuses_mounts, filter_refuses_chroot;
    bool lacks_mount_api;
    bool lacks_proc;
    const char *missing_option; /* such as "CONFIG_NET_NS" */
    const char *zero_limit;     /* such as "user.max_net_namespaces" */
    bool userns_clone_is_off;
    bool in_chroot;
    bool root_lacks_setfcap;
    const char *missing_capability; /* of a caller that has CAP_SYS_ADMIN */
    bool apparmor_restricts_userns, apparmor_confines;
};

struct diagnosis {
    char cause[256];
    const char *fix;
};

/* Looks at the calling process, so it sees most from outside the new namespaces. */
void probe_host(struct host_probe *found);
/* Finds what would make a step of the set-up fail with this errno. It only reads its arguments. */
bool diagnose(int errno_value, const struct host_probe *found, struct diagnosis *diagnosis);

/* Both of the above, for an error with the code ERROR_HOST_REFUSED. False for any other. */
bool diagnose_error(const struct error *error, struct diagnosis *diagnosis);
/* Adds the cause and the fix, if they are known, to the text of an error that is to be shown. */
void diagnosis_append(struct error *error);
