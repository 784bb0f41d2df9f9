/*
 * Steps with STEP_AS_TYPED. Their sources are found as the caller would find them. Their paths
 * follow links, but only within the new root, and what is missing of them is made.
 */
#pragma once

#include "launcher/sandbox/tree.h"

/*
 * Makes the sources canonical in this process's copy of the Plan; an optional one that is absent
 * becomes NULL. It must come before the first step, after which ".." could lead to the new root.
 */
int way_find_sources(const struct plan *plan, struct error *error);

/* Like open_within, but follows the links before the last name. Failure is -1 and errno. */
int way_open(const struct tree *tree, const char *path);
bool way_leads_to_root(const struct tree *tree, const char *path);
/* Returns the folder that holds the step's path, made if need be. */
int way_make_parent(const struct tree *tree, const struct step *step, struct error *error);
/* Makes the step's path fit to be mounted on, or the folder that it asks for. Sets `target`. */
int way_make(struct tree *tree, const struct step *step, struct error *error);
