/*
 * Protects existing git repositories: their hooks and config, each file that points git to another
 * git directory, and whatever their configuration tells git to read or run. The layout is described
 * in gitrepository-layout(5). Repositories that the command creates are launcher/git/'s business.
 */
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "launcher/git/git.h"
#include "launcher/resolve/internal.h"

static const char pointed_to[] = "a git directory that a protected name points to";

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

bool is_git_directory_name(const char *name)
{
    static const char *const names[] = {"hooks",   "config",    "commondir", "config.worktree",
                                        "modules", "worktrees", NULL};
    return is_among(name, names);
}

static void add_git_directory(struct resolver *resolver, struct path_walk walk,
                              struct node *work_tree)
{
    if (walk.outcome == WALK_BLOCKED)
        protect_unseen(resolver, walk.end);
    else if (walk_exists(walk) && node_is(walk.end, FILE_DIRECTORY))
        ARRAY_PUSH(&resolver->git_directories, (struct git_directory){walk, work_tree, NULL});
}

/* Protects a file that holds `prefix` and a path, and returns the git directory there, or NULL. */
static struct node *protect_pointer(struct resolver *resolver, struct node *directory,
                                    const char *file, const char *name, const char *prefix)
{
    bool is_protected = protect_name(resolver, directory, file, name, RESERVE_IF_ABSENT) != NULL;
    struct path_walk pointer = walk_path(&resolver->tree, directory, file);
    /* Without a prefix to check, a symlink to a hidden file would leak its text as a placeholder's
     * name. */
    const char *text =
        pointer.traversed && !*prefix ? NULL : tree_read(&resolver->tree, pointer.end);
    if (!text || !starts_with(text, prefix))
        return NULL;
    char *path = arena_copy(&resolver->tree.arena, text + strlen(prefix));
    for (size_t length = strlen(path); length && strchr("\r\n", path[length - 1]); length--)
        path[length - 1] = '\0';

    struct path_walk target = walk_path(&resolver->tree, directory, path);
    if (walk_exists(target) && node_is(target.end, FILE_DIRECTORY)) {
        add_git_directory(resolver, target, *prefix ? directory : NULL);
        return target.end;
    }
    /* Otherwise the command could create that git directory, with hooks of its own. */
    if (is_protected)
        deny_writing(resolver, target, DENIAL_PROTECTED, pointed_to);
    return NULL;
}

/* An absent .git is left alone, so that `git init` works. */
void find_git_entry(struct resolver *resolver, struct node *directory)
{
    struct path_walk walk = walk_path(&resolver->tree, directory, ".git");
    if (walk.outcome == WALK_BLOCKED || node_is(walk.end, FILE_DIRECTORY))
        add_git_directory(resolver, walk, directory);
    else if (tree_may_have(&resolver->tree, directory, ".git"))
        protect_pointer(resolver, directory, ".git", ".git", "gitdir: ");
}

/* A bare repository is recognised by names that the command cannot remove, or one run could
 * disguise it from the next. */
void find_bare_git_directory(struct resolver *resolver, struct node *directory)
{
    static const char origin[] = "part of a bare git directory";
    if (tree_may_have(&resolver->tree, directory, "objects") &&
        tree_may_have(&resolver->tree, directory, "refs") &&
        (tree_may_have(&resolver->tree, directory, "HEAD") ||
         tree_may_have(&resolver->tree, directory, "config"))) {
        add_git_directory(resolver, walk_at(directory), NULL);
        for (const char *const *name = (const char *[]){"objects", "refs", NULL}; *name; name++) {
            struct node *part = tree_child(&resolver->tree, directory, *name);
            node_mark_with_ancestors(part, MARK_PIN, origin);
            node_mark(part, MARK_TRAVERSED, origin);
        }
    } else if (tree_may_have(&resolver->tree, directory, "commondir") &&
               tree_may_have(&resolver->tree, directory, "HEAD")) {
        add_git_directory(resolver, walk_at(directory), NULL);
    }
}

/* Git must be able to replace .git/HEAD, so the command can corrupt it. Git then tries the work
 * tree itself as a git directory, which needs a HEAD and either a commondir or both objects and
 * refs. HEAD cannot be the name that is reserved, since that would make `git diff HEAD`
 * ambiguous. The broker guards any git directory as it is made, and needs none of this. */
