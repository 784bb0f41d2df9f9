#include "base/base.h"

#include <errno.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CREATE_RULESET_VERSION = 1, RULE_PATH_BENEATH = 1 };

bool landlock_is_absent(int errno_value)
{
    return errno_value == ENOSYS || errno_value == EOPNOTSUPP || errno_value == EPERM;
}

int landlock_query_abi(void)
{
    int abi = (int)syscall(SYS_landlock_create_ruleset, NULL, 0, CREATE_RULESET_VERSION);
    return abi < 0 && landlock_is_absent(errno) ? 0 : abi;
}

/* An older kernel accepts the members that it does not know as long as they are zero. */
int landlock_create(uint64_t handled_rights, uint64_t scopes)
{
    const struct {
        uint64_t handled_access_fs, handled_access_net, scoped;
    } attributes = {handled_rights, 0, scopes};
    return (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
}

int landlock_allow(int ruleset, int fd, uint64_t rights)
{
    const struct __attribute__((packed)) {
        uint64_t allowed_access;
        int32_t parent_fd;
    } rule = {rights, fd};
    return (int)syscall(SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &rule, 0);
}

int landlock_enforce(int ruleset)
{
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
