/* The oracle's reading of the protected list. It shares the table of names, and no logic. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/resolver/marks.h"
#include "launcher/resolve/resolve.h"

/* Which of a directory's protected names count. */
enum scope { EXISTING, ABSENT_TOO };

static bool is_strict(const struct judge *judge)
{
    return judge->reading == STRICT;
}

static bool is_lifted_by_name(const struct judge *judge, const char *name)
{
    FOR_EACH (line, &judge->scenario->lines) {
        if (line->kind != LINE_UNPROTECT)
            continue;
        if (strcmp(line->subject, name) == 0)
            return true;
        /* ".git" or ".git/config" may stand for all that git reads, ".claude" for all its own. */
        bool is_kin = starts_with(name, line->subject) ||
                      (starts_with(name, ".git") && strcmp(line->subject, ".git/config") == 0 &&
                       (!name[4] || (name[4] == '/' && strcmp(name, ".git/hooks") != 0)));
        if (is_kin && !is_strict(judge))
            return true;
    }
    return false;
}

static bool is_lifted_by_path(const struct judge *judge, const struct trail *trail)
{
    FOR_EACH (node, &trail->passed)
        if (!is_strict(judge) && marked_above(*node, LOOSE, MARK_LIFTED))
            return true;
    return false;
}

static bool exists(struct tree *tree, const struct trail *at, const char *path)
{
    const char *slash = strchr(path, '/');
    if (!slash) {
        const struct node *node = node_child(at->end, path);
        return node && node->type != NODE_PLACEHOLDER;
    }
    struct trail trail = {.end = at->end};
    trail_follow(tree, &trail, arena_copy_part(&tree->arena, path, (size_t)(slash - path)));
    trail_free(&trail);
    return exists(tree, &trail, slash + 1);
}

/* Outside the writable directories, the manual promises a look at only a few links. */
static bool follows_links_in(const struct judge *judge, const struct node *directory,
                             const char *path)
{
    const struct node *first =
        node_child(directory, arena_copy_part(&judge->tree->arena, path, strcspn(path, "/")));
    return marked_above(directory, STRICT, MARK_ALLOW_WRITE) || directory == judge->tree->home ||
           directory == judge->tree->cwd || (first && first->marks[STRICT] & MARK_CARRIES);
}

static bool holds_a_top(const struct tree *tree, const struct trail *trail)
{
    FOR_EACH (node, &tree->nodes) {
        if (!((*node)->marks[LOOSE] & MARK_ALLOW_WRITE) && *node != tree->cwd)
            continue;
        if (node_is_within(*node, trail->end))
            return true;
        for (const struct closed_directory *closed = trail->blind_at; closed;
             closed = closed->earlier)
            if (node_is_within(*node, closed->node))
                return true;
    }
    return false;
}

/* `name` is what the list calls the file at `path`. */
static void protect(const struct judge *judge, const struct trail *at, const char *path,
                    const char *name)
{
    if (is_lifted_by_name(judge, name))
        return;
    struct trail trail = trail_copy(at);
    trail_follow(judge->tree, &trail, path);
    bool is_lifted =
        is_strict(judge)
            ? at->end->marks[STRICT] & MARK_LIFTED && strcmp(path, name) == 0
            : is_lifted_by_path(judge, &trail) || marked_above(at->end, LOOSE, MARK_LIFTED);
    bool is_found = !trail.is_sealed && (!trail.links || follows_links_in(judge, at->end, path));
    if (!is_lifted && (is_strict(judge) || is_found))
        deny_writes(judge, &trail);
    /* A symlink or a config value, which has no name, that would freeze a writable tree. */
    if ((trail.links || !*name) && is_strict(judge))
        judge->verdict->may_fail |= holds_a_top(judge->tree, &trail);
    judge->verdict->differs_on_disk |= trail.end->is_system;
    judge->verdict->may_fail |= trail.end->is_system || (trail.blind_at && !trail.is_sealed);
    trail_free(&trail);
}

static bool enables_worktree_config(const struct node *git)
{
    const struct node *config = node_child(git, "config");
    return config && !node_child(git, "commondir") && config->type == NODE_FILE &&
           strstr(config->text, "worktreeConfig = true");
}

