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
    bool is_optional = caller->back_end != BACK_END_LANDLOCK;
    if (is_optional && policy->process.broker == TRISTATE_NO)
        broker->why_unused = "broker = no";
    else if (is_optional && !policy->files.allow_write.count)
        broker->why_unused = "nothing on the host is writable";
    else if (is_optional && !caller->can_have_broker)
        broker->why_unused = caller->broker_obstacle;
    else
        broker->is_used = true;
    broker->guards_truncation = caller->landlock_abi < LANDLOCK_ABI_TRUNCATE;
    broker->search_depth = policy->files.search_depth ? policy->files.search_depth : 1;
    return 0;
}

/* The components before the first wildcard are followed now, and must keep leading there. */
static void add_glob(struct resolver *resolver, path_globs *globs, const struct path_rule *rule)
{
    struct plan *plan = resolver->plan;
    struct tree *tree = &resolver->tree;
    const char **parts = pattern_split(&plan->arena, rule->pattern);
    struct path_walk walk = walk_at(tree->root);
    for (const char *name; *parts && (name = pattern_literal(&tree->arena, *parts)); parts++)
        walk = walk_follow(tree, walk_on(tree, walk, name));
    if (!*parts || walk.outcome != WALK_ARRIVED)
        return;
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (plan->broker.is_used)
            pin_walk(resolver, walk_at(step->node), DENIAL_RULE, rule->origin);
    ARRAY_PUSH(globs, (struct path_glob){plan_copy(resolver, walk.end->path), parts,
                                         plan_copy(resolver, rule->origin), rule->names_directory,
                                         glob_is_for_directories(rule), NULL});
}

int write_globs(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    FOR_EACH (rule, &resolver->policy->files.deny_read)
        if (rule->pattern)
            add_glob(resolver, &plan->read_globs, rule);
    FOR_EACH (rule, &resolver->policy->files.deny_write) {
        if (!plan->broker.is_used || !rule->pattern)
            continue;
        /* A glob that ends in a slash matches only directories, which is to say what is in them. */
        const char *pattern = arena_printf(&resolver->tree.arena, "%s%s", rule->pattern,
                                           rule->names_directory ? "/*" : "");
        add_glob(resolver, &plan->broker.write_globs,
                 &(struct path_rule){.pattern = pattern, .origin = rule->origin});
    }
    return 0;
}

bool glob_reaches_writable(const struct plan *plan, const struct path_glob *glob)
{
    const struct access_rule *start = plan_rule(plan, glob->base);
    if (start->is_brokered && start->access != ACCESS_HIDDEN && !start->is_private)
        return true;
    FOR_RULES_WITHIN (rule, plan, glob->base)
        if (rule->is_brokered && rule->is_directory &&
            read_glob_reach(glob, rule, rule->path, false, LIKE_EXACTLY))
            return true;
    return false;
}

/* A mask would also hide what the command makes, unless the broker keeps it from making that. */
bool monitor_masks_matches(const struct plan *plan, const struct access_rule *rule)
{
    return rule->is_brokered ? !plan->broker.guards_reads : !rule_writes_to_host(rule);
}

/*
 * The mask on a hidden file falls off when the host saves it. In a writable tree, only the broker
 * can close that window. Elsewhere the file's directory is rebuilt, so that the host's name is
 * never in view, and reads cost nothing. Each entry takes a mount, so this is for small
 * directories.
 */
enum { MAX_REBUILT_ENTRIES = 500 };

/* Returns how many of a directory's entries are hidden files, or symlinks to them. */
static size_t count_hidden_files(struct tree *tree, const struct node *directory,
                                 struct state state)
{
    size_t count = 0;
    FOR_EACH (child, &directory->children) {
        bool is_alias = (*child)->marks[MARK_ALIAS] != NULL;
        struct path_walk walk = is_alias ? walk_follow(tree, walk_at(*child)) : walk_at(*child);
        const struct node *file = walk.end;
        bool is_readable = file->status.is_callers || file->status.permissions & 044;
        if (walk.outcome == WALK_BLOCKED) /* It may lead to a file. */
            count++;
        else if (node_is(file, FILE_REGULAR) && is_readable)
            count += is_alias || state_within(state, file).visibility == VISIBILITY_HIDDEN;
    }
    return count;
}

