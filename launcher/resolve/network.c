/* The Plan's network: its own copy of the rules, with each Unix socket at its canonical path. */
#include <string.h>

#include "launcher/resolve/internal.h"

static void *copy_items(struct arena *arena, const void *items, size_t size)
{
    return size ? memcpy(arena_allocate(arena, size), items, size) : NULL;
}

#define COPY_ARRAY(arena, to, from) \
    ((to)->count = (from)->count,   \
     (to)->items = copy_items(arena, (from)->items, (from)->count * sizeof *(from)->items))

static void own_string(struct arena *arena, const char **string)
{
    if (*string)
        *string = arena_copy(arena, *string);
}

static void copy_rules(struct arena *arena, domain_rules *rules, const domain_rules *from)
{
    COPY_ARRAY(arena, rules, from);
    FOR_EACH (rule, rules) {
        own_string(arena, &rule->reason);
        own_string(arena, &rule->origin);
    }
}

static void copy_requests(struct arena *arena, request_rules *rules, const request_rules *from)
{
    COPY_ARRAY(arena, rules, from);
    FOR_EACH (rule, rules) {
        own_string(arena, &rule->methods);
        own_string(arena, &rule->path);
        own_string(arena, &rule->reason);
        own_string(arena, &rule->origin);
    }
}

static void copy_inspection(struct arena *arena, struct inspection *rules,
                            const struct inspection *from)
{
    rules->process = from->process;
    copy_requests(arena, &rules->allowed, &from->allowed);
    copy_requests(arena, &rules->denied, &from->denied);
    COPY_ARRAY(arena, &rules->secrets, &from->secrets);
    FOR_EACH (rule, &rules->secrets) {
        own_string(arena, &rule->name);
        own_string(arena, &rule->placeholder);
        own_string(arena, &rule->origin);
    }
}

/*
 * This is the only lookup of the path that follows symlinks. The bridge dials its result and
 * follows none, so a symlink that is swapped in later leads nowhere. The socket need not exist yet.
 */
static int resolve_endpoint(struct resolver *resolver, struct endpoint *endpoint,
                            const char *origin)
{
    if (!endpoint->unix_path)
        return 0;
    struct path_rule rule = {.path = endpoint->unix_path, .origin = origin};
    struct path_walk walk = walk_path(&resolver->tree, resolver->tree.root, rule.path);
    struct allow allow = {.match = {walk, &rule, true}, .mark = MARK_SHOW};
    /* A lookup that stopped early has no result. As written, the path works only if it is plain. */
    const char *path = walk.outcome == WALK_ARRIVED ? walk.end->path : rule.path;
    endpoint->unix_path = arena_copy(&resolver->plan->arena, path);
    return check_untrusted_symlinks(resolver, &allow);
}

static int resolve_parent(struct resolver *resolver, struct parent_proxy *parent)
{
    own_string(&resolver->plan->arena, &parent->credentials);
    own_string(&resolver->plan->arena, &parent->origin);
    return resolve_endpoint(resolver, &parent->endpoint, parent->origin);
}

int write_network(struct resolver *resolver)
{
    struct arena *arena = &resolver->plan->arena;
    const struct network_policy *policy = &resolver->policy->network;
    struct network_plan *network = arena_allocate(arena, sizeof *network);
    resolver->plan->network = network;
    *network = (struct network_plan){.mode = policy->mode,
                                     .ask = policy->ask,
                                     .http_parent = policy->http_parent,
                                     .tunnel_parent = policy->tunnel_parent,
                                     .no_proxy = policy->no_proxy};
    copy_rules(arena, &network->allowed, &policy->allowed);
    copy_rules(arena, &network->denied, &policy->denied);
    copy_inspection(arena, &network->inspection, &policy->inspection);
    own_string(arena, &network->no_proxy);
    COPY_ARRAY(arena, &network->denied_addresses, &policy->denied_addresses);
    COPY_ARRAY(arena, &network->published, &policy->published);
    FOR_EACH (rule, &network->published)
        own_string(arena, &rule->origin);
    COPY_ARRAY(arena, &network->bridges, &policy->bridges);
    FOR_EACH (rule, &network->bridges) {
        own_string(arena, &rule->origin);
        if (resolve_endpoint(resolver, &rule->target, rule->origin) < 0)
            return -1;
    }
    if (resolve_parent(resolver, &network->http_parent) < 0)
        return -1;
    return resolve_parent(resolver, &network->tunnel_parent);
}
