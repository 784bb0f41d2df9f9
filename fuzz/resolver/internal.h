/* What the oracle's files share. */
#pragma once

#include "fuzz/resolver/trial.h"

/* How the oracle follows a path or a glob through the tree. */

/* A directory that nsbox may not list or search. */
struct unsearchable_directory {
    struct mock_node *node;
    const struct unsearchable_directory *earlier;
};

struct oracle_walk {
    struct mock_node *end;
    mock_nodes passed; /* every name that was looked up, in order */
    /* How much of `passed` leads to the first obstacle, if there is one: a loop, ".." of what is no
     * directory, or a symlink that nsbox has no way to read. Where the path goes from there is
     * open.
     */
    size_t before_obstacle;
    bool has_obstacle;
    const struct unsearchable_directory
        *blocked_at;  /* each one where nsbox can get stuck, or NULL */
    bool is_opaque;   /* one of them is another user's, so an owner's rights do not help */
    bool is_sealed;   /* the command cannot pass one of them either, nor change that */
    bool is_matched;  /* a wildcard chose part of it */
    bool is_doubtful; /* a match that one reading of the glob gives and another does not */
    unsigned links;
};

struct visitor {
    struct mock_tree *tree;
    void (*found)(struct visitor *visitor, const struct oracle_walk *walk);
    bool met_system, met_literal;
};

/* Follows every symlink. A relative path starts at walk->end. */
void oracle_walk_follow(struct mock_tree *tree, struct oracle_walk *walk, const char *path);
/* Moves on to an entry that a listing of walk->end would give, without following it. */
void oracle_walk_descend(struct mock_tree *tree, struct oracle_walk *walk, struct mock_node *child);
struct oracle_walk oracle_walk_copy(const struct oracle_walk *walk);
void oracle_walk_free(struct oracle_walk *walk);

bool is_glob(const char *path);
/* Calls the visitor for a path, or for each match of a glob. */
void visit_rule(struct visitor *visitor, const char *path);

/* Calls the visitor for each node, absent or not, that the text of a glob matches. The first call
 * is a doubtful one, for the part before any wildcard. */
void visit_by_text(struct visitor *visitor, const char *path);

/* What the oracle notes on a node, and what follows from the notes at and above it. */

enum oracle_mark {
    MARK_ALLOW_WRITE = 1 << 0,
    MARK_ALLOW_READ = 1 << 1,
    MARK_NAMED_READ = 1 << 2, /* by an allow_read without a glob */
    MARK_DENY_READ = 1 << 3,
    MARK_DENY_WRITE = 1 << 4, /* or protected */
    MARK_TMPFS = 1 << 5,
    MARK_PINNED = 1 << 6,           /* cannot be removed or, if it is absent, created */
    MARK_LEADS_TO_ALLOWED = 1 << 7, /* leads to an allowed path */
    MARK_EXEMPT = 1 << 8,           /* by unprotect */
    MARK_VOUCHED = 1 << 9,    /* allowed by a rule that no symlink in a writable tree carries */
    MARK_TRUSTED = 1 << 10,   /* and that rule is an allow_write */
    MARK_OPEN = 1 << 11,      /* the manual does not say what happens here and beneath */
    MARK_GIT = 1 << 12,       /* its names are protected as a git directory's */
    MARK_ROOM = 1 << 13,      /* an absent tmpfs directory, or an ancestor of one */
    MARK_REBUILT = 1 << 14,   /* the directory that must make that room, and so may be a mask */
    MARK_CARRIES = 1 << 15,   /* a symlink that an allow_write passes */
    MARK_WORK_TREE = 1 << 16, /* its repository's config has been followed */
    MARK_SETTINGS = 1 << 17,  /* Tools look for their settings here. */
    MARK_NESTED = 1 << 18,    /* protected, but the broker may let it be removed */
    MARK_OWN_HOME = 1 << 19,  /* It is the command's lasting home. */
    MARK_NEW_MATCH =
        1 << 20, /* It is absent, and a deny_read glob hides it once the host makes it. */
    MARK_ALLOW = MARK_ALLOW_WRITE | MARK_ALLOW_READ,
};

/* One reading of one scenario. */
struct oracle {
    struct mock_tree *tree;
    const struct scenario *scenario;
    enum reading reading;
    struct verdict *verdict;
    bool has_broker;
};

/* The deepest node at or above this one with any of the marks, or NULL. */
const struct mock_node *marked_above(const struct mock_node *node, enum reading reading,
                                     unsigned marks);
bool is_readable(const struct mock_node *node, enum reading reading);
bool is_writable(const struct mock_node *node, enum reading reading);

void mark_passed(const struct oracle *oracle, const struct oracle_walk *walk,
                 enum oracle_mark mark);
/* Makes the walk's end read-only and pins all that leads to it. */
void deny_writes(const struct oracle *oracle, const struct oracle_walk *walk);
/* Applies the protected list to the writable directories, which must be marked already. */
void apply_protected_list(const struct oracle *oracle);
