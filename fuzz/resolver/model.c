#include "fuzz/resolver/model.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct place *place_of(const struct model *model, const struct node *node)
{
    return &model->places[node->index];
}

static struct mount *new_mount(struct model *model, bool is_read_only, bool is_own)
{
    struct mount *mount = arena_allocate(&model->arena, sizeof *mount);
    *mount = (struct mount){.is_read_only = is_read_only, .is_own = is_own};
    return mount;
}

/* Shows the host's tree from this node down, or `content` with nothing in it. */
static void cover(struct model *model, const struct node *node, enum content content,
                  struct mount *mount)
{
    struct place *place = place_of(model, node);
    bool is_host = content == SHOWS_HOST;
    if (is_host && node->is_mount)
        mount = new_mount(model, mount->is_read_only, false);
    place->content = is_host && node->type == NODE_ABSENT ? SHOWS_NOTHING : content;
    place->mount = mount;
    FOR_EACH_CHILD (child, node)
        cover(model, child, is_host ? SHOWS_HOST : SHOWS_NOTHING, mount);
}

static bool shows_directory(const struct model *model, const struct node *node)
{
    enum content content = place_of(model, node)->content;
    return content == SHOWS_DIRECTORY || (content == SHOWS_HOST && node->type == NODE_DIRECTORY);
}

/* These return what is wrong with the step, or NULL. */

static const char *mount_on(struct model *model, const struct node *node, enum content content,
                            struct mount *mount)
{
    struct place *place = place_of(model, node);
    bool is_directory =
        content == SHOWS_HOST ? node->type == NODE_DIRECTORY : content == SHOWS_DIRECTORY;
    if (node->parent && place->content == SHOWS_NOTHING)
        return "there is nothing to mount on";
    if (content == SHOWS_HOST && node->type == NODE_ABSENT)
        return "its source is absent";
    if (node->parent && is_directory != shows_directory(model, node))
        return "only a directory can be mounted on a directory";
    place->is_mount_point = true;
    cover(model, node, content, mount);
    return NULL;
}

static const char *mount_own(struct model *model, const struct node *node,
                             const struct mount_op *step)
{
    struct mount *mount =
        new_mount(model, step->kind != MOUNT_TMPFS || step->flags & MOUNT_READ_ONLY, true);

    place_of(model, node)->mode = step->mode;
    return mount_on(model, node,
                    step->kind != MOUNT_DATA && step->mode ? SHOWS_DIRECTORY : SHOWS_FILE, mount);
}

static const char *make(struct model *model, const struct node *node, enum content content)
{
    struct place *place = place_of(model, node);
    const struct mount *mount = node->parent ? place_of(model, node->parent)->mount : NULL;
    if (!mount || !mount->is_own || mount->is_read_only)
        return "it is not on a tmpfs of the sandbox's own that can be written";
    if (place->content != SHOWS_NOTHING)
        return "the name is taken";
    place->content = content;
    return NULL;
}

static const char *hold(struct model *model, const struct node *node, const struct mount_op *step)
{
    struct place *place = place_of(model, node);
    if (node->type != NODE_ABSENT && node->type != NODE_PLACEHOLDER)
        return "it is not absent";
    if (!node->parent || place_of(model, node->parent)->content != SHOWS_HOST)
        return "its directory is not the host's";
    if (node->type == NODE_ABSENT && !tree_allows(model->tree, node->parent, W_OK | X_OK))
        return "no placeholder can be made there";
    if (!node->parent->is_foreign && !tree_allows(model->tree, node->parent, R_OK))
        return "its directory cannot be locked";
    if ((node->type == NODE_ABSENT && step->placeholder == PLACEHOLDER_NONE) || place->is_held)
        return "it needs exactly one placeholder";
    place->is_held = place->is_mount_point = true;
    place->content = SHOWS_NOTHING;
    return NULL;
}

