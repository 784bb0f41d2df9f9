/* The oracle's reading of the protected list. It shares the table of names, and no logic. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/resolver/internal.h"
#include "launcher/resolve/resolve.h"

/* Which of a directory's protected names count. */
enum scope { EXISTING, ABSENT_TOO };

static bool is_strict(const struct oracle *oracle)
{
    return oracle->reading == STRICT;
}

static bool is_exempt_by_name(const struct oracle *oracle, const char *name)
{
    FOR_EACH (line, &oracle->scenario->lines) {
        if (line->kind != LINE_UNPROTECT)
            continue;
        if (strcmp(line->subject, name) == 0)
            return true;
        /* ".git" or ".git/config" may stand for all that git reads, ".claude" for all its own. */
        bool is_kin = starts_with(name, line->subject) ||
                      (starts_with(name, ".git") && strcmp(line->subject, ".git/config") == 0 &&
                       (!name[4] || (name[4] == '/' && strcmp(name, ".git/hooks") != 0)));
        if (is_kin && !is_strict(oracle))
            return true;
    }
    return false;
}

static bool is_exempt_by_path(const struct oracle *oracle, const struct oracle_walk *walk)
{
    FOR_EACH (node, &walk->passed)
        if (!is_strict(oracle) && marked_above(*node, LOOSE, MARK_EXEMPT))
            return true;
    return false;
}

static bool exists(struct mock_tree *tree, const struct oracle_walk *at, const char *path)
{
    const char *slash = strchr(path, '/');
    if (!slash) {
        const struct mock_node *node = node_child(at->end, path);
        return node && node->type != NODE_PLACEHOLDER;
    }
    struct oracle_walk walk = {.end = at->end};
    oracle_walk_follow(tree, &walk, arena_copy_part(&tree->arena, path, (size_t)(slash - path)));
    oracle_walk_free(&walk);
    return exists(tree, &walk, slash + 1);
}

/* Outside the writable directories, the manual promises a look at only a few symlinks. */
static bool follows_links_in(const struct oracle *oracle, const struct mock_node *directory,
                             const char *path)
{
    const struct mock_node *first =
        node_child(directory, arena_copy_part(&oracle->tree->arena, path, strcspn(path, "/")));
    return marked_above(directory, STRICT, MARK_ALLOW_WRITE) || directory == oracle->tree->home ||
           directory == oracle->tree->cwd || (first && first->marks[STRICT] & MARK_CARRIES);
}

static bool holds_a_top(const struct mock_tree *tree, const struct oracle_walk *walk)
{
    FOR_EACH (node, &tree->nodes) {
        if (!((*node)->marks[LOOSE] & MARK_ALLOW_WRITE) && *node != tree->cwd)
            continue;
        if (node_is_within(*node, walk->end))
            return true;
        for (const struct unsearchable_directory *closed = walk->blocked_at; closed;
             closed = closed->earlier)
            if (node_is_within(*node, closed->node))
                return true;
    }
    return false;
}

static bool is_surely_top(const struct mock_tree *tree, const struct mock_node *directory)
{
    return !(directory->mode & S_ISVTX) &&
           (directory == tree->cwd || directory == tree->home ||
            (directory->marks[STRICT] & MARK_ALLOW_WRITE &&
             !marked_above(directory->parent, LOOSE, MARK_ALLOW_WRITE)));
}

/* The broker keeps the names that are reserved at a top, and those of a top's own .git. */
static bool may_be_removed(const struct oracle *oracle, const struct mock_node *directory,
                           const char *name)
{
    if (!oracle->has_broker || is_strict(oracle))
        return false;
    if (starts_with(name, ".git/"))
        return strcmp(directory->name, ".git") != 0 ||
               !is_surely_top(oracle->tree, directory->parent);
    for (const struct protected_name *entry = protected_names; entry->path; entry++)
        if (strcmp(entry->path, name) == 0 && entry->places & IN_PROJECT &&
            directory != oracle->tree->cwd)
            return true;
    return !is_surely_top(oracle->tree, directory);
}

