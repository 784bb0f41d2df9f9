/*
 * A cache of the files that the resolver has looked at, and path resolution over that cache.
 *
 * Each path is examined once, so all rules see the same files even if the host changes meanwhile.
 * A walk resolves a path as path_resolution(7) describes, and also records each symlink and ".."
 * that it traversed. Whoever can replace one of those can redirect the path, so they are pinned.
 */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "launcher/placeholder.h"
#include "launcher/resolve/internal.h"

enum {
    MAX_SYMLINKS = 40, /* MAXSYMLINKS in the kernel has the same value. */
    FIRST_BUCKET_COUNT = 128,
    SHORT_LISTING = 128, /* Searching a longer listing costs more than lstat(2). */
};

static struct node **bucket_of(const struct tree *tree, const struct node *directory,
                               const char *name)
{
    return &tree->buckets[hash_string((uintptr_t)directory, name) & (tree->bucket_count - 1)];
}

static void add_to_bucket(struct tree *tree, struct node *node)
{
    struct node **bucket = bucket_of(tree, node->parent, node->name);
    node->next_in_bucket = *bucket;
    *bucket = node;
}

static void grow_buckets(struct tree *tree)
{
    struct node **old = tree->buckets;
    size_t old_count = tree->bucket_count;
    tree->bucket_count = old_count ? old_count * 4 : FIRST_BUCKET_COUNT;
    tree->buckets = arena_allocate(&tree->arena, tree->bucket_count * sizeof(struct node *));
    for (size_t i = 0; i < old_count; i++) {
        for (struct node *node = old[i], *next; node; node = next) {
            next = node->next_in_bucket;
            add_to_bucket(tree, node);
        }
    }
}

static struct node *find_or_add(struct tree *tree, struct node *directory, const char *name)
{
    for (struct node *node = *bucket_of(tree, directory, name); node; node = node->next_in_bucket)
        if (node->parent == directory && strcmp(node->name, name) == 0)
            return node;

    size_t directory_length = directory->parent ? strlen(directory->path) : 0,
           name_size = strlen(name) + 1;
    char *path = arena_allocate(&tree->arena, directory_length + 1 + name_size);
    memcpy(path, directory->path, directory_length);
    path[directory_length] = '/';

    struct node *node = arena_allocate(&tree->arena, sizeof *node);
    node->path = path;
    node->name = memcpy(path + directory_length + 1, name, name_size);
    node->parent = directory;
    node->is_sandbox_own = directory->is_sandbox_own || is_sandbox_own_path(path);
    if (++tree->node_count > tree->bucket_count)
        grow_buckets(tree);
    add_to_bucket(tree, node);
    return node;
}

/* Records an EACCES. The modes that were read prove nothing, since another run can chmod a
 * directory for just a moment. A directory that the caller owns is the most useful one to name. */
static void meet_obstacle(struct tree *tree, struct node *node)
{
    node = tree_deepest_seen(tree, node);
    struct node *own = node;
    while (own && !own->status.is_callers)
        own = own->parent ? tree_deepest_seen(tree, own->parent) : NULL;
    if (own == node || (own && !tree->obstacle))
        tree->obstacle = node;
}

/* A dead mount is hidden because it may come back to life, with names that no rule has seen. */
static bool hide_if_dead_mount(struct tree *tree, struct node *node)
{
    if (!node || !node->parent || node->is_searchable || !tree->view->is_dead_mount)
        return false;
    int reason = errno;
    node->is_dead_mount = tree->view->is_dead_mount(tree->view, node->path);
    errno = reason;
    if (!node->is_dead_mount)
        return false;
    node->presence = PRESENT;
    node->status = (struct file_status){.type = FILE_DIRECTORY};
    node->is_examined = node->is_listed = node->is_unlistable = true;
    if (!tree->root->rule) /* If it is found after the rules are written, none depends on it. */
        node_mark(node, MARK_HIDE, "a mount that does not answer");
    return true;
}

/* Interprets errno after a failed call on `node` that needed the permission of `barrier`. */
static enum presence after_failure(struct tree *tree, struct node *node, struct node *barrier)
{
    if (errno == ENOENT || errno == ENOTDIR)
        return ABSENT;
    if (hide_if_dead_mount(tree, node) || hide_if_dead_mount(tree, node->parent))
        return UNSEEN;
    bool is_answer = errno == EACCES || errno == EPERM || errno == ENAMETOOLONG || errno == EFBIG;
    if (!is_answer && !tree->fault) {
        tree->fault = node;
        tree->fault_reason = errno;
    }
    if (errno == EACCES && barrier)
        meet_obstacle(tree, barrier);
    return UNSEEN;
}

