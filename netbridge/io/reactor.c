#include "netbridge/io/reactor.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/base.h"

static const int delay_ms[DELAY_COUNT] = {
    [DELAY_RETRY] = 250,
    [DELAY_LINGER] = 5 * 1000,
    [DELAY_PEER] = 30 * 1000,
    [DELAY_ASK] = 60 * 1000,
};

static void require(int result)
{
    if (result < 0) {
        print_warning("cannot wait for the network: %s", strerror(errno));
        _exit(EXIT_SETUP);
    }
}

int reactor_open(struct reactor *reactor)
{
    *reactor = (struct reactor){0};
    for (size_t i = 0; i < DELAY_COUNT; i++)
        list_init(&reactor->timers[i]);
    return loop_open(&reactor->loop);
}

static struct timer *next_timer(const struct reactor *reactor)
{
    struct timer *next = NULL;
    for (size_t i = 0; i < DELAY_COUNT; i++) {
        if (list_is_empty(&reactor->timers[i]))
            continue;
        struct timer *timer = CONTAINER_OF(reactor->timers[i].next, struct timer, link);
        if (!next || timer->deadline < next->deadline)
            next = timer;
    }
    return next;
}

void reactor_turn(struct reactor *reactor, int timeout_ms)
{
    struct timer *timer = next_timer(reactor);
    if (timer && (timeout_ms < 0 || ms_until(timer->deadline) < timeout_ms))
        timeout_ms = ms_until(timer->deadline);
    require(loop_wait(&reactor->loop, timeout_ms));
    while ((timer = next_timer(reactor)) && ms_until(timer->deadline) == 0) {
        timer_stop(timer);
        timer->expired(timer);
    }
    FOR_EACH (memory, &reactor->discarded)
        free(*memory);
    ARRAY_FREE(&reactor->discarded);
}

void reactor_watch(const struct reactor *reactor, struct watch *watch, uint32_t events)
{
    require(loop_watch(&reactor->loop, watch, events));
}

void reactor_close(const struct reactor *reactor, struct watch *watch)
{
    reactor_watch(reactor, watch, 0);
    close_fd(&watch->fd);
}

void reactor_discard(struct reactor *reactor, void *memory)
{
    ARRAY_PUSH(&reactor->discarded, memory);
}

void timer_start(struct reactor *reactor, struct timer *timer, enum delay delay,
                 void (*expired)(struct timer *timer))
{
    timer->deadline = now_ms() + delay_ms[delay];
    timer->expired = expired;
    list_append(&reactor->timers[delay], &timer->link);
}

void timer_stop(struct timer *timer)
{
    list_remove(&timer->link);
}
