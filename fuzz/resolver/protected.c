/* The oracle's reading of the protected list. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz/resolver/marks.h"

static const char *const protected_names[] = {
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".gitconfig",
    ".gitmodules",
    ".ripgreprc",
    ".mcp.json",
    ".vscode",
    ".idea",
    ".claude/commands",
    ".claude/agents",
    ".claude/settings.json",
    ".claude/settings.local.json",
};

/* Which of a folder's protected names count. */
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

/* Outside the writable folders, the manual promises a look at only a few links. */
static bool follows_links_in(const struct judge *judge, const struct node *folder, const char *path)
{
    const struct node *first =
        node_child(folder, arena_copy_part(&judge->tree->arena, path, strcspn(path, "/")));
    return marked_above(folder, STRICT, MARK_ALLOW_WRITE) || folder == judge->tree->home ||
           folder == judge->tree->cwd || (first && first->marks[STRICT] & MARK_CARRIES);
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

static bool has_head(const struct node *folder)
{
    const struct node *head = node_child(folder, "HEAD");
    return head && head->type == NODE_FILE;
}

static bool has_folder(const struct node *folder, const char *name)
{
    const struct node *child = node_child(folder, name);
    return child && child->type == NODE_FOLDER;
}

static bool is_git_directory(const struct judge *judge, const struct node *folder)
{
    if (is_strict(judge))
        return node_child(folder, "HEAD") || node_child(folder, "objects") ||
               strcmp(folder->name, ".git") == 0;
    return has_head(folder) && (strcmp(folder->name, ".git") == 0 ||
                                (has_folder(folder, "objects") && has_folder(folder, "refs")));
}

static void protect_git(const struct judge *judge, const struct trail *at, enum scope scope);

static void each_subfolder(const struct judge *judge, const struct trail *at,
                           void (*visit)(const struct judge *, const struct trail *))
{
    bool is_unlistable =
        at->end->type == NODE_FOLDER && !tree_allows(judge->tree, at->end, R_OK | X_OK);
    if (is_unlistable && is_strict(judge))
        deny_writes(judge, at);
    if (is_unlistable && !is_strict(judge) && at->end->is_foreign)
        return;
    FOR_EACH_CHILD (child, at->end) {
        struct trail below = trail_copy(at);
        if (child->type == NODE_FOLDER) {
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
        each_subfolder(judge, at, protect_module);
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
        each_subfolder(judge, &inner, visit);
    trail_free(&inner);
}

/* Or one run could disguise the folder for the next. */
static void fix_what_makes_it_git(const struct node *folder)
{
    FOR_EACH_CHILD (child, folder)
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
        if (trail.end->type == NODE_FOLDER && !trail.is_opaque)
            protect_git(judge, &trail, ABSENT_TOO);
        if (trail.end->type != NODE_FOLDER || trail.blind_at)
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

static void protect_dot_git(const struct judge *judge, const struct trail *at)
{
    if (!node_child(at->end, ".git"))
        return;
    struct trail git = trail_copy(at);
    trail_follow(judge->tree, &git, ".git");
    bool is_pointer = git.end->type == NODE_FILE;
    if (is_pointer || (is_strict(judge) && git.end->type != NODE_FOLDER))
        protect(judge, at, ".git", ".git");
    protect_pointed_to(judge, at, ".git", "gitdir: ");
    if (git.end->type == NODE_FOLDER)
        protect_git(judge, &git, is_strict(judge) || has_head(git.end) ? ABSENT_TOO : EXISTING);
    trail_free(&git);
}

static void protect_names(const struct judge *judge, const struct trail *at, enum scope scope)
{
    for (size_t i = 0; i < COUNT_OF(protected_names); i++) {
        const char *name = protected_names[i];
        const char *first = strchr(name, '/') ? ".claude" : name;
        bool is_begun = node_child(at->end, first) != NULL;
        if (scope == ABSENT_TOO ||
            (is_begun && (is_strict(judge) || exists(judge->tree, at, name))))
            protect(judge, at, name, name);
    }
    protect_dot_git(judge, at);
}

/* `depth` counts the folder's own entries as 1. */
static void scan(const struct judge *judge, const struct trail *at, long depth)
{
    if (depth < 1 || (!is_strict(judge) && !is_writable(at->end, LOOSE)))
        return;
    protect_names(judge, at, EXISTING);
    if (is_strict(judge) && is_git_directory(judge, at->end))
        protect_git(judge, at, ABSENT_TOO);
    bool is_unlistable = at->end->is_foreign && !tree_allows(judge->tree, at->end, R_OK);
    FOR_EACH_CHILD (child, at->end) {
        if (child->type != NODE_FOLDER || strcmp(child->name, "node_modules") == 0 ||
            (!is_strict(judge) && (strcmp(child->name, ".git") == 0 || is_unlistable)))
            continue;
        struct trail below = trail_copy(at);
        trail_descend(judge->tree, &below, child);
        scan(judge, &below, depth - 1);
        trail_free(&below);
    }
}

static bool meets_name(const struct judge *judge, const struct node *writable,
                       const struct node *folder, const char *name)
{
    const char *slash = strchr(name, '/');
    const struct node *holder = slash ? node_child(folder, ".claude") : folder;
    const struct node *node = holder ? node_child(holder, slash ? slash + 1 : name) : NULL;
    if (node && node_is_within(writable, node))
        return true;
    return is_strict(judge) ? slash && holder && node_is_within(writable, holder)
                            : node && holder == writable;
}

/* A writable path may be a protected name, or lie in one. */
static void protect_from_above(const struct judge *judge, const struct node *writable)
{
    for (const struct node *folder = writable->parent; folder; folder = folder->parent) {
        struct trail at = {0};
        trail_follow(judge->tree, &at, folder->path);
        for (size_t i = 0; i < COUNT_OF(protected_names); i++)
            if (meets_name(judge, writable, folder, protected_names[i]))
                protect(judge, &at, protected_names[i], protected_names[i]);
        const struct node *git = node_child(folder, ".git");
        if (git && node_is_within(writable, git))
            protect_dot_git(judge, &at);
        if (is_strict(judge) && is_git_directory(judge, folder))
            protect_git(judge, &at, ABSENT_TOO);
        trail_free(&at);
    }
}

static void protect_top(const struct judge *judge, const struct node *folder, long depth)
{
    if (folder->type != NODE_FOLDER || folder->is_system ||
        !(is_strict(judge) ? marked_above(folder, LOOSE, MARK_ALLOW_WRITE) != NULL
                           : is_writable(folder, LOOSE)))
        return;
    struct trail at = {0};
    trail_follow(judge->tree, &at, folder->path);
    if (at.is_opaque && !is_strict(judge)) {
        trail_free(&at);
        return;
    }
    const struct node *git = node_child(folder, ".git");
    bool is_personal = !folder->is_foreign &&
                       (folder == judge->tree->home || (git && git->type != NODE_PLACEHOLDER));
    bool is_shared = folder->mode & S_ISVTX && folder != judge->tree->cwd && !is_personal;
    if (!is_shared ||
        (is_strict(judge) && (folder == judge->tree->home || git || !(folder->mode & S_IWOTH))))
        protect_names(judge, &at, ABSENT_TOO);
    if (is_git_directory(judge, folder) &&
        (is_strict(judge) || folder->marks[STRICT] & MARK_ALLOW_WRITE))
        protect_git(judge, &at, ABSENT_TOO);
    scan(judge, &at, is_strict(judge) && depth < 1 ? 1 : depth);
    trail_free(&at);
}

/* The working folder and the home count even where they are read-only. */
static void protect_callers_folder(const struct judge *judge, const struct node *folder, long depth)
{
    protect_top(judge, folder, is_strict(judge) ? depth : 0);
    if (folder->type != NODE_FOLDER || folder->is_system ||
        marked_above(folder, is_strict(judge) ? STRICT : LOOSE, MARK_ALLOW_WRITE))
        return;
    struct trail at = {0};
    trail_follow(judge->tree, &at, folder->path);
    if (is_strict(judge) || !at.is_opaque)
        protect_names(judge, &at, ABSENT_TOO);
    trail_free(&at);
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
    /* Each reading protects in the folders that the other lets a command write. */
    for (size_t i = 0; i < tree->nodes.count; i++) {
        const struct node *node = tree->nodes.items[i];
        unsigned marks = node->marks[is_strict(judge) ? LOOSE : STRICT];
        if (marks & MARK_CARRIES)
            protect_from_above(judge, node);
        if (marks & MARK_ALLOW_WRITE && node->type != NODE_PLACEHOLDER) {
            protect_from_above(judge, node);
            protect_top(judge, node, depth);
        }
    }
    protect_callers_folder(judge, tree->cwd, depth);
    if (tree->home)
        protect_callers_folder(judge, tree->home, depth);
}
