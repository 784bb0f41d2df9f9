#include "netbridge/wire/dns.h"

#include <string.h>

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

size_t dns_write_answer(uint8_t *packet, const struct dns_query *query, enum dns_result result,
                        const struct address *address)
{
    packet[2] = FLAG_ANSWER | FLAG_AUTHORITATIVE | (packet[2] & (OPCODE_MASK | FLAG_RECURSE));
    packet[3] = (uint8_t)(FLAG_CAN_RECURSE | result);
    memset(packet + 4, 0, HEADER_SIZE - 4);
    packet[5] = query->length > HEADER_SIZE; /* questions */
    if (!address || query->type != (address_is_ipv4(address) ? DNS_TYPE_A : DNS_TYPE_AAAA))
        return query->length;
    packet[7] = 1; /* answers */
    uint8_t size = query->type == DNS_TYPE_A ? 4 : 16;
    const uint8_t record[] = {POINTER,
                              HEADER_SIZE,
                              [3] = (uint8_t)query->type,
                              [5] = CLASS_INTERNET,
                              [9] = SECONDS_TO_LIVE,
                              [11] = size};
    memcpy(packet + query->length, record, sizeof record);
    memcpy(packet + query->length + sizeof record, address->bytes + sizeof *address - size, size);
    return query->length + sizeof record + size;
}
