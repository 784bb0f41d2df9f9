/*
 * Keeps bind mounts in step with the host. A bind mount shows an inode, not a path, so it goes
 * stale or falls off when the host saves a file by renaming a new one over it. That concerns:
 *
 *   - a single file that a rule allows;
 *   - each entry of a directory that was rebuilt from bind mounts to keep a hidden file out of it;
 *   - an allowed socket, whose Landlock rule stays with the old inode. The new one is bound in a
 *     directory that has a rule of its own, and a symlink to it is mounted on the socket's path.
 *
 * Nothing here protects anything, so a path that cannot be bound is simply left as it was.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "launcher/monitor/internal.h"
#include "launcher/resolve/resolve.h"

#define TEMPORARY ".nsbox-new"

/* One pass. The first only looks, since binding takes a process of its own. */
struct pass {
    const struct masks *masks;
    int host, inside; /* These are the two roots. */
    int host_mounts;  /* It is a copy of the host's mount namespace, or -1 while only looking. */
    bool has_found;
};

/* What one of the two trees has at a path. */
struct entry {
    int fd;
    struct stat status;
    char target[PATH_MAX];
};

static void close_entry(struct entry *entry)
{
    close_fd(&entry->fd);
}

#define SCOPED_ENTRY __attribute__((cleanup(close_entry))) struct entry

/* An absent entry has no descriptor and mode 0. Any other failure returns false. */
static bool open_entry(int root, const char *path, struct entry *entry)
{
    *entry = (struct entry){.fd = open_within(root, path)};
    if (entry->fd < 0)
        return errno == ENOENT;
    return fstat(entry->fd, &entry->status) == 0 &&
           (!S_ISLNK(entry->status.st_mode) ||
            readlinkat(entry->fd, "", entry->target, sizeof entry->target - 1) > 0);
}

static bool is_same_entry(const struct entry *one, const struct entry *other)
{
    return *one->target ? strcmp(one->target, other->target) == 0
                        : is_same_file(&one->status, &other->status);
}

/* ---- Changing the sandbox's tree ---- */

static bool enter_sandbox(const struct pass *pass)
{
    return setns(pass->masks->fds[MONITOR_FD_MOUNT_NAMESPACE], CLONE_NEWNS) == 0;
}

static bool leave_sandbox(const struct pass *pass)
{
    return setns(pass->host_mounts, CLONE_NEWNS) == 0;
}

static bool remove_name(int directory, const char *name)
{
    return unlinkat(directory, name, 0) == 0 || errno == ENOENT ||
           unlinkat(directory, name, AT_REMOVEDIR) == 0;
}

static bool create_name(int directory, const struct entry *entry)
{
    if (*entry->target)
        return symlinkat(entry->target, directory, TEMPORARY) == 0;
    if (S_ISDIR(entry->status.st_mode))
        return mkdirat(directory, TEMPORARY, 0755) == 0;
    return mknodat(directory, TEMPORARY, S_IFREG | 0444, 0) == 0;
}

/* When the host replaces a directory, the tmpfs on it is gone, and the path leads to the host's. */
static bool is_sandboxs_own(const struct pass *pass, const char *path, int parent)
{
    char ancestor[PATH_MAX];
    struct statfs mount;
    struct stat inside, host;
    if (fstatfs(parent, &mount) < 0 || mount.f_type != TMPFS_MAGIC || fstat(parent, &inside) < 0)
        return false;
    (void)snprintf(ancestor, sizeof ancestor, "%s", path);
    while (ancestor[1]) {
        ancestor[path_parent_length(ancestor)] = '\0';
        SCOPED_FD fd = open_within(pass->host, ancestor);
        if (fd >= 0 && (fstat(fd, &host) < 0 || host.st_dev == inside.st_dev))
            return false;
    }
    return true;
}

/*
 * Puts the host's entry at a path on one of the sandbox's own tmpfs mounts, in one step. The kernel
 * lets a mount point be renamed and replaced from any mount namespace but its own.
 */
static void replace_on_tmpfs(const struct pass *pass, const char *path, const struct entry *entry,
                             unsigned attributes)
{
    const char *name = path_last_name(path);
    bool needs_mount = entry->fd >= 0 && !*entry->target;
    SCOPED_FD mount = needs_mount ? mount_copy(entry->fd, "", attributes) : -1;
    SCOPED_FD parent = open_parent_within(pass->inside, path);
    if ((needs_mount && mount < 0) || parent < 0 || !is_sandboxs_own(pass, path, parent) ||
        !enter_sandbox(pass))
        return;
    SCOPED_FD writable = mount_copy(parent, "", 0);
    bool is_writable = writable >= 0 && mount_make_writable(writable) == 0;
    bool is_ready = is_writable && entry->status.st_mode && create_name(writable, entry) &&
                    (!needs_mount || mount_attach(mount, parent, TEMPORARY) == 0);
    if (!leave_sandbox(pass) || !is_writable)
        return;
    /* A directory and a file cannot replace each other. */
    if (!entry->status.st_mode || (is_ready && renameat(writable, TEMPORARY, writable, name) < 0))
        if (remove_name(writable, name))
            (void)renameat(writable, TEMPORARY, writable, name);
    (void)remove_name(writable, TEMPORARY);
}