static const char *take_step(struct model *model, const struct node *node,
                             const struct mount_op *step)
{
    struct place *place = place_of(model, node);
    bool is_read_only = step->flags & MOUNT_READ_ONLY;
    if (node->parent && !shows_directory(model, node->parent))
        return "its way is not made of directories";
    bool is_mask =
        (step->kind == MOUNT_PROTECT || step->kind == MOUNT_HIDE) && place->content == SHOWS_HOST;
    if (is_mask && node->type == NODE_LINK)
        return "a link cannot be masked";
    if (is_mask && node->type == NODE_PLACEHOLDER)
        return hold(model, node, step);
    switch (step->kind) {
    case MOUNT_BIND:
        if (strcmp(step->host_path, step->path) != 0)
            return "it moves a path";
        return mount_on(model, node, SHOWS_HOST, new_mount(model, is_read_only, false));
    case MOUNT_PROTECT:
        if (place->content != SHOWS_HOST)
            return "the host's path is not there";
        return mount_on(model, node, SHOWS_HOST, new_mount(model, true, false));
    case MOUNT_TMPFS:
    case MOUNT_HIDE:
    case MOUNT_DATA:
        return mount_own(model, node, step);
    case MOUNT_DIRECTORY:
        place->mode = step->mode;
        return make(model, node, SHOWS_DIRECTORY);
    case MOUNT_FILE:
        return make(model, node, SHOWS_FILE);
    case MOUNT_SYMLINK:
        return make(model, node, SHOWS_LINK);
    case MOUNT_SEAL:
        if (!place->is_mount_point)
            return "it is no mount";
        place->mount->is_read_only = true;
        return NULL;
    case MOUNT_RESERVE:
        return hold(model, node, step);
    case MOUNT_PIN:
        place->is_mount_point = true;
        return node->type == NODE_ABSENT ? "it is absent" : NULL;
    default:
        return "such a step belongs under /dev or /proc";
    }
}

static unsigned rights_at(const struct model *model, const struct node *node)
{
    const struct place *place = place_of(model, node);
    const struct place *above = place_of(model, node->parent ? node->parent : node);
    bool is_loose = node->parent && above->content == SHOWS_HOST &&
                    node->parent->type == NODE_DIRECTORY && !above->mount->is_read_only &&
                    !place->is_mount_point && !node->is_mount;
    if (place->content == SHOWS_NOTHING)
        return is_loose ? RIGHT_CREATE : 0;
    if (place->content == SHOWS_HOST)
        return RIGHT_READ | (place->mount->is_read_only ? 0 : RIGHT_WRITE) |
               (is_loose ? RIGHT_REMOVE : 0);
    unsigned rights = node->parent && above->content != SHOWS_HOST ? RIGHT_NAMED : 0;
    if (place->content != SHOWS_DIRECTORY)
        return rights;
    return rights | (place->mount->is_read_only ? 0 : RIGHT_PRIVATE) |
           (place->mode & S_IXUSR ? RIGHT_ENTER : 0);
}

void model_prepare(struct tree *tree, const struct plan *plan)
{
    FOR_EACH (step, &plan->mounts)
        tree_node(tree, step->path);
}

int model_build(struct model *model, struct tree *tree, const struct plan *plan,
                struct error *error)
{
    size_t count = tree->nodes.count;
    *model = (struct model){.tree = tree};
    model->places = arena_allocate(&model->arena, count * sizeof *model->places);
    model->rights = arena_allocate(&model->arena, count * sizeof *model->rights);
    if (!plan->mounts.count || strcmp(plan->mounts.items[0].path, "/") != 0)
        return fail(error, "the first step does not mount /");
    FOR_EACH (step, &plan->mounts) {
        const struct node *node = tree_node(tree, step->path);
        const char *fault = node->is_system ? NULL : take_step(model, node, step);
        if (!fault && strcmp(node->path, step->path) != 0)
            fault = "its path is not canonical";
        if (fault)
            return fail(error, "step %td, at %s, cannot be taken: %s", step - plan->mounts.items,
                        step->path, fault);
    }
    FOR_EACH (node, &tree->nodes)
        model->rights[(*node)->index] = (*node)->is_system ? 0 : rights_at(model, *node);
    return 0;
}

void model_free(struct model *model)
{
    arena_free(&model->arena);
}
