/*
 * Makes a call that the rules allow, on the directory and name that were judged. The broker has the
 * task's ids and no capability in effect, so the kernel checks the same permissions and gives the
 * same errors as it would for the task.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/major.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "launcher/broker/internal.h"

enum {
    /* open(2) ignores any other flag, but openat2(2) would refuse it. */
    KNOWN_OPEN_FLAGS = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_NONBLOCK | O_SYNC |
                       O_ASYNC | O_DIRECT | O_NOFOLLOW | O_NOATIME | O_TMPFILE,
};

static const struct outcome retry = {.kind = OUTCOME_RETRY, .fd = -1};

/* A trailing slash changes what the kernel accepts, so it is passed on. */
static const char *last_name(struct lookup *lookup)
{
    size_t length = strlen(lookup->leaf);
    if (lookup->has_slash && lookup->leaf[length - 1] != '/')
        memcpy(lookup->leaf + length, "/", 2);
    return lookup->leaf;
}

/*
 * Masking the mode by hand would be wrong beneath a default ACL, where the kernel ignores the
 * umask. Threads share one umask, so they hold it in place until umask_leave.
 */
static int umask_enter(struct call *call)
{
    struct server *server = call->task.server;
    uint64_t wanted;
    if (task_status(&call->task, "Umask", 0, 8, &wanted) < 0)
        return -1;
    pthread_rwlock_rdlock(&server->umask_lock);
    if (server->umask == wanted)
        return 0;
    pthread_rwlock_unlock(&server->umask_lock);
    pthread_rwlock_wrlock(&server->umask_lock);
    server->umask = (mode_t)wanted;
    umask(server->umask);
    return 0;
}

static void umask_leave(const struct call *call)
{
    pthread_rwlock_unlock(&call->task.server->umask_lock);
}

static int open_by_name(struct call *call, int flags)
{
    struct lookup *lookup = &call->target;
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    return open_resolved(lookup->parent, last_name(lookup),
                         (unsigned)(flags & KNOWN_OPEN_FLAGS) | O_NOCTTY | O_CLOEXEC,
                         has_mode ? call->values[0] & 07777 : 0,
                         RESOLVE_NO_SYMLINKS | (lookup->resolve & RESOLVE_NO_XDEV));
}

struct outcome create_file(struct call *call, int flags)
{
    if (umask_enter(call) < 0)
        return outcome_error(errno);
    struct outcome outcome = outcome_fd(open_by_name(call, flags));
    umask_leave(call);
    if (!outcome.error)
        matches_note_file(call, outcome.fd);
    return outcome.error == EEXIST && !(call->flags & O_EXCL) ? retry : outcome;
}

static struct outcome reopen_later(int fd)
{
    return fd < 0 ? outcome_error(errno) : (struct outcome){OUTCOME_REOPEN, 0, fd, NULL};
}

static bool is_judged_inode(const struct lookup *lookup, int fd)
{
    struct statx status;
    if (examine(fd, "", &status) < 0)
        return false;
    struct file_id found = file_id_of(&status), judged = file_id_of(&lookup->status);
    return compare_file_ids(&found, &judged) == 0;
}

/* Opens the judged inode with O_PATH. ENOENT means that its name no longer leads to it. */
static int take_hold(const struct lookup *lookup)
{
    SCOPED_FD fd = open_resolved(lookup->parent, lookup->leaf, O_PATH | O_NOFOLLOW | O_CLOEXEC, 0,
                                 lookup->resolve & RESOLVE_NO_XDEV);
    if (fd < 0 || is_judged_inode(lookup, fd))
        return take_fd(&fd);
    errno = ENOENT;
    return -1;
}

/* A FIFO, a device or a lease can make an open wait, so the file is only taken hold of here. */
static struct outcome open_slow_file(struct call *call)
{
    int fd = take_hold(&call->target);
    return fd < 0 && errno == ENOENT ? retry : reopen_later(fd);
}

/* O_NONBLOCK keeps this from waiting, even if the name has become a FIFO since the lookup. */
static struct outcome open_existing_file(struct call *call, int flags)
{
    bool is_directory = S_ISDIR(lookup_type(&call->target));
    SCOPED_FD fd = open_by_name(call, flags | O_NONBLOCK);
    if (fd < 0 && errno == EWOULDBLOCK && !(flags & O_NONBLOCK))
        return open_slow_file(call);
    if (fd < 0)
        return errno == ELOOP || errno == ENOENT ? retry : outcome_error(errno);
    if (!(flags & O_NONBLOCK) && fcntl(fd, F_SETFL, flags) < 0)
        return outcome_error(errno);
    /* What the host puts in the place of a hidden directory, or of a glob's match, is secret. */
    if ((is_directory || call->target.read_glob) && !is_judged_inode(&call->target, fd))
        return retry;
    return outcome_fd(take_fd(&fd));
}

