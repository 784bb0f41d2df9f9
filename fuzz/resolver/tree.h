/* A scenario's files, in memory. Absent paths that matter are nodes too. */
#pragma once

#include "fuzz/resolver/scenario.h"
#include "launcher/resolve/resolve.h"

enum node_type {
    NODE_ABSENT,
    NODE_DIRECTORY,
    NODE_FILE,
    NODE_LINK,
    NODE_PLACEHOLDER, /* another run's */
    NODE_SOCKET,
    NODE_DEVICE,
};

struct node {
    size_t index;
    struct node *parent, *children, *sibling; /* the top has no parent */
    const char *name, *path;
    enum node_type type;
    mode_t mode;
    mode_t closed_by; /* the owner's bits that the scenario takes from a directory's mode */
    const char *text; /* a file's content or a link's target */
    bool is_foreign, is_mount, is_broken;
    bool is_system; /* at or under /dev, /proc or TOOLS_DIRECTORY, which the oracle leaves out */
    bool is_new;    /* a directory that the launch makes */
    bool is_shared_parent; /* one that an earlier launch made, to reserve names in it */
    struct node *leads_to; /* once links are followed, if the oracle is sure of it */
    unsigned marks[2];     /* the oracle's, for each of its readings */
};
typedef ARRAY(struct node *) node_array;

struct tree {
    struct view view;
    node_array nodes;                       /* parents first */
    struct node *top, *cwd, *home, *binary; /* the last two may be NULL */
    node_array policy_files;
    bool caller_is_root;
    bool has_owners_rights; /* no mode of the caller's directories counts */
    bool lists_backwards;
    struct arena arena;
};

#define FOR_EACH_CHILD(child, directory) \
    for (struct node *child = (directory)->children; child; child = child->sibling)

/* Where the live mode keeps its programs. Every scenario may read it. */
#define TOOLS_DIRECTORY "/tools"

void tree_build(struct tree *tree, const struct scenario *scenario);
void tree_release(struct tree *tree);
/* Opens the caller's closed directories, or closes them again. False if there is none. */
bool tree_flip_closed_directories(struct tree *tree);

/* These two follow no link, and add an absent node where there is none. */
struct node *tree_entry(struct tree *tree, struct node *parent, const char *name);
struct node *tree_node(struct tree *tree, const char *path);

/* NULL unless there is a node already. */
const struct node *tree_find(const struct tree *tree, const char *path);
/* NULL unless it exists. */
struct node *node_child(const struct node *parent, const char *name);
bool node_is_within(const struct node *node, const struct node *directory);
/* Whether the mode gives the caller's uid all of `access` (R_OK and so on). */
bool node_mode_allows(const struct node *node, int access);
/* The same for nsbox outside the sandbox, where root has its capabilities. */
bool tree_allows(const struct tree *tree, const struct node *node, int access);