/* A listing can show that a name is absent, once an lstat(2) has shown that the directory is
 * searchable. */
static bool may_contain(const struct node *directory, const char *name)
{
    if (!node_is(directory, FILE_DIRECTORY))
        return false;
    if (!directory->is_listed || directory->is_unlistable || !directory->is_searchable)
        return true;
    if (directory->letter_case >= CASE_IGNORED) /* Only the file system knows all that it folds. */
        return true;
    for (const struct directory_entry *entry = directory->entries; entry; entry = entry->next)
        if (entry->followers >= SHORT_LISTING || equals_ignoring_case(entry->name, name))
            return true; /* The file system may ignore letter case. */
    return false;
}

static int read_target(struct tree *tree, struct node *symlink)
{
    struct text target = {0};
    int result = tree->view->read_link(tree->view, symlink->path, &target);
    if (result == 0)
        symlink->target =
            arena_copy_part(&tree->arena, target.length ? target.bytes : "", target.length);
    text_free(&target);
    return result;
}

/* `node` must exist on the host. */
static void learn_letter_case(struct tree *tree, struct node *node)
{
    struct node *directory = node->parent;
    if (!directory || directory->letter_case != CASE_UNKNOWN || !tree->view->letter_case)
        return;
    int letter_case = tree->view->letter_case(tree->view, node->path);
    if (letter_case < 0)
        after_failure(tree, directory, NULL);
    else
        directory->letter_case = (enum letter_case)letter_case;
}

static enum presence ask_host(struct tree *tree, struct node *node)
{
    if (strlen(node->path) >= PATH_MAX || (node->parent && node->parent->is_dead_mount))
        return UNSEEN;
    if (node->parent && !may_contain(node->parent, node->name))
        return ABSENT;
    if (tree->view->stat(tree->view, node->path, &node->status) < 0)
        return after_failure(tree, node, node->parent);
    learn_letter_case(tree, node);
    if (node->status.placeholder != PLACEHOLDER_NONE)
        return ABSENT;
    if (node->status.type == FILE_SYMLINK && !node->is_sandbox_own && read_target(tree, node) < 0)
        return after_failure(tree, node, node->parent);
    /* Other runs can remove a placeholder and make it anew between two looks. */
    if (node->target && strcmp(node->target, PLACEHOLDER_LINK_TARGET) == 0) {
        node->status.placeholder = PLACEHOLDER_LINK;
        node->target = NULL;
        return ABSENT;
    }
    return PRESENT;
}

static struct node *examine(struct tree *tree, struct node *node)
{
    if (node->is_examined)
        return node;
    enum presence presence = ask_host(tree, node);
    node->presence = node->is_dead_mount ? PRESENT : presence;
    node->is_examined = true;
    if (node->parent && node->presence != UNSEEN)
        node->parent->is_searchable = true;
    return node;
}

void tree_init(struct tree *tree, const struct view *view)
{
    *tree = (struct tree){.view = view};
    grow_buckets(tree);
    tree->root = arena_allocate(&tree->arena, sizeof *tree->root);
    *tree->root = (struct node){.path = "/", .name = "", .is_kept = true};
    examine(tree, tree->root);
}

static void free_children(struct node *node)
{
    FOR_EACH (child, &node->children)
        free_children(*child);
    ARRAY_FREE(&node->children);
}

void tree_free(struct tree *tree)
{
    if (tree->root)
        free_children(tree->root);
    arena_free(&tree->arena);
    for (size_t i = 0; i < MAX_LISTING_THREADS; i++)
        arena_free(&tree->thread_arenas[i]);
}

int tree_check(const struct tree *tree, struct error *error)
{
    errno = tree->fault_reason;
    return tree->fault ? fail_errno(error, "cannot look at %s", tree->fault->path) : 0;
}

/* One file must have one node, or rules that spell it differently would not add up. */
static const char *usual_spelling(struct tree *tree, struct node *directory, const char *name)
{
    (void)tree_list(tree, directory);
    for (const struct directory_entry *entry = directory->entries; entry; entry = entry->next)
        if (equals_ignoring_case(entry->name, name))
            return entry->name;
    FOR_EACH (child, &directory->children)
        if (equals_ignoring_case((*child)->name, name))
            return (*child)->name;
    return name;
}

