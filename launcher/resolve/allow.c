/*
 * The rules that allow something: allow_write, allow_read, allow_unix_sockets, devices and tmpfs.
 *
 * A symlink beneath an allow_write path is untrusted, since a command in an earlier run could have
 * made it. A rule may traverse one only to reach what the other rules allow anyway.
 */
#include <string.h>

#include "launcher/resolve/internal.h"

const struct node *writable_tree_of(const struct node *node)
{
    const struct node *top = NULL;
    for (; node; node = node->marks[MARK_BOUNDARY] ? NULL : node->parent)
        if (node->marks[MARK_ALLOW_WRITE])
            top = node;
    return top;
}

/* Deny rules are ignored here, since a deny glob can follow an untrusted symlink to any path. */
static bool is_untrusted_symlink(const struct node *symlink)
{
    if (!symlink->target)
        return false;
    for (const struct node *node = symlink->parent; node; node = node->parent) {
        if (node->may_be_writable)
            return true;
        if (node->marks[MARK_BOUNDARY])
            break;
    }
    return false;
}

/* An untrusted symlink may lead only to what the rules without such symlinks allow. */
static int check_untrusted_symlink(struct resolver *resolver, const struct allow *allow,
                                   const struct node *symlink)
{
    const struct node *end = allow->match.walk.end, *tree = writable_tree_of(symlink->parent);
    struct state state = state_of(end);
    const char *problem = NULL;
    if (!tree || !path_is_within(end->path, tree->path))
        problem = "out of that directory";
    else if (!state_shows_host(state) || (allow->mark == MARK_ALLOW_WRITE && !state.allow_write))
        problem = "into a hidden path";
    if (!problem)
        return 0;
    return fail(
        resolver->error,
        "%s: the symlink %s lies in a writable directory, where an earlier command could have "
        "made it, and leads %s; if you trust it, name %s itself",
        allow->match.rule->origin, symlink->path, problem, end->path);
}

static const struct traversal *first_untrusted_symlink(struct path_walk walk)
{
    const struct traversal *first = NULL;
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (is_untrusted_symlink(step->node))
            first = step;
    return first;
}

int check_untrusted_symlinks(struct resolver *resolver, const struct allow *allow)
{
    for (const struct traversal *step = allow->match.walk.traversed; step; step = step->earlier)
        if (is_untrusted_symlink(step->node) &&
            check_untrusted_symlink(resolver, allow, step->node) < 0)
            return -1;
    return 0;
}

static void plan_directory(struct resolver *resolver, struct node *node, const char *origin)
{
    if (node->parent->presence == ABSENT)
        plan_directory(resolver, node->parent, origin);
    tree_assume_directory(&resolver->tree, node);
    const char *path = plan_copy(resolver, node->path);
    ARRAY_PUSH(&resolver->plan->directories_to_make,
               (struct path_rule){
                   .path = path, .names_directory = true, .origin = plan_copy(resolver, origin)});
}

void plan_private_directory(struct resolver *resolver, struct node *node, const char *origin)
{
    struct plan *plan = resolver->plan;
    size_t count = plan->directories_to_make.count;
    plan_directory(resolver, node, origin);
    plan->private_directory_count += plan->directories_to_make.count - count;
}

/* A symlink that the user could have made must not choose where root creates something. */
void plan_user_directory(struct resolver *resolver, struct path_walk walk)
{
    for (const struct traversal *step = walk.traversed; step; step = step->earlier) {
        struct node *directory = step->node->parent;
        if (step->node->target && (step->node->status.is_callers || directory->status.is_callers ||
                                   !tree_create_error(&resolver->tree, directory)))
            return;
    }
    ARRAY_PUSH(&resolver->plan->user_directories, plan_copy(resolver, walk.end->path));
}

int plan_absent_directories(struct resolver *resolver)
{
    FOR_EACH (rule, resolver->directory_rules) {
        if (!rule->names_directory || rule->pattern)
            continue;
        struct path_walk walk = walk_path(&resolver->tree, resolver->tree.root, rule->path);
        if (walk.outcome == WALK_ARRIVED && resolver->policy->process.user.name)
            plan_user_directory(resolver, walk);
        if (walk.outcome != WALK_ARRIVED || walk.end->presence != ABSENT)
            continue;
        if (glob_check_accents(&resolver->tree, rule, walk.end, resolver->error) < 0)
            return -1;
        struct node *first = node_first_absent(walk.end);
        if (node_is(first->parent, FILE_DIRECTORY) && !is_system_path(first->parent) &&
            (resolver->policy->process.user.name ||
             !tree_create_error(&resolver->tree, first->parent)))
            plan_directory(resolver, walk.end, rule->origin);
    }
    return 0;
}

