/* The domain lists as a hash table: a decision costs the same with ten rules and ten thousand. */
#pragma once

#include "netbridge/netbridge.h"

struct rule_table {
    const struct domain_rule **slots;
    size_t count, size;
};

struct rules {
    const struct network_policy *policy;
    struct rule_table allowed, denied;
};

struct decision {
    enum verdict verdict;
    const struct domain_rule *rule; /* NULL if none matches */
    const char *reason;             /* unless it is allowed */
};

extern const char reason_malformed[];

/* The policy, and each rule that is added, must outlive the table. */
void rules_open(struct rules *rules, const struct network_policy *policy);
void rules_add(struct rules *rules, enum verdict verdict, const struct domain_rule *rule);
void rules_close(struct rules *rules);

/* With port 0, here and below, only rules that cover every port count. */
struct decision rules_decide(const struct rules *rules, const struct host *host, uint16_t port);
/* The narrowest rule that matches, or NULL. */
const struct domain_rule *rule_matching(const struct rule_table *table, const struct host *host,
                                        uint16_t port);
/* The rule that names exactly this host, or NULL. */
const struct domain_rule *rule_naming(const struct rule_table *table, const struct host *host,
                                      uint16_t port);
