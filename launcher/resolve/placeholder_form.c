/* Programs on the host pass over a dangling link but trip on a socket; git lists only the link. */
#include <string.h>

#include "base/base.h"
#include "launcher/git/git.h"
#include "launcher/resolve/resolver.h"

static bool holds(struct tree *tree, struct node *directory, const char *name)
{
    return tree_child(tree, directory, name)->presence == PRESENT;
}

static bool is_in_work_tree(struct tree *tree, struct node *directory)
{
    while (directory && !holds(tree, directory, ".git"))
        directory = directory->parent;
    return directory != NULL;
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

/* The config decides, as it does for git: the command can make a directory called reftable. */
static bool uses_reftable(struct tree *tree, struct node *directory)
{
    struct git_config config = {0};
    if (!holds(tree, directory, "reftable"))
        return false;
    const char *text = tree_read(tree, route_walk(tree, directory, "config").end);
    if (!text)
        return false;
    (void)git_config_parse(&config, text, strlen(text));
    const struct git_setting *format = git_config_find(&config, "extensions", NULL, "refstorage");
    bool is_reftable = format && format->value && starts_with(format->value, "reftable");
    git_config_free(&config);
    return is_reftable;
}

static enum placeholder choose_in_git_directory(struct tree *tree, const struct node *node)
{
    if (strcmp(node->name, "commondir") != 0)
        return PLACEHOLDER_LINK;
    if (node->presence == ABSENT && uses_reftable(tree, node->parent))
        return PLACEHOLDER_WATCH;
    return PLACEHOLDER_COMMONDIR;
}

enum placeholder choose_placeholder(struct resolver *resolver, const struct node *node)
{
    struct node *directory = node->parent;
    if (node->status.placeholder != PLACEHOLDER_NONE)
        return node->status.placeholder;
    if (directory->is_git_directory)
        return choose_in_git_directory(&resolver->tree, node);
    if (node->needs_symlink ||
        (directory == resolver->home && socket_would_break_home(resolver, node->name)))
        return PLACEHOLDER_LINK;
    if ((directory == resolver->home || node->is_users_setting) &&
        !is_in_work_tree(&resolver->tree, directory))
        return PLACEHOLDER_LINK;
    return PLACEHOLDER_SOCKET;
}
