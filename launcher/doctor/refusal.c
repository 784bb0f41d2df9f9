#include "launcher/doctor/refusal.h"

#include <errno.h>
#include <stddef.h>

#include "base/memory.h"
#include "launcher/doctor/doctor.h"

struct suspect {
    bool is_present;
    int errnos[3];       /* with which it refuses */
    const char *subject; /* the first word of the cause, where that varies */
    const char *cause, *cure;
};

static bool explains(const struct suspect *suspect, int errno_value)
{
    for (size_t i = 0; i < COUNT_OF(suspect->errnos) && suspect->errnos[i]; i++)
        if (suspect->errnos[i] == errno_value)
            return suspect->is_present;
    return false;
}

void refusal_explain(struct error *error, int errno_value, const struct surroundings *found)
{
    /* In the order in which a launch meets them, so that the cure is for what stopped this one. */
    /* clang-format off */
    const struct suspect suspects[] = {
        {found->inside_nsbox && found->filter_refuses_namespaces, {EPERM, ENOSYS}, "",
         "this is already inside nsbox, whose filter refuses new namespaces",
         "run the command directly, or start nsbox from outside"},
        {found->filter_refuses_namespaces, {EPERM, EACCES, ENOSYS}, "",
         "a seccomp profile refuses new namespaces, as Docker's default one does",
         "allow clone and the mount calls in it (--security-opt seccomp=FILE; see containers.md), "
         "or drop RestrictNamespaces= from the systemd unit"},
        {found->userns_clone_is_off, {EPERM}, "",
         "kernel.unprivileged_userns_clone is 0",
         "sysctl -w kernel.unprivileged_userns_clone=1"},
        {found->missing_option != NULL, {EINVAL}, found->missing_option,
         " is not set in this kernel",
         "boot a kernel built with that option"},
        {found->zero_limit != NULL, {ENOSPC}, found->zero_limit,
         " is 0",
         "raise it with sysctl -w; each running sandbox takes one"},
        {true, {ENOSPC}, "",
         "a user.max_*_namespaces limit is used up, here or outside this container, or "
         "namespaces are nested 32 deep",
         "raise the limit with sysctl -w, or end some sandboxes"},
        {found->in_chroot, {EPERM, EINVAL}, "",
         "this is a chroot, in which the kernel allows no user namespace",
         "enter it with pivot_root or switch_root, or run nsbox outside it"},
        {found->lacks_proc, {ENOENT, EINVAL}, "",
         "/proc is not mounted",
         "mount -t proc proc /proc"},
        {found->root_lacks_setfcap, {EPERM}, "",
         "root needs CAP_SETFCAP to keep uid 0 in a user namespace",
         "run as another user, or grant it (--cap-add SETFCAP)"},
        {found->missing_capability != NULL, {EPERM, EACCES}, found->missing_capability,
         " is needed besides CAP_SYS_ADMIN where there is no user namespace",
         "grant it, or allow user namespaces"},
        {found->filter_refuses_mounts, {EPERM, EACCES, ENOSYS}, "",
         "a seccomp profile refuses the mount calls",
         "allow them in it (--security-opt seccomp=FILE; see containers.md), or add @mount to "
         "SystemCallFilter= in the systemd unit"},
        {found->lacks_mount_api, {ENOSYS}, "",
         "this kernel has no mount_setattr",
         "boot Linux 5.12 or later"},
        {found->apparmor_confines, {EPERM, EACCES}, "",
         "an AppArmor profile confines this process, as a container's default one does",
         "allow userns, mount and pivot_root in it, or use --security-opt apparmor=unconfined"},
        {found->apparmor_restricts_userns, {EPERM, EACCES}, "",
         "AppArmor keeps user namespaces from programs that have no profile "
         "(kernel.apparmor_restrict_unprivileged_userns is 1)",
         "sudo make install-apparmor, or copy share/nsbox/nsbox.apparmor to /etc/apparmor.d and "
         "load it with apparmor_parser -r; then run the installed nsbox"},
        {found->filter_refuses_chroot, {EPERM}, "",
         "a seccomp profile refuses chroot, and pivot_root or a mount call too",
         "allow pivot_root and the mount calls in it (see containers.md)"},
        {true, {EPERM, EACCES}, "",
         "no sysctl or chroot explains it, which leaves a security module such as SELinux, or a "
         "seccomp profile that refuses just this call",
         "look for a denial in the kernel's audit log"},
    };
    /* clang-format on */
    for (const struct suspect *suspect = suspects; suspect < suspects + COUNT_OF(suspects);
         suspect++)
        if (explains(suspect, errno_value)) {
            fail(error, "%s. Cause: %s%s. Cure: %s", error->text, suspect->subject, suspect->cause,
                 suspect->cure);
            return;
        }
}

void doctor_explain_refusal(struct error *error, int errno_value)
{
    struct surroundings found;
    surroundings_gather(&found);
    refusal_explain(error, errno_value, &found);
}
