/* The names that run code later, outside the sandbox: finding them, and holding the absent ones. */
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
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

/* The command can open up a folder of the caller's with chmod, but not another user's. */
void protect_unseen(struct resolver *resolver, struct node *folder)
{
    folder = tree_deepest_seen(&resolver->tree, folder);
    if (folder->status.is_callers)
        ban_writing(resolver, route_at(folder), MARK_PROTECT,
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

struct node *protect_name(struct resolver *resolver, struct node *folder, const char *path,
                          const char *name, enum if_absent if_absent)
{
    if (is_lifted(resolver, folder, path, name))
        return NULL;
    struct route route = route_find(&resolver->tree, route_at(folder), path);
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

/* Protects what is listed under the name of one entry of a folder. */
static void protect_entry(struct resolver *resolver, struct node *folder, const char *entry,
                          enum if_absent if_absent)
{
    if (entry[0] != '.')
        return;
    entry = tree_folded_name(&resolver->tree, folder, entry);
    if (strcmp(entry, ".git") == 0)
        find_git_entry(resolver, folder);
    for (const struct protected_name *name = protected_names; name->path; name++)
        if (name->places & FOUND_BY_THE_SCAN && path_is_within(name->path, entry))
            protect_name(resolver, folder, name->path, name->path, if_absent);
}

/* The absent directory that `path` leads to, if the command could create it. Otherwise NULL. */
static struct node *creatable_directory(struct resolver *resolver, struct node *base,
                                        const char *path)
{
    struct route route = route_walk(&resolver->tree, base, path);
    if (route.outcome != ROUTE_ARRIVED || route.end->presence != ABSENT)
        return NULL;
    struct node *first = node_first_absent(route.end);
    bool is_creatable = node_is(first->parent, FILE_FOLDER) && !first->status.placeholder &&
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
static void protect_all_names(struct resolver *resolver, struct node *folder, unsigned places)
{
    if (places && (folder->reserved_places & places) == places)
        return;
    folder->reserved_places |= places;
    find_git_entry(resolver, folder);
    for (const struct protected_name *name = protected_names; name->path; name++) {
        if (name->places & places)
            reserve_in_project(resolver, folder, name);
        else if (name->places & FOUND_BY_THE_SCAN)
            protect_name(resolver, folder, name->path, name->path, SKIP_IF_ABSENT);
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
static void hold_if_placeholder(struct resolver *resolver, struct node *folder,
                                const struct folder_entry *entry)
{
    if (!may_be_placeholder(entry->name, entry->type))
        return;
    struct node *node = tree_child(&resolver->tree, folder, entry->name);
    if (node->status.placeholder != PLACEHOLDER_NONE)
        ban_writing(resolver, route_at(node), MARK_HOLD, "another run's placeholder");
}

/* Denied folders are scanned too: a protected name in one may be a link that leads out of it. */
static void scan(struct resolver *resolver, struct node *folder, unsigned depth)
{
    if (depth <= folder->scanned_depth)
        return;
    folder->scanned_depth = depth;
    if (!tree_list_some(&resolver->tree, folder, depth == 1 ? may_need_a_mask : NULL)) {
        protect_unseen(resolver, folder);
        protect_all_names(resolver, folder, 0);
        return;
    }
    for (const struct folder_entry *entry = folder->entries; entry; entry = entry->next) {
        protect_entry(resolver, folder, entry->name, SKIP_IF_ABSENT);
        hold_if_placeholder(resolver, folder, entry);
        if (depth == 1 || entry->type != FILE_FOLDER || strcmp(entry->name, "node_modules") == 0)
            continue;
        struct node *subfolder = tree_subfolder(&resolver->tree, folder, entry->name);
        if (!subfolder->marks[MARK_FENCE])
            scan(resolver, subfolder, depth - 1);
    }
}

/* A command could chmod a home or a repository to look like /tmp, for the sake of the next run. */
static bool is_shared(struct resolver *resolver, struct node *folder)
{
    const mode_t shared = S_ISVTX | S_IWOTH;
    if ((folder->status.permissions & shared) != shared || folder == resolver->working)
        return false;
    return !folder->status.is_callers ||
           (folder != resolver->home &&
            tree_child(&resolver->tree, folder, ".git")->presence == ABSENT);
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

/* For a writable folder, working folder or home. Names in a folder such as /tmp are not held. */
static void protect_top(struct resolver *resolver, struct node *folder, unsigned depth)
{
    if (!node_is(folder, FILE_FOLDER))
        return;
    scan(resolver, folder, depth ? depth : 1);
    protect_all_names(resolver, folder, places_at(resolver, folder));
    find_bare_git_directory(resolver, folder);
    if (has_git_entry(resolver, folder))
        forbid_bare_layout(resolver, folder);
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

/* Even if it is read-only, its names can be links into a writable folder. */
static void protect_callers_folder(struct resolver *resolver, struct node *folder)
{
    if (!folder || !node_is(folder, FILE_FOLDER) || folder->marks[MARK_ALLOW_WRITE])
        return;
    if (writable_tree_of(folder))
        protect_top(resolver, folder, 1);
    else
        protect_all_names(resolver, folder, places_at(resolver, folder));
}

/* The parent is made on the host and stays, as it would once any program had needed it. */
static void reserve_for_user(struct resolver *resolver, struct node *base, const char *path,
                             const char *parent, const struct protected_name *name)
{
    if (is_lifted(resolver, base, path, name->path))
        return;
    struct node *absent = parent ? creatable_directory(resolver, base, parent) : NULL;
    if (absent)
        plan_private_folder(resolver, absent, "the parent of a protected name");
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
    if (resolver->home && node_is(resolver->home, FILE_FOLDER))
        protect_home_names(resolver, resolver->home);
    for (const struct relocation *relocation = relocations; relocation->variable; relocation++)
        protect_relocated_names(resolver, relocation);
    protect_callers_folder(resolver, resolver->home);
    protect_callers_folder(resolver, resolver->working);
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
