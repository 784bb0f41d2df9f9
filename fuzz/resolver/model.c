#include "fuzz/resolver/trial.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct model_place *place_of(const struct model *model, const struct mock_node *node)
{
    return &model->places[node->index];
}

static struct model_mount *new_mount(struct model *model, bool is_read_only, bool is_own)
{
    struct model_mount *mount = arena_allocate(&model->arena, sizeof *mount);
    *mount = (struct model_mount){.is_read_only = is_read_only, .is_own = is_own};
    return mount;
}

/* Shows the host's tree from this node down, or `content` with nothing in it. */
static void cover(struct model *model, const struct mock_node *node, enum content content,
                  struct model_mount *mount)
{
    struct model_place *place = place_of(model, node);
    bool is_host = content == SHOWS_HOST;
    if (is_host && node->is_mount)
        mount = new_mount(model, mount->is_read_only, false);
    place->content = is_host && node->type == NODE_ABSENT ? SHOWS_NOTHING : content;
    place->mount = mount;
    FOR_EACH_CHILD (child, node)
        cover(model, child, is_host ? SHOWS_HOST : SHOWS_NOTHING, mount);
}

static bool shows_directory(const struct model *model, const struct mock_node *node)
{
    enum content content = place_of(model, node)->content;
    return content == SHOWS_DIRECTORY || (content == SHOWS_HOST && node->type == NODE_DIRECTORY);
}

/* These return what is wrong with the operation, or NULL. */

static const char *mount_on(struct model *model, const struct mock_node *node, enum content content,
                            struct model_mount *mount)
{
    struct model_place *place = place_of(model, node);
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

static const char *mount_own(struct model *model, const struct mock_node *node,
                             const struct mount_op *op)
{
    struct model_mount *mount =
        new_mount(model, op->kind != MOUNT_TMPFS || op->flags & MOUNT_READ_ONLY, true);

    place_of(model, node)->mode = op->mode;
    return mount_on(model, node, op->kind != MOUNT_DATA && op->mode ? SHOWS_DIRECTORY : SHOWS_FILE,
                    mount);
}

static const char *make(struct model *model, const struct mock_node *node, enum content content)
{
    struct model_place *place = place_of(model, node);
    const struct model_mount *mount = node->parent ? place_of(model, node->parent)->mount : NULL;
    if (!mount || !mount->is_own || mount->is_read_only)
        return "it is not on a tmpfs of the sandbox's own that can be written";
    if (place->content != SHOWS_NOTHING)
        return "the name is taken";
    place->content = content;
    return NULL;
}

static const char *reserve(struct model *model, const struct mock_node *node,
                           const struct mount_op *op)
{
    struct model_place *place = place_of(model, node);
    if (node->type != NODE_ABSENT && node->type != NODE_PLACEHOLDER)
        return "it is not absent";
    if (!node->parent || place_of(model, node->parent)->content != SHOWS_HOST)
        return "its directory is not the host's";
    if (node->type == NODE_ABSENT && !tree_allows(model->tree, node->parent, W_OK | X_OK))
        return "no placeholder can be made there";
    if (!node->parent->is_foreign && !tree_allows(model->tree, node->parent, R_OK))
        return "its directory cannot be locked";
    if ((node->type == NODE_ABSENT && op->placeholder == PLACEHOLDER_NONE) || place->is_reserved)
        return "it needs exactly one placeholder";
    place->is_reserved = place->is_mount_point = true;
    place->content = SHOWS_NOTHING;
    return NULL;
}

static const char *apply_op(struct model *model, const struct mock_node *node,
                            const struct mount_op *op)
{
    struct model_place *place = place_of(model, node);
    bool is_read_only = op->flags & MOUNT_READ_ONLY;
    if (op->flags & MOUNT_DEFERRED) {
        place->is_pinned = op->kind == MOUNT_PIN;
        place->is_hidden_later = op->kind == MOUNT_HIDE;
        bool is_absent =
            node->type == NODE_ABSENT || (place->is_hidden_later && node->type == NODE_PLACEHOLDER);
        return place->is_pinned == is_absent ? "it is of the wrong kind" : NULL;
    }
    if (node->parent && !shows_directory(model, node->parent))
        return "its way is not made of directories";
    bool is_mask =
        (op->kind == MOUNT_PROTECT || op->kind == MOUNT_HIDE) && place->content == SHOWS_HOST;
    if (is_mask && node->type == NODE_SYMLINK)
        return "a link cannot be masked";
    if (is_mask && node->type == NODE_PLACEHOLDER)
        return reserve(model, node, op);
    switch (op->kind) {
    case MOUNT_BIND:
        if (strcmp(op->host_path, op->path) != 0)
            return "it moves a path";
        return mount_on(model, node, SHOWS_HOST, new_mount(model, is_read_only, false));
    case MOUNT_PROTECT:
        if (place->content != SHOWS_HOST)
            return "the host's path is not there";
        return mount_on(model, node, SHOWS_HOST, new_mount(model, true, false));
    case MOUNT_TMPFS:
    case MOUNT_HIDE:
    case MOUNT_DATA:
        return mount_own(model, node, op);
    case MOUNT_DIRECTORY:
        place->mode = op->mode;
        return make(model, node, SHOWS_DIRECTORY);
    case MOUNT_FILE:
        return make(model, node, SHOWS_FILE);
    case MOUNT_SYMLINK:
        return make(model, node, SHOWS_SYMLINK);
    case MOUNT_SEAL:
        if (!place->is_mount_point)
            return "it is no mount";
        place->mount->is_read_only = true;
        return NULL;
    case MOUNT_RESERVE:
        return reserve(model, node, op);
    case MOUNT_PIN:
        place->is_mount_point = true;
        return node->type == NODE_ABSENT ? "it is absent" : NULL;
    default:
        return "such an operation belongs under /dev or /proc";
    }
}

static unsigned rights_at(const struct model *model, const struct mock_node *node)
{
    const struct model_place *place = place_of(model, node);
    const struct model_place *above = place_of(model, node->parent ? node->parent : node);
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

void model_prepare(struct mock_tree *tree, const struct plan *plan)
{
    FOR_EACH (op, &plan->mounts)
        tree_node(tree, op->path);
}

int model_build(struct model *model, struct mock_tree *tree, const struct plan *plan,
                struct error *error)
{
    size_t count = tree->nodes.count;
    *model = (struct model){.tree = tree};
    model->places = arena_allocate(&model->arena, count * sizeof *model->places);
    model->rights = arena_allocate(&model->arena, count * sizeof *model->rights);
    if (!plan->mounts.count || strcmp(plan->mounts.items[0].path, "/") != 0)
        return fail(error, "the first operation does not mount /");
    FOR_EACH (op, &plan->mounts) {
        const struct mock_node *node = tree_node(tree, op->path);
        const char *fault = node->is_system ? NULL : apply_op(model, node, op);
        if (!fault && strcmp(node->path, op->path) != 0)
            fault = "its path is not canonical";
        if (fault)
            return fail(error, "operation %td, at %s, cannot be taken: %s", op - plan->mounts.items,
                        op->path, fault);
    }
    FOR_EACH (node, &tree->nodes)
        model->rights[(*node)->index] = (*node)->is_system ? 0 : rights_at(model, *node);
    model_apply_broker(model, plan);
    return 0;
}

void model_free(struct model *model)
{
    arena_free(&model->arena);
}
