/* The names that run code later, outside the sandbox: finding them, and holding the absent ones. */
#include <string.h>
#include <sys/stat.h>

#include "base/base.h"
#include "launcher/resolve/names.h"
#include "launcher/resolve/resolver.h"

enum { FOUND_BY_THE_SCAN = IN_ANY_DIRECTORY | IN_PROJECT };

/* `rest` starts with a name. */
static bool starts_with_protected_name(const char *rest)
{
    if (starts_with(rest, ".git/"))
        return is_protected_in_git(rest + strlen(".git/"));
    return protected_name_of(rest, IN_ANY_DIRECTORY | IN_PROJECT | IN_HOME) != NULL;
}

bool path_is_protected(const char *path)
{
    while ((path = strchr(path, '/')))
        if (starts_with_protected_name(++path))
            return true;
    return false;
}

/* The command can open up a directory of the caller's with chmod, but not another user's. */
void protect_unseen(struct resolver *resolver, struct node *directory)
{
    directory = tree_deepest_seen(&resolver->tree, directory);
    if (directory->status.is_callers)
        ban_writing(resolver, route_at(directory), MARK_PROTECT,
                    "cannot be searched for protected names");
}

static const struct node *first_symlink(struct route route)
{
    const struct node *first = NULL;
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (trail->node->target)
            first = trail->node;
    return first;
}

struct node *protect_name(struct resolver *resolver, struct node *directory, const char *path,
                          const char *name, enum if_absent if_absent)
{
    if (is_lifted(resolver, directory, path, name))
        return NULL;
    struct route route = route_find(&resolver->tree, route_at(directory), path);
    if (route.outcome == ROUTE_BLIND && !route.trail) {
        protect_unseen(resolver, route.end);
        return route.end;
    }
    bool matters_if_absent =
        if_absent != SKIP_IF_ABSENT && (route.trail || writable_tree_of(route.end));
    if (!route_exists(route) && route.outcome != ROUTE_BLIND && !matters_if_absent)
        return route.end;

    const char *origin = arena_printf(&resolver->plan->arena, "protected name %s", name);
    route = route_follow(&resolver->tree, route);
    const struct node *symlink = first_symlink(route);
    check_reach(resolver, route, symlink, symlink ? symlink->name : name, origin);
    ban_writing(resolver, route, MARK_PROTECT, origin);
    if (if_absent == HOLD_WITH_ITS_WAY)
        route_mark(route, MARK_LASTING, origin);
    return route.end;
}

/* Protects what is listed under the name of one entry of a directory. */
static void protect_entry(struct resolver *resolver, struct node *directory, const char *entry,
                          enum if_absent if_absent)
{
    if (entry[0] != '.')
        return;
    entry = tree_folded_name(&resolver->tree, directory, entry);
    if (strcmp(entry, ".git") == 0)
        find_git_entry(resolver, directory);
    for (const struct protected_name *name = protected_names; name->path; name++)
        if (name->places & FOUND_BY_THE_SCAN && path_is_within(name->path, entry))
            protect_name(resolver, directory, name->path, name->path, if_absent);
}

/* The absent directory that `path` leads to, if the command could create it. Otherwise NULL. */
static struct node *creatable_directory(struct resolver *resolver, struct node *base,
                                        const char *path)
{
    struct route route = route_walk(&resolver->tree, base, path);
    if (route.outcome != ROUTE_ARRIVED || route.end->presence != ABSENT)
        return NULL;
    struct node *first = node_first_absent(route.end);
    bool is_creatable = node_is(first->parent, FILE_DIRECTORY) && !first->status.placeholder &&
                        state_is_writable(state_of(route.end)) &&
                        !tree_create_error(&resolver->tree, first->parent);
    return is_creatable ? route.end : NULL;
}

/*
 * A directory made in a work tree to hold placeholders would make `git clean` and `git stash -u`
 * fail. So while a shared parent is absent, its names are checked when the run ends.
 */
static void reserve_in_project(struct resolver *resolver, struct node *top,
                               const struct protected_name *name)
{
    const char *parent = shared_parent_of(name);
    bool must_stay_free = parent && tree_child(&resolver->tree, top, parent)->presence == ABSENT &&
                          creatable_directory(resolver, top, parent);
    if (!must_stay_free) {
        protect_name(resolver, top, name->path, name->path, HOLD_WITH_ITS_WAY);
    } else if (!is_lifted(resolver, top, name->path, name->path)) {
        const struct node *node = route_walk(&resolver->tree, top, name->path).end;
        ARRAY_PUSH(&resolver->plan->unreserved_names,
                   arena_copy(&resolver->plan->arena, node->path));
        fix_route(resolver, route_at(top), "the top of a project");
    }
}

