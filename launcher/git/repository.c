/*
 * Makes one git directory as harmless as a fresh clone. Git takes any directory with a HEAD and
 * either a commondir or objects and refs for one, whatever its name. The walk comes to them all, so
 * no .git file or symlink has to be followed.
 *
 * A file is the user's own if its ctime is older than the run, since writing or renaming it would
 * have changed that. But a command could leave a config in one run and build a git directory around
 * it in the next. So an old file is trusted only where an earlier run would have checked it: two of
 * git's usual entries, the markers, are enough to have a directory checked, and two old ones prove
 * that it was. Likewise, a directory with git's sample hooks is checked wherever it is.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "launcher/git/internal.h"
#include "netbridge/netbridge.h"

#define SAMPLE_HOOK "pre-applypatch.sample"

enum marker { HEAD, OBJECTS, REFS, COMMONDIR, DESCRIPTION, INFO, BRANCHES, MARKER_COUNT };

/* Any two that count include HEAD or a directory, which the walk relies on. */
static const struct {
    const char *name;
    mode_t type; /* It counts only if it has this type. */
} markers[MARKER_COUNT] = {
    [HEAD] = {"HEAD", S_IFREG},
    [OBJECTS] = {"objects", S_IFDIR},
    [REFS] = {"refs", S_IFDIR},
    [COMMONDIR] = {"commondir", 0},
    [DESCRIPTION] = {"description", S_IFREG},
    [INFO] = {"info", S_IFDIR},
    [BRANCHES] = {"branches", S_IFDIR},
};

struct audited_repository {
    struct git_report report;
    bool is_git_directory, was_git_directory; /* now, and for certain before the run */
    bool was_checked;                         /* by any earlier run that could write to it */
    bool was_guarded; /* The broker has judged its config, but for the local remotes. */
    bool has_template;
    struct git_template template;
};

/* Case is ignored, since some file systems ignore it. The walk calls this for every name. */
bool git_is_marker_name(const char *name)
{
    int first = name[0] | 0x20;
    for (size_t i = 0; i < MARKER_COUNT; i++)
        if (first == (markers[i].name[0] | 0x20) && strcasecmp(name, markers[i].name) == 0)
            return true;
    return first == 'p' && strcasecmp(name, SAMPLE_HOOK) == 0;
}

static bool has_changed(const struct audited_repository *repository, const struct stat *status)
{
    return git_changed_since(repository->report.audit->start, status);
}

static bool is_users(const struct audited_repository *repository, const struct git_entry *entry)
{
    return repository->was_checked && !has_changed(repository, &entry->status);
}

static const struct git_template *template_of(struct audited_repository *repository)
{
    if (!repository->has_template)
        git_template_read(&repository->template, repository->report.audit->start);
    repository->has_template = true;
    return &repository->template;
}

/* It may also be a copy of one, which cp(1) has made along with its repository. */
static bool is_placeholder(const struct git_entry *entry)
{
    char text[PATH_MAX];
    if (!S_ISLNK(entry->status.st_mode))
        return S_ISSOCK(entry->status.st_mode);
    return git_read_symlink(entry->parent, entry->name, text) && strcmp(text, ABSENT_TARGET) == 0;
}

/*
 * Returns false if the entry is absent, a placeholder, read-only for the command, or exempt. A path
 * that starts with "./" is a hook in a directory that is not yet part of a git directory.
 */
static bool find_entry(struct git_report *report, int parent, const char *path,
                       struct git_entry *entry)
{
    const struct plan *plan = report->audit->plan;
    const char *slash = strrchr(path, '/');
    *entry = (struct git_entry){.parent = parent, .name = slash ? slash + 1 : path, .path = path};
    if (!git_lstat(parent, entry->name, &entry->status) || is_placeholder(entry))
        return false;
    bool is_loose_hook = starts_with(path, "./");
    const char *whole = git_join(&report->arena, report->path, is_loose_hook ? entry->name : path);
    const char *name = arena_printf(&report->arena, ".git/%s", is_loose_hook ? "hooks" : path);
    /* No rule's path is longer, and plan_rule takes a search for each component. */
    const char *start =
        arena_copy_part(&report->arena, whole, strnlen(whole, 2 * (size_t)PATH_MAX));
    return rule_writes_to_host(plan_rule(plan, start)) && !path_is_exempt(plan, whole, name);
}

