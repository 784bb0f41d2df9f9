/* What the resolver's files share. Start reading at resolve.c. */
#pragma once

#include "launcher/resolve/resolve.h"

struct resolver;

/* ---- tree.c ---- */

enum presence {
    ABSENT, /* A placeholder counts as absent. */
    PRESENT,
    UNSEEN, /* Its directory cannot be searched. */
};

/* What a rule can say about a path. rules.c works out what the marks add up to. */
enum mark {
    MARK_ALLOW_WRITE,
    MARK_ALLOW_READ, /* An allow_read names it without a glob. */
    MARK_SHOW,       /* It is readable for another reason, which beats no deny on the same path. */
    MARK_DEVICE,
    MARK_TMPFS,
    MARK_DENY_READ,
    MARK_HIDE_LATER, /* A deny_read names it, but it is absent. */
    MARK_FILE_LATER, /* The same, and that rule does not call it a directory. */
    MARK_HIDE,       /* It is hidden, even if an allow_read names the same path. */
    MARK_PROTECT,    /* It must not be written. */
    MARK_DENY_WRITE, /* The same, and a deny_write names it without a glob. */
    MARK_RESERVE,    /* It is absent and must not be created. */
    MARK_BOUNDARY,   /* An allow_write on an ancestor stops here. */
    MARK_HOME,       /* It is the command's lasting home. */
    MARK_ALIAS,      /* It is a symlink that is another name for a hidden path. */
    MARK_TRAVERSED,  /* A deny rule's path passes through it, as a symlink or before "..". */
    /* These three also go on every directory and symlink that leads to the path. */
    MARK_PIN,       /* The path is denied in some way. */
    MARK_TO_HIDDEN, /* The path is hidden. */
    MARK_PERMANENT, /* The path stays reserved even if the host removes its directory. */
    MARK_COUNT,
};

struct directory_entry {
    const struct directory_entry *next;
    unsigned followers; /* So many entries come after this one. */
    enum file_type type;
    char name[];
};

typedef ARRAY(struct node *) node_array;

/* One path that the resolver has looked at. */
struct node {
    const char *path, *name; /* The path is canonical, but the node itself may be a symlink. */
    struct node *parent;     /* It is NULL for "/". */
    node_array children;     /* Only the nodes that node_keep was called for are here. */
    struct node *next_in_bucket;

    /* These say what the host has here. */
    enum presence presence;
    struct file_status status;
    const char *target;                    /* Only a symlink has one. */
    const char *text;                      /* tree_read sets it. */
    const struct directory_entry *entries; /* tree_list sets them. */
    enum letter_case letter_case;
    int create_error;
    bool is_examined, is_listed, is_unlistable, is_searchable, is_create_known, is_dead_mount;
    bool is_sandbox_own; /* Like /proc/self, it means something else inside. */

    /* These say what was decided. */
    const char *marks[MARK_COUNT]; /* Each is the origin of the first rule that set it. */
    enum denial denial;            /* This is the cause of MARK_PROTECT or MARK_RESERVE. */
    const struct access_rule *rule;
    const char *content, *content_origin; /* The content replaces the file's own. */
    bool is_kept;
    bool is_shown; /* It must exist inside, even if its directory is a tmpfs there. */
    bool has_shown_descendant;
    bool is_rebuilt;  /* It becomes a tmpfs of bind mounts; see rebuild_directory. */
    bool is_settings; /* It lies where tools look for their settings. */
    bool is_git_directory, is_work_tree;
    bool belongs_to_top;           /* It is the git directory of a top, or of a submodule of one. */
    struct node *common_directory; /* A git directory's config is kept there. */
    bool is_users_setting;         /* It is a protected name of the home directory. */
    bool needs_symlink;            /* No other placeholder would pass for an absent file. */
    bool is_above_writable;
    bool adds_nothing;    /* Its allow_write is within another, and it is no project. */
    bool may_be_private;  /* A tmpfs rule leads here. */
    bool may_be_writable; /* An allow_write leads here, perhaps through an untrusted symlink. */

