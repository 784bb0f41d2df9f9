/* The listening end of the observer's filter. It lets every call go on, and so decides nothing. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "seccomp/write_calls.h"

/* A path as it was passed. If it is empty, the call is about the descriptor itself. */
struct named_path {
    int directory; /* the caller's descriptor, or AT_FDCWD */
    char text[PATH_MAX];
};

/* Read from memory that the command can change at any time, so no more than a hint. */
struct write_attempt {
    uint64_t id;
    pid_t thread;
    int read_error; /* if set, the host forbids reading that memory, and the rest is not filled */
    const char *call;
    enum write_kind kind;   /* never WRITE_OPEN_HOW */
    unsigned flags;         /* O_, AT_ or RENAME_ flags, by kind */
    bool directory_is_root; /* RESOLVE_IN_ROOT */
    struct named_path target, source;
};

/* Asks for the fast hand-over between caller and listener, where the kernel has it. */
void observer_tune(int listener);
/* Waits for a call that may write, which then waits for observer_release. False once none can. */
bool observer_receive(int listener, struct write_attempt *attempt);
/* Whether the caller has waited all along. If not, `thread` may by now be somebody else. */
bool observer_is_waiting(int listener, const struct write_attempt *attempt);
/* Lets the call go on. Returns what observer_is_waiting would have. */
bool observer_release(int listener, const struct write_attempt *attempt);
