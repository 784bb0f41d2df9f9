/* Prepares a lasting home on the host. launcher/resolve/home.c decides what goes into it. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/supervise/internal.h"

/*
 * The last command may have left anything in a lasting home, and another may be running in it. So
 * no symlink is followed, nothing is replaced, and a failure only leaves the symlink out.
 */
static void make_symlink(const char *home, const struct home_symlink *symlink)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s", symlink->path);
    for (char *slash = path + strlen(home); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        SCOPED_FD parent = open_parent(path);
        if (parent < 0 || (mkdirat(parent, path_last_name(path), 0700) < 0 && errno != EEXIST))
            return;
    }
    SCOPED_FD parent = open_parent(path);
    if (parent >= 0 && symlinkat(symlink->target, parent, path_last_name(path)) < 0 &&
        errno != EEXIST)
        print_warning("cannot create the symlink %s: %s", path, strerror(errno));
}

void home_make_symlinks(const struct home_plan *home)
{
    FOR_EACH (symlink, &home->symlinks)
        make_symlink(home->directory, symlink);
}
