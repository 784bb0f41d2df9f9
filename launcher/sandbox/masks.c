/*
 * A mask is a mount over one of the host's files, directories or symlinks. Init mounts each one,
 * and the mount monitor mounts it again if the host detaches it by replacing its target.
 *
 * A mask that protects is a read-only bind mount of the target itself. The others are cloned with
 * open_tree(2) from a staging tmpfs, which the command cannot reach. It contains:
 *
 *   empty/         an empty directory, to hide a directory
 *   unsearchable/  the same with mode 0444, so that git does not take tracked files for deleted
 *   null           /dev/null on a nodev mount, to hide a file: open(2) fails with EACCES
 *   absent         a dangling symlink, for a name that must seem not to exist
 *   pins/          a second view of the host's tree; see open_pin_view
 */
#include "launcher/sandbox/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/placeholder.h"

const char *mask_pinned_directory(const struct plan *plan)
{
    char *directory = NULL;
    FOR_EACH (op, &plan->mounts) {
        if (op->kind != MOUNT_PIN || op->flags & MOUNT_DEFERRED)
            continue;
        if (!directory)
            directory = memcpy(allocate(strlen(op->path) + 1), op->path, strlen(op->path));
        while (!path_is_within(op->path, directory) || strcmp(op->path, directory) == 0)
            directory[path_parent_length(directory)] = '\0';
    }
    return directory;
}

/*
 * rename(2) fails with EBUSY on a directory that is a mount point anywhere in the namespace. A
 * mount in the command's own tree would also make renames into it fail with EXDEV, so the pins are
 * mounted in a second view that the command never sees.
 */
static int open_pin_view(struct mount_tree *tree)
{
    if (mkdirat(tree->staging, "pins", 0) < 0)
        return -1;
    tree->pins = mount_copy_path(tree->host, tree->pinned_directory, MOUNT_RO_NOSUID_NODEV);
    return tree->pins < 0 ? -1 : mount_attach(tree->pins, tree->staging, "pins");
}

int mask_fill_staging(struct mount_tree *tree)
{
    if (symlinkat(ABSENT_TARGET, tree->staging, "absent") < 0 ||
        mkdirat(tree->staging, "empty", 0555) < 0 ||
        mkdirat(tree->staging, "unsearchable", 0444) < 0)
        return -1;
    return tree->pinned_directory ? open_pin_view(tree) : 0;
}

int mask_find_pins(struct mount_tree *tree)
{
    if (!tree->pinned_directory)
        return 0;
    tree->pins = open_within(tree->staging, "pins");
    return tree->pins < 0 ? -1 : 0;
}

int mask_open_target(const struct mount_tree *tree, const struct mount_op *op, const char *path)
{
    if (op->kind != MOUNT_PIN)
        return open_within(tree->root, path);
    const char *rest = path + strlen(tree->pinned_directory);
    return open_within(tree->pins, *rest ? rest : "/");
}

/* The staged file is named after its target, so that a remask finds it again. */
static int data_mask(const struct mount_tree *tree, const struct mount_op *op)
{
    const char *name = path_last_name(op->path);
    SCOPED_FD file = openat(tree->staging, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (file < 0 ? errno != EEXIST : write_all(file, op->content, strlen(op->content)) < 0)
        return -1;
    return mount_copy(tree->staging, name, MOUNT_RO_NOSUID_NODEV);
}

/* The staged mount is made at its first use. Clones inherit its flags, which saves a call each. */
static int null_mask(const struct mount_tree *tree)
{
    int copy = mount_copy(tree->staging, "null", 0);
    if (copy >= 0 || errno != ENOENT)
        return copy;
    SCOPED_FD source = mount_copy(tree->root, "dev/null", MOUNT_RO_NOSUID_NODEV);
    if (source < 0 || mknodat(tree->staging, "null", S_IFREG, 0) < 0)
        return -1;
    if (mount_attach(source, tree->staging, "null") == 0)
        return mount_copy(tree->staging, "null", 0);
    (void)unlinkat(tree->staging, "null", 0); /* Otherwise the next try would clone this file. */
    return -1;
}

static int hiding_mask(const struct mount_tree *tree, const struct mount_op *op, mode_t type)
{
    if (S_ISDIR(type))
        return mount_copy(tree->staging, op->mode == 0444 ? "unsearchable" : "empty",
                          MOUNT_RO_NOSUID_NODEV);
    if (op->flags & MOUNT_SEEMS_ABSENT)
        return mount_copy(tree->staging, "absent", MOUNT_RO_NOSUID_NODEV);
    return null_mask(tree);
}

/*
 * open_tree(AT_RECURSIVE) scans the children of the source mount, so cloning from the sandbox's
 * tree takes quadratic time. Clone from the host's tree if the same file is there.
 */
static int read_only_copy(const struct mount_tree *tree, const struct mount_op *op, int target)
{
    if (tree->host < 0)
        return mount_copy(target, "", MOUNT_RO_NOSUID_NODEV);
    struct stat wanted, found;
    SCOPED_FD source = open_within(tree->host, op->path);
    if (source < 0 || fstat(source, &found) < 0 || fstat(target, &wanted) < 0)
        return -1;
    return mount_copy(is_same_file(&found, &wanted) ? source : target, "", MOUNT_RO_NOSUID_NODEV);
}

static int make_mask(const struct mount_tree *tree, const struct mount_op *op, int target)
{
    struct stat status;
    if (op->kind == MOUNT_PIN)
        return read_only_copy(tree, op, target);
    if (op->kind == MOUNT_DATA)
        return data_mask(tree, op);
    /* fstat(2) fails on a FUSE mount whose server has died, but that can still be covered. */
    if (fstat(target, &status) < 0)
        return op->kind == MOUNT_HIDE && op->mode ? hiding_mask(tree, op, S_IFDIR) : -1;
    enum placeholder placeholder = placeholder_of(target, "", &status);
    if (placeholder == PLACEHOLDER_SOCKET || placeholder == PLACEHOLDER_LINK)
        return mount_copy(tree->staging, "absent", MOUNT_RO_NOSUID_NODEV);
    if (S_ISLNK(status.st_mode)) {
        errno = ELOOP;
        return -1;
    }
    if (op->kind == MOUNT_RESERVE || op->kind == MOUNT_PROTECT)
        return read_only_copy(tree, op, target);
    return hiding_mask(tree, op, status.st_mode);
}

int mask_apply(const struct mount_tree *tree, const struct mount_op *op)
{
    SCOPED_FD target = mask_open_target(tree, op, op->path);
    SCOPED_FD mask = target < 0 ? -1 : make_mask(tree, op, target);
    return mask < 0 ? -1 : mount_attach(mask, target, "");
}

int mask_covers_other_case(const struct mount_tree *tree, const struct mount_op *op)
{
    char other[PATH_MAX];
    (void)snprintf(other, sizeof other, "%s", op->path);
    if (!change_one_case(strrchr(other, '/')))
        return 1;
    SCOPED_FD found = open_within(tree->root, other);
    if (found < 0)
        return errno == ENOENT ? 1 : -1;
    return mount_is_top(found);
}

int mask_hide_file(const struct mount_tree *tree, int directory, const struct mount_op *op)
{
    SCOPED_FD mask = directory < 0 ? -1 : hiding_mask(tree, op, S_IFREG);
    return mask < 0 ? -1 : mount_attach(mask, directory, path_last_name(op->path));
}