/* `name` is what the list calls the file at `path`. */
static void protect(const struct oracle *oracle, const struct oracle_walk *at, const char *path,
                    const char *name)
{
    if (is_exempt_by_name(oracle, name))
        return;
    struct oracle_walk walk = oracle_walk_copy(at);
    oracle_walk_follow(oracle->tree, &walk, path);
    bool is_exempt =
        is_strict(oracle)
            ? at->end->marks[STRICT] & MARK_EXEMPT && strcmp(path, name) == 0
            : is_exempt_by_path(oracle, &walk) || marked_above(at->end, LOOSE, MARK_EXEMPT);
    bool is_found = !walk.is_sealed && (!walk.links || follows_links_in(oracle, at->end, path));
    bool is_nested = walk.links == at->links && may_be_removed(oracle, at->end, name);
    if (!is_exempt && is_found && is_nested && !walk.has_obstacle)
        walk.end->marks[LOOSE] |= MARK_NESTED;
    else if (!is_exempt && !is_nested && (is_strict(oracle) || is_found))
        deny_writes(oracle, &walk);
    /* A symlink or a config value, which has no name, that would make a writable tree read-only. */
    if ((walk.links || !*name) && is_strict(oracle))
        oracle->verdict->may_fail |= holds_a_top(oracle->tree, &walk);
    oracle->verdict->differs_on_disk |= walk.end->is_system;
    oracle->verdict->may_fail |= walk.end->is_system || (walk.blocked_at && !walk.is_sealed);
    oracle_walk_free(&walk);
}

static bool enables_worktree_config(const struct mock_node *git)
{
    const struct mock_node *config = node_child(git, "config");
    return config && !node_child(git, "commondir") && config->type == NODE_FILE &&
           strstr(config->text, "worktreeConfig = true");
}

static bool has_head(const struct mock_node *directory)
{
    const struct mock_node *head = node_child(directory, "HEAD");
    return head && head->type == NODE_FILE;
}

static bool has_directory(const struct mock_node *directory, const char *name)
{
    const struct mock_node *child = node_child(directory, name);
    return child && child->type == NODE_DIRECTORY;
}

static bool is_git_directory(const struct oracle *oracle, const struct mock_node *directory)
{
    if (is_strict(oracle))
        return node_child(directory, "HEAD") || node_child(directory, "objects") ||
               strcmp(directory->name, ".git") == 0;
    return has_head(directory) &&
           (strcmp(directory->name, ".git") == 0 ||
            (has_directory(directory, "objects") && has_directory(directory, "refs")));
}

static void protect_git(const struct oracle *oracle, const struct oracle_walk *at,
                        enum scope scope);

static void each_subdirectory(const struct oracle *oracle, const struct oracle_walk *at,
                              void (*visit)(const struct oracle *, const struct oracle_walk *))
{
    bool is_unlistable =
        at->end->type == NODE_DIRECTORY && !tree_allows(oracle->tree, at->end, R_OK | X_OK);
    if (is_unlistable && is_strict(oracle))
        deny_writes(oracle, at);
    if (is_unlistable && !is_strict(oracle) && at->end->is_foreign)
        return;
    FOR_EACH_CHILD (child, at->end) {
        struct oracle_walk below = oracle_walk_copy(at);
        if (child->type == NODE_DIRECTORY) {
            oracle_walk_descend(oracle->tree, &below, child);
            visit(oracle, &below);
        } else if (child->type == NODE_SYMLINK && is_strict(oracle)) {
            oracle_walk_follow(oracle->tree, &below, child->name);
            protect_git(oracle, &below, ABSENT_TOO);
        }
        oracle_walk_free(&below);
    }
}

/* A submodule's name may hold slashes. */
static void protect_module(const struct oracle *oracle, const struct oracle_walk *at)
{
    if (is_strict(oracle) || has_head(at->end))
        protect_git(oracle, at, ABSENT_TOO);
    if (is_strict(oracle) || !(node_child(at->end, "HEAD") || node_child(at->end, "config") ||
                               node_child(at->end, "commondir")))
        each_subdirectory(oracle, at, protect_module);
}

static void protect_worktree(const struct oracle *oracle, const struct oracle_walk *at)
{
    if (is_strict(oracle)) {
        protect_module(oracle, at);
    } else if (has_head(at->end)) {
        protect(oracle, at, "commondir", ".git/commondir");
        const struct mock_node *common = node_child(at->end, "commondir");
        if (common && common->type == NODE_FILE && strcmp(common->text, "../..\n") == 0 &&
            enables_worktree_config(at->end->parent->parent))
            protect(oracle, at, "config.worktree", ".git/config.worktree");
    }
}

