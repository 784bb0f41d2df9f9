/* Which protected names `unprotect` lifts. */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/pattern.h"
#include "launcher/resolve/resolver.h"

/* Follows no link in a writable tree: the command could aim it at what it wants lifted. */
static struct node *step_into(struct tree *tree, struct node *directory, const char *name)
{
    if (strcmp(name, "..") == 0)
        return directory->parent ? directory->parent : directory;
    struct node *child = tree_child(tree, directory, name);
    struct route route = route_follow(tree, route_at(child));
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (trail->node->target && writable_tree_of(trail->node->parent))
            return child;
    return route.outcome == ROUTE_ARRIVED ? route.end : child;
}

static void add_lifted_path(struct resolver *resolver, const char *path, bool is_glob)
{
    struct tree *tree = &resolver->tree;
    struct node *base = tree->root;
    const char **parts = pattern_split(&tree->arena, path);
    for (; *parts; parts++) {
        const char *name = is_glob ? pattern_literal(&tree->arena, *parts) : *parts;
        if (!name)
            break;
        base = step_into(tree, base, name);
    }
    ARRAY_PUSH(&resolver->lifted_paths, (struct lifted_path){base, parts});
}

void find_lifted_paths(struct resolver *resolver)
{
    FOR_EACH (rule, &resolver->policy->files.unprotect) {
        add_lifted_path(resolver, rule->path.path, false);
        if (rule->path.pattern)
            add_lifted_path(resolver, rule->path.pattern, true);
    }
}

/* ".git" lifts ".git/hooks" too, and the two names that only git has need no ".git/". */
static bool lifts_everywhere(const char *text, const char *name)
{
    if (strcmp(text, "commondir") == 0 || strcmp(text, "config.worktree") == 0)
        return strcmp(text, path_last_name(name)) == 0;
    return text[0] == '.' && path_is_within(name, text);
}

bool is_lifted(struct resolver *resolver, const struct node *directory, const char *path,
               const char *name)
{
    if (!resolver->lifted_paths.count)
        return false;
    FOR_EACH (rule, &resolver->policy->files.unprotect)
        if (lifts_everywhere(rule->text, name))
            return true;

    const char *whole = arena_printf(&resolver->tree.arena, "%s/%s",
                                     directory->parent ? directory->path : "", path);
    FOR_EACH (lifted, &resolver->lifted_paths) {
        if (!path_is_within(whole, lifted->base->path))
            continue;
        const char *rest = whole + strlen(lifted->base->path);
        if (pattern_covers(lifted->parts, rest + (*rest == '/')))
            return true;
    }
    return false;
}

bool is_lifted_by_own_path(const struct resolver *resolver, const struct node *file)
{
    FOR_EACH (lifted, &resolver->lifted_paths)
        if (lifted->base == file && !*lifted->parts)
            return true;
    return false;
}
