/* The steps that change files, wherever in the tree they lie, the host's own included. */
#pragma once

#include "launcher/sandbox/tree.h"

int edit_have_link(struct tree *tree, const struct step *step, struct error *error);
int edit_copy(struct tree *tree, const struct step *step, struct error *error);
int edit_mode(struct tree *tree, const struct step *step, struct error *error);
/* Writes all that the step's descriptor holds to `file`. */
int edit_fill(int file, const struct step *step, struct error *error);
