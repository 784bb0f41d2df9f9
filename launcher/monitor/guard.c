#include "launcher/monitor/guard.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/monitor/changes.h"
#include "launcher/monitor/deletion.h"
#include "launcher/monitor/survey.h"
#include "launcher/sandbox/sandbox.h"

enum {
    /* Watches and a survey take time, which a command that is over at once need not pay. */
    FIRST_ROUND_MS = 10,
    /* A placeholder would get in the way of a host that is about to write the file anew. */
    VACANCY_MS = 150,
    /* Between rounds while something cannot be watched. */
    BLIND_MS = 100,
    /* Between looks at a directory with a vacant name, to see whether the host is emptying it. */
    DELETION_LOOK_MS = 30,
    /* A removal that has not advanced for so long is over. */
    DELETION_PAUSE_MS = 1000,
    LOOKS_AT_A_LINK = 4,
};

struct rounds {
    const struct guard *guard;
    struct mount_tree tree;
    struct changes changes;
    int64_t *vacant_since; /* for each step */
    int64_t next;          /* 0: not until something changes */
    int deletion_watch;
    int64_t last_deletion;
    char deletion_path[PATH_MAX]; /* what the watch was last extended to in this round */
    bool has_vacancy;             /* in this round */
    int_array suspended;          /* writable mounts that are read-only during a removal */
};

bool guard_is_needed(const struct plan *plan)
{
    FOR_EACH (step, &plan->mounts)
        if ((step->flags & MOUNT_MONITORED))
            return true;
    return false;
}

static void come_back_by(struct rounds *rounds, int64_t time)
{
    if (!rounds->next || time < rounds->next)
        rounds->next = time;
}

/* A link is looked at again, in case the host is just putting the old one back. */
static int mend_step(const struct rounds *rounds, const struct mount_op *step, struct error *error)
{
    const struct guard *guard = rounds->guard;
    struct finding finding;
    for (int look = 0; look < LOOKS_AT_A_LINK; look++) {
        if (survey(&rounds->tree, step, &finding) < 0)
            return fail_errno(error, "cannot check the mask on %s", step->path);
        if (finding.state != MASK_LOST)
            return 0;
        if (mask_apply(&rounds->tree, &finding.mend) == 0) {
            int index = (int)(step - guard->plan->mounts.items);
            (void)message_send(guard->channel, MESSAGE_REMASKED, index);
            return 0;
        }
        if (errno == ENOENT) /* replaced once more, which brings another round */
            return 0;
        if (errno != ELOOP)
            return fail_errno(error, "cannot put the mask back on %s", finding.path);
    }
    return fail(error, "cannot put the mask back on %s, which is a new link", finding.path);
}

static bool has_mask(const struct mount_op *step)
{
    return (step->flags & MOUNT_MONITORED) && step->placeholder != PLACEHOLDER_WATCH;
}

static int mend_all(const struct rounds *rounds, struct error *error)
{
    FOR_EACH (step, &rounds->guard->plan->mounts)
        if (has_mask(step) && mend_step(rounds, step, error) < 0)
            return -1;
    return 0;
}

static int suspend_writes(const struct rounds *rounds, struct error *error)
{
    int newest = rounds->suspended.items[rounds->suspended.count - 1];
    if (mount_restrict(newest, MOUNT_ATTR_RDONLY) < 0)
        return fail_errno(error, "cannot make a writable directory read-only");
    return 0;
}

static int resume_writes(const struct rounds *rounds, struct error *error)
{
    FOR_EACH (mount, &rounds->suspended)
        if (mount_make_writable(*mount) < 0 && errno != EINVAL &&
            errno != ENOENT) /* gone with its source */
            return fail_errno(error, "cannot make a directory writable again");
    return 0;
}

static int enter_sandbox(const struct guard *guard, struct error *error)
{
    int user = guard->fds[MONITOR_FD_USER_NAMESPACE];
    if ((user >= 0 && setns(user, CLONE_NEWUSER) < 0) ||
        setns(guard->fds[MONITOR_FD_MOUNT_NAMESPACE], CLONE_NEWNS) < 0)
        return fail_errno(error, "cannot join the sandbox to put a mask back");
    return 0;
}

/* In a child, as there is no way back out of the namespaces. */
static int in_sandbox(const struct rounds *rounds,
                      int (*act)(const struct rounds *rounds, struct error *error),
                      struct error *error)
{
    struct error *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = shared == MAP_FAILED ? -1 : fork();
    if (child < 0)
        return fail_errno(error, "cannot start a process to put a mask back");
    if (child == 0)
        _exit(enter_sandbox(rounds->guard, shared) < 0 || act(rounds, shared) < 0);
    int status = process_wait(child);
    if (status != 0)
        fail(error, "%s", shared->text[0] ? shared->text : "cannot put a mask back");
    munmap(shared, sizeof *shared);
    return status == 0 ? 0 : -1;
}

