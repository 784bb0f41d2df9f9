/* The heads of HTTP/1 messages. Whatever two readers might frame differently is malformed. */
#pragma once

#include "base/text.h"
#include "netbridge/wire/body.h"

enum { HTTP_HEAD_LIMIT = 64 * 1024, HTTP_PORT = 80 };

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
bool http_method_is(const struct http_request *request, const char *method);

/* Finds the end of a head. An earlier call found none in the first `checked` bytes. */
ssize_t http_head_length(const char *bytes, size_t length, size_t checked);
/* These two take what http_head_length measured. They return NULL, or what is wrong with it. */
const char *http_parse_request(struct http_request *request, const char *bytes, size_t length);
const char *http_parse_response(struct http_response *response, const char *bytes, size_t length);

/* The request with the hop's authority as its Host, and none of the fields meant for this proxy. */
void http_write_request(struct text *text, const struct http_request *request,
                        const struct http_hop *hop);
void http_write_connect(struct text *text, const char *authority, const char *credentials);
