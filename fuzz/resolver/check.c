/* Everything that must hold of the resolver's answers. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/resolver/trial.h"
#include "launcher/describe.h"

enum { HOST_RIGHTS = RIGHT_READ | RIGHT_WRITE | RIGHT_CREATE | RIGHT_REMOVE };

static int check_rights(struct trial *trial, struct error *error)
{
    struct tree *tree = &trial->tree;
    unsigned *owed = arena_allocate(&tree->arena, 2 * tree->nodes.count * sizeof *owed);
    unsigned *allowed = owed + tree->nodes.count;
    oracle_rights(tree, owed, allowed);
    FOR_EACH (node, &tree->nodes) {
        size_t i = (*node)->index;
        unsigned rights = trial->launches[AS_WRITTEN].rights[i];
        if (rights & ~allowed[i])
            return fail(error, "left open: %s can be %s", (*node)->path,
                        right_name(rights & ~allowed[i]));
        if (owed[i] & ~rights)
            return fail(error, "closed for no reason: %s cannot be %s", (*node)->path,
                        right_name(owed[i] & ~rights));
    }
    return 0;
}

/* A deny can hide a directory whose mode was in the way. */
static bool modes_matter(const struct node *node)
{
    for (; node; node = node->parent)
        if (node->type == NODE_DIRECTORY &&
            !node_mode_allows(node, node->is_foreign ? R_OK | X_OK : R_OK | W_OK | X_OK))
            return true;
    return false;
}

static int check_other_forms(struct trial *trial, struct error *error)
{
    const struct launch *launches = trial->launches;
    FOR_EACH (node, &trial->tree.nodes) {
        size_t i = (*node)->index;
        unsigned rights = launches[AS_WRITTEN].rights[i];
        unsigned changed = rights ^ launches[REORDERED].rights[i];
        if (changed)
            return fail(error, "the order of the rules decides whether %s can be %s", (*node)->path,
                        right_name(changed));
        if (!launches[LESS_ONE_DENY].starts || (*node)->type == NODE_PLACEHOLDER ||
            oracle_is_silent(*node) || modes_matter(*node))
            continue;
        unsigned opened = rights & ~launches[LESS_ONE_DENY].rights[i] & HOST_RIGHTS;
        if (opened)
            return fail(error, "the last deny rule lets %s be %s", (*node)->path,
                        right_name(opened));
    }
    return 0;
}

/* What one run can do to the next. */
static int check_closing(struct trial *trial, struct error *error)
{
    const struct launch *launches = trial->launches;
    FOR_EACH (node, &trial->tree.nodes) {
        size_t i = (*node)->index;
        if (!launches[OPENED].starts || oracle_is_silent(*node))
            continue;
        unsigned opened =
            launches[AS_WRITTEN].rights[i] & ~launches[OPENED].rights[i] & HOST_RIGHTS;
        if ((*node)->type == NODE_PLACEHOLDER) /* it shows in a read-only directory, and is empty */
            opened &= ~(unsigned)RIGHT_READ;
        if (opened)
            return fail(error, "closing a directory lets %s be %s", (*node)->path,
                        right_name(opened));
    }
    return 0;
}

static int check_mounts(struct trial *trial, struct error *error)
{
    const struct model *model = &trial->launches[AS_WRITTEN].model;
    FOR_EACH (entry, &trial->tree.nodes) {
        const struct node *node = *entry, *parent = node->parent;
        if (!parent)
            continue;
        if (model->places[node->index].is_held &&
            !(oracle_may_write(parent) && model->rights[parent->index] & RIGHT_WRITE))
            return fail(error, "the placeholder %s lies outside the writable trees", node->path);
        if (model->rights[node->index] & model->rights[parent->index] & RIGHT_WRITE &&
            !node->is_mount &&
            model->places[node->index].mount != model->places[parent->index].mount)
            return fail(error, "a rename from %s to its parent gives EXDEV", node->path);
    }
    return 0;
}

static bool leads_to_any(const struct node *directory, const node_array *ends)
{
    FOR_EACH (end, ends)
        if (node_is_within(*end, directory))
            return true;
    return false;
}

static int check_absent_rules(struct trial *trial, struct error *error)
{
    const struct verdict *verdict = &trial->verdict;
    FOR_EACH (node, &trial->tree.nodes)
        if ((*node)->is_new && !leads_to_any(*node, &verdict->may_make))
            return fail(error, "%s is made, though no rule asks for it", (*node)->path);
    FOR_EACH (node, &trial->tree.nodes)
        if ((*node)->is_shared_parent && !oracle_was_granted(*node))
            return fail(error, "%s is made outside the writable trees", (*node)->path);
    FOR_EACH (node, &verdict->must_make)
        if ((*node)->type == NODE_ABSENT)
            return fail(error, "%s is not made", (*node)->path);
    if (verdict->must_warn && !trial->launches[AS_WRITTEN].plan.warnings.count)
        return fail(error, "an absent allow_write gets no warning");
    return 0;
}

static bool can_examine(const struct tree *tree, const struct node *node)
{
    if (strlen(node->name) > NAME_MAX)
        return false;
    for (node = node->parent; node; node = node->parent)
        if (node->type != NODE_DIRECTORY || !tree_allows(tree, node, X_OK))
            return false;
    return true;
}

