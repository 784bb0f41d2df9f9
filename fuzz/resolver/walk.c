#include "fuzz/resolver/walk.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

static void meet_obstacle(struct trail *trail)
{
    if (!trail->has_obstacle)
        trail->before_obstacle = trail->passed.count;
    trail->has_obstacle = true;
}

/* Nothing lies beyond another user's directory that cannot be searched. */
static void get_stuck(struct tree *tree, struct trail *trail)
{
    const struct closed_directory *last = trail->blind_at;
    if (last && last->node->is_foreign && !tree_allows(tree, last->node, X_OK))
        return;
    struct closed_directory *closed = arena_allocate(&tree->arena, sizeof *closed);
    *closed = (struct closed_directory){trail->end, last};
    trail->blind_at = closed;
}

static void need_access(struct tree *tree, struct trail *trail, int access)
{
    struct node *directory = trail->end;
    if (directory->type != NODE_DIRECTORY || tree_allows(tree, directory, access))
        return;
    get_stuck(tree, trail);
    trail->is_opaque |= directory->is_foreign;
    trail->is_sealed |= directory->is_foreign && !node_mode_allows(directory, X_OK);
}

static void follow_name(struct tree *tree, struct trail *trail, const char *name)
{
    struct node *directory = trail->end;
    need_access(tree, trail, X_OK);
    if (strcmp(name, ".") == 0)
        return;
    if (strcmp(name, "..") == 0) {
        if (directory->type != NODE_DIRECTORY || directory->is_new || trail->is_opaque)
            meet_obstacle(trail);
        trail->end = directory->parent ? directory->parent : directory;
        return;
    }
    if (strlen(name) > NAME_MAX)
        meet_obstacle(trail);
    struct node *node = tree_entry(tree, directory, name);
    ARRAY_PUSH(&trail->passed, node);
    if (node->type == NODE_LINK && (trail->is_opaque || trail->links >= MAX_LINKS))
        meet_obstacle(trail);
    if (node->type == NODE_LINK && trail->links++ < MAX_LINKS)
        trail_follow(tree, trail, node->text);
    else
        trail->end = node;
}

void trail_follow(struct tree *tree, struct trail *trail, const char *path)
{
    if (*path == '/')
        trail->end = tree->top;
    for (char *name, *rest = arena_copy(&tree->arena, path); (name = strsep(&rest, "/"));)
        if (*name)
            follow_name(tree, trail, name);
}

void trail_descend(struct tree *tree, struct trail *trail, struct node *child)
{
    need_access(tree, trail, R_OK | X_OK);
    ARRAY_PUSH(&trail->passed, child);
    trail->end = child;
}

struct trail trail_copy(const struct trail *trail)
{
    struct trail copy = *trail;
    copy.passed = (node_array){0};
    FOR_EACH (node, &trail->passed)
        ARRAY_PUSH(&copy.passed, *node);
    return copy;
}

void trail_free(struct trail *trail)
{
    ARRAY_FREE(&trail->passed);
}

bool is_glob(const char *path)
{
    return strpbrk(path, "*?[") != NULL;
}

/* fnmatch counts bytes here, so leave it one for each character. */
static const char *first_bytes(struct tree *tree, const char *string)
{
    char *copy = arena_copy(&tree->arena, string), *to = copy;
    for (; *string; string++)
        if ((*string & 0xc0) != 0x80)
            *to++ = *string;
    *to = '\0';
    return copy;
}

static bool matches(struct tree *tree, const char *part, const struct node *node)
{
    return node->type != NODE_ABSENT &&
           fnmatch(first_bytes(tree, part), first_bytes(tree, node->name), FNM_NOESCAPE) == 0;
}

static void expand(struct visitor *visitor, const struct trail *trail, char *const *parts);

static void expand_entries(struct visitor *visitor, const struct trail *trail, char *const *parts)
{
    bool is_deep = strcmp(*parts, "**") == 0;
    struct trail here = *trail;
    here.is_matched = true;
    here.is_doubtful |= trail->has_obstacle;
    need_access(visitor->tree, &here, R_OK | X_OK);
    struct trail listed = here;
    listed.is_doubtful = true;
    if (listed.blind_at)
        visitor->found(visitor, &listed);
    if (is_deep)
        expand(visitor, &here, parts + 1);
    FOR_EACH_CHILD (child, trail->end) {
        if (is_deep ? child->type != NODE_DIRECTORY : !matches(visitor->tree, *parts, child))
            continue;
        struct trail next = trail_copy(trail);
        next.is_doubtful |= trail->has_obstacle || child->is_new || child->type == NODE_PLACEHOLDER;
        next.is_matched = true;
        need_access(visitor->tree, &next, R_OK);
        follow_name(visitor->tree, &next, child->name);
        expand(visitor, &next, is_deep ? parts : parts + 1);
        trail_free(&next);
    }
}

static bool has_glob(char *const *parts)
{
    while (*parts && !is_glob(*parts))
        parts++;
    return *parts != NULL;
}

static void expand(struct visitor *visitor, const struct trail *trail, char *const *parts)
{
    visitor->met_system |= trail->end->is_system;
    if (!*parts) {
        visitor->found(visitor, trail);
    } else if (strcmp(*parts, "**") == 0 && !parts[1]) {
        expand(visitor, trail, parts + 1);
    } else if (is_glob(*parts)) {
        expand_entries(visitor, trail, parts);
    } else {
        struct trail next = trail_copy(trail);
        const struct node *child = node_child(trail->end, *parts);
        bool is_dots = strcmp(*parts, ".") == 0 || strcmp(*parts, "..") == 0;
        bool is_there = is_dots ? trail->end->type == NODE_DIRECTORY
                                : child && !child->is_new && child->type != NODE_PLACEHOLDER;
        is_there &= !trail->has_obstacle;
        next.is_doubtful |= !is_there && (trail->is_matched || (is_dots && has_glob(parts)));
        follow_name(visitor->tree, &next, *parts);
        expand(visitor, &next, parts + 1);
        trail_free(&next);
    }
}

void visit_rule(struct visitor *visitor, const char *path)
{
    struct tree *tree = visitor->tree;
    ARRAY(char *) parts = {0};
    for (char *part, *rest = arena_copy(&tree->arena, path); (part = strsep(&rest, "/"));)
        if (*part)
            ARRAY_PUSH(&parts, part);
    ARRAY_PUSH(&parts, NULL);
    struct trail trail = {.end = *path == '/' ? tree->top : tree->cwd};
    expand(visitor, &trail, parts.items);
    ARRAY_FREE(&parts);

    /* A name such as "[id]" may be meant as it stands. */
    if (is_glob(path)) {
        trail.is_doubtful = true;
        trail_follow(tree, &trail, path);
        FOR_EACH (node, &trail.passed)
            visitor->met_literal |= (*node)->type != NODE_ABSENT && is_glob((*node)->name);
        if (visitor->met_literal || !strpbrk(path, "*?"))
            visitor->found(visitor, &trail);
        trail_free(&trail);
    }
}
