/* A path as a user typed it -> the zone that decides for it. */
#include <string.h>

#include "launcher/resolve/resolve.h"
#include "launcher/resolve/route.h"

static bool exists_inside(const struct plan *plan, const struct node *link)
{
    const struct access_rule *zone = plan_rule(plan, link->path);
    if (zone->access != ACCESS_HIDDEN && !zone->is_private)
        return true;
    FOR_EACH (step, &plan->mounts)
        if (step->kind == MOUNT_SYMLINK && strcmp(step->path, link->path) == 0)
            return true;
    return false;
}

const struct access_rule *resolve_explain(struct plan *plan, const struct caller *caller,
                                          const struct view *view, const char *path,
                                          const char **canonical, struct error *error)
{
    if (!*path) {
        fail(error, "--explain: the path is empty");
        return NULL;
    }
    struct tree tree;
    tree_init(&tree, view);
    const char *absolute =
        arena_printf(&tree.arena, "%s/%s", *path == '/' ? "" : caller->start_directory, path);
    struct route route = route_walk(&tree, tree.root, absolute);

    /* The command gets no further than the first link that it cannot see. */
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier) {
        if (trail->node->target && !exists_inside(plan, trail->node))
            route = route_at(trail->node);
    }
    *canonical = arena_copy(&plan->arena, route.end->path);
    int result = tree_check(&tree, error);
    if (result == 0 && route.outcome == ROUTE_NOWHERE)
        result = fail(error, "--explain %s: its links loop, or a name in it is too long", path);
    tree_free(&tree);
    return result < 0 ? NULL : plan_rule(plan, *canonical);
}
