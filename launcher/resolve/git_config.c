/*
 * What git's configuration sends git to: more configuration, hooks, programs and submodules.
 *
 * Every value counts, whether or not a later one overrides it and whatever the condition of an
 * includeIf, since the command can change a branch and the user can drop a variable.
 */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "launcher/git/git.h"
#include "launcher/resolve/resolver.h"

enum { MAX_INCLUDE_DEPTH = 10 }; /* as in git's config.c */

/* One pass over a config file and all that it includes. */
struct reading {
    struct resolver *resolver;
    git_references *references;
    const struct node *source; /* the outermost file, or NULL for the environment */
    const char *name;          /* by which `unprotect` lifts the includes */
    bool is_lifted;
    ARRAY(struct route) files; /* that were read, so that a cycle of includes ends */
};

static bool is_setting(const struct git_setting *setting, const char *section, const char *key)
{
    return strcmp(setting->section, section) == 0 && strcmp(setting->key, key) == 0;
}

/* False if the file is there but cannot be read. Git itself dies on a malformed one. */
static bool parse_file(struct resolver *resolver, struct node *file, struct git_config *config)
{
    errno = 0;
    const char *text = tree_read(&resolver->tree, file);
    if (text) {
        (void)git_config_parse(config, text, strlen(text));
    } else if (errno == EFBIG) {
        resolver->is_refused = true;
        fail(resolver->error, "%s is over 1 MiB, too large to check what it makes git run",
             file->path);
    }
    return text || file->presence == ABSENT;
}

/* Expands a leading "~" as git does. NULL if the path names nothing that can be known here. */
static const char *expand_path(struct resolver *resolver, const char *path)
{
    if (!path || !*path || starts_with(path, "%(prefix)/"))
        return NULL;
    if (*path != '~')
        return path;
    const char *home = callers_variable(resolver, "HOME");
    const char *user = callers_variable(resolver, "USER");
    const char *rest = path + 1;
    if (user && starts_with(rest, user))
        rest += strlen(user);
    if (!home || (*rest && *rest != '/'))
        return NULL;
    return arena_printf(&resolver->tree.arena, "%s%s", home, rest);
}

static const char *origin_of(struct resolver *resolver, const char *key, const struct node *source)
{
    return arena_printf(&resolver->plan->arena, "git's %s in %s", key,
                        source ? source->path : "the environment");
}

/* Protects where `found` leads, unless `unprotect` has `name` or the path. */
static void protect_target(struct resolver *resolver, struct route found, const char *name,
                           const char *key, const struct node *source)
{
    const struct node *entry = found.end;
    if (entry->parent && is_lifted(resolver, entry->parent, entry->name, name))
        return;
    struct route route = route_follow(&resolver->tree, found);
    const char *origin = origin_of(resolver, key, source);
    check_reach(resolver, route, source, strstr(entry->path, "/.husky") ? "husky" : "hook", origin);
    ban_writing(resolver, route, MARK_PROTECT, origin);
}

static void add_reference(struct reading *reading, enum git_reference_kind kind, const char *value)
{
    if (value)
        ARRAY_PUSH(reading->references,
                   (struct git_reference){kind, arena_copy(&reading->resolver->tree.arena, value),
                                          reading->source});
}

static void read_config_file(struct reading *reading, struct route found, unsigned depth);

/* A relative path starts in the directory of the including file's name, not of its target. */
static void include(struct reading *reading, struct node *directory, const char *value,
                    unsigned depth)
{
    struct resolver *resolver = reading->resolver;
    const char *path = expand_path(resolver, value);
    if (!path || depth == MAX_INCLUDE_DEPTH)
        return;
    struct route found = route_find(&resolver->tree, route_at(directory), path);
    if (!reading->is_lifted)
        protect_target(resolver, found, reading->name, "include", reading->source);
    /* Git passes over an include only on ENOENT and ENOTDIR, so a socket would stop it. */
    route_follow(&resolver->tree, found).end->needs_symlink = true;
    read_config_file(reading, found, depth + 1);
}