/* Protects the names that a directory has, and reserves those that take effect in `places`. */
static void protect_all_names(struct resolver *resolver, struct node *directory, unsigned places)
{
    if (places && (directory->reserved_places & places) == places)
        return;
    directory->reserved_places |= places;
    find_git_entry(resolver, directory);
    for (const struct protected_name *name = protected_names; name->path; name++) {
        if (name->places & places)
            reserve_in_project(resolver, directory, name);
        else if (name->places & FOUND_BY_THE_SCAN)
            protect_name(resolver, directory, name->path, name->path, SKIP_IF_ABSENT);
    }
}

static bool may_be_placeholder(const char *name, enum file_type type)
{
    return type == FILE_SOCKET || type == FILE_LINK || strcmp(name, "commondir") == 0;
}

static bool may_need_a_mask(const char *name, enum file_type type)
{
    return name[0] == '.' || may_be_placeholder(name, type);
}

/* This run must not lift another's placeholder, and removes it if it is the last one out. */
static void hold_if_placeholder(struct resolver *resolver, struct node *directory,
                                const struct directory_entry *entry)
{
    if (!may_be_placeholder(entry->name, entry->type))
        return;
    struct node *node = tree_child(&resolver->tree, directory, entry->name);
    if (node->status.placeholder != PLACEHOLDER_NONE)
        ban_writing(resolver, route_at(node), MARK_HOLD, "another run's placeholder");
}

/* Denied directories are scanned too: a protected name in one may be a link that leads out of it.
 */
static void scan(struct resolver *resolver, struct node *directory, unsigned depth)
{
    if (depth <= directory->scanned_depth)
        return;
    directory->scanned_depth = depth;
    if (!tree_list_some(&resolver->tree, directory, depth == 1 ? may_need_a_mask : NULL)) {
        protect_unseen(resolver, directory);
        protect_all_names(resolver, directory, 0);
        return;
    }
    for (const struct directory_entry *entry = directory->entries; entry; entry = entry->next) {
        protect_entry(resolver, directory, entry->name, SKIP_IF_ABSENT);
        hold_if_placeholder(resolver, directory, entry);
        if (depth == 1 || entry->type != FILE_DIRECTORY || strcmp(entry->name, "node_modules") == 0)
            continue;
        struct node *subdirectory = tree_subdirectory(&resolver->tree, directory, entry->name);
        if (!subdirectory->marks[MARK_FENCE])
            scan(resolver, subdirectory, depth - 1);
    }
}

/* A command could chmod a home or a repository to look like /tmp, for the sake of the next run. */
static bool is_shared(struct resolver *resolver, struct node *directory)
{
    const mode_t shared = S_ISVTX | S_IWOTH;
    if ((directory->status.permissions & shared) != shared || directory == resolver->working)
        return false;
    return !directory->status.is_callers ||
           (directory != resolver->home &&
            tree_child(&resolver->tree, directory, ".git")->presence == ABSENT);
}

static bool has_git_entry(struct resolver *resolver, struct node *directory)
{
    return tree_child(&resolver->tree, directory, ".git")->presence != ABSENT;
}

/* The places whose names are reserved at this top. */
static unsigned places_at(struct resolver *resolver, struct node *top)
{
    if (is_shared(resolver, top))
        return 0;
    bool is_project = top == resolver->working || has_git_entry(resolver, top);
    return IN_ANY_DIRECTORY | (is_project ? IN_PROJECT : 0);
}

/* For a writable directory, working directory or home. Names in a directory such as /tmp are not
 * held. */
static void protect_top(struct resolver *resolver, struct node *directory, unsigned depth)
{
    if (!node_is(directory, FILE_DIRECTORY))
        return;
    scan(resolver, directory, depth ? depth : 1);
    protect_all_names(resolver, directory, places_at(resolver, directory));
    find_bare_git_directory(resolver, directory);
    if (has_git_entry(resolver, directory))
        forbid_bare_layout(resolver, directory);
}

/* Git looks for a repository in every ancestor, but passes over another user's in /tmp. */
static void protect_repositories_above(struct resolver *resolver, const struct node *node)
{
    for (struct node *above = node->parent; above; above = above->parent) {
        const struct node *entry = tree_child(&resolver->tree, above, ".git");
        if (entry->presence != PRESENT || (is_shared(resolver, above) && !entry->status.is_callers))
            continue;
        if (writable_tree_of(above))
            protect_top(resolver, above, 1);
        else
            find_git_entry(resolver, above);
    }
}

/* A writable path may itself be a protected name or a git directory, or lie in one. */
static void protect_from_above(struct resolver *resolver, const struct node *node)
{
    for (; node->parent; node = node->parent) {
        node->parent->is_above_writable = true;
        protect_entry(resolver, node->parent, node->name, HOLD_WITH_ITS_WAY);
        if (is_git_directory_name(node->name))
            find_bare_git_directory(resolver, node->parent);
    }
}

