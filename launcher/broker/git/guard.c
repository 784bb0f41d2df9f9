/* Performs or refuses one call that the rules allow, by what its paths are to git. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/broker/git/internal.h"

/* One call, and what its two paths are to git. */
struct step {
    struct call *call;
    struct server *server;
    struct file source, target;
    struct cause cause;
    bool completes_layout;
};

int git_start(struct server *server)
{
    pthread_mutexattr_t attributes;
    server->git = allocate(sizeof *server->git);
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&server->git->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    if (!server->plan->broker.is_used || !git_audit_is_needed(server->plan))
        return 0;
    /* The monitor must have opened each index before the command can replace one. */
    if (message_await(server->audit->channel[0], GIT_MONITOR_PREPARED) < 0)
        return -1;
    return git_audit_send(server->audit, GIT_BROKER_STARTED, "");
}

/* With no user namespace there is no such capability, and what a mode hides stays refused. */
bool start_seeing_past_modes(void)
{
    return capability_set_effective(CAP_DAC_READ_SEARCH, true) == 0;
}

void stop_seeing_past_modes(bool has_started)
{
    if (has_started && capability_set_effective(CAP_DAC_READ_SEARCH, false) < 0)
        _exit(EXIT_SETUP);
}

/* ---- Refusals ---- */

bool because(struct cause *cause, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause->text, sizeof cause->text, format, arguments);
    va_end(arguments);
    return false;
}

void warn_of_refusal(const struct server *server, const char *path, const struct cause *cause)
{
    broker_warn(server, "refused to write %.1024s: %s; do it outside, or see unprotect", path,
                cause->text);
}

struct outcome git_refuse(const struct call *call, const struct lookup *lookup,
                          const struct cause *cause)
{
    int error = natural_error(&call->source);
    if (!error)
        error = natural_error(&call->target);
    if (error)
        return outcome_error(error);
    report_denial(call, lookup, cause->text);
    if (call->kind == CALL_LINK) /* Tools then copy. */
        return outcome_error(EXDEV);
    warn_of_refusal(call->task.server, lookup->path, cause);
    return outcome_error(EROFS);
}

static struct outcome refuse(const struct step *step)
{
    return git_refuse(step->call, &step->call->target, &step->cause);
}

/* If the sandbox's mounts have been taken down, the kernel gives a path within the last one. */
int name_reachable(const struct server *server, int directory, char path[PATH_MAX])
{
    struct statx own, named;
    if (examine(directory, "", &own) < 0 || name_descriptor(server, directory, path) < 0)
        return -1;
    if (examine(AT_FDCWD, path, &named) == 0 && is_same_inode(&own, &named))
        return 0;
    errno = own.stx_nlink ? EACCES : ENOENT;
    return -1;
}

/* ---- What is checked when the run ends ---- */

enum { SWEEP_INTERVAL = 64 }; /* Sweeping for each new directory would take quadratic time. */

static void forget_removed(struct git_guard *git)
{
    struct statx status;
    size_t kept = 0;
    FOR_EACH (other, &git->written)
        if (examine(other->fd, "", &status) == 0 && !status.stx_nlink)
            close_fd(&other->fd);
        else
            git->written.items[kept++] = *other;
    git->written.count = kept;
}

/* Half of the descriptors are left for the command's calls. */
static void add_written(struct git_guard *git, int *fd, struct file_id id)
{
    struct rlimit files;
    if (git->written.count % SWEEP_INTERVAL == 0)
        forget_removed(git);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && git->written.count < files.rlim_cur / 2)
        ARRAY_PUSH(&git->written, (struct written_directory){take_fd(fd), id});
    else
        git->has_lost_track = true;
}

/*
 * A todo list is written in too many ways to have drafts, and an index can be too large. Neither
 * makes `git status` run or write anything, so they are checked when the run ends.
 */
bool note_written(struct server *server, int directory, const char *name)
{
    struct git_guard *git = server->git;
    struct statx status;
    SCOPED_FD fd = openat(directory, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || examine(fd, "", &status) < 0)
        return false;
    struct file_id id = file_id_of(&status);
    bool is_known = false;
    pthread_mutex_lock(&git->lock);
    FOR_EACH (other, &git->written)
        is_known |= memcmp(&other->id, &id, sizeof id) == 0;
    if (!is_known && !git->has_lost_track)
        add_written(git, &fd, id);
    pthread_mutex_unlock(&git->lock);
    return true;
}

