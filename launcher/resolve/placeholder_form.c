/* Programs on the host pass over a dangling link but trip on a socket; git lists only the link. */
#include <string.h>

#include "launcher/resolve/resolver.h"

static bool holds(struct tree *tree, struct node *folder, const char *name)
{
    return tree_child(tree, folder, name)->presence == PRESENT;
}

static bool is_in_work_tree(struct tree *tree, struct node *folder)
{
    while (folder && !holds(tree, folder, ".git"))
        folder = folder->parent;
    return folder != NULL;
}

/* Bash stops at the first profile that is there. */
static bool socket_would_break_home(struct resolver *resolver, const char *name)
{
    struct tree *tree = &resolver->tree;
    if (strcmp(name, ".bash_profile") == 0)
        return holds(tree, resolver->home, ".bash_login") ||
               holds(tree, resolver->home, ".profile");
    return strcmp(name, ".bash_login") == 0 && holds(tree, resolver->home, ".profile") &&
           !holds(tree, resolver->home, ".bash_profile");
}

enum placeholder choose_placeholder(struct resolver *resolver, const struct node *node)
{
    struct node *folder = node->parent;
    if (node->status.placeholder != PLACEHOLDER_NONE)
        return node->status.placeholder;
    if (folder->is_git_directory)
        return strcmp(node->name, "commondir") == 0 ? PLACEHOLDER_COMMONDIR : PLACEHOLDER_LINK;
    if (node->needs_symlink ||
        (folder == resolver->home && socket_would_break_home(resolver, node->name)))
        return PLACEHOLDER_LINK;
    if ((folder == resolver->home || node->is_users_setting) &&
        !is_in_work_tree(&resolver->tree, folder))
        return PLACEHOLDER_LINK;
    return PLACEHOLDER_SOCKET;
}
