#include "fuzz/resolver/trial.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct mock_node *find_child(const struct mock_node *parent, const char *name, size_t length)
{
    FOR_EACH_CHILD (child, parent)
        if (*child->name == *name && strncmp(child->name, name, length) == 0 &&
            !child->name[length])
            return child;
    return NULL;
}

struct mock_node *node_child(const struct mock_node *parent, const char *name)
{
    struct mock_node *child = find_child(parent, name, strlen(name));
    return child && child->type != NODE_ABSENT ? child : NULL;
}

static struct mock_node *add_node(struct mock_tree *tree, struct mock_node value)
{
    struct mock_node *node = arena_allocate(&tree->arena, sizeof *node);
    *node = value;
    node->index = tree->nodes.count;
    ARRAY_PUSH(&tree->nodes, node);
    return node;
}

static struct mock_node *find_or_add(struct mock_tree *tree, struct mock_node *parent,
                                     const char *name, size_t length)
{
    struct mock_node *child = find_child(parent, name, length);
    if (child)
        return child;
    size_t start = parent->parent ? strlen(parent->path) + 1 : 1;
    char *path = arena_allocate(&tree->arena, start + length + 1);
    memcpy(path, parent->path, start - 1);
    path[start - 1] = '/';
    memcpy(path + start, name, length);
    parent->children = add_node(tree, (struct mock_node){.parent = parent,
                                                         .sibling = parent->children,
                                                         .name = path + start,
                                                         .path = path,
                                                         .is_system = parent->is_system});
    return parent->children;
}

struct mock_node *tree_entry(struct mock_tree *tree, struct mock_node *parent, const char *name)
{
    return find_or_add(tree, parent, name, strlen(name));
}

struct mock_node *tree_node(struct mock_tree *tree, const char *path)
{
    struct mock_node *node = tree->top;
    while (*(path += strspn(path, "/"))) {
        size_t length = strcspn(path, "/");
        node = find_or_add(tree, node, path, length);
        path += length;
    }
    return node;
}

const struct mock_node *tree_find(const struct mock_tree *tree, const char *path)
{
    const struct mock_node *node = tree->top;
    for (; node && *(path += strspn(path, "/")); path += strcspn(path, "/"))
        node = find_child(node, path, strcspn(path, "/"));
    return node;
}

bool node_is_within(const struct mock_node *node, const struct mock_node *directory)
{
    while (node && node != directory)
        node = node->parent;
    return node != NULL;
}

bool node_mode_allows(const struct mock_node *node, int access)
{
    return ((int)(node->is_foreign ? node->mode : node->mode >> 6) & access) == access;
}

bool tree_allows(const struct mock_tree *tree, const struct mock_node *node, int access)
{
    return tree->caller_is_root || (tree->has_owners_rights && !node->is_foreign) ||
           node_mode_allows(node, access);
}

static int refuse(int reason)
{
    errno = reason;
    return -1;
}

/* Ends the process if the resolver breaks its word that only a path's last name can be a symlink.
 */
static int look_up(const struct view *view, const char *path, const struct mock_node **found)
{
    const struct mock_tree *tree = CONTAINER_OF(view, const struct mock_tree, view);
    const struct mock_node *node = tree->top;
    if (strlen(path) >= PATH_MAX)
        return refuse(ENAMETOOLONG);
    for (const char *rest = path; *(rest += strspn(rest, "/"));) {
        size_t length = strcspn(rest, "/");
        if (node->type == NODE_SYMLINK || *path != '/') {
            print_warning("the resolver asked for %s, which is not canonical", path);
            abort();
        }
        if (node->type != NODE_DIRECTORY)
            return refuse(ENOTDIR);
        if (!tree_allows(tree, node, X_OK))
            return refuse(EACCES);
        if (length > NAME_MAX)
            return refuse(ENAMETOOLONG);
        node = find_child(node, rest, length);
        if (!node || node->type == NODE_ABSENT)
            return refuse(ENOENT);
        rest += length;
    }
    *found = node;
    return 0;
}

