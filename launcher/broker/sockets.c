/*
 * Sockets, for a sandbox with no network namespace.
 *
 * bind(2), listen(2) and connect(2) cannot be left to the kernel, since the command could change
 * the address or the descriptor after the check. Docker refuses pidfd_getfd(2), so the broker
 * cannot take the command's socket either. It therefore makes every socket itself, keeps a copy
 * until that is connected or listens, finds the copy by its inode, and makes these calls on the
 * copy.
 *
 * Of the internet's protocols it makes only TCP, because a datagram's destination is an argument of
 * each sendmsg(2). netbridge/loopback.c decides where a TCP socket is bound and connected. The
 * broker's own Landlock domain, which contains the command's, enforces unix_sockets = private.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "netbridge/io/io.h"

enum { MAX_COPIES = 4096, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

struct copy {
    struct list node;
    struct loopback_socket socket;
    struct statx status;
    bool is_for_udp;
    pid_t tid;  /* This task made the last call on it, */
    int number; /* with this descriptor. */
};

struct sockets {
    pthread_mutex_t lock;
    struct list copies; /* The oldest comes first. One that a call is using is not in the list. */
    size_t count, limit;
    pthread_mutex_t listen_lock;
};

/* One call of the command's. The functions that take it return an errno, or 0. */
struct job {
    struct call *call;
    struct copy *copy;
    struct socket_address address;
};

static const struct outcome to_kernel = {.kind = OUTCOME_CONTINUE};

static bool is_tcp(const struct copy *copy)
{
    return copy->socket.family == AF_INET || copy->socket.family == AF_INET6;
}

/* ---- The copies ---- */

static void free_copy(struct copy *copy)
{
    close_fd(&copy->socket.fd);
    free(copy);
}

static struct copy *unlist(struct sockets *sockets, struct copy *copy)
{
    list_remove(&copy->node);
    sockets->count--;
    return copy;
}

/* Nothing tells the broker that the command has closed a socket, so the oldest copy makes room. */
static void keep_copy(struct sockets *sockets, struct copy *copy)
{
    pthread_mutex_lock(&sockets->lock);
    if (sockets->count >= sockets->limit)
        free_copy(unlist(sockets, CONTAINER_OF(sockets->copies.next, struct copy, node)));
    list_append(&sockets->copies, &copy->node);
    sockets->count++;
    pthread_mutex_unlock(&sockets->lock);
}

/* The job gets no copy if the socket is connected, listens or is inherited. */
static int take_copy(struct job *job, int number)
{
    struct task *task = &job->call->task;
    struct sockets *sockets = task->server->sockets;
    struct statx status;
    SCOPED_FD file = number < 0 ? -1 : task_open(task, number);
    if (file < 0 || examine(file, "", &status) < 0)
        return number < 0 ? EBADF : errno;
    if (!S_ISSOCK(status.stx_mode))
        return ENOTSOCK;
    pthread_mutex_lock(&sockets->lock);
    for (struct list *at = sockets->copies.previous; !job->copy && at != &sockets->copies;) {
        struct copy *copy = CONTAINER_OF(at, struct copy, node);
        at = at->previous;
        if (is_same_inode(&copy->status, &status))
            job->copy = unlist(sockets, copy);
    }
    pthread_mutex_unlock(&sockets->lock);
    if (job->copy) {
        job->copy->tid = task->tid;
        job->copy->number = number;
    }
    return 0;
}

static bool seems_closed(const struct server *server, const struct copy *copy)
{
    char name[40];
    struct statx status;
    (void)snprintf(name, sizeof name, "%d/fd/%d", copy->tid, copy->number);
    SCOPED_FD file = open_as_tracer(server->proc, name, O_PATH);
    return file < 0 || examine(file, "", &status) < 0 || !is_same_inode(&status, &copy->status);
}

