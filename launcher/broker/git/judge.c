/* Says what a file that git runs or obeys may contain. launcher/git/ knows what is harmless. */
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

#include "launcher/broker/git/internal.h"
#include "netbridge/netbridge.h"

/* ---- What is known of each repository ---- */

static int compare_repositories(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct file_id));
}

/* The config is read before the command's first change to it, so it is as it was at the launch. */
static struct repository *add_repository(struct git_guard *git, int directory, struct file_id id)
{
    struct repository *repository = allocate(sizeof *repository);
    repository->id = id;
    git_config_read_global(&repository->at_launch, false);
    git_config_read(&repository->at_launch, directory, "config", false);
    git_config_read(&repository->at_launch, directory, "config.worktree", false);
    if (!repository->at_launch.is_incomplete &&
        tsearch(repository, &git->repositories, compare_repositories))
        return repository;
    git_config_free(&repository->at_launch);
    free(repository);
    errno = EACCES;
    return NULL;
}

struct repository *find_repository(struct server *server, int directory, const char *path)
{
    struct git_guard *git = server->git;
    struct statx status;
    SCOPED_FD fd = openat(directory, *path ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || examine(fd, "", &status) < 0)
        return NULL;
    struct file_id id = file_id_of(&status);
    pthread_mutex_lock(&git->lock);
    struct repository **known = tfind(&id, &git->repositories, compare_repositories);
    struct repository *repository = known ? *known : add_repository(git, fd, id);
    pthread_mutex_unlock(&git->lock);
    return repository;
}

const struct git_template *template_of(struct server *server)
{
    struct git_guard *git = server->git;
    pthread_mutex_lock(&git->lock);
    if (!git->has_template)
        git_template_read(&git->template, server->audit->start);
    git->has_template = true;
    pthread_mutex_unlock(&git->lock);
    return &git->template;
}

const struct git_config *global_config_of(struct server *server)
{
    struct git_guard *git = server->git;
    pthread_mutex_lock(&git->lock);
    if (!git->has_global)
        git_config_read_global(&git->global, false);
    git->has_global = !git->global.is_incomplete;
    const struct git_config *global = git->has_global ? &git->global : NULL;
    if (!global)
        git_config_free(&git->global);
    pthread_mutex_unlock(&git->lock);
    return global;
}

/* ---- Configs ---- */

struct judged {
    struct server *server;
    const struct file *file;
    const struct repository *repository;
};

static bool is_host_allowed(void *context, const char *host, unsigned port)
{
    const struct judged *judged = context;
    return netbridge_allows_host(judged->server->plan->network, host, (uint16_t)port);
}

static bool is_familiar(void *context, const char *host)
{
    const struct judged *judged = context;
    return is_host_familiar(judged->server, host);
}

/* A relative core.hooksPath or core.fsmonitor of the user's would start in the new work tree. */
static bool is_work_tree_allowed(void *context, const char *value)
{
    const struct judged *judged = context;
    FOR_EACH (setting, &judged->repository->at_launch.settings)
        if (!judged->repository->is_new && git_runner_of(setting) && !strchr("/~", *setting->value))
            return false;
    return survey_allows_work_tree(judged->server, judged->file->path, value);
}

/* Git dies on a line that it cannot parse, such as the repo_version of an OSTree repository. */
static bool is_another_programs(const struct file *file, const struct git_config *config)
{
    struct statx status;
    if (!config->malformed_line || examine(file->parent, "HEAD", &status) == 0 ||
        strstr(file->path, "/.git/"))
        return false;
    FOR_EACH (setting, &config->settings)
        if (!git_setting_is_harmless(setting))
            return false;
    return true;
}

static bool explain_setting(const struct git_config *after, const char *offender,
                            struct cause *cause)
{
    const char *why = "is not among the harmless settings";
    struct text name = {0};
    if (strchr(offender, ' ') && after->malformed_line)
        return because(cause, "it has %.200s", offender);
    if (starts_with(offender, "remote.") || starts_with(offender, "branch.") ||
        strstr(offender, "recurse"))
        why = "would change where git fetches or pushes";
    FOR_EACH (setting, &after->settings) {
        git_add_setting_name(&name, setting);
        if (strcmp(name.bytes, offender) == 0 && !git_setting_is_harmless(setting))
            why = "is not among the harmless settings";
        else if (strcmp(name.bytes, offender) == 0 && git_promisor_of(setting))
            why = "would have git fetch, unasked, from a host that is not allowed";
        else if (strcmp(name.bytes, offender) == 0 && strcmp(setting->key, "url") == 0)
            why = "would change where git fetches or pushes, or names a host that is not allowed";
        text_free(&name);
    }
    return because(cause, "%.200s %s", offender, why);
}

