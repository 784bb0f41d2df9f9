/* Precedence: what the marks at and above a path add up to. */
#pragma once

#include "launcher/resolve/tree.h"

/* What the command finds at a path. */
enum sight {
    SIGHT_HOST,    /* the host's file or directory */
    SIGHT_DEVICE,  /* the host's device, which opens */
    SIGHT_PRIVATE, /* a tmpfs of its own */
    SIGHT_HIDDEN,
};

/* The three strings are origins of rules. */
struct state {
    enum sight sight;
    const char *sight_origin;
    const char *grant;  /* the allow_write in force, or NULL */
    const char *denial; /* the topmost ban on writing, or NULL */
    enum denial cause;
    bool is_held;
};

/* With no rule, everything is readable and nothing is writable. */
extern const struct state default_state;

/* The state of a node, given that of its directory. */
struct state state_within(struct state directory, const struct node *node);
struct state state_of(const struct node *node);

/* Whether writes reach the host. */
bool state_is_writable(struct state state);
/* Whether what the host has there can be seen. */
bool state_shows_host(struct state state);
/* The rule that decides. */
const char *state_origin(struct state state);
