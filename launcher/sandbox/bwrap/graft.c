#include "launcher/sandbox/bwrap/graft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "launcher/sandbox/bwrap/edit.h"
#include "launcher/sandbox/bwrap/way.h"

enum { OPTION_SIZE_LIMIT = 256 }; /* the kernel's, for one value */

/* The descriptor's mount is the caller's and cannot be copied here, so the file goes by name. */
int graft_open_file(struct tree *tree, const struct step *step, struct error *error)
{
    struct stat wanted, found;
    if (way_make(tree, step, error) < 0)
        return -1;
    SCOPED_FD mount = mount_copy_path(tree->host, step->source, tree_attributes(step));
    if (mount < 0 || fstat(mount, &found) < 0 || fstat(step->fd, &wanted) < 0)
        return fail_errno(error, "cannot bind %s", step->path);
    if (!is_same_file(&found, &wanted))
        return fail(error, "cannot bind %s: another file is now at %s", step->path, step->source);
    return tree_attach(tree, step, &mount) < 0 ? fail_errno(error, "cannot bind %s", step->path)
                                               : 0;
}

static const char *new_name_in_store(struct tree *tree, char name[static 16])
{
    (void)snprintf(name, 16, "%u", tree->stored_count++);
    return name;
}

int graft_copy(struct tree *tree, const struct step *step, struct error *error)
{
    char name[16];
    if (way_make(tree, step, error) < 0)
        return -1;
    SCOPED_FD file = openat(tree->store, new_name_in_store(tree, name),
                            O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, step->mode);
    if (file < 0)
        return fail_errno(error, "cannot keep the data for %s", step->path);
    if (edit_fill(file, step, error) < 0)
        return -1;
    SCOPED_FD mount = mount_copy(tree->store, name, tree_attributes(step));
    return tree_attach(tree, step, &mount) < 0 ? fail_errno(error, "cannot bind %s", step->path)
                                               : 0;
}

int graft_file_system(struct tree *tree, const struct step *step, struct error *error)
{
    bool is_proc = strcmp(step->source, "proc") == 0;
    if (way_make(tree, step, error) < 0)
        return -1;
    SCOPED_FD mount =
        mount_new(step->source, NULL, is_proc ? MOUNT_NOSUID_NODEV | MOUNT_ATTR_NOEXEC : 0);
    if (tree_attach(tree, step, &mount) < 0)
        return fail_errno(error, "cannot mount %s on %s", step->source, step->path);
    return 0;
}

/* The kernel gets the layers as descriptors' names in /proc: short, and in need of no quoting. */
struct overlay {
    int_array fds;
    string_array options;
    struct text lower; /* the names, with colons between them */
    struct arena arena;
};

static const char *name_layer(struct overlay *overlay, int fd)
{
    if (fd < 0)
        return NULL;
    ARRAY_PUSH(&overlay->fds, fd);
    return arena_printf(&overlay->arena, "%d", fd);
}

static int add_option(struct overlay *overlay, const char *name, const char *value)
{
    ARRAY_PUSH(&overlay->options, name);
    ARRAY_PUSH(&overlay->options, value);
    return value ? 0 : -1;
}

/* Without a path, the folder is a new one in the store. */
static int add_writable(struct overlay *overlay, struct tree *tree, const char *option,
                        const char *path)
{
    char name[16];
    if (!path && mkdirat(tree->store, new_name_in_store(tree, name), 0755) < 0)
        return -1;
    int fd = path ? open_within(tree->host, path) : open_within(tree->store, name);
    return add_option(overlay, option, name_layer(overlay, fd));
}

/* One option for each layer needs Linux 6.8, so that form is kept for lists too long for one. */
static int add_lower(struct overlay *overlay, const struct tree *tree, const char *const *paths)
{
    size_t before = overlay->options.count;
    for (; *paths; paths++) {
        const char *name = name_layer(overlay, open_within(tree->host, *paths));
        if (add_option(overlay, "lowerdir+", name) < 0)
            return -1;
        text_printf(&overlay->lower, "%s%s", overlay->lower.length ? ":" : "", name);
    }
    if (overlay->lower.length >= OPTION_SIZE_LIMIT)
        return 0;
    overlay->options.count = before;
    return add_option(overlay, "lowerdir", overlay->lower.bytes);
}

static int make_overlay(struct overlay *overlay, struct tree *tree, const struct step *step)
{
    const struct layers *layers = step->layers;
    if (!(step->flags & STEP_READ_ONLY) &&
        (add_writable(overlay, tree, "upperdir", layers->upper) < 0 ||
         add_writable(overlay, tree, "workdir", layers->work) < 0))
        return -1;
    if (add_lower(overlay, tree, layers->lower) < 0 || fchdir(tree->self) < 0 || chdir("fd") < 0)
        return -1;
    add_option(overlay, "userxattr", "");
    ARRAY_PUSH(&overlay->options, NULL);
    return mount_new("overlay", overlay->options.items, MOUNT_NOSUID_NODEV);
}

int graft_overlay(struct tree *tree, const struct step *step, struct error *error)
{
    struct overlay overlay = {0};
    if (way_make(tree, step, error) < 0)
        return -1;
    SCOPED_FD mount = make_overlay(&overlay, tree, step);
    int result = tree_attach(tree, step, &mount);
    if (result < 0)
        fail(error, "cannot make overlay mount on %s: %s", step->path,
             errno == ELOOP ? "Overlay directories may not overlap" : strerror(errno));
    FOR_EACH (fd, &overlay.fds)
        close(*fd);
    ARRAY_FREE(&overlay.fds);
    ARRAY_FREE(&overlay.options);
    text_free(&overlay.lower);
    arena_free(&overlay.arena);
    return result;
}

int graft_frozen(struct tree *tree, const struct step *step, struct error *error)
{
    const char *name = path_last_name(step->path);
    SCOPED_FD parent = way_make_parent(tree, step, error);
    if (parent < 0)
        return -1;
    bool is_writable = faccessat(parent, name, W_OK, 0) == 0;
    if (!is_writable && (errno == ENOENT || errno == EACCES || errno == EROFS))
        return 0;
    SCOPED_FD mount = mount_copy(parent, name, MOUNT_RO_NOSUID_NODEV);
    if (tree_attach(tree, step, &mount) < 0)
        return fail_errno(error, "cannot make %s read-only", step->path);
    return 0;
}
