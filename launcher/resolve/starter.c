/*
 * The starter policy that --init prints.
 *
 * The project may be a stranger's, or an earlier command may have changed it, so none of its files
 * may widen the policy. Nothing is run. A path whose lookup passes through the project is left out,
 * and a .git file is believed only if the git directory that it names points back to the project.
 */
#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "launcher/git/git.h"
#include "launcher/resolve/internal.h"

#define LASTING_HOMES ".local/share/nsbox/homes"

enum { MAX_INCLUDE_DEPTH = 10 };

/* The rest of the user's git configuration stays hidden, since it can contain tokens. */
enum { GIT_NAME, GIT_EMAIL, GIT_BRANCH, GIT_EXCLUDES, GIT_KEY_COUNT };
static const struct {
    const char *section, *key;
} git_keys[GIT_KEY_COUNT] = {
    [GIT_NAME] = {"user", "name"},
    [GIT_EMAIL] = {"user", "email"},
    [GIT_BRANCH] = {"init", "defaultbranch"},
    [GIT_EXCLUDES] = {"core", "excludesfile"},
};

struct starter {
    struct resolver resolver;
    struct tree *tree;
    struct node *homes[MAX_HOMES]; /* The second may be NULL. */
    struct node *top, *lasting_homes;
    struct node *git_directory; /* It is NULL if there is no repository. */
    struct node *shared;        /* It is the repository, if that lies outside `top`. */
    string_array readable;
    const char *git_values[GIT_KEY_COUNT];
};

static bool is_within(const struct node *node, const struct node *directory)
{
    return directory && path_is_within(node->path, directory->path);
}

static bool has(const struct starter *starter, struct node *directory, const char *path)
{
    return walk_exists(walk_path(starter->tree, directory, path));
}

static bool contains_home(const struct starter *starter, const struct node *node)
{
    return is_within(starter->homes[0], node) ||
           (starter->homes[1] && is_within(starter->homes[1], node));
}

static bool is_untrusted(const struct starter *starter, const struct node *node)
{
    return is_within(node, starter->top) || is_within(node, starter->shared) ||
           is_within(node, starter->lasting_homes);
}

/* Returns where a path leads, or NULL if that is absent or a command could have redirected it. */
static struct node *find_trusted(const struct starter *starter, struct node *base, const char *path)
{
    struct path_walk walk = walk_path(starter->tree, base, path);
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (is_untrusted(starter, step->node))
            return NULL;
    return walk_exists(walk) && !is_untrusted(starter, walk.end) ? walk.end : NULL;
}

/* ---- The project ---- */

/* Returns what the path after `prefix` in a file leads to, or NULL. */
static struct node *follow_pointer(const struct starter *starter, struct node *directory,
                                   const char *name, const char *prefix)
{
    const char *text = tree_read(starter->tree, tree_child(starter->tree, directory, name));
    if (!text || !starts_with(text, prefix))
        return NULL;
    text += strlen(prefix);
    struct path_walk walk =
        walk_path(starter->tree, directory,
                  arena_copy_part(&starter->tree->arena, text, strcspn(text, "\r\n")));
    return walk_exists(walk) ? walk.end : NULL;
}

static void parse_config(const struct starter *starter, struct node *file,
                         struct git_config *config)
{
    const char *text = file ? tree_read(starter->tree, file) : NULL;
    if (text)
        (void)git_config_parse(config, text, strlen(text));
}

/* Returns the repository of a linked worktree or a submodule, if it says that `top` is its own. */
static struct node *find_shared_repository(const struct starter *starter, struct node *directory)
{
    struct node *parent = directory->parent;
    if (is_untrusted(starter, directory) || !parent)
        return NULL;
    if (strcmp(parent->name, "worktrees") == 0 &&
        follow_pointer(starter, directory, "gitdir", "") ==
            tree_child(starter->tree, starter->top, ".git"))
        return parent->parent;

    struct git_config config = {0};
    parse_config(starter, tree_child(starter->tree, directory, "config"), &config);
    const struct git_setting *setting = git_config_find(&config, "core", NULL, "worktree");
    bool points_back = setting && setting->value &&
                       walk_path(starter->tree, directory, setting->value).end == starter->top;
    git_config_free(&config);
    return points_back ? directory : NULL;
}