/* The mount point is the host's own file, so the mount lasts until that is replaced again. */
static void attach_on_host(const struct pass *pass, const char *path, int mount)
{
    SCOPED_FD target = open_within(pass->inside, path);
    if (mount >= 0 && target >= 0 && enter_sandbox(pass))
        (void)mount_attach(mount, target, "");
    (void)leave_sandbox(pass);
}

/* Returns whether the caller is to make a change that it has found to be due. */
static bool may_change(struct pass *pass)
{
    pass->has_found = true;
    return pass->host_mounts >= 0;
}

/* ---- Single files and sockets ---- */

static bool is_on_tmpfs(const struct plan *plan, const char *path)
{
    FOR_EACH (op, &plan->mounts)
        if (op->kind == MOUNT_FILE && strcmp(op->path, path) == 0)
            return true;
    return false;
}

static bool is_landlocked_socket(const struct plan *plan, const char *path)
{
    FOR_EACH (socket, &plan->host_sockets)
        if (plan->sockets == SOCKETS_PRIVATE_UNIX && strcmp(*socket, path) == 0)
            return true;
    return false;
}

/* A symlink or a directory in the file's place would be more than the rule has allowed. */
static void follow_file(struct pass *pass, const struct mount_op *op)
{
    const struct plan *plan = pass->masks->plan;
    unsigned attributes = op->flags & MOUNT_READ_ONLY ? MOUNT_RO_NOSUID_NODEV : MOUNT_NOSUID_NODEV;
    SCOPED_ENTRY host = {.fd = -1};
    SCOPED_ENTRY inside = {.fd = -1};
    if (!open_entry(pass->host, op->path, &host) || !open_entry(pass->inside, op->path, &inside) ||
        !(S_ISREG(host.status.st_mode) || S_ISSOCK(host.status.st_mode)) ||
        (is_same_entry(&host, &inside) && mount_is_top(inside.fd) != 0) ||
        is_landlocked_socket(plan, op->path) || !may_change(pass))
        return;
    if (is_on_tmpfs(plan, op->path)) {
        replace_on_tmpfs(pass, op->path, &host, attributes);
    } else {
        SCOPED_FD mount = mount_copy(host.fd, "", attributes);
        attach_on_host(pass, op->path, mount);
    }
}

static void mount_symlink(const struct pass *pass, const char *path, const char *target)
{
    const char *name = path_last_name(target);
    int staging = pass->masks->fds[MONITOR_FD_STAGING];
    if (is_on_tmpfs(pass->masks->plan, path)) {
        struct entry symlink = {.fd = -1, .status.st_mode = S_IFLNK};
        (void)snprintf(symlink.target, sizeof symlink.target, "%s", target);
        replace_on_tmpfs(pass, path, &symlink, 0);
        return;
    }
    if ((symlinkat(target, staging, name) < 0 && errno != EEXIST) || !enter_sandbox(pass))
        return;
    SCOPED_FD mount = mount_copy(staging, name, MOUNT_RO_NOSUID_NODEV);
    attach_on_host(pass, path, mount);
}

static void follow_socket(struct pass *pass, size_t index)
{
    const char *path = pass->masks->plan->host_sockets.items[index];
    char bound[64];
    struct stat original;
    SCOPED_ENTRY host = {.fd = -1};
    SCOPED_ENTRY inside = {.fd = -1};
    SCOPED_ENTRY copy = {.fd = -1};
    (void)snprintf(bound, sizeof bound, REBOUND_SOCKETS "/%zu", index);
    if (!open_entry(pass->host, path, &host) || !S_ISSOCK(host.status.st_mode) ||
        !open_entry(pass->inside, path, &inside) || !open_entry(pass->inside, bound, &copy) ||
        (fstat(pass->masks->sockets.items[index], &original) == 0 &&
         is_same_file(&original, &host.status)))
        return;
    if (!is_same_entry(&host, &copy) && may_change(pass))
        replace_on_tmpfs(pass, bound, &host, MOUNT_RO_NOSUID_NODEV);
    if (strcmp(inside.target, bound) != 0 && may_change(pass))
        mount_symlink(pass, path, bound);
}

/* ---- Rebuilt directories ---- */

/* Whether the Plan has nothing to say of the entry but that it can be read. */
static bool is_plain(const struct plan *plan, const char *path, bool is_file)
{
    FOR_RULES_WITHIN (rule, plan, path)
        if (rule->access != ACCESS_READ_ONLY || rule->denial == DENIAL_SYSTEM)
            return false;
    FOR_EACH (op, &plan->mounts)
        if (path_is_within(op->path, path) && (op->flags & MOUNT_HIDES || op->path[strlen(path)]))
            return false;
    return !plan_hides_as_copy(plan, path) && !plan_read_glob(plan, path, is_file) &&
           !plan_read_glob_of_original(plan, path) && !is_landlocked_socket(plan, path);
}

