/*
 * The rules that deny something: deny_read and deny_write.
 *
 * A denial does three things. It marks the path itself. It pins every directory and symlink that
 * leads there, or the command could rename one and the next run would deny the wrong file. And if
 * a path that must not be written is absent, it reserves the name.
 */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "launcher/resolve/internal.h"

static void mark_denied(struct node *node, enum mark mark, enum denial denial, const char *origin)
{
    node_mark(node, mark, origin);
    if (denial > node->denial)
        node->denial = denial;
}

/* Runs share a placeholder by locking its directory, so they must be able to open that too. */
static int placeholder_error(struct tree *tree, struct node *directory, const struct node *name)
{
    int reason = name->status.placeholder ? 0 : tree_create_error(tree, directory);
    bool is_unreadable = directory->status.is_callers && !(directory->status.permissions & S_IRUSR);
    return !reason && is_unreadable && !tree_list(tree, directory) ? EACCES : reason;
}

/* Keeps an absent path from being created. A placeholder takes its first absent component. */
static void reserve(struct resolver *resolver, struct node *absent, enum denial denial,
                    const char *origin)
{
    struct node *first = node_first_absent(absent);
    struct node *directory = tree_deepest_seen(&resolver->tree, first->parent);
    struct state state = state_of(directory);
    if (!node_is(directory, FILE_DIRECTORY) || !state.allow_write)
        return;

    if (resolver->plan->broker.is_used) {
        if (!state.deny_write)
            mark_denied(absent, MARK_RESERVE, denial, origin);
        return;
    }

    /* This comes first, so that the order of the rules cannot change which files are examined. */
    int reason = placeholder_error(&resolver->tree, directory, first);
    if (state.deny_write)
        return;
    if (!reason) {
        mark_denied(first, MARK_RESERVE, denial, origin);
    } else if (reason == EACCES && directory->status.is_callers) {
        /* No placeholder can be made there, but the command could chmod the directory. */
        mark_denied(directory, MARK_PROTECT, denial, origin);
        add_warning(resolver,
                    "%s stays read-only, since %s cannot be reserved in it (%s); use chmod u+rw",
                    directory->path, first->name, origin);
    }
}

void pin_walk(struct resolver *resolver, struct path_walk walk, enum denial denial,
              const char *origin)
{
    walk_mark(walk, MARK_PIN, origin);
    /* If the command made "absent" a symlink, absent/../x would lead somewhere else. */
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (step->node->presence == ABSENT)
            reserve(resolver, step->node, denial, origin);
        else if (denial == DENIAL_RULE)
            node_mark(step->node, MARK_TRAVERSED, origin);
}

void pin_walk_to_hidden(struct resolver *resolver, struct path_walk walk, const char *origin)
{
    walk_mark(walk, MARK_PIN, origin);
    walk_mark(walk, MARK_TO_HIDDEN, origin);
    for (const struct traversal *step = walk.traversed; step; step = step->earlier) {
        node_mark(step->node, MARK_TRAVERSED, origin);
        if (step->node->target && walk_follow(&resolver->tree, walk_at(step->node)).end == walk.end)
            node_mark(step->node, MARK_ALIAS, origin);
    }
}

void deny_writing(struct resolver *resolver, struct path_walk walk, enum denial denial,
                  const char *origin)
{
    pin_walk(resolver, walk, denial, origin);
    if (walk.end->presence == ABSENT)
        reserve(resolver, walk.end, denial, origin);
    if (walk.outcome != WALK_FAILED && !walk.end->is_sandbox_own)
        mark_denied(walk.end, MARK_PROTECT, denial, origin);
}

/* No symlink on the way may change, or the host would create the file somewhere else. */
static void hide_later(struct resolver *resolver, const struct match *match)
{
    const struct path_rule *rule = match->rule;
    node_mark(match->walk.end, MARK_HIDE_LATER, rule->origin);
    ARRAY_PUSH(&resolver->hidden_later, match->walk.end);
    if (!glob_is_for_directories(rule))
        node_mark(match->walk.end, MARK_FILE_LATER, rule->origin);
    if (match->walk.traversed)
        pin_walk_to_hidden(resolver, match->walk, rule->origin);
}

