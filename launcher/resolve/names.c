#include "launcher/resolve/names.h"

#include <string.h>

#include "base/base.h"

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
    {".cursor/cli.json", IN_PROJECT},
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
    {".gemini/trustedDirectories.json", IN_HOME},

    /* GitHub Copilot. */
    {".github/hooks", IN_PROJECT},
    {".github/agents", IN_PROJECT},
    {".github/skills", IN_PROJECT},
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

const struct protected_name *protected_name_of(const char *path, unsigned places)
{
    for (const struct protected_name *name = protected_names; name->path; name++)
        if (name->places & places && path_is_within(path, name->path))
            return name;
    return NULL;
}

const char *relocated_path(const struct relocation *relocation, const struct protected_name *name)
{
    if (!(name->places & IN_HOME) || !starts_with(name->path, relocation->prefix))
        return NULL;
    size_t length = strlen(relocation->replaced);
    const char *rest = name->path + length;
    bool splits_a_name = length && *rest && rest[-1] != '/'; /* as .bashrc does .bashrc.d */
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
