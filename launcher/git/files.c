/*
 * Reads files and sets them aside. This runs on the host with the user's rights, on files that the
 * command may have made to mislead it. So it opens no FIFO or device, writes to no file that
 * exists, and keeps file names from driving the terminal or the shell.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

#include "launcher/git/internal.h"

/* These keep a notice within the size of a struct error's text. */
enum { MAX_SUBJECTS = 400, MAX_COMMAND = 900, MAX_SHOWN_PATH = 500 };

/*
 * Unlike the mtime, the ctime cannot be set. But FAT and sshfs have none, and report the mtime in
 * its place, in steps of 10 ms or more. There any file may have changed. Some others round the
 * ctime down, by up to 2 s.
 */
bool git_changed_since(struct timespec start, const struct stat *status)
{
    struct timespec changed = status->st_ctim;
    if (changed.tv_nsec % 10000000 == 0 && changed.tv_nsec == status->st_mtim.tv_nsec &&
        changed.tv_sec == status->st_mtim.tv_sec)
        return true;
    if (changed.tv_nsec == 0)
        return changed.tv_sec + 2 > start.tv_sec;
    if (changed.tv_sec != start.tv_sec)
        return changed.tv_sec > start.tv_sec;
    return changed.tv_nsec >= start.tv_nsec;
}

/* ---- Reading ---- */

const char *git_join(struct arena *arena, const char *directory, const char *name)
{
    return arena_printf(arena, "%s/%s", directory[1] ? directory : "", name);
}

const char *git_parent(struct arena *arena, const char *path)
{
    return arena_copy_part(arena, path, path_parent_length(path));
}

bool git_may_be_symlink(const struct dirent *entry)
{
    return entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN;
}

const char *git_path_of(struct arena *arena, int directory)
{
    char path[PATH_MAX];
    ssize_t length = readlink(fd_path(directory).text, path, sizeof path);
    return length > 0 && *path == '/' ? arena_copy_part(arena, path, (size_t)length) : NULL;
}