/* A repository of dotfiles at the home directory is no project, nor is another user's in /tmp. */
static int find_project(struct starter *starter, struct error *error)
{
    struct tree *tree = starter->tree;
    struct node *start = walk_path(tree, tree->root, starter->resolver.caller->start_directory).end;
    if (contains_home(starter, start))
        return fail(error, "--init: %s contains your home directory; run it in a project's",
                    start->path);
    starter->top = start;
    for (struct node *at = start; !contains_home(starter, at); at = at->parent) {
        struct node *entry = tree_child(tree, at, ".git");
        if (entry->presence != PRESENT || !entry->status.is_callers)
            continue;
        starter->top = at;
        starter->git_directory = entry;
        break;
    }
    if (starter->top == walk_path(tree, tree->root, "/tmp").end)
        return fail(error, "--init: the policy gives the command its own /tmp, and would discard "
                           "work that is done there; run it in a project's directory");
    struct node *named = follow_pointer(starter, starter->top, ".git", "gitdir: ");
    struct node *shared = named ? find_shared_repository(starter, named) : NULL;
    if (shared && has(starter, shared, "HEAD") && has(starter, shared, "objects") &&
        !contains_home(starter, shared)) {
        starter->git_directory = named;
        starter->shared = shared;
    }
    return 0;
}

/* ---- Toolchains ---- */

/* Says whether a node is in a home, where it would be hidden, and is not one itself. */
static bool needs_rule(const struct starter *starter, const struct node *node)
{
    return !contains_home(starter, node) &&
           (is_within(node, starter->homes[0]) || is_within(node, starter->homes[1]));
}

/* The path is kept as it is spelt, so that the symlinks in it are shown too. */
static void add_readable(struct starter *starter, const char *path)
{
    struct node *node = find_trusted(starter, starter->tree->root, path);
    if (!node || contains_home(starter, node) || !is_printable(path))
        return;
    struct node *name = walk_on(starter->tree, walk_at(starter->tree->root), path).end;
    if (!needs_rule(starter, node) && !needs_rule(starter, name))
        return;
    FOR_EACH (known, &starter->readable)
        if (path_is_within(path, *known))
            return;
    size_t kept = 0;
    FOR_EACH (known, &starter->readable)
        if (!path_is_within(*known, path))
            starter->readable.items[kept++] = *known;
    starter->readable.count = kept;
    ARRAY_PUSH(&starter->readable, path);
}

static void add_beneath(struct starter *starter, const struct node *directory, const char *name)
{
    add_readable(starter, arena_printf(&starter->tree->arena, "%s/%s", directory->path, name));
}

/*
 * A program needs more of its installation than bin. But the directory above may also have
 * credentials, as ~/.cargo and a Node prefix do, so only the parts that hold code are shown.
 */
static void add_installation(struct starter *starter, struct node *prefix)
{
    /* These mark a Python venv, a JDK and Go, which are shown whole. */
    static const char *const whole[] = {"pyvenv.cfg", "lib/modules", "pkg/tool"};
    static const char *const parts[] = {"bin",      "lib",     "lib64",      "libexec",
                                        "include",  "boot",    "plugins",    "versions",
                                        "installs", "version", "tools/image"};
    if (!needs_rule(starter, prefix) || has(starter, prefix, ".env"))
        return;
    for (size_t i = 0; i < COUNT_OF(whole); i++)
        if (prefix->name[0] != '.' && has(starter, prefix, whole[i]))
            add_readable(starter, prefix->path);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        add_beneath(starter, prefix, parts[i]);
    if (prefix->name[0] != '.') /* ~/.local/share has every application's data. */
        add_beneath(starter, prefix, "share");
}

static bool holds_programs(const struct node *directory)
{
    return strcmp(directory->name, "bin") == 0 || strcmp(directory->name, "shims") == 0;
}

/* Installers such as pipx leave only a symlink on PATH. */
static void add_symlinked_programs(struct starter *starter, struct node *directory)
{
    if (directory->scanned_depth++ || !tree_list(starter->tree, directory))
        return;
    for (const struct directory_entry *entry = directory->entries; entry; entry = entry->next) {
        struct node *file =
            entry->type == FILE_SYMLINK ? find_trusted(starter, directory, entry->name) : NULL;
        if (!file || !node_is(file, FILE_REGULAR) || !(file->status.permissions & S_IXUSR) ||
            !needs_rule(starter, file))
            continue;
        if (holds_programs(file->parent)) {
            add_installation(starter, file->parent->parent);
            add_symlinked_programs(starter, file->parent);
        }
        /* An update replaces such a file with one of another name. */
        bool is_versioned = strcmp(file->parent->name, "versions") == 0;
        add_readable(starter, is_versioned ? file->parent->path : file->path);
    }
}

static void find_toolchains(struct starter *starter)
{
    struct tree *tree = starter->tree;
    const char *search_path = callers_variable(&starter->resolver, "PATH");
    char *rest = arena_copy(&tree->arena, search_path ? search_path : "");
    for (const char *path; (path = strsep(&rest, ":"));) {
        struct node *directory = *path == '/' ? find_trusted(starter, tree->root, path) : NULL;
        if (!directory || !node_is(directory, FILE_DIRECTORY))
            continue;
        if (holds_programs(directory))
            add_installation(starter, directory->parent);
        add_readable(starter, path);
        add_symlinked_programs(starter, directory);
        if (!has(starter, directory, "rustup"))
            continue;
        const char *rustup = callers_variable(&starter->resolver, "RUSTUP_HOME");
        if (rustup && *rustup == '/')
            add_readable(starter, rustup);
        else
            add_beneath(starter, starter->homes[0], ".rustup");
    }
    add_beneath(starter, starter->homes[0], ".tool-versions");
}

