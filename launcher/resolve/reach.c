/*
 * What a protected name leads to is read-only, so a command could freeze the next run with
 * `ln -s .. x/.vscode`. Not following such a symlink would leave the user's own ones open. So a
 * protection that takes a whole writable tree, or a directory that seems unrelated, is never
 * silent.
 */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/resolver.h"

static bool is_top(const struct resolver *resolver, const struct node *directory)
{
    return directory->marks[MARK_ALLOW_WRITE] || directory == resolver->working ||
           directory == resolver->home;
}

/* Names at a top, and in its .git or .config, are reserved, so the command did not make them. */
static bool is_untrusted(const struct resolver *resolver, const struct node *pointer)
{
    const struct node *directory = pointer->parent;
    if (!directory || !writable_tree_of(directory) || is_top(resolver, directory))
        return false;
    return directory->name[0] != '.' || !is_top(resolver, directory->parent);
}

/* The writable tree or writable working directory that lies at or beneath a node, or NULL. */
static const struct node *top_within(const struct resolver *resolver, const struct node *node)
{
    FOR_EACH (grant, &resolver->grants) {
        const struct node *end = grant->match.route.end;
        if (end->marks[MARK_ALLOW_WRITE] && path_is_within(end->path, node->path))
            return end;
    }
    const struct node *working = resolver->working;
    return writable_tree_of(working) && path_is_within(working->path, node->path) ? working : NULL;
}

/* As dotfiles/vscode is for .vscode, and scripts/git-hooks for hooks. */
static bool is_named_for(const struct node *target, const char *purpose)
{
    const char *path = target->path + strlen(writable_tree_of(target)->path);
    return strcasestr(path, purpose + (*purpose == '.')) || path_is_protected(target->path);
}

void check_reach(struct resolver *resolver, struct route route, const struct node *pointer,
                 const char *purpose, const char *origin)
{
    const struct node *target = route.end;
    if (route.outcome == ROUTE_NOWHERE || target->presence != PRESENT)
        return;
    const struct node *top = top_within(resolver, target);
    bool is_suspect = pointer && is_untrusted(resolver, pointer);
    if (top && is_suspect) {
        resolver->is_refused = true;
        fail(resolver->error,
             "%s: %s leads to %s, so all of %s would be read-only; the command could have planted "
             "it: remove it, or add it to unprotect",
             origin, pointer->path, target->path, top->path);
    } else if (target->marks[MARK_PROTECT]) {
        return;
    } else if (top) {
        add_warning(resolver, "%s stays read-only (%s); unprotect lifts that", top->path, origin);
    } else if (is_suspect && node_is(target, FILE_DIRECTORY) && writable_tree_of(target) &&
               !is_named_for(target, purpose)) {
        add_warning(resolver, "%s is read-only, since %s leads to it (%s)", target->path,
                    pointer->path, origin);
    }
}
