/*
 * Creates placeholders on the host, shares them with other runs, and removes them.
 *
 * Removing a placeholder detaches its mask in every sandbox, so only the last run that needs it may
 * do so. locks.c explains how runs find that out, and what domains and public locks are.
 *
 * Public locks cannot be trusted, but they are all that a run sees of another domain. So the run
 * that creates a placeholder stamps its domain into the mtime, where the read-only mask keeps the
 * command from changing it. While the stamp stands, only that domain's private locks count. A run
 * from another domain wipes the stamp when it joins, and from then on any public lock counts.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/monitor/internal.h"
#include "launcher/placeholder.h"

#define COMMONDIR "commondir"

enum {
    PUBLIC_WAIT_MS = 500,  /* The most that a command's public locks can delay a launch. */
    TEARDOWN_WAIT_MS = 20, /* Init may be slow to exit, and other runs are waiting for the sweep. */
    ATTEMPTS = 16,
    FIRST_STAMP = 1 << 29, /* Stamps are dates from 1987 to 2004, so the present is never one. */
    NO_REPLACE = 1,        /* This is RENAME_NOREPLACE, which musl lacks. */
};

/* placeholder_of recognises every form under such a name, so a later run removes a leftover. */
struct temporary_name {
    char text[48];
};

struct reserved_directory {
    const char *path;
    struct locks locks;
    bool is_creating;     /* This run has LOCK_CREATING. */
    bool is_watched;      /* Its commondir has PLACEHOLDER_WATCH. */
    mode_t original_mode; /* The mode to restore after the sweep, or 0. */
    ARRAY(struct temporary_name) to_unlink;
};

/* ---- The files themselves ---- */

/* errno is 0 if the entry exists. */
static enum placeholder placeholder_at(int directory, const char *name, struct stat *status)
{
    if (fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return PLACEHOLDER_NONE;
    errno = 0;
    return placeholder_of(directory, name, status);
}

static int choose_temporary_name(struct temporary_name *name)
{
    unsigned long long number;
    if (getrandom(&number, sizeof number, GRND_INSECURE) != sizeof number)
        return -1;
    return snprintf(name->text, sizeof name->text, COMMONDIR ".nsbox-%llx", number);
}

static int create_socket(int directory, const char *name)
{
    struct stat status;
    if (mknodat(directory, name, PLACEHOLDER_SOCKET_MODE, 0) < 0)
        return -1;
    if (placeholder_at(directory, name, &status) != PLACEHOLDER_NONE || errno ||
        !S_ISSOCK(status.st_mode))
        return 0;
    /* The file system has dropped the sticky bit, so no run would ever remove this socket. */
    (void)unlinkat(directory, name, 0);
    errno = EOPNOTSUPP;
    return -1;
}

/* Git fails on an empty commondir, so the file is written first and then given its name. It also
 * replaces a placeholder that a power cut has left empty. */
static int create_commondir(int directory, const char *name)
{
    const mode_t mode = PLACEHOLDER_COMMONDIR_MODE & ~(mode_t)S_IFMT;
    struct stat status;
    struct temporary_name temporary;
    bool exists = placeholder_at(directory, name, &status) == PLACEHOLDER_COMMONDIR;
    if (exists && status.st_size > 0) {
        errno = EEXIST;
        return -1;
    }
    if (choose_temporary_name(&temporary) < 0)
        return -1;
    SCOPED_FD fd = openat(directory, temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return -1;
    int result = -1;
    if (write_all(fd, PLACEHOLDER_COMMONDIR_TEXT, strlen(PLACEHOLDER_COMMONDIR_TEXT)) == 0 &&
        fchmod(fd, mode) == 0) /* A default ACL may have changed the mode. */
        result = exists ? renameat(directory, temporary.text, directory, name)
                        : linkat(directory, temporary.text, directory, name, 0);
    int reason = errno;
    (void)unlinkat(directory, temporary.text, 0);
    errno = reason;
    return result;
}

static int create(int directory, const char *name, enum placeholder form)
{
    if (form == PLACEHOLDER_LINK)
        return symlinkat(PLACEHOLDER_LINK_TARGET, directory, name);
    return form == PLACEHOLDER_COMMONDIR ? create_commondir(directory, name)
                                         : create_socket(directory, name);
}

/* Returns 1 if the entry existed. */
static int rename_aside(int directory, const char *name, struct temporary_name *temporary)
{
    if (choose_temporary_name(temporary) < 0)
        return -1;
    if (renameat(directory, name, directory, temporary->text) < 0)
        return errno == ENOENT ? 0 : -1;
    return 1;
}

static int rename_back(int directory, const char *temporary, const char *name)
{
    long result = syscall(SYS_renameat2, directory, temporary, directory, name, NO_REPLACE);
    if (result < 0 && errno == EINVAL) { /* NFS supports no flags. */
        result = linkat(directory, temporary, directory, name, 0);
        if (result == 0)
            result = unlinkat(directory, temporary, 0);
    }
    return result < 0 && errno != ENOENT ? -1 : 0;
}

/* ---- Creating or joining ---- */

static time_t own_stamp(const struct locks *locks)
{
    return (time_t)(FIRST_STAMP + locks->domain % FIRST_STAMP);
}

static bool has_own_stamp(const struct locks *locks, const struct stat *status)
{
    return locks->dev >= 0 && status->st_mtime == own_stamp(locks);
}

/* A failure only makes more locks count. The stamp is set through a descriptor, because the host
 * may save a file over the placeholder at any moment. */
static void stamp(const struct locks *locks, const char *name)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = own_stamp(locks)}};
    struct stat status;
    SCOPED_FD fd = openat(locks->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (locks->dev >= 0 && fd >= 0 && fstat(fd, &status) == 0 &&
        placeholder_of(locks->fd, name, &status) != PLACEHOLDER_NONE)
        (void)utimensat(fd, "", times, AT_EMPTY_PATH);
}

