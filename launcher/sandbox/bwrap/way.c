#include "launcher/sandbox/bwrap/way.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"

enum { LOOKUP_ATTEMPTS = 128 };

static int find_source(const char **source, bool is_optional, struct error *error)
{
    const char *found = realpath(*source, NULL);
    if (!found && !(is_optional && errno == ENOENT))
        return fail_errno(error, "cannot find source path %s", *source);
    *source = found;
    return 0;
}

static int find_layers(struct layers *layers, struct error *error)
{
    if (layers->upper && (find_source(&layers->upper, false, error) < 0 ||
                          find_source(&layers->work, false, error) < 0))
        return -1;
    for (const char **lower = layers->lower; *lower; lower++)
        if (find_source(lower, false, error) < 0)
            return -1;
    return 0;
}

static bool has_source(const struct step *step)
{
    return step->kind == STEP_BIND || step->kind == STEP_BIND_OPEN;
}

int way_find_sources(const struct plan *plan, struct error *error)
{
    const char *last_typed = "", *last_found = NULL; /* masks by the thousand share one source */
    FOR_EACH (step, &plan->steps) {
        if (!(step->flags & STEP_AS_TYPED))
            continue;
        if (step->layers && find_layers(step->layers, error) < 0)
            return -1;
        if (!has_source(step))
            continue;
        const char *typed = step->source;
        if (last_found && strcmp(typed, last_typed) == 0)
            step->source = last_found;
        else if (find_source(&step->source, step->flags & STEP_OPTIONAL, error) < 0)
            return -1;
        last_typed = typed;
        last_found = step->source;
    }
    return 0;
}

/* The kernel gives up on ".." whenever anything on the machine is renamed or mounted meanwhile. */
static int look_up(const struct tree *tree, const char *path, unsigned flags)
{
    struct open_how how = {.flags = flags | O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    for (int attempt = 1;; attempt++) {
        int fd = (int)syscall(SYS_openat2, tree->root, path, &how, sizeof how);
        if (fd >= 0 || errno != EAGAIN || attempt == LOOKUP_ATTEMPTS)
            return fd;
    }
}

int way_open(const struct tree *tree, const char *path)
{
    return look_up(tree, path, O_NOFOLLOW);
}

bool way_leads_to_root(const struct tree *tree, const char *path)
{
    const char *name = path_last_name(path);
    if (*name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
        return false;
    SCOPED_FD fd = way_open(tree, path);
    return fd >= 0 && mount_is_at(tree->root, fd, "") == 1;
}

/* `path` is cut short at each slash in turn. Returns the last folder, or -1 and errno. */
static int make_folders(const struct tree *tree, char *path, mode_t mode)
{
    SCOPED_FD folder = look_up(tree, "/", O_DIRECTORY);
    for (char *name = path + 1, *end; folder >= 0 && (end = strchr(name, '/')); name = end + 1) {
        *end = '\0';
        if (*name && mkdirat(folder, name, mode) < 0 && errno != EEXIST)
            return -1;
        close_fd(&folder);
        folder = look_up(tree, path, O_DIRECTORY);
        *end = '/';
    }
    return take_fd(&folder);
}

int way_make_parent(const struct tree *tree, const struct step *step, struct error *error)
{
    char path[PATH_MAX];
    if (strlen(step->path) >= sizeof path)
        return fail(error, "cannot mkdir parents for a path of more than %d bytes", PATH_MAX - 1);
    (void)snprintf(path, sizeof path, "%.*s/", (int)path_parent_length(step->path), step->path);
    int folder = look_up(tree, path, O_DIRECTORY);
    if (folder < 0 && errno == ENOENT)
        folder = make_folders(tree, path, step->parent_mode);
    return folder < 0 ? fail_errno(error, "cannot mkdir parents for %s", step->path) : folder;
}

/* S_IFDIR, S_IFREG for anything else, or 0 where the step needs its path to exist already. */
static int type_needed(const struct step *step, struct error *error)
{
    struct stat source;
    if (!has_source(step))
        return step->kind == STEP_SEAL ? 0 : step->kind == STEP_BIND_COPY ? S_IFREG : S_IFDIR;
    if (stat(step->source, &source) < 0)
        return fail_errno(error, "cannot find source path %s", step->source);
    return S_ISDIR(source.st_mode) ? S_IFDIR : S_IFREG;
}

static int make_target(const struct tree *tree, const struct step *step, int type,
                       struct error *error)
{
    const char *name = path_last_name(step->path);
    SCOPED_FD parent = way_make_parent(tree, step, error);
    if (parent < 0)
        return -1;
    int made = 0;
    if (type == S_IFDIR)
        made = mkdirat(parent, name, step->kind == STEP_HAVE_FOLDER ? step->mode : 0755);
    else if (type == S_IFREG)
        made = mknodat(parent, name, S_IFREG | 0444, 0);
    int target = made < 0 && errno != EEXIST ? -1 : way_open(tree, step->path);
    return target < 0 ? fail_errno(error, "cannot create file %s", step->path) : target;
}

int way_make(struct tree *tree, const struct step *step, struct error *error)
{
    struct stat status;
    int type = type_needed(step, error);
    if (type < 0)
        return -1;
    SCOPED_FD target = way_open(tree, step->path);
    if (target < 0 && (target = make_target(tree, step, type, error)) < 0)
        return -1;
    if (fstat(target, &status) < 0)
        return fail_errno(error, "cannot examine %s", step->path);
    if (S_ISLNK(status.st_mode) && step->kind != STEP_HAVE_FOLDER)
        return fail(error, "cannot mount on a link: %s", step->path);
    if (type && (type == S_IFDIR) != S_ISDIR(status.st_mode))
        return fail(error, "not a %s: %s", type == S_IFDIR ? "folder" : "file", step->path);
    tree->target = take_fd(&target);
    return 0;
}
