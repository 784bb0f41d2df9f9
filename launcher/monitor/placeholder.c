#include "launcher/monitor/holds.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"

static enum placeholder placeholder_at(int directory, const char *name, struct stat *status)
{
    if (fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return PLACEHOLDER_NONE;
    errno = 0;
    return placeholder_of(directory, name, status);
}

static int pick_spare_name(struct spare_name *name)
{
    unsigned long long number;
    if (getrandom(&number, sizeof number, GRND_INSECURE) != sizeof number)
        return -1;
    return snprintf(name->text, sizeof name->text, "commondir.nsbox-%llx", number);
}

static int make_socket(int directory, const char *name)
{
    struct stat status;
    if (mknodat(directory, name, PLACEHOLDER_SOCKET_MODE, 0) < 0)
        return -1;
    if (placeholder_at(directory, name, &status) != PLACEHOLDER_NONE || errno ||
        !S_ISSOCK(status.st_mode))
        return 0;
    /* The file system has dropped the mark, so nobody would ever remove this. */
    (void)unlinkat(directory, name, 0);
    errno = EOPNOTSUPP;
    return -1;
}

/* Git dies of an empty one, so it appears whole, and replaces one that a power cut has emptied. */
static int make_commondir(int directory, const char *name)
{
    struct stat status;
    struct spare_name spare;
    const mode_t mode = PLACEHOLDER_COMMONDIR_MODE & ~(mode_t)S_IFMT;
    bool is_ours = placeholder_at(directory, name, &status) == PLACEHOLDER_COMMONDIR;
    if (is_ours && status.st_size > 0) {
        errno = EEXIST;
        return -1;
    }
    if (pick_spare_name(&spare) < 0)
        return -1;
    SCOPED_FD file = openat(directory, spare.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0)
        return -1;
    int result = -1;
    if (write_all(file, PLACEHOLDER_COMMONDIR_TEXT, strlen(PLACEHOLDER_COMMONDIR_TEXT)) == 0 &&
        fchmod(file, mode) == 0) /* whatever a default ACL took away */
        result = is_ours ? renameat(directory, spare.text, directory, name)
                         : linkat(directory, spare.text, directory, name, 0);
    int reason = errno;
    (void)unlinkat(directory, spare.text, 0);
    errno = reason;
    return result;
}

static int make(int directory, const char *name, enum placeholder form)
{
    if (form == PLACEHOLDER_LINK)
        return symlinkat(PLACEHOLDER_LINK_TARGET, directory, name);
    return form == PLACEHOLDER_COMMONDIR ? make_commondir(directory, name)
                                         : make_socket(directory, name);
}

int placeholder_make(int directory, const char *name, enum placeholder form)
{
    /* ENOENT: a run that is leaving has swept the spare name away. */
    for (int attempt = 0; attempt < 8; attempt++) {
        if (make(directory, name, form) == 0)
            return 1;
        if (errno == EEXIST)
            return 0;
        if (errno != ENOENT)
            break;
    }
    return -1;
}

int rename_to_spare(int directory, const char *name, struct spare_name *spare)
{
    if (pick_spare_name(spare) < 0)
        return -1;
    if (renameat(directory, name, directory, spare->text) < 0)
        return errno == ENOENT ? 0 : -1;
    return 1;
}

/*
 * No call removes a name only if it is still a certain file, and the host may save one over the
 * placeholder at any moment. So it is moved aside, where nobody writes, and judged again there.
 */
int placeholder_set_aside(int directory, const char *name, struct spare_name *spare)
{
    enum { NO_REPLACE = 1 };
    struct stat status;
    if (placeholder_at(directory, name, &status) == PLACEHOLDER_NONE)
        return errno && errno != ENOENT ? -1 : 0;
    int is_moved = rename_to_spare(directory, name, spare);
    if (is_moved <= 0)
        return is_moved;
    if (placeholder_at(directory, spare->text, &status) != PLACEHOLDER_NONE)
        return 1;
    long result = syscall(SYS_renameat2, directory, spare->text, directory, name, NO_REPLACE);
    if (result < 0 && errno == EINVAL) /* NFS takes no flags */
        result = linkat(directory, spare->text, directory, name, 0) < 0
                     ? -1
                     : unlinkat(directory, spare->text, 0);
    return result < 0 && errno != ENOENT ? -1 : 0;
}
