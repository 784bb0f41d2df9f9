/*
 * The rules on requests. nsbox and the server must agree on what a request asks for, or a rule
 * means nothing. So a path that servers read in different ways is refused, an allow rule matches
 * only the exact spelling, and a deny rule also matches the spellings that many servers take for
 * it.
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "netbridge/tls/tls.h"

/* Web frameworks and reverse proxies take the method, the path or the host from these fields. */
static const struct {
    const char *name;
    enum request_flags flag;
} overrides[] = {
    {"x-http-method-override", REQUEST_HAS_OVERRIDE},
    {"x-http-method", REQUEST_HAS_OVERRIDE},
    {"x-method-override", REQUEST_HAS_OVERRIDE},
    {"x-original-url", REQUEST_HAS_OVERRIDE},
    {"x-rewrite-url", REQUEST_HAS_OVERRIDE},
    {"forwarded", REQUEST_NAMES_HOST},
    {"x-forwarded-host", REQUEST_NAMES_HOST},
    {"x-forwarded-server", REQUEST_NAMES_HOST},
    {"x-host", REQUEST_NAMES_HOST},
    {"x-http-host-override", REQUEST_NAMES_HOST},
    {"x-original-host", REQUEST_NAMES_HOST},
};

bool host_pattern_matches(const struct host_pattern *pattern, const struct host *host,
                          uint16_t port)
{
    if (pattern->port && pattern->port != port)
        return false;
    if (pattern->kind != PATTERN_SUBDOMAINS)
        return pattern->kind == PATTERN_ANY || strcmp(pattern->host.name, host->name) == 0;
    for (const char *dot = host->name; !host->is_address && (dot = strchr(dot, '.'));)
        if (strcmp(++dot, pattern->host.name) == 0)
            return true;
    return false;
}

static bool names_host(const request_rules *rules, const struct host *host, uint16_t port)
{
    FOR_EACH (rule, rules)
        if (host_pattern_matches(&rule->pattern, host, port))
            return true;
    return false;
}

bool has_request_rules(const struct inspection *rules, const struct host *host, uint16_t port)
{
    return names_host(&rules->allowed, host, port) || names_host(&rules->denied, host, port);
}

bool is_inspected(const struct inspection *rules, const struct host *host, uint16_t port)
{
    FOR_EACH (secret, &rules->secrets)
        if (host_pattern_matches(&secret->pattern, host, port))
            return true;
    return has_request_rules(rules, host, port);
}

/* CGI turns "-" in a field's name into "_" (RFC 3875, section 4.1.18), and PHP turns "." too. */
static int override_flag(struct span name)
{
    char usual[32] = "";
    for (size_t i = 0; i < name.length && name.length < sizeof usual; i++)
        usual[i] = (char)(isalnum((uint8_t)name.bytes[i]) ? name.bytes[i] : '-');
    for (size_t i = 0; i < COUNT_OF(overrides); i++)
        if (strcasecmp(usual, overrides[i].name) == 0)
            return (int)overrides[i].flag;
    return 0;
}

void request_summarize(struct request_summary *summary, const struct http_request *request)
{
    struct span path = request->path;
    const char *query = path.length ? memchr(path.bytes, '?', path.length) : NULL;
    if (query)
        path.length = (size_t)(query - path.bytes);
    if (!path.length)
        path = (struct span){"/", 1};
    int length =
        snprintf(summary->line, sizeof summary->line, "%.*s %.*s", (int)request->method.length,
                 request->method.bytes, (int)path.length, path.bytes);
    summary->flags = (size_t)length < sizeof summary->line ? 0 : REQUEST_IS_TOO_LONG;
    summary->flags |= request->head.body.state == BODY_COMPLETE ? 0 : REQUEST_HAS_BODY;
    struct http_field field;
    for (struct span rest = request->head.fields; http_take_field(&rest, &field);)
        summary->flags |= override_flag(field.name);
}

bool request_restrict(struct http_request *request)
{
    struct http_field field;
    for (struct span rest = request->head.fields; http_take_field(&rest, &field);)
        if (span_is_word(field.name, "upgrade") && !span_is_word(field.value, "websocket"))
            request->head.upgrades = false;
    /* A server that expects no body may leave it unread, and take it for the next request. */
    return request->head.body.state != BODY_COMPLETE && !http_method_is(request, "POST") &&
           !http_method_is(request, "PUT") && !http_method_is(request, "PATCH");
}

static bool lists_method(const char *methods, const char *line, bool ignores_case)
{
    size_t length = strcspn(line, " ");
    for (const char *at = methods; at; at = strchr(at, '|')) {
        at += *at == '|';
        if (strcspn(at, "|") == length &&
            (ignores_case ? strncasecmp : strncmp)(at, line, length) == 0)
            return true;
    }
    return false;
}

