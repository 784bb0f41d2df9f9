/*
 * Keeps the command from leaving anything for git to run, in any repository at any depth.
 *
 * Git takes any directory for a git directory if it has `objects` and `refs`, or a HEAD and a
 * `commondir`. In such a directory, and in one called .git, the command never gets a descriptor of
 * the config or of a hook: it writes a draft (drafts.c), which the broker judges and copies. A call
 * that makes a directory a git directory first has the files that are already there judged, and
 * replaced by copies to which no descriptor or hard link of the command's leads.
 *
 * A .git file and a commondir need no check, since the directory that they name is guarded too.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "launcher/resolve/resolve.h"
#include "netbridge/netbridge.h"

#define LOCK ".lock"

enum role {
    ROLE_NONE,
    ROLE_CONFIG,
    ROLE_LOCK,      /* Git writes the new config here, and then renames it. */
    ROLE_DIRECTORY, /* It is `hooks` or `remotes` itself. */
    ROLE_HOOK,
    ROLE_REMOTE,
    ROLE_SEQUENCER, /* It is a rebase's directory, or a file in one. */
};

/* The names by which git recognises a git directory. */
enum { HAS_OBJECTS = 1, HAS_REFS = 2, HAS_HEAD = 4, HAS_COMMONDIR = 8 };
static const char *const telling_names[] = {"objects", "refs", "HEAD", "commondir"};

struct repository {
    LIST_ENTRY(repository) link;
    struct file_id id;
    bool is_new; /* The command has made it. */
    struct git_config at_launch;
    int fd; /* It is open if the repository is to be checked when the run ends. */
};

/* ---- Recognising git's files ---- */

struct name {
    char folded[NAME_MAX + 1];
};

static struct name last_name(const char *path, size_t length)
{
    struct name name;
    const char *start = (const char *)memrchr(path, '/', length) + 1;
    fold_name(start, length - (size_t)(start - path), name.folded);
    return name;
}

static struct name own_name(const struct lookup *lookup)
{
    return last_name(lookup->path, strlen(lookup->path));
}

static unsigned telling_bit(const struct lookup *lookup)
{
    struct name name = own_name(lookup);
    for (unsigned i = 0; i < COUNT_OF(telling_names); i++)
        if (strcasecmp(name.folded, telling_names[i]) == 0)
            return 1U << i;
    return 0;
}

/* A name counts as present unless the kernel says that it is not: chmod must not hide one. */
static unsigned telling_bits(int directory, const char *prefix)
{
    unsigned bits = 0;
    for (unsigned i = 0; i < COUNT_OF(telling_names); i++) {
        char path[32];
        struct statx status;
        (void)snprintf(path, sizeof path, "%s%s", prefix, telling_names[i]);
        if (examine(directory, path, &status) == 0 || errno != ENOENT)
            bits |= 1U << i;
    }
    return bits;
}

static bool makes_git_directory(unsigned bits)
{
    return (bits & HAS_OBJECTS && bits & HAS_REFS) || (bits & HAS_HEAD && bits & HAS_COMMONDIR);
}

/* The directory is `path` up to `length`, and `prefix` leads to it from `fd`. */
static bool is_git_directory(int fd, const char *prefix, const char *path, size_t length)
{
    return strcmp(last_name(path, length).folded, ".git") == 0 ||
           makes_git_directory(telling_bits(fd, prefix));
}

static enum role role_in_git_directory(char *name)
{
    size_t length = strlen(name);
    bool is_lock = length > strlen(LOCK) && strcmp(name + length - strlen(LOCK), LOCK) == 0;
    if (is_lock)
        name[length - strlen(LOCK)] = '\0';
    enum git_file_kind kind = git_file_kind(name);
    if (kind == GIT_CONFIG)
        return is_lock ? ROLE_LOCK : ROLE_CONFIG;
    if (!is_lock && (kind == GIT_HOOKS_DIRECTORY || kind == GIT_REMOTES_DIRECTORY))
        return ROLE_DIRECTORY;
    return !is_lock && kind == GIT_SEQUENCER_DIRECTORY ? ROLE_SEQUENCER : ROLE_NONE;
}

