#include "fuzz/resolver/rights.h"

#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

bool rights_open_directory(const struct node *directory, unsigned rights, int access)
{
    return node_mode_allows(directory, access) || (!directory->is_foreign && rights & RIGHT_WRITE);
}

static unsigned left_by_modes(const struct node *node, unsigned above)
{
    const struct node *directory = node->parent;
    if (!(above & RIGHT_READ))
        return above & RIGHT_ENTER ? ~0U : 0;
    if (directory->type != NODE_DIRECTORY || !rights_open_directory(directory, above, X_OK))
        return 0;
    bool is_stuck = directory->mode & S_ISVTX && directory->is_foreign && node->is_foreign;
    if (is_stuck || !rights_open_directory(directory, above, W_OK))
        return ~(unsigned)(RIGHT_CREATE | RIGHT_REMOVE);
    return ~0U;
}

void rights_apply_modes(const struct tree *tree, unsigned *rights)
{
    FOR_EACH (entry, &tree->nodes) {
        const struct node *node = *entry;
        if (node->parent)
            rights[node->index] &= left_by_modes(node, rights[node->parent->index]);
        /* Nothing can be done to such a directory itself, whatever its mount allows. */
        if (node->is_foreign && !node_mode_allows(node, W_OK | X_OK))
            rights[node->index] &= ~(unsigned)RIGHT_WRITE;
    }
}

const char *right_name(unsigned rights)
{
    static const char *const names[] = {
        "read", "written", "created", "removed", "written privately", "seen by name", "entered"};
    return names[ffs((int)rights) - 1];
}
