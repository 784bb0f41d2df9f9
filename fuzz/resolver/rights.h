/* What a command can do at a node. The oracle, the model and the live mode all speak in these. */
#pragma once

#include "fuzz/resolver/tree.h"

enum right {
    RIGHT_READ = 1 << 0,    /* the path shows the host's node */
    RIGHT_WRITE = 1 << 1,   /* and that is on a writable mount */
    RIGHT_CREATE = 1 << 2,  /* it is absent and can be made on the host */
    RIGHT_REMOVE = 1 << 3,  /* or renamed, or replaced */
    RIGHT_PRIVATE = 1 << 4, /* a writable directory of the sandbox's own stands there */
    RIGHT_NAMED = 1 << 5,   /* the name is left in a hidden or private directory */
    RIGHT_ENTER = 1 << 6,   /* a directory of the sandbox's own stands there, and can be searched */
};

/* Takes away what the modes forbid, given that a command first does every chmod that it can. */
void rights_apply_modes(const struct tree *tree, unsigned *rights);
/* Whether a command has `access` to a directory of the host's at which it has these rights. */
bool rights_open_directory(const struct node *directory, unsigned rights, int access);
/* The name of the first right in the set. */
const char *right_name(unsigned rights);
