/* What a SOCKS4, SOCKS4a or SOCKS5 client sends. The first byte is the version. */
#pragma once

#include "conf/host.h"
#include "netbridge/wire/wire.h"

enum { SOCKS_VERSION_4 = 4, SOCKS_VERSION_5 = 5 };

struct socks_request {
    bool is_connect;
    struct span name; /* not checked; `bytes` is NULL if the client gave an address */
    struct address address;
    uint16_t port;
};

ssize_t socks4_parse_request(struct socks_request *request, const uint8_t *bytes, size_t length);
ssize_t socks5_parse_greeting(bool *needs_no_password, const uint8_t *bytes, size_t length);
ssize_t socks5_parse_request(struct socks_request *request, const uint8_t *bytes, size_t length);
