/*
 * Says what a path is to git.
 *
 * Git takes any directory for a git directory if it has a HEAD and either a `commondir` or both
 * `objects` and `refs`. The directory that a commondir names needs no HEAD. One that is called .git
 * counts from the start, since `git init` keeps what it finds there.
 *
 * A config or a hook is recognised from the directory itself, at each call. All else depends on the
 * directories above the path, which each thread remembers for a moment, since the next call is
 * mostly in the same place.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "launcher/broker/git/internal.h"

/* What the host does to a repository during the run is noticed after this time. */
enum { REMEMBERED_MS = 100 };

/* ---- Names ---- */

struct name name_of(const char *path)
{
    struct name name;
    const char *last = path_last_name(path);
    fold_name(last, strlen(last), name.folded);
    return name;
}

static bool are_alike(const char *one, size_t one_length, const char *other, size_t other_length)
{
    struct name left, right;
    if (one_length == other_length && memcmp(one, other, one_length) == 0)
        return true;
    fold_name(one, one_length, left.folded);
    fold_name(other, other_length, right.folded);
    return strcmp(left.folded, right.folded) == 0;
}

const char *path_beneath(const char *path, const char *directory)
{
    while (directory[0] && directory[1]) {
        if (!*path)
            return NULL;
        size_t own = strcspn(++path, "/"), other = strcspn(++directory, "/");
        if (!are_alike(path, own, directory, other))
            return NULL;
        path += own;
        directory += other;
    }
    return path;
}

bool is_telling_name(const char *folded)
{
    return strcmp(folded, "objects") == 0 || strcmp(folded, "refs") == 0 ||
           strcmp(folded, "head") == 0 || strcmp(folded, "commondir") == 0;
}

/* A name counts as present unless the kernel says that it is not: chmod must not hide one. */
static bool may_have(int directory, const char *name, const char *added)
{
    struct statx status;
    return (added && strcasecmp(name, added) == 0) || examine(directory, name, &status) == 0 ||
           errno != ENOENT;
}

bool has_git_layout(int directory, const char *added)
{
    return (may_have(directory, "objects", added) && may_have(directory, "refs", added)) ||
           (may_have(directory, "commondir", added) && may_have(directory, "HEAD", added));
}

bool may_be_repository(int directory, const char *added)
{
    return may_have(directory, ".git", added) || has_git_layout(directory, added);
}

bool is_guarded_place(const struct plan *plan, const char *path)
{
    const struct access_rule *rule = plan_rule(plan, path);
    return rule->is_brokered && !rule->is_private && rule->access != ACCESS_HIDDEN;
}

bool is_exempt_in_git(const struct plan *plan, const char *path, const char *git_name)
{
    char name[NAME_MAX + 8];
    (void)snprintf(name, sizeof name, ".git%s%s", *git_name ? "/" : "", git_name);
    return path_is_exempt(plan, path, name);
}

/* A hook from the user's template may run or read any file beside it. */
bool is_guarded_hook(struct server *server, const char *folded)
{
    return git_is_hook_name(folded) ||
           (git_may_serve_hooks(folded) && template_of(server)->hooks.count);
}

/* ---- The directories above a path ---- */

struct ancestor {
    size_t length, target_count; /* Both include those of the directories above it. */
    struct name name;
    enum git_area area;
    bool is_git_directory, is_unknown;
};

struct git_ancestors {
    unsigned generation, moves;
    int64_t expiry;
    struct text path;
    ARRAY(struct ancestor) items;
    ARRAY(struct finding) targets;
    struct arena arena;
};

void git_forget_ancestors(struct git_ancestors **cache)
{
    if (!*cache)
        return;
    text_free(&(*cache)->path);
    ARRAY_FREE(&(*cache)->items);
    ARRAY_FREE(&(*cache)->targets);
    arena_free(&(*cache)->arena);
    free(*cache);
    *cache = NULL;
}

void git_forget_roles(struct server *server)
{
    server->git->generation++;
}

static struct ancestor *innermost(const struct git_ancestors *ancestors)
{
    return &ancestors->items.items[ancestors->items.count - 1];
}