void forbid_bare_layout(struct resolver *resolver, struct node *top)
{
    static const char origin[] = "would turn the work tree into a git directory";
    const char *names[] = {"commondir", "refs", NULL, NULL};
    if (resolver->plan->broker.is_used || is_exempt(resolver, top, ".git/config", ".git/config"))
        return;
    if (tree_may_have(&resolver->tree, top, "refs"))
        names[1] = "objects";
    if (tree_may_have(&resolver->tree, top, names[1])) {
        names[1] = "config";
        names[2] = "hooks";
    }
    for (const char **name = names; *name; name++) {
        if (is_exempt(resolver, top, *name, name == names ? ".git/commondir" : ".git/config"))
            continue;
        struct path_walk walk = walk_path(&resolver->tree, top, *name);
        check_reach(resolver, walk, walk_last_symlink(walk), *name, origin);
        deny_writing(resolver, walk, DENIAL_PROTECTED, origin);
        walk_mark(walk, MARK_PERMANENT, origin);
    }
}

static bool has_config(struct resolver *resolver, struct node *directory)
{
    return node_is(tree_child(&resolver->tree, directory, "config"), FILE_REGULAR);
}

static bool looks_like_member(struct resolver *resolver, struct node *directory)
{
    return tree_may_have(&resolver->tree, directory, "HEAD") ||
           tree_may_have(&resolver->tree, directory, "commondir") ||
           has_config(resolver, directory);
}

/* Finds the git directories beneath `modules` or `worktrees`. A submodule's name may have slashes,
 * and the command could disguise any of its ancestors as a git directory, so the search descends
 * into each. It skips git's own large directories unless they have a config. */
static void find_members(struct resolver *resolver, struct path_walk directory,
                         bool is_git_directory)
{
    static const char *const gits_own[] = {"objects", "refs", "logs", "lfs", NULL};
    struct tree *tree = &resolver->tree;
    bool matters = directory.end->is_above_writable || writable_tree_of(directory.end);
    unsigned thoroughness = is_git_directory ? 1 : 2;
    if (directory.end->member_search >= thoroughness || !matters)
        return;
    directory.end->member_search = thoroughness;
    if (!tree_list(tree, directory.end))
        protect_unseen(resolver, directory.end);

    for (const struct directory_entry *entry = directory.end->entries; entry; entry = entry->next) {
        if (entry->type != FILE_DIRECTORY && entry->type != FILE_SYMLINK)
            continue;
        struct path_walk member = walk_follow(tree, walk_on(tree, directory, entry->name));
        if (is_git_directory && is_among(entry->name, gits_own) &&
            !has_config(resolver, member.end))
            continue;
        bool is_member = member.outcome == WALK_BLOCKED || looks_like_member(resolver, member.end);
        if (is_member)
            add_git_directory(resolver, member, NULL);
        if (entry->type == FILE_DIRECTORY && walk_exists(member))
            find_members(resolver, member, is_member);
    }
}

/* A hook is often a symlink to a script in the work tree. */
static void protect_symlinked_hooks(struct resolver *resolver, struct path_walk found)
{
    struct node *hooks = walk_follow(&resolver->tree, found).end;
    if (!node_is(hooks, FILE_DIRECTORY) || !tree_list(&resolver->tree, hooks))
        return;
    for (const struct directory_entry *entry = hooks->entries; entry; entry = entry->next)
        if (entry->type == FILE_SYMLINK && git_is_hook_name(entry->name))
            protect_name(resolver, hooks, entry->name, ".git/hooks", RESERVE_IF_ABSENT);
}

static void protect_git_directory(struct resolver *resolver, struct node *directory)
{
    static const char *const nests[] = {"modules", "worktrees"};
    struct node *hooks =
        protect_name(resolver, directory, "hooks", ".git/hooks", RESERVE_IF_ABSENT);
    struct node *config =
        protect_name(resolver, directory, "config", ".git/config", RESERVE_IF_ABSENT);
    bool is_protected = hooks || config;
    struct node *common = protect_pointer(resolver, directory, "commondir", ".git/commondir", "");
    directory->common_directory = common ? common : directory;
    if (hooks)
        protect_symlinked_hooks(resolver, walk_on(&resolver->tree, walk_at(directory), "hooks"));

    for (size_t i = 0; i < COUNT_OF(nests); i++) {
        struct path_walk nest = walk_path(&resolver->tree, directory, nests[i]);
        if (nest.outcome == WALK_BLOCKED)
            protect_unseen(resolver, nest.end);
        else if (walk_exists(nest))
            find_members(resolver, walk_at(nest.end), false);
        if (is_protected && nest.traversed && walk_exists(nest))
            pin_walk(resolver, nest, DENIAL_PROTECTED, "a symlink to git directories");
    }
}

