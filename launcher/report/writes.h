/* Watches the command's writes on a thread of its own, as each waits for an answer. */
#pragma once

#include <pthread.h>

#include "launcher/report/judge.h"

struct write_watch {
    struct viewpoint viewpoint; /* the owner sets its plan */
    /* Called on that thread. */
    void (*refused)(struct write_watch *watch, const char *call, const struct refusal *refusal);

    int listener;
    bool is_running, has_warned;
    pthread_t thread;
};

/* If not, it says why. */
bool write_watch_is_possible(void);
/* Takes over the listener, also if it fails. */
int write_watch_start(struct write_watch *watch, int listener, struct error *error);
/* Returns once every refusal has been passed on. */
void write_watch_stop(struct write_watch *watch);