/* utimensat(2) needs only write permission to set the present time. Failing that, a lease works. */
static int wipe_stamp(struct locks *locks, const char *name)
{
    if (utimensat(locks->fd, name, NULL, AT_SYMLINK_NOFOLLOW) == 0 || errno == ENOENT)
        return 0;
    return errno == EACCES || errno == EPERM ? lease_take(locks) : -1;
}

/* LOCK_CREATING tells other domains that a placeholder with no stamp may be about to get one. */
static int set_creating(struct reserved_directory *directory, bool is_creating)
{
    if (directory->is_creating == is_creating)
        return 0;
    directory->is_creating = is_creating;
    return lock_set_public(&directory->locks, is_creating ? F_RDLCK : F_UNLCK, LOCK_CREATING);
}

/* A run keeps these locks only briefly. One that stays is a command's, and is ignored. */
static int await_other_domains(struct placeholders *all, struct reserved_directory *directory)
{
    if (set_creating(directory, false) < 0)
        return -1;
    for (;;) {
        int is_busy = lock_test_public(&directory->locks, LOCK_SWEEPING);
        if (is_busy == 0)
            is_busy = lock_test_public(&directory->locks, LOCK_CREATING);
        if (is_busy <= 0)
            return is_busy;
        if (!all->public_deadline)
            all->public_deadline = now_ms() + PUBLIC_WAIT_MS;
        if (ms_until(all->public_deadline) == 0)
            return 0;
        pause_briefly();
    }
}

