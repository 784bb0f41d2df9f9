#include "launcher/sandbox/fence.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "launcher/sandbox/mount.h"

/* From <linux/landlock.h>, which is older than these on many build machines. */
enum {
    ASK_FOR_ABI = 1,
    RULE_PATH_BENEATH = 1,

    RIGHT_WRITE_FILE = 1 << 1,
    RIGHTS_ON_FOLDERS = 0x3ff0, /* every REMOVE and MAKE, and REFER, without which rename fails */
    RIGHT_TRUNCATE = 1 << 14,
    RIGHT_RESOLVE_UNIX = 1 << 16,
    SCOPE_ABSTRACT_SOCKETS = 1 << 0,
    SCOPE_SIGNALS = 1 << 1,
};

struct ruleset_attributes {
    uint64_t file_rights, network_rights, scopes;
};

struct __attribute__((packed)) path_beneath {
    uint64_t rights;
    int32_t fd;
};

struct fence {
    int ruleset;
    uint64_t file_rights;
};

int fence_abi(struct error *error)
{
    int abi = (int)syscall(SYS_landlock_create_ruleset, NULL, 0, ASK_FOR_ABI);
    /* Not built, not enabled, or unknown to a container's filter. */
    if (abi < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM))
        return 0;
    return abi < 0 ? fail_errno(error, "cannot ask the kernel about Landlock") : abi;
}

bool fence_holds_signals(int abi)
{
    return abi >= LANDLOCK_ABI_SCOPES;
}

static int allow(const struct fence *fence, int fd, uint64_t rights)
{
    struct path_beneath rule = {rights, fd};
    return (int)syscall(SYS_landlock_add_rule, fence->ruleset, RULE_PATH_BENEATH, &rule, 0);
}

static bool opens_writes(const struct step *step)
{
    if (step->kind == STEP_BIND && step->flags & STEP_DEVICES)
        return !path_is_within(step->path, "/dev"); /* whose own rule covers it */
    bool is_mount = step->kind == STEP_BIND || step->kind == STEP_TMPFS || step->kind == STEP_PROC;
    return is_mount && !(step->flags & (STEP_READ_ONLY | STEP_HIDES));
}

static int allow_mount(const struct fence *fence, int root, const char *path)
{
    struct stat status;
    SCOPED_FD fd = open_within(root, path);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    return allow(fence, fd, fence->file_rights | (S_ISDIR(status.st_mode) ? RIGHTS_ON_FOLDERS : 0));
}

/* What was handed over for writing may be opened again, as `> /dev/stderr` does. */
static int allow_inherited(const struct fence *fence, int fd)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0)
        return -1;
    if ((flags & O_ACCMODE) == O_RDONLY || allow(fence, fd, fence->file_rights) == 0)
        return 0;
    return errno == EBADFD ? 0 : -1; /* a pipe or a socket, which Landlock does not fence */
}

static int add_rules(const struct fence *fence, const struct plan *plan, int root,
                     struct error *error)
{
    FOR_EACH (step, &plan->steps)
        if (opens_writes(step) && allow_mount(fence, root, step->path) < 0)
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
        if (fd < 0 || allow(fence, fd, RIGHT_RESOLVE_UNIX) < 0)
            return fail_errno(error, "cannot let Landlock allow the socket %s", *path);
    }
    return 0;
}

int fence_raise(const struct plan *plan, int abi, int root, struct error *error)
{
    if (abi < LANDLOCK_ABI_REFER)
        return 0;
    uint64_t file_rights = RIGHT_WRITE_FILE | (abi >= LANDLOCK_ABI_TRUNCATE ? RIGHT_TRUNCATE : 0);
    struct ruleset_attributes attributes = {.file_rights = file_rights | RIGHTS_ON_FOLDERS,
                                            .scopes = fence_holds_signals(abi) ? SCOPE_SIGNALS : 0};
    if (plan->sockets == SOCKETS_PRIVATE_UNIX) {
        attributes.file_rights |= RIGHT_RESOLVE_UNIX;
        attributes.scopes |= SCOPE_ABSTRACT_SOCKETS;
    }
    SCOPED_FD ruleset =
        (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
    if (ruleset < 0)
        return fail_errno(error, "cannot make the Landlock rule set");
    if (add_rules(&(struct fence){ruleset, file_rights}, plan, root, error) < 0)
        return -1;
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return fail_errno(error, "cannot turn Landlock on");
    return 0;
}
