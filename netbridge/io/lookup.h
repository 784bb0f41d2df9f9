/* Name lookups off the loop. Each name in flight has a thread, so a slow one delays no other. */
#pragma once

#include "conf/host.h"
#include "netbridge/io/reactor.h"

struct address_list {
    struct address items[32];
    size_t count;
};

struct lookups {
    struct watch answers;
    int answer_writer, question_reader, question_writer; /* pipes that carry pointers */
    size_t idle_threads;
    struct link in_flight;
};

struct lookup_client {
    struct link link;
    /* The list is empty on failure, and `reason` then says why. */
    void (*answered)(struct lookup_client *client, const struct address_list *addresses,
                     const char *reason);
};

int lookups_open(struct lookups *lookups, const struct reactor *reactor);
/*
 * An absolute name is not tried under the host's search domains. The answer may come before this
 * returns, and the client must stay until it comes.
 */
void lookup_start(struct lookups *lookups, const struct host *host, bool is_absolute,
                  struct lookup_client *client);
