/*
 * Carries out the Plan's mount operations, one by one, in the new mount namespace.
 *
 * Every path in a Plan is canonical, so each is opened with openat2(2) and RESOLVE_NO_SYMLINKS, and
 * then mounted on by descriptor. If another process swaps in a symlink after the Plan was made, the
 * operation fails instead of acting elsewhere. Mount points are created only on the sandbox's own
 * tmpfs mounts. Following a symlink while creating one was bubblewrap's CVE-2026-87766.
 */
#include "launcher/sandbox/internal.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ATTEMPTS = 8, BYTES_PER_INODE = 1024 };

/* In a chroot, "/" may not be a mount point. setns(2) moves to the namespace's true root. */
static int leave_chroot(int self)
{
    SCOPED_FD namespace = openat(self, "ns/mnt", O_RDONLY | O_CLOEXEC);
    return namespace < 0 ? -1 : setns(namespace, CLONE_NEWNS);
}

int mounts_begin(struct mount_tree *tree, const struct plan *plan, int self, struct error *error)
{
    *tree = (struct mount_tree){.root = -1, .staging = -1, .pins = -1, .parent = -1, .self = self};
    tree->shares_network = plan->network->mode == NETWORK_HOST;
    tree->tmpfs_size = plan->tmpfs_size;
    tree->pinned_directory = mask_pinned_directory(plan);
    tree->host = open("/", O_PATH | O_CLOEXEC);
    if (tree->host < 0)
        return fail_refused(error, "cannot open /");
    if (root_make_private() < 0 &&
        (errno != EINVAL || leave_chroot(self) < 0 || root_make_private() < 0))
        return fail_refused(error, "cannot make the mounts private");
    return 0;
}

static int replace_root(struct mount_tree *tree, int *mount)
{
    tree->root_is_first = tree->root < 0;
    if (root_attach(*mount, tree->root_is_first) < 0)
        return -1;
    close_fd(&tree->root);
    tree->root = take_fd(mount);
    return 0;
}

/* Attaches a detached mount. If *mount is -1, the call that made it failed and errno says why. */
static int attach(struct mount_tree *tree, const struct mount_op *op, int *mount)
{
    if (*mount < 0)
        return -1;
    if (strcmp(op->path, "/") == 0)
        return replace_root(tree, mount);
    SCOPED_FD target = open_within(tree->root, op->path);
    return target < 0 ? -1 : mount_attach(*mount, target, "");
}

static unsigned attributes_of(const struct mount_op *op)
{
    return MOUNT_ATTR_NOSUID | (op->flags & MOUNT_DEVICES ? 0 : MOUNT_ATTR_NODEV) |
           (op->flags & MOUNT_READ_ONLY ? MOUNT_ATTR_RDONLY : 0);
}

static int bind_host(struct mount_tree *tree, const struct mount_op *op)
{
    SCOPED_FD mount = mount_copy_path(tree->host, op->host_path, attributes_of(op));
    return attach(tree, op, &mount) == 0 || op->flags & MOUNT_OPTIONAL ? 0 : -1;
}

/* An empty file counts for nothing in `size`, but it does take the kernel's memory. */
static int mount_tmpfs(struct mount_tree *tree, const struct mount_op *op)
{
    char mode[16], size[24], inodes[24];
    (void)snprintf(mode, sizeof mode, "%o", op->mode);
    (void)snprintf(size, sizeof size, "%" PRIu64, tree->tmpfs_size);
    (void)snprintf(inodes, sizeof inodes, "%" PRIu64, tree->tmpfs_size / BYTES_PER_INODE);
    bool is_bounded = tree->tmpfs_size && op->flags & MOUNT_ALLOWS_WRITES &&
                      strcmp(op->path, "/dev") != 0; /* /dev is sealed once it is filled. */
    const char *options[] = {"mode", mode, is_bounded ? "size" : NULL, size, "nr_inodes",
                             inodes, NULL};
    SCOPED_FD mount = mount_new("tmpfs", options, attributes_of(op));
    return attach(tree, op, &mount);
}

/* The bind mount inherits the read-only flag that `proc` still has, and keeps it. */
static int protect_proc_entry(int proc, const char *name)
{
    SCOPED_FD mount = mount_copy(proc, name, 0);
    if (mount < 0)
        return errno == ENOENT ? 0 : -1;
    return mount_attach(mount, proc, name);
}

static bool is_shared(const struct dirent *entry)
{
    return entry->d_type != DT_LNK && entry->d_name[0] != '.' &&
           !isdigit((unsigned char)entry->d_name[0]);
}

/* The host's root needs no capability to write to these, or to chmod(2) them for the whole host. */
static int protect_shared_entries(int proc)
{
    SCOPED_FD directory = openat(proc, ".", O_RDONLY | O_CLOEXEC);
    string_array names = {0};
    struct arena arena = {0};
    int result = directory < 0 ? -1 : list_directory(directory, is_shared, &names, &arena);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = protect_proc_entry(proc, names.items[i]);
    ARRAY_FREE(&names);
    arena_free(&arena);
    return result;
}

/* Makes the processes' directories writable, and leaves read-only what would reach the host. */
static int make_processes_writable(int proc, bool shares_network)
{
    struct stat status;
    if (fstat(proc, &status) < 0)
        return -1;
    bool is_owner = status.st_uid == geteuid();
    /* Each process's net/ directory then has the settings of the host's network. */
    if (is_owner && shares_network)
        return 0;
    int result = is_owner ? protect_shared_entries(proc) : protect_proc_entry(proc, "sys");
    return result < 0 ? -1 : mount_make_writable(proc);
}