/* Returns the way from the file's parent to the directory that must be checked, or NULL. */
static const char *directory_to_check(const struct file *file)
{
    const char *name = file->name.folded;
    if (file->role == ROLE_SEQUENCER)
        return git_file_kind(name) != GIT_SEQUENCER_DIRECTORY ? "." : NULL;
    if (!file->role)
        return NULL;
    if (file->role == ROLE_CONFIG || git_is_index_name(name) || strcmp(name, "commondir") == 0 ||
        strcmp(name, "objects") == 0)
        return ".";
    if (strcmp(name, "alternates") == 0 && strcasestr(file->path, "/objects/info/"))
        return "../..";
    return strcmp(name, "info") == 0 && strcasestr(file->path, "/objects/") ? ".." : NULL;
}

static bool note_writing(struct step *step, const struct file *file)
{
    const char *directory = directory_to_check(file);
    return !directory || note_written(step->server, file->parent, directory) ||
           because(&step->cause, "its directory cannot be checked");
}

static int send_written(struct server *server, int directory, const char *path)
{
    const struct repository *repository = find_repository(server, directory, "");
    bool is_new = repository && repository->is_new;
    return git_audit_send(server->audit, is_new ? GIT_BROKER_MADE : GIT_BROKER_WROTE, path);
}

/* The monitor checks them, since it can see past a mode that the command has set. */
void git_finish(struct server *server)
{
    char path[PATH_MAX];
    bool is_complete = server->plan->broker.is_used;
    drafts_finish(server);
    if (server->git->has_new_format) { /* Only the search finds all that share a config. */
        server->git->has_searched = false;
        is_complete &= track_all(server, &(struct cause){0});
    }
    pthread_mutex_lock(&server->git->lock);
    is_complete &= !server->git->has_lost_track;
    FOR_EACH (directory, &server->git->written)
        if (name_reachable(server, directory->fd, path) == 0)
            is_complete &= send_written(server, directory->fd, path) == 0;
        else
            is_complete &= errno == ENOENT || errno == ESTALE;
    pthread_mutex_unlock(&server->git->lock);
    if (is_complete) /* Without this message, the monitor looks through all the trees. */
        (void)git_audit_send(server->audit, GIT_BROKER_FINISHED, "");
}

/* ---- Saving a config ---- */

static void identify(struct call *call, const struct lookup *lookup, struct file *file)
{
    file->role = ROLE_NONE;
    file->name.folded[0] = '\0';
    file->is_vetted = false;
    file->parent = lookup->parent;
    file->path = lookup->path;
    file->is_deep = lookup->is_deep;
    if (!lookup->use || lookup->parent < 0 || !lookup->rule->is_brokered ||
        lookup->rule->is_private || strcmp(lookup->leaf, ".") == 0)
        return;
    find_role(call->task.server, &call->git_ancestors, file);
    if (file->role != ROLE_UNKNOWN)
        return;
    bool sees = start_seeing_past_modes();
    git_forget_ancestors(&call->git_ancestors);
    find_role(call->task.server, &call->git_ancestors, file);
    stop_seeing_past_modes(sees);
}

static bool renames_lock_to_file(const struct call *call)
{
    size_t length = strlen(call->target.path);
    struct statx from, to;
    return call->kind == CALL_RENAME && !call->flags &&
           strncmp(call->source.path, call->target.path, length) == 0 &&
           strcmp(call->source.path + length, LOCK) == 0 &&
           examine(call->source.parent, "", &from) == 0 &&
           examine(call->target.parent, "", &to) == 0 && is_same_inode(&from, &to);
}