static bool has_head(const struct node *directory)
{
    const struct node *head = node_child(directory, "HEAD");
    return head && head->type == NODE_FILE;
}

static bool has_directory(const struct node *directory, const char *name)
{
    const struct node *child = node_child(directory, name);
    return child && child->type == NODE_DIRECTORY;
}

static bool is_git_directory(const struct judge *judge, const struct node *directory)
{
    if (is_strict(judge))
        return node_child(directory, "HEAD") || node_child(directory, "objects") ||
               strcmp(directory->name, ".git") == 0;
    return has_head(directory) &&
           (strcmp(directory->name, ".git") == 0 ||
            (has_directory(directory, "objects") && has_directory(directory, "refs")));
}

static void protect_git(const struct judge *judge, const struct trail *at, enum scope scope);

static void each_subdirectory(const struct judge *judge, const struct trail *at,
                              void (*visit)(const struct judge *, const struct trail *))
{
    bool is_unlistable =
        at->end->type == NODE_DIRECTORY && !tree_allows(judge->tree, at->end, R_OK | X_OK);
    if (is_unlistable && is_strict(judge))
        deny_writes(judge, at);
    if (is_unlistable && !is_strict(judge) && at->end->is_foreign)
        return;
    FOR_EACH_CHILD (child, at->end) {
        struct trail below = trail_copy(at);
        if (child->type == NODE_DIRECTORY) {
            trail_descend(judge->tree, &below, child);
            visit(judge, &below);
        } else if (child->type == NODE_LINK && is_strict(judge)) {
            trail_follow(judge->tree, &below, child->name);
            protect_git(judge, &below, ABSENT_TOO);
        }
        trail_free(&below);
    }
}

/* A submodule's name may hold slashes. */
static void protect_module(const struct judge *judge, const struct trail *at)
{
    if (is_strict(judge) || has_head(at->end))
        protect_git(judge, at, ABSENT_TOO);
    if (is_strict(judge) || !(node_child(at->end, "HEAD") || node_child(at->end, "config") ||
                              node_child(at->end, "commondir")))
        each_subdirectory(judge, at, protect_module);
}

static void protect_worktree(const struct judge *judge, const struct trail *at)
{
    if (is_strict(judge)) {
        protect_module(judge, at);
    } else if (has_head(at->end)) {
        protect(judge, at, "commondir", ".git/commondir");
        const struct node *common = node_child(at->end, "commondir");
        if (common && common->type == NODE_FILE && strcmp(common->text, "../..\n") == 0 &&
            enables_worktree_config(at->end->parent->parent))
            protect(judge, at, "config.worktree", ".git/config.worktree");
    }
}

static void protect_inner_gits(const struct judge *judge, const struct trail *at, const char *name,
                               void (*visit)(const struct judge *, const struct trail *))
{
    struct trail inner = trail_copy(at);
    trail_follow(judge->tree, &inner, name);
    bool is_link = inner.links > at->links;
    if (is_strict(judge) && node_child(at->end, name))
        mark_passed(judge, &inner, MARK_FIXED);
    if (!is_link || is_strict(judge))
        each_subdirectory(judge, &inner, visit);
    trail_free(&inner);
}

/* Or one run could disguise the directory for the next. */
static void fix_what_makes_it_git(const struct node *directory)
{
    FOR_EACH_CHILD (child, directory)
        if (child->type != NODE_ABSENT &&
            (strcmp(child->name, "HEAD") == 0 || strcmp(child->name, "objects") == 0 ||
             strcmp(child->name, "refs") == 0))
            child->marks[STRICT] |= MARK_FIXED;
}

/* The manual names the files that point git elsewhere, and says nothing of where they lead. */
static void protect_pointed_to(const struct judge *judge, const struct trail *at, const char *name,
                               const char *prefix)
{
    struct trail trail = trail_copy(at);
    trail_follow(judge->tree, &trail, name);
    bool may_be_any_file = !*prefix && trail.links > at->links; /* whose text must stay unread */
    if (is_strict(judge) && trail.end->type == NODE_FILE && !may_be_any_file &&
        starts_with(trail.end->text, prefix)) {
        const char *target = trail.end->text + strlen(prefix);
        trail.end = at->end;
        trail.links = 0;
        trail_follow(
            judge->tree, &trail,
            arena_copy_part(&judge->tree->arena, target,
                            strlen(target) - (*target && target[strlen(target) - 1] == '\n')));
        if (trail.end->type == NODE_DIRECTORY && !trail.is_opaque)
            protect_git(judge, &trail, ABSENT_TOO);
        if (trail.end->type != NODE_DIRECTORY || trail.blind_at)
            deny_writes(judge, &trail);
    }
    trail_free(&trail);
}

