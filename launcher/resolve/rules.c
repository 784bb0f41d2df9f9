/*
 * Marks -> access rules. This file alone decides which rule of the policy wins.
 *
 * For reading, the deepest rule wins. For writing, a deny anywhere above a path beats every allow.
 */
#include "launcher/resolve/internal.h"

const struct state default_state = {.visibility = VISIBILITY_HOST, .read_origin = "default"};

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

static struct state seen_as(struct state state, enum visibility visibility, const char *origin)
{
    state.visibility = visibility;
    state.read_origin = origin;
    return state;
}

/* Among rules on the same path, the first that is tested here wins. */
static struct state decide_reading(struct state state, const char *const *marks)
{
    const char *deny =
        either(marks[MARK_HIDE], marks[MARK_ALLOW_READ] ? NULL : marks[MARK_DENY_READ]);
    const char *allow =
        either(marks[MARK_ALLOW_WRITE], either(marks[MARK_ALLOW_READ], marks[MARK_SHOW]));

    if (deny && state.visibility == VISIBILITY_PRIVATE && !marks[MARK_TMPFS] &&
        !marks[MARK_BOUNDARY])
        return state; /* A tmpfs has nothing of the host's to hide. */
    if (deny)
        return seen_as(state, VISIBILITY_HIDDEN, deny);
    if (marks[MARK_TMPFS])
        return seen_as(state, VISIBILITY_PRIVATE, marks[MARK_TMPFS]);
    if (marks[MARK_DEVICE])
        return seen_as(state, VISIBILITY_DEVICE, marks[MARK_DEVICE]);
    if (allow)
        return seen_as(state, VISIBILITY_HOST, allow);
    return state;
}

/* An allow_write holds down to a hidden path or a boundary. A deny holds all the way down. */
static struct state decide_writing(struct state state, const struct node *node)
{
    const char *const *marks = node->marks;
    if (state.visibility != VISIBILITY_HOST || marks[MARK_DENY_READ] || marks[MARK_BOUNDARY])
        state.allow_write = NULL;
    if (state.visibility == VISIBILITY_HOST && marks[MARK_ALLOW_WRITE])
        state.allow_write = marks[MARK_ALLOW_WRITE];

    const char *deny =
        either(marks[MARK_DENY_WRITE], either(marks[MARK_PROTECT], marks[MARK_RESERVE]));
    state.deny_write = either(state.deny_write, deny);
    state.is_home |= marks[MARK_HOME] != NULL;
    state.is_reserved |= marks[MARK_RESERVE] != NULL;
    if (node->denial > state.denial)
        state.denial = node->denial;

    /* A tmpfs starts empty, so a path in it that must not be written stays empty. */
    if (state.visibility == VISIBILITY_PRIVATE && marks[MARK_DENY_WRITE])
        return seen_as(state, VISIBILITY_HIDDEN, marks[MARK_DENY_WRITE]);
    return state;
}

struct state state_within(struct state directory, const struct node *node)
{
    return decide_writing(decide_reading(directory, node->marks), node);
}

struct state state_of(const struct node *node)
{
    return state_within(node->parent ? state_of(node->parent) : default_state, node);
}

bool state_is_writable(struct state state)
{
    return state.allow_write && !state.deny_write;
}

bool state_shows_host(struct state state)
{
    return state.visibility == VISIBILITY_HOST || state.visibility == VISIBILITY_DEVICE;
}

/*
 * An absent path gets its mask only after the host has created it. In a writable tree it therefore
 * counts as a hidden file, which the broker denies by name, unless its rules call it a directory.
 */
static bool counts_as_directory(const struct node *node, struct state state)
{
    if (node->marks[MARK_FILE_LATER] && state.allow_write)
        return false;
    return node->marks[MARK_HIDE_LATER] && state.visibility == VISIBILITY_HIDDEN;
}

