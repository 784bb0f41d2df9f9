#include "netbridge/decide/parent.h"

#include <stdio.h>
#include <string.h>

#include "netbridge/decide/guard.h"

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

const struct parent_proxy *parent_for(const struct network_policy *policy, bool is_plain_http,
                                      const struct host *host, uint16_t port)
{
    const struct parent_proxy *parent =
        is_plain_http ? &policy->http_parent : &policy->tunnel_parent;
    /* To a parent, loopback would mean its own. */
    if (!parent->is_set || host_is_loopback(host) ||
        (policy->no_proxy && is_excepted(policy->no_proxy, host, port)))
        return NULL;
    return parent;
}