/* The path of a very deep directory lacks its name, so only the inode can tell. */
static const char *name_in_git_directory(const struct lookup *lookup)
{
    struct name parent = last_name(lookup->path, path_parent_length(lookup->path));
    for (const struct git_file *file = git_files; file->path; file++) {
        char path[64];
        struct statx own, named;
        (void)snprintf(path, sizeof path, "../%s", file->path);
        if (!lookup->is_deep
                ? strcmp(parent.folded, file->path) == 0
                : examine(lookup->parent, "", &own) == 0 &&
                      examine(lookup->parent, path, &named) == 0 && is_same_inode(&own, &named))
            return file->path;
    }
    return "";
}

static enum role role_in_subdirectory(const char *directory, const char *name)
{
    switch (git_file_kind(directory)) {
    case GIT_HOOKS_DIRECTORY:
        return git_is_hook_name(name) ? ROLE_HOOK : ROLE_NONE;
    case GIT_REMOTES_DIRECTORY:
        return ROLE_REMOTE;
    case GIT_SEQUENCER_DIRECTORY:
        return ROLE_SEQUENCER;
    default:
        return ROLE_NONE;
    }
}

static bool is_exempt(const struct plan *plan, const char *path, const char *git_name)
{
    char name[NAME_MAX + 8];
    (void)snprintf(name, sizeof name, ".git/%s", git_name);
    return path_is_exempt(plan, path, name);
}

static bool is_guarded(const struct lookup *lookup)
{
    return lookup->use && lookup->parent >= 0 && lookup->rule->is_brokered &&
           !lookup->rule->is_private && lookup->path[1];
}

/* Sets *git_directory to the way from the lookup's parent to the git directory. */
static enum role find_role(const struct plan *plan, const struct lookup *lookup,
                           const char **git_directory)
{
    if (!is_guarded(lookup))
        return ROLE_NONE;
    struct name name = own_name(lookup);
    size_t parent = path_parent_length(lookup->path);
    const char *subdirectory = name_in_git_directory(lookup);
    enum role role = role_in_subdirectory(subdirectory, name.folded);
    size_t grandparent = (size_t)((char *)memrchr(lookup->path, '/', parent) - lookup->path);
    *git_directory = "..";
    if (role && is_git_directory(lookup->parent, "../", lookup->path, grandparent + !grandparent) &&
        !is_exempt(plan, lookup->path, subdirectory))
        return role;
    *git_directory = ".";
    role = role_in_git_directory(name.folded);
    return role && is_git_directory(lookup->parent, "", lookup->path, parent) &&
                   !is_exempt(plan, lookup->path, name.folded)
               ? role
               : ROLE_NONE;
}

static enum role role_of(const struct plan *plan, const struct lookup *lookup)
{
    const char *git_directory;
    return find_role(plan, lookup, &git_directory);
}

/* ---- What is known of each repository. The caller holds git_lock. ---- */

static bool read_config(int directory, const char *name, struct git_config *config)
{
    struct text text = {0};
    bool is_read = git_read(directory, name, O_NOFOLLOW, &text) == 0;
    if (is_read)
        (void)git_config_parse(config, text.bytes, text.length);
    text_free(&text);
    return is_read;
}

/* The config is read before the command's first change to it, so it is as it was at the launch. */
static struct repository *find_repository(struct server *server, int directory)
{
    struct statx status;
    struct repository *repository;
    if (examine(directory, "", &status) < 0)
        return NULL;
    struct file_id id = file_id_of(&status);
    LIST_FOREACH (repository, &server->repositories, link)
        if (memcmp(&repository->id, &id, sizeof id) == 0)
            return repository;
    repository = allocate(sizeof *repository);
    *repository = (struct repository){.id = id, .fd = -1};
    (void)read_config(directory, "config", &repository->at_launch);
    LIST_INSERT_HEAD(&server->repositories, repository, link);
    return repository;
}

static bool check_at_the_end(struct repository *repository, int directory)
{
    if (repository && repository->fd < 0)
        repository->fd = fcntl(directory, F_DUPFD_CLOEXEC, 0);
    return repository && repository->fd >= 0;
}

static const struct git_template *template_of(struct server *server)
{
    if (!server->has_template)
        git_template_read(&server->template, server->audit->start);
    server->has_template = true;
    return &server->template;
}

