/* What the files of report/ share. Only they and their tests include this. */
#pragma once

#include "launcher/report/report.h"

/* ---- events.c: the stream of --events-fd. ---- */

struct events {
    int fd; /* It is -1 if there is no stream, or if the reader has closed it. */
    struct text backlog;
    unsigned long long dropped;
};

/* How far behind the reader may be for an event to be kept, in bytes. */
enum event_room {
    ROOM_ORDINARY = 96 * 1024,
    ROOM_ASK = 128 * 1024, /* A connection is waiting for the answer. */
    ROOM_EXIT = 256 * 1024,
};

/* `fd` may be -1. */
struct events events_open(int fd);
/* `line` is a JSON object and its newline. */
void events_send(struct events *events, const struct text *line, enum event_room room);
/* Writes as much of the backlog as the descriptor takes at once. */
void events_flush(struct events *events);
/* Delivers the backlog, for as long as the reader keeps taking some, and frees it. */
void events_close(struct events *events);

/* ---- control.c: the lines of --control-fd. ---- */

enum { MAX_CONTROL_LINE = 1024 };

/* Parses "allow PATTERN" and "deny PATTERN". It does no I/O. */
struct control_parser {
    void (*on_rule)(void *context, enum network_verdict verdict, const struct host_pattern *pattern,
                    bool is_once);
    /* It takes the text of a request rule. Without it, such a line is an error. */
    int (*on_request)(void *context, enum network_verdict verdict, const char *rule, bool is_once,
                      struct error *error);
    void (*on_error)(void *context, const struct error *error);
    void *context;

    char line[MAX_CONTROL_LINE + 1];
    size_t length; /* For any line that is too long, this is one more than the limit. */
    unsigned long long lines_read;
};

/* Takes the stream in pieces of any size. A line that is not blank causes one callback. */
void control_parse(struct control_parser *parser, const char *bytes, size_t length);

/* ---- violations.c: the block that --violations prints. ---- */

enum { MAX_VIOLATION_LINES = 100 };

/* A zeroed struct is empty. Its memory is bounded, however much is refused. */
struct violations {
    struct text lines, hints;
    unsigned long long count;
    uint64_t *seen; /* A hash set of all lines, including those that are only counted. */
};

void violations_add_call(struct violations *violations, const char *call, const char *path);
void violations_add_network(struct violations *violations, const struct network_event *event);
/* Adds nothing if nothing was refused. */
void violations_print(const struct violations *violations, struct text *text);
void violations_free(struct violations *violations);

/* ---- suggest.c: the policy lines that --suggest prints. Nothing applies them. ---- */

enum { MAX_SUGGESTIONS = 1000 }; /* The limit applies to each key. */

/* Each is a row of the table in suggest.c. */
enum fix {
    FIX_WRITE,
    FIX_TMPFS,
    FIX_TMPFS_OVER_WORK,
    FIX_HOME,
    FIX_PROGRAMS,
    FIX_UNPROTECT,
    FIX_HOST,
    FIX_LOOPBACK,
    FIX_REMOTE_CONTROL,
    FIX_PRIVATE_SOCKETS,
    FIX_HOST_SOCKET,
    FIX_ALL_SOCKETS,
    FIX_NAMESPACES,
    FIX_COUNT,
};

struct suggested_path {
    char *path;
    bool is_absent;
};

/* A zeroed struct is empty. */
struct suggestions {
    string_array values[FIX_COUNT];
    /* A later refusal can change these, so they become values only at the end. */
    ARRAY(struct suggested_path) paths; /* None of them lies within another. */
    ARRAY(struct host_pattern) hosts;
    bool withheld, overflowed;
    string_array homes;    /* These are the canonical homes from $HOME and /etc/passwd. */
    string_array programs; /* What lies in these paths runs on the host. */
    struct arena arena;
};

void suggest_for_write(struct suggestions *suggestions, const struct plan *plan,
                       const struct refusal *refusal);
/* Takes a refusal that is no write. */
void suggest_for_call(struct suggestions *suggestions, const struct plan *plan,
                      const struct refusal *refusal);
void suggest_for_host(struct suggestions *suggestions, const struct network_event *denial);
/* Call this once, after the last refusal and before printing. */
void suggestions_close(struct suggestions *suggestions);
/* These two add nothing if nothing was refused. The first gives the hints of --violations. */
void suggestions_print_hints(const struct suggestions *suggestions, struct text *text);
void suggestions_print(const struct suggestions *suggestions, struct text *text);
void suggestions_free(struct suggestions *suggestions);
