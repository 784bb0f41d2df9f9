/* Gathers the facts that refusal.c judges. Changes nothing and creates no namespace. */
#include <errno.h>
#include <fcntl.h>
#include <linux/stat.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/capabilities.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"
#include "launcher/doctor/refusal.h"

enum { MAX_PROC_FILE = 1 << 24, MOUNT_POINT_FIELD = 4 };

static const struct {
    const char *name, *option, *limit;
} namespaces[] = {
    {"mnt", "CONFIG_NAMESPACES", "user.max_mnt_namespaces"},
    {"pid", "CONFIG_PID_NS", "user.max_pid_namespaces"},
    {"net", "CONFIG_NET_NS", "user.max_net_namespaces"},
    {"ipc", "CONFIG_IPC_NS", "user.max_ipc_namespaces"},
    {"uts", "CONFIG_UTS_NS", "user.max_uts_namespaces"},
    /* Last, since a caller with CAP_SYS_ADMIN does without it and needs to hear of the others. */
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
        cap_value_t value;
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
static void gather_filters(struct surroundings *found)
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

static void gather_namespaces(struct surroundings *found)
{
    SCOPED_FD folder = open("/proc/self/ns", O_PATH | O_CLOEXEC);
    found->lacks_proc = folder < 0;
    for (size_t i = 0; i < COUNT_OF(namespaces) && folder >= 0; i++) {
        if (!found->missing_option && faccessat(folder, namespaces[i].name, F_OK, 0) < 0 &&
            errno == ENOENT)
            found->missing_option = namespaces[i].option;
        if (!found->zero_limit && sysctl_is(namespaces[i].limit, "0\n"))
            found->zero_limit = namespaces[i].limit;
    }
}

/* Whether process 1 sees this mount, and somewhere other than at its own root. */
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

void surroundings_gather(struct surroundings *found)
{
    *found = (struct surroundings){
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
    gather_filters(found);
    gather_namespaces(found);
}
