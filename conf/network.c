/* The values of the [network] section, and the checks across its keys. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "conf/internal.h"

#define UNIX_PREFIX "unix:"

enum { SOCKS_FIELD_LIMIT = 255 }; /* RFC 1929 limits a user name or password to this. */

static const struct proxy_scheme {
    const char *prefix;
    enum parent_kind kind;
    uint16_t port;
} proxy_schemes[] = {
    {"http://", PARENT_HTTP, 80},
    {"socks5://", PARENT_SOCKS5, 1080},
    {"socks5h://", PARENT_SOCKS5H, 1080},
};

/* Splits the item at its first blank. Returns the second part as written, which may be empty. */
static const char *split_item(struct draft *draft, const struct item *item, const char **first)
{
    struct arena *arena = &draft->policy->arena;
    size_t length = strcspn(item->text, BLANKS);
    struct item head = *item;
    head.text = arena_copy_part(arena, item->text, length);
    *first = item_value(draft, &head);
    const char *rest = item->text + length + strspn(item->text + length, BLANKS);
    if (*rest && !item->is_flag && is_quoted(item->text))
        return arena_printf(arena, "%c%s", item->text[0], rest);
    return rest;
}

static int read_reason(struct draft *draft, const struct item *item, const char *quoted,
                       const char **reason, struct error *error)
{
    struct host_pattern other;
    if (item->key->type != VALUE_DENIED_DOMAINS)
        return fail(error, "put a comma between two hosts; only a denied one takes a reason");
    if (!is_quoted(quoted) || is_quoted(item->text))
        return fail(error, "put a comma between two hosts, or quotes around a reason");
    const char *text = scan_rest((struct scan){.at = quoted}, &draft->policy->arena);
    if (item->text[0] == quoted[0] && strchr(text, '.') &&
        host_pattern_parse(&other, text, error) == 0)
        return fail(error, "put a comma between two hosts");
    *reason = *text ? text : NULL;
    return 0;
}

int read_domain(struct draft *draft, const struct item *item, struct error *error)
{
    domain_rules *rules = draft_field(draft, item);
    struct domain_rule rule = {.origin = item->origin};
    const char *host;
    const char *rest = split_item(draft, item, &host);
    if (host_pattern_parse(&rule.pattern, host, error) < 0 ||
        (*rest && read_reason(draft, item, rest, &rule.reason, error) < 0))
        return -1;
    if (item->key->type == VALUE_DOMAINS && !rule.pattern.port &&
        strcmp(rule.pattern.host.name, "localhost") == 0)
        draft_warn(draft, item,
                   "localhost with no port allows nothing; name the port of the host's service, as "
                   "in localhost:5432");
    ARRAY_PUSH(rules, rule);
    return 0;
}

int read_range(struct draft *draft, const struct item *item, struct error *error)
{
    struct address_range range;
    if (address_range_parse(&range, item_value(draft, item), error) < 0)
        return -1;
    ARRAY_PUSH(&draft->policy->network.denied_addresses, range);
    return 0;
}

/* Returns what follows "unix:", with any quote mark that came before it, or NULL. */
static const char *unix_path_in(struct draft *draft, const struct item *item, const char *text)
{
    int quotes = !item->is_flag && (text[0] == '"' || text[0] == '\'');
    if (!starts_with(text + quotes, UNIX_PREFIX))
        return NULL;
    return arena_printf(&draft->policy->arena, "%.*s%s", quotes, text,
                        text + quotes + strlen(UNIX_PREFIX));
}

static int read_unix_endpoint(struct draft *draft, const struct item *item, const char *path,
                              struct endpoint *endpoint, struct error *error)
{
    struct path_rule rule;
    if (read_one_path(draft, item, path, &rule, error) < 0)
        return -1;
    endpoint->unix_path = rule.path;
    return 0;
}

static bool parse_endpoint(struct endpoint *endpoint, const char *bytes, size_t length)
{
    return host_parse_with_port(&endpoint->host, &endpoint->port, bytes, length);
}

