#include "launcher/monitor/changes.h"

#include <errno.h>
#include <stdalign.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/monitor/leases.h"
#include "launcher/monitor/survey.h"
#include "launcher/sandbox/sandbox.h"

static int compare_strings(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void sort_without_repeats(string_array *strings)
{
    size_t kept = 0;
    if (strings->count)
        qsort((void *)strings->items, strings->count, sizeof *strings->items, compare_strings);
    FOR_EACH (string, strings)
        if (!kept || strcmp(*string, strings->items[kept - 1]) != 0)
            strings->items[kept++] = *string;
    strings->count = kept;
}

static void collect(struct changes *changes, const struct plan *plan)
{
    const char *previous = "";
    FOR_EACH (step, &plan->mounts) {
        if (!(step->flags & MOUNT_MONITORED))
            continue;
        for (const char *path = step->path; path[1];) {
            ARRAY_PUSH(&changes->names, path_last_name(path));
            path = arena_copy_part(&changes->arena, path, path_parent_length(path));
            ARRAY_PUSH(&changes->directories, path);
            if (*previous && path_is_within(previous, path))
                break; /* the rest of the way is known */
        }
        previous = step->path;
    }
    sort_without_repeats(&changes->directories);
    sort_without_repeats(&changes->names);
}

bool changes_watch(struct changes *changes, const struct plan *plan)
{
    const uint32_t events = IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR | IN_DONT_FOLLOW;
    if (!changes->directories.count)
        collect(changes, plan);
    if (changes->fd < 0)
        changes->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (changes->fd < 0)
        return false;
    bool is_complete = true;
    FOR_EACH (directory, &changes->directories)
        if (inotify_add_watch(changes->fd, *directory, events) < 0 && errno != ENOENT &&
            errno != ENOTDIR)
            is_complete = false;
    return is_complete;
}

bool changes_matter(const struct changes *changes)
{
    alignas(struct inotify_event) char buffer[4096];
    ssize_t length = read(changes->fd, buffer, sizeof buffer);
    for (ssize_t at = 0; at < length;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        const char *name = event->name;
        /* With no name, events were dropped or a watch has ended. */
        if (!event->len || ((event->mask & (IN_DELETE | IN_MOVED_FROM)) && is_lease_name(name)) ||
            bsearch((void *)&name, (void *)changes->names.items, changes->names.count, sizeof name,
                    compare_strings))
            return true;
        at += (ssize_t)(sizeof *event + event->len);
    }
    return length < 0;
}

/*
 * The last close of an inotify descriptor sleeps for up to 20 ms. Mailed to a socket that holds
 * only itself, it is closed by the kernel's collector of such sockets instead, in the background.
 */
void close_inotify(int *fd)
{
    int ends[2];
    if (*fd < 0 || message_channel(ends) < 0)
        return;
    (void)message_send_fds(ends[0], MESSAGE_ENDED, 0, (int[]){*fd, ends[1]}, 2);
    close_fd(fd);
    close_fd(&ends[1]);
    close_fd(&ends[0]); /* which wakes the collector */
}
