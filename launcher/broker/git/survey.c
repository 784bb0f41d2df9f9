/*
 * Finds where a directory leads git. A .git file, a commondir and core.worktree are pointers to
 * other directories. The user's config can name hooks, a file system monitor and includes, and a
 * hook can be a symlink: those are targets. A relative core.hooksPath starts in the work tree, or
 * in the git directory during a push (githooks(5)), so each new work tree has targets of its own.
 *
 * Paths are resolved here and not by the kernel, for two reasons: most targets do not exist yet,
 * and a survey can look at the files as they would be after a call that is still to be judged.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/git/internal.h"

enum { MAX_SYMLINKS = 40, MAX_CONFIG_FILES = 64 };

/* ---- The files as a change would leave them ---- */

static const char *move_path(struct arena *arena, const char *path, const char *from,
                             const char *to)
{
    const char *rest = path_beneath(path, from);
    return rest ? arena_printf(arena, "%s%s", to, rest) : NULL;
}

const char *path_after(struct arena *arena, const struct change *change, const char *path)
{
    if (!change || !change->from)
        return path;
    if (path_is_within(path, change->from))
        return move_path(arena, path, change->from, change->to);
    if (change->is_exchange && path_is_within(path, change->to))
        return move_path(arena, path, change->to, change->from);
    return path;
}

const char *path_before(struct arena *arena, const struct change *change, const char *path)
{
    if (!change || !change->from)
        return path;
    if (path_is_within(path, change->from))
        return change->is_exchange ? move_path(arena, path, change->from, change->to) : NULL;
    const char *moved = move_path(arena, path, change->to, change->from);
    return moved ? moved : path;
}

static const struct change *change_at(const struct survey *survey, const char *path)
{
    static const struct change none;
    const char *rest = survey->change ? path_beneath(path, survey->change->to) : NULL;
    return rest && !*rest ? survey->change : &none;
}

bool is_closed_by_another(struct arena *arena, const char *path)
{
    struct statx status;
    while (examine(AT_FDCWD, path, &status) < 0) {
        if (errno != EACCES || !path[1])
            return false;
        path = git_parent(arena, path);
    }
    return status.stx_uid != geteuid();
}

/* With AT_STATX_DONT_SYNC, the kernel asks no server. */
static bool peek(const char *path, struct statx *status)
{
    const int flags = AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT | AT_SYMLINK_NOFOLLOW;
    return syscall(SYS_statx, AT_FDCWD, path, flags, 0, status) == 0;
}

