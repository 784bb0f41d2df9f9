/*
 * Checks the resolver against an oracle that shares none of its logic. A scenario becomes a tree in
 * memory; the resolver's Plan for it becomes a model of the mount table; and the rights that the
 * model gives at each path must agree with those that the oracle derives from the policy.
 */
#pragma once

#include <stdint.h>

#include "conf/conf.h"
#include "launcher/resolve/resolve.h"

/* A file tree, a caller and a policy, as lines of text: "KIND SUBJECT [DETAIL]". */

enum line_kind {
    /* The tree. A line that contradicts an earlier one is passed over. */
    LINE_DIRECTORY, /* PATH [MODE] */
    LINE_FOREIGN,   /* PATH [MODE]: another user's directory */
    LINE_MOUNT,     /* PATH: a directory that is a file system of its own */
    LINE_FILE,      /* PATH [CONTENT] */
    LINE_LINK,      /* PATH TARGET */
    LINE_PLACEHOLDER,
    LINE_SOCKET,
    LINE_DEVICE,
    LINE_BROKEN, /* PATH: listing or reading it gives EIO */
    /* The caller. */
    LINE_CWD,
    LINE_HOME,
    LINE_BINARY,
    LINE_CONF,
    LINE_UID,
    LINE_ENV, /* NAME=VALUE */
    /* The policy. */
    LINE_ALLOW_WRITE,
    LINE_ALLOW_READ,
    LINE_DENY_WRITE,
    LINE_DENY_READ,
    LINE_TMPFS,
    LINE_UNPROTECT,
    LINE_DEPTH,
    LINE_OWN_HOME, /* "private" or PATH, for the key `home` */
    LINE_FLAG,     /* any other flag, whole */
    LINE_KINDS,
};

struct line {
    enum line_kind kind;
    const char *subject, *detail; /* `detail` may be empty */
};

struct scenario {
    ARRAY(struct line) lines;
    struct arena arena;
};

/* Passes over what it cannot read, so that any bytes are a scenario. */
void scenario_parse(struct scenario *scenario, const char *bytes, size_t length);
void scenario_print(struct text *text, const struct scenario *scenario);
void scenario_free(struct scenario *scenario);
void scenario_remove(struct scenario *scenario, size_t index);

/* The subject of the last line of this kind, or `otherwise`. */
const char *scenario_value(const struct scenario *scenario, enum line_kind kind,
                           const char *otherwise);
/* Only a scenario with this flag has a host that can run the broker. */
#define BROKER_FLAG "--broker=yes"
bool scenario_has_broker(const struct scenario *scenario);
/* The flag for a line of the policy, or NULL for any other line. */
char *line_flag(struct arena *arena, const struct line *line);

/* Random scenarios, and small changes to one. The same seed gives the same result. */

void scenario_generate(struct scenario *scenario, uint64_t seed);
void scenario_mutate(struct scenario *scenario, uint64_t seed);

/* A scenario's files, in memory. Absent paths that matter are nodes too. */

enum node_type {
    NODE_ABSENT,
    NODE_DIRECTORY,
    NODE_FILE,
    NODE_SYMLINK,
    NODE_PLACEHOLDER, /* another run's */
    NODE_SOCKET,
    NODE_DEVICE,
};

struct mock_node {
    size_t index;
    struct mock_node *parent, *children, *sibling; /* the top has no parent */
    const char *name, *path;
    enum node_type type;
    mode_t mode;
    mode_t closed_by; /* the owner's bits that the scenario takes from a directory's mode */
    const char *text; /* a file's content or a symlink's target */
    bool is_foreign, is_mount, is_broken;
    bool is_system; /* at or under /dev, /proc or TOOLS_DIRECTORY, which the oracle leaves out */
    bool is_new;    /* a directory that the launch makes */
    bool is_shared_parent;      /* one that an earlier launch made, to reserve names in it */
    struct mock_node *leads_to; /* once symlinks are followed, if the oracle is sure of it */
    unsigned marks[2];          /* the oracle's, for each of its readings */
};
typedef ARRAY(struct mock_node *) mock_nodes;

struct mock_tree {
    struct view view;
    mock_nodes nodes;                            /* parents first */
    struct mock_node *top, *cwd, *home, *binary; /* the last two may be NULL */
    mock_nodes policy_files;
    bool caller_is_root;
    bool has_owners_rights; /* no mode of the caller's directories counts */
    bool lists_backwards;
    struct arena arena;
};

#define FOR_EACH_CHILD(child, directory) \
    for (struct mock_node *child = (directory)->children; child; child = child->sibling)

/* Where the live mode keeps its programs. Every scenario may read it. */
#define TOOLS_DIRECTORY "/tools"

void tree_build(struct mock_tree *tree, const struct scenario *scenario);
void tree_release(struct mock_tree *tree);
/* Opens the caller's unsearchable directories, or closes them again. False if there is none. */
bool tree_flip_unsearchable_directories(struct mock_tree *tree);

/* These two follow no symlink, and add an absent node where there is none. */
struct mock_node *tree_entry(struct mock_tree *tree, struct mock_node *parent, const char *name);
struct mock_node *tree_node(struct mock_tree *tree, const char *path);

/* NULL unless there is a node already. */
const struct mock_node *tree_find(const struct mock_tree *tree, const char *path);
/* NULL unless it exists. */
struct mock_node *node_child(const struct mock_node *parent, const char *name);
bool node_is_within(const struct mock_node *node, const struct mock_node *directory);
/* Whether the mode gives the caller's uid all of `access` (R_OK and so on). */
bool node_mode_allows(const struct mock_node *node, int access);
/* The same for nsbox outside the sandbox, where root has its capabilities. */
bool tree_allows(const struct mock_tree *tree, const struct mock_node *node, int access);

