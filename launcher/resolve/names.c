/*
 * Which names are protected, and which of them `unprotect` exempts.
 *
 * A protected name is a file that some tool runs, or takes commands from, outside the sandbox and
 * without asking. To protect another, add a line to the table. protected.c finds the names on disk,
 * and git.c finds those in git directories.
 */
#include <string.h>

#include "launcher/resolve/internal.h"

enum {
    EVERYWHERE = IN_ANY_DIRECTORY | IN_HOME,
    PROJECT_AND_HOME = IN_PROJECT | IN_HOME,
};

const struct protected_name protected_names[] = {
    /* Shells. Debian's and Fedora's stock .bashrc read .bash_aliases and .bashrc.d. */
    {".profile", EVERYWHERE},
    {".bashrc", EVERYWHERE},
    {".bash_profile", EVERYWHERE},
    {".bash_login", IN_HOME},
    {".bash_logout", IN_HOME},
    {".bash_aliases", IN_HOME},
    {".bash_completion", IN_HOME},
    {".bashrc.d", IN_HOME},
    {".local/share/bash-completion", IN_HOME},
    {".zshrc", EVERYWHERE},
    {".zprofile", EVERYWHERE},
    {".zshenv", IN_HOME},
    {".zlogin", IN_HOME},
    {".zlogout", IN_HOME},
    {".config/fish", IN_HOME},
    {".local/share/fish/vendor_conf.d", IN_HOME},
    {".local/share/fish/vendor_functions.d", IN_HOME},
    {".local/share/fish/vendor_completions.d", IN_HOME},

    /* direnv keeps its record of the user's consent in its data directory. */
    {".envrc", EVERYWHERE},
    {".direnvrc", IN_HOME},
    {".config/direnv", IN_HOME},
    {".local/share/direnv", IN_HOME},

    /* The login session. */
    {".xprofile", IN_HOME},
    {".xsessionrc", IN_HOME},
    {".config/autostart", IN_HOME},
    {".config/environment.d", IN_HOME},
    {".config/systemd", IN_HOME},
    {".local/share/systemd", IN_HOME},

    /* Git, ssh and ripgrep. A key in authorized_keys can run any command. */
    {".gitconfig", EVERYWHERE},
    {".gitmodules", EVERYWHERE},
    {".lfsconfig", IN_WORK_TREE},
    {".config/git/config", IN_HOME},
    {".config/husky", IN_HOME},
    {".huskyrc", IN_HOME},
    {".ssh/config", IN_HOME},
    {".ssh/rc", IN_HOME},
    {".ssh/authorized_keys", IN_HOME},
    {".ripgreprc", EVERYWHERE},

    /* Editors. */
    {".vscode", EVERYWHERE},
    {".idea", EVERYWHERE},
    {".vimrc", IN_HOME},
    {".gvimrc", IN_HOME},
    {".exrc", IN_HOME},
    {".vim", IN_HOME},
    {".config/vim", IN_HOME},
    {".config/nvim", IN_HOME},
    {".local/share/nvim", IN_HOME},

    /* Skills that several agents load. */
    {".agents/skills", PROJECT_AND_HOME},

    /* Claude Code. .claude.json lists the user's MCP servers. */
    {".mcp.json", EVERYWHERE},
    {".claude/commands", EVERYWHERE},
    {".claude/agents", EVERYWHERE},
    {".claude/settings.json", EVERYWHERE},
    {".claude/settings.local.json", EVERYWHERE},
    {".claude/hooks", PROJECT_AND_HOME},
    {".claude/skills", PROJECT_AND_HOME},
    {".claude/plugins", IN_HOME},
    {".claude.json", IN_HOME},

    /* Codex. */
    {".codex/config.toml", PROJECT_AND_HOME},
    {".codex/hooks.json", PROJECT_AND_HOME},
    {".codex/hooks", PROJECT_AND_HOME},
    {".codex/rules", PROJECT_AND_HOME},
    {".codex/agents", PROJECT_AND_HOME},
    {".codex/skills", PROJECT_AND_HOME},
    {".codex/prompts", IN_HOME},
    {".codex/plugins", IN_HOME},

    /* Cursor. */
    {".cursor/mcp.json", PROJECT_AND_HOME},
    {".cursor/hooks.json", PROJECT_AND_HOME},
    {".cursor/hooks", PROJECT_AND_HOME},
    {".cursor/commands", PROJECT_AND_HOME},
    {".cursor/agents", PROJECT_AND_HOME},
    {".cursor/skills", PROJECT_AND_HOME},
    {".cursor/sandbox.json", PROJECT_AND_HOME},
    {".cursor/cli.json", IN_PROJECT},
    {".cursor/worktrees.json", IN_PROJECT},
    {".cursor/cli-config.json", IN_HOME},
    {".config/cursor/cli-config.json", IN_HOME},
    {".cursor/plugins", IN_HOME},
    {".cursor/extensions", IN_HOME},

    /* Gemini CLI. Its .env can set the command that starts its sandbox. */
    {".gemini/settings.json", PROJECT_AND_HOME},
    {".gemini/.env", PROJECT_AND_HOME},
    {".gemini/hooks", PROJECT_AND_HOME},
    {".gemini/commands", PROJECT_AND_HOME},
    {".gemini/agents", PROJECT_AND_HOME},
    {".gemini/skills", PROJECT_AND_HOME},
    {".gemini/extensions", PROJECT_AND_HOME},
    {".gemini/policies", PROJECT_AND_HOME},
    {".gemini/trustedFolders.json", IN_HOME},

    /* GitHub Copilot. */
    {".github/hooks", IN_PROJECT},
    {".github/agents", IN_PROJECT},
    {".github/skills", IN_PROJECT},
    {".github/extensions", IN_PROJECT},
    {".github/copilot", IN_PROJECT},
    {".github/mcp.json", IN_PROJECT},
    {".github/lsp.json", IN_PROJECT},
    {".copilot/settings.json", IN_HOME},
    {".copilot/config.json", IN_HOME},
    {".copilot/permissions-config.json", IN_HOME},
    {".copilot/mcp-config.json", IN_HOME},
    {".copilot/lsp-config.json", IN_HOME},
    {".copilot/hooks", IN_HOME},
    {".copilot/agents", IN_HOME},
    {".copilot/skills", IN_HOME},
    {".copilot/extensions", IN_HOME},
    {".copilot/installed-plugins", IN_HOME},
    {NULL, 0},
};

