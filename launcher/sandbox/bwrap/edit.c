#include "launcher/sandbox/bwrap/edit.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "launcher/sandbox/bwrap/way.h"

static const char *name_in_parent(const struct step *step)
{
    const char *name = path_last_name(step->path);
    return *name ? name : ".";
}

int edit_have_link(struct tree *tree, const struct step *step, struct error *error)
{
    char target[PATH_MAX] = "";
    SCOPED_FD parent = way_make_parent(tree, step, error);
    if (parent < 0)
        return -1;
    if (symlinkat(step->source, parent, name_in_parent(step)) == 0)
        return 0;
    if (errno != EEXIST)
        fail(error, "%s", strerror(errno));
    else if (readlinkat(parent, name_in_parent(step), target, sizeof target - 1) < 0)
        fail(error, "destination exists and is not a symlink");
    else if (strcmp(target, step->source) != 0)
        fail(error, "existing destination is %s", target);
    else
        return 0;
    return fail_within(error, "cannot make symlink at %s", step->path);
}

int edit_fill(int file, const struct step *step, struct error *error)
{
    for (;;) {
        char block[16384];
        ssize_t length = read(step->fd, block, sizeof block);
        if (length == 0)
            return 0;
        if (length < 0 || write_all(file, block, (size_t)length) < 0)
            return fail_errno(error, "cannot write data to file %s", step->path);
    }
}

int edit_copy(struct tree *tree, const struct step *step, struct error *error)
{
    SCOPED_FD parent = way_make_parent(tree, step, error);
    if (parent < 0)
        return -1;
    SCOPED_FD file =
        openat(parent, name_in_parent(step),
               O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC, step->mode);
    if (file < 0)
        return fail_errno(error, "cannot create file %s", step->path);
    return edit_fill(file, step, error);
}

int edit_mode(struct tree *tree, const struct step *step, struct error *error)
{
    char name[32];
    SCOPED_FD target = way_open(tree, step->path);
    if (target < 0)
        return fail_errno(error, "cannot open %s", step->path);
    (void)snprintf(name, sizeof name, "fd/%d", target); /* fchmod takes no O_PATH descriptor */
    if (fchmodat(tree->self, name, step->mode, 0) < 0)
        return fail_errno(error, "cannot chmod %#o %s", step->mode, step->path);
    return 0;
}
