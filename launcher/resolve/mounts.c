/*
 * Access rules -> mounts. One pass over the tree emits a mount wherever a node's rule differs from
 * its parent's; add_mount() chooses which. Beneath a tmpfs, it also emits the directories, symlinks
 * and empty files that later mounts sit on.
 *
 * Pins come last. The kernel refuses to rename or remove a dentry that is a mount point anywhere in
 * the namespace, so a pin can be mounted out of sight, where it causes no EXDEV.
 */
#include <string.h>
#include <sys/stat.h>

#include "launcher/resolve/internal.h"

static bool shows_host(const struct node *node)
{
    return node->rule->access != ACCESS_HIDDEN && !node->rule->is_private;
}

static bool is_hidden(const struct node *node)
{
    return node && node->rule->access == ACCESS_HIDDEN;
}

/* Says whether writes reach the host's files. The node may be NULL, as the parent of "/" is. */
static bool is_writable(const struct node *node)
{
    return node && rule_writes_to_host(node->rule);
}

static bool is_directory_inside(const struct node *node)
{
    return node->rule->is_directory || node->has_shown_descendant || node->marks[MARK_BOUNDARY];
}

/* Says whether the sandbox must create a directory's entries, because they are not the host's. */
static bool is_tmpfs(const struct node *node)
{
    return !node || !shows_host(node) || node->is_rebuilt ||
           (node->rule->is_absent && is_tmpfs(node->parent));
}

/*
 * Programs on the host skip a dangling symlink but trip over a socket, whereas git ignores a socket
 * but lists a symlink. So a work tree gets sockets, and a home or git directory gets symlinks.
 */

static bool has(struct resolver *resolver, struct node *directory, const char *name)
{
    return tree_child(&resolver->tree, directory, name)->presence == PRESENT;
}

/* Bash reads only the first of its three profiles that exists, and a socket would count as one. */
static bool socket_would_hide_profile(struct resolver *resolver, const char *name)
{
    struct node *home = resolver->home;
    if (strcmp(name, ".bash_profile") == 0)
        return has(resolver, home, ".bash_login") || has(resolver, home, ".profile");
    return strcmp(name, ".bash_login") == 0 && has(resolver, home, ".profile") &&
           !has(resolver, home, ".bash_profile");
}

static enum placeholder choose_placeholder(struct resolver *resolver, const struct node *node)
{
    struct node *directory = node->parent;
    bool is_in_home = directory == resolver->home;
    if (node->status.placeholder != PLACEHOLDER_NONE)
        return node->status.placeholder;
    if (directory->is_git_directory && strcmp(node->name, "commondir") == 0)
        return node->presence == ABSENT && uses_reftable(resolver, directory)
                   ? PLACEHOLDER_WATCH
                   : PLACEHOLDER_COMMONDIR;
    if (directory->is_git_directory || node->needs_symlink ||
        (is_in_home && socket_would_hide_profile(resolver, node->name)))
        return PLACEHOLDER_LINK;
    if (!is_in_home && !node->is_users_setting)
        return PLACEHOLDER_SOCKET;
    while (directory && !has(resolver, directory, ".git"))
        directory = directory->parent;
    return directory ? PLACEHOLDER_SOCKET : PLACEHOLDER_LINK;
}

static void set_placeholder(struct resolver *resolver, struct mount_op *op, const struct node *node)
{
    /* With the broker, the only placeholder is one that another run has made. */
    op->placeholder = resolver->plan->broker.is_used ? node->status.placeholder
                                                     : choose_placeholder(resolver, node);
    if (!node->marks[MARK_PERMANENT])
        op->flags |= MOUNT_NESTED;
}

/*
 * Tools carry on without a settings file that is missing, but many stop at one that gives EACCES.
 * So a hidden settings file seems absent. A project's file must not, or git would commit its loss.
 */

/* A dotfile manager's symlink makes its target a settings file too. */
static void mark_settings(struct tree *tree, struct node *node)
{
    if (node->is_settings)
        return;
    node->is_settings = true;
    if (node->target && node->marks[MARK_PIN])
        mark_settings(tree, walk_follow(tree, walk_at(node)).end);
    FOR_EACH (child, &node->children)
        mark_settings(tree, *child);
}

