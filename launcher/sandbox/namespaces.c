#include "launcher/sandbox/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/capabilities.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"

enum { MAP_SIZE_LIMIT = 16 * 1024 };

unsigned namespaces_of(const struct plan *plan)
{
    return CLONE_NEWNS | ((CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS) & ~plan->shared_namespaces) |
           (plan->network->mode == NETWORK_HOST ? 0 : CLONE_NEWNET) |
           (plan->has_cgroup_namespace ? CLONE_NEWCGROUP : 0);
}

/*
 * Only a member of a joined PID namespace can make one beneath it, so a go-between clones, as its
 * own sibling. It makes the child a pipe's owner, which the kernel then names by the pid out here.
 */
static pid_t fork_beneath_joined(uint64_t flags)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    SCOPED_FD note = ends[0];
    close(ends[1]);
    pid_t between = fork();
    if (between == 0) {
        long pid = syscall(SYS_clone, flags | CLONE_PARENT | SIGCHLD, NULL, NULL, NULL, NULL);
        if (pid == 0)
            return 0;
        _exit(pid < 0 || fcntl(note, F_SETOWN, (pid_t)pid) < 0 ? errno : 0);
    }
    int status = between < 0 ? -1 : process_wait(between);
    if (status > 0)
        errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    pid_t pid = status == 0 ? fcntl(note, F_GETOWN) : -1;
    return pid > 0 ? pid : -1;
}

pid_t namespaces_fork(const struct plan *plan, bool with_user_namespace)
{
    uint64_t flags = namespaces_of(plan) | (with_user_namespace ? CLONE_NEWUSER : 0);
    if (plan->identity && plan->identity->outer_pid_namespace >= 0 && (flags & CLONE_NEWPID))
        return fork_beneath_joined(flags);
    struct clone_args arguments = {.flags = flags, .exit_signal = SIGCHLD};
    long pid = syscall(SYS_clone3, &arguments, sizeof arguments);
    /* Container runtimes answer so, since a filter cannot read clone3's flags. */
    if (pid < 0 && (errno == ENOSYS || errno == EPERM))
        pid = syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
    return (pid_t)pid;
}

bool namespaces_need_no_user(void)
{
    return has_capability(CAP_SYS_ADMIN);
}

/* Every id that exists out here, as itself. */
static int add_all_ids(struct text *map, const char *own_map)
{
    struct text ranges = {0};
    int result = read_file(AT_FDCWD, own_map, &ranges, MAP_SIZE_LIMIT);
    for (char *at = ranges.bytes; result == 0 && at[0] && at[1];) {
        unsigned long first = strtoul(at, &at, 10);
        (void)strtoul(at, &at, 10);
        text_printf(map, "%lu %lu %lu\n", first, first, strtoul(at, &at, 10));
    }
    text_free(&ranges);
    return result;
}

/* A caller who may map every id does, so that files keep their owners and init can reach them. */
static int add_map(struct text *map, const char *own_map, unsigned own_id, cap_value_t to_map_all)
{
    text_add(map, "");
    if (has_capability(to_map_all))
        return add_all_ids(map, own_map);
    text_printf(map, "%u %u 1\n", own_id, own_id);
    return 0;
}

int namespaces_map_ids(int process, struct error *error)
{
    struct text uids = {0}, gids = {0};
    int result = add_map(&uids, "/proc/self/uid_map", geteuid(), CAP_SETUID) < 0 ||
                         add_map(&gids, "/proc/self/gid_map", getegid(), CAP_SETGID) < 0
                     ? fail_errno(error, "cannot read the caller's id maps")
                     : ids_write_maps(process, uids.bytes, gids.bytes, error);
    text_free(&uids);
    text_free(&gids);
    return result;
}
