/* The heads of HTTP/1 messages. A request must be strict, and a response is made so. */
#include "netbridge/wire/wire.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* What the fields of one head say. */
struct summary {
    unsigned hosts, lengths, encodings;
    unsigned long long length;
    bool is_chunked, is_only_chunked, closes, keeps_alive, upgrades;
    bool strips_needed_field; /* by naming it in Connection */
};

bool http_is_token(char byte)
{
    return isalnum((uint8_t)byte) || (byte && strchr("!#$%&'*+-.^_`|~", byte));
}

static bool is_path_byte(char byte)
{
    return wire_is_text(byte) && byte != '\t' && byte != '#';
}

static bool is_authority_byte(char byte)
{
    return byte != '/' && byte != '?' && byte != '#';
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static struct span take(struct span *rest, size_t length)
{
    struct span taken = {rest->bytes, length};
    *rest = (struct span){rest->bytes + length, rest->length - length};
    return taken;
}

static struct span take_while(struct span *rest, bool (*belongs)(char byte))
{
    size_t length = 0;
    while (length < rest->length && belongs(rest->bytes[length]))
        length++;
    return take(rest, length);
}

/* Also passes the separator, if there is one. */
static struct span take_until(struct span *rest, char separator)
{
    const char *end = memchr(rest->bytes, separator, rest->length);
    struct span taken = take(rest, end ? (size_t)(end - rest->bytes) : rest->length);
    take(rest, end != NULL);
    return taken;
}

static bool skip(struct span *rest, const char *expected)
{
    size_t length = strlen(expected);
    if (rest->length < length || memcmp(rest->bytes, expected, length) != 0)
        return false;
    take(rest, length);
    return true;
}

bool span_is_word(struct span span, const char *word)
{
    return span.length == strlen(word) && strncasecmp(span.bytes, word, span.length) == 0;
}

static struct span trimmed(struct span span)
{
    take_while(&span, is_blank);
    while (span.length && is_blank(span.bytes[span.length - 1]))
        span.length--;
    return span;
}

static bool lists(struct span list, const char *word)
{
    while (list.length)
        if (span_is_word(trimmed(take_until(&list, ',')), word))
            return true;
    return false;
}

static struct span last_item(struct span list)
{
    struct span item = list;
    while (list.length)
        item = take_until(&list, ',');
    return trimmed(item);
}

bool http_method_is(const struct http_request *request, const char *method)
{
    return http_method_resembles(request, method) &&
           memcmp(request->method.bytes, method, request->method.length) == 0;
}

bool http_method_resembles(const struct http_request *request, const char *method)
{
    return span_is_word(request->method, method);
}

ssize_t http_head_length(const char *bytes, size_t length, size_t checked)
{
    if (length && !http_is_token(bytes[0]) && bytes[0] != '\r')
        return WIRE_MALFORMED;
    for (size_t i = checked ? checked : 1; i < length; i++) {
        if ((bytes[i - 1] == '\r') != (bytes[i] == '\n'))
            return WIRE_MALFORMED;
        if (bytes[i] == '\n' && i >= 3 && bytes[i - 2] == '\n')
            return (ssize_t)i + 1;
    }
    return WIRE_INCOMPLETE;
}

ssize_t http_response_length(const char *bytes, size_t length, size_t checked)
{
    if (length && toupper((uint8_t)bytes[0]) != 'H')
        return WIRE_MALFORMED;
    for (size_t i = checked > 2 ? checked : 2; i < length; i++)
        if (bytes[i] == '\n' && bytes[bytes[i - 1] == '\r' ? i - 2 : i - 1] == '\n')
            return (ssize_t)i + 1;
    return WIRE_INCOMPLETE;
}

bool http_take_field(struct span *rest, struct http_field *field)
{
    field->line = *rest;
    field->name = take_while(rest, http_is_token);
    if (!field->name.length || !skip(rest, ":"))
        return false;
    field->value = trimmed(take_while(rest, wire_is_text));
    if (!skip(rest, "\r\n"))
        return false;
    field->line.length -= rest->length;
    return true;
}

/* After an upgrade to HTTP/2, requests would name their hosts unseen. Clients do without it. */
static bool offers_http2(const struct http_field *field)
{
    return span_is_word(field->name, "upgrade") && lists(field->value, "h2c");
}

static const char *note_field(struct summary *summary, const struct http_field *field)
{
    struct span value = field->value;
    if (span_is_word(field->name, "content-length")) {
        unsigned long long length;
        if (!parse_number(value.bytes, value.length, INT64_MAX, &length) ||
            (summary->lengths++ && length != summary->length))
            return "bad Content-Length";
        summary->length = length;
    } else if (span_is_word(field->name, "transfer-encoding")) {
        summary->is_only_chunked = !summary->encodings++ && span_is_word(value, "chunked");
        summary->is_chunked = span_is_word(last_item(value), "chunked");
    } else if (span_is_word(field->name, "connection")) {
        summary->strips_needed_field |= lists(value, "content-length") ||
                                        lists(value, "transfer-encoding") || lists(value, "host");
        summary->closes |= lists(value, "close");
        summary->keeps_alive |= lists(value, "keep-alive");
    }
    summary->hosts += span_is_word(field->name, "host");
    summary->upgrades |= span_is_word(field->name, "upgrade") && !offers_http2(field);
    return NULL;
}

static const char *parse_fields(struct http_head *head, struct summary *summary, struct span rest)
{
    head->fields = (struct span){rest.bytes, rest.length - 2};
    while (!skip(&rest, "\r\n")) {
        struct http_field field;
        const char *mistake =
            http_take_field(&rest, &field) ? note_field(summary, &field) : "malformed header field";
        if (mistake)
            return mistake;
    }
    if (summary->encodings && (summary->lengths || head->is_version_0))
        return "Transfer-Encoding with Content-Length or HTTP/1.0";
    if (summary->is_chunked)
        head->body.state = BODY_CHUNKED;
    else if (summary->length)
        head->body = (struct body){BODY_COUNTED, summary->length};
    head->closes = summary->closes || (head->is_version_0 && !summary->keeps_alive);
    head->upgrades = summary->upgrades;
    return NULL;
}

static bool skip_version(struct span *rest, struct http_head *head)
{
    head->is_version_0 = skip(rest, "HTTP/1.0");
    return head->is_version_0 || skip(rest, "HTTP/1.1");
}

static const char *parse_target(struct http_request *request, struct span target)
{
    if (http_method_is(request, "CONNECT")) {
        request->authority = target;
        return request->head.body.state == BODY_COMPLETE ? NULL : "CONNECT with a body";
    }
    if (http_method_resembles(request, "CONNECT"))
        return "CONNECT is written in capitals";
    if (!span_is_word(take_until(&target, ':'), "http") || !skip(&target, "//"))
        return "this is a proxy: it takes http:// URLs, and CONNECT for all else";
    request->authority = take_while(&target, is_authority_byte);
    request->path = take_while(&target, is_path_byte);
    return target.length ? "malformed URL" : NULL;
}

/* A server must take a whole URL too (RFC 9112, section 3.2.2). */
static const char *parse_origin_target(struct http_request *request, struct span target)
{
    if (skip(&target, "https://") || skip(&target, "http://"))
        request->authority = take_while(&target, is_authority_byte);
    else if (!target.length || target.bytes[0] != '/')
        return "the target is not a path";
    request->path = take_while(&target, is_path_byte);
    if (http_method_resembles(request, "CONNECT"))
        return "CONNECT inside a tunnel";
    return target.length ? "malformed URL" : NULL;
}

static const char *parse_request(struct http_request *request, struct span *target,
                                 const char *bytes, size_t length)
{
    struct span rest = {bytes, length};
    struct summary summary = {0};
    *request = (struct http_request){0};
    skip(&rest, "\r\n"); /* some clients send one after a body */
    struct span line = take_until(&rest, '\n');
    request->method = take_while(&line, http_is_token);
    if (!request->method.length || !skip(&line, " "))
        return "malformed method";
    *target = take_until(&line, ' ');
    if (!skip_version(&line, &request->head) || !skip(&line, "\r"))
        return "malformed request line";
    const char *mistake = parse_fields(&request->head, &summary, rest);
    if (mistake)
        return mistake;
    if (summary.strips_needed_field)
        return "Connection names a field that the next hop needs";
    if (summary.hosts > 1 || summary.lengths > 1)
        return "more than one Host or Content-Length";
    if (summary.encodings && !summary.is_only_chunked)
        return "a Transfer-Encoding other than chunked";
    return NULL;
}

const char *http_parse_request(struct http_request *request, const char *bytes, size_t length)
{
    struct span target;
    const char *mistake = parse_request(request, &target, bytes, length);
    return mistake ? mistake : parse_target(request, target);
}

const char *http_parse_origin_request(struct http_request *request, const char *bytes,
                                      size_t length)
{
    struct span target;
    const char *mistake = parse_request(request, &target, bytes, length);
    return mistake ? mistake : parse_origin_target(request, target);
}

static const char *parse_response(struct http_response *response, const char *bytes, size_t length)
{
    struct span rest = {bytes, length};
    struct summary summary = {0};
    struct http_head *head = &response->head;
    unsigned long long status;
    *response = (struct http_response){0};
    if (!skip_version(&rest, head) || !skip(&rest, " "))
        return "not HTTP/1";
    struct span line = take_while(&rest, wire_is_text);
    struct span code = take_until(&line, ' ');
    if (code.length != 3 || !parse_number(code.bytes, code.length, 999, &status) || status < 100 ||
        !skip(&rest, "\r\n"))
        return "malformed status line";
    response->status = (unsigned)status;
    const char *mistake = parse_fields(head, &summary, rest);
    if (status < 200 || status == 204 || status == 304)
        head->body = (struct body){0};
    else if (!summary.is_chunked && !summary.lengths)
        head->body.state = BODY_UNTIL_CLOSE;
    return mistake;
}

/* One line of a response, with any that are folded into it (RFC 9112, section 5.2). */
static struct span take_folded_line(struct span *rest)
{
    struct span line = take_until(rest, '\n');
    while (rest->length && is_blank(rest->bytes[0])) {
        struct span more = take_until(rest, '\n');
        line.length = (size_t)(more.bytes - line.bytes) + more.length;
    }
    return line;
}

/* A control character, a line end within a fold too, counts as a space (RFC 9110, section 5.5). */
static bool is_spacing(char byte)
{
    return is_blank(byte) || !wire_is_text(byte);
}

static bool is_visible(char byte)
{
    return !is_spacing(byte);
}

static bool is_digit(char byte)
{
    return isdigit((uint8_t)byte);
}

static struct span without_spacing(struct span span)
{
    take_while(&span, is_spacing);
    while (span.length && is_spacing(span.bytes[span.length - 1]))
        span.length--;
    return span;
}

static void add_rest_of_line(struct text *text, struct span value)
{
    value = without_spacing(value);
    do {
        struct span part = take_while(&value, wire_is_text);
        text_add(text, " ");
        text_add_bytes(text, part.bytes, part.length);
        take_while(&value, is_spacing);
    } while (value.length);
    text_add(text, "\r\n");
}

/* Passes over what is no field, as browsers do, and over an encoding that changes nothing. */
static bool take_sloppy_field(struct span *rest, struct http_field *field)
{
    while (rest->length) {
        struct span line = take_folded_line(rest);
        field->name = take_while(&line, http_is_token);
        take_while(&line, is_blank);
        if (!field->name.length || !skip(&line, ":"))
            continue;
        field->value = without_spacing(line);
        if (!span_is_word(field->name, "transfer-encoding") ||
            !span_is_word(field->value, "identity"))
            return true;
    }
    return false;
}

static bool has_encoding(struct span fields)
{
    for (struct http_field field; take_sloppy_field(&fields, &field);)
        if (span_is_word(field.name, "transfer-encoding"))
            return true;
    return false;
}

/* "5, 5" is 5 (RFC 9110, section 8.6). Any other list is left for the parser to refuse. */
static struct span without_repeats(struct span list)
{
    struct span rest = list;
    struct span first = trimmed(take_until(&rest, ','));
    while (rest.length) {
        struct span item = trimmed(take_until(&rest, ','));
        if (item.length != first.length || memcmp(item.bytes, first.bytes, item.length) != 0)
            return list;
    }
    return first;
}

/*
 * Transfer-Encoding overrides both Content-Length and HTTP/1.0, and the connection then ends with
 * this response (RFC 9112, sections 6.1 and 6.3). False if the version is unknown.
 */
static bool write_strictly(struct text *text, struct span rest)
{
    struct span line = take_folded_line(&rest);
    struct span version = take_while(&line, is_visible);
    bool is_encoded = has_encoding(rest);
    bool is_version_0 = span_is_word(version, "HTTP/1.0");
    bool must_close = is_encoded && is_version_0;
    if (!is_version_0 && !span_is_word(version, "HTTP/1.1") && !span_is_word(version, "HTTP/2"))
        return false;
    take_while(&line, is_blank);
    struct span code = take_while(&line, is_digit);
    text_add(text, is_version_0 && !is_encoded ? "HTTP/1.0 " : "HTTP/1.1 ");
    text_add_bytes(text, code.bytes, code.length);
    add_rest_of_line(text, line);
    for (struct http_field field; take_sloppy_field(&rest, &field);) {
        bool is_length = span_is_word(field.name, "content-length");
        if (is_length && is_encoded) {
            must_close = true;
            continue;
        }
        text_add_bytes(text, field.name.bytes, field.name.length);
        text_add(text, ":");
        add_rest_of_line(text, is_length ? without_repeats(field.value) : field.value);
    }
    text_add(text, must_close ? "Connection: close\r\n\r\n" : "\r\n");
    return true;
}

const char *http_read_response(struct http_response *response, struct text *head)
{
    struct text strict = {0};
    if (!write_strictly(&strict, (struct span){head->bytes, head->length}))
        return "not HTTP/1";
    text_free(head);
    *head = strict;
    return parse_response(response, head->bytes, head->length);
}

static const char base64_digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";

void text_add_base64(struct text *text, struct span bytes)
{
    while (bytes.length) {
        struct span part = take(&bytes, bytes.length < 3 ? bytes.length : 3);
        uint32_t group = 0;
        for (size_t i = 0; i < part.length; i++)
            group |= (uint32_t)(uint8_t)part.bytes[i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            text_add_bytes(text,
                           base64_digits + (i > part.length ? 64 : group >> (18 - 6 * i) & 63), 1);
    }
}

bool text_add_from_base64(struct text *text, struct span digits)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < digits.length && digits.bytes[i] != '='; i++) {
        const char *digit = memchr(base64_digits, digits.bytes[i], 64);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - base64_digits);
        if (i % 4)
            text_add_bytes(text, &(uint8_t){(uint8_t)(bits >> (6 - i % 4 * 2))}, 1);
    }
    return true;
}