    /* These keep a search from doing its work twice. */
    unsigned member_search, scanned_depth, reserved_places, glob_round;
    const struct traversal *glob_traversed;
    bool is_case_sought;
};

enum { MAX_LISTING_THREADS = 8 };

struct tree {
    const struct view *view;
    struct node *root;
    struct node **buckets;
    size_t bucket_count, node_count;
    unsigned glob_round;
    const struct node *fault; /* The first node that gave an I/O error, or NULL. */
    int fault_reason;
    const struct node *obstacle; /* A node that gave EACCES in the caller's own files, or NULL. */
    struct arena arena, thread_arenas[MAX_LISTING_THREADS];
};

void tree_init(struct tree *tree, const struct view *view);
void tree_free(struct tree *tree);
/* Fails if any path gave an I/O error and could not be hidden instead. */
int tree_check(const struct tree *tree, struct error *error);

/* Returns the node for one name in a directory, spelled as it is on disk. */
struct node *tree_child(struct tree *tree, struct node *directory, const char *name);
/* Says whether the name exists, or might exist because the directory cannot be searched. */
bool tree_may_have(struct tree *tree, struct node *directory, const char *name);
/* Like tree_child, but saves the lstat(2) for a name that a listing gave as a directory. */
struct node *tree_subdirectory(struct tree *tree, struct node *directory, const char *name);
/* Fills `entries`, or returns false if they cannot be known. A file has no entries. */
bool tree_list(struct tree *tree, struct node *directory);
/* Like tree_list, but may leave out unwanted entries to save memory. */
typedef bool entry_filter(const char *name, enum file_type type);
bool tree_list_some(struct tree *tree, struct node *directory, entry_filter *is_wanted);
/* view->list calls this with a struct entry_collector. */
void collect_entry(void *context, const char *name, enum file_type type);
struct entry_collector {
    struct arena *arena;
    const struct directory_entry **entries;
    entry_filter *is_wanted; /* NULL wants all. */
};
/* Returns CASE_UNKNOWN only if no name in the directory has a letter, or it cannot be listed. */
enum letter_case tree_letter_case(struct tree *tree, struct node *directory);
bool tree_ignores_case(struct tree *tree, struct node *directory);
/* Returns the name, with its ASCII letters in lower case if the directory ignores case. */
const char *tree_folded_name(struct tree *tree, struct node *directory, const char *name);
/* Returns the text of a small regular file, or NULL. */
const char *tree_read(struct tree *tree, struct node *file);
/* Returns the node itself if it can be seen, or else its nearest ancestor that can. */
struct node *tree_deepest_seen(struct tree *tree, struct node *node);
/* Returns 0 if the caller can create a name in this directory, or else the errno. */
int tree_create_error(struct tree *tree, struct node *directory);
/* Makes an absent name count as an empty directory of the caller's from now on. */
void tree_assume_directory(struct tree *tree, struct node *node);

bool node_is(const struct node *node, enum file_type type);
/* Returns the topmost absent node among an absent node and its ancestors. */
struct node *node_first_absent(struct node *node);
/* Enters the node and its ancestors in their parents' `children`. Marking does this too. */
void node_keep(struct node *node);
void node_mark(struct node *node, enum mark mark, const char *origin);
void node_mark_with_ancestors(struct node *node, enum mark mark, const char *origin);
/* Makes the node and its ancestors exist inside. */
void node_show(struct node *node);

/* A symlink that a walk followed, or a directory that it left by "..". */
struct traversal {
    struct node *node;
    const struct traversal *earlier;
};

enum walk_outcome {
    WALK_ARRIVED, /* The path leads to `end`, which may be absent. */
    WALK_BLOCKED, /* The path goes on beneath `end`, which cannot be searched or listed. */
    WALK_FAILED,  /* It met ELOOP or ENAMETOOLONG at `end`. */
};

struct path_walk {
    struct node *end;
    const struct traversal *traversed; /* The latest comes first. */
    enum walk_outcome outcome;
    unsigned symlink_count;
};
typedef ARRAY(struct path_walk) path_walks;

