/* What the files of launcher/sandbox/ share among themselves. */
#pragma once

#include "launcher/sandbox/sandbox.h"

/* ---- These need no namespace. ---- */

/* confine.c: each of these restricts the calling process and its children for good. */

/* Needs CAP_SETPCAP. */
int confine_capabilities(struct error *error);
/* Makes the process not dumpable, and sets no_new_privs. The rest need that, or CAP_SYS_ADMIN. */
int confine_privileges(struct error *error);
/* `root` is the directory in which the Plan's paths are looked up. */
int confine_with_landlock(const struct sandbox *sandbox, int root, struct error *error);
/* For a launch with no namespaces. This restricts nothing yet. The inner one is sandbox->ruleset.
 */
int confine_make_rulesets(struct sandbox *sandbox, int *outer, struct error *error);
int confine_with_seccomp(const struct sandbox *sandbox, struct error *error);
/* Closes all but the standard streams, the Plan's kept descriptors and `own`. */
int confine_descriptors(const struct plan *plan, const int *own, size_t count, struct error *error);

/* command.c */

/* Returns the command's PID once it has called execve(2), or has sent FAILED and exited. The caller
 * must send it the signal *stop, unless that is 0. */
pid_t command_start(const struct sandbox *sandbox, int *stop, struct error *error);

/* ---- These run only in init, inside the new namespaces. ---- */

/* init.c */

_Noreturn void init_main(const struct sandbox *sandbox);

/* mounts.c */

/* Makes the tree this process's root, and drops the last reference to the host's. */
int mounts_enter(struct mount_tree *tree, struct error *error);

/* masks.c: failure is -1 and errno. */

int mask_fill_staging(struct mount_tree *tree);
/* Does what mask_apply does in half the system calls, for a file in `directory`. */
int mask_hide_file(const struct mount_tree *tree, int directory, const struct mount_op *op);
/* Returns 0 if the name in another letter case leads around the mask, and 1 if it does not. */
int mask_covers_other_case(const struct mount_tree *tree, const struct mount_op *op);

/* inherited.c */

/* Call this after the last mount and before mounts_enter. */
int inherited_reopen(const struct mount_tree *tree, const struct sandbox *sandbox,
                     struct error *error);

/* reaper.c */

/* Starts the command, and returns when no other process of the sandbox is left. */
int reaper_run(const struct sandbox *sandbox, int socket_requests, int monitor,
               struct error *error);
