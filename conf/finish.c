/* What can be settled only once every file and flag is read. */
#include <string.h>
#include <unistd.h>

#include "conf/draft.h"

static const char *origin_of(const struct draft *draft, const char *name)
{
    return draft->origins[key_find(name) - policy_keys];
}

static int check_mode(const struct draft *draft, struct error *error)
{
    const struct network_policy *network = &draft->policy->network;
    bool is_host = network->mode == NETWORK_HOST;
    if (network->mode == NETWORK_FILTERED)
        return 0;
    /* With no network at all, the lists only narrow what is closed already. */
    const struct {
        const char *name;
        bool needs_filter;
    } keys[] = {
        {"allowed_domains", is_host && network->allowed.count},
        {"denied_domains", is_host && network->denied.count},
        {"denied_resolved_addresses", is_host && network->denied_addresses.count},
        {"parent_proxy", is_host && network->tunnel_parent.is_set},
        {"bridge", network->bridges.count > 0},
        {"publish", network->published.count > 0},
        {"ask", network->ask},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].needs_filter)
            return fail(error, "%s: %s needs mode = filtered, but %s sets mode = %s",
                        origin_of(draft, keys[i].name), keys[i].name, origin_of(draft, "mode"),
                        is_host ? "host" : "none");
    return 0;
}

static bool resolves_names(const struct parent_proxy *parent)
{
    return parent->is_set && parent->kind != PARENT_SOCKS5;
}

static int settle_proxies(struct draft *draft, const struct report_options *reports,
                          struct error *error)
{
    const struct network_policy *network = &draft->policy->network;
    bool can_allow = network->allowed.count || network->ask || reports->control_fd >= 0;
    if (network->mode == NETWORK_FILTERED && can_allow && !origin_of(draft, "parent_proxy") &&
        inherit_proxies(draft, error) < 0)
        return -1;
    const struct parent_proxy *parent =
        resolves_names(&network->tunnel_parent) ? &network->tunnel_parent : &network->http_parent;
    if (resolves_names(parent) && network->denied_addresses.count)
        return fail(error,
                    "%s: denied_resolved_addresses cannot be enforced behind the parent proxy "
                    "from %s, which resolves names itself; set parent_proxy = none",
                    origin_of(draft, "denied_resolved_addresses"), parent->origin);
    return 0;
}

/* For each port, the rule that listens on it. */
struct port_table {
    const struct bridge_rule *inside[UINT16_MAX + 1];
    const struct publish_rule *outside[UINT16_MAX + 1];
};

static bool is_proxy_port(uint16_t port)
{
    return port == HTTP_PROXY_PORT || port == SOCKS_PROXY_PORT;
}

static bool same_endpoint(const struct endpoint *left, const struct endpoint *right)
{
    if (left->unix_path || right->unix_path)
        return left->unix_path && right->unix_path &&
               strcmp(left->unix_path, right->unix_path) == 0;
    return left->port == right->port && strcmp(left->host.name, right->host.name) == 0;
}

/* Here and below, a rule that only repeats an earlier one is dropped. */
static int settle_bridges(struct network_policy *network, struct port_table *ports,
                          struct error *error)
{
    size_t kept = 0;
    FOR_EACH (rule, &network->bridges) {
        const struct bridge_rule *earlier = ports->inside[rule->inside_port];
        if (is_proxy_port(rule->inside_port))
            return fail(error, "%s: bridge: the proxy listens on port %u; choose another",
                        rule->origin, rule->inside_port);
        if (earlier && !same_endpoint(&earlier->target, &rule->target))
            return fail(error, "%s: bridge: %s already leads port %u elsewhere", rule->origin,
                        earlier->origin, rule->inside_port);
        if (!earlier) {
            network->bridges.items[kept] = *rule;
            ports->inside[rule->inside_port] = &network->bridges.items[kept++];
        }
    }
    network->bridges.count = kept;
    return 0;
}

static int settle_published(struct network_policy *network, struct port_table *ports,
                            struct error *error)
{
    size_t kept = 0;
    FOR_EACH (rule, &network->published) {
        const struct publish_rule *earlier = ports->outside[rule->host_port];
        if (is_proxy_port(rule->inside_port) || ports->inside[rule->inside_port])
            return fail(error, "%s: publish: port %u inside is taken by the proxy or a bridge",
                        rule->origin, rule->inside_port);
        if (earlier && earlier->inside_port != rule->inside_port)
            return fail(error, "%s: publish: %s already uses the host's port %u", rule->origin,
                        earlier->origin, rule->host_port);
        if (!earlier) {
            network->published.items[kept] = *rule;
            ports->outside[rule->host_port] = &network->published.items[kept++];
        }
    }
    network->published.count = kept;
    return 0;
}

static int settle_ports(struct network_policy *network, struct error *error)
{
    if (!network->bridges.count && !network->published.count)
        return 0;
    struct port_table *ports = allocate(sizeof *ports);
    int result = settle_bridges(network, ports, error);
    if (result == 0)
        result = settle_published(network, ports, error);
    free(ports);
    return result;
}

static int settle_unix_sockets(const struct draft *draft, struct error *error)
{
    struct network_policy *network = &draft->policy->network;
    network->unix_sockets_origin = origin_of(draft, "unix_sockets");
    if (!network->allowed_sockets.count || network->unix_sockets != UNIX_NONE)
        return 0;
    const char *origin = network->allowed_sockets.items[0].origin;
    if (network->unix_sockets_origin)
        return fail(error, "%s: allow_unix_sockets needs unix_sockets = private, but %s sets none",
                    origin, network->unix_sockets_origin);
    network->unix_sockets = UNIX_PRIVATE;
    network->unix_sockets_origin = origin;
    return 0;
}

static int check_descriptors(const struct draft *draft, const struct invocation *invocation,
                             struct error *error)
{
    const struct report_options *reports = &invocation->reports;
    if (draft->policy->network.ask && invocation->action != ACTION_EXPLAIN &&
        (reports->events_fd < 0 || reports->control_fd < 0))
        return fail(error,
                    "%s: ask needs --events-fd for the questions and --control-fd for the "
                    "answers",
                    origin_of(draft, "ask"));
    FOR_EACH (fd, &draft->policy->process.keep_fds) {
        if (*fd == reports->events_fd || *fd == reports->control_fd)
            return fail(error, "%s: keep_fds: the command may not hold descriptor %d, which is %s",
                        origin_of(draft, "keep_fds"), *fd,
                        *fd == reports->events_fd ? "--events-fd" : "--control-fd");
    }
    return 0;
}

static int check_process_limit(const struct draft *draft, struct error *error)
{
    const char *origin = origin_of(draft, "limit_processes");
    if (origin && getuid() == 0)
        return fail(error,
                    "%s: limit_processes: the kernel ignores this limit for root; run as "
                    "another user, or use a cgroup's pids.max",
                    origin);
    return 0;
}

int draft_finish(struct draft *draft, const struct invocation *invocation, struct error *error)
{
    if (check_mode(draft, error) < 0 || check_descriptors(draft, invocation, error) < 0 ||
        settle_proxies(draft, &invocation->reports, error) < 0 ||
        settle_ports(&draft->policy->network, error) < 0 || settle_unix_sockets(draft, error) < 0)
        return -1;
    return check_process_limit(draft, error);
}
