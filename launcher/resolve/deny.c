/* The rules that take something away: deny_read and deny_write. */
#include <errno.h>
#include <sys/stat.h>

#include "launcher/resolve/resolver.h"

/* Keeps an absent path from being created, by holding its first absent part. */
static void hold(struct resolver *resolver, struct node *absent, const char *origin)
{
    struct node *first = node_first_absent(absent);
    struct node *directory = tree_deepest_seen(&resolver->tree, first->parent);
    struct state state = state_of(directory);
    if (!node_is(directory, FILE_DIRECTORY) || !state.grant)
        return;

    int reason = first->status.placeholder ? 0 : tree_create_error(&resolver->tree, directory);
    if (!reason && directory->status.is_callers && !(directory->status.permissions & S_IRUSR) &&
        !tree_list(&resolver->tree, directory))
        reason =
            EACCES;   /* runs share a placeholder by locking its directory, which they must open */
    if (state.denial) /* only now, so that the order of the bans cannot change what is looked at */
        return;
    if (!reason) {
        node_mark(first, MARK_HOLD, origin);
    } else if (reason == EACCES && directory->status.is_callers) {
        /* No placeholder can be made there, but the command could chmod the directory. */
        node_mark(directory, MARK_PROTECT, origin);
        add_warning(resolver,
                    "%s stays read-only, since %s cannot be held in it (%s); use chmod u+rw",
                    directory->path, first->name, origin);
    }
}

void fix_route(struct resolver *resolver, struct route route, const char *origin)
{
    route_mark(route, MARK_PIN, origin);
    /* With a link in place of "absent", absent/../x would lead somewhere else. */
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (trail->node->presence == ABSENT)
            hold(resolver, trail->node, origin);
}

void fix_hidden_route(struct resolver *resolver, struct route route, const char *origin)
{
    route_mark(route, MARK_PIN, origin);
    route_mark(route, MARK_TO_HIDDEN, origin);
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (trail->node->target &&
            route_follow(&resolver->tree, route_at(trail->node)).end == route.end)
            node_mark(trail->node, MARK_ALIAS, origin);
}

void ban_writing(struct resolver *resolver, struct route route, enum mark mark, const char *origin)
{
    fix_route(resolver, route, origin);
    if (route.end->presence == ABSENT)
        hold(resolver, route.end, origin);
    if (route.outcome != ROUTE_NOWHERE && !route.end->is_sandbox_own)
        node_mark(route.end, mark, origin);
}

/* A blind route is denied at its end: the command could chmod that directory, and go on. */
static int deny_read(struct resolver *resolver, const struct match *match)
{
    struct route route = match->route;
    int admitted = route.outcome == ROUTE_NOWHERE ? 1 : admit_deny_read(resolver, match);
    if (admitted < 0)
        return -1;
    if (route.outcome == ROUTE_NOWHERE || route.end->presence == ABSENT) {
        note_absent(resolver, match->rule);
        return 0;
    }
    fix_hidden_route(resolver, route, match->rule->origin);
    if (admitted)
        node_mark(route.end, route.outcome == ROUTE_BLIND ? MARK_HIDE : MARK_DENY_READ,
                  match->rule->origin);
    return 0;
}

static int deny_write(struct resolver *resolver, const struct match *match)
{
    struct route route = match->route;
    int admitted = route.outcome == ROUTE_NOWHERE ? 1 : admit_deny_write(resolver, match);
    if (admitted < 0)
        return -1;
    if (route.outcome == ROUTE_NOWHERE)
        note_absent(resolver, match->rule);
    if (!admitted)
        route.outcome = ROUTE_NOWHERE;

    bool is_named = match->is_named && route.outcome == ROUTE_ARRIVED;
    ban_writing(resolver, route, is_named ? MARK_DENY_WRITE : MARK_PROTECT, match->rule->origin);
    route_mark(route, MARK_BY_RULE, match->rule->origin);
    route_mark(route, MARK_LASTING, match->rule->origin);
    return 0;
}

static int deny_each(struct resolver *resolver, const path_rules *rules,
                     int (*deny)(struct resolver *resolver, const struct match *match))
{
    match_array matches = {0};
    int result = glob_expand(&resolver->tree, rules, &matches, resolver->error);
    for (size_t i = 0; i < matches.count && result == 0; i++)
        result = deny(resolver, &matches.items[i]);
    ARRAY_FREE(&matches);
    return result;
}

int mark_deny_read(struct resolver *resolver)
{
    return deny_each(resolver, &resolver->policy->files.deny_read, deny_read);
}

int mark_deny_write(struct resolver *resolver)
{
    return deny_each(resolver, &resolver->policy->files.deny_write, deny_write);
}

int report_dead_grants(struct resolver *resolver)
{
    FOR_EACH (grant, &resolver->grants) {
        const struct match *match = &grant->match;
        if (match->is_named && match->route.end->is_dead_mount)
            add_warning(resolver, "%s: the mount at %s does not answer, so it is hidden",
                        match->rule->origin, match->route.end->path);
    }
    return 0;
}

/* The mask for a denied path in a tmpfs needs a name to sit on. */
static void show_denied_in_tmpfs(struct node *node, struct state directory)
{
    struct state state = state_within(directory, node);
    if (directory.sight == SIGHT_PRIVATE && state.sight == SIGHT_HIDDEN)
        node_show(node);
    FOR_EACH (child, &node->children)
        show_denied_in_tmpfs(*child, state);
}

int show_denied_names(struct resolver *resolver)
{
    show_denied_in_tmpfs(resolver->tree.root, default_state);
    return 0;
}
