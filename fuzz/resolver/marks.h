/* What the oracle notes on a node, and what follows from the notes at and above it. */
#pragma once

#include "fuzz/resolver/oracle.h"
#include "fuzz/resolver/walk.h"

enum mark {
    MARK_ALLOW_WRITE = 1 << 0,
    MARK_ALLOW_READ = 1 << 1,
    MARK_NAMED_READ = 1 << 2, /* by an allow_read without a glob */
    MARK_DENY_READ = 1 << 3,
    MARK_DENY_WRITE = 1 << 4, /* or protected */
    MARK_TMPFS = 1 << 5,
    MARK_FIXED = 1 << 6,      /* cannot be removed or, if it is absent, created */
    MARK_WAY = 1 << 7,        /* leads to an allowed path */
    MARK_LIFTED = 1 << 8,     /* by unprotect */
    MARK_VOUCHED = 1 << 9,    /* allowed by a rule that no link in a writable tree carries */
    MARK_TRUSTED = 1 << 10,   /* and that rule is an allow_write */
    MARK_OPEN = 1 << 11,      /* the manual does not say what happens here and beneath */
    MARK_GIT = 1 << 12,       /* its names are protected as a git directory's */
    MARK_ROOM = 1 << 13,      /* an absent tmpfs directory, or the way to one */
    MARK_REBUILT = 1 << 14,   /* the directory that must make that room, and so may be a stand-in */
    MARK_CARRIES = 1 << 15,   /* a link that an allow_write passes */
    MARK_WORK_TREE = 1 << 16, /* its repository's config has been followed */
    MARK_SETTINGS = 1 << 17,  /* Tools look for their settings here. */
    MARK_ALLOW = MARK_ALLOW_WRITE | MARK_ALLOW_READ,
};

/* One reading of one scenario. */
struct judge {
    struct tree *tree;
    const struct scenario *scenario;
    enum reading reading;
    struct verdict *verdict;
};

/* The deepest node at or above this one with any of the marks, or NULL. */
const struct node *marked_above(const struct node *node, enum reading reading, unsigned marks);
bool is_readable(const struct node *node, enum reading reading);
bool is_writable(const struct node *node, enum reading reading);

void mark_passed(const struct judge *judge, const struct trail *trail, enum mark mark);
/* Makes the trail's end read-only and fixes the way to it. */
void deny_writes(const struct judge *judge, const struct trail *trail);
/* Applies the protected list to the writable directories, which must be marked already. */
void apply_protected_list(const struct judge *judge);
