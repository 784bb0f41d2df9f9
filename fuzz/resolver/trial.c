/* Runs the resolver on several forms of one scenario, and checks all that must hold of its Plans.
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/resolver/trial.h"
#include "launcher/describe.h"

enum { HOST_RIGHTS = RIGHT_READ | RIGHT_WRITE | RIGHT_CREATE | RIGHT_REMOVE };

static int check_rights(struct trial *trial, struct error *error)
{
    struct mock_tree *tree = &trial->tree;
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
static bool modes_matter(const struct mock_node *node)
{
    for (; node; node = node->parent)
        if (node->type == NODE_DIRECTORY &&
            !node_mode_allows(node, node->is_foreign ? R_OK | X_OK : R_OK | W_OK | X_OK))
            return true;
    return false;
}

/* /etc is pinned for the files that nsbox replaces there, and a hidden one is not replaced. */
static bool is_etc(const struct mock_node *node)
{
    return strcmp(node->path, "/etc") == 0;
}

static int check_other_forms(struct trial *trial, struct error *error)
{
    const struct trial_launch *launches = trial->launches;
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
        /* A rebuilt directory shows the same names, but the model does not call it readable. */
        if ((*node)->type == NODE_DIRECTORY && oracle_may_rebuild(*node))
            opened &= ~(unsigned)RIGHT_READ;
        if (model_guards_only_absent_names(&launches[AS_WRITTEN].plan, *node) || is_etc(*node))
            opened &= ~(unsigned)RIGHT_REMOVE;
        /* A glob passes over a symlink into hiding, and then reserves no name along its way. */
        if (opened & RIGHT_CREATE && path_is_protected((*node)->path) &&
            oracle_carries_allow((*node)->parent))
            opened &= ~(unsigned)RIGHT_CREATE;
        if (opened)
            return fail(error, "the last deny rule lets %s be %s", (*node)->path,
                        right_name(opened));
    }
    return 0;
}

/* What one run can do to the next. */
static int check_closing(struct trial *trial, struct error *error)
{
    const struct trial_launch *launches = trial->launches;
    FOR_EACH (node, &trial->tree.nodes) {
        size_t i = (*node)->index;
        if (!launches[OPENED].starts || oracle_is_silent(*node))
            continue;
        unsigned opened =
            launches[AS_WRITTEN].rights[i] & ~launches[OPENED].rights[i] & HOST_RIGHTS;
        if ((*node)->type == NODE_PLACEHOLDER) /* it shows in a read-only directory, and is empty */
            opened &= ~(unsigned)RIGHT_READ;
        /* An allow_write beyond the closed directory is dropped, and so keeps nothing in place. */
        if (model_holds_nested_name(&launches[AS_WRITTEN].plan, *node) || is_etc(*node))
            opened &= ~(unsigned)RIGHT_REMOVE;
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
        const struct mock_node *node = *entry, *parent = node->parent;
        if (!parent)
            continue;
        if (model->places[node->index].is_reserved &&
            !(oracle_may_write(parent) && model->rights[parent->index] & RIGHT_WRITE))
            return fail(error, "the placeholder %s lies outside the writable trees", node->path);
        if (model->rights[node->index] & model->rights[parent->index] & RIGHT_WRITE &&
            !node->is_mount &&
            model->places[node->index].mount != model->places[parent->index].mount)
            return fail(error, "a rename from %s to its parent gives EXDEV", node->path);
    }
    return 0;
}

static bool leads_to_any(const struct mock_node *directory, const mock_nodes *ends)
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
        if ((*node)->is_shared_parent && !oracle_was_allowed(*node) &&
            !leads_to_any(*node, &verdict->may_make))
            return fail(error, "%s is made outside the writable trees", (*node)->path);
    FOR_EACH (node, &verdict->must_make)
        if ((*node)->type == NODE_ABSENT)
            return fail(error, "%s is not made", (*node)->path);
    if (verdict->must_warn && !trial->launches[AS_WRITTEN].plan.warnings.count)
        return fail(error, "an absent allow_write gets no warning");
    return 0;
}

