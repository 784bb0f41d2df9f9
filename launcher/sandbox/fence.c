#include "launcher/sandbox/fence.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"

enum {
    RIGHTS_ON_DIRECTORIES = LANDLOCK_REMOVE_DIR | LANDLOCK_REMOVE_FILE | LANDLOCK_MAKE_CHAR |
                            LANDLOCK_MAKE_DIR | LANDLOCK_MAKE_REG | LANDLOCK_MAKE_SOCK |
                            LANDLOCK_MAKE_FIFO | LANDLOCK_MAKE_BLOCK | LANDLOCK_MAKE_SYM |
                            LANDLOCK_REFER,
};

struct fence {
    int ruleset;
    uint64_t file_rights;
};

int fence_abi(struct error *error)
{
    int abi = landlock_query_abi();
    return abi < 0 ? fail_errno(error, "cannot ask the kernel about Landlock") : abi;
}

bool fence_holds_signals(int abi)
{
    return abi >= LANDLOCK_ABI_SCOPES;
}

static int allow_mount(const struct fence *fence, int root, const char *path)
{
    struct stat status;
    SCOPED_FD fd = open_within(root, path);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    return landlock_allow(fence->ruleset, fd,
                          fence->file_rights |
                              (S_ISDIR(status.st_mode) ? RIGHTS_ON_DIRECTORIES : 0));
}

/* What was handed over for writing may be opened again, as `> /dev/stderr` does. */
static int allow_inherited(const struct fence *fence, int fd)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0)
        return -1;
    if ((flags & O_ACCMODE) == O_RDONLY ||
        landlock_allow(fence->ruleset, fd, fence->file_rights) == 0)
        return 0;
    return errno == EBADFD ? 0 : -1; /* a pipe or a socket, which Landlock does not fence */
}

static int add_rules(const struct fence *fence, const struct plan *plan, int root,
                     struct error *error)
{
    FOR_EACH (step, &plan->mounts)
        if ((step->flags & MOUNT_ALLOWS_WRITES) && allow_mount(fence, root, step->path) < 0)
            return fail_errno(error, "cannot let Landlock allow writes to %s", step->path);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (allow_inherited(fence, fd) < 0)
            return fail_errno(error, "cannot let Landlock allow descriptor %d", fd);
    FOR_EACH (fd, &plan->kept_fds)
        if (allow_inherited(fence, *fd) < 0)
            return fail_errno(error, "cannot let Landlock allow descriptor %d", *fd);
    if (plan->sockets != SOCKETS_PRIVATE_UNIX)
        return 0;
    FOR_EACH (path, &plan->host_sockets) {
        SCOPED_FD fd = open_within(root, *path);
        if (fd < 0 || landlock_allow(fence->ruleset, fd, LANDLOCK_RESOLVE_UNIX) < 0)
            return fail_errno(error, "cannot let Landlock allow the socket %s", *path);
    }
    return 0;
}

int fence_raise(const struct plan *plan, int abi, int root, struct error *error)
{
    if (abi < LANDLOCK_ABI_REFER)
        return 0;
    uint64_t file_rights =
        LANDLOCK_WRITE_FILE | (abi >= LANDLOCK_ABI_TRUNCATE ? LANDLOCK_TRUNCATE : 0);
    uint64_t handled = file_rights | RIGHTS_ON_DIRECTORIES;
    uint64_t scopes = fence_holds_signals(abi) ? LANDLOCK_SCOPED_SIGNALS : 0;
    if (plan->sockets == SOCKETS_PRIVATE_UNIX) {
        handled |= LANDLOCK_RESOLVE_UNIX;
        scopes |= LANDLOCK_SCOPED_ABSTRACT_SOCKETS;
    }
    SCOPED_FD ruleset = landlock_create(handled, scopes);
    if (ruleset < 0)
        return fail_errno(error, "cannot make the Landlock rule set");
    if (add_rules(&(struct fence){ruleset, file_rights}, plan, root, error) < 0)
        return -1;
    if (landlock_enforce(ruleset) < 0)
        return fail_errno(error, "cannot turn Landlock on");
    return 0;
}
