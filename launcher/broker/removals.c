/*
 * A protected file below the top may be deleted, since its whole directory may be about to go. But
 * tar(1) and git also delete a file in order to replace it, and the new one is then refused. So the
 * broker remembers what it has deleted, and puts that back when it refuses the name.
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
    struct deleted_file removal = {.mode = file->status.stx_mode & 0777};
    size_t size = file->status.stx_size;
    SCOPED_FD fd = openat(file->parent, file->leaf, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool is_read = fd >= 0 && size < MAX_REMOVED_BYTES && read_all(fd, &removal.content, size) == 0;
    size += sizeof removal + strlen(file->path);
    pthread_mutex_lock(&server->lock);
    if (is_read && server->removed_bytes + size <= MAX_REMOVED_BYTES) {
        server->removed_bytes += size;
        removal.path = arena_copy(&server->arena, file->path);
        ARRAY_PUSH(&server->removals, removal);
    } else {
        text_free(&removal.content);
    }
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
    struct deleted_file latest = {0};
    if (!(file->use & USE_CREATE) || file->exists || !has_nested_rule(server, file))
        return;
    pthread_mutex_lock(&server->lock);
    FOR_EACH (removal, &server->removals)
        if (strcmp(removal->path, file->path) == 0)
            latest = *removal;
    pthread_mutex_unlock(&server->lock);
    if (!latest.path)
        return;
    SCOPED_FD fd = create_again(server, file);
    if (fd < 0 ? errno != EEXIST
               : write_all(fd, latest.content.bytes, latest.content.length) < 0 ||
                     fchmod(fd, latest.mode) < 0)
        broker_warn(server, "cannot put %.1024s back: %s", file->path, strerror(errno));
}
