#include "launcher/sandbox/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "launcher/sandbox/bwrap/edit.h"
#include "launcher/sandbox/bwrap/graft.h"
#include "launcher/sandbox/bwrap/way.h"
#include "launcher/sandbox/mask.h"
#include "launcher/sandbox/proc.h"

enum {
    UNMOUNT_DETACH = 2, /* MNT_DETACH; <sys/mount.h> clashes with the kernel's header */
    ATTEMPTS = 8,
};

static int cut_off(enum propagation propagation)
{
    SCOPED_FD root = open("/", O_PATH | O_CLOEXEC);
    return root < 0 ? -1 : mount_set_propagation(root, propagation, AT_RECURSIVE);
}

/* In a chroot, "/" may be no mount point. Joining the namespace anew leads to its true root. */
static int leave_chroot(int self)
{
    SCOPED_FD namespace = openat(self, "ns/mnt", O_RDONLY | O_CLOEXEC);
    return namespace < 0 ? -1 : setns(namespace, CLONE_NEWNS);
}

int tree_begin(struct tree *tree, const struct plan *plan, int self, struct error *error)
{
    *tree = (struct tree){
        .root = -1, .store = -1, .pins = -1, .target = -1, .parent = -1, .self = self};
    tree->file_label = plan->identity ? plan->identity->file_label : NULL;
    tree->shares_network = plan->network->mode == NETWORK_HOST;
    tree->pinned_folder = mask_pinned_folder(plan);
    tree->host = open("/", O_PATH | O_CLOEXEC);
    if (tree->host < 0)
        return fail_errno(error, "cannot open /");
    if (plan->follows_host_mounts)
        return cut_off(PROPAGATION_SLAVE) < 0 ? fail_errno(error, "cannot make the mounts slaves")
                                              : 0;
    if (cut_off(PROPAGATION_PRIVATE) < 0 &&
        (errno != EINVAL || leave_chroot(self) < 0 || cut_off(PROPAGATION_PRIVATE) < 0))
        return fail_errno(error, "cannot make the mounts private");
    return 0;
}

/* The first is unbindable until tree_enter, so that a copy of the host's root includes none. */
static int attach_root(struct tree *tree, int *mount)
{
    tree->root_is_unbindable = tree->root < 0;
    if (mount_attach(*mount, AT_FDCWD, "/") < 0 ||
        (tree->root_is_unbindable && mount_set_propagation(*mount, PROPAGATION_UNBINDABLE, 0) < 0))
        return -1;
    close_fd(&tree->root);
    tree->root = take_fd(mount);
    return 0;
}

static int open_target(struct tree *tree, const struct step *step)
{
    if (tree->target >= 0)
        return take_fd(&tree->target);
    return step->flags & STEP_AS_TYPED ? way_open(tree, step->path)
                                       : open_within(tree->root, step->path);
}

int tree_attach(struct tree *tree, const struct step *step, int *mount)
{
    if (*mount < 0)
        return -1;
    if (strcmp(step->path, "/") == 0 || way_leads_to_root(tree, step->path))
        return attach_root(tree, mount);
    SCOPED_FD target = open_target(tree, step);
    return target < 0 ? -1 : mount_attach(*mount, target, "");
}

unsigned tree_attributes(const struct step *step)
{
    return MOUNT_ATTR_NOSUID | (step->flags & STEP_DEVICES ? 0 : MOUNT_ATTR_NODEV) |
           (step->flags & STEP_READ_ONLY ? MOUNT_ATTR_RDONLY : 0);
}

static int bind_host(struct tree *tree, const struct step *step)
{
    SCOPED_FD mount = mount_copy_path(tree->host, step->source, tree_attributes(step));
    return tree_attach(tree, step, &mount);
}

static int mount_tmpfs(struct tree *tree, const struct step *step)
{
    char mode[16], size[24];
    (void)snprintf(mode, sizeof mode, "%o", step->mode);
    (void)snprintf(size, sizeof size, "%llu", (unsigned long long)step->size);
    const char *context = tree->file_label ? "context" : NULL;
    const char *options[] = {"size", size, "mode", mode, context, tree->file_label, NULL};
    SCOPED_FD mount = mount_new("tmpfs", step->size ? options : options + 2, tree_attributes(step));
    return tree_attach(tree, step, &mount);
}

static int mount_proc(struct tree *tree, const struct step *step)
{
    SCOPED_FD mount = mount_new("proc", NULL, MOUNT_RO_NOSUID_NODEV | MOUNT_ATTR_NOEXEC);
    if (mount >= 0)
        return tree_attach(tree, step, &mount) < 0
                   ? -1
                   : proc_thaw_processes(mount, tree->shares_network);
    if (errno != EPERM)
        return -1;
    say("the kernel refuses a fresh /proc here, so it is empty; "
        "proc = host shows the surrounding one");
    return mount_tmpfs(tree,
                       &(struct step){.path = step->path, .mode = 0555, .flags = STEP_READ_ONLY});
}