static void take_setting(struct reading *reading, struct node *directory,
                         const struct git_setting *setting, unsigned depth)
{
    if (is_setting(setting, "include", "path") || is_setting(setting, "includeif", "path"))
        include(reading, directory, setting->value, depth);
    else if (is_setting(setting, "core", "hookspath"))
        add_reference(reading, GIT_HOOKS, setting->value);
    else if (is_setting(setting, "init", "templatedir"))
        add_reference(reading, GIT_TEMPLATE, setting->value);
    else if (is_setting(setting, "core", "fsmonitor") && git_boolean(setting->value) < 0)
        add_reference(reading, GIT_FSMONITOR, setting->value);
}

static void read_config_file(struct reading *reading, struct route found, unsigned depth)
{
    struct node *file = route_follow(&reading->resolver->tree, found).end;
    if (!node_is(file, FILE_REGULAR))
        return;
    FOR_EACH (earlier, &reading->files)
        if (earlier->end == found.end)
            return;
    ARRAY_PUSH(&reading->files, found);

    struct git_config config = {0};
    parse_file(reading->resolver, file, &config);
    FOR_EACH (setting, &config.settings)
        take_setting(reading, found.end->parent, setting, depth);
    git_config_free(&config);
}

static void read_config(struct resolver *resolver, git_references *references, struct node *base,
                        const char *path, const char *name)
{
    struct route found = route_find(&resolver->tree, route_at(base), path);
    struct reading reading = {.resolver = resolver,
                              .references = references,
                              .source = found.end,
                              .name = name,
                              .is_lifted = is_lifted(resolver, base, path, name)};
    read_config_file(&reading, found, 0);
    ARRAY_FREE(&reading.files);
}

/* Husky's core.hooksPath is DIRECTORY/_, and each hook there runs the script DIRECTORY/HOOK. */
static void protect_hooks(struct resolver *resolver, struct node *base, const char *path,
                          const struct node *source)
{
    struct route found = route_find(&resolver->tree, route_at(base), path);
    struct node *parent = found.end->parent;
    protect_target(resolver, found, ".git/hooks", "core.hooksPath", source);
    if (strcmp(found.end->name, "_") == 0 && parent != base)
        protect_target(resolver, route_at(parent), ".git/hooks", "core.hooksPath", source);
}

static const char separators[] = " \t;&|";

/* Moves past one word of a shell command, and returns it without its quotes. */
static const char *take_word(struct arena *arena, const char **command)
{
    const char *at = *command;
    char word[PATH_MAX];
    size_t length = 0;
    for (char quote = '\0'; *at && (quote || !strchr(separators, *at)); at++) {
        if (*at == quote)
            quote = '\0';
        else if (!quote && strchr("'\"", *at))
            quote = *at;
        else if (length < sizeof word)
            word[length++] = *at;
    }
    *command = at;
    return arena_copy_part(arena, word, length);
}

/* A shell runs the value, so it may be a program's path, or an interpreter and its script. */
static void protect_command(struct resolver *resolver, struct node *base, const char *command,
                            const struct node *source)
{
    struct tree *tree = &resolver->tree;
    bool is_first = true;
    for (command += strspn(command, separators); *command; command += strspn(command, separators)) {
        const char *path = expand_path(resolver, take_word(&tree->arena, &command));
        if (path && ((is_first && strchr(path, '/')) ||
                     node_is(route_walk(tree, base, path).end, FILE_REGULAR)))
            protect_target(resolver, route_find(tree, route_at(base), path), ".git/hooks",
                           "core.fsmonitor", source);
        is_first = false;
    }
}

