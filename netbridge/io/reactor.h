/* The event loop of a process that relays, with its timers. If epoll fails, the process ends. */
#pragma once

#include "base/base.h"
#include "netbridge/io/list.h"

/* Timers of one delay expire in the order in which they began, so each delay is a plain queue. */
enum delay { DELAY_RETRY, DELAY_LINGER, DELAY_PEER, DELAY_ASK, DELAY_COUNT };

struct timer {
    struct link link;
    int64_t deadline;
    void (*expired)(struct timer *timer);
};

struct reactor {
    struct loop loop;
    struct link timers[DELAY_COUNT];
    ARRAY(void *) discarded;
};

int reactor_open(struct reactor *reactor);
/* Waits once, for at most `timeout_ms` unless that is -1, and handles what is due. */
void reactor_turn(struct reactor *reactor, int timeout_ms);
void reactor_watch(const struct reactor *reactor, struct watch *watch, uint32_t events);
/* Drops the watch and closes its descriptor, if it has one. */
void reactor_close(const struct reactor *reactor, struct watch *watch);
/* Frees the memory at the end of this turn, when no event can point into it any more. */
void reactor_discard(struct reactor *reactor, void *memory);

void timer_start(struct reactor *reactor, struct timer *timer, enum delay delay,
                 void (*expired)(struct timer *timer));
void timer_stop(struct timer *timer);