/* What a command can do at a node. The oracle, the model and the live mode all speak in these. */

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
void rights_apply_modes(const struct mock_tree *tree, unsigned *rights);
/* Whether a command has `access` to a directory of the host's at which it has these rights. */
bool rights_open_directory(const struct mock_node *directory, unsigned rights, int access);
/* The name of the first right in the set. */
const char *right_name(unsigned rights);

/* The mount table that a Plan's operations would build, kept as what each path shows. */

struct model_mount {
    bool is_read_only;
    bool is_own; /* a tmpfs of the sandbox's */
};

enum content { SHOWS_NOTHING, SHOWS_HOST, SHOWS_DIRECTORY, SHOWS_FILE, SHOWS_SYMLINK };

struct model_place {
    enum content content;
    struct model_mount *mount;
    mode_t mode;          /* of a directory of the sandbox's own */
    bool is_mount_point;  /* anywhere in the namespace, visible or not */
    bool is_reserved;     /* by a placeholder */
    bool is_pinned;       /* by the broker, with no mount */
    bool is_hidden_later; /* it is absent, and gets a mask if the host creates it */
    bool is_refused;      /* it is absent, and the broker will not create it */
};

struct model {
    const struct mock_tree *tree;
    struct model_place *places; /* one for each node */
    unsigned *rights;           /* likewise, before the modes are applied */
    struct arena arena;
};

/* Adds the nodes that the operations name. No node may be added once there is a model. */
void model_prepare(struct mock_tree *tree, const struct plan *plan);
/* Fails on an operation that the kernel would refuse, or that breaks a promise of launcher/plan.h.
 */
int model_build(struct model *model, struct mock_tree *tree, const struct plan *plan,
                struct error *error);
/* Corrects the rights in the trees that the broker guards. model_build calls it. */
bool model_guards_only_absent_names(const struct plan *plan, const struct mock_node *node);
void model_apply_broker(struct model *model, const struct plan *plan);
/* Whether the broker guards a name at or beneath the node that it would let a command remove. */
bool model_holds_nested_name(const struct plan *plan, const struct mock_node *node);
void model_free(struct model *model);

/*
 * What a policy means, worked out path by path, with no mounts and none of the resolver's code.
 *
 * The manual leaves some things open, so the oracle reads each policy twice: as loosely and as
 * strictly as the manual allows. What both readings allow is owed; what neither allows is
 * forbidden.
 */

enum reading { LOOSE, STRICT };

struct verdict {
    bool may_fail;         /* the launch may be refused */
    const char *must_fail; /* why it has to be, or NULL */
    bool must_warn;        /* of an absent allow_write */
    /* A rule leads into /dev or /proc, a glob is also a name, or a directory to make is a
     * placeholder.
     */
    bool differs_on_disk;
    mock_nodes may_make,
        must_make; /* the directories at the end of an allow_write with a final slash */
};

/* Marks the tree's nodes, and adds the absent ones that the policy bears on. */
void oracle_evaluate(struct verdict *verdict, struct mock_tree *tree,
                     const struct scenario *scenario);
/* The value of `home`, or NULL if there is none, or if the trial must leave it out as too odd. */
const char *oracle_own_home(const struct mock_tree *tree, const struct scenario *scenario);
void verdict_free(struct verdict *verdict);
/* Fills both arrays, a set of rights for each node of a tree that has been evaluated. */
void oracle_rights(const struct mock_tree *tree, unsigned *owed, unsigned *allowed);
/* Whether the node is the network's business, or the sandbox's own. */
bool oracle_is_silent(const struct mock_node *node);
/* Whether a mask that hides nothing may be there, to make room for an absent tmpfs. */
bool oracle_may_rebuild(const struct mock_node *node);
/* Whether an allow_write passes a symlink in this directory, or beneath it. */
bool oracle_carries_allow(const struct mock_node *node);
/* Whether a deny_read glob may (STRICT) or must (LOOSE) hide this once the host creates it. */
bool oracle_hides_new_match(const struct mock_node *node, enum reading reading);
/* Whether an allow_write lies at or above the node, whatever is denied. */
bool oracle_was_allowed(const struct mock_node *node);
/* Whether the node lies in a writable tree, by either reading. */
bool oracle_may_write(const struct mock_node *node);

/* One scenario, put through the real resolver and compared with the oracle. */

/* The resolver's answer to one form of the policy. */
struct trial_launch {
    struct invocation invocation;
    struct plan plan;
    struct model model;
    unsigned *rights; /* the model's, with the modes applied */
    bool starts;
    struct error refusal;
};

/* OPENED is the policy as written, before a command closed any of the caller's directories. */
enum form { AS_WRITTEN, REORDERED, LESS_ONE_DENY, OPENED, FORMS };

struct trial {
    const struct scenario *scenario;
    struct mock_tree tree;
    struct caller caller;
    string_array environment; /* ends in NULL */
    struct trial_launch launches[FORMS];
    struct verdict verdict;
    bool is_valid; /* the flags could be read */
};

/* Fails with the first disagreement. The trial must be freed either way. */
int trial_run(struct trial *trial, const struct scenario *scenario, struct error *error);
void trial_free(struct trial *trial);

typedef int scenario_check(const struct scenario *scenario, const void *context,
                           struct error *error);
/* A whole trial, which needs no context. */
scenario_check try_scenario;

/* Drops every line without which `check` still fails, then prints the failure and what is left. */
void report_failure(struct scenario *scenario, scenario_check *check, const void *context);
