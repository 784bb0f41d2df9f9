/*
 * With no mounts, what would be private to the sandbox is shared with the host: each `tmpfs`
 * directory, /dev/shm, /dev/pts and /proc. The broker keeps the command to its own part of each.
 *
 * In a `tmpfs` directory, that is the entries which it has made, and all beneath them. They are
 * known by name and inode, and are removed at the end. The host can see them meanwhile, so none may
 * have a protected name.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/major.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "launcher/resolve/resolve.h"

enum { PTMX_MINOR = 2, MAX_DEPTH = 64 };

/* ---- tmpfs directories ---- */

/* Returns the length of the part of the path that names an entry of the rule's directory. */
static size_t entry_length(const struct lookup *lookup)
{
    size_t start = strlen(lookup->rule->path);
    return lookup->path[start] ? start + 1 + strcspn(lookup->path + start + 1, "/") : 0;
}

bool private_is_entry(const struct lookup *lookup)
{
    return lookup->rule->is_in_place && entry_length(lookup) == strlen(lookup->path);
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(left, right);
}

/*
 * The inode alone is not enough. ext4 reuses its number at once, and before Linux 6.13 a birth time
 * is only as exact as the clock's tick.
 */
static bool is_own_entry(struct server *server, const char *path, const struct statx *status)
{
    pthread_mutex_lock(&server->lock);
    bool is_listed = tfind(path, &server->entries, compare_paths) != NULL;
    pthread_mutex_unlock(&server->lock);
    return is_listed && file_set_has(&server->made_files, status);
}

/* With O_PATH, the command could take hold of a file of the host's and await its removal. */
static bool may_use_nameless_file(const struct lookup *lookup)
{
    unsigned needs_access = USE_READ | USE_CONTENT | (lookup->status.stx_nlink ? USE_LINK : 0);
    return lookup->inherited_access & S_IRWXU || !(lookup->use & needs_access);
}

static bool is_own(struct server *server, const struct lookup *lookup)
{
    char entry[LONG_PATH];
    struct statx status;
    size_t length = entry_length(lookup);
    if (!length) /* Of the directory itself, only O_TMPFILE can make use. */
        return lookup->use & USE_INODE && lookup->use & USE_DIRECTORY;
    if (lookup->parent < 0 && !may_use_nameless_file(lookup))
        return false;
    if (lookup->parent < 0 && (!lookup->status.stx_nlink || !lookup->path[length]))
        return !lookup->status.stx_nlink || file_set_has(&server->made_files, &lookup->status);
    /* A neighbour may be about to make an absent entry, so that is never removed or moved. */
    if (!lookup->path[length])
        return lookup->exists ? is_own_entry(server, lookup->path, &lookup->status)
                              : lookup->use & USE_CREATE;
    *(char *)mempcpy(entry, lookup->path, length) = '\0';
    return examine(AT_FDCWD, entry, &status) == 0 && is_own_entry(server, entry, &status);
}

/* Git takes a directory with a .git or a HEAD in it for the repository of all that lies beneath. */
static bool would_steer_host(const struct lookup *lookup)
{
    const char *name = lookup->path + strlen(lookup->rule->path);
    if (!(lookup->use & USE_CREATE) || !private_is_entry(lookup))
        return false;
    return strcasecmp(name, "/.git") == 0 || strcasecmp(name, "/HEAD") == 0 ||
           path_is_protected(lookup->path);
}

struct verdict private_check(struct server *server, const struct lookup *lookup)
{
    if (lookup->inherited_access & S_IRUSR && !(lookup->use & USE_ANY_WRITE))
        return (struct verdict){0};
    if (is_own(server, lookup) && !would_steer_host(lookup))
        return (struct verdict){0};
    return (struct verdict){EACCES, lookup->rule->origin};
}

struct removal {
    int top; /* What lies too deep is moved here, so the recursion has a bound. */
    unsigned moved;
};

static void remove_entry(struct removal *removal, int parent, const char *name, int depth);

static void remove_entries(struct removal *removal, int directory, int depth)
{
    string_array names = {0};
    struct arena arena = {0};
    if (lseek(directory, 0, SEEK_SET) == 0)
        (void)list_directory(directory, is_any_entry, &names, &arena);
    FOR_EACH (name, &names)
        remove_entry(removal, directory, *name, depth);
    ARRAY_FREE(&names);
    arena_free(&arena);
}