static void protect_git(const struct judge *judge, const struct trail *at, enum scope scope)
{
    static const char *const names[] = {".git/hooks", ".git/config", ".git/commondir",
                                        ".git/config.worktree"};
    bool has_own_config = is_strict(judge) || enables_worktree_config(at->end);
    for (size_t i = 0; i < COUNT_OF(names) - !has_own_config; i++) {
        const char *path = strchr(names[i], '/') + 1;
        if (scope == ABSENT_TOO || exists(judge->tree, at, path))
            protect(judge, at, path, names[i]);
    }
    if (at->end->marks[judge->reading] & MARK_GIT)
        return;
    at->end->marks[judge->reading] |= MARK_GIT;
    if (is_strict(judge))
        fix_what_makes_it_git(at->end);
    protect_pointed_to(judge, at, "commondir", "");
    protect_inner_gits(judge, at, "modules", protect_module);
    protect_inner_gits(judge, at, "worktrees", protect_worktree);
}

/* The value that follows `start` in a file, in the few forms that the generator writes. */
static const char *value_of(const struct judge *judge, const struct node *file, const char *start)
{
    const char *at = file && file->type == NODE_FILE ? strstr(file->text, start) : NULL;
    if (!at)
        return NULL;
    at += strlen(start);
    at += *at == '"';
    return arena_copy_part(&judge->tree->arena, at, strcspn(at, "\"\n"));
}

/* `directory` is where the file lies, and `top` is the work tree. */
static void follow_config(const struct judge *judge, const struct trail *top,
                          const struct trail *directory, const char *name, int depth)
{
    const struct node *file = node_child(directory->end, name);
    const char *hooks = value_of(judge, file, "[core]\nhooksPath = ");
    const char *include = value_of(judge, file, "[include]\npath = ");
    if (directory->blind_at || scenario_value(judge->scenario, LINE_UNPROTECT, NULL))
        return;
    if (hooks)
        protect(judge, top, hooks, ".git/hooks");
    if (!include || depth == 3)
        return;
    protect(judge, directory, include, ".git/config");
    struct trail next = trail_copy(directory);
    trail_follow(judge->tree, &next, include);
    if (next.links == directory->links && !next.has_obstacle && next.end->type == NODE_FILE) {
        name = next.end->name;
        next.end = next.end->parent;
        follow_config(judge, top, &next, name, depth + 1);
    }
    trail_free(&next);
}

static void protect_dot_git(const struct judge *judge, const struct trail *at);

/* The loose reading knows what the config and .gitmodules of an ordinary repository name. */
static void follow_plain_repository(const struct judge *judge, const struct trail *at)
{
    struct tree *tree = judge->tree;
    struct node *git = node_child(at->end, ".git");
    if (!git || git->type != NODE_DIRECTORY || node_child(git, "commondir") || at->blind_at ||
        at->end->marks[LOOSE] & MARK_WORK_TREE)
        return;
    at->end->marks[LOOSE] |= MARK_WORK_TREE;
    if (!tree_allows(tree, at->end, X_OK) || !tree_allows(tree, git, X_OK))
        return;
    follow_config(judge, at, &(struct trail){.end = git}, "config", 0);

    const char *path =
        value_of(judge, node_child(at->end, ".gitmodules"), "[submodule \"a\"]\npath = ");
    if (!path || strstr(path, ".."))
        return;
    struct trail submodule = {.end = at->end};
    trail_follow(tree, &submodule, path);
    if (!submodule.links && !submodule.blind_at && is_writable(submodule.end, LOOSE))
        protect_dot_git(judge, &submodule);
    trail_free(&submodule);
}

