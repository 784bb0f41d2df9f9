/* Where a path leads, and through which links. */
#pragma once

#include "launcher/resolve/tree.h"

/* What a route depends on besides the directories above its end: links, and directories left by
 * "..". */
struct trail {
    struct node *node;
    const struct trail *earlier;
};

enum outcome {
    ROUTE_ARRIVED, /* `end` may be absent */
    ROUTE_BLIND,   /* it goes on somewhere beneath `end`, which cannot be searched or listed */
    ROUTE_NOWHERE, /* a loop of links or an impossible name stopped it at `end` */
};

struct route {
    struct node *end;
    const struct trail *trail;
    enum outcome outcome;
    unsigned link_count;
};
typedef ARRAY(struct route) route_array;

struct route route_at(struct node *node);
/* Goes on along a path, absolute or not, and stops on its last name even if that is a link. */
struct route route_find(struct tree *tree, struct route from, const char *path);
/* Goes on for as long as the route ends on a link. */
struct route route_follow(struct tree *tree, struct route route);
/* Both: all the way from a directory. */
struct route route_walk(struct tree *tree, struct node *directory, const char *path);

/* Whether it arrived at something that exists. */
bool route_exists(struct route route);
/* The last link that it passed, or NULL. */
const struct node *route_last_link(struct route route);
/* Marks all that decides where the route leads. */
void route_mark(struct route route, enum mark mark, const char *origin);
/* Makes the route work inside, even where it passes through hidden directories. */
void route_show(struct route route);
