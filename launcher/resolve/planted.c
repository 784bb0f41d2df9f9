/* A link in a writable directory may be an earlier command's, so it must not widen the policy. */
#include "base/base.h"
#include "launcher/resolve/resolver.h"

const struct node *writable_tree_of(const struct node *node)
{
    const struct node *top = NULL;
    for (; node; node = node->marks[MARK_FENCE] ? NULL : node->parent)
        if (node->marks[MARK_ALLOW_WRITE])
            top = node;
    return top;
}

/* Denies are left out of this: a planted link that a deny glob follows can add one anywhere. */
static bool may_be_planted(const struct node *link)
{
    if (!link->target)
        return false;
    for (const struct node *node = link->parent; node; node = node->parent) {
        if (node->may_be_writable)
            return true;
        if (node->marks[MARK_FENCE])
            break;
    }
    return false;
}

/* Such a link may lead only to what the rules that pass no such link have opened already. */
static int check_planted_link(struct resolver *resolver, const struct grant *grant,
                              const struct node *link)
{
    const struct node *end = grant->match.route.end, *tree = writable_tree_of(link->parent);
    struct state state = state_of(end);
    const char *problem = NULL;
    if (!tree || !path_is_within(end->path, tree->path))
        problem = "out of that directory";
    else if (!state_shows_host(state) || (grant->mark == MARK_ALLOW_WRITE && !state.grant))
        problem = "into a hidden path";
    if (!problem)
        return 0;
    return fail(
        resolver->error,
        "%s: the link %s lies in a writable directory, where the command could have planted "
        "it, and leads %s; if you trust it, name %s itself",
        grant->match.rule->origin, link->path, problem, end->path);
}

const struct trail *first_planted_link(struct route route)
{
    const struct trail *first = NULL;
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (may_be_planted(trail->node))
            first = trail;
    return first;
}

int check_planted_links(struct resolver *resolver, const struct grant *grant)
{
    for (const struct trail *trail = grant->match.route.trail; trail; trail = trail->earlier)
        if (may_be_planted(trail->node) && check_planted_link(resolver, grant, trail->node) < 0)
            return -1;
    return 0;
}
