/* The resolver turns a Policy and a view of the files into a Plan. It changes nothing on disk. */
#pragma once

#include "launcher/plan.h"

/* What the Plan depends on, besides the policy and the files. */
struct caller {
    const char *start_directory; /* It is canonical. */
    char *const *environment;
    const char *own_binary; /* It is NULL if the program has no path. */
    const char *terminal;   /* The device behind a standard stream, or NULL. */
    const char *host_name;
    pid_t pid;
    uid_t uid;
    gid_t gid;
    int landlock_abi; /* It is 0 if Landlock is absent. */
    enum back_end back_end;
    const char *run_name; /* BACK_END_LANDLOCK needs a file name that nobody can guess. */
    bool can_have_broker;
    const char *broker_obstacle; /* This says why not. */
};

int caller_describe(struct caller *caller, const char *start_directory, struct arena *arena,
                    struct error *error);
/* Checks that the standard streams and the kept descriptors are fit to hand to the command. */
int caller_check_descriptors(const int_array *kept, struct error *error);

enum file_type { FILE_REGULAR, FILE_DIRECTORY, FILE_SYMLINK, FILE_SOCKET, FILE_DEVICE, FILE_OTHER };

struct file_status {
    enum file_type type;
    mode_t permissions; /* They include the sticky bit. */
    bool is_callers;    /* The caller owns it, so the command could chmod it. */
    enum placeholder placeholder;
};

/* How a directory compares names. */
enum letter_case {
    CASE_UNKNOWN,
    CASE_MATTERS,
    CASE_IGNORED,           /* All spellings share one dentry, and so one mount. */
    CASE_IGNORED_BY_SERVER, /* Each spelling has a dentry of its own. */
};

struct view;
typedef int view_work(const struct view *view, void *context);

/*
 * The resolver sees files only through a view, so that tests can give it a tree in memory. Paths
 * are canonical except for their last component, which is never followed. Failure is -1 and errno.
 */
struct view {
    int (*stat)(const struct view *view, const char *path, struct file_status *status);
    int (*read_link)(const struct view *view, const char *path, struct text *target);
    /* Calls `found` for each entry except "." and "..", in any order. */
    int (*list)(const struct view *view, const char *path,
                void (*found)(void *context, const char *name, enum file_type type), void *context);
    /* Reads a small regular file, such as a .git pointer. */
    int (*read)(const struct view *view, const char *path, struct text *content);
    /* Fails with EACCES, EPERM or EROFS if the caller cannot create a name in the directory. */
    int (*can_create)(const struct view *view, const char *directory);
    /* Runs `work` with a view that can list and search the caller's directories whatever their
     * modes. Returns its result, or fills `error` if it could not run. */
    int (*as_owner)(const struct view *view, view_work *work, void *context, struct error *error);
    bool allows_threads; /* Several threads may call `list` at once. */

    /* The last three may be NULL in a view that has no such files. */

    /* Returns the letter_case of the directory that holds `path`, which exists. */
    int (*letter_case)(const struct view *view, const char *path);
    /* Says whether `path` is a mount point whose file system does not answer the caller. */
    bool (*is_dead_mount)(const struct view *view, const char *path);
    /* Says whether a regular file starts as an ELF file does, or can only be executed. */
    bool (*may_be_elf)(const struct view *view, const char *path);
};

extern const struct view host_view;

/* Fills in a zeroed Plan, except for its command. */
int resolve(struct plan *plan, const struct policy *policy, const struct caller *caller,
            const struct view *view, struct error *error);

/* Returns the rule that decides for a path as a user typed it, and sets where that path leads. */
const struct access_rule *resolve_explain(struct plan *plan, const struct caller *caller,
                                          const struct view *view, const char *path,
                                          const char **canonical, struct error *error);

/* ---- starter.c ---- */

/* Adds the policy that --init prints. */
int starter_policy(struct text *text, const struct caller *caller, const struct view *view,
                   struct error *error);

/* ---- names.c ---- */