static void protect_inner_gits(const struct oracle *oracle, const struct oracle_walk *at,
                               const char *name,
                               void (*visit)(const struct oracle *, const struct oracle_walk *))
{
    struct oracle_walk inner = oracle_walk_copy(at);
    oracle_walk_follow(oracle->tree, &inner, name);
    bool is_link = inner.links > at->links;
    if (is_strict(oracle) && node_child(at->end, name))
        mark_passed(oracle, &inner, MARK_PINNED);
    if (!is_link || is_strict(oracle))
        each_subdirectory(oracle, &inner, visit);
    oracle_walk_free(&inner);
}

/* Or one run could disguise the directory for the next. */
static void pin_what_makes_it_git(const struct mock_node *directory)
{
    FOR_EACH_CHILD (child, directory)
        if (child->type != NODE_ABSENT &&
            (strcmp(child->name, "HEAD") == 0 || strcmp(child->name, "objects") == 0 ||
             strcmp(child->name, "refs") == 0))
            child->marks[STRICT] |= MARK_PINNED;
}

/* The manual names the files that point git elsewhere, and says nothing of where they lead. */
static void protect_pointed_to(const struct oracle *oracle, const struct oracle_walk *at,
                               const char *name, const char *prefix)
{
    struct oracle_walk walk = oracle_walk_copy(at);
    oracle_walk_follow(oracle->tree, &walk, name);
    bool may_be_any_file = !*prefix && walk.links > at->links; /* whose text must stay unread */
    if (is_strict(oracle) && walk.end->type == NODE_FILE && !may_be_any_file &&
        starts_with(walk.end->text, prefix)) {
        const char *target = walk.end->text + strlen(prefix);
        walk.end = at->end;
        walk.links = 0;
        oracle_walk_follow(
            oracle->tree, &walk,
            arena_copy_part(&oracle->tree->arena, target,
                            strlen(target) - (*target && target[strlen(target) - 1] == '\n')));
        if (walk.end->type == NODE_DIRECTORY && !walk.is_opaque)
            protect_git(oracle, &walk, ABSENT_TOO);
        if (walk.end->type != NODE_DIRECTORY || walk.blocked_at)
            deny_writes(oracle, &walk);
    }
    oracle_walk_free(&walk);
}

/* Git follows a hook that is a symlink. Any name may count, since some spellings fold to a hook's.
 */
static void protect_linked_hooks(const struct oracle *oracle, const struct oracle_walk *at)
{
    struct oracle_walk hooks = oracle_walk_copy(at);
    oracle_walk_follow(oracle->tree, &hooks, "hooks");
    FOR_EACH_CHILD (hook, hooks.end)
        if (hook->type == NODE_SYMLINK)
            protect(oracle, &hooks, hook->name, ".git/hooks");
    oracle_walk_free(&hooks);
}

static void protect_git(const struct oracle *oracle, const struct oracle_walk *at, enum scope scope)
{
    static const char *const names[] = {".git/hooks", ".git/config", ".git/commondir",
                                        ".git/config.worktree"};
    bool has_own_config = is_strict(oracle) || enables_worktree_config(at->end);
    for (size_t i = 0; i < COUNT_OF(names) - !has_own_config; i++) {
        const char *path = strchr(names[i], '/') + 1;
        if (scope == ABSENT_TOO || exists(oracle->tree, at, path))
            protect(oracle, at, path, names[i]);
    }
    if (at->end->marks[oracle->reading] & MARK_GIT)
        return;
    at->end->marks[oracle->reading] |= MARK_GIT;
    if (is_strict(oracle)) {
        pin_what_makes_it_git(at->end);
        protect_linked_hooks(oracle, at);
    }
    protect_pointed_to(oracle, at, "commondir", "");
    protect_inner_gits(oracle, at, "modules", protect_module);
    protect_inner_gits(oracle, at, "worktrees", protect_worktree);
}

/* The value that follows `start` in a file, in the few forms that the generator writes. */
static const char *value_of(const struct oracle *oracle, const struct mock_node *file,
                            const char *start)
{
    const char *at = file && file->type == NODE_FILE ? strstr(file->text, start) : NULL;
    if (!at)
        return NULL;
    at += strlen(start);
    at += *at == '"';
    return arena_copy_part(&oracle->tree->arena, at, strcspn(at, "\"\n"));
}

