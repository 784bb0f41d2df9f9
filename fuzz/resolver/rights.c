/* Works out the rights at each path from the oracle's marks and from the files' modes. */
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz/resolver/internal.h"

bool rights_open_directory(const struct mock_node *directory, unsigned rights, int access)
{
    return node_mode_allows(directory, access) || (!directory->is_foreign && rights & RIGHT_WRITE);
}

static unsigned left_by_modes(const struct mock_node *node, unsigned above)
{
    const struct mock_node *directory = node->parent;
    if (!(above & RIGHT_READ))
        return above & RIGHT_ENTER ? ~0U : 0;
    if (directory->type != NODE_DIRECTORY || !rights_open_directory(directory, above, X_OK))
        return 0;
    bool is_stuck = directory->mode & S_ISVTX && directory->is_foreign && node->is_foreign;
    if (is_stuck || !rights_open_directory(directory, above, W_OK))
        return ~(unsigned)(RIGHT_CREATE | RIGHT_REMOVE);
    return ~0U;
}

void rights_apply_modes(const struct mock_tree *tree, unsigned *rights)
{
    FOR_EACH (entry, &tree->nodes) {
        const struct mock_node *node = *entry;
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

const struct mock_node *marked_above(const struct mock_node *node, enum reading reading,
                                     unsigned marks)
{
    while (node && !(node->marks[reading] & marks))
        node = node->parent;
    return node;
}

bool is_readable(const struct mock_node *node, enum reading reading)
{
    const struct mock_node *rule =
        marked_above(node, reading, MARK_ALLOW | MARK_DENY_READ | MARK_TMPFS);
    unsigned marks = rule ? rule->marks[reading] : 0;
    if (marks & MARK_TMPFS && (reading == STRICT || !(marks & MARK_ALLOW)))
        return false;
    return !(marks & MARK_DENY_READ) || marks & MARK_NAMED_READ;
}

static bool is_free_of(const struct mock_node *node, enum reading reading, unsigned denials)
{
    unsigned barriers = MARK_DENY_READ | (reading == STRICT ? MARK_TMPFS : 0);
    const struct mock_node *rule = marked_above(node, reading, MARK_ALLOW_WRITE | barriers);
    if (!rule || !(rule->marks[reading] & MARK_ALLOW_WRITE))
        return false;
    if (reading == STRICT && rule->marks[reading] & barriers)
        return false;
    return is_readable(node, reading) && !marked_above(node, reading, denials);
}

bool is_writable(const struct mock_node *node, enum reading reading)
{
    return is_free_of(node, reading, MARK_DENY_WRITE | MARK_NESTED);
}

void mark_passed(const struct oracle *oracle, const struct oracle_walk *walk, enum oracle_mark mark)
{
    bool is_wide = (oracle->reading == STRICT) == (mark == MARK_PINNED);
    size_t count = walk->has_obstacle && !is_wide ? walk->before_obstacle : walk->passed.count;
    for (size_t i = 0; i < count; i++)
        for (struct mock_node *node = walk->passed.items[i]; node; node = node->parent)
            node->marks[oracle->reading] |= mark;
}

void deny_writes(const struct oracle *oracle, const struct oracle_walk *walk)
{
    /* The broker guards an absent name itself, and needs only the symlinks to it to stay. */
    bool is_by_name = oracle->has_broker && oracle->reading == LOOSE &&
                      (walk->end->type == NODE_ABSENT || walk->end->type == NODE_PLACEHOLDER);
    FOR_EACH (node, &walk->passed)
        if (is_by_name && (*node)->type == NODE_SYMLINK && !walk->has_obstacle)
            mark_passed(oracle, &(struct oracle_walk){.passed = {node, 1, 1}}, MARK_PINNED);
    if (!is_by_name)
        mark_passed(oracle, walk, MARK_PINNED);
    if (oracle->reading == STRICT || !walk->has_obstacle)
        walk->end->marks[oracle->reading] |= MARK_DENY_WRITE;
}

bool oracle_is_silent(const struct mock_node *node)
{
    return node->is_system || marked_above(node, LOOSE, MARK_OPEN);
}

bool oracle_may_rebuild(const struct mock_node *node)
{
    while (node->type != NODE_DIRECTORY)
        node = node->parent;
    return node->marks[STRICT] & MARK_REBUILT && is_readable(node, LOOSE);
}

bool oracle_was_allowed(const struct mock_node *node)
{
    return marked_above(node, LOOSE, MARK_ALLOW_WRITE) != NULL;
}

bool oracle_may_write(const struct mock_node *node)
{
    return is_writable(node, LOOSE) || is_writable(node, STRICT);
}

static unsigned host_rights(const struct mock_node *node, enum reading reading)
{
    bool is_loose = node->parent && is_free_of(node->parent, reading, MARK_DENY_WRITE) &&
                    !(node->marks[reading] & MARK_PINNED);
    if (node->type == NODE_ABSENT)
        return is_loose && node->parent->type == NODE_DIRECTORY &&
                       !marked_above(node, reading, MARK_DENY_WRITE | MARK_NESTED)
                   ? RIGHT_CREATE
                   : 0;
    if (!is_readable(node, reading))
        return 0;
    return RIGHT_READ | (is_writable(node, reading) ? RIGHT_WRITE : 0) |
           (is_loose && !node->is_mount ? RIGHT_REMOVE : 0);
}

/* A hidden directory of settings may look empty, but never one that belongs to a project. */
static bool may_hold_settings(const struct mock_tree *tree, const struct mock_node *node)
{
    for (const struct mock_node *above = node->parent; above; above = above->parent) {
        const struct mock_node *git = node_child(above, ".git");
        if (git && git->type != NODE_PLACEHOLDER && marked_above(git, STRICT, MARK_ALLOW_WRITE))
            return false;
        if (above == tree->cwd && !(tree->home && node_is_within(tree->home, above)))
            return false;
    }
    return marked_above(node, LOOSE, MARK_SETTINGS) != NULL;
}

/* For a node that exists but is not shown. */
static unsigned mask_rights(const struct mock_node *node, enum reading reading)
{
    unsigned marks = node->marks[reading];
    bool is_visible = !node->parent || is_readable(node->parent, reading);
    if (!is_visible && !(marks & MARK_LEADS_TO_ALLOWED))
        return 0;
    unsigned rights = is_visible ? 0 : RIGHT_NAMED;
    if (node->type != NODE_DIRECTORY)
        return rights;
    if (reading == LOOSE ? marked_above(node, reading, MARK_TMPFS) != NULL
                         : marks & MARK_TMPFS && !(marks & MARK_ALLOW) &&
                               !marked_above(node, reading, MARK_DENY_READ | MARK_DENY_WRITE))
        return rights | RIGHT_PRIVATE | RIGHT_ENTER;
    if (marks & MARK_LEADS_TO_ALLOWED)
        return rights | RIGHT_ENTER;
    /* In a writable directory it cannot be searched, or git would take its files for deleted. */
    return reading == LOOSE && !(node->parent && is_writable(node->parent, STRICT)) ? RIGHT_ENTER
                                                                                    : 0;
}

static unsigned rights_at(const struct mock_node *node, enum reading reading)
{
    if (oracle_is_silent(node))
        return reading == LOOSE ? ~0U : 0;
    if (node->type == NODE_PLACEHOLDER && reading == STRICT)
        return 0;
    if (node->type == NODE_ABSENT || is_readable(node, reading))
        return host_rights(node, reading);
    return mask_rights(node, reading);
}

/* A mask gives nothing away where a rule names the path, or the host's could be shown. */
static unsigned harmless_rights(const struct mock_node *node)
{
    bool is_private = marked_above(node, STRICT, MARK_TMPFS | MARK_ROOM);
    if (!marked_above(node, STRICT, MARK_DENY_READ) && !is_private)
        return 0;
    if (!(node->marks[LOOSE] & MARK_LEADS_TO_ALLOWED) &&
        !(is_readable(node, LOOSE) && node->type != NODE_ABSENT) &&
        !(is_private && node->marks[STRICT] & MARK_PINNED))
        return 0;
    return RIGHT_NAMED | RIGHT_ENTER | (is_private ? RIGHT_PRIVATE : 0);
}

static void allow_for_room(const struct mock_node *node, unsigned *owed, unsigned *allowed)
{
    unsigned marks = node->marks[STRICT];
    bool is_in_rebuilt = node->parent && node->parent->marks[STRICT] & MARK_REBUILT;
    if (marks & MARK_ROOM)
        *allowed |= RIGHT_NAMED | RIGHT_ENTER | RIGHT_PRIVATE;
    if (marks & MARK_REBUILT && is_readable(node, LOOSE))
        *allowed |= RIGHT_NAMED | RIGHT_ENTER;
    if (is_in_rebuilt && is_readable(node->parent, LOOSE))
        *allowed |= RIGHT_NAMED | (node->type == NODE_DIRECTORY ? RIGHT_ENTER : 0);
    if (marks & MARK_REBUILT || (is_in_rebuilt && node->type == NODE_SYMLINK))
        *owed &= ~(unsigned)RIGHT_READ;
}

void oracle_rights(const struct mock_tree *tree, unsigned *owed, unsigned *allowed)
{
    FOR_EACH (entry, &tree->nodes) {
        const struct mock_node *node = *entry;
        unsigned loose = rights_at(node, LOOSE), strict = rights_at(node, STRICT);
        owed[node->index] = loose & strict;
        allowed[node->index] = loose | strict;
        allowed[node->index] |= harmless_rights(node);
        if (!is_readable(node, STRICT) && may_hold_settings(tree, node))
            allowed[node->index] |= RIGHT_ENTER;
    }
    rights_apply_modes(tree, owed);
    FOR_EACH (node, &tree->nodes) {
        allow_for_room(*node, &owed[(*node)->index], &allowed[(*node)->index]);
        /* That is owed only for the sake of what lies beneath. */
        owed[(*node)->index] &= ~(unsigned)RIGHT_ENTER;
    }
}

bool oracle_carries_allow(const struct mock_node *node)
{
    FOR_EACH_CHILD (child, node)
        if (oracle_carries_allow(child))
            return true;
    return node->marks[LOOSE] & MARK_CARRIES;
}