struct path_walk walk_at(struct node *node);
/* Continues along an absolute or relative path, and does not follow its last component. */
struct path_walk walk_on(struct tree *tree, struct path_walk from, const char *path);
/* Continues for as long as the walk ends on a symlink. */
struct path_walk walk_follow(struct tree *tree, struct path_walk walk);
/* Does both, starting from a directory. */
struct path_walk walk_path(struct tree *tree, struct node *directory, const char *path);
bool walk_exists(struct path_walk walk);
const struct node *walk_last_symlink(struct path_walk walk);
/* Marks every node that decides where the walk leads. */
void walk_mark(struct path_walk walk, enum mark mark, const char *origin);
/* Makes the same walk work inside, even where it passes through hidden directories. */
void walk_show(struct path_walk walk);

/* ---- listings.c ---- */

/* A directory that need not have a node yet. */
struct listing {
    struct node *parent;
    const char *name;
    const struct directory_entry *entries; /* Only the wanted ones are here. */
    bool is_complete;
};

typedef ARRAY(struct listing) listing_array;

/* Fills in the listings if they are many. The caller must see to each that is not complete. */
void tree_list_ahead(struct tree *tree, const listing_array *listings, entry_filter *is_wanted);

/* ---- glob.c ---- */

struct match {
    struct path_walk walk;
    const struct path_rule *rule;
    bool is_named; /* The rule spells this path out; no wildcard found it. */
};
typedef ARRAY(struct match) match_array;

/*
 * Appends the matches of each rule. A plain path has one, even if it is absent. A glob has one for
 * each name that exists, and a WALK_BLOCKED one for each directory that it cannot look into. If
 * that makes none, it has one WALK_FAILED match.
 */
int glob_expand(struct tree *tree, const path_rules *rules, match_array *matches,
                struct error *error);
/* Says whether a rule ends in a slash or in "**". */
bool glob_is_for_directories(const struct path_rule *rule);
/* Fails if a rule's absent path differs from one on disk only in how its accents are encoded. */
int glob_check_accents(struct tree *tree, const struct path_rule *rule, struct node *absent,
                       struct error *error);

/* ---- resolve.c ---- */

/* One place that an allow_*, devices or tmpfs rule leads to. */
struct allow {
    struct match match;
    enum mark mark;
    bool is_socket;
    const struct traversal *untrusted; /* The first untrusted symlink on the walk, or NULL. */
};

struct git_directory {
    struct path_walk walk;
    struct node *work_tree; /* The directory whose .git led here, or NULL. */
    const char *origin;     /* It is NULL if all the names in the directory are exempt. */
};

/* A value in git's configuration that names something to run. It may be a relative path. */
struct git_reference {
    enum git_reference_kind { GIT_HOOKS, GIT_TEMPLATE, GIT_FSMONITOR } kind;
    const char *value;
    const struct node *source; /* It is NULL for the environment. */
};
typedef ARRAY(struct git_reference) git_references;

struct resolver {
    const struct policy *policy;
    const struct caller *caller;
    const path_rules *directory_rules; /* These may ask for a directory to be created. */
    struct plan *plan;
    struct error *error;
    bool is_refused; /* A function that returns no result has filled in `error`. */

    struct tree tree;
    struct node *dev, *proc, *working;
    struct node *home; /* It is NULL if the caller has none. */
    /* The `home` key acts as these deny_read and tmpfs rules, and as an allow_write. */
    path_rules hidden_homes, private_home;
    struct path_walk lasting_home; /* Its end is NULL if there is none. */
    ARRAY(struct allow) allows;
    ARRAY(struct git_directory) git_directories; /* One appears once for each walk to it. */
    git_references global_git_references;
    node_array hidden_later;     /* These have MARK_HIDE_LATER. */
    const char *proc_deny_write; /* The origin of a deny_write in /proc, or NULL. */
    const char *temporary_directory;
    const char *added_user; /* The name that was added to /etc/passwd, or NULL. */
};