/* `directory` is where the file lies, and `top` is the work tree. */
static void follow_config(const struct oracle *oracle, const struct oracle_walk *top,
                          const struct oracle_walk *directory, const char *name, int depth)
{
    const struct mock_node *file = node_child(directory->end, name);
    const char *hooks = value_of(oracle, file, "[core]\nhooksPath = ");
    const char *include = value_of(oracle, file, "[include]\npath = ");
    if (directory->blocked_at || scenario_value(oracle->scenario, LINE_UNPROTECT, NULL))
        return;
    if (hooks)
        protect(oracle, top, hooks, ".git/hooks");
    if (!include || depth == 3)
        return;
    protect(oracle, directory, include, ".git/config");
    struct oracle_walk next = oracle_walk_copy(directory);
    oracle_walk_follow(oracle->tree, &next, include);
    if (next.links == directory->links && !next.has_obstacle && next.end->type == NODE_FILE) {
        name = next.end->name;
        next.end = next.end->parent;
        follow_config(oracle, top, &next, name, depth + 1);
    }
    oracle_walk_free(&next);
}

static void protect_dot_git(const struct oracle *oracle, const struct oracle_walk *at);

/* The loose reading knows what the config and .gitmodules of an ordinary repository name. */
static void follow_plain_repository(const struct oracle *oracle, const struct oracle_walk *at)
{
    struct mock_tree *tree = oracle->tree;
    struct mock_node *git = node_child(at->end, ".git");
    if (!git || git->type != NODE_DIRECTORY || node_child(git, "commondir") || at->blocked_at ||
        at->end->marks[LOOSE] & MARK_WORK_TREE)
        return;
    at->end->marks[LOOSE] |= MARK_WORK_TREE;
    if (!tree_allows(tree, at->end, X_OK) || !tree_allows(tree, git, X_OK))
        return;
    follow_config(oracle, at, &(struct oracle_walk){.end = git}, "config", 0);

    const char *path =
        value_of(oracle, node_child(at->end, ".gitmodules"), "[submodule \"a\"]\npath = ");
    if (!path || strstr(path, ".."))
        return;
    struct oracle_walk submodule = {.end = at->end};
    oracle_walk_follow(tree, &submodule, path);
    if (!submodule.links && !submodule.blocked_at && is_writable(submodule.end, LOOSE))
        protect_dot_git(oracle, &submodule);
    oracle_walk_free(&submodule);
}

static void protect_dot_git(const struct oracle *oracle, const struct oracle_walk *at)
{
    if (!node_child(at->end, ".git"))
        return;
    if (!is_strict(oracle))
        follow_plain_repository(oracle, at);
    else if (node_child(at->end, ".gitmodules"))
        protect(oracle, at, ".gitmodules", ".gitmodules");
    if (is_strict(oracle) && oracle->has_broker)
        protect(oracle, at, ".lfsconfig", ".lfsconfig");
    struct oracle_walk git = oracle_walk_copy(at);
    oracle_walk_follow(oracle->tree, &git, ".git");
    bool is_pointer = git.end->type == NODE_FILE;
    if (is_pointer || (is_strict(oracle) && git.end->type != NODE_DIRECTORY))
        protect(oracle, at, ".git", ".git");
    protect_pointed_to(oracle, at, ".git", "gitdir: ");
    if (git.end->type == NODE_DIRECTORY)
        protect_git(oracle, &git, is_strict(oracle) || has_head(git.end) ? ABSENT_TOO : EXISTING);
    oracle_walk_free(&git);
}

static const struct mock_node *first_part(const struct oracle *oracle,
                                          const struct mock_node *directory, const char *path)
{
    return node_child(directory, arena_copy_part(&oracle->tree->arena, path, strcspn(path, "/")));
}

/* `reserved` has the places whose absent names count. With placeholders, an absent .github
 * stays free. */
static void protect_names(const struct oracle *oracle, const struct oracle_walk *at,
                          unsigned reserved)
{
    for (const struct protected_name *name = protected_names; name->path; name++) {
        const char *path = name->path;
        if (!(name->places & (IN_ANY_DIRECTORY | IN_PROJECT)))
            continue;
        bool is_begun = first_part(oracle, at->end, path) != NULL;
        bool is_reserved = name->places & reserved &&
                           (is_begun || oracle->has_broker || !starts_with(path, ".github/"));
        if (is_reserved || (is_begun && (is_strict(oracle) || exists(oracle->tree, at, path))))
            protect(oracle, at, path, path);
    }
    protect_dot_git(oracle, at);
}

