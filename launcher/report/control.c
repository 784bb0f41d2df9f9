#include "launcher/report/control.h"

#include <string.h>

static int obey_line(struct control_parser *parser, struct error *error)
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
    const char *text = strtok_r(NULL, blanks, &rest);
    bool allows = strcmp(verb, "allow") == 0;
    if ((!allows && strcmp(verb, "deny") != 0) || !text || strtok_r(NULL, blanks, &rest))
        return fail(error, "expected \"allow PATTERN\" or \"deny PATTERN\"");

    struct host_pattern pattern;
    if (host_pattern_parse(&pattern, text, error) < 0)
        return -1;
    parser->amend(parser->context, allows ? VERDICT_ALLOW : VERDICT_DENY, &pattern);
    return 0;
}

static void end_line(struct control_parser *parser)
{
    struct error error;
    parser->lines_read++;
    if (obey_line(parser, &error) < 0) {
        fail_within(&error, "--control-fd: line %llu is ignored", parser->lines_read);
        parser->complain(parser->context, &error);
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
