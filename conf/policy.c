#include "conf/policy.h"

void policy_init(struct policy *policy)
{
    *policy = (struct policy){.files.search_depth = 3};
}

void policy_free(struct policy *policy)
{
    ARRAY_FREE(&policy->files.allow_write);
    ARRAY_FREE(&policy->files.deny_write);
    ARRAY_FREE(&policy->files.allow_read);
    ARRAY_FREE(&policy->files.deny_read);
    ARRAY_FREE(&policy->files.tmpfs);
    ARRAY_FREE(&policy->files.devices);
    ARRAY_FREE(&policy->files.unprotect);
    ARRAY_FREE(&policy->files.policy_files);
    ARRAY_FREE(&policy->network.allowed);
    ARRAY_FREE(&policy->network.denied);
    ARRAY_FREE(&policy->network.denied_addresses);
    ARRAY_FREE(&policy->network.bridges);
    ARRAY_FREE(&policy->network.published);
    ARRAY_FREE(&policy->network.allowed_sockets);
    ARRAY_FREE(&policy->process.set_env);
    ARRAY_FREE(&policy->process.unset_env);
    ARRAY_FREE(&policy->process.keep_env);
    ARRAY_FREE(&policy->process.keep_fds);
    ARRAY_FREE(&policy->process.allow_syscalls);
    ARRAY_FREE(&policy->process.limits);
    arena_free(&policy->arena);
}
