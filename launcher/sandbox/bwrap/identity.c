#include "launcher/sandbox/bwrap/identity.h"

#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/capabilities.h"
#include "base/fd.h"

int identity_join(const struct identity *identity, struct error *error)
{
    if (identity->outer_user_namespace >= 0 &&
        setns(identity->outer_user_namespace, CLONE_NEWUSER) < 0)
        return fail_errno(error, "cannot join the user namespace");
    if (identity->outer_pid_namespace >= 0 &&
        setns(identity->outer_pid_namespace, CLONE_NEWPID) < 0)
        return fail_errno(error, "cannot join the PID namespace");
    return 0;
}

int identity_map(const struct identity *identity, int process, struct error *error)
{
    if (identity->maps_written >= 0)
        return 0;
    return ids_map_one(process, identity->mapped, (struct ids){geteuid(), getegid()}, error);
}

/* The mounts are still to come, so the capabilities have to outlast the change of uid. */
static int switch_user(uid_t uid)
{
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 || setuid(uid) < 0)
        return -1;
    return prctl(PR_SET_SECUREBITS, 0);
}

int identity_assume(const struct identity *identity, int self, struct error *error)
{
    if (identity->exec_label && write_file(self, "attr/exec", identity->exec_label) < 0)
        return fail_errno(error, "cannot set the exec label %s", identity->exec_label);
    if (identity->file_label && write_file(self, "attr/fscreate", identity->file_label) < 0)
        return fail_errno(error, "cannot set the file label %s", identity->file_label);
    if (identity->assumed.gid != (gid_t)-1 && setgid(identity->assumed.gid) < 0)
        return fail_errno(error, "cannot switch to gid %u", identity->assumed.gid);
    if (identity->assumed.uid != (uid_t)-1 && switch_user(identity->assumed.uid) < 0)
        return fail_errno(error, "cannot switch to uid %u", identity->assumed.uid);
    return 0;
}

/* A limit of one is used up by the nested namespace, from which it cannot be raised. */
static int nest(const struct identity *identity, int self, struct error *error)
{
    if (identity->forbids_user_namespaces &&
        write_file(self, "../sys/user/max_user_namespaces", "1") < 0)
        return fail_errno(error, "cannot set user.max_user_namespaces in the sandbox");
    if (unshare(CLONE_NEWUSER) < 0)
        return fail_errno(error, "cannot nest a user namespace");
    return ids_map_one(self, identity->nested, identity->mapped, error);
}

int identity_settle(const struct init *init, int self, struct error *error)
{
    const struct identity *identity = init->plan->identity;
    bool moves_on = identity->inner_user_namespace >= 0;
    bool is_bounded =
        (init->has_user_namespace || identity->outer_user_namespace >= 0) && !moves_on;
    if (moves_on && setns(identity->inner_user_namespace, CLONE_NEWUSER) < 0)
        return fail_errno(error, "cannot join the inner user namespace");
    if (identity->nests && init->has_user_namespace && nest(identity, self, error) < 0)
        return -1;
    if (identity->expects_no_user_namespaces && unshare(CLONE_NEWUSER) == 0)
        return fail(error, "cannot rule out further user namespaces");
    if ((is_bounded && capabilities_bound(identity->capabilities) < 0) ||
        (identity->hands_capabilities_on &&
         capabilities_keep_across_exec(identity->capabilities) < 0))
        return fail_errno(error, "cannot set the capabilities");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot set no_new_privs");
    return 0;
}
