/* The mount table that a Plan's steps would build, kept as what each path shows. */
#pragma once

#include "fuzz/resolver/rights.h"

struct mount {
    bool is_read_only;
    bool is_own; /* a tmpfs of the sandbox's */
};

enum content { SHOWS_NOTHING, SHOWS_HOST, SHOWS_DIRECTORY, SHOWS_FILE, SHOWS_LINK };

struct place {
    enum content content;
    struct mount *mount;
    mode_t mode;         /* of a directory of the sandbox's own */
    bool is_mount_point; /* anywhere in the namespace, in sight or not */
    bool is_held;
};

struct model {
    const struct tree *tree;
    struct place *places; /* one for each node */
    unsigned *rights;     /* likewise, before the modes are applied */
    struct arena arena;
};

/* Adds the nodes that the steps name. No node may be added once there is a model. */
void model_prepare(struct tree *tree, const struct plan *plan);
/* Fails on a step that the kernel would refuse, or that breaks a promise of launcher/plan.h. */
int model_build(struct model *model, struct tree *tree, const struct plan *plan,
                struct error *error);
void model_free(struct model *model);
