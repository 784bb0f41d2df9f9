/*
 * The restrictions that a process puts on itself and on everything that it starts: capabilities,
 * no_new_privs, Landlock and seccomp. None of them can be undone, and none needs a namespace.
 *
 * The mounts decide what can be read and written. Landlock repeats the limit on writes, because a
 * read-only mount does not stop writes to a FIFO or a device, or through an inherited descriptor's
 * entry in /proc. It also keeps signals and Unix sockets from reaching the host. Before ABI 2 it
 * would refuse every rename(2) between directories, so such a kernel counts as having none.
 */
#include "launcher/sandbox/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "seccomp/filter.h"

enum { WRITE_RIGHTS = LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE };

struct ruleset {
    int fd;
    uint64_t handled;
};

int confine_capabilities(struct error *error)
{
    if (capabilities_drop_all_except(0) < 0)
        return fail_errno(error, "cannot drop the capabilities");
    return 0;
}

/* The command runs under the same user ID, and could otherwise ptrace(2) this process. */
int confine_privileges(struct error *error)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot set no_new_privs");
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(error, "cannot protect init from tracing");
    return 0;
}

/* Adds those of the rights that the ruleset handles, and that the kind of file can have. */
static int allow(const struct ruleset *ruleset, int fd, uint64_t rights)
{
    const uint64_t on_files =
        LANDLOCK_READ_FILE | LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE | LANDLOCK_RESOLVE_UNIX;
    rights &= ruleset->handled;
    if (!rights || landlock_allow(ruleset->fd, fd, rights) == 0)
        return 0;
    return errno == EINVAL && rights & ~on_files ? allow(ruleset, fd, rights & on_files) : -1;
}

/* An inherited file may be opened again for what it is open for, as `> /dev/stderr` does. */
static int allow_inherited(const struct ruleset *ruleset, int fd, struct error *error)
{
    struct stat status = {0};
    int flags = fcntl(fd, F_GETFL);
    bool reads = ruleset->handled & LANDLOCK_READ_FILE && !(flags & (O_WRONLY | O_PATH));
    if (flags < 0 || (reads && fstat(fd, &status) < 0))
        return fail_errno(error, "cannot examine descriptor %d", fd);
    uint64_t rights = (reads && !S_ISDIR(status.st_mode) ? LANDLOCK_READ_FILE : 0) |
                      ((flags & O_ACCMODE) == O_RDONLY ? 0 : WRITE_RIGHTS);
    /* Landlock does not restrict a pipe or a socket. */
    if (allow(ruleset, fd, rights) < 0 && errno != EBADFD)
        return fail_errno(error, "cannot add a Landlock rule for descriptor %d", fd);
    return 0;
}

static int allow_callers_files(const struct ruleset *ruleset, const struct plan *plan, int root,
                               struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (allow_inherited(ruleset, fd, error) < 0)
            return -1;
    FOR_EACH (fd, &plan->kept_fds)
        if (allow_inherited(ruleset, *fd, error) < 0)
            return -1;
    if (!(ruleset->handled & LANDLOCK_RESOLVE_UNIX) || plan->back_end == BACK_END_LANDLOCK)
        return 0;
    FOR_EACH (path, &plan->host_sockets) {
        SCOPED_FD fd = open_within(root, *path);
        if (fd < 0 || allow(ruleset, fd, LANDLOCK_RESOLVE_UNIX) < 0)
            return fail_errno(error, "cannot add a Landlock rule for the socket %s", *path);
    }
    SCOPED_FD rebound = plan->host_sockets.count ? open_within(root, REBOUND_SOCKETS) : -1;
    if (rebound >= 0 && landlock_allow(ruleset->fd, rebound, LANDLOCK_RESOLVE_UNIX) < 0)
        return fail_errno(error, "cannot add a Landlock rule for " REBOUND_SOCKETS);
    return 0;
}

/* Every ruleset handles writes, and `also`. */
static int open_ruleset(struct ruleset *ruleset, const struct sandbox *sandbox, uint64_t also,
                        int root, struct error *error)
{
    int abi = sandbox->landlock_abi;
    uint64_t scopes = abi >= LANDLOCK_ABI_SCOPES ? LANDLOCK_SCOPED_SIGNALS : 0;
    if (also & LANDLOCK_RESOLVE_UNIX && sandbox->plan->sockets == SOCKETS_PRIVATE_UNIX)
        scopes |= LANDLOCK_SCOPED_ABSTRACT_SOCKETS;
    ruleset->handled = LANDLOCK_WRITE_FILE | LANDLOCK_CHANGE_DIRECTORY | also |
                       (abi >= LANDLOCK_ABI_TRUNCATE ? LANDLOCK_TRUNCATE : 0);
    ruleset->fd = landlock_create(ruleset->handled, scopes);
    if (ruleset->fd < 0)
        return fail_errno(error, "cannot create the Landlock ruleset");
    return allow_callers_files(ruleset, sandbox->plan, root, error);
}

