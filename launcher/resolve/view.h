/* All that the resolver sees of the files, so that a tree in memory can stand in for the host. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/base.h"
#include "launcher/plan.h"

enum file_type { FILE_REGULAR, FILE_DIRECTORY, FILE_LINK, FILE_SOCKET, FILE_DEVICE, FILE_OTHER };

struct file_status {
    enum file_type type;
    mode_t permissions; /* with the sticky bit */
    bool is_callers;    /* so the command could change the permissions */
    enum placeholder placeholder;
};

/* How a directory compares names. */
enum letter_case {
    CASE_UNKNOWN,
    CASE_MATTERS,
    CASE_IGNORED,           /* all spellings share one dentry, and so one mount */
    CASE_IGNORED_BY_SERVER, /* each spelling has a dentry of its own */
};

struct view;
typedef int view_work(const struct view *view, void *context);

/* Paths are canonical but for their last name, which is never followed. Failure is -1 and errno. */
struct view {
    int (*stat)(const struct view *view, const char *path, struct file_status *status);
    int (*read_link)(const struct view *view, const char *path, struct text *target);
    /* Calls `found` for each entry but "." and "..", in any order. */
    int (*list)(const struct view *view, const char *path,
                void (*found)(void *context, const char *name, enum file_type type), void *context);
    /* The bytes of a small regular file, such as a .git pointer. */
    int (*read)(const struct view *view, const char *path, struct text *content);
    /* 0 if the caller can make a name in this directory; otherwise EACCES, EPERM or EROFS. */
    int (*can_create)(const struct view *view, const char *directory);
    /* Runs `work` with a view that can list and search the caller's directories whatever their
     * modes. Returns its result, or fills `error` if it could not run. */
    int (*as_owner)(const struct view *view, view_work *work, void *context, struct error *error);

    /* The rest may be NULL in a view that has no such file systems. */
    /* The letter_case of the directory that holds `path`, which exists, as far as its name shows.
     */
    int (*letter_case)(const struct view *view, const char *path);
    /* Whether `path` is a mount point whose file system does not answer the caller. */
    bool (*is_dead_mount)(const struct view *view, const char *path);
};

extern const struct view host_view;
