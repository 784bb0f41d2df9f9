#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include "base/base.h"
#include "launcher/doctor/doctor.h"

#include <cmocka.h>

static const struct {
    struct host_probe found;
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

static void each_cause_is_named_with_a_fix(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct diagnosis diagnosis;
        assert_true(diagnose(cases[i].errno_value, &cases[i].found, &diagnosis));
        assert_true(*diagnosis.cause && *diagnosis.fix);
        if (!strstr(diagnosis.cause, cases[i].phrase) && !strstr(diagnosis.fix, cases[i].phrase))
            fail_msg("expected \"%s\" in \"%s; %s\"", cases[i].phrase, diagnosis.cause,
                     diagnosis.fix);
    }
}

static void other_failures_get_no_guess(void **state)
{
    (void)state;
    const int errnos[] = {0, ENOMEM, EAGAIN, EINVAL, ENOENT};
    for (size_t i = 0; i < COUNT_OF(errnos); i++) {
        const struct host_probe found = {.root_lacks_setfcap = true};
        assert_false(diagnose(errnos[i], &found, &(struct diagnosis){0}));
    }
}

static void only_a_refusal_is_explained(void **state)
{
    (void)state;
    struct error error;
    errno = ENOSPC;
    fail_errno(&error, "the step");
    diagnosis_append(&error);
    assert_null(strstr(error.text, "Cause"));

    errno = ENOSPC;
    fail_refused(&error, "the step");
    errno = 0;
    fail_within(&error, "the rule");
    diagnosis_append(&error);
    assert_int_equal(error.errno_value, ENOSPC);
    assert_non_null(strstr(error.text, "the rule: the step: No space left on device. Cause: "));
    assert_non_null(strstr(error.text, ". Fix: raise "));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_cause_is_named_with_a_fix),
        cmocka_unit_test(other_failures_get_no_guess),
        cmocka_unit_test(only_a_refusal_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