static uint64_t socket_rights(const struct plan *plan)
{
    return plan->sockets == SOCKETS_PRIVATE_UNIX || plan->limits_all_sockets ? LANDLOCK_RESOLVE_UNIX
                                                                             : 0;
}

/* A failure ends the process, so it need not close the ruleset. */
int confine_with_landlock(const struct sandbox *sandbox, int root, struct error *error)
{
    struct ruleset ruleset;
    if (sandbox->landlock_abi < LANDLOCK_ABI_REFER)
        return 0;
    if (open_ruleset(&ruleset, sandbox, socket_rights(sandbox->plan), root, error) < 0)
        return -1;
    FOR_EACH (op, &sandbox->plan->mounts) {
        if (!(op->flags & MOUNT_ALLOWS_WRITES))
            continue;
        SCOPED_FD fd = open_within(root, op->path);
        if (fd < 0 || allow(&ruleset, fd, WRITE_RIGHTS | LANDLOCK_CHANGE_DIRECTORY) < 0)
            return fail_errno(error, "cannot add a Landlock rule for %s", op->path);
    }
    if (landlock_enforce(ruleset.fd) < 0)
        return fail_errno(error, "cannot enforce the Landlock ruleset");
    close_fd(&ruleset.fd);
    return 0;
}

/* A path that is absent, or out of the caller's reach, gets no rule and so stays closed. */
static bool is_out_of_reach(int cause)
{
    return cause == ENOENT || cause == ENOTDIR || cause == EACCES || cause == ELOOP ||
           cause == ENOTCONN || cause == ESTALE;
}

int confine_make_rulesets(struct sandbox *sandbox, int *outer, struct error *error)
{
    const uint64_t reading = LANDLOCK_READ_FILE | LANDLOCK_READ_DIR;
    struct ruleset brokers, commands;
    SCOPED_FD root = open("/", O_PATH | O_CLOEXEC);
    if (root < 0)
        return fail_errno(error, "cannot open /");
    /* The broker makes the command's sockets, so it is the broker's domain that they are private
     * to. */
    if (open_ruleset(&brokers, sandbox, LANDLOCK_READ_FILE | socket_rights(sandbox->plan), root,
                     error) < 0 ||
        open_ruleset(&commands, sandbox, reading, root, error) < 0)
        return -1;
    FOR_EACH (rule, &sandbox->plan->landlock_rules) {
        SCOPED_FD fd = open_within(root, rule->path);
        if (fd < 0 && is_out_of_reach(errno))
            continue;
        if (fd < 0 || allow(&brokers, fd, rule->broker) < 0 ||
            allow(&commands, fd, rule->command) < 0)
            return fail_errno(error, "cannot add a Landlock rule for %s", rule->path);
    }
    *outer = brokers.fd;
    sandbox->ruleset = commands.fd;
    return 0;
}

int confine_with_seccomp(const struct sandbox *sandbox, struct error *error)
{
    const struct plan *plan = sandbox->plan;
    bool broker_judges_unix = sandbox->traps & TRAP_UNIX_SOCKET || plan->refuses_unix_datagrams;
    enum filter without_unix = broker_judges_unix ? FILTER_SOCKETS_WITH_TRAP : FILTER_SOCKETS;
    /* SECCOMP_RET_ERRNO would win over the trap, and keep the call from the broker. */
    bool passes_nesting = plan->allows_user_namespaces || sandbox->traps & TRAP_USER_NAMESPACE;
    bool has_unix = plan->sockets != SOCKETS_NO_UNIX && !plan->refuses_unix_datagrams;
    if (filter_install(has_unix ? FILTER_SOCKETS_WITH_UNIX : without_unix, error) < 0 ||
        filter_install_namespaces(passes_nesting, &plan->allowed_syscalls, error) < 0)
        return -1;
    /* kill(0) reaches every member of the process group, even those outside the PID namespace. */
    if (sandbox->shares_group && sandbox->landlock_abi < LANDLOCK_ABI_SCOPES &&
        !(sandbox->traps & TRAP_SIGNALS))
        return filter_install(FILTER_SHARED_GROUP, error);
    return 0;
}

int confine_descriptors(const struct plan *plan, const int *own, size_t count, struct error *error)
{
    int_array keep = {0};
    for (size_t i = 0; i < count; i++)
        ARRAY_PUSH(&keep, own[i]);
    FOR_EACH (fd, &plan->kept_fds)
        ARRAY_PUSH(&keep, *fd);
    int result = close_other_fds(STDERR_FILENO + 1, keep.items, keep.count);
    ARRAY_FREE(&keep);
    return result < 0 ? fail_errno(error, "cannot close the inherited descriptors") : 0;
}
