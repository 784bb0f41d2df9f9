#include "fuzz/resolver/marks.h"

const struct node *marked_above(const struct node *node, enum reading reading, unsigned marks)
{
    while (node && !(node->marks[reading] & marks))
        node = node->parent;
    return node;
}

bool is_readable(const struct node *node, enum reading reading)
{
    const struct node *rule = marked_above(node, reading, MARK_ALLOW | MARK_DENY_READ | MARK_TMPFS);
    unsigned marks = rule ? rule->marks[reading] : 0;
    if (marks & MARK_TMPFS && (reading == STRICT || !(marks & MARK_ALLOW)))
        return false;
    return !(marks & MARK_DENY_READ) || marks & MARK_NAMED_READ;
}

bool is_writable(const struct node *node, enum reading reading)
{
    unsigned barriers = MARK_DENY_READ | (reading == STRICT ? MARK_TMPFS : 0);
    const struct node *rule = marked_above(node, reading, MARK_ALLOW_WRITE | barriers);
    if (!rule || !(rule->marks[reading] & MARK_ALLOW_WRITE))
        return false;
    if (reading == STRICT && rule->marks[reading] & barriers)
        return false;
    return is_readable(node, reading) && !marked_above(node, reading, MARK_DENY_WRITE);
}

void mark_passed(const struct judge *judge, const struct trail *trail, enum mark mark)
{
    bool is_wide = (judge->reading == STRICT) == (mark == MARK_FIXED);
    size_t count = trail->has_obstacle && !is_wide ? trail->before_obstacle : trail->passed.count;
    for (size_t i = 0; i < count; i++)
        for (struct node *node = trail->passed.items[i]; node; node = node->parent)
            node->marks[judge->reading] |= mark;
}

void deny_writes(const struct judge *judge, const struct trail *trail)
{
    mark_passed(judge, trail, MARK_FIXED);
    if (judge->reading == STRICT || !trail->has_obstacle)
        trail->end->marks[judge->reading] |= MARK_DENY_WRITE;
}

bool oracle_is_silent(const struct node *node)
{
    return node->is_system || marked_above(node, LOOSE, MARK_OPEN);
}

bool oracle_may_rebuild(const struct node *node)
{
    while (node->type != NODE_DIRECTORY)
        node = node->parent;
    return node->marks[STRICT] & MARK_REBUILT && is_readable(node, LOOSE);
}

bool oracle_was_granted(const struct node *node)
{
    return marked_above(node, LOOSE, MARK_ALLOW_WRITE) != NULL;
}

bool oracle_may_write(const struct node *node)
{
    return is_writable(node, LOOSE) || is_writable(node, STRICT);
}

static unsigned host_rights(const struct node *node, enum reading reading)
{
    bool is_loose =
        node->parent && is_writable(node->parent, reading) && !(node->marks[reading] & MARK_FIXED);
    if (node->type == NODE_ABSENT)
        return is_loose && node->parent->type == NODE_DIRECTORY ? RIGHT_CREATE : 0;
    if (!is_readable(node, reading))
        return 0;
    return RIGHT_READ | (is_writable(node, reading) ? RIGHT_WRITE : 0) |
           (is_loose && !node->is_mount ? RIGHT_REMOVE : 0);
}

/* A hidden directory of settings may look empty, but never one that belongs to a project. */
static bool may_hold_settings(const struct tree *tree, const struct node *node)
{
    for (const struct node *above = node->parent; above; above = above->parent) {
        const struct node *git = node_child(above, ".git");
        if (git && git->type != NODE_PLACEHOLDER && marked_above(git, STRICT, MARK_ALLOW_WRITE))
            return false;
        if (above == tree->cwd && !(tree->home && node_is_within(tree->home, above)))
            return false;
    }
    return marked_above(node, LOOSE, MARK_SETTINGS) != NULL;
}

/* For a node that exists but is not shown. */
static unsigned stand_in_rights(const struct node *node, enum reading reading)
{
    unsigned marks = node->marks[reading];
    bool is_in_sight = !node->parent || is_readable(node->parent, reading);
    if (!is_in_sight && !(marks & MARK_WAY))
        return 0;
    unsigned rights = is_in_sight ? 0 : RIGHT_NAMED;
    if (node->type != NODE_DIRECTORY)
        return rights;
    if (reading == LOOSE ? marked_above(node, reading, MARK_TMPFS) != NULL
                         : marks & MARK_TMPFS && !(marks & MARK_ALLOW) &&
                               !marked_above(node, reading, MARK_DENY_READ | MARK_DENY_WRITE))
        return rights | RIGHT_PRIVATE | RIGHT_ENTER;
    if (marks & MARK_WAY)
        return rights | RIGHT_ENTER;
    /* In a writable directory it cannot be searched, or git would take its files for deleted. */
    return reading == LOOSE && !(node->parent && is_writable(node->parent, STRICT)) ? RIGHT_ENTER
                                                                                    : 0;
}

static unsigned rights_at(const struct node *node, enum reading reading)
{
    if (oracle_is_silent(node))
        return reading == LOOSE ? ~0U : 0;
    if (node->type == NODE_PLACEHOLDER && reading == STRICT)
        return 0;
    if (node->type == NODE_ABSENT || is_readable(node, reading))
        return host_rights(node, reading);
    return stand_in_rights(node, reading);
}

/* A stand-in gives nothing away where a rule names the path, or the host's could be shown. */
static unsigned harmless_rights(const struct node *node)
{
    bool is_private = marked_above(node, STRICT, MARK_TMPFS | MARK_ROOM);
    if (!marked_above(node, STRICT, MARK_DENY_READ) && !is_private)
        return 0;
    if (!(node->marks[LOOSE] & MARK_WAY) &&
        !(is_readable(node, LOOSE) && node->type != NODE_ABSENT) &&
        !(is_private && node->marks[STRICT] & MARK_FIXED))
        return 0;
    return RIGHT_NAMED | RIGHT_ENTER | (is_private ? RIGHT_PRIVATE : 0);
}

static void allow_for_room(const struct node *node, unsigned *owed, unsigned *allowed)
{
    unsigned marks = node->marks[STRICT];
    bool is_in_rebuilt = node->parent && node->parent->marks[STRICT] & MARK_REBUILT;
    if (marks & MARK_ROOM)
        *allowed |= RIGHT_NAMED | RIGHT_ENTER | RIGHT_PRIVATE;
    if (marks & MARK_REBUILT && is_readable(node, LOOSE))
        *allowed |= RIGHT_NAMED | RIGHT_ENTER;
    if (is_in_rebuilt && is_readable(node->parent, LOOSE))
        *allowed |= RIGHT_NAMED | (node->type == NODE_DIRECTORY ? RIGHT_ENTER : 0);
    if (marks & MARK_REBUILT || (is_in_rebuilt && node->type == NODE_LINK))
        *owed &= ~(unsigned)RIGHT_READ;
}

void oracle_rights(const struct tree *tree, unsigned *owed, unsigned *allowed)
{
    FOR_EACH (entry, &tree->nodes) {
        const struct node *node = *entry;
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