/* ---- Judging a text ---- */

struct judged {
    struct server *server;
    struct repository *repository;
    int directory;
};

static bool is_host_allowed(void *context, const char *host, unsigned port)
{
    const struct judged *judged = context;
    return netbridge_allows_host(judged->server->plan->network, host, (uint16_t)port);
}

/* A checkout on the host writes to the work tree, so that must hold nothing that is denied. */
static bool is_work_tree_allowed(void *context, const char *path)
{
    const struct judged *judged = context;
    const struct plan *plan = judged->server->plan;
    char canonical[PATH_MAX];
    SCOPED_FD fd = open_resolved(judged->directory, path, O_PATH | O_DIRECTORY | O_CLOEXEC, 0,
                                 RESOLVE_NO_SYMLINKS);
    if (fd < 0 || name_descriptor(judged->server, fd, canonical) < 0)
        return false;
    const struct access_rule *outer = plan_rule(plan, canonical);
    FOR_RULES_WITHIN (rule, plan, canonical)
        if (rule->denial != DENIAL_NESTED && strcmp(path_last_name(rule->path), ".git") != 0)
            return false;
    return outer->access == ACCESS_WRITABLE && !outer->is_private &&
           check_at_the_end(judged->repository, judged->directory);
}

static bool accepts_config(struct server *server, int directory, const char *name,
                           const struct text *content, struct text *reason)
{
    struct judged judged = {server, find_repository(server, directory), directory};
    struct git_config before = {0}, after = {0};
    if (!judged.repository)
        return false;
    bool is_new = judged.repository->is_new;
    (void)git_config_parse(&after, content->length ? content->bytes : "", content->length);
    struct git_change change = {
        .before = name && read_config(directory, name, &before) ? &before : NULL,
        .after = &after,
        .at_launch = is_new ? NULL : &judged.repository->at_launch,
        .template = &template_of(server)->config,
        .is_host_allowed = is_host_allowed,
        .is_work_tree_allowed = is_work_tree_allowed,
        .context = &judged,
    };
    bool is_harmless = git_change_is_harmless(&change, reason);
    git_config_free(&before);
    git_config_free(&after);
    return is_harmless;
}

static bool accepts_hook(struct server *server, const char *name, const struct text *content,
                         bool is_symlink)
{
    char path[NAME_MAX + 8];
    (void)snprintf(path, sizeof path, "hooks%s%s", name ? "/" : "", name ? name : "");
    return git_hook_is_expected(template_of(server),
                                &(struct git_hook){path, is_symlink, *content});
}

static void explain(const struct server *server, const char *path, const struct text *setting)
{
    broker_warn(server,
                "refused to write %s%s%.1024s, which git could run or follow on the host; "
                "see unprotect",
                setting->length ? setting->bytes : "", setting->length ? " to " : "", path);
}

bool git_accepts(struct server *server, int directory, const char *path, bool replaces,
                 const struct text *content)
{
    struct name name = last_name(path, strlen(path));
    struct text setting = {0};
    bool is_accepted =
        git_file_kind(name.folded) == GIT_CONFIG
            ? accepts_config(server, directory, replaces ? name.folded : NULL, content, &setting)
            : accepts_hook(server, name.folded, content, false);
    if (!is_accepted)
        explain(server, path, &setting);
    text_free(&setting);
    return is_accepted;
}

bool git_can_move(const char *config_path)
{
    struct git_config config = {0};
    bool can_move = read_config(AT_FDCWD, config_path, &config) || errno == ENOENT;
    FOR_EACH (setting, &config.settings)
        can_move &= git_setting_is_harmless(setting) ||
                    setting == git_config_find(&config, "core", NULL, "worktree");
    git_config_free(&config);
    return can_move;
}

/* ---- A directory that is about to become a git directory ---- */

struct vetting {
    struct server *server;
    int fd;
    struct arena arena;
};

/* Nothing reads the file yet, so the copy need not take its place atomically. */
static bool replace_by_copy(int directory, const char *name, const struct statx *status,
                            const struct text *content)
{
    if (unlinkat(directory, name, 0) < 0)
        return false;
    SCOPED_FD copy = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return copy >= 0 && write_all(copy, content->bytes, content->length) == 0 &&
           copy_mode_and_times(copy, status) == 0;
}