static struct access_rule rule_for(const struct node *node, struct state state)
{
    struct access_rule rule = {
        .path = node->path,
        .access = ACCESS_WRITABLE,
        .is_private = state.visibility == VISIBILITY_PRIVATE,
        .is_device = state.visibility == VISIBILITY_DEVICE,
        .is_home = state.is_home,
        .is_absent = node->presence == ABSENT,
        .is_directory = node_is(node, FILE_DIRECTORY) || node->marks[MARK_TMPFS] ||
                        counts_as_directory(node, state),
        .origin = state.read_origin,
    };
    if (state.visibility == VISIBILITY_HOST)
        rule.origin = either(state.deny_write, either(state.allow_write, state.read_origin));

    if (state.visibility == VISIBILITY_HIDDEN) {
        rule.access = ACCESS_HIDDEN;
        rule.denial = DENIAL_RULE;
        rule.is_reserved = state.is_reserved && state.allow_write;
    } else if (state.visibility == VISIBILITY_HOST && !state_is_writable(state)) {
        rule.access = ACCESS_READ_ONLY;
        /* Nothing can be removed from a tree that is not writable. */
        bool stays = state.denial == DENIAL_NESTED && !state.allow_write;
        rule.denial = stays ? DENIAL_PROTECTED : state.denial;
        rule.is_reserved = state.is_reserved;
    }
    if (node->target && node->marks[MARK_PIN] && (state.allow_write || node->marks[MARK_ALIAS]) &&
        !is_system_path(node))
        rule.if_replaced = node->marks[MARK_TO_HIDDEN] ? ACCESS_HIDDEN : ACCESS_READ_ONLY;
    if (rule.access != ACCESS_WRITABLE && is_system_path(node))
        rule.denial = DENIAL_SYSTEM;
    return rule;
}

static bool says_the_same(const struct access_rule *left, const struct access_rule *right)
{
    return left->access == right->access && left->denial == right->denial &&
           left->is_reserved == right->is_reserved && left->is_private == right->is_private &&
           left->is_device == right->is_device && left->if_replaced == right->if_replaced &&
           left->is_home == right->is_home && left->origin == right->origin;
}

static void add_rule(struct resolver *resolver, struct access_rule rule)
{
    rule.path = plan_copy(resolver, rule.path);
    rule.origin = plan_copy(resolver, rule.origin);
    ARRAY_PUSH(&resolver->plan->rules, rule);
}

/* The broker keeps a path in place by its rule, so what leads to a denied path needs one too. */
static bool needs_anchor(const struct resolver *resolver, const struct node *node,
                         struct state state)
{
    return resolver->plan->broker.is_used && state.allow_write && state.denial <= DENIAL_NESTED &&
           node->presence == PRESENT && node->marks[node->target ? MARK_PIN : MARK_TRAVERSED];
}

/* If the host removes such a symlink, or saves a file over it, the name stays denied. */
static struct access_rule anchor_for(struct resolver *resolver, struct node *node)
{
    struct access_rule rule = *node->rule;
    if (node->target) {
        rule.access = node->marks[MARK_ALIAS] ? ACCESS_HIDDEN : ACCESS_READ_ONLY;
        rule.is_directory =
            node_is(walk_follow(&resolver->tree, walk_at(node)).end, FILE_DIRECTORY);
        rule.origin = node->marks[MARK_PIN];
    }
    if (rule.access != ACCESS_WRITABLE)
        rule.denial = DENIAL_RULE;
    rule.is_anchor = rule.access == ACCESS_WRITABLE && !node->marks[MARK_ALLOW_WRITE];
    return rule;
}

/* An absent path is hidden for when the host creates it. */
static bool is_hidden_later(struct node *node, struct state state)
{
    return node->marks[MARK_HIDE_LATER] && node->presence == ABSENT && !node->is_shown &&
           state.visibility == VISIBILITY_HOST && !is_system_path(node) &&
           node_is(node_first_absent(node)->parent, FILE_DIRECTORY);
}

/* Gives each node its rule. The Plan lists only the rules that differ from their parent's, and
 * those that begin a writable tree. */
