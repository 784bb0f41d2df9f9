/*
 * The resolver works in three steps, and the two tables below are its whole outline.
 *
 *   Policy + view -> marks   Each rule is followed to the paths that it names, and leaves a mark
 *                            on their nodes (allow.c, deny.c, protected.c, git.c, system.c).
 *   marks -> access rules    The marks are added up, so the order of rules is irrelevant (rules.c).
 *   access rules -> mounts   A mount goes wherever a path's rule differs from its parent's
 *                            (mounts.c).
 *
 * For example, deny_read() in deny.c sets MARK_DENY_READ, decide_reading() in rules.c makes that
 * ACCESS_HIDDEN, and add_hidden() in mounts.c emits MOUNT_HIDE.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "launcher/resolve/internal.h"

static resolver_stage *const marking_stages[] = {
    choose_broker,
    mark_system_directories,

    /* These come early, so that every rule sees the directories to be created. */
    plan_absent_directories,
    choose_home,
    find_allows,
    find_working_directory,

    /* An untrusted symlink must not lead to what is hidden, so that must be known first. */
    mark_deny_read,
    mark_allows,
    write_network,
    mark_shared_memory,

    /* Names are reserved only where the command can write, so that must be known first. */
    check_home,
    mark_deny_write,
    write_globs,
    find_exemptions,
    mark_protected,
    check_work_trees,
    NULL,
};

static resolver_stage *const finishing_stages[] = {
    deny_past_unsearchable, /* It may run the stages above once more. */
    hide_ssh_includes,

    /* These decide which names must exist inside hidden and private directories. */
    show_denied_names,
    show_system_directories,
    show_allows,
    show_usr_symlinks,
    choose_temporary_directory,
    check_working_directory,
    furnish_home,
    replace_system_files,
    outlast_host_saves,

    write_rules,
    write_mounts,
    hand_to_broker,
    write_process,
    NULL,
};

/* With no namespaces, these take the place of the finishing stages. */
static resolver_stage *const landlock_stages[] = {
    check_enforceable,
    deny_past_unsearchable,
    show_denied_names,
    show_system_directories,
    show_allows,
    choose_scratch,
    choose_temporary_directory,
    check_working_directory,
    furnish_home,

    write_rules,
    write_mounts,
    write_landlock_rules,
    write_process,
    NULL,
};

static int run_stages(struct resolver *resolver, resolver_stage *const *stages)
{
    for (; *stages; stages++) {
        int result = (*stages)(resolver);
        if (tree_check(&resolver->tree, resolver->error) < 0 || result < 0 || resolver->is_refused)
            return -1;
    }
    return 0;
}

int mark_paths(struct resolver *resolver, const struct view *view)
{
    tree_init(&resolver->tree, view);
    return run_stages(resolver, marking_stages);
}

void resolver_free(struct resolver *resolver)
{
    ARRAY_FREE(&resolver->allows);
    ARRAY_FREE(&resolver->hidden_later);
    ARRAY_FREE(&resolver->hidden_homes);
    ARRAY_FREE(&resolver->private_home);
    ARRAY_FREE(&resolver->git_directories);
    ARRAY_FREE(&resolver->global_git_references);
    tree_free(&resolver->tree);
}

int resolve(struct plan *plan, const struct policy *policy, const struct caller *caller,
            const struct view *view, struct error *error)
{
    struct resolver resolver = {.policy = policy,
                                .caller = caller,
                                .directory_rules = &policy->files.allow_write,
                                .plan = plan,
                                .error = error};
    plan->back_end = caller->back_end;
    int result = mark_paths(&resolver, view);
    if (result == 0)
        result = run_stages(&resolver, plan->back_end == BACK_END_LANDLOCK ? landlock_stages
                                                                           : finishing_stages);
    resolver_free(&resolver);
    return result;
}

const char *plan_copy(struct resolver *resolver, const char *string)
{
    return arena_copy(&resolver->plan->arena, string);
}

void add_warning(struct resolver *resolver, const char *format, ...)
{
    char text[sizeof resolver->error->text];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        ARRAY_PUSH(&resolver->plan->warnings, plan_copy(resolver, text));
}