static bool can_examine(const struct mock_tree *tree, const struct mock_node *node)
{
    if (strlen(node->name) > NAME_MAX)
        return false;
    for (node = node->parent; node; node = node->parent)
        if (node->type != NODE_DIRECTORY || !tree_allows(tree, node, X_OK))
            return false;
    return true;
}

/* What --explain should say of a node that is no symlink. */
static enum access access_in_model(const struct model *model, const struct mock_node *node)
{
    const struct model_place *place = &model->places[node->index];
    if (place->is_hidden_later ||
        (place->is_refused && access_in_model(model, node->parent) == ACCESS_HIDDEN))
        return ACCESS_HIDDEN;
    if (place->is_reserved || place->is_refused)
        return ACCESS_READ_ONLY;
    if (place->content == SHOWS_NOTHING)
        return access_in_model(model, node->parent);
    if (!place->mount->is_read_only)
        return ACCESS_WRITABLE;
    return place->content == SHOWS_HOST ? ACCESS_READ_ONLY : ACCESS_HIDDEN;
}

static int check_explained(struct trial *trial, const struct mock_node *node, struct error *error)
{
    static const char *const words[] = {"writable", "readonly", "hidden"};
    struct trial_launch *launch = &trial->launches[AS_WRITTEN];
    const struct mock_node *end = node->leads_to;
    if (!end || oracle_is_silent(node) || oracle_is_silent(end) ||
        !can_examine(&trial->tree, node) || !can_examine(&trial->tree, end))
        return 0;
    /* Following a path is slow, so for most that pass no symlink only the look-up is tried. */
    const char *canonical = node->path;
    const struct access_rule *rule =
        node->type == NODE_SYMLINK || node->index % 16 == 0 ||
                launch->plan.broker.write_globs.count || launch->plan.read_globs.count
            ? resolve_explain(&launch->plan, &trial->caller, &trial->tree.view, node->path,
                              &canonical, error)
            : plan_rule(&launch->plan, canonical);
    if (!rule)
        return scenario_value(trial->scenario, LINE_BROKEN, NULL)
                   ? 0
                   : fail_within(error, "--explain %s", node->path);
    const struct mock_node *said = tree_find(&trial->tree, canonical);
    /* The command gets no further than a symlink that it cannot see. */
    if (said && said->type == NODE_SYMLINK &&
        launch->model.places[said->index].content == SHOWS_NOTHING)
        end = said;
    if (said != end)
        return fail(error, "--explain takes %s to %s, not to %s", node->path, canonical, end->path);
    enum access access = access_in_model(&launch->model, end);
    if (oracle_hides_new_match(end, rule->access == ACCESS_HIDDEN ? STRICT : LOOSE))
        access = ACCESS_HIDDEN;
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
    const struct trial_launch *launch = &trial->launches[AS_WRITTEN];
    FOR_EACH (entry, &trial->tree.nodes) {
        const struct mock_node *node = *entry;
        if (check_explained(trial, node, error) < 0)
            return -1;
        bool is_shown_in_writable = node->parent &&
                                    launch->model.rights[node->index] & RIGHT_READ &&
                                    launch->model.rights[node->parent->index] & RIGHT_WRITE;
        const struct model_place *place = &launch->model.places[node->index];
        if (is_shown_in_writable && !node->is_mount &&
            plan_is_pinned(&launch->plan, node->path) !=
                (place->is_mount_point || place->is_pinned || place->is_hidden_later))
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
    const struct trial_launch *launch = &trial->launches[AS_WRITTEN];
    FOR_EACH (variable, &launch->plan.environment) {
        if (!*variable || !starts_with(*variable, "TMPDIR="))
            continue;
        const char *path = *variable + strlen("TMPDIR=");
        if (starts_with(path, "/dev/"))
            return 0;
        const struct mock_node *directory = tree_find(&trial->tree, path);
        bool is_writable =
            directory &&
            launch->model.rights[directory->index] &
                (directory->type == NODE_DIRECTORY ? RIGHT_WRITE | RIGHT_PRIVATE : RIGHT_PRIVATE);
        return is_writable ? 0 : fail(error, "%s is no writable directory", *variable);
    }
    return fail(error, "TMPDIR is not set");
}

static int check_trial(struct trial *trial, struct error *error)
{
    static int (*const checks[])(struct trial *, struct error *) = {
        check_rights,       check_other_forms,  check_closing,     check_mounts,
        check_absent_rules, check_explanations, check_description, check_tmpdir,
    };
    const struct trial_launch *launch = &trial->launches[AS_WRITTEN];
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

static void describe_caller(struct trial *trial)
{
    struct mock_tree *tree = &trial->tree;
    if (tree->home)
        ARRAY_PUSH(&trial->environment, arena_printf(&tree->arena, "HOME=%s", tree->home->path));
    FOR_EACH (line, &trial->scenario->lines)
        if (line->kind == LINE_ENV && !starts_with(line->subject, "HOME="))
            ARRAY_PUSH(&trial->environment, line->subject);
    ARRAY_PUSH(&trial->environment, NULL);
    trial->caller = (struct caller){
        .start_directory = tree->cwd->path,
        .environment = (char *const *)trial->environment.items,
        .own_binary = tree->binary ? tree->binary->path : NULL,
        .terminal = tree->home ? "/dev/tty" : NULL,
        .host_name = "box",
        .uid = tree->caller_is_root ? 0 : 1000,
        .landlock_abi = tree->caller_is_root && !scenario_has_broker(trial->scenario) ? 0 : 9,
        .can_have_broker = scenario_has_broker(trial->scenario),
        .broker_obstacle = "the scenario has none",
    };
}

static const struct line *last_deny(const struct scenario *scenario)
{
    const struct line *last = NULL;
    FOR_EACH (line, &scenario->lines)
        if (line->kind == LINE_DENY_READ || line->kind == LINE_DENY_WRITE)
            last = line;
    return last;
}

static bool is_rule(const struct line *line)
{
    return line->kind >= LINE_ALLOW_WRITE && line->kind <= LINE_UNPROTECT;
}

static int read_flags(struct trial *trial, enum form form)
{
    const struct scenario *scenario = trial->scenario;
    const struct line *left_out = form == LESS_ONE_DENY ? last_deny(scenario) : NULL;
    struct arena *arena = &trial->tree.arena;
    struct trial_launch *launch = &trial->launches[form];
    ARRAY(char *) words = {0};
    ARRAY_PUSH(&words, arena_copy(arena, "nsbox"));
    ARRAY_PUSH(&words, arena_copy(arena, "--allow-read=" TOOLS_DIRECTORY));
    if (oracle_own_home(&trial->tree, scenario))
        ARRAY_PUSH(&words,
                   arena_printf(arena, "--home=%s", oracle_own_home(&trial->tree, scenario)));
    for (size_t i = 0, count = scenario->lines.count; i < count; i++) {
        const struct line *setting = &scenario->lines.items[i];
        const struct line *rule = &scenario->lines.items[form == REORDERED ? count - 1 - i : i];
        if (setting->kind == LINE_DEPTH || setting->kind == LINE_FLAG)
            ARRAY_PUSH(&words, line_flag(arena, setting));
        if (is_rule(rule) && rule != left_out)
            ARRAY_PUSH(&words, line_flag(arena, rule));
    }
    ARRAY_PUSH(&words, arena_copy(arena, "true"));
    ARRAY_PUSH(&words, NULL);
    int result = invocation_parse(&launch->invocation, (int)words.count - 1, words.items,
                                  trial->caller.environment, &launch->refusal);
    ARRAY_FREE(&words);
    FOR_EACH (file, &trial->tree.policy_files)
        ARRAY_PUSH(&launch->invocation.policy.files.policy_files,
                   (struct path_rule){.path = (*file)->path, .origin = "--conf"});
    return result;
}

static bool makes(const struct plan *plan, const char *path)
{
    FOR_EACH (directory, &plan->directories_to_make)
        if (strcmp(directory->path, path) == 0)
            return true;
    return false;
}

static bool make_same_directories(const struct plan *left, const struct plan *right)
{
    FOR_EACH (directory, &left->directories_to_make)
        if (!makes(right, directory->path))
            return false;
    return left->directories_to_make.count == right->directories_to_make.count;
}

/* nsbox stops at a directory that the host will not let it make. */
static bool can_make_directories(struct mock_tree *tree, const struct plan *plan,
                                 struct error *refusal)
{
    FOR_EACH (directory, &plan->directories_to_make) {
        const struct mock_node *node = tree_node(tree, directory->path), *parent = node->parent;
        if (node->type == NODE_PLACEHOLDER ||
            (parent->type == NODE_DIRECTORY && !tree_allows(tree, parent, W_OK | X_OK)))
            return fail(refusal, "cannot make %s", node->path) == 0;
    }
    return true;
}

static int make_directories(struct mock_tree *tree, const struct plan *plan, struct error *error)
{
    FOR_EACH (directory, &plan->directories_to_make) {
        struct mock_node *node = tree_node(tree, directory->path);
        if (node->type != NODE_ABSENT || node->parent->type != NODE_DIRECTORY)
            return fail(error, "the directory %s cannot be made", directory->path);
        node->type = NODE_DIRECTORY;
        node->mode = 0755;
        node->is_new = true;
    }
    return 0;
}

/* So that there is something to create in each directory, and something that must stay creatable.
 */
static void add_absent_names(struct mock_tree *tree)
{
    for (size_t i = 0, count = tree->nodes.count; i < count; i++) {
        struct mock_node *node = tree->nodes.items[i];
        if (node->type != NODE_DIRECTORY || node->is_system)
            continue;
        tree_entry(tree, node, "absent");
        tree_entry(tree, node, ".git");
        tree_entry(tree, node, ".bashrc");
    }
}

static void resolve_form(struct trial *trial, enum form form)
{
    struct mock_tree *tree = &trial->tree;
    struct trial_launch *launch = &trial->launches[form];
    if (form == OPENED && !tree_flip_unsearchable_directories(tree))
        return;
    tree->lists_backwards = form == REORDERED;
    launch->starts = resolve(&launch->plan, &launch->invocation.policy, &trial->caller, &tree->view,
                             &launch->refusal) == 0 &&
                     can_make_directories(tree, &launch->plan, &launch->refusal);
    if (form == OPENED)
        tree_flip_unsearchable_directories(tree);
}

static int build_model(struct trial *trial, enum form form, struct error *error)
{
    struct trial_launch *launch = &trial->launches[form];
    if (form == OPENED)
        tree_flip_unsearchable_directories(&trial->tree);
    size_t size = trial->tree.nodes.count * sizeof *launch->rights;
    if (model_build(&launch->model, &trial->tree, &launch->plan, error) < 0)
        return -1;
    launch->rights = memcpy(arena_allocate(&launch->model.arena, size), launch->model.rights, size);
    rights_apply_modes(&trial->tree, launch->rights);
    if (form == OPENED)
        tree_flip_unsearchable_directories(&trial->tree);
    return 0;
}

/*
 * A launch makes the shared parents of the home's names after it has followed the rules, which so
 * do not see them. The trial is of the launch after that one.
 */
static int make_shared_parents(struct trial *trial, struct error *error)
{
    struct trial_launch *launch = &trial->launches[AS_WRITTEN];
    const path_rules *directories = &launch->plan.directories_to_make;
    while (launch->starts && launch->plan.private_directory_count) {
        size_t first = directories->count - launch->plan.private_directory_count;
        if (make_directories(&trial->tree, &launch->plan, error) < 0)
            return -1;
        for (size_t i = 0; i < directories->count; i++) {
            struct mock_node *node = tree_node(&trial->tree, directories->items[i].path);
            node->is_new = false;
            node->is_shared_parent = i >= first;
        }
        plan_free(&launch->plan);
        launch->plan = (struct plan){0};
        resolve_form(trial, AS_WRITTEN);
    }
    return 0;
}

int trial_run(struct trial *trial, const struct scenario *scenario, struct error *error)
{
    *trial = (struct trial){.scenario = scenario};
    struct mock_tree *tree = &trial->tree;
    struct trial_launch *launches = trial->launches;
    tree_build(tree, scenario);
    describe_caller(trial);
    for (enum form form = 0; form < FORMS; form++) {
        if (read_flags(trial, form) < 0)
            return 0;
        resolve_form(trial, form);
        if (form == AS_WRITTEN && make_shared_parents(trial, error) < 0)
            return -1;
    }
    trial->is_valid = true;
    const struct plan *plan = &launches[AS_WRITTEN].plan;
    if (launches[AS_WRITTEN].starts != launches[REORDERED].starts)
        return fail(error, "the order of the rules decides whether it starts: %s%s",
                    launches[AS_WRITTEN].refusal.text, launches[REORDERED].refusal.text);
    if (launches[AS_WRITTEN].starts && !make_same_directories(plan, &launches[REORDERED].plan))
        return fail(error, "the order of the rules decides which directories are made");
    if (launches[AS_WRITTEN].starts && make_directories(tree, plan, error) < 0)
        return -1;
    /* Plans that leave different trees behind cannot be compared. */
    for (enum form form = LESS_ONE_DENY; form < FORMS; form++)
        launches[form].starts &=
            launches[AS_WRITTEN].starts && make_same_directories(plan, &launches[form].plan);

    add_absent_names(tree);
    oracle_evaluate(&trial->verdict, tree, scenario);
    for (enum form form = 0; form < FORMS; form++)
        if (launches[form].starts)
            model_prepare(tree, &launches[form].plan);
    for (enum form form = 0; form < FORMS; form++)
        if (launches[form].starts && build_model(trial, form, error) < 0)
            return -1;
    return check_trial(trial, error);
}

void trial_free(struct trial *trial)
{
    for (enum form form = 0; form < FORMS; form++) {
        model_free(&trial->launches[form].model);
        plan_free(&trial->launches[form].plan);
        invocation_free(&trial->launches[form].invocation);
    }
    verdict_free(&trial->verdict);
    ARRAY_FREE(&trial->environment);
    tree_release(&trial->tree);
}

int try_scenario(const struct scenario *scenario, const void *context, struct error *error)
{
    (void)context;
    struct trial trial;
    int result = trial_run(&trial, scenario, error);
    trial_free(&trial);
    return result;
}

static bool fails_without(const struct scenario *scenario, size_t index, scenario_check *check,
                          const void *context, struct error *error)
{
    struct scenario smaller = {0};
    FOR_EACH (line, &scenario->lines)
        ARRAY_PUSH(&smaller.lines, *line);
    scenario_remove(&smaller, index);
    bool fails = check(&smaller, context, error) < 0;
    scenario_free(&smaller);
    return fails;
}

void report_failure(struct scenario *scenario, scenario_check *check, const void *context)
{
    struct error error = {.text = "it failed once, and passed when it was tried again"};
    (void)check(scenario, context, &error);
    for (size_t before = 0; before != scenario->lines.count;) {
        before = scenario->lines.count;
        for (size_t i = before; i-- > 0;)
            if (fails_without(scenario, i, check, context, &error))
                scenario_remove(scenario, i);
    }
    struct text text = {0};
    text_add(&text, "FAILED: ");
    text_add_escaped(&text, error.text, "");
    text_add(&text, "\n");
    scenario_print(&text, scenario);
    (void)fputs(text.bytes, stderr);
    text_free(&text);
}
