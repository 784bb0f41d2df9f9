/*
 * Notices a mask that has been lost, and mounts it again.
 *
 * A mount is attached to a directory entry, not to a path. When the host calls unlink(2) on a
 * masked file or renames another over it, as editors and `git config` do, the kernel detaches the
 * mask in every mount namespace. Polling the sandbox's mountinfo for POLLPRI reports that, even on
 * a network share. When the host renames the file away, the mask moves with it and the mount table
 * reports nothing, so each ancestor of a mask is watched with inotify as well.
 *
 * Events only say when to look. Checks look up each path in the sandbox's own tree, through a
 * descriptor of its root, and never follow a symlink.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/monitor/internal.h"
#include "launcher/placeholder.h"
#include "launcher/resolve/resolve.h"

enum { SYMLINK_ATTEMPTS = 4 };

void masks_init(struct masks *masks, const struct plan *plan, int supervisor)
{
    *masks = (struct masks){.plan = plan, .supervisor = supervisor, .inotify = -1};
    masks->tree = (struct mount_tree){.host = -1, .pins = -1, .parent = -1, .self = -1};
    for (int i = 0; i < MONITOR_FD_COUNT; i++)
        masks->fds[i] = -1;
}

void masks_close(struct masks *masks)
{
    close_inotify(&masks->inotify);
    close_fd(&masks->tree.pins);
    for (int i = 0; i < MONITOR_FD_COUNT; i++)
        if (i != MONITOR_FD_INIT)
            close_fd(&masks->fds[i]);
}

/* ---- Watching for changes ---- */

