/* How the oracle follows a path or a glob through the tree. */
#pragma once

#include "fuzz/resolver/tree.h"

/* A directory that nsbox may not list or search. */
struct closed_directory {
    struct node *node;
    const struct closed_directory *earlier;
};

struct trail {
    struct node *end;
    node_array passed; /* every name that was looked up, in order */
    /* How much of `passed` leads to the first obstacle, if there is one: a loop, ".." of what is no
     * directory, or a link that nsbox has no way to read. Where the path goes from there is open.
     */
    size_t before_obstacle;
    bool has_obstacle;
    const struct closed_directory *blind_at; /* each one where nsbox can get stuck, or NULL */
    bool is_opaque;   /* one of them is another user's, so an owner's rights do not help */
    bool is_sealed;   /* the command cannot pass one of them either, nor change that */
    bool is_matched;  /* a wildcard chose part of it */
    bool is_doubtful; /* a match that one reading of the glob gives and another does not */
    unsigned links;
};

struct visitor {
    struct tree *tree;
    void (*found)(struct visitor *visitor, const struct trail *trail);
    bool met_system, met_literal;
};

/* Follows every link. A relative path starts at trail->end. */
void trail_follow(struct tree *tree, struct trail *trail, const char *path);
/* Moves on to an entry that a listing of trail->end would give, without following it. */
void trail_descend(struct tree *tree, struct trail *trail, struct node *child);
struct trail trail_copy(const struct trail *trail);
void trail_free(struct trail *trail);

bool is_glob(const char *path);
/* Calls the visitor for a path, or for each match of a glob. */
void visit_rule(struct visitor *visitor, const char *path);