const struct relocation relocations[] = {
    {"XDG_CONFIG_HOME", ".config/", ".config/"},
    {"XDG_DATA_HOME", ".local/share/", ".local/share/"},
    {"ZDOTDIR", ".z", ""},
    {"BASH_ENV", ".bashrc", ".bashrc"},
    {"ENV", ".profile", ".profile"},
    {"RIPGREP_CONFIG_PATH", ".ripgreprc", ".ripgreprc"},
    {"CLAUDE_CONFIG_DIR", ".claude/", ".claude/"},
    {"CLAUDE_CONFIG_DIR", ".claude.json", ""},
    {"CODEX_HOME", ".codex/", ".codex/"},
    {"CURSOR_CONFIG_DIR", ".cursor/cli-config.json", ".cursor/"},
    {"GEMINI_CLI_HOME", ".gemini/", ""},
    {"COPILOT_HOME", ".copilot/", ".copilot/"},
    {NULL, NULL, NULL},
};

const char *relocated_path(const struct relocation *relocation, const struct protected_name *name)
{
    if (!(name->places & IN_HOME) || !starts_with(name->path, relocation->prefix))
        return NULL;
    size_t length = strlen(relocation->replaced);
    const char *rest = name->path + length;
    bool splits_a_name = length && *rest && rest[-1] != '/'; /* BASH_ENV must not move .bashrc.d. */
    return splits_a_name ? NULL : rest;
}

const char *shared_parent_of(const struct protected_name *name)
{
    static const char *const parents[] = {".config/git", ".config", ".local/share", ".ssh",
                                          ".github"};
    for (size_t i = 0; i < COUNT_OF(parents); i++)
        if (path_is_within(name->path, parents[i]))
            return parents[i];
    return NULL;
}

/* `path` is relative to a git directory. */
static bool is_protected_in_git(const char *path)
{
    static const char *const names[] = {"hooks", "config", "commondir", "config.worktree"};
    bool is_nested = starts_with(path, "modules/") || starts_with(path, "worktrees/");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (path_is_within(path, names[i]) ||
            (is_nested && strcmp(path_last_name(path), names[i]) == 0))
            return true;
    return is_nested && strstr(path, "/hooks/");
}

const char *protected_name_in_project(const char *path)
{
    for (const struct protected_name *name = protected_names; name->path; name++)
        if (name->places & (IN_ANY_DIRECTORY | IN_PROJECT) && name->path[1] == path[1] &&
            path_is_within(path, name->path))
            return name->path;
    return NULL;
}

bool path_is_protected(const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (starts_with(slash, "/.git/") && is_protected_in_git(slash + strlen("/.git/")))
            return true;
        for (const struct protected_name *name = protected_names; name->path; name++)
            if (path_is_within(slash + 1, name->path))
                return true;
    }
    return false;
}

/* No symlink in a writable tree is followed, since the command could aim it at what it wants
 * exempted. */
static struct node *step_into(struct tree *tree, struct node *directory, const char *name)
{
    if (strcmp(name, "..") == 0)
        return directory->parent ? directory->parent : directory;
    struct node *child = tree_child(tree, directory, name);
    struct path_walk walk = walk_follow(tree, walk_at(child));
    for (const struct traversal *step = walk.traversed; step; step = step->earlier)
        if (step->node->target && writable_tree_of(step->node->parent))
            return child;
    return walk.outcome == WALK_ARRIVED ? walk.end : child;
}

