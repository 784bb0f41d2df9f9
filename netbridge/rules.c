/*
 * Every decision about where the command may connect. Nothing here does I/O.
 *
 * A connection passes two checks. The domain lists decide on the host as the client named it, so a
 * denied name is never looked up. The address check then covers each address of an allowed host,
 * because whoever controls a name can point it at loopback or at a cloud metadata service. The
 * bridge dials exactly the addresses that were checked, which defeats DNS rebinding.
 */
#include "netbridge/internal.h"

#include <stdio.h>
#include <string.h>

/* ---- The domain lists ---- */

const char reason_malformed[] = "malformed host";
static const uint16_t usual_ports[USUAL_PORT_COUNT] = {80, 443, 22};

/* A pattern as the table compares it. The prefix is 0 unless it is a range. */
struct rule_key {
    enum host_pattern_kind kind;
    const char *name;
    unsigned prefix;
    uint16_t port;
};

static bool has_key(const struct host_pattern *pattern, struct rule_key key)
{
    return pattern->kind == key.kind && pattern->prefix == key.prefix &&
           pattern->port == key.port && strcmp(pattern->host.name, key.name) == 0;
}

/* Returns the slot that holds this key's rule, or the empty one where it belongs. */
static const struct domain_rule **slot_for(const struct rule_table *table, struct rule_key key)
{
    uint64_t seed = (uint64_t)key.prefix << 18 | (uint64_t)key.port << 2 | key.kind;
    for (uint64_t hash = hash_string(seed, key.name);; hash++) {
        const struct domain_rule **slot = &table->slots[hash & (table->size - 1)];
        if (!*slot || has_key(&(*slot)->pattern, key))
            return slot;
    }
}

static void insert(struct rule_table *table, const struct domain_rule *rule)
{
    const struct host_pattern *pattern = &rule->pattern;
    const struct domain_rule **slot =
        slot_for(table, (struct rule_key){pattern->kind, pattern->host.name, pattern->prefix,
                                          pattern->port});
    if (pattern->kind == PATTERN_RANGE)
        table->has_prefix[pattern->prefix] = true;
    table->count += !*slot;
    if (!*slot || (!(*slot)->reason && rule->reason))
        *slot = rule;
}

static void grow(struct rule_table *table)
{
    struct rule_table old = *table;
    *table = (struct rule_table){.size = old.size ? old.size * 4 : 16};
    table->slots = allocate(table->size * sizeof *table->slots);
    for (size_t i = 0; i < old.size; i++)
        if (old.slots[i])
            insert(table, old.slots[i]);
    free(old.slots);
}

void ports_add(port_set ports, uint16_t port)
{
    ports[port / 8] |= (uint8_t)(1 << port % 8);
}

bool ports_have(const port_set ports, uint16_t port)
{
    return ports[port / 8] & 1 << port % 8;
}

static void add_port(struct rules *rules, uint16_t port)
{
    if (port && !ports_have(rules->listed_ports, port)) {
        ports_add(rules->listed_ports, port);
        ARRAY_PUSH(&rules->ports, port);
    }
}

void rules_add(struct rules *rules, enum network_verdict verdict, const struct domain_rule *rule)
{
    struct rule_table *table = verdict == VERDICT_ALLOW ? &rules->allowed : &rules->denied;
    if (table->count * 2 >= table->size)
        grow(table);
    insert(table, rule);
    add_port(rules, rule->pattern.port);
}

void rules_open(struct rules *rules, const struct network_plan *plan)
{
    *rules = (struct rules){.plan = plan};
    for (size_t i = 0; i < USUAL_PORT_COUNT; i++)
        add_port(rules, usual_ports[i]);
    FOR_EACH (rule, &plan->allowed)
        rules_add(rules, VERDICT_ALLOW, rule);
    FOR_EACH (rule, &plan->denied)
        rules_add(rules, VERDICT_DENY, rule);
    FOR_EACH (rule, &plan->inspection.allowed)
        ARRAY_PUSH(&rules->requests.allowed, *rule);
    FOR_EACH (rule, &plan->inspection.denied)
        ARRAY_PUSH(&rules->requests.denied, *rule);
}