/* No symlink is followed, and no mount is entered. */
static int open_for_removal(int parent, const char *name)
{
    SCOPED_FD handle = open_resolved(parent, name, O_PATH | O_DIRECTORY | O_CLOEXEC, 0,
                                     RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    if (handle < 0 || fchmodat(AT_FDCWD, fd_path(handle).text, 0700, 0) < 0)
        return -1;
    return openat(handle, ".", O_RDONLY | O_CLOEXEC);
}

static void remove_entry(struct removal *removal, int parent, const char *name, int depth)
{
    char fresh[32];
    if (unlinkat(parent, name, 0) == 0 || unlinkat(parent, name, AT_REMOVEDIR) == 0)
        return;
    SCOPED_FD directory = open_for_removal(parent, name);
    if (directory < 0)
        return;
    if (depth == MAX_DEPTH) {
        (void)snprintf(fresh, sizeof fresh, ".%d-%u", getpid(), removal->moved);
        removal->moved += syscall(SYS_renameat2, parent, name, removal->top, fresh, 0) == 0;
        return;
    }
    if (depth == 0)
        removal->top = directory;
    for (unsigned before = removal->moved + 1; before != removal->moved;) {
        before = removal->moved;
        remove_entries(removal, directory, depth + 1);
        if (depth > 0)
            break;
    }
    (void)unlinkat(parent, name, AT_REMOVEDIR);
}

static void remove_tree(const char *path)
{
    SCOPED_FD parent = open_parent(path);
    if (parent >= 0)
        remove_entry(&(struct removal){0}, parent, path_last_name(path), 0);
}

/* The name is examined under the lock, since another thread may have made it again meanwhile. */
void private_note_entry(struct server *server, const struct lookup *lookup)
{
    struct statx status;
    pthread_mutex_lock(&server->lock);
    char **node = tfind(lookup->path, &server->entries, compare_paths);
    bool exists = examine(AT_FDCWD, lookup->path, &status) == 0;
    if (node && !exists) {
        char *path = *node;
        (void)tdelete(path, &server->entries, compare_paths);
        free(path);
    } else if (!node && exists && (lookup->use & USE_CREATE)) {
        size_t size = strlen(lookup->path) + 1;
        if (!tsearch(memcpy(allocate(size), lookup->path, size), &server->entries, compare_paths))
            _exit(EXIT_SETUP);
    }
    pthread_mutex_unlock(&server->lock);
}

void broker_remove_scratch(const struct plan *plan)
{
    remove_tree(plan->scratch);
}

void private_finish(struct server *server)
{
    struct statx status;
    while (server->entries) {
        const char *path = *(char **)server->entries;
        if (examine(AT_FDCWD, path, &status) == 0 && file_set_has(&server->made_files, &status))
            remove_tree(path);
        pthread_mutex_lock(&server->lock);
        (void)tdelete(path, &server->entries, compare_paths);
        pthread_mutex_unlock(&server->lock);
    }
    broker_remove_scratch(server->plan);
}

/* ---- Pseudo-terminals ---- */

/* The kernel unlinks the slave when its master closes, so a number that is reused does not count.
 */
bool terminal_is_own(struct server *server, const struct lookup *lookup)
{
    struct statx status;
    bool is_found = false;
    if (!S_ISCHR(lookup_type(lookup)))
        return false;
    pthread_mutex_lock(&server->lock);
    FOR_EACH (slave, &server->terminals)
        is_found |= examine(*slave, "", &status) == 0 && status.stx_nlink &&
                    is_same_inode(&status, &lookup->status);
    pthread_mutex_unlock(&server->lock);
    return is_found;
}

static void note_terminal(struct server *server, int slave)
{
    struct statx status;
    size_t kept = 0;
    pthread_mutex_lock(&server->lock);
    FOR_EACH (old, &server->terminals)
        if (examine(*old, "", &status) == 0 && status.stx_nlink)
            server->terminals.items[kept++] = *old;
        else
            close_fd(old);
    server->terminals.count = kept;
    ARRAY_PUSH(&server->terminals, slave);
    pthread_mutex_unlock(&server->lock);
}

static struct outcome open_master(struct call *call)
{
    char path[32];
    unsigned number;
    int flags = (int)call->flags & (O_ACCMODE | O_NONBLOCK);
    SCOPED_FD master = open("/dev/ptmx", flags | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || syscall(SYS_ioctl, master, TIOCGPTN, &number) < 0)
        return outcome_error(errno);
    (void)snprintf(path, sizeof path, "/dev/pts/%u", number);
    int slave = open(path, O_PATH | O_CLOEXEC);
    if (slave < 0)
        return outcome_error(errno);
    note_terminal(call->task.server, slave);
    return outcome_fd(take_fd(&master));
}

/* ---- /proc ---- */

static bool is_own_setting(const struct call *call)
{
    static const char *const names[] = {"comm", "oom_score_adj", "coredump_filter", "mem"};
    const struct plan *plan = call->task.server->plan;
    if (!call->target.is_own_proc || !plan->may_write_proc)
        return false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(call->target.leaf, names[i]) == 0)
            return call->target.exists;
    return false;
}

bool private_open(struct call *call, struct outcome *outcome)
{
    const struct lookup *lookup = &call->target;
    if (call->kind != CALL_OPEN || call->flags & (O_EXCL | O_DIRECTORY))
        return false;
    if (S_ISCHR(lookup_type(lookup)) && lookup->rule->is_device &&
        lookup->status.stx_rdev_major == TTYAUX_MAJOR &&
        lookup->status.stx_rdev_minor == PTMX_MINOR)
        *outcome = open_master(call);
    else if (terminal_is_own(call->task.server, lookup) || is_own_setting(call))
        *outcome = perform(call);
    else
        return false;
    return true;
}
