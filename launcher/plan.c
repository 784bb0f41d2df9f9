#include "launcher/plan.h"

#include "base/base.h"

void plan_free(struct plan *plan)
{
    ARRAY_FREE(&plan->mounts);
    ARRAY_FREE(&plan->rules);
    ARRAY_FREE(&plan->pinned_paths);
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

bool op_is_mount(const struct mount_op *op)
{
    return op->kind != MOUNT_DIRECTORY && op->kind != MOUNT_FILE && op->kind != MOUNT_SYMLINK &&
           op->kind != MOUNT_SEAL;
}

static int compare_with_rule(const void *path, const void *rule)
{
    return path_compare(path, ((const struct access_rule *)rule)->path);
}

const struct access_rule *plan_rule(const struct plan *plan, const char *path)
{
    struct text directory = {0};
    const struct access_rule *rule = NULL;
    for (text_add(&directory, path); !rule && directory.length > 1;
         text_cut(&directory, path_parent_length(directory.bytes)))
        rule = bsearch(directory.bytes, plan->rules.items, plan->rules.count, sizeof *rule,
                       compare_with_rule);
    text_free(&directory);
    return rule ? rule : plan->rules.items;
}

static int compare_with_path(const void *path, const void *item)
{
    return path_compare(path, *(const char *const *)item);
}

bool plan_is_pinned(const struct plan *plan, const char *path)
{
    return plan->pinned_paths.count &&
           bsearch(path, (const void *)plan->pinned_paths.items, plan->pinned_paths.count,
                   sizeof *plan->pinned_paths.items, compare_with_path);
}