/* Programs bind a port only to see that it is free, close it, and then bind it again. */
static void drop_closed_copies(const struct server *server, uint16_t port)
{
    struct sockets *sockets = server->sockets;
    pthread_mutex_lock(&sockets->lock);
    LIST_FOR_EACH (struct copy, copy, &sockets->copies)
        if (copy->socket.is_bound && copy->socket.port == port && seems_closed(server, copy))
            free_copy(unlist(sockets, copy));
    pthread_mutex_unlock(&sockets->lock);
}

void sockets_open(struct server *server)
{
    struct sockets *sockets = allocate(sizeof *sockets);
    long descriptors = raise_fd_limit();
    *sockets = (struct sockets){PTHREAD_MUTEX_INITIALIZER, .listen_lock = PTHREAD_MUTEX_INITIALIZER,
                                .limit = (size_t)MIN(MAX_COPIES, descriptors / 2)};
    list_init(&sockets->copies);
    server->sockets = sockets;
}

/* ---- The calls ---- */

static int argument_of(const struct job *job, unsigned index)
{
    return (int)job->call->data->args[index];
}

static int objection_to_socket(const struct plan *plan, int family, int type, int protocol)
{
    if (family == AF_UNIX && plan->refuses_unix_datagrams)
        return type == SOCK_STREAM || type == SOCK_SEQPACKET ? 0 : EPERM;
    if (family == AF_UNIX)
        return plan->sockets == SOCKETS_NO_UNIX ? EPERM : 0;
    /* getifaddrs(3) needs it. With no capability, it can change nothing and reach no process. */
    if (family == AF_NETLINK)
        return protocol == NETLINK_ROUTE ? 0 : EPROTONOSUPPORT;
    if (family != AF_INET && family != AF_INET6)
        return EPERM;
    bool is_known = (type == SOCK_STREAM && (!protocol || protocol == IPPROTO_TCP)) ||
                    (type == SOCK_DGRAM && (!protocol || protocol == IPPROTO_UDP));
    return is_known ? 0 : EPROTONOSUPPORT;
}

/*
 * An IP option or a routing header could send even a packet for loopback through another host.
 * SO_BINDTODEVICE prevents that, and undoing it takes CAP_NET_RAW.
 *
 * Java and if_nametoindex(3) open a UDP socket only to ask about interfaces; see netdevice(7). A
 * netlink socket answers those ioctls too, and can send no packet.
 */