struct node *tree_child(struct tree *tree, struct node *directory, const char *name)
{
    struct node *node = examine(tree, find_or_add(tree, directory, name));
    if (directory->letter_case < CASE_IGNORED || node->is_kept)
        return node;
    const char *usual = usual_spelling(tree, directory, name);
    struct node *same = examine(tree, find_or_add(tree, directory, usual));
    return same->presence == node->presence ? same : node;
}

bool tree_may_have(struct tree *tree, struct node *directory, const char *name)
{
    return tree_child(tree, directory, name)->presence != ABSENT;
}

struct node *tree_subdirectory(struct tree *tree, struct node *directory, const char *name)
{
    struct node *node = find_or_add(tree, directory, name);
    if (!node->is_examined) {
        node->presence = PRESENT;
        node->status.type = FILE_DIRECTORY;
    }
    return node;
}

void collect_entry(void *context, const char *name, enum file_type type)
{
    const struct entry_collector *collector = context;
    if (collector->is_wanted && !collector->is_wanted(name, type))
        return;
    size_t size = strlen(name) + 1;
    struct directory_entry *entry = arena_allocate(collector->arena, sizeof *entry + size);
    entry->next = *collector->entries;
    entry->followers = entry->next ? entry->next->followers + 1 : 0;
    entry->type = type;
    memcpy(entry->name, name, size);
    *collector->entries = entry;
}

bool tree_list_some(struct tree *tree, struct node *directory, entry_filter *is_wanted)
{
    if (!directory->is_listed && node_is(directory, FILE_DIRECTORY)) {
        struct entry_collector collector = {&tree->arena, &directory->entries, is_wanted};
        directory->entries = NULL;
        if (strlen(directory->path) >= PATH_MAX)
            directory->is_unlistable = true;
        else if (tree->view->list(tree->view, directory->path, collect_entry, &collector) < 0)
            directory->is_unlistable = after_failure(tree, directory, directory) == UNSEEN;
        directory->is_listed = !is_wanted;
    }
    return directory->presence != UNSEEN && !directory->is_unlistable;
}

bool tree_list(struct tree *tree, struct node *directory)
{
    return tree_list_some(tree, directory, NULL);
}

enum letter_case tree_letter_case(struct tree *tree, struct node *directory)
{
    if (!tree->view->letter_case)
        return CASE_MATTERS;
    if (directory->letter_case != CASE_UNKNOWN || directory->is_case_sought ||
        !tree_list(tree, directory))
        return directory->letter_case;
    /* Only a name with a letter can give the answer, and a directory of numbered files has none. */
    directory->is_case_sought = true;
    const struct directory_entry *entry = directory->entries;
    for (; entry && directory->letter_case == CASE_UNKNOWN; entry = entry->next)
        if (has_ascii_letter(entry->name) || !is_ascii(entry->name))
            examine(tree, find_or_add(tree, directory, entry->name));
    return directory->letter_case;
}

bool tree_ignores_case(struct tree *tree, struct node *directory)
{
    return tree_letter_case(tree, directory) >= CASE_IGNORED;
}

