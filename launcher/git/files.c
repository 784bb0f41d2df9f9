/* The audit works with the user's rights on files that the command has made to mislead it. */
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/git/git.h"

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
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";
    struct text shown = {0};
    text_add_escaped(&shown, word, "");
    if (*word && !word[strspn(word, plain)]) {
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

/* No call sets a ctime, as utimensat sets an mtime. Some file systems round it down, by up to 2 s.
 */
bool git_changed_since(struct timespec start, const struct stat *status)
{
    struct timespec changed = status->st_ctim;
    if (changed.tv_nsec == 0)
        return changed.tv_sec + 2 > start.tv_sec;
    if (changed.tv_sec != start.tv_sec)
        return changed.tv_sec > start.tv_sec;
    return changed.tv_nsec >= start.tv_nsec;
}

bool git_zone_is_writable(const struct access_rule *zone)
{
    return zone->access == ACCESS_WRITABLE && !zone->is_private;
}

const struct access_rule *git_zone_within(const struct plan *plan, const char *path)
{
    const struct access_rule *zones = plan->rules.items;
    size_t low = 0;
    for (size_t high = plan->rules.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (path_compare(zones[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < plan->rules.count && path_is_within(zones[low].path, path) ? &zones[low] : NULL;
}

struct fd_path {
    char text[32];
};

static struct fd_path fd_path(int fd)
{
    struct fd_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/* The type is checked first, since merely opening a device can have an effect. */
int git_read(int directory, const char *path, int flags, struct text *text)
{
    struct stat status;
    text_add(text, "");
    if (fstatat(directory, path, &status, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) < 0)
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = EINVAL;
        return -1;
    }
    SCOPED_FD file = openat(directory, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
    return file < 0 ? -1 : read_all(file, text, GIT_MAX_TEXT);
}

/* A path through /proc/self/cwd would lead git elsewhere than it leads nsbox. */
int git_find_directory(int directory, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_MAGICLINKS};
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
}

int git_follow_pointer(int directory, const char *name, const char *prefix)
{
    struct text text = {0};
    int target = -1;
    if (git_read(directory, name, O_NOFOLLOW, &text) == 0) {
        while (text.length > 0 && memchr("\r\n", text.bytes[text.length - 1], 2))
            text_cut(&text, text.length - 1);
        errno = EINVAL;
        if (starts_with(text.bytes, prefix))
            target = git_find_directory(directory, text.bytes + strlen(prefix));
    }
    text_free(&text);
    return target;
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
