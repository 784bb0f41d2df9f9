/*
 * When a checkout cannot replace a protected file, git warns and moves the index on all the same.
 * The file then looks like an edit of the user's, and `git commit -a` would undo the other branch's
 * change. This finds such files, by comparing the index before and after the run. Git replaces its
 * index with rename(2), so a descriptor that was opened at launch still reads the old one.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "launcher/git/internal.h"
#include "launcher/placeholder.h"

enum { MAX_WORDS = 1000 };

static const char reflog[] = "logs/HEAD";

struct comparison {
    const struct git_audit *audit;
    const struct git_work_tree *work_tree;
    string_array protected_paths; /* from the top of the work tree */
    struct git_index before, after;
    bool has_moved;
    string_array outdated, surplus;
    struct arena arena;
};

static void open_index(struct git_audit *audit, const char *path)
{
    struct stat log;
    FOR_EACH (known, &audit->work_trees)
        if (strcmp(known->path, path) == 0)
            return;
    SCOPED_FD top = git_open_path(AT_FDCWD, path);
    SCOPED_FD directory = git_open_git_directory(top);
    int index = git_open_file(directory, "index", O_NOFOLLOW);
    if (index < 0)
        return;
    off_t log_size = fstatat(directory, reflog, &log, 0) == 0 ? log.st_size : -1;
    ARRAY_PUSH(&audit->work_trees,
               (struct git_work_tree){path, take_fd(&directory), index, log_size});
}

/* The .git of each repository that the launch has found is pinned or protected. */
void git_open_indexes(struct git_audit *audit)
{
    FOR_EACH (tree, &audit->trees)
        open_index(audit, tree->path);
    FOR_EACH (path, &audit->plan->pinned_paths)
        if (strcmp(path_last_name(*path), ".git") == 0)
            open_index(audit, arena_copy_part(&audit->arena, *path, path_parent_length(*path)));
}

static const char *whole_path(struct comparison *comparison, const char *path)
{
    return arena_printf(&comparison->arena, "%s/%s", comparison->work_tree->path, path);
}

static void find_protected_paths(struct comparison *comparison)
{
    const char *top = comparison->work_tree->path;
    size_t length = strlen(top);
    FOR_EACH (rule, &comparison->audit->plan->rules)
        if (rule->access != ACCESS_WRITABLE && path_is_within(rule->path, top) &&
            rule->path[length] == '/')
            ARRAY_PUSH(&comparison->protected_paths, rule->path + length + 1);
}

/* The path goes into a command for the user, so it must not lead out of the work tree. */
static bool is_protected(const void *context, const char *path)
{
    const struct comparison *comparison = context;
    FOR_EACH (each, &comparison->protected_paths)
        if (**each == *path && path_is_within(path, *each))
            return !strstr(path, "/../") && !path_is_within(path, ".git");
    return false;
}

/* Each line is "OLD NEW WHO WHEN<tab>ACTION". A commit moves HEAD but checks nothing out. */
static bool has_checked_out(const struct git_work_tree *work_tree)
{
    struct text log = {0};
    bool has_moved = false;
    SCOPED_FD file = git_open_file(work_tree->directory, reflog, O_NOFOLLOW);
    if (file < 0 || lseek(file, work_tree->log_size < 0 ? 0 : work_tree->log_size, SEEK_SET) < 0)
        return true; /* Without a reflog, it may have. */
    (void)read_all(file, &log, GIT_MAX_TEXT);
    for (char *rest = log.bytes, *line; (line = strsep(&rest, "\n"));) {
        size_t length = strcspn(line, " ");
        if (line[length] && strncmp(line, line + length + 1, length) != 0)
            has_moved |= !strstr(line, "\tcommit");
    }
    text_free(&log);
    return has_moved;
}

static int compare_entry(const void *path, const void *entry)
{
    return strcmp(path, ((const struct git_index_entry *)entry)->path);
}

static const struct git_index_entry *find(const struct git_index *index, const char *path)
{
    if (!index->entries.count)
        return NULL;
    return bsearch(path, index->entries.items, index->entries.count, sizeof *index->entries.items,
                   compare_entry);
}

