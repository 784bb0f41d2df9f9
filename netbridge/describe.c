/* The network's rules in words, for --plan and --explain-host. */
#include "netbridge/internal.h"

#include <string.h>
#include <strings.h>

static void add_prefix(struct text *text, const struct address *first, unsigned prefix)
{
    text_printf(text, "/%u", prefix - (address_is_ipv4(first) ? 96 : 0));
}

static void add_pattern(struct text *text, const struct host_pattern *pattern)
{
    static const char *const prefixes[] = {[PATTERN_EXACT] = "",
                                           [PATTERN_SUBDOMAINS] = "*.",
                                           [PATTERN_ANY] = "*",
                                           [PATTERN_RANGE] = ""};
    text_add(text, prefixes[pattern->kind]);
    text_add_authority(text, &pattern->host, 0);
    if (pattern->kind == PATTERN_RANGE)
        add_prefix(text, &pattern->host.address, pattern->prefix);
    if (pattern->port)
        text_printf(text, ":%u", pattern->port);
}

static void add_endpoint(struct text *text, const struct endpoint *endpoint)
{
    if (endpoint->unix_path) {
        text_add(text, "unix:");
        text_add_escaped(text, endpoint->unix_path, "");
    } else {
        text_add_authority(text, &endpoint->host, endpoint->port);
    }
}

static void end_line(struct text *text, const char *origin)
{
    text_add(text, "  (");
    text_add_escaped(text, origin, "");
    text_add(text, ")\n");
}

static void add_request_rule(struct text *text, const struct request_rule *rule)
{
    if (rule->methods)
        text_printf(text, "%s ", rule->methods);
    add_pattern(text, &rule->pattern);
    text_add_escaped(text, rule->path, "");
    end_line(text, rule->origin);
}

static void add_verdict(struct text *text, const char *reason, bool has_rule)
{
    text_add(text, reason ? "deny " : "allow ");
    if (reason) {
        text_add_escaped(text, reason, "");
        text_add(text, has_rule ? ": " : "");
    }
}

/* Returns false if the request rules have nothing to add to the domain lists. */
static bool explain_request(struct text *text, const struct network_plan *plan,
                            const struct host *host, uint16_t port,
                            const struct request_summary *request)
{
    struct request_decision decision = request_decide(&plan->inspection, host, port, request);
    bool is_asked = decision.outcome == REQUEST_NOT_LISTED && plan->ask;
    if (!decision.reason && !decision.rule)
        return false;
    add_verdict(text, decision.reason, decision.rule);
    if (decision.rule)
        add_request_rule(text, decision.rule);
    else
        text_add(text, is_asked ? ", so it is asked about\n" : "\n");
    return true;
}

/* `request` is NULL for a question about a connection. */
static void explain_filtered(struct text *text, const struct network_plan *plan,
                             const struct host *host, uint16_t port,
                             const struct request_summary *request)
{
    struct rules rules;
    rules_open(&rules, plan);
    struct decision decision = rules_decide(&rules, host, port);
    if (decision.verdict == VERDICT_ALLOW && (host->is_address || host_is_localhost(host))) {
        SCOPED_FD routing = routing_open();
        struct address_guard guard = {&rules, routing_is_local, routing};
        decision.reason =
            guard_objection(&guard, host, host->is_address ? &host->address : &loopback_ipv4, port);
    }
    rules_close(&rules);
    if (!decision.reason && request && explain_request(text, plan, host, port, request))
        return;
    add_verdict(text, decision.reason, decision.rule);
    if (decision.rule) {
        add_pattern(text, &decision.rule->pattern);
        if (!decision.reason && !request && has_request_rules(&plan->inspection, host, port))
            text_add(text, ", but request rules apply; give a URL");
        end_line(text, decision.rule->origin);
    } else {
        text_add(text, decision.verdict == VERDICT_ASK ? ", so it is asked about\n" : "\n");
    }
}

/* Reads [METHOD] URL. Returns its authority and sets the scheme's port, or leaves that 0. */
static struct span parse_url(struct request_summary *summary, uint16_t *port, const char *target)
{
    struct http_request request = {.method = {"GET", 3}, .head.fields = {"", 0}};
    size_t word = strcspn(target, " ");
    if (target[word] && !memchr(target, '/', word)) {
        request.method = (struct span){target, word};
        target += word + strspn(target + word, " ");
    }
    if (strncasecmp(target, "https://", strlen("https://")) == 0)
        *port = HTTPS_PORT;
    else if (strncasecmp(target, "http://", strlen("http://")) == 0)
        *port = HTTP_PORT;
    else
        return (struct span){0};
    const char *authority = strchr(target, '/') + 2;
    const char *path = authority + strcspn(authority, "/?#");
    const char *user_end = memrchr(authority, '@', (size_t)(path - authority));
    authority = user_end ? user_end + 1 : authority;
    request.path = (struct span){path, strcspn(path, "#")};
    request_summarize(summary, &request);
    return (struct span){authority, (size_t)(path - authority)};
}

