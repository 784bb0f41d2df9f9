/* What the resolver's stages share. resolve.c runs them in order. */
#pragma once

#include "launcher/resolve/glob.h"
#include "launcher/resolve/resolve.h"
#include "launcher/resolve/state.h"

/* One place that an allow_*, devices or tmpfs rule leads to. */
struct grant {
    struct match match;
    enum mark mark;
    bool is_socket;
    const struct trail *suspect; /* see first_planted_link */
};

/* An `unprotect` item read as a path: a place, and the parts of a glob that go on from there. */
struct lifted_path {
    const struct node *base;
    const char **parts;
};

struct git_directory {
    struct route route;
    struct node *work_tree; /* the directory whose .git led here, or NULL */
    const char *origin;     /* of a protection in it; NULL if all its names are lifted */
};

/* A value in git's configuration that names something to run. It may be a relative path. */
struct git_reference {
    enum git_reference_kind { GIT_HOOKS, GIT_TEMPLATE, GIT_FSMONITOR } kind;
    const char *value;
    const struct node *source; /* NULL for the environment */
};
typedef ARRAY(struct git_reference) git_references;

struct resolver {
    const struct policy *policy;
    const struct caller *caller;
    const path_rules *directory_rules; /* those that may ask for a directory to be made */
    struct plan *plan;
    struct error *error;

    struct tree tree;
    struct node *dev, *proc, *working;
    struct node *home; /* NULL if the caller has none */
    ARRAY(struct grant) grants;
    ARRAY(struct lifted_path) lifted_paths;
    ARRAY(struct git_directory) git_directories; /* once for each way to it */
    const char *proc_seal;                       /* the origin of a deny_write in /proc, or NULL */
    const char *temporary_directory;
    git_references global_git_references; /* those that hold for every repository */
    bool is_refused;                      /* a protection has filled `error` */
};

/* resolve.c */
/* The first stages: follows every rule in a new tree. */
int mark_paths(struct resolver *resolver, const struct view *view);
void resolver_free(struct resolver *resolver);
void add_warning(struct resolver *resolver, const char *format, ...) PRINTF_LIKE(2);
void note_absent(struct resolver *resolver, const struct path_rule *rule);

/* allow.c */
int find_grants(struct resolver *resolver);
/* Has an absent directory made on the host with mode 0700, and those on the way to it. */
void plan_private_directory(struct resolver *resolver, struct node *node, const char *origin);
int mark_grants(struct resolver *resolver);
int show_grants(struct resolver *resolver);

/* planted.c */
/* The topmost allow_write at or above a node, whatever is denied between them, or NULL. */
const struct node *writable_tree_of(const struct node *node);
/* The trail up to the first link that the command may have planted, or NULL if it passes none. */
const struct trail *first_planted_link(struct route route);
int check_planted_links(struct resolver *resolver, const struct grant *grant);

/* network.c */
/* A Unix socket that the bridge dials is a grant too, though nothing is mounted for it. */
int write_network(struct resolver *resolver);

/* deny.c */
int mark_deny_read(struct resolver *resolver);
int mark_deny_write(struct resolver *resolver);
int report_dead_grants(struct resolver *resolver);
int show_denied_names(struct resolver *resolver);
/* The route cannot be led elsewhere. */
void fix_route(struct resolver *resolver, struct route route, const char *origin);
/* The same, for one that leads to something hidden. */
void fix_hidden_route(struct resolver *resolver, struct route route, const char *origin);
/* The same, and nothing can be written or created where it leads. */
void ban_writing(struct resolver *resolver, struct route route, enum mark mark, const char *origin);

/* closed.c */
int look_past_closed_directories(struct resolver *resolver);

/* placeholder_form.c */
/* The form that holds this name best while it is absent. */
enum placeholder choose_placeholder(struct resolver *resolver, const struct node *node);