static const enum file_type file_types[] = {
    [NODE_DIRECTORY] = FILE_DIRECTORY, [NODE_FILE] = FILE_REGULAR,  [NODE_SYMLINK] = FILE_SYMLINK,
    [NODE_PLACEHOLDER] = FILE_SOCKET,  [NODE_SOCKET] = FILE_SOCKET, [NODE_DEVICE] = FILE_DEVICE,
};

static int view_stat(const struct view *view, const char *path, struct file_status *status)
{
    const struct mock_node *node;
    if (look_up(view, path, &node) < 0)
        return -1;
    *status = (struct file_status){
        .type = file_types[node->type],
        .permissions = node->mode,
        .is_callers = !node->is_foreign,
        .placeholder = node->type == NODE_PLACEHOLDER ? PLACEHOLDER_SOCKET : PLACEHOLDER_NONE,
    };
    return 0;
}

static int add_text_of(const struct view *view, const char *path, enum node_type type,
                       struct text *text)
{
    const struct mock_node *node;
    if (look_up(view, path, &node) < 0)
        return -1;
    if (node->type != type)
        return refuse(EINVAL);
    if (node->is_broken)
        return refuse(EIO);
    text_add(text, node->text);
    return 0;
}

static int view_read_link(const struct view *view, const char *path, struct text *target)
{
    return add_text_of(view, path, NODE_SYMLINK, target);
}

static int view_read(const struct view *view, const char *path, struct text *content)
{
    return add_text_of(view, path, NODE_FILE, content);
}

static int open_directory(const struct view *view, const char *path, int access,
                          const struct mock_node **directory)
{
    if (look_up(view, path, directory) < 0)
        return -1;
    if ((*directory)->type != NODE_DIRECTORY)
        return refuse(ENOTDIR);
    if ((*directory)->is_broken && access == R_OK)
        return refuse(EIO);
    return tree_allows(CONTAINER_OF(view, const struct mock_tree, view), *directory, access)
               ? 0
               : refuse(EACCES);
}

static int view_list(const struct view *view, const char *path,
                     void (*found)(void *context, const char *name, enum file_type type),
                     void *context)
{
    const struct mock_node *directory;
    if (open_directory(view, path, R_OK, &directory) < 0)
        return -1;
    mock_nodes entries = {0};
    FOR_EACH_CHILD (child, directory)
        if (child->type != NODE_ABSENT)
            ARRAY_PUSH(&entries, child);
    bool backwards = CONTAINER_OF(view, const struct mock_tree, view)->lists_backwards;
    for (size_t i = 0; i < entries.count; i++) {
        const struct mock_node *entry = entries.items[backwards ? entries.count - 1 - i : i];
        found(context, entry->name, file_types[entry->type]);
    }
    ARRAY_FREE(&entries);
    return 0;
}

static int view_can_create(const struct view *view, const char *path)
{
    const struct mock_node *directory;
    if (open_directory(view, path, W_OK | X_OK, &directory) < 0)
        return -1;
    /* access(2) takes no notice of an owner's rights. */
    bool is_root = CONTAINER_OF(view, const struct mock_tree, view)->caller_is_root;
    return is_root || node_mode_allows(directory, W_OK | X_OK) ? 0 : refuse(EACCES);
}

static int view_as_owner(const struct view *view, view_work *work, void *context,
                         struct error *error)
{
    (void)error;
    struct mock_tree owners = *CONTAINER_OF(view, const struct mock_tree, view);
    owners.has_owners_rights = true;
    return work(&owners.view, context);
}

static bool can_exist(const struct mock_node *node)
{
    if (node->type != NODE_ABSENT)
        return node->type == NODE_DIRECTORY;
    return strcmp(node->name, ".") != 0 && strcmp(node->name, "..") != 0 &&
           strlen(node->name) <= NAME_MAX && can_exist(node->parent);
}

static void make(struct mock_node *node, enum node_type type, mode_t mode)
{
    if (node->parent && node->parent->type == NODE_ABSENT)
        make(node->parent, NODE_DIRECTORY, 0755);
    node->type = type;
    node->mode = mode;
}