const char *tree_folded_name(struct tree *tree, struct node *directory, const char *name)
{
    if (!strpbrk(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
        return name;
    examine(tree, find_or_add(tree, directory, name)); /* This may save a listing. */
    if (!tree_ignores_case(tree, directory))
        return name;
    char *folded = arena_copy(&tree->arena, name);
    for (char *at = folded; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return folded;
}

const char *tree_read(struct tree *tree, struct node *file)
{
    if (file->text || !node_is(file, FILE_REGULAR))
        return file->text;
    struct text text = {0};
    if (tree->view->read(tree->view, file->path, &text) < 0)
        after_failure(tree, file, file);
    else
        file->text = arena_copy(&tree->arena, text.length ? text.bytes : "");
    text_free(&text);
    return file->text;
}

struct node *tree_deepest_seen(struct tree *tree, struct node *node)
{
    while (examine(tree, node)->presence == UNSEEN && node->parent)
        node = node->parent;
    return node;
}

int tree_create_error(struct tree *tree, struct node *directory)
{
    if (!directory->is_create_known) {
        int result = tree->view->can_create(tree->view, directory->path);
        directory->create_error = result < 0 ? errno : result;
        directory->is_create_known = true;
    }
    return directory->create_error;
}

void tree_assume_directory(struct tree *tree, struct node *node)
{
    (void)tree_list(tree, node->parent); /* A failure shows when a glob needs the entries. */
    collect_entry(&(struct entry_collector){&tree->arena, &node->parent->entries, NULL}, node->name,
                  FILE_DIRECTORY);
    node->presence = PRESENT;
    node->status = (struct file_status){FILE_DIRECTORY, 0755, true, PLACEHOLDER_NONE};
    node->is_listed = node->is_searchable = node->is_create_known = true;
}

bool node_is(const struct node *node, enum file_type type)
{
    return node->presence == PRESENT && node->status.type == type;
}

struct node *node_first_absent(struct node *node)
{
    while (node->parent->presence == ABSENT)
        node = node->parent;
    return node;
}

void node_keep(struct node *node)
{
    for (; !node->is_kept; node = node->parent) {
        node->is_kept = true;
        ARRAY_PUSH(&node->parent->children, node);
    }
}

void node_mark(struct node *node, enum mark mark, const char *origin)
{
    node_keep(node);
    if (!node->marks[mark])
        node->marks[mark] = origin;
}

void node_mark_with_ancestors(struct node *node, enum mark mark, const char *origin)
{
    for (; node && !node->marks[mark]; node = node->parent)
        node_mark(node, mark, origin);
}

void node_show(struct node *node)
{
    node_keep(node);
    node->is_shown = true;
    for (node = node->parent; node && !node->has_shown_descendant; node = node->parent)
        node->is_shown = node->has_shown_descendant = true;
}

struct path_walk walk_at(struct node *node)
{
    return (struct path_walk){.end = node};
}

static struct path_walk stopped(struct path_walk walk, enum walk_outcome outcome)
{
    walk.outcome = outcome;
    return walk;
}

/* Steps back from a symlink or directory into its parent. */
static struct path_walk leave(struct tree *tree, struct path_walk walk)
{
    if (!walk.end->parent)
        return walk;
    struct traversal *step = arena_allocate(&tree->arena, sizeof *step);
    *step = (struct traversal){walk.end, walk.traversed};
    walk.traversed = step;
    walk.end = walk.end->parent;
    return walk;
}

static struct path_walk take_name(struct tree *tree, struct path_walk walk, const char *at,
                                  size_t length)
{
    char name[NAME_MAX + 1];
    if (length > NAME_MAX)
        return stopped(walk, WALK_FAILED);
    memcpy(name, at, length);
    name[length] = '\0';

    if (strcmp(name, ".") == 0)
        return walk;
    if (strcmp(name, "..") == 0)
        return leave(tree, walk);
    struct node *child = tree_child(tree, walk.end, name);
    walk.end = tree_deepest_seen(tree, child);
    return walk.end == child ? walk : stopped(walk, WALK_BLOCKED);
}

struct path_walk walk_on(struct tree *tree, struct path_walk from, const char *path)
{
    struct path_walk walk = from;
    if (*path == '/')
        walk.end = tree->root;
    for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
        size_t length = strcspn(path, "/");
        walk = walk_follow(tree, walk);
        if (walk.outcome != WALK_ARRIVED)
            break;
        walk = take_name(tree, walk, path, length);
        path += length;
    }
    return walk;
}

struct path_walk walk_follow(struct tree *tree, struct path_walk walk)
{
    while (walk.outcome == WALK_ARRIVED && walk.end->target) {
        if (++walk.symlink_count > MAX_SYMLINKS)
            return stopped(walk, WALK_FAILED);
        walk = walk_on(tree, leave(tree, walk), walk.end->target);
    }
    return walk;
}

struct path_walk walk_path(struct tree *tree, struct node *directory, const char *path)
{
    return walk_follow(tree, walk_on(tree, walk_at(directory), path));
}

bool walk_exists(struct path_walk walk)
{
    return walk.outcome == WALK_ARRIVED && walk.end->presence == PRESENT;
}

const struct node *walk_last_symlink(struct path_walk walk)
{
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (step->node->target)
            return step->node;
    return NULL;
}

void walk_mark(struct path_walk walk, enum mark mark, const char *origin)
{
    node_mark_with_ancestors(walk.end, mark, origin);
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        node_mark_with_ancestors(step->node, mark, origin);
}

void walk_show(struct path_walk walk)
{
    node_show(walk.end);
    for (const struct traversal *step = walk.traversed; step; step = step->earlier) {
        struct node *node = step->node;
        if (!node->is_sandbox_own && (node->target || node_is(node, FILE_DIRECTORY)))
            node_show(node);
    }
}
