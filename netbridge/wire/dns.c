/* Reads a DNS query, and turns it into its answer in place (RFC 1035). */
#include "netbridge/wire/wire.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { HEADER_SIZE = 12, MAX_LABEL = 63, MAX_NAME = 255, CLASS_INTERNET = 1, SECONDS_TO_LIVE = 5 };
enum { FLAG_ANSWER = 0x80, OPCODE_MASK = 0x78, FLAG_AUTHORITATIVE = 0x04, FLAG_RECURSE = 0x01 };
enum { FLAG_CAN_RECURSE = 0x80, POINTER = 0xc0 };

bool dns_is_query(const uint8_t *packet, size_t length)
{
    return length >= HEADER_SIZE && !(packet[2] & FLAG_ANSWER);
}

/* Returns the offset after the name, or 0. A first name has nothing to point back to. */
static size_t parse_name(char *name, const uint8_t *packet, size_t length)
{
    size_t at = HEADER_SIZE;
    while (at < length && packet[at]) {
        size_t end = at + 1 + packet[at];
        if (packet[at] > MAX_LABEL || end > length || end - HEADER_SIZE >= MAX_NAME)
            return 0;
        if (at++ > HEADER_SIZE)
            *name++ = '.';
        for (; at < end; at++)
            *name++ = (char)(packet[at] && packet[at] != '.' ? packet[at] : '?');
    }
    return at + 1;
}

bool dns_parse_query(struct dns_query *query, const uint8_t *packet, size_t length)
{
    *query = (struct dns_query){.length = HEADER_SIZE};
    if (packet[2] & OPCODE_MASK || wire_read_16(packet + 4) != 1)
        return false;
    size_t end = parse_name(query->name, packet, length);
    if (!end || end + 4 > length || wire_read_16(packet + end + 2) != CLASS_INTERNET)
        return false;
    query->type = wire_read_16(packet + end);
    query->length = end + 4;
    return true;
}

static size_t add_record(uint8_t *packet, const struct dns_query *query, const uint8_t *data,
                         uint8_t size)
{
    const uint8_t record[] = {POINTER,
                              HEADER_SIZE,
                              [3] = (uint8_t)query->type,
                              [5] = CLASS_INTERNET,
                              [9] = SECONDS_TO_LIVE,
                              [11] = size};
    packet[7] = 1; /* answers */
    memcpy(packet + query->length, record, sizeof record);
    memcpy(packet + query->length + sizeof record, data, size);
    return query->length + sizeof record + size;
}

size_t dns_write_answer(uint8_t *packet, const struct dns_query *query, enum dns_result result,
                        const struct address *address)
{
    packet[2] = FLAG_ANSWER | FLAG_AUTHORITATIVE | (packet[2] & (OPCODE_MASK | FLAG_RECURSE));
    packet[3] = (uint8_t)(FLAG_CAN_RECURSE | result);
    memset(packet + 4, 0, HEADER_SIZE - 4);
    packet[5] = query->length > HEADER_SIZE; /* questions */
    if (!address || query->type != (address_is_ipv4(address) ? DNS_TYPE_A : DNS_TYPE_AAAA))
        return query->length;
    uint8_t size = query->type == DNS_TYPE_A ? 4 : 16;
    return add_record(packet, query, address->bytes + sizeof *address - size, size);
}

size_t dns_write_name_answer(uint8_t *packet, const struct dns_query *query,
                             const struct host *name)
{
    uint8_t labels[MAX_NAME] = {0};
    size_t length = strlen(name->name);
    memcpy(labels + 1, name->name, length);
    for (size_t at = 0; at < length; at += 1U + labels[at])
        labels[at] = (uint8_t)strcspn(name->name + at, ".");
    dns_write_answer(packet, query, DNS_FOUND, NULL);
    return add_record(packet, query, labels, (uint8_t)(length + 2));
}

static bool parse_reversed_ipv4(struct address *address, const char *name)
{
    uint8_t bytes[4];
    for (size_t i = sizeof bytes; i > 0; i--) {
        size_t length = strcspn(name, ".");
        unsigned long long number;
        if (length > 3 || !name[length] || !parse_number(name, length, UINT8_MAX, &number))
            return false;
        bytes[i - 1] = (uint8_t)number;
        name += length + 1;
    }
    *address = address_from_ipv4(bytes);
    return strcasecmp(name, "in-addr.arpa") == 0;
}

/* Each label is one hexadecimal digit, the lowest first (RFC 3596, section 2.5). */
static bool parse_reversed_ipv6(struct address *address, const char *name)
{
    *address = (struct address){{0}};
    for (size_t i = 0; i < 2 * sizeof address->bytes; i++, name += 2) {
        if (!isxdigit((uint8_t)name[0]) || name[1] != '.')
            return false;
        int digit = name[0] <= '9' ? name[0] - '0' : (name[0] & 7) + 9;
        address->bytes[sizeof address->bytes - 1 - i / 2] |= (uint8_t)(digit << i % 2 * 4);
    }
    return strcasecmp(name, "ip6.arpa") == 0;
}

bool dns_reversed_address(struct address *address, const struct dns_query *query)
{
    return query->type == DNS_TYPE_PTR &&
           (parse_reversed_ipv4(address, query->name) || parse_reversed_ipv6(address, query->name));
}

ssize_t dns_stream_length(const char *bytes, size_t length, size_t checked)
{
    (void)checked;
    if (length < DNS_LENGTH_SIZE)
        return WIRE_INCOMPLETE;
    size_t whole = DNS_LENGTH_SIZE + (size_t)wire_read_16((const uint8_t *)bytes);
    return length < whole ? WIRE_INCOMPLETE : (ssize_t)whole;
}