static void find_settings(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    const char *const paths[] = {"/etc", callers_variable(resolver, "XDG_CONFIG_HOME")};
    for (size_t i = 0; i < COUNT_OF(paths) && paths[i] && *paths[i] == '/'; i++) {
        struct path_walk walk = walk_path(tree, tree->root, paths[i]);
        if (walk_exists(walk))
            mark_settings(tree, walk.end);
    }
    if (resolver->home)
        FOR_EACH (child, &resolver->home->children)
            if ((*child)->name[0] == '.')
                mark_settings(tree, *child);
}

/* A project is a writable work tree, or the working directory unless that contains the home. */
static bool is_project(struct resolver *resolver, struct node *directory)
{
    bool contains_home = resolver->home && path_is_within(resolver->home->path, directory->path);
    if (directory == resolver->working && !contains_home)
        return true;
    const struct node *git = tree_child(&resolver->tree, directory, ".git");
    return git->presence != ABSENT && writable_tree_of(git);
}

static bool may_seem_absent(struct resolver *resolver, const struct node *node)
{
    if (!node->is_settings || !(node_is(node, FILE_REGULAR) || node_is(node, FILE_DIRECTORY)))
        return false;
    for (struct node *directory = node->parent; directory; directory = directory->parent)
        if (is_project(resolver, directory))
            return false;
    return true;
}

/* The result is valid until the next operation is added. */
static struct mount_op *add(struct resolver *resolver, enum mount_kind kind, const char *path,
                            const char *origin, unsigned flags)
{
    struct plan *plan = resolver->plan;
    struct mount_op op = {kind, plan_copy(resolver, path), .flags = flags,
                          .origin = plan_copy(resolver, origin)};
    ARRAY_PUSH(&plan->mounts, op);
    return &plan->mounts.items[plan->mounts.count - 1];
}

static struct mount_op *add_at(struct resolver *resolver, enum mount_kind kind,
                               const struct node *node, unsigned flags)
{
    return add(resolver, kind, node->path, node->rule->origin, flags);
}

static void add_name(struct resolver *resolver, const struct node *node)
{
    if (is_directory_inside(node))
        add_at(resolver, MOUNT_DIRECTORY, node, 0)->mode = 0755;
    else if (node->target)
        add_at(resolver, MOUNT_SYMLINK, node, node->marks[MARK_TO_HIDDEN] ? MOUNT_HIDES : 0)
            ->symlink_target = plan_copy(resolver, node->target);
    else
        add_at(resolver, MOUNT_FILE, node, 0);
}

static void add_bind(struct resolver *resolver, const struct node *node)
{
    unsigned flags = is_writable(node) ? MOUNT_ALLOWS_WRITES : MOUNT_READ_ONLY;
    if (node->rule->is_device) {
        /* A read-only mount keeps a device's owner from chmod(2), and still lets it be written.
         * It would also make `touch /dev/null` fail. Landlock's rule for /dev covers its devices.
         */
        bool is_harmless = strcmp(node->path, "/dev/null") == 0 && !node->status.is_callers;
        flags = MOUNT_DEVICES | (is_harmless ? 0 : MOUNT_READ_ONLY);
        flags |= path_is_within(node->path, "/dev") ? 0 : MOUNT_ALLOWS_WRITES;
    }
    /* An entry of a rebuilt directory is followed along with that, and needs no rule of its own. */
    if (node->parent && node->parent->is_rebuilt && flags == MOUNT_READ_ONLY &&
        !node->children.count)
        flags |= MOUNT_OPTIONAL;
    else if (node_is(node, FILE_REGULAR) || node_is(node, FILE_SOCKET))
        flags |= MOUNT_FOLLOWS_HOST;
    struct mount_op *op = add_at(resolver, MOUNT_BIND, node, flags);
    op->host_path = op->path;
}