void note_absent(struct resolver *resolver, const struct path_rule *rule)
{
    struct path_rule copy = {.path = plan_copy(resolver, rule->path),
                             .origin = plan_copy(resolver, rule->origin)};
    ARRAY_PUSH(&resolver->plan->absent_rules, copy);
}

static bool exists_inside(const struct plan *plan, const struct node *symlink)
{
    const struct access_rule *rule = plan_rule(plan, symlink->parent->path);
    if (plan->back_end == BACK_END_LANDLOCK || (rule->access != ACCESS_HIDDEN && !rule->is_private))
        return true;
    FOR_EACH (op, &plan->mounts)
        if (op->kind == MOUNT_SYMLINK && strcmp(op->path, symlink->path) == 0)
            return true;
    return false;
}

/* The monitor follows one name for each component of a glob, and none for "**". */
static bool monitor_finds(const struct plan *plan, const struct path_glob *glob,
                          const struct node *node)
{
    size_t depth = glob_count_any_depth(glob), count = 0;
    while (glob->parts[count])
        count++;
    for (; node && path_is_within(node->path, glob->base); node = node->parent) {
        const struct access_rule *rule = plan_rule(plan, node->path);
        if (!monitor_masks_matches(plan, rule))
            return false;
        depth += read_glob_reach(glob, rule, node->path, false, LIKE_EXACTLY) != GLOB_COVERS;
    }
    return depth == count;
}

static const struct path_glob *read_glob_in_force(const struct plan *plan, const struct node *node)
{
    bool is_file = node->presence == PRESENT && !node_is(node, FILE_DIRECTORY);
    const struct path_glob *glob = plan_read_glob(plan, node->path, is_file);
    if (plan->broker.guards_reads)
        return glob ? glob : plan_read_glob_of_original(plan, node->path);
    return glob && monitor_finds(plan, glob, node) ? glob : NULL;
}

static const struct access_rule *new_denial(struct plan *plan, const char *path, enum access access,
                                            const char *origin)
{
    struct access_rule *denial = arena_allocate(&plan->arena, sizeof *denial);
    *denial = (struct access_rule){path, access, DENIAL_RULE, .origin = origin};
    return denial;
}

/* The broker also denies the copies of a denied file, and new files that a glob matches. */
static const struct access_rule *rule_in_force(struct plan *plan, const char *path,
                                               const struct path_glob *read_glob)
{
    const struct access_rule *rule = plan_rule(plan, path);
    const struct access_rule *original = plan_rule_of_original(plan, path);
    bool hides = plan_hides_as_copy(plan, path) &&
                 (plan->broker.guards_reads || rule->access == ACCESS_READ_ONLY);
    if (hides && rule->access != ACCESS_HIDDEN && original->access == ACCESS_HIDDEN)
        return original;
    if (read_glob)
        return new_denial(plan, path, ACCESS_HIDDEN, read_glob->origin);
    if (!rule->is_brokered || rule->is_private || rule->access != ACCESS_WRITABLE)
        return rule;
    const char *origin = original ? original->origin : NULL;
    FOR_EACH (glob, &plan->broker.write_globs)
        if (!origin && path_glob_reach(glob, path, LIKE_EXACTLY) == GLOB_COVERS)
            origin = glob->origin;
    return origin ? new_denial(plan, path, ACCESS_READ_ONLY, origin) : rule;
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
    struct path_walk walk = walk_path(&tree, tree.root, absolute);

    /* The command gets no further than the first symlink that it cannot see. */
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (step->node->target && !exists_inside(plan, step->node))
            walk = walk_at(step->node);
    *canonical = arena_copy(&plan->arena, walk.end->path);
    const struct path_glob *read_glob = read_glob_in_force(plan, walk.end);
    int result = tree_check(&tree, error);
    if (result == 0 && walk.outcome == WALK_FAILED)
        result = fail(error, "--explain %s: its symlinks loop, or a name in it is too long", path);
    tree_free(&tree);
    return result < 0 ? NULL : rule_in_force(plan, *canonical, read_glob);
}