static int mount_devpts(struct tree *tree, const struct step *step)
{
    static const char *const options[] = {"ptmxmode", "0666", "mode", "0620", NULL};
    SCOPED_FD mount = mount_new("devpts", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
    return tree_attach(tree, step, &mount);
}

static int mount_store(struct tree *tree, const struct step *step)
{
    tree->store = mount_new("tmpfs", NULL, MOUNT_NOSUID_NODEV);
    return tree_attach(tree, step, &tree->store) < 0 ? -1 : mask_fill_store(tree);
}

/* Kept open, since a folder's steps come one after another. */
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

static int make_node(struct tree *tree, const struct step *step)
{
    const char *name = path_last_name(step->path);
    int parent = parent_of(tree, step->path);
    if (parent < 0)
        return -1;
    if (step->kind == STEP_FOLDER)
        return mkdirat(parent, name, step->mode);
    if (step->kind == STEP_LINK)
        return symlinkat(step->source, parent, name);
    return mknodat(parent, name, S_IFREG | 0444, 0);
}

static int seal(struct tree *tree, const struct step *step)
{
    SCOPED_FD mount = open_target(tree, step);
    return mount < 0 ? -1 : mount_restrict(mount, MOUNT_RO_NOSUID_NODEV);
}

static int mask(struct tree *tree, const struct step *step)
{
    bool hides_file = step->kind == STEP_HIDE && !step->mode;
    if (hides_file && mask_hide_file(tree, parent_of(tree, step->path), step) == 0)
        return 0;
    /* A host that renames a new file into place just now makes the kernel say ENOENT. */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (mask_apply(tree, step) == 0)
            return 0;
        if (errno != ENOENT)
            return -1;
    }
    return step->flags & STEP_OPTIONAL ? 0 : -1;
}

static const struct {
    int (*take)(struct tree *tree, const struct step *step);
    const char *verb;
} step_table[] = {
    [STEP_BIND] = {bind_host, "bind"},
    [STEP_TMPFS] = {mount_tmpfs, "mount a tmpfs on"},
    [STEP_PROC] = {mount_proc, "mount"},
    [STEP_DEVPTS] = {mount_devpts, "mount"},
    [STEP_DATA] = {mask, "replace"},
    [STEP_FOLDER] = {make_node, "make the folder"},
    [STEP_FILE] = {make_node, "make the mount point"},
    [STEP_LINK] = {make_node, "make the link"},
    [STEP_SEAL] = {seal, "seal"},
    [STEP_STORE] = {mount_store, "prepare the masks beneath"},
    [STEP_PROTECT] = {mask, "protect"},
    [STEP_HIDE] = {mask, "hide"},
    [STEP_HOLD] = {mask, "hold"},
    [STEP_PIN] = {mask, "pin"},
};

/* These make their own way, and say for themselves what went wrong. */
static int (*const typed_steps[])(struct tree *tree, const struct step *step,
                                  struct error *error) = {
    [STEP_BIND_OPEN] = graft_open_file,
    [STEP_BIND_COPY] = graft_copy,
    [STEP_FILE_SYSTEM] = graft_file_system,
    [STEP_OVERLAY] = graft_overlay,
    [STEP_FREEZE] = graft_frozen,
    [STEP_HAVE_FOLDER] = way_make,
    [STEP_HAVE_LINK] = edit_have_link,
    [STEP_COPY] = edit_copy,
    [STEP_CHMOD] = edit_mode,
};

int tree_take_step(struct tree *tree, const struct step *step, struct error *error)
{
    close_fd(&tree->target);
    if (tree->parent >= 0 && path_is_within(tree->child, step->path) &&
        strcmp(tree->child, step->path) != 0)
        close_fd(&tree->parent); /* which this step may cover */
    if (typed_steps[step->kind])
        return typed_steps[step->kind](tree, step, error);
    if (step->kind == STEP_BIND && !step->source)
        return 0; /* optional, and absent */
    if ((step->flags & STEP_AS_TYPED) && way_make(tree, step, error) < 0)
        return -1;
    if (step_table[step->kind].take(tree, step) == 0)
        return 0;
    fail_errno(error, "cannot %s %s", step_table[step->kind].verb, step->path);
    return step->origin ? fail_within(error, "%s", step->origin) : -1;
}

/* They now lie on the new root, where ".." finds them, and each call takes only the topmost off. */
static int detach_old_roots(const struct tree *tree)
{
    for (;;) {
        if (syscall(SYS_umount2, ".", UNMOUNT_DETACH) < 0)
            return -1;
        int is_bare = mount_is_at(tree->root, tree->root, "..");
        if (is_bare)
            return is_bare;
    }
}

int tree_enter(struct tree *tree, struct error *error)
{
    close_fd(&tree->host);
    close_fd(&tree->target);
    close_fd(&tree->parent);
    if ((tree->root_is_unbindable &&
         mount_set_propagation(tree->root, PROPAGATION_PRIVATE, 0) < 0) ||
        fchdir(tree->root) < 0)
        return fail_errno(error, "cannot enter the new root");
    if (syscall(SYS_pivot_root, ".", ".") == 0)
        return detach_old_roots(tree) < 0 ? fail_errno(error, "cannot detach the old root") : 0;
    /*
     * An initramfs and Docker refuse pivot_root. The new root already covers the old one, so even
     * a process that left the chroot by ".." would land in it again.
     */
    return chroot(".") < 0 ? fail_errno(error, "cannot enter the new root") : 0;
}
