/*
 * Moves one direction of a stream between two sockets. A flow has no buffer: bytes are spliced
 * through a borrowed pipe or, failing that, peeked at and taken only once they are sent. So an
 * idle flow costs nothing, a slow reader holds back the writer, and no flow reads past its body.
 */
#pragma once

#include "base/base.h"
#include "netbridge/wire/wire.h"

enum { MAX_PIPES = 16 };

struct pipe {
    int reader, writer;
};

/* A zeroed pool lends nothing. */
struct pipe_pool {
    size_t room; /* for further loans */
    bool has_spare;
    struct pipe spare;
};

enum flow_state {
    FLOW_IDLE, /* not started, or at the end of its body */
    FLOW_WANTS_INPUT,
    FLOW_WANTS_ROOM,
    FLOW_ENDED,     /* the source closed its side */
    FLOW_UNWANTED,  /* the destination takes no more */
    FLOW_RESET,     /* the destination was reset */
    FLOW_FAILED,    /* the source was reset */
    FLOW_MALFORMED, /* the body is */
};

struct flow {
    enum flow_state state;
    struct text head; /* is sent first */
    size_t head_sent;
    struct body body;
    struct pipe pipe; /* borrowed while `piped` is not 0 */
    size_t piped;
    bool mends_line_ends; /* a bare LF between chunks is passed on as CRLF */
    uint64_t sent;        /* in all */
};

bool flow_is_active(const struct flow *flow);
/* Starts to pass on `head`, if the caller has filled it, and then the body. */
void flow_start(struct flow *flow, struct body body);
/* Does one round of what the flow waits for. */
void flow_move(struct flow *flow, struct pipe_pool *pool, int from, int to);
/* Drops what was not sent, and leaves the flow idle. */
void flow_clear(struct flow *flow, struct pipe_pool *pool);
