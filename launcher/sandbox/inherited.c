/*
 * An inherited descriptor refers to the host's mounts, where there are no masks. The command could
 * use it as the base of openat(2), or open /proc/self/fd/N again with more access. Each descriptor
 * that would bypass the policy in this way is replaced by one for the same file on a safe mount:
 * a directory or /dev/null from inside the sandbox, and a read-only file from a read-only mount.
 */
#include "launcher/sandbox/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct fd_name {
    char text[16];
};

static struct fd_name name_of(int fd)
{
    struct fd_name name;
    (void)snprintf(name.text, sizeof name.text, "fd/%d", fd);
    return name;
}

/* `twin` is an O_PATH descriptor of the same file on another mount. */
static int replace(const struct mount_tree *tree, int fd, const struct stat *status, int twin)
{
    struct stat found;
    int flags = fcntl(fd, F_GETFL);
    if (twin < 0 || flags < 0 || fstat(twin, &found) < 0)
        return -1;
    bool is_same =
        S_ISCHR(status->st_mode) ? found.st_rdev == status->st_rdev : is_same_file(&found, status);
    if (!is_same) {
        errno = EACCES;
        return -1;
    }
    SCOPED_FD fresh =
        openat(tree->self, name_of(twin).text, (flags & (O_PATH | O_ACCMODE)) | O_CLOEXEC);
    off_t offset = S_ISREG(status->st_mode) ? lseek(fd, 0, SEEK_CUR) : 0;
    if (fresh < 0 || (offset > 0 && lseek(fresh, offset, SEEK_SET) < 0))
        return -1;
    return dup2(fresh, fd);
}

/* Landlock allows writes anywhere beneath a writable directory, even where a mask forbids them. */
static bool could_be_reopened_for_writing(const struct sandbox *sandbox, const char *path)
{
    const struct access_rule *rule = plan_rule(sandbox->plan, path);
    if (rule->access == ACCESS_WRITABLE && !rule->is_private)
        return false;
    FOR_EACH (op, &sandbox->plan->mounts)
        if (op->kind == MOUNT_BIND && !(op->flags & MOUNT_READ_ONLY) &&
            path_is_within(path, op->host_path))
            return true;
    return rule->denial && sandbox->landlock_abi < LANDLOCK_ABI_REFER;
}

/*
 * The owner of /dev/null could fchmod(2) the host's node. A close-on-exec descriptor only fills in
 * for a stream that the caller had closed, and never reaches the command.
 */
static int reopen_null(const struct mount_tree *tree, int fd, const struct stat *status,
                       struct error *error)
{
    if (status->st_uid != geteuid() || fcntl(fd, F_GETFD) == FD_CLOEXEC)
        return 0;
    SCOPED_FD twin = open_within(tree->root, "/dev/null");
    if (replace(tree, fd, status, twin) < 0)
        return fail_errno(error, "cannot pass on descriptor %d, /dev/null", fd);
    return 0;
}

/* Such a directory is a tmpfs inside, which has the host's entries but not its inode. */
static bool is_rebuilt(const struct plan *plan, const char *path)
{
    FOR_EACH (op, &plan->mounts)
        if (op->kind == MOUNT_TMPFS && op->flags & MOUNT_FOLLOWS_HOST &&
            strcmp(op->path, path) == 0)
            return true;
    return false;
}

static int reopen(const struct mount_tree *tree, const struct sandbox *sandbox, int fd,
                  struct error *error)
{
    char path[PATH_MAX] = "";
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot examine descriptor %d", fd);
    if (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3))
        return reopen_null(tree, fd, &status, error);
    bool is_directory = S_ISDIR(status.st_mode);
    if (!is_directory && (!S_ISREG(status.st_mode) || !status.st_nlink))
        return 0;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || readlinkat(tree->self, name_of(fd).text, path, sizeof path - 1) < 0)
        return fail_errno(error, "cannot examine descriptor %d", fd);
    if (!is_directory && (flags & (O_WRONLY | O_RDWR) || path[0] != '/' ||
                          !could_be_reopened_for_writing(sandbox, path)))
        return 0;
    SCOPED_FD twin = is_directory ? open_within(tree->root, path)
                                  : mount_copy_path(tree->host, path, MOUNT_RO_NOSUID_NODEV);
    if ((is_rebuilt(sandbox->plan, path) && fstat(twin, &status) < 0) ||
        replace(tree, fd, &status, twin) < 0)
        return fail_errno(error, "cannot pass on descriptor %d, %s, under the policy", fd, path);
    return 0;
}

int inherited_reopen(const struct mount_tree *tree, const struct sandbox *sandbox,
                     struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (reopen(tree, sandbox, fd, error) < 0)
            return -1;
    FOR_EACH (fd, &sandbox->plan->kept_fds)
        if (reopen(tree, sandbox, *fd, error) < 0)
            return -1;
    return 0;
}
