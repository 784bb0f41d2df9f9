/*
 * Takes the Plan's steps, one by one, in the new mount namespace.
 *
 * Every path in a Plan is canonical, so each is opened with RESOLVE_NO_SYMLINKS and mounted on by
 * descriptor. If the host swaps in a symlink after the Plan was made, the step fails; it is never
 * led elsewhere. Mount points are made only on the sandbox's own tmpfs mounts.
 */
#include "launcher/sandbox/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/sandbox/mask.h"
#include "launcher/sandbox/proc.h"

enum { ATTEMPTS = 8 };

/* In a chroot, "/" may be no mount point. Joining the namespace anew leads to its true root. */
static int leave_chroot(int self)
{
    SCOPED_FD namespace = openat(self, "ns/mnt", O_RDONLY | O_CLOEXEC);
    return namespace < 0 ? -1 : setns(namespace, CLONE_NEWNS);
}

int tree_begin(struct tree *tree, const struct plan *plan, int self, struct error *error)
{
    *tree = (struct tree){.root = -1, .store = -1, .pins = -1, .parent = -1, .self = self};
    tree->shares_network = plan->network->mode == NETWORK_HOST;
    tree->pinned_directory = mask_pinned_directory(plan);
    tree->host = open("/", O_PATH | O_CLOEXEC);
    if (tree->host < 0)
        return fail_refused(error, "cannot open /");
    if (root_make_private() < 0 &&
        (errno != EINVAL || leave_chroot(self) < 0 || root_make_private() < 0))
        return fail_refused(error, "cannot make the mounts private");
    return 0;
}

static int replace_root(struct tree *tree, int *mount)
{
    tree->root_is_first = tree->root < 0;
    if (root_attach(*mount, tree->root_is_first) < 0)
        return -1;
    close_fd(&tree->root);
    tree->root = take_fd(mount);
    return 0;
}

/* Puts a detached mount at the step's path. A mount of -1 passes its failure on, with its errno. */
static int attach(struct tree *tree, const struct mount_op *step, int *mount)
{
    if (*mount < 0)
        return -1;
    if (strcmp(step->path, "/") == 0)
        return replace_root(tree, mount);
    SCOPED_FD target = open_within(tree->root, step->path);
    return target < 0 ? -1 : mount_attach(*mount, target, "");
}

static unsigned attributes_of(const struct mount_op *step)
{
    return MOUNT_ATTR_NOSUID | (step->flags & MOUNT_DEVICES ? 0 : MOUNT_ATTR_NODEV) |
           (step->flags & MOUNT_READ_ONLY ? MOUNT_ATTR_RDONLY : 0);
}

static int bind_host(struct tree *tree, const struct mount_op *step)
{
    SCOPED_FD mount = mount_copy_path(tree->host, step->host_path, attributes_of(step));
    return attach(tree, step, &mount);
}

static int mount_tmpfs(struct tree *tree, const struct mount_op *step)
{
    char mode[16];
    (void)snprintf(mode, sizeof mode, "%o", step->mode);
    const char *options[] = {"mode", mode, NULL};
    SCOPED_FD mount = mount_new("tmpfs", options, attributes_of(step));
    return attach(tree, step, &mount);
}

static int mount_proc(struct tree *tree, const struct mount_op *step)
{
    SCOPED_FD mount = mount_new("proc", NULL, MOUNT_RO_NOSUID_NODEV | MOUNT_ATTR_NOEXEC);
    if (mount >= 0)
        return attach(tree, step, &mount) < 0 ? -1
                                              : proc_thaw_processes(mount, tree->shares_network);
    if (errno != EPERM)
        return -1;
    print_warning("the kernel refuses a fresh /proc here, so it is empty; "
                  "proc = host shows the surrounding one");
    return mount_tmpfs(
        tree, &(struct mount_op){.path = step->path, .mode = 0555, .flags = MOUNT_READ_ONLY});
}

static int mount_devpts(struct tree *tree, const struct mount_op *step)
{
    SCOPED_FD mount = mount_new_devpts();
    return attach(tree, step, &mount);
}

static int mount_store(struct tree *tree, const struct mount_op *step)
{
    tree->store = mount_new("tmpfs", NULL, MOUNT_NOSUID_NODEV);
    return attach(tree, step, &tree->store) < 0 ? -1 : mask_fill_store(tree);
}

