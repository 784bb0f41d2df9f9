/*
 * A run that needs a name locks the name's byte, then waits until nobody has LOCK_SWEEPING. A run
 * that leaves takes LOCK_SWEEPING, then removes the names whose byte nobody has. Each announces
 * itself before it looks for the other, so at least one of them sees the other.
 *
 * Which locks to believe (see locks.c) is written on the placeholder, where its read-only mask
 * keeps commands from changing it. Its maker stamps its own domain into the mtime, and while that
 * stands only the domain's locks count. A run of another domain wipes the stamp when it joins, and
 * from then on any lock on the directory keeps the placeholder. Runs that see none of each other's
 * locks use leases as well (see leases.c).
 */
#include "launcher/monitor/holds.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/base.h"

enum {
    SWEEP_WAIT_MS = 5000,
    PUBLIC_WAIT_MS = 500,  /* in all, for locks that may be a sandboxed command's */
    TEARDOWN_WAIT_MS = 20, /* init may linger, and other runs wait for this sweep */
    JOIN_ATTEMPTS = 16,
    FIRST_STAMP = 1 << 29, /* stamps are dates from 1987 to 2004, so "now" is never one */
};

#define WATCHED_NAME "commondir"

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

static time_t own_stamp(const struct held_directory *directory)
{
    return (time_t)(FIRST_STAMP + directory->locks.domain % FIRST_STAMP);
}

static bool has_own_stamp(const struct held_directory *directory, const struct stat *status)
{
    return directory->locks.dev >= 0 && status->st_mtime == own_stamp(directory);
}

static bool has_stamp(const struct stat *status)
{
    return status->st_mtime / FIRST_STAMP == 1;
}

/* A placeholder with no stamp is merely kept by more locks, so a failure does no harm. */
static void stamp(const struct held_directory *directory, const char *name)
{
    struct stat status;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = own_stamp(directory)}};
    /* By descriptor, since the host may save a file over the placeholder at any moment. */
    SCOPED_FD fd = openat(directory->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (directory->locks.dev < 0 || fd < 0 || fstat(fd, &status) < 0)
        return;
    if (placeholder_of(directory->fd, name, &status) != PLACEHOLDER_NONE)
        (void)utimensat(fd, "", times, AT_EMPTY_PATH);
}

static int claim(const struct held_directory *directory, const char *name)
{
    if (locks_set(&directory->locks, F_RDLCK, lock_of_name(name), 1) < 0)
        return -1;
    for (int64_t deadline = now_ms() + SWEEP_WAIT_MS; ms_until(deadline) > 0;) {
        int is_swept = locks_test(&directory->locks, LOCK_SWEEPING);
        if (is_swept <= 0)
            return is_swept;
        pause_briefly();
    }
    errno = EBUSY;
    return -1;
}

static int take_lease(struct held_directory *directory)
{
    if (directory->lease.name[0])
        return 0;
    lease_choose_name(&directory->lease, directory->locks.domain);
    if (claim(directory, directory->lease.name) < 0 ||
        lease_renew(&directory->lease, directory->fd) < 0)
        return -1;
    return lease_await_sweeps(&directory->lease, directory->fd, directory->locks.domain);
}

/* LOCK_MAKING tells other domains that a placeholder with no stamp may be about to get one. */
static int set_making(struct held_directory *directory, bool is_making)
{
    if (directory->is_making == is_making)
        return 0;
    directory->is_making = is_making;
    return locks_set_public(&directory->locks, is_making ? F_RDLCK : F_UNLCK, LOCK_MAKING);
}

/* These take microseconds to pass. A lock that stays is a command's, and must not stop this run. */
static int await_other_domains(struct holds *holds, struct held_directory *directory)
{
    if (set_making(directory, false) < 0)
        return -1;
    for (;;) {
        int is_busy = locks_test_public(&directory->locks, LOCK_SWEEPING);
        if (is_busy == 0)
            is_busy = locks_test_public(&directory->locks, LOCK_MAKING);
        if (is_busy <= 0)
            return is_busy;
        if (!holds->patient_until)
            holds->patient_until = now_ms() + PUBLIC_WAIT_MS;
        if (ms_until(holds->patient_until) == 0)
            return 0;
        pause_briefly();
    }
}

/* Setting the times to "now" takes only write permission. Who lacks that takes a lease instead. */
static int wipe_stamp(struct held_directory *directory, const char *name)
{
    if (utimensat(directory->fd, name, NULL, AT_SYMLINK_NOFOLLOW) == 0 || errno == ENOENT)
        return 0;
    return errno == EACCES || errno == EPERM ? take_lease(directory) : -1;
}

