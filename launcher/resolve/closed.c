/*
 * A command can close a folder with chmod, so that the next launch misses a link in it or a name
 * beneath it. So the rules are followed once more, with rights that no mode of the caller's stops,
 * and what they take away there is taken away here too. What they give is not.
 */
#include "launcher/resolve/resolver.h"

/* Each mark that takes something away, and what it means for a folder that hides its path. */
static const struct {
    enum mark mark, on_closed_folder;
} denials[] = {
    {MARK_DENY_READ, MARK_HIDE},      {MARK_HIDE, MARK_HIDE},       {MARK_DENY_WRITE, MARK_PROTECT},
    {MARK_PROTECT, MARK_PROTECT},     {MARK_HOLD, MARK_PROTECT},    {MARK_PIN, MARK_PROTECT},
    {MARK_TO_HIDDEN, MARK_TO_HIDDEN}, {MARK_LASTING, MARK_LASTING}, {MARK_ALIAS, MARK_PIN},
};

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

static void adopt_denials(struct resolver *resolver, const struct node *found)
{
    struct route route = route_find(&resolver->tree, route_at(resolver->tree.root), found->path);
    /* What the owner cannot see either is no reason to close a folder. */
    bool is_blind = route.outcome == ROUTE_BLIND && found->presence != UNSEEN;
    for (size_t i = 0; i < COUNT_OF(denials); i++)
        if (found->marks[denials[i].mark])
            adopt_mark(resolver, route, is_blind ? denials[i].on_closed_folder : denials[i].mark,
                       found->marks[denials[i].mark]);
    FOR_EACH (child, &found->children)
        adopt_denials(resolver, *child);
}

static int look_as_owner(const struct view *view, void *owner)
{
    struct resolver *resolver = owner;
    if (mark_paths(resolver, view) < 0)
        return -1;
    /* Those rights do not reach a folder of another group, or one that a server guards. */
    const struct node *folder = resolver->tree.obstacle;
    if (folder && node_is_closed(folder))
        return fail(resolver->error, "%s cannot be searched; use chmod u+rx", folder->path);
    return 0;
}

int look_past_closed_folders(struct resolver *resolver)
{
    const struct view *view = resolver->tree.view;
    if (!resolver->tree.obstacle)
        return 0;
    struct plan unused = {0};
    struct resolver owner = {.policy = resolver->policy,
                             .caller = resolver->caller,
                             .folder_rules = &resolver->plan->folders_to_make,
                             .plan = &unused,
                             .error = resolver->error};
    int result = view->as_owner(view, look_as_owner, &owner, resolver->error);
    if (result < 0)
        fail_within(resolver->error, "cannot look past the closed folder %s",
                    resolver->tree.obstacle->path);
    else
        adopt_denials(resolver, owner.tree.root);
    if (!resolver->proc_seal)
        resolver->proc_seal = owner.proc_seal;
    resolver_free(&owner);
    plan_free(&unused);
    return result;
}
