#include "netbridge/decide/rules.h"

#include <string.h>

#include "base/base.h"

const char reason_malformed[] = "malformed host";

/* The slot that holds this pattern's rule, or the empty one where it belongs. */
static const struct domain_rule **slot_for(const struct rule_table *table,
                                           enum host_pattern_kind kind, const char *name,
                                           uint16_t port)
{
    for (uint64_t hash = hash_string((uint64_t)port << 2 | kind, name);; hash++) {
        const struct domain_rule **slot = &table->slots[hash & (table->size - 1)];
        if (!*slot || ((*slot)->pattern.kind == kind && (*slot)->pattern.port == port &&
                       strcmp((*slot)->pattern.host.name, name) == 0))
            return slot;
    }
}

static void insert(struct rule_table *table, const struct domain_rule *rule)
{
    const struct host_pattern *pattern = &rule->pattern;
    const struct domain_rule **slot =
        slot_for(table, pattern->kind, pattern->host.name, pattern->port);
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

void rules_add(struct rules *rules, enum verdict verdict, const struct domain_rule *rule)
{
    struct rule_table *table = verdict == VERDICT_ALLOW ? &rules->allowed : &rules->denied;
    if (table->count * 2 >= table->size)
        grow(table);
    insert(table, rule);
}

void rules_open(struct rules *rules, const struct network_policy *policy)
{
    *rules = (struct rules){.policy = policy};
    FOR_EACH (rule, &policy->allowed)
        rules_add(rules, VERDICT_ALLOW, rule);
    FOR_EACH (rule, &policy->denied)
        rules_add(rules, VERDICT_DENY, rule);
}

void rules_close(struct rules *rules)
{
    free(rules->allowed.slots);
    free(rules->denied.slots);
}

static const struct domain_rule *find(const struct rule_table *table, enum host_pattern_kind kind,
                                      const char *name, uint16_t port)
{
    if (!table->count)
        return NULL;
    const struct domain_rule *rule = *slot_for(table, kind, name, port);
    return rule ? rule : *slot_for(table, kind, name, 0);
}

const struct domain_rule *rule_naming(const struct rule_table *table, const struct host *host,
                                      uint16_t port)
{
    return find(table, PATTERN_EXACT, host->name, port);
}

const struct domain_rule *rule_matching(const struct rule_table *table, const struct host *host,
                                        uint16_t port)
{
    const struct domain_rule *rule = rule_naming(table, host, port);
    const char *dot = host->is_address ? NULL : strchr(host->name, '.');
    for (; dot && !rule; dot = strchr(dot + 1, '.'))
        rule = find(table, PATTERN_SUBDOMAINS, dot + 1, port);
    return rule ? rule : find(table, PATTERN_ANY, "", port);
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
    return (struct decision){rules->policy->ask ? VERDICT_ASK : VERDICT_DENY, NULL,
                             "host is not on the allow list"};
}
