/* Telling apart the reasons for which a kernel refuses namespaces. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* What can be seen from this process. Zeroed, it describes a machine that refuses nothing. */
struct surroundings {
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

void surroundings_gather(struct surroundings *found);

/* doctor_explain_refusal, as a pure function of the surroundings. */
void refusal_explain(struct error *error, int errno_value, const struct surroundings *found);
