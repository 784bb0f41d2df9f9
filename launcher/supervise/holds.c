/*
 * Runs agree through read locks on bytes of the folder itself. A folder cannot be opened for
 * writing, so nobody can block such a lock; the kernel drops it when its owner dies; and a query
 * for a write lock tells whether another run has one.
 *
 * A run that needs a name locks the name's byte, then waits until nobody has SWEEPING. A run that
 * leaves locks SWEEPING, then removes the names whose byte nobody has. Each announces itself before
 * it looks for the other, so at least one of them sees the other.
 */
#include "launcher/supervise/holds.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "base/mount.h"
#include "base/open.h"
#include "base/path.h"
#include "base/text.h"

enum {
    SWEEPING = 0,
    FIRST_NAME = 1,
    NAME_BYTES = 1024, /* names share them, as the kernel keeps locks in a list */
    SWEEP_WAIT_MS = 5000,
    TEARDOWN_WAIT_MS = 20, /* init may linger, and other runs wait for this sweep */
};

static off_t byte_of(const char *name)
{
    return FIRST_NAME + (off_t)(hash_string(0, name) % NAME_BYTES);
}

static int set_lock(int folder, short type, off_t start, off_t length)
{
    struct flock lock = {.l_type = type, .l_start = start, .l_len = length};
    return fcntl(folder, F_OFD_SETLK, &lock);
}

/* 1 if another run has the byte. */
static int is_locked(int folder, off_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(folder, F_OFD_GETLK, &lock) < 0 ? -1 : lock.l_type != F_UNLCK;
}

static int claim(int folder, const char *name)
{
    if (set_lock(folder, F_RDLCK, byte_of(name), 1) < 0)
        return -1;
    for (int64_t deadline = now_ms() + SWEEP_WAIT_MS; ms_until(deadline) > 0;) {
        int sweeping = is_locked(folder, SWEEPING);
        if (sweeping <= 0)
            return sweeping;
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    }
    errno = EBUSY;
    return -1;
}

static int open_folder_of(const char *path)
{
    SCOPED_FD parent = open_parent(path);
    return parent < 0 ? -1 : openat(parent, ".", O_RDONLY | O_CLOEXEC);
}

static bool is_folder_of(const struct held_folder *folder, const char *path)
{
    size_t length = path_parent_length(path);
    return strlen(folder->path) == length && memcmp(folder->path, path, length) == 0;
}

static int keep_folder(struct holds *holds, const char *path, int fd)
{
    const char *name = arena_copy_part(&holds->arena, path, path_parent_length(path));
    if (fd >= 0)
        ARRAY_PUSH(&holds->folders, (struct held_folder){.path = name, .fd = fd});
    return fd;
}

/* For paths that come folder by folder. */
static int next_folder(struct holds *holds, const char *path)
{
    size_t count = holds->folders.count;
    if (count && is_folder_of(&holds->folders.items[count - 1], path))
        return holds->folders.items[count - 1].fd;
    return keep_folder(holds, path, open_folder_of(path));
}

/* The host may have put another folder in the place of the one that is held. */
static int present_folder(struct holds *holds, const char *path)
{
    SCOPED_FD fd = open_folder_of(path);
    if (fd < 0)
        return -1;
    FOR_EACH (folder, &holds->folders)
        if (is_folder_of(folder, path) && mount_is_at(folder->fd, fd, "") == 1)
            return folder->fd;
    return keep_folder(holds, path, take_fd(&fd));
}

static int hold(int folder, const char *path, enum placeholder form, struct error *error)
{
    const char *name = path_last_name(path);
    if (folder < 0 || claim(folder, name) < 0)
        return errno == EBUSY ? fail(error, "another process keeps the folder of %s locked", path)
                              : fail_errno(error, "cannot lock the folder of %s", path);
    if (placeholder_make(folder, name, form) < 0)
        return fail_errno(error, "cannot make a placeholder that keeps %s from being created",
                          path);
    return 0;
}

int holds_add(struct holds *holds, const char *path, enum placeholder form, struct error *error)
{
    return hold(present_folder(holds, path), path, form, error);
}

static int compare_folders(const void *left, const void *right)
{
    const char *first = (*(const struct step *const *)left)->path;
    const char *second = (*(const struct step *const *)right)->path;
    size_t length = path_parent_length(first);
    if (length != path_parent_length(second))
        return length < path_parent_length(second) ? -1 : 1;
    return memcmp(first, second, length);
}

