/* Git directories: their hooks and config, and every file that points git to another one. */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/resolver.h"

static const char pointed_to[] = "a git directory that a protected name points to";

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

bool is_git_directory_name(const char *name)
{
    static const char *const names[] = {"hooks",   "config",    "commondir", "config.worktree",
                                        "modules", "worktrees", NULL};
    return is_among(name, names);
}

bool is_protected_in_git(const char *path)
{
    static const char *const names[] = {"hooks", "config", "commondir", "config.worktree"};
    bool is_nested = starts_with(path, "modules/") || starts_with(path, "worktrees/");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (path_is_within(path, names[i]) ||
            (is_nested && strcmp(path_last_name(path), names[i]) == 0))
            return true;
    return is_nested && strstr(path, "/hooks/");
}

/* In doubt, it does. */
static bool has(struct resolver *resolver, struct node *directory, const char *name)
{
    return tree_child(&resolver->tree, directory, name)->presence != ABSENT;
}

static void add_git_directory(struct resolver *resolver, struct route route, struct node *work_tree)
{
    if (route.outcome == ROUTE_BLIND)
        protect_unseen(resolver, route.end);
    else if (route_exists(route) && node_is(route.end, FILE_DIRECTORY))
        ARRAY_PUSH(&resolver->git_directories, (struct git_directory){route, work_tree, NULL});
}

/* Protects a file that holds `prefix` and a path, and returns the git directory there, or NULL. */
static struct node *protect_pointer(struct resolver *resolver, struct node *directory,
                                    const char *file, const char *name, const char *prefix)
{
    bool is_protected = protect_name(resolver, directory, file, name, HOLD_IF_ABSENT) != NULL;
    struct route pointer = route_walk(&resolver->tree, directory, file);
    /* With no prefix, a link to a hidden file would make its text the name of a placeholder. */
    const char *text = pointer.trail && !*prefix ? NULL : tree_read(&resolver->tree, pointer.end);
    if (!text || !starts_with(text, prefix))
        return NULL;
    char *path = arena_copy(&resolver->tree.arena, text + strlen(prefix));
    for (size_t length = strlen(path); length && strchr("\r\n", path[length - 1]); length--)
        path[length - 1] = '\0';

    struct route target = route_walk(&resolver->tree, directory, path);
    if (route_exists(target) && node_is(target.end, FILE_DIRECTORY)) {
        add_git_directory(resolver, target, *prefix ? directory : NULL);
        return target.end;
    }
    if (is_protected) /* or the command could make the git directory, with hooks of its own */
        ban_writing(resolver, target, MARK_PROTECT, pointed_to);
    return NULL;
}

/* An absent .git is left alone, so that `git init` works. */
void find_git_entry(struct resolver *resolver, struct node *directory)
{
    struct route route = route_walk(&resolver->tree, directory, ".git");
    if (route.outcome == ROUTE_BLIND || node_is(route.end, FILE_DIRECTORY))
        add_git_directory(resolver, route, directory);
    else if (has(resolver, directory, ".git"))
        protect_pointer(resolver, directory, ".git", ".git", "gitdir: ");
}

/* The command must not disguise one for the next run, so it is known by what cannot be removed. */
void find_bare_git_directory(struct resolver *resolver, struct node *directory)
{
    static const char origin[] = "part of a bare git directory";
    if (has(resolver, directory, "objects") && has(resolver, directory, "refs") &&
        (has(resolver, directory, "HEAD") || has(resolver, directory, "config"))) {
        add_git_directory(resolver, route_at(directory), NULL);
        node_mark_way(tree_child(&resolver->tree, directory, "objects"), MARK_PIN, origin);
        node_mark_way(tree_child(&resolver->tree, directory, "refs"), MARK_PIN, origin);
    } else if (has(resolver, directory, "commondir") && has(resolver, directory, "HEAD")) {
        add_git_directory(resolver, route_at(directory), NULL);
    }
}

/*
 * Git must be able to replace .git/HEAD, so the command can spoil it. Git then tries the work tree
 * itself as a git directory, which takes a HEAD and either a commondir or both objects and refs.
 * HEAD cannot be the reserved one: beside a file of that name, `git diff HEAD` is ambiguous.
 */
void forbid_bare_layout(struct resolver *resolver, struct node *top)
{
    static const char origin[] = "would turn the work tree into a git directory";
    const char *names[] = {"commondir", "refs", NULL, NULL};
    if (is_lifted(resolver, top, ".git/config", ".git/config"))
        return;
    if (has(resolver, top, "refs"))
        names[1] = "objects";
    if (has(resolver, top, names[1])) {
        names[1] = "config";
        names[2] = "hooks";
    }
    for (const char **name = names; *name; name++) {
        if (is_lifted(resolver, top, *name, name == names ? ".git/commondir" : ".git/config"))
            continue;
        struct route route = route_walk(&resolver->tree, top, *name);
        check_reach(resolver, route, route_last_link(route), *name, origin);
        ban_writing(resolver, route, MARK_PROTECT, origin);
        route_mark(route, MARK_LASTING, origin);
    }
}

