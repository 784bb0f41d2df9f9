#include "netbridge/bridge/confine.h"

#include <signal.h>
#include <sys/capability.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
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
    const cap_value_t low_ports = CAP_NET_BIND_SERVICE;
    cap_flag_value_t is_held = CAP_CLEAR;
    cap_t held = cap_get_proc();
    bool has_failed =
        !held || cap_get_flag(held, low_ports, CAP_EFFECTIVE, &is_held) < 0 ||
        cap_clear(held) < 0 || cap_set_flag(held, CAP_PERMITTED, 1, &low_ports, is_held) < 0 ||
        cap_set_flag(held, CAP_EFFECTIVE, 1, &low_ports, is_held) < 0 || cap_set_proc(held) < 0;
    cap_free(held);
    return has_failed ? -1 : 0;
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
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot drop its rights");
    if (!dials_unix_sockets(policy) && filter_install(FILTER_SOCKETS, error) < 0)
        return -1;
    return filter_install(FILTER_BRIDGE, error);
}
