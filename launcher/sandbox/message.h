/* What nsbox, init and the keeper tell one another, a packet each. Failure is -1 and errno. */
#pragma once

#include <stddef.h>

#include "base/base.h"

enum message_kind {
    /* init to nsbox */
    MESSAGE_NEEDS_IDS, /* with init's directory in /proc */
    MESSAGE_READY,     /* to start the command; with the observer's listener, if there is one */
    MESSAGE_STOPPED,   /* value: the signal that stopped the command; with the stop pipe (job.c) */
    MESSAGE_RESUMED,   /* answers each request to pass SIGCONT on */
    MESSAGE_TYPED, /* value: a signal that the terminal sent to the sender's group. Both ways. */
    MESSAGE_ENDED, /* value: the wait status. All others inside are gone. To the keeper too. */

    /* nsbox to init */
    MESSAGE_GO,             /* answers NEEDS_IDS, with the keeper's channel if any, and READY */
    MESSAGE_SIGNAL_COMMAND, /* value: the signal */
    MESSAGE_SIGNAL_GROUP,

    MESSAGE_HELD,     /* keeper to init: the placeholders are there */
    MESSAGE_BUILT,    /* init to keeper, with enum keeper_fd */
    MESSAGE_GUARDING, /* keeper to init, in answer */
    MESSAGE_REMASKED, /* keeper to nsbox; value: the index of the step */
    MESSAGE_FAILED,   /* with an error; value: the exit status */
};

/* In the order of passing. Only the last ones may be missing. */
enum keeper_fd {
    KEEPER_INIT, /* a pidfd */
    KEEPER_ROOT,
    KEEPER_STORE,
    KEEPER_MOUNTINFO,
    KEEPER_MOUNT_NAMESPACE,
    KEEPER_USER_NAMESPACE, /* absent where init made none */
    KEEPER_FD_COUNT,
};

struct message {
    enum message_kind kind;
    int value;
    struct error error;
};

int message_channel(int ends[2]);
int message_send(int channel, enum message_kind kind, int value);
/* With one descriptor, unless `fd` is negative. */
int message_send_with_fd(int channel, enum message_kind kind, int value, int fd);
int message_send_fds(int channel, enum message_kind kind, const int *fds, size_t count);
int message_send_error(int channel, enum message_kind kind, int value, const struct error *error);
/* The end of the channel is a failure too: EPIPE. */
int message_receive(int channel, struct message *message, int *fds, size_t count);
int message_await(int channel, enum message_kind kind);
