/* The model of the broker: what it makes of a Plan's access rules and globs, path by path. */
#include "fuzz/resolver/trial.h"

static bool is_covered_by_glob(const struct plan *plan, const struct mock_node *node)
{
    FOR_EACH (glob, &plan->broker.write_globs)
        if (path_glob_reach(glob, node->path, LIKE_EXACTLY) == GLOB_COVERS)
            return true;
    return false;
}

static bool is_absent(const struct model *model, const struct access_rule *rule)
{
    const struct mock_node *node = tree_find(model->tree, rule->path);
    return rule->is_absent && !(node && node->type == NODE_PLACEHOLDER);
}

/* A rule that is nested, or whose path is absent, lets the directories above it go. */
static bool must_stay(const struct model *model, const struct plan *plan, const char *path)
{
    FOR_RULES_WITHIN (rule, plan, path)
        if (rule->access == ACCESS_WRITABLE
                ? plan_is_pinned(plan, rule->path)
                : rule->denial != DENIAL_NESTED && !is_absent(model, rule))
            return true;
    FOR_EACH (pinned, &plan->pinned_paths)
        if (plan_is_pinned(plan, path) && path_is_within(*pinned, path) &&
            !plan_first_rule_within(plan, *pinned))
            return true;
    return false;
}

static void apply_at(struct model *model, const struct plan *plan, const struct mock_node *node)
{
    const struct access_rule *rule = plan_rule(plan, node->path);
    struct model_place *place = &model->places[node->index];
    unsigned *rights = &model->rights[node->index];
    if (!rule->is_brokered || rule->is_private ||
        (rule->access == ACCESS_HIDDEN && !rule->is_absent))
        return;
    bool is_covered = is_covered_by_glob(plan, node);
    place->is_refused = is_covered && node->type == NODE_PLACEHOLDER;
    if (place->content == SHOWS_NOTHING) {
        place->is_refused = is_covered || rule->access != ACCESS_WRITABLE;
        *rights &= place->is_refused ? 0 : ~0U;
        return;
    }
    /* The broker is in another mount namespace, where no mask stands in its way. */
    if (rule->denial == DENIAL_NESTED && *rights & RIGHT_READ && !node->is_mount &&
        plan_rule(plan, node->parent->path)->is_brokered)
        *rights |= RIGHT_REMOVE;
    if (is_covered || must_stay(model, plan, node->path))
        *rights &= ~(unsigned)RIGHT_REMOVE;
}

bool model_holds_nested_name(const struct plan *plan, const struct mock_node *node)
{
    if (plan_rule(plan, node->path)->denial == DENIAL_NESTED)
        return plan->broker.is_used;
    FOR_RULES_WITHIN (rule, plan, node->path)
        if (rule->denial == DENIAL_NESTED)
            return plan->broker.is_used;
    return false;
}

/* Those stay guarded if the directory goes, so it need not stay even where it otherwise would. */
bool model_guards_only_absent_names(const struct plan *plan, const struct mock_node *node)
{
    FOR_RULES_WITHIN (rule, plan, node->path)
        if (!rule->is_absent && rule->denial != DENIAL_NESTED)
            return false;
    return plan->broker.is_used && plan_first_rule_within(plan, node->path);
}

void model_apply_broker(struct model *model, const struct plan *plan)
{
    FOR_EACH (node, &model->tree->nodes)
        if ((*node)->parent && !(*node)->is_system)
            apply_at(model, plan, *node);
}