bool git_lstat(int directory, const char *path, struct stat *status)
{
    return fstatat(directory, path, status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0;
}

/* The type is checked first, since merely opening a device can have an effect. */
int git_open_file(int directory, const char *path, int flags)
{
    struct stat status;
    if (fstatat(directory, path, &status, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) < 0)
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = EINVAL;
        return -1;
    }
    return openat(directory, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
}

int git_read(int directory, const char *path, int flags, struct text *text)
{
    text_add(text, "");
    SCOPED_FD file = git_open_file(directory, path, flags);
    return file < 0 ? -1 : read_all(file, text, GIT_MAX_TEXT);
}

/* A path through /proc/self/cwd would lead git elsewhere than it leads nsbox. */
int git_open_path(int directory, const char *path)
{
    return open_resolved(directory, path, O_PATH | O_DIRECTORY | O_CLOEXEC, 0,
                         RESOLVE_NO_MAGICLINKS);
}

const char *git_read_symlink(int directory, const char *name, char text[PATH_MAX])
{
    ssize_t length = readlinkat(directory, name, text, PATH_MAX - 1);
    if (length < 0)
        return NULL;
    text[length] = '\0';
    return text;
}

const char *git_pointer_value(struct text *text, const char *prefix)
{
    size_t end = text->length;
    while (end > 0 && (text->bytes[end - 1] == '\n' || text->bytes[end - 1] == '\r'))
        end--;
    text_cut(text, end);
    errno = EINVAL;
    return end && starts_with(text->bytes, prefix) ? text->bytes + strlen(prefix) : NULL;
}

int git_follow_pointer(int directory, const char *name, const char *prefix, int flags)
{
    struct text text = {0};
    const char *path =
        git_read(directory, name, flags, &text) == 0 ? git_pointer_value(&text, prefix) : NULL;
    int target = path ? git_open_path(directory, path) : -1;
    text_free(&text);
    return target;
}

int git_open_git_directory(int work_tree)
{
    int directory = git_open_path(work_tree, ".git");
    return directory >= 0 ? directory : git_follow_pointer(work_tree, ".git", "gitdir: ", 0);
}

/* With an empty name, `parent` is the directory itself. chmod goes by descriptor, not by name. */
int git_open_directory(int parent, const char *name, int *mode)
{
    const mode_t needed = S_IRUSR | S_IXUSR;
    const int flags = O_DIRECTORY | O_CLOEXEC;
    struct stat status;
    *mode = -1;
    SCOPED_FD handle = *name ? openat(parent, name, O_PATH | O_NOFOLLOW | flags)
                             : fcntl(parent, F_DUPFD_CLOEXEC, 0);
    if (handle < 0)
        return -1;
    int fd = openat(handle, ".", O_RDONLY | flags);
    if (fd >= 0 || errno != EACCES || fstat(handle, &status) < 0)
        return fd;
    if (chmod(fd_path(handle).text, (status.st_mode & 07777) | needed) < 0)
        return -1;
    fd = openat(handle, ".", O_RDONLY | flags);
    if (fd < 0)
        (void)chmod(fd_path(handle).text, status.st_mode & 07777);
    else
        *mode = (int)(status.st_mode & 07777);
    return fd;
}

void git_close_directory(int *fd, int mode)
{
    if (*fd >= 0 && mode >= 0)
        (void)fchmod(*fd, (mode_t)mode);
    close_fd(fd);
}

/* ---- Notices ---- */

/* Each notice is one write that ends in a NUL, so those of several processes do not mix. */
void git_notice(const struct git_audit *audit, const char *format, ...)
{
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        (void)write_all(audit->notices, line.text, strlen(line.text) + 1);
}

void git_add_word(struct text *command, const char *word)
{
    struct text shown = {0};
    text_add_escaped(&shown, word, "");
    if (*word && !word[strspn(word, ALPHANUMERIC "/._-")]) {
        text_add(command, word);
    } else if (shown.length != strlen(word)) { /* The shell must undo the terminal's escapes. */
        text_add(command, "$'");
        text_add_escaped(command, word, "'\\");
        text_add(command, "'");
    } else {
        text_add(command, "'");
        for (; *word; word++)
            if (*word == '\'' || *word == '\\') /* fish reads a backslash within quotes too */
                text_printf(command, "'\\%c'", *word);
            else
                text_add_bytes(command, word, 1);
        text_add(command, "'");
    }
    text_free(&shown);
}

/* ---- Setting aside ---- */

bool git_is_worktrees(const char *path)
{
    return strcasecmp(path_last_name(path), "worktrees") == 0;
}

void git_report_add(struct git_report *report, const char *subject)
{
    struct text *subjects = &report->subjects;
    if (subjects->length > MAX_SUBJECTS)
        return;
    text_printf(subjects, "%s%.100s", subjects->length ? ", " : "", subject);
    if (subjects->length > MAX_SUBJECTS)
        text_add(subjects, " and any more");
}

/*
 * The command may have taken the plain name, but cannot foresee a random one. A symlink's new name
 * ends in "~", since git would still write through it if that were the name of a branch.
 */
static const char *name_aside(struct git_report *report, const struct git_entry *entry)
{
    const char *ending = S_ISLNK(entry->status.st_mode) ? "~" : "";
    const char *name = arena_printf(&report->arena, "%.200s" ASIDE "%s", entry->name, ending);
    struct stat status;
    unsigned long long number = 0;
    if (!git_lstat(entry->parent, name, &status))
        return name;
    if (getrandom(&number, sizeof number, 0) < 0)
        number = (unsigned long long)report->audit->start.tv_nsec;
    return arena_printf(&report->arena, "%.200s" ASIDE "-%llx%s", entry->name, number, ending);
}

static int write_new_file(const struct git_entry *entry, const struct text *text)
{
    SCOPED_FD file =
        openat(entry->parent, entry->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || write_all(file, text->bytes, text->length) < 0)
        return -1;
    (void)fchmod(file, entry->status.st_mode & 0666); /* Not every file system has modes. */
    return 0;
}

static void add_restore_step(struct git_report *report, const struct git_entry *entry,
                             const char *aside)
{
    int length = (int)(strlen(entry->path) - strlen(entry->name));
    text_add(&report->restore_command, *entry->path == '-' ? " && mv -- " : " && mv ");
    git_add_word(&report->restore_command,
                 arena_printf(&report->arena, "%.*s%s", length, entry->path, aside));
    text_add(&report->restore_command, " ");
    git_add_word(&report->restore_command, entry->path);
}

void git_set_aside(struct git_report *report, const struct git_entry *entry,
                   const struct text *replacement)
{
    const char *aside = name_aside(report, entry);
    struct stat parent;
    bool was_read_only = fstat(entry->parent, &parent) == 0 && !(parent.st_mode & S_IWUSR);
    if (was_read_only) /* If this fails, so does the rename. */
        (void)chmod(fd_path(entry->parent).text, (parent.st_mode & 07777) | S_IWUSR);
    if (!replacement)
        git_report_add(report, entry->path);
    if (S_ISLNK(entry->status.st_mode) && git_is_worktrees(report->path)) {
        (void)mkdirat(entry->parent, aside, 0700); /* If this fails, so does the rename. */
        aside = arena_printf(&report->arena, "%s/symlink~", aside);
    }
    if (renameat(entry->parent, entry->name, entry->parent, aside) < 0) {
        git_notice(report->audit, "cannot set aside %s in %.1024s, so do not run git there: %s",
                   entry->path, report->path, strerror(errno));
    } else {
        if (replacement && write_new_file(entry, replacement) < 0)
            git_notice(report->audit, "cannot write the harmless part of %s in %.1024s: %s",
                       entry->path, report->path, strerror(errno));
        add_restore_step(report, entry, aside);
    }
    if (was_read_only)
        (void)chmod(fd_path(entry->parent).text, parent.st_mode & 07777);
}

void git_report_finish(struct git_report *report)
{
    struct text command = {0};
    if (report->restore_command.length) {
        size_t length = strlen(report->path);
        size_t cut = length > MAX_SHOWN_PATH ? length - MAX_SHOWN_PATH : 0;
        text_add(&command, "(cd ");
        git_add_word(&command, report->path);
        text_printf(&command, "%s)", report->restore_command.bytes);
        git_notice(report->audit, "set aside what %s could run in %s%s: %s; to restore: %s",
                   report->tool ? report->tool : "git", cut ? "..." : "", report->path + cut,
                   report->subjects.bytes,
                   command.length > MAX_COMMAND ? "take " ASIDE " off the files' names"
                                                : command.bytes);
    }
    text_free(&command);
    text_free(&report->subjects);
    text_free(&report->restore_command);
    arena_free(&report->arena);
}
