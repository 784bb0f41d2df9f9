/*
 * Every sandbox has its own /dev and /proc, and a /sys that no rule makes writable by accident. The
 * table lists their special paths. Besides those, /dev/shm is a tmpfs and /dev/console is the
 * caller's terminal, unless a rule names them.
 *
 * A rule that names something in /dev or /proc is enforced on what the sandbox has, or is refused.
 */
#include <ctype.h>
#include <string.h>

#include "launcher/resolve/internal.h"

const struct system_path system_paths[] = {
    {"/dev/null", .kind = SYSTEM_DEVICE},
    {"/dev/zero", .kind = SYSTEM_DEVICE},
    {"/dev/full", .kind = SYSTEM_DEVICE},
    {"/dev/random", .kind = SYSTEM_DEVICE},
    {"/dev/urandom", .kind = SYSTEM_DEVICE},
    {"/dev/tty", .kind = SYSTEM_DEVICE},
    {"/dev/pts", .kind = SYSTEM_DEVPTS},
    {"/dev/fd", SYSTEM_SYMLINK, .target = "/proc/self/fd"},
    {"/dev/stdin", SYSTEM_SYMLINK, .target = "/proc/self/fd/0"},
    {"/dev/stdout", SYSTEM_SYMLINK, .target = "/proc/self/fd/1"},
    {"/dev/stderr", SYSTEM_SYMLINK, .target = "/proc/self/fd/2"},
    {"/dev/ptmx", SYSTEM_SYMLINK, .target = "pts/ptmx"},
    {"/dev/tmp", .kind = SYSTEM_TMPDIR},
    {"/proc/self", .kind = SYSTEM_PROCESS},
    {"/proc/thread-self", .kind = SYSTEM_PROCESS},
    {0},
};

static const char private_dev[] = "the private /dev";

static const char *const proc_origins[] = {
    [PROC_FRESH] = "proc = fresh",
    [PROC_NONE] = "proc = none",
    [PROC_HOST] = "proc = host",
};

static bool is_in(const struct node *node, const char *directory)
{
    return path_is_within(node->path, directory);
}

bool is_system_path(const struct node *node)
{
    return is_in(node, "/proc") || (is_in(node, "/dev") && !is_in(node, "/dev/shm"));
}

bool is_sandbox_own_path(const char *path)
{
    if (starts_with(path, "/proc/") && isdigit((unsigned char)path[strlen("/proc/")]))
        return true;
    if (!starts_with(path, "/proc/") && !starts_with(path, "/dev/"))
        return false;
    for (const struct system_path *entry = system_paths; entry->path; entry++)
        if (strcmp(path, entry->path) == 0)
            return entry->kind != SYSTEM_DEVICE;
    return false;
}

bool has_own_console(struct resolver *resolver)
{
    return resolver->caller->terminal &&
           !tree_child(&resolver->tree, resolver->dev, "console")->is_kept;
}

static void mark_dev(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    node_mark(resolver->dev, MARK_BOUNDARY, private_dev);
    node_mark(resolver->dev, MARK_HIDE, private_dev);
    for (const struct system_path *entry = system_paths; entry->path; entry++) {
        if (entry->kind != SYSTEM_DEVICE)
            continue;
        struct node *device = tree_child(tree, resolver->dev, path_last_name(entry->path));
        if (node_is(device, FILE_DEVICE))
            node_mark(device, MARK_DEVICE, private_dev);
    }

    /* /dev/shm is a directory inside, whatever it is on the host. */
    struct node *shm = tree_child(tree, resolver->dev, "shm");
    if (!node_is(shm, FILE_DIRECTORY)) {
        shm->presence = ABSENT;
        shm->target = NULL;
    }
}

int mark_system_directories(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    enum proc_mode mode = resolver->policy->files.proc;
    if (!node_is(tree->root, FILE_DIRECTORY))
        return fail(resolver->error, "cannot look at /");
    resolver->dev = tree_child(tree, tree->root, "dev");
    resolver->proc = tree_child(tree, tree->root, "proc");
    if (mode == PROC_HOST && !node_is(resolver->proc, FILE_DIRECTORY))
        return fail(resolver->error, "proc = host: there is no /proc here; use proc = fresh");

    mark_dev(resolver);
    node_mark(resolver->proc, MARK_BOUNDARY, proc_origins[mode]);
    node_mark(resolver->proc, mode == PROC_NONE ? MARK_HIDE : MARK_SHOW, proc_origins[mode]);
    struct node *sys = tree_child(tree, tree->root, "sys");
    if (node_is(sys, FILE_DIRECTORY))
        node_mark(sys, MARK_BOUNDARY, "the kernel's /sys");
    return 0;
}