static bool has_git(const struct oracle *oracle, const struct mock_node *directory)
{
    const struct mock_node *git = node_child(directory, ".git");
    return git && (is_strict(oracle) || git->type != NODE_PLACEHOLDER);
}

static unsigned places_of_top(const struct oracle *oracle, const struct mock_node *directory)
{
    bool is_project = directory == oracle->tree->cwd || has_git(oracle, directory);
    return IN_ANY_DIRECTORY | (is_project ? IN_PROJECT : 0);
}

/* The top of a work tree must not become a git directory. */
static void forbid_bare_layout(const struct oracle *oracle, const struct oracle_walk *at)
{
    const struct mock_node *refs = node_child(at->end, "refs");
    if (oracle->has_broker || !has_git(oracle, at->end) ||
        (!is_strict(oracle) && scenario_value(oracle->scenario, LINE_UNPROTECT, NULL)))
        return;
    protect(oracle, at, "commondir", ".git/commondir");
    if (!refs)
        protect(oracle, at, "refs", ".git/config");
    if (!refs || !is_strict(oracle))
        return;
    protect(oracle, at, "objects", ".git/config");
    if (node_child(at->end, "objects")) {
        protect(oracle, at, "config", ".git/config");
        protect(oracle, at, "hooks", ".git/config");
    }
}

/* `depth` counts the directory's own entries as 1. */
static void scan(const struct oracle *oracle, const struct oracle_walk *at, long depth)
{
    if (depth < 1 || (!is_strict(oracle) && !is_writable(at->end, LOOSE)))
        return;
    protect_names(oracle, at, 0);
    if (is_strict(oracle) && is_git_directory(oracle, at->end))
        protect_git(oracle, at, ABSENT_TOO);
    bool is_unlistable = at->end->is_foreign && !tree_allows(oracle->tree, at->end, R_OK);
    FOR_EACH_CHILD (child, at->end) {
        if (child->type != NODE_DIRECTORY || strcmp(child->name, "node_modules") == 0 ||
            child->marks[LOOSE] & MARK_OWN_HOME ||
            (!is_strict(oracle) && (strcmp(child->name, ".git") == 0 || is_unlistable)))
            continue;
        struct oracle_walk below = oracle_walk_copy(at);
        oracle_walk_descend(oracle->tree, &below, child);
        scan(oracle, &below, depth - 1);
        oracle_walk_free(&below);
    }
}

static bool meets_name(const struct oracle *oracle, const struct mock_node *writable,
                       const struct mock_node *directory, const char *name)
{
    const char *slash = strchr(name, '/');
    const struct mock_node *holder = slash ? first_part(oracle, directory, name) : directory;
    const struct mock_node *node = holder ? node_child(holder, slash ? slash + 1 : name) : NULL;
    if (node && node_is_within(writable, node))
        return true;
    return is_strict(oracle) ? slash && holder && node_is_within(writable, holder)
                             : node && holder == writable;
}

/* A writable path may be a protected name, or lie in one. */
static void protect_from_above(const struct oracle *oracle, const struct mock_node *writable)
{
    for (const struct mock_node *directory = writable->parent; directory;
         directory = directory->parent) {
        struct oracle_walk at = {0};
        oracle_walk_follow(oracle->tree, &at, directory->path);
        for (const struct protected_name *name = protected_names; name->path; name++)
            if (name->places & (IN_ANY_DIRECTORY | IN_PROJECT) &&
                meets_name(oracle, writable, directory, name->path))
                protect(oracle, &at, name->path, name->path);
        const struct mock_node *git = node_child(directory, ".git");
        if (git && node_is_within(writable, git))
            protect_dot_git(oracle, &at);
        if (is_strict(oracle) && is_git_directory(oracle, directory))
            protect_git(oracle, &at, ABSENT_TOO);
        oracle_walk_free(&at);
    }
}