/* If the walk was blocked, all of that directory is hidden, since the command could chmod it. */
static int deny_read(struct resolver *resolver, const struct match *match)
{
    struct path_walk walk = match->walk;
    int admitted = walk.outcome == WALK_FAILED ? 1 : admit_deny_read(resolver, match);
    if (admitted < 0)
        return -1;
    if (walk.outcome == WALK_FAILED || walk.end->presence == ABSENT) {
        note_absent(resolver, match->rule);
        if (walk.outcome == WALK_ARRIVED && match->is_named && admitted)
            hide_later(resolver, match);
        return 0;
    }
    pin_walk_to_hidden(resolver, walk, match->rule->origin);
    if (admitted)
        node_mark(walk.end, walk.outcome == WALK_BLOCKED ? MARK_HIDE : MARK_DENY_READ,
                  match->rule->origin);
    return 0;
}

static int deny_write(struct resolver *resolver, const struct match *match)
{
    struct path_walk walk = match->walk;
    int admitted = walk.outcome == WALK_FAILED ? 1 : admit_deny_write(resolver, match);
    if (admitted < 0)
        return -1;
    if (walk.outcome == WALK_FAILED)
        note_absent(resolver, match->rule);
    if (!admitted)
        walk.outcome = WALK_FAILED;

    deny_writing(resolver, walk, DENIAL_RULE, match->rule->origin);
    if (match->is_named && walk.outcome == WALK_ARRIVED)
        node_mark(walk.end, MARK_DENY_WRITE, match->rule->origin);
    walk_mark(walk, MARK_PERMANENT, match->rule->origin);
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
    if (deny_each(resolver, &resolver->hidden_homes, deny_read) < 0)
        return -1;
    return deny_each(resolver, &resolver->policy->files.deny_read, deny_read);
}

/* A command that could create a hidden file would keep it open, and read what the host writes. */
int mark_deny_write(struct resolver *resolver)
{
    FOR_EACH (node, &resolver->hidden_later)
        if ((*node)->presence == ABSENT && state_of(*node).allow_write)
            deny_writing(resolver, walk_at(*node), DENIAL_RULE, (*node)->marks[MARK_HIDE_LATER]);
    return deny_each(resolver, &resolver->policy->files.deny_write, deny_write);
}

/* The mask for a denied path in a tmpfs needs a name to sit on. */
static void show_denied_in_tmpfs(struct node *node, struct state directory)
{
    struct state state = state_within(directory, node);
    if (directory.visibility == VISIBILITY_PRIVATE && state.visibility == VISIBILITY_HIDDEN)
        node_show(node);
    FOR_EACH (child, &node->children)
        show_denied_in_tmpfs(*child, state);
}

int show_denied_names(struct resolver *resolver)
{
    show_denied_in_tmpfs(resolver->tree.root, default_state);
    return 0;
}

/*
 * A command can chmod a directory so that the next launch cannot search it, and so misses a symlink
 * or a name beneath it. When that is met, the rules are followed once more in a user namespace
 * where the modes of the caller's files do not apply. What they deny there is denied here too.
 * What they allow there is ignored.
 */

/* This lists each mark that denies, and the mark for a directory that blocks the walk to its
 * path. */
static const struct {
    enum mark mark, if_blocked;
} denials[] = {
    {MARK_DENY_READ, MARK_HIDE},      {MARK_HIDE, MARK_HIDE},
    {MARK_DENY_WRITE, MARK_PROTECT},  {MARK_PROTECT, MARK_PROTECT},
    {MARK_RESERVE, MARK_PROTECT},     {MARK_PIN, MARK_PROTECT},
    {MARK_TO_HIDDEN, MARK_TO_HIDDEN}, {MARK_PERMANENT, MARK_PERMANENT},
    {MARK_ALIAS, MARK_PIN},           {MARK_TRAVERSED, MARK_PIN},
    {MARK_HIDE_LATER, MARK_HIDE},     {MARK_FILE_LATER, MARK_HIDE},
};