static void list_names(struct git_report *report, int directory,
                       bool (*is_wanted)(const struct dirent *), string_array *names)
{
    if (lseek(directory, 0, SEEK_SET) < 0 ||
        list_directory(directory, is_wanted, names, &report->arena) < 0)
        git_notice(report->audit, "cannot list the files in %.1024s: %s", report->path,
                   strerror(errno));
}

/* ---- config and commondir ---- */

/*
 * A checkout writes wherever core.worktree leads. A symlink or a rename can change that place while
 * the config stays as it is, so even a trusted one must not have come to lead out of the trees.
 */
static bool is_own_work_tree(struct git_report *report, const char *value, bool is_trusted)
{
    const struct plan *plan = report->audit->plan;
    struct stat one, other;
    if (is_trusted && *value == '/' && !rule_writes_to_host(plan_rule(plan, value)))
        return true;
    SCOPED_FD work_tree = git_open_path(report->fd, value);
    if (work_tree < 0)
        return is_trusted || (errno == ENOENT && *value != '/');
    SCOPED_FD its_directory = git_open_git_directory(work_tree);
    if (fstat(its_directory, &one) == 0 && fstat(report->fd, &other) == 0 &&
        is_same_file(&one, &other))
        return true;
    const char *path = git_path_of(&report->arena, work_tree);
    return path && rule_writes_to_host(plan_rule(plan, path)) &&
           (is_trusted || !plan_first_rule_within(plan, path));
}

static bool may_stay(struct audited_repository *repository, const struct git_change *change,
                     const struct git_setting *setting, bool is_trusted)
{
    static const struct git_setting work_tree = {.section = "core", .key = "worktree"};
    if (!is_trusted && git_leads_to_hidden(&repository->report, change->after, setting, false) &&
        !git_is_users_remote(repository->report.audit, setting))
        return false;
    if (repository->was_guarded)
        return true;
    if (git_is_same_name(setting, &work_tree) && setting->value)
        return is_own_work_tree(&repository->report, setting->value, is_trusted);
    return is_trusted || ((git_setting_is_harmless(setting) ||
                           git_config_has(&template_of(repository)->config, setting)) &&
                          !git_fetches_unasked(change, setting));
}

static bool is_host_allowed(void *context, const char *host, unsigned port)
{
    const struct git_report *report = context;
    return netbridge_allows_host(report->audit->plan->network, host, (uint16_t)port);
}

/* All else stays byte for byte, up to the last setting that git could read. */
static void remove_settings(struct audited_repository *repository, const struct git_entry *entry,
                            const struct text *text, const struct git_config *config,
                            bool is_trusted)
{
    struct git_report *report = &repository->report;
    struct text kept = {0}, name = {0};
    struct git_change change = {.after = config,
                                .is_work_trees = strcasecmp(entry->name, "config") != 0,
                                .is_host_allowed = is_host_allowed,
                                .context = report};
    size_t from = 0, end = 0;
    FOR_EACH (setting, &config->settings) {
        end = setting->end;
        if (may_stay(repository, &change, setting, is_trusted))
            continue;
        git_add_setting_name(&name, setting);
        git_report_add(report, name.bytes);
        text_free(&name);
        text_add_bytes(&kept, text->bytes + from, setting->start - from);
        from = setting->end;
    }
    bool is_malformed = config->malformed_line && !is_trusted && !repository->was_guarded;
    if (is_malformed)
        git_report_add(report, arena_printf(&report->arena, "%s from its malformed line %zu on",
                                            entry->name, config->malformed_line));
    /* If COMMIT_EDITMSG is the same file, the user's next commit copies MERGE_MSG into it. */
    bool is_shared = entry->status.st_nlink > 1 && !is_trusted && repository->is_git_directory;
    if (is_shared)
        git_report_add(report, arena_printf(&report->arena, "the hard link %s", entry->name));
    text_add_bytes(&kept, text->bytes + from, (is_malformed ? end : text->length) - from);
    if (from > 0 || is_malformed || is_shared)
        git_set_aside(report, entry, &kept);
    text_free(&kept);
}

