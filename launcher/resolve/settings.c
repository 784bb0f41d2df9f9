/*
 * Tools go on without a settings file that is missing, but many stop at one that cannot be opened.
 * So a hidden one seems absent. A project's file must not: git would commit its loss.
 */
#include "base/base.h"
#include "launcher/resolve/resolver.h"

/* A dotfile manager's symlink makes its target a settings file too. */
static void mark_settings_from(struct tree *tree, struct node *node)
{
    if (node->is_settings)
        return;
    node->is_settings = true;
    if (node->target && node->marks[MARK_PIN])
        mark_settings_from(tree, route_follow(tree, route_at(node)).end);
    FOR_EACH (child, &node->children)
        mark_settings_from(tree, *child);
}

static void mark_settings_directory(struct tree *tree, const char *path)
{
    if (!path || *path != '/')
        return;
    struct route route = route_walk(tree, tree->root, path);
    if (route_exists(route))
        mark_settings_from(tree, route.end);
}

int find_settings(struct resolver *resolver)
{
    if (!resolver->policy->files.deny_read.count)
        return 0;
    mark_settings_directory(&resolver->tree, "/etc");
    mark_settings_directory(&resolver->tree, callers_variable(resolver, "XDG_CONFIG_HOME"));
    if (!resolver->home)
        return 0;
    FOR_EACH (child, &resolver->home->children)
        if ((*child)->name[0] == '.')
            mark_settings_from(&resolver->tree, *child);
    return 0;
}

/* The working directory, unless it merely holds the home; or a work tree that can be committed. */
static bool is_project(struct resolver *resolver, struct node *directory)
{
    bool holds_home = resolver->home && path_is_within(resolver->home->path, directory->path);
    if (directory == resolver->working && !holds_home)
        return true;
    const struct node *git = tree_child(&resolver->tree, directory, ".git");
    return git->presence != ABSENT && writable_tree_of(git);
}

bool may_seem_absent(struct resolver *resolver, const struct node *node)
{
    if (!node->is_settings || !(node_is(node, FILE_REGULAR) || node_is(node, FILE_DIRECTORY)))
        return false;
    for (struct node *directory = node->parent; directory; directory = directory->parent)
        if (is_project(resolver, directory))
            return false;
    return true;
}
