/* The heads of HTTP/1 messages. A request that two readers might frame differently is malformed. */
#pragma once

#include "base/base.h"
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
/* Methods are case-sensitive (RFC 9110, section 9.1). */
bool http_method_is(const struct http_request *request, const char *method);
/* Whether a server that ignores letter case would take it for that method. */
bool http_method_resembles(const struct http_request *request, const char *method);

/* These find the end of a head. An earlier call found none in the first `checked` bytes. */
ssize_t http_head_length(const char *bytes, size_t length, size_t checked);
ssize_t http_response_length(const char *bytes, size_t length, size_t checked);
/* These take what was measured. They return NULL, or what is wrong with it. */
const char *http_parse_request(struct http_request *request, const char *bytes, size_t length);
/*
 * Clients accept sloppy responses, so this first rewrites the head in the strict form. The client
 * sees only that form, and so frames the body as nsbox does.
 */
const char *http_read_response(struct http_response *response, struct text *head);

/* The request with the hop's authority as its Host, and none of the fields meant for this proxy. */
void http_write_request(struct text *text, const struct http_request *request,
                        const struct http_hop *hop);
void http_write_connect(struct text *text, const char *authority, const char *credentials);
