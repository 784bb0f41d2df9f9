/*
 * Unix sockets, for `syslog` (see launcher/supervise/syslog.c) and for the reports.
 *
 * Where the command may have no Unix socket, the broker normally refuses socket(2). Two kinds of
 * request get a socket that leads nowhere instead, since only the address shows what they are for:
 *
 * - A datagram socket, under `syslog`. A connect(2) to /dev/log replaces it.
 * - The kind with which glibc looks for nscd, in a run with reports. Every program that looks up a
 *   user or a host does that and does without, so it must not be reported. Node and Go ask for the
 *   same kind, and get their EPERM from connect(2) or bind(2).
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "launcher/broker/internal.h"

enum { SOCKET_FLAGS = SOCK_CLOEXEC | SOCK_NONBLOCK };

int unix_read_address(struct call *call)
{
    struct sockaddr_un address = {0};
    unsigned position = call->type->target.path;
    size_t length = (uint32_t)call_argument(call->data, position + 1U);
    if (length > sizeof address ||
        task_read(&call->task, call_argument(call->data, position), &address, length) < 0 ||
        address.sun_family != AF_UNIX)
        return -1;
    call->target.start = AT_FDCWD;
    *(char *)mempcpy(call->target.text, address.sun_path, sizeof address.sun_path) = '\0';
    return 0;
}

static struct outcome answer_socket(struct call *call, int type)
{
    const struct server *server = call->task.server;
    call->flags = type & SOCK_CLOEXEC ? O_CLOEXEC : 0;
    if ((server->plan->has_syslog && (type & ~SOCKET_FLAGS) == SOCK_DGRAM) ||
        (server->reports && type == (SOCK_STREAM | SOCKET_FLAGS)))
        return outcome_fd(fcntl(server->unconnected, F_DUPFD_CLOEXEC, 0));
    report_other(call, REFUSED_UNIX_SOCKET, "");
    return outcome_error(EPERM);
}

static bool leads_nowhere(struct task *task, int number)
{
    struct statx given, own;
    SCOPED_FD file = number < 0 ? -1 : task_open(task, number);
    return file >= 0 && examine(file, "", &given) == 0 &&
           examine(task->server->unconnected, "", &own) == 0 && is_same_inode(&given, &own);
}

/* libc tries each of these by itself, and reads /etc if it fails. */
static bool is_name_service(const char *path)
{
    static const char *const places[] = {"/var/run/nscd", "/run/systemd/userdb",
                                         "/run/systemd/resolve", "/var/lib/sss"};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (path_is_within(path, places[i]))
            return true;
    return false;
}

/* The command cannot have made a socket where it cannot write. */
static bool is_closed_host_socket(const struct plan *plan, const struct lookup *lookup)
{
    FOR_EACH (allowed, &plan->host_sockets)
        if (path_is_within(lookup->path, *allowed))
            return false;
    return S_ISSOCK(lookup_type(lookup)) && lookup->rule->access == ACCESS_READ_ONLY;
}

/* A connect to a path that is absent fails with no sandbox too. */
static void report_connect(struct call *call)
{
    const struct plan *plan = call->task.server->plan;
    struct lookup *lookup = &call->target;
    lookup->use = USE_FOLLOW;
    lookup->resolve = 0;
    if (is_name_service(lookup->text))
        return;
    if (lookup_run(&call->task, lookup) == 0 && lookup->exists) {
        if (is_closed_host_socket(plan, lookup))
            report_other(call, REFUSED_HOST_SOCKET, lookup->path);
        else if (plan->sockets == SOCKETS_NO_UNIX)
            report_other(call, REFUSED_UNIX_SOCKET, lookup->path);
    }
    lookup_release(lookup);
}

/* An abstract name is read as an empty path. */
static bool answer_address(struct call *call, int number, struct outcome *outcome)
{
    const struct server *server = call->task.server;
    const struct plan *plan = server->plan;
    if (!(server->reports || plan->has_syslog) || unix_read_address(call) < 0)
        return false;
    bool connects_to_path = call->type->kind == CALL_CONNECT && call->target.text[0];
    if (plan->has_syslog && connects_to_path && strcmp(call->target.text, SYSLOG_PATH) == 0) {
        *outcome = outcome_of(task_replace_fd(&call->task, number, server->log));
        return true;
    }
    if (!server->reports)
        return false;
    bool is_refused = plan->sockets == SOCKETS_NO_UNIX && leads_nowhere(&call->task, number);
    if (connects_to_path && (is_refused || plan->sockets == SOCKETS_PRIVATE_UNIX))
        report_connect(call);
    else if (is_refused)
        report_other(call, REFUSED_UNIX_SOCKET, "");
    *outcome = outcome_error(EPERM);
    return is_refused;
}

bool unix_answer(struct call *call, struct outcome *outcome)
{
    enum file_call_kind kind = call->type->kind;
    int value = (int)call_argument(call->data, call->type->value);
    if (kind == CALL_CONNECT || kind == CALL_BIND)
        return answer_address(call, value, outcome);
    if (kind != CALL_SOCKET || (int)call_argument(call->data, 1) != AF_UNIX ||
        call->task.server->plan->sockets != SOCKETS_NO_UNIX)
        return false;
    *outcome = answer_socket(call, value);
    return true;
}
