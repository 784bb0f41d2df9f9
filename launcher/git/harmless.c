/*
 * Decides whether a git config, or a change to one, is harmless.
 *
 * Git has well over a hundred settings that name a program or a file to write, and gains more with
 * each release. So this is an allow list: what git and libgit2 write by themselves, and common
 * preferences that only choose among git's own behaviours. A change may add, alter and remove those
 * freely, and must leave all others as they are. In a repository that is older than the run, it
 * must also leave alone where the user's next fetch or push goes.
 */
#include <stdio.h>
#include <string.h>

#include "launcher/git/internal.h"

enum { MAX_HOST = 255 };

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

struct url {
    char host[MAX_HOST + 1]; /* empty for a local path */
    unsigned long long port;
};

/* Reads "HOST" or "[ADDRESS]". Returns what follows, or NULL. */
static const char *parse_host(const char *text, struct url *url)
{
    bool has_brackets = *text == '[';
    const char *host = text + has_brackets;
    size_t length = strspn(host, has_brackets ? "0123456789abcdefABCDEF:." : ALPHANUMERIC "-._");
    if (length == 0 || length > MAX_HOST || *host == '-' || (has_brackets && host[length] != ']'))
        return NULL;
    memcpy(url->host, host, length);
    /* Git reads "[HOST:PORT]" too, which has only one colon. */
    if (has_brackets && strchr(url->host, ':') == strrchr(url->host, ':'))
        return NULL;
    return host + length + has_brackets;
}

/*
 * Reads "[USER@]HOST", and accepts only what git, curl and ssh all split in the same way. ssh takes
 * a leading dash for an option (CVE-2017-1000117), and its ProxyCommand hands both parts to a shell
 * (CVE-2023-51385). Git looks for "@[" even in the path, and takes what follows for the host.
 */
static const char *parse_authority(const char *text, const char *user_characters, struct url *url)
{
    size_t length = strspn(text, user_characters);
    const char *at_sign = memrchr(text, '@', length + 1);
    const char *rest = parse_host(at_sign ? at_sign + 1 : text, url);
    if (!rest || *text == '-' || strchr(rest, '[') || strcasestr(rest, "%5b"))
        return NULL;
    return rest;
}

/* Git decodes "%2f" in an ssh URL before it splits it. ssh splits at the last "@", curl at the
 * first. */
#define SSH_USER ALPHANUMERIC "-._~+=@"
#define CURL_USER ALPHANUMERIC "-._~+=%:!$&*,;"

static const struct transport {
    const char *schemes;
    unsigned port;
    const char *user_characters;
} transports[] = {
    {"https", 443, CURL_USER}, {"http", 80, CURL_USER}, {"ssh git+ssh ssh+git", 22, SSH_USER},
    {"git", 9418, SSH_USER},   {"ftp", 21, CURL_USER},  {"ftps", 990, CURL_USER},
};

static bool parse_after_scheme(const char *text, const struct transport *transport, struct url *url)
{
    const char *rest = parse_authority(text, transport->user_characters, url);
    url->port = transport->port;
    if (!rest)
        return false;
    size_t length = strcspn(rest, "/");
    if (*rest == ':')
        return length == 1 || parse_number(rest + 1, length - 1, UINT16_MAX, &url->port);
    return length == 0;
}

/*
 * Accepts a path, a remote's name, or a URL of one of git's own transports. For "NAME::" and any
 * other scheme, git runs git-remote-NAME; see gitremote-helpers(7).
 */
static bool parse_url(const char *value, struct url *url)
{
    *url = (struct url){.port = 22};
    size_t length = strspn(value, ALPHANUMERIC "+-.");
    /* From git 2.46, an empty URL clears those before it. */
    if (!*value || !is_operand(value) || starts_with(value + length, "::"))
        return false;
    if (starts_with(value + length, "://")) {
        for (size_t i = 0; i < COUNT_OF(transports); i++)
            if (is_among(value, length, transports[i].schemes))
                return parse_after_scheme(value + length + strlen("://"), &transports[i], url);
        return is_among(value, length, "file");
    }
    if (value[strcspn(value, ":/")] != ':')
        return true;
    const char *rest = parse_authority(value, SSH_USER, url); /* scp's "USER@HOST:PATH" */
    return rest && *rest == ':';
}

