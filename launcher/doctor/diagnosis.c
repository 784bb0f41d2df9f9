/*
 * The kernel answers EPERM to a dozen different obstacles. To tell them apart, the host probe
 * gathers facts about this process, and a table then names the first obstacle that is both present
 * and known to give that errno. The probe changes nothing, creates no namespace, and runs only
 * after a failure.
 */
#include "launcher/doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/stat.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_PROC_FILE = 1 << 24, MOUNT_POINT_FIELD = 4 };

static const struct {
    const char *name, *option, *limit;
} namespaces[] = {
    {"mnt", "CONFIG_NAMESPACES", "user.max_mnt_namespaces"},
    {"pid", "CONFIG_PID_NS", "user.max_pid_namespaces"},
    {"net", "CONFIG_NET_NS", "user.max_net_namespaces"},
    {"ipc", "CONFIG_IPC_NS", "user.max_ipc_namespaces"},
    {"uts", "CONFIG_UTS_NS", "user.max_uts_namespaces"},
    /* This comes last, since a caller with CAP_SYS_ADMIN is stopped only by the others. */
    {"user", "CONFIG_USER_NS", "user.max_user_namespaces"},
};

static bool file_has(const char *path, const char *part)
{
    struct text text = {0};
    bool has = read_file(AT_FDCWD, path, &text, MAX_PROC_FILE) == 0 && strstr(text.bytes, part);
    text_free(&text);
    return has;
}

static bool sysctl_is(const char *name, const char *line)
{
    char path[80];
    (void)snprintf(path, sizeof path, "/proc/sys/%s", name);
    *strchrnul(path, '.') = '/';
    struct text text = {0};
    bool is = read_file(AT_FDCWD, path, &text, MAX_PROC_FILE) == 0 && !strcmp(text.bytes, line);
    text_free(&text);
    return is;
}

static const char *missing_capability(void)
{
    static const struct {
        int value;
        const char *name;
    } needed[] = {
        {CAP_NET_ADMIN, "CAP_NET_ADMIN"},
        {CAP_SETPCAP, "CAP_SETPCAP"},
        {CAP_SYS_CHROOT, "CAP_SYS_CHROOT"},
    };
    for (size_t i = 0; i < COUNT_OF(needed) && has_capability(CAP_SYS_ADMIN); i++)
        if (!has_capability(needed[i].value))
            return needed[i].name;
    return NULL;
}

/*
 * The kernel rejects these arguments before it checks any permission, so another errno comes from
 * a filter in front of it.
 */
static void probe_filters(struct host_probe *found)
{
    bool is_filtered = prctl(PR_GET_SECCOMP) > 0;
    bool clone_refused =
        syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWNS | CLONE_FS, 0, 0, 0, 0) < 0 &&
        errno != EINVAL;
    bool mount_refused = syscall(SYS_mount_setattr, -1, "", ~0U, NULL, 0) < 0 && errno != EINVAL;
    found->filter_refuses_namespaces = is_filtered && clone_refused;
    found->filter_refuses_mounts = is_filtered && mount_refused;
    found->filter_refuses_chroot = is_filtered && chroot("") < 0 && errno != ENOENT;
    found->lacks_mount_api = !is_filtered && mount_refused;
}

static void probe_namespaces(struct host_probe *found)
{
    SCOPED_FD directory = open("/proc/self/ns", O_PATH | O_CLOEXEC);
    found->lacks_proc = directory < 0;
    for (size_t i = 0; i < COUNT_OF(namespaces) && directory >= 0; i++) {
        if (!found->missing_option && faccessat(directory, namespaces[i].name, F_OK, 0) < 0 &&
            errno == ENOENT)
            found->missing_option = namespaces[i].option;
        if (!found->zero_limit && sysctl_is(namespaces[i].limit, "0\n"))
            found->zero_limit = namespaces[i].limit;
    }
}

/* Says whether process 1 sees this mount, and somewhere other than at its own root. */
static bool is_mounted_below_root(unsigned long long mount_id)
{
    char start[32];
    (void)snprintf(start, sizeof start, "\n%llu ", mount_id);
    struct text table = {0};
    text_add(&table, "\n");
    const char *field = NULL;
    if (read_file(AT_FDCWD, "/proc/1/mountinfo", &table, MAX_PROC_FILE) == 0)
        field = strstr(table.bytes, start);
    for (int skipped = 0; field && skipped < MOUNT_POINT_FIELD; skipped++)
        field = strchr(field + 1, ' ');
    bool is_below = field && !starts_with(field, " / ");
    text_free(&table);
    return is_below;
}

