/* The names that run code later, outside the sandbox: finding them, and holding the absent ones. */
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "launcher/resolve/resolver.h"

/* git.c knows those that belong to a git directory. */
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

/* `rest` starts with a name. */
static bool starts_with_protected_name(const char *rest)
{
    for (size_t i = 0; i < COUNT_OF(protected_names); i++)
        if (path_is_within(rest, protected_names[i]))
            return true;
    return starts_with(rest, ".git/") && is_protected_in_git(rest + strlen(".git/"));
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

bool protect_name(struct resolver *resolver, struct node *folder, const char *path,
                  const char *name, enum if_absent if_absent)
{
    if (is_lifted(resolver, folder, path, name))
        return false;
    struct route route = route_find(&resolver->tree, route_at(folder), path);
    if (route.outcome == ROUTE_BLIND && !route.trail) {
        protect_unseen(resolver, route.end);
    } else if (route_exists(route) || route.outcome == ROUTE_BLIND || if_absent != SKIP_IF_ABSENT) {
        const char *origin = arena_printf(&resolver->plan->arena, "protected name %s", name);
        route = route_follow(&resolver->tree, route);
        ban_writing(resolver, route, MARK_PROTECT, origin);
        if (if_absent == HOLD_WITH_ITS_WAY)
            route_mark(route, MARK_LASTING, origin);
    }
    return true;
}

/* Protects what is listed under the name of one entry of a folder. */
static void protect_entry(struct resolver *resolver, struct node *folder, const char *entry,
                          enum if_absent if_absent)
{
    if (entry[0] != '.')
        return;
    if (strcmp(entry, ".git") == 0)
        find_git_entry(resolver, folder);
    size_t length = strlen(entry);
    for (size_t i = 0; i < COUNT_OF(protected_names); i++) {
        const char *name = protected_names[i];
        if (strcspn(name, "/") == length && strncmp(name, entry, length) == 0)
            protect_name(resolver, folder, name, name, if_absent);
    }
}

static void protect_all_names(struct resolver *resolver, struct node *folder,
                              enum if_absent if_absent)
{
    find_git_entry(resolver, folder);
    for (size_t i = 0; i < COUNT_OF(protected_names); i++)
        protect_name(resolver, folder, protected_names[i], protected_names[i], if_absent);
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
        protect_all_names(resolver, folder, SKIP_IF_ABSENT);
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

/* For a writable folder, working folder or home. Names in a folder such as /tmp are not held. */
static void protect_top(struct resolver *resolver, struct node *folder, unsigned depth)
{
    if (!node_is(folder, FILE_FOLDER))
        return;
    scan(resolver, folder, depth ? depth : 1);
    protect_all_names(resolver, folder,
                      is_shared(resolver, folder) ? SKIP_IF_ABSENT : HOLD_WITH_ITS_WAY);
    find_bare_git_directory(resolver, folder);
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
    protect_top(resolver, route.end, resolver->policy->files.search_depth);
}

/* Even if it is read-only, its names can be links into a writable folder. */
static void protect_callers_folder(struct resolver *resolver, struct node *folder)
{
    if (!folder || !node_is(folder, FILE_FOLDER) || folder->marks[MARK_ALLOW_WRITE])
        return;
    if (writable_tree_of(folder))
        protect_top(resolver, folder, 1);
    else if (resolver->policy->files.allow_write.count)
        protect_all_names(resolver, folder, HOLD_WITH_ITS_WAY);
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
    protect_callers_folder(resolver, resolver->working);
    protect_callers_folder(resolver, resolver->home);
    protect_git_directories(resolver);

    FOR_EACH (file, &files->policy_files)
        protect_own_file(resolver, file->path, "a policy file");
    if (resolver->caller->own_binary)
        protect_own_file(resolver, resolver->caller->own_binary, "nsbox's own binary");
    return 0;
}
