/*
 * Finds the protected names on disk, makes them read-only, and reserves the absent ones.
 *
 * The search starts from each "top": a writable tree, the working directory or the home directory.
 * Names that exist are protected down to search_depth. Absent names are reserved only at a top, and
 * only those that take effect there, since each one costs a placeholder and a mount.
 */
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "launcher/resolve/internal.h"

enum { FOUND_BY_THE_SCAN = IN_ANY_DIRECTORY | IN_PROJECT };

bool is_top(const struct resolver *resolver, const struct node *directory)
{
    return (directory->marks[MARK_ALLOW_WRITE] && !directory->adds_nothing) ||
           directory == resolver->working || directory == resolver->home;
}

/* Names at a top, and in its .git or .config, are reserved, so the command did not make them. */
static bool is_untrusted(const struct resolver *resolver, const struct node *pointer)
{
    const struct node *directory = pointer->parent;
    if (!directory || !writable_tree_of(directory) || is_top(resolver, directory))
        return false;
    return directory->name[0] != '.' || !is_top(resolver, directory->parent);
}

/* Returns the writable tree or writable working directory at or beneath a node, or NULL. */
static const struct node *top_within(const struct resolver *resolver, const struct node *node)
{
    FOR_EACH (allow, &resolver->allows) {
        const struct node *end = allow->match.walk.end;
        if (end->marks[MARK_ALLOW_WRITE] && path_is_within(end->path, node->path))
            return end;
    }
    const struct node *working = resolver->working;
    return writable_tree_of(working) && path_is_within(working->path, node->path) ? working : NULL;
}

/* For example, dotfiles/vscode is named for .vscode, and scripts/git-hooks for hooks. */
static bool is_named_for(const struct node *target, const char *purpose)
{
    const char *path = target->path + strlen(writable_tree_of(target)->path);
    return strcasestr(path, purpose + (*purpose == '.')) || path_is_protected(target->path);
}

/*
 * Whatever a protected name leads to is read-only, so `ln -s .. x/.vscode` in one run would make
 * the whole project read-only in the next. Ignoring such symlinks would leave the user's own ones
 * open. So a protection that covers a whole writable tree, or a directory that seems unrelated,
 * gets a warning or a refusal that names the cause.
 */
void check_reach(struct resolver *resolver, struct path_walk walk, const struct node *pointer,
                 const char *purpose, const char *origin)
{
    const struct node *target = walk.end;
    if (walk.outcome == WALK_FAILED || target->presence != PRESENT)
        return;
    const struct node *top = top_within(resolver, target);
    bool is_dubious = pointer && is_untrusted(resolver, pointer);
    if (top && is_dubious) {
        resolver->is_refused = true;
        fail(resolver->error,
             "%s: %s leads to %s, so all of %s would be read-only; an earlier command could have "
             "made it, so remove it or add it to unprotect",
             origin, pointer->path, target->path, top->path);
    } else if (target->marks[MARK_PROTECT]) {
        return;
    } else if (top) {
        add_warning(resolver, "%s stays read-only (%s); add it to unprotect to allow writes",
                    top->path, origin);
    } else if (is_dubious && node_is(target, FILE_DIRECTORY) && writable_tree_of(target) &&
               !is_named_for(target, purpose)) {
        add_warning(resolver, "%s is read-only, since %s leads to it (%s)", target->path,
                    pointer->path, origin);
    }
}

/* The command can chmod a directory of the caller's to get in, but not another user's. */
void protect_unseen(struct resolver *resolver, struct node *directory)
{
    directory = tree_deepest_seen(&resolver->tree, directory);
    if (directory->status.is_callers)
        deny_writing(resolver, walk_at(directory), DENIAL_PROTECTED,
                     "cannot be searched for protected names");
}

static const struct node *first_symlink(struct path_walk walk)
{
    const struct node *first = NULL;
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (step->node->target)
            first = step->node;
    return first;
}

struct node *protect_name(struct resolver *resolver, struct node *directory, const char *path,
                          const char *name, enum if_absent if_absent)
{
    if (is_exempt(resolver, directory, path, name))
        return NULL;
    struct path_walk walk = walk_on(&resolver->tree, walk_at(directory), path);
    if (walk.outcome == WALK_BLOCKED && !walk.traversed) {
        protect_unseen(resolver, walk.end);
        return walk.end;
    }
    bool matters_if_absent =
        if_absent != SKIP_IF_ABSENT && (walk.traversed || writable_tree_of(walk.end));
    if (!walk_exists(walk) && walk.outcome != WALK_BLOCKED && !matters_if_absent)
        return walk.end;

    const char *origin = arena_printf(&resolver->plan->arena, "protected name %s", name);
    walk = walk_follow(&resolver->tree, walk);
    const struct node *symlink = first_symlink(walk);
    check_reach(resolver, walk, symlink, symlink ? symlink->name : name, origin);
    /* git.c raises the denial for those git directories that belong to a top. */
    bool is_in_git = if_absent == RESERVE_IF_ABSENT && !is_top(resolver, directory);
    bool is_nested =
        !symlink && (is_in_git || (if_absent == SKIP_IF_ABSENT && strcmp(path, name) == 0));
    deny_writing(resolver, walk, is_nested ? DENIAL_NESTED : DENIAL_PROTECTED, origin);
    if (if_absent == RESERVE_PERMANENTLY)
        walk_mark(walk, MARK_PERMANENT, origin);
    return walk.end;
}