/* ---- Git's identity ---- */

static const char *expand_home(const struct starter *starter, const char *path)
{
    if (!path || !starts_with(path, "~/"))
        return path && *path ? path : NULL;
    return arena_printf(&starter->tree->arena, "%s%s", starter->homes[0]->path, path + 1);
}

/* Of the conditions in git-config(1), this knows gitdir, by which people choose an identity. */
static bool is_included(struct starter *starter, const struct git_setting *setting)
{
    if (!setting->value || strcmp(setting->key, "path") != 0)
        return false;
    if (!setting->subsection)
        return strcmp(setting->section, "include") == 0;
    const char *colon = strchr(setting->subsection, ':');
    if (strcmp(setting->section, "includeif") != 0 || !starts_with(setting->subsection, "gitdir") ||
        !colon || !starter->git_directory)
        return false;
    const char *pattern = expand_home(starter, colon + 1);
    if (!pattern)
        return false;
    pattern = arena_printf(&starter->tree->arena, "%s%s%s", *pattern == '/' ? "" : "*/", pattern,
                           pattern[strlen(pattern) - 1] == '/' ? "*" : "");
    return fnmatch(pattern, starter->git_directory->path, colon[-1] == 'i' ? FNM_CASEFOLD : 0) == 0;
}

static void read_users_config(struct starter *starter, struct node *base, const char *path,
                              int depth)
{
    struct git_config config = {0};
    path = expand_home(starter, path);
    if (!path || depth > MAX_INCLUDE_DEPTH)
        return;
    parse_config(starter, find_trusted(starter, base, path), &config);
    FOR_EACH (setting, &config.settings) {
        if (is_included(starter, setting))
            read_users_config(starter, walk_on(starter->tree, walk_at(base), path).end->parent,
                              setting->value, depth + 1);
        for (size_t i = 0; i < GIT_KEY_COUNT && setting->value && !setting->subsection; i++)
            if (strcmp(setting->section, git_keys[i].section) == 0 &&
                strcmp(setting->key, git_keys[i].key) == 0)
                starter->git_values[i] = arena_copy(&starter->tree->arena, setting->value);
    }
    git_config_free(&config);
}

static void find_git_settings(struct starter *starter)
{
    struct tree *tree = starter->tree;
    const char *xdg = callers_variable(&starter->resolver, "XDG_CONFIG_HOME");
    const char *global = callers_variable(&starter->resolver, "GIT_CONFIG_GLOBAL");
    struct node *directory = walk_path(tree, starter->homes[0], xdg && *xdg ? xdg : ".config").end;
    if (!global)
        read_users_config(starter, directory, "git/config", 0);
    read_users_config(starter, starter->homes[0], global ? global : ".gitconfig", 0);

    /* Without these patterns, `git add -A` would take files that the user never commits. */
    const char *excludes = expand_home(starter, starter->git_values[GIT_EXCLUDES]);
    if (!excludes)
        excludes = arena_printf(&tree->arena, "%s/git/ignore", directory->path);
    struct node *file = *excludes == '/' ? find_trusted(starter, tree->root, excludes) : NULL;
    starter->git_values[GIT_EXCLUDES] = file && node_is(file, FILE_REGULAR) ? file->path : NULL;
    if (starter->git_values[GIT_EXCLUDES])
        add_readable(starter, file->path);

    /* Variables take precedence over the repository's own settings, which must win. */
    struct git_config own = {0};
    struct node *repository = starter->shared ? starter->shared : starter->git_directory;
    parse_config(starter, repository ? tree_child(tree, repository, "config") : NULL, &own);
    for (size_t i = 0; i < GIT_KEY_COUNT; i++)
        if (git_config_find(&own, git_keys[i].section, NULL, git_keys[i].key))
            starter->git_values[i] = NULL;
    git_config_free(&own);
}

/* ---- The text ---- */

static void add_path(const struct starter *starter, struct text *text, const char *path)
{
    const char *home = callers_variable(&starter->resolver, "HOME");
    struct text quoted = {0};
    (void)quote_path(&quoted, path); /* The callers have checked is_printable. */
    if (home && strlen(home) > 1 && path_is_within(quoted.bytes, home))
        text_printf(text, "~%s", quoted.bytes + strlen(home));
    else
        text_add(text, quoted.bytes);
    text_free(&quoted);
}

