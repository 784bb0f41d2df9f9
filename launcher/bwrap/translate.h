/* A request, and the process that makes it, as a Plan. */
#pragma once

#include "launcher/bwrap/request.h"

struct translation {
    struct plan plan; /* points into the request, and at the other members */
    struct identity identity;
    struct plain_child child;
    struct network_policy network;
};

/* Takes over the descriptors that the request names, and makes its environment this process's. */
int translate(struct translation *made, struct request *request, struct error *error);