int read_bridge(struct draft *draft, const struct item *item, struct error *error)
{
    static const char forms[] = "expected PORT, PORT HOST:PORT or PORT unix:PATH";
    struct bridge_rule rule = {.origin = item->origin};
    struct item target = *item;
    const char *port;
    target.text = split_item(draft, item, &port);
    if (!port_parse(&rule.inside_port, port, strlen(port)))
        return fail(error, "%s", forms);
    if (!*target.text)
        target.text = arena_printf(&draft->policy->arena, "localhost:%s", port);
    const char *path = unix_path_in(draft, item, target.text);
    const char *host = item_value(draft, &target);
    if (path && read_unix_endpoint(draft, item, path, &rule.target, error) < 0)
        return -1;
    if (!path && !(parse_endpoint(&rule.target, host, strlen(host)) && rule.target.port))
        return fail(error, "%s", forms);
    ARRAY_PUSH(&draft->policy->network.bridges, rule);
    return 0;
}

/* Reads HOSTPORT or ADDRESS:HOSTPORT. The address must be spelt as it is meant, like a rule's. */
static bool parse_outside(struct publish_rule *rule, const char *text)
{
    struct host_pattern place;
    struct error ignored;
    if (port_parse(&rule->host_port, text, strlen(text)))
        return true;
    if (host_pattern_parse(&place, text, &ignored) < 0 || place.kind != PATTERN_EXACT)
        return false;
    if (place.host.is_address)
        rule->host = place.host;
    rule->host_port = place.port;
    return place.port && (place.host.is_address || strcmp(place.host.name, "localhost") == 0);
}

int read_published(struct draft *draft, const struct item *item, struct error *error)
{
    struct publish_rule rule = {.origin = item->origin};
    const char *value = item_value(draft, item);
    const char *colon = strrchr(value, ':');
    const char *inside = colon ? colon + 1 : value;
    const char *outside =
        colon ? arena_copy_part(&draft->policy->arena, value, (size_t)(colon - value)) : value;
    if (!parse_outside(&rule, outside) || !port_parse(&rule.inside_port, inside, strlen(inside)))
        return fail(error, "expected PORT, HOSTPORT:PORT or ADDRESS:HOSTPORT:PORT, with IPv6 in "
                           "brackets and ports from 1 to 65535");
    ARRAY_PUSH(&draft->policy->network.published, rule);
    return 0;
}