static void add_own_fields(struct text *text, const char *authority, const char *credentials)
{
    text_printf(text, "Host: %s\r\n", authority);
    if (credentials) {
        text_add(text, "Proxy-Authorization: Basic ");
        text_add_base64(text, (struct span){credentials, strlen(credentials)});
        text_add(text, "\r\n");
    }
}

static bool is_passed_on(const struct http_field *field, const struct http_hop *hop)
{
    return !span_is_word(field->name, "host") && !span_is_word(field->name, "proxy-connection") &&
           !span_is_word(field->name, "proxy-authorization") && !offers_http2(field) &&
           !(hop->closes && span_is_word(field->name, "connection"));
}

void http_write_request(struct text *text, const struct http_request *request,
                        const struct http_hop *hop)
{
    struct span path = request->path;
    text_add_bytes(text, request->method.bytes, request->method.length);
    text_add(text, " ");
    if (hop->is_proxy)
        text_printf(text, "http://%s", hop->authority);
    skip(&path, "/");
    text_add(text, "/");
    text_add_bytes(text, path.bytes, path.length);
    text_add(text, request->head.is_version_0 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
    add_own_fields(text, hop->authority, hop->credentials);
    struct http_field field;
    for (struct span rest = request->head.fields; http_take_field(&rest, &field);)
        if (is_passed_on(&field, hop))
            text_add_bytes(text, field.line.bytes, field.line.length);
    text_add(text, hop->closes ? "Connection: close\r\n\r\n" : "\r\n");
}

void http_write_connect(struct text *text, const char *authority, const char *credentials)
{
    text_printf(text, "CONNECT %s HTTP/1.1\r\n", authority);
    add_own_fields(text, authority, credentials);
    text_add(text, "\r\n");
}

void http_write_refusal(struct text *text, const char *status, const char *reason, bool is_head)
{
    bool is_denied = strcmp(status, HTTP_FORBIDDEN) == 0;
    struct text body = {0};
    if (is_denied)
        text_add(&body, "Connection blocked by network allowlist: ");
    else if (strcmp(status, HTTP_BAD_GATEWAY) == 0)
        text_add(&body, "nsbox cannot reach the host: ");
    else
        text_add(&body, "nsbox cannot pass the request on: ");
    text_add_escaped(&body, reason, "");
    text_add(&body, "\n");
    text_printf(text,
                "HTTP/1.1 %s\r\n%sContent-Type: text/plain; charset=utf-8\r\n"
                "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                status, is_denied ? "X-Proxy-Error: blocked-by-allowlist\r\n" : "", body.length,
                is_head ? "" : body.bytes);
    text_free(&body);
}
