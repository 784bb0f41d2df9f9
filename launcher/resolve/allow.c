/* The rules that give something: allow_write, allow_read, allow_unix_sockets, devices and tmpfs. */
#include "base/base.h"
#include "launcher/resolve/resolver.h"

static void plan_directory(struct resolver *resolver, struct node *node, const char *origin)
{
    if (node->parent->presence == ABSENT)
        plan_directory(resolver, node->parent, origin);
    tree_assume_directory(&resolver->tree, node);
    const char *path = arena_copy(&resolver->plan->arena, node->path);
    ARRAY_PUSH(&resolver->plan->directories_to_make,
               (struct path_rule){.path = path, .names_directory = true, .origin = origin});
}

void plan_private_directory(struct resolver *resolver, struct node *node, const char *origin)
{
    struct plan *plan = resolver->plan;
    size_t count = plan->directories_to_make.count;
    plan_directory(resolver, node, origin);
    plan->private_directory_count += plan->directories_to_make.count - count;
}

static int plan_absent_directories(struct resolver *resolver)
{
    FOR_EACH (rule, resolver->directory_rules) {
        if (!rule->names_directory || rule->pattern)
            continue;
        struct route route = route_walk(&resolver->tree, resolver->tree.root, rule->path);
        if (route.outcome != ROUTE_ARRIVED || route.end->presence != ABSENT)
            continue;
        if (glob_check_accents(&resolver->tree, rule, route.end, resolver->error) < 0)
            return -1;
        struct node *first = node_first_absent(route.end);
        if (node_is(first->parent, FILE_DIRECTORY) && !is_system_path(first->parent))
            plan_directory(resolver, route.end, rule->origin);
    }
    return 0;
}

static int add_grants(struct resolver *resolver, const path_rules *rules, enum mark mark)
{
    match_array matches = {0};
    int result = glob_expand(&resolver->tree, rules, &matches, resolver->error);
    FOR_EACH (match, &matches) {
        /* A tmpfs also covers, so it must not miss what the command could reach by chmod. */
        bool must_see = mark == MARK_TMPFS && match->route.end->status.is_callers;
        if (match->route.outcome == ROUTE_BLIND && !match->is_named && !must_see)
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
    if (plan_absent_directories(resolver) < 0 ||
        add_grants(resolver, &files->allow_write, MARK_ALLOW_WRITE) < 0 ||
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

static void report_absent(struct resolver *resolver, const struct grant *grant)
{
    const struct path_rule *rule = grant->match.rule;
    const char *why = rule->pattern ? "matches nothing" : "does not exist";
    bool is_blind = grant->match.route.outcome == ROUTE_BLIND;
    if (is_blind)
        why = "lies in a directory that cannot be searched";

    note_absent(resolver, rule);
    if (grant->mark == MARK_ALLOW_WRITE)
        add_warning(resolver, "%s: %s %s%s", rule->origin, rule->path, why,
                    rule->pattern || rule->names_directory || is_blind
                        ? ""
                        : "; end it with / to have a directory made");
    else if (grant->mark == MARK_DEVICE || grant->mark == MARK_TMPFS || grant->is_socket)
        add_warning(resolver, "%s: %s %s", rule->origin, rule->path, why);
}

static int mark_grant(struct resolver *resolver, const struct grant *grant)
{
    const struct match *match = &grant->match;
    struct node *end = match->route.end;
    bool is_tmpfs = grant->mark == MARK_TMPFS;

    if (is_tmpfs && match->route.outcome == ROUTE_BLIND)
        return fail(resolver->error, "%s: tmpfs: cannot look for %s, since %s is closed",
                    match->rule->origin, match->rule->path, end->path);
    int admitted = match->route.outcome == ROUTE_ARRIVED ? admit_grant(resolver, grant) : 1;
    if (admitted <= 0)
        return admitted;
    if (match->route.outcome != ROUTE_ARRIVED ||
        (end->presence == ABSENT && !(is_tmpfs && match->is_named))) {
        report_absent(resolver, grant);
        return 0;
    }
    if (is_tmpfs && !match->is_named && !node_is(end, FILE_DIRECTORY))
        return 0;
    node_mark(end, grant->mark, match->rule->origin);
    if (is_tmpfs) /* or the next run would find the host's directory under another name */
        fix_hidden_route(resolver, match->route, match->rule->origin);
    return 0;
}

int mark_grants(struct resolver *resolver)
{
    FOR_EACH (grant, &resolver->grants) {
        grant->suspect = first_planted_link(grant->match.route);
        if (!grant->suspect && mark_grant(resolver, grant) < 0)
            return -1;
    }
    /* All suspects are checked before any is marked, so that none can vouch for another. */
    FOR_EACH (grant, &resolver->grants)
        if (check_planted_links(resolver, grant) < 0)
            return -1;
    FOR_EACH (grant, &resolver->grants)
        if (grant->suspect && mark_grant(resolver, grant) < 0)
            return -1;
    return 0;
}

static int show_grant(struct resolver *resolver, const struct grant *grant)
{
    struct route route = grant->match.route;
    const char *origin = grant->match.rule->origin;
    if (route.outcome != ROUTE_ARRIVED || !route.end->marks[grant->mark])
        return 0;
    if (grant->suspect) /* from there on, a detour could bring hidden directories and links to light
                         */
        route.trail = grant->suspect;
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
