#include "launcher/sandbox/capabilities.h"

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

int capabilities_bound(uint64_t mask)
{
    for (cap_value_t number = 0; number < cap_max_bits(); number++)
        if (!HAS_BIT(mask, number) && prctl(PR_CAPBSET_DROP, number, 0, 0, 0) < 0)
            return -1;
    return 0;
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