static bool is_in_chroot(void)
{
    struct statx root = {0};
    if (syscall(SYS_statx, AT_FDCWD, "/", 0, STATX_MNT_ID, &root) < 0 ||
        !(root.stx_mask & STATX_MNT_ID))
        return false;
    return !(root.stx_attributes & STATX_ATTR_MOUNT_ROOT) || is_mounted_below_root(root.stx_mnt_id);
}

/* Ubuntu's rule spares a program that has a profile, and a container's profile refuses mounts. */
static bool apparmor_may_refuse(void)
{
    struct text label = {0};
    bool may_refuse = false;
    if (access("/sys/module/apparmor", F_OK) == 0 &&
        read_file(AT_FDCWD, "/proc/self/attr/current", &label, MAX_PROC_FILE) == 0)
        may_refuse = starts_with(label.bytes, "unconfined")
                         ? sysctl_is("kernel.apparmor_restrict_unprivileged_userns", "1\n")
                         : strstr(label.bytes, "(enforce)") != NULL;
    text_free(&label);
    return may_refuse;
}

enum likelihood probe_refusal(void)
{
    struct host_probe found = {0};
    struct statx root = {0};
    if (prctl(PR_GET_SECCOMP) > 0)
        probe_filters(&found);
    if (found.filter_refuses_namespaces || found.filter_refuses_mounts)
        return CERTAIN;
    bool may_be_chroot = syscall(SYS_statx, AT_FDCWD, "/", 0, 0, &root) == 0 &&
                         !(root.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    bool is_limited = access("/proc/self/ns/user", F_OK) < 0 ||
                      sysctl_is("user.max_user_namespaces", "0\n") ||
                      sysctl_is("kernel.unprivileged_userns_clone", "0\n") ||
                      (geteuid() == 0 && !has_capability(CAP_SETFCAP));
    return may_be_chroot || is_limited || apparmor_may_refuse() ? POSSIBLE : UNLIKELY;
}

/* This looks at the calling process, so it sees most from outside the new namespaces. */
static void probe_host(struct host_probe *found)
{
    *found = (struct host_probe){
        .inside_nsbox = getenv("NSBOX") != NULL,
        .userns_clone_is_off =
            sysctl_is("kernel.unprivileged_userns_clone", "0\n") && !has_capability(CAP_SYS_ADMIN),
        .in_chroot = is_in_chroot(),
        .root_lacks_setfcap = geteuid() == 0 && !has_capability(CAP_SETFCAP),
        .missing_capability = missing_capability(),
        .apparmor_restricts_userns =
            sysctl_is("kernel.apparmor_restrict_unprivileged_userns", "1\n"),
        /* Ubuntu's rule works by moving a program into the profile of this name. */
        .apparmor_confines = file_has("/proc/self/attr/current", "(enforce)") &&
                             !file_has("/proc/self/attr/current", "unprivileged_userns"),
    };
    probe_filters(found);
    probe_namespaces(found);
}

struct suspect {
    bool is_present;
    int errnos[3];       /* It makes a system call fail with one of these. */
    const char *subject; /* This is the first word of the cause, where that varies. */
    const char *cause, *fix;
};

static bool explains(const struct suspect *suspect, int errno_value)
{
    for (size_t i = 0; i < COUNT_OF(suspect->errnos) && suspect->errnos[i]; i++)
        if (suspect->errnos[i] == errno_value)
            return suspect->is_present;
    return false;
}

bool diagnose(int errno_value, const struct host_probe *found, struct diagnosis *diagnosis)
{
    /* A launch meets the obstacles in this order, so the first match is what stopped it. */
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
            (void)snprintf(diagnosis->cause, sizeof diagnosis->cause, "%s%s", suspect->subject,
                           suspect->cause);
            diagnosis->fix = suspect->fix;
            return true;
        }
    return false;
}

bool diagnose_error(const struct error *error, struct diagnosis *diagnosis)
{
    struct host_probe found;
    if (error->code != ERROR_HOST_REFUSED)
        return false;
    probe_host(&found);
    return diagnose(error->errno_value, &found, diagnosis);
}

void diagnosis_append(struct error *error)
{
    struct diagnosis diagnosis;
    if (diagnose_error(error, &diagnosis))
        error_set_text(error, "%s. Cause: %s. Fix: %s", error->text, diagnosis.cause,
                       diagnosis.fix);
}
