#include "launcher/resolve/route.h"

#include <limits.h>
#include <string.h>

enum { MAX_LINKS = 40 }; /* as in the kernel */

struct route route_at(struct node *node)
{
    return (struct route){.end = node};
}

static struct route stopped(struct route route, enum outcome outcome)
{
    route.outcome = outcome;
    return route;
}

/* Steps back from a link or directory into the directory that holds it. */
static struct route leave(struct tree *tree, struct route route)
{
    if (!route.end->parent)
        return route;
    struct trail *trail = arena_allocate(&tree->arena, sizeof *trail);
    *trail = (struct trail){route.end, route.trail};
    route.trail = trail;
    route.end = route.end->parent;
    return route;
}

static struct route take_name(struct tree *tree, struct route route, const char *at, size_t length)
{
    char name[NAME_MAX + 1];
    if (length > NAME_MAX)
        return stopped(route, ROUTE_NOWHERE);
    memcpy(name, at, length);
    name[length] = '\0';

    if (strcmp(name, ".") == 0)
        return route;
    if (strcmp(name, "..") == 0)
        return leave(tree, route);
    struct node *child = tree_child(tree, route.end, name);
    route.end = tree_deepest_seen(tree, child);
    return route.end == child ? route : stopped(route, ROUTE_BLIND);
}

struct route route_find(struct tree *tree, struct route from, const char *path)
{
    struct route route = from;
    if (*path == '/')
        route.end = tree->root;
    for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
        size_t length = strcspn(path, "/");
        route = route_follow(tree, route);
        if (route.outcome != ROUTE_ARRIVED)
            break;
        route = take_name(tree, route, path, length);
        path += length;
    }
    return route;
}

struct route route_follow(struct tree *tree, struct route route)
{
    while (route.outcome == ROUTE_ARRIVED && route.end->target) {
        if (++route.link_count > MAX_LINKS)
            return stopped(route, ROUTE_NOWHERE);
        route = route_find(tree, leave(tree, route), route.end->target);
    }
    return route;
}

struct route route_walk(struct tree *tree, struct node *directory, const char *path)
{
    return route_follow(tree, route_find(tree, route_at(directory), path));
}

bool route_exists(struct route route)
{
    return route.outcome == ROUTE_ARRIVED && route.end->presence == PRESENT;
}

const struct node *route_last_link(struct route route)
{
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (trail->node->target)
            return trail->node;
    return NULL;
}

void route_mark(struct route route, enum mark mark, const char *origin)
{
    node_mark_way(route.end, mark, origin);
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        node_mark_way(trail->node, mark, origin);
}

void route_show(struct route route)
{
    node_show(route.end);
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier) {
        struct node *node = trail->node;
        if (!node->is_sandbox_own && (node->target || node_is(node, FILE_DIRECTORY)))
            node_show(node);
    }
}
