/* Parses the lines of --control-fd. report.c reads them and passes the rules to the bridge. */
#include <string.h>

#include "launcher/report/internal.h"

/* A request rule has a path. An address range has a slash too, but starts with an address. */
static bool is_request_rule(const char *text)
{
    struct host host;
    text += strspn(text, " \t");
    const char *slash = strchr(text, '/');
    if (!slash || strstr(text, "://"))
        return false;
    return slash[1 + strspn(slash + 1, "0123456789 \t")] ||
           !host_parse(&host, text, (size_t)(slash - text)) || !host.is_address;
}

static int parse_line(struct control_parser *parser, struct error *error)
{
    static const char blanks[] = " \t\r";
    if (parser->length > MAX_CONTROL_LINE)
        return fail(error, "it is longer than %d bytes", MAX_CONTROL_LINE);
    if (memchr(parser->line, '\0', parser->length))
        return fail(error, "it holds a NUL byte");
    parser->line[parser->length] = '\0';

    char *rest;
    const char *verb = strtok_r(parser->line, blanks, &rest);
    if (!verb)
        return 0;
    char *text = strtok_r(NULL, "\r", &rest);
    bool allows = strcmp(verb, "allow") == 0 || strcmp(verb, "allow-once") == 0;
    bool denies = strcmp(verb, "deny") == 0 || strcmp(verb, "deny-once") == 0;
    enum network_verdict verdict = allows ? VERDICT_ALLOW : VERDICT_DENY;
    bool is_once = strchr(verb, '-');
    bool is_whole = (allows || denies) && text && !strtok_r(NULL, blanks, &rest);
    if (is_whole && parser->on_request && is_request_rule(text))
        return parser->on_request(parser->context, verdict, text, is_once, error);
    if (!is_whole || !(text = strtok_r(text, blanks, &rest)) || strtok_r(NULL, blanks, &rest))
        return fail(error, "expected allow, deny, allow-once or deny-once, and then a host");

    struct host_pattern pattern;
    if (host_pattern_parse(&pattern, text, error) < 0)
        return -1;
    parser->on_rule(parser->context, verdict, &pattern, is_once);
    return 0;
}

static void end_line(struct control_parser *parser)
{
    struct error error;
    parser->lines_read++;
    if (parse_line(parser, &error) < 0) {
        fail_within(&error, "--control-fd: line %llu is ignored", parser->lines_read);
        parser->on_error(parser->context, &error);
    }
    parser->length = 0;
}

void control_parse(struct control_parser *parser, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] == '\n')
            end_line(parser);
        else if (parser->length <= MAX_CONTROL_LINE)
            parser->line[parser->length++] = bytes[i];
    }
}
