#include "fuzz/resolver/internal.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

static void meet_obstacle(struct oracle_walk *walk)
{
    if (!walk->has_obstacle)
        walk->before_obstacle = walk->passed.count;
    walk->has_obstacle = true;
}

/* Nothing lies beyond another user's directory that cannot be searched. */
static void get_stuck(struct mock_tree *tree, struct oracle_walk *walk)
{
    const struct unsearchable_directory *last = walk->blocked_at;
    if (last && last->node->is_foreign && !tree_allows(tree, last->node, X_OK))
        return;
    struct unsearchable_directory *closed = arena_allocate(&tree->arena, sizeof *closed);
    *closed = (struct unsearchable_directory){walk->end, last};
    walk->blocked_at = closed;
}

static void need_access(struct mock_tree *tree, struct oracle_walk *walk, int access)
{
    struct mock_node *directory = walk->end;
    if (directory->type != NODE_DIRECTORY || tree_allows(tree, directory, access))
        return;
    get_stuck(tree, walk);
    walk->is_opaque |= directory->is_foreign;
    walk->is_sealed |= directory->is_foreign && !node_mode_allows(directory, X_OK);
}

static void follow_name(struct mock_tree *tree, struct oracle_walk *walk, const char *name)
{
    struct mock_node *directory = walk->end;
    need_access(tree, walk, X_OK);
    if (strcmp(name, ".") == 0)
        return;
    if (strcmp(name, "..") == 0) {
        if (directory->type != NODE_DIRECTORY || directory->is_new || walk->is_opaque)
            meet_obstacle(walk);
        walk->end = directory->parent ? directory->parent : directory;
        return;
    }
    if (strlen(name) > NAME_MAX)
        meet_obstacle(walk);
    struct mock_node *node = tree_entry(tree, directory, name);
    ARRAY_PUSH(&walk->passed, node);
    if (node->type == NODE_SYMLINK && (walk->is_opaque || walk->links >= MAX_LINKS))
        meet_obstacle(walk);
    if (node->type == NODE_SYMLINK && walk->links++ < MAX_LINKS)
        oracle_walk_follow(tree, walk, node->text);
    else
        walk->end = node;
}

void oracle_walk_follow(struct mock_tree *tree, struct oracle_walk *walk, const char *path)
{
    if (*path == '/')
        walk->end = tree->top;
    for (char *name, *rest = arena_copy(&tree->arena, path); (name = strsep(&rest, "/"));)
        if (*name)
            follow_name(tree, walk, name);
}

void oracle_walk_descend(struct mock_tree *tree, struct oracle_walk *walk, struct mock_node *child)
{
    need_access(tree, walk, R_OK | X_OK);
    ARRAY_PUSH(&walk->passed, child);
    walk->end = child;
}

struct oracle_walk oracle_walk_copy(const struct oracle_walk *walk)
{
    struct oracle_walk copy = *walk;
    copy.passed = (mock_nodes){0};
    FOR_EACH (node, &walk->passed)
        ARRAY_PUSH(&copy.passed, *node);
    return copy;
}

void oracle_walk_free(struct oracle_walk *walk)
{
    ARRAY_FREE(&walk->passed);
}

bool is_glob(const char *path)
{
    return strpbrk(path, "*?[") != NULL;
}

/* fnmatch counts bytes here, so leave it one for each character. */
static const char *first_bytes(struct mock_tree *tree, const char *string)
{
    char *copy = arena_copy(&tree->arena, string), *to = copy;
    for (; *string; string++)
        if ((*string & 0xc0) != 0x80)
            *to++ = *string;
    *to = '\0';
    return copy;
}

static bool matches_text(struct mock_tree *tree, const char *part, const struct mock_node *node)
{
    return fnmatch(first_bytes(tree, part), first_bytes(tree, node->name), FNM_NOESCAPE) == 0;
}

static bool matches(struct mock_tree *tree, const char *part, const struct mock_node *node)
{
    return node->type != NODE_ABSENT && matches_text(tree, part, node);
}

static void expand(struct visitor *visitor, const struct oracle_walk *walk, char *const *parts);

