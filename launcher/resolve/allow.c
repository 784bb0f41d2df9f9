/* The rules that give something: allow_write, allow_read, allow_unix_sockets, devices and tmpfs. */
#include "base/path.h"
#include "launcher/resolve/resolver.h"

static void plan_folder(struct resolver *resolver, struct node *node, const struct path_rule *rule)
{
    if (node->parent->presence == ABSENT)
        plan_folder(resolver, node->parent, rule);
    tree_assume_folder(&resolver->tree, node);
    const char *path = arena_copy(&resolver->plan->arena, node->path);
    ARRAY_PUSH(&resolver->plan->folders_to_make,
               (struct path_rule){path, NULL, true, rule->origin});
}

static void plan_absent_folders(struct resolver *resolver)
{
    FOR_EACH (rule, &resolver->policy->files.allow_write) {
        if (!rule->names_folder || rule->pattern)
            continue;
        struct route route = route_walk(&resolver->tree, resolver->tree.root, rule->path);
        if (route.outcome != ROUTE_ARRIVED || route.end->presence != ABSENT)
            continue;
        struct node *first = node_first_absent(route.end);
        if (node_is(first->parent, FILE_FOLDER) && !is_system_path(first->parent))
            plan_folder(resolver, route.end, rule);
    }
}

static int add_grants(struct resolver *resolver, const path_rules *rules, enum mark mark)
{
    match_array matches = {0};
    int result = glob_expand(&resolver->tree, rules, &matches, resolver->error);
    FOR_EACH (match, &matches) {
        if (match->route.outcome == ROUTE_BLIND && !match->is_named)
            continue;
        struct grant grant = {.match = *match, .mark = mark, .is_socket = mark == MARK_SHOW};
        if (mark == MARK_ALLOW_READ && !match->is_named)
            grant.mark = MARK_SHOW;
        ARRAY_PUSH(&resolver->grants, grant);
    }
    ARRAY_FREE(&matches);
    return result;
}

int find_grants(struct resolver *resolver)
{
    const struct file_policy *files = &resolver->policy->files;
    plan_absent_folders(resolver);
    if (add_grants(resolver, &files->allow_write, MARK_ALLOW_WRITE) < 0 ||
        add_grants(resolver, &files->allow_read, MARK_ALLOW_READ) < 0 ||
        add_grants(resolver, &resolver->policy->network.allowed_sockets, MARK_SHOW) < 0 ||
        add_grants(resolver, &files->devices, MARK_DEVICE) < 0 ||
        add_grants(resolver, &files->tmpfs, MARK_TMPFS) < 0)
        return -1;

    FOR_EACH (grant, &resolver->grants) {
        struct node *end = grant->match.route.end;
        if (!route_exists(grant->match.route))
            continue;
        node_keep(end);
        if (grant->mark == MARK_ALLOW_WRITE && !is_system_path(end))
            end->may_be_writable = true;
    }
    return 0;
}

const struct node *writable_tree_of(const struct node *node)
{
    const struct node *top = NULL;
    for (; node; node = node->marks[MARK_FENCE] ? NULL : node->parent)
        if (node->marks[MARK_ALLOW_WRITE])
            top = node;
    return top;
}

/* Denies are left out of this: a planted link that a deny glob follows can add one anywhere. */
static bool may_be_planted(const struct node *link)
{
    if (!link->target)
        return false;
    for (const struct node *node = link->parent; node; node = node->parent) {
        if (node->may_be_writable)
            return true;
        if (node->marks[MARK_FENCE])
            break;
    }
    return false;
}

/* Such a link may lead only to what the rules that pass no such link have opened already. */
static int check_planted_link(struct resolver *resolver, const struct grant *grant,
                              const struct node *link)
{
    const struct node *end = grant->match.route.end, *tree = writable_tree_of(link->parent);
    struct state state = state_of(end);
    const char *problem = NULL;
    if (!tree || !path_is_within(end->path, tree->path))
        problem = "out of that folder";
    else if (!state_shows_host(state) || (grant->mark == MARK_ALLOW_WRITE && !state.grant))
        problem = "into a hidden path";
    if (!problem)
        return 0;
    return fail(resolver->error,
                "%s: the link %s lies in a writable folder, where the command could have planted "
                "it, and leads %s; if you trust it, name %s itself",
                grant->match.rule->origin, link->path, problem, end->path);
}

static int check_planted_links(struct resolver *resolver, const struct grant *grant)
{
    for (const struct trail *trail = grant->match.route.trail; trail; trail = trail->earlier)
        if (may_be_planted(trail->node) && check_planted_link(resolver, grant, trail->node) < 0)
            return -1;
    return 0;
}