static void find_hidden_files(struct tree *tree, struct node *node, struct state state,
                              node_array *directories)
{
    state = state_within(state, node);
    if (is_system_path(node) || path_is_within(node->path, "/sys"))
        return;
    if (state.visibility == VISIBILITY_HOST && !state.allow_write &&
        count_hidden_files(tree, node, state))
        ARRAY_PUSH(directories, node);
    FOR_EACH (child, &node->children)
        find_hidden_files(tree, *child, state, directories);
}

/* Git stops looking for a repository at the edge of a file system, which a tmpfs would be. */
static bool can_rebuild(struct tree *tree, struct node *directory, size_t *entry_count)
{
    struct node *above = directory;
    do {
        if (tree_may_have(tree, above, ".git"))
            return false;
    } while ((above = above->parent));
    if (!tree_list(tree, directory))
        return false;
    for (const struct directory_entry *entry = directory->entries; entry; entry = entry->next)
        ++*entry_count;
    *entry_count -= count_hidden_files(tree, directory, state_of(directory));
    return *entry_count <= MAX_REBUILT_ENTRIES;
}

int outlast_host_saves(struct resolver *resolver)
{
    struct broker_plan *broker = &resolver->plan->broker;
    node_array directories = {0};
    size_t entry_count = 0;
    bool rebuilds = true;
    if (resolver->policy->files.deny_read.count)
        find_hidden_files(&resolver->tree, resolver->tree.root, default_state, &directories);
    FOR_EACH (directory, &directories)
        rebuilds = rebuilds && can_rebuild(&resolver->tree, *directory, &entry_count);
    FOR_EACH (directory, &directories)
        rebuilds = rebuilds && rebuild_directory(&resolver->tree, *directory);
    ARRAY_FREE(&directories);
    /* If the broker is not in use yet, nothing is writable, so no mark depends on it. */
    if (!rebuilds && resolver->caller->can_have_broker)
        broker->is_used = broker->guards_reads = true;
    return 0;
}

/* A Landlock rule on a directory holds for all that is mounted beneath it. */
static bool has_hosts_tree_within(const struct plan *plan, const char *path)
{
    FOR_RULES_WITHIN (rule, plan, path)
        if (rule_writes_to_host(rule))
            return true;
    return false;
}

static void mark_rule(struct plan *plan, struct access_rule *rule)
{
    const struct access_rule *outer = plan_rule_of_parent(plan, rule->path);
    if (rule->is_private && plan_is_pinned(plan, rule->path))
        rule->is_brokered = has_hosts_tree_within(plan, rule->path);
    else if (rule->is_device || rule->denial == DENIAL_SYSTEM)
        rule->is_brokered = false;
    else
        rule->is_brokered = rule_writes_to_host(rule) || outer->is_brokered;
    /* The host can replace such a file, and Landlock cannot deny one name in a readable tree. */
    plan->broker.guards_reads |= rule->is_brokered && rule_hides_file(rule) && !outer->is_private;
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
        op->flags |= MOUNT_DEFERRED;
    if (op->kind == MOUNT_PIN && !op->symlink_target)
        op->flags = MOUNT_DEFERRED;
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
        mark_rule(plan, rule);
    /* The monitor can mask a new directory for good, but it does not watch all that "**" covers. */
    FOR_EACH (glob, &plan->read_globs)
        if (!glob->is_for_directories || glob_count_any_depth(glob))
            plan->broker.guards_reads |= glob_reaches_writable(plan, glob);
    bool splits_dev = has_hosts_tree_within(plan, "/dev");
    FOR_EACH (op, &plan->mounts)
        mark_mount(plan, op, splits_dev);
    return 0;
}
