/* SOCKS4, SOCKS4a and SOCKS5 (RFC 1928). A client's first byte is the version. */
#pragma once

#include "conf/host.h"
#include "netbridge/wire/wire.h"

enum { SOCKS_VERSION_4 = 4, SOCKS_VERSION_5 = 5 };

enum socks_method { SOCKS_NO_PASSWORD = 0, SOCKS_PASSWORD = 2, SOCKS_NO_METHOD = 0xff };

enum socks_reply {
    SOCKS_CONNECTED = 0,
    SOCKS_FAILED = 1,
    SOCKS_NOT_ALLOWED = 2,
    SOCKS_NO_NETWORK = 3,
    SOCKS_NO_HOST = 4,
    SOCKS_REFUSED = 5,
    SOCKS_UNSUPPORTED = 7,
    SOCKS4_GRANTED = 90,
    SOCKS4_REJECTED = 91,
};

struct socks_request {
    bool is_connect;
    struct span name; /* not checked; `bytes` is NULL if the client gave an address */
    struct address address;
    uint16_t port;
};

ssize_t socks4_parse_request(struct socks_request *request, const uint8_t *bytes, size_t length);
ssize_t socks5_parse_greeting(bool *needs_no_password, const uint8_t *bytes, size_t length);
ssize_t socks5_parse_request(struct socks_request *request, const uint8_t *bytes, size_t length);

/* What nsbox sends to a SOCKS5 parent. The second byte of each answer is its code. */
void socks5_write_greeting(struct text *text, bool has_password);
/* RFC 1929. `credentials` is "user:password", and neither part is over 255 bytes. */
void socks5_write_password(struct text *text, const char *credentials, size_t user_length);
void socks5_write_request(struct text *text, const struct host *host, uint16_t port);
/* Measures the answer to a request. A refusal ends at its code, since servers differ after it. */
ssize_t socks5_reply_length(const uint8_t *bytes, size_t length);