static bool vet_symlink(struct vetting *vetting, int directory, const char *name, const char *hook)
{
    struct git_hook found = {0};
    bool is_expected = git_read_hook(directory, name, &found) &&
                       accepts_hook(vetting->server, hook, &found.content, true);
    text_free(&found.content);
    return is_expected;
}

/* A file that a rule protects is the user's, and stays as it is. */
static bool vet_file(struct vetting *vetting, int directory, const char *path)
{
    struct statx status;
    const char *name = path_last_name(path);
    if (examine(directory, name, &status) < 0)
        return errno == ENOENT;
    if (S_ISDIR(status.stx_mode) || !rules_allow_writing(vetting->server, path))
        return true;
    if (S_ISLNK(status.stx_mode))
        return directory != vetting->fd && vet_symlink(vetting, directory, name, name);
    struct text content = {0};
    bool is_sound = git_read(directory, name, O_NOFOLLOW, &content) == 0 &&
                    git_accepts(vetting->server, vetting->fd, path, false, &content) &&
                    replace_by_copy(directory, name, &status, &content);
    text_free(&content);
    return is_sound;
}

static bool is_hook_entry(const struct dirent *entry)
{
    char folded[NAME_MAX + 1];
    fold_name(entry->d_name, strlen(entry->d_name), folded);
    return git_is_hook_name(folded);
}