/* The hash keeps two projects of the same name apart. */
static const char *lasting_home_of(const struct starter *starter)
{
    struct arena *arena = &starter->tree->arena;
    char *name = arena_printf(arena, "%.40s", starter->top->name);
    for (char *at = name; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '-';
    return arena_printf(arena, "%s/" LASTING_HOMES "/%s-%016" PRIx64, starter->homes[0]->path, name,
                        hash_string(0, starter->top->path));
}

static void print_files(const struct starter *starter, struct text *text)
{
    text_add(text, "[filesystem]\nallow_write = ");
    add_path(starter, text, starter->top->path);
    if (starter->shared) {
        text_add(text, "\n# The repository that this work tree belongs to.\nallow_write = ");
        add_path(starter, text, starter->shared->path);
    }
    text_add(text, "\n# The command keeps its caches and logins in this home. Yours is hidden.\n"
                   "home = ");
    add_path(starter, text, lasting_home_of(starter));
    text_add(text, "\ntmpfs = /tmp\n");
    if (starter->readable.count)
        text_add(text, "# Your tools. Everything outside your home is readable as well.\n"
                       "allow_read =\n");
    FOR_EACH (path, &starter->readable) {
        text_add(text, "    ");
        add_path(starter, text, *path);
        text_add(text, "\n");
    }
}

static void print_git_settings(const struct starter *starter, struct text *text)
{
    int count = 0;
    for (size_t i = 0; i < GIT_KEY_COUNT; i++) {
        const char *value = starter->git_values[i];
        if (!value || !is_printable(value) || (strchr(value, '"') && strchr(value, '\'')))
            continue;
        if (!count)
            text_add(text,
                     "# Your identity for git. The rest of its configuration may hold tokens.\n"
                     "set_env =\n");
        char quote = strchr(value, '"') ? '\'' : '"';
        text_printf(text, "    GIT_CONFIG_KEY_%d=%s.%s\n    GIT_CONFIG_VALUE_%d=%c%s%c\n", count,
                    git_keys[i].section, git_keys[i].key, count, quote, value, quote);
        count++;
    }
    if (count)
        text_printf(text, "    GIT_CONFIG_COUNT=%d\n", count);
}

static const char opening[] =
    "# A starter policy from nsbox --init. Use it with: nsbox --conf FILE -- COMMAND\n\n";

static const char network_and_process[] =
    "\n[network]\n"
    "# No host can be reached yet. Add --suggest to a run, and it prints the lines to append.\n"
    "# allowed_domains = github.com\n"
    "unix_sockets = auto\n"
    "\n[process]\n"
    "# Chromium needs either this line or its own --no-sandbox.\n"
    "# allow_nested_user_namespaces = yes\n"
    "# Only these variables are passed on.\n"
    "keep_env =\n"
    "    PATH, HOME, USER, LOGNAME, SHELL, TERM, COLORTERM, NO_COLOR, LANG, LANGUAGE, LC_*, TZ\n"
    "    CI, EDITOR, VISUAL, PAGER, JAVA_HOME, GOROOT, RUSTUP_HOME, VIRTUAL_ENV\n"
    "    SSL_CERT_FILE, SSL_CERT_DIR, NODE_EXTRA_CA_CERTS, GIT_AUTHOR_*, GIT_COMMITTER_*\n";

static int check_nameable(const struct node *node, struct error *error)
{
    if (is_printable(node->path))
        return 0;
    return fail(error, "--init: a policy file cannot name %s, which is not plain UTF-8 text",
                node->path);
}

static int print_policy(struct starter *starter, struct text *text, struct error *error)
{
    struct tree *tree = starter->tree;
    const char *paths[MAX_HOMES];
    find_callers_homes(&starter->resolver, paths);
    if (!paths[0])
        return fail(error, "--init: you have no home directory; set HOME to one");
    for (size_t i = 0; i < MAX_HOMES && paths[i]; i++)
        starter->homes[i] = walk_path(tree, tree->root, paths[i]).end;
    starter->lasting_homes = walk_path(tree, starter->homes[0], LASTING_HOMES).end;
    if (find_project(starter, error) < 0)
        return -1;
    if (check_nameable(starter->homes[0], error) < 0 || check_nameable(starter->top, error) < 0 ||
        (starter->shared && check_nameable(starter->shared, error) < 0))
        return -1;
    find_toolchains(starter);
    find_git_settings(starter);

    text_add(text, opening);
    print_files(starter, text);
    text_add(text, network_and_process);
    print_git_settings(starter, text);
    return 0;
}

int starter_policy(struct text *text, const struct caller *caller, const struct view *view,
                   struct error *error)
{
    struct starter starter = {.resolver = {.caller = caller, .error = error}};
    starter.tree = &starter.resolver.tree;
    tree_init(starter.tree, view);
    int result = print_policy(&starter, text, error);
    ARRAY_FREE(&starter.readable);
    resolver_free(&starter.resolver);
    return result;
}
