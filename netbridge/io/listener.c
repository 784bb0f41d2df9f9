#include "netbridge/io/listener.h"

#include <errno.h>
#include <sys/param.h>

#include "netbridge/io/socket.h"

void gate_open(struct gate *gate, struct reactor *reactor, long descriptors)
{
    *gate = (struct gate){.reactor = reactor,
                          .room = (size_t)MAX(1, MIN(descriptors / 2, MAX_CONNECTIONS))};
    list_init(&gate->paused);
}

static void resume_listeners(struct gate *gate)
{
    while (!list_is_empty(&gate->paused)) {
        struct listener *listener = CONTAINER_OF(gate->paused.next, struct listener, paused);
        list_remove(&listener->paused);
        reactor_watch(gate->reactor, &listener->watch, EPOLLIN);
    }
}

static void retry(struct timer *timer)
{
    resume_listeners(CONTAINER_OF(timer, struct gate, retry));
}

void gate_leave(struct gate *gate)
{
    gate->room++;
    resume_listeners(gate);
}

static void pause_listener(struct listener *listener)
{
    reactor_watch(listener->gate->reactor, &listener->watch, 0);
    list_append(&listener->gate->paused, &listener->paused);
}

static void client_waits(struct watch *watch, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    struct gate *gate = listener->gate;
    if (!gate->room) {
        pause_listener(listener);
        return;
    }
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        gate->room--;
        listener->accepted(listener, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) { /* out of descriptors or memory */
        pause_listener(listener);
        timer_start(gate->reactor, &gate->retry, DELAY_RETRY, retry);
    }
}

void listener_start(struct listener *listener, struct gate *gate, int fd,
                    void (*accepted)(struct listener *listener, int fd))
{
    *listener = (struct listener){
        .watch = {.fd = fd, .ready = client_waits}, .gate = gate, .accepted = accepted};
    reactor_watch(gate->reactor, &listener->watch, EPOLLIN);
}

void listener_close(struct listener *listener)
{
    list_remove(&listener->paused);
    reactor_close(listener->gate->reactor, &listener->watch);
}