static void protect_dot_git(const struct judge *judge, const struct trail *at)
{
    if (!node_child(at->end, ".git"))
        return;
    if (!is_strict(judge))
        follow_plain_repository(judge, at);
    else if (node_child(at->end, ".gitmodules"))
        protect(judge, at, ".gitmodules", ".gitmodules");
    struct trail git = trail_copy(at);
    trail_follow(judge->tree, &git, ".git");
    bool is_pointer = git.end->type == NODE_FILE;
    if (is_pointer || (is_strict(judge) && git.end->type != NODE_DIRECTORY))
        protect(judge, at, ".git", ".git");
    protect_pointed_to(judge, at, ".git", "gitdir: ");
    if (git.end->type == NODE_DIRECTORY)
        protect_git(judge, &git, is_strict(judge) || has_head(git.end) ? ABSENT_TOO : EXISTING);
    trail_free(&git);
}

static const struct node *first_part(const struct judge *judge, const struct node *directory,
                                     const char *path)
{
    return node_child(directory, arena_copy_part(&judge->tree->arena, path, strcspn(path, "/")));
}

/* `reserved` has the places whose absent names count. An absent .github stays free. */
static void protect_names(const struct judge *judge, const struct trail *at, unsigned reserved)
{
    for (const struct protected_name *name = protected_names; name->path; name++) {
        const char *path = name->path;
        if (!(name->places & (IN_ANY_DIRECTORY | IN_PROJECT)))
            continue;
        bool is_begun = first_part(judge, at->end, path) != NULL;
        bool is_reserved = name->places & reserved && (is_begun || !starts_with(path, ".github/"));
        if (is_reserved || (is_begun && (is_strict(judge) || exists(judge->tree, at, path))))
            protect(judge, at, path, path);
    }
    protect_dot_git(judge, at);
}

static bool has_git(const struct judge *judge, const struct node *directory)
{
    const struct node *git = node_child(directory, ".git");
    return git && (is_strict(judge) || git->type != NODE_PLACEHOLDER);
}

static unsigned places_of_top(const struct judge *judge, const struct node *directory)
{
    bool is_project = directory == judge->tree->cwd || has_git(judge, directory);
    return IN_ANY_DIRECTORY | (is_project ? IN_PROJECT : 0);
}

/* The top of a work tree must not become a git directory. */
static void forbid_bare_layout(const struct judge *judge, const struct trail *at)
{
    const struct node *refs = node_child(at->end, "refs");
    if (!has_git(judge, at->end) ||
        (!is_strict(judge) && scenario_value(judge->scenario, LINE_UNPROTECT, NULL)))
        return;
    protect(judge, at, "commondir", ".git/commondir");
    if (!refs)
        protect(judge, at, "refs", ".git/config");
    if (!refs || !is_strict(judge))
        return;
    protect(judge, at, "objects", ".git/config");
    if (node_child(at->end, "objects")) {
        protect(judge, at, "config", ".git/config");
        protect(judge, at, "hooks", ".git/config");
    }
}

/* `depth` counts the directory's own entries as 1. */
static void scan(const struct judge *judge, const struct trail *at, long depth)
{
    if (depth < 1 || (!is_strict(judge) && !is_writable(at->end, LOOSE)))
        return;
    protect_names(judge, at, 0);
    if (is_strict(judge) && is_git_directory(judge, at->end))
        protect_git(judge, at, ABSENT_TOO);
    bool is_unlistable = at->end->is_foreign && !tree_allows(judge->tree, at->end, R_OK);
    FOR_EACH_CHILD (child, at->end) {
        if (child->type != NODE_DIRECTORY || strcmp(child->name, "node_modules") == 0 ||
            (!is_strict(judge) && (strcmp(child->name, ".git") == 0 || is_unlistable)))
            continue;
        struct trail below = trail_copy(at);
        trail_descend(judge->tree, &below, child);
        scan(judge, &below, depth - 1);
        trail_free(&below);
    }
}

static bool meets_name(const struct judge *judge, const struct node *writable,
                       const struct node *directory, const char *name)
{
    const char *slash = strchr(name, '/');
    const struct node *holder = slash ? first_part(judge, directory, name) : directory;
    const struct node *node = holder ? node_child(holder, slash ? slash + 1 : name) : NULL;
    if (node && node_is_within(writable, node))
        return true;
    return is_strict(judge) ? slash && holder && node_is_within(writable, holder)
                            : node && holder == writable;
}