static void add_exempt_path(struct resolver *resolver, const char *path, bool is_glob)
{
    struct plan *plan = resolver->plan;
    struct node *base = resolver->tree.root;
    const char **parts = pattern_split(&plan->arena, path);
    for (; *parts; parts++) {
        const char *name = is_glob ? pattern_literal(&plan->arena, *parts) : *parts;
        if (!name)
            break;
        base = step_into(&resolver->tree, base, name);
    }
    ARRAY_PUSH(&plan->exempt_paths,
               (struct path_glob){.base = plan_copy(resolver, base->path), .parts = parts});
}

/* Says whether a path from the top of a project or a home is a protected name, or leads to one. */
static bool is_known_name(struct resolver *resolver, const char *text)
{
    static const char *const in_git[] = {".git/modules", ".git/worktrees", ".git/remotes",
                                         ".git/sequencer", ".git/rebase-merge"};
    for (size_t i = 0; i < COUNT_OF(in_git); i++)
        if (path_is_within(text, in_git[i]) || path_is_within(in_git[i], text))
            return true;
    for (const struct protected_name *name = protected_names; name->path; name++)
        if (path_is_within(name->path, text))
            return true;
    return path_is_protected(arena_printf(&resolver->tree.arena, "/%s", text));
}

/* An absent path such as `out` may be a directory to come, but .vscod and `hooks` are mistakes. */
static void warn_if_misspelt(struct resolver *resolver, const struct unprotect_rule *rule)
{
    struct tree *tree = &resolver->tree;
    const char *text = rule->text, *name = path_last_name(rule->path.path);
    if (rule->path.pattern || rule->path.names_directory || is_known_name(resolver, text) ||
        is_known_name(resolver, name) || path_is_protected(rule->path.path))
        return;
    const char *dotted = arena_printf(&tree->arena, ".%s", text);
    const char *in_git = arena_printf(&tree->arena, ".git/%s", text);
    const char *meant = is_known_name(resolver, dotted)   ? dotted
                        : is_known_name(resolver, in_git) ? in_git
                                                          : NULL;
    bool looks_like_name = meant || *name == '.' || (*text == '.' && !strchr("./", text[1]));
    if (!looks_like_name || walk_path(tree, tree->root, rule->path.path).end->presence != ABSENT)
        return;
    add_warning(resolver, "%s: unprotect: %s is no protected name and does not exist; %s%s",
                rule->path.origin, text,
                meant ? "write "
                      : "check its spelling, or end it with / if it is a directory to come",
                meant ? meant : "");
}

/* An item of `unprotect` counts both as a path and as a name from the table. */
int find_exemptions(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    FOR_EACH (rule, &resolver->policy->files.unprotect) {
        add_exempt_path(resolver, rule->path.path, false);
        if (rule->path.pattern)
            add_exempt_path(resolver, rule->path.pattern, true);
        /* Only git has these two names, so they need no ".git/" in front. */
        bool is_gits =
            strcmp(rule->text, "commondir") == 0 || strcmp(rule->text, "config.worktree") == 0;
        if (!is_gits)
            warn_if_misspelt(resolver, rule);
        if (is_gits)
            ARRAY_PUSH(&plan->exempt_names, arena_printf(&plan->arena, ".git/%s", rule->text));
        else if (rule->text[0] == '.')
            ARRAY_PUSH(&plan->exempt_names, plan_copy(resolver, rule->text));
    }
    return 0;
}

bool path_is_exempt(const struct plan *plan, const char *path, const char *name)
{
    FOR_EACH (exempt, &plan->exempt_names)
        if (path_is_within(name, *exempt))
            return true;
    FOR_EACH (exempt, &plan->exempt_paths)
        if (path_glob_reach(exempt, path, LIKE_EXACTLY) == GLOB_COVERS)
            return true;
    return false;
}

bool path_leaves_exemption(const struct plan *plan, const char *from, const char *to)
{
    FOR_EACH (exempt, &plan->exempt_paths) {
        enum glob_reach before = path_glob_reach(exempt, from, LIKE_EXACTLY);
        enum glob_reach after = path_glob_reach(exempt, to, LIKE_EXACTLY);
        if (before && !(before == after && after == GLOB_MAY_MATCH_BENEATH))
            return !path_is_exempt(plan, to, "");
    }
    return false;
}

bool is_exempt(struct resolver *resolver, const struct node *directory, const char *path,
               const char *name)
{
    if (!resolver->plan->exempt_paths.count)
        return false;
    path = arena_printf(&resolver->tree.arena, "%s/%s", directory->parent ? directory->path : "",
                        path);
    return path_is_exempt(resolver->plan, path, name);
}

bool is_exempt_by_own_path(const struct resolver *resolver, const struct node *file)
{
    FOR_EACH (exempt, &resolver->plan->exempt_paths)
        if (!*exempt->parts && strcmp(exempt->base, file->path) == 0)
            return true;
    return false;
}
