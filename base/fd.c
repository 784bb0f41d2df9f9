#include "base/base.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

struct fd_path fd_path(int fd)
{
    struct fd_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

int close_other_fds(int lowest, const int *keep, size_t count)
{
    for (;;) {
        int next = INT_MAX;
        for (size_t i = 0; i < count; i++)
            if (keep[i] >= lowest && keep[i] < next)
                next = keep[i];
        if (next > lowest && syscall(SYS_close_range, lowest, next - 1, 0) < 0)
            return -1;
        if (next == INT_MAX)
            return 0;
        lowest = next + 1;
    }
}

int fill_closed_streams(struct error *error)
{
    /* It closes on exec, so the command finds the stream closed, as the caller left it. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) != fd)
            return fail_errno(error, "cannot open /dev/null for the closed descriptor %d", fd);
    return 0;
}

long raise_fd_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return -1;
    struct rlimit raised = {files.rlim_max, files.rlim_max};
    return (long)(setrlimit(RLIMIT_NOFILE, &raised) < 0 ? files.rlim_cur : files.rlim_max);
}

int write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, (const char *)bytes + done, length - done);
        if (written < 0 && errno != EINTR)
            return -1;
        if (written > 0)
            done += (size_t)written;
    }
    return 0;
}

int read_all(int fd, struct text *text, size_t limit)
{
    for (size_t total = 0; total <= limit;) {
        char block[4096];
        ssize_t length = read(fd, block, sizeof block);
        if (length < 0 && errno == EINTR)
            continue;
        if (length < 0)
            return -1;
        text_add_bytes(text, block, (size_t)length);
        if (length == 0)
            return 0;
        total += (size_t)length;
    }
    errno = EFBIG;
    return -1;
}

int read_file(int directory, const char *path, struct text *text, size_t limit)
{
    SCOPED_FD fd = openat(directory, path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -1 : read_all(fd, text, limit);
}

int write_file(int directory, const char *path, const char *string)
{
    SCOPED_FD fd = openat(directory, path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -1 : write_all(fd, string, strlen(string));
}

bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

int list_directory(int directory, bool (*is_wanted)(const struct dirent *entry),
                   string_array *names, struct arena *arena)
{
    SCOPED_FD copy = fcntl(directory, F_DUPFD_CLOEXEC, 0);
    DIR *listing = copy < 0 ? NULL : fdopendir(copy);
    if (!listing)
        return -1;
    take_fd(&copy);
    for (const struct dirent *entry; errno = 0, (entry = readdir(listing));)
        if (is_wanted(entry))
            ARRAY_PUSH(names, arena_copy(arena, entry->d_name));
    int trouble = errno;
    closedir(listing);
    errno = trouble;
    return trouble ? -1 : 0;
}
