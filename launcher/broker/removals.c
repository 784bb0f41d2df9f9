/*
 * A protected file below the top may be deleted, since its whole directory may be about to go. But
 * tar(1) and git also delete a file in order to replace it, and the new one is then refused. So the
 * broker remembers what it has just deleted, and puts that back when it refuses the name.
 *
 * It does so only if nothing else has been written meanwhile. While a config or a .git file is
 * gone, nothing guards the hooks that it leads to, so the command could write its own.
 *
 * It keeps the content and not a descriptor, which on NFS would keep the directory from going.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "launcher/broker/internal.h"

enum { MAX_REMOVED_BYTES = 16 << 20 };

/* Once the rule has lapsed, a file there is the command's own, which must not come back unchecked.
 */
static bool has_nested_rule(const struct server *server, const struct lookup *file)
{
    return file->rule->denial == DENIAL_NESTED && !rules_allow_writing(server, file->path);
}

void removal_remember(const struct call *call)
{
    struct server *server = call->task.server;
    const struct lookup *file = &call->target;
    if (call->kind != CALL_UNLINK || !S_ISREG(lookup_type(file)) || !has_nested_rule(server, file))
        return;
    /* The count comes first, since another thread may be deleting the same file. */
    struct deleted_file removal = {.writes = server->writes + 1};
    removal.mode = file->status.stx_mode & 0777;
    size_t size = file->status.stx_size;
    SCOPED_FD fd = openat(file->parent, file->leaf, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && size <= MAX_REMOVED_BYTES && read_all(fd, &removal.content, size) == 0)
        text_add(&removal.path, file->path);
    pthread_mutex_lock(&server->lock);
    text_free(&server->removal.path);
    text_free(&server->removal.content);
    server->removal = removal;
    pthread_mutex_unlock(&server->lock);
}

/* In a protected directory, the sandbox's own mount is read-only. */
static int create_again(const struct server *server, const struct lookup *file)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    int fd = openat(file->parent, file->leaf, flags, 0600);
    if (fd >= 0 || errno != EROFS)
        return fd;
    SCOPED_FD parent = open_unmasked_parent(server, file);
    return parent < 0 ? -1 : openat(parent, file->leaf, flags, 0600);
}

void removal_undo(const struct call *call)
{
    struct server *server = call->task.server;
    const struct lookup *file = &call->target;
    const struct deleted_file *removal = &server->removal;
    if (!call->is_exclusive || !(file->use & USE_CREATE) || file->exists ||
        removal->writes != server->writes || !removal->path.length ||
        strcmp(removal->path.bytes, file->path) != 0)
        return;
    SCOPED_FD fd = create_again(server, file);
    if (fd < 0 ? errno != EEXIST
               : write_all(fd, removal->content.bytes, removal->content.length) < 0 ||
                     fchmod(fd, removal->mode) < 0)
        broker_warn(server, "cannot put %.1024s back: %s", file->path, strerror(errno));
    git_forget_roles(server);
}
