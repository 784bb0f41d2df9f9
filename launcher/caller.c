#include "launcher/caller.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/base.h"

int caller_check_descriptors(const int_array *kept, struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        struct stat status;
        if (fstat(fd, &status) < 0)
            return fail_errno(error, "cannot examine descriptor %d", fd);
        if (S_ISDIR(status.st_mode))
            return fail(error, "descriptor %d is a directory, and would lead around the mounts",
                        fd);
    }
    FOR_EACH (fd, kept)
        if (fcntl(*fd, F_GETFD) < 0)
            return fail_errno(error, "keep_fds: descriptor %d", *fd);
    return 0;
}

/* The name by which it was started, so that a link on the way to it is protected too. */
static const char *own_binary(const char *start_directory, struct arena *arena)
{
    char path[PATH_MAX];
    const char *name = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    if (path_is_within(name, "/dev/fd") || path_is_within(name, "/proc"))
        return realpath("/proc/self/exe", path) ? arena_copy(arena, path) : NULL;
    return name[0] == '/' ? name : arena_printf(arena, "%s/%s", start_directory, name);
}

static const char *terminal(struct arena *arena)
{
    char path[PATH_MAX];
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (ttyname_r(fd, path, sizeof path) == 0)
            return arena_copy(arena, path);
    return NULL;
}

int caller_describe(struct caller *caller, const char *start_directory, struct arena *arena,
                    struct error *error)
{
    struct utsname system;
    if (uname(&system) < 0)
        return fail_errno(error, "cannot read the host name");
    *caller = (struct caller){
        .start_directory = start_directory,
        .environment = environ,
        .own_binary = own_binary(start_directory, arena),
        .terminal = terminal(arena),
        .host_name = arena_copy(arena, system.nodename),
        .uid = geteuid(),
        .gid = getegid(),
        .landlock_abi = landlock_query_abi(error),
    };
    return caller->landlock_abi < 0 ? -1 : 0;
}
