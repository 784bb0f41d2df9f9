/*
 * Request rules. The input is a rule, a newline and a request line. The matcher must agree with a
 * plainly recursive one, and a rule must deny all that it would allow.
 */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "fuzz/harness.h"
#include "netbridge/tls/tls.h"

enum { MAX_INPUT = 200, MAX_STARS = 5 };

static bool glob_matches(const char *glob, const char *path)
{
    if (starts_with(glob, "/**"))
        return ((!*path || *path == '/') && glob_matches(glob + 3, path)) ||
               (*path == '/' && glob_matches(glob, strchrnul(path + 1, '/')));
    if (*glob == '*')
        return glob_matches(glob + 1, path) ||
               (*path && *path != '/' && glob_matches(glob, path + 1));
    return *glob == *path && (!*glob || glob_matches(glob + 1, path + 1));
}

static size_t count_of(const char *string, char byte)
{
    size_t count = 0;
    for (; *string; string++)
        count += *string == byte;
    return count;
}

static void check_path(const struct request_rule *rule, const char *written, bool is_allowed)
{
    struct text path = {0};
    if (url_path_decode(&path, written, strlen(written))) {
        assert(!is_allowed);
    } else {
        assert(count_of(path.bytes, '/') == count_of(written, '/'));
        text_add(&path, "/");
        assert(!strstr(path.bytes, "/../") && !strstr(path.bytes, "/./") &&
               !strchr(path.bytes, '\\'));
        text_cut(&path, path.length - 1);
        if (!rule->methods && count_of(rule->path, '*') <= MAX_STARS)
            assert(is_allowed == glob_matches(rule->path, path.bytes));
    }
    text_free(&path);
}

static void check(struct request_rule *rule, const char *line)
{
    struct request_summary summary = {0};
    struct inspection allowing = {.allowed = {rule, 1, 1}}, denying = {.denied = {rule, 1, 1}};
    struct host host = rule->pattern.host;
    uint16_t port = rule->pattern.port;
    (void)snprintf(summary.line, sizeof summary.line, "%s", line);
    if (rule->pattern.kind == PATTERN_SUBDOMAINS) {
        assert(!is_inspected(&allowing, &host, port));
        (void)snprintf(host.name, sizeof host.name, "a.%.*s", MAX_INPUT, rule->pattern.host.name);
    }
    assert(is_inspected(&allowing, &host, port));
    bool is_allowed = request_decide(&allowing, &host, port, &summary).outcome == REQUEST_ALLOWED;
    assert(!is_allowed || request_decide(&denying, &host, port, &summary).rule == rule);
    const char *blank = strchr(line, ' ');
    if (blank && blank[1] == '/')
        check_path(rule, blank + 1, is_allowed);
    else
        assert(!is_allowed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct request_rule rule = {0};
    struct error error;
    char *line = arena_copy_part(&arena, (const char *)data, size < MAX_INPUT ? size : MAX_INPUT);
    const char *text = strsep(&line, "\n");
    if (request_rule_parse(&rule, text, &arena, &error) == 0 && line)
        check(&rule, line);
    arena_free(&arena);
    return 0;
}