void rules_close(struct rules *rules)
{
    ARRAY_FREE(&rules->ports);
    ARRAY_FREE(&rules->requests.allowed);
    ARRAY_FREE(&rules->requests.denied);
    free(rules->allowed.slots);
    free(rules->denied.slots);
}

static const struct domain_rule *find(const struct rule_table *table, struct rule_key key)
{
    if (!table->count)
        return NULL;
    const struct domain_rule *rule = *slot_for(table, key);
    key.port = 0;
    return rule ? rule : *slot_for(table, key);
}

const struct domain_rule *rule_naming(const struct rule_table *table, const struct host *host,
                                      uint16_t port)
{
    return find(table, (struct rule_key){PATTERN_EXACT, host->name, 0, port});
}

/* Returns the narrowest rule for an address or a range around it. ::/0 covers no IPv4 address. */
static const struct domain_rule *rule_covering(const struct rule_table *table,
                                               const struct host *host, uint16_t port)
{
    const struct domain_rule *rule = rule_naming(table, host, port);
    unsigned shortest = address_is_ipv4(&host->address) ? 96 : 0;
    for (unsigned prefix = 128; !rule && prefix > shortest;) {
        prefix--;
        if (!table->has_prefix[prefix])
            continue;
        struct address masked = address_masked(&host->address, prefix);
        struct host first;
        host_from_address(&first, &masked);
        rule = find(table, (struct rule_key){PATTERN_RANGE, first.name, prefix, port});
    }
    return rule;
}

const struct domain_rule *rule_matching(const struct rule_table *table, const struct host *host,
                                        uint16_t port)
{
    const struct domain_rule *rule =
        host->is_address ? rule_covering(table, host, port) : rule_naming(table, host, port);
    const char *dot = host->is_address ? NULL : strchr(host->name, '.');
    for (; dot && !rule; dot = strchr(dot + 1, '.'))
        rule = find(table, (struct rule_key){PATTERN_SUBDOMAINS, dot + 1, 0, port});
    return rule ? rule : find(table, (struct rule_key){PATTERN_ANY, "", 0, port});
}

struct decision rules_decide(const struct rules *rules, const struct host *host, uint16_t port)
{
    const struct domain_rule *rule = rule_matching(&rules->denied, host, port);
    if (rule)
        return (struct decision){VERDICT_DENY, rule,
                                 rule->reason ? rule->reason : "host is on the deny list"};
    rule = rule_matching(&rules->allowed, host, port);
    if (rule)
        return (struct decision){VERDICT_ALLOW, rule, NULL};
    return (struct decision){rules->plan->ask ? VERDICT_ASK : VERDICT_DENY, NULL,
                             "host is not on the allow list"};
}

struct decision rules_decide_name(const struct rules *rules, const struct host *name)
{
    struct decision whole = rules_decide(rules, name, 0);
    if (whole.verdict != VERDICT_DENY || whole.rule)
        return whole;
    FOR_EACH (port, &rules->ports) {
        struct decision decision = rules_decide(rules, name, *port);
        if (decision.verdict == VERDICT_ALLOW)
            return decision;
    }
    return whole;
}

bool netbridge_allows_host(const struct network_plan *plan, const char *name, uint16_t port)
{
    struct host host;
    struct rules rules;
    if (plan->mode != NETWORK_FILTERED)
        return plan->mode == NETWORK_HOST;
    if (!host_parse(&host, name, strlen(name)))
        return false;
    rules_open(&rules, plan);
    bool is_allowed = rules_decide(&rules, &host, port).verdict == VERDICT_ALLOW;
    if (!port)
        FOR_EACH (named, &rules.ports)
            is_allowed |= rules_decide(&rules, &host, *named).verdict == VERDICT_ALLOW;
    rules_close(&rules);
    return is_allowed;
}