/* Protects the names in the table that start with one entry of a directory. */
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

/* Returns the absent directory that `path` leads to if a placeholder would keep the command from
 * creating it, or else NULL. */
static struct node *creatable_directory(struct resolver *resolver, struct node *base,
                                        const char *path)
{
    struct path_walk walk = walk_path(&resolver->tree, base, path);
    if (walk.outcome != WALK_ARRIVED || walk.end->presence != ABSENT ||
        resolver->plan->broker.is_used)
        return NULL;
    struct node *first = node_first_absent(walk.end);
    bool is_creatable = node_is(first->parent, FILE_DIRECTORY) && !first->status.placeholder &&
                        state_is_writable(state_of(walk.end)) &&
                        !tree_create_error(&resolver->tree, first->parent);
    return is_creatable ? walk.end : NULL;
}

/* A directory that held only placeholders would make `git clean` and `git stash -u` fail. So while
 * a shared parent such as .github is absent, its names get no mount and go into
 * `unreserved_names`. */
static void reserve_in_project(struct resolver *resolver, struct node *top,
                               const struct protected_name *name)
{
    const char *parent = shared_parent_of(name);
    bool must_stay_free = parent && !tree_may_have(&resolver->tree, top, parent) &&
                          creatable_directory(resolver, top, parent);
    if (!must_stay_free) {
        protect_name(resolver, top, name->path, name->path, RESERVE_PERMANENTLY);
    } else if (!is_exempt(resolver, top, name->path, name->path)) {
        const struct node *node = walk_path(&resolver->tree, top, name->path).end;
        ARRAY_PUSH(&resolver->plan->unreserved_names, plan_copy(resolver, node->path));
        pin_walk(resolver, walk_at(top), DENIAL_PROTECTED, "the top of a project");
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
    return type == FILE_SOCKET || type == FILE_SYMLINK || strcmp(name, "commondir") == 0;
}

/* This is true in any letter case, since the directory may ignore that. */
static bool may_start_protected_name(const char *entry)
{
    size_t length = strlen(entry);
    if (strcasecmp(entry, ".git") == 0)
        return true;
    for (const struct protected_name *name = protected_names; name->path; name++)
        if (name->places & FOUND_BY_THE_SCAN && strncasecmp(name->path, entry, length) == 0)
            return true;
    return false;
}

static bool may_need_a_mask(const char *name, enum file_type type)
{
    return may_be_placeholder(name, type) || (name[0] == '.' && may_start_protected_name(name));
}

static bool may_lead_to_a_mask(const char *name, enum file_type type)
{
    return type == FILE_DIRECTORY || may_need_a_mask(name, type);
}

/* This run must respect another run's placeholder, and removes it if it is the last to end. */
static void reserve_if_placeholder(struct resolver *resolver, struct node *directory,
                                   const struct directory_entry *entry)
{
    if (!may_be_placeholder(entry->name, entry->type))
        return;
    struct node *node = tree_child(&resolver->tree, directory, entry->name);
    if (node->status.placeholder == PLACEHOLDER_NONE)
        return;
    static const char origin[] = "another run's placeholder";
    node_mark_with_ancestors(node, MARK_PIN, origin);
    node_mark(node, MARK_RESERVE, origin);
    /* The broker would let a nested name be removed, which would disarm the other run. */
    enum denial least = resolver->plan->broker.is_used ? DENIAL_PROTECTED : DENIAL_NESTED;
    node->denial = node->denial > least ? node->denial : least;
}

/* Adds the subdirectories to `deeper`. `ahead` has the directory's entries if it is complete. */
static void scan_directory(struct resolver *resolver, struct node *directory, unsigned depth,
                           const struct listing *ahead, listing_array *deeper)
{
    if (depth <= directory->scanned_depth)
        return;
    directory->scanned_depth = depth;
    if (!ahead->is_complete &&
        !tree_list_some(&resolver->tree, directory, depth == 1 ? may_need_a_mask : NULL)) {
        protect_unseen(resolver, directory);
        protect_all_names(resolver, directory, 0);
        return;
    }
    const struct directory_entry *entry = ahead->is_complete ? ahead->entries : directory->entries;
    for (; entry; entry = entry->next) {
        protect_entry(resolver, directory, entry->name, SKIP_IF_ABSENT);
        reserve_if_placeholder(resolver, directory, entry);
        if (depth > 1 && entry->type == FILE_DIRECTORY && strcmp(entry->name, "node_modules") != 0)
            ARRAY_PUSH(deeper, (struct listing){.parent = directory, .name = entry->name});
    }
}

/*
 * This goes level by level, so that many directories can be listed at once. Denied directories are
 * scanned too, since a protected name in one may be a symlink that leads out.
 */
static void scan(struct resolver *resolver, struct node *top, unsigned depth)
{
    listing_array level = {0};
    scan_directory(resolver, top, depth, &(struct listing){0}, &level);
    while (level.count) {
        listing_array deeper = {0};
        depth--;
        tree_list_ahead(&resolver->tree, &level, depth == 1 ? may_need_a_mask : may_lead_to_a_mask);
        FOR_EACH (listing, &level) {
            if (listing->is_complete && !listing->entries)
                continue;
            struct node *node = tree_subdirectory(&resolver->tree, listing->parent, listing->name);
            if (!node->marks[MARK_BOUNDARY] && !node->marks[MARK_HOME])
                scan_directory(resolver, node, depth, listing, &deeper);
        }
        ARRAY_FREE(&level);
        level = deeper;
    }
}

/* Says whether a directory is like /tmp, where no name is reserved. A home or a repository never
 * is, since a command could chmod it to disarm the next run. */
static bool is_shared(struct resolver *resolver, struct node *directory)
{
    const mode_t shared = S_ISVTX | S_IWOTH;
    if ((directory->status.permissions & shared) != shared || directory == resolver->working)
        return false;
    return !directory->status.is_callers ||
           (directory != resolver->home && !tree_may_have(&resolver->tree, directory, ".git"));
}

/* Returns the places whose names are reserved at this top. */
static unsigned places_at(struct resolver *resolver, struct node *top)
{
    if (is_shared(resolver, top))
        return 0;
    bool is_project = top == resolver->working || tree_may_have(&resolver->tree, top, ".git");
    return IN_ANY_DIRECTORY | (is_project ? IN_PROJECT : 0);
}

static void protect_top(struct resolver *resolver, struct node *directory, unsigned depth)
{
    if (!node_is(directory, FILE_DIRECTORY))
        return;
    scan(resolver, directory, depth ? depth : 1);
    if (!directory->adds_nothing)
        protect_all_names(resolver, directory, places_at(resolver, directory));
    find_bare_git_directory(resolver, directory);
    if (tree_may_have(&resolver->tree, directory, ".git"))
        forbid_bare_layout(resolver, directory);
}

/* Git looks for a repository in every ancestor, but ignores another user's in /tmp. */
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
        protect_entry(resolver, node->parent, node->name, RESERVE_PERMANENTLY);
        if (is_git_directory_name(node->name))
            find_bare_git_directory(resolver, node->parent);
    }
}

