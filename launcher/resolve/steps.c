/* Marked nodes -> steps: a mount wherever a node's state differs from that of its directory. */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/resolver.h"

struct writer {
    struct resolver *resolver;
    ARRAY(struct mount_op) pins;
};

/* A node on its way into the plan. */
struct place {
    struct node *node;
    struct state state;
    bool is_tmpfs; /* its entries are made by steps, and are not the host's */
};

static const struct {
    const char *path, *target;
} dev_links[] = {
    {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
    {"/dev/ptmx", "pts/ptmx"},
};

/* The step is valid until the next one is added. */
static struct mount_op *add(struct writer *writer, enum mount_kind kind, const char *path,
                            const char *origin)
{
    struct plan *plan = writer->resolver->plan;
    path = arena_copy(&plan->arena, path);
    ARRAY_PUSH(&plan->mounts, (struct mount_op){.kind = kind, .path = path, .origin = origin});
    return &plan->mounts.items[plan->mounts.count - 1];
}

static struct mount_op *add_at(struct writer *writer, enum mount_kind kind,
                               const struct place *place)
{
    return add(writer, kind, place->node->path, state_origin(place->state));
}

static bool is_directory_inside(const struct node *node)
{
    return node_is(node, FILE_DIRECTORY) || node->is_way || node->marks[MARK_TMPFS] ||
           node->marks[MARK_FENCE];
}

static void add_name(struct writer *writer, const struct place *place)
{
    const struct node *node = place->node;
    if (is_directory_inside(node))
        add_at(writer, MOUNT_DIRECTORY, place)->mode = 0755;
    else if (node->target)
        add_at(writer, MOUNT_SYMLINK, place)->symlink_target =
            arena_copy(&writer->resolver->plan->arena, node->target);
    else
        add_at(writer, MOUNT_FILE, place);
}

static void add_bind(struct writer *writer, const struct place *place)
{
    struct mount_op *step = add_at(writer, MOUNT_BIND, place);
    step->host_path = step->path;
    /* Read-only keeps an owner from chmod, but everybody from `touch /dev/null` too. */
    bool is_harmless = strcmp(step->path, "/dev/null") == 0 && !place->node->status.is_callers;
    if (place->state.sight == SIGHT_DEVICE)
        step->flags = MOUNT_DEVICES | (is_harmless ? 0 : MOUNT_READ_ONLY);
    else if (!state_is_writable(place->state))
        step->flags = MOUNT_READ_ONLY;
}

/* A tmpfs that will hold only what later steps put there. */
static void add_cover(struct writer *writer, const struct node *node, const char *origin)
{
    struct mount_op *step = add(writer, MOUNT_TMPFS, node->path, origin);
    step->mode = 0755;
    step->flags = MOUNT_HIDES;
}

/* What holds the name while it is absent, now or after the host has removed it. */
static void set_placeholder(struct writer *writer, struct mount_op *step, const struct node *node)
{
    step->placeholder = choose_placeholder(writer->resolver, node);
    if (!node->marks[MARK_LASTING])
        step->flags |= MOUNT_NESTED;
}

/* Returns whether it is to be sealed once it is filled. */
static bool add_mask(struct writer *writer, const struct place *directory,
                     const struct place *place)
{
    if (place->node->is_way) {
        add_cover(writer, place->node, place->state.sight_origin);
        return true;
    }
    struct mount_op *step = add_at(writer, MOUNT_HIDE, place);
    if (is_directory_inside(place->node)) {
        /* Git would take the files of a directory that merely looks empty for deleted. */
        bool is_closed = directory->state.grant && !may_seem_absent(writer->resolver, place->node);
        step->mode = is_closed ? 0444 : 0555;
    } else if (may_seem_absent(writer->resolver, place->node)) {
        step->flags = MOUNT_SEEMS_ABSENT;
    }
    if (path_is_within(step->path, "/proc") && place->node != writer->resolver->proc)
        step->flags = MOUNT_OPTIONAL;
    if (state_is_writable(directory->state) && place->state.denial)
        set_placeholder(writer, step, place->node);
    return false;
}

static void add_private(struct writer *writer, const struct place *place)
{
    const struct node *node = place->node;
    bool has_model = node_is(node, FILE_DIRECTORY) && node->parent != writer->resolver->dev;
    add_at(writer, MOUNT_TMPFS, place)->mode =
        has_model ? (node->status.permissions & 01777) | 0700 : 01777;
}

/* An absent name that the command could not create anyway needs nothing. */
static void add_ban(struct writer *writer, const struct place *place)
{
    const struct node *node = place->node;
    if (node->presence == ABSENT && !node->marks[MARK_HOLD])
        return;
    struct mount_op *step =
        add_at(writer, node->presence == ABSENT ? MOUNT_RESERVE : MOUNT_PROTECT, place);
    set_placeholder(writer, step, node);
    if (step->kind == MOUNT_RESERVE &&
        tree_letter_case(&writer->resolver->tree, node->parent) == CASE_UNKNOWN)
        step->flags |= MOUNT_CASE_UNKNOWN;
}

static void add_host(struct writer *writer, const struct place *directory,
                     const struct place *place)
{
    const struct node *node = place->node;
    bool was_writable = state_is_writable(directory->state);
    bool is_writable = state_is_writable(place->state);
    if (directory->is_tmpfs || place->state.sight == SIGHT_DEVICE ||
        (is_writable && !was_writable)) {
        if (node->presence == PRESENT && !node->target)
            add_bind(writer, place);
    } else if (was_writable && !is_writable) {
        add_ban(writer, place);
    }
}

static void add_console(struct writer *writer, const char *origin)
{
    struct resolver *resolver = writer->resolver;
    if (!has_own_console(resolver))
        return;
    add(writer, MOUNT_FILE, "/dev/console", origin);
    struct mount_op *step = add(writer, MOUNT_BIND, "/dev/console", origin);
    step->host_path = resolver->caller->terminal;
    step->flags = MOUNT_DEVICES | MOUNT_READ_ONLY;
}

/* The store comes early, since every mask is made from it. */
static bool add_dev(struct writer *writer, const struct place *place)
{
    const char *origin = place->state.sight_origin;
    add(writer, MOUNT_TMPFS, "/dev", origin)->mode = 0755;
    add(writer, MOUNT_DIRECTORY, "/dev/pts", origin)->mode = 0755;
    add(writer, MOUNT_STAGING, "/dev/pts", origin);
    add(writer, MOUNT_DEVPTS, "/dev/pts", origin);
    for (size_t i = 0; i < COUNT_OF(dev_links); i++)
        add(writer, MOUNT_SYMLINK, dev_links[i].path, origin)->symlink_target = dev_links[i].target;
    add_console(writer, origin);
    return true;
}

static bool add_proc(struct writer *writer, const struct place *place)
{
    if (place->state.sight == SIGHT_HIDDEN) {
        add_at(writer, MOUNT_HIDE, place)->mode = 0555;
    } else if (writer->resolver->policy->files.proc == PROC_HOST) {
        add_bind(writer, place);
    } else {
        add_at(writer, MOUNT_PROC, place);
        return writer->resolver->proc_seal != NULL;
    }
    return false;
}

/* Returns whether it is to be sealed once it is filled. */
static bool add_mount(struct writer *writer, const struct place *directory,
                      const struct place *place)
{
    const struct node *node = place->node;
    if (node == writer->resolver->dev)
        return add_dev(writer, place);
    if (node == writer->resolver->proc)
        return add_proc(writer, place);
    if (node->is_rebuilt) {
        add_cover(writer, node, "rebuilt, to add a mount point");
        return true;
    }
    if (place->state.sight == SIGHT_HIDDEN)
        return directory->state.sight != SIGHT_HIDDEN && add_mask(writer, directory, place);
    if (state_shows_host(place->state))
        add_host(writer, directory, place);
    else if (node->marks[MARK_TMPFS])
        add_private(writer, place);
    return false;
}

static void add_content(struct writer *writer, const struct node *node)
{
    struct mount_op *step = add(writer, MOUNT_DATA, node->path, node->content_origin);
    step->content = node->content;
    step->flags = MOUNT_READ_ONLY;
}

/* In a read-only directory, it serves only to hide what the host puts in place of a link. */
static bool needs_pin(const struct place *directory, const struct node *node)
{
    if (state_is_writable(directory->state))
        return node->marks[MARK_PIN] && node->presence == PRESENT;
    return node->marks[MARK_ALIAS] && !directory->is_tmpfs && !is_system_path(node);
}

static void add_pin(struct writer *writer, const struct place *directory, const struct node *node)
{
    struct arena *arena = &writer->resolver->plan->arena;
    struct mount_op pin = {
        .kind = MOUNT_PIN, .path = arena_copy(arena, node->path), .origin = node->marks[MARK_PIN]};
    if (node->target) {
        bool hides = node->marks[MARK_TO_HIDDEN];
        pin.symlink_target = arena_copy(arena, node->target);
        pin.flags = hides ? MOUNT_HIDES : 0;
        if (state_is_writable(directory->state) && (!hides || node->marks[MARK_LASTING]))
            set_placeholder(writer, &pin, node);
    }
    ARRAY_PUSH(&writer->pins, pin);
}

static void add_children(struct writer *writer, const struct place *directory);

static void add_node(struct writer *writer, const struct place *directory, struct node *node)
{
    const struct resolver *resolver = writer->resolver;
    struct place place = {node, state_within(directory->state, node), false};
    place.is_tmpfs = !state_shows_host(place.state) || node->is_rebuilt ||
                     (directory->is_tmpfs && node->presence == ABSENT);
    if (directory->is_tmpfs && !node->is_shown)
        return;
    if (directory->is_tmpfs && node->parent)
        add_name(writer, &place);

    size_t count_before = resolver->plan->mounts.count;
    bool needs_seal = add_mount(writer, directory, &place);
    if (node->content)
        add_content(writer, node);
    bool is_mount_point = resolver->plan->mounts.count > count_before;
    if (!is_mount_point && needs_pin(directory, node)) /* a mount point is fixed already */
        add_pin(writer, directory, node);

    if (node != resolver->proc || place.state.sight != SIGHT_HIDDEN)
        add_children(writer, &place);
    if (needs_seal)
        add_at(writer, MOUNT_SEAL, &place);
}

static int compare_nodes(const void *left, const void *right)
{
    return strcmp((*(struct node *const *)left)->name, (*(struct node *const *)right)->name);
}

static void add_children(struct writer *writer, const struct place *directory)
{
    const struct resolver *resolver = writer->resolver;
    node_array *children = &directory->node->children;
    if (children->count)
        qsort(children->items, children->count, sizeof(struct node *), compare_nodes);
    if (!directory->node->parent) {
        add_node(writer, directory, resolver->dev);
        add_node(writer, directory, resolver->proc);
    }
    FOR_EACH (child, children)
        if (*child != resolver->dev && *child != resolver->proc)
            add_node(writer, directory, *child);
}

static int compare_pins(const void *left, const void *right)
{
    return path_compare(((const struct mount_op *)left)->path,
                        ((const struct mount_op *)right)->path);
}

static bool allows_writes(const struct mount_op *op)
{
    if (op->flags & MOUNT_DEVICES)
        return !path_is_within(op->path, "/dev"); /* The rule for /dev itself covers those. */
    bool is_tree = op->kind == MOUNT_BIND || op->kind == MOUNT_TMPFS || op->kind == MOUNT_PROC;
    return is_tree && !(op->flags & (MOUNT_READ_ONLY | MOUNT_HIDES));
}

static bool is_monitored(const struct mount_op *op)
{
    if (op->kind == MOUNT_TMPFS)
        return strcmp(op->path, "/") != 0 && strcmp(op->path, "/dev") != 0 &&
               !(starts_with(op->path, "/dev/") && path_parent_length(op->path) == 4);
    return (op->kind == MOUNT_DATA || op->kind >= MOUNT_PROTECT) && !(op->flags & MOUNT_OPTIONAL);
}

int write_steps(struct resolver *resolver)
{
    struct writer writer = {.resolver = resolver};
    struct plan *plan = resolver->plan;
    const struct place nothing = {.state = default_state, .is_tmpfs = true};
    add_node(&writer, &nothing, resolver->tree.root);

    if (writer.pins.count)
        qsort(writer.pins.items, writer.pins.count, sizeof(struct mount_op), compare_pins);
    FOR_EACH (pin, &writer.pins)
        ARRAY_PUSH(&plan->mounts, *pin);
    ARRAY_FREE(&writer.pins);

    size_t mount_count = 0;
    FOR_EACH (op, &plan->mounts) {
        op->flags |= allows_writes(op) ? MOUNT_ALLOWS_WRITES : 0;
        op->flags |= is_monitored(op) ? MOUNT_MONITORED : 0;
        mount_count += op_is_mount(op);
    }
    if (mount_count > MAX_MOUNTS)
        return fail(
            resolver->error,
            "the policy needs %zu mounts, and the limit is 50,000; name directories in place "
            "of the files in them",
            mount_count);
    return 0;
}
