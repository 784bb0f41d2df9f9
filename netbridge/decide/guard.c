#include "netbridge/decide/guard.h"

#include <string.h>

/* clang-format off */
#define IPV4(bits, ...) {{{[10] = 0xff, 0xff, __VA_ARGS__}}, 96 + (bits)}
#define IPV6(bits, ...) {{{__VA_ARGS__}}, bits}
/* clang-format on */

const struct address loopback_ipv4 = {{[10] = 0xff, 0xff, 127, 0, 0, 1}};
const struct address loopback_ipv6 = {{[15] = 1}};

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

bool host_is_localhost(const struct host *host)
{
    const char *dot = strrchr(host->name, '.');
    return strcmp(dot ? dot + 1 : host->name, "localhost") == 0;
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

static bool is_listed(const struct rule_table *table, const struct address *address, uint16_t port)
{
    struct host literal;
    host_from_address(&literal, address);
    return rule_naming(table, &literal, port);
}

static enum address_class classify_here(const struct guard *guard, const struct address *address,
                                        uint16_t port)
{
    enum address_class class = address_classify(address);
    if (class != ADDRESS_ORDINARY)
        return class;
    if (is_listed(&guard->rules->denied, address, port))
        return ADDRESS_DENIED;
    FOR_EACH (range, &guard->rules->policy->denied_addresses)
        if (address_in_range(address, range))
            return ADDRESS_DENIED;
    return guard->is_own(guard->routing, address) ? ADDRESS_OWN : ADDRESS_ORDINARY;
}

/* The allow list names an address in so many words, or as localhost with a port. */
static bool is_exempt(const struct rules *rules, const struct host *host,
                      const struct address *address, uint16_t port)
{
    const struct domain_rule *rule =
        host_is_localhost(host) ? rule_naming(&rules->allowed, host, port) : NULL;
    return ((rule && rule->pattern.port) || is_listed(&rules->allowed, address, port)) &&
           !is_listed(&rules->denied, address, port);
}

const char *guard_objection(const struct guard *guard, const struct host *host,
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
