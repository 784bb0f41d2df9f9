/*
 * Git has well over a hundred settings that name a program or a file to write, and gains more with
 * each release. So this is an allow list: what git and libgit2 write by themselves, and common
 * preferences that only choose among git's own behaviours.
 */
#include <string.h>

#include "launcher/git/git.h"

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define ALPHANUMERIC LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* `words` are separated by single spaces. */
static bool is_among(const char *word, size_t length, const char *words)
{
    while (*words) {
        size_t next = strcspn(words, " ");
        if (next == length && memcmp(words, word, length) == 0)
            return true;
        words += next + (words[next] == ' ');
    }
    return false;
}

static bool is_one_of(const char *word, const char *words)
{
    return is_among(word, strlen(word), words);
}

static bool has_control(const char *value)
{
    for (; *value; value++)
        if ((unsigned char)*value < ' ' || *value == 0x7f)
            return true;
    return false;
}

/* It must not pass for an option of a program that git hands it to. */
static bool is_operand(const char *value)
{
    return value[0] != '-' && !has_control(value);
}

/* ssh takes a user or host that starts with a dash for an option (CVE-2017-1000117). */
static bool is_authority(const char *text, size_t length)
{
    const char *at_sign = memrchr(text, '@', length);
    const char *host = at_sign ? at_sign + 1 : text;
    if (strchr("-%", text[text[0] == '[']) || strchr("-%", host[host[0] == '[']))
        return false;
    /* ssh's ProxyCommand hands both to a shell (CVE-2023-51385). */
    return strspn(text, ALPHANUMERIC "-._~%+=:@[]") >= length;
}

/*
 * A path, a remote's name, or a URL of one of git's own transports. For "NAME::" and any other
 * scheme, git runs git-remote-NAME; see gitremote-helpers(7).
 */
static bool is_remote(const char *value)
{
    if (!is_operand(value))
        return false;
    size_t length = strspn(value, ALPHANUMERIC "+-.");
    const char *rest = value + length;
    if (starts_with(rest, "::"))
        return false;
    if (!starts_with(rest, "://")) {
        length = strcspn(value, ":/");
        return value[length] != ':' || is_authority(value, length);
    }
    rest += strlen("://");
    if (is_among(value, length, "ssh git git+ssh ssh+git"))
        return is_authority(rest, strcspn(rest, "/"));
    return is_among(value, length, "file http https ftp ftps");
}

static bool is_update_mode(const char *value)
{
    return is_one_of(value, "checkout rebase merge none");
}

/* Git 2.46 and later also take "BACKEND://PATH". */
static bool is_ref_storage(const char *value)
{
    return is_one_of(value, "files reftable");
}

static bool is_lfs_filter(const char *value)
{
    static const char *const commands[] = {
        "git-lfs clean -- %f",    "git-lfs smudge -- %f",          "git-lfs smudge --skip -- %f",
        "git-lfs filter-process", "git-lfs filter-process --skip",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(value, commands[i]) == 0)
            return true;
    return false;
}

static bool is_off(const char *value)
{
    return git_boolean(value) == 0;
}

static bool is_null_device(const char *value)
{
    return strcmp(value, "/dev/null") == 0;
}

static const struct allowed {
    const char *section;
    const char *subsection;                /* NULL for none, "*" for any */
    const char *keys;                      /* NULL for any */
    bool (*is_allowed)(const char *value); /* NULL for any */
} allow_list[] = {
    {"core", NULL,
     "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks "
     "sharedrepository sparsecheckout sparsecheckoutcone autocrlf eol safecrlf quotepath abbrev "
     "compression loosecompression longpaths whitespace untrackedcache splitindex preloadindex "
     "commitgraph multipackindex trustctime checkstat fscache hidedotfiles",
     NULL},
    {"core", NULL, "fsmonitor", is_off},
    {"core", NULL, "hookspath", is_null_device},
    {"extensions", NULL,
     "objectformat compatobjectformat worktreeconfig preciousobjects relativeworktrees noop", NULL},
    {"extensions", NULL, "refstorage", is_ref_storage},
    {"extensions", NULL, "partialclone", is_remote},

    {"remote", "*", "url pushurl", is_remote},
    {"remote", "*",
     "fetch push mirror prune prunetags promisor partialclonefilter skipdefaultupdate "
     "skipfetchall followremotehead gh-resolved",
     is_operand},
    {"remote", "*", "tagopt", NULL},
    {"remote", NULL, "pushdefault", is_remote},
    {"branch", "*", "remote pushremote", is_remote},
    {"branch", "*", "merge rebase vscode-merge-base gh-merge-base", is_operand},
    {"branch", "*", "description", NULL},
    {"branch", NULL, "autosetupmerge autosetuprebase sort", NULL},
    {"submodule", "*", "url", is_remote},
    {"submodule", "*", "update", is_update_mode},
    {"submodule", "*", "active branch ignore shallow fetchrecursesubmodules", is_operand},
    {"submodule", NULL, "active recurse fetchjobs alternatelocation alternateerrorstrategy", NULL},

    {"user", NULL, "name email useconfigonly", NULL},
    {"author", NULL, "name email", NULL},
    {"committer", NULL, "name email", NULL},
    {"advice", NULL, NULL, NULL},
    {"color", NULL, "ui branch diff status", NULL},
    {"commit", NULL, "gpgsign verbose cleanup", NULL},
    {"tag", NULL, "gpgsign forcesignannotated sort", NULL},
    {"diff", NULL, "algorithm renames renamelimit", NULL},
    {"feature", NULL, "manyfiles", NULL},
    {"fetch", NULL, "prune prunetags parallel recursesubmodules writecommitgraph", NULL},
    {"gc", NULL, "auto autodetach autopacklimit", NULL},
    {"index", NULL, "sparse version threads skiphash", NULL},
    {"init", NULL, "defaultbranch", NULL},
    {"log", NULL, "date decorate excludedecoration", NULL},
    {"maintenance", NULL, "auto autodetach strategy", NULL},
    {"merge", NULL, "ff conflictstyle renamelimit", NULL},
    {"protocol", NULL, "version", NULL},
    {"pull", NULL, "ff rebase", NULL},
    {"push", NULL, "default autosetupremote followtags", NULL},
    {"rebase", NULL, "autosquash autostash updaterefs", NULL},
    {"receive", NULL, "denynonfastforwards denydeletes", NULL},
    {"rerere", NULL, "enabled autoupdate", NULL},
    {"status", NULL, "showuntrackedfiles short branch", NULL},
    {"worktree", NULL, "userelativepaths guessremote", NULL},

    {"lfs", NULL, "repositoryformatversion fetchinclude fetchexclude locksverify", NULL},
    {"lfs", "*", "access locksverify", NULL},
    {"filter", "lfs", "clean smudge process", is_lfs_filter},
    {"filter", "lfs", "required", NULL},
};

