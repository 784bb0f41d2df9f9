/*
 * The user's own config can send git to files that the command may write: core.hooksPath = .husky,
 * say, or an include. The launch protects those of the work trees that it finds. This covers the
 * others: a repository that lies deeper than the scan, and a new work tree. A .git file is enough
 * to make one, and a relative core.hooksPath then starts there.
 *
 * What the command has changed at such a path is set aside. `git worktree add` checks the hooks out
 * anew, so a copy of the main work tree's protected file stays.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "launcher/git/internal.h"

enum { MAX_SYMLINKS = 8 };

struct target_check {
    struct git_report *report;
    const char *protected_name; /* by which `unprotect` exempts it */
    int main_tree;              /* -1 unless the report's directory is a second work tree */
    bool is_new;  /* Old files may have been moved here, so their age proves nothing. */
    int symlinks; /* followed so far */
};

static void check_path(struct target_check target, const char *path);

static bool has_changed(const struct target_check *target, const struct stat *status)
{
    return target->is_new || git_changed_since(target->report->audit->start, status);
}

/* Opens the parent of a path. Returns the entry's canonical path, or NULL. */
static const char *locate(struct arena *arena, int directory, const char *path,
                          struct git_entry *entry)
{
    const char *slash = strrchr(path, '/');
    *entry = (struct git_entry){.name = slash ? slash + 1 : path, .path = path};
    entry->parent = git_open_path(
        directory, slash ? arena_copy_part(arena, path, (size_t)(entry->name - path)) : ".");
    if (!git_lstat(entry->parent, entry->name, &entry->status))
        return NULL;
    const char *parent = git_path_of(arena, entry->parent);
    return parent ? git_join(arena, parent, entry->name) : NULL;
}

static bool is_copy_of_protected(const struct target_check *target, const struct git_entry *entry)
{
    struct git_report *report = target->report;
    struct git_hook original = {0}, copy = {0};
    struct git_entry other;
    const char *path = locate(&report->arena, target->main_tree, entry->path, &other);
    bool is_copy =
        path && !rule_writes_to_host(plan_rule(report->audit->plan, path)) &&
        entry->status.st_nlink == 1 && git_read_hook(other.parent, other.name, &original) &&
        git_read_hook(entry->parent, entry->name, &copy) && git_is_same_hook(&original, &copy);
    close_fd(&other.parent);
    text_free(&original.content);
    text_free(&copy.content);
    return is_copy;
}

/* For a file or a symlink that has changed. A path too long to locate is writable if in doubt. */
static bool set_aside_unless_expected(const struct target_check *target, const char *path)
{
    struct git_report *report = target->report;
    const struct plan *plan = report->audit->plan;
    struct git_entry entry;
    const char *canonical = locate(&report->arena, report->fd, path, &entry);
    bool stays = canonical && (!rule_writes_to_host(plan_rule(plan, canonical)) ||
                               path_is_exempt(plan, canonical, target->protected_name) ||
                               is_copy_of_protected(target, &entry));
    if (!stays)
        git_set_aside(report, &entry, NULL);
    close_fd(&entry.parent);
    return !stays;
}

static void follow_symlink(struct target_check target, const char *symlink, const char *rest)
{
    char text[PATH_MAX] = "";
    if (target.symlinks++ == MAX_SYMLINKS ||
        readlinkat(target.report->fd, symlink, text, sizeof text - 1) < 0)
        return;
    const char *slash = strrchr(symlink, '/');
    int length = slash && *text != '/' ? (int)(slash + 1 - symlink) : 0;
    check_path(target,
               arena_printf(&target.report->arena, "%.*s%s%s", length, symlink, text, rest));
}

/* A hook may run or read any file beside it. */
static void check_files_in(struct target_check target, const char *path)
{
    struct git_report *report = target.report;
    string_array names = {0};
    struct stat status;
    int mode;
    int fd = git_open_directory(report->fd, path, &mode);
    if (fd >= 0)
        (void)list_directory(fd, git_may_be_hook, &names, &report->arena);
    FOR_EACH (name, &names) {
        const char *file = arena_printf(&report->arena, "%s/%s", path, *name);
        if (fstatat(fd, *name, &status, 0) == 0 && !S_ISDIR(status.st_mode))
            check_path(target, file);
    }
    git_close_directory(&fd, mode);
    ARRAY_FREE(&names);
}

/* Looks the path up one component at a time, since each may be a symlink of the command's. */
static void check_path(struct target_check target, const char *path)
{
    struct git_report *report = target.report;
    struct stat status = {0};
    for (const char *rest = path; rest[strspn(rest, "/")];) {
        rest += strspn(rest, "/");
        bool leaves_tree = *path == '/' || starts_with(rest, "../");
        rest += strcspn(rest, "/");
        const char *prefix = arena_copy_part(&report->arena, path, (size_t)(rest - path));
        if (!git_lstat(report->fd, prefix, &status))
            return;
        if (S_ISDIR(status.st_mode)) {
            target.is_new = target.main_tree >= 0 && !leaves_tree && has_changed(&target, &status);
            continue;
        }
        bool is_gone = has_changed(&target, &status) && (!*rest || S_ISLNK(status.st_mode)) &&
                       !S_ISSOCK(status.st_mode) && set_aside_unless_expected(&target, prefix);
        if (!is_gone && S_ISLNK(status.st_mode))
            follow_symlink(target, prefix, rest);
        return;
    }
    if (S_ISDIR(status.st_mode))
        check_files_in(target, path);
}