/* The top of the writable mount that `path` is in, or -1. */
static int open_writable_mount(const struct rounds *rounds, const char *path)
{
    const struct mount_op *innermost = NULL;
    FOR_EACH (step, &rounds->guard->plan->mounts)
        if (op_is_mount(step) && step->kind != MOUNT_PIN && path_is_within(path, step->path) &&
            strcmp(path, step->path) != 0)
            innermost = step;
    if (!innermost || innermost->kind != MOUNT_BIND || innermost->flags & MOUNT_READ_ONLY)
        return -1;
    return open_within(rounds->tree.root, innermost->path);
}

static bool is_suspended(const struct rounds *rounds, const char *path)
{
    SCOPED_FD mount = rounds->suspended.count ? open_writable_mount(rounds, path) : -1;
    FOR_EACH (suspended, &rounds->suspended)
        if (mount >= 0 && mount_is_at(*suspended, mount, "") == 1)
            return true;
    return false;
}

/* mount_setattr refuses with EBUSY while a file there is open for writing. */
static bool try_suspending(struct rounds *rounds, const char *path)
{
    struct error ignored;
    int mount = open_writable_mount(rounds, path);
    if (mount < 0)
        return false;
    ARRAY_PUSH(&rounds->suspended, mount);
    if (in_sandbox(rounds, suspend_writes, &ignored) == 0)
        return true;
    rounds->suspended.count--;
    close_fd(&mount);
    return false;
}

static void watch_for_deletion(struct rounds *rounds, const char *path)
{
    char directory[PATH_MAX];
    (void)snprintf(directory, sizeof directory, "%.*s", (int)path_parent_length(path), path);
    if (strcmp(directory, rounds->deletion_path) != 0)
        deletion_watch(&rounds->deletion_watch, directory);
    memcpy(rounds->deletion_path, directory, strlen(directory) + 1);
}

/*
 * 1 if a vacant name is to get no placeholder yet. One would make the rmdir of a host that is
 * removing the directory fail, so meanwhile a read-only mount keeps the command from the name.
 */
static int leave_vacant(struct rounds *rounds, const struct mount_op *step, const char *path,
                        int64_t since, struct error *error)
{
    if (is_suspended(rounds, path))
        return now_ms() < rounds->last_deletion + DELETION_PAUSE_MS;
    if (now_ms() < since + VACANCY_MS)
        return 1;
    if (rounds->last_deletion < since + VACANCY_MS / 2)
        return 0;
    if (try_suspending(rounds, path))
        return 1;
    if (step->kind != MOUNT_RESERVE) /* git switch removes files too, but never a placeholder */
        return 0;
    return fail(error, "the directory %.*s is being removed", (int)path_parent_length(path), path);
}

/* 1 if the mask has to be put back now, or looked at with the right to search a closed directory.
 */
static int inspect(struct rounds *rounds, const struct mount_op *step, struct error *error)
{
    int64_t *since = &rounds->vacant_since[step - rounds->guard->plan->mounts.items];
    struct finding finding;
    if (survey(&rounds->tree, step, &finding) < 0)
        return fail_errno(error, "cannot check the mask on %s", step->path);
    if (finding.state == MASK_DORMANT)
        finding.state = is_suspended(rounds, finding.path) ? MASK_VACANT : MASK_INTACT;
    if (finding.state != MASK_VACANT)
        *since = 0;
    else if (!*since)
        *since = now_ms();

    if (finding.state == MASK_INTACT)
        return 0;
    int stays_vacant = 0;
    if (finding.state == MASK_VACANT)
        stays_vacant = leave_vacant(rounds, step, finding.path, *since, error);
    if (stays_vacant < 0)
        return -1;
    if (stays_vacant) {
        rounds->has_vacancy = true;
        watch_for_deletion(rounds, finding.path);
        come_back_by(rounds, now_ms() + DELETION_LOOK_MS);
        return 0;
    }
    *since = 0;
    come_back_by(rounds, now_ms() + BLIND_MS); /* until the mask is seen to be intact */
    if (finding.placeholder != PLACEHOLDER_NONE &&
        holds_add(rounds->guard->holds, finding.path, finding.placeholder, error) < 0)
        return errno == ENOENT ? 0 : -1; /* the host is removing the directory too */
    return 1;
}

/* Its mount moves with it, to where no rule leads and so no mask would be put back. */
static int check_writable_directories(const struct guard *guard, struct error *error)
{
    FOR_EACH (directory, &guard->holds->directories) {
        const struct access_rule *zone = plan_rule(guard->plan, directory->path);
        struct stat held, named;
        if (zone->access != ACCESS_WRITABLE || strcmp(zone->path, directory->path) != 0)
            continue;
        bool is_there = lstat(directory->path, &named) == 0;
        if (!is_there && errno == EACCES)
            continue;
        if (fstat(directory->fd, &held) < 0) /* second, so that a removal is not taken for a move */
            return fail_errno(error, "cannot check the writable directory %s", directory->path);
        if (held.st_nlink && !(is_there && is_same_file(&named, &held)))
            return fail(error, "the writable directory %s was moved", directory->path);
    }
    return 0;
}