bool git_is_saving_config(struct call *call)
{
    const struct plan *plan = call->task.server->plan;
    const struct lookup *lock = call->kind == CALL_RENAME ? &call->source : &call->target;
    bool is_step =
        call->kind == CALL_RENAME
            ? renames_lock_to_file(call)
            : (call->kind == CALL_OPEN || call->kind == CALL_UNLINK) && lock->use & USE_ANY_WRITE;
    if (!is_step || lock->rule->access != ACCESS_WRITABLE ||
        !starts_with(path_last_name(lock->path), "config"))
        return false;
    struct file file;
    identify(call, lock, &file);
    if (file.role != ROLE_LOCK)
        return false;
    char config[LONG_PATH];
    *(char *)mempcpy(config, lock->path, strlen(lock->path) - strlen(LOCK)) = '\0';
    const struct access_rule *rule = plan_rule(plan, config);
    return (rule->denial == DENIAL_PROTECTED || rule->denial == DENIAL_NESTED) &&
           !rules_check_globs(plan, config, lock->parent).error;
}

/* ---- Calls ---- */

static bool is_guarded(const struct file *file)
{
    return file->role >= ROLE_CONFIG;
}

static bool is_dot_git(const struct file *file)
{
    return file->role == ROLE_POINTER && strcmp(file->name.folded, ".git") == 0;
}

static bool is_huskys(const struct file *file)
{
    return file->role == ROLE_TARGET && strcmp(file->name.folded, HUSKY_HOOKS) == 0;
}

static struct outcome open_guarded(struct step *step)
{
    struct call *call = step->call;
    const struct lookup *target = &call->target;
    if (!(target->use & (USE_CREATE | USE_CONTENT)) || natural_error(target))
        return natural_error(target) ? outcome_error(natural_error(target)) : perform(call);
    if (step->target.role == ROLE_LOCK && call->flags & O_CREAT && call->flags & O_EXCL)
        return draft_open(call, true);
    if (!is_worth_a_draft(step->server, &step->target, target->exists, &step->cause))
        return refuse(step);
    if (target->exists && !S_ISREG(lookup_type(target))) {
        because(&step->cause, "it is no regular file");
        return refuse(step);
    }
    return draft_open(call, false);
}

/* Vets the directory of which the target is the last telling name to appear. */
static bool vet_parent(struct step *step)
{
    const struct file *name = &step->target;
    char parent[LONG_PATH];
    (void)snprintf(parent, sizeof parent, "%.*s", (int)path_parent_length(name->path), name->path);
    if (has_git_layout(name->parent, NULL) || !has_git_layout(name->parent, name->name.folded) ||
        is_exempt_in_git(step->server->plan, parent, ""))
        return true;
    struct change change = {name->path, .completes_layout = true};
    if (strcmp(name_of(parent).folded, ".git") == 0) /* It has been guarded all along. */
        return true;
    if (!vet_git_directory(step->server, name->parent, parent, &step->cause) ||
        !vet_change(step->server, &change, &step->cause))
        return false;
    step->completes_layout = true;
    return true;
}

