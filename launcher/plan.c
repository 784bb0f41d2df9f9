#include "launcher/plan.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

void plan_free(struct plan *plan)
{
    ARRAY_FREE(&plan->mounts);
    ARRAY_FREE(&plan->rules);
    ARRAY_FREE(&plan->read_globs);
    ARRAY_FREE(&plan->landlock_rules);
    ARRAY_FREE(&plan->pinned_paths);
    ARRAY_FREE(&plan->directories_to_make);
    ARRAY_FREE(&plan->user_directories);
    ARRAY_FREE(&plan->unreserved_names);
    ARRAY_FREE(&plan->absent_rules);
    ARRAY_FREE(&plan->warnings);
    ARRAY_FREE(&plan->home.symlinks);
    ARRAY_FREE(&plan->exempt_paths);
    ARRAY_FREE(&plan->broker.write_globs);
    ARRAY_FREE(&plan->exempt_names);
    ARRAY_FREE(&plan->host_sockets);
    ARRAY_FREE(&plan->command);
    ARRAY_FREE(&plan->environment);
    ARRAY_FREE(&plan->kept_fds);
    ARRAY_FREE(&plan->allowed_syscalls);
    ARRAY_FREE(&plan->limits);
    arena_free(&plan->arena);
}

bool op_is_mount(const struct mount_op *op)
{
    return op->kind != MOUNT_DIRECTORY && op->kind != MOUNT_FILE && op->kind != MOUNT_SYMLINK &&
           op->kind != MOUNT_SEAL;
}

static int compare_with_rule(const void *path, const void *rule)
{
    return path_compare(path, ((const struct access_rule *)rule)->path);
}

static const struct access_rule *find_rule(const struct plan *plan, const char *path, size_t length)
{
    struct text directory = {0};
    const struct access_rule *rule = NULL;
    for (text_add_bytes(&directory, path, length); !rule && directory.length > 1;
         text_cut(&directory, path_parent_length(directory.bytes)))
        rule = bsearch(directory.bytes, plan->rules.items, plan->rules.count, sizeof *rule,
                       compare_with_rule);
    text_free(&directory);
    return rule ? rule : plan->rules.items;
}

const struct access_rule *plan_rule(const struct plan *plan, const char *path)
{
    return find_rule(plan, path, strlen(path));
}

const struct access_rule *plan_rule_of_parent(const struct plan *plan, const char *path)
{
    return find_rule(plan, path, path_parent_length(path));
}

const struct access_rule *plan_first_rule_within(const struct plan *plan, const char *path)
{
    size_t low = 0, high = plan->rules.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (path_compare(plan->rules.items[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const struct access_rule *rule = plan->rules.items + low;
    return low < plan->rules.count && path_is_within(rule->path, path) ? rule : NULL;
}

bool rule_writes_to_host(const struct access_rule *rule)
{
    return rule->access == ACCESS_WRITABLE && !rule->is_private && !rule->is_device;
}

bool rule_hides_file(const struct access_rule *rule)
{
    return rule->access == ACCESS_HIDDEN
               ? !rule->is_directory && rule->denial != DENIAL_SYSTEM
               : rule->if_replaced == ACCESS_HIDDEN && rule->leads_to_file;
}

#define NUMBERED "0123456789abcdef.-_~"

/* A copy is called prefix, original name, suffix, and then any characters of `tail`. */
static const struct copy_name {
    const char *prefix, *suffix, *tail;
    bool becomes_original; /* It is renamed over the original, so a write to it would end there. */
} copy_names[] = {
    {"", "~", "", false},                     /* Vim, Emacs, gedit */
    {"", ".~", NUMBERED, false},              /* Emacs, cp --backup */
    {"#", "#", "", false},                    /* Emacs */
    {"", ".sw", "abcdefghijklmnopx", false},  /* Vim, for a name that starts with a dot */
    {".", ".sw", "abcdefghijklmnopx", false}, /* Vim, nano */
    {".", ".un~", "", false},                 /* Vim */
    {".", ".kate-swp", "", false},            /* Kate */
    {"", ".save", NUMBERED, false},           /* nano */
    {"", ".bak", NUMBERED, false},            /* sed -i.bak, and many others */
    {"", ".orig", "", false},                 /* patch, git mergetool */
    {"", "___jb_old___", "", false},          /* JetBrains */
    {"", "___jb_tmp___", "", true},           /* JetBrains */
    {"", ".vsctmp", "", true},                /* Visual Studio Code */
    {"", ".tmp", NUMBERED, true},             /* Claude Code, and many others */
    {"", ".lock", "", true},                  /* git */
};

/* Gemfile.lock is no copy of Gemfile, so .lock counts only beside a file that git may write. */
static bool denies_copy(const struct access_rule *rule, const struct copy_name *copy)
{
    const char *name = path_last_name(rule->path);
    bool is_gits = *name == '.' || starts_with(name, "config") || strcmp(name, "credentials") == 0;
    if (!rule_hides_file(rule) &&
        (rule->access == ACCESS_WRITABLE || rule->is_directory || rule->denial == DENIAL_SYSTEM))
        return false;
    if (strcmp(copy->suffix, ".lock") == 0)
        return is_gits || rule->denial == DENIAL_PROTECTED;
    return rule_hides_file(rule) || copy->becomes_original;
}

static bool name_original(const char *path, const char *suffix, const struct copy_name *copy,
                          char original[PATH_MAX])
{
    const char *name = path_last_name(path), *tail = suffix + strlen(copy->suffix);
    const char *start = name + strlen(copy->prefix);
    return !tail[strspn(tail, copy->tail)] && starts_with(name, copy->prefix) && suffix > start &&
           snprintf(original, PATH_MAX, "%.*s%.*s", (int)(name - path), path, (int)(suffix - start),
                    start) < PATH_MAX;
}

bool path_is_copy(const char *path, original_test *is_denied, void *context)
{
    char original[PATH_MAX];
    for (const char *at = path_last_name(path); *at && (at = strpbrk(at + 1, "~.#_"));)
        for (const struct copy_name *copy = copy_names; copy < copy_names + COUNT_OF(copy_names);
             copy++)
            if (*at == *copy->suffix && starts_with(at, copy->suffix) &&
                name_original(path, at, copy, original) && is_denied(context, original, copy))
                return true;
    return false;
}

struct rule_search {
    const struct plan *plan;
    const struct access_rule *rule;
};

static bool has_denying_rule(void *context, const char *original, const struct copy_name *copy)
{
    struct rule_search *search = context;
    search->rule = bsearch(original, search->plan->rules.items, search->plan->rules.count,
                           sizeof *search->rule, compare_with_rule);
    return search->rule && denies_copy(search->rule, copy);
}

const struct access_rule *plan_rule_of_original(const struct plan *plan, const char *path)
{
    struct rule_search search = {plan, NULL};
    return path_is_copy(path, has_denying_rule, &search) ? search.rule : NULL;
}

bool plan_hides_as_copy(const struct plan *plan, const char *path)
{
    const struct access_rule *original = plan_rule_of_original(plan, path);
    return original && rule_hides_file(original);
}

static int compare_with_path(const void *path, const void *item)
{
    return path_compare(path, *(const char *const *)item);
}

bool plan_is_pinned(const struct plan *plan, const char *path)
{
    return plan->pinned_paths.count &&
           bsearch(path, (const void *)plan->pinned_paths.items, plan->pinned_paths.count,
                   sizeof *plan->pinned_paths.items, compare_with_path);
}
