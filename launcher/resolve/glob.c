/* A glob is taken one part at a time, each from all the places that the part before it reached. */
#include "launcher/resolve/glob.h"

#include <string.h>

#include "base/base.h"
#include "launcher/resolve/pattern.h"

/* Links can multiply the routes through even a small tree. */
enum { MAX_ROUTES = 1000000 };

struct search {
    struct tree *tree;
    const char *part;
    bool is_any_depth;   /* the part came after "**" */
    route_array reached; /* by this part */
    route_array blind;   /* by any part */
    size_t routes_left;
    const struct node *look_alike; /* a name that a part missed only by the form of an accent */
};

static bool is_look_alike(const char *part, const char *name)
{
    return !is_ascii(part) && !pattern_matches(part, name) &&
           pattern_resembles(part, name, LIKE_IN_ANY_FORM);
}

static const struct node *find_look_alike(struct tree *tree, const struct node *node)
{
    if (node->presence != ABSENT || is_ascii(node->name) || !tree_list(tree, node->parent))
        return NULL;
    const char *part = pattern_quote(&tree->arena, node->name);
    for (const struct directory_entry *entry = node->parent->entries; entry; entry = entry->next)
        if (is_look_alike(part, entry->name))
            return tree_child(tree, node->parent, entry->name);
    return NULL;
}

static int refuse_look_alike(const struct path_rule *rule, const struct node *look_alike,
                             struct error *error)
{
    return fail(
        error,
        "%s: %s misses %s, whose accents are encoded differently (Unicode has a "
        "precomposed and a decomposed form); copy the name from ls, or put * for the letter",
        rule->origin, rule->path, look_alike->path);
}

int glob_check_accents(struct tree *tree, const struct path_rule *rule, struct node *absent,
                       struct error *error)
{
    const struct node *first = node_first_absent(absent);
    bool is_typed = strstr(rule->path, first->name) != NULL; /* not just a symlink's target */
    const struct node *look_alike = is_typed ? find_look_alike(tree, first) : NULL;
    return look_alike ? refuse_look_alike(rule, look_alike, error) : 0;
}

static bool spend_route(struct search *search)
{
    if (search->routes_left)
        search->routes_left--;
    return search->routes_left > 0;
}

static void reach(struct search *search, struct route from, const char *name)
{
    if (!spend_route(search))
        return;
    struct route route = route_find(search->tree, from, name);
    if (!search->look_alike)
        search->look_alike = find_look_alike(search->tree, route.end);
    if (route.outcome != ROUTE_BLIND && !route_exists(route))
        return;
    route = route_follow(search->tree, route);
    ARRAY_PUSH(route.outcome == ROUTE_BLIND ? &search->blind : &search->reached, route);
}

static void search_directory(struct search *search, struct route directory);

static bool part_matches(const struct search *search, struct node *directory, const char *name)
{
    return pattern_matches(search->part, name) ||
           (directory->letter_case != CASE_MATTERS &&
            pattern_resembles(search->part, name, LIKE_IN_ANY_CASE) &&
            tree_ignores_case(search->tree, directory));
}

static void search_entry(struct search *search, struct route directory, const char *name,
                         bool is_directory)
{
    if (part_matches(search, directory.end, name))
        reach(search, directory, name);
    else if (is_look_alike(search->part, name))
        search->look_alike = tree_child(search->tree, directory.end, name);
    if (search->is_any_depth && is_directory) {
        directory.end = tree_subdirectory(search->tree, directory.end, name);
        if (!directory.end->is_sandbox_own)
            search_directory(search, directory);
    }
}

/* Allow rules may reach past a directory that cannot be listed, so the names they use are tried. */
static void search_blindly(struct search *search, struct route directory)
{
    FOR_EACH (known, &directory.end->children)
        search_entry(search, directory, (*known)->name, node_is(*known, FILE_DIRECTORY));
    directory.end = tree_deepest_seen(search->tree, directory.end);
    directory.outcome = ROUTE_BLIND;
    ARRAY_PUSH(&search->blind, directory);
}