/* Major number 0 means that it has no block device. A mask is on its parent's file system. */
bool may_not_answer(const struct plan *plan, struct arena *arena, const char *path)
{
    struct statx own, above;
    if (!peek(path, &own) || own.stx_dev_major || !(own.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return false;
    const struct access_rule *rule = plan_rule(plan, path);
    return !(rule->access == ACCESS_WRITABLE && strcmp(rule->path, path) == 0) &&
           peek(git_parent(arena, path), &above) &&
           (above.stx_dev_major || above.stx_dev_minor != own.stx_dev_minor);
}

/* The command could hide a file for a while, by chmod or by a lease. It cannot change a mask. */
static void note_failure(struct survey *survey, const char *path)
{
    if (errno == ENOENT || errno == ENOTDIR || errno == EINVAL || errno == ELOOP ||
        (errno == EACCES && is_closed_by_another(survey->arena, path)))
        return;
    const struct access_rule *rule = plan_rule(survey->server->plan, path);
    survey->is_unreadable |= rule->is_brokered && rule->access != ACCESS_HIDDEN;
}

static mode_t type_at(struct survey *survey, const char *path)
{
    const struct change *change = change_at(survey, path);
    struct statx status;
    if (change->symlink || change->content)
        return change->symlink ? S_IFLNK : S_IFREG;
    path = path_before(survey->arena, survey->change, path);
    if (path && examine(AT_FDCWD, path, &status) == 0)
        return status.stx_mode & S_IFMT;
    if (path)
        note_failure(survey, path);
    return 0;
}

static const char *symlink_at(struct survey *survey, const char *path)
{
    char text[PATH_MAX];
    if (type_at(survey, path) != S_IFLNK || change_at(survey, path)->symlink)
        return change_at(survey, path)->symlink;
    if (!git_read_symlink(AT_FDCWD, path_before(survey->arena, survey->change, path), text)) {
        note_failure(survey, path);
        return NULL;
    }
    return strcmp(text, ABSENT_TARGET) != 0 ? arena_copy(survey->arena, text) : NULL;
}

static void read_at(struct survey *survey, const char *path, struct text *text)
{
    const char *content = change_at(survey, path)->content;
    text_add(text, content ? content : "");
    path = path_before(survey->arena, survey->change, path);
    if (!content && path && read_despite_draft(survey->server, AT_FDCWD, path, text) < 0)
        note_failure(survey, path);
}

/* ---- Following a path ---- */

/* Git would use an unprotected .git of a directory above the base even with no pointer. */
static bool is_in_enclosing_dot_git(struct survey *survey, const char *path)
{
    const char *end = strstr(path, "/.git");
    return end && (!end[5] || end[5] == '/') && end > path &&
           path_is_within(survey->base, arena_copy_part(survey->arena, path, (size_t)(end - path)));
}

/* On the host, /proc/PID/root leads into the sandbox's private files. */
static bool is_astray(struct survey *survey, const char *path)
{
    const struct plan *plan = survey->server->plan;
    const struct access_rule *rule = plan_rule(plan, path);
    return path_is_within(path, "/proc") || rule->denial == DENIAL_SYSTEM || rule->is_private ||
           rule->access == ACCESS_HIDDEN ||
           (path_is_exempt(plan, path, "") && !is_in_enclosing_dot_git(survey, path));
}

static void note_route(struct survey *survey, const char *path)
{
    enum finding_kind kind = is_astray(survey, path) ? FOUND_ASTRAY : FOUND_ROUTE;
    ARRAY_PUSH(&survey->findings, (struct finding){kind, .path = path});
}

static void note(struct survey *survey, struct finding finding, const char *path)
{
    finding.path = path;
    if (finding.kind == FOUND_TARGET)
        ARRAY_PUSH(&survey->findings, finding);
    else
        note_route(survey, path);
}

/* A symlink before a ".." would give a pointer the way to all that lies above its target. */
static void note_climb(struct survey *survey, const char *start, const char *path,
                       enum finding_kind kind)
{
    if (path_is_within(start, path))
        return;
    if (kind == FOUND_ROUTE)
        ARRAY_PUSH(&survey->findings, (struct finding){FOUND_ASTRAY, .path = path});
    else
        note_route(survey, path);
}

static bool is_avoided(struct survey *survey, const char *start, const char *path)
{
    bool avoids = survey->avoids_mounts && !path_is_within(start, path) &&
                  may_not_answer(survey->server->plan, survey->arena, path);
    survey->is_unreadable |= avoids;
    return avoids;
}

/* Returns where the text leads. Each symlink on the way is a finding like that place itself. */
static const char *follow(struct survey *survey, const char *start, const char *text,
                          struct finding finding)
{
    const char *path = *text == '/' ? "/" : start;
    char *rest = arena_copy_part(survey->arena, text, strnlen(text, PATH_MAX));
    int symlinks = 0;
    finding.is_relative &= *text != '/';
    survey->is_unreadable |= strlen(rest) == PATH_MAX;
    for (const char *name; (name = strsep(&rest, "/")) && strlen(path) < PATH_MAX;) {
        if (!*name || strcmp(name, ".") == 0)
            continue;
        if (strcmp(name, "..") == 0) {
            note_climb(survey, start, path, finding.kind);
            path = git_parent(survey->arena, path);
            continue;
        }
        const char *next = git_join(survey->arena, path, name);
        if (is_avoided(survey, start, next))
            break;
        const char *symlink = symlinks < MAX_SYMLINKS ? symlink_at(survey, next) : NULL;
        if (symlink) {
            symlinks++;
            note(survey, finding, next);
            rest = arena_printf(survey->arena, "%s/%s", symlink, rest ? rest : "");
            next = *symlink == '/' ? "/" : path;
        }
        path = next;
    }
    note(survey, finding, path);
    return path;
}

/* Returns NULL if the file is no pointer. */
static const char *follow_pointer(struct survey *survey, const char *directory, const char *name,
                                  const char *prefix)
{
    struct text text = {0};
    read_at(survey, git_join(survey->arena, directory, name), &text);
    const char *value = git_pointer_value(&text, prefix);
    const char *path = value ? follow(survey, directory, value, (struct finding){0}) : NULL;
    text_free(&text);
    return path;
}

const char *survey_follow(struct survey survey, const char *text)
{
    const char *path = follow(&survey, survey.base, text, (struct finding){0});
    bool is_sound = !survey.is_unreadable;
    FOR_EACH (finding, &survey.findings)
        is_sound &= finding->kind != FOUND_ASTRAY;
    ARRAY_FREE(&survey.findings);
    return is_sound ? path : NULL;
}

/* A checkout on the host writes to the work tree, so that must hold nothing that is denied. */
static bool may_be_work_tree(const struct plan *plan, const char *path)
{
    bool is_open = plan_rule(plan, path)->access == ACCESS_WRITABLE;
    FOR_RULES_WITHIN (rule, plan, path)
        is_open &= rule->denial == DENIAL_NESTED || strcmp(path_last_name(rule->path), ".git") == 0;
    return is_open;
}

static void follow_work_tree(struct survey *survey, const char *directory, const char *value)
{
    const char *path = follow(survey, directory, value, (struct finding){0});
    if (!may_be_work_tree(survey->server->plan, path))
        ARRAY_PUSH(&survey->findings, (struct finding){FOUND_ASTRAY, .path = path});
}

bool survey_allows_work_tree(struct server *server, const char *config, const char *value)
{
    struct arena arena = {0};
    const char *directory = git_parent(&arena, config);
    const char *path = survey_follow((struct survey){server, &arena, .base = directory}, value);
    bool is_allowed = path && may_be_work_tree(server->plan, path);
    arena_free(&arena);
    return is_allowed;
}

/* ---- Targets ---- */

struct config_survey {
    struct survey *survey;
    const char *own, *common; /* the git directories */
    const char *main_tree;    /* It is NULL unless the base is a second work tree. */
    int files;
};

static bool is_named_like_hook(const struct dirent *entry)
{
    struct name name;
    fold_name(entry->d_name, strlen(entry->d_name), name.folded);
    return git_is_hook_name(name.folded);
}

/* Adds the targets of the hooks that are symlinks. Returns whether the directory has any hook. */
static bool follow_hooks(struct survey *survey, const char *directory, struct finding target)
{
    string_array names = {0};
    const char *present = path_before(survey->arena, survey->change, directory);
    SCOPED_FD fd = present ? open(present, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (present && (fd < 0 || list_directory(fd, is_named_like_hook, &names, survey->arena) < 0))
        note_failure(survey, present);
    FOR_EACH (name, &names)
        if (symlink_at(survey, git_join(survey->arena, directory, *name)))
            follow(survey, directory, *name, target);
    bool has_any = names.count > 0;
    ARRAY_FREE(&names);
    return has_any;
}

static bool has_huskys_hooks(struct survey *survey, const char *scripts)
{
    const char *own = *scripts == '/' ? scripts : git_join(survey->arena, survey->base, scripts);
    return (survey->change && survey->change->is_huskys) ||
           type_at(survey, git_join(survey->arena, own, HUSKY_HOOKS));
}

static void follow_targets(struct survey *survey, const char *start,
                           const struct git_setting *setting)
{
    git_targets targets = git_targets_of(survey->arena, git_runner_of(setting), setting->value);
    FOR_EACH (target, &targets) {
        const char *text = git_expand_path(survey->arena, target->path);
        struct finding finding = {FOUND_TARGET, .git_name = "hooks", .is_relative = *text != '/'};
        if (target->kind == GIT_TARGET_SCRIPTS &&
            (strcmp(text, start) == 0 || !has_huskys_hooks(survey, text)))
            continue;
        const char *path = follow(survey, start, text, finding);
        if (git_runner_of(setting) == GIT_RUNS_HOOKS)
            follow_hooks(survey, path, finding);
    }
    ARRAY_FREE(&targets);
}

/* A checkout brings the main work tree's symlinks along, so their targets count from the start. */
static void follow_in_work_tree(struct config_survey *reading, const struct git_setting *setting)
{
    struct survey *survey = reading->survey;
    size_t first = survey->findings.count;
    if (reading->main_tree)
        follow_targets(survey, reading->main_tree, setting);
    size_t own = survey->findings.count;
    follow_targets(survey, survey->base, setting);
    for (size_t i = first; reading->main_tree && i < survey->findings.count; i++) {
        struct finding *found = &survey->findings.items[i];
        const char *moved = move_path(survey->arena, found->path, reading->main_tree, survey->base);
        if (i < own && found->is_relative && moved)
            found->path = moved;
        found->original = move_path(survey->arena, found->path, survey->base, reading->main_tree);
    }
}

static bool is_new_repository(struct survey *survey, const char *directory)
{
    const char *present = path_before(survey->arena, survey->change, directory);
    struct repository *repository =
        present ? find_repository(survey->server, AT_FDCWD, present) : NULL;
    return repository && repository->is_new;
}

static void read_config(struct config_survey *reading, const char *directory, const char *name);

/* What the template sets in a new repository, it would set in a clone on the host too. */
static void take_setting(struct config_survey *reading, const char *directory,
                         const struct git_setting *setting)
{
    struct survey *survey = reading->survey;
    if (!(git_runner_of(setting) || (git_is_include(setting) && *setting->value)) ||
        (git_config_has(&template_of(survey->server)->config, setting) &&
         is_new_repository(survey, reading->common)))
        return;
    if (git_is_include(setting))
        read_config(reading, directory, git_expand_path(survey->arena, setting->value));
    else if (!is_exempt_in_git(survey->server->plan,
                               git_join(survey->arena, reading->common, "hooks"), "hooks"))
        follow_in_work_tree(reading, setting);
}

/* A relative include starts in the directory of the including file's name, not of its target. */
static void read_config(struct config_survey *reading, const char *directory, const char *name)
{
    struct survey *survey = reading->survey;
    struct git_config config = {0};
    struct text text = {0};
    if (++reading->files > MAX_CONFIG_FILES)
        return;
    size_t first = survey->findings.count;
    const char *path =
        follow(survey, directory, name,
               (struct finding){FOUND_TARGET, .git_name = "config",
                                .is_relative = path_is_within(directory, survey->base)});
    const char *named = survey->findings.items[first].path;
    bool is_gits_own = git_file_kind(name) == GIT_CONFIG &&
                       (directory == reading->own || directory == reading->common);
    if (is_gits_own && named == path) /* It has a role by its name. */
        survey->findings.count = first;
    const char *slash = strrchr(name, '/');
    const char *start = slash ? arena_copy_part(survey->arena, name, (size_t)(slash - name)) : ".";
    read_at(survey, path, &text);
    (void)git_config_parse(&config, text.bytes, text.length);
    FOR_EACH (setting, &config.settings) {
        struct git_setting moved = *setting;
        if (git_is_include(setting) && !strchr("/~", *setting->value) && slash)
            moved.value = arena_printf(survey->arena, "%s/%s", start, setting->value);
        take_setting(reading, directory, &moved);
    }
    const struct git_setting *work_tree = git_config_find(&config, "core", NULL, "worktree");
    if (is_gits_own && work_tree && work_tree->value && directory == reading->own)
        follow_work_tree(survey, reading->own, work_tree->value);
    git_config_free(&config);
    text_free(&text);
}

/* A new clone's own files are what they would be in a clone on the host. */
static void read_global_config(struct config_survey *reading)
{
    struct survey *survey = reading->survey;
    const struct git_config *config = global_config_of(survey->server);
    if (!config) {
        survey->is_unreadable = true;
        return;
    }
    FOR_EACH (setting, &config->settings)
        if (git_runner_of(setting) && !is_new_repository(survey, reading->common))
            take_setting(reading, reading->own, setting);
}

/* The files there are guarded only if its own .git leads to the same repository. */
static const char *find_main_tree(struct survey *survey, const char *common)
{
    struct survey aside = {survey->server, survey->arena, survey->change, .base = survey->base};
    struct git_config config = {0};
    struct text text = {0};
    read_at(&aside, git_join(survey->arena, common, "config"), &text);
    (void)git_config_parse(&config, text.bytes, text.length);
    const struct git_setting *setting = git_config_find(&config, "core", NULL, "worktree");
    const char *tree = follow(&aside, common, setting && setting->value ? setting->value : "..",
                              (struct finding){0});
    const char *its_own = follow_pointer(&aside, tree, ".git", "gitdir: ");
    bool is_main = strcmp(its_own ? its_own : git_join(survey->arena, tree, ".git"), common) == 0;
    ARRAY_FREE(&aside.findings);
    git_config_free(&config);
    text_free(&text);
    return is_main && strcmp(tree, survey->base) != 0 ? tree : NULL;
}

/* A hook of the user's may run or read any file beside it. Returns the common directory. */
static const char *survey_repository(struct survey *survey, const char *own)
{
    const char *common = follow_pointer(survey, own, "commondir", "");
    struct config_survey reading = {survey, own, .common = common ? common : own};
    if (!path_is_within(reading.common, survey->base))
        reading.main_tree = find_main_tree(survey, reading.common);
    read_global_config(&reading);
    size_t first = survey->findings.count;
    read_config(&reading, reading.common, "config");
    read_config(&reading, own, "config.worktree");
    struct finding target = {FOUND_TARGET, .git_name = "hooks",
                             .is_relative = path_is_within(reading.common, survey->base)};
    const char *hooks = git_join(survey->arena, reading.common, "hooks");
    if (symlink_at(survey, hooks))
        hooks = follow(survey, reading.common, "hooks", target);
    if (follow_hooks(survey, hooks, target) && !is_new_repository(survey, reading.common))
        note(survey, target, hooks);
    for (size_t i = first; i < survey->findings.count; i++)
        survey->findings.items[i].is_own = target.is_relative;
    return common;
}

static void survey_work_tree(struct survey *survey)
{
    const char *own = git_join(survey->arena, survey->base, ".git");
    mode_t type = type_at(survey, own);
    if (type == S_IFLNK)
        own = follow(survey, survey->base, ".git", (struct finding){0});
    else if (type != S_IFDIR)
        own = type == S_IFREG ? follow_pointer(survey, survey->base, ".git", "gitdir: ") : NULL;
    if (!own)
        return;
    if (type != S_IFDIR || type_at(survey, git_join(survey->arena, own, "commondir")))
        note_route(survey, git_join(survey->arena, own, "commondir"));
    survey_repository(survey, own);
}

void survey_run(struct survey *survey, int fd)
{
    const struct change *change = survey->change;
    struct statx status;
    bool is_completed = change && change->completes_layout &&
                        strcmp(git_parent(survey->arena, change->to), survey->base) == 0;
    if (change || examine(fd, ".git", &status) == 0 || errno != ENOENT)
        survey_work_tree(survey);
    survey->is_git_directory = is_completed || strcmp(name_of(survey->base).folded, ".git") == 0 ||
                               (fd >= 0 && has_git_layout(fd, NULL));
    if (survey->is_git_directory)
        survey->common = survey_repository(survey, survey->base);
}