/* A mask moves with its file when the host renames that, so a new name must not reveal it either.
 */
static bool is_hidden_elsewhere(const struct masks *masks, const struct stat *status)
{
    struct stat hidden;
    FOR_EACH (fd, &masks->hidden_entries)
        if (fstat(*fd, &hidden) < 0 || is_same_file(&hidden, status))
            return true;
    return false;
}

static void follow_entry(struct pass *pass, const char *path)
{
    SCOPED_ENTRY host = {.fd = -1};
    SCOPED_ENTRY inside = {.fd = -1};
    if (open_entry(pass->host, path, &host) && open_entry(pass->inside, path, &inside) &&
        !is_same_entry(&host, &inside) &&
        is_plain(pass->masks->plan, path, !S_ISDIR(host.status.st_mode)) &&
        !is_hidden_elsewhere(pass->masks, &host.status) && may_change(pass))
        replace_on_tmpfs(pass, path, &host, MOUNT_RO_NOSUID_NODEV);
}

static bool is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

void list_within(int root, const char *path, string_array *names, struct arena *arena)
{
    SCOPED_FD fd = open_resolved(root, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0,
                                 RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    if (fd >= 0)
        (void)list_directory(fd, is_entry, names, arena);
}

static void follow_directory(struct pass *pass, const char *path)
{
    string_array names = {0};
    struct arena arena = {0};
    list_within(pass->host, path, &names, &arena);
    list_within(pass->inside, path, &names, &arena);
    sort_unique(&names);
    FOR_EACH (name, &names)
        follow_entry(pass, arena_printf(&arena, "%s/%s", path[1] ? path : "", *name));
    ARRAY_FREE(&names);
    arena_free(&arena);
}

/* An open descriptor keeps the inode's number from being given to another file. */
static void remember_hidden_entry(struct masks *masks, const char *directory, const char *hidden)
{
    char path[PATH_MAX];
    struct stat status;
    size_t length = directory[1] ? strlen(directory) + 1 : 1;
    (void)snprintf(path, sizeof path, "%.*s", (int)(length + strcspn(hidden + length, "/")),
                   hidden);
    SCOPED_FD fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &status) == 0 && !is_hidden_elsewhere(masks, &status))
        ARRAY_PUSH(&masks->hidden_entries, take_fd(&fd));
}

static void remember_hidden_entries(struct masks *masks)
{
    size_t kept = 0;
    struct stat status;
    FOR_EACH (fd, &masks->hidden_entries) {
        if (fstat(*fd, &status) == 0 && !status.st_nlink)
            close_fd(fd);
        else
            masks->hidden_entries.items[kept++] = *fd;
    }
    masks->hidden_entries.count = kept;
    FOR_EACH (op, &masks->plan->mounts)
        if (op->flags & MOUNT_FOLLOWS_HOST && op->kind == MOUNT_TMPFS)
            FOR_RULES_WITHIN (rule, masks->plan, op->path)
                if ((rule->access == ACCESS_HIDDEN || rule->if_replaced == ACCESS_HIDDEN ||
                     rule->is_private) &&
                    strcmp(rule->path, op->path) != 0)
                    remember_hidden_entry(masks, op->path, rule->path);
}

/* ---- A pass ---- */

void rebind_prepare(struct masks *masks)
{
    remember_hidden_entries(masks);
    if (masks->plan->sockets == SOCKETS_PRIVATE_UNIX)
        FOR_EACH (path, &masks->plan->host_sockets)
            ARRAY_PUSH(&masks->sockets, open(*path, O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

static void follow_all(struct pass *pass)
{
    SCOPED_FD host = open("/", O_PATH | O_CLOEXEC);
    pass->host = host;
    pass->inside = pass->masks->fds[MONITOR_FD_ROOT];
    FOR_EACH (op, &pass->masks->plan->mounts) {
        if (op->flags & MOUNT_FOLLOWS_HOST && op->kind == MOUNT_TMPFS)
            follow_directory(pass, op->path);
        else if (op->flags & MOUNT_FOLLOWS_HOST)
            follow_file(pass, op);
    }
    for (size_t i = 0; i < pass->masks->sockets.count; i++)
        follow_socket(pass, i);
}

/* open_tree(2) clones only mounts of the caller's own namespace, in which it must be privileged. */
static int bind_all(const void *context, struct error *error)
{
    struct pass pass = {.masks = context, .host_mounts = -1};
    if (unshare(CLONE_NEWNS) == 0 && root_make_private() == 0)
        pass.host_mounts = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (pass.host_mounts < 0)
        return fail_errno(error, "cannot copy the host's mounts");
    follow_all(&pass);
    return 0;
}

void rebind_all(struct masks *masks)
{
    struct pass pass = {.masks = masks, .host_mounts = -1};
    struct error unused;
    remember_hidden_entries(masks);
    follow_all(&pass);
    if (pass.has_found)
        (void)run_as_owner(masks, bind_all, masks, &unused);
}