static int check_endpoint(struct resolver *resolver, const struct endpoint *endpoint,
                          const char *origin)
{
    if (!endpoint->unix_path)
        return 0;
    struct path_rule rule = {.path = endpoint->unix_path, .origin = origin};
    struct match match = {route_walk(&resolver->tree, resolver->tree.root, rule.path), &rule, true};
    return check_planted_links(resolver, &(struct grant){.match = match, .mark = MARK_SHOW});
}

int check_endpoints(struct resolver *resolver)
{
    const struct network_policy *network = &resolver->policy->network;
    FOR_EACH (bridge, &network->bridges)
        if (check_endpoint(resolver, &bridge->target, bridge->origin) < 0)
            return -1;
    if (check_endpoint(resolver, &network->http_parent.endpoint, network->http_parent.origin) < 0)
        return -1;
    return check_endpoint(resolver, &network->tunnel_parent.endpoint,
                          network->tunnel_parent.origin);
}

static void report_absent(struct resolver *resolver, const struct grant *grant)
{
    const struct path_rule *rule = grant->match.rule;
    const char *why = rule->pattern ? "matches nothing" : "does not exist";
    if (grant->match.route.outcome == ROUTE_BLIND)
        why = "lies in a folder that cannot be searched";

    note_absent(resolver, rule);
    if (grant->mark == MARK_ALLOW_WRITE)
        add_warning(resolver, "%s: allow_write: %s %s%s", rule->origin, rule->path, why,
                    rule->pattern || rule->names_folder ? ""
                                                        : "; end it with / to have a folder made");
    else if (grant->mark == MARK_DEVICE || grant->mark == MARK_TMPFS || grant->is_socket)
        add_warning(resolver, "%s: %s %s", rule->origin, rule->path, why);
}

static int mark_grant(struct resolver *resolver, const struct grant *grant)
{
    const struct match *match = &grant->match;
    struct node *end = match->route.end;
    bool is_tmpfs = grant->mark == MARK_TMPFS;

    if (is_tmpfs && match->is_named && match->route.outcome != ROUTE_ARRIVED)
        return fail(resolver->error, "%s: tmpfs: %s cannot be reached", match->rule->origin,
                    match->rule->path);
    int admitted = match->route.outcome == ROUTE_ARRIVED ? admit_grant(resolver, grant) : 1;
    if (admitted <= 0)
        return admitted;
    if (!route_exists(match->route) && !(is_tmpfs && match->is_named)) {
        report_absent(resolver, grant);
        return 0;
    }
    if (is_tmpfs && !match->is_named && !node_is(end, FILE_FOLDER))
        return 0;
    node_mark(end, grant->mark, match->rule->origin);
    if (is_tmpfs) /* or the next run would find the host's folder under another name */
        route_pin(match->route, match->rule->origin);
    return 0;
}

int mark_grants(struct resolver *resolver)
{
    FOR_EACH (grant, &resolver->grants) {
        for (const struct trail *trail = grant->match.route.trail; trail; trail = trail->earlier)
            grant->is_suspect |= may_be_planted(trail->node);
        if (!grant->is_suspect && mark_grant(resolver, grant) < 0)
            return -1;
    }
    /* All suspects are checked before any is marked, so that none can vouch for another. */
    FOR_EACH (grant, &resolver->grants)
        if (check_planted_links(resolver, grant) < 0)
            return -1;
    FOR_EACH (grant, &resolver->grants)
        if (grant->is_suspect && mark_grant(resolver, grant) < 0)
            return -1;
    return 0;
}

static int show_grant(struct resolver *resolver, const struct grant *grant)
{
    struct route route = grant->match.route;
    const char *origin = grant->match.rule->origin;
    if (route.outcome != ROUTE_ARRIVED || !route.end->marks[grant->mark])
        return 0;
    if (grant->mark == MARK_TMPFS) {
        route_show(route);
        return make_room(resolver, route.end, origin);
    }
    if (!state_shows_host(state_of(route.end)))
        return 0;
    if (path_is_within(route.end->path, "/proc") && route.end != resolver->proc &&
        !state_shows_host(state_of(route.end->parent)))
        return fail(resolver->error,
                    "%s: %s cannot be shown in a hidden part of /proc; deny only what is to be "
                    "hidden there",
                    origin, route.end->path);
    route_show(route);
    if (grant->is_socket)
        ARRAY_PUSH(&resolver->plan->host_sockets,
                   arena_copy(&resolver->plan->arena, route.end->path));
    return 0;
}

int show_grants(struct resolver *resolver)
{
    FOR_EACH (grant, &resolver->grants)
        if (show_grant(resolver, grant) < 0)
            return -1;
    return 0;
}
