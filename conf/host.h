/* Hosts, addresses and the patterns that match them. Pure: nothing here makes a lookup. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/base.h"

/* IPv4 is held in its IPv6-mapped form, ::ffff:a.b.c.d. */
struct address {
    uint8_t bytes[16];
};

struct address_range {
    struct address first;
    unsigned prefix; /* of 128 bits */
};

/* A host that was validated and made canonical. These bytes are matched, resolved and sent on. */
struct host {
    char name[254]; /* lower case, no final dot; an address as inet_ntop writes it, no brackets */
    bool is_address;
    struct address address;
};

enum host_pattern_kind {
    PATTERN_EXACT,      /* name, IPv4 or [IPv6] */
    PATTERN_SUBDOMAINS, /* *.name */
    PATTERN_ANY,        /* * */
};

struct host_pattern {
    enum host_pattern_kind kind;
    struct host host;
    uint16_t port; /* 0: every port */
};

/* A name, IPv4 in any spelling that getaddrinfo reads, or IPv6 with or without brackets. */
bool host_parse(struct host *host, const char *bytes, size_t length);
/* HOST or HOST:PORT, with IPv6 in brackets. *port is 0 if there is none. */
bool host_parse_with_port(struct host *host, uint16_t *port, const char *bytes, size_t length);
/* 1 to 65535. */
bool port_parse(uint16_t *port, const char *bytes, size_t length);
void host_from_address(struct host *host, const struct address *address);
/* HOST:PORT, or HOST alone for port 0, with IPv6 in brackets. */
void text_add_authority(struct text *text, const struct host *host, uint16_t port);
/* Here and below, the error gives the cause and does not repeat the string. */
int host_pattern_parse(struct host_pattern *pattern, const char *string, struct error *error);

bool address_is_ipv4(const struct address *address);
/* From its four bytes, in network order. */
struct address address_from_ipv4(const void *bytes);
bool address_in_range(const struct address *address, const struct address_range *range);
/* ADDRESS or ADDRESS/BITS. */
int address_range_parse(struct address_range *range, const char *string, struct error *error);
