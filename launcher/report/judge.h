/* Whether the sandbox is about to refuse a write that would otherwise have worked. */
#pragma once

#include "launcher/report/locate.h"

struct refusal {
    struct place place;
    size_t cure;       /* the length of the part of the path that would have to be writable */
    bool fails_anyway; /* its directory is absent too, so it is good for a suggestion only */
};

/* A rename can be refused at both ends. */
struct judgement {
    struct refusal refusals[2];
    size_t count;
};

/* The thread must still be waiting in its call. */
void judge(struct viewpoint *from, const struct write_attempt *attempt,
           struct judgement *judgement);