static int make_socket(struct job *job)
{
    struct copy *copy = job->copy;
    int type = argument_of(job, 1), protocol = argument_of(job, 2);
    copy->is_for_udp = is_tcp(copy) && (type & ~SOCKET_FLAGS) == SOCK_DGRAM;
    if (copy->is_for_udp) {
        copy->socket.family = AF_NETLINK;
        protocol = NETLINK_ROUTE;
    }
    int fd = socket(copy->socket.family, type | SOCK_CLOEXEC, protocol);
    copy->socket.fd = fd;
    if (fd < 0 || examine(fd, "", &copy->status) < 0 ||
        (is_tcp(copy) && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo") < 0))
        return errno;
    return 0;
}

static struct outcome answer_socket(struct job *job)
{
    const struct server *server = job->call->task.server;
    int family = argument_of(job, 0), type = argument_of(job, 1);
    if (!server->loopback && family != AF_UNIX)
        return to_kernel;
    int error =
        objection_to_socket(server->plan, family, type & ~SOCKET_FLAGS, argument_of(job, 2));
    if (error)
        return outcome_error(error);
    job->copy = allocate(sizeof *job->copy);
    job->copy->socket = (struct loopback_socket){.fd = -1, .family = family};
    job->call->flags = type & SOCK_CLOEXEC ? O_CLOEXEC : 0;
    error = make_socket(job);
    if (!error)
        return outcome_fd(fcntl(job->copy->socket.fd, F_DUPFD_CLOEXEC, 0));
    close_fd(&job->copy->socket.fd);
    return outcome_error(error);
}

/* The address is read once, and only this copy of it is used. */
static int read_address(struct job *job)
{
    struct sockaddr_storage given = {0};
    int family = job->copy->socket.family;
    size_t length = (uint32_t)argument_of(job, 2);
    size_t least = family == AF_INET    ? sizeof job->address.ipv4
                   : family == AF_INET6 ? offsetof(struct sockaddr_in6, sin6_scope_id)
                                        : sizeof given.ss_family;
    if (length < least || length > (family == AF_UNIX ? sizeof job->address.local : sizeof given))
        return EINVAL;
    if (task_read(&job->call->task, call_argument(job->call->data, 2), &given, length) < 0)
        return errno;
    memcpy(&job->address.local, &given, sizeof job->address.local);
    job->address.length = (socklen_t)MIN(length, sizeof job->address.local);
    if (!task_is_waiting(&job->call->task))
        return ESRCH;
    return given.ss_family == family ? 0 : is_tcp(job->copy) ? EAFNOSUPPORT : EINVAL;
}

static bool has_path(const struct job *job)
{
    return job->copy->socket.family == AF_UNIX && job->address.local.sun_path[0];
}

static uint16_t port_of(const struct job *job)
{
    return is_tcp(job->copy) ? ntohs(job->address.ipv4.sin_port) : 0;
}

static int bind_once(struct job *job)
{
    struct loopback_socket *socket = &job->copy->socket;
    struct address address = address_of_socket(&job->address.any);
    int result = is_tcp(job->copy) ? loopback_bind(job->call->task.server->loopback, socket,
                                                   &address, port_of(job))
                                   : bind(socket->fd, &job->address.any, job->address.length);
    return result < 0 ? errno : 0;
}

static int answer_bind(struct job *job)
{
    struct loopback_socket *socket = &job->copy->socket;
    int error = read_address(job);
    if (error)
        return error;
    if (has_path(job)) {
        job->call->socket = socket->fd;
        job->call->is_exclusive = true;
        return call_decide_on_path(job->call).error;
    }
    error = bind_once(job);
    if (error == EADDRINUSE) {
        drop_closed_copies(job->call->task.server, port_of(job));
        error = bind_once(job);
    }
    socket->is_bound |= !error;
    if (!error && socket->family == AF_NETLINK) /* It needs no connect. */
        close_fd(&socket->fd);
    return error;
}

static int answer_listen(struct job *job)
{
    struct loopback_socket *socket = &job->copy->socket;
    int backlog = argument_of(job, 1);
    if ((is_tcp(job->copy) ? loopback_listen(job->call->task.server->loopback, socket, backlog)
                           : listen(socket->fd, backlog)) < 0)
        return errno;
    close_fd(&socket->fd);
    return 0;
}

/* A blocking connect waits while the server's backlog is full, and a signal must end that. */
static int connect_patiently(struct job *job)
{
    struct call *call = job->call;
    const struct loopback_socket *socket = &job->copy->socket;
    struct address address = address_of_socket(&job->address.any);
    int result;
    call_set_blocked(call, true);
    do
        result = is_tcp(job->copy) ? loopback_connect(socket, &address, port_of(job))
                                   : connect(socket->fd, &job->address.any, job->address.length);
    while (result < 0 && errno == EINTR && !call->interruption);
    int error = result < 0 ? errno : 0;
    call_set_blocked(call, false);
    return error == EINTR ? call->interruption : error;
}

static int connect_tcp(struct job *job)
{
    struct loopback *loopback = job->call->task.server->loopback;
    struct address address = address_of_socket(&job->address.any);
    uint16_t port = port_of(job);
    if (!loopback_find_server(loopback, &address, port))
        return loopback_hand_over(loopback, &job->copy->socket, &address, port) < 0 ? errno : 0;
    job->address = socket_address_of(&address, port);
    return connect_patiently(job);
}

static bool is_closed(struct server *server, const struct lookup *socket)
{
    return socket->rule->access == ACCESS_HIDDEN ||
           (socket->rule->is_in_place && private_check(server, socket).error);
}

/* The path is looked up as the task would, and the connection goes to the very file checked. */
static int connect_to_path(struct job *job)
{
    struct lookup *lookup = &job->call->target;
    char *path = job->address.local.sun_path;
    lookup->start = AT_FDCWD;
    lookup->use = USE_FOLLOW | USE_READ;
    lookup->resolve = 0;
    *(char *)mempcpy(lookup->text, path, sizeof job->address.local.sun_path) = '\0';
    int error = lookup_run(&job->call->task, lookup);
    if (!error && (!lookup->exists || is_closed(job->call->task.server, lookup)))
        error = lookup->exists ? EACCES : ENOENT;
    SCOPED_FD file = -1;
    if (!error)
        file = lookup->parent < 0
                   ? take_fd(&lookup->file)
                   : openat(lookup->parent, lookup->leaf, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (!error && file < 0)
        error = errno;
    lookup_release(lookup);
    if (error)
        return error;
    (void)snprintf(path, sizeof job->address.local.sun_path, "/proc/self/fd/%d", file);
    job->address.length = sizeof job->address.local;
    return connect_patiently(job);
}

/* After any other error the command may try again with the same socket. */
static int answer_connect(struct job *job)
{
    int error = read_address(job);
    if (error)
        return error;
    if (is_tcp(job->copy))
        error = connect_tcp(job);
    else
        error = has_path(job) ? connect_to_path(job) : connect_patiently(job);
    if (!error || error == EINPROGRESS || error == EISCONN)
        close_fd(&job->copy->socket.fd);
    return error;
}

/*
 * With mode = host the kernel alone enforces what is left to enforce, which is unix_sockets. A
 * server that was handed a listener calls listen(2) again, and that needs to do nothing.
 */
static struct outcome answer_on_copy(struct job *job, int (*answer)(struct job *job),
                                     int without_copy)
{
    int error = take_copy(job, argument_of(job, 0));
    if (job->copy)
        return outcome_error(job->copy->is_for_udp ? EPERM : answer(job));
    if (!job->call->task.server->loopback)
        return to_kernel;
    return outcome_error(error ? error : without_copy);
}

/*
 * Both options are accepted and ignored. SO_REUSEPORT would let a server share a neighbour's port,
 * and TCP_FASTOPEN_CONNECT would put a connection off until its port may be a neighbour's. The
 * decision rests on registers alone, which the command cannot change.
 */
static struct outcome answer_setsockopt(const struct job *job)
{
    int level = argument_of(job, 1), option = argument_of(job, 2);
    bool is_ignored = (level == SOL_SOCKET && option == SO_REUSEPORT) ||
                      (level == IPPROTO_TCP && option == TCP_FASTOPEN_CONNECT);
    return is_ignored ? outcome_error(0) : to_kernel;
}

static struct outcome answer(struct job *job)
{
    bool is_filtered = job->call->task.server->loopback;
    switch (job->call->type->kind) {
    case CALL_SOCKET:
        return answer_socket(job);
    case CALL_BIND:
        return answer_on_copy(job, answer_bind, EINVAL);
    case CALL_LISTEN:
        return answer_on_copy(job, answer_listen, 0);
    case CALL_CONNECT:
        return answer_on_copy(job, answer_connect, EISCONN);
    case CALL_SET_OPTION:
        return is_filtered ? answer_setsockopt(job) : to_kernel;
    default: /* MSG_FASTOPEN connects. This is the error of a kernel that has it turned off. */
        return is_filtered ? outcome_error(EOPNOTSUPP) : to_kernel;
    }
}

/*
 * The copy is kept or closed before the task goes on, so that its next call finds it so. Workers
 * that share a socket all call listen(2), and none may return while another has the copy.
 */
struct outcome sockets_answer(struct call *call)
{
    struct sockets *sockets = call->task.server->sockets;
    struct job job = {.call = call};
    bool listens = call->type->kind == CALL_LISTEN;
    if (listens)
        pthread_mutex_lock(&sockets->listen_lock);
    struct outcome outcome = answer(&job);
    if (job.copy && job.copy->socket.fd >= 0)
        keep_copy(sockets, job.copy);
    else
        free(job.copy);
    if (listens)
        pthread_mutex_unlock(&sockets->listen_lock);
    return outcome;
}