/* Decodes %XX. Returns NULL if the result contains a control character. */
static const char *percent_decode(struct arena *arena, const char *at, const char *end)
{
    char *decoded = arena_allocate(arena, (size_t)(end - at) + 1);
    for (size_t length = 0; at < end; at++) {
        char next = *at;
        if (next == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            next = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        if (iscntrl((unsigned char)next))
            return NULL;
        decoded[length++] = next;
    }
    return decoded;
}

static int parse_credentials(struct parent_proxy *proxy, struct arena *arena, const char *start,
                             const char *end, struct error *error)
{
    const char *colon = memchr(start, ':', (size_t)(end - start));
    const char *user = percent_decode(arena, start, colon ? colon : end);
    const char *password = percent_decode(arena, colon ? colon + 1 : end, end);
    if (!user || !password)
        return fail(error, "the user name or password holds a control character");
    if (proxy->kind != PARENT_HTTP &&
        (strlen(user) > SOCKS_FIELD_LIMIT || strlen(password) > SOCKS_FIELD_LIMIT))
        return fail(error, "SOCKS5 takes a user name or password of at most %d bytes",
                    SOCKS_FIELD_LIMIT);
    proxy->credentials = arena_printf(arena, "%s:%s", user, password);
    proxy->user_length = strlen(user);
    return 0;
}

static const struct proxy_scheme *scheme_of(const char *url)
{
    for (size_t i = 0; i < COUNT_OF(proxy_schemes); i++)
        if (strncasecmp(url, proxy_schemes[i].prefix, strlen(proxy_schemes[i].prefix)) == 0)
            return &proxy_schemes[i];
    return NULL;
}

/* Like other programs, takes host:port with no scheme for an HTTP proxy. */
static int parse_proxy_url(struct parent_proxy *proxy, struct arena *arena, const char *url,
                           struct error *error)
{
    const struct proxy_scheme *scheme = scheme_of(url);
    if (scheme) {
        url += strlen(scheme->prefix);
        proxy->kind = scheme->kind;
    } else if (strstr(url, "://")) {
        return fail(error, "a parent proxy must be an http:// one, or socks5:// or socks5h://");
    }
    const char *at_sign = strrchr(url, '@');
    if (at_sign && parse_credentials(proxy, arena, url, at_sign, error) < 0)
        return -1;
    const char *host = at_sign ? at_sign + 1 : url;
    size_t length = strcspn(host, "/");
    if (!parse_endpoint(&proxy->endpoint, host, length) || (host[length] && host[length + 1]) ||
        (!proxy->endpoint.port && !scheme))
        return fail(error, "expected %s[user:password@]host:port",
                    scheme ? scheme->prefix : "http://");
    if (scheme && !proxy->endpoint.port)
        proxy->endpoint.port = scheme->port;
    return 0;
}

int read_proxy(struct draft *draft, const struct item *item, struct error *error)
{
    struct network_policy *network = &draft->policy->network;
    const char *value = item_value(draft, item);
    struct parent_proxy proxy = {.is_set = strcasecmp(value, "none") != 0, .origin = item->origin};
    const char *path = unix_path_in(draft, item, item->text);
    int result = 0;
    if (path)
        result = read_unix_endpoint(draft, item, path, &proxy.endpoint, error);
    else if (proxy.is_set)
        result = parse_proxy_url(&proxy, &draft->policy->arena, value, error);
    network->http_parent = network->tunnel_parent = proxy;
    return result;
}

/* The lower-case name comes first, as in curl. */
static const char *either_variable(const struct draft *draft, const char *lower, const char *upper,
                                   const char **name)
{
    *name = draft_variable(draft, lower, strlen(lower)) ? lower : upper;
    return draft_variable(draft, *name, strlen(*name));
}

static int inherit_proxy(struct draft *draft, struct parent_proxy *proxy, const char *lower,
                         const char *upper, struct error *error)
{
    const char *name;
    const char *url = either_variable(draft, lower, upper, &name);
    if (!url)
        url = either_variable(draft, "all_proxy", "ALL_PROXY", &name);
    if (!url)
        return 0;
    *proxy = (struct parent_proxy){.is_set = true, .origin = name};
    if (parse_proxy_url(proxy, &draft->policy->arena, url, error) < 0)
        return fail(error, "the variable %s: %s; set parent_proxy to another proxy, or to none",
                    name, error->text);
    return 0;
}

static int inherit_proxies(struct draft *draft, struct error *error)
{
    struct network_policy *network = &draft->policy->network;
    const char *name;
    const char *no_proxy = either_variable(draft, "no_proxy", "NO_PROXY", &name);
    if (no_proxy && !network->no_proxy)
        network->no_proxy = arena_copy(&draft->policy->arena, no_proxy);
    if (inherit_proxy(draft, &network->tunnel_parent, "https_proxy", "HTTPS_PROXY", error) < 0)
        return -1;
    return inherit_proxy(draft, &network->http_parent, "http_proxy", "HTTP_PROXY", error);
}

static int check_mode(const struct draft *draft, struct error *error)
{
    const struct network_policy *network = &draft->policy->network;
    bool is_host = network->mode == NETWORK_HOST;
    if (network->mode == NETWORK_FILTERED)
        return 0;
    /* With no network at all, the lists have no effect and do no harm. */
    const struct {
        const char *name;
        bool needs_filter;
    } keys[] = {
        {"allowed_domains", is_host && network->allowed.count},
        {"denied_domains", is_host && network->denied.count},
        {"allowed_requests", is_host && network->inspection.allowed.count},
        {"denied_requests", is_host && network->inspection.denied.count},
        {"secret_env", is_host && network->inspection.secrets.count},
        {"denied_resolved_addresses", is_host && network->denied_addresses.count},
        {"parent_proxy", is_host && network->tunnel_parent.is_set},
        {"bridge", network->bridges.count > 0},
        {"publish", network->published.count > 0},
        {"ask", network->ask},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].needs_filter)
            return fail(error, "%s: %s needs mode = filtered, but %s sets mode = %s",
                        draft_origin(draft, keys[i].name), keys[i].name,
                        draft_origin(draft, "mode"), is_host ? "host" : "none");
    return 0;
}

