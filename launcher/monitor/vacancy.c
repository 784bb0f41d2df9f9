/*
 * Decides when a reserved or protected name that the host has deleted gets a placeholder.
 *
 * Doing so at once would break the host's own work: git deletes a file and then creates it with
 * O_EXCL, and `rm -r` calls rmdir(2) on a directory that it takes to be empty. So the name stays
 * vacant for a moment. If the host is still deleting files around it by then, the sandbox's
 * writable mount is made read-only instead, until the deletion has finished or paused.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <time.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/monitor/internal.h"

enum {
    VACANCY_MS = 150,
    DELETION_PAUSE_MS = 1000, /* A deletion that makes no progress for this long has ended. */
    MAX_BUSY_RETRIES = 50,
    MAX_WATCHES_PER_WALK = 128,
    MAX_READS = 256, /* This drains a full inotify queue, but not one that keeps filling. */
};

static bool may_be_subdirectory(const struct dirent *entry)
{
    return (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
           strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/*
 * Recursive deletion goes depth first in readdir(3) order, so it is always at work in the first few
 * directories that the same walk still finds. If a watch fails, the placeholder merely returns.
 */
static void watch_tree(int inotify, int parent, const char *name, int *budget)
{
    string_array children = {0};
    struct arena arena = {0};
    SCOPED_FD directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0)
        return;
    *budget -= 1;
    (void)inotify_add_watch(inotify, fd_path(directory).text, IN_CREATE | IN_DELETE);
    (void)list_directory(directory, may_be_subdirectory, &children, &arena);
    FOR_EACH (child, &children)
        if (*budget > 0)
            watch_tree(inotify, directory, *child, budget);
    ARRAY_FREE(&children);
    arena_free(&arena);
}

static void watch_for_deletion(struct vacancies *vacancies, const char *path)
{
    char directory[PATH_MAX];
    int budget = MAX_WATCHES_PER_WALK;
    (void)snprintf(directory, sizeof directory, "%.*s", (int)path_parent_length(path), path);
    if (vacancies->inotify < 0)
        vacancies->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (vacancies->inotify >= 0 && strcmp(directory, vacancies->watched) != 0)
        watch_tree(vacancies->inotify, AT_FDCWD, directory, &budget);
    memcpy(vacancies->watched, directory, strlen(directory) + 1);
}

/* A checkout or a build also creates files, which tells it from a deletion. */
static bool has_only_deleted(int inotify)
{
    alignas(struct inotify_event) char buffer[8192];
    uint32_t seen = 0;
    for (int reads = 0; reads < MAX_READS; reads++) {
        ssize_t length = read(inotify, buffer, sizeof buffer);
        if (length <= 0)
            break;
        for (ssize_t at = 0; at < length;) {
            const struct inotify_event *event = (const void *)(buffer + at);
            seen |= event->mask;
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
    return (seen & IN_DELETE) && !(seen & IN_CREATE);
}

void vacancies_begin_pass(struct vacancies *vacancies)
{
    if (vacancies->inotify >= 0 && has_only_deleted(vacancies->inotify))
        vacancies->last_deletion = now_ms();
    vacancies->watched[0] = '\0';
    vacancies->is_waiting = false;
}

/* Opens the root of the writable mount that contains `path`, or returns -1. */
static int open_writable_mount(const struct masks *masks, const char *path)
{
    const struct mount_op *innermost = NULL;
    FOR_EACH (op, &masks->plan->mounts)
        if (op_is_mount(op) && op->kind != MOUNT_PIN && path_is_within(path, op->path) &&
            strcmp(path, op->path) != 0)
            innermost = op;
    if (!innermost || innermost->kind != MOUNT_BIND || innermost->flags & MOUNT_READ_ONLY)
        return -1;
    return open_within(masks->tree.root, innermost->path);
}

static bool is_suspended(const struct vacancies *vacancies, const char *path)
{
    SCOPED_FD mount = vacancies->suspended.count ? open_writable_mount(vacancies->masks, path) : -1;
    FOR_EACH (suspended, &vacancies->suspended)
        if (mount >= 0 && mount_is_at(*suspended, mount, "") == 1)
            return true;
    return false;
}

static int make_read_only(const void *mount, struct error *error)
{
    if (mount_restrict(*(const int *)mount, MOUNT_ATTR_RDONLY) < 0)
        return fail_errno(error, "cannot make a writable directory read-only");
    return 0;
}

/* mount_setattr(2) fails with EBUSY while a file on the mount is open for writing. */
static bool try_to_suspend(struct vacancies *vacancies, const char *path)
{
    struct error ignored;
    SCOPED_FD mount = open_writable_mount(vacancies->masks, path);
    if (mount < 0 || run_in_sandbox(vacancies->masks, make_read_only, &mount, &ignored) < 0)
        return false;
    ARRAY_PUSH(&vacancies->suspended, take_fd(&mount));
    return true;
}

/* Returns 1 if a name that has been vacant since the given time is to stay so for now. */
static int stays_vacant(struct vacancies *vacancies, const struct mount_op *op, const char *path,
                        int64_t since, struct error *error)
{
    if (is_suspended(vacancies, path))
        return now_ms() < vacancies->last_deletion + DELETION_PAUSE_MS;
    if (now_ms() < since + VACANCY_MS)
        return 1;
    if (vacancies->last_deletion < since + VACANCY_MS / 2)
        return 0;
    if (try_to_suspend(vacancies, path))
        return 1;
    if (op->kind != MOUNT_RESERVE) /* `git switch` deletes files too, but never a placeholder. */
        return 0;
    /* A call in progress, such as chmod(2), also makes the mount busy, but only for a moment. */
    for (int retries = 0; retries < MAX_BUSY_RETRIES; retries++) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        if (try_to_suspend(vacancies, path))
            return 1;
    }
    struct mask_check again;
    if (check_mask(vacancies->masks, op, &again, error) < 0)
        return -1;
    if (again.state != MASK_VACANT) /* The deletion has finished, and taken the mount with it. */
        return 1;
    return fail(error, "the directory %.*s is being removed", (int)path_parent_length(path), path);
}

int vacancies_decide(struct vacancies *vacancies, const struct mount_op *op,
                     struct mask_check *check, struct error *error)
{
    const struct plan *plan = vacancies->masks->plan;
    if (!vacancies->since)
        vacancies->since = allocate(plan->mounts.count * sizeof *vacancies->since);
    int64_t *since = &vacancies->since[op - plan->mounts.items];
    if (check->state == MASK_VACANT_READ_ONLY)
        check->state = is_suspended(vacancies, check->path) ? MASK_VACANT : MASK_INTACT;
    if (check->state != MASK_VACANT) {
        *since = 0;
        return 0;
    }
    if (!*since)
        *since = now_ms();
    int stays = stays_vacant(vacancies, op, check->path, *since, error);
    if (stays < 0)
        return -1;
    check->state = stays ? MASK_INTACT : MASK_LOST;
    vacancies->is_waiting |= stays;
    if (stays)
        watch_for_deletion(vacancies, check->path);
    else
        *since = 0;
    return 0;
}

/* EINVAL and ENOENT mean that the mount has gone with its directory. */
static int make_writable(const void *context, struct error *error)
{
    const struct vacancies *vacancies = context;
    FOR_EACH (mount, &vacancies->suspended)
        if (mount_make_writable(*mount) < 0 && errno != EINVAL && errno != ENOENT)
            return fail_errno(error, "cannot make a directory writable again");
    return 0;
}

int vacancies_settle(struct vacancies *vacancies, struct error *error)
{
    if (vacancies->suspended.count &&
        run_in_sandbox(vacancies->masks, make_writable, vacancies, error) < 0)
        return -1;
    vacancies_close(vacancies);
    return 0;
}

void vacancies_close(struct vacancies *vacancies)
{
    FOR_EACH (mount, &vacancies->suspended)
        close_fd(mount);
    ARRAY_FREE(&vacancies->suspended);
    close_inotify(&vacancies->inotify);
    free(vacancies->since);
    vacancies->since = NULL;
}
