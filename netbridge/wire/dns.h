/* A DNS query with one question, and its answer. */
#pragma once

#include "conf/host.h"
#include "netbridge/wire/wire.h"

enum { DNS_PACKET_SIZE = 512, DNS_TYPE_A = 1, DNS_TYPE_PTR = 12, DNS_TYPE_AAAA = 28 };
enum { DNS_LENGTH_SIZE = 2 };
enum dns_result { DNS_FOUND = 0, DNS_MALFORMED = 1, DNS_NO_SUCH_NAME = 3 };

struct dns_query {
    size_t length;  /* of the header and the question */
    char name[256]; /* a dot or NUL within a label is turned into "?", which no host holds */
    uint16_t type;
};

/* Whether the packet deserves an answer at all. */
bool dns_is_query(const uint8_t *packet, size_t length);
/* After dns_is_query. A query that is malformed can still be answered with DNS_MALFORMED. */
bool dns_parse_query(struct dns_query *query, const uint8_t *packet, size_t length);
/*
 * Turns the query's packet, which has room for DNS_PACKET_SIZE bytes, into its answer, and returns
 * the length. The address, which may be NULL, is included if it is of the type asked for.
 */
size_t dns_write_answer(uint8_t *packet, const struct dns_query *query, enum dns_result result,
                        const struct address *address);
/* The same for a query that dns_reversed_address has read. */
size_t dns_write_name_answer(uint8_t *packet, const struct dns_query *query,
                             const struct host *name);
/* Whether this is a PTR query for one address, under in-addr.arpa or ip6.arpa. */
bool dns_reversed_address(struct address *address, const struct dns_query *query);
/* Over TCP, each packet follows its length (RFC 1035, section 4.2.2). Measures the two. */
ssize_t dns_stream_length(const char *bytes, size_t length, size_t checked);
