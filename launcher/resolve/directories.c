/* The directories that must exist inside: mount points, the working directory, TMPDIR and /bin. */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/resolver.h"

/* Replaces a read-only directory by a tmpfs with each of its entries bound back. */
static bool rebuild(struct tree *tree, struct node *directory)
{
    if (directory->is_rebuilt)
        return true;
    if (!tree_list(tree, directory))
        return false;
    for (const struct directory_entry *entry = directory->entries; entry; entry = entry->next) {
        struct node *child = tree_child(tree, directory, entry->name);
        if (child->presence == UNSEEN)
            return false;
        if (child->presence == PRESENT)
            node_show(child);
    }
    directory->is_rebuilt = true;
    return true;
}

int make_room(struct resolver *resolver, struct node *node, const char *origin)
{
    node_show(node);
    if (node_is(node, FILE_DIRECTORY))
        return 0;
    struct node *existing = node->presence == ABSENT ? node_first_absent(node)->parent : node;
    if (!node_is(existing, FILE_DIRECTORY))
        return fail(resolver->error, "%s: %s is not a directory", origin, existing->path);

    struct state state = state_of(existing);
    if (!state_shows_host(state) || (!state.grant && rebuild(&resolver->tree, existing)))
        return 0;
    return fail(resolver->error, "%s: there is no directory %s to mount on; create it first",
                origin, node->path);
}

int find_working_directory(struct resolver *resolver)
{
    const struct path_rule *chdir = &resolver->policy->process.chdir;
    const char *path = chdir->path ? chdir->path : resolver->caller->start_directory;
    struct route route = route_walk(&resolver->tree, resolver->tree.root, path);
    resolver->working = route.end;
    if (route.outcome == ROUTE_ARRIVED)
        return 0;
    return fail(
        resolver->error, "cannot reach the working directory %s: %s %s; set chdir to another", path,
        route.end->path, route.outcome == ROUTE_BLIND ? "cannot be searched" : "leads nowhere");
}

int check_working_directory(struct resolver *resolver)
{
    const struct path_rule *chdir = &resolver->policy->process.chdir;
    const struct node *directory = resolver->working;
    struct state state = state_of(directory);
    bool is_in_tmpfs = state.sight == SIGHT_PRIVATE && directory->is_shown;

    if (!node_is(directory, FILE_DIRECTORY) && !(is_in_tmpfs && directory->presence == ABSENT))
        return fail(resolver->error, "%s: the working directory %s %s",
                    chdir->path ? chdir->origin : "start", directory->path,
                    directory->presence == ABSENT ? "does not exist" : "is not a directory");
    if (state.sight != SIGHT_HOST && !is_in_tmpfs && directory != resolver->dev)
        return fail(resolver->error,
                    "the working directory %s is hidden (%s); add it to allow_read, or set chdir",
                    directory->path, state.sight_origin);
    resolver->plan->working_directory = arena_copy(&resolver->plan->arena, directory->path);
    return 0;
}

enum whose { PRIVATE_ONLY, PRIVATE_OR_HOSTS };

static bool use_as_temporary(struct resolver *resolver, const char *path, enum whose whose)
{
    struct route route = route_walk(&resolver->tree, resolver->working, path);
    struct node *directory = route.end;
    bool is_directory = node_is(directory, FILE_DIRECTORY);
    if (route.outcome != ROUTE_ARRIVED)
        return false;

    struct state state = state_of(directory);
    if (state.sight == SIGHT_PRIVATE && (is_directory || directory->marks[MARK_TMPFS]))
        node_show(directory);
    else if (whose == PRIVATE_ONLY || !is_directory || !state_is_writable(state) ||
             tree_create_error(&resolver->tree, directory))
        return false;
    resolver->temporary_directory = arena_copy(&resolver->plan->arena, directory->path);
    return true;
}

int choose_temporary_directory(struct resolver *resolver)
{
    const char *set = policys_variable(resolver, "TMPDIR");
    const char *wanted = set ? set : callers_variable(resolver, "TMPDIR");
    if (use_as_temporary(resolver, wanted && *wanted ? wanted : "/tmp", PRIVATE_OR_HOSTS))
        return 0;
    if (set && strcmp(set, "/dev/tmp") != 0)
        return fail(resolver->error,
                    "set_env: TMPDIR=%s is no writable directory; add it to allow_write or tmpfs",
                    set);
    if (!set && use_as_temporary(resolver, "/tmp", PRIVATE_ONLY))
        return 0;

    struct node *directory = tree_child(&resolver->tree, resolver->dev, "tmp");
    node_mark(directory, MARK_TMPFS, "TMPDIR");
    node_show(directory);
    resolver->temporary_directory = "/dev/tmp";
    return 0;
}

/* With a merged /usr, no program starts without these links. */
int show_usr_links(struct resolver *resolver)
{
    static const char *const names[] = {"bin", "sbin", "lib", "lib32", "lib64", "libx32"};
    struct tree *tree = &resolver->tree;
    if (state_shows_host(state_of(tree->root)))
        return 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct route route = route_walk(tree, tree->root, names[i]);
        if (route.trail && route_exists(route) && path_is_within(route.end->path, "/usr") &&
            (route.end->is_way || state_shows_host(state_of(route.end))))
            route_show(route);
    }
    return 0;
}
