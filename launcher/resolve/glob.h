/* A rule's path or glob -> the places that it leads to. */
#pragma once

#include "launcher/resolve/route.h"

struct match {
    struct route route;
    const struct path_rule *rule;
    bool is_named; /* written out, not found by a glob */
};
typedef ARRAY(struct match) match_array;

/* Fails if a rule's absent path differs from one on disk only in how its accents are encoded. */
int glob_check_accents(struct tree *tree, const struct path_rule *rule, struct node *absent,
                       struct error *error);

/*
 * Appends the matches of each rule. A plain path has one, even if it is absent. A glob has one for
 * each name that exists, and a blind one for each directory that it cannot look into; with none, it
 * has one that leads nowhere.
 */
int glob_expand(struct tree *tree, const path_rules *rules, match_array *matches,
                struct error *error);