/* The host cannot detach a tmpfs on "/" or directly in the sandbox's /dev. */
static void add_tmpfs(struct resolver *resolver, const struct node *node, const char *origin,
                      unsigned flags, mode_t mode)
{
    if (node->parent && node->parent != resolver->dev)
        flags |= MOUNT_MONITORED;
    add(resolver, MOUNT_TMPFS, node->path, origin, flags)->mode = mode;
}

static void add_private(struct resolver *resolver, const struct node *node)
{
    bool copies_mode = node_is(node, FILE_DIRECTORY) && node->parent != resolver->dev;
    mode_t mode = copies_mode ? (node->status.permissions & 01777) | 0700 : 01777;
    add_tmpfs(resolver, node, node->rule->origin, MOUNT_ALLOWS_WRITES, mode);
}

/* This is the mount that enforces a deny_read. */
static void add_hidden(struct resolver *resolver, const struct node *node)
{
    bool is_in_proc = path_is_within(node->path, "/proc");
    bool seems_absent = may_seem_absent(resolver, node);
    struct mount_op *op =
        add_at(resolver, MOUNT_HIDE, node, is_in_proc ? MOUNT_OPTIONAL : MOUNT_MONITORED);
    if (is_directory_inside(node)) {
        /* Git would stage the deletion of every file in a directory that merely looks empty. With
         * mode 0444 its lstat(2) calls give EACCES, and it leaves those files alone. */
        bool may_be_tracked = node->parent && state_of(node->parent).allow_write && !seems_absent;
        op->mode = may_be_tracked ? 0444 : 0555;
    } else if (seems_absent) {
        op->flags |= MOUNT_SEEMS_ABSENT;
    }
    if (is_writable(node->parent) && state_of(node).deny_write)
        set_placeholder(resolver, op, node);
}

/* This is the mount that enforces a deny_write or a protected name. */
static void add_read_only(struct resolver *resolver, const struct node *node)
{
    bool is_absent = node->rule->is_absent;
    if (is_absent && !node->marks[MARK_RESERVE])
        return; /* The command could not create it anyway. */
    struct mount_op *op =
        add_at(resolver, is_absent ? MOUNT_RESERVE : MOUNT_PROTECT, node, MOUNT_MONITORED);
    set_placeholder(resolver, op, node);
    if (is_absent && op->placeholder &&
        tree_letter_case(&resolver->tree, node->parent) == CASE_UNKNOWN)
        op->flags |= MOUNT_CASE_UNKNOWN;
}

/* The monitor mounts this once the path exists. In a writable tree it is reserved until then. */
static void add_hidden_later(struct resolver *resolver, const struct node *node)
{
    bool is_in_writable = state_of(node->parent).allow_write;
    if (is_writable(node->parent))
        add_read_only(resolver, node);
    add_at(resolver, MOUNT_HIDE, node, MOUNT_MONITORED | MOUNT_DEFERRED)->mode =
        is_in_writable ? 0444 : 0;
}

/* The staging tmpfs must come early, since masks are cloned from it. devpts then covers it. */
static void add_dev(struct resolver *resolver, const char *origin)
{
    add(resolver, MOUNT_TMPFS, "/dev", origin, MOUNT_ALLOWS_WRITES)->mode = 0755;
    for (const struct system_path *entry = system_paths; entry->path; entry++) {
        if (entry->kind == SYSTEM_SYMLINK) {
            add(resolver, MOUNT_SYMLINK, entry->path, origin, 0)->symlink_target = entry->target;
        } else if (entry->kind == SYSTEM_DEVPTS) {
            add(resolver, MOUNT_DIRECTORY, entry->path, origin, 0)->mode = 0755;
            add(resolver, MOUNT_STAGING, entry->path, origin, 0);
            add(resolver, MOUNT_DEVPTS, entry->path, origin, 0);
        }
    }
    /* Nothing listens here, but some programs look for the socket before they connect. */
    if (resolver->policy->network.syslog &&
        !tree_child(&resolver->tree, resolver->dev, "log")->is_shown)
        add(resolver, MOUNT_FILE, SYSLOG_PATH, "syslog", 0)->mode = S_IFSOCK | 0666;
    if (resolver->plan->host_sockets.count)
        add(resolver, MOUNT_DIRECTORY, REBOUND_SOCKETS, origin, 0)->mode = 0755;
    if (has_own_console(resolver)) {
        add(resolver, MOUNT_FILE, "/dev/console", origin, 0);
        add(resolver, MOUNT_BIND, "/dev/console", origin, MOUNT_DEVICES | MOUNT_READ_ONLY)
            ->host_path = resolver->caller->terminal;
    }
}