/* Kept open, since a directory's steps come one after another. */
static int parent_of(struct tree *tree, const char *path)
{
    size_t length = path_parent_length(path);
    if (tree->parent < 0 || path_parent_length(tree->child) != length ||
        memcmp(tree->child, path, length) != 0) {
        close_fd(&tree->parent);
        tree->parent = open_parent_within(tree->root, path);
    }
    tree->child = path;
    return tree->parent;
}

static int make_node(struct tree *tree, const struct mount_op *step)
{
    const char *name = path_last_name(step->path);
    int parent = parent_of(tree, step->path);
    if (parent < 0)
        return -1;
    if (step->kind == MOUNT_DIRECTORY)
        return mkdirat(parent, name, step->mode);
    if (step->kind == MOUNT_SYMLINK)
        return symlinkat(step->symlink_target, parent, name);
    return mknodat(parent, name, S_IFREG | 0444, 0);
}

static int seal(struct tree *tree, const struct mount_op *step)
{
    SCOPED_FD mount = open_within(tree->root, step->path);
    return mount < 0 ? -1 : mount_restrict(mount, MOUNT_RO_NOSUID_NODEV);
}

static int mask(struct tree *tree, const struct mount_op *step)
{
    bool hides_file = step->kind == MOUNT_HIDE && !step->mode;
    if (hides_file && mask_hide_file(tree, parent_of(tree, step->path), step) == 0)
        return 0;
    /* A host that renames a new file into place just now makes the kernel say ENOENT. */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (mask_apply(tree, step) == 0)
            return 0;
        if (errno != ENOENT)
            return -1;
    }
    return step->flags & MOUNT_OPTIONAL ? 0 : -1;
}

static const struct {
    int (*take)(struct tree *tree, const struct mount_op *step);
    const char *verb;
} step_table[] = {
    [MOUNT_BIND] = {bind_host, "bind"},
    [MOUNT_TMPFS] = {mount_tmpfs, "mount a tmpfs on"},
    [MOUNT_PROC] = {mount_proc, "mount"},
    [MOUNT_DEVPTS] = {mount_devpts, "mount"},
    [MOUNT_DATA] = {mask, "replace"},
    [MOUNT_DIRECTORY] = {make_node, "make the directory"},
    [MOUNT_FILE] = {make_node, "make the mount point"},
    [MOUNT_SYMLINK] = {make_node, "make the link"},
    [MOUNT_SEAL] = {seal, "seal"},
    [MOUNT_STAGING] = {mount_store, "prepare the masks beneath"},
    [MOUNT_PROTECT] = {mask, "protect"},
    [MOUNT_HIDE] = {mask, "hide"},
    [MOUNT_RESERVE] = {mask, "hold"},
    [MOUNT_PIN] = {mask, "pin"},
};

static int check_other_spelling(struct tree *tree, const struct mount_op *step, struct error *error)
{
    int holds = mask_holds_in_any_case(tree, step);
    if (holds < 0)
        return fail_errno(error, "cannot check the mask on %s", step->path);
    if (holds)
        return 0;
    return fail(error,
                "%s: cannot protect %s: its directory ignores letter case, and on its file system "
                "another spelling would lead around the mask",
                step->origin, step->path);
}

int tree_take_step(struct tree *tree, const struct mount_op *step, struct error *error)
{
    if (tree->parent >= 0 && path_is_within(tree->child, step->path) &&
        strcmp(tree->child, step->path) != 0)
        close_fd(&tree->parent); /* which this step may cover */
    if (step_table[step->kind].take(tree, step) == 0)
        return step->flags & MOUNT_CASE_UNKNOWN ? check_other_spelling(tree, step, error) : 0;
    fail_errno(error, "cannot %s %s", step_table[step->kind].verb, step->path);
    return step->origin ? fail_within(error, "%s", step->origin) : -1;
}

int tree_enter(struct tree *tree, struct error *error)
{
    close_fd(&tree->host);
    close_fd(&tree->parent);
    if (root_enter(tree->root, tree->root_is_first) < 0)
        return fail_refused(error, "cannot enter the new root");
    return 0;
}
