#include "base/base.h"

#include <errno.h>
#include <limits.h>
#include <time.h>

int loop_open(struct loop *loop)
{
    loop->fd = epoll_create1(EPOLL_CLOEXEC);
    return loop->fd < 0 ? -1 : 0;
}

int loop_watch(const struct loop *loop, struct watch *watch, uint32_t events)
{
    if (events == watch->events)
        return 0;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    int change = watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(loop->fd, events ? change : EPOLL_CTL_DEL, watch->fd, &event) < 0)
        return -1;
    watch->events = events;
    return 0;
}

int loop_wait(const struct loop *loop, int timeout_ms)
{
    struct epoll_event events[64];
    int count = epoll_wait(loop->fd, events, COUNT_OF(events), timeout_ms);
    for (int i = 0; i < count; i++) {
        struct watch *watch = events[i].data.ptr;
        if (watch->events)
            watch->ready(watch, events[i].events);
    }
    return count < 0 && errno != EINTR ? -1 : 0;
}

int64_t now_ms(void)
{
    struct timespec now;
    if (clock_gettime(CLOCK_MONOTONIC, &now) < 0)
        abort();
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int ms_until(int64_t deadline)
{
    if (!deadline)
        return -1;
    int64_t left = deadline - now_ms();
    if (left > INT_MAX)
        return INT_MAX;
    return left < 0 ? 0 : (int)left;
}