/* No name is reserved for an allow_write within another, unless it names a project. */
static bool adds_nothing(const struct oracle *oracle, const struct mock_node *directory)
{
    const struct mock_node *git = node_child(directory, ".git");
    if (directory == oracle->tree->cwd || directory == oracle->tree->home || !directory->parent ||
        (git && (is_strict(oracle) || git->type != NODE_PLACEHOLDER)))
        return false;
    if (!is_strict(oracle))
        return marked_above(directory->parent, LOOSE, MARK_ALLOW_WRITE) != NULL;
    return marked_above(directory->parent, STRICT, MARK_ALLOW_WRITE) &&
           node_mode_allows(directory, X_OK) &&
           !marked_above(directory, STRICT, MARK_DENY_READ | MARK_TMPFS);
}

static void protect_top(const struct oracle *oracle, const struct mock_node *directory, long depth)
{
    if (directory->type != NODE_DIRECTORY || directory->is_system ||
        !(is_strict(oracle) ? marked_above(directory, LOOSE, MARK_ALLOW_WRITE) != NULL
                            : is_writable(directory, LOOSE)))
        return;
    struct oracle_walk at = {0};
    oracle_walk_follow(oracle->tree, &at, directory->path);
    if (at.is_opaque && !is_strict(oracle)) {
        oracle_walk_free(&at);
        return;
    }
    const struct mock_node *git = node_child(directory, ".git");
    bool is_personal = !directory->is_foreign &&
                       (directory == oracle->tree->home || (git && git->type != NODE_PLACEHOLDER));
    bool is_shared = directory->mode & S_ISVTX && directory != oracle->tree->cwd && !is_personal;
    if (adds_nothing(oracle, directory))
        protect_names(oracle, &at, 0);
    else if (!is_shared || (is_strict(oracle) && (directory == oracle->tree->home || git ||
                                                  !(directory->mode & S_IWOTH))))
        protect_names(oracle, &at, places_of_top(oracle, directory));
    forbid_bare_layout(oracle, &at);
    if (is_git_directory(oracle, directory) &&
        (is_strict(oracle) || directory->marks[STRICT] & MARK_ALLOW_WRITE))
        protect_git(oracle, &at, ABSENT_TOO);
    scan(oracle, &at, is_strict(oracle) && depth < 1 ? 1 : depth);
    oracle_walk_free(&at);
}

/* The working directory and the home count even where they are read-only. */
static void protect_callers_directory(const struct oracle *oracle,
                                      const struct mock_node *directory, long depth)
{
    protect_top(oracle, directory, is_strict(oracle) ? depth : 0);
    if (directory->type != NODE_DIRECTORY || directory->is_system ||
        marked_above(directory, is_strict(oracle) ? STRICT : LOOSE, MARK_ALLOW_WRITE))
        return;
    struct oracle_walk at = {0};
    oracle_walk_follow(oracle->tree, &at, directory->path);
    if (is_strict(oracle) || !at.is_opaque)
        protect_names(oracle, &at,
                      is_strict(oracle) || !(directory->mode & S_ISVTX)
                          ? places_of_top(oracle, directory)
                          : 0);
    oracle_walk_free(&at);
}

/* A repository counts though its top lies above the writable tree or the working directory. */
static void protect_repositories_above(const struct oracle *oracle, const struct mock_node *node)
{
    for (const struct mock_node *directory = node->parent; directory;
         directory = directory->parent) {
        if (!has_git(oracle, directory) || (!is_strict(oracle) && directory->mode & S_ISVTX))
            continue;
        struct oracle_walk at = {0};
        oracle_walk_follow(oracle->tree, &at, directory->path);
        if (is_strict(oracle)) {
            protect_top(oracle, directory, 1);
            protect_dot_git(oracle, &at);
        } else if (!at.is_opaque) {
            follow_plain_repository(oracle, &at);
        }
        oracle_walk_free(&at);
    }
}

static const char *variable(const struct oracle *oracle, const char *name)
{
    size_t length = strlen(name);
    FOR_EACH (line, &oracle->scenario->lines)
        if (line->kind == LINE_ENV && starts_with(line->subject, name) &&
            line->subject[length] == '=')
            return line->subject + length + 1;
    return "";
}