/* resolve.c lists the stages in order, and says what each one does. */
typedef int resolver_stage(struct resolver *resolver);
resolver_stage mark_system_directories, mark_shared_memory, show_system_directories; /* system.c */
resolver_stage hide_ssh_includes, replace_system_files;                              /* etc.c */
resolver_stage plan_absent_directories, find_allows, mark_allows, show_allows,
    show_usr_symlinks; /* allow.c */
resolver_stage mark_deny_read, mark_deny_write, deny_past_unsearchable,
    show_denied_names;                                                         /* deny.c */
resolver_stage find_exemptions;                                                /* names.c */
resolver_stage mark_protected;                                                 /* protected.c */
resolver_stage check_work_trees;                                               /* git.c */
resolver_stage write_rules;                                                    /* rules.c */
resolver_stage write_mounts;                                                   /* mounts.c */
resolver_stage choose_broker, write_globs, outlast_host_saves, hand_to_broker; /* broker.c */
resolver_stage choose_home, check_home, furnish_home;                          /* home.c */
resolver_stage check_enforceable, choose_scratch, write_landlock_rules;        /* landlock.c */
resolver_stage write_network;                                                  /* network.c */
resolver_stage find_working_directory, check_working_directory, choose_temporary_directory,
    write_process; /* process.c */

/* Runs the stages that mark paths, in a new tree. */
int mark_paths(struct resolver *resolver, const struct view *view);
void resolver_free(struct resolver *resolver);
/* Copies a string into the Plan, which outlives both the tree and the Policy. */
const char *plan_copy(struct resolver *resolver, const char *string);
void add_warning(struct resolver *resolver, const char *format, ...) PRINTF_LIKE(2);
void note_absent(struct resolver *resolver, const struct path_rule *rule);

/* ---- allow.c ---- */

/* Returns the topmost allow_write at or above a node, whatever is denied between them, or NULL. */
const struct node *writable_tree_of(const struct node *node);
int check_untrusted_symlinks(struct resolver *resolver, const struct allow *allow);
/* Has an absent directory and its absent ancestors created on the host, with mode 0700. */
void plan_private_directory(struct resolver *resolver, struct node *node, const char *origin);
/* With `user`, has the directory at the walk's end created for that user if it is absent. */
void plan_user_directory(struct resolver *resolver, struct path_walk walk);
/* Replaces a read-only directory with a tmpfs that has each of its entries bound back. */
bool rebuild_directory(struct tree *tree, struct node *directory);
/* Makes sure that there is a directory to mount on, even if the host has none. */
int make_mount_point(struct resolver *resolver, struct node *node, const char *origin);

/* ---- broker.c ---- */

/* Says whether a deny_read glob can come to match in a writable tree. */
bool glob_reaches_writable(const struct plan *plan, const struct path_glob *glob);

/* ---- deny.c ---- */

/* These keep the command from making the walk lead elsewhere. */
void pin_walk(struct resolver *resolver, struct path_walk walk, enum denial denial,
              const char *origin);
void pin_walk_to_hidden(struct resolver *resolver, struct path_walk walk, const char *origin);
/* Pins the walk, and keeps its end from being written or created. */
void deny_writing(struct resolver *resolver, struct path_walk walk, enum denial denial,
                  const char *origin);

/* ---- home.c ---- */

struct passwd_field {
    const char *start;
    size_t length;
};

/* Finds a user's home directory in the text of passwd(5). `start` is NULL if it is not there. */
struct passwd_field passwd_home_field(const char *passwd, uid_t uid);

enum { MAX_HOMES = 2 };

/* Gives $HOME, and then the home in /etc/passwd if that differs. The rest is filled with NULL. */
void find_callers_homes(struct resolver *resolver, const char *paths[MAX_HOMES]);

/* ---- names.c ---- */

/* Returns the ancestor of a name that programs need for other files too, such as .config, or NULL.
 * Reserving a name takes its first absent ancestor whole, which must not happen to one of these. */
