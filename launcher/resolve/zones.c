/* Marked nodes -> the tables that --explain and the reports look things up in. */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/resolver.h"

static struct access_rule zone_of(const struct node *node, struct state state)
{
    struct access_rule zone = {.path = node->path, .origin = state_origin(state)};
    zone.is_absent = node->presence == ABSENT;
    zone.is_directory = node_is(node, FILE_DIRECTORY) || node->marks[MARK_TMPFS];
    zone.is_device = state.sight == SIGHT_DEVICE;
    if (node->content) {
        zone.access = ACCESS_READ_ONLY;
        zone.denial = DENIAL_SYSTEM;
        zone.origin = node->content_origin;
    } else if (state.sight == SIGHT_HIDDEN) {
        zone.access = ACCESS_HIDDEN;
        zone.denial = is_system_path(node) ? DENIAL_SYSTEM : DENIAL_RULE;
    } else if (state.sight == SIGHT_HOST && !state_is_writable(state)) {
        zone.access = ACCESS_READ_ONLY;
        zone.denial = is_system_path(node) ? DENIAL_SYSTEM : state.cause;
        zone.is_reserved = state.is_held;
    } else {
        zone.access = ACCESS_WRITABLE;
        zone.is_private = state.sight == SIGHT_PRIVATE;
    }
    return zone;
}

static bool is_same_zone(const struct access_rule *left, const struct access_rule *right)
{
    return left->access == right->access && left->denial == right->denial &&
           left->is_reserved == right->is_reserved && left->is_private == right->is_private &&
           left->origin == right->origin;
}

static void add_zones(struct plan *plan, const struct node *node, struct state directory,
                      const struct access_rule *outer)
{
    struct state state = state_within(directory, node);
    struct access_rule zone = zone_of(node, state);
    if (!outer || !is_same_zone(&zone, outer)) {
        zone.path = arena_copy(&plan->arena, node->path);
        ARRAY_PUSH(&plan->rules, zone);
    }
    FOR_EACH (child, &node->children)
        add_zones(plan, *child, state, &zone);
}

static void add_own_zone(struct plan *plan, const char *path, const struct node *directory)
{
    ARRAY_PUSH(&plan->rules, (struct access_rule){.path = path,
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
    return path_compare(((const struct access_rule *)left)->path,
                        ((const struct access_rule *)right)->path);
}

static int compare_paths(const void *left, const void *right)
{
    return path_compare(*(const char *const *)left, *(const char *const *)right);
}

static void add_fixed_paths(struct plan *plan)
{
    string_array *paths = &plan->pinned_paths;
    FOR_EACH (step, &plan->mounts) {
        bool is_repeat = paths->count && strcmp(paths->items[paths->count - 1], step->path) == 0;
        if (op_is_mount(step) && !is_repeat)
            ARRAY_PUSH(paths, step->path);
    }
    qsort((void *)paths->items, paths->count, sizeof *paths->items, compare_paths);
}

int write_zones(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    add_zones(plan, resolver->tree.root, default_state, NULL);
    add_own_zones(resolver);
    qsort(plan->rules.items, plan->rules.count, sizeof *plan->rules.items, compare_zones);
    add_fixed_paths(plan);
    return 0;
}