static struct path_walk find_again(struct resolver *resolver, const struct node *found)
{
    return walk_on(&resolver->tree, walk_at(resolver->tree.root), found->path);
}

static void adopt_mark(struct resolver *resolver, struct path_walk walk, enum mark mark,
                       enum denial denial, const char *origin)
{
    if (walk.end->marks[mark] && walk.end->denial >= denial)
        return;
    origin = plan_copy(resolver, origin);
    /* Whether a placeholder can be made depends on the caller's real rights, so ask again. */
    if (mark == MARK_PROTECT || mark == MARK_RESERVE)
        deny_writing(resolver, walk, denial ? denial : DENIAL_PROTECTED, origin);
    else if (walk.end->presence == PRESENT || mark == MARK_PERMANENT || mark == MARK_DENY_WRITE ||
             mark == MARK_HIDE_LATER || mark == MARK_FILE_LATER)
        node_mark(walk.end, mark, origin);
}

static int adopt_denials(struct resolver *resolver, const struct node *found)
{
    struct path_walk walk = find_again(resolver, found);
    if (found->marks[MARK_TMPFS] && !walk.end->marks[MARK_TMPFS])
        return fail(resolver->error, "%s: a directory above the tmpfs %s cannot be searched",
                    found->marks[MARK_TMPFS], found->path);
    /* A path that even the owner cannot see is no reason to deny the whole directory. */
    bool is_blocked = walk.outcome == WALK_BLOCKED && found->presence != UNSEEN;
    for (size_t i = 0; i < COUNT_OF(denials); i++)
        if (found->marks[denials[i].mark])
            adopt_mark(resolver, walk, is_blocked ? denials[i].if_blocked : denials[i].mark,
                       found->denial, found->marks[denials[i].mark]);
    if (walk.outcome == WALK_ARRIVED) { /* These decide how an absent path is guarded. */
        walk.end->is_git_directory |= found->is_git_directory;
        walk.end->needs_symlink |= found->needs_symlink;
    }
    FOR_EACH (child, &found->children)
        if (adopt_denials(resolver, *child) < 0)
            return -1;
    return 0;
}

/* The owner has all of the caller's globs, and those that start in an unsearchable directory. */
static void adopt_globs(struct resolver *resolver, path_globs *globs, const path_globs *owners)
{
    if (globs->count >= owners->count)
        return;
    globs->count = 0;
    FOR_EACH (glob, owners) {
        struct path_glob copy = *glob;
        size_t count = 0;
        while (glob->parts[count])
            count++;
        copy.base = plan_copy(resolver, glob->base);
        copy.origin = plan_copy(resolver, glob->origin);
        copy.parts = arena_allocate(&resolver->plan->arena, (count + 1) * sizeof *copy.parts);
        for (size_t i = 0; i < count; i++)
            copy.parts[i] = plan_copy(resolver, glob->parts[i]);
        ARRAY_PUSH(globs, copy);
    }
}

static int adopt(struct resolver *resolver, const struct resolver *owner)
{
    adopt_globs(resolver, &resolver->plan->broker.write_globs, &owner->plan->broker.write_globs);
    adopt_globs(resolver, &resolver->plan->read_globs, &owner->plan->read_globs);
    if (!resolver->home && owner->home)
        resolver->home = find_again(resolver, owner->home).end;
    if (!resolver->proc_deny_write)
        resolver->proc_deny_write = owner->proc_deny_write;
    return adopt_denials(resolver, owner->tree.root);
}

static int look_as_owner(const struct view *view, void *owner)
{
    struct resolver *resolver = owner;
    if (mark_paths(resolver, view) < 0)
        return -1;
    /* A user namespace does not help in another group's directory, or where an NFS server
     * decides. */
    const struct node *obstacle = resolver->tree.obstacle;
    if (obstacle && obstacle->status.is_callers)
        return fail(resolver->error, "%s still cannot be searched; use chmod u+rx", obstacle->path);
    return 0;
}

int deny_past_unsearchable(struct resolver *resolver)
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