/* This and add_mount return whether the mount must be made read-only once it is filled. */
static bool add_proc(struct resolver *resolver, const struct node *proc)
{
    if (is_hidden(proc)) {
        add_at(resolver, MOUNT_HIDE, proc, MOUNT_MONITORED)->mode = 0555;
    } else if (resolver->policy->files.proc == PROC_HOST) {
        add_bind(resolver, proc);
    } else {
        add_at(resolver, MOUNT_PROC, proc, MOUNT_ALLOWS_WRITES);
        return resolver->proc_deny_write != NULL;
    }
    return false;
}

static bool add_mount(struct resolver *resolver, const struct node *node)
{
    const struct node *parent = node->parent;
    bool becomes_hidden = is_hidden(node) && !is_hidden(parent);
    if (node == resolver->proc)
        return add_proc(resolver, node);
    if (node == resolver->dev) {
        add_dev(resolver, node->rule->origin);
        return true;
    }
    if (node->is_rebuilt || (becomes_hidden && node->has_shown_descendant)) {
        if (node->is_rebuilt)
            add_tmpfs(resolver, node, "rebuilt from its entries", MOUNT_HIDES | MOUNT_FOLLOWS_HOST,
                      0755);
        else
            add_tmpfs(resolver, node, node->rule->origin, MOUNT_HIDES, 0755);
        return true;
    }

    if (is_hidden(node)) {
        if (becomes_hidden && node->presence == ABSENT && !is_tmpfs(parent))
            add_hidden_later(resolver, node);
        else if (becomes_hidden)
            add_hidden(resolver, node);
    } else if (node->rule->is_private) {
        if (node->marks[MARK_TMPFS])
            add_private(resolver, node);
    } else if (is_tmpfs(parent) || node->rule->is_device ||
               (is_writable(node) && !is_writable(parent))) {
        if (node->presence == PRESENT && !node->target)
            add_bind(resolver, node);
    } else if (is_writable(parent) && !is_writable(node)) {
        add_read_only(resolver, node);
    }
    return false;
}

/* In a read-only directory, a pin serves only to hide what the host puts in place of a symlink. */
static bool needs_pin(const struct node *node)
{
    if (is_writable(node->parent))
        return node->marks[MARK_PIN] && node->presence == PRESENT;
    return node->marks[MARK_ALIAS] && !is_tmpfs(node->parent) && !is_system_path(node);
}

static void add_pin(struct resolver *resolver, const struct node *node)
{
    struct mount_op *op =
        add(resolver, MOUNT_PIN, node->path, node->marks[MARK_PIN], MOUNT_MONITORED);
    if (!node->target)
        return;
    bool hides = node->marks[MARK_TO_HIDDEN];
    op->symlink_target = plan_copy(resolver, node->target);
    op->flags |= hides ? MOUNT_HIDES : 0;
    if (is_writable(node->parent) && (!hides || node->marks[MARK_PERMANENT]))
        set_placeholder(resolver, op, node);
}

static int compare_nodes(const void *left, const void *right)
{
    return path_compare((*(struct node *const *)left)->path, (*(struct node *const *)right)->path);
}

static void sort_nodes(node_array *nodes)
{
    if (nodes->count)
        qsort((void *)nodes->items, nodes->count, sizeof(struct node *), compare_nodes);
}