/* Those of a new repository are checked after the run, when a tmpfs hides nothing of the host's. */
static bool judge_local_urls(const struct judged *judged, const struct git_config *before,
                             const struct git_config *after, struct cause *cause)
{
    const struct plan *plan = judged->server->plan;
    const struct repository *own = find_repository(judged->server, judged->file->parent, "");
    if (own && own->is_new)
        return true;
    struct arena arena = {0};
    struct text name = {0};
    const char *directory = git_parent(&arena, judged->file->path), *why = NULL;
    FOR_EACH (setting, &after->settings)
        if (!why && (why = git_refuse_local_url(plan, directory, before, after, setting)))
            git_add_setting_name(&name, setting);
    bool is_sound = !why || because(cause, "%.200s %s", name.bytes, why);
    text_free(&name);
    arena_free(&arena);
    return is_sound;
}

static bool judge_change(struct judged *judged, const struct git_config *before,
                         const struct text *content, struct cause *cause)
{
    struct git_config after = {0};
    struct text offender = {0};
    (void)git_config_parse(&after, content->length ? content->bytes : "", content->length);
    struct git_change change = {
        .before = before,
        .after = &after,
        .at_launch = judged->repository->is_new ? NULL : &judged->repository->at_launch,
        .template = &template_of(judged->server)->config,
        .is_work_trees = strcmp(name_of(judged->file->path).folded, "config") != 0,
        .is_host_allowed = is_host_allowed,
        .is_host_familiar = is_familiar,
        .is_work_tree_allowed = is_work_tree_allowed,
        .context = judged,
    };
    bool is_harmless = is_another_programs(judged->file, &after) ||
                       git_change_is_harmless(&change, &offender) ||
                       explain_setting(&after, offender.bytes, cause);
    is_harmless = is_harmless && judge_local_urls(judged, before, &after, cause);
    if (is_harmless && git_id_size(before) != git_id_size(&after))
        judged->server->git->has_new_format = true;
    git_config_free(&after);
    text_free(&offender);
    return is_harmless;
}

bool judge_new_config(struct server *server, const struct file *file, const char *common,
                      const struct text *content, struct cause *cause)
{
    struct judged judged = {server, file, find_repository(server, AT_FDCWD, common)};
    if (!judged.repository)
        return errno == ENOENT || because(cause, "%.300s cannot be checked", common);
    return judge_change(&judged, &(struct git_config){0}, content, cause);
}

/* A linked work tree's config adds to that of the directory that its commondir names. */
static const struct repository *find_owner(struct server *server, int directory)
{
    struct text text = {0};
    const struct repository *own = find_repository(server, directory, "");
    bool is_known =
        read_despite_draft(server, directory, "commondir", &text) == 0 || errno == ENOENT;
    const char *path = git_pointer_value(&text, "");
    const struct repository *common = path ? find_repository(server, directory, path) : own;
    if (path && !common && errno == ENOENT)
        common = own;
    text_free(&text);
    return is_known && own ? common : NULL;
}

/* A file that is vetted in its place has nothing to be compared with. */
static bool judge_config(struct server *server, const struct file *file, const struct text *content,
                         struct cause *cause)
{
    struct judged judged = {server, file, find_owner(server, file->parent)};
    struct git_config before = {0};
    struct text text = {0};
    bool is_read = file->is_vetted ||
                   read_despite_draft(server, file->parent, file->name.folded, &text) == 0 ||
                   errno == ENOENT;
    (void)git_config_parse(&before, text.length ? text.bytes : "", text.length);
    bool is_harmless = is_read && judged.repository
                           ? judge_change(&judged, &before, content, cause)
                           : because(cause, "the config that it replaces cannot be read");
    git_config_free(&before);
    text_free(&text);
    return is_harmless;
}

void keep_harmless_settings(struct server *server, const struct text *content, struct text *kept)
{
    const struct git_change change = {.is_host_allowed = is_host_allowed,
                                      .is_host_familiar = is_familiar,
                                      .context = &(struct judged){.server = server}};
    struct git_config config = {0};
    size_t from = 0;
    (void)git_config_parse(&config, content->bytes, content->length);
    if (config.settings.count > GIT_MAX_SETTINGS ||
        !git_config_find(&config, "core", NULL, "repositoryformatversion")) {
        git_config_free(&config); /* Git has not written it. */
        return;
    }
    FOR_EACH (setting, &config.settings) {
        if ((git_setting_is_harmless(setting) && !git_promisor_of(setting) &&
             !git_adds_host(&change, setting)) ||
            setting == git_config_find(&config, "core", NULL, "worktree"))
            continue;
        text_add_bytes(kept, content->bytes + from, setting->start - from);
        from = setting->end;
    }
    text_add_bytes(kept, content->bytes + from, content->length - from);
    git_config_free(&config);
}

