#include "launcher/report/locate.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/resolve/resolve.h"

enum { MAX_LINKS = 40, PROC_PATH_SIZE = 48, HANDLE = O_PATH | O_CLOEXEC };

/* One name at a time and by descriptor, so that no link can lead the walk out to the host. */
struct walk {
    const struct viewpoint *from;
    struct place *place;
    int here, root;
    char root_path[PATH_MAX];
    char rest[2 * PATH_MAX];
    const char *next; /* in `rest` */
    unsigned links;
};

int open_root_of(pid_t thread)
{
    char link[PROC_PATH_SIZE];
    (void)snprintf(link, sizeof link, "/proc/%d/root", thread);
    return open(link, HANDLE);
}

static void name_directory_link(char link[PROC_PATH_SIZE], pid_t thread, int directory)
{
    if (directory == AT_FDCWD)
        (void)snprintf(link, PROC_PATH_SIZE, "/proc/%d/cwd", thread);
    else
        (void)snprintf(link, PROC_PATH_SIZE, "/proc/%d/fd/%d", thread, directory);
}

static bool read_link(int directory, const char *name, char target[PATH_MAX])
{
    ssize_t length = readlinkat(directory, name, target, PATH_MAX);
    if (length <= 0 || length == PATH_MAX)
        return false;
    target[length] = '\0';
    return true;
}

/* Takes the first name off *rest, passing over ".". Its length is 0 if there is none. */
static const char *take_name(const char **rest, size_t *length)
{
    const char *name;
    do {
        name = *rest + strspn(*rest, "/");
        *length = strcspn(name, "/");
        *rest = name + *length;
    } while (*length == 1 && name[0] == '.');
    return name;
}

static bool is_parent(const char *name, size_t length)
{
    return length == 2 && starts_with(name, "..");
}

static bool add_name(char path[PATH_MAX], const char *name, size_t length)
{
    size_t end = path[1] ? strlen(path) : 0;
    if (end + 1 + length >= PATH_MAX)
        return false;
    path[end] = '/';
    memcpy(path + end + 1, name, length);
    path[end + 1 + length] = '\0';
    return true;
}

/* False at a "..", whose meaning depends on the files. */
static bool add_names(char path[PATH_MAX], const char *rest)
{
    for (;;) {
        size_t length;
        const char *name = take_name(&rest, &length);
        if (!length)
            return true;
        if (is_parent(name, length) || !add_name(path, name, length))
            return false;
    }
}

/* An open link in /proc tells where it leads now, and fails once its thread has gone. */
static bool read_directory(struct viewpoint *from, int directory, char path[PATH_MAX])
{
    struct directory_link *last = &from->last_link;
    if (last->thread == from->thread && last->directory == directory &&
        read_link(last->fd, "", path))
        return true;
    char link[PROC_PATH_SIZE];
    name_directory_link(link, from->thread, directory);
    close_fd(&last->fd);
    *last = (struct directory_link){from->thread, directory, open(link, HANDLE | O_NOFOLLOW)};
    return read_link(last->fd, "", path);
}

bool spell_out(struct viewpoint *from, const struct named_path *path, char spelt[PATH_MAX])
{
    memcpy(spelt, "/", 2);
    if (path->text[0] != '/' && (!read_directory(from, path->directory, spelt) || spelt[0] != '/'))
        return false;
    return add_names(spelt, path->text);
}

