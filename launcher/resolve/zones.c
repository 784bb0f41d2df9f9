/* Marked nodes -> the tables that --explain and the reports look things up in. */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/resolver.h"

static struct zone zone_of(const struct node *node, struct state state)
{
    struct zone zone = {.path = node->path, .origin = state_origin(state)};
    if (node->content) {
        zone.access = ACCESS_READ_ONLY;
        zone.is_denied = true;
        zone.origin = node->content_origin;
    } else if (state.sight == SIGHT_HIDDEN) {
        zone.access = ACCESS_HIDDEN;
        zone.is_denied = true;
    } else if (state.sight == SIGHT_HOST && !state_is_writable(state)) {
        zone.access = ACCESS_READ_ONLY;
        zone.is_denied = state.denial || is_system_path(node);
        zone.is_held = state.is_held;
    } else {
        zone.access = ACCESS_WRITABLE;
        zone.is_private = state.sight == SIGHT_PRIVATE;
    }
    return zone;
}

static bool is_same_zone(const struct zone *left, const struct zone *right)
{
    return left->access == right->access && left->is_denied == right->is_denied &&
           left->is_held == right->is_held && left->is_private == right->is_private &&
           left->origin == right->origin;
}

static void add_zones(struct plan *plan, const struct node *node, struct state directory,
                      const struct zone *outer)
{
    struct state state = state_within(directory, node);
    struct zone zone = zone_of(node, state);
    if (!outer || !is_same_zone(&zone, outer)) {
        zone.path = arena_copy(&plan->arena, node->path);
        ARRAY_PUSH(&plan->zones, zone);
    }
    FOR_EACH (child, &node->children)
        add_zones(plan, *child, state, &zone);
}

static void add_own_zone(struct plan *plan, const char *path, const struct node *directory)
{
    ARRAY_PUSH(&plan->zones, (struct zone){.path = path,
                                           .access = ACCESS_WRITABLE,
                                           .is_private = true,
                                           .origin = directory->marks[MARK_FENCE]});
}

/* What can be written in /dev and /proc without a node that says so. */
static void add_own_zones(struct resolver *resolver)
{
    static const char *const in_dev[] = {"/dev/fd",     "/dev/stdin", "/dev/stdout",
                                         "/dev/stderr", "/dev/ptmx",  "/dev/pts"};
    for (size_t i = 0; i < COUNT_OF(in_dev); i++)
        add_own_zone(resolver->plan, in_dev[i], resolver->dev);
    if (has_own_console(resolver))
        add_own_zone(resolver->plan, "/dev/console", resolver->dev);
    if (resolver->policy->files.proc == PROC_FRESH && !resolver->proc_seal &&
        state_shows_host(state_of(resolver->proc))) {
        add_own_zone(resolver->plan, "/proc/self", resolver->proc);
        add_own_zone(resolver->plan, "/proc/thread-self", resolver->proc);
    }
}

static int compare_zones(const void *left, const void *right)
{
    return path_compare(((const struct zone *)left)->path, ((const struct zone *)right)->path);
}

static int compare_paths(const void *left, const void *right)
{
    return path_compare(*(const char *const *)left, *(const char *const *)right);
}

static void add_fixed_paths(struct plan *plan)
{
    string_array *paths = &plan->fixed_paths;
    FOR_EACH (step, &plan->steps) {
        bool is_repeat = paths->count && strcmp(paths->items[paths->count - 1], step->path) == 0;
        if (step_is_mount(step) && !is_repeat)
            ARRAY_PUSH(paths, step->path);
    }
    qsort((void *)paths->items, paths->count, sizeof *paths->items, compare_paths);
}

int write_zones(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    add_zones(plan, resolver->tree.root, default_state, NULL);
    add_own_zones(resolver);
    qsort(plan->zones.items, plan->zones.count, sizeof *plan->zones.items, compare_zones);
    add_fixed_paths(plan);
    return 0;
}
