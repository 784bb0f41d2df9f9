/*
 * The broker never sees a write(2), so it cannot judge a config or a hook as it is written. The
 * command writes a draft instead: a memfd that it takes for the file. The real file stays the
 * broker's, which copies the text into it if that is harmless.
 *
 * Git and libgit2 write config.lock and rename it, and there the rename is judged. Tools such as cp
 * and tar write the file itself. That draft is judged when its last descriptor is closed, which
 * releases a flock(2) lock that the broker has put on it. close(2) does not wait for that, so
 * the broker also holds a lease (fcntl(2)) on the real file, which makes the next reader wait.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/broker/git/internal.h"

struct git_draft {
    LIST_ENTRY(git_draft) link;
    int memory;          /* the broker's own open file of the memfd */
    int file, directory; /* the real file, and its parent */
    struct statx status; /* of the real file */
    bool is_lock, has_created, is_done;
    char *path;
};

static void free_draft(struct git_draft *draft)
{
    close_fd(&draft->memory);
    close_fd(&draft->file);
    close_fd(&draft->directory);
    free(draft->path);
    free(draft);
}

static int copy_times(int fd, const struct statx *status)
{
    struct timespec times[] = {{status->stx_atime.tv_sec, status->stx_atime.tv_nsec},
                               {status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec}};
    return futimens(fd, times) < 0 && errno != EPERM ? -1 : 0;
}

int copy_mode_and_times(int fd, const struct statx *status)
{
    /* FAT has no modes. */
    if (fchmod(fd, status->stx_mode & 0777) < 0 && errno != EPERM)
        return -1;
    return copy_times(fd, status);
}

static int read_draft(const struct git_draft *draft, struct text *content)
{
    text_add(content, "");
    return lseek(draft->memory, 0, SEEK_SET) < 0 ? -1
                                                 : read_all(draft->memory, content, GIT_MAX_TEXT);
}

static bool is_at(const struct git_draft *draft, int directory, const char *name)
{
    struct statx status;
    return examine(directory, name, &status) == 0 && is_same_inode(&status, &draft->status);
}

static void remove_real_file(const struct git_draft *draft)
{
    const char *name = path_last_name(draft->path);
    if (draft->has_created && is_at(draft, draft->directory, name))
        (void)unlinkat(draft->directory, name, 0); /* It is empty, and so harmless if it stays. */
}

/* The draft starts as the file would be after this open. */
static int fill_memory(struct git_draft *draft, int flags)
{
    struct text content = {0};
    draft->memory = memfd_create("draft", MFD_CLOEXEC);
    if (draft->memory < 0 || examine(draft->file, "", &draft->status) < 0)
        return -1;
    int result = flags & O_TRUNC ? 0 : read_all(draft->file, &content, GIT_MAX_TEXT);
    if (result == 0)
        result = write_all(draft->memory, content.bytes, content.length);
    text_free(&content);
    return result;
}

/* Returns the command's descriptor. */
static int hand_out(const struct server *server, struct git_draft *draft, int flags)
{
    if (draft->directory < 0 || fill_memory(draft, flags) < 0)
        return -1;
    SCOPED_FD fd = reopen(server, draft->memory, flags & (O_ACCMODE | O_APPEND | O_NONBLOCK));
    if (fd < 0 || fchmod(fd, draft->status.stx_mode & 0777) < 0 ||
        (!draft->is_lock && flock(fd, LOCK_EX) < 0))
        return -1;
    return take_fd(&fd);
}

static struct git_draft *find_open_draft(struct server *server, const struct statx *status)
{
    struct git_draft *draft;
    LIST_FOREACH (draft, &server->git->drafts, link)
        if (!draft->is_lock && !draft->is_done && is_same_inode(&draft->status, status))
            break;
    return draft;
}

int read_despite_draft(struct server *server, int directory, const char *path, struct text *text)
{
    struct statx status;
    if (!server->git->open_drafts || examine(directory, path, &status) < 0)
        return git_read(directory, path, O_NOFOLLOW, text);
    pthread_mutex_lock(&server->git->lock);
    struct git_draft *draft = find_open_draft(server, &status);
    text_add(text, "");
    int result = !draft                                ? git_read(directory, path, O_NOFOLLOW, text)
                 : lseek(draft->file, 0, SEEK_SET) < 0 ? -1
                                                       : read_all(draft->file, text, GIT_MAX_TEXT);
    pthread_mutex_unlock(&server->git->lock);
    return result;
}

/* A mask moves with its directory, to where no rule holds: `git worktree move` then writes .git. */
static struct outcome shed_mask(struct call *call)
{
    const struct lookup *target = &call->target;
    struct text content = {0};
    bool is_done = !call->is_exclusive ||
                   (git_read(target->parent, target->leaf, O_NOFOLLOW, &content) == 0 &&
                    replace_by_copy(target->parent, target->leaf, &target->status, &content));
    struct outcome outcome = is_done ? (struct outcome){.kind = OUTCOME_RETRY} : outcome_of(-1);
    call->is_exclusive = true;
    text_free(&content);
    return outcome;
}