static int add_allows(struct resolver *resolver, const path_rules *rules, enum mark mark)
{
    match_array matches = {0};
    int result = glob_expand(&resolver->tree, rules, &matches, resolver->error);
    FOR_EACH (match, &matches) {
        /* A tmpfs also hides, so it must not miss what the command could reach with chmod(2). */
        bool must_see = mark == MARK_TMPFS && match->walk.end->status.is_callers;
        if (match->walk.outcome == WALK_BLOCKED && !match->is_named && !must_see)
            continue;
        struct allow allow = {.match = *match, .mark = mark, .is_socket = mark == MARK_SHOW};
        if (mark == MARK_ALLOW_READ && !match->is_named)
            allow.mark = MARK_SHOW;
        ARRAY_PUSH(&resolver->allows, allow);
    }
    ARRAY_FREE(&matches);
    return result;
}

/* Any writable tree may have a symlink that leads out of it, and a glob just passes that over. */
static bool may_be_dropped(const struct allow *allow)
{
    return !allow->match.is_named && allow->mark != MARK_TMPFS;
}

static void note_writable(const struct allow *allow)
{
    struct node *end = allow->match.walk.end;
    if (walk_exists(allow->match.walk) && allow->mark == MARK_ALLOW_WRITE && !is_system_path(end))
        end->may_be_writable = true;
    end->may_be_private |= allow->mark == MARK_TMPFS;
}

int find_allows(struct resolver *resolver)
{
    const struct file_policy *files = &resolver->policy->files;
    if (add_allows(resolver, &files->allow_write, MARK_ALLOW_WRITE) < 0 ||
        add_allows(resolver, &files->allow_read, MARK_ALLOW_READ) < 0 ||
        add_allows(resolver, &resolver->policy->network.allowed_sockets, MARK_SHOW) < 0 ||
        add_allows(resolver, &files->devices, MARK_DEVICE) < 0 ||
        add_allows(resolver, &resolver->private_home, MARK_TMPFS) < 0 ||
        add_allows(resolver, &files->tmpfs, MARK_TMPFS) < 0)
        return -1;

    /* A match that will be dropped must not make the symlinks at its end untrusted. */
    FOR_EACH (allow, &resolver->allows) {
        if (walk_exists(allow->match.walk))
            node_keep(allow->match.walk.end);
        if (!may_be_dropped(allow) || !walk_last_symlink(allow->match.walk))
            note_writable(allow);
    }
    FOR_EACH (allow, &resolver->allows)
        allow->untrusted = first_untrusted_symlink(allow->match.walk);
    FOR_EACH (allow, &resolver->allows)
        if (!allow->untrusted)
            note_writable(allow);
    return 0;
}

/* Not all rules are marked yet, so this goes by what does not depend on their order. */
static bool would_be_writable(const struct node *absent)
{
    for (const struct node *node = absent; node; node = node->parent) {
        if (node->marks[MARK_DENY_READ] || node->marks[MARK_BOUNDARY] || node->may_be_private)
            return false;
        if (node->may_be_writable)
            return true;
    }
    return false;
}

static void report_absent(struct resolver *resolver, const struct allow *allow)
{
    const struct path_rule *rule = allow->match.rule;
    const char *why = rule->pattern ? "matches nothing" : "does not exist";
    bool is_blocked = allow->match.walk.outcome == WALK_BLOCKED;
    if (is_blocked)
        why = "lies in a directory that cannot be searched";
    else if (rule->names_directory && !rule->pattern && allow->mark == MARK_ALLOW_WRITE)
        why = "does not exist, and cannot be created";

    note_absent(resolver, rule);
    if (allow->mark == MARK_ALLOW_WRITE && allow->match.walk.outcome == WALK_ARRIVED &&
        would_be_writable(allow->match.walk.end))
        return; /* The command can create it anyway. */
    if (allow->mark == MARK_ALLOW_WRITE)
        add_warning(resolver, "%s: %s %s%s", rule->origin, rule->path, why,
                    rule->pattern || rule->names_directory || is_blocked
                        ? ""
                        : "; end it with / to have a directory made");
    else if (allow->mark == MARK_DEVICE || allow->mark == MARK_TMPFS || allow->is_socket)
        add_warning(resolver, "%s: %s %s", rule->origin, rule->path, why);
}

