/* Getting the text of a policy file, by name or from a descriptor. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "conf/draft.h"

/*
 * The descriptor that the name stands for, or -1. Opening such a name fails for a socket, for
 * another user's pipe and where there is no /proc.
 */
static int descriptor_named(const char *name)
{
    unsigned long long fd;
    if (strcmp(name, "/dev/stdin") == 0)
        return STDIN_FILENO;
    if (!starts_with(name, "/dev/fd/") && !starts_with(name, "/proc/self/fd/"))
        return -1;
    const char *number = strstr(name, "/fd/") + strlen("/fd/");
    return parse_number(number, strlen(number), INT_MAX, &fd) ? (int)fd : -1;
}

/* The name of the file behind a descriptor, or NULL if it has none. */
static const char *path_behind(struct arena *arena, int fd, const struct stat *status)
{
    char path[PATH_MAX];
    if (!S_ISREG(status->st_mode) || status->st_nlink == 0)
        return NULL;
    ssize_t length = readlink(arena_printf(arena, "/proc/self/fd/%d", fd), path, sizeof path);
    return length > 0 && path[0] == '/' ? arena_copy_part(arena, path, (size_t)length) : NULL;
}

/* Also lists the file among those that the command must not change. */
static int load(struct draft *draft, const char *name, struct text *text)
{
    int given = descriptor_named(name);
    SCOPED_FD opened = given < 0 ? open(name, O_RDONLY | O_NOCTTY | O_CLOEXEC) : -1;
    int fd = given < 0 ? opened : given;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || read_all(fd, text, MAX_FILE_SIZE) < 0)
        return -1;
    struct path_rule rule = {
        .path = given < 0 ? absolute_path(draft, name)
                          : path_behind(&draft->policy->arena, fd, &status),
        .origin = "--conf",
    };
    if (rule.path && !S_ISCHR(status.st_mode))
        ARRAY_PUSH(&draft->policy->files.policy_files, rule);
    return 0;
}

int draft_read_file(struct draft *draft, const char *name, struct error *error)
{
    struct text text = {0};
    int result = load(draft, name, &text);
    if (result == 0)
        result = draft_read_text(draft, name, text.bytes, text.length, error);
    else if (errno == EFBIG)
        fail(error, "%s: a policy file may have at most 4 MiB", name);
    else
        fail_errno(error, "cannot read the policy file %s", name);
    text_free(&text);
    return result;
}