static void check_includes(struct git_report *report, const char *name)
{
    struct git_config config = {0};
    git_config_read(&config, report->fd, name, false);
    FOR_EACH (setting, &config.settings)
        if (git_is_include(setting))
            git_check_target(report, setting->value, ".git/config");
    git_config_free(&config);
}

static void check_config(struct audited_repository *repository, const struct git_entry *entry)
{
    struct git_config config = {0};
    struct text text = {0};
    if (git_read(entry->parent, entry->name, O_NOFOLLOW, &text) == 0) {
        git_config_parse(&config, text.bytes, text.length);
        /* Other programs have files named "config" too. */
        bool is_gits = strcmp(entry->name, "config") != 0 ||
                       git_config_find(&config, "core", NULL, "repositoryformatversion");
        bool is_trusted = is_users(repository, entry) && (repository->was_git_directory || is_gits);
        bool is_checked = repository->is_git_directory || (is_gits && !is_trusted);
        if (is_checked && !is_trusted && config.settings.count > GIT_MAX_SETTINGS)
            git_set_aside(&repository->report, entry, NULL);
        else if (is_checked)
            remove_settings(repository, entry, &text, &config, is_trusted);
        if (repository->is_git_directory && is_trusted)
            check_includes(&repository->report, entry->name);
    } else if (!is_users(repository, entry)) {
        git_set_aside(&repository->report, entry, NULL);
    } else if (repository->is_git_directory) {
        git_check_target(&repository->report, entry->path, ".git/config");
    }
    git_config_free(&config);
    text_free(&text);
}

/* Git takes the config and hooks from where it leads. With a HEAD, that is checked in its turn. */
static void check_commondir(struct audited_repository *repository, const struct git_entry *entry)
{
    struct stat status;
    SCOPED_FD common = git_follow_pointer(entry->parent, entry->name, "", O_NOFOLLOW);
    if (common < 0 && errno == ENOENT && !has_changed(repository, &entry->status))
        return;
    if (common >= 0 && git_lstat(common, "HEAD", &status))
        return;
    if (git_lstat(entry->parent, entry->name, &status)) /* Another run's placeholder may be gone. */
        git_set_aside(&repository->report, entry, NULL);
}

/* ---- Subdirectories ---- */

static bool is_expected_hook(struct audited_repository *repository, const struct git_entry *entry,
                             const char *path)
{
    struct git_hook hook = {.path = path};
    bool is_expected = entry->status.st_nlink == 1 &&
                       git_read_hook(entry->parent, entry->name, &hook) &&
                       git_hook_is_expected(template_of(repository), &hook);
    text_free(&hook.content);
    return is_expected;
}

static void check_hook(struct audited_repository *repository, const struct git_entry *hook,
                       bool is_trusted)
{
    struct git_report *report = &repository->report;
    mode_t mode = hook->status.st_mode;
    bool could_run = git_is_hook_name(hook->name) && !S_ISDIR(mode) && (mode & 0111);
    /* In a real git directory, a hook from the template may run or read any file beside it. */
    if (!could_run && !repository->is_git_directory)
        return;
    if (is_trusted && !has_changed(repository, &hook->status)) {
        if (S_ISLNK(mode) && repository->is_git_directory)
            git_check_target(report, hook->path, ".git/hooks");
    } else if (!is_expected_hook(repository, hook,
                                 arena_printf(&report->arena, "hooks/%s", hook->name))) {
        git_set_aside(report, hook, NULL);
    }
}

static void check_sequencer_file(struct git_report *report, const struct git_entry *entry,
                                 enum git_file_kind kind)
{
    struct text text = {0}, kept = {0};
    bool is_read = git_read(entry->parent, entry->name, O_NOFOLLOW, &text) == 0;
    bool is_harmless = is_read && git_filter_sequencer_file(kind, &text, &kept);
    is_harmless &= entry->status.st_nlink == 1; /* A later run could write to its other name. */
    bool is_filtered = is_read && kind == GIT_TODO;
    if (!is_harmless && is_filtered)
        git_report_add(report, arena_printf(&report->arena, "the exec lines of %s", entry->path));
    if (!is_harmless)
        git_set_aside(report, entry, is_filtered ? &kept : NULL);
    text_free(&text);
    text_free(&kept);
}