static void add_rules(struct resolver *resolver, struct node *node, struct state directory)
{
    struct state state = state_within(directory, node);
    if (is_hidden_later(node, state))
        state = seen_as(state, VISIBILITY_HIDDEN, node->marks[MARK_HIDE_LATER]);
    struct access_rule *rule = arena_allocate(&resolver->tree.arena, sizeof *rule);
    *rule = rule_for(node, state);
    node->rule = rule;
    if (rule->if_replaced)
        rule->leads_to_file =
            node_is(walk_follow(&resolver->tree, walk_at(node)).end, FILE_REGULAR);
    if (node->content)
        add_rule(resolver, (struct access_rule){node->path, ACCESS_READ_ONLY, DENIAL_SYSTEM,
                                                .origin = node->content_origin});
    else if (needs_anchor(resolver, node, state))
        add_rule(resolver, anchor_for(resolver, node));
    else if (!node->parent || !says_the_same(rule, node->parent->rule) ||
             (node->marks[MARK_ALLOW_WRITE] && rule->access == ACCESS_WRITABLE &&
              !rule->is_private))
        add_rule(resolver, *rule);
    FOR_EACH (child, &node->children)
        add_rules(resolver, *child, state);
}

/* The writable paths that only the sandbox has in /dev and /proc have no nodes. */
static void add_system_rules(struct resolver *resolver)
{
    bool is_proc_writable = resolver->policy->files.proc == PROC_FRESH &&
                            !resolver->proc_deny_write &&
                            resolver->proc->rule->access != ACCESS_HIDDEN;
    struct access_rule rule = {"/dev/console", ACCESS_WRITABLE, .is_private = true,
                               .origin = resolver->dev->marks[MARK_BOUNDARY]};
    resolver->plan->may_write_proc = is_proc_writable;
    if (has_own_console(resolver))
        add_rule(resolver, rule);
    for (const struct system_path *entry = system_paths; entry->path; entry++) {
        bool is_in_proc = entry->kind == SYSTEM_PROCESS;
        rule.path = entry->path;
        rule.origin = (is_in_proc ? resolver->proc : resolver->dev)->marks[MARK_BOUNDARY];
        rule.is_directory = entry->kind == SYSTEM_DEVPTS;
        if (is_in_proc ? is_proc_writable
                       : entry->kind == SYSTEM_DEVPTS || entry->kind == SYSTEM_SYMLINK)
            add_rule(resolver, rule);
    }
}

static int compare_rules(const void *left, const void *right)
{
    return path_compare(((const struct access_rule *)left)->path,
                        ((const struct access_rule *)right)->path);
}

void sort_rules(struct plan *plan)
{
    qsort(plan->rules.items, plan->rules.count, sizeof *plan->rules.items, compare_rules);
}

/* An absent path counts too, unless an earlier command's symlink may have chosen it. */
static void add_exceptions(struct resolver *resolver, struct path_glob *glob)
{
    FOR_EACH (allow, &resolver->allows) {
        const struct node *end = allow->match.walk.end;
        bool is_named = allow->mark == MARK_ALLOW_READ;
        bool is_awaited = is_named && end->presence == ABSENT && !allow->untrusted;
        if (allow->match.walk.outcome != WALK_ARRIVED || !(end->marks[allow->mark] || is_awaited) ||
            !(is_named || path_glob_reach(glob, end->path, LIKE_IN_ANY_CASE) == GLOB_COVERS))
            continue;
        struct glob_exception *exception =
            arena_allocate(&resolver->plan->arena, sizeof *exception);
        *exception =
            (struct glob_exception){plan_copy(resolver, end->path), is_named, glob->exceptions};
        glob->exceptions = exception;
    }
}

int write_rules(struct resolver *resolver)
{
    FOR_EACH (glob, &resolver->plan->read_globs)
        add_exceptions(resolver, glob);
    add_rules(resolver, resolver->tree.root, default_state);
    add_system_rules(resolver);
    sort_rules(resolver->plan);
    return 0;
}
