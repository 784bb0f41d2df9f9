/*
 * Each rule is followed to the paths that it names, and leaves a mark on their nodes. state.c adds
 * the marks up, so the order of the rules cannot matter. A last walk over the marked nodes emits a
 * mount wherever the state changes.
 */
#include <stdarg.h>
#include <stdio.h>

#include "launcher/resolve/resolver.h"

typedef int stage(struct resolver *resolver);

static stage *const marking[] = {
    mark_system_directories,
    find_grants,            /* first, so that a deny sees the directories that will be made */
    find_working_directory, /* which may be one of them */
    mark_deny_read,
    mark_grants, /* a planted link must not lead into what is hidden */
    write_network,
    mark_shared_memory,
    mark_deny_write, /* an absent name is held only where it could be created */
    mark_protected,
    check_work_trees,
    NULL,
};

static stage *const finishing[] = {
    look_past_closed_directories,
    hide_ssh_includes,
    report_dead_grants,
    check_letter_case,
    find_settings,

    /* The marks are complete. Now for what must exist inside hidden and private directories. */
    show_denied_names,
    show_system_directories,
    show_grants,
    show_usr_links,
    choose_temporary_directory,
    check_working_directory,
    replace_name_files,
    name_the_caller,

    write_steps,
    write_zones,
    write_exemptions,
    write_process,
    NULL,
};

void add_warning(struct resolver *resolver, const char *format, ...)
{
    struct error warning;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(warning.text, sizeof warning.text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        ARRAY_PUSH(&resolver->plan->warnings, arena_copy(&resolver->plan->arena, warning.text));
}

void note_absent(struct resolver *resolver, const struct path_rule *rule)
{
    ARRAY_PUSH(&resolver->plan->absent_rules, *rule);
}

static int run_stages(struct resolver *resolver, stage *const *stages)
{
    for (; *stages; stages++) {
        int result = (*stages)(resolver);
        if (tree_check(&resolver->tree, resolver->error) < 0 || result < 0)
            return -1;
    }
    return 0;
}

int mark_paths(struct resolver *resolver, const struct view *view)
{
    tree_init(&resolver->tree, view);
    return run_stages(resolver, marking);
}

void resolver_free(struct resolver *resolver)
{
    ARRAY_FREE(&resolver->grants);
    ARRAY_FREE(&resolver->lifted_paths);
    ARRAY_FREE(&resolver->git_directories);
    ARRAY_FREE(&resolver->global_git_references);
    tree_free(&resolver->tree);
}

int resolve(struct plan *plan, const struct policy *policy, const struct caller *caller,
            const struct view *view, struct error *error)
{
    struct resolver resolver = {.policy = policy,
                                .caller = caller,
                                .directory_rules = &policy->files.allow_write,
                                .plan = plan,
                                .error = error};
    int result = mark_paths(&resolver, view) < 0 ? -1 : run_stages(&resolver, finishing);
    resolver_free(&resolver);
    return result;
}