static void protect_home_names(const struct oracle *oracle)
{
    struct mock_tree *tree = oracle->tree;
    struct oracle_walk home = {0}, top = {.end = tree->top};
    if (tree->home)
        oracle_walk_follow(tree, &home, tree->home->path);
    bool counts = tree->home && tree->home->type == NODE_DIRECTORY && !tree->home->is_system &&
                  (is_strict(oracle) || !(home.is_opaque || tree->home->mode & S_ISVTX));
    for (const struct protected_name *name = protected_names; counts && name->path; name++)
        if (name->places & IN_HOME)
            protect(oracle, &home, name->path, name->path);
    oracle_walk_free(&home);

    for (const struct relocation *moved = relocations; moved->variable; moved++) {
        const char *value = variable(oracle, moved->variable);
        for (const struct protected_name *name = protected_names; *value == '/' && name->path;
             name++) {
            const char *rest = relocated_path(moved, name);
            if (rest)
                protect(oracle, &top, arena_printf(&tree->arena, "%s/%s", value + 1, rest),
                        name->path);
        }
    }
}

/* The strict reading takes any file for a config of any repository. */
static void follow_any_config(const struct oracle *oracle, const struct mock_node *file)
{
    struct mock_tree *tree = oracle->tree;
    const char *include = value_of(oracle, file, "[include]\npath = ");
    const char *program = value_of(oracle, file, "[core]\nhooksPath = ");
    program = program ? program : value_of(oracle, file, "[core]\nfsmonitor = ");
    program = program ? program : value_of(oracle, file, "[init]\ntemplateDir = ");
    const char *work_tree = value_of(oracle, file, "worktree = ");
    work_tree = work_tree ? work_tree : value_of(oracle, file, "[submodule \"a\"]\npath = ");
    if (!include && !program && !work_tree)
        return;
    for (size_t i = 0, count = tree->nodes.count; i < count; i++) {
        struct mock_node *base = tree->nodes.items[i];
        if (base->type != NODE_DIRECTORY || base->is_system)
            continue;
        struct oracle_walk at = {.end = base};
        if (include || program)
            protect(oracle, &at, include ? include : program, "");
        if (program && strcmp(path_last_name(program), "_") == 0)
            protect(oracle, &at, arena_printf(&tree->arena, "%s/..", program), "");
        if (work_tree) {
            oracle_walk_follow(tree, &at, work_tree);
            protect_dot_git(oracle, &at);
            if (at.blocked_at)
                deny_writes(oracle, &at);
        }
        oracle_walk_free(&at);
    }
}

static void protect_file(const struct oracle *oracle, const struct mock_node *file)
{
    struct oracle_walk walk = {0};
    oracle_walk_follow(oracle->tree, &walk, file->path);
    if (is_strict(oracle) || !(walk.is_sealed || marked_above(file, LOOSE, MARK_EXEMPT)))
        deny_writes(oracle, &walk);
    oracle->verdict->may_fail |= walk.blocked_at != NULL;
    oracle_walk_free(&walk);
}

void apply_protected_list(const struct oracle *oracle)
{
    struct mock_tree *tree = oracle->tree;
    long depth = strtol(scenario_value(oracle->scenario, LINE_DEPTH, "3"), NULL, 10);
    FOR_EACH (file, &tree->policy_files)
        protect_file(oracle, *file);
    if (tree->binary)
        protect_file(oracle, tree->binary);
    if (tree->binary && is_strict(oracle))
        protect_file(oracle, tree_entry(tree, tree->binary->parent, "nsbox-tls"));
    /* Each reading protects in the directories that the other lets a command write. */
    for (size_t i = 0; i < tree->nodes.count; i++) {
        const struct mock_node *node = tree->nodes.items[i];
        unsigned marks = node->marks[is_strict(oracle) ? LOOSE : STRICT];
        if (marks & MARK_CARRIES)
            protect_from_above(oracle, node);
        if (marks & MARK_ALLOW_WRITE && node->type != NODE_PLACEHOLDER) {
            protect_from_above(oracle, node);
            if (!(node->marks[LOOSE] & MARK_OWN_HOME) || node == tree->cwd)
                protect_top(oracle, node, depth);
            protect_repositories_above(oracle, node);
        }
    }
    protect_callers_directory(oracle, tree->cwd, depth);
    if (tree->home)
        protect_callers_directory(oracle, tree->home, depth);
    protect_repositories_above(oracle, tree->cwd);
    protect_home_names(oracle);
    for (size_t i = 0; is_strict(oracle) && i < tree->nodes.count; i++)
        if (tree->nodes.items[i]->type == NODE_FILE)
            follow_any_config(oracle, tree->nodes.items[i]);
}
