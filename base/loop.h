/* An event loop over epoll. Failure is -1 and errno. */
#pragma once

#include <stdint.h>
#include <sys/epoll.h>

/*
 * Embed one in its owner and find the owner with CONTAINER_OF. It must stay in memory until the
 * loop_wait in which it was dropped returns; it is not called again once dropped.
 */
struct watch {
    int fd;
    uint32_t events; /* what the loop waits for; 0 while it is not in the loop */
    void (*ready)(struct watch *watch, uint32_t events);
};

struct loop {
    int fd;
};

int loop_open(struct loop *loop);
/* Adds the watch or changes its events; with none, drops it. */
int loop_watch(const struct loop *loop, struct watch *watch, uint32_t events);
/* Waits once, for at most `timeout_ms` unless that is -1, and calls the watches that are ready. */
int loop_wait(const struct loop *loop, int timeout_ms);

/* Milliseconds on the monotonic clock. */
int64_t now_ms(void);
/* A timeout for loop_wait or poll that ends at `deadline`, where 0 is no deadline. */
int ms_until(int64_t deadline);