/* The host may have made the git directory anew, so it is looked up again. */
static int check_watched(const struct guard *guard, struct error *error)
{
    FOR_EACH (step, &guard->plan->mounts)
        if (step->placeholder == PLACEHOLDER_WATCH &&
            holds_add(guard->holds, step->path, step->placeholder, error) < 0 && errno != ENOENT &&
            errno != EACCES)
            return -1;
    return holds_check_watched(guard->holds, error);
}

static void forget_deletion(struct rounds *rounds)
{
    FOR_EACH (mount, &rounds->suspended)
        close_fd(mount);
    ARRAY_FREE(&rounds->suspended);
    close_inotify(&rounds->deletion_watch);
}

/* Follows a round that found every mask in its place. */
static int settle(struct rounds *rounds, struct error *error)
{
    if (rounds->suspended.count && in_sandbox(rounds, resume_writes, error) < 0)
        return -1;
    forget_deletion(rounds);
    return 0;
}

static int renew_leases(struct rounds *rounds, struct error *error)
{
    int count = holds_renew(rounds->guard->holds, error);
    if (count > 0)
        come_back_by(rounds, now_ms() + LEASE_RENEWAL_MS);
    return count < 0 ? -1 : 0;
}

/* The watches come first, so that what changes during the round brings another. */
static int make_round(struct rounds *rounds, struct error *error)
{
    const struct plan *plan = rounds->guard->plan;
    bool needs_mending = false;
    if (!rounds->vacant_since) {
        rounds->vacant_since = allocate(plan->mounts.count * sizeof *rounds->vacant_since);
        rounds->tree.pinned_directory = mask_pinned_directory(plan);
        if (mask_find_pins(&rounds->tree) < 0)
            return fail_errno(error, "cannot check the pinned directories");
    }
    rounds->next = changes_watch(&rounds->changes, plan) ? 0 : now_ms() + BLIND_MS;
    if (check_watched(rounds->guard, error) < 0 ||
        check_writable_directories(rounds->guard, error) < 0)
        return -1;
    if (deletion_has_advanced(rounds->deletion_watch))
        rounds->last_deletion = now_ms();
    rounds->deletion_path[0] = '\0';
    rounds->has_vacancy = false;
    FOR_EACH (step, &plan->mounts) {
        int verdict = has_mask(step) ? inspect(rounds, step, error) : 0;
        if (verdict < 0)
            return -1;
        needs_mending |= verdict;
    }
    if (!rounds->has_vacancy && renew_leases(rounds, error) < 0)
        return -1;
    if (needs_mending)
        return in_sandbox(rounds, mend_all, error);
    return rounds->has_vacancy ? 0 : settle(rounds, error);
}

static int keep_watch(struct rounds *rounds, struct error *error)
{
    enum { INIT, NEWS, MOUNTS, NAMES };
    int news = rounds->guard->init_channel;
    const int *fds = rounds->guard->fds;
    for (;;) {
        /* The mount table tells of a replacement that inotify misses, as on a network share. */
        struct pollfd watched[] = {[INIT] = {fds[MONITOR_FD_INIT], POLLIN, 0},
                                   [NEWS] = {news, POLLIN, 0},
                                   [MOUNTS] = {fds[MONITOR_FD_MOUNTINFO], POLLPRI, 0},
                                   [NAMES] = {rounds->changes.fd, POLLIN, 0}};
        if (poll(watched, COUNT_OF(watched), ms_until(rounds->next)) < 0 && errno != EINTR)
            return fail_errno(error, "cannot watch the masks");
        if (watched[INIT].revents ||
            (watched[NEWS].revents && message_await(news, MESSAGE_ENDED) == 0))
            return 0;
        if (watched[NEWS].revents) /* init was killed, and the others may still run */
            news = -1;
        bool is_due = (watched[NAMES].revents && changes_matter(&rounds->changes)) ||
                      watched[MOUNTS].revents || ms_until(rounds->next) == 0;
        if (is_due && make_round(rounds, error) < 0)
            return -1;
    }
}

int guard_run(const struct guard *guard, struct error *error)
{
    struct rounds rounds = {
        .guard = guard,
        .tree = {.host = -1,
                 .root = guard->fds[MONITOR_FD_ROOT],
                 .staging = guard->fds[MONITOR_FD_STAGING],
                 .pins = -1,
                 .parent = -1,
                 .self = -1},
        .changes.fd = -1,
        .deletion_watch = -1,
        .next = now_ms() + FIRST_ROUND_MS,
    };
    int result = keep_watch(&rounds, error);
    if (result == 0)
        result = check_watched(guard, error);
    close_inotify(&rounds.changes.fd);
    forget_deletion(&rounds);
    free(rounds.vacant_since);
    return result;
}
