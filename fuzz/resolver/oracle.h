/*
 * What a policy means, worked out path by path, with no mounts and none of the resolver's code.
 *
 * The manual leaves some things open, so the oracle reads each policy twice: as loosely and as
 * strictly as the manual allows. What both readings grant is owed; what neither grants is
 * forbidden.
 */
#pragma once

#include "fuzz/resolver/rights.h"

enum reading { LOOSE, STRICT };

struct verdict {
    bool may_fail;         /* the launch may be refused */
    const char *must_fail; /* why it has to be, or NULL */
    bool must_warn;        /* of an absent allow_write */
    /* A rule leads into /dev or /proc, a glob is also a name, or a directory to make is a
     * placeholder.
     */
    bool differs_on_disk;
    node_array may_make,
        must_make; /* the directories at the end of an allow_write with a final slash */
};

/* Marks the tree's nodes, and adds the absent ones that the policy bears on. */
void oracle_judge(struct verdict *verdict, struct tree *tree, const struct scenario *scenario);
void verdict_free(struct verdict *verdict);
/* Fills both arrays, a set of rights for each node of a tree that has been judged. */
void oracle_rights(const struct tree *tree, unsigned *owed, unsigned *allowed);
/* Whether the node is the network's business, or the sandbox's own. */
bool oracle_is_silent(const struct node *node);
/* Whether a stand-in that hides nothing may be there, to make room for an absent tmpfs. */
bool oracle_may_rebuild(const struct node *node);
/* Whether an allow_write lies at or above the node, whatever is denied. */
bool oracle_was_granted(const struct node *node);
/* Whether the node lies in a writable tree, by either reading. */
bool oracle_may_write(const struct node *node);
