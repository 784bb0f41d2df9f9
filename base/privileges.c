#include "base/base.h"

#include <errno.h>
#include <linux/securebits.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux 5.9 has 41 capabilities. Past a newer kernel's last one, prctl(2) fails with EINVAL. */
enum { FEWEST_CAPABILITIES = 41, MOST_CAPABILITIES = 64 };

struct capability_sets {
    uint64_t effective, permitted, inheritable;
};

/* These are in numeric order. Debian's cap_from_name(3) does not link with musl. */
/* clang-format off */
static const char *const capability_names[] = {
    "chown", "dac_override", "dac_read_search", "fowner", "fsetid", "kill", "setgid", "setuid",
    "setpcap", "linux_immutable", "net_bind_service", "net_broadcast", "net_admin", "net_raw",
    "ipc_lock", "ipc_owner", "sys_module", "sys_rawio", "sys_chroot", "sys_ptrace", "sys_pacct",
    "sys_admin", "sys_boot", "sys_nice", "sys_resource", "sys_time", "sys_tty_config", "mknod",
    "lease", "audit_write", "audit_control", "setfcap", "mac_override", "mac_admin", "syslog",
    "wake_alarm", "block_suspend", "audit_read", "perfmon", "bpf", "checkpoint_restore",
};
/* clang-format on */

int capability_from_name(const char *name)
{
    if (strncasecmp(name, "cap_", strlen("cap_")) != 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(capability_names); i++)
        if (strcasecmp(name + strlen("cap_"), capability_names[i]) == 0)
            return (int)i;
    return -1;
}

static int get_sets(struct capability_sets *sets)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[2];
    if (capget(&header, halves) < 0)
        return -1;
    sets->effective = halves[0].effective | (uint64_t)halves[1].effective << 32;
    sets->permitted = halves[0].permitted | (uint64_t)halves[1].permitted << 32;
    sets->inheritable = halves[0].inheritable | (uint64_t)halves[1].inheritable << 32;
    return 0;
}

static int set_sets(struct capability_sets sets)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[2];
    for (int i = 0; i < 2; i++) {
        halves[i].effective = (uint32_t)(sets.effective >> 32 * i);
        halves[i].permitted = (uint32_t)(sets.permitted >> 32 * i);
        halves[i].inheritable = (uint32_t)(sets.inheritable >> 32 * i);
    }
    return capset(&header, halves);
}

int capabilities_in_effect(uint64_t *mask)
{
    struct capability_sets sets;
    if (get_sets(&sets) < 0)
        return -1;
    *mask = sets.effective;
    return 0;
}

bool has_capability(int number)
{
    uint64_t held;
    return capabilities_in_effect(&held) == 0 && (held & CAPABILITY_BIT(number));
}

int capability_set_effective(int number, bool is_raised)
{
    struct capability_sets sets;
    if (get_sets(&sets) < 0)
        return -1;
    sets.effective &= ~CAPABILITY_BIT(number);
    sets.effective |= is_raised ? CAPABILITY_BIT(number) : 0;
    return set_sets(sets);
}

/* The kernel clears an ambient capability as soon as it is no longer inheritable. */
int capabilities_keep(uint64_t mask)
{
    uint64_t held = 0;
    if (mask && capabilities_in_effect(&held) < 0)
        return -1;
    return set_sets((struct capability_sets){held & mask, held & mask, 0});
}

int capabilities_keep_across_exec(uint64_t mask)
{
    uint64_t held;
    if (capabilities_in_effect(&held) < 0)
        return -1;
    held &= mask;
    if (set_sets((struct capability_sets){held, held, held}) < 0)
        return -1;
    for (int number = 0; number < MOST_CAPABILITIES; number++)
        if ((held & CAPABILITY_BIT(number)) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) < 0)
            return -1;
    return 0;
}

int capabilities_bound(uint64_t mask)
{
    for (cap_value_t number = 0; number < MOST_CAPABILITIES; number++)
        if (!(mask & CAPABILITY_BIT(number)) && cap_drop_bound(number) < 0)
            return errno == EINVAL && number >= FEWEST_CAPABILITIES ? 0 : -1;
    return 0;
}

int capabilities_drop_all_except(uint64_t mask)
{
    const unsigned locked = SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP |
                            SECBIT_NO_SETUID_FIXUP_LOCKED | SECBIT_KEEP_CAPS_LOCKED |
                            SECBIT_NO_CAP_AMBIENT_RAISE | SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED;
    if (cap_set_secbits(locked) < 0 || capabilities_bound(0) < 0)
        return -1;
    return capabilities_keep(mask);
}

enum { CREATE_RULESET_VERSION = 1, RULE_PATH_BENEATH = 1 };

bool landlock_is_absent(int errno_value)
{
    return errno_value == ENOSYS || errno_value == EOPNOTSUPP || errno_value == EPERM;
}

int landlock_query_abi(struct error *error)
{
    int abi = (int)syscall(SYS_landlock_create_ruleset, NULL, 0, CREATE_RULESET_VERSION);
    if (abi >= 0)
        return abi;
    return landlock_is_absent(errno) ? 0
                                     : fail_errno(error, "cannot ask the kernel about Landlock");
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