/* `base` is where git runs a hook. Without one, only absolute paths count. */
static void protect_references(struct resolver *resolver, const git_references *references,
                               struct node *base, bool only_hooks)
{
    struct tree *tree = &resolver->tree;
    struct node *start = base ? base : tree->root;
    FOR_EACH (reference, references) {
        const char *path = expand_path(resolver, reference->value);
        if (!path || (!base && *path != '/'))
            continue;
        if (reference->kind == GIT_HOOKS)
            protect_hooks(resolver, start, path, reference->source);
        else if (reference->kind == GIT_FSMONITOR && !only_hooks)
            protect_command(resolver, start, reference->value, reference->source);
        else if (reference->kind == GIT_TEMPLATE && !only_hooks)
            protect_target(resolver, route_find(tree, route_at(start), path), ".git/hooks",
                           "init.templateDir", reference->source);
    }
}

/* GIT_CONFIG_KEY_n is SECTION.KEY or SECTION.SUBSECTION.KEY. */
static void read_environment(struct resolver *resolver)
{
    struct arena *arena = &resolver->tree.arena;
    struct reading reading = {
        .resolver = resolver, .references = &resolver->global_git_references, .name = ".gitconfig"};
    add_reference(&reading, GIT_TEMPLATE, callers_variable(resolver, "GIT_TEMPLATE_DIR"));
    const char *count = callers_variable(resolver, "GIT_CONFIG_COUNT");
    for (long i = 0; count && i < strtol(count, NULL, 10); i++) {
        const char *name = callers_variable(resolver, arena_printf(arena, "GIT_CONFIG_KEY_%ld", i));
        if (!name || !strchr(name, '.'))
            break;
        char *section = arena_copy(arena, name);
        for (char *letter = section; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        struct git_setting setting = {
            .section = section,
            .key = strrchr(section, '.') + 1,
            .value = callers_variable(resolver, arena_printf(arena, "GIT_CONFIG_VALUE_%ld", i))};
        *strchr(section, '.') = '\0';
        take_setting(&reading, resolver->working, &setting, 0);
    }
    ARRAY_FREE(&reading.files);
}

void read_global_git_config(struct resolver *resolver)
{
    static const struct {
        const char *variable, *rest, *name;
    } files[] = {
        {"GIT_CONFIG_SYSTEM", "", ".gitconfig"},
        {"GIT_CONFIG_GLOBAL", "", ".gitconfig"},
        {"XDG_CONFIG_HOME", "/git/config", ".config/git/config"},
        {"HOME", "/.config/git/config", ".config/git/config"},
        {"HOME", "/.gitconfig", ".gitconfig"},
    };
    struct tree *tree = &resolver->tree;
    git_references *references = &resolver->global_git_references;
    protect_name(resolver, tree->root, "etc/gitconfig", ".gitconfig", SKIP_IF_ABSENT);
    read_config(resolver, references, tree->root, "etc/gitconfig", ".gitconfig");
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *value = callers_variable(resolver, files[i].variable);
        if (!value || *value != '/')
            continue;
        const char *path = arena_printf(&tree->arena, "%s%s", value + 1, files[i].rest);
        if (!*files[i].rest) /* the others are on the list of protected names */
            protect_name(resolver, tree->root, path, files[i].name, HOLD_WITH_ITS_WAY);
        /* Git passes over a socket here only if it may not read it, and root may. */
        route_walk(tree, tree->root, path).end->needs_symlink |= resolver->caller->uid == 0;
        read_config(resolver, references, tree->root, path, files[i].name);
    }
    read_environment(resolver);
    protect_references(resolver, references, NULL, false);
}

/* The directory that a git directory's own config gives as core.worktree, or NULL. */
static struct node *configured_work_tree(struct resolver *resolver, struct node *directory)
{
    struct tree *tree = &resolver->tree;
    struct git_config config = {0};
    parse_file(resolver, route_walk(tree, directory, "config").end, &config);
    const struct git_setting *setting = git_config_find(&config, "core", NULL, "worktree");
    struct node *work_tree =
        setting && setting->value ? route_walk(tree, directory, setting->value).end : NULL;
    git_config_free(&config);
    return work_tree;
}