static void survey_ancestor(struct server *server, struct git_ancestors *ancestors, int known_fd,
                            struct ancestor *ancestor)
{
    const char *path = ancestors->path.bytes;
    struct survey survey = {server, &ancestors->arena, .base = arena_copy(&ancestors->arena, path)};
    if (strstr(path, " (deleted)")) /* A removed directory must not pass for one of that name. */
        known_fd = -1;
    SCOPED_FD opened = known_fd < 0 ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (known_fd < 0 && opened < 0) {
        /* After these errors it has been removed, and is empty. */
        ancestor->is_unknown |=
            errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != ENAMETOOLONG;
        return;
    }
    survey_run(&survey, known_fd < 0 ? opened : known_fd);
    track(&survey);
    FOR_EACH (finding, &survey.findings)
        if (finding->kind == FOUND_TARGET)
            ARRAY_PUSH(&ancestors->targets, *finding);
    ancestor->is_git_directory = survey.is_git_directory;
    ancestor->is_unknown |= survey.is_unreadable;
    ARRAY_FREE(&survey.findings);
}

/* The launch has seen to the repositories above the writable trees. */
static void descend(struct server *server, struct git_ancestors *ancestors, const char *path,
                    size_t length, int known_fd)
{
    const struct ancestor *parent = innermost(ancestors);
    text_add_bytes(&ancestors->path, path + parent->length, length - parent->length);
    struct ancestor ancestor = {length, .name = name_of(ancestors->path.bytes),
                                .is_unknown = parent->is_unknown};
    ancestor.area = git_area_of(parent->area, parent->is_git_directory, ancestor.name.folded);
    if (is_guarded_place(server->plan, ancestors->path.bytes))
        survey_ancestor(server, ancestors, known_fd, &ancestor);
    ancestor.target_count = ancestors->targets.count;
    ARRAY_PUSH(&ancestors->items, ancestor);
}

static struct git_ancestors *recall(struct server *server, struct git_ancestors **cache)
{
    const struct git_guard *git = server->git;
    struct git_ancestors *known = *cache;
    int64_t now = now_ms();
    if (known && known->generation == git->generation && now < known->expiry &&
        git->moves - known->moves <= REMEMBERED_MOVES) {
        for (; known->moves != git->moves; known->moves++)
            while (innermost(known)->length > git->unmoved[known->moves % REMEMBERED_MOVES])
                known->items.count--;
        return known;
    }
    git_forget_ancestors(cache);
    *cache = allocate(sizeof **cache);
    **cache = (struct git_ancestors){git->generation, git->moves, .expiry = now + REMEMBERED_MS};
    text_add(&(*cache)->path, "");
    ARRAY_PUSH(&(*cache)->items, (struct ancestor){0});
    return *cache;
}

/* Makes the file's parent the innermost, or the last directory above it that has a path. */
static void move_to(struct server *server, struct git_ancestors *ancestors, const struct file *file)
{
    const char *path = file->path;
    size_t end = (size_t)(path_last_name(path) - 1 - path) - (file->is_deep ? strlen("/...") : 0);
    size_t length;
    while ((length = innermost(ancestors)->length) > end || path[length] != '/' ||
           memcmp(path, ancestors->path.bytes, length) != 0)
        ancestors->items.count--;
    text_cut(&ancestors->path, length);
    ancestors->targets.count = innermost(ancestors)->target_count;
    while (length < end) {
        length += 1 + strcspn(path + length + 1, "/");
        descend(server, ancestors, path, length,
                length == end && !file->is_deep ? file->parent : -1);
    }
}

/* A repository that lies deeper than PATH_MAX cannot be surveyed, but could be moved up later. */
static bool is_in_nameless_repository(const struct server *server, const struct file *file)
{
    char path[PATH_MAX];
    const char *added = file->name.folded;
    SCOPED_FD directory = fcntl(file->parent, F_DUPFD_CLOEXEC, 0);
    while (name_descriptor(server, directory, path) < 0) {
        if (may_be_repository(directory, added))
            return true;
        SCOPED_FD below = take_fd(&directory);
        directory = openat(below, "..", O_PATH | O_CLOEXEC);
        added = NULL;
    }
    return false;
}

/* ---- Roles ---- */

static enum role role_in_git_directory(const struct plan *plan, const struct file *file)
{
    struct name stem = file->name;
    char *dot = strrchr(stem.folded, '.');
    bool is_lock = dot && strcmp(dot, LOCK) == 0;
    if (is_lock)
        *dot = '\0';
    enum git_file_kind kind = git_file_kind(stem.folded);
    if (is_exempt_in_git(plan, file->path, stem.folded))
        return ROLE_NONE;
    if (kind == GIT_CONFIG)
        return is_lock ? ROLE_LOCK : ROLE_CONFIG;
    if (is_lock || kind == GIT_OTHER)
        return ROLE_DATA;
    if (kind == GIT_COMMONDIR)
        return ROLE_POINTER;
    return kind == GIT_SEQUENCER_DIRECTORY ? ROLE_SEQUENCER : ROLE_DIRECTORY;
}

