/* The stream of --events-fd. It never waits for its reader while the command runs. */
#pragma once

#include "base/base.h"

struct events {
    int fd; /* -1: there is no stream, or its reader has gone */
    struct text backlog;
    unsigned long long dropped;
};

/* How far behind the reader may be for an event to be kept, in bytes. */
enum event_room {
    ROOM_ORDINARY = 96 * 1024,
    ROOM_ASK = 128 * 1024, /* a connection waits for the answer */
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