/* A .git that the command made could get a project's own `config` and `hooks` taken for git's. */
static void check_git_entry(struct resolver *resolver, struct node *work_tree,
                            struct node *directory)
{
    struct tree *tree = &resolver->tree;
    const struct node *entry = tree_child(tree, work_tree, ".git");
    if (entry == directory || tree_may_have(&resolver->tree, directory, "HEAD") ||
        !state_is_writable(state_of(directory)))
        return;
    add_warning(resolver,
                "%s leads to %s, which is no git directory; config and hooks are read-only there "
                "until you remove it",
                entry->path, directory->path);
}

/*
 * Git's configuration sends git to further configuration, hooks, programs and submodules. Every
 * value counts here, even if a later one overrides it or an includeIf's condition is false, because
 * the command can switch branches and the user can unset a variable.
 */

enum { MAX_INCLUDE_DEPTH = 10 }; /* Git's config.c has the same limit. */

/* This is the state of one pass over a config file and all that it includes. */
struct config_pass {
    struct resolver *resolver;
    git_references *references;
    const struct node *source; /* It is the outermost file, or NULL for the environment. */
    const char *name;          /* `unprotect` exempts the included files by this name. */
    bool is_exempt;
    node_array files; /* These were read already, so a cycle of includes ends. */
};

static bool is_setting(const struct git_setting *setting, const char *section, const char *key)
{
    return strcmp(setting->section, section) == 0 && strcmp(setting->key, key) == 0;
}

/* Git dies on a malformed file, so the settings before the fault are all that matter. */
static void parse_file(struct resolver *resolver, struct node *file, struct git_config *config)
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
}

/* Expands a leading "~" as git does. Returns NULL if the path cannot be known here. */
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
    return arena_printf(&resolver->plan->arena, GIT_TARGET_ORIGIN "%s in %s", key,
                        source ? source->path : "the environment");
}

/*
 * The broker follows the config of a work tree that is moved or made anew, so its files need not
 * stay. That does not hold if their `user`, a config or the place where git runs, lies elsewhere.
 */
static bool is_in_nested_work_tree(struct resolver *resolver, struct path_walk walk,
                                   const struct node *user)
{
    if (!resolver->plan->broker.is_used || walk.traversed || !user)
        return false;
    for (struct node *node = walk.end->parent; node && !is_top(resolver, node); node = node->parent)
        if (writable_tree_of(node) && tree_may_have(&resolver->tree, node, ".git"))
            return path_is_within(user->path, node->path);
    return false;
}

/* Protects where `found` leads, unless `unprotect` has `name` or the path. */
static void protect_target(struct resolver *resolver, struct path_walk found, const char *name,
                           const char *key, const struct node *source, const struct node *user)
{
    const struct node *entry = found.end;
    if (entry->parent && is_exempt(resolver, entry->parent, entry->name, name))
        return;
    struct path_walk walk = walk_follow(&resolver->tree, found);
    const char *origin = origin_of(resolver, key, source);
    check_reach(resolver, walk, source, strstr(entry->path, "/.husky") ? "husky" : "hook", origin);
    deny_writing(resolver, walk,
                 is_in_nested_work_tree(resolver, walk, user) ? DENIAL_NESTED : DENIAL_PROTECTED,
                 origin);
}

static void add_reference(struct config_pass *reading, enum git_reference_kind kind,
                          const char *value)
{
    if (value)
        ARRAY_PUSH(reading->references,
                   (struct git_reference){kind, arena_copy(&reading->resolver->tree.arena, value),
                                          reading->source});
}

static void read_config_file(struct config_pass *reading, struct path_walk found, unsigned depth);

/* A relative path starts in the directory of the including file's name, not of its target. */
static void include(struct config_pass *reading, struct node *directory, const char *value,
                    unsigned depth)
{
    struct resolver *resolver = reading->resolver;
    const char *path = expand_path(resolver, value);
    if (!path || depth == MAX_INCLUDE_DEPTH)
        return;
    struct path_walk found = walk_on(&resolver->tree, walk_at(directory), path);
    if (!reading->is_exempt)
        protect_target(resolver, found, reading->name, "include", reading->source,
                       starts_with(reading->name, ".git/") ? reading->source : NULL);
    /* Git skips an include only on ENOENT or ENOTDIR, so a socket placeholder would stop it. */
    walk_follow(&resolver->tree, found).end->needs_symlink = true;
    read_config_file(reading, found, depth + 1);
}