/*
 * O_CREAT on another user's file goes to the kernel, for fs.protected_regular. On any other
 * existing file it is left out, or a removal meanwhile would create it with the wrong umask.
 */
static int flags_for_existing_file(const struct call *call)
{
    const struct lookup *lookup = &call->target;
    bool is_needed = lookup->status.stx_uid != geteuid() && lookup->use & USE_CONTENT;
    return (int)call->flags & (is_needed ? ~0 : ~O_CREAT);
}

/* Opening "." would take the right to search. The slash gets O_NOFOLLOW past the magic link. */
static struct outcome open_parent_itself(const struct call *call)
{
    char name[32];
    (void)snprintf(name, sizeof name, "self/fd/%d/", call->target.parent);
    return outcome_fd(openat(call->task.server->proc, name, (int)call->flags | O_CLOEXEC));
}

static struct outcome open_found_file(struct call *call, int flags)
{
    struct lookup *lookup = &call->target;
    mode_t type = lookup_type(lookup);
    if (flags & O_CREAT && flags & O_EXCL)
        return outcome_error(EEXIST);
    if (flags & O_CREAT && S_ISDIR(type))
        return outcome_error(EISDIR);
    if (lookup->parent >= 0 && strcmp(lookup->leaf, ".") == 0 && !lookup->is_own_proc)
        return open_parent_itself(call);
    if (call->has_small_offsets && S_ISREG(type) && lookup->status.stx_size > INT32_MAX)
        return outcome_error(EOVERFLOW);
    if (lookup->parent < 0)
        return reopen_later(take_fd(&lookup->file));
    if (lookup->has_slash && !S_ISDIR(type))
        return outcome_error(ENOTDIR);
    if (S_ISLNK(type))
        return outcome_error(flags & O_DIRECTORY ? ENOTDIR : ELOOP);
    if (lookup->is_own_proc && !(lookup->use & USE_ANY_WRITE))
        return outcome_fd(open_as_tracer(lookup->parent, lookup->leaf, flags | O_NOFOLLOW));
    if (S_ISCHR(type) && lookup->status.stx_rdev_major == TTYAUX_MAJOR &&
        lookup->status.stx_rdev_minor == 0 && lookup->rule->is_device)
        return outcome_fd(task_open_terminal(&call->task, flags & ~O_CREAT));
    bool may_wait = !(flags & O_NONBLOCK) && (flags & O_ACCMODE) != O_RDWR;
    if (lookup->read_glob && flags & O_TRUNC) /* It must not empty what the host has just saved. */
        return open_slow_file(call);
    if (S_ISREG(type) || S_ISDIR(type) || (S_ISFIFO(type) && !may_wait))
        return open_existing_file(call, flags_for_existing_file(call));
    return open_slow_file(call);
}

static struct outcome perform_open(struct call *call)
{
    struct lookup *lookup = &call->target;
    int flags = (int)call->flags;
    if (flags & O_CREAT && flags & O_DIRECTORY) /* Before Linux 6.4 this made a file, and failed. */
        return outcome_error(EINVAL);
    /* Handing the descriptor over would fail too, but only once the file had been changed. */
    if (flags & (lookup->exists ? O_TRUNC : O_CREAT) && !task_has_free_descriptor(&call->task))
        return outcome_error(EMFILE);
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return lookup->parent < 0 ? outcome_error(ENOTDIR) : create_file(call, flags);
    if (!lookup->exists)
        return flags & O_CREAT ? create_file(call, flags | O_EXCL) : outcome_error(ENOENT);
    return open_found_file(call, flags);
}

void call_set_blocked(struct call *call, bool is_blocked)
{
    struct server *server = call->task.server;
    pthread_mutex_lock(&server->lock);
    if (is_blocked) {
        call->thread = pthread_self();
        call->seen_interruption = 0;
        call->interruption = 0;
        if (LIST_EMPTY(&server->blocked_calls))
            (void)eventfd_write(server->has_blocked_calls, 1);
        LIST_INSERT_HEAD(&server->blocked_calls, call, link);
    } else {
        LIST_REMOVE(call, link);
    }
    pthread_mutex_unlock(&server->lock);
    process_set_blocked(is_blocked ? SIG_UNBLOCK : SIG_BLOCK, SIGUSR1);
}

/*
 * Once the broker has received a call, only a fatal signal wakes the task. So the main thread looks
 * for the others. It must see one twice, since another thread of the task may be about to take it.
 */
