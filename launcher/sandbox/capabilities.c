#include "launcher/sandbox/capabilities.h"

#include <errno.h>
#include <linux/securebits.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#define HAS_BIT(mask, number) ((mask) >> (number)&1)

int capabilities_in_effect(uint64_t *mask)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[2];
    if (capget(&header, halves) < 0)
        return -1;
    *mask = halves[0].effective | (uint64_t)halves[1].effective << 32;
    return 0;
}

bool has_capability(int number)
{
    uint64_t held;
    return capabilities_in_effect(&held) == 0 && HAS_BIT(held, number);
}

int capabilities_bound(uint64_t mask)
{
    enum { FEWEST = 41, MOST = 64 }; /* as of Linux 5.9; the kernel itself says where they end */
    for (cap_value_t number = 0; number < MOST; number++)
        if (!HAS_BIT(mask, number) && cap_drop_bound(number) < 0)
            return errno == EINVAL && number >= FEWEST ? 0 : -1;
    return 0;
}

int capabilities_drop_all(void)
{
    const unsigned locked = SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP |
                            SECBIT_NO_SETUID_FIXUP_LOCKED | SECBIT_KEEP_CAPS_LOCKED |
                            SECBIT_NO_CAP_AMBIENT_RAISE | SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED;
    cap_t none = cap_init();
    bool is_done = none && cap_set_secbits(locked) == 0 && capabilities_bound(0) == 0 &&
                   cap_set_proc(none) == 0;
    cap_free(none);
    return is_done ? 0 : -1;
}

int capabilities_hand_on(uint64_t mask)
{
    uint64_t held;
    if (capabilities_in_effect(&held) < 0)
        return -1;
    held &= mask;
    uint32_t low = (uint32_t)held, high = (uint32_t)(held >> 32);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[2] = {{low, low, low}, {high, high, high}};
    if (capset(&header, halves) < 0)
        return -1;
    for (cap_value_t number = 0; number < cap_max_bits(); number++)
        if (HAS_BIT(held, number) && prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) < 0)
            return -1;
    return 0;
}