bool has_no_link(const struct viewpoint *from, const char *spelt)
{
    SCOPED_FD found =
        open_resolved(from->root, spelt, HANDLE, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    return found >= 0 || errno == ENOENT;
}

static bool move_to(struct walk *walk, int fd)
{
    close_fd(&walk->here);
    walk->here = fd;
    return fd >= 0;
}

static bool move_to_root(struct walk *walk)
{
    memcpy(walk->place->path, walk->root_path, strlen(walk->root_path) + 1);
    return move_to(walk, fcntl(walk->root, F_DUPFD_CLOEXEC, 0));
}

/* A link in /proc leads to the open file itself, whatever its text says. */
static bool jump(struct walk *walk, int directory, const char *link)
{
    return read_link(directory, link, walk->place->path) && walk->place->path[0] == '/' &&
           move_to(walk, openat(directory, link, HANDLE));
}

static bool go_up(struct walk *walk)
{
    char *path = walk->place->path;
    if (strcmp(path, walk->root_path) == 0)
        return true;
    path[path_parent_length(path)] = '\0';
    return move_to(walk, openat(walk->here, "..", HANDLE));
}

/* The place's path ends in the link, which lies in `here`. */
static bool follow(struct walk *walk, const char *name)
{
    char *path = walk->place->path, target[PATH_MAX];
    if (++walk->links > MAX_LINKS)
        return false;
    walk->place->has_protected_name |= path_is_protected(path);
    if (strcmp(path, "/proc/self") == 0 || strcmp(path, "/proc/thread-self") == 0) {
        (void)snprintf(target, sizeof target, "/proc/%d", walk->from->thread);
        return move_to(walk, open(target, HANDLE));
    }
    path[path_parent_length(path)] = '\0';
    if (starts_with(path, "/proc/"))
        return jump(walk, walk->here, name);
    if (!read_link(walk->here, name, target))
        return false;
    size_t length = strlen(target), rest_size = strlen(walk->next) + 1;
    if (length + rest_size > sizeof walk->rest)
        return false;
    memmove(walk->rest + length, walk->next, rest_size);
    walk->next = memcpy(walk->rest, target, length);
    return target[0] != '/' || move_to_root(walk);
}

static bool at_last_name(const struct walk *walk)
{
    return !walk->next[strspn(walk->next, "/")];
}

static bool stop_short(struct walk *walk)
{
    struct place *place = walk->place;
    place->existing = path_parent_length(place->path);
    place->presence = at_last_name(walk) ? PLACE_ABSENT : PLACE_PARENT_ABSENT;
    return add_names(place->path, walk->next);
}

static bool go_down(struct walk *walk, bool follow_last)
{
    const char *path = walk->place->path;
    const struct access_rule *zone = plan_rule(walk->from->plan, path);
    char name[NAME_MAX + 1];
    if (snprintf(name, sizeof name, "%s", path_last_name(path)) > NAME_MAX)
        return false;
    if (zone->is_reserved)
        return stop_short(walk);

    struct stat status;
    SCOPED_FD found = openat(walk->here, name, HANDLE | O_NOFOLLOW);
    if (found < 0)
        return (errno == ENOENT || (errno == EACCES && zone->access == ACCESS_HIDDEN)) &&
               stop_short(walk);
    if (fstat(found, &status) < 0)
        return false;
    /* A rule never hides a symlink itself, so this is the mask of a file that seems absent. */
    if (S_ISLNK(status.st_mode) && zone->access == ACCESS_HIDDEN && strcmp(zone->path, path) == 0)
        return stop_short(walk);
    if (S_ISLNK(status.st_mode) && (follow_last || !at_last_name(walk)))
        return follow(walk, name);
    return (S_ISDIR(status.st_mode) || !*walk->next) && move_to(walk, take_fd(&found));
}

static bool walk_names(struct walk *walk, bool follow_last)
{
    struct place *place = walk->place;
    while (place->presence == PLACE_EXISTS) {
        size_t length;
        const char *name = take_name(&walk->next, &length);
        if (!length) {
            place->existing = strlen(place->path);
            break;
        }
        if (is_parent(name, length)
                ? !go_up(walk)
                : !add_name(place->path, name, length) || !go_down(walk, follow_last))
            return false;
    }
    return true;
}

static bool describe(int fd, struct place *place)
{
    struct stat status;
    struct statfs mount;
    if (fstat(fd, &status) < 0 || fstatfs(fd, &mount) < 0)
        return false;
    place->has_protected_name |= path_is_protected(place->path);
    place->type = status.st_mode & S_IFMT;
    place->mount_flags = (unsigned long)mount.f_flags;
    return status.st_nlink > 0; /* or else it was deleted, and its path is made up */
}

static bool start(struct walk *walk, const struct named_path *path, unsigned flags)
{
    char link[PROC_PATH_SIZE];
    name_directory_link(link, walk->from->thread, path->directory);
    if (!(flags & LOCATE_IN_DIRECTORY)) {
        walk->root = fcntl(walk->from->root, F_DUPFD_CLOEXEC, 0);
        return path->text[0] == '/' ? move_to_root(walk) : jump(walk, AT_FDCWD, link);
    }
    walk->root = open(link, HANDLE);
    return read_link(AT_FDCWD, link, walk->root_path) && walk->root_path[0] == '/' &&
           move_to_root(walk);
}

bool locate(const struct viewpoint *from, const struct named_path *path, unsigned flags,
            struct place *place)
{
    struct walk walk = {from, place, .here = -1, .root = -1, .root_path = "/"};
    walk.next = memcpy(walk.rest, path->text, strlen(path->text) + 1);
    place->presence = PLACE_EXISTS;
    place->has_protected_name = false;
    bool found = start(&walk, path, flags) && walk_names(&walk, flags & LOCATE_FOLLOW) &&
                 describe(walk.here, place);
    close_fd(&walk.here);
    close_fd(&walk.root);
    return found;
}
