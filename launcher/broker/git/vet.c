/*
 * Some calls give a role to files that are already there: one that completes a git directory, and
 * one that makes a pointer, moves it, or changes a directory or symlink on its route. Before such a
 * call is made, each of those files is judged, and replaced by a copy.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/broker/git/internal.h"

enum { MAX_DEPTH = 64 };

/* ---- Files ---- */

bool replace_by_copy(int directory, const char *name, const struct statx *status,
                     const struct text *content)
{
    if (unlinkat(directory, name, 0) < 0)
        return false;
    SCOPED_FD copy = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return copy >= 0 && write_all(copy, content->bytes, content->length) == 0 &&
           copy_mode_and_times(copy, status) == 0;
}

static bool cannot_check(struct cause *cause, const char *name)
{
    return because(cause, "%.200s cannot be checked: %s", name, strerror(errno));
}

bool vet_file(struct server *server, int directory, const char *name, const struct file *to,
              struct cause *cause)
{
    struct statx status;
    struct git_hook found = {0};
    bool is_sound = examine(directory, name, &status) == 0 && git_read_hook(directory, name, &found)
                        ? judge(server, to, &found.content, found.is_symlink, cause)
                        : cannot_check(cause, name);
    if (is_sound && !found.is_symlink && !replace_by_copy(directory, name, &status, &found.content))
        is_sound = cannot_check(cause, name);
    text_free(&found.content);
    return is_sound;
}

/* A walk over what is about to get a role, and all that lies beneath it. */
struct vetting {
    struct server *server;
    struct cause *cause;
    enum role role;
    const char *git_name;
    enum git_area area; /* of the directory where it starts */
    struct arena arena;
};

struct vetted_entry {
    int parent;
    const char *name;
    const char *path, *original; /* See struct file. */
    int depth;
};

static bool vet_entry(struct vetting *vetting, struct vetted_entry entry);

static bool vet_entries(struct vetting *vetting, struct vetted_entry directory)
{
    struct arena *arena = &vetting->arena;
    string_array names = {0};
    SCOPED_FD fd =
        openat(directory.parent, directory.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory.depth == MAX_DEPTH)
        return because(vetting->cause, "%.200s is too deep to check", directory.name);
    bool is_sound = (fd >= 0 && list_directory(fd, is_any_entry, &names, arena) == 0) ||
                    cannot_check(vetting->cause, directory.name);
    FOR_EACH (name, &names) {
        const char *original =
            directory.original ? arena_printf(arena, "%s/%s", directory.original, *name) : NULL;
        const char *path = arena_printf(arena, "%s/%s", directory.path, *name);
        is_sound = is_sound && vet_entry(vetting, (struct vetted_entry){fd, *name, path, original,
                                                                        directory.depth + 1});
    }
    ARRAY_FREE(&names);
    return is_sound;
}

