/* What nsbox, init and the keeper tell one another, a packet each. Failure is -1 and errno. */
#pragma once

#include "base/base.h"

enum launch_message {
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
