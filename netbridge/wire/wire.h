/*
 * Parsers and writers for the protocols that the bridge speaks. A parser does no I/O. One that
 * reads a message from a stream returns the message's length, WIRE_INCOMPLETE or WIRE_MALFORMED.
 */
#pragma once

#include "base/base.h"
#include "conf/conf.h"

enum { WIRE_MALFORMED = -1, WIRE_INCOMPLETE = 0 };

/* A part of the parser's input. */
struct span {
    const char *bytes;
    size_t length;
};

static inline uint16_t wire_read_16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* What HTTP allows in a field's value. */
static inline bool wire_is_text(char byte)
{
    return byte == '\t' || ((uint8_t)byte >= ' ' && byte != 0x7f);
}

/*
 * Finds the end of a message in a stream. An earlier call found no end in the first `checked`
 * bytes, so a peer that sends one byte at a time cannot make the search quadratic.
 */
typedef ssize_t message_length(const char *bytes, size_t length, size_t checked);

/* ---- body.c: where the body of an HTTP message ends (RFC 9112, sections 6 and 7) ---- */

/* A zeroed body is complete. */
enum body_state {
    BODY_COMPLETE,
    BODY_MALFORMED,
    BODY_UNTIL_CLOSE,
    BODY_COUNTED,
    BODY_CHUNKED, /* at the start of a chunk; the states after this one lie further inside */
    CHUNK_SIZE,
    CHUNK_AFTER_SIZE,
    CHUNK_EXTENSION,
    CHUNK_SIZE_LF,
    CHUNK_DATA,
    CHUNK_DATA_CR,
    CHUNK_DATA_LF,
    TRAILER_START,
    TRAILER_NAME,
    TRAILER_VALUE,
    TRAILER_LF,
    TRAILER_END_LF,
};

struct body {
    enum body_state state;
    uint64_t left; /* of a counted body, or of this chunk */
};

/* How many of the next bytes are the body's whatever they hold, so that nobody need read them. */
uint64_t body_opaque_length(const struct body *body);
void body_skip_opaque(struct body *body, size_t length);
/* Advances, and returns how many of the bytes are the body's. Stops before a malformed one. */
size_t body_scan(struct body *body, const char *bytes, size_t length);

/* ---- http.c: the heads of HTTP/1 messages (RFC 9112) ---- */

enum { HTTP_HEAD_LIMIT = 64 * 1024, HTTP_PORT = 80, HTTPS_PORT = 443 };
enum { HTTP_SWITCHING = 101, HTTP_PARTIAL_CONTENT = 206, HTTP_BAD_RANGE = 416 };

#define HTTP_BAD_REQUEST "400 Bad Request"
#define HTTP_FORBIDDEN "403 Forbidden"
#define HTTP_HEAD_TOO_LONG "431 Request Header Fields Too Large"
#define HTTP_BAD_GATEWAY "502 Bad Gateway"

struct http_field {
    struct span line, name, value;
};

struct http_head {
    struct span fields; /* whole lines, less the empty one */
    struct body body;
    bool is_version_0;
    bool closes;   /* no message follows this one */
    bool upgrades; /* to a protocol other than HTTP/2 */
};

struct http_request {
    struct http_head head;
    struct span method;
    struct span authority; /* not checked: any bytes but space, CR and LF */
    struct span path;      /* with the query; empty in CONNECT */
};

struct http_response {
    struct http_head head;
    unsigned status;
};

/* Where a request goes next. */
struct http_hop {
    const char *authority;
    bool is_proxy;
    bool closes;             /* it is told that no request follows */
    const char *credentials; /* the proxy's "user:password", or NULL */
};

bool http_is_token(char byte);
/* Compares without regard to letter case. */
bool span_is_word(struct span span, const char *word);
/* Takes the next line of a head's `fields`. Returns false at their end. */
bool http_take_field(struct span *rest, struct http_field *field);
/* Methods are case-sensitive (RFC 9110, section 9.1). */
bool http_method_is(const struct http_request *request, const char *method);
/* Whether a server that ignores letter case would take it for that method. */
bool http_method_resembles(const struct http_request *request, const char *method);

/* These find the end of a head. An earlier call found none in the first `checked` bytes. */
ssize_t http_head_length(const char *bytes, size_t length, size_t checked);
ssize_t http_response_length(const char *bytes, size_t length, size_t checked);
/* These take what was measured. They return NULL, or what is wrong with it. */
const char *http_parse_request(struct http_request *request, const char *bytes, size_t length);
/* The same for a request that is meant for a server, not for a proxy. */
const char *http_parse_origin_request(struct http_request *request, const char *bytes,
                                      size_t length);
/*
 * Clients accept sloppy responses, so this first rewrites the head in the strict form. The client
 * sees only that form, and so frames the body as nsbox does.
 */
const char *http_read_response(struct http_response *response, struct text *head);

/* The request with the hop's authority as its Host, and none of the fields meant for this proxy. */
void http_write_request(struct text *text, const struct http_request *request,
                        const struct http_hop *hop);
void http_write_connect(struct text *text, const char *authority, const char *credentials);
/* Appends a whole response of nsbox's own. `status` is a code and its phrase. */
void http_write_refusal(struct text *text, const char *status, const char *reason, bool is_head);

/* RFC 4648, section 4. The second returns false at a byte that is no digit. */
void text_add_base64(struct text *text, struct span bytes);
bool text_add_from_base64(struct text *text, struct span digits);

/* ---- socks.c: SOCKS4, SOCKS4a and SOCKS5 (RFC 1928) ---- */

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

/* ---- dns.c: a DNS query with one question, and its answer (RFC 1035) ---- */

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