static struct outcome open_real_file(struct call *call)
{
    struct server *server = call->task.server;
    const struct lookup *target = &call->target;
    if (!target->exists)
        return create_file(call, O_RDWR | O_CREAT | O_EXCL);
    if (target->status.stx_attributes & STATX_ATTR_MOUNT_ROOT && target->rule->is_directory &&
        strcmp(name_of(target->path).folded, ".git") == 0)
        return shed_mask(call);
    struct git_draft *draft;
    pthread_mutex_lock(&server->git->lock);
    LIST_FOREACH (draft, &server->git->drafts, link)
        if (is_same_inode(&draft->status, &target->status))
            (void)fcntl(draft->file, F_SETLEASE, F_UNLCK);
    pthread_mutex_unlock(&server->git->lock);
    return outcome_fd(
        openat(target->parent, target->leaf, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

struct outcome draft_open(struct call *call, bool is_lock)
{
    struct server *server = call->task.server;
    const struct lookup *target = &call->target;
    struct outcome outcome = open_real_file(call);
    if (outcome.kind != OUTCOME_RETURN_FD)
        return outcome;
    struct git_draft *draft = allocate(sizeof *draft);
    *draft = (struct git_draft){.memory = -1,
                                .file = outcome.fd,
                                .directory = fcntl(target->parent, F_DUPFD_CLOEXEC, 0),
                                .is_lock = is_lock,
                                .has_created = !target->exists,
                                .path = allocate(strlen(target->path) + 1)};
    memcpy(draft->path, target->path, strlen(target->path));
    outcome = outcome_fd(hand_out(server, draft, (int)call->flags));
    if (outcome.error) {
        remove_real_file(draft);
        free_draft(draft);
        return outcome;
    }
    pthread_mutex_lock(&server->git->lock);
    if (!is_lock) /* Not every file system has leases. */
        (void)fcntl(draft->file, F_SETLEASE, F_WRLCK);
    LIST_INSERT_HEAD(&server->git->drafts, draft, link);
    server->git->open_drafts += !is_lock;
    pthread_mutex_unlock(&server->git->lock);
    outcome.draft = is_lock ? NULL : draft;
    return outcome;
}

/* ---- Lock files. The caller of the static functions holds the guard's lock. ---- */

static struct git_draft *find_lock(struct server *server, const struct lookup *lock)
{
    struct git_draft *draft;
    LIST_FOREACH (draft, &server->git->drafts, link)
        if (draft->is_lock && lock->exists && is_same_inode(&draft->status, &lock->status))
            return draft;
    return NULL;
}

/* A reader sees a part of the new text at worst, and never a mixture with the old. */
static int store(const struct git_draft *draft, const struct text *content)
{
    if (ftruncate(draft->file, 0) < 0 || lseek(draft->file, 0, SEEK_SET) < 0)
        return -1;
    return write_all(draft->file, content->bytes, content->length);
}

static struct outcome commit(struct call *call, struct git_draft *draft, const struct file *config)
{
    struct cause cause;
    struct text content = {0};
    struct outcome outcome = outcome_of(read_draft(draft, &content));
    if (!outcome.error && !judge(call->task.server, config, &content, false, &cause))
        outcome = git_refuse(call, &call->target, &cause);
    if (!outcome.error)
        outcome = store(draft, &content) < 0 ? outcome_error(errno) : perform(call);
    text_free(&content);
    return outcome;
}

static void forget(struct git_draft *draft)
{
    LIST_REMOVE(draft, link);
    free_draft(draft);
}

static const struct cause foreign_lock = {"it is the lock file of a git outside the sandbox"};

struct outcome draft_commit(struct call *call, const struct file *config)
{
    struct server *server = call->task.server;
    pthread_mutex_lock(&server->git->lock);
    struct git_draft *draft = find_lock(server, &call->source);
    struct outcome outcome =
        draft ? commit(call, draft, config) : git_refuse(call, &call->source, &foreign_lock);
    if (draft && !outcome.error)
        forget(draft);
    pthread_mutex_unlock(&server->git->lock);
    return outcome;
}

/* Any other lock is the host's, unless a crash before the launch has left it. */
struct outcome draft_discard(struct call *call)
{
    struct server *server = call->task.server;
    pthread_mutex_lock(&server->git->lock);
    struct git_draft *draft = find_lock(server, &call->target);
    bool is_stale = call->target.exists &&
                    call->target.status.stx_ctime.tv_sec < server->audit->start.tv_sec - 1;
    struct outcome outcome =
        draft || is_stale ? perform(call) : git_refuse(call, &call->target, &foreign_lock);
    if (draft && !outcome.error)
        forget(draft);
    pthread_mutex_unlock(&server->git->lock);
    return outcome;
}

/* ---- Files that are written in place ---- */

static int store_with_attributes(const struct git_draft *draft, const struct text *content)
{
    struct statx written;
    if (store(draft, content) < 0 || examine(draft->memory, "", &written) < 0)
        return -1;
    /* A chmod by name goes to the real file, perhaps right now, and must not be undone. */
    return written.stx_mode == draft->status.stx_mode ? copy_times(draft->file, &written)
                                                      : copy_mode_and_times(draft->file, &written);
}

/* The writer hears of no refusal, so a new config keeps what is harmless, and stays usable. */
static bool accept_content(struct server *server, const struct git_draft *draft,
                           const struct file *file, struct text *content)
{
    struct cause cause;
    struct text kept = {0};
    if (judge(server, file, content, false, &cause))
        return true;
    if (file->role == ROLE_CONFIG && draft->has_created)
        keep_harmless_settings(server, content, &kept);
    text_free(content);
    *content = kept;
    if (!kept.length || !judge(server, file, content, false, &(struct cause){0})) {
        warn_of_refusal(server, file->path, &cause);
        return false;
    }
    broker_warn(server, "wrote only the harmless settings to %.1024s: %s; see unprotect",
                file->path, cause.text);
    return true;
}

/* The directory may have been moved since the open, and the file's role is that of today. */
static bool locate(struct server *server, const struct git_draft *draft, char path[LONG_PATH],
                   struct file *file)
{
    struct git_ancestors *ancestors = NULL;
    if (name_reachable(server, draft->directory, path) < 0)
        return false;
    size_t length = path[1] ? strlen(path) : 0;
    (void)snprintf(path + length, LONG_PATH - length, "/%s", path_last_name(draft->path));
    *file = (struct file){draft->directory, .path = path};
    find_role(server, &ancestors, file);
    git_forget_ancestors(&ancestors);
    return true;
}

/* The caller holds server->names alone, and the guard's lock. */
static void publish(struct server *server, struct git_draft *draft)
{
    char path[LONG_PATH];
    struct file file;
    struct text content = {0};
    bool sees = start_seeing_past_modes();
    if (read_draft(draft, &content) < 0 || !locate(server, draft, path, &file)) {
        if (errno != ENOENT)
            broker_warn(server, "cannot check %.1024s: %s", draft->path, strerror(errno));
        remove_real_file(draft);
    } else if (!accept_content(server, draft, &file, &content)) {
        remove_real_file(draft);
    } else if (store_with_attributes(draft, &content) < 0) {
        broker_warn(server, "cannot write %.1024s: %s", path, strerror(errno));
    } else if (file.role == ROLE_POINTER || file.role == ROLE_CONFIG) {
        track_change(server, &(struct change){.to = path});
    }
    stop_seeing_past_modes(sees);
    text_free(&content);
    close_fd(&draft->file); /* That ends the lease, and lets a hook be executed. */
    draft->is_done = true;
    server->git->open_drafts--;
    server->writes++;
}

static bool is_closed(const struct git_draft *draft)
{
    return !draft->is_lock && !draft->is_done && flock(draft->memory, LOCK_EX | LOCK_NB) == 0;
}

/* A reader does not wait for a draft that is still open, since the writer may be waiting for it. */
static bool has_closed_draft(struct server *server)
{
    struct git_draft *draft;
    bool has_any = false;
    pthread_mutex_lock(&server->git->lock);
    LIST_FOREACH (draft, &server->git->drafts, link) {
        bool has_reader = !draft->is_lock && fcntl(draft->file, F_GETLEASE) != F_WRLCK;
        if (is_closed(draft))
            has_any = true;
        else if (has_reader)
            (void)fcntl(draft->file, F_SETLEASE, F_UNLCK);
    }
    pthread_mutex_unlock(&server->git->lock);
    return has_any;
}

void drafts_publish(struct server *server)
{
    struct git_draft *draft;
    if (!server->git->open_drafts || !has_closed_draft(server))
        return;
    pthread_rwlock_wrlock(&server->names);
    pthread_mutex_lock(&server->git->lock);
    LIST_FOREACH (draft, &server->git->drafts, link)
        if (is_closed(draft))
            publish(server, draft);
    pthread_mutex_unlock(&server->git->lock);
    server->exclusive_calls++;
    pthread_rwlock_unlock(&server->names);
}

void draft_await_close(struct server *server, struct git_draft *draft)
{
    (void)flock(draft->memory, LOCK_EX); /* If that fails, the draft is judged as it is now. */
    pthread_rwlock_wrlock(&server->names);
    pthread_mutex_lock(&server->git->lock);
    if (!draft->is_done)
        publish(server, draft);
    forget(draft);
    pthread_mutex_unlock(&server->git->lock);
    server->exclusive_calls++;
    pthread_rwlock_unlock(&server->names);
}

/* A lock that a killed git has left would block the host's git, and pass for the host's own. */
void drafts_finish(struct server *server)
{
    struct git_draft *draft;
    pthread_mutex_lock(&server->git->lock);
    LIST_FOREACH (draft, &server->git->drafts, link) {
        if (draft->is_lock)
            remove_real_file(draft);
        else if (!draft->is_done)
            publish(server, draft);
    }
    pthread_mutex_unlock(&server->git->lock);
}
