/* Parses hosts, addresses and ranges into one canonical form, so that a rule has one meaning. */
#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#include "conf/conf.h"

enum { MAX_LABEL = 63, IPV4_OFFSET = 12, IPV4_PREFIX = IPV4_OFFSET * 8 };

static const struct address_range ipv4_range = {{{[10] = 0xff, [11] = 0xff}}, IPV4_PREFIX};

bool address_is_ipv4(const struct address *address)
{
    return address_in_range(address, &ipv4_range);
}

struct address address_from_ipv4(const void *bytes)
{
    struct address address = ipv4_range.first;
    memcpy(address.bytes + IPV4_OFFSET, bytes, sizeof address.bytes - IPV4_OFFSET);
    return address;
}

bool address_in_range(const struct address *address, const struct address_range *range)
{
    unsigned whole = range->prefix / 8;
    unsigned rest = range->prefix % 8;
    if (memcmp(address->bytes, range->first.bytes, whole) != 0)
        return false;
    return !rest || (address->bytes[whole] ^ range->first.bytes[whole]) >> (8 - rest) == 0;
}

struct address address_masked(const struct address *address, unsigned prefix)
{
    struct address masked = *address;
    for (unsigned bit = prefix; bit < 128; bit++)
        masked.bytes[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
    return masked;
}

void host_from_address(struct host *host, const struct address *address)
{
    *host = (struct host){.is_address = true, .address = *address};
    if (address_is_ipv4(&host->address))
        inet_ntop(AF_INET, host->address.bytes + IPV4_OFFSET, host->name, sizeof host->name);
    else
        inet_ntop(AF_INET6, host->address.bytes, host->name, sizeof host->name);
}

void text_add_authority(struct text *text, const struct host *host, uint16_t port)
{
    text_printf(text, strchr(host->name, ':') ? "[%s]" : "%s", host->name);
    if (port)
        text_printf(text, ":%u", port);
}

/* Fails on what does not fit, and on a NUL, which would hide the rest from libc. */
static bool copy_lower_case(char *copy, size_t size, const char *bytes, size_t length)
{
    if (length == 0 || length >= size || memchr(bytes, '\0', length))
        return false;
    for (size_t i = 0; i < length; i++)
        copy[i] = (char)tolower((unsigned char)bytes[i]);
    copy[length] = '\0';
    return true;
}

static bool parse_ipv6(struct host *host, const char *bytes, size_t length)
{
    char copy[INET6_ADDRSTRLEN];
    struct address address;
    if (!copy_lower_case(copy, sizeof copy, bytes, length) ||
        inet_pton(AF_INET6, copy, address.bytes) != 1)
        return false;
    host_from_address(host, &address);
    return true;
}

static bool parse_ipv4(struct host *host)
{
    struct in_addr number;
    if (!inet_aton(host->name, &number))
        return false;
    struct address address = address_from_ipv4(&number);
    host_from_address(host, &address);
    return true;
}

static bool is_numeric(const char *label)
{
    if (starts_with(label, "0x"))
        return !label[2 + strspn(label + 2, "0123456789abcdef")];
    return !label[strspn(label, "0123456789")];
}

/* As in a URL, a name that ends in a number is an IPv4 address or nothing. */
static bool parse_name(struct host *host, const char *bytes, size_t length)
{
    if (!copy_lower_case(host->name, sizeof host->name, bytes, length))
        return false;
    for (const char *label = host->name;; label += length + 1) {
        length = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (length == 0 || length > MAX_LABEL)
            return false;
        if (label[length] != '.')
            return !label[length] && (!is_numeric(label) || parse_ipv4(host));
    }
}

bool host_parse(struct host *host, const char *bytes, size_t length)
{
    *host = (struct host){0};
    if (length == 0)
        return false;
    if (bytes[0] == '[')
        return bytes[length - 1] == ']' && parse_ipv6(host, bytes + 1, length - 2);
    if (memchr(bytes, ':', length))
        return parse_ipv6(host, bytes, length);
    return parse_name(host, bytes, length - (bytes[length - 1] == '.'));
}

bool port_parse(uint16_t *port, const char *bytes, size_t length)
{
    unsigned long long number;
    if (!parse_number(bytes, length, UINT16_MAX, &number) || number == 0)
        return false;
    *port = (uint16_t)number;
    return true;
}

/* Returns the length of the host in HOST:PORT. */
static size_t host_length(const char *bytes, size_t length)
{
    const char *from = length && bytes[0] == '[' ? memchr(bytes, ']', length) : bytes;
    const char *colon = from ? memchr(from, ':', length - (size_t)(from - bytes)) : NULL;
    return colon ? (size_t)(colon - bytes) : length;
}

static bool parse_port_after(uint16_t *port, const char *bytes, size_t length, size_t host_end)
{
    *port = 0;
    return host_end == length || port_parse(port, bytes + host_end + 1, length - host_end - 1);
}

bool host_parse_with_port(struct host *host, uint16_t *port, const char *bytes, size_t length)
{
    size_t host_end = length ? host_length(bytes, length) : 0;
    return parse_port_after(port, bytes, length, host_end) && host_parse(host, bytes, host_end);
}

/* A rule must mean what it seems to: 10.1.2 is 10.1.0.2, and 010.0.0.1 is 8.0.0.1. */
static int require_plain_ipv4(const struct host *host, const char *written, struct error *error)
{
    bool is_plain =
        starts_with(written, host->name) && !isalnum((unsigned char)written[strlen(host->name)]);
    if (!host->is_address || is_plain || written[0] == '[')
        return 0;
    if (!strchr(written, '.'))
        return fail(error,
                    "a bare number is not a host (it would be the address %s); write a name, all "
                    "four numbers of an address, or HOST:PORT",
                    host->name);
    return fail(error, "this would be the address %s; write all four numbers, in plain decimal",
                host->name);
}

static const char *pattern_mistake(const char *string)
{
    struct host host;
    if (strstr(string, "://"))
        return "a URL is not a domain; write the host alone, such as example.com";
    if (strchr(string, '/'))
        return "a rule covers a whole host, and takes no path";
    if (strpbrk(string, " \t"))
        return "a host holds no space; put a comma between two hosts";
    if (strchr(string, ':') && string[0] != '[' && host_parse(&host, string, strlen(string)))
        return "put an IPv6 address in brackets";
    if (string[0] == '.' ||
        strchr(string + (starts_with(string, "*.") || starts_with(string, "*:")), '*'))
        return "the wildcards are *.name, for subdomains, and * alone";
    for (; *string; string++)
        if ((unsigned char)*string > 0x7f)
            return "not ASCII; write an international name in its xn-- form";
    return "expected name, *.name, *, IPv4 or [IPv6], with an optional :port from 1 to 65535";
}

static bool starts_with_address(const char *string, size_t length)
{
    struct host host;
    return host_parse(&host, string, length) && host.is_address;
}

/* Reads ADDRESS/BITS[:PORT]. A range of one address is the same as that address. */
static int parse_range_pattern(struct host_pattern *pattern, const char *string,
                               struct error *error)
{
    char copy[INET6_ADDRSTRLEN + sizeof "[]/128"];
    struct address_range range = {0};
    size_t range_end = (size_t)(strchrnul(strchr(string, '/'), ':') - string);
    if (!copy_lower_case(copy, sizeof copy, string, range_end) ||
        !parse_port_after(&pattern->port, string, strlen(string), range_end))
        return fail(error,
                    "expected a range such as 10.0.0.0/8, with an optional :port from 1 to 65535");
    if (address_range_parse(&range, copy, error) < 0)
        return -1;
    host_from_address(&pattern->host, &range.first);
    if (range.prefix < 128) {
        pattern->kind = PATTERN_RANGE;
        pattern->prefix = range.prefix;
    }
    return 0;
}

int host_pattern_parse(struct host_pattern *pattern, const char *string, struct error *error)
{
    size_t length = strlen(string);
    size_t host_end = host_length(string, length);
    *pattern = (struct host_pattern){.kind = PATTERN_EXACT};
    if (strchr(string, '/') && starts_with_address(string, strcspn(string, "/")))
        return parse_range_pattern(pattern, string, error);
    bool valid = parse_port_after(&pattern->port, string, length, host_end);
    if (host_end == 1 && string[0] == '*') {
        pattern->kind = PATTERN_ANY;
    } else if (starts_with(string, "*.")) {
        pattern->kind = PATTERN_SUBDOMAINS;
        valid &= host_parse(&pattern->host, string + 2, host_end - 2) && !pattern->host.is_address;
    } else {
        valid &= host_parse(&pattern->host, string, host_end);
    }
    if (!valid)
        return fail(error, "%s", pattern_mistake(string));
    return require_plain_ipv4(&pattern->host, string, error);
}

int address_range_parse(struct address_range *range, const char *string, struct error *error)
{
    struct host host;
    size_t length = strcspn(string, "/");
    bool is_ipv6 = memchr(string, ':', length);
    unsigned long long most = is_ipv6 ? 128 : 32;
    unsigned long long bits = most;
    if (!host_parse(&host, string, length) || !host.is_address)
        return fail(error, "expected an address, or a range such as 10.0.0.0/8 or fc00::/7");
    if (string[length] &&
        !parse_number(string + length + 1, strlen(string + length + 1), most, &bits))
        return fail(error, "the prefix length must be 0 to %llu", most);
    *range = (struct address_range){host.address, (unsigned)(128 - most + bits)};
    range->first = address_masked(&range->first, range->prefix);
    return is_ipv6 ? 0 : require_plain_ipv4(&host, string, error);
}
