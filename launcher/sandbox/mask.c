#include "launcher/sandbox/mask.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/placeholder.h"

/* /dev is read-only, so a link to here reads as ENOENT and refuses a write with EROFS. */
#define ABSENT_TARGET "/dev/.absent"

const char *mask_pinned_directory(const struct plan *plan)
{
    char *directory = NULL;
    FOR_EACH (step, &plan->mounts) {
        if (step->kind != MOUNT_PIN)
            continue;
        if (!directory)
            directory = memcpy(allocate(strlen(step->path) + 1), step->path, strlen(step->path));
        while (!path_is_within(step->path, directory) || strcmp(step->path, directory) == 0)
            directory[path_parent_length(directory)] = '\0';
    }
    return directory;
}

/*
 * The kernel refuses to rename what is a mount point anywhere in the namespace. Mounting the pins
 * in a view that nobody sees gets that without the EXDEV of a mount in the command's own view.
 */
static int open_pin_view(struct tree *tree)
{
    if (mkdirat(tree->store, "pins", 0) < 0)
        return -1;
    tree->pins = mount_copy_path(tree->host, tree->pinned_directory, MOUNT_RO_NOSUID_NODEV);
    return tree->pins < 0 ? -1 : mount_attach(tree->pins, tree->store, "pins");
}

int mask_fill_store(struct tree *tree)
{
    if (symlinkat(ABSENT_TARGET, tree->store, "absent") < 0 ||
        mkdirat(tree->store, "empty", 0555) < 0 || mkdirat(tree->store, "closed", 0444) < 0)
        return -1;
    return tree->pinned_directory ? open_pin_view(tree) : 0;
}

int mask_find_pins(struct tree *tree)
{
    if (!tree->pinned_directory)
        return 0;
    tree->pins = open_within(tree->store, "pins");
    return tree->pins < 0 ? -1 : 0;
}

int mask_open_target(const struct tree *tree, const struct mount_op *step, const char *path)
{
    if (step->kind != MOUNT_PIN)
        return open_within(tree->root, path);
    const char *rest = path + strlen(tree->pinned_directory);
    return open_within(tree->pins, *rest ? rest : "/");
}

/* The store's files are named after their targets, so the keeper finds them there again. */
static int data_mask(const struct tree *tree, const struct mount_op *step)
{
    const char *name = path_last_name(step->path);
    SCOPED_FD file = openat(tree->store, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (file < 0 ? errno != EEXIST : write_all(file, step->content, strlen(step->content)) < 0)
        return -1;
    return mount_copy(tree->store, name, MOUNT_RO_NOSUID_NODEV);
}

/* Prepared at its first use, so that each copy is born frozen: nodev keeps it from being opened. */
static int null_mask(const struct tree *tree)
{
    int copy = mount_copy(tree->store, "null", 0);
    if (copy >= 0 || errno != ENOENT)
        return copy;
    SCOPED_FD source = mount_copy(tree->root, "dev/null", MOUNT_RO_NOSUID_NODEV);
    if (source < 0 || mknodat(tree->store, "null", S_IFREG, 0) < 0)
        return -1;
    if (mount_attach(source, tree->store, "null") == 0)
        return mount_copy(tree->store, "null", 0);
    (void)unlinkat(tree->store, "null", 0); /* or the next try would copy the bare file */
    return -1;
}

static int hiding_mask(const struct tree *tree, const struct mount_op *step, mode_t type)
{
    if (S_ISDIR(type))
        return mount_copy(tree->store, step->mode == 0444 ? "closed" : "empty",
                          MOUNT_RO_NOSUID_NODEV);
    if (step->flags & MOUNT_SEEMS_ABSENT)
        return mount_copy(tree->store, "absent", MOUNT_RO_NOSUID_NODEV);
    return null_mask(tree);
}

/* A copy costs a look at every mount on its source, so the bare host's view is the one to copy. */
static int read_only_copy(const struct tree *tree, const struct mount_op *step, int target)
{
    if (tree->host < 0)
        return mount_copy(target, "", MOUNT_RO_NOSUID_NODEV);
    struct stat wanted, found;
    SCOPED_FD source = open_within(tree->host, step->path);
    if (source < 0 || fstat(source, &found) < 0 || fstat(target, &wanted) < 0)
        return -1;
    return mount_copy(is_same_file(&found, &wanted) ? source : target, "", MOUNT_RO_NOSUID_NODEV);
}

static int make_mask(const struct tree *tree, const struct mount_op *step, int target)
{
    struct stat status;
    if (step->kind == MOUNT_PIN)
        return read_only_copy(tree, step, target);
    if (step->kind == MOUNT_DATA)
        return data_mask(tree, step);
    if (fstat(target, &status) < 0) /* A dead mount has no status, but can be covered. */
        return step->kind == MOUNT_HIDE && step->mode ? hiding_mask(tree, step, S_IFDIR) : -1;
    enum placeholder placeholder = placeholder_of(target, "", &status);
    if (placeholder == PLACEHOLDER_SOCKET || placeholder == PLACEHOLDER_LINK)
        return mount_copy(tree->store, "absent", MOUNT_RO_NOSUID_NODEV);
    if (S_ISLNK(status.st_mode)) {
        errno = ELOOP;
        return -1;
    }
    if (step->kind == MOUNT_RESERVE || step->kind == MOUNT_PROTECT)
        return read_only_copy(tree, step, target);
    return hiding_mask(tree, step, status.st_mode);
}

int mask_apply(const struct tree *tree, const struct mount_op *step)
{
    SCOPED_FD target = mask_open_target(tree, step, step->path);
    SCOPED_FD mask = target < 0 ? -1 : make_mask(tree, step, target);
    return mask < 0 ? -1 : mount_attach(mask, target, "");
}

int mask_holds_in_any_case(const struct tree *tree, const struct mount_op *step)
{
    char other[PATH_MAX];
    (void)snprintf(other, sizeof other, "%s", step->path);
    if (!change_one_case(strrchr(other, '/')))
        return 1;
    SCOPED_FD found = open_within(tree->root, other);
    if (found < 0)
        return errno == ENOENT ? 1 : -1;
    return mount_is_top(found);
}

int mask_hide_file(const struct tree *tree, int directory, const struct mount_op *step)
{
    SCOPED_FD mask = directory < 0 ? -1 : hiding_mask(tree, step, S_IFREG);
    return mask < 0 ? -1 : mount_attach(mask, directory, path_last_name(step->path));
}