static void take_setting(struct config_pass *reading, struct node *directory,
                         const struct git_setting *setting, unsigned depth)
{
    if (is_setting(setting, "include", "path") || is_setting(setting, "includeif", "path"))
        include(reading, directory, setting->value, depth);
    else if (git_runner_of(setting))
        add_reference(reading, git_runner_of(setting) == GIT_RUNS_HOOKS ? GIT_HOOKS : GIT_FSMONITOR,
                      setting->value);
    else if (is_setting(setting, "init", "templatedir"))
        add_reference(reading, GIT_TEMPLATE, setting->value);
}

static void read_config_file(struct config_pass *reading, struct path_walk found, unsigned depth)
{
    struct node *file = walk_follow(&reading->resolver->tree, found).end;
    if (!node_is(file, FILE_REGULAR))
        return;
    FOR_EACH (earlier, &reading->files)
        if (*earlier == found.end)
            return;
    ARRAY_PUSH(&reading->files, found.end);

    struct git_config config = {0};
    parse_file(reading->resolver, file, &config);
    FOR_EACH (setting, &config.settings)
        take_setting(reading, found.end->parent, setting, depth);
    git_config_free(&config);
}

static void read_config(struct resolver *resolver, git_references *references, struct node *base,
                        const char *path, const char *name)
{
    struct path_walk found = walk_on(&resolver->tree, walk_at(base), path);
    struct config_pass reading = {.resolver = resolver,
                                  .references = references,
                                  .source = found.end,
                                  .name = name,
                                  .is_exempt = is_exempt(resolver, base, path, name)};
    read_config_file(&reading, found, 0);
    ARRAY_FREE(&reading.files);
}

/* `base` is where git runs a hook. Without one, only absolute paths count. */
static void protect_runnable(struct resolver *resolver, const struct git_reference *reference,
                             struct git_target target, struct node *base)
{
    static const char *const keys[] = {[GIT_HOOKS] = "core.hooksPath",
                                       [GIT_TEMPLATE] = "init.templateDir",
                                       [GIT_FSMONITOR] = "core.fsmonitor"};
    struct tree *tree = &resolver->tree;
    struct node *start = base ? base : tree->root;
    const char *path = expand_path(resolver, target.path);
    if (!path || (!base && *path != '/'))
        return;
    struct path_walk found = walk_on(tree, walk_at(start), path);
    if ((target.kind == GIT_TARGET_SCRIPTS && found.end == start) ||
        (target.kind == GIT_TARGET_ARGUMENT &&
         !node_is(walk_follow(tree, found).end, FILE_REGULAR)))
        return;
    protect_target(resolver, found, ".git/hooks", keys[reference->kind], reference->source,
                   reference->kind == GIT_TEMPLATE ? NULL : start);
    if (reference->kind == GIT_HOOKS)
        protect_symlinked_hooks(resolver, found);
}

static void protect_references(struct resolver *resolver, const git_references *references,
                               struct node *base, bool only_hooks)
{
    FOR_EACH (reference, references) {
        if (only_hooks && reference->kind != GIT_HOOKS)
            continue;
        enum git_runner runner =
            reference->kind == GIT_FSMONITOR ? GIT_RUNS_MONITOR : GIT_RUNS_HOOKS;
        git_targets targets = git_targets_of(&resolver->tree.arena, runner, reference->value);
        FOR_EACH (target, &targets)
            protect_runnable(resolver, reference, *target, base);
        ARRAY_FREE(&targets);
    }
}

/* GIT_CONFIG_KEY_n is SECTION.KEY or SECTION.SUBSECTION.KEY. */
static void read_environment(struct resolver *resolver)
{
    struct arena *arena = &resolver->tree.arena;
    struct config_pass reading = {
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
        if (!*files[i].rest) /* The other files are in the table of protected names. */
            protect_name(resolver, tree->root, path, files[i].name, RESERVE_PERMANENTLY);
        /* Git skips a socket here only if access(2) refuses it, which it never does for root. */
        walk_path(tree, tree->root, path).end->needs_symlink |= resolver->caller->uid == 0;
        read_config(resolver, references, tree->root, path, files[i].name);
    }
    read_environment(resolver);
    protect_references(resolver, references, NULL, false);
}