/* The rule may also get there through such a name, as with ~/.claude -> dotfiles/claude. */
static void protect_writable(struct resolver *resolver, struct path_walk walk)
{
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (step->node->target)
            protect_from_above(resolver, step->node);
    protect_from_above(resolver, walk.end);
    protect_repositories_above(resolver, walk.end);
    /* Nothing outside the sandbox runs a lasting home's dotfiles, unless the user works there. */
    if (walk.end->marks[MARK_HOME] &&
        strcmp(walk.end->path, resolver->caller->start_directory) != 0)
        return;
    protect_top(resolver, walk.end, resolver->policy->files.search_depth);
}

/* Even if the directory is read-only, its names can be symlinks into a writable one. */
static void protect_callers_directory(struct resolver *resolver, struct node *directory)
{
    if (!directory || !node_is(directory, FILE_DIRECTORY) || directory->marks[MARK_ALLOW_WRITE])
        return;
    if (writable_tree_of(directory))
        protect_top(resolver, directory, 1);
    else
        protect_all_names(resolver, directory, places_at(resolver, directory));
}

/* An absent shared parent such as ~/.config is created on the host, and stays there. */
static void reserve_for_user(struct resolver *resolver, struct node *base, const char *path,
                             const char *parent, const struct protected_name *name)
{
    if (is_exempt(resolver, base, path, name->path))
        return;
    struct node *absent = parent ? creatable_directory(resolver, base, parent) : NULL;
    if (absent)
        plan_private_directory(resolver, absent, "the parent of a protected name");
    struct node *node = protect_name(resolver, base, path, name->path, RESERVE_PERMANENTLY);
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

/* The usual place stays protected too, since another shell may lack the variable. */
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
    struct path_walk walk = walk_path(&resolver->tree, resolver->tree.root, path);
    if (walk.end->presence != PRESENT || is_exempt_by_own_path(resolver, walk.end))
        return;
    deny_writing(resolver, walk, DENIAL_PROTECTED, origin);
    walk_mark(walk, MARK_PERMANENT, origin);
}

