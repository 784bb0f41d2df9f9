/*
 * Decides whether the run has a broker, and what moves from the mounts and Landlock to it.
 * launcher/broker/broker.h explains the broker itself.
 */
#include <string.h>

#include "launcher/resolve/internal.h"

int choose_broker(struct resolver *resolver)
{
    const struct policy *policy = resolver->policy;
    const struct caller *caller = resolver->caller;
    struct broker_plan *broker = &resolver->plan->broker;
    if (policy->process.broker == TRISTATE_YES && !caller->can_have_broker)
        return fail(resolver->error, "broker = yes: %s", caller->broker_obstacle);
    if (caller->back_end == BACK_END_LANDLOCK)
        broker->is_used = true;
    else if (policy->process.broker == TRISTATE_NO)
        broker->why_unused = "broker = no";
    else if (!policy->files.allow_write.count)
        broker->why_unused = "nothing on the host is writable";
    else if (!caller->can_have_broker)
        broker->why_unused = caller->broker_obstacle;
    else
        broker->is_used = true;
    broker->guards_truncation = broker->is_used && caller->landlock_abi < LANDLOCK_ABI_TRUNCATE;
    broker->search_depth = policy->files.search_depth ? policy->files.search_depth : 1;
    return 0;
}

/* The components before the first wildcard are followed now, and must keep leading there. */
static void add_glob(struct resolver *resolver, const struct path_rule *rule)
{
    struct plan *plan = resolver->plan;
    struct tree *tree = &resolver->tree;
    /* A glob that ends in a slash matches only directories, which is to say what lies in them. */
    const char **parts =
        pattern_split(&plan->arena, arena_printf(&tree->arena, "%s%s", rule->pattern,
                                                 rule->names_directory ? "/*" : ""));
    struct path_walk walk = walk_at(tree->root);
    for (const char *name; *parts && (name = pattern_literal(&tree->arena, *parts)); parts++)
        walk = walk_follow(tree, walk_on(tree, walk, name));
    if (!*parts || walk.outcome != WALK_ARRIVED)
        return;
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        pin_walk(resolver, walk_at(step->node), DENIAL_RULE, rule->origin);
    ARRAY_PUSH(&plan->broker.write_globs,
               (struct path_glob){plan_copy(resolver, walk.end->path), parts,
                                  plan_copy(resolver, rule->origin)});
}

int write_globs(struct resolver *resolver)
{
    FOR_EACH (rule, &resolver->policy->files.deny_write)
        if (resolver->plan->broker.is_used && rule->pattern)
            add_glob(resolver, rule);
    return 0;
}

static bool writes_to_host(const struct access_rule *rule)
{
    return rule->access == ACCESS_WRITABLE && !rule->is_private && !rule->is_device;
}

/* A Landlock rule on a directory holds for all that is mounted beneath it. */
static bool has_hosts_tree_within(const struct plan *plan, const char *path)
{
    FOR_RULES_WITHIN (rule, plan, path)
        if (writes_to_host(rule))
            return true;
    return false;
}

static void mark_rule(struct resolver *resolver, struct access_rule *rule)
{
    struct plan *plan = resolver->plan;
    const struct access_rule *outer = plan_rule(
        plan, arena_copy_part(&resolver->tree.arena, rule->path, path_parent_length(rule->path)));
    if (rule->is_private && plan_is_pinned(plan, rule->path))
        rule->is_brokered = has_hosts_tree_within(plan, rule->path);
    else if (rule->is_device || rule->denial == DENIAL_SYSTEM)
        rule->is_brokered = false;
    else
        rule->is_brokered = writes_to_host(rule) || outer->is_brokered;
    /* The host can replace such a file, and Landlock cannot deny one name in a readable tree. */
    plan->broker.guards_reads |= rule->is_brokered && rule->access == ACCESS_HIDDEN &&
                                 !rule->is_directory && !outer->is_private;
}

/* The monitor still masks a reserved name that the host creates, to guard its attributes. */
static void mark_mount(const struct plan *plan, struct mount_op *op, bool splits_dev)
{
    const struct access_rule *rule = plan_rule(plan, op->path);
    if (rule->is_brokered || (splits_dev && strcmp(op->path, "/dev") == 0))
        op->flags &= ~(unsigned)MOUNT_ALLOWS_WRITES;
    if (splits_dev && (op->flags & MOUNT_DEVICES || op->kind == MOUNT_DEVPTS))
        op->flags |= MOUNT_ALLOWS_WRITES;
    if (op->kind == MOUNT_RESERVE && !op->placeholder)
        op->flags |= MOUNT_BROKERED;
    if (op->kind == MOUNT_PIN && !op->symlink_target)
        op->flags = MOUNT_BROKERED;
    /* The command may remove a nested repository and clone another in its place. */
    if (rule->denial == DENIAL_NESTED && !op->placeholder)
        op->flags &= ~(unsigned)MOUNT_MONITORED;
}

int hand_to_broker(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    if (!plan->broker.is_used)
        return 0;
    FOR_EACH (rule, &plan->rules)
        mark_rule(resolver, rule);
    bool splits_dev = has_hosts_tree_within(plan, "/dev");
    FOR_EACH (op, &plan->mounts)
        mark_mount(plan, op, splits_dev);
    return 0;
}