/* The kernel refuses a new procfs if a part of the host's is masked, as it is in a container. */
static int mount_proc(struct mount_tree *tree, const struct mount_op *op)
{
    SCOPED_FD mount = mount_new("proc", NULL, MOUNT_RO_NOSUID_NODEV | MOUNT_ATTR_NOEXEC);
    if (mount >= 0)
        return attach(tree, op, &mount) < 0 ? -1
                                            : make_processes_writable(mount, tree->shares_network);
    if (errno != EPERM)
        return -1;
    print_warning("the kernel refuses a fresh /proc here, so it is empty; "
                  "proc = host shows the surrounding one");
    return mount_tmpfs(
        tree, &(struct mount_op){.path = op->path, .mode = 0555, .flags = MOUNT_READ_ONLY});
}

static int mount_devpts(struct mount_tree *tree, const struct mount_op *op)
{
    SCOPED_FD mount = mount_new_devpts();
    return attach(tree, op, &mount);
}

static int mount_staging(struct mount_tree *tree, const struct mount_op *op)
{
    tree->staging = mount_new("tmpfs", NULL, MOUNT_NOSUID_NODEV);
    return attach(tree, op, &tree->staging) < 0 ? -1 : mask_fill_staging(tree);
}

/* The descriptor is cached, since the operations on one directory come one after another. */
static int parent_of(struct mount_tree *tree, const char *path)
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

static int make_node(struct mount_tree *tree, const struct mount_op *op)
{
    const char *name = path_last_name(op->path);
    int parent = parent_of(tree, op->path);
    if (parent < 0)
        return -1;
    if (op->kind == MOUNT_DIRECTORY)
        return mkdirat(parent, name, op->mode);
    if (op->kind == MOUNT_SYMLINK)
        return symlinkat(op->symlink_target, parent, name);
    return mknodat(parent, name, op->mode ? op->mode : S_IFREG | 0444, 0);
}

static int seal(struct mount_tree *tree, const struct mount_op *op)
{
    SCOPED_FD mount = open_within(tree->root, op->path);
    return mount < 0 ? -1 : mount_restrict(mount, MOUNT_RO_NOSUID_NODEV);
}

static int mask(struct mount_tree *tree, const struct mount_op *op)
{
    if (op->placeholder == PLACEHOLDER_WATCH) /* There is no file; the monitor watches the name. */
        return 0;
    bool hides_file = op->kind == MOUNT_HIDE && !op->mode;
    if (hides_file && mask_hide_file(tree, parent_of(tree, op->path), op) == 0)
        return 0;
    /* move_mount(2) fails with ENOENT if the host renames a new file onto the target just then. */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (mask_apply(tree, op) == 0)
            return 0;
        if (errno != ENOENT)
            return -1;
    }
    return op->flags & MOUNT_OPTIONAL ? 0 : -1;
}

static const struct {
    int (*apply)(struct mount_tree *tree, const struct mount_op *op);
    const char *verb;
} operations[] = {
    [MOUNT_BIND] = {bind_host, "bind"},
    [MOUNT_TMPFS] = {mount_tmpfs, "mount a tmpfs on"},
    [MOUNT_PROC] = {mount_proc, "mount"},
    [MOUNT_DEVPTS] = {mount_devpts, "mount"},
    [MOUNT_DATA] = {mask, "replace"},
    [MOUNT_DIRECTORY] = {make_node, "make the directory"},
    [MOUNT_FILE] = {make_node, "make the mount point"},
    [MOUNT_SYMLINK] = {make_node, "make the symlink"},
    [MOUNT_SEAL] = {seal, "seal"},
    [MOUNT_STAGING] = {mount_staging, "prepare the masks beneath"},
    [MOUNT_PROTECT] = {mask, "protect"},
    [MOUNT_HIDE] = {mask, "hide"},
    [MOUNT_RESERVE] = {mask, "reserve"},
    [MOUNT_PIN] = {mask, "pin"},
};

static int check_other_spelling(struct mount_tree *tree, const struct mount_op *op,
                                struct error *error)
{
    int is_covered = mask_covers_other_case(tree, op);
    if (is_covered < 0)
        return fail_errno(error, "cannot check the mask on %s", op->path);
    if (is_covered)
        return 0;
    return fail(error,
                "%s: cannot protect %s: its directory ignores letter case, and on its file system "
                "another spelling would bypass the mask",
                op->origin, op->path);
}

int mounts_apply(struct mount_tree *tree, const struct mount_op *op, struct error *error)
{
    if (tree->parent >= 0 && path_is_within(tree->child, op->path) &&
        strcmp(tree->child, op->path) != 0)
        close_fd(&tree->parent); /* This operation may cover the cached directory. */
    if (operations[op->kind].apply(tree, op) == 0)
        return op->flags & MOUNT_CASE_UNKNOWN ? check_other_spelling(tree, op, error) : 0;
    fail_errno(error, "cannot %s %s", operations[op->kind].verb, op->path);
    return op->origin ? fail_within(error, "%s", op->origin) : -1;
}

int mounts_enter(struct mount_tree *tree, struct error *error)
{
    close_fd(&tree->host);
    close_fd(&tree->parent);
    if (root_enter(tree->root, tree->root_is_first) < 0)
        return fail_refused(error, "cannot enter the new root");
    return 0;
}