/* Whether extensions.worktreeConfig may be on. In doubt, it is. */
static bool reads_worktree_config(struct resolver *resolver, struct node *common)
{
    struct git_config config = {0};
    bool is_known =
        parse_file(resolver, route_walk(&resolver->tree, common, "config").end, &config);
    const struct git_setting *setting =
        git_config_find(&config, "extensions", NULL, "worktreeconfig");
    bool is_on = !is_known || (setting && git_boolean(setting->value) != 0);
    git_config_free(&config);
    return is_on;
}

/* A linked worktree's git directory has the path of its .git file in `gitdir`. */
static struct node *linked_work_tree(struct resolver *resolver, struct node *directory)
{
    struct tree *tree = &resolver->tree;
    const char *text = tree_read(tree, tree_child(tree, directory, "gitdir"));
    if (!text)
        return NULL;
    const char *path = arena_copy_part(&tree->arena, text, strcspn(text, "\r\n"));
    return route_find(tree, route_at(directory), path).end->parent;
}

/* The scan may not reach that deep. */
static void find_work_tree(struct resolver *resolver, struct node *work_tree)
{
    if (work_tree && !work_tree->is_work_tree && node_is(work_tree, FILE_DIRECTORY) &&
        (work_tree->is_above_writable || writable_tree_of(work_tree)))
        find_git_entry(resolver, work_tree);
}

void follow_git_config(struct resolver *resolver, struct node *directory, struct node *work_tree)
{
    struct node *common = directory->common_directory;
    git_references references = {0};
    read_config(resolver, &references, common, "config", ".git/config");
    if (reads_worktree_config(resolver, common)) {
        protect_name(resolver, directory, "config.worktree", ".git/config.worktree",
                     HOLD_IF_ABSENT);
        read_config(resolver, &references, directory, "config.worktree", ".git/config.worktree");
    }
    struct node *configured = common == directory ? configured_work_tree(resolver, directory)
                                                  : linked_work_tree(resolver, directory);
    find_work_tree(resolver, configured);

    /* githooks(5): a hook runs at the work tree's top, but in the git directory for a push. */
    struct node *const bases[] = {directory, work_tree, configured};
    bool is_guarded = !is_lifted(resolver, directory, "hooks", ".git/hooks");
    for (size_t i = 0; is_guarded && i < COUNT_OF(bases); i++) {
        if (!bases[i] || !node_is(bases[i], FILE_DIRECTORY))
            continue;
        protect_references(resolver, &references, bases[i], i == 0);
        protect_references(resolver, &resolver->global_git_references, bases[i], i == 0);
    }
    ARRAY_FREE(&references);
}

void find_submodules(struct resolver *resolver, struct node *work_tree)
{
    struct tree *tree = &resolver->tree;
    struct git_config config = {0};
    protect_name(resolver, work_tree, ".gitmodules", ".gitmodules", SKIP_IF_ABSENT);
    parse_file(resolver, route_walk(tree, work_tree, ".gitmodules").end, &config);
    FOR_EACH (setting, &config.settings) {
        if (!is_setting(setting, "submodule", "path") || !setting->value)
            continue;
        struct route route = route_find(tree, route_at(work_tree), setting->value);
        if (route.outcome == ROUTE_BLIND)
            protect_unseen(resolver, route.end);
        else if (!route.trail) /* git follows no symlink to a submodule */
            find_work_tree(resolver, route.end);
    }
    git_config_free(&config);
}

/* Beside a commondir, git ignores core.worktree, so `git clean` would work on the wrong directory.
 */
int check_work_trees(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    FOR_EACH (found, &resolver->git_directories) {
        struct node *directory = found->route.end;
        if (!found->work_tree || !tree_child(tree, directory, "commondir")->marks[MARK_HOLD] ||
            !state_is_writable(state_of(directory)))
            continue;
        const struct node *configured = configured_work_tree(resolver, directory);
        if (configured && configured != found->work_tree)
            return fail(resolver->error,
                        "cannot hold %s/commondir: git would then ignore its core.worktree; add "
                        "that path to unprotect",
                        directory->path);
    }
    return 0;
}