/* Returns a setting from a git directory's own config: "true" if it has no "=", NULL if unset. */
static const char *own_setting(struct resolver *resolver, struct node *directory,
                               const char *section, const char *key)
{
    struct git_config config = {0};
    parse_file(resolver, walk_path(&resolver->tree, directory, "config").end, &config);
    const struct git_setting *setting = git_config_find(&config, section, NULL, key);
    const char *value = NULL;
    if (setting)
        value = setting->value ? arena_copy(&resolver->tree.arena, setting->value) : "true";
    git_config_free(&config);
    return value;
}

static struct node *configured_work_tree(struct resolver *resolver, struct node *directory)
{
    const char *path = own_setting(resolver, directory, "core", "worktree");
    return path ? walk_path(&resolver->tree, directory, path).end : NULL;
}

/* The config decides, as it does for git, since the command can make a directory "reftable". */
bool uses_reftable(struct resolver *resolver, struct node *directory)
{
    if (!tree_may_have(&resolver->tree, directory, "reftable"))
        return false;
    const char *format = own_setting(resolver, directory, "extensions", "refstorage");
    return format && starts_with(format, "reftable");
}

/* If the config cannot be read, extensions.worktreeConfig is taken to be on. */
static bool reads_worktree_config(struct resolver *resolver, struct node *common)
{
    const char *value = own_setting(resolver, common, "extensions", "worktreeconfig");
    const struct node *config = walk_path(&resolver->tree, common, "config").end;
    return value ? git_boolean(value) != 0 : !config->text && config->presence != ABSENT;
}

/* A linked worktree's git directory has the path of its .git file in `gitdir`. */
static struct node *linked_work_tree(struct resolver *resolver, struct node *directory)
{
    struct tree *tree = &resolver->tree;
    const char *text = tree_read(tree, tree_child(tree, directory, "gitdir"));
    if (!text)
        return NULL;
    const char *path = arena_copy_part(&tree->arena, text, strcspn(text, "\r\n"));
    return walk_on(tree, walk_at(directory), path).end->parent;
}

/* A work tree may lie deeper than the scan goes. */
static void find_work_tree(struct resolver *resolver, struct node *work_tree)
{
    if (work_tree && !work_tree->is_work_tree && node_is(work_tree, FILE_DIRECTORY) &&
        (work_tree->is_above_writable || writable_tree_of(work_tree)))
        find_git_entry(resolver, work_tree);
}

static void follow_git_config(struct resolver *resolver, struct node *directory,
                              struct node *work_tree)
{
    struct node *common = directory->common_directory;
    git_references references = {0};
    read_config(resolver, &references, common, "config", ".git/config");
    if (reads_worktree_config(resolver, common)) {
        protect_name(resolver, directory, "config.worktree", ".git/config.worktree",
                     RESERVE_IF_ABSENT);
        read_config(resolver, &references, directory, "config.worktree", ".git/config.worktree");
    }
    struct node *configured = common == directory ? configured_work_tree(resolver, directory)
                                                  : linked_work_tree(resolver, directory);
    find_work_tree(resolver, configured);

    /* By githooks(5), a hook runs at the top of the work tree, but in the git directory for a
     * push. */
    struct node *const bases[] = {directory, work_tree, configured};
    bool is_protected = !is_exempt(resolver, directory, "hooks", ".git/hooks");
    for (size_t i = 0; is_protected && i < COUNT_OF(bases); i++) {
        if (!bases[i] || !node_is(bases[i], FILE_DIRECTORY))
            continue;
        protect_references(resolver, &references, bases[i], i == 0);
        protect_references(resolver, &resolver->global_git_references, bases[i], i == 0);
    }
    ARRAY_FREE(&references);
}

static void find_submodules(struct resolver *resolver, struct node *work_tree)
{
    struct tree *tree = &resolver->tree;
    struct git_config config = {0};
    protect_name(resolver, work_tree, ".gitmodules", ".gitmodules", SKIP_IF_ABSENT);
    parse_file(resolver, walk_path(tree, work_tree, ".gitmodules").end, &config);
    FOR_EACH (setting, &config.settings) {
        if (!is_setting(setting, "submodule", "path") || !setting->value)
            continue;
        struct path_walk walk = walk_on(tree, walk_at(work_tree), setting->value);
        if (walk.outcome == WALK_BLOCKED)
            protect_unseen(resolver, walk.end);
        else if (!walk.traversed) /* Git follows no symlink to a submodule. */
            find_work_tree(resolver, walk.end);
    }
    git_config_free(&config);
}

