#include "launcher/supervise/guard.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "base/process.h"
#include "launcher/sandbox/mask.h"
#include "launcher/supervise/changes.h"
#include "launcher/supervise/survey.h"

enum {
    /* Watches and a survey take time, which a command that is over at once need not pay. */
    FIRST_ROUND_MS = 10,
    /* A placeholder would get in the way of a host that is about to write the file anew. */
    VACANCY_MS = 150,
    /* Between rounds while something cannot be watched. */
    BLIND_MS = 100,
    LOOKS_AT_A_LINK = 4,
};

struct rounds {
    const struct guard *guard;
    struct tree tree;
    struct changes changes;
    int64_t *vacant_since; /* for each step */
    int64_t next;          /* 0: not until something changes */
};

bool guard_is_needed(const struct plan *plan)
{
    FOR_EACH (step, &plan->steps)
        if (survey_covers(step))
            return true;
    return false;
}

static void come_back_by(struct rounds *rounds, int64_t time)
{
    if (!rounds->next || time < rounds->next)
        rounds->next = time;
}

/* A link is looked at again, in case the host is just putting the old one back. */
static int mend_step(const struct rounds *rounds, const struct step *step, struct error *error)
{
    const struct guard *guard = rounds->guard;
    struct finding finding;
    for (int look = 0; look < LOOKS_AT_A_LINK; look++) {
        if (survey(&rounds->tree, step, &finding) < 0)
            return fail_errno(error, "cannot check the mask on %s", step->path);
        if (finding.state != MASK_LOST)
            return 0;
        if (mask_apply(&rounds->tree, &finding.mend) == 0) {
            int index = (int)(step - guard->plan->steps.items);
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

static int mend_all(const struct rounds *rounds, struct error *error)
{
    const struct guard *guard = rounds->guard;
    int user = guard->fds[KEEPER_USER_NAMESPACE];
    if ((user >= 0 && setns(user, CLONE_NEWUSER) < 0) ||
        setns(guard->fds[KEEPER_MOUNT_NAMESPACE], CLONE_NEWNS) < 0)
        return fail_errno(error, "cannot join the sandbox to put a mask back");
    FOR_EACH (step, &guard->plan->steps)
        if (survey_covers(step) && mend_step(rounds, step, error) < 0)
            return -1;
    return 0;
}

/* In a child, as there is no way back out of the namespaces. */
static int mend(const struct rounds *rounds, struct error *error)
{
    struct error *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = shared == MAP_FAILED ? -1 : fork();
    if (child < 0)
        return fail_errno(error, "cannot start a process to put a mask back");
    if (child == 0)
        _exit(mend_all(rounds, shared) < 0);
    int status = process_wait(child);
    if (status != 0)
        fail(error, "%s", shared->text[0] ? shared->text : "cannot put a mask back");
    munmap(shared, sizeof *shared);
    return status == 0 ? 0 : -1;
}

/* 1 if the mask has to be put back now, or looked at with the right to search a closed folder. */
static int inspect(struct rounds *rounds, const struct step *step, struct error *error)
{
    int64_t *since = &rounds->vacant_since[step - rounds->guard->plan->steps.items];
    struct finding finding;
    if (survey(&rounds->tree, step, &finding) < 0)
        return fail_errno(error, "cannot check the mask on %s", step->path);
    if (finding.state != MASK_VACANT)
        *since = 0;
    else if (!*since)
        *since = now_ms();

    if (finding.state == MASK_INTACT)
        return 0;
    if (finding.state == MASK_VACANT && now_ms() < *since + VACANCY_MS) {
        come_back_by(rounds, *since + VACANCY_MS);
        return 0;
    }
    *since = 0;
    come_back_by(rounds, now_ms() + BLIND_MS); /* until the mask is seen to be intact */
    if (finding.placeholder != PLACEHOLDER_NONE &&
        holds_add(rounds->guard->holds, finding.path, finding.placeholder, error) < 0)
        return errno == ENOENT ? 0 : -1; /* the host is removing the folder too */
    return 1;
}

/* Its mount moves with it, to where no rule leads and so no mask would be put back. */
static int check_writable_folders(const struct guard *guard, struct error *error)
{
    FOR_EACH (folder, &guard->holds->folders) {
        const struct zone *zone = plan_zone(guard->plan, folder->path);
        struct stat held, named;
        if (zone->access != ACCESS_WRITABLE || strcmp(zone->path, folder->path) != 0)
            continue;
        bool is_there = lstat(folder->path, &named) == 0;
        if (!is_there && errno == EACCES)
            continue;
        if (fstat(folder->fd, &held) < 0) /* second, so that a removal is not taken for a move */
            return fail_errno(error, "cannot check the writable folder %s", folder->path);
        if (held.st_nlink && !(is_there && is_same_file(&named, &held)))
            return fail(error, "the writable folder %s was moved", folder->path);
    }
    return 0;
}

/* The watches come first, so that what changes during the round brings another. */
static int make_round(struct rounds *rounds, struct error *error)
{
    const struct plan *plan = rounds->guard->plan;
    bool needs_mending = false;
    if (!rounds->vacant_since) {
        rounds->vacant_since = allocate(plan->steps.count * sizeof *rounds->vacant_since);
        rounds->tree.pinned_folder = mask_pinned_folder(plan);
        if (mask_find_pins(&rounds->tree) < 0)
            return fail_errno(error, "cannot check the pinned folders");
    }
    rounds->next = changes_watch(&rounds->changes, plan) ? 0 : now_ms() + BLIND_MS;
    if (check_writable_folders(rounds->guard, error) < 0)
        return -1;
    FOR_EACH (step, &plan->steps) {
        int verdict = survey_covers(step) ? inspect(rounds, step, error) : 0;
        if (verdict < 0)
            return -1;
        needs_mending |= verdict;
    }
    return needs_mending ? mend(rounds, error) : 0;
}

static int keep_watch(struct rounds *rounds, struct error *error)
{
    enum { INIT, NEWS, MOUNTS, NAMES };
    int news = rounds->guard->init_channel;
    const int *fds = rounds->guard->fds;
    for (;;) {
        /* The mount table tells of a replacement that inotify misses, as on a network share. */
        struct pollfd watched[] = {[INIT] = {fds[KEEPER_INIT], POLLIN, 0},
                                   [NEWS] = {news, POLLIN, 0},
                                   [MOUNTS] = {fds[KEEPER_MOUNTINFO], POLLPRI, 0},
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
                 .root = guard->fds[KEEPER_ROOT],
                 .store = guard->fds[KEEPER_STORE],
                 .pins = -1,
                 .parent = -1,
                 .self = -1},
        .changes.fd = -1,
        .next = now_ms() + FIRST_ROUND_MS,
    };
    int result = keep_watch(&rounds, error);
    changes_close(&rounds.changes);
    free(rounds.vacant_since);
    return result;
}
