/*
 * Landlock does not restrict a file's mode, owner, times, extended attributes or inode flags. With
 * no read-only mounts, the broker therefore makes every such call, by path or by descriptor, on the
 * inode that it has judged. None is ever left to the kernel.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/internal.h"

/* The rest of an ioctl request holds its argument's size, which differs for 32-bit programs. */
#define REQUEST(type, number) ((type) << 8 | (number))

enum { SET_FLAGS = REQUEST('f', 2), SET_FSXATTR = REQUEST('X', 32) };

/* In every such call, the new values follow the path, or the descriptor if there is no path. */
static uint64_t value(const struct call *call, unsigned index)
{
    struct path_arguments where = call->type->target;
    return call_argument(call->data, (where.path ? where.path : where.directory) + 1U + index);
}

static int set_mode(struct call *call, int fd)
{
    errno = EOPNOTSUPP;
    return S_ISLNK(lookup_type(&call->target))
               ? -1
               : fchmodat(AT_FDCWD, fd_path(fd).text, (mode_t)value(call, 0), 0);
}

/* The oldest calls of 32-bit x86 have IDs of 16 bits. */
static uid_t id_value(const struct call *call, unsigned index)
{
    const char *name = call->type->name;
    bool is_short = call_is_32_bit(call->data) && name[strlen(name) - 1] == 'n';
    uid_t id = (uid_t)value(call, index);
    if (!is_short)
        return id;
    return (uint16_t)id == UINT16_MAX ? (uid_t)-1 : (uint16_t)id;
}

static int set_owner(struct call *call, int fd)
{
    return fchownat(fd, "", id_value(call, 0), id_value(call, 1), AT_EMPTY_PATH);
}

