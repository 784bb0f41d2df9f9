/*
 * rm, find -delete and the libraries' functions go depth first in the order of readdir. So they are
 * always at work in the first few directories that a walk in the same order still finds.
 */
#include "launcher/monitor/deletion.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/base.h"

enum { DIRECTORIES_A_WALK = 128 };

static bool may_be_subdirectory(const struct dirent *entry)
{
    return (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
           strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static void watch_tree(int watch, int parent, const char *name, int *budget)
{
    char path[32];
    string_array names = {0};
    struct arena arena = {0};
    SCOPED_FD directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0)
        return;
    *budget -= 1;
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", directory);
    (void)inotify_add_watch(watch, path, IN_CREATE | IN_DELETE);
    (void)list_directory(directory, may_be_subdirectory, &names, &arena);
    FOR_EACH (child, &names)
        if (*budget > 0)
            watch_tree(watch, directory, *child, budget);
    ARRAY_FREE(&names);
    arena_free(&arena);
}

/* A failure only means that no removal is seen, and so that the placeholder comes back. */
void deletion_watch(int *watch, const char *path)
{
    int budget = DIRECTORIES_A_WALK;
    if (*watch < 0)
        *watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (*watch >= 0)
        watch_tree(*watch, AT_FDCWD, path, &budget);
}

bool deletion_has_advanced(int watch)
{
    enum { MAX_READS = 256 }; /* enough for a full queue, and an end to one that keeps filling */
    alignas(struct inotify_event) char buffer[8192];
    uint32_t seen = 0;
    for (int reads = 0; watch >= 0 && reads < MAX_READS; reads++) {
        ssize_t length = read(watch, buffer, sizeof buffer);
        if (length <= 0)
            break;
        for (ssize_t at = 0; at < length;) {
            const struct inotify_event *event = (const void *)(buffer + at);
            seen |= event->mask;
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
    return (seen & IN_DELETE) && !(seen & IN_CREATE);
}