/* A later run would start it outside the sandbox, so it is reserved too where it is absent. */
static void protect_tls_program(struct resolver *resolver)
{
    struct path_walk own =
        walk_path(&resolver->tree, resolver->tree.root, resolver->caller->own_binary);
    if (!walk_exists(own) || !own.end->parent || is_exempt_by_own_path(resolver, own.end))
        return;
    struct path_walk walk = walk_path(&resolver->tree, own.end->parent, "nsbox-tls");
    if (is_exempt_by_own_path(resolver, walk.end))
        return;
    deny_writing(resolver, walk, DENIAL_PROTECTED, "nsbox's own binary");
    if (walk.end->presence == PRESENT)
        walk_mark(walk, MARK_PERMANENT, "nsbox's own binary");
}

/* Returns whether it is not exempt. */
static bool protect_root(struct resolver *resolver, struct path_walk walk, const char *variable)
{
    if (is_exempt_by_own_path(resolver, walk.end))
        return false;
    check_reach(resolver, walk, NULL, variable, variable);
    deny_writing(resolver, walk, DENIAL_PROTECTED, variable);
    return true;
}

static void protect_linked_roots(struct resolver *resolver, struct node *directory,
                                 const char *variable)
{
    if (!tree_list(&resolver->tree, directory))
        return;
    for (const struct directory_entry *entry = directory->entries; entry; entry = entry->next)
        if (entry->type == FILE_SYMLINK && is_hashed_certificate(entry->name))
            protect_root(resolver, walk_path(&resolver->tree, directory, entry->name), variable);
}

/*
 * nsbox-tls verifies servers against these. Any run that could add a root, whether it inspects or
 * not, could pose as a secret's host to a later one. `separators` split the variable into paths.
 */
static void protect_roots(struct resolver *resolver, const char *variable, const char *separators)
{
    struct tree *tree = &resolver->tree;
    const char *value = callers_variable(resolver, variable);
    for (char *rest = value ? arena_copy(&tree->arena, value) : NULL, *path;
         (path = strsep(&rest, separators));) {
        if (!*path || (path_is_within(path, "/dev") && !path_is_within(path, "/dev/shm")))
            continue;
        const char *base = *path == '/' ? "" : resolver->caller->start_directory;
        struct path_walk walk =
            walk_path(tree, tree->root, arena_printf(&tree->arena, "%s/%s", base, path));
        if (protect_root(resolver, walk, variable) && walk_exists(walk) &&
            !is_system_certificates(path))
            protect_linked_roots(resolver, walk.end, variable);
    }
}

static struct node *find_home(struct resolver *resolver)
{
    const char *path = callers_variable(resolver, "HOME");
    if (!path || *path != '/')
        return NULL;
    struct path_walk walk = walk_path(&resolver->tree, resolver->tree.root, path);
    return walk_exists(walk) ? walk.end : NULL;
}

/* A reserved name in `dist` would keep `rm -rf dist` from working, as it does without the rule. */
static bool adds_nothing(struct resolver *resolver, struct node *node)
{
    return node->parent && state_of(node->parent).allow_write && !node->marks[MARK_DENY_READ] &&
           !node->marks[MARK_BOUNDARY] && node != resolver->working && node != resolver->home &&
           !tree_may_have(&resolver->tree, node, ".git");
}

int mark_protected(struct resolver *resolver)
{
    const struct file_policy *files = &resolver->policy->files;

    resolver->home = find_home(resolver);

    FOR_EACH (allow, &resolver->allows)
        if (allow->match.walk.end->marks[MARK_ALLOW_WRITE])
            allow->match.walk.end->adds_nothing = adds_nothing(resolver, allow->match.walk.end);
    FOR_EACH (allow, &resolver->allows)
        if (allow->mark == MARK_ALLOW_WRITE && walk_exists(allow->match.walk) &&
            allow->match.walk.end->marks[MARK_ALLOW_WRITE])
            protect_writable(resolver, allow->match.walk);
    if (files->allow_write.count) {
        protect_callers_names(resolver);
        protect_roots(resolver, "SSL_CERT_FILE", "");
        protect_roots(resolver, "SSL_CERT_DIR", ":");
    }
    protect_git_directories(resolver);

    FOR_EACH (file, &files->policy_files)
        protect_own_file(resolver, file->path, "a policy file");
    if (resolver->caller->own_binary) {
        protect_own_file(resolver, resolver->caller->own_binary, "nsbox's own binary");
        protect_tls_program(resolver);
    }
    return 0;
}