/* Whether the file is still what the old index had, or still absent, and not what the new has. */
static bool is_left_behind(struct comparison *comparison, const struct git_index_entry *before,
                           const struct git_index_entry *after)
{
    const struct git_index_entry *entry = after ? after : before;
    const char *path = whole_path(comparison, entry->path);
    struct stat file;
    if (!entry->is_checked_out || !(S_ISREG(entry->mode) || S_ISLNK(entry->mode)))
        return false;
    if (lstat(path, &file) < 0 || placeholder_of(AT_FDCWD, path, &file) != PLACEHOLDER_NONE)
        return !before;
    if (!before || git_changed_since(comparison->audit->start, &file))
        return false;
    /* Git records a size of 0 for a file that was written in the same instant as the index. */
    if (before->size != 0 && before->size != (uint32_t)file.st_size)
        return false;
    return !after || after->mtime != (uint32_t)file.st_mtime; /* Else it was staged. */
}

static void compare(struct comparison *comparison)
{
    /* Otherwise the index may merely have dropped a change that the user had staged. */
    if (!comparison->has_moved && !comparison->before.matches_a_tree)
        return;
    FOR_EACH (after, &comparison->after.entries) {
        const struct git_index_entry *before = find(&comparison->before, after->path);
        bool is_same = before && before->mode == after->mode &&
                       memcmp(before->id, after->id, comparison->after.id_size) == 0;
        if (!is_same && is_left_behind(comparison, before, after))
            ARRAY_PUSH(&comparison->outdated, after->path);
    }
    FOR_EACH (before, &comparison->before.entries)
        if (comparison->has_moved && !find(&comparison->after, before->path) &&
            is_left_behind(comparison, before, NULL))
            ARRAY_PUSH(&comparison->surplus, before->path);
}

static void report(const struct comparison *comparison, const string_array *paths,
                   const char *state, const char *subcommand)
{
    for (size_t i = 0; i < paths->count;) {
        struct text command = {0};
        text_add(&command, "git -C ");
        git_add_word(&command, comparison->work_tree->path);
        text_printf(&command, " --literal-pathspecs %s --", subcommand);
        do {
            text_add(&command, " ");
            git_add_word(&command, paths->items[i++]);
        } while (i < paths->count && command.length < MAX_WORDS);
        /* A command that is cut short could name a whole directory. */
        bool fits = command.length < sizeof(struct error) - 200;
        git_notice(comparison->audit,
                   "git's index has moved on, but %s (see git diff); to catch up: %s", state,
                   fits ? command.bytes : "see git status");
        text_free(&command);
    }
}

static bool read_index(struct comparison *comparison, int fd, struct text *bytes,
                       struct git_index *index)
{
    return read_all(fd, bytes, GIT_MAX_INDEX) == 0 &&
           git_index_parse(index, bytes->bytes, bytes->length, is_protected, comparison);
}

void git_report_stale_files(const struct git_audit *audit, const struct git_work_tree *work_tree)
{
    struct comparison comparison = {.audit = audit, .work_tree = work_tree};
    struct text old_bytes = {0}, new_bytes = {0};
    struct stat status;
    if (fstatat(work_tree->directory, "index", &status, 0) < 0 ||
        !git_changed_since(audit->start, &status))
        return;
    find_protected_paths(&comparison);
    SCOPED_FD index = git_open_file(work_tree->directory, "index", O_NOFOLLOW);
    if (read_index(&comparison, work_tree->index, &old_bytes, &comparison.before) &&
        read_index(&comparison, index, &new_bytes, &comparison.after) &&
        comparison.before.id_size == comparison.after.id_size) {
        comparison.has_moved = has_checked_out(work_tree);
        compare(&comparison);
    }
    report(&comparison, &comparison.outdated, "protected files could not follow", "restore");
    report(&comparison, &comparison.surplus, "protected files could not be removed", "clean -fx");
    git_index_free(&comparison.before);
    git_index_free(&comparison.after);
    text_free(&old_bytes);
    text_free(&new_bytes);
    ARRAY_FREE(&comparison.protected_paths);
    ARRAY_FREE(&comparison.outdated);
    ARRAY_FREE(&comparison.surplus);
    arena_free(&comparison.arena);
}
