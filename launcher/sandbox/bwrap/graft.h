/* The mounts that only steps with STEP_AS_TYPED ask for. */
#pragma once

#include "launcher/sandbox/tree.h"

int graft_open_file(struct tree *tree, const struct step *step, struct error *error);
int graft_copy(struct tree *tree, const struct step *step, struct error *error);
int graft_file_system(struct tree *tree, const struct step *step, struct error *error);
int graft_overlay(struct tree *tree, const struct step *step, struct error *error);
int graft_frozen(struct tree *tree, const struct step *step, struct error *error);