/* The rule may also get there through such a name, as with ~/.claude -> dotfiles/claude. */
static void protect_writable(struct resolver *resolver, struct route route)
{
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (trail->node->target)
            protect_from_above(resolver, trail->node);
    protect_from_above(resolver, route.end);
    protect_repositories_above(resolver, route.end);
    protect_top(resolver, route.end, resolver->policy->files.search_depth);
}

/* Even if it is read-only, its names can be links into a writable directory. */
static void protect_callers_directory(struct resolver *resolver, struct node *directory)
{
    if (!directory || !node_is(directory, FILE_DIRECTORY) || directory->marks[MARK_ALLOW_WRITE])
        return;
    if (writable_tree_of(directory))
        protect_top(resolver, directory, 1);
    else
        protect_all_names(resolver, directory, places_at(resolver, directory));
}

/* The parent is made on the host and stays, as it would once any program had needed it. */
static void reserve_for_user(struct resolver *resolver, struct node *base, const char *path,
                             const char *parent, const struct protected_name *name)
{
    if (is_lifted(resolver, base, path, name->path))
        return;
    struct node *absent = parent ? creatable_directory(resolver, base, parent) : NULL;
    if (absent)
        plan_private_directory(resolver, absent, "the parent of a protected name");
    struct node *node = protect_name(resolver, base, path, name->path, HOLD_WITH_ITS_WAY);
    if (node->presence == ABSENT)
        node_first_absent(node)->is_users_setting = true;
}

static void protect_home_names(struct resolver *resolver, struct node *home)
{
    bool is_reserved = !is_shared(resolver, home);
    for (const struct protected_name *name = protected_names; name->path; name++) {
        if (!(name->places & IN_HOME))
            continue;
        if (is_reserved)
            reserve_for_user(resolver, home, name->path, shared_parent_of(name), name);
        else
            protect_name(resolver, home, name->path, name->path, SKIP_IF_ABSENT);
    }
}

/* The usual place stays protected too, since another session may lack the variable. */
static void protect_relocated_names(struct resolver *resolver, const struct relocation *relocation)
{
    struct tree *tree = &resolver->tree;
    const char *value = callers_variable(resolver, relocation->variable);
    if (!value || *value != '/')
        return;
    const char *base = value + 1;
    for (const struct protected_name *name = protected_names; name->path; name++) {
        const char *rest = relocated_path(relocation, name);
        if (!rest)
            continue;
        const char *path = *rest ? arena_printf(&tree->arena, "%s/%s", base, rest) : base;
        reserve_for_user(resolver, tree->root, path, *rest ? base : NULL, name);
    }
}

static void protect_callers_names(struct resolver *resolver)
{
    if (resolver->home && node_is(resolver->home, FILE_DIRECTORY))
        protect_home_names(resolver, resolver->home);
    for (const struct relocation *relocation = relocations; relocation->variable; relocation++)
        protect_relocated_names(resolver, relocation);
    protect_callers_directory(resolver, resolver->home);
    protect_callers_directory(resolver, resolver->working);
    protect_repositories_above(resolver, resolver->working);
    read_global_git_config(resolver);
}

static void protect_own_file(struct resolver *resolver, const char *path, const char *origin)
{
    struct route route = route_walk(&resolver->tree, resolver->tree.root, path);
    if (route.end->presence != PRESENT || is_lifted_by_own_path(resolver, route.end))
        return;
    ban_writing(resolver, route, MARK_PROTECT, origin);
    route_mark(route, MARK_LASTING, origin);
}

static struct node *find_home(struct resolver *resolver)
{
    const char *path = callers_variable(resolver, "HOME");
    if (!path || *path != '/')
        return NULL;
    struct route route = route_walk(&resolver->tree, resolver->tree.root, path);
    return route_exists(route) ? route.end : NULL;
}

int mark_protected(struct resolver *resolver)
{
    const struct file_policy *files = &resolver->policy->files;
    find_lifted_paths(resolver);
    resolver->home = find_home(resolver);

    FOR_EACH (grant, &resolver->grants)
        if (grant->mark == MARK_ALLOW_WRITE && route_exists(grant->match.route) &&
            grant->match.route.end->marks[MARK_ALLOW_WRITE])
            protect_writable(resolver, grant->match.route);
    if (files->allow_write.count)
        protect_callers_names(resolver);
    protect_git_directories(resolver);

    FOR_EACH (file, &files->policy_files)
        protect_own_file(resolver, file->path, "a policy file");
    if (resolver->caller->own_binary)
        protect_own_file(resolver, resolver->caller->own_binary, "nsbox's own binary");
    return resolver->is_refused ? -1 : 0;
}