static bool vet_dot_git(struct step *step, const struct lookup *from, const struct file *to)
{
    struct statx status;
    SCOPED_FD fd = openat(from->parent, from->leaf, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return because(&step->cause, "it cannot be checked");
    return (has_git_layout(fd, NULL) && examine(fd, ".", &status) == 0) ||
           vet_git_directory(step->server, fd, to->path, &step->cause);
}

/* Vets what a rename or a link brings to a name. Returns 0, EROFS, or EXDEV to have mv(1) copy. */
static int vet_arrival(struct step *step, const struct lookup *from, const struct file *to)
{
    struct server *server = step->server;
    struct cause *cause = &step->cause;
    mode_t type = lookup_type(from);
    if (!to->role || !type)
        return 0;
    if (S_ISDIR(type) && is_dot_git(to))
        return vet_dot_git(step, from, to) ? 0 : EROFS;
    if (S_ISDIR(type) && to->role == ROLE_DATA)
        return vet_data(from->parent, from->leaf, cause) ? 0 : EROFS;
    if (S_ISDIR(type))
        return EXDEV;
    if (!S_ISLNK(type) && !is_guarded(to))
        return 0;
    if (step->call->kind == CALL_LINK || from->parent < 0)
        return EXDEV;
    return vet_file(server, from->parent, from->leaf, to, cause) ? 0 : EROFS;
}

/* Whether the name has no role, and what a rename brings from `from` is no repository. */
static bool is_plain(const struct file *to, const struct lookup *from)
{
    if (to->role || is_telling_name(to->name.folded))
        return false;
    if (!from->use || !S_ISDIR(lookup_type(from)))
        return true;
    SCOPED_FD fd = openat(from->parent, from->leaf, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return !may_be_repository(fd, NULL);
}

/* Describes a call that can change where a pointer leads. Returns false for any other. */
static bool describe(struct step *step, struct change *change, char symlink[PATH_MAX])
{
    const struct call *call = step->call;
    const struct lookup *source = &call->source;
    mode_t type = source->use ? lookup_type(source) : 0;
    *change = (struct change){.to = call->target.path,
                              .is_exchange = source->is_exchanged,
                              .is_deep = call->target.is_deep || (type && source->is_deep)};
    if (call->kind == CALL_RENAME &&
        (S_ISDIR(type) || (change->is_exchange && type && lookup_type(&call->target))))
        change->from = source->path;
    else if (call->kind == CALL_SYMLINK)
        change->symlink = call->symlink_target;
    else if (S_ISLNK(type) && source->parent >= 0)
        change->symlink = git_read_symlink(source->parent, source->leaf, symlink);
    else if (S_ISLNK(type))
        change->symlink = git_read_symlink(source->file, "", symlink);
    change->is_huskys = is_huskys(&step->target) && call->target.use & USE_CREATE;
    return change->from || change->symlink || change->is_huskys;
}

/* Returns 0 or an errno, as vet_arrival does. */
static int vet_call(struct step *step)
{
    struct call *call = step->call;
    const struct file *target = &step->target;
    if (call->kind == CALL_SYMLINK) {
        struct text text = {call->symlink_target, strlen(call->symlink_target), 0};
        return judge(step->server, target, &text, true, &step->cause) ? 0 : EROFS;
    }
    if (call->source.use) {
        int error = vet_arrival(step, &call->source, target);
        return error || !call->source.is_exchanged
                   ? error
                   : vet_arrival(step, &call->target, &step->source);
    }
    if (!is_guarded(target) || call->kind == CALL_OPEN ||
        (call->kind == CALL_MKDIR && target->role != ROLE_LOCK && target->role != ROLE_UNKNOWN))
        return 0;
    because(&step->cause, "git runs or obeys what has this name");
    return EROFS;
}

static bool adds_telling_name(const struct step *step)
{
    const struct lookup *target = &step->call->target;
    return target->use & USE_CREATE && !target->exists && is_telling_name(step->target.name.folded);
}

/* What is judged must not change before the call is made: a file could give way to a directory. */
static bool needs_exclusion(const struct step *step)
{
    const struct call *call = step->call;
    return adds_telling_name(step) || is_dot_git(&step->target) ||
           (call->source.use && (step->target.role > ROLE_DATA || call->source.is_exchanged));
}

static struct outcome make(struct step *step)
{
    struct call *call = step->call;
    if (call->kind == CALL_OPEN && strcmp(step->target.name.folded, "config") == 0)
        learn_hosts_of_original(call);
    if (step->source.role == ROLE_LOCK)
        return draft_commit(call, &step->target);
    if (call->kind == CALL_OPEN && is_guarded(&step->target))
        return open_guarded(step);
    struct outcome outcome = perform(call);
    if (call->kind == CALL_MKDIR && !outcome.error && is_dot_git(&step->target))
        (void)vet_dot_git(step, &call->target, &step->target); /* This records it as new. */
    return outcome;
}

/* Returns 0 or an errno, as vet_arrival does. `change` is NULL if it concerns no repository. */
static int vet(struct step *step, const struct change *change)
{
    const struct call *call = step->call;
    if (!note_writing(step, &step->target) ||
        ((call->kind == CALL_LINK || call->source.is_exchanged) &&
         !note_writing(step, &step->source)))
        return EROFS;
    int error = step->source.role == ROLE_LOCK ? 0 : vet_call(step);
    if (error)
        return error;
    if (change && change->is_deep && !change->is_plain)
        return EXDEV;
    return (adds_telling_name(step) && !vet_parent(step)) ||
                   (change && !vet_change(step->server, change, &step->cause))
               ? EROFS
               : 0;
}

/* What the threads remember of the directories above both names stays true. */
static void note_move(struct git_guard *git, const struct change *change)
{
    size_t from = path_parent_length(change->from), to = path_parent_length(change->to);
    git->unmoved[git->moves++ % REMEMBERED_MOVES] = from < to ? from : to;
}

static struct outcome vet_and_make(struct step *step)
{
    struct call *call = step->call;
    struct change change;
    char symlink[PATH_MAX];
    bool is_change = describe(step, &change, symlink);
    /* A mode has hidden the symlink's text, and may be gone again when the call is made. */
    if (call->source.use && S_ISLNK(lookup_type(&call->source)) && !change.symlink && !change.from)
        return (struct outcome){.kind = OUTCOME_RETRY};
    if (!call->is_exclusive && (is_change || needs_exclusion(step))) {
        call->is_exclusive = true;
        return (struct outcome){.kind = OUTCOME_RETRY};
    }
    bool sees = (is_change || adds_telling_name(step)) && start_seeing_past_modes();
    change.is_plain = is_change && is_plain(&step->target, &call->source) &&
                      (!change.is_exchange || is_plain(&step->source, &call->target));
    change.is_plain |= change.symlink != NULL; /* It is judged by its role, and moves nothing. */
    bool is_tracked = track_affected(step->server, &change, &step->cause);
    is_change = is_change && change_matters(step->server, &change);
    int error = is_tracked ? vet(step, is_change ? &change : NULL) : EROFS;
    stop_seeing_past_modes(sees);
    if (error == EXDEV)
        return outcome_error(natural_error(&call->target) ? natural_error(&call->target) : EXDEV);
    struct outcome outcome = error ? refuse(step) : make(step);
    if (outcome.error || outcome.kind == OUTCOME_RETRY)
        return outcome;
    if (is_change || step->completes_layout || (call->source.use && is_guarded(&step->target))) {
        change.completes_layout = step->completes_layout;
        sees = start_seeing_past_modes();
        track_change(step->server, &change);
        stop_seeing_past_modes(sees);
    } else if (change.from) {
        note_move(step->server->git, &change);
    }
    return outcome;
}

/* Without its config or its commondir, a repository may have another object format. */
static void note_removal(struct step *step, const struct file *file)
{
    const struct repository *repository = find_repository(step->server, file->parent, "");
    if (!repository || git_id_size(&repository->at_launch) != GIT_SHA1_SIZE ||
        !note_writing(step, file))
        step->server->git->has_new_format = true;
}

/* Any other removal can only leave git less to run. */
static bool is_plain_removal(const struct call *call)
{
    if (call->kind != CALL_UNLINK)
        return false;
    struct name name = name_of(call->target.path);
    return !is_name_of_git_file(name.folded) && !is_telling_name(name.folded) &&
           strcmp(name.folded, ".git") != 0 && strcmp(name.folded, HUSKY_HOOKS) != 0;
}

struct outcome git_perform(struct call *call)
{
    struct step step;
    if (!(call->target.use & USE_ANY_WRITE) || is_plain_removal(call))
        return perform(call);
    step.call = call;
    step.server = call->task.server;
    step.completes_layout = false;
    identify(call, &call->source, &step.source);
    identify(call, &call->target, &step.target);
    const struct file *gone = call->kind == CALL_UNLINK ? &step.target : &step.source;
    /* This records the repository before its config changes. */
    if (step.target.role == ROLE_LOCK || step.target.role == ROLE_CONFIG)
        (void)find_repository(step.server, step.target.parent, "");
    if (gone->role == ROLE_CONFIG || (gone->role == ROLE_POINTER && !is_dot_git(gone)))
        note_removal(&step, gone);

    /* A guarded file may be renamed away, which is a removal. A second name would lead to it. */
    if (is_guarded(&step.source) && (call->kind == CALL_LINK || (step.source.role == ROLE_LOCK &&
                                                                 !renames_lock_to_file(call)))) {
        because(&step.cause, "git runs or obeys this file, so it can have no other name");
        return git_refuse(call, &call->source, &step.cause);
    }
    struct outcome outcome = call->kind != CALL_UNLINK       ? vet_and_make(&step)
                             : step.target.role == ROLE_LOCK ? draft_discard(call)
                                                             : perform(call);
    if (is_guarded(gone) || is_telling_name(gone->name.folded) || is_dot_git(&step.target))
        step.server->git->generation++;
    return outcome;
}