/* ---- Other files ---- */

static bool is_expected_hook(struct server *server, const struct file *file, struct git_hook hook)
{
    char path[NAME_MAX + 8];
    (void)snprintf(path, sizeof path, "%s%s", file->role == ROLE_HOOK ? "hooks/" : "",
                   path_last_name(file->path));
    hook.path = path;
    return git_hook_is_expected(template_of(server), &hook);
}

static bool has_original(const struct server *server, const struct file *file)
{
    struct statx status;
    return file->original[0] && examine(AT_FDCWD, file->original, &status) == 0 &&
           !path_is_exempt(server->plan, file->original, "");
}

static bool is_copy(const struct server *server, const struct file *file, struct git_hook copy)
{
    struct git_hook original = {0};
    bool is_same = has_original(server, file) &&
                   git_read_hook(AT_FDCWD, file->original, &original) &&
                   git_is_same_hook(&original, &copy);
    text_free(&original.content);
    return is_same;
}

/* HEAD can be one, and git and libgit2 make one to learn whether the file system has symlinks. */
static bool is_gits_own_symlink(const struct file *file, const char *text)
{
    const char *name = file->name.folded;
    if (strcmp(name, "head") == 0)
        return starts_with(text, "refs/") && !strstr(text, "..");
    return strcmp(text, "testing") == 0 &&
           ((*name == 't' && strlen(name) == strlen("tXXXXXX")) || starts_with(name, "_git2_"));
}

static bool explain_role(const struct file *file, struct cause *cause)
{
    static const char *const causes[] = {
        [ROLE_DATA] = "git would write through a symlink here",
        [ROLE_SEQUENCER] = "git would write through a symlink here",
        [ROLE_APPROACH] = "git's config leads through this name to hooks or settings",
        [ROLE_CONFIG] = "this config can be changed only the way that git does it",
        [ROLE_LOCK] = "it is git's lock file for a config",
        [ROLE_POINTER] = "git would follow a symlink here to another repository",
        [ROLE_DIRECTORY] = "git takes hooks or remotes from this directory",
        [ROLE_HOOK] = "git would run this hook",
        [ROLE_REMOTE] = "it would define a remote for git",
        [ROLE_TARGET] = "git's config or hooks lead to this file",
        [ROLE_UNKNOWN] = "a directory above it is unreadable or too deep to check for git's files",
    };
    return because(cause, "%s", causes[file->role]);
}

/* A pointer that is vetted in its place is followed when its directory is. */
bool judge(struct server *server, const struct file *file, const struct text *content,
           bool is_symlink, struct cause *cause)
{
    struct git_hook hook = {.is_symlink = is_symlink, .content = *content};
    switch (file->role) {
    case ROLE_NONE:
        return true;
    case ROLE_DATA:
        return !is_symlink || is_gits_own_symlink(file, content->bytes) ||
               explain_role(file, cause);
    case ROLE_SEQUENCER:
    case ROLE_APPROACH:
        return !is_symlink || explain_role(file, cause);
    case ROLE_CONFIG:
        return is_symlink ? explain_role(file, cause) : judge_config(server, file, content, cause);
    case ROLE_POINTER:
        if (is_symlink)
            return explain_role(file, cause);
        return file->is_vetted ||
               vet_change(server, &(struct change){file->path, .content = content->bytes}, cause);
    case ROLE_DIRECTORY:
    case ROLE_HOOK:
        return is_expected_hook(server, file, hook) || explain_role(file, cause);
    case ROLE_TARGET:
        return is_copy(server, file, hook) || explain_role(file, cause);
    default:
        return explain_role(file, cause);
    }
}

/* What is refused at once fails with an error that the command can see. */
bool is_worth_a_draft(struct server *server, const struct file *file, bool exists,
                      struct cause *cause)
{
    const struct repository *repository = NULL;
    if (file->role == ROLE_CONFIG || file->role == ROLE_HOOK)
        repository = find_repository(server, file->parent, file->role == ROLE_HOOK ? ".." : "");
    bool is_new = repository && repository->is_new;
    return file->role == ROLE_POINTER || (file->role == ROLE_CONFIG && is_new) ||
           (file->role == ROLE_HOOK && (is_new || !exists) &&
            git_hook_may_be_expected(template_of(server), path_last_name(file->path))) ||
           (file->role == ROLE_TARGET && has_original(server, file)) || explain_role(file, cause);
}