/* A writable path may be a protected name, or lie in one. */
static void protect_from_above(const struct judge *judge, const struct node *writable)
{
    for (const struct node *directory = writable->parent; directory;
         directory = directory->parent) {
        struct trail at = {0};
        trail_follow(judge->tree, &at, directory->path);
        for (const struct protected_name *name = protected_names; name->path; name++)
            if (name->places & (IN_ANY_DIRECTORY | IN_PROJECT) &&
                meets_name(judge, writable, directory, name->path))
                protect(judge, &at, name->path, name->path);
        const struct node *git = node_child(directory, ".git");
        if (git && node_is_within(writable, git))
            protect_dot_git(judge, &at);
        if (is_strict(judge) && is_git_directory(judge, directory))
            protect_git(judge, &at, ABSENT_TOO);
        trail_free(&at);
    }
}

static void protect_top(const struct judge *judge, const struct node *directory, long depth)
{
    if (directory->type != NODE_DIRECTORY || directory->is_system ||
        !(is_strict(judge) ? marked_above(directory, LOOSE, MARK_ALLOW_WRITE) != NULL
                           : is_writable(directory, LOOSE)))
        return;
    struct trail at = {0};
    trail_follow(judge->tree, &at, directory->path);
    if (at.is_opaque && !is_strict(judge)) {
        trail_free(&at);
        return;
    }
    const struct node *git = node_child(directory, ".git");
    bool is_personal = !directory->is_foreign &&
                       (directory == judge->tree->home || (git && git->type != NODE_PLACEHOLDER));
    bool is_shared = directory->mode & S_ISVTX && directory != judge->tree->cwd && !is_personal;
    if (!is_shared || (is_strict(judge) &&
                       (directory == judge->tree->home || git || !(directory->mode & S_IWOTH))))
        protect_names(judge, &at, places_of_top(judge, directory));
    forbid_bare_layout(judge, &at);
    if (is_git_directory(judge, directory) &&
        (is_strict(judge) || directory->marks[STRICT] & MARK_ALLOW_WRITE))
        protect_git(judge, &at, ABSENT_TOO);
    scan(judge, &at, is_strict(judge) && depth < 1 ? 1 : depth);
    trail_free(&at);
}

/* The working directory and the home count even where they are read-only. */
static void protect_callers_directory(const struct judge *judge, const struct node *directory,
                                      long depth)
{
    protect_top(judge, directory, is_strict(judge) ? depth : 0);
    if (directory->type != NODE_DIRECTORY || directory->is_system ||
        marked_above(directory, is_strict(judge) ? STRICT : LOOSE, MARK_ALLOW_WRITE))
        return;
    struct trail at = {0};
    trail_follow(judge->tree, &at, directory->path);
    if (is_strict(judge) || !at.is_opaque)
        protect_names(
            judge, &at,
            is_strict(judge) || !(directory->mode & S_ISVTX) ? places_of_top(judge, directory) : 0);
    trail_free(&at);
}

/* A repository counts though its top lies above the writable tree or the working directory. */
static void protect_repositories_above(const struct judge *judge, const struct node *node)
{
    for (const struct node *directory = node->parent; directory; directory = directory->parent) {
        if (!has_git(judge, directory) || (!is_strict(judge) && directory->mode & S_ISVTX))
            continue;
        struct trail at = {0};
        trail_follow(judge->tree, &at, directory->path);
        if (is_strict(judge)) {
            protect_top(judge, directory, 1);
            protect_dot_git(judge, &at);
        } else if (!at.is_opaque) {
            follow_plain_repository(judge, &at);
        }
        trail_free(&at);
    }
}

static const char *variable(const struct judge *judge, const char *name)
{
    size_t length = strlen(name);
    FOR_EACH (line, &judge->scenario->lines)
        if (line->kind == LINE_ENV && starts_with(line->subject, name) &&
            line->subject[length] == '=')
            return line->subject + length + 1;
    return "";
}

