#include "netbridge/bridge/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/base.h"
#include "seccomp/filter.h"

/* No socket may get the number of a standard stream, or a last complaint would go to its peer. */
static int plug_standard_streams(void)
{
    for (;;) {
        int fd = eventfd(0, EFD_NONBLOCK);
        if (fd < 0 || fd > STDERR_FILENO)
            return fd < 0 ? -1 : close(fd);
    }
}

int detach_from_nsbox(const struct bridge_setup *setup, struct error *error)
{
    sigset_t all;
    int keep[MAX_DOORS + 2] = {setup->control, setup->inside};
    size_t count = 2;
    FOR_EACH (door, &setup->doors)
        keep[count++] = door->fd;
    if (sigfillset(&all) < 0 || sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setsid() < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != setup->parent ||
        prctl(PR_SET_NAME, "nsbox-bridge") < 0 || chdir("/") < 0 ||
        close_other_fds(0, keep, count) < 0 || plug_standard_streams() < 0)
        return fail_errno(error, "cannot detach it");
    return 0;
}

/*
 * Low ports inside are open to the owner of the sandbox's user namespace. Where there is none, the
 * caller has capabilities, and this one is needed instead.
 */
static int keep_only_low_ports(void)
{
    return capabilities_keep(CAPABILITY_BIT(CAP_NET_BIND_SERVICE));
}

static int allow_reading(int ruleset, const char *directory)
{
    SCOPED_FD fd = open(directory, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : -1;
    return landlock_allow(ruleset, fd, LANDLOCK_READ_FILE);
}

/* The directory and not the file, which the host may replace. */
static int allow_reading_beside(int ruleset, const char *path)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        return 0;
    real[path_parent_length(real)] = '\0';
    return allow_reading(ruleset, real);
}

/* Where the kernel has Landlock, leaves readable only the directories in which lookups are set up.
 */
static int fence_reading(void)
{
    SCOPED_FD ruleset =
        landlock_create(LANDLOCK_READ_FILE | LANDLOCK_READ_DIR | LANDLOCK_MAKE_SOCK, 0);
    if (ruleset < 0)
        return landlock_is_absent(errno) ? 0 : -1;
    if (allow_reading(ruleset, "/etc") < 0 || allow_reading(ruleset, "/run") < 0 ||
        allow_reading_beside(ruleset, "/etc/hosts") < 0 ||
        allow_reading_beside(ruleset, "/etc/resolv.conf") < 0)
        return -1;
    return landlock_enforce(ruleset);
}

static bool dials_unix_sockets(const struct network_policy *policy)
{
    FOR_EACH (rule, &policy->bridges)
        if (rule->target.unix_path)
            return true;
    return policy->http_parent.endpoint.unix_path || policy->tunnel_parent.endpoint.unix_path;
}

int confine_bridge(const struct network_policy *policy, struct error *error)
{
    if (keep_only_low_ports() < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || fence_reading() < 0)
        return fail_errno(error, "cannot drop its rights");
    if (!dials_unix_sockets(policy) && filter_install(FILTER_SOCKETS, error) < 0)
        return -1;
    return filter_install(FILTER_BRIDGE, error);
}