static void raise_denial(struct resolver *resolver, struct node *directory, const char *name)
{
    struct node *node = tree_child(&resolver->tree, directory, name);
    if (node->denial == DENIAL_NESTED)
        node->denial = DENIAL_PROTECTED;
}

/* A submodule belongs to the repository above it. A linked work tree can be removed by itself. */
static bool belongs_to_top(struct resolver *resolver, const struct git_directory *found)
{
    const struct node *directory = found->walk.end;
    const struct node *owner = found->work_tree ? found->work_tree : directory;
    if (directory->belongs_to_top || is_top(resolver, owner) || owner->is_above_writable ||
        !writable_tree_of(owner))
        return true;
    for (; directory->parent; directory = directory->parent)
        if (directory->parent->is_git_directory)
            return directory->parent->belongs_to_top && strcmp(directory->name, "worktrees") != 0;
    return false;
}

/* The broker lets any other repository be removed or moved whole. */
static void keep_top_repositories(struct resolver *resolver)
{
    static const char *const names[] = {"hooks", "config", "commondir", "config.worktree"};
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        FOR_EACH (found, &resolver->git_directories) {
            struct node *directory = found->walk.end;
            if (!belongs_to_top(resolver, found))
                continue;
            has_changed |= !directory->belongs_to_top;
            directory->belongs_to_top = directory->common_directory->belongs_to_top = true;
            for (size_t i = 0; i < COUNT_OF(names); i++)
                raise_denial(resolver, directory, names[i]);
            if (found->work_tree)
                raise_denial(resolver, found->work_tree, ".git");
        }
    }
}

/* This uses a work list instead of recursion, since a chain of git directories can be of any
 * length. */
void protect_git_directories(struct resolver *resolver)
{
    for (size_t i = 0; i < resolver->git_directories.count; i++) {
        struct git_directory found = resolver->git_directories.items[i];
        struct node *directory = found.walk.end;
        bool is_new = !directory->is_git_directory;
        if (is_new) {
            directory->is_git_directory = true;
            protect_git_directory(resolver, directory);
        }
        bool is_new_work_tree = found.work_tree && !found.work_tree->is_work_tree;
        if (is_new_work_tree) {
            found.work_tree->is_work_tree = true;
            check_git_entry(resolver, found.work_tree, directory);
            find_submodules(resolver, found.work_tree);
            /* It tells Git LFS where to upload. On the host, that could not read a placeholder. */
            bool reserves = resolver->plan->broker.is_used && is_top(resolver, found.work_tree);
            protect_name(resolver, found.work_tree, ".lfsconfig", ".lfsconfig",
                         reserves ? RESERVE_IF_ABSENT : SKIP_IF_ABSENT);
        }
        if (is_new || is_new_work_tree)
            follow_git_config(resolver, directory, found.work_tree);
    }
    keep_top_repositories(resolver);
    /* All origins are read before any walk is pinned, since one walk can pass another's
     * directory. */
    FOR_EACH (found, &resolver->git_directories)
        found->origin = found->walk.end->marks[MARK_PIN];
    FOR_EACH (found, &resolver->git_directories)
        if (found->origin)
            pin_walk(resolver, found->walk, DENIAL_PROTECTED, found->origin);
}

/* With a commondir, git ignores core.worktree, and `git clean` would empty the wrong directory. */
int check_work_trees(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    if (resolver->plan->broker.is_used)
        return 0;
    FOR_EACH (found, &resolver->git_directories) {
        struct node *directory = found->walk.end;
        if (!found->work_tree || !tree_child(tree, directory, "commondir")->marks[MARK_RESERVE] ||
            !state_is_writable(state_of(directory)))
            continue;
        const struct node *configured = configured_work_tree(resolver, directory);
        if (configured && configured != found->work_tree)
            return fail(resolver->error,
                        "cannot reserve %s/commondir: git would then ignore its core.worktree; add "
                        "that path to unprotect",
                        directory->path);
    }
    return 0;
}