bool interrupt_blocked_calls(struct server *server)
{
    struct call *call;
    pthread_mutex_lock(&server->lock);
    LIST_FOREACH (call, &server->blocked_calls, link) {
        bool is_waiting = task_is_waiting(&call->task);
        int interruption = is_waiting ? task_interruption(&call->task) : EINTR;
        if (interruption && (!is_waiting || call->seen_interruption)) {
            call->interruption = interruption;
            pthread_kill(call->thread, SIGUSR1);
        }
        call->seen_interruption = interruption;
    }
    bool has_any = !LIST_EMPTY(&server->blocked_calls);
    pthread_mutex_unlock(&server->lock);
    return has_any;
}

static int open_patiently(struct call *call, int fd, int flags)
{
    int opened;
    call_set_blocked(call, true);
    do
        opened = reopen(call->task.server, fd, flags & ~(O_CREAT | O_NOFOLLOW));
    while (opened < 0 && errno == EINTR && !call->interruption);
    int error = errno;
    call_set_blocked(call, false);
    errno = error == EINTR ? call->interruption : error;
    return opened;
}

/* The kernel would check the broker's RLIMIT_FSIZE, not the task's. */
static int truncate_file(struct call *call, int fd)
{
    struct rlimit limit;
    off_t length = (off_t)call->values[0];
    SCOPED_FD file = open_patiently(call, fd, O_WRONLY);
    if (file < 0)
        return -1;
    if (call->values[0] > call->target.status.stx_size &&
        prlimit(call->task.tid, RLIMIT_FSIZE, NULL, &limit) == 0 &&
        (rlim_t)length > limit.rlim_cur) {
        uint64_t process;
        if (task_status(&call->task, "Tgid", 0, 10, &process) == 0 && task_is_waiting(&call->task))
            (void)syscall(SYS_tgkill, (pid_t)process, call->task.tid, SIGXFSZ);
        errno = EFBIG;
        return -1;
    }
    return ftruncate(file, length);
}

struct outcome perform_reopen(struct call *call, int fd)
{
    SCOPED_FD file = fd;
    if (call->kind == CALL_TRUNCATE)
        return outcome_of(truncate_file(call, file));
    return outcome_fd(open_patiently(call, file, (int)call->flags));
}

static struct outcome perform_truncate(struct call *call)
{
    struct lookup *lookup = &call->target;
    int error = natural_error(lookup);
    if (!S_ISREG(lookup_type(lookup)) && (!error || error == ENXIO))
        error = EINVAL;
    if (error)
        return outcome_error(error);
    return lookup->parent < 0 ? reopen_later(take_fd(&lookup->file)) : open_slow_file(call);
}

/* Only a descriptor shows which inode is the command's own, and mknod(2) gives none. */
static struct outcome make_matching_file(struct call *call)
{
    struct outcome outcome = create_file(call, O_CREAT | O_EXCL);
    close_fd(&outcome.fd);
    return outcome.kind == OUTCOME_RETRY ? retry : outcome_error(outcome.error);
}

static struct outcome perform_make(struct call *call)
{
    const struct lookup *target = &call->target;
    if (target->read_glob && call->kind == CALL_MKNOD && !target->exists && !target->has_slash &&
        !(call->values[0] & S_IFMT & ~(mode_t)S_IFREG))
        return make_matching_file(call);
    int parent = call->target.parent;
    const char *name = last_name(&call->target);
    if (umask_enter(call) < 0)
        return outcome_error(errno);
    long result = call->kind == CALL_MKDIR
                      ? mkdirat(parent, name, (mode_t)call->values[0])
                      : syscall(SYS_mknodat, parent, name, call->values[0], call->values[1]);
    struct outcome outcome = outcome_of((int)result);
    umask_leave(call);
    return outcome;
}

static struct outcome perform_symlink(struct call *call)
{
    return outcome_of(
        symlinkat(call->symlink_target, call->target.parent, last_name(&call->target)));
}

/*
 * bind(2) takes no directory, and getsockname(2) later returns the path as it was given. So that is
 * kept if it has no symlink or "..", which nobody can change while this call holds the lock alone.
 * The same lock guards the broker's working directory.
 */
static int choose_socket_path(struct call *call, struct sockaddr_un *address)
{
    struct lookup *lookup = &call->target;
    char directory[PATH_MAX];
    (void)snprintf(directory, sizeof directory, "%s", lookup->text);
    char *slash = strrchr(directory, '/');
    memcpy(slash ? slash + 1 : directory, ".", 2);
    struct statx found, judged;
    SCOPED_FD start = task_open(&call->task, AT_FDCWD);
    SCOPED_FD parent = open_resolved(start, directory, O_PATH | O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS);
    bool is_plain = parent >= 0 && !strstr(directory, "..") && examine(parent, "", &found) == 0 &&
                    examine(lookup->parent, "", &judged) == 0 && is_same_inode(&found, &judged);
    const char *path = is_plain ? lookup->text : last_name(lookup);
    memcpy(address->sun_path, path, strnlen(path, sizeof address->sun_path));
    return is_plain && directory[0] == '/' ? 0 : fchdir(is_plain ? start : lookup->parent);
}

