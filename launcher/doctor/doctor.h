/* Finds out which kernel features work on this host, and why it refuses to start a sandbox. */
#pragma once

#include "base/base.h"
#include "launcher/resolve/resolve.h"

/* ---- doctor.c ---- */

/* Runs --doctor. Returns the exit status, which is 0 if a sandbox can start. */
int doctor_main(void);

/* ---- trial.c ---- */

enum trial_place { OUTSIDE, IN_ALL_NAMESPACES, WITHOUT_USER_NAMESPACE };

/* With no `try`, only getting to the place is tried. */
int try_in_child(int (*try)(struct error *), enum trial_place place, struct error *error);
/* These two need a mount namespace of their own. */
int try_mounts(struct error *error);
int try_pivot_root(struct error *error);

/*
 * Sets the caller's back end by the `namespaces` key. If neither can work, `auto` keeps the one
 * with namespaces, whose failure then names the cause.
 */
int choose_back_end(struct caller *caller, enum tristate namespaces, struct arena *arena,
                    struct error *error);
/* If the host has refused namespaces, this adds whether the other back end would start. */
void append_alternative(struct error *error);

/* ---- diagnosis.c ---- */

/* What can be seen from this process. Zeroed, it describes a machine that refuses nothing. */
struct host_probe {
    bool inside_nsbox;
    bool filter_refuses_namespaces, filter_refuses_mounts, filter_refuses_chroot;
    bool lacks_mount_api;
    bool lacks_proc;
    const char *missing_option; /* An example is "CONFIG_NET_NS". */
    const char *zero_limit;     /* An example is "user.max_net_namespaces". */
    bool userns_clone_is_off;
    bool in_chroot;
    bool root_lacks_setfcap;
    const char *missing_capability; /* This is set only for a caller with CAP_SYS_ADMIN. */
    bool apparmor_restricts_userns, apparmor_confines;
};

struct diagnosis {
    char cause[256];
    const char *fix;
};

enum likelihood { UNLIKELY, POSSIBLE, CERTAIN };

/* Says, in a few system calls, whether the host may refuse namespaces. */
enum likelihood probe_refusal(void);
/* Finds what would make a step of the set-up fail with this errno. It only reads its arguments. */
bool diagnose(int errno_value, const struct host_probe *found, struct diagnosis *diagnosis);

/* Probes the host for an error with the code ERROR_HOST_REFUSED. Returns false for any other. */
bool diagnose_error(const struct error *error, struct diagnosis *diagnosis);
/* Adds the cause and the fix, if they are known, to the text of an error that is to be shown. */
void diagnosis_append(struct error *error);