static int mark_allow(struct resolver *resolver, const struct allow *allow)
{
    const struct match *match = &allow->match;
    struct node *end = match->walk.end;
    bool is_tmpfs = allow->mark == MARK_TMPFS;

    if (is_tmpfs && match->walk.outcome == WALK_BLOCKED)
        return fail(resolver->error, "%s: tmpfs: cannot look for %s, since %s cannot be searched",
                    match->rule->origin, match->rule->path, end->path);
    int admitted = match->walk.outcome == WALK_ARRIVED ? admit_allow(resolver, allow) : 1;
    if (admitted <= 0)
        return admitted;
    if (match->walk.outcome != WALK_ARRIVED ||
        (end->presence == ABSENT && !(is_tmpfs && match->is_named))) {
        report_absent(resolver, allow);
        return 0;
    }
    if (is_tmpfs && !match->is_named && !node_is(end, FILE_DIRECTORY))
        return 0;
    node_mark(end, allow->mark, match->rule->origin);
    /* Without pins, the next run could find the host's directory under another name. */
    if (is_tmpfs)
        pin_walk_to_hidden(resolver, match->walk, match->rule->origin);
    return 0;
}

int mark_allows(struct resolver *resolver)
{
    FOR_EACH (allow, &resolver->allows) {
        allow->untrusted = first_untrusted_symlink(allow->match.walk);
        if (!allow->untrusted && mark_allow(resolver, allow) < 0)
            return -1;
    }
    /* All untrusted walks are checked before any is marked, so that none can vouch for another. */
    size_t kept = 0;
    FOR_EACH (allow, &resolver->allows) {
        if (check_untrusted_symlinks(resolver, allow) == 0)
            resolver->allows.items[kept++] = *allow;
        else if (!may_be_dropped(allow))
            return -1;
    }
    resolver->allows.count = kept;
    *resolver->error = (struct error){0};
    FOR_EACH (allow, &resolver->allows)
        if (allow->untrusted && mark_allow(resolver, allow) < 0)
            return -1;
    return 0;
}

static int show_allow(struct resolver *resolver, const struct allow *allow)
{
    struct path_walk walk = allow->match.walk;
    const char *origin = allow->match.rule->origin;
    if (allow->match.is_named && walk.end->is_dead_mount)
        add_warning(resolver, "%s: the mount at %s does not answer, so it is hidden", origin,
                    walk.end->path);
    if (walk.outcome != WALK_ARRIVED || !walk.end->marks[allow->mark])
        return 0;
    /* Beyond an untrusted symlink, a detour could reveal hidden directories and symlinks. */
    if (allow->untrusted)
        walk.traversed = allow->untrusted;
    if (allow->mark == MARK_TMPFS) {
        walk_show(walk);
        return make_mount_point(resolver, walk.end, origin);
    }
    if (!state_shows_host(state_of(walk.end)))
        return 0;
    if (path_is_within(walk.end->path, "/proc") && walk.end != resolver->proc &&
        !state_shows_host(state_of(walk.end->parent)))
        return fail(resolver->error,
                    "%s: %s cannot be shown in a hidden part of /proc; deny only what is to be "
                    "hidden there",
                    origin, walk.end->path);
    walk_show(walk);
    if (allow->is_socket)
        ARRAY_PUSH(&resolver->plan->host_sockets, plan_copy(resolver, walk.end->path));
    return 0;
}

int show_allows(struct resolver *resolver)
{
    FOR_EACH (allow, &resolver->allows)
        if (show_allow(resolver, allow) < 0)
            return -1;
    return 0;
}

bool rebuild_directory(struct tree *tree, struct node *directory)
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

int make_mount_point(struct resolver *resolver, struct node *node, const char *origin)
{
    node_show(node);
    if (node_is(node, FILE_DIRECTORY))
        return 0;
    struct node *existing = node->presence == ABSENT ? node_first_absent(node)->parent : node;
    if (!node_is(existing, FILE_DIRECTORY))
        return fail(resolver->error, "%s: %s is not a directory", origin, existing->path);

    struct state state = state_of(existing);
    if (!state_shows_host(state) ||
        (!state.allow_write && rebuild_directory(&resolver->tree, existing)))
        return 0;
    return fail(resolver->error, "%s: there is no directory %s to mount on; create it first",
                origin, node->path);
}

/* With a merged /usr, no program starts without these symlinks. */
int show_usr_symlinks(struct resolver *resolver)
{
    static const char *const names[] = {"bin", "sbin", "lib", "lib32", "lib64", "libx32"};
    struct tree *tree = &resolver->tree;
    if (state_shows_host(state_of(tree->root)))
        return 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct path_walk walk = walk_path(tree, tree->root, names[i]);
        if (walk.traversed && walk_exists(walk) && path_is_within(walk.end->path, "/usr") &&
            (walk.end->has_shown_descendant || state_shows_host(state_of(walk.end))))
            walk_show(walk);
    }
    return 0;
}