static bool is_remote(const char *value)
{
    struct url url;
    return parse_url(value, &url);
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
    {"branch", "*",
     "merge rebase vscode-merge-base gh-merge-base github-pr-owner-number github-pr-base-branch",
     is_operand},
    {"branch", "*", "description", NULL},
    {"branch", NULL, "autosetupmerge autosetuprebase sort", NULL},
    {"submodule", "*", "url", is_remote},
    {"submodule", "*", "update", is_update_mode},
    {"submodule", "*", "active branch ignore shallow fetchrecursesubmodules", is_operand},
    {"submodule", NULL, "active recurse fetchjobs alternatelocation alternateerrorstrategy", NULL},

    {"user", NULL, "name email useconfigonly", NULL},
    {"user", NULL, "signingkey", is_operand},
    {"gpg", NULL, "format", NULL},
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

static bool is_named(const struct git_setting *setting, const char *section, const char *keys)
{
    return strcmp(setting->section, section) == 0 && (!keys || is_one_of(setting->key, keys));
}

static bool covers(const struct allowed *row, const struct git_setting *setting)
{
    if (!is_named(setting, row->section, row->keys) || !row->subsection != !setting->subsection)
        return false;
    return !row->subsection || strcmp(row->subsection, "*") == 0 ||
           strcmp(row->subsection, setting->subsection) == 0;
}

static const char *value_of(const struct git_setting *setting)
{
    return setting->value ? setting->value : "true";
}

bool git_setting_is_harmless(const struct git_setting *setting)
{
    /* Git takes the name of a remote that has no URL for its URL. */
    if (is_named(setting, "remote", NULL) && setting->subsection && !is_remote(setting->subsection))
        return false;
    for (const struct allowed *row = allow_list; row < allow_list + COUNT_OF(allow_list); row++)
        if (covers(row, setting) && (!row->is_allowed || row->is_allowed(value_of(setting))))
            return true;
    return false;
}

/* ---- Changes ---- */

typedef ARRAY(const struct git_setting *) setting_array;

static bool defines_remote(const struct git_config *config, const char *name)
{
    return git_config_find(config, "remote", name, "url") ||
           git_config_find(config, "remote", name, "pushurl");
}

/*
 * Whether a setting that is on the allow list would undo what the user had set up at launch. A
 * remote cannot be removed either, since git would then take its name for a path. A remote that is
 * named like a URL or a path captures every use of that URL or path.
 */
static bool overrides_user(const struct git_config *at_launch, const struct git_setting *setting)
{
    const char *name = setting->subsection;
    /* The user's fetch would go on to each repository that the command has made and staged. */
    if (is_named(setting, "fetch", "recursesubmodules") ||
        is_named(setting, "submodule", "recurse fetchrecursesubmodules"))
        return !is_off(value_of(setting));
    /* With another size of id, git would find other paths in an index that has been checked. */
    if (!is_named(setting, "remote", NULL) || !name)
        return is_named(setting, "core", "hookspath") ||
               is_named(setting, "extensions", "objectformat");
    return strchr(name, ':') || strchr("./~", *name) ||
           (is_one_of(setting->key, "url pushurl push mirror") && defines_remote(at_launch, name));
}

static bool may_change(const struct git_change *change, const struct git_setting *setting)
{
    if (is_named(setting, "core", "worktree") && !setting->subsection)
        return setting->value && change->is_work_tree_allowed(change->context, setting->value);
    if (change->at_launch)
        return git_setting_is_harmless(setting) && !overrides_user(change->at_launch, setting);
    return git_setting_is_harmless(setting) ||
           (change->template && git_config_has(change->template, setting));
}

static bool has_name(const setting_array *settings, const struct git_setting *setting)
{
    FOR_EACH (each, settings)
        if (git_is_same_name(*each, setting))
            return true;
    return false;
}

/*
 * Returns the first difference among the settings that must stay. Their order counts, and so do the
 * harmless values of the same names, because the last value wins.
 */
static const struct git_setting *find_altered(const struct git_change *change,
                                              const struct git_config *before)
{
    setting_array fixed = {0}, expected = {0};
    FOR_EACH (setting, &before->settings)
        if (!may_change(change, setting))
            ARRAY_PUSH(&fixed, setting);
    FOR_EACH (setting, &before->settings)
        if (has_name(&fixed, setting))
            ARRAY_PUSH(&expected, setting);

    const struct git_setting *altered = NULL;
    size_t matched = 0;
    FOR_EACH (setting, &change->after->settings) {
        const struct git_setting *next = matched < expected.count ? expected.items[matched] : NULL;
        if (next && git_is_same_setting(setting, next)) {
            matched++;
        } else if (has_name(&fixed, setting) || !may_change(change, setting)) {
            bool is_next_gone = next && !git_config_has(change->after, next);
            altered = is_next_gone ? next : setting;
            break;
        }
    }
    if (!altered && matched < expected.count)
        altered = expected.items[matched];
    ARRAY_FREE(&fixed);
    ARRAY_FREE(&expected);
    return altered;
}

/* `git branch -m` moves a branch's settings to another subsection, so that is not compared. */
static bool has_value(const struct git_config *config, const struct git_setting *setting)
{
    FOR_EACH (each, &config->settings)
        if (is_named(each, setting->section, setting->key) &&
            strcmp(value_of(each), value_of(setting)) == 0)
            return true;
    return false;
}

static bool has_allowed_host(const struct git_change *change, const struct git_setting *setting)
{
    struct url url;
    return parse_url(value_of(setting), &url) &&
           (!*url.host || change->is_host_allowed(change->context, url.host, (unsigned)url.port));
}

static bool is_url_allowed(const struct git_change *change, const struct git_setting *setting)
{
    if (git_config_has(change->at_launch, setting))
        return true;
    if (git_config_find(change->at_launch, setting->section, setting->subsection, "url"))
        return false;
    return has_allowed_host(change, setting);
}

/* These take a URL as well as the name of a remote. */
static bool chooses_remote(const struct git_setting *setting)
{
    return is_named(setting, "branch", "remote pushremote") ||
           is_named(setting, "remote", "pushdefault") ||
           is_named(setting, "extensions", "partialclone");
}

const char *git_local_url_of(const struct git_config *config, const struct git_setting *setting)
{
    struct url url;
    const char *value = value_of(setting);
    if (!is_named(setting, "remote", "url pushurl") && !is_named(setting, "submodule", "url")) {
        /* Git takes the name of a remote that has no URL for its URL. */
        if (!chooses_remote(setting))
            value = is_named(setting, "remote", NULL) ? setting->subsection : NULL;
        if (!value || strcmp(value, ".") == 0 || git_config_find(config, "remote", value, "url"))
            return NULL;
    }
    return parse_url(value, &url) && !*url.host ? value : NULL;
}

bool git_is_for_pushes(const struct git_config *config, const struct git_setting *setting)
{
    const char *name = setting->subsection;
    return is_named(setting, "remote", "pushurl") ||
           (is_named(setting, "remote", "url") &&
            (git_config_find(config, "remote", name, "push") ||
             git_config_find(config, "remote", name, "mirror")));
}

/* A forge serves the same repositories by HTTPS and by ssh. */
bool git_host_of(const struct git_setting *setting, char host[GIT_HOST_SIZE])
{
    struct url url;
    if ((!is_named(setting, "remote", "url pushurl") && !chooses_remote(setting)) ||
        !parse_url(value_of(setting), &url) || !*url.host)
        return false;
    bool is_usual = url.port == 22 || url.port == 443;
    (void)snprintf(host, GIT_HOST_SIZE, is_usual ? "%s" : "%s/%llu", url.host, url.port);
    return true;
}

bool git_adds_host(const struct git_change *change, const struct git_setting *setting)
{
    char host[GIT_HOST_SIZE];
    if (!change->is_host_familiar || !git_host_of(setting, host) ||
        (change->before && has_value(change->before, setting)) ||
        (change->template && git_config_has(change->template, setting)))
        return false;
    return !has_allowed_host(change, setting) && !change->is_host_familiar(change->context, host);
}

const char *git_promisor_of(const struct git_setting *setting)
{
    if (is_named(setting, "extensions", "partialclone"))
        return value_of(setting);
    return is_named(setting, "remote", "promisor partialclonefilter") ? setting->subsection : NULL;
}

/* Git fetches from a remote's first URL, and takes the name of one that has none for a URL. */
bool git_fetches_unasked(const struct git_change *change, const struct git_setting *setting)
{
    const char *name = git_promisor_of(setting);
    if (!name || (change->at_launch && git_config_has(change->at_launch, setting)))
        return false;
    const struct git_config *const configs[] = {change->after, change->at_launch, NULL};
    bool has_url = false;
    for (const struct git_config *const *config = configs; *config; config++)
        FOR_EACH (url, &(*config)->settings) {
            if (!is_named(url, "remote", "url") || !url->subsection ||
                strcmp(url->subsection, name) != 0)
                continue;
            if (!has_allowed_host(change, url))
                return true;
            has_url = true;
        }
    return !has_url || change->is_work_trees;
}

/* Whether a setting sends a fetch or a push to a new place that is not allowed. */
static bool redirects(const struct git_change *change, const struct git_config *before,
                      const struct git_setting *setting)
{
    const char *value = value_of(setting);
    if (!change->at_launch)
        return git_adds_host(change, setting);
    if (is_named(setting, "remote", "url pushurl") || is_named(setting, "submodule", "url"))
        return !git_config_has(before, setting) && !is_url_allowed(change, setting);
    if (chooses_remote(setting))
        return !has_value(before, setting) && strcmp(value, ".") != 0 &&
               !defines_remote(change->after, value) && !defines_remote(change->at_launch, value);
    return false;
}

bool git_change_is_harmless(const struct git_change *change, struct text *offender)
{
    static const struct git_config empty;
    const struct git_config *before = change->before ? change->before : &empty;
    if (change->after->malformed_line) {
        text_printf(offender, "the malformed line %zu", change->after->malformed_line);
        return false;
    }
    if (before->settings.count > GIT_MAX_SETTINGS ||
        change->after->settings.count > GIT_MAX_SETTINGS) {
        text_printf(offender, "more than %d settings", GIT_MAX_SETTINGS);
        return false;
    }
    const struct git_setting *found = find_altered(change, before);
    FOR_EACH (setting, &change->after->settings)
        if (!found && (redirects(change, before, setting) || git_fetches_unasked(change, setting)))
            found = setting;
    if (found)
        git_add_setting_name(offender, found);
    return !found;
}