/* ---- The address check ---- */

/* clang-format off */
#define IPV4(bits, ...) {{{[10] = 0xff, 0xff, __VA_ARGS__}}, 96 + (bits)}
#define IPV6(bits, ...) {{{__VA_ARGS__}}, bits}
/* clang-format on */

static const struct {
    struct address_range range;
    enum address_class class;
} special[] = {
    {IPV4(8, 127), ADDRESS_LOOPBACK},
    {IPV6(128, [15] = 1), ADDRESS_LOOPBACK},
    {IPV4(8, 0), ADDRESS_UNSPECIFIED},
    {IPV6(128, 0), ADDRESS_UNSPECIFIED},
    {IPV4(16, 169, 254), ADDRESS_LINK_LOCAL},
    {IPV6(10, 0xfe, 0x80), ADDRESS_LINK_LOCAL},
    {IPV4(4, 224), ADDRESS_MULTICAST},
    {IPV6(8, 0xff), ADDRESS_MULTICAST},
    {IPV4(32, 255, 255, 255, 255), ADDRESS_BROADCAST},
    {IPV4(32, 100, 100, 100, 200), ADDRESS_METADATA},
    {IPV4(32, 168, 63, 129, 16), ADDRESS_METADATA},
    {IPV4(32, 192, 0, 0, 192), ADDRESS_METADATA},
    {IPV6(32, 0xfd, 0x00, 0x0e, 0xc2), ADDRESS_METADATA},
    {IPV6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), ADDRESS_METADATA},
    {IPV6(128, 0xfd, 0x00, 0x00, 0xc1, [12] = 0xa9, 0xfe, 0xa9, 0xfe), ADDRESS_METADATA},
    {IPV6(128, 0xfd, 0x00, 0x00, 0x42, [15] = 0x42), ADDRESS_METADATA},
};

/* IPv6 ranges that carry an IPv4 address. A mapped one needs no entry: it is that address. */
static const struct {
    struct address_range range;
    size_t offset;
} wrappers[] = {
    {IPV6(96, 0x00, 0x64, 0xff, 0x9b), 12},             /* NAT64 */
    {IPV6(48, 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01), 12}, /* NAT64, for local use */
    {IPV6(16, 0x20, 0x02), 2},                          /* 6to4 */
    {IPV6(96, 0), 12},                                  /* IPv4-compatible */
    {IPV6(96, [8] = 0xff, 0xff), 12},                   /* IPv4-translated */
};

static const char *const objections[] = {
    [ADDRESS_LOOPBACK] = "resolved to a loopback address",
    [ADDRESS_UNSPECIFIED] = "resolved to an unspecified address",
    [ADDRESS_LINK_LOCAL] = "resolved to a link-local address",
    [ADDRESS_MULTICAST] = "resolved to a multicast address",
    [ADDRESS_BROADCAST] = "resolved to a broadcast address",
    [ADDRESS_METADATA] = "resolved to a cloud metadata address",
    [ADDRESS_OWN] = "resolved to one of this host's own addresses",
    [ADDRESS_DENIED] = "resolved to a denied address",
};

enum address_class address_classify(const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (address_in_range(address, &special[i].range))
            return special[i].class;
    return ADDRESS_ORDINARY;
}

bool host_is_loopback(const struct host *host)
{
    return host->is_address ? address_classify(&host->address) == ADDRESS_LOOPBACK
                            : host_is_localhost(host);
}

static bool unwrap(struct address *inner, const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        if (address_in_range(address, &wrappers[i].range)) {
            *inner = address_from_ipv4(address->bytes + wrappers[i].offset);
            return true;
        }
    }
    return false;
}

bool address_is_denied(const struct rules *rules, const struct address *address, uint16_t port)
{
    struct host literal;
    host_from_address(&literal, address);
    return rule_covering(&rules->denied, &literal, port);
}