/* Returns 1 once every run that could remove the entry will respect this one, and 0 to retry. */
static int join(struct placeholders *all, struct reserved_directory *directory, const char *name)
{
    struct locks *locks = &directory->locks;
    struct stat before, after;
    if (fstatat(locks->fd, name, &before, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (has_own_stamp(locks, &before) ||
        placeholder_of(locks->fd, name, &before) == PLACEHOLDER_NONE)
        return 1;
    if (await_other_domains(all, directory) < 0)
        return -1;
    if (fstatat(locks->fd, name, &after, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (!is_same_file(&before, &after) || before.st_mtime != after.st_mtime)
        return 0;
    bool has_stamp = after.st_mtime / FIRST_STAMP == 1;
    return has_stamp && !locks->lease[0] ? wipe_stamp(locks, name) : 1;
}

static int create_or_join(struct placeholders *all, struct reserved_directory *directory,
                          const char *name, enum placeholder form)
{
    for (int attempt = 1; attempt <= ATTEMPTS; attempt++) {
        if (set_creating(directory, true) < 0)
            return -1;
        if (create(directory->locks.fd, name, form) == 0) {
            stamp(&directory->locks, name);
            return 0;
        }
        /* A leaving run may have swept the temporary name away. */
        if (errno == ENOENT && attempt < ATTEMPTS)
            continue;
        int result = errno == EEXIST ? join(all, directory, name) : -1;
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

static bool is_directory_of(const struct reserved_directory *directory, const char *path)
{
    size_t length = path_parent_length(path);
    return strlen(directory->path) == length && memcmp(directory->path, path, length) == 0;
}

/* Takes over `fd`. The result is valid until the next call. Failure is NULL and errno. */
static struct reserved_directory *add_directory(struct placeholders *all, const char *path, int fd)
{
    if (fd < 0)
        return NULL;
    if (!all->directories.count)
        all->dev = open("/dev", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const char *parent = arena_copy_part(&all->arena, path, path_parent_length(path));
    ARRAY_PUSH(&all->directories, (struct reserved_directory){.path = parent});
    struct reserved_directory *added = &all->directories.items[all->directories.count - 1];
    return locks_open(&added->locks, fd, all->dev) < 0 ? NULL : added;
}

/* Finds the directory for a path, where the paths come grouped by directory. */
static struct reserved_directory *next_directory(struct placeholders *all, const char *path)
{
    size_t count = all->directories.count;
    struct reserved_directory *last = count ? &all->directories.items[count - 1] : NULL;
    if (last && is_directory_of(last, path))
        return last;
    if (last && set_creating(last, false) < 0)
        return NULL;
    return add_directory(all, path, open_directory_of(path));
}

/* Finds the directory that contains a path now. The host may have replaced the earlier one. */
static struct reserved_directory *current_directory(struct placeholders *all, const char *path)
{
    SCOPED_FD fd = open_directory_of(path);
    if (fd < 0)
        return NULL;
    FOR_EACH (directory, &all->directories)
        if (is_directory_of(directory, path) && mount_is_at(directory->locks.fd, fd, "") == 1)
            return directory;
    return add_directory(all, path, take_fd(&fd));
}

/* A directory of NULL passes its failure on, with its errno. */
static int reserve(struct placeholders *all, struct reserved_directory *directory, const char *path,
                   enum placeholder form, struct error *error)
{
    const char *name = path_last_name(path);
    if (directory && form == PLACEHOLDER_WATCH) {
        directory->is_watched = true;
        return 0;
    }
    if (directory && locks_claim(&directory->locks, name) == 0 &&
        create_or_join(all, directory, name, form) >= 0)
        return 0;
    if (errno == EBUSY)
        return fail(error, "another process keeps the directory of %s locked", path);
    return fail_errno(error, "cannot make a placeholder that keeps %s from being created", path);
}

static int finish_creating(struct placeholders *all, struct error *error)
{
    all->public_deadline = 0;
    FOR_EACH (directory, &all->directories)
        if (set_creating(directory, false) < 0)
            return fail_errno(error, "cannot unlock %s", directory->path);
    return 0;
}

int placeholders_add(struct placeholders *all, const char *path, enum placeholder form,
                     struct error *error)
{
    int result = reserve(all, current_directory(all, path), path, form, error);
    int reason = errno;
    if (finish_creating(all, error) < 0)
        return -1;
    errno = reason;
    return result;
}

static int compare_directories(const void *left, const void *right)
{
    const char *first = ((const struct mount_op *)left)->path;
    const char *second = ((const struct mount_op *)right)->path;
    size_t length = path_parent_length(first);
    if (length != path_parent_length(second))
        return length < path_parent_length(second) ? -1 : 1;
    return memcmp(first, second, length);
}

int placeholders_create(struct placeholders *all, const struct plan *plan, struct error *error)
{
    ARRAY(struct mount_op) ops = {0};
    FOR_EACH (op, &plan->mounts)
        if (op->kind == MOUNT_RESERVE && op->placeholder)
            ARRAY_PUSH(&ops, *op);
    if (ops.count)
        qsort(ops.items, ops.count, sizeof *ops.items, compare_directories);
    int result = 0;
    for (size_t i = 0; result == 0 && i < ops.count; i++) {
        const struct mount_op *op = &ops.items[i];
        result = reserve(all, next_directory(all, op->path), op->path, op->placeholder, error);
        if (result < 0 && errno != EBUSY)
            error_set_text(error,
                           "%s: %s; create it yourself, or exempt a protected name with unprotect",
                           op->origin, error->text);
    }
    ARRAY_FREE(&ops);
    return result < 0 ? -1 : finish_creating(all, error);
}

/* ---- While the command runs ---- */

/* The host may have removed the directory, and the command may have made it unsearchable. */
static bool is_out_of_reach(int errno_value)
{
    return errno_value == ENOENT || errno_value == ESTALE || errno_value == EACCES;
}

int placeholders_renew_leases(const struct placeholders *all, struct error *error)
{
    int count = 0;
    FOR_EACH (directory, &all->directories) {
        count += directory->locks.lease[0] != '\0';
        if (lease_renew(&directory->locks) < 0 && !is_out_of_reach(errno))
            return fail_errno(error, "cannot renew the lease on the placeholders in %s",
                              directory->path);
    }
    return count;
}

/*
 * Git takes a directory with any commondir for a linked work tree. With the reftable format it then
 * opens the same reftable twice, and every commit fails on its own lock. So that name gets no
 * placeholder there, and the sandbox is stopped if it appears.
 */
int placeholders_check_watched(struct placeholders *all, const struct plan *plan,
                               struct error *error)
{
    struct stat status;
    FOR_EACH (op, &plan->mounts) /* The host may have replaced the git directory. */
        if (op->placeholder == PLACEHOLDER_WATCH &&
            placeholders_add(all, op->path, op->placeholder, error) < 0 && !is_out_of_reach(errno))
            return -1;
    FOR_EACH (directory, &all->directories)
        if (directory->is_watched &&
            fstatat(directory->locks.fd, COMMONDIR, &status, AT_SYMLINK_NOFOLLOW) == 0)
            return fail(error,
                        "%s/" COMMONDIR " was created, which would make git use another config "
                        "and other hooks; it is set aside as " COMMONDIR ".nsbox-*",
                        directory->path);
    return 0;
}

/* ---- Sweeping ---- */

/*
 * No system call unlinks a name only if it is still a certain file, and the host may save a file
 * over the placeholder at any moment. So the entry is renamed to where nobody else writes, and
 * examined again there.
 */
static int sweep_entry(struct reserved_directory *directory, const char *name)
{
    const struct locks *locks = &directory->locks;
    struct stat status;
    struct temporary_name temporary;
    if (placeholder_at(locks->fd, name, &status) == PLACEHOLDER_NONE)
        return errno && errno != ENOENT ? -1 : 0;
    int is_needed = lock_test_public(locks, lock_of_name(name));
    /* The stamp is read after the lock, since a joining run takes the lock and then wipes it. */
    if (is_needed > 0 && fstatat(locks->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        has_own_stamp(locks, &status))
        is_needed = lock_test_private(locks, lock_of_name(name));
    if (is_needed)
        return is_needed;
    int is_renamed = rename_aside(locks->fd, name, &temporary);
    if (is_renamed <= 0)
        return is_renamed;
    if (placeholder_at(locks->fd, temporary.text, &status) == PLACEHOLDER_NONE)
        return rename_back(locks->fd, temporary.text, name);
    ARRAY_PUSH(&directory->to_unlink, temporary);
    return 0;
}

static int sweep_entries(struct reserved_directory *directory, const string_array *names)
{
    int reason = 0;
    FOR_EACH (name, names) {
        int is_leased = lease_blocks_sweep(&directory->locks, *name);
        if (is_leased) /* The lease's owner sweeps the directory when it leaves. */
            return is_leased < 0 ? -1 : 0;
    }
    FOR_EACH (name, names)
        if (sweep_entry(directory, *name) < 0)
            reason = errno;
    errno = reason;
    return reason ? -1 : 0;
}

/* The command may have taken away the owner's permissions with chmod(2). */
static int make_accessible(struct reserved_directory *directory)
{
    struct stat status;
    if (fstat(directory->locks.fd, &status) < 0)
        return -1;
    if ((status.st_mode & S_IRWXU) == S_IRWXU || status.st_uid != geteuid())
        return 0;
    directory->original_mode = status.st_mode;
    return fchmod(directory->locks.fd, status.st_mode | S_IRWXU);
}

static int begin_sweep(struct reserved_directory *directory)
{
    struct temporary_name kept;
    string_array names = {0};
    struct arena arena = {0};
    int fd = directory->locks.fd;
    if (make_accessible(directory) < 0 ||
        (directory->is_watched && rename_aside(fd, COMMONDIR, &kept) < 0) ||
        locks_begin_sweep(&directory->locks) < 0)
        return -1;
    int result = list_candidates(fd, &names, &arena) < 0 ? -1 : sweep_entries(directory, &names);
    int reason = errno;
    ARRAY_FREE(&names);
    arena_free(&arena);
    errno = reason;
    return result;
}

static int end_sweep(struct reserved_directory *directory)
{
    int result = 0;
    FOR_EACH (temporary, &directory->to_unlink)
        if (unlinkat(directory->locks.fd, temporary->text, 0) < 0 && errno != ENOENT)
            result = -1;
    ARRAY_FREE(&directory->to_unlink);
    if (lease_remove(&directory->locks) < 0)
        result = -1;
    if (directory->original_mode && fchmod(directory->locks.fd, directory->original_mode) < 0)
        result = -1;
    return result;
}

/* ENOENT and ESTALE mean that the host has removed the directory. */
static int sweep_each(struct placeholders *all, int (*sweep)(struct reserved_directory *directory),
                      struct error *error)
{
    int result = 0;
    FOR_EACH (directory, &all->directories)
        if (sweep(directory) < 0 && errno != ENOENT && errno != ESTALE)
            result = fail_errno(error, "cannot remove the placeholders in %s", directory->path);
    return result;
}

int placeholders_remove(struct placeholders *all, int init, struct error *error)
{
    if (!all->directories.count)
        return 0;
    int begun = sweep_each(all, begin_sweep, error);
    /* unlink(2) is far cheaper once the masks have gone with init. rename(2) need not wait. */
    if (init >= 0)
        (void)poll(&(struct pollfd){init, POLLIN, 0}, 1, TEARDOWN_WAIT_MS);
    int ended = sweep_each(all, end_sweep, error);
    FOR_EACH (directory, &all->directories)
        close_fd(&directory->locks.fd);
    close_fd(&all->dev);
    ARRAY_FREE(&all->directories);
    arena_free(&all->arena);
    return begun < 0 ? -1 : ended;
}

int placeholders_remove_orphans(const struct plan *plan, struct error *error)
{
    struct placeholders all = {0};
    raise_fd_limit();
    FOR_EACH (op, &plan->mounts) {
        if (op->placeholder == PLACEHOLDER_NONE)
            continue;
        struct reserved_directory *directory = next_directory(&all, op->path);
        if (directory && op->placeholder == PLACEHOLDER_WATCH) /* NULL means that it is gone. */
            directory->is_watched = true;
    }
    return placeholders_remove(&all, -1, error);
}