static struct outcome perform_bind(struct call *call)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    SCOPED_FD taken = call->socket < 0 ? task_duplicate(&call->task, (int)call->values[0]) : -1;
    int socket = call->socket < 0 ? taken : call->socket;
    if (socket < 0 || choose_socket_path(call, &address) < 0 || umask_enter(call) < 0)
        return outcome_error(errno);
    struct outcome outcome = outcome_of(bind(socket, (struct sockaddr *)&address, sizeof address));
    umask_leave(call);
    return outcome;
}

int open_unmasked_parent(const struct server *server, const struct lookup *lookup)
{
    struct statx masked, unmasked;
    FOR_EACH (tree, &server->unmasked_trees) {
        if (!path_is_within(lookup->path, tree->path))
            continue;
        SCOPED_FD parent =
            open_parent_within(tree->fd, lookup->path + (tree->path[1] ? strlen(tree->path) : 0));
        if (parent >= 0 && examine(parent, "", &unmasked) == 0 &&
            examine(lookup->parent, "", &masked) == 0 && is_same_inode(&masked, &unmasked))
            return take_fd(&parent);
    }
    errno = EROFS;
    return -1;
}

/*
 * The kernel refuses to remove a mount point only in the caller's own mount namespace, and the
 * broker is in another. But what lies inside a nested protected directory is on a read-only mount.
 */
static struct outcome perform_unlink(struct call *call)
{
    const char *name = last_name(&call->target);
    int result = unlinkat(call->target.parent, name, (int)call->flags);
    if (result == 0 || errno != EROFS)
        return outcome_of(result);
    SCOPED_FD parent = open_unmasked_parent(call->task.server, &call->target);
    return outcome_of(parent < 0 ? -1 : unlinkat(parent, name, (int)call->flags));
}

/* In a directory that is shared with neighbours, one may have taken the new name meanwhile. */
static struct outcome perform_rename(struct call *call)
{
    bool must_be_new = !call->target.exists && private_is_entry(&call->target);
    unsigned flags = call->flags | (must_be_new ? RENAME_NOREPLACE : 0);
    long result = syscall(SYS_renameat2, call->source.parent, last_name(&call->source),
                          call->target.parent, last_name(&call->target), flags);
    return result < 0 && errno == EEXIST && flags != call->flags ? retry : outcome_of((int)result);
}

static struct outcome perform_link(struct call *call)
{
    char name[32];
    struct lookup *source = &call->source;
    int parent = call->target.parent;
    int file = source->parent >= 0 ? source->parent : source->file;
    /* Naming a directory as "." would take the right to search it. */
    bool has_name = source->parent >= 0 && strcmp(source->leaf, ".") != 0;
    if (has_name && !source->read_glob)
        return outcome_of(
            linkat(source->parent, source->leaf, parent, last_name(&call->target), 0));
    SCOPED_FD held = has_name ? take_hold(source) : -1;
    if (has_name && held < 0)
        return errno == ENOENT ? retry : outcome_error(errno);
    (void)snprintf(name, sizeof name, "self/fd/%d", has_name ? held : file);
    return outcome_of(
        linkat(call->task.server->proc, name, parent, last_name(&call->target), AT_SYMLINK_FOLLOW));
}

/* On overlayfs, a file that is moved or linked is first copied up, and gets a new birth time. */
static struct outcome perform_move(struct call *call)
{
    const struct lookup *source = &call->source;
    bool makes_match = call->target.read_glob && !source->read_glob && source->parent >= 0;
    SCOPED_FD held = makes_match ? take_hold(source) : -1;
    struct outcome outcome = call->kind == CALL_RENAME ? perform_rename(call) : perform_link(call);
    if (held >= 0)
        matches_note_file(call, held);
    /* With the slash that last_name adds, a later check would follow a symlink. */
    *strchrnul(call->source.leaf, '/') = '\0';
    *strchrnul(call->target.leaf, '/') = '\0';
    return outcome;
}

struct outcome perform(struct call *call)
{
    static struct outcome (*const performers[])(struct call *) = {
        [CALL_OPEN] = perform_open,       [CALL_TRUNCATE] = perform_truncate,
        [CALL_MKDIR] = perform_make,      [CALL_MKNOD] = perform_make,
        [CALL_SYMLINK] = perform_symlink, [CALL_BIND] = perform_bind,
        [CALL_UNLINK] = perform_unlink,   [CALL_RENAME] = perform_move,
        [CALL_LINK] = perform_move,
    };
    return performers[call->kind](call);
}