/* Where a protected name takes effect. */
enum name_place {
    /* It is protected wherever it exists, and reserved at the top of every writable tree. */
    IN_ANY_DIRECTORY = 1 << 0,
    /* It is protected wherever it exists, since any directory can be opened as a project. It is
     * reserved only at the top of a project. */
    IN_PROJECT = 1 << 1,
    /* It is protected and reserved in the home directory, and wherever a variable moves it. */
    IN_HOME = 1 << 2,
    /* It is protected at the top of each work tree that git.c finds. */
    IN_WORK_TREE = 1 << 3,
};

struct protected_name {
    const char *path; /* It is relative to its place, and is the name that `unprotect` takes. */
    unsigned places;
};

/* An environment variable that makes a tool look elsewhere for names of the home directory. */
struct relocation {
    const char *variable;
    const char *prefix;   /* It moves the names that start with this. */
    const char *replaced; /* Its value stands for this first part of such a name. */
};

/* Each table ends with a zeroed entry. */
extern const struct protected_name protected_names[];
extern const struct relocation relocations[];

/* Returns the name's path beneath the variable's value, "" for the value itself, or NULL if the
 * variable does not move this name. */
const char *relocated_path(const struct relocation *relocation, const struct protected_name *name);
/* Says whether a canonical path is a protected name or lies in one, going by its text alone. */
bool path_is_protected(const char *path);
/* Returns the name that a path, relative to any directory of a project, is or lies in, or NULL. */
const char *protected_name_in_project(const char *path);
/* Says whether a directory would take files that `unprotect` covers to where it does not. */
bool path_leaves_exemption(const struct plan *plan, const char *from, const char *to);

/* ---- rules.c ---- */

void sort_rules(struct plan *plan);

/* ---- glob.c ---- */

enum likeness {
    LIKE_EXACTLY,
    LIKE_IN_ANY_CASE,
    LIKE_IN_ANY_FORM, /* An accent may be precomposed (NFC) or decomposed (NFD). */
};

/* Matches one name against one component of a glob. A leading dot is nothing special. */
bool pattern_matches(const char *pattern, const char *name);
/* Returns the one name that a component matches, or NULL if it has a wildcard. */
const char *pattern_literal(struct arena *arena, const char *pattern);
/* Returns the components and a final NULL, without any "." or any repeated or final "**". */
const char **pattern_split(struct arena *arena, const char *pattern);

enum glob_reach {
    GLOB_MISSES,
    GLOB_MAY_MATCH_BENEATH, /* A "**" passes through the path. */
    GLOB_LEADS_THROUGH,     /* Another component does, and so would follow a symlink there. */
    GLOB_COVERS,            /* It matches the path or one of its ancestors. */
};

/* The first takes a relative path, and the second a canonical one. */
enum glob_reach pattern_reach(const char *const *parts, const char *path, enum likeness likeness);
enum glob_reach path_glob_reach(const struct path_glob *glob, const char *path,
                                enum likeness likeness);
/* Does the same for a deny_read glob, given the path's rule. It misses where that rule decides. */
enum glob_reach read_glob_reach(const struct path_glob *glob, const struct access_rule *rule,
                                const char *path, bool is_file, enum likeness likeness);
/* Returns how much of the path an allow rule keeps the glob from hiding. */
size_t glob_overruled_length(const struct path_glob *glob, const char *path);
/* Counts the components that are "**". */
size_t glob_count_any_depth(const struct path_glob *glob);
/* Returns the deny_read glob that hides the path if the host creates it, or NULL. */
const struct path_glob *plan_read_glob(const struct plan *plan, const char *path, bool is_file);
/* Does the same for a path that is named like an editor's copy of such a file. */
const struct path_glob *plan_read_glob_of_original(const struct plan *plan, const char *path);

/* ---- broker.c ---- */

/* Says whether the mount monitor masks a new match of a deny_read glob under this rule. */
bool monitor_masks_matches(const struct plan *plan, const struct access_rule *rule);
