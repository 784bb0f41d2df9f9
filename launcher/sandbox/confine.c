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

enum {
    RIGHTS_ON_DIRECTORIES = LANDLOCK_REMOVE_DIR | LANDLOCK_REMOVE_FILE | LANDLOCK_MAKE_CHAR |
                            LANDLOCK_MAKE_DIR | LANDLOCK_MAKE_REG | LANDLOCK_MAKE_SOCK |
                            LANDLOCK_MAKE_FIFO | LANDLOCK_MAKE_BLOCK | LANDLOCK_MAKE_SYM |
                            LANDLOCK_REFER,
};

struct write_ruleset {
    int fd;
    uint64_t file_rights;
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

static int allow_mount(const struct write_ruleset *ruleset, int root, const char *path)
{
    struct stat status;
    SCOPED_FD fd = open_within(root, path);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    return landlock_allow(ruleset->fd, fd,
                          ruleset->file_rights |
                              (S_ISDIR(status.st_mode) ? RIGHTS_ON_DIRECTORIES : 0));
}

/* A descriptor that was inherited for writing may be opened again, as `> /dev/stderr` does. */
static int allow_inherited(const struct write_ruleset *ruleset, int fd)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0)
        return -1;
    if ((flags & O_ACCMODE) == O_RDONLY ||
        landlock_allow(ruleset->fd, fd, ruleset->file_rights) == 0)
        return 0;
    return errno == EBADFD ? 0 : -1; /* Landlock does not restrict a pipe or a socket. */
}

static int add_rules(const struct write_ruleset *ruleset, const struct plan *plan, int root,
                     struct error *error)
{
    FOR_EACH (op, &plan->mounts)
        if ((op->flags & MOUNT_ALLOWS_WRITES) && allow_mount(ruleset, root, op->path) < 0)
            return fail_errno(error, "cannot add a Landlock rule for %s", op->path);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (allow_inherited(ruleset, fd) < 0)
            return fail_errno(error, "cannot add a Landlock rule for descriptor %d", fd);
    FOR_EACH (fd, &plan->kept_fds)
        if (allow_inherited(ruleset, *fd) < 0)
            return fail_errno(error, "cannot add a Landlock rule for descriptor %d", *fd);
    if (plan->sockets != SOCKETS_PRIVATE_UNIX)
        return 0;
    FOR_EACH (path, &plan->host_sockets) {
        SCOPED_FD fd = open_within(root, *path);
        if (fd < 0 || landlock_allow(ruleset->fd, fd, LANDLOCK_RESOLVE_UNIX) < 0)
            return fail_errno(error, "cannot add a Landlock rule for the socket %s", *path);
    }
    return 0;
}

int confine_with_landlock(const struct sandbox *sandbox, int root, struct error *error)
{
    const struct plan *plan = sandbox->plan;
    int abi = sandbox->landlock_abi;
    if (abi < LANDLOCK_ABI_REFER)
        return 0;
    uint64_t file_rights =
        LANDLOCK_WRITE_FILE | (abi >= LANDLOCK_ABI_TRUNCATE ? LANDLOCK_TRUNCATE : 0);
    uint64_t handled = file_rights | RIGHTS_ON_DIRECTORIES;
    uint64_t scopes = abi >= LANDLOCK_ABI_SCOPES ? LANDLOCK_SCOPED_SIGNALS : 0;
    if (plan->sockets == SOCKETS_PRIVATE_UNIX) {
        handled |= LANDLOCK_RESOLVE_UNIX;
        scopes |= LANDLOCK_SCOPED_ABSTRACT_SOCKETS;
    }
    SCOPED_FD ruleset = landlock_create(handled, scopes);
    if (ruleset < 0)
        return fail_errno(error, "cannot create the Landlock ruleset");
    if (add_rules(&(struct write_ruleset){ruleset, file_rights}, plan, root, error) < 0)
        return -1;
    if (landlock_enforce(ruleset) < 0)
        return fail_errno(error, "cannot enforce the Landlock ruleset");
    return 0;
}

int confine_with_seccomp(const struct sandbox *sandbox, struct error *error)
{
    const struct plan *plan = sandbox->plan;
    enum filter without_unix = plan->has_syslog ? FILTER_SOCKETS_WITH_SYSLOG : FILTER_SOCKETS;
    bool has_unix = plan->sockets != SOCKETS_NO_UNIX;
    if (filter_install(has_unix ? FILTER_SOCKETS_WITH_UNIX : without_unix, error) < 0 ||
        filter_install_namespaces(plan->allows_user_namespaces, &plan->allowed_syscalls, error) < 0)
        return -1;
    /* kill(0) reaches every member of the process group, even those outside the PID namespace. */
    if (sandbox->shares_group && sandbox->landlock_abi < LANDLOCK_ABI_SCOPES)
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
