/*
 * The sandbox has a /dev and a /proc of its own, and never writes to /sys unasked. A rule that
 * names something there is enforced on what the sandbox has, or refused.
 */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/resolver.h"

static const char private_dev[] = "the private /dev";
static const char *const basic_devices[] = {"null", "zero", "full", "random", "urandom", "tty"};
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

static void mark_dev(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    node_mark(resolver->dev, MARK_FENCE, private_dev);
    node_mark(resolver->dev, MARK_HIDE, private_dev);
    for (size_t i = 0; i < COUNT_OF(basic_devices); i++) {
        struct node *device = tree_child(tree, resolver->dev, basic_devices[i]);
        if (node_is(device, FILE_DEVICE))
            node_mark(device, MARK_DEVICE, private_dev);
    }

    /* It is a directory inside, whatever it is on the host. */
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
    node_mark(resolver->proc, MARK_FENCE, proc_origins[mode]);
    node_mark(resolver->proc, mode == PROC_NONE ? MARK_HIDE : MARK_SHOW, proc_origins[mode]);
    struct node *sys = tree_child(tree, tree->root, "sys");
    if (node_is(sys, FILE_DIRECTORY))
        node_mark(sys, MARK_FENCE, "the kernel's /sys");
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
        if (state_of(*node).sight == SIGHT_DEVICE)
            node_show(*node);
    if (make_room(resolver, resolver->dev, private_dev) < 0)
        return -1;
    return make_room(resolver, resolver->proc, resolver->proc->marks[MARK_FENCE]);
}

static int refuse(struct resolver *resolver, const struct match *match, const char *why)
{
    const struct node *link = route_last_link(match->route);
    if (link)
        return fail(resolver->error, "%s: %s, where the link %s leads, %s", match->rule->origin,
                    match->route.end->path, link->path, why);
    return fail(resolver->error, "%s: %s %s", match->rule->origin, match->route.end->path, why);
}

static int admit_device(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->route.end;
    if (!node->is_sandbox_own && (node->presence == ABSENT || node_is(node, FILE_DEVICE)))
        return 1;
    if (!match->is_named)
        return 0;
    if (node->is_sandbox_own)
        return refuse(resolver, match, "is the sandbox's own; drop it from devices");
    return refuse(resolver, match,
                  "is no device; name each node, or use a glob such as /dev/dri/*");
}

/* Whether a device node is passed through, by any rule. */
static bool is_passed(const struct resolver *resolver, const struct node *device)
{
    FOR_EACH (grant, &resolver->grants)
        if (grant->mark == MARK_DEVICE && grant->match.route.end == device)
            return true;
    return device->marks[MARK_DEVICE];
}

int admit_grant(struct resolver *resolver, const struct grant *grant)
{
    const struct match *match = &grant->match;
    const struct node *node = match->route.end;
    bool is_write = grant->mark == MARK_ALLOW_WRITE;

    if (grant->mark == MARK_DEVICE)
        return admit_device(resolver, match);
    if (!is_system_path(node))
        return !(is_write && node->marks[MARK_FENCE] && !match->is_named); /* /sys, by a glob */
    if (grant->mark == MARK_TMPFS)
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
    if (grant->is_socket && node_is(node, FILE_SOCKET))
        return 1;
    return refuse(resolver, match,
                  "is not in the sandbox's /dev; list the device nodes under devices");
}

/* People link a history file to /dev/null. A rule for the file does not mean the device. */
static bool is_link_to_null(const struct match *match)
{
    return strcmp(match->route.end->path, "/dev/null") == 0 && route_last_link(match->route);
}

static const char cannot_deny_dev[] = "is the sandbox's own and cannot be denied; the host's "
                                      "devices are absent unless they are listed under devices";

int admit_deny_read(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->route.end;
    if (is_link_to_null(match))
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
    return node->marks[MARK_DEVICE] && state_of(node).sight == SIGHT_DEVICE;
}

int admit_deny_write(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->route.end;
    if (is_link_to_null(match))
        return 0;
    if (is_in(node, "/proc")) {
        resolver->proc_seal = match->rule->origin;
        return 0;
    }
    if (node->is_sandbox_own || node == resolver->dev)
        return refuse(resolver, match, cannot_deny_dev);
    if ((is_system_path(node) || node->marks[MARK_DEVICE]) && holds_device(node))
        return refuse(resolver, match,
                      "cannot be read-only: a device that opens can be written; use deny_read");
    return 1;
}

bool has_own_console(struct resolver *resolver)
{
    if (!resolver->caller->terminal)
        return false;
    const struct node *console = tree_child(&resolver->tree, resolver->dev, "console");
    return !console->is_kept;
}