/* The files are looked up by name, so the file system decides which spellings count. */
static void check_sequencer(struct audited_repository *repository, int fd, const char *path,
                            bool is_trusted)
{
    struct git_entry entry;
    for (const struct git_file *file = git_files; file->path; file++)
        if (file->kind != GIT_SEQUENCER_DIRECTORY && path_is_within(file->path, path) &&
            find_entry(&repository->report, fd, file->path, &entry) &&
            (!is_trusted || has_changed(repository, &entry.status)))
            check_sequencer_file(&repository->report, &entry, file->kind);
}

/* For a directory of hooks or of remotes. */
static void check_each_file(struct audited_repository *repository, int fd, const char *path,
                            enum git_file_kind kind, bool is_trusted)
{
    struct git_report *report = &repository->report;
    string_array names = {0};
    struct git_entry entry;
    if (kind == GIT_HOOKS_DIRECTORY && git_lstat(fd, SAMPLE_HOOK, &entry.status))
        is_trusted |= !has_changed(repository, &entry.status);
    list_names(report, fd, git_may_be_hook, &names);
    FOR_EACH (name, &names) {
        if (!find_entry(report, fd, arena_printf(&report->arena, "%s/%s", path, *name), &entry))
            continue;
        if (kind == GIT_HOOKS_DIRECTORY)
            check_hook(repository, &entry, is_trusted);
        else if (!S_ISDIR(entry.status.st_mode) &&
                 (!is_trusted || has_changed(repository, &entry.status)))
            git_set_aside(report, &entry, NULL);
    }
    ARRAY_FREE(&names);
}

static void check_subdirectory(struct audited_repository *repository, const struct git_entry *entry,
                               enum git_file_kind kind)
{
    bool is_trusted = is_users(repository, entry);
    int mode;
    int fd = git_open_directory(entry->parent, entry->name, &mode);
    if (fd >= 0 && kind == GIT_SEQUENCER_DIRECTORY)
        check_sequencer(repository, fd, entry->path, is_trusted);
    else if (fd >= 0)
        check_each_file(repository, fd, entry->path, kind, is_trusted);
    else if (!is_trusted && !is_expected_hook(repository, entry, entry->path))
        git_set_aside(&repository->report, entry, NULL);
    else if (is_trusted && kind == GIT_HOOKS_DIRECTORY && repository->is_git_directory)
        git_check_target(&repository->report, entry->path, ".git/hooks");
    git_close_directory(&fd, mode);
}

/* ---- Indexes ---- */

/*
 * Git takes the format from the common directory's config itself, and from no include. A symlink on
 * the way there could give way to a SHA-1 repository, and the broker would not notice.
 */
static bool is_harmless_index(int directory, const struct text *index)
{
    struct git_config config = {0};
    struct text pointer = {0}, text = {0};
    const char *path =
        git_read(directory, "commondir", 0, &pointer) == 0 ? git_pointer_value(&pointer, "") : NULL;
    SCOPED_FD common = git_open_path(directory, path ? path : ".");
    SCOPED_FD direct =
        open_resolved(directory, path ? path : ".", O_PATH | O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS);
    if (git_read(common, "config", 0, &text) == 0)
        git_config_parse(&config, text.bytes, text.length);
    bool is_harmless =
        git_index_is_harmless(index->bytes, index->length, git_id_size(&config)) &&
        (direct >= 0 || git_index_is_harmless(index->bytes, index->length, GIT_SHA1_SIZE));
    git_config_free(&config);
    text_free(&pointer);
    text_free(&text);
    return is_harmless;
}