int mark_shared_memory(struct resolver *resolver)
{
    struct node *shm = tree_child(&resolver->tree, resolver->dev, "shm");
    if (!shm->marks[MARK_ALLOW_WRITE] && !shm->marks[MARK_ALLOW_READ] && !shm->marks[MARK_SHOW])
        node_mark(shm, MARK_TMPFS, private_dev);
    node_show(shm);
    return 0;
}

int show_system_directories(struct resolver *resolver)
{
    FOR_EACH (node, &resolver->dev->children)
        if (state_of(*node).visibility == VISIBILITY_DEVICE)
            node_show(*node);
    if (make_mount_point(resolver, resolver->dev, private_dev) < 0)
        return -1;
    return make_mount_point(resolver, resolver->proc, resolver->proc->marks[MARK_BOUNDARY]);
}

static int refuse(struct resolver *resolver, const struct match *match, const char *why)
{
    const struct node *symlink = walk_last_symlink(match->walk);
    if (symlink)
        return fail(resolver->error, "%s: %s, where the symlink %s leads, %s", match->rule->origin,
                    match->walk.end->path, symlink->path, why);
    return fail(resolver->error, "%s: %s %s", match->rule->origin, match->walk.end->path, why);
}

static int admit_device(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->walk.end;
    if (!node->is_sandbox_own && (node->presence == ABSENT || node_is(node, FILE_DEVICE)))
        return 1;
    if (!match->is_named)
        return 0;
    if (node->is_sandbox_own)
        return refuse(resolver, match, "is the sandbox's own; drop it from devices");
    return refuse(resolver, match,
                  "is no device; name each node, or use a glob such as /dev/dri/*");
}

/* Says whether any rule passes this device node through. */
static bool is_passed(const struct resolver *resolver, const struct node *device)
{
    FOR_EACH (allow, &resolver->allows)
        if (allow->mark == MARK_DEVICE && allow->match.walk.end == device)
            return true;
    return device->marks[MARK_DEVICE];
}

int admit_allow(struct resolver *resolver, const struct allow *allow)
{
    const struct match *match = &allow->match;
    const struct node *node = match->walk.end;
    bool is_write = allow->mark == MARK_ALLOW_WRITE;

    if (allow->mark == MARK_DEVICE)
        return admit_device(resolver, match);
    if (!is_system_path(node))
        /* A glob never opens /sys. */
        return !(is_write && node->marks[MARK_BOUNDARY] && !match->is_named);
    if (allow->mark == MARK_TMPFS)
        return refuse(resolver, match,
                      "cannot be a tmpfs: the sandbox's /dev and /proc are private already");
    if (node->is_sandbox_own || node == resolver->dev || (is_write && node == resolver->proc))
        return 0;
    if (node->presence == ABSENT)
        return 1;
    if (is_in(node, "/proc"))
        return is_write ? refuse(resolver, match,
                                 "is the whole host's and stays read-only; drop the rule")
                        : 1;
    if (is_passed(resolver, node))
        return 0;
    if (allow->is_socket && node_is(node, FILE_SOCKET))
        return 1;
    return refuse(resolver, match,
                  "is not in the sandbox's /dev; list the device nodes under devices");
}

/* People link a history file to /dev/null. A rule for the file does not mean the device. */
static bool is_symlink_to_null(const struct match *match)
{
    return strcmp(match->walk.end->path, "/dev/null") == 0 && walk_last_symlink(match->walk);
}

static const char cannot_deny_dev[] = "is the sandbox's own and cannot be denied; the host's "
                                      "devices are absent unless they are listed under devices";

int admit_deny_read(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->walk.end;
    if (is_symlink_to_null(match))
        return 0;
    if (node->is_sandbox_own && is_in(node, "/proc")) {
        if (resolver->policy->files.proc == PROC_NONE)
            return 0;
        return refuse(resolver, match,
                      "differs for each process and cannot be hidden alone; use proc = none");
    }
    if (node->is_sandbox_own || node == resolver->dev || strcmp(node->path, "/dev/null") == 0)
        return refuse(resolver, match, cannot_deny_dev);
    return 1;
}

static bool holds_device(const struct node *node)
{
    FOR_EACH (child, &node->children)
        if (holds_device(*child))
            return true;
    return node->marks[MARK_DEVICE] && state_of(node).visibility == VISIBILITY_DEVICE;
}

int admit_deny_write(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->walk.end;
    if (is_symlink_to_null(match))
        return 0;
    if (is_in(node, "/proc")) {
        resolver->proc_deny_write = match->rule->origin;
        return 0;
    }
    if (node->is_sandbox_own || node == resolver->dev)
        return refuse(resolver, match, cannot_deny_dev);
    if ((is_system_path(node) || node->marks[MARK_DEVICE]) && holds_device(node))
        return refuse(resolver, match,
                      "cannot be read-only: a device that opens can be written; use deny_read");
    return 1;
}