static bool covers(const struct allowed *row, const struct git_setting *setting)
{
    if (strcmp(row->section, setting->section) != 0 || !row->subsection != !setting->subsection)
        return false;
    if (row->subsection && strcmp(row->subsection, "*") != 0 &&
        strcmp(row->subsection, setting->subsection) != 0)
        return false;
    return !row->keys || is_one_of(setting->key, row->keys);
}

enum git_verdict git_judge_setting(const struct git_setting *setting)
{
    static const struct allowed work_tree = {"core", NULL, "worktree", NULL};
    if (covers(&work_tree, setting) && setting->value)
        return GIT_NAMES_WORK_TREE;
    /* Git takes the name of a remote that has no URL for its URL. */
    if (strcmp(setting->section, "remote") == 0 && setting->subsection &&
        !is_remote(setting->subsection))
        return GIT_HARMFUL;
    const char *value = setting->value ? setting->value : "true";
    for (const struct allowed *row = allow_list; row < allow_list + COUNT_OF(allow_list); row++)
        if (covers(row, setting) && (!row->is_allowed || row->is_allowed(value)))
            return GIT_HARMLESS;
    return GIT_HARMFUL;
}

enum git_verdict git_judge_config(const struct git_config *config, git_settings *offending)
{
    enum git_verdict worst = config->malformed_line ? GIT_HARMFUL : GIT_HARMLESS;
    FOR_EACH (setting, &config->settings) {
        enum git_verdict verdict = git_judge_setting(setting);
        if (verdict != GIT_HARMLESS)
            ARRAY_PUSH(offending, setting);
        if (verdict > worst)
            worst = verdict;
    }
    return worst;
}

/* No other command of a todo list starts with "x" or "ex". */
static bool is_exec_line(const char *line, const char *end)
{
    while (line < end && (*line == ' ' || *line == '\t' || *line == '\r'))
        line++;
    if (line < end && *line == 'e')
        line++;
    return line < end && *line == 'x';
}

size_t git_todo_without_exec(struct text *kept, const char *todo, size_t length)
{
    size_t count = 0;
    text_add(kept, "");
    for (const char *line = todo, *end; line < todo + length; line = end) {
        end = memchr(line, '\n', length - (size_t)(line - todo));
        end = end ? end + 1 : todo + length;
        if (is_exec_line(line, end))
            count++;
        else
            text_add_bytes(kept, line, (size_t)(end - line));
    }
    return count;
}

static bool skip(const char **text, const char *prefix)
{
    if (!starts_with(*text, prefix))
        return false;
    *text += strlen(prefix);
    return true;
}

/* The wording of its complaint differs between releases, so any inert string passes there. */
bool git_is_lfs_hook(const char *name, const char *text)
{
    if (!is_one_of(name, "pre-push post-checkout post-commit post-merge") ||
        !skip(&text, "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { "))
        return false;
    if (!skip(&text, "echo >&2 \"") && !skip(&text, "printf >&2 \"\\n%s\\n\\n\" \""))
        return false;
    do
        text += strspn(text, ALPHANUMERIC " .,'/()-");
    while (skip(&text, "\\n"));
    return skip(&text, "\"; exit 2; }\ngit lfs ") && skip(&text, name) &&
           strcmp(text, " \"$@\"\n") == 0;
}
