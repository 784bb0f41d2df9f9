/* The event loop of a process that relays: timers, deferred freeing, and accepting clients. */
#include "netbridge/io/io.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <unistd.h>

static const int delay_ms[DELAY_COUNT] = {
    [DELAY_RETRY] = 250,
    [DELAY_LINGER] = 5 * 1000,
    [DELAY_PEER] = 30 * 1000,
    [DELAY_ASK] = 60 * 1000,
};

void list_init(struct list *list)
{
    list->previous = list->next = list;
}

bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

void list_remove(struct list *node)
{
    if (node->next) {
        node->previous->next = node->next;
        node->next->previous = node->previous;
        *node = (struct list){0};
    }
}

void list_append(struct list *place, struct list *node)
{
    list_remove(node);
    *node = (struct list){place->previous, place};
    place->previous->next = node;
    place->previous = node;
}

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
        struct timer *timer = CONTAINER_OF(reactor->timers[i].next, struct timer, node);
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
    if (delay == DELAY_NONE) {
        timer_stop(timer);
        return;
    }
    timer->deadline = now_ms() + delay_ms[delay];
    timer->expired = expired;
    list_append(&reactor->timers[delay], &timer->node);
}

void timer_stop(struct timer *timer)
{
    list_remove(&timer->node);
}

void acceptor_open(struct acceptor *acceptor, struct reactor *reactor, long descriptors,
                   void (*accepted)(struct listener *listener, int fd))
{
    *acceptor = (struct acceptor){.reactor = reactor,
                                  .accepted = accepted,
                                  .room = MAX(1, MIN(descriptors / 2, MAX_CONNECTIONS))};
    list_init(&acceptor->paused);
}

static void resume_listeners(struct acceptor *acceptor)
{
    LIST_FOR_EACH (struct listener, listener, &acceptor->paused) {
        list_remove(&listener->node);
        reactor_watch(acceptor->reactor, &listener->watch, EPOLLIN);
    }
}

static void retry(struct timer *timer)
{
    resume_listeners(CONTAINER_OF(timer, struct acceptor, retry));
}

void acceptor_release(struct acceptor *acceptor)
{
    acceptor->room++;
    resume_listeners(acceptor);
}

void listener_pause(struct listener *listener)
{
    reactor_watch(listener->acceptor->reactor, &listener->watch, 0);
    list_append(&listener->acceptor->paused, &listener->node);
}

static void client_waits(struct watch *watch, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    struct acceptor *acceptor = listener->acceptor;
    if (acceptor->room <= 0) {
        listener_pause(listener);
        return;
    }
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        acceptor->room--;
        acceptor->accepted(listener, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) { /* Descriptors or memory ran out. */
        listener_pause(listener);
        timer_start(acceptor->reactor, &acceptor->retry, DELAY_RETRY, retry);
    }
}

void listener_start(struct listener *listener, struct acceptor *acceptor, int fd)
{
    *listener = (struct listener){.watch = {.fd = fd, .ready = client_waits}, .acceptor = acceptor};
    reactor_watch(acceptor->reactor, &listener->watch, EPOLLIN);
}

void listener_close(struct listener *listener)
{
    list_remove(&listener->node);
    reactor_close(listener->acceptor->reactor, &listener->watch);
}

/* The kernel queues a blocked signal even if it is ignored, as HUP is under nohup. */
int open_ending_signals(void)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&caught, endings[i]);
    }
    if (sigprocmask(SIG_BLOCK, &caught, NULL) < 0)
        return -1;
    return signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC);
}