static bool vet_subdirectory(struct vetting *vetting, const char *path, bool has_hooks)
{
    struct statx status;
    string_array names = {0};
    const char *name = path_last_name(path);
    if (examine(vetting->fd, name, &status) < 0)
        return errno == ENOENT;
    if (S_ISLNK(status.stx_mode))
        return has_hooks && vet_symlink(vetting, vetting->fd, name, NULL);
    if (!S_ISDIR(status.stx_mode))
        return true;
    SCOPED_FD fd = openat(vetting->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool is_sound = fd >= 0 && list_directory(fd, has_hooks ? is_hook_entry : git_may_be_hook,
                                              &names, &vetting->arena) == 0;
    for (size_t i = 0; is_sound && i < names.count; i++)
        is_sound =
            has_hooks &&
            vet_file(vetting, fd, arena_printf(&vetting->arena, "%s/%s", path, names.items[i]));
    ARRAY_FREE(&names);
    return is_sound;
}

/* The command may have a lock file open, which git would rename to the config. */
static bool vet_entry(struct vetting *vetting, const char *path, const struct git_file *file)
{
    struct statx status;
    switch (file->kind) {
    case GIT_CONFIG:
        return examine(vetting->fd, arena_printf(&vetting->arena, "%s" LOCK, file->path), &status) <
                   0 &&
               vet_file(vetting, vetting->fd, path);
    case GIT_HOOKS_DIRECTORY:
    case GIT_REMOTES_DIRECTORY:
        return vet_subdirectory(vetting, path, file->kind == GIT_HOOKS_DIRECTORY);
    case GIT_SEQUENCER_DIRECTORY:
        return examine(vetting->fd, file->path, &status) < 0 ||
               check_at_the_end(find_repository(vetting->server, vetting->fd), vetting->fd);
    default:
        return true;
    }
}

/* The directory will have the first `length` bytes of `path` for its path. */
static bool vet(struct server *server, int directory, const char *path, size_t length)
{
    struct vetting vetting = {server, directory, {0}};
    pthread_mutex_lock(&server->git_lock);
    struct repository *repository = find_repository(server, directory);
    bool is_sound = repository != NULL;
    if (is_sound)
        repository->is_new = rules_allow_writing(
            server, arena_printf(&vetting.arena, "%.*s/config", (int)length, path));
    for (const struct git_file *file = git_files; is_sound && file->path; file++) {
        const char *entry = arena_printf(&vetting.arena, "%.*s/%s", (int)length, path, file->path);
        is_sound = is_exempt(server->plan, entry, file->path) || vet_entry(&vetting, entry, file);
    }
    pthread_mutex_unlock(&server->git_lock);
    arena_free(&vetting.arena);
    return is_sound;
}

static bool is_dot_git(const struct lookup *lookup)
{
    return strcmp(own_name(lookup).folded, ".git") == 0;
}

/* Vets the directory of which `name` is the last telling name to appear. */
static bool vet_parent(struct server *server, const struct lookup *name)
{
    size_t length = path_parent_length(name->path);
    unsigned bit = is_guarded(name) && !name->exists ? telling_bit(name) : 0;
    if (!bit || is_git_directory(name->parent, "", name->path, length) ||
        !makes_git_directory(telling_bits(name->parent, "") | bit))
        return true;
    return vet(server, name->parent, name->path, length);
}

/* Vets a directory that gets the name .git, since `git init` would keep what is in it. */
static bool vet_dot_git(struct server *server, const struct lookup *from, const struct lookup *to)
{
    if (!is_guarded(to) || !is_dot_git(to))
        return true;
    SCOPED_FD fd = openat(from->parent, from->leaf, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOTDIR || errno == ENOENT;
    return makes_git_directory(telling_bits(fd, "")) || vet(server, fd, to->path, strlen(to->path));
}

static bool can_make_git_directory(const struct lookup *lookup)
{
    return is_guarded(lookup) && (telling_bit(lookup) || is_dot_git(lookup));
}

bool git_needs_exclusion(const struct call *call)
{
    return ((call->target.use & USE_CREATE || call->target.is_exchanged) &&
            can_make_git_directory(&call->target)) ||
           (call->source.is_exchanged && can_make_git_directory(&call->source));
}

/* ---- Calls ---- */

static bool is_commit(const struct plan *plan, const struct call *call)
{
    size_t length = strlen(call->target.path);
    struct statx from, to;
    return call->kind == CALL_RENAME && !call->flags &&
           strncmp(call->source.path, call->target.path, length) == 0 &&
           strcmp(call->source.path + length, LOCK) == 0 &&
           role_of(plan, &call->source) == ROLE_LOCK &&
           examine(call->source.parent, "", &from) == 0 &&
           examine(call->target.parent, "", &to) == 0 && is_same_inode(&from, &to);
}

bool git_is_saving_config(struct server *server, const struct call *call)
{
    const struct plan *plan = server->plan;
    const struct lookup *lock = call->kind == CALL_RENAME ? &call->source : &call->target;
    bool is_step = call->kind == CALL_RENAME
                       ? is_commit(plan, call)
                       : (call->kind == CALL_OPEN || call->kind == CALL_UNLINK) &&
                             lock->use & USE_ANY_WRITE && role_of(plan, lock) == ROLE_LOCK;
    if (!is_step || lock->rule->access != ACCESS_WRITABLE)
        return false;
    char config[LONG_PATH];
    *(char *)mempcpy(config, lock->path, strlen(lock->path) - strlen(LOCK)) = '\0';
    const struct access_rule *rule = plan_rule(plan, config);
    return (rule->denial == DENIAL_PROTECTED || rule->denial == DENIAL_NESTED) &&
           !rules_check_globs(plan, config, lock->parent).error;
}

struct outcome git_refuse(const struct call *call, const struct lookup *lookup)
{
    int error = natural_error(&call->source);
    if (!error)
        error = natural_error(&call->target);
    if (error)
        return outcome_error(error);
    report_denial(call, lookup, "a file that git runs or takes commands from");
    return outcome_error(call->kind == CALL_LINK && lookup == &call->source ? EXDEV : EROFS);
}

/* Records a repository before the command changes it. Returns whether the command has made it. */
static int touch(struct server *server, const struct lookup *lookup, const char *git_directory,
                 enum role role)
{
    SCOPED_FD directory = openat(lookup->parent, git_directory, O_PATH | O_CLOEXEC);
    pthread_mutex_lock(&server->git_lock);
    struct repository *repository = directory < 0 ? NULL : find_repository(server, directory);
    bool is_known = role == ROLE_SEQUENCER ? check_at_the_end(repository, directory) : !!repository;
    pthread_mutex_unlock(&server->git_lock);
    return is_known ? repository->is_new : -1;
}

/* Only a hook that a fresh clone could have is worth a draft. Any other is refused at once. */
static bool may_be_expected(struct server *server, const struct lookup *hook)
{
    pthread_mutex_lock(&server->git_lock);
    bool may_be = git_hook_may_be_expected(template_of(server), own_name(hook).folded);
    pthread_mutex_unlock(&server->git_lock);
    return may_be;
}

static bool is_expected_symlink(struct server *server, const struct call *call, enum role role)
{
    struct text target = {(char *)call->symlink_target, strlen(call->symlink_target), 0};
    struct name name = own_name(&call->target);
    pthread_mutex_lock(&server->git_lock);
    bool is_expected = (role == ROLE_HOOK || git_file_kind(name.folded) == GIT_HOOKS_DIRECTORY) &&
                       accepts_hook(server, role == ROLE_HOOK ? name.folded : NULL, &target, true);
    pthread_mutex_unlock(&server->git_lock);
    return is_expected;
}

static struct outcome open_guarded(struct call *call, enum role role, bool is_new)
{
    struct lookup *target = &call->target;
    bool is_exclusive = call->flags & O_CREAT && call->flags & O_EXCL;
    if (natural_error(target) || (target->exists && !S_ISREG(lookup_type(target))))
        return git_refuse(call, target);
    if (role == ROLE_LOCK && is_exclusive)
        return draft_open(call, true);
    if (is_new &&
        (role == ROLE_CONFIG || (role == ROLE_HOOK && may_be_expected(call->task.server, target))))
        return draft_open(call, false);
    return git_refuse(call, target);
}

static struct outcome perform_on_guarded(struct call *call, enum role role, bool is_new)
{
    switch (call->kind) {
    case CALL_UNLINK:
        return role == ROLE_LOCK ? draft_discard(call) : perform(call);
    case CALL_MKDIR:
        return role == ROLE_LOCK ? git_refuse(call, &call->target) : perform(call);
    case CALL_OPEN:
        return call->target.use & (USE_CREATE | USE_CONTENT) ? open_guarded(call, role, is_new)
                                                             : perform(call);
    case CALL_SYMLINK:
        return is_expected_symlink(call->task.server, call, role) ? perform(call)
                                                                  : git_refuse(call, &call->target);
    default:
        return git_refuse(call, &call->target);
    }
}

/* Returns the role, once the repository has been recorded, or -1 if that fails. */
static int enter(struct server *server, const struct lookup *lookup, bool *is_new)
{
    const char *git_directory;
    enum role role = find_role(server->plan, lookup, &git_directory);
    int made = role ? touch(server, lookup, git_directory, role) : 0;
    *is_new = made > 0;
    if (made < 0)
        return -1;
    return role == ROLE_SEQUENCER ? ROLE_NONE : (int)role;
}

static bool vet_arrivals(struct server *server, const struct call *call)
{
    const struct lookup *source = &call->source, *target = &call->target;
    if (target->use & USE_CREATE && !vet_parent(server, target))
        return false;
    return call->kind != CALL_RENAME ||
           (vet_dot_git(server, source, target) &&
            (!source->is_exchanged || vet_dot_git(server, target, source)));
}

struct outcome git_perform(struct call *call)
{
    struct server *server = call->task.server;
    bool is_new;
    if (!(call->target.use & USE_ANY_WRITE))
        return perform(call);
    int source = enter(server, &call->source, &is_new);
    int target = enter(server, &call->target, &is_new);
    if (source < 0 || target < 0)
        return outcome_error(errno);
    if (source == ROLE_LOCK && is_commit(server->plan, call))
        return draft_commit(call);
    /* A config or a hook may be renamed away, which is a removal. A second name would lead to it.
     */
    if (source && (source == ROLE_LOCK || call->kind == CALL_LINK || call->source.is_exchanged))
        return git_refuse(call, &call->source);
    if (target)
        return perform_on_guarded(call, (enum role)target, is_new);
    if (!vet_arrivals(server, call))
        return git_refuse(call, &call->target);
    struct outcome outcome = perform(call);
    if (call->kind == CALL_MKDIR && !outcome.error)
        (void)vet_dot_git(server, &call->target, &call->target); /* This records it as new. */
    return outcome;
}

void git_finish(struct server *server)
{
    drafts_finish(server);
}