static enum address_class classify_here(const struct address_guard *guard,
                                        const struct address *address, uint16_t port)
{
    enum address_class class = address_classify(address);
    if (class != ADDRESS_ORDINARY)
        return class;
    if (address_is_denied(guard->rules, address, port))
        return ADDRESS_DENIED;
    FOR_EACH (range, &guard->rules->plan->denied_addresses)
        if (address_in_range(address, range))
            return ADDRESS_DENIED;
    return guard->is_own(guard->routing, address) ? ADDRESS_OWN : ADDRESS_ORDINARY;
}

/*
 * An address is exempt if an allow rule names it exactly, or names localhost with a port. One that
 * has request rules is not exempt under a name that has none.
 */
static bool is_exempt(const struct rules *rules, const struct host *host,
                      const struct address *address, uint16_t port)
{
    struct host literal;
    host_from_address(&literal, address);
    const struct domain_rule *rule =
        host_is_localhost(host) ? rule_naming(&rules->allowed, host, port) : NULL;
    bool is_named = rule_naming(&rules->allowed, &literal, port) &&
                    (!has_request_rules(&rules->requests, &literal, port) ||
                     has_request_rules(&rules->requests, host, port));
    return ((rule && rule->pattern.port) || is_named) && !address_is_denied(rules, address, port);
}

const char *guard_objection(const struct address_guard *guard, const struct host *host,
                            const struct address *address, uint16_t port)
{
    struct address inner;
    if (is_exempt(guard->rules, host, address, port))
        return NULL;
    enum address_class class = classify_here(guard, address, port);
    if (class == ADDRESS_ORDINARY && unwrap(&inner, address))
        class = classify_here(guard, &inner, port);
    return objections[class];
}

/* A rule that names an address exempts it from the guard, so only harmless ones are proposed. */
bool is_worth_allowing(const struct address_guard *guard, const struct host *host, uint16_t port)
{
    return !host->is_address || host_is_loopback(host) ||
           !guard_objection(guard, host, &host->address, port);
}

/* ---- Which connections go through a parent proxy ---- */

/* An entry is *, an address, a range, or a name with all that is beneath it. */
static bool entry_matches(const char *entry, const struct host *host, uint16_t port)
{
    struct address_range range;
    struct error ignored;
    struct host listed;
    uint16_t listed_port;
    if (strcmp(entry, "*") == 0)
        return true;
    if (host->is_address && address_range_parse(&range, entry, &ignored) == 0)
        return address_in_range(&host->address, &range);
    entry += strspn(entry, "*.");
    if (!host_parse_with_port(&listed, &listed_port, entry, strlen(entry)) ||
        (listed_port && listed_port != port))
        return false;
    const char *tail = host->name;
    while (strcmp(tail, listed.name) != 0) {
        tail = strchr(tail, '.');
        if (!tail++ || host->is_address)
            return false;
    }
    return true;
}

static bool is_excepted(const char *list, const struct host *host, uint16_t port)
{
    static const char separators[] = ", \t";
    while (*(list += strspn(list, separators))) {
        char entry[sizeof host->name + sizeof "*.[]:65535"];
        int length = (int)strcspn(list, separators);
        if (snprintf(entry, sizeof entry, "%.*s", length, list) < (int)sizeof entry &&
            entry_matches(entry, host, port))
            return true;
        list += length;
    }
    return false;
}

const struct parent_proxy *parent_for(const struct network_plan *plan, bool is_plain_http,
                                      const struct host *host, uint16_t port)
{
    const struct parent_proxy *parent = is_plain_http ? &plan->http_parent : &plan->tunnel_parent;
    /* To a parent, loopback would mean its own. */
    if (!parent->is_set || host_is_loopback(host) ||
        (plan->no_proxy && is_excepted(plan->no_proxy, host, port)))
        return NULL;
    return parent;
}