static void search_directory(struct search *search, struct route directory)
{
    struct node *node = directory.end;
    bool is_repeat =
        node->glob_round == search->tree->glob_round && node->glob_trail == directory.trail;
    if (is_repeat || !spend_route(search))
        return;
    node->glob_round = search->tree->glob_round;
    node->glob_trail = directory.trail;

    if (node->is_sandbox_own || !tree_list(search->tree, node)) {
        search_blindly(search, directory);
        return;
    }
    if (strcmp(search->part, "..") == 0) /* which no listing holds */
        reach(search, directory, "..");
    for (const struct directory_entry *entry = node->entries; entry; entry = entry->next)
        search_entry(search, directory, entry->name, entry->type == FILE_DIRECTORY);
}

static void take_part(struct search *search)
{
    const char *name = pattern_literal(&search->tree->arena, search->part);
    route_array starts = search->reached;
    search->reached = (route_array){0};
    search->tree->glob_round++;
    FOR_EACH (start, &starts) {
        if (!route_exists(*start) ||
            !(node_is(start->end, FILE_DIRECTORY) || start->end->is_sandbox_own))
            continue;
        if (name && !search->is_any_depth)
            reach(search, *start, name);
        else
            search_directory(search, *start);
    }
    ARRAY_FREE(&starts);
}

static int expand_pattern(struct tree *tree, const struct path_rule *rule, match_array *matches,
                          struct error *error)
{
    struct search search = {.tree = tree, .routes_left = MAX_ROUTES};
    ARRAY_PUSH(&search.reached, route_at(tree->root));
    for (const char **part = pattern_split(&tree->arena, rule->pattern); *part; part++) {
        search.is_any_depth = strcmp(*part, "**") == 0;
        part += search.is_any_depth;
        search.part = *part;
        take_part(&search);
    }
    FOR_EACH (route, &search.reached)
        if (!rule->names_directory || node_is(route->end, FILE_DIRECTORY))
            ARRAY_PUSH(matches, (struct match){*route, rule, false});
    FOR_EACH (route, &search.blind)
        ARRAY_PUSH(matches, (struct match){*route, rule, false});
    ARRAY_FREE(&search.reached);
    ARRAY_FREE(&search.blind);
    if (!search.routes_left)
        return fail(error, "%s: %s leads to more than 1,000,000 paths; narrow the glob",
                    rule->origin, rule->path);
    return search.look_alike ? refuse_look_alike(rule, search.look_alike, error) : 0;
}

/* The one path that a rule names, as "dir/" followed by two stars does too, or NULL. */
static const char *plain_path(struct arena *arena, const struct path_rule *rule)
{
    if (!rule->pattern)
        return rule->path;
    size_t length = strlen(rule->pattern);
    while (length >= 3 && strncmp(rule->pattern + length - 3, "/**", 3) == 0)
        length -= 3;
    return pattern_literal(arena, arena_copy_part(arena, rule->pattern, length));
}

static bool passes_absent_name(struct route route)
{
    for (const struct trail *trail = route.trail; trail; trail = trail->earlier)
        if (trail->node->presence == ABSENT)
            return true;
    return false;
}

static int expand_rule(struct tree *tree, const struct path_rule *rule, match_array *matches,
                       struct error *error)
{
    const char *path = plain_path(&tree->arena, rule);
    if (path) {
        struct route route = route_walk(tree, tree->root, path);
        ARRAY_PUSH(matches, (struct match){route, rule, true});
        return route.end->presence == ABSENT ? glob_check_accents(tree, rule, route.end, error) : 0;
    }
    /* A name such as [id] looks like a glob, and is also meant as it stands if it exists. */
    size_t count_before = matches->count;
    struct route named = route_find(tree, route_at(tree->root), rule->path);
    if (route_exists(named) && !passes_absent_name(named))
        ARRAY_PUSH(matches, (struct match){route_follow(tree, named), rule, true});
    int result = expand_pattern(tree, rule, matches, error);
    if (matches->count == count_before)
        ARRAY_PUSH(matches,
                   (struct match){{.end = tree->root, .outcome = ROUTE_NOWHERE}, rule, false});
    return result;
}

int glob_expand(struct tree *tree, const path_rules *rules, match_array *matches,
                struct error *error)
{
    FOR_EACH (rule, rules)
        if (expand_rule(tree, rule, matches, error) < 0)
            return -1;
    return 0;
}