void git_check_target(struct git_report *report, const char *path, const char *protected_name)
{
    check_path((struct target_check){report, protected_name, .main_tree = -1}, path);
}

static void check_targets(struct target_check check, const struct git_setting *setting)
{
    struct arena *arena = &check.report->arena;
    struct stat status;
    git_targets targets = git_targets_of(arena, git_runner_of(setting), setting->value);
    FOR_EACH (target, &targets) {
        const char *path = git_expand_path(arena, target->path);
        bool counts = target->kind == GIT_TARGET_HOOKS;
        if (target->kind == GIT_TARGET_SCRIPTS)
            counts =
                git_lstat(check.report->fd, arena_printf(arena, "%s/" HUSKY_HOOKS, path), &status);
        else if (!counts)
            counts = fstatat(check.report->fd, path, &status, 0) == 0 && S_ISREG(status.st_mode);
        if (counts)
            check_path(check, path);
    }
    ARRAY_FREE(&targets);
}

/* One that the command has written loses these settings instead; see repository.c. */
static void read_users_config(struct git_config *config, const struct git_audit *audit,
                              int directory, const char *name)
{
    struct git_entry entry;
    const char *path = locate(&config->arena, directory, name, &entry);
    if (path && (!git_changed_since(audit->start, &entry.status) ||
                 !rule_writes_to_host(plan_rule(audit->plan, path))))
        git_config_read(config, directory, name, false);
    close_fd(&entry.parent);
}

/* Returns -1 if `directory` is the main work tree itself. */
static int open_main_tree(const struct git_config *config, int common, int directory)
{
    const struct git_setting *setting = git_config_find(config, "core", NULL, "worktree");
    struct stat one, other;
    int fd = git_open_path(common, setting && setting->value ? setting->value : "..");
    if (fstat(fd, &one) == 0 && fstat(directory, &other) == 0 && is_same_file(&one, &other))
        close_fd(&fd);
    return fd;
}

static bool is_protected(struct git_report *report, int git_directory)
{
    struct git_entry entry;
    const char *path = locate(&report->arena, git_directory, "config", &entry);
    close_fd(&entry.parent);
    return path && !rule_writes_to_host(plan_rule(report->audit->plan, path));
}

void git_check_work_tree(const struct git_audit *audit, int directory, const char *path)
{
    struct git_report report = {.audit = audit, .fd = directory, .path = path};
    struct git_config config = {0};
    struct stat dot_git;
    SCOPED_FD own = git_open_git_directory(directory);
    if (own < 0 || !git_lstat(directory, ".git", &dot_git))
        return;
    SCOPED_FD shared = git_follow_pointer(own, "commondir", "", 0);
    int common = shared >= 0 ? shared : own;
    read_users_config(&config, audit, common, "config");
    read_users_config(&config, audit, own, "config.worktree");

    SCOPED_FD main_tree = open_main_tree(&config, common, directory);
    /* A move or a symlink can lead an old .git file anew. The launch has protected the user's. */
    bool is_new = main_tree >= 0 &&
                  (git_changed_since(audit->start, &dot_git) || is_protected(&report, common));
    struct target_check target = {&report, ".git/hooks", main_tree, is_new, 0};
    FOR_EACH (setting, &config.settings)
        check_targets(target, setting);
    git_config_free(&config);
    git_report_finish(&report);
}

/* A parent that is a symlink or cannot be searched may hide anything, so it is set aside whole. */
static void check_unreserved_name(struct git_report *report, const char *path)
{
    const char *parent = arena_copy_part(&report->arena, path, strcspn(path, "/"));
    struct git_entry entry = {.parent = report->fd, .name = parent, .path = parent};
    if (!git_lstat(report->fd, parent, &entry.status))
        return;
    SCOPED_FD directory = -1;
    if (S_ISDIR(entry.status.st_mode) && entry.status.st_mode & S_IXUSR) {
        directory = git_open_path(report->fd, parent);
        entry = (struct git_entry){.parent = directory, .name = path_last_name(path), .path = path};
        /* Another run may have started since the parent was made, and reserved the name. */
        if (!git_lstat(directory, entry.name, &entry.status) || S_ISSOCK(entry.status.st_mode))
            return;
    } else if (!S_ISDIR(entry.status.st_mode) && !S_ISLNK(entry.status.st_mode)) {
        return;
    }
    git_set_aside(report, &entry, NULL);
}

/* Each name is TOP/PARENT/NAME. The top is pinned, so its path still leads to it. */
void git_check_unreserved_names(const struct git_audit *audit)
{
    FOR_EACH (name, &audit->plan->unreserved_names) {
        struct git_report report = {.audit = audit, .tool = "a coding agent"};
        char *top = arena_copy_part(&report.arena, *name, path_parent_length(*name));
        struct stat parent;
        if (git_lstat(AT_FDCWD, top, &parent) || errno != ENOENT) {
            top[path_parent_length(top)] = '\0';
            int mode;
            report.path = top;
            report.fd = git_open_directory(AT_FDCWD, top, &mode);
            if (report.fd < 0)
                git_notice(audit, "cannot check %.1024s: %s", *name, strerror(errno));
            else
                check_unreserved_name(&report, *name + strlen(top) + (top[1] != '\0'));
            git_close_directory(&report.fd, mode);
        }
        git_report_finish(&report);
    }
}
