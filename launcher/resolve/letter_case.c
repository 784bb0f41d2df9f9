/*
 * A mount sits on a dentry. ext4, tmpfs and FAT give every spelling of a name the same dentry, so a
 * mask holds there. 9p, FUSE and CIFS leave letter case to a server, and each spelling gets its own
 * dentry, with no mask on it. Such a policy cannot be enforced, and is refused.
 */
#include "launcher/resolve/resolver.h"

/* Whether the mounts take anything away at `node` that its directory would give. */
static bool is_masked(const struct node *node, struct state directory, struct state state)
{
    if (!state_shows_host(directory))
        return false;
    if (!state_shows_host(state))
        return node->presence == PRESENT;
    if (!state_is_writable(directory))
        return false;
    if (node->presence == ABSENT)
        return node->marks[MARK_HOLD] != NULL;
    return !state_is_writable(state) || (node->target && node->marks[MARK_PIN]);
}

/*
 * The nearest ancestor in which another spelling leads around a mask on `node`. In a read-only
 * directory that spelling leads to a read-only view, which matters only for what is hidden.
 */
static const struct node *find_way_around(struct tree *tree, struct node *node, bool is_hidden)
{
    for (struct node *directory = node->parent; directory; directory = directory->parent) {
        struct state state = state_of(directory);
        bool matters = is_hidden ? state_shows_host(state) : state_is_writable(state);
        if (matters && tree_letter_case(tree, directory) == CASE_IGNORED_BY_SERVER)
            return directory;
    }
    return NULL;
}

static int check_mask(struct resolver *resolver, struct node *node, struct state state)
{
    bool is_hidden = !state_shows_host(state);
    const struct node *directory = find_way_around(&resolver->tree, node, is_hidden);
    if (!directory)
        return 0;
    return fail(
        resolver->error,
        "%s: cannot %s %s: %s ignores letter case, and on its file system another "
        "spelling would lead around the mask; move the files to a case-sensitive one, or %s",
        state_is_writable(state) ? node->marks[MARK_PIN] : state_origin(state),
        is_hidden ? "hide" : "protect", node->path, directory->path,
        is_hidden ? "hide its whole mount point" : "allow no writes there");
}

static int check_beneath(struct resolver *resolver, const struct node *directory,
                         struct state directory_state)
{
    FOR_EACH (child, &directory->children) {
        struct state state = state_within(directory_state, *child);
        bool needs_check = !is_system_path(*child) && is_masked(*child, directory_state, state);
        if (needs_check && check_mask(resolver, *child, state) < 0)
            return -1;
        if (check_beneath(resolver, *child, state) < 0)
            return -1;
    }
    return 0;
}

int check_letter_case(struct resolver *resolver)
{
    return check_beneath(resolver, resolver->tree.root, state_of(resolver->tree.root));
}