static bool has_config(struct resolver *resolver, struct node *directory)
{
    return node_is(tree_child(&resolver->tree, directory, "config"), FILE_REGULAR);
}

static bool looks_like_member(struct resolver *resolver, struct node *directory)
{
    return has(resolver, directory, "HEAD") || has(resolver, directory, "commondir") ||
           has_config(resolver, directory);
}

/*
 * The git directories beneath `modules` or `worktrees`. A submodule's name may hold slashes, and
 * the command could disguise a directory on the way as a git directory, so the search goes on in
 * each. It stays out of git's own large directories, unless one has a config.
 */
static void find_members(struct resolver *resolver, struct route directory, bool is_git_directory)
{
    static const char *const gits_own[] = {"objects", "refs", "logs", "lfs", NULL};
    struct tree *tree = &resolver->tree;
    bool matters = directory.end->is_above_writable || writable_tree_of(directory.end);
    unsigned thoroughness = is_git_directory ? 1 : 2;
    if (directory.end->member_search >= thoroughness || !matters)
        return;
    directory.end->member_search = thoroughness;
    if (!tree_list(tree, directory.end))
        protect_unseen(resolver, directory.end);

    for (const struct directory_entry *entry = directory.end->entries; entry; entry = entry->next) {
        if (entry->type != FILE_DIRECTORY && entry->type != FILE_LINK)
            continue;
        struct route member = route_follow(tree, route_find(tree, directory, entry->name));
        if (is_git_directory && is_among(entry->name, gits_own) &&
            !has_config(resolver, member.end))
            continue;
        bool is_member = member.outcome == ROUTE_BLIND || looks_like_member(resolver, member.end);
        if (is_member)
            add_git_directory(resolver, member, NULL);
        if (entry->type == FILE_DIRECTORY && route_exists(member))
            find_members(resolver, member, is_member);
    }
}

static void protect_git_directory(struct resolver *resolver, struct node *directory)
{
    static const char *const nests[] = {"modules", "worktrees"};
    struct node *hooks = protect_name(resolver, directory, "hooks", ".git/hooks", HOLD_IF_ABSENT);
    struct node *config =
        protect_name(resolver, directory, "config", ".git/config", HOLD_IF_ABSENT);
    bool is_guarded = hooks || config;
    struct node *common = protect_pointer(resolver, directory, "commondir", ".git/commondir", "");
    directory->common_directory = common ? common : directory;

    for (size_t i = 0; i < COUNT_OF(nests); i++) {
        struct route nest = route_walk(&resolver->tree, directory, nests[i]);
        if (nest.outcome == ROUTE_BLIND)
            protect_unseen(resolver, nest.end);
        else if (route_exists(nest))
            find_members(resolver, route_at(nest.end), false);
        if (is_guarded && nest.trail && route_exists(nest))
            fix_route(resolver, nest, "a link to git directories");
    }
}

/* A planted .git can have a project's own `config` and `hooks` taken for git's. */
static void check_git_entry(struct resolver *resolver, struct node *work_tree,
                            struct node *directory)
{
    struct tree *tree = &resolver->tree;
    const struct node *entry = tree_child(tree, work_tree, ".git");
    if (entry == directory || has(resolver, directory, "HEAD") ||
        !state_is_writable(state_of(directory)))
        return;
    add_warning(resolver,
                "%s leads to %s, which is no git directory; config and hooks are read-only there "
                "until you remove it",
                entry->path, directory->path);
}

/* A work list, not recursion, since one git directory can point to the next without end. */
void protect_git_directories(struct resolver *resolver)
{
    for (size_t i = 0; i < resolver->git_directories.count; i++) {
        struct git_directory found = resolver->git_directories.items[i];
        struct node *directory = found.route.end;
        bool is_new = !directory->is_git_directory;
        if (is_new) {
            directory->is_git_directory = true;
            protect_git_directory(resolver, directory);
        }
        bool is_new_work_tree = found.work_tree && !found.work_tree->is_work_tree;
        if (is_new_work_tree) {
            found.work_tree->is_work_tree = true;
            check_git_entry(resolver, found.work_tree, directory);
            find_submodules(resolver, found.work_tree);
        }
        if (is_new || is_new_work_tree)
            follow_git_config(resolver, directory, found.work_tree);
    }
    /* All are judged before any route is fixed, since one route can pass another's directory. */
    FOR_EACH (found, &resolver->git_directories)
        found->origin = found->route.end->marks[MARK_PIN];
    FOR_EACH (found, &resolver->git_directories)
        if (found->origin)
            fix_route(resolver, found->route, found->origin);
}