static bool resolves_names(const struct parent_proxy *parent)
{
    return parent->is_set && parent->kind != PARENT_SOCKS5;
}

static int finish_proxies(struct draft *draft, const struct report_options *reports,
                          struct error *error)
{
    const struct network_policy *network = &draft->policy->network;
    bool can_allow = network->allowed.count || network->ask || reports->control_fd >= 0;
    if (network->mode == NETWORK_FILTERED && can_allow && !draft_origin(draft, "parent_proxy") &&
        inherit_proxies(draft, error) < 0)
        return -1;
    const struct parent_proxy *parent =
        resolves_names(&network->tunnel_parent) ? &network->tunnel_parent : &network->http_parent;
    if (resolves_names(parent) && network->denied_addresses.count)
        return fail(error,
                    "%s: denied_resolved_addresses cannot be enforced behind the parent proxy "
                    "from %s, which resolves names itself; set parent_proxy = none",
                    draft_origin(draft, "denied_resolved_addresses"), parent->origin);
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
static int finish_bridges(struct network_policy *network, struct port_table *ports,
                          struct error *error)
{
    size_t kept = 0;
    FOR_EACH (rule, &network->bridges) {
        const struct bridge_rule *earlier = ports->inside[rule->inside_port];
        if (is_proxy_port(rule->inside_port))
            return fail(error, "%s: bridge: the proxy listens on port %u; choose another",
                        rule->origin, rule->inside_port);
        if (earlier && !same_endpoint(&earlier->target, &rule->target))
            return fail(error, "%s: bridge: %s already forwards port %u elsewhere", rule->origin,
                        earlier->origin, rule->inside_port);
        if (!earlier) {
            network->bridges.items[kept] = *rule;
            ports->inside[rule->inside_port] = &network->bridges.items[kept++];
        }
    }
    network->bridges.count = kept;
    return 0;
}

static int finish_published(struct network_policy *network, struct port_table *ports,
                            struct error *error)
{
    size_t kept = 0;
    FOR_EACH (rule, &network->published) {
        const struct publish_rule *earlier = ports->outside[rule->host_port];
        if (earlier && strcmp(earlier->host.name, rule->host.name) != 0)
            earlier = NULL; /* If the two addresses overlap, bind(2) says so. */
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

static int finish_ports(struct network_policy *network, struct error *error)
{
    if (!network->bridges.count && !network->published.count)
        return 0;
    struct port_table *ports = allocate(sizeof *ports);
    int result = finish_bridges(network, ports, error);
    if (result == 0)
        result = finish_published(network, ports, error);
    free(ports);
    return result;
}

static int finish_unix_sockets(const struct draft *draft, struct error *error)
{
    struct network_policy *network = &draft->policy->network;
    network->unix_sockets_origin = draft_origin(draft, "unix_sockets");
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

static int check_ask(const struct draft *draft, const struct invocation *invocation,
                     struct error *error)
{
    const struct report_options *reports = &invocation->reports;
    if (draft->policy->network.ask && invocation->action != ACTION_EXPLAIN &&
        (reports->events_fd < 0 || reports->control_fd < 0))
        return fail(error,
                    "%s: ask needs --events-fd for the questions and --control-fd for the "
                    "answers",
                    draft_origin(draft, "ask"));
    return 0;
}

int network_finish(struct draft *draft, const struct invocation *invocation, struct error *error)
{
    if (check_mode(draft, error) < 0)
        return -1;
    requests_finish(&draft->policy->network);
    if (check_ask(draft, invocation, error) < 0 ||
        finish_proxies(draft, &invocation->reports, error) < 0 ||
        finish_ports(&draft->policy->network, error) < 0)
        return -1;
    return finish_unix_sockets(draft, error);
}