static void add_subtree(struct resolver *resolver, struct node *node, node_array *pins)
{
    if (is_tmpfs(node->parent) && !node->is_shown)
        return;
    if (node->parent && node->parent->is_rebuilt && !node->marks[MARK_ALLOW_READ] &&
        !node->children.count && node->rule->access == ACCESS_READ_ONLY &&
        plan_hides_as_copy(resolver->plan, node->path))
        return;
    if (node->parent && is_tmpfs(node->parent))
        add_name(resolver, node);

    size_t count_before = resolver->plan->mounts.count;
    bool needs_seal = add_mount(resolver, node);
    if (node->content)
        add(resolver, MOUNT_DATA, node->path, node->content_origin,
            MOUNT_READ_ONLY | MOUNT_MONITORED)
            ->content = node->content;
    bool is_mount_point = resolver->plan->mounts.count > count_before;
    if (!is_mount_point && needs_pin(node))
        ARRAY_PUSH(pins, node);
    if (node == resolver->proc && is_hidden(node))
        return;

    if (!node->parent) {
        add_subtree(resolver, resolver->dev, pins);
        add_subtree(resolver, resolver->proc, pins);
    }
    sort_nodes(&node->children);
    FOR_EACH (child, &node->children)
        if (*child != resolver->dev && *child != resolver->proc)
            add_subtree(resolver, *child, pins);
    if (needs_seal)
        add_at(resolver, MOUNT_SEAL, node, 0);
}

/*
 * A mount sits on a dentry. Where letter case is ignored, ext4, tmpfs and FAT give every spelling
 * of a name the same dentry, so a mask holds. 9p, FUSE and CIFS leave case to a server, and another
 * spelling gets a new dentry with no mask on it. Such a policy cannot be enforced, so it is
 * refused.
 */

/* Says whether a mount takes anything away at this node that its parent would give. */
static bool is_masked(const struct node *node)
{
    if (!shows_host(node->parent) || is_system_path(node))
        return false;
    if (!shows_host(node))
        return node->presence == PRESENT;
    if (!is_writable(node->parent))
        return false;
    if (node->presence == ABSENT)
        return node->marks[MARK_RESERVE] != NULL;
    return !is_writable(node) || (node->target && node->marks[MARK_PIN]);
}

/* In a read-only ancestor another spelling is read-only too, which defeats only a hiding mask. */
static int check_spellings(struct resolver *resolver, const struct node *node)
{
    bool hides = !shows_host(node);
    for (struct node *directory = node->parent; directory; directory = directory->parent) {
        bool matters = hides ? shows_host(directory) : is_writable(directory);
        if (matters && tree_letter_case(&resolver->tree, directory) == CASE_IGNORED_BY_SERVER)
            return fail(
                resolver->error,
                "%s: cannot %s %s: %s ignores letter case, and on its file system another "
                "spelling would bypass the rule; move the files to a case-sensitive one, or %s",
                is_writable(node) ? node->marks[MARK_PIN] : node->rule->origin,
                hides ? "hide" : "protect", node->path, directory->path,
                hides ? "hide its whole mount point" : "allow no writes there");
    }
    return 0;
}

static int check_letter_case(struct resolver *resolver, const struct node *directory)
{
    FOR_EACH (child, &directory->children)
        if ((is_masked(*child) && check_spellings(resolver, *child) < 0) ||
            check_letter_case(resolver, *child) < 0)
            return -1;
    return 0;
}

static int compare_paths(const void *left, const void *right)
{
    return path_compare(*(const char *const *)left, *(const char *const *)right);
}

int write_mounts(struct resolver *resolver)
{
    if (check_letter_case(resolver, resolver->tree.root) < 0)
        return -1;
    if (resolver->policy->files.deny_read.count)
        find_settings(resolver);

    node_array pins = {0};
    add_subtree(resolver, resolver->tree.root, &pins);
    sort_nodes(&pins);
    FOR_EACH (node, &pins)
        add_pin(resolver, *node);
    ARRAY_FREE(&pins);

    string_array *paths = &resolver->plan->pinned_paths;
    FOR_EACH (op, &resolver->plan->mounts)
        if (op_is_mount(op))
            ARRAY_PUSH(paths, op->path);
    qsort((void *)paths->items, paths->count, sizeof *paths->items, compare_paths);
    if (paths->count > MAX_MOUNTS && resolver->caller->back_end == BACK_END_NAMESPACES)
        return fail(
            resolver->error,
            "the policy needs %zu mounts, and the limit is 50,000; name directories in place "
            "of the files in them",
            paths->count);
    return 0;
}
