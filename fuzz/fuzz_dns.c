/* DNS: the name that is judged is the one in the packet, and the answer repeats the question. */
#include <assert.h>
#include <string.h>

#include "fuzz/harness.h"
#include "netbridge/wire/wire.h"

enum { HEADER = 12 };

static void check_name(const struct dns_query *query, const uint8_t *packet)
{
    const char *name = query->name;
    const uint8_t *label = packet + HEADER;
    assert(strlen(name) <= 253);
    for (; *label; label += 1 + *label) {
        assert(strcspn(name, ".") == *label);
        for (size_t i = 0; i < *label; i++)
            assert((uint8_t)name[i] == label[1 + i] || name[i] == '?');
        name += *label + (name[*label] == '.');
    }
    assert(!*name && label + 5 == packet + query->length);
}

static void check_answer(const struct dns_query *query, const uint8_t *data,
                         const struct address *address, size_t address_size)
{
    uint8_t packet[DNS_PACKET_SIZE];
    memcpy(packet, data, query->length);
    size_t length = dns_write_answer(packet, query, DNS_FOUND, address);
    assert(length == query->length + (address_size ? 12 + address_size : 0));
    assert(!dns_is_query(packet, length) && memcmp(packet, data, 2) == 0);
    assert(memcmp(packet + HEADER, data + HEADER, query->length - HEADER) == 0);
    assert(wire_read_16(packet + 6) == (address_size > 0));
    assert(!address_size || packet[length - 1] == address->bytes[15]);
}

/* Even the longest name fits, and reads back as itself. */
static void check_name_answer(const struct dns_query *query, const uint8_t *data)
{
    uint8_t packet[DNS_PACKET_SIZE];
    struct host name = {0};
    for (size_t i = 0; i < sizeof name.name - 1; i++)
        name.name[i] = i % 64 == 63 ? '.' : 'a';
    memcpy(packet, data, query->length);
    size_t length = dns_write_name_answer(packet, query, &name);
    size_t start = query->length + 12;
    assert(length == start + wire_read_16(packet + start - 2) && length <= sizeof packet);
    struct dns_query written = {.length = HEADER + length - start + 4};
    memcpy(written.name, name.name, sizeof name.name);
    check_name(&written, packet + start - HEADER);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct address ipv4 = {{[10] = 0xff, 0xff, 198, 18, 0, 7}};
    static const struct address ipv6 = {{[15] = 1}};
    struct dns_query query;
    struct dns_query cut;
    struct address reversed;
    ssize_t framed = dns_stream_length((const char *)data, size, 0);
    assert(framed == WIRE_INCOMPLETE ||
           (framed <= (ssize_t)size && framed == 2 + wire_read_16(data)));
    if (!dns_is_query(data, size))
        return 0;
    if (dns_parse_query(&query, data, size)) {
        check_name(&query, data);
        if (dns_reversed_address(&reversed, &query))
            check_name_answer(&query, data);
        for (size_t split = HEADER; split <= query.length; split++)
            assert(dns_parse_query(&cut, data, split) == (split == query.length));
    }
    check_answer(&query, data, NULL, 0);
    check_answer(&query, data, &ipv4, query.type == DNS_TYPE_A ? 4 : 0);
    check_answer(&query, data, &ipv6, query.type == DNS_TYPE_AAAA ? 16 : 0);
    return 0;
}
