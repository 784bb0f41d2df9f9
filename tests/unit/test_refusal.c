#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "launcher/doctor/refusal.h"

#include <cmocka.h>

static const struct {
    struct surroundings found;
    int errno_value;
    const char *phrase;
} cases[] = {
    {{.inside_nsbox = true, .filter_refuses_namespaces = true}, EPERM, "inside nsbox"},
    {{.filter_refuses_namespaces = true}, EPERM, "profile refuses new namespaces"},
    {{.filter_refuses_mounts = true}, ENOSYS, "profile refuses the mount calls"},
    {{.filter_refuses_chroot = true}, EPERM, "allow pivot_root"},
    {{.userns_clone_is_off = true}, EPERM, "unprivileged_userns_clone=1"},
    {{.missing_option = "CONFIG_USER_NS"}, EINVAL, "CONFIG_USER_NS is not set"},
    {{.zero_limit = "user.max_net_namespaces"}, ENOSPC, "user.max_net_namespaces is 0"},
    {{0}, ENOSPC, "used up"},
    {{.in_chroot = true}, EPERM, "this is a chroot"},
    {{.lacks_proc = true}, ENOENT, "/proc is not mounted"},
    {{.root_lacks_setfcap = true}, EPERM, "CAP_SETFCAP"},
    {{.missing_capability = "CAP_NET_ADMIN"}, EPERM, "CAP_NET_ADMIN is needed"},
    {{.lacks_mount_api = true}, ENOSYS, "Linux 5.12"},
    {{.apparmor_confines = true}, EACCES, "apparmor=unconfined"},
    {{.apparmor_restricts_userns = true}, EPERM, "apparmor_parser"},
    {{.apparmor_restricts_userns = true}, EACCES, "apparmor_parser"},
    {{0}, EACCES, "SELinux"},

    /* A variable that was merely inherited is no cause. */
    {{.inside_nsbox = true, .in_chroot = true}, EPERM, "this is a chroot"},
    /* Stock Docker on Ubuntu: the filter answers first, then the container's own profile. */
    {{.filter_refuses_namespaces = true, .apparmor_confines = true}, EPERM, "seccomp"},
    {{.apparmor_confines = true, .apparmor_restricts_userns = true}, EACCES, "apparmor=unconfined"},
    /* What is present but gives another errno is not blamed. */
    {{.zero_limit = "user.max_user_namespaces", .in_chroot = true}, EPERM, "this is a chroot"},
    {{.apparmor_restricts_userns = true}, ENOSPC, "used up"},
};

static void each_cause_is_named_with_a_cure(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = {"the step"};
        refusal_explain(&error, cases[i].errno_value, &cases[i].found);
        if (!starts_with(error.text, "the step. Cause: ") || !strstr(error.text, ". Cure: ") ||
            !strstr(error.text, cases[i].phrase))
            fail_msg("expected \"%s\" in \"%s\"", cases[i].phrase, error.text);
    }
}

static void other_failures_get_no_guess(void **state)
{
    (void)state;
    const int errnos[] = {0, ENOMEM, EAGAIN, EINVAL, ENOENT};
    for (size_t i = 0; i < COUNT_OF(errnos); i++) {
        struct error error = {"the step"};
        refusal_explain(&error, errnos[i], &(struct surroundings){.root_lacks_setfcap = true});
        assert_string_equal(error.text, "the step");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_cause_is_named_with_a_cure),
        cmocka_unit_test(other_failures_get_no_guess),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