static void expand_entries(struct visitor *visitor, const struct oracle_walk *walk,
                           char *const *parts)
{
    bool is_deep = strcmp(*parts, "**") == 0;
    struct oracle_walk here = *walk;
    here.is_matched = true;
    here.is_doubtful |= walk->has_obstacle;
    need_access(visitor->tree, &here, R_OK | X_OK);
    struct oracle_walk listed = here;
    listed.is_doubtful = true;
    if (listed.blocked_at)
        visitor->found(visitor, &listed);
    if (is_deep)
        expand(visitor, &here, parts + 1);
    FOR_EACH_CHILD (child, walk->end) {
        if (is_deep ? child->type != NODE_DIRECTORY : !matches(visitor->tree, *parts, child))
            continue;
        struct oracle_walk next = oracle_walk_copy(walk);
        next.is_doubtful |= walk->has_obstacle || child->is_new || child->type == NODE_PLACEHOLDER;
        next.is_matched = true;
        need_access(visitor->tree, &next, R_OK);
        follow_name(visitor->tree, &next, child->name);
        expand(visitor, &next, is_deep ? parts : parts + 1);
        oracle_walk_free(&next);
    }
}

static bool has_glob(char *const *parts)
{
    while (*parts && !is_glob(*parts))
        parts++;
    return *parts != NULL;
}

static void expand(struct visitor *visitor, const struct oracle_walk *walk, char *const *parts)
{
    visitor->met_system |= walk->end->is_system;
    if (!*parts) {
        visitor->found(visitor, walk);
    } else if (strcmp(*parts, "**") == 0 && !parts[1]) {
        expand(visitor, walk, parts + 1);
    } else if (is_glob(*parts)) {
        expand_entries(visitor, walk, parts);
    } else {
        struct oracle_walk next = oracle_walk_copy(walk);
        const struct mock_node *child = node_child(walk->end, *parts);
        bool is_dots = strcmp(*parts, ".") == 0 || strcmp(*parts, "..") == 0;
        bool is_there = is_dots ? walk->end->type == NODE_DIRECTORY
                                : child && !child->is_new && child->type != NODE_PLACEHOLDER;
        is_there &= !walk->has_obstacle;
        next.is_doubtful |= !is_there && (walk->is_matched || (is_dots && has_glob(parts)));
        follow_name(visitor->tree, &next, *parts);
        expand(visitor, &next, parts + 1);
        oracle_walk_free(&next);
    }
}

static char **split(struct mock_tree *tree, const char *path)
{
    char **parts = arena_allocate(&tree->arena, (strlen(path) + 1) * sizeof *parts), **end = parts;
    for (char *part, *rest = arena_copy(&tree->arena, path); (part = strsep(&rest, "/"));)
        if (*part)
            *end++ = part;
    return parts;
}

static void expand_by_text(struct visitor *visitor, struct oracle_walk walk, char *const *parts)
{
    if (!*parts) {
        visitor->found(visitor, &walk);
        return;
    }
    bool is_deep = strcmp(*parts, "**") == 0;
    if (is_deep || strcmp(*parts, ".") == 0)
        expand_by_text(visitor, walk, parts + 1);
    const struct mock_node *directory = walk.end;
    for (walk.end = directory->children; walk.end; walk.end = walk.end->sibling)
        if (is_deep || matches_text(visitor->tree, *parts, walk.end))
            expand_by_text(visitor, walk, is_deep ? parts : parts + 1);
}

void visit_by_text(struct visitor *visitor, const char *path)
{
    struct mock_tree *tree = visitor->tree;
    char **parts = split(tree, path);
    struct oracle_walk walk = {.end = *path == '/' ? tree->top : tree->cwd};
    for (; *parts && !is_glob(*parts); parts++)
        follow_name(tree, &walk, *parts);
    struct oracle_walk prefix = walk;
    prefix.is_doubtful = true;
    if (*parts) {
        visitor->found(visitor, &prefix);
        expand_by_text(visitor, walk, parts);
    }
    oracle_walk_free(&walk);
}

void visit_rule(struct visitor *visitor, const char *path)
{
    struct mock_tree *tree = visitor->tree;
    struct oracle_walk walk = {.end = *path == '/' ? tree->top : tree->cwd};
    expand(visitor, &walk, split(tree, path));

    /* A name such as "[id]" may be meant as it stands. */
    if (is_glob(path)) {
        walk.is_doubtful = true;
        oracle_walk_follow(tree, &walk, path);
        FOR_EACH (node, &walk.passed)
            visitor->met_literal |= (*node)->type != NODE_ABSENT && is_glob((*node)->name);
        if (visitor->met_literal || !strpbrk(path, "*?"))
            visitor->found(visitor, &walk);
        oracle_walk_free(&walk);
    }
}
