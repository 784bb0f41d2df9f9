/* The paths that the resolver has looked at: one node each, with what the rules say of it. */
#pragma once

#include "base/base.h"
#include "launcher/resolve/view.h"

enum presence {
    ABSENT, /* a placeholder counts as absent */
    PRESENT,
    UNSEEN, /* its directory cannot be searched */
};

/* What a rule can say of a path. state.c says what the marks add up to. */
enum mark {
    MARK_ALLOW_WRITE,
    MARK_ALLOW_READ, /* named without a glob */
    MARK_SHOW,       /* any other leave to read; it lifts no deny on the same path */
    MARK_DEVICE,
    MARK_TMPFS,
    MARK_DENY_READ,
    MARK_HIDE,       /* a deny_read that no allow_read on the same path lifts */
    MARK_DENY_WRITE, /* named without a glob */
    MARK_PROTECT,    /* any other ban on writing */
    MARK_HOLD,       /* an absent name that needs a placeholder */
    MARK_PIN,        /* on the way to a denied path */
    MARK_TO_HIDDEN,  /* on the way to a hidden one */
    MARK_LASTING,    /* on the way to a ban on writing that is more than a find of the scan */
    MARK_BY_RULE,    /* on the way to what a deny_write names */
    MARK_ALIAS,      /* a link that is another name for a hidden path */
    MARK_FENCE,      /* an allow_write from above stops here */
    MARK_COUNT,
};

struct directory_entry {
    const struct directory_entry *next;
    enum file_type type;
    char name[];
};

typedef ARRAY(struct node *) node_array;

struct node {
    const char *path, *name; /* canonical, but the last name may be a link */
    struct node *parent;     /* NULL for "/" */
    node_array children;     /* only those that were kept */
    struct node *next_in_bucket;

    /* What the host has here. */
    enum presence presence;
    struct file_status status;
    const char *target;                    /* of a link */
    const char *text;                      /* of a file, after tree_read */
    const struct directory_entry *entries; /* of a directory, after tree_list */
    enum letter_case letter_case;          /* of a directory, once a name in it has shown that */
    int create_error;
    bool is_dead_mount; /* hidden, since nothing can be known of what it holds */
    bool is_examined, is_listed, is_unlistable, is_searchable, is_create_known;
    bool is_sandbox_own; /* means something else inside, as /proc/self does; never followed */

    /* What was decided. */
    const char *marks[MARK_COUNT]; /* the origin of the first rule that says so */
    const char *content;           /* replaces the file's own */
    const char *content_origin;
    bool is_settings; /* lies where tools look for their settings */
    bool is_kept;     /* among its parent's children */
    bool is_shown;    /* exists inside, even if its directory is a tmpfs */
    bool is_way;      /* something beneath it is shown */
    bool is_rebuilt;  /* a tmpfs of binds, to make room for a name the host lacks */
    bool is_git_directory, is_work_tree;
    struct node *common_directory; /* of a git directory: the one that has its config */
    bool is_users_setting;         /* its placeholder takes the form that suits a home directory */
    bool needs_symlink;            /* no other placeholder would pass for an absent file */
    bool is_above_writable;
    bool may_be_writable; /* an allow_write leads here, perhaps through a planted link */

    /* What keeps searches from doing their work twice. */
    unsigned member_search, scanned_depth, reserved_places, glob_round;
    const struct trail *glob_trail;
};

struct tree {
    const struct view *view;
    struct node *root;
    struct node **buckets;
    size_t bucket_count, node_count;
    unsigned glob_round;
    const struct node *fault; /* the first that the host failed to answer for, or NULL */
    int fault_reason;
    /* What refused a look within a directory of the caller's, or NULL. The caller's own come first.
     */
    const struct node *obstacle;
    struct arena arena;
};

void tree_init(struct tree *tree, const struct view *view);
void tree_free(struct tree *tree);
/* Fails if the host ever failed to answer for a path that could not be hidden instead. */
int tree_check(const struct tree *tree, struct error *error);

/* The node for one name in a directory, spelled as on disk. The host is asked once. */
struct node *tree_child(struct tree *tree, struct node *directory, const char *name);
/* The same for a name that a listing gave as a directory, without asking again. */
struct node *tree_subdirectory(struct tree *tree, struct node *directory, const char *name);
/* Fills `entries`. False if they cannot be known; what is no directory has none. */
bool tree_list(struct tree *tree, struct node *directory);
/* The same, but `entries` may lack those that are not wanted. That saves their memory. */
typedef bool entry_filter(const char *name, enum file_type type);
bool tree_list_some(struct tree *tree, struct node *directory, entry_filter *is_wanted);
/* CASE_UNKNOWN only if no name in the directory has a letter, or it cannot be listed. */
enum letter_case tree_letter_case(struct tree *tree, struct node *directory);
bool tree_ignores_case(struct tree *tree, struct node *directory);
/* The name with its ASCII letters in lower case if the directory ignores case, or else as it is. */
const char *tree_folded_name(struct tree *tree, struct node *directory, const char *name);
/* The text of a small regular file, or NULL. */
const char *tree_read(struct tree *tree, struct node *file);
/* The node itself if it can be seen, or else the nearest directory above it that can. */
struct node *tree_deepest_seen(struct tree *tree, struct node *node);
/* 0 if the caller can make a name in this directory, or else the reason as an errno. */
int tree_create_error(struct tree *tree, struct node *directory);
/* From now on, an absent name counts as an empty directory of the caller's. */
void tree_assume_directory(struct tree *tree, struct node *node);

bool node_is(const struct node *node, enum file_type type);
/* The topmost absent node on the way to an absent one. */
struct node *node_first_absent(struct node *node);
/* Enters it, and the directories above it, among their parents' children. */
void node_keep(struct node *node);
void node_mark(struct node *node, enum mark mark, const char *origin);
/* Marks it and every directory above it. */
void node_mark_way(struct node *node, enum mark mark, const char *origin);
/* Makes it, and the way to it, exist inside. */
void node_show(struct node *node);