static bool method_matches(const char *methods, const char *line, bool is_deny)
{
    if (!methods)
        return true;
    return *methods == '!' ? !lists_method(methods + 1, line, !is_deny)
                           : lists_method(methods, line, is_deny);
}

static bool ends_segment(char byte)
{
    return byte == '/' || byte == '\0';
}

/*
 * Here and in path_matches, a mismatch goes back only to the last wildcard, which is enough and
 * keeps a hostile path from taking exponential time.
 */
static bool segment_matches(const char *glob, const char *segment, bool ignores_case)
{
    const char *after_star = NULL, *retry = NULL;
    while (!ends_segment(*segment)) {
        if (*glob == '*') {
            after_star = ++glob;
            retry = segment;
        } else if (*glob == *segment ||
                   (ignores_case && tolower((uint8_t)*glob) == tolower((uint8_t)*segment))) {
            glob++;
            segment++;
        } else if (after_star) {
            glob = after_star;
            segment = ++retry;
        } else {
            return false;
        }
    }
    return ends_segment(glob[strspn(glob, "*")]);
}

static const char *next_segment(const char *slash)
{
    return strchrnul(slash + 1, '/');
}

/* Each of the two points at the slash before a segment, or at its end. */
static bool path_matches(const char *glob, const char *path, bool ignores_case)
{
    const char *after_stars = NULL, *retry = NULL;
    while (*path || starts_with(glob, "/**")) {
        if (starts_with(glob, "/**")) {
            after_stars = glob = next_segment(glob);
            retry = path;
        } else if (*glob && segment_matches(glob + 1, path + 1, ignores_case)) {
            glob = next_segment(glob);
            path = next_segment(path);
        } else if (after_stars) {
            glob = after_stars;
            path = retry = next_segment(retry);
        } else {
            return false;
        }
    }
    return !*glob;
}

/* Appends the path without a final slash, and each segment without parameters or final dots. */
static void add_bare_path(struct text *bare, const char *path)
{
    text_add(bare, "");
    for (; *path && path[1]; path = next_segment(path)) {
        size_t length = 1 + strcspn(path + 1, "/;?#");
        while (strchr(". ", path[length - 1]))
            length--;
        text_add_bytes(bare, path, length);
    }
}

static bool deny_matches(const char *glob, const char *path)
{
    struct text bare_glob = {0}, bare_path = {0};
    add_bare_path(&bare_glob, glob);
    add_bare_path(&bare_path, path);
    bool matches =
        path_matches(glob, path, true) || path_matches(bare_glob.bytes, bare_path.bytes, true);
    text_free(&bare_glob);
    text_free(&bare_path);
    return matches;
}

static struct request_decision decide_path(const struct inspection *rules, const struct host *host,
                                           uint16_t port, const char *line, const char *path)
{
    FOR_EACH (rule, &rules->denied)
        if (host_pattern_matches(&rule->pattern, host, port) &&
            method_matches(rule->methods, line, true) && deny_matches(rule->path, path))
            return (struct request_decision){
                REQUEST_DENIED, rule, rule->reason ? rule->reason : "request is on the deny list"};
    FOR_EACH (rule, &rules->allowed)
        if (host_pattern_matches(&rule->pattern, host, port) &&
            method_matches(rule->methods, line, false) && path_matches(rule->path, path, false))
            return (struct request_decision){REQUEST_ALLOWED, rule, NULL};
    if (names_host(&rules->allowed, host, port))
        return (struct request_decision){REQUEST_NOT_LISTED, NULL,
                                         "request is not on the allow list"};
    return (struct request_decision){REQUEST_ALLOWED, NULL, NULL};
}

/* Returns NULL, or why no rule can be applied to the request. */
static const char *decode_path(struct text *path, const struct request_summary *summary)
{
    const char *blank = strchr(summary->line, ' ');
    if (summary->flags & REQUEST_IS_TOO_LONG)
        return "the method and the path are longer than 4 KiB";
    if (summary->flags & REQUEST_IS_OPAQUE || !blank || blank[1] != '/')
        return "this host has request rules, so it takes only HTTP and HTTPS";
    if (summary->flags & REQUEST_HAS_OVERRIDE)
        return "a header field overrides the method or the path";
    return url_path_decode(path, blank + 1, strlen(blank + 1));
}

struct request_decision request_decide(const struct inspection *rules, const struct host *host,
                                       uint16_t port, const struct request_summary *summary)
{
    if (summary->flags & REQUEST_NAMES_HOST)
        return (struct request_decision){REQUEST_DENIED, NULL,
                                         "a field such as X-Forwarded-Host overrides the host"};
    if (!has_request_rules(rules, host, port))
        return (struct request_decision){REQUEST_ALLOWED, NULL, NULL};
    struct text path = {0};
    struct request_decision decision = {REQUEST_DENIED, NULL, decode_path(&path, summary)};
    if (!decision.reason)
        decision = decide_path(rules, host, port, summary->line, path.bytes);
    text_free(&path);
    return decision;
}
