/*
 * Tells nsbox of each write that the sandbox refuses and that would otherwise have worked. Creating
 * a name that exists, or removing one that does not, fails with no sandbox too. What a hidden
 * directory holds is never looked up on the host, since the reports would give it away.
 */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "launcher/placeholder.h"
#include "launcher/resolve/resolve.h"

enum { MAX_WARNINGS = 20 };

/* A placeholder may stand at a reserved name. In a brokered tree it is another run's, and masked.
 */
static bool seems_to_exist(const struct lookup *lookup)
{
    mode_t mode = lookup->status.stx_mode;
    bool is_placeholder =
        S_ISLNK(mode) || (mode == PLACEHOLDER_COMMONDIR_MODE && lookup->use & USE_CREATE);
    bool has_mask =
        !lookup->rule->is_brokered || lookup->status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return lookup->exists && !(lookup->rule->is_reserved && has_mask && is_placeholder);
}

bool is_in_hidden_directory(const struct lookup *lookup)
{
    return lookup->rule->access == ACCESS_HIDDEN && !lookup->rule->is_absent;
}

int natural_error(const struct lookup *lookup)
{
    unsigned use = lookup->use;
    mode_t type = lookup_type(lookup);
    if (!use)
        return 0;
    if (!seems_to_exist(lookup))
        return use & USE_CREATE && !(lookup->has_slash && use & USE_NOT_DIRECTORY) ? 0 : ENOENT;
    if (use & USE_CREATE && !(use & USE_REMOVE))
        return EEXIST;
    if (S_ISDIR(type) && use & (USE_NOT_DIRECTORY | USE_LINK))
        return use & USE_LINK ? EPERM : EISDIR;
    if (!S_ISDIR(type) && (use & USE_DIRECTORY || lookup->has_slash))
        return ENOTDIR;
    if (use & (USE_CONTENT | USE_READ) && (S_ISLNK(type) || S_ISSOCK(type)))
        return S_ISLNK(type) ? ELOOP : ENXIO;
    return 0;
}

/* An inherited descriptor leads to the host's own mount, where the Plan does not hold. */
bool mount_refuses(const struct lookup *lookup)
{
    struct statfs mount;
    mode_t type = lookup_type(lookup);
    if (lookup->rule->is_reserved || lookup->use & USE_REMOVE)
        return true;
    if (!lookup->exists)
        return fstatfs(lookup->parent, &mount) < 0 || mount.f_flags & ST_RDONLY;
    SCOPED_FD named = lookup->file >= 0
                          ? -1
                          : openat(lookup->parent, lookup->leaf, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fstatfs(lookup->file >= 0 ? lookup->file : named, &mount) < 0)
        return false;
    if (lookup->use & USE_CONTENT && (S_ISCHR(type) || S_ISBLK(type)))
        return mount.f_flags & ST_NODEV;
    return mount.f_flags & ST_RDONLY && !(lookup->use & USE_CONTENT && S_ISFIFO(type)) &&
           !(lookup->inherited_access & S_IWUSR);
}

/* This comes before the call returns, so that nsbox has the message when the command ends. */
static void send_to_supervisor(const struct call *call, struct refusal *refusal, const char *origin,
                               const char *path)
{
    (void)snprintf(refusal->call, sizeof refusal->call, "%s", call->type->name);
    (void)snprintf(refusal->origin, sizeof refusal->origin, "%s", origin ? origin : "");
    size_t size = strlen(path) + 1;
    memcpy(refusal->path, path, size);
    /* If nsbox has gone, the sandbox is ending too. */
    (void)message_send_payload(call->task.server->channel, BROKER_REFUSED, 0, refusal,
                               offsetof(struct refusal, path) + size);
}

void report_other(const struct call *call, enum refusal_kind kind, const char *path)
{
    const char *key = kind == REFUSED_NAMESPACE ? "allow_nested_user_namespaces" : "unix_sockets";
    if (call->task.server->reports)
        send_to_supervisor(call, &(struct refusal){.kind = kind}, key, path);
}

static void send_refusal(const struct call *call, const struct lookup *lookup, const char *origin,
                         bool fails_anyway)
{
    const struct server *server = call->task.server;
    if (!server->reports || !(lookup->use & USE_ANY_WRITE))
        return;
    bool exists = seems_to_exist(lookup), is_removal = exists && lookup->use & USE_REMOVE;
    size_t parent = path_parent_length(lookup->path);
    struct refusal refusal = {
        .writable_length = is_removal || exists != lookup->exists ? parent : lookup->existing,
        .is_removal = is_removal,
        .may_be_absent = !exists && !(lookup->use & USE_CREATE),
        .fails_anyway = fails_anyway,
        .has_protected_name = lookup->has_protected_name || path_is_protected(lookup->path),
    };
    send_to_supervisor(call, &refusal, origin, lookup->path);
}

void report_denial(const struct call *call, const struct lookup *lookup, const char *origin)
{
    send_refusal(call, lookup, origin, false);
}

/* A path whose directory is absent is still worth a suggestion, as ~/.cache/tool/x is. */
void report_failed_lookup(const struct call *call, const struct lookup *lookup)
{
    const struct access_rule *rule = lookup->rule;
    bool is_hidden = is_in_hidden_directory(lookup);
    if (rule->access != ACCESS_WRITABLE && (is_hidden || lookup->use & USE_CREATE))
        send_refusal(call, lookup, rule->origin, !is_hidden);
}

void broker_warn(const struct server *server, const char *format, ...)
{
    static atomic_int count;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (length >= 0 && count < MAX_WARNINGS && count++ < MAX_WARNINGS)
        (void)message_send_payload(server->channel, BROKER_WARNING, 0, text, strlen(text));
}

/* Root expects to write anywhere, as in a container that has a user's checkout mounted. */
void report_lack_of_permission(const struct call *call)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    const struct lookup *lookup = &call->target;
    char path[LONG_PATH];
    struct statx status;
    if (!call->task.server->reports || !(lookup->use & USE_ANY_WRITE) || geteuid() != 0)
        return;
    size_t length = lookup->use & USE_REMOVE ? path_parent_length(lookup->path) : lookup->existing;
    *(char *)mempcpy(path, lookup->path, length) = '\0';
    if (examine(AT_FDCWD, path, &status) == 0 && status.stx_uid != 0 &&
        !atomic_flag_test_and_set(&has_warned))
        broker_warn(call->task.server, ROOT_LACKS_ACCESS, path, status.stx_uid);
}