int netbridge_explain(struct text *text, const struct network_plan *plan, const char *target,
                      struct error *error)
{
    struct host host;
    struct request_summary request;
    uint16_t port, scheme_port = 0;
    struct span place = parse_url(&request, &scheme_port, target);
    const char *colon = strrchr(target, ':');
    if (!scheme_port)
        place = (struct span){target, strlen(target)};
    if (!scheme_port &&
        (!colon || !port_parse(&port, colon + 1, strlen(colon + 1)) || strchr(target, '/')))
        return fail(error,
                    "--explain-host %s: expected HOST:PORT, such as example.com:443, or a URL with "
                    "an optional method before it",
                    target);
    if (plan->mode != NETWORK_FILTERED)
        text_add(text, plan->mode == NETWORK_HOST ? "allow mode = host\n" : "deny mode = none\n");
    else if (!host_parse_with_port(&host, &port, place.bytes, place.length))
        text_printf(text, "deny %s\n", reason_malformed);
    else
        explain_filtered(text, plan, &host, port ? port : scheme_port,
                         scheme_port ? &request : NULL);
    return 0;
}

static void describe_rules(struct text *text, const char *verb, const domain_rules *rules)
{
    FOR_EACH (rule, rules) {
        text_printf(text, "  %s ", verb);
        add_pattern(text, &rule->pattern);
        end_line(text, rule->origin);
    }
}

static void describe_inspection(struct text *text, const struct inspection *rules)
{
    FOR_EACH (rule, &rules->denied) {
        text_add(text, "  deny request ");
        add_request_rule(text, rule);
    }
    FOR_EACH (rule, &rules->allowed) {
        text_add(text, "  allow request ");
        add_request_rule(text, rule);
    }
    FOR_EACH (rule, &rules->secrets) {
        text_printf(text, "  secret %s for ", rule->name);
        add_pattern(text, &rule->pattern);
        end_line(text, rule->origin);
    }
}

static void describe_parent(struct text *text, const char *what, const struct parent_proxy *parent)
{
    static const char *const schemes[] = {
        [PARENT_HTTP] = "", [PARENT_SOCKS5] = "socks5://", [PARENT_SOCKS5H] = "socks5h://"};
    if (!parent->is_set)
        return;
    text_printf(text, "  parent proxy for %s: ", what);
    text_add(text, schemes[parent->kind]);
    add_endpoint(text, &parent->endpoint);
    text_add(text, parent->credentials ? ", with a password" : "");
    end_line(text, parent->origin);
}

void netbridge_describe(struct text *text, const struct network_plan *plan)
{
    static const char *const modes[] = {
        [NETWORK_FILTERED] = "filtered", [NETWORK_NONE] = "none", [NETWORK_HOST] = "host"};
    text_printf(text, "network: %s\n", modes[plan->mode]);
    if (plan->mode != NETWORK_FILTERED)
        return;
    describe_rules(text, "deny", &plan->denied);
    describe_rules(text, "allow", &plan->allowed);
    text_printf(text, "  %s every other host\n", plan->ask ? "ask about" : "deny");
    describe_inspection(text, &plan->inspection);
    FOR_EACH (range, &plan->denied_addresses) {
        struct host first;
        host_from_address(&first, &range->first);
        text_printf(text, "  never dial %s", first.name);
        add_prefix(text, &range->first, range->prefix);
        text_add(text, "\n");
    }
    describe_parent(text, "plain HTTP", &plan->http_parent);
    describe_parent(text, "tunnels", &plan->tunnel_parent);
    FOR_EACH (rule, &plan->bridges) {
        text_printf(text, "  bridge port %u to ", rule->inside_port);
        add_endpoint(text, &rule->target);
        end_line(text, rule->origin);
    }
    FOR_EACH (rule, &plan->published) {
        text_printf(text, "  publish port %u as %u", rule->inside_port, rule->host_port);
        if (rule->host.is_address)
            text_printf(text, " on %s", rule->host.name);
        end_line(text, rule->origin);
    }
}
