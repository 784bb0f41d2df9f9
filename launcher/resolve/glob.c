/* A glob is taken one part at a time, each from all the places that the part before it reached. */
#include "launcher/resolve/glob.h"

#include <string.h>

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
};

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
    if (route.outcome != ROUTE_BLIND && !route_exists(route))
        return;
    route = route_follow(search->tree, route);
    ARRAY_PUSH(route.outcome == ROUTE_BLIND ? &search->blind : &search->reached, route);
}

static void search_folder(struct search *search, struct route folder);

static void search_entry(struct search *search, struct route folder, const char *name,
                         bool is_folder)
{
    if (pattern_matches(search->part, name))
        reach(search, folder, name);
    if (search->is_any_depth && is_folder) {
        folder.end = tree_subfolder(search->tree, folder.end, name);
        if (!folder.end->is_sandbox_own)
            search_folder(search, folder);
    }
}

/* Allow rules may reach past a folder that cannot be listed, so the names they use are tried. */
static void search_blindly(struct search *search, struct route folder)
{
    FOR_EACH (known, &folder.end->children)
        search_entry(search, folder, (*known)->name, node_is(*known, FILE_FOLDER));
    folder.end = tree_deepest_seen(search->tree, folder.end);
    folder.outcome = ROUTE_BLIND;
    ARRAY_PUSH(&search->blind, folder);
}

static void search_folder(struct search *search, struct route folder)
{
    struct node *node = folder.end;
    bool is_repeat =
        node->glob_round == search->tree->glob_round && node->glob_trail == folder.trail;
    if (is_repeat || !spend_route(search))
        return;
    node->glob_round = search->tree->glob_round;
    node->glob_trail = folder.trail;

    if (node->is_sandbox_own || !tree_list(search->tree, node)) {
        search_blindly(search, folder);
        return;
    }
    if (strcmp(search->part, "..") == 0) /* which no listing holds */
        reach(search, folder, "..");
    for (const struct folder_entry *entry = node->entries; entry; entry = entry->next)
        search_entry(search, folder, entry->name, entry->type == FILE_FOLDER);
}

static void take_part(struct search *search)
{
    const char *name = pattern_literal(&search->tree->arena, search->part);
    route_array starts = search->reached;
    search->reached = (route_array){0};
    search->tree->glob_round++;
    FOR_EACH (start, &starts) {
        if (!route_exists(*start) ||
            !(node_is(start->end, FILE_FOLDER) || start->end->is_sandbox_own))
            continue;
        if (name && !search->is_any_depth)
            reach(search, *start, name);
        else
            search_folder(search, *start);
    }
    ARRAY_FREE(&starts);
}

static int expand_pattern(struct tree *tree, const struct path_rule *rule, match_array *matches)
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
        if (!rule->names_folder || node_is(route->end, FILE_FOLDER))
            ARRAY_PUSH(matches, (struct match){*route, rule, false});
    FOR_EACH (route, &search.blind)
        ARRAY_PUSH(matches, (struct match){*route, rule, false});
    ARRAY_FREE(&search.reached);
    ARRAY_FREE(&search.blind);
    return search.routes_left ? 0 : -1;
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

static int expand_rule(struct tree *tree, const struct path_rule *rule, match_array *matches)
{
    const char *path = plain_path(&tree->arena, rule);
    if (path) {
        ARRAY_PUSH(matches, (struct match){route_walk(tree, tree->root, path), rule, true});
        return 0;
    }
    /* A name such as [id] looks like a glob, and is also meant as it stands if it exists. */
    size_t count_before = matches->count;
    struct route named = route_find(tree, route_at(tree->root), rule->path);
    if (route_exists(named) && !passes_absent_name(named))
        ARRAY_PUSH(matches, (struct match){route_follow(tree, named), rule, true});
    int result = expand_pattern(tree, rule, matches);
    if (matches->count == count_before)
        ARRAY_PUSH(matches,
                   (struct match){{.end = tree->root, .outcome = ROUTE_NOWHERE}, rule, false});
    return result;
}

int glob_expand(struct tree *tree, const path_rules *rules, match_array *matches,
                struct error *error)
{
    FOR_EACH (rule, rules)
        if (expand_rule(tree, rule, matches) < 0)
            return fail(error, "%s: %s leads to more than 1,000,000 paths; narrow the glob",
                        rule->origin, rule->path);
    return 0;
}
