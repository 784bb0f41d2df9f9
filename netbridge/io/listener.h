/* Listening sockets that share one limit. Clients beyond it wait in the kernel's queue. */
#pragma once

#include "netbridge/io/reactor.h"

struct gate {
    struct reactor *reactor;
    size_t room; /* for further connections */
    struct link paused;
    struct timer retry;
};

struct listener {
    struct watch watch;
    struct gate *gate;
    struct link paused;
    void (*accepted)(struct listener *listener, int fd); /* owes the gate one gate_leave */
};

/* Two descriptors a connection, as far as `descriptors` go. */
void gate_open(struct gate *gate, struct reactor *reactor, long descriptors);
void gate_leave(struct gate *gate);

void listener_start(struct listener *listener, struct gate *gate, int fd,
                    void (*accepted)(struct listener *listener, int fd));
void listener_close(struct listener *listener);
