/* Parses socat's addresses. What nsbox does not support is refused by name, never ignored. */
#include "netbridge/socat/socat.h"

#include <limits.h>
#include <netinet/tcp.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_PROXY_PORT = 8080 };

#define ON(kind) (1U << SOCAT_##kind)
#define ON_LISTENERS (ON(TCP4_LISTEN) | ON(TCP6_LISTEN) | ON(UNIX_LISTEN))
#define ON_TCP (ON(TCP4_LISTEN) | ON(TCP6_LISTEN) | ON(TCP) | ON(PROXY))

static const struct {
    const char *name;
    enum socat_kind kind;
    const char *form;
} types[] = {
    {"TCP-LISTEN", SOCAT_TCP4_LISTEN, ":PORT"},
    {"TCP4-LISTEN", SOCAT_TCP4_LISTEN, ":PORT"},
    {"TCP6-LISTEN", SOCAT_TCP6_LISTEN, ":PORT"},
    {"UNIX-LISTEN", SOCAT_UNIX_LISTEN, ":PATH"},
    {"TCP", SOCAT_TCP, ":HOST:PORT"},
    {"UNIX-CONNECT", SOCAT_UNIX_CONNECT, ":PATH"},
    {"PROXY", SOCAT_PROXY, ":PROXY:HOST:PORT"},
    {"-", SOCAT_STDIO, ""},
};

static const struct {
    const char *name;
    unsigned kinds;
    int limit; /* 1 for a switch, which needs no value */
} options[SOCAT_OPTION_COUNT] = {
    [SOCAT_FORK] = {"fork", ON_LISTENERS, 1},
    [SOCAT_REUSEADDR] = {"reuseaddr", ON_LISTENERS, 1},
    [SOCAT_BACKLOG] = {"backlog", ON_LISTENERS, INT_MAX},
    [SOCAT_IPV6ONLY] = {"ipv6only", ON(TCP6_LISTEN), 1},
    [SOCAT_KEEPALIVE] = {"keepalive", ON_TCP, 1},
    [SOCAT_KEEPIDLE] = {"keepidle", ON_TCP, INT16_MAX},
    [SOCAT_KEEPINTVL] = {"keepintvl", ON_TCP, INT16_MAX},
    [SOCAT_KEEPCNT] = {"keepcnt", ON_TCP, INT8_MAX},
    [SOCAT_PROXYPORT] = {"proxyport", ON(PROXY), UINT16_MAX},
    [SOCAT_PROXYAUTH] = {"proxyauth", ON(PROXY), 0},
};

/* The last colon comes before the port, since ssh's %h gives IPv6 without brackets. */
static bool parse_endpoint(struct endpoint *endpoint, const char *text)
{
    const char *colon = strrchr(text, ':');
    return colon && host_parse(&endpoint->host, text, (size_t)(colon - text)) &&
           port_parse(&endpoint->port, colon + 1, strlen(colon + 1));
}

static bool parse_proxy(struct socat_address *address, const char *text)
{
    const char *colon = strchr(text + (text[0] == '[' ? strcspn(text, "]") : 0), ':');
    address->endpoint.port = DEFAULT_PROXY_PORT;
    return colon && host_parse(&address->endpoint.host, text, (size_t)(colon - text)) &&
           parse_endpoint(&address->beyond, colon + 1);
}

static bool parse_parameters(struct socat_address *address, const char *text)
{
    if (address->kind == SOCAT_STDIO || !text)
        return address->kind == SOCAT_STDIO && !text;
    switch (address->kind) {
    case SOCAT_UNIX_LISTEN:
    case SOCAT_UNIX_CONNECT:
        address->endpoint.unix_path = text;
        return *text;
    case SOCAT_TCP:
        return parse_endpoint(&address->endpoint, text);
    case SOCAT_PROXY:
        return parse_proxy(address, text);
    default:
        return port_parse(&address->endpoint.port, text, strlen(text));
    }
}

static int parse_type(struct socat_address *address, char *text, struct error *error)
{
    const char *name = strsep(&text, ":");
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcasecmp(name, types[i].name) != 0)
            continue;
        address->kind = types[i].kind;
        if (!parse_parameters(address, text))
            return fail(error, "expected %s%s", types[i].name, types[i].form);
        return 0;
    }
    return fail(error, "the address type \"%s\" is not supported", name);
}

static int parse_option(struct socat_address *address, char *value, struct error *error)
{
    const char *name = strsep(&value, "=");
    size_t i = 0;
    while (i < SOCAT_OPTION_COUNT && strcasecmp(name, options[i].name) != 0)
        i++;
    if (i == SOCAT_OPTION_COUNT || !(options[i].kinds & 1U << address->kind))
        return fail(error, "the option \"%s\" is not supported on this address", name);
    if (i == SOCAT_PROXYAUTH) {
        address->credentials = value;
        return value ? 0 : fail(error, "expected proxyauth=USER:PASSWORD");
    }
    unsigned long long number = 1;
    if (value ? !parse_number(value, strlen(value), (unsigned)options[i].limit, &number)
              : options[i].limit > 1)
        return fail(error, "the option \"%s\" takes a number up to %d", name, options[i].limit);
    address->options[i] = (int)number;
    if (i == SOCAT_PROXYPORT)
        address->endpoint.port = (uint16_t)number;
    return 0;
}

int socat_parse_address(struct socat_address *address, char *text, struct error *error)
{
    *address = (struct socat_address){0};
    for (size_t i = 0; i < SOCAT_OPTION_COUNT; i++)
        address->options[i] = -1;
    if (strpbrk(text, "\"'\\") || strstr(text, "!!"))
        return fail(error, "quotes, backslashes and \"!!\" in an address are not supported");
    if (parse_type(address, strsep(&text, ","), error) < 0)
        return -1;
    while (text)
        if (parse_option(address, strsep(&text, ","), error) < 0)
            return -1;
    return 0;
}

int socat_set_options(int fd, const struct socat_address *address)
{
    static const struct {
        enum socat_option option;
        int level, name;
    } settings[] = {
        {SOCAT_REUSEADDR, SOL_SOCKET, SO_REUSEADDR},   {SOCAT_IPV6ONLY, IPPROTO_IPV6, IPV6_V6ONLY},
        {SOCAT_KEEPALIVE, SOL_SOCKET, SO_KEEPALIVE},   {SOCAT_KEEPIDLE, IPPROTO_TCP, TCP_KEEPIDLE},
        {SOCAT_KEEPINTVL, IPPROTO_TCP, TCP_KEEPINTVL}, {SOCAT_KEEPCNT, IPPROTO_TCP, TCP_KEEPCNT},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        int value = address->options[settings[i].option];
        if (value >= 0 && socket_set(fd, settings[i].level, settings[i].name, value) < 0)
            return -1;
    }
    return 0;
}