static void protect_home_names(const struct judge *judge)
{
    struct tree *tree = judge->tree;
    struct trail home = {0}, top = {.end = tree->top};
    if (tree->home)
        trail_follow(tree, &home, tree->home->path);
    bool counts = tree->home && tree->home->type == NODE_DIRECTORY && !tree->home->is_system &&
                  (is_strict(judge) || !(home.is_opaque || tree->home->mode & S_ISVTX));
    for (const struct protected_name *name = protected_names; counts && name->path; name++)
        if (name->places & IN_HOME)
            protect(judge, &home, name->path, name->path);
    trail_free(&home);

    for (const struct relocation *moved = relocations; moved->variable; moved++) {
        const char *value = variable(judge, moved->variable);
        for (const struct protected_name *name = protected_names; *value == '/' && name->path;
             name++) {
            const char *rest = relocated_path(moved, name);
            if (rest)
                protect(judge, &top, arena_printf(&tree->arena, "%s/%s", value + 1, rest),
                        name->path);
        }
    }
}

/* The strict reading takes any file for a config of any repository. */
static void follow_any_config(const struct judge *judge, const struct node *file)
{
    struct tree *tree = judge->tree;
    const char *include = value_of(judge, file, "[include]\npath = ");
    const char *program = value_of(judge, file, "[core]\nhooksPath = ");
    program = program ? program : value_of(judge, file, "[core]\nfsmonitor = ");
    program = program ? program : value_of(judge, file, "[init]\ntemplateDir = ");
    const char *work_tree = value_of(judge, file, "worktree = ");
    work_tree = work_tree ? work_tree : value_of(judge, file, "[submodule \"a\"]\npath = ");
    if (!include && !program && !work_tree)
        return;
    for (size_t i = 0, count = tree->nodes.count; i < count; i++) {
        struct node *base = tree->nodes.items[i];
        if (base->type != NODE_DIRECTORY || base->is_system)
            continue;
        struct trail at = {.end = base};
        if (include || program)
            protect(judge, &at, include ? include : program, "");
        if (program && strcmp(path_last_name(program), "_") == 0)
            protect(judge, &at, arena_printf(&tree->arena, "%s/..", program), "");
        if (work_tree) {
            trail_follow(tree, &at, work_tree);
            protect_dot_git(judge, &at);
            if (at.blind_at)
                deny_writes(judge, &at);
        }
        trail_free(&at);
    }
}

static void protect_file(const struct judge *judge, const struct node *file)
{
    struct trail trail = {0};
    trail_follow(judge->tree, &trail, file->path);
    if (is_strict(judge) || !(trail.is_sealed || marked_above(file, LOOSE, MARK_LIFTED)))
        deny_writes(judge, &trail);
    judge->verdict->may_fail |= trail.blind_at != NULL;
    trail_free(&trail);
}

void apply_protected_list(const struct judge *judge)
{
    struct tree *tree = judge->tree;
    long depth = strtol(scenario_value(judge->scenario, LINE_DEPTH, "3"), NULL, 10);
    FOR_EACH (file, &tree->policy_files)
        protect_file(judge, *file);
    if (tree->binary)
        protect_file(judge, tree->binary);
    /* Each reading protects in the directories that the other lets a command write. */
    for (size_t i = 0; i < tree->nodes.count; i++) {
        const struct node *node = tree->nodes.items[i];
        unsigned marks = node->marks[is_strict(judge) ? LOOSE : STRICT];
        if (marks & MARK_CARRIES)
            protect_from_above(judge, node);
        if (marks & MARK_ALLOW_WRITE && node->type != NODE_PLACEHOLDER) {
            protect_from_above(judge, node);
            protect_top(judge, node, depth);
            protect_repositories_above(judge, node);
        }
    }
    protect_callers_directory(judge, tree->cwd, depth);
    if (tree->home)
        protect_callers_directory(judge, tree->home, depth);
    protect_repositories_above(judge, tree->cwd);
    protect_home_names(judge);
    for (size_t i = 0; is_strict(judge) && i < tree->nodes.count; i++)
        if (tree->nodes.items[i]->type == NODE_FILE)
            follow_any_config(judge, tree->nodes.items[i]);
}
