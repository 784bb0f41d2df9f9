/* Follows a path as a thread in the sandbox would, from outside. Changes nothing. */
#pragma once

#include "launcher/plan.h"
#include "seccomp/observer.h"

/* The link in /proc to a thread's working directory, or to one of its descriptors. */
struct directory_link {
    pid_t thread;
    int directory;
    int fd;
};

struct viewpoint {
    const struct plan *plan;
    int root; /* the sandbox's; with no capability, no thread can have another */
    pid_t thread;
    struct directory_link
        last_link; /* kept open, since to look it up costs as much as to read it */
    char
        plain_directory[PATH_MAX]; /* empty, or the last directory that was found to have no link */
};

enum presence {
    PLACE_EXISTS,
    PLACE_ABSENT,        /* but its directory exists. A held name counts as absent. */
    PLACE_PARENT_ABSENT, /* or cannot be searched */
};

struct place {
    char path[PATH_MAX]; /* canonical as far as it exists */
    size_t existing;     /* the length of that part */
    enum presence presence;
    bool has_protected_name; /* its own, or that of a link on the way */
    /* These two are about the part that exists. */
    mode_t type;
    unsigned long mount_flags; /* ST_RDONLY and so on */
};

enum locate_flag { LOCATE_FOLLOW = 1 << 0, LOCATE_IN_DIRECTORY = 1 << 1 };

/* False if the path leads to nothing with a name, such as a pipe or a loop of links. */
bool locate(const struct viewpoint *from, const struct named_path *path, unsigned flags,
            struct place *place);
/* The absolute path that the text spells, which is canonical if it has no link. False at "..". */
bool spell_out(struct viewpoint *from, const struct named_path *path, char spelt[PATH_MAX]);
bool has_no_link(const struct viewpoint *from, const char *spelt);
/* -1 if the thread has gone. */
int open_root_of(pid_t thread);