/* protected.c */
int mark_protected(struct resolver *resolver);
enum if_absent {
    SKIP_IF_ABSENT,
    HOLD_IF_ABSENT,
    HOLD_WITH_ITS_WAY, /* also if the host removes a directory above it during the run */
};
/* Protects `path` within `directory`. It is `name` on the protected list. Returns where it leads,
 * or NULL if it is lifted. */
struct node *protect_name(struct resolver *resolver, struct node *directory, const char *path,
                          const char *name, enum if_absent if_absent);
/* For a directory that cannot be searched or listed. */
void protect_unseen(struct resolver *resolver, struct node *directory);

/* reach.c */
/* Warns or refuses before the end of a route is protected, if that takes more than the user would
 * expect. `pointer` is the symlink or config file that led there, or NULL. A target that is meant
 * for it has `purpose` in its path. */
void check_reach(struct resolver *resolver, struct route route, const struct node *pointer,
                 const char *purpose, const char *origin);

/* git.c */
void forbid_bare_layout(struct resolver *resolver, struct node *top);
void find_git_entry(struct resolver *resolver, struct node *directory);
void find_bare_git_directory(struct resolver *resolver, struct node *directory);
bool is_git_directory_name(const char *name);
/* By its path within a git directory alone. */
bool is_protected_in_git(const char *path);
void protect_git_directories(struct resolver *resolver);

/* git_config.c */
void read_global_git_config(struct resolver *resolver);
/* Protects what a repository's configuration names. `work_tree` may be NULL. */
void follow_git_config(struct resolver *resolver, struct node *directory, struct node *work_tree);
void find_submodules(struct resolver *resolver, struct node *work_tree);
int check_work_trees(struct resolver *resolver);

/* unprotect.c */
void find_lifted_paths(struct resolver *resolver);
bool is_lifted(struct resolver *resolver, const struct node *directory, const char *path,
               const char *name);
bool is_lifted_by_own_path(const struct resolver *resolver, const struct node *file);

/* system.c: /dev, /proc and /sys */
int mark_system_directories(struct resolver *resolver);
/* /dev/shm is private unless a rule asks for the host's. */
int mark_shared_memory(struct resolver *resolver);
int show_system_directories(struct resolver *resolver);
/* Whether the sandbox has its own in place of the host's, with no rule to change that. */
bool is_system_path(const struct node *node);
/* Whether the caller's terminal appears as /dev/console. It does unless a rule names that. */
bool has_own_console(struct resolver *resolver);
/* Each returns 1 if the rule is to be marked, 0 if it holds already, and -1 if it cannot hold. */
int admit_grant(struct resolver *resolver, const struct grant *grant);
int admit_deny_read(struct resolver *resolver, const struct match *match);
int admit_deny_write(struct resolver *resolver, const struct match *match);

/* directories.c */
/* Gives a tmpfs or the like a directory to sit on, even if the host has none. */
int make_room(struct resolver *resolver, struct node *node, const char *origin);
int find_working_directory(struct resolver *resolver);
int check_working_directory(struct resolver *resolver);
int choose_temporary_directory(struct resolver *resolver);
int show_usr_links(struct resolver *resolver);

/* etc.c */
int hide_ssh_includes(struct resolver *resolver);
int replace_name_files(struct resolver *resolver);
int name_the_caller(struct resolver *resolver);

/* letter_case.c */
int check_letter_case(struct resolver *resolver);

/* settings.c */
int find_settings(struct resolver *resolver);
/* Whether a hidden path is a tool's settings, and no part of a project. */
bool may_seem_absent(struct resolver *resolver, const struct node *node);

/* steps.c */
int write_steps(struct resolver *resolver);
/* zones.c */
int write_zones(struct resolver *resolver);
int write_exemptions(struct resolver *resolver);

/* process.c */
int write_process(struct resolver *resolver);
/* The value that the caller has for a variable, or that set_env gives it. NULL if none. */
const char *callers_variable(const struct resolver *resolver, const char *name);
const char *policys_variable(const struct resolver *resolver, const char *name);
