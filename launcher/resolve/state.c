#include "launcher/resolve/state.h"

const struct state default_state = {.sight = SIGHT_HOST, .sight_origin = "default"};

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

static struct state seen_as(struct state state, enum sight sight, const char *origin)
{
    state.sight = sight;
    state.sight_origin = origin;
    return state;
}

/* The deepest rule decides. Among rules on the same path, the first that is tested here. */
static struct state decide_reading(struct state state, const char *const *marks)
{
    const char *deny =
        either(marks[MARK_HIDE], marks[MARK_ALLOW_READ] ? NULL : marks[MARK_DENY_READ]);
    const char *allow =
        either(marks[MARK_ALLOW_WRITE], either(marks[MARK_ALLOW_READ], marks[MARK_SHOW]));

    if (deny && state.sight == SIGHT_PRIVATE && !marks[MARK_TMPFS] && !marks[MARK_FENCE])
        return state; /* a tmpfs has nothing of the host's to hide */
    if (deny)
        return seen_as(state, SIGHT_HIDDEN, deny);
    if (marks[MARK_TMPFS])
        return seen_as(state, SIGHT_PRIVATE, marks[MARK_TMPFS]);
    if (marks[MARK_DEVICE])
        return seen_as(state, SIGHT_DEVICE, marks[MARK_DEVICE]);
    if (allow)
        return seen_as(state, SIGHT_HOST, allow);
    return state;
}

/* A grant lasts until something hides or fences the path. A denial lasts for good. */
static struct state decide_writing(struct state state, const char *const *marks)
{
    if (state.sight != SIGHT_HOST || marks[MARK_DENY_READ] || marks[MARK_FENCE])
        state.grant = NULL;
    if (state.sight == SIGHT_HOST && marks[MARK_ALLOW_WRITE])
        state.grant = marks[MARK_ALLOW_WRITE];

    const char *ban = either(marks[MARK_DENY_WRITE], either(marks[MARK_PROTECT], marks[MARK_HOLD]));
    state.denial = either(state.denial, ban);
    enum denial cause = marks[MARK_BY_RULE]   ? DENIAL_RULE
                        : marks[MARK_LASTING] ? DENIAL_PROTECTED
                                              : DENIAL_NESTED;
    if (ban && cause > state.cause)
        state.cause = cause;
    state.is_held = state.is_held || marks[MARK_HOLD];

    /* In a tmpfs, which starts empty, a path that must not be written stays empty. */
    if (state.sight == SIGHT_PRIVATE && marks[MARK_DENY_WRITE])
        return seen_as(state, SIGHT_HIDDEN, marks[MARK_DENY_WRITE]);
    return state;
}

struct state state_within(struct state directory, const struct node *node)
{
    return decide_writing(decide_reading(directory, node->marks), node->marks);
}

struct state state_of(const struct node *node)
{
    return state_within(node->parent ? state_of(node->parent) : default_state, node);
}

bool state_is_writable(struct state state)
{
    return state.grant && !state.denial;
}

bool state_shows_host(struct state state)
{
    return state.sight == SIGHT_HOST || state.sight == SIGHT_DEVICE;
}

const char *state_origin(struct state state)
{
    if (state.sight != SIGHT_HOST)
        return state.sight_origin;
    return either(state.denial, either(state.grant, state.sight_origin));
}