const char *shared_parent_of(const struct protected_name *name);
/* Says whether `unprotect` covers `path` within `directory`, which is the protected `name`. */
bool is_exempt(struct resolver *resolver, const struct node *directory, const char *path,
               const char *name);
bool is_exempt_by_own_path(const struct resolver *resolver, const struct node *file);

/* ---- protected.c ---- */

/* Says whether a directory is the top of a writable tree, the working directory or the home. */
bool is_top(const struct resolver *resolver, const struct node *directory);

enum if_absent { SKIP_IF_ABSENT, RESERVE_IF_ABSENT, RESERVE_PERMANENTLY /* See MARK_PERMANENT. */ };

/* Protects `path` within `directory` as the protected `name`. Returns the node that it leads to,
 * or NULL if it is exempt. */
struct node *protect_name(struct resolver *resolver, struct node *directory, const char *path,
                          const char *name, enum if_absent if_absent);
/* Protects all of a directory that cannot be searched or listed. */
void protect_unseen(struct resolver *resolver, struct node *directory);
/* `pointer` is the symlink or config file that led to the walk's end, or NULL. A target that is
 * meant for it has the word `purpose` in its path. */
void check_reach(struct resolver *resolver, struct path_walk walk, const struct node *pointer,
                 const char *purpose, const char *origin);

/* ---- git.c ---- */

/* These two add to `git_directories`, which protect_git_directories then works through. */
void find_git_entry(struct resolver *resolver, struct node *directory);
void find_bare_git_directory(struct resolver *resolver, struct node *directory);
void protect_git_directories(struct resolver *resolver);
void read_global_git_config(struct resolver *resolver);
void forbid_bare_layout(struct resolver *resolver, struct node *top);
bool is_git_directory_name(const char *name);
bool uses_reftable(struct resolver *resolver, struct node *directory);

/* ---- system.c ---- */

enum system_kind {
    SYSTEM_DEVICE,  /* The host's device is bound here. */
    SYSTEM_DEVPTS,  /* The sandbox's own terminals are mounted here. */
    SYSTEM_SYMLINK, /* The sandbox has a symlink to `target` here. */
    SYSTEM_TMPDIR,  /* This becomes TMPDIR if no other directory is writable. */
    SYSTEM_PROCESS, /* This differs for each process, as /proc/PID does. */
};

struct system_path {
    const char *path; /* It is NULL in the last entry. */
    enum system_kind kind;
    const char *target;
};
extern const struct system_path system_paths[];

bool is_sandbox_own_path(const char *path);
/* Says whether a node is in /proc, or in /dev but not in /dev/shm. */
bool is_system_path(const struct node *node);
bool has_own_console(struct resolver *resolver);
/* Each returns 1 if the rule needs a mark, 0 if it holds already, and -1 if it cannot hold. */
int admit_allow(struct resolver *resolver, const struct allow *allow);
int admit_deny_read(struct resolver *resolver, const struct match *match);
int admit_deny_write(struct resolver *resolver, const struct match *match);

/* ---- rules.c ---- */

enum visibility { VISIBILITY_HOST, VISIBILITY_DEVICE, VISIBILITY_PRIVATE, VISIBILITY_HIDDEN };

/* What the marks at and above a node add up to so far. The strings are the origins of rules. */
struct state {
    enum visibility visibility;
    const char *read_origin;
    const char *allow_write, *deny_write; /* Each is NULL if no such rule is in force. */
    enum denial denial;
    bool is_reserved, is_home;
};

/* With no rule, everything is readable and nothing is writable. */
extern const struct state default_state;

/* Returns the state of a node, given that of its directory. */
struct state state_within(struct state directory, const struct node *node);
struct state state_of(const struct node *node);
/* These say whether writes reach the host, and whether the host's file can be seen. */
bool state_is_writable(struct state state);
bool state_shows_host(struct state state);

/* ---- process.c ---- */

/* Returns the caller's value for an environment variable, or NULL. */
const char *callers_variable(const struct resolver *resolver, const char *name);