static void check_index(struct git_report *report, const struct git_entry *entry)
{
    struct text text = {0};
    SCOPED_FD file = git_open_file(entry->parent, entry->name, O_NOFOLLOW);
    bool is_read = file >= 0 && read_all(file, &text, GIT_MAX_INDEX) == 0;
    if (is_read ? !is_harmless_index(entry->parent, &text) : errno != ENOENT) {
        git_report_add(report, "a forged or damaged index, which git reset makes anew");
        git_set_aside(report, entry, NULL);
    } else if (is_read && entry->status.st_nlink > 1) { /* A later run could use its other name. */
        git_report_add(report, arena_printf(&report->arena, "the hard link %s", entry->name));
        git_set_aside(report, entry, &text);
    }
    text_free(&text);
}

static bool may_be_shared_index(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return (git_is_index_name(name) || !is_ascii(name)) && strchr(name, '.') &&
           !strstr(name, ASIDE);
}

/*
 * With another size of id, git would find other paths in an old index. A move can lead a commondir
 * to another config and leave no trace, unless the launch has protected it.
 */
static bool may_have_new_format(struct audited_repository *repository)
{
    struct git_report *report = &repository->report;
    struct git_entry entry;
    struct stat status;
    if (find_entry(report, report->fd, "commondir", &entry))
        return true;
    if (!git_lstat(report->fd, "config", &status))
        return repository->is_git_directory && !git_lstat(report->fd, "commondir", &status);
    return find_entry(report, report->fd, "config", &entry) && !is_users(repository, &entry);
}

/* The files are looked up by git's names, so the file system decides which spellings count. */
static void check_indexes(struct audited_repository *repository)
{
    struct git_report *report = &repository->report;
    string_array names = {0};
    struct git_entry entry;
    list_names(report, report->fd, may_be_shared_index, &names);
    FOR_EACH (name, &names)
        *name = arena_printf(&report->arena, "sharedindex%s", strchr(*name, '.'));
    ARRAY_PUSH(&names, "index");
    FOR_EACH (name, &names)
        if (find_entry(report, report->fd, *name, &entry) && S_ISREG(entry.status.st_mode) &&
            (!is_users(repository, &entry) || may_have_new_format(repository)))
            check_index(report, &entry);
    ARRAY_FREE(&names);
}

/* ---- Symlinks ---- */

/* At the top, HEAD may be a symlink, and the names in git_files have had their own check. */
static void check_symlinks(struct audited_repository *repository, bool is_top)
{
    struct git_report *report = &repository->report;
    string_array names = {0};
    struct git_entry entry;
    list_names(report, report->fd, git_may_be_symlink, &names);
    FOR_EACH (name, &names) {
        if (is_top && (strcmp(*name, "HEAD") == 0 || git_file_kind(*name) != GIT_OTHER))
            continue;
        /* No name that git writes to ends in "~"; see git-check-ref-format(1). */
        if ((*name)[strlen(*name) - 1] == '~' && !git_is_worktrees(report->path))
            continue;
        if (find_entry(report, report->fd, *name, &entry) && S_ISLNK(entry.status.st_mode) &&
            !is_users(repository, &entry))
            git_set_aside(report, &entry, NULL);
    }
    ARRAY_FREE(&names);
}

void git_check_symlinks(const struct git_audit *audit, int directory, const char *path, bool is_new)
{
    struct audited_repository repository = {
        .report = {.audit = audit, .fd = directory, .path = path}, .was_checked = !is_new};
    check_symlinks(&repository, false);
    git_report_finish(&repository.report);
}

/* ---- The directory as a whole ---- */

static bool makes_git_directory(const bool has[MARKER_COUNT])
{
    return has[HEAD] && (has[COMMONDIR] || (has[OBJECTS] && has[REFS]));
}

/* Returns whether it is a git directory, or has enough markers to become one. */
static bool classify(struct audited_repository *repository, const struct stat *directory)
{
    bool has[MARKER_COUNT], had[MARKER_COUNT];
    int count = 0, old_count = 0;
    bool is_unchanged = !has_changed(repository, directory);
    for (size_t i = 0; i < MARKER_COUNT; i++) {
        struct stat status;
        has[i] = git_lstat(repository->report.fd, markers[i].name, &status);
        had[i] = has[i] && (is_unchanged || !has_changed(repository, &status));
        bool counts = has[i] && (status.st_mode & S_IFMT) == markers[i].type;
        count += counts;
        old_count += counts && had[i];
    }
    repository->is_git_directory = makes_git_directory(has);
    repository->was_git_directory = makes_git_directory(had);
    repository->was_checked = repository->was_git_directory || old_count >= 2;
    return repository->is_git_directory || count >= 2;
}

