#include "fuzz/resolver/trial.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void describe_caller(struct trial *trial)
{
    struct tree *tree = &trial->tree;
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
        .landlock_abi = tree->caller_is_root ? 0 : 9,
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
    struct launch *launch = &trial->launches[form];
    ARRAY(char *) words = {0};
    ARRAY_PUSH(&words, arena_copy(arena, "nsbox"));
    ARRAY_PUSH(&words, arena_copy(arena, "--allow-read=" TOOLS_DIRECTORY));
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
static bool can_make_directories(struct tree *tree, const struct plan *plan, struct error *refusal)
{
    FOR_EACH (directory, &plan->directories_to_make) {
        const struct node *node = tree_node(tree, directory->path), *parent = node->parent;
        if (node->type == NODE_PLACEHOLDER ||
            (parent->type == NODE_DIRECTORY && !tree_allows(tree, parent, W_OK | X_OK)))
            return fail(refusal, "cannot make %s", node->path) == 0;
    }
    return true;
}

static int make_directories(struct tree *tree, const struct plan *plan, struct error *error)
{
    FOR_EACH (directory, &plan->directories_to_make) {
        struct node *node = tree_node(tree, directory->path);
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
static void add_absent_names(struct tree *tree)
{
    for (size_t i = 0, count = tree->nodes.count; i < count; i++) {
        struct node *node = tree->nodes.items[i];
        if (node->type != NODE_DIRECTORY || node->is_system)
            continue;
        tree_entry(tree, node, "absent");
        tree_entry(tree, node, ".git");
        tree_entry(tree, node, ".bashrc");
    }
}

static void resolve_form(struct trial *trial, enum form form)
{
    struct tree *tree = &trial->tree;
    struct launch *launch = &trial->launches[form];
    if (form == OPENED && !tree_flip_closed_directories(tree))
        return;
    tree->lists_backwards = form == REORDERED;
    launch->starts = resolve(&launch->plan, &launch->invocation.policy, &trial->caller, &tree->view,
                             &launch->refusal) == 0 &&
                     can_make_directories(tree, &launch->plan, &launch->refusal);
    if (form == OPENED)
        tree_flip_closed_directories(tree);
}

static int build_model(struct trial *trial, enum form form, struct error *error)
{
    struct launch *launch = &trial->launches[form];
    if (form == OPENED)
        tree_flip_closed_directories(&trial->tree);
    size_t size = trial->tree.nodes.count * sizeof *launch->rights;
    if (model_build(&launch->model, &trial->tree, &launch->plan, error) < 0)
        return -1;
    launch->rights = memcpy(arena_allocate(&launch->model.arena, size), launch->model.rights, size);
    rights_apply_modes(&trial->tree, launch->rights);
    if (form == OPENED)
        tree_flip_closed_directories(&trial->tree);
    return 0;
}

/*
 * A launch makes the shared parents of the home's names after it has followed the rules, which so
 * do not see them. The trial is of the launch after that one.
 */
static int make_shared_parents(struct trial *trial, struct error *error)
{
    struct launch *launch = &trial->launches[AS_WRITTEN];
    const path_rules *directories = &launch->plan.directories_to_make;
    while (launch->starts && launch->plan.private_directory_count) {
        size_t first = directories->count - launch->plan.private_directory_count;
        if (make_directories(&trial->tree, &launch->plan, error) < 0)
            return -1;
        for (size_t i = 0; i < directories->count; i++) {
            struct node *node = tree_node(&trial->tree, directories->items[i].path);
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
    struct tree *tree = &trial->tree;
    struct launch *launches = trial->launches;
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
    oracle_judge(&trial->verdict, tree, scenario);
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
