#include "launcher/bwrap/capability.h"

#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

/* In the order of their numbers. */
/* clang-format off */
static const char *const names[] = {
    "chown", "dac_override", "dac_read_search", "fowner", "fsetid", "kill", "setgid", "setuid",
    "setpcap", "linux_immutable", "net_bind_service", "net_broadcast", "net_admin", "net_raw",
    "ipc_lock", "ipc_owner", "sys_module", "sys_rawio", "sys_chroot", "sys_ptrace", "sys_pacct",
    "sys_admin", "sys_boot", "sys_nice", "sys_resource", "sys_time", "sys_tty_config", "mknod",
    "lease", "audit_write", "audit_control", "setfcap", "mac_override", "mac_admin", "syslog",
    "wake_alarm", "block_suspend", "audit_read", "perfmon", "bpf", "checkpoint_restore",
};
/* clang-format on */

uint64_t capability_mask(const char *word)
{
    unsigned long long number;
    if (strcasecmp(word, "all") == 0)
        return UINT64_MAX;
    if (parse_number(word, strlen(word), 63, &number)) /* bubblewrap reads 010 as octal */
        return word[0] == '0' && word[1] ? 0 : UINT64_C(1) << number;
    if (strncasecmp(word, "cap_", strlen("cap_")) != 0)
        return 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(word + strlen("cap_"), names[i]) == 0)
            return UINT64_C(1) << i;
    return 0;
}