static void check_file(struct audited_repository *repository, const struct git_file *file)
{
    struct git_entry entry;
    bool needs_git_directory = file->kind == GIT_COMMONDIR || file->kind == GIT_REMOTES_DIRECTORY;
    if (strchr(file->path, '/') || (needs_git_directory && !repository->is_git_directory) ||
        !find_entry(&repository->report, repository->report.fd, file->path, &entry))
        return;
    if (file->kind == GIT_COMMONDIR)
        check_commondir(repository, &entry);
    else if (file->kind == GIT_CONFIG && !S_ISDIR(entry.status.st_mode))
        check_config(repository, &entry);
    else if (file->kind != GIT_CONFIG && !S_ISREG(entry.status.st_mode))
        check_subdirectory(repository, &entry, file->kind);
}

enum git_directory_state git_check_directory(const struct git_audit *audit, int directory,
                                             const char *path, bool has_symlinks)
{
    struct audited_repository repository = {
        .report = {.audit = audit, .fd = directory, .path = path}};
    enum git_directory_state state = GIT_NO_DIRECTORY;
    struct stat status, sample;
    /* Root has no capability in the sandbox, so it cannot write in another user's directory. */
    if (fstat(directory, &status) < 0 ||
        (status.st_uid != geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH))))
        return state;
    if (classify(&repository, &status)) {
        for (const struct git_file *file = git_files; file->path; file++)
            check_file(&repository, file);
        check_indexes(&repository);
    }
    if (repository.is_git_directory)
        git_check_links(&repository.report);
    if (repository.is_git_directory)
        state = repository.was_checked ? GIT_OLD_DIRECTORY : GIT_NEW_DIRECTORY;
    if (repository.is_git_directory && has_symlinks)
        check_symlinks(&repository, true);
    if (has_changed(&repository, &status) && git_lstat(directory, SAMPLE_HOOK, &sample)) {
        repository.is_git_directory = false;
        check_each_file(&repository, directory, ".", GIT_HOOKS_DIRECTORY, false);
    }
    git_template_free(&repository.template);
    git_report_finish(&repository.report);
    return state;
}

int git_check_written(const struct git_audit *audit, const char *path, bool is_new)
{
    struct audited_repository outer = {.report.audit = audit};
    const char *name = path_last_name(path);
    int mode = -1;
    SCOPED_FD parent = open_parent(path);
    int fd = parent < 0 ? -1 : git_open_directory(parent, name, &mode);
    if (fd < 0)
        return errno == ENOENT ? 0 : -1;
    outer.report.fd = parent;
    outer.report.path = git_parent(&outer.report.arena, path);
    for (const struct git_file *file = git_files; file->path; file++)
        if (file->kind == GIT_SEQUENCER_DIRECTORY &&
            (!is_ascii(name) || strncasecmp(name, file->path, strlen(file->path)) == 0))
            check_sequencer(&outer, fd, file->path, false);
    git_report_finish(&outer.report);

    struct audited_repository own = {.report = {.audit = audit, .fd = fd, .path = path},
                                     .is_git_directory = true,
                                     .was_guarded = true};
    /* It may have replaced a nested repository, for which the Plan still has a protected config. */
    for (const struct git_file *file = git_files; is_new && file->path; file++) {
        struct git_entry entry = {fd, file->path, .path = file->path};
        if (file->kind == GIT_CONFIG && !path_is_exempt(audit->plan, path, ".git/config") &&
            git_lstat(fd, entry.name, &entry.status) && S_ISREG(entry.status.st_mode))
            check_config(&own, &entry);
    }
    check_indexes(&own);
    git_check_links(&own.report);
    git_report_finish(&own.report);
    git_close_directory(&fd, mode);
    return 0;
}
