/* Hosts, patterns and ranges: what is accepted is canonical, and libc reads it the same way. */
#include <arpa/inet.h>
#include <assert.h>
#include <string.h>

#include "base/base.h"
#include "conf/conf.h"
#include "fuzz/harness.h"

static void check_host(const struct host *host)
{
    size_t length = strlen(host->name);
    struct in_addr number;
    struct host again;
    assert(length && host->name[length - 1] != '.');
    assert(strspn(host->name, "abcdefghijklmnopqrstuvwxyz0123456789-_.:") == length);
    assert(host_parse(&again, host->name, length));
    assert(strcmp(again.name, host->name) == 0 && again.is_address == host->is_address);
    assert(memcmp(&again.address, &host->address, sizeof again.address) == 0);
    if (!host->is_address)
        assert(!inet_aton(host->name, &number) && !strchr(host->name, ':'));
}

static void check_pattern(const char *string)
{
    struct host_pattern pattern;
    struct error error;
    struct host host;
    uint16_t port;
    if (host_pattern_parse(&pattern, string, &error) < 0)
        return;
    if (strchr(string, '/')) {
        struct address first = address_masked(&pattern.host.address, pattern.prefix);
        assert(pattern.host.is_address && pattern.prefix < 128);
        assert(pattern.kind == PATTERN_EXACT ||
               memcmp(&first, &pattern.host.address, sizeof first) == 0);
        return;
    }
    assert((pattern.kind == PATTERN_EXACT) == (string[0] != '*'));
    if (pattern.kind == PATTERN_ANY) {
        assert(string[1] == (pattern.port ? ':' : '\0'));
        return;
    }
    if (pattern.kind == PATTERN_SUBDOMAINS)
        string += strlen("*.");
    assert(host_parse_with_port(&host, &port, string, strlen(string)));
    assert(strcmp(host.name, pattern.host.name) == 0 && port == pattern.port);
}

static void check_range(const char *string)
{
    struct address_range range;
    struct error error;
    struct host host;
    if (address_range_parse(&range, string, &error) < 0)
        return;
    assert(range.prefix <= 128 && host_parse(&host, string, strcspn(string, "/")));
    for (unsigned bit = 0; bit < 128; bit++) {
        struct address other = host.address;
        other.bytes[bit / 8] ^= (uint8_t)(0x80 >> bit % 8);
        assert(address_in_range(&other, &range) == (bit >= range.prefix));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct host host;
    uint16_t port;
    if (host_parse(&host, (const char *)data, size)) {
        assert(!memchr(data, '\0', size));
        check_host(&host);
    }
    if (host_parse_with_port(&host, &port, (const char *)data, size))
        check_host(&host);
    const char *string = arena_copy_part(&arena, (const char *)data, size);
    check_pattern(string);
    check_range(string);
    arena_free(&arena);
    return 0;
}