static enum role role_in_subdirectory(struct server *server, const struct file *file,
                                      const char *directory)
{
    enum git_file_kind kind = git_file_kind(directory);
    if (kind == GIT_OTHER || is_exempt_in_git(server->plan, file->path, directory))
        return ROLE_NONE;
    if (kind == GIT_HOOKS_DIRECTORY)
        return is_guarded_hook(server, file->name.folded) ? ROLE_HOOK : ROLE_NONE;
    if (kind == GIT_REMOTES_DIRECTORY)
        return ROLE_REMOTE;
    return kind == GIT_SEQUENCER_DIRECTORY ? ROLE_SEQUENCER : ROLE_NONE;
}

bool is_name_of_git_file(const char *folded)
{
    return starts_with(folded, "config") || git_file_kind(folded) != GIT_OTHER;
}

static bool is_git_directory_now(int directory, const char *path)
{
    SCOPED_FD fd = openat(directory, path, O_PATH | O_CLOEXEC);
    return has_git_layout(fd, NULL);
}

/* Git copies the template's hooks, which may be symlinks, before a submodule has git's layout. */
static enum role role_in_area(struct server *server, const struct ancestor *parent,
                              const struct file *file)
{
    const char *name = file->name.folded, *directory = parent->name.folded;
    bool is_hooks = strcmp(name, "hooks") == 0 && strcmp(directory, "worktrees") != 0;
    bool may_be_hook =
        parent->area == GIT_AREA_NESTED && (is_hooks || strcmp(directory, "hooks") == 0);
    if (is_exempt_in_git(server->plan, file->path, may_be_hook ? "hooks" : ""))
        return ROLE_NONE;
    if (may_be_hook && git_hook_may_be_expected(template_of(server), name))
        return is_hooks ? ROLE_DIRECTORY : ROLE_HOOK;
    return ROLE_DATA;
}

static enum role role_by_place(struct server *server, const struct ancestor *parent,
                               const struct file *file)
{
    const char *name = file->name.folded;
    if (strcmp(name, ".git") == 0)
        return is_exempt_in_git(server->plan, file->path, "") ? ROLE_NONE : ROLE_POINTER;
    enum role role = ROLE_NONE;
    if (git_file_kind(parent->name.folded) != GIT_OTHER &&
        (parent[-1].is_git_directory || is_git_directory_now(file->parent, "..")))
        role = role_in_subdirectory(server, file, parent->name.folded);
    if (role > ROLE_SEQUENCER)
        return role;
    if (parent->is_git_directory ||
        (is_name_of_git_file(name) && has_git_layout(file->parent, name))) {
        enum role own = role_in_git_directory(server->plan, file);
        role = own > role ? own : role;
    }
    return !role && parent->area ? role_in_area(server, parent, file) : role;
}

static void match_target(const struct plan *plan, const struct finding *target, struct file *file)
{
    const char *rest = path_beneath(file->path, target->path);
    if (!rest && !path_beneath(target->path, file->path))
        return;
    if (is_exempt_in_git(plan, file->path, target->git_name))
        return;
    if (!rest) {
        file->role = file->role <= ROLE_DATA ? ROLE_APPROACH : file->role;
        return;
    }
    /* Git has written a config, and may save it. Only an included one has no other role. */
    if (file->role >= ROLE_CONFIG && file->role != ROLE_TARGET)
        return;
    bool has_original =
        target->original && (file->role != ROLE_TARGET || file->original[0]) &&
        snprintf(file->original, PATH_MAX, "%s%s", target->original, rest) < PATH_MAX;
    if (!has_original)
        file->original[0] = '\0';
    file->role = ROLE_TARGET;
}

void find_role(struct server *server, struct git_ancestors **cache, struct file *file)
{
    struct git_ancestors *ancestors = recall(server, cache);
    file->name = name_of(file->path);
    file->original[0] = '\0';
    move_to(server, ancestors, file);
    const struct ancestor *parent = innermost(ancestors);
    if (parent->is_unknown || (file->is_deep && is_in_nameless_repository(server, file))) {
        file->role = is_exempt_in_git(server->plan, file->path, "") ? ROLE_NONE : ROLE_UNKNOWN;
        return;
    }
    if (file->is_deep && (parent->is_git_directory || git_file_kind(parent->name.folded)))
        file->role = ROLE_UNKNOWN;
    else if (file->is_deep)
        file->role = parent->area ? ROLE_DATA : ROLE_NONE;
    else
        file->role = role_by_place(server, parent, file);
    FOR_EACH (target, &ancestors->targets)
        match_target(server->plan, target, file);
}
