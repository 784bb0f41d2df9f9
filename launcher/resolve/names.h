/*
 * The protected names: files that a tool runs, or takes commands from, outside the sandbox. This
 * module knows only strings, so it also answers for a path that does not exist. git.c has the names
 * within a git directory.
 */
#pragma once

#include <stdbool.h>

#include "base/base.h"

/* Where a name takes effect. */
enum name_place {
    /* Protected wherever it exists, and reserved at the top of every writable tree. */
    IN_ANY_DIRECTORY = 1 << 0,
    /* Protected wherever it exists, since any directory can be opened as a project. It is reserved
     * only at a project's top. */
    IN_PROJECT = 1 << 1,
    /* Protected and reserved in the home directory, and wherever a variable moves it to. */
    IN_HOME = 1 << 2,
};

struct protected_name {
    const char *path; /* relative to its place; `unprotect` knows it by this wherever it is moved */
    unsigned places;
};

/* The last one has no path. */
extern const struct protected_name protected_names[];

/* The name that a path, relative to one of `places`, is or lies in. NULL if there is none. */
const struct protected_name *protected_name_of(const char *path, unsigned places);

/* An environment variable that makes a tool look for names of the home directory elsewhere. */
struct relocation {
    const char *variable;
    const char *prefix;   /* of the names that it moves */
    const char *replaced; /* the start of such a name that its value stands for */
};

/* The last one has no variable. */
extern const struct relocation relocations[];

/* The name's path beneath the variable's value, "" for the value itself, or NULL if it stays. */
const char *relocated_path(const struct relocation *relocation, const struct protected_name *name);

/*
 * The directory on the way to a name that programs need for other files too, or NULL. Reserving an
 * absent name takes its first absent ancestor whole, which must not happen to one of these.
 */
const char *shared_parent_of(const struct protected_name *name);
