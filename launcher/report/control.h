/* The lines of --control-fd: "allow PATTERN" and "deny PATTERN". Does no I/O. */
#pragma once

#include "netbridge/netbridge.h"

enum { MAX_CONTROL_LINE = 1024 };

struct control_parser {
    void (*amend)(void *context, enum verdict verdict, const struct host_pattern *pattern);
    void (*complain)(void *context, const struct error *error);
    void *context;

    char line[MAX_CONTROL_LINE + 1];
    size_t length; /* one more than the limit for any line that is too long */
    unsigned long long lines_read;
};

/* Takes the stream in pieces of any size. A line that is not blank makes one call. */
void control_parse(struct control_parser *parser, const char *bytes, size_t length);
