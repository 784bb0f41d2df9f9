/* A file tree, a caller and a policy, as lines of text: "KIND SUBJECT [DETAIL]". */
#pragma once

#include "base/base.h"

enum line_kind {
    /* The tree. A line that contradicts an earlier one is passed over. */
    LINE_DIRECTORY, /* PATH [MODE] */
    LINE_FOREIGN,   /* PATH [MODE]: another user's directory */
    LINE_MOUNT,     /* PATH: a directory that is a file system of its own */
    LINE_FILE,      /* PATH [CONTENT] */
    LINE_LINK,      /* PATH TARGET */
    LINE_PLACEHOLDER,
    LINE_SOCKET,
    LINE_DEVICE,
    LINE_BROKEN, /* PATH: listing or reading it gives EIO */
    /* The caller. */
    LINE_CWD,
    LINE_HOME,
    LINE_BINARY,
    LINE_CONF,
    LINE_UID,
    LINE_ENV, /* NAME=VALUE */
    /* The policy. */
    LINE_ALLOW_WRITE,
    LINE_ALLOW_READ,
    LINE_DENY_WRITE,
    LINE_DENY_READ,
    LINE_TMPFS,
    LINE_UNPROTECT,
    LINE_DEPTH,
    LINE_FLAG, /* any other flag, whole */
    LINE_KINDS,
};

struct line {
    enum line_kind kind;
    const char *subject, *detail; /* `detail` may be empty */
};

struct scenario {
    ARRAY(struct line) lines;
    struct arena arena;
};

/* Passes over what it cannot read, so that any bytes are a scenario. */
void scenario_parse(struct scenario *scenario, const char *bytes, size_t length);
void scenario_print(struct text *text, const struct scenario *scenario);
void scenario_free(struct scenario *scenario);
void scenario_remove(struct scenario *scenario, size_t index);

/* The subject of the last line of this kind, or `otherwise`. */
const char *scenario_value(const struct scenario *scenario, enum line_kind kind,
                           const char *otherwise);
/* The flag for a line of the policy, or NULL for any other line. */
char *line_flag(struct arena *arena, const struct line *line);