/* A file that a rule protects is the user's, and stays as it is. */
static bool vet_entry(struct vetting *vetting, struct vetted_entry entry)
{
    struct server *server = vetting->server;
    struct statx status;
    struct file file = {entry.parent, entry.path, .is_vetted = true, .role = vetting->role,
                        .name = name_of(entry.path)};
    if (examine(entry.parent, entry.name, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || cannot_check(vetting->cause, entry.name);
    if (server && (!rules_allow_writing(server, entry.path) ||
                   is_exempt_in_git(server->plan, entry.path, vetting->git_name)))
        return true;
    bool is_listed = file.role == ROLE_HOOK || file.role == ROLE_REMOTE;
    bool is_fan_out = vetting->area == GIT_AREA_OBJECTS && entry.depth == 1 &&
                      !git_area_of(vetting->area, false, file.name.folded);
    if (S_ISDIR(status.stx_mode))
        return file.role == ROLE_CONFIG || file.role == ROLE_POINTER || is_fan_out ||
               (is_listed && entry.depth) || vet_entries(vetting, entry);
    if (is_listed && !entry.depth)
        file.role = S_ISLNK(status.stx_mode) ? ROLE_DIRECTORY : ROLE_DATA;
    if (file.role == ROLE_HOOK && !is_guarded_hook(server, file.name.folded))
        return true;
    /* With a new ctime, the check after the run takes it for the command's. */
    if (file.role == ROLE_DATA && strcmp(file.name.folded, "alternates") == 0 &&
        utimensat(entry.parent, entry.name, NULL, AT_SYMLINK_NOFOLLOW) < 0)
        return cannot_check(vetting->cause, entry.name);
    if (file.role == ROLE_DATA)
        return !S_ISLNK(status.stx_mode) ||
               because(vetting->cause, "git would write through the symlink %.200s", entry.name);
    (void)snprintf(file.original, sizeof file.original, "%s", entry.original ? entry.original : "");
    return vet_file(server, entry.parent, entry.name, &file, vetting->cause);
}

static bool vet_tree(struct vetting vetting, struct vetted_entry entry)
{
    bool is_sound = vet_entry(&vetting, entry);
    arena_free(&vetting.arena);
    return is_sound;
}

bool vet_data(int directory, const char *name, struct cause *cause)
{
    return vet_tree((struct vetting){.cause = cause, .role = ROLE_DATA},
                    (struct vetted_entry){directory, name, .path = "/"});
}

/* ---- A directory that is about to become a git directory ---- */

static bool vet_member(struct server *server, struct vetted_entry entry, struct cause *cause)
{
    static const enum role roles[] = {
        [GIT_OTHER] = ROLE_DATA,
        [GIT_CONFIG] = ROLE_CONFIG,
        [GIT_COMMONDIR] = ROLE_POINTER,
        [GIT_HOOKS_DIRECTORY] = ROLE_HOOK,
        [GIT_REMOTES_DIRECTORY] = ROLE_REMOTE,
        [GIT_SEQUENCER_DIRECTORY] = ROLE_DATA,
    };
    struct statx status;
    struct name name = name_of(entry.path);
    enum git_file_kind kind = git_file_kind(name.folded);
    bool is_directory = examine(entry.parent, entry.name, &status) == 0 && S_ISDIR(status.stx_mode);
    /* The command may have it open, and git would rename it to the config. */
    if (strcmp(name.folded, "config" LOCK) == 0 || strcmp(name.folded, "config.worktree" LOCK) == 0)
        return because(cause, "it has a %s", name.folded);
    if ((kind == GIT_SEQUENCER_DIRECTORY && is_directory &&
         !note_written(server, entry.parent, entry.name)) ||
        ((git_is_index_name(name.folded) || kind == GIT_CONFIG) &&
         !note_written(server, entry.parent, ".")))
        return cannot_check(cause, entry.name);
    enum git_area area = git_area_of(GIT_AREA_NONE, true, name.folded);
    if (kind == GIT_OTHER && (is_directory ? !area : strcmp(name.folded, "head") == 0))
        return true;
    return vet_tree((struct vetting){server, cause, roles[kind], name.folded, .area = area}, entry);
}

bool vet_git_directory(struct server *server, int directory, const char *path, struct cause *cause)
{
    struct arena arena = {0};
    string_array names = {0};
    struct repository *repository = find_repository(server, directory, "");
    SCOPED_FD fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!repository || fd < 0)
        return cannot_check(cause, path_last_name(path));
    bool is_sound = list_directory(fd, is_any_entry, &names, &arena) == 0 ||
                    cannot_check(cause, path_last_name(path));
    repository->is_new = rules_allow_writing(server, arena_printf(&arena, "%s/config", path));
    FOR_EACH (name, &names) {
        struct vetted_entry entry = {fd, *name, .path = arena_printf(&arena, "%s/%s", path, *name)};
        is_sound = is_sound && vet_member(server, entry, cause);
    }
    repository->is_new &= is_sound;
    ARRAY_FREE(&names);
    arena_free(&arena);
    return is_sound;
}

/* ---- Routes ---- */

static void untrack(struct git_guard *git, const char *base)
{
    FOR_EACH (tracked, &git->tracked) {
        if (strcmp(tracked->base, base) != 0)
            continue;
        ARRAY_FREE(&tracked->route);
        arena_free(&tracked->arena);
        memmove(tracked, &git->tracked.items[--git->tracked.count], sizeof *tracked);
        return;
    }
}

void track(const struct survey *survey)
{
    struct git_guard *git = survey->server->git;
    bool leads_out = false;
    FOR_EACH (finding, &survey->findings)
        leads_out |= finding->kind != FOUND_TARGET || finding->is_own ||
                     (finding->is_relative && !path_is_within(finding->path, survey->base));
    if (!leads_out)
        return;
    struct tracked tracked = {0};
    tracked.base = arena_copy(&tracked.arena, survey->base);
    FOR_EACH (finding, &survey->findings)
        if (finding->kind != FOUND_TARGET)
            ARRAY_PUSH(&tracked.route, arena_copy(&tracked.arena, finding->path));
    pthread_mutex_lock(&git->lock);
    untrack(git, survey->base);
    ARRAY_PUSH(&git->tracked, tracked);
    pthread_mutex_unlock(&git->lock);
}

static bool leads_through(const struct tracked *tracked, const char *path)
{
    FOR_EACH (step, &tracked->route)
        if (path_beneath(*step, path))
            return true;
    return false;
}

static bool is_affected(const struct tracked *tracked, const char *path)
{
    return path && (leads_through(tracked, path) || path_is_within(tracked->base, path));
}

/* A git directory brings its work tree along. */
static void add_base(string_array *bases, struct arena *arena, const char *path)
{
    ARRAY_PUSH(bases, path);
    if (strcmp(name_of(path).folded, ".git") == 0)
        ARRAY_PUSH(bases, git_parent(arena, path));
}

/* Lists the directories that the change may lead elsewhere, by the paths that they have now. */
static void list_bases(struct server *server, const struct change *change, string_array *bases,
                       struct arena *arena)
{
    const char *parent = git_parent(arena, change->to);
    const char *changed = change->completes_layout ? parent : change->to;
    if (!change->is_plain)
        add_base(bases, arena, parent);
    while (change->is_huskys && parent[1]) { /* It may lie at any depth in its work tree. */
        parent = git_parent(arena, parent);
        ARRAY_PUSH(bases, parent);
    }
    if (change->is_exchange && !change->is_plain) {
        add_base(bases, arena, git_parent(arena, change->from));
        add_base(bases, arena, arena_printf(arena, "%s/.git", change->to));
    }
    if (change->from && !change->is_plain)
        add_base(bases, arena, arena_printf(arena, "%s/.git", change->from));
    pthread_mutex_lock(&server->git->lock);
    FOR_EACH (tracked, &server->git->tracked)
        if (is_affected(tracked, changed) || is_affected(tracked, change->from))
            ARRAY_PUSH(bases, arena_copy(arena, tracked->base));
    pthread_mutex_unlock(&server->git->lock);
}

bool change_matters(struct server *server, const struct change *change)
{
    struct arena arena = {0};
    string_array bases = {0};
    list_bases(server, change, &bases, &arena);
    bool matters = bases.count > 0;
    ARRAY_FREE(&bases);
    arena_free(&arena);
    return matters;
}

void track_change(struct server *server, const struct change *change)
{
    struct arena arena = {0};
    string_array bases = {0};
    list_bases(server, change, &bases, &arena);
    pthread_mutex_lock(&server->git->lock);
    FOR_EACH (base, &bases)
        untrack(server->git, *base);
    pthread_mutex_unlock(&server->git->lock);
    FOR_EACH (base, &bases) {
        struct survey survey = {server, &arena, .base = path_after(&arena, change, *base)};
        SCOPED_FD fd = open(survey.base, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0)
            survey_run(&survey, fd);
        track(&survey);
        ARRAY_FREE(&survey.findings);
    }
    server->git->generation++;
    ARRAY_FREE(&bases);
    arena_free(&arena);
}

/* ---- A change of where a repository leads ---- */

static bool was_found(const struct survey *before, const struct change *change,
                      const struct finding *finding)
{
    FOR_EACH (old, &before->findings)
        if (old->kind == finding->kind &&
            strcmp(path_after(before->arena, change, old->path), finding->path) == 0)
            return true;
    return false;
}

static bool is_in_work_tree(const struct survey *survey, const char *path)
{
    bool is_dot_git = strcmp(name_of(survey->base).folded, ".git") == 0;
    return path_is_within(path,
                          is_dot_git ? git_parent(survey->arena, survey->base) : survey->base);
}

/* What a repository leads to outside its work tree is guarded only while the scan finds it. */
static bool vet_move(const struct survey *after, struct cause *cause)
{
    const struct plan *plan = after->server->plan;
    FOR_EACH (finding, &after->findings)
        if (finding->kind == FOUND_TARGET && finding->is_own &&
            !is_in_work_tree(after, finding->path) && is_guarded_place(plan, finding->path) &&
            !is_exempt_in_git(plan, finding->path, finding->git_name))
            return because(cause, "git's config would then lead to %.300s", finding->path);
    return true;
}

/* vet_git_directory has seen to the hooks of a new git directory, such as a template's symlinks. */
static bool is_vetted_hook(const struct survey *after, const char *path)
{
    if (!after->change->completes_layout)
        return false;
    const char *hooks =
        git_join(after->arena, git_parent(after->arena, after->change->to), "hooks");
    return strcmp(path, hooks) == 0 || (strcmp(git_parent(after->arena, path), hooks) == 0 &&
                                        git_is_hook_name(path_last_name(path)));
}

/* Only the directories above a path are surveyed, so a target elsewhere could not be guarded. */
static bool vet_finding(const struct survey *after, const struct finding *finding,
                        struct cause *cause)
{
    struct server *server = after->server;
    if (finding->kind == FOUND_ASTRAY)
        return because(cause, "it would lead git to %.300s, which nsbox does not guard",
                       finding->path);
    if (finding->kind != FOUND_TARGET || !rules_allow_writing(server, finding->path) ||
        is_exempt_in_git(server->plan, finding->path, finding->git_name) ||
        is_vetted_hook(after, finding->path))
        return true;
    if (!is_in_work_tree(after, finding->path))
        return !finding->is_relative ||
               because(cause, "git's config would then lead to %.300s", finding->path);
    const char *present = path_before(after->arena, after->change, finding->path);
    struct cause inner;
    return !present ||
           vet_tree((struct vetting){server, &inner, ROLE_TARGET, .git_name = finding->git_name},
                    (struct vetted_entry){AT_FDCWD, present, finding->path,
                                          .original = finding->original}) ||
           because(cause, "git would then run or obey what is in %.300s", finding->path);
}

/* With a commondir, a config.worktree adds to the config of another repository. */
static bool vet_own_config(const struct survey *before, const struct survey *after, int fd,
                           struct cause *cause)
{
    struct arena *arena = after->arena;
    const char *common = after->common ? path_before(arena, after->change, after->common) : NULL;
    if (!after->common || (common && before->common && strcmp(before->common, common) == 0))
        return true;
    if (!note_written(after->server, fd, ".")) /* Its index gets that repository's format. */
        return cannot_check(cause, after->base);
    if (!common)
        return true;
    struct text text = {0};
    struct file file = {fd, .path = arena_printf(arena, "%s/config.worktree", after->base)};
    bool is_sound = read_despite_draft(after->server, fd, "config.worktree", &text) == 0
                        ? judge_new_config(after->server, &file, common, &text, cause)
                        : errno == ENOENT || cannot_check(cause, "config.worktree");
    text_free(&text);
    return is_sound;
}

static bool vet_base(struct server *server, const struct change *change, const char *base,
                     struct cause *cause)
{
    struct arena arena = {0};
    struct survey before = {server, &arena, .base = base};
    struct survey after = {server, &arena, change, .base = path_after(&arena, change, base)};
    SCOPED_FD fd = open(base, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool is_sound = fd >= 0 || errno == ENOENT || errno == ENOTDIR ||
                    (errno == EACCES && is_closed_by_another(&arena, base)) ||
                    cannot_check(cause, base);
    if (fd >= 0 && !is_exempt_in_git(server->plan, after.base, "")) {
        if (!change->completes_layout) /* Until now, its files were anybody's to write. */
            survey_run(&before, fd);
        survey_run(&after, fd);
        /* A pointer with no path could not be tracked until it is moved up again. */
        bool is_deep = change->is_deep || strlen(after.base) + NAME_MAX >= PATH_MAX;
        is_sound = !(after.is_unreadable || (is_deep && after.findings.count)) ||
                   because(cause, "it would lead git to files that cannot be checked");
    }
    FOR_EACH (finding, &after.findings)
        is_sound = is_sound &&
                   (was_found(&before, change, finding) || vet_finding(&after, finding, cause));
    is_sound = is_sound && vet_own_config(&before, &after, fd, cause) &&
               (strcmp(base, after.base) == 0 || vet_move(&after, cause));
    ARRAY_FREE(&before.findings);
    ARRAY_FREE(&after.findings);
    arena_free(&arena);
    return is_sound;
}

/* Whatever points to its directory then gets the config of another repository. */
static bool brings_commondir(struct arena *arena, const struct change *change)
{
    struct statx status;
    const char *path = git_join(arena, git_parent(arena, change->to), "commondir");
    return (change->content && path_beneath(change->to, path)) ||
           (change->completes_layout && (examine(AT_FDCWD, path, &status) == 0 || errno != ENOENT));
}

bool vet_change(struct server *server, const struct change *change, struct cause *cause)
{
    struct arena arena = {0};
    string_array bases = {0};
    bool is_sound = !brings_commondir(&arena, change) || track_all(server, cause);
    list_bases(server, change, &bases, &arena);
    FOR_EACH (base, &bases)
        is_sound = is_sound && vet_base(server, change, *base, cause);
    ARRAY_FREE(&bases);
    arena_free(&arena);
    return is_sound;
}