static int compare_strings(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

void sort_unique(string_array *strings)
{
    size_t kept = 0;
    if (strings->count)
        qsort((void *)strings->items, strings->count, sizeof *strings->items, compare_strings);
    FOR_EACH (string, strings)
        if (!kept || strcmp(*string, strings->items[kept - 1]) != 0)
            strings->items[kept++] = *string;
    strings->count = kept;
}

static void add_ancestors(struct masks *masks, const char *path, const char *previous)
{
    while (path[1]) {
        ARRAY_PUSH(&masks->names, path_last_name(path));
        path = arena_copy_part(&masks->arena, path, path_parent_length(path));
        ARRAY_PUSH(&masks->ancestors, path);
        if (*previous && path_is_within(previous, path))
            break; /* The previous mask has added the remaining ancestors. */
    }
}

static void collect_ancestors(struct masks *masks)
{
    const char *previous = "";
    FOR_EACH (op, &masks->plan->mounts) {
        if (!(op->flags & (MOUNT_MONITORED | MOUNT_FOLLOWS_HOST)))
            continue;
        add_ancestors(masks, op->path, previous);
        previous = op->path;
    }
    FOR_EACH (path, &masks->plan->host_sockets)
        add_ancestors(masks, *path, "");
    FOR_EACH (glob, &masks->plan->read_globs)
        add_ancestors(masks, glob->base, "");
    sort_unique(&masks->ancestors);
    sort_unique(&masks->names);
}

bool masks_watch_directory(struct masks *masks, const char *path, const char *pattern)
{
    const uint32_t events = IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR | IN_DONT_FOLLOW;
    int watch = inotify_add_watch(masks->inotify, path, events);
    if (watch >= 0 && pattern)
        ARRAY_PUSH(&masks->pattern_watches, (struct pattern_watch){watch, pattern});
    return watch >= 0 || errno == ENOENT || errno == ENOTDIR;
}

/* Every watch is added each time, because the host may have replaced a directory. */
int masks_watch(struct masks *masks, struct error *error)
{
    if (!masks->is_prepared) {
        masks->is_prepared = true;
        collect_ancestors(masks);
        masks->tree.root = masks->fds[MONITOR_FD_ROOT];
        masks->tree.staging = masks->fds[MONITOR_FD_STAGING];
        masks->tree.pinned_directory = mask_pinned_directory(masks->plan);
        if (mask_find_pins(&masks->tree) < 0)
            return fail_errno(error, "cannot check the pinned directories");
    }
    if (masks->inotify < 0)
        masks->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    bool sees_everything = masks->inotify >= 0;
    masks->pattern_watches.count = 0;
    FOR_EACH (directory, &masks->ancestors)
        sees_everything &= masks_watch_directory(masks, *directory, NULL);
    FOR_EACH (op, &masks->plan->mounts)
        if (op->flags & MOUNT_FOLLOWS_HOST && op->kind == MOUNT_TMPFS)
            (void)masks_watch_directory(masks, op->path, "*");
    return matches_find(masks) && sees_everything;
}

static bool event_matters(const struct masks *masks, const struct inotify_event *event)
{
    const char *name = event->name;
    if (!event->len) /* The queue has overflowed, or a watch has ended. */
        return true;
    FOR_EACH (watch, &masks->pattern_watches)
        if (watch->descriptor == event->wd && pattern_matches(watch->pattern, name))
            return true;
    if (starts_with(name, LEASE_PREFIX) && (event->mask & (IN_DELETE | IN_MOVED_FROM)))
        return true; /* The next pass renews this run's lease, if that is what went. */
    return masks->names.count && bsearch((void *)&name, (void *)masks->names.items,
                                         masks->names.count, sizeof name, compare_strings);
}

bool masks_may_have_changed(const struct masks *masks)
{
    alignas(struct inotify_event) char buffer[4096];
    ssize_t length = read(masks->inotify, buffer, sizeof buffer);
    for (ssize_t at = 0; at < length;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        if (event_matters(masks, event))
            return true;
        at += (ssize_t)(sizeof *event + event->len);
    }
    return length < 0;
}

/*
 * The last close(2) of an inotify descriptor waits up to 20 ms for an SRCU grace period. So it is
 * sent to a socket that is itself only referenced by its own queue. The kernel's garbage collector
 * for Unix sockets then closes both in the background.
 */
void close_inotify(int *fd)
{
    int ends[2];
    if (*fd < 0 || message_channel(ends) < 0)
        return;
    (void)message_send_fds(ends[0], 0, 0, (int[]){*fd, ends[1]}, 2);
    close_fd(fd);
    close_fd(&ends[1]);
    close_fd(&ends[0]); /* This starts the collector. */
}

/* ---- Writable directories that move ---- */

static bool has_denial_beneath(const struct plan *plan, const struct access_rule *root)
{
    FOR_RULES_WITHIN (rule, plan, root->path)
        if (rule->access != ACCESS_WRITABLE)
            return true;
    return false;
}

/* A path that cannot be opened is no directory, or else init cannot mount it either. */
void masks_open_writable_roots(struct masks *masks)
{
    FOR_EACH (rule, &masks->plan->rules) {
        if (rule->access != ACCESS_WRITABLE || rule->is_private ||
            !has_denial_beneath(masks->plan, rule))
            continue;
        int fd = open(rule->path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0)
            ARRAY_PUSH(&masks->writable_roots, (struct writable_root){rule->path, fd});
    }
}

/* The writable mount moves with its directory, to a path where no mask would be restored. */
int masks_check_writable_roots(const struct masks *masks, struct error *error)
{
    FOR_EACH (root, &masks->writable_roots) {
        struct stat named, opened;
        bool exists = lstat(root->path, &named) == 0;
        if (!exists && errno == EACCES)
            continue;
        /* The link count is read second, so that a removal is never mistaken for a move. */
        if (fstat(root->fd, &opened) < 0)
            return fail_errno(error, "cannot check the writable directory %s", root->path);
        if (opened.st_nlink && !(exists && is_same_file(&named, &opened)))
            return fail(error, "the writable directory %s was moved", root->path);
    }
    return 0;
}

/* ---- Checking one mask ---- */

bool op_needs_checking(const struct mount_op *op)
{
    return (op->flags & MOUNT_MONITORED) && op->placeholder != PLACEHOLDER_WATCH;
}

/* Being a mount point is not enough: the host can rename another mount point to this path. */
static int is_masked(const struct mount_tree *tree, int fd, const struct stat *status,
                     enum mount_kind kind)
{
    struct statvfs mount;
    struct stat staging;
    int is_top = mount_is_top(fd);
    if (is_top <= 0 || kind == MOUNT_TMPFS)
        return is_top;
    if (fstatvfs(fd, &mount) < 0 || fstat(tree->staging, &staging) < 0)
        return -1;
    bool shows_host = status->st_dev != staging.st_dev && !S_ISCHR(status->st_mode);
    return (mount.f_flag & ST_RDONLY) && !(kind == MOUNT_HIDE && shows_host);
}

/* Shortens `path` until it exists, and opens it. */
static int open_existing_part(const struct mount_tree *tree, const struct mount_op *op, char *path)
{
    size_t shortest = op->kind == MOUNT_PIN ? strlen(tree->pinned_directory) : 1;
    for (;;) {
        int fd = mask_open_target(tree, op, path);
        bool is_absent = fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
        if (!is_absent || strlen(path) <= shortest)
            return fd;
        path[path_parent_length(path)] = '\0';
    }
}

/* Says whether `part`, which is the operation's path or an ancestor, must not be created. */
static bool is_reserved(const struct mount_op *op, const char *part)
{
    return op->placeholder != PLACEHOLDER_NONE &&
           (!(op->flags & MOUNT_NESTED) || strcmp(part, op->path) == 0);
}

/* As at launch, the first missing component is reserved, which covers all beneath it. */
static int check_absent(const struct mount_op *op, int directory, struct mask_check *check)
{
    struct statvfs mount;
    if (fstatvfs(directory, &mount) < 0)
        return -1;
    size_t length = strlen(check->path) + 1;
    length += strcspn(op->path + length, "/");
    memcpy(check->path, op->path, length);
    check->path[length] = '\0';
    if (!is_reserved(op, check->path) || strcmp(path_last_name(check->path), ".git") == 0)
        return 0;
    check->state = mount.f_flag & ST_RDONLY ? MASK_VACANT_READ_ONLY : MASK_VACANT;
    check->placeholder = op->path[length] ? PLACEHOLDER_SOCKET : op->placeholder;
    return 0;
}

/* `fd` is the operation's own path, or an ancestor that is no longer a directory. */
static int check_present(const struct mount_tree *tree, const struct mount_op *op, int fd,
                         const struct stat *status, struct mask_check *check)
{
    bool is_ancestor = strcmp(check->path, op->path) != 0;
    if (is_ancestor) {
        bool may_reveal = S_ISLNK(status->st_mode) && op->kind == MOUNT_HIDE;
        if (!is_reserved(op, check->path) && !may_reveal)
            return 0;
        check->kind = MOUNT_PROTECT;
    }
    int is_intact = is_masked(tree, fd, status, is_ancestor ? MOUNT_PROTECT : op->kind);
    if (is_intact != 0)
        return is_intact;
    check->state = MASK_LOST;
    check->placeholder = placeholder_of(tree->root, check->path + 1, status);
    return 0;
}

static int check_path(const struct mount_tree *tree, const struct mount_op *op,
                      struct mask_check *check)
{
    struct stat status;
    (void)snprintf(check->path, sizeof check->path, "%s", op->path);
    check->state = MASK_INTACT;
    check->placeholder = PLACEHOLDER_NONE;
    /* The contents of a tmpfs went with it, so the directory is simply hidden. */
    check->kind = op->kind == MOUNT_TMPFS ? MOUNT_HIDE : op->kind;

    SCOPED_FD fd = open_existing_part(tree, op, check->path);
    if (fd < 0 && errno == EACCES) {
        check->state = MASK_UNSEARCHABLE;
        return 0;
    }
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (S_ISDIR(status.st_mode) && strcmp(check->path, op->path) != 0)
        return check_absent(op, fd, check);
    return check_present(tree, op, fd, &status, check);
}

static bool is_same_symlink(const struct mount_tree *tree, const struct mount_op *op)
{
    char target[PATH_MAX] = "";
    SCOPED_FD fd = open_within(tree->root, op->path);
    return fd >= 0 && readlinkat(fd, "", target, sizeof target - 1) > 0 &&
           strcmp(target, op->symlink_target) == 0;
}

int check_mask(const struct masks *masks, const struct mount_op *op, struct mask_check *check,
               struct error *error)
{
    struct mount_op wanted = *op;
    /* Whatever replaces a pinned symlink needs the mask that the symlink's target had. */
    if (op->kind == MOUNT_PIN && op->symlink_target && !is_same_symlink(&masks->tree, op))
        wanted.kind = op->flags & MOUNT_HIDES ? MOUNT_HIDE : MOUNT_PROTECT;
    if (check_path(&masks->tree, &wanted, check) < 0)
        return fail_errno(error, "cannot check the mask on %s", op->path);
    return 0;
}

/* ---- Remasking ---- */

static int join_sandbox(const struct masks *masks, bool joins_mounts, struct error *error)
{
    int user = masks->fds[MONITOR_FD_USER_NAMESPACE];
    if ((user >= 0 && setns(user, CLONE_NEWUSER) < 0) ||
        (joins_mounts && setns(masks->fds[MONITOR_FD_MOUNT_NAMESPACE], CLONE_NEWNS) < 0))
        return fail_errno(error, "cannot enter the sandbox to restore a mask");
    return 0;
}

/* It takes a child, because setns(2) offers no way back into the parent user namespace. */
static int run_in_child(const struct masks *masks, bool joins_mounts,
                        int (*run)(const void *context, struct error *error), const void *context,
                        struct error *error)
{
    struct error *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return fail_errno(error, "cannot allocate memory to restore a mask");
    fail(shared, "the process that restores masks was killed");
    pid_t child = fork();
    if (child == 0)
        _exit(join_sandbox(masks, joins_mounts, shared) < 0 || run(context, shared) < 0);
    int status = child < 0 ? fail_errno(shared, "cannot start a process to restore a mask")
                           : process_wait(child);
    if (status != 0)
        *error = *shared;
    munmap(shared, sizeof *shared);
    return status == 0 ? 0 : -1;
}

int run_in_sandbox(const struct masks *masks, int (*run)(const void *context, struct error *error),
                   const void *context, struct error *error)
{
    return run_in_child(masks, true, run, context, error);
}

int run_as_owner(const struct masks *masks, int (*run)(const void *context, struct error *error),
                 const void *context, struct error *error)
{
    return run_in_child(masks, false, run, context, error);
}

/* A new symlink cannot be masked. It is checked again in case the host is restoring the old one. */
static int remask(const struct masks *masks, const struct mount_op *op, struct error *error)
{
    struct mask_check check;
    for (int attempt = 0; attempt < SYMLINK_ATTEMPTS; attempt++) {
        if (check_mask(masks, op, &check, error) < 0)
            return -1;
        if (check.state != MASK_LOST)
            return 0;
        struct mount_op mask = *op;
        mask.kind = check.kind;
        mask.path = check.path;
        if (mask_apply(&masks->tree, &mask) == 0) {
            int index = (int)(op - masks->plan->mounts.items);
            (void)message_send(masks->supervisor, MESSAGE_REMASKED, index);
            return 0;
        }
        if (errno == ENOENT) /* The host has replaced the file again, so another pass follows. */
            return 0;
        if (errno != ELOOP)
            return fail_errno(error, "cannot restore the mask on %s", check.path);
    }
    return fail(error, "cannot restore the mask on %s, which is now a symlink", check.path);
}

static int remask_each(const void *context, struct error *error)
{
    const struct masks *masks = context;
    FOR_EACH (op, &masks->plan->mounts)
        if (op_needs_checking(op) && remask(masks, op, error) < 0)
            return -1;
    /* A match that has gone, or has become a symlink, is one no more. */
    FOR_EACH (op, &masks->matches)
        if (mask_apply(&masks->tree, op) < 0 && errno != ENOENT && errno != ENOTDIR &&
            errno != ELOOP)
            return fail_errno(error, "cannot mask %s", op->path);
    return 0;
}

int remask_all(const struct masks *masks, struct error *error)
{
    return run_in_sandbox(masks, remask_each, masks, error);
}
