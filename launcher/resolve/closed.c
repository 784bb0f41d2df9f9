/*
 * A command can close a directory with chmod, so that the next launch misses a link in it or a name
 * beneath it. So the rules are followed once more, with rights that no mode of the caller's stops,
 * and what they take away there is taken away here too. What they give is not.
 */
#include "launcher/resolve/resolver.h"

/* Each mark that takes something away, and what it means for a directory that hides its path. */
static const struct {
    enum mark mark, on_closed_directory;
} denials[] = {
    {MARK_DENY_READ, MARK_HIDE},      {MARK_HIDE, MARK_HIDE},       {MARK_DENY_WRITE, MARK_PROTECT},
    {MARK_PROTECT, MARK_PROTECT},     {MARK_HOLD, MARK_PROTECT},    {MARK_PIN, MARK_PROTECT},
    {MARK_TO_HIDDEN, MARK_TO_HIDDEN}, {MARK_LASTING, MARK_LASTING}, {MARK_ALIAS, MARK_PIN},
};

static struct route find_again(struct resolver *resolver, const struct node *found)
{
    return route_find(&resolver->tree, route_at(resolver->tree.root), found->path);
}

static void adopt_mark(struct resolver *resolver, struct route route, enum mark mark,
                       const char *origin)
{
    if (route.end->marks[mark])
        return;
    origin = arena_copy(&resolver->plan->arena, origin);
    if (mark == MARK_HOLD) /* whether a placeholder can be made is for this resolver to say */
        mark = MARK_PROTECT;
    if (mark == MARK_DENY_WRITE || mark == MARK_PROTECT)
        ban_writing(resolver, route, mark, origin);
    else if (route.end->presence == PRESENT || mark == MARK_LASTING)
        node_mark(route.end, mark, origin);
}

static int adopt_denials(struct resolver *resolver, const struct node *found)
{
    struct route route = find_again(resolver, found);
    if (found->marks[MARK_TMPFS] && !route.end->marks[MARK_TMPFS])
        return fail(resolver->error, "%s: the way to the tmpfs %s is closed",
                    found->marks[MARK_TMPFS], found->path);
    /* What the owner cannot see either is no reason to close a directory. */
    bool is_blind = route.outcome == ROUTE_BLIND && found->presence != UNSEEN;
    for (size_t i = 0; i < COUNT_OF(denials); i++)
        if (found->marks[denials[i].mark])
            adopt_mark(resolver, route, is_blind ? denials[i].on_closed_directory : denials[i].mark,
                       found->marks[denials[i].mark]);
    if (route.outcome == ROUTE_ARRIVED) { /* these decide the form of a placeholder */
        route.end->is_git_directory |= found->is_git_directory;
        route.end->needs_symlink |= found->needs_symlink;
    }
    FOR_EACH (child, &found->children)
        if (adopt_denials(resolver, *child) < 0)
            return -1;
    return 0;
}

static int adopt(struct resolver *resolver, const struct resolver *owner)
{
    if (!resolver->home && owner->home)
        resolver->home = find_again(resolver, owner->home).end;
    if (!resolver->proc_seal)
        resolver->proc_seal = owner->proc_seal;
    return adopt_denials(resolver, owner->tree.root);
}

static int look_as_owner(const struct view *view, void *owner)
{
    struct resolver *resolver = owner;
    if (mark_paths(resolver, view) < 0)
        return -1;
    /* Those rights do not reach a directory of another group, or one that a server guards. */
    const struct node *obstacle = resolver->tree.obstacle;
    if (obstacle && obstacle->status.is_callers)
        return fail(resolver->error, "%s stays closed; use chmod u+rx", obstacle->path);
    return 0;
}

int look_past_closed_directories(struct resolver *resolver)
{
    const struct view *view = resolver->tree.view;
    if (!resolver->tree.obstacle)
        return 0;
    struct plan unused = {0};
    struct resolver owner = {.policy = resolver->policy,
                             .caller = resolver->caller,
                             .directory_rules = &resolver->plan->directories_to_make,
                             .plan = &unused,
                             .error = resolver->error};
    int result = view->as_owner(view, look_as_owner, &owner, resolver->error);
    if (result == 0)
        result = adopt(resolver, &owner);
    if (result < 0)
        fail_within(resolver->error, "cannot look past %s", resolver->tree.obstacle->path);
    resolver_free(&owner);
    plan_free(&unused);
    return result;
}