int holds_take(struct holds *holds, const struct plan *plan, struct error *error)
{
    ARRAY(const struct step *) steps = {0};
    FOR_EACH (step, &plan->steps)
        if (step->kind == STEP_HOLD)
            ARRAY_PUSH(&steps, step);
    if (steps.count)
        qsort((void *)steps.items, steps.count, sizeof(const struct step *), compare_folders);
    int result = 0;
    for (size_t i = 0; result == 0 && i < steps.count; i++) {
        const struct step *step = steps.items[i];
        result = hold(next_folder(holds, step->path), step->path, step->placeholder, error);
        if (result < 0 && errno != EBUSY)
            fail(error, "%s: %s; create it yourself, or lift a protected name with unprotect",
                 step->origin, error->text);
    }
    ARRAY_FREE(&steps);
    return result;
}

static bool may_be_placeholder(const struct dirent *entry)
{
    return entry->d_type == DT_SOCK || entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN ||
           starts_with(entry->d_name, "commondir");
}

static int set_aside_if_unused(struct held_folder *folder, const char *name)
{
    struct spare_name spare;
    int in_use = is_locked(folder->fd, byte_of(name));
    if (in_use)
        return in_use < 0 ? -1 : 0;
    int result = placeholder_set_aside(folder->fd, name, &spare);
    if (result == 1)
        ARRAY_PUSH(&folder->spares, spare);
    return result;
}

/* The listing comes first, or it would go on to meet the spare names. */
static int set_aside_unused(struct held_folder *folder)
{
    string_array names = {0};
    struct arena arena = {0};
    int trouble = list_folder(folder->fd, may_be_placeholder, &names, &arena) < 0 ? errno : 0;
    FOR_EACH (name, &names)
        if (set_aside_if_unused(folder, *name) < 0)
            trouble = errno;
    ARRAY_FREE(&names);
    arena_free(&arena);
    errno = trouble;
    return trouble ? -1 : 0;
}

/* The command may have closed the folder with chmod. It is opened until the sweep ends. */
static int begin_sweep(struct held_folder *folder)
{
    struct stat status;
    if (set_lock(folder->fd, F_RDLCK, SWEEPING, 1) < 0 ||
        set_lock(folder->fd, F_UNLCK, FIRST_NAME, NAME_BYTES) < 0 || fstat(folder->fd, &status) < 0)
        return -1;
    if ((status.st_mode & S_IRWXU) != S_IRWXU && status.st_uid == geteuid()) {
        if (fchmod(folder->fd, status.st_mode | S_IRWXU) < 0)
            return -1;
        folder->closed_mode = status.st_mode;
    }
    return set_aside_unused(folder);
}

static int end_sweep(struct held_folder *folder)
{
    int result = 0;
    FOR_EACH (spare, &folder->spares)
        if (unlinkat(folder->fd, spare->text, 0) < 0 && errno != ENOENT)
            result = -1;
    ARRAY_FREE(&folder->spares);
    return folder->closed_mode && fchmod(folder->fd, folder->closed_mode) < 0 ? -1 : result;
}

static int sweep_each(struct holds *holds, int (*sweep)(struct held_folder *folder),
                      struct error *error)
{
    int result = 0;
    FOR_EACH (folder, &holds->folders)
        if (sweep(folder) < 0)
            result = fail_errno(error, "cannot remove the placeholders in %s", folder->path);
    return result;
}

int holds_release(struct holds *holds, int init, struct error *error)
{
    int begun = sweep_each(holds, begin_sweep, error);
    /* Unlinking is far cheaper once the mounts have gone with init; renaming need not wait. */
    if (init >= 0)
        (void)poll(&(struct pollfd){init, POLLIN, 0}, 1, TEARDOWN_WAIT_MS);
    int ended = sweep_each(holds, end_sweep, error);
    FOR_EACH (folder, &holds->folders)
        close_fd(&folder->fd);
    ARRAY_FREE(&holds->folders);
    arena_free(&holds->arena);
    return begun < 0 ? -1 : ended;
}

int holds_sweep(const struct plan *plan, struct error *error)
{
    struct holds holds = {0};
    raise_fd_limit();
    FOR_EACH (step, &plan->steps)
        if (step->placeholder != PLACEHOLDER_NONE)
            (void)next_folder(&holds, step->path); /* one that is gone needs no sweeping */
    return holds_release(&holds, -1, error);
}