static void add_line(struct mock_tree *tree, const struct line *line)
{
    static const enum node_type types[LINE_KINDS] = {
        [LINE_DIRECTORY] = NODE_DIRECTORY, [LINE_FOREIGN] = NODE_DIRECTORY,
        [LINE_MOUNT] = NODE_DIRECTORY,     [LINE_FILE] = NODE_FILE,
        [LINE_LINK] = NODE_SYMLINK,        [LINE_PLACEHOLDER] = NODE_PLACEHOLDER,
        [LINE_SOCKET] = NODE_SOCKET,       [LINE_DEVICE] = NODE_DEVICE,
        [LINE_CWD] = NODE_DIRECTORY,       [LINE_HOME] = NODE_DIRECTORY,
        [LINE_BINARY] = NODE_FILE,         [LINE_CONF] = NODE_FILE,
    };
    enum node_type type = types[line->kind];
    if (line->kind == LINE_BROKEN)
        tree_node(tree, line->subject)->is_broken = true;
    if (type == NODE_ABSENT || (type == NODE_SYMLINK && !*line->detail))
        return;
    struct mock_node *node = tree_node(tree, line->subject);
    if (node->type == NODE_ABSENT && can_exist(node)) {
        make(node, type, type == NODE_DIRECTORY ? 0755 : 0644);
        node->text = line->detail;
    }
    if (node->type != type || !node->parent)
        return;
    if (type == NODE_DIRECTORY && *line->detail) {
        node->mode = (mode_t)strtoul(line->detail, NULL, 8) & (S_ISVTX | ACCESSPERMS);
        node->closed_by = ~node->mode & S_IRWXU;
    }
    node->is_foreign |= line->kind == LINE_FOREIGN;
    node->is_mount |= line->kind == LINE_MOUNT;
    if (line->kind == LINE_CWD)
        tree->cwd = node;
    if (line->kind == LINE_HOME)
        tree->home = node;
    if (line->kind == LINE_BINARY)
        tree->binary = node;
    if (line->kind == LINE_CONF)
        ARRAY_PUSH(&tree->policy_files, node);
}

static void add_system(struct mock_tree *tree)
{
    static const char *const devices[] = {"null",    "zero", "full", "random",
                                          "urandom", "tty",  "kvm"};
    struct mock_node *dev = tree_node(tree, "/dev"), *proc = tree_node(tree, "/proc");
    dev->is_system = proc->is_system = true;
    make(tree_entry(tree, proc, "sys"), NODE_DIRECTORY, 0555);
    make(tree_entry(tree, dev, "shm"), NODE_DIRECTORY, 01777);
    make(tree_entry(tree, dev, "log"), NODE_SOCKET, 0666);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        make(tree_entry(tree, dev, devices[i]), NODE_DEVICE, 0666);
    tree->cwd = tree_node(tree, TOOLS_DIRECTORY);
    tree->cwd->is_system = true;
    make(tree->cwd, NODE_DIRECTORY, 0755);
}

void tree_build(struct mock_tree *tree, const struct scenario *scenario)
{
    *tree = (struct mock_tree){
        .view = {.stat = view_stat,
                 .read_link = view_read_link,
                 .list = view_list,
                 .read = view_read,
                 .can_create = view_can_create,
                 .as_owner = view_as_owner},
        .caller_is_root = strcmp(scenario_value(scenario, LINE_UID, ""), "0") == 0,
    };
    tree->top = add_node(
        tree, (struct mock_node){.name = "", .path = "/", .type = NODE_DIRECTORY, .mode = 0755});
    add_system(tree);
    FOR_EACH (line, &scenario->lines)
        add_line(tree, line);
}

bool tree_flip_unsearchable_directories(struct mock_tree *tree)
{
    bool has_any = false;
    FOR_EACH (node, &tree->nodes) {
        if ((*node)->closed_by && !(*node)->is_foreign) {
            (*node)->mode ^= (*node)->closed_by;
            has_any = true;
        }
    }
    return has_any;
}

void tree_release(struct mock_tree *tree)
{
    ARRAY_FREE(&tree->nodes);
    ARRAY_FREE(&tree->policy_files);
    arena_free(&tree->arena);
}