/* What --explain should say of a node that is no link. */
static enum access access_in_model(const struct model *model, const struct node *node)
{
    const struct place *place = &model->places[node->index];
    if (place->is_held)
        return ACCESS_READ_ONLY;
    if (place->content == SHOWS_NOTHING)
        return access_in_model(model, node->parent);
    if (!place->mount->is_read_only)
        return ACCESS_WRITABLE;
    return place->content == SHOWS_HOST ? ACCESS_READ_ONLY : ACCESS_HIDDEN;
}

static int check_explained(struct trial *trial, const struct node *node, struct error *error)
{
    static const char *const words[] = {"writable", "readonly", "hidden"};
    struct launch *launch = &trial->launches[AS_WRITTEN];
    const struct node *end = node->leads_to;
    if (!end || oracle_is_silent(node) || oracle_is_silent(end) ||
        !can_examine(&trial->tree, node) || !can_examine(&trial->tree, end))
        return 0;
    /* Following a path is slow, so for most that pass no link only the look-up is tried. */
    const char *canonical = node->path;
    const struct access_rule *rule =
        node->type == NODE_LINK || node->index % 16 == 0
            ? resolve_explain(&launch->plan, &trial->caller, &trial->tree.view, node->path,
                              &canonical, error)
            : plan_rule(&launch->plan, canonical);
    if (!rule)
        return scenario_value(trial->scenario, LINE_BROKEN, NULL)
                   ? 0
                   : fail_within(error, "--explain %s", node->path);
    const struct node *said = tree_find(&trial->tree, canonical);
    /* The command gets no further than a link that it cannot see. */
    if (said && said->type == NODE_LINK &&
        launch->model.places[said->index].content == SHOWS_NOTHING)
        end = said;
    if (said != end)
        return fail(error, "--explain takes %s to %s, not to %s", node->path, canonical, end->path);
    enum access access = access_in_model(&launch->model, end);
    bool modes_decide = launch->rights[end->index] != launch->model.rights[end->index];
    bool is_rebuilt =
        access == ACCESS_HIDDEN && rule->access == ACCESS_READ_ONLY && oracle_may_rebuild(end);
    if (rule->access != access && !modes_decide && !is_rebuilt)
        return fail(error, "--explain calls %s %s, but it is %s", node->path, words[rule->access],
                    words[access]);
    struct text text = {0};
    describe_rule(&text, canonical, rule);
    bool is_one_line = starts_with(text.bytes, words[rule->access]) &&
                       strchr(text.bytes, '\n') == text.bytes + text.length - 1;
    text_free(&text);
    return is_one_line ? 0 : fail(error, "--explain %s is not one line", node->path);
}

static int check_explanations(struct trial *trial, struct error *error)
{
    const struct launch *launch = &trial->launches[AS_WRITTEN];
    FOR_EACH (entry, &trial->tree.nodes) {
        const struct node *node = *entry;
        if (check_explained(trial, node, error) < 0)
            return -1;
        bool is_shown_in_writable = node->parent &&
                                    launch->model.rights[node->index] & RIGHT_READ &&
                                    launch->model.rights[node->parent->index] & RIGHT_WRITE;
        if (is_shown_in_writable && !node->is_mount &&
            plan_is_pinned(&launch->plan, node->path) !=
                launch->model.places[node->index].is_mount_point)
            return fail(error, "the plan is wrong about whether %s is fixed", node->path);
    }
    return 0;
}

static int check_description(struct trial *trial, struct error *error)
{
    struct text text = {0};
    describe_plan(&text, &trial->launches[AS_WRITTEN].plan);
    bool is_text = !strpbrk(text.bytes, "\033\r\377") && !strstr(text.bytes, "\nforged");
    text_free(&text);
    return is_text ? 0 : fail(error, "a name in --plan is not escaped");
}

static int check_tmpdir(struct trial *trial, struct error *error)
{
    const struct launch *launch = &trial->launches[AS_WRITTEN];
    FOR_EACH (variable, &launch->plan.environment) {
        if (!*variable || !starts_with(*variable, "TMPDIR="))
            continue;
        const char *path = *variable + strlen("TMPDIR=");
        if (starts_with(path, "/dev/"))
            return 0;
        const struct node *directory = tree_find(&trial->tree, path);
        bool is_writable =
            directory &&
            launch->model.rights[directory->index] &
                (directory->type == NODE_DIRECTORY ? RIGHT_WRITE | RIGHT_PRIVATE : RIGHT_PRIVATE);
        return is_writable ? 0 : fail(error, "%s is no writable directory", *variable);
    }
    return fail(error, "TMPDIR is not set");
}

int check_trial(struct trial *trial, struct error *error)
{
    static int (*const checks[])(struct trial *, struct error *) = {
        check_rights,       check_other_forms,  check_closing,     check_mounts,
        check_absent_rules, check_explanations, check_description, check_tmpdir,
    };
    const struct launch *launch = &trial->launches[AS_WRITTEN];
    if (!launch->starts)
        return trial->verdict.may_fail || trial->verdict.must_fail
                   ? 0
                   : fail(error, "refused for no reason: %s", launch->refusal.text);
    if (trial->verdict.must_fail)
        return fail(error, "it starts, though %s", trial->verdict.must_fail);
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (checks[i](trial, error) < 0)
            return -1;
    return 0;
}