static int read_longs(struct call *call, int64_t *numbers, size_t count)
{
    int32_t narrow[4];
    if (!call_is_32_bit(call->data) || strstr(call->type->name, "time64"))
        return task_read(&call->task, value(call, 0), numbers, count * sizeof *numbers);
    if (task_read(&call->task, value(call, 0), narrow, count * sizeof *narrow) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        numbers[i] = narrow[i];
    return 0;
}

static int read_times(struct call *call, struct timespec times[2])
{
    enum attribute form = call->type->attribute;
    int64_t numbers[4];
    if (read_longs(call, numbers, form == ATTRIBUTE_UTIMBUF ? 2 : 4) < 0)
        return -1;
    for (size_t i = 0; i < 2; i++) {
        int64_t fraction = form == ATTRIBUTE_UTIMBUF ? 0 : numbers[2 * i + 1];
        if (form == ATTRIBUTE_TIMEVAL)
            fraction = fraction < 0 || fraction >= 1000000 ? -1 : fraction * 1000;
        times[i].tv_sec = numbers[form == ATTRIBUTE_UTIMBUF ? i : 2 * i];
        times[i].tv_nsec = call_is_32_bit(call->data) ? (int32_t)fraction : fraction;
    }
    return 0;
}

static int set_times(struct call *call, int fd)
{
    struct timespec times[2];
    if (value(call, 0) && read_times(call, times) < 0)
        return -1;
    return utimensat(fd, "", value(call, 0) ? times : NULL, AT_EMPTY_PATH);
}

static int set_xattr(struct call *call, int fd)
{
    char name[PATH_MAX], bytes[XATTR_SIZE_MAX];
    uint64_t size = value(call, 2);
    if (task_read_string(&call->task, value(call, 0), name) < 0)
        return -1;
    if (call->type->attribute == ATTRIBUTE_NO_XATTR)
        return (int)syscall(SYS_removexattr, fd_path(fd).text, name);
    errno = E2BIG;
    if (size > sizeof bytes || (size && task_read(&call->task, value(call, 1), bytes, size) < 0))
        return -1;
    return (int)syscall(SYS_setxattr, fd_path(fd).text, name, bytes, size, (int)value(call, 3));
}

static int set_flags(struct call *call, int fd)
{
    struct fsxattr flags = {0};
    mode_t type = lookup_type(&call->target);
    bool is_short = (uint16_t)value(call, 0) == SET_FLAGS;
    errno = ENOTTY;
    if ((!S_ISREG(type) && !S_ISDIR(type)) ||
        task_read(&call->task, value(call, 1), &flags, is_short ? sizeof(int) : sizeof flags) < 0)
        return -1;
    SCOPED_FD file = reopen(call->task.server, fd, O_RDONLY | O_NONBLOCK);
    if (file < 0)
        return -1;
    return (int)syscall(SYS_ioctl, file, is_short ? FS_IOC_SETFLAGS : FS_IOC_FSSETXATTR, &flags);
}

static struct outcome set_attribute(struct call *call, int fd)
{
    static int (*const setters[])(struct call *, int) = {
        [ATTRIBUTE_MODE] = set_mode,      [ATTRIBUTE_OWNER] = set_owner,
        [ATTRIBUTE_TIMESPEC] = set_times, [ATTRIBUTE_TIMEVAL] = set_times,
        [ATTRIBUTE_UTIMBUF] = set_times,  [ATTRIBUTE_XATTR] = set_xattr,
        [ATTRIBUTE_NO_XATTR] = set_xattr, [ATTRIBUTE_IOCTL] = set_flags,
    };
    if (call->flags & ~(unsigned)(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) || !call->type->attribute)
        return outcome_error(EINVAL);
    if (!task_is_waiting(&call->task))
        return outcome_error(ESRCH);
    return outcome_of(setters[call->type->attribute](call, fd));
}

/* A pipe, a socket, a memfd or a deleted file has no name that a rule could cover. */
static bool has_no_name(const struct lookup *lookup)
{
    return lookup->parent < 0 && (!lookup->status.stx_nlink || !strcmp(lookup->path, "/dev/fd"));
}

/* Git gives config.lock the mode of the config, before the git guard sees the rename. */
static bool is_gits_lock(const struct server *server, const struct lookup *lookup)
{
    const char *name = path_last_name(lookup->path);
    return starts_with(name, "config") && strcmp(name + strlen(name) - 5, ".lock") == 0 &&
           !lookup->rule->is_private && rules_allow_writing(server, lookup->path);
}

static struct verdict check(struct server *server, const struct lookup *lookup)
{
    if (has_no_name(lookup) || is_gits_lock(server, lookup) || terminal_is_own(server, lookup))
        return (struct verdict){0};
    if (lookup->is_foreign || lookup->rule->is_device)
        return (struct verdict){EROFS, lookup->rule->origin};
    return rules_check_path(server, lookup);
}

/* The lookup has taken a missing path for an empty one, which only a real descriptor may have. */
static int check_arguments(const struct call *call)
{
    struct path_arguments where = call->type->target;
    bool has_descriptor = call->target.start != AT_FDCWD;
    if (!where.path)
        return has_descriptor ? 0 : EBADF;
    if (call_argument(call->data, where.path))
        return 0;
    return has_descriptor && call->type->path_is_optional ? 0 : EFAULT;
}

struct outcome attributes_change(struct call *call)
{
    struct lookup *lookup = &call->target;
    struct statx status;
    int error = check_arguments(call);
    if (!error)
        error = natural_error(lookup);
    if (error)
        return outcome_error(error);
    /* Scripts touch /dev/null, and need no more than success. */
    if (lookup->rule->is_device && call->type->attribute == ATTRIBUTE_TIMESPEC && !value(call, 0))
        return outcome_error(0);
    struct verdict verdict = check(call->task.server, lookup);
    if (verdict.error) {
        report_denial(call, lookup, verdict.origin);
        return outcome_error(verdict.error);
    }
    if (lookup->file >= 0)
        return set_attribute(call, lookup->file);
    if (strcmp(lookup->leaf, ".") == 0)
        return set_attribute(call, lookup->parent);
    SCOPED_FD fd = openat(lookup->parent, lookup->leaf, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || examine(fd, "", &status) < 0)
        return outcome_error(errno);
    if (!is_same_inode(&status, &lookup->status))
        return (struct outcome){.kind = OUTCOME_RETRY};
    return set_attribute(call, fd);
}

/* These only read, or need a descriptor that is open for writing. */
static bool is_harmless(uint16_t request)
{
    static const uint16_t harmless[] = {
        REQUEST('f', 1),   /* FS_IOC_GETFLAGS */
        REQUEST('f', 11),  /* FS_IOC_FIEMAP */
        REQUEST('v', 1),   /* FS_IOC_GETVERSION */
        REQUEST('X', 31),  /* FS_IOC_FSGETXATTR */
        REQUEST(0x94, 9),  /* FICLONE */
        REQUEST(0x94, 13), /* FICLONERANGE */
    };
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (harmless[i] == request)
            return true;
    return false;
}

bool attributes_answer_early(struct call *call, struct outcome *outcome)
{
    uint16_t request = (uint16_t)value(call, 0);
    if (call->type->attribute != ATTRIBUTE_IOCTL || request == SET_FLAGS || request == SET_FSXATTR)
        return false;
    if (request == TIOCSPGRP)
        *outcome = neighbours_answer(call);
    else if (is_harmless(request))
        *outcome = (struct outcome){.kind = OUTCOME_CONTINUE};
    else
        *outcome = outcome_error(ENOTTY);
    return true;
}
