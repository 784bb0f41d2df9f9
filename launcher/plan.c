#include "launcher/plan.h"

#include "base/base.h"

void plan_free(struct plan *plan)
{
    ARRAY_FREE(&plan->steps);
    ARRAY_FREE(&plan->zones);
    ARRAY_FREE(&plan->fixed_paths);
    ARRAY_FREE(&plan->directories_to_make);
    ARRAY_FREE(&plan->unreserved_names);
    ARRAY_FREE(&plan->absent_rules);
    ARRAY_FREE(&plan->warnings);
    ARRAY_FREE(&plan->exempt_paths);
    ARRAY_FREE(&plan->exempt_names);
    ARRAY_FREE(&plan->host_sockets);
    ARRAY_FREE(&plan->command);
    ARRAY_FREE(&plan->environment);
    ARRAY_FREE(&plan->kept_fds);
    ARRAY_FREE(&plan->allowed_syscalls);
    ARRAY_FREE(&plan->limits);
    arena_free(&plan->arena);
}

bool step_is_mount(const struct step *step)
{
    return step->kind != STEP_DIRECTORY && step->kind != STEP_FILE && step->kind != STEP_LINK &&
           step->kind != STEP_SEAL;
}

static int compare_with_zone(const void *path, const void *zone)
{
    return path_compare(path, ((const struct zone *)zone)->path);
}

const struct zone *plan_zone(const struct plan *plan, const char *path)
{
    struct text directory = {0};
    const struct zone *zone = NULL;
    for (text_add(&directory, path); !zone && directory.length > 1;
         text_cut(&directory, path_parent_length(directory.bytes)))
        zone = bsearch(directory.bytes, plan->zones.items, plan->zones.count, sizeof *zone,
                       compare_with_zone);
    text_free(&directory);
    return zone ? zone : plan->zones.items;
}

static int compare_with_path(const void *path, const void *item)
{
    return path_compare(path, *(const char *const *)item);
}

bool plan_is_fixed(const struct plan *plan, const char *path)
{
    return plan->fixed_paths.count &&
           bsearch(path, (const void *)plan->fixed_paths.items, plan->fixed_paths.count,
                   sizeof *plan->fixed_paths.items, compare_with_path);
}