/* 1 once every run that could remove the existing entry will heed this one; 0 to try again. */
static int join(struct holds *holds, struct held_directory *directory, const char *name)
{
    struct stat before, after;
    if (fstatat(directory->fd, name, &before, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (has_own_stamp(directory, &before) ||
        placeholder_of(directory->fd, name, &before) == PLACEHOLDER_NONE)
        return 1;
    if (await_other_domains(holds, directory) < 0)
        return -1;
    if (fstatat(directory->fd, name, &after, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (!is_same_file(&before, &after) || before.st_mtime != after.st_mtime)
        return 0;
    if (!has_stamp(&after) || directory->lease.name[0])
        return 1;
    return wipe_stamp(directory, name);
}

static int make_or_join(struct holds *holds, struct held_directory *directory, const char *name,
                        enum placeholder form)
{
    for (int attempt = 0; attempt < JOIN_ATTEMPTS; attempt++) {
        int result =
            set_making(directory, true) < 0 ? -1 : placeholder_make(directory->fd, name, form);
        if (result == 1)
            stamp(directory, name);
        if (result == 0)
            result = join(holds, directory, name);
        if (result != 0)
            return result;
    }
    errno = EAGAIN;
    return -1;
}

static int open_directory_of(const char *path)
{
    SCOPED_FD parent = open_parent(path);
    return parent < 0 ? -1 : openat(parent, ".", O_RDONLY | O_CLOEXEC);
}

static bool is_directory_of(const struct held_directory *directory, const char *path)
{
    size_t length = path_parent_length(path);
    return strlen(directory->path) == length && memcmp(directory->path, path, length) == 0;
}

/* Takes `fd` over. The result is valid until the next call, and NULL with errno on failure. */
static struct held_directory *keep_directory(struct holds *holds, const char *path, int fd)
{
    SCOPED_FD owned = fd;
    struct held_directory directory = {.fd = fd};
    if (fd < 0)
        return NULL;
    if (!holds->has_opened_dev)
        holds->dev = locks_open_dev();
    holds->has_opened_dev = true;
    if (locks_init(&directory.locks, fd, holds->dev) < 0)
        return NULL;
    directory.path = arena_copy_part(&holds->arena, path, path_parent_length(path));
    take_fd(&owned);
    ARRAY_PUSH(&holds->directories, directory);
    struct held_directory *kept = &holds->directories.items[holds->directories.count - 1];
    int needs_lease = lease_is_needed(fd);
    return needs_lease < 0 || (needs_lease && take_lease(kept) < 0) ? NULL : kept;
}

/* For paths that come directory by directory. */
static struct held_directory *next_directory(struct holds *holds, const char *path)
{
    size_t count = holds->directories.count;
    struct held_directory *last = count ? &holds->directories.items[count - 1] : NULL;
    if (last && is_directory_of(last, path))
        return last;
    if (last && set_making(last, false) < 0)
        return NULL;
    return keep_directory(holds, path, open_directory_of(path));
}

/* The host may have put another directory in the place of the one that is held. */
static struct held_directory *present_directory(struct holds *holds, const char *path)
{
    SCOPED_FD fd = open_directory_of(path);
    if (fd < 0)
        return NULL;
    FOR_EACH (directory, &holds->directories)
        if (is_directory_of(directory, path) && mount_is_at(directory->fd, fd, "") == 1)
            return directory;
    return keep_directory(holds, path, take_fd(&fd));
}

static int hold(struct holds *holds, struct held_directory *directory, const char *path,
                enum placeholder form, struct error *error)
{
    const char *name = path_last_name(path);
    if (directory && form == PLACEHOLDER_WATCH) {
        directory->is_watched = true;
        return 0;
    }
    if (!directory || claim(directory, name) < 0)
        return errno == EBUSY
                   ? fail(error, "another process keeps the directory of %s locked", path)
                   : fail_errno(error, "cannot lock the directory of %s", path);
    if (make_or_join(holds, directory, name, form) < 0)
        return fail_errno(error, "cannot make a placeholder that keeps %s from being created",
                          path);
    return 0;
}

static int finish_making(struct holds *holds, struct error *error)
{
    holds->patient_until = 0;
    FOR_EACH (directory, &holds->directories)
        if (set_making(directory, false) < 0)
            return fail_errno(error, "cannot unlock %s", directory->path);
    return 0;
}

int holds_add(struct holds *holds, const char *path, enum placeholder form, struct error *error)
{
    int result = hold(holds, present_directory(holds, path), path, form, error);
    int reason = errno;
    if (finish_making(holds, error) < 0)
        return -1;
    errno = reason;
    return result;
}

static int compare_directories(const void *left, const void *right)
{
    const char *first = (*(const struct mount_op *const *)left)->path;
    const char *second = (*(const struct mount_op *const *)right)->path;
    size_t length = path_parent_length(first);
    if (length != path_parent_length(second))
        return length < path_parent_length(second) ? -1 : 1;
    return memcmp(first, second, length);
}

int holds_take(struct holds *holds, const struct plan *plan, struct error *error)
{
    ARRAY(const struct mount_op *) steps = {0};
    FOR_EACH (step, &plan->mounts)
        if (step->kind == MOUNT_RESERVE)
            ARRAY_PUSH(&steps, step);
    if (steps.count)
        qsort((void *)steps.items, steps.count, sizeof(const struct mount_op *),
              compare_directories);
    int result = 0;
    for (size_t i = 0; result == 0 && i < steps.count; i++) {
        const struct mount_op *step = steps.items[i];
        result =
            hold(holds, next_directory(holds, step->path), step->path, step->placeholder, error);
        if (result < 0 && errno != EBUSY)
            fail(error, "%s: %s; create it yourself, or lift a protected name with unprotect",
                 step->origin, error->text);
    }
    ARRAY_FREE(&steps);
    return result < 0 ? -1 : finish_making(holds, error);
}

int holds_renew(const struct holds *holds, struct error *error)
{
    int count = 0;
    FOR_EACH (directory, &holds->directories) {
        if (!directory->lease.name[0])
            continue;
        count++;
        /* The host may have removed the directory, and the command may have closed it for now. */
        if (lease_renew(&directory->lease, directory->fd) < 0 && errno != ENOENT &&
            errno != ESTALE && errno != EACCES)
            return fail_errno(error, "cannot renew the lease on the placeholders in %s",
                              directory->path);
    }
    return count;
}

int holds_check_watched(const struct holds *holds, struct error *error)
{
    struct stat status;
    FOR_EACH (directory, &holds->directories)
        if (directory->is_watched &&
            fstatat(directory->fd, WATCHED_NAME, &status, AT_SYMLINK_NOFOLLOW) == 0)
            return fail(error,
                        "%s/" WATCHED_NAME " was created, which would send git to another config "
                        "and other hooks; it is set aside as " WATCHED_NAME ".nsbox-*",
                        directory->path);
    return 0;
}

static bool may_be_ours(const struct dirent *entry)
{
    return entry->d_type == DT_SOCK || entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN ||
           starts_with(entry->d_name, "commondir");
}

static int is_in_use(const struct held_directory *directory, const char *name)
{
    struct stat status;
    int is_locked = locks_test_public(&directory->locks, lock_of_name(name));
    if (is_locked <= 0)
        return is_locked;
    if (fstatat(directory->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 1 : -1;
    return has_own_stamp(directory, &status) ? locks_test(&directory->locks, lock_of_name(name))
                                             : 1;
}

static int set_aside_if_unused(struct held_directory *directory, const char *name)
{
    struct spare_name spare;
    int in_use = is_in_use(directory, name);
    if (in_use)
        return in_use;
    int result = placeholder_set_aside(directory->fd, name, &spare);
    if (result == 1)
        ARRAY_PUSH(&directory->spares, spare);
    return result;
}

/* 1 if it is the lease of a live run whose locks cannot be seen. Removes that of a dead run. */
static int heed_lease(const struct held_directory *directory, const char *name)
{
    if (strcmp(name, directory->lease.name) == 0)
        return 0;
    enum lease_state state =
        lease_state_of(name, &directory->lease, directory->fd, directory->locks.domain);
    if (state == LEASE_LIVE || state == LEASE_SWEEPING)
        return state == LEASE_LIVE;
    off_t byte = lease_is_of_sweep(name) ? LOCK_SWEEPING : lock_of_name(name);
    int is_alive = state == LEASE_LOCAL ? locks_test(&directory->locks, byte) : 0;
    if (is_alive)
        return is_alive < 0 ? -1 : 0;
    return unlinkat(directory->fd, name, 0) < 0 && errno != ENOENT ? -1 : 0;
}

static int set_aside_listed(struct held_directory *directory, const string_array *names)
{
    int trouble = 0;
    FOR_EACH (name, names) {
        int is_leased = is_lease_name(*name) ? heed_lease(directory, *name) : 0;
        if (is_leased) /* that run sweeps the directory when it leaves */
            return is_leased < 0 ? -1 : 0;
    }
    FOR_EACH (name, names)
        if (set_aside_if_unused(directory, *name) < 0)
            trouble = errno;
    errno = trouble;
    return trouble ? -1 : 0;
}

/*
 * The listing comes first, or it would go on to meet the spare names. It needs a new descriptor:
 * btrfs lists no entry that was made after the open, and NFS revalidates its cache only then.
 */
static int set_aside_unused(struct held_directory *directory)
{
    string_array names = {0};
    struct arena arena = {0};
    SCOPED_FD listing = openat(directory->fd, ".", O_RDONLY | O_CLOEXEC);
    int result = listing < 0 ? -1 : list_directory(listing, may_be_ours, &names, &arena);
    if (result == 0)
        result = set_aside_listed(directory, &names);
    int reason = errno;
    ARRAY_FREE(&names);
    arena_free(&arena);
    errno = reason;
    return result;
}

/* The command may have closed the directory with chmod. It is opened until the sweep ends. */
static int begin_sweep(struct held_directory *directory)
{
    struct stat status;
    struct spare_name spare;
    if (locks_set(&directory->locks, F_RDLCK, LOCK_SWEEPING, 1) < 0 ||
        fstat(directory->fd, &status) < 0)
        return -1;
    if ((status.st_mode & S_IRWXU) != S_IRWXU && status.st_uid == geteuid()) {
        if (fchmod(directory->fd, status.st_mode | S_IRWXU) < 0)
            return -1;
        directory->closed_mode = status.st_mode;
    }
    if (directory->is_watched && rename_to_spare(directory->fd, WATCHED_NAME, &spare) < 0)
        return -1;
    if (directory->lease.name[0] && lease_announce_sweep(&directory->lease, directory->fd) < 0)
        return -1;
    if (locks_set(&directory->locks, F_UNLCK, LOCK_FIRST_NAME, LOCK_NAMES) < 0)
        return -1;
    return set_aside_unused(directory);
}

static int end_sweep(struct held_directory *directory)
{
    int result = 0;
    FOR_EACH (spare, &directory->spares)
        if (unlinkat(directory->fd, spare->text, 0) < 0 && errno != ENOENT)
            result = -1;
    ARRAY_FREE(&directory->spares);
    if (directory->lease.name[0] && unlinkat(directory->fd, directory->lease.name, 0) < 0 &&
        errno != ENOENT)
        result = -1;
    return directory->closed_mode && fchmod(directory->fd, directory->closed_mode) < 0 ? -1
                                                                                       : result;
}

/* ENOENT and ESTALE: the host has removed the directory. */
static int sweep_each(struct holds *holds, int (*sweep)(struct held_directory *directory),
                      struct error *error)
{
    int result = 0;
    FOR_EACH (directory, &holds->directories)
        if (sweep(directory) < 0 && errno != ENOENT && errno != ESTALE)
            result = fail_errno(error, "cannot remove the placeholders in %s", directory->path);
    return result;
}

int holds_release(struct holds *holds, int init, struct error *error)
{
    int begun = sweep_each(holds, begin_sweep, error);
    /* Unlinking is far cheaper once the mounts have gone with init; renaming need not wait. */
    if (init >= 0)
        (void)poll(&(struct pollfd){init, POLLIN, 0}, 1, TEARDOWN_WAIT_MS);
    int ended = sweep_each(holds, end_sweep, error);
    FOR_EACH (directory, &holds->directories)
        close_fd(&directory->fd);
    if (holds->has_opened_dev)
        close_fd(&holds->dev);
    ARRAY_FREE(&holds->directories);
    arena_free(&holds->arena);
    return begun < 0 ? -1 : ended;
}

int holds_sweep(const struct plan *plan, struct error *error)
{
    struct holds holds = {0};
    raise_fd_limit();
    FOR_EACH (step, &plan->mounts) {
        if (step->placeholder == PLACEHOLDER_NONE)
            continue;
        struct held_directory *directory = next_directory(&holds, step->path);
        if (directory && step->placeholder == PLACEHOLDER_WATCH) /* NULL: it is gone */
            directory->is_watched = true;
    }
    return holds_release(&holds, -1, error);
}
