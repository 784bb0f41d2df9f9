/* socat's command line, and its usual form: from a listener to TCP or UNIX-CONNECT. */
#include "netbridge/socat/socat.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum { RUNNING = -1, SPARE_DESCRIPTORS = 16 + 2 * MAX_PIPES };

struct socat_server {
    struct socat *socat;
    struct acceptor acceptor;
    struct listener listener;
    struct pipe_pool pipes;
    struct watch signals;
    int status;
};

struct socat_client {
    struct socat_server *server;
    struct relay relay;
    struct dial *dial;
};

static bool serves_many(const struct socat_server *server)
{
    return server->socat->from.options[SOCAT_FORK] > 0;
}

static void end_client(struct socat_client *client, bool aborts, int status)
{
    if (!serves_many(client->server))
        client->server->status = status;
    dial_close(&client->dial);
    relay_close(&client->relay, aborts);
    acceptor_release(&client->server->acceptor);
    reactor_discard(client->relay.reactor, client);
}

static void check_tunnel(struct socat_client *client, enum tunnel_status status)
{
    bool is_broken = status == TUNNEL_BROKEN;
    if (is_broken && !serves_many(client->server))
        print_warning_as("socat",
                         "the connection was reset, so the stream may have been cut short");
    if (status != TUNNEL_OPEN)
        end_client(client, is_broken, is_broken);
}

static void tunnel_ready(struct relay *relay, struct relay_events events)
{
    check_tunnel(CONTAINER_OF(relay, struct socat_client, relay), tunnel_move(relay, events));
}

static void check_dial(void *context)
{
    struct socat_client *client = context;
    struct dial *dial = client->dial;
    const struct socat_address *to = &client->server->socat->to;
    if (dial->status == DIAL_BUSY)
        return;
    if (dial->status == DIAL_FAILED || socat_set_options(dial->fd, to) < 0) {
        print_warning_as("socat", "cannot connect to %s: %s",
                         to->endpoint.unix_path ? to->endpoint.unix_path : to->endpoint.host.name,
                         dial->status == DIAL_FAILED ? dial->reason : strerror(errno));
        end_client(client, false, 1);
        return;
    }
    client->relay.server.fd = take_fd(&dial->fd);
    dial_close(&client->dial);
    check_tunnel(client, tunnel_start(&client->relay));
}

static void accepted(struct listener *listener, int fd)
{
    struct socat_server *server = CONTAINER_OF(listener, struct socat_server, listener);
    struct socat *socat = server->socat;
    struct socat_client *client = allocate(sizeof *client);
    if (!serves_many(server))
        listener_close(listener);
    client->server = server;
    relay_open(&client->relay, &socat->reactor, &server->pipes, fd, tunnel_ready);
    struct dial_order order = {.target = socat->to.endpoint,
                               .follows_symlinks = true,
                               .context = client,
                               .wake = check_dial};
    client->dial = dial_start(&socat->reactor, &socat->lookups, &order);
    check_dial(client);
}

static int open_listener(const struct socat_address *address)
{
    const struct endpoint *endpoint = &address->endpoint;
    int backlog = address->options[SOCAT_BACKLOG];
    struct socket_address place = socket_address_of(
        address->kind == SOCAT_TCP6_LISTEN ? &any_ipv6 : &any_ipv4, endpoint->port);
    if (endpoint->unix_path && socket_address_of_path(&place, endpoint->unix_path) < 0)
        return -1;
    SCOPED_FD fd = socket_open(place.any.sa_family, SOCK_STREAM);
    if (fd < 0 || socat_set_options(fd, address) < 0 ||
        (!endpoint->unix_path && socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1) < 0) ||
        bind(fd, &place.any, place.length) < 0 ||
        listen(fd, backlog < 0 ? MAX_CONNECTIONS : backlog) < 0)
        return -1;
    return take_fd(&fd);
}

static void signal_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct signalfd_siginfo signal;
    if (read(watch->fd, &signal, sizeof signal) == sizeof signal)
        CONTAINER_OF(watch, struct socat_server, signals)->status = 128 + (int)signal.ssi_signo;
}

/* With `fork`, one process serves every client. Signals are caught to remove the socket's file. */
static int serve(struct socat *socat, struct error *error)
{
    const struct endpoint *place = &socat->from.endpoint;
    struct socat_server server = {.socat = socat,
                                  .pipes.room = MAX_PIPES,
                                  .signals = {.fd = open_ending_signals(), .ready = signal_came},
                                  .status = RUNNING};
    int fd = server.signals.fd < 0 ? -1 : open_listener(&socat->from);
    if (fd < 0 && place->unix_path)
        return fail_errno(error, "cannot listen on %s", place->unix_path);
    if (fd < 0)
        return fail_errno(error, "cannot listen on port %u", place->port);
    acceptor_open(&server.acceptor, &socat->reactor, raise_fd_limit() - SPARE_DESCRIPTORS,
                  accepted);
    listener_start(&server.listener, &server.acceptor, fd);
    reactor_watch(&socat->reactor, &server.signals, EPOLLIN);
    while (server.status == RUNNING)
        reactor_turn(&socat->reactor, -1);
    if (place->unix_path)
        (void)unlink(place->unix_path);
    return server.status;
}

static int run(struct socat *socat, int argc, char **argv, struct error *error)
{
    for (int i = 1; i < argc; i++)
        if (argv[i][0] == '-' && argv[i][1] && argv[i][1] != ',')
            return fail(error, "the option \"%s\" is not supported by nsbox's socat", argv[i]);
    if (argc != 3)
        return fail(error, "expected two addresses");
    if (socat_parse_address(&socat->from, argv[1], error) < 0 ||
        socat_parse_address(&socat->to, argv[2], error) < 0)
        return -1;
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || reactor_open(&socat->reactor) < 0 ||
        lookup_pool_open(&socat->lookups, &socat->reactor) < 0)
        return fail_errno(error, "cannot start");
    if (socat->from.kind == SOCAT_STDIO && socat->to.kind == SOCAT_PROXY)
        return socat_through_proxy(socat, error);
    if (socat->from.kind <= SOCAT_UNIX_LISTEN &&
        (socat->to.kind == SOCAT_TCP || socat->to.kind == SOCAT_UNIX_CONNECT))
        return serve(socat, error);
    /* Parsing has cut each argument down to its type. */
    return fail(error, "relaying from \"%s\" to \"%s\" is not supported", argv[1], argv[2]);
}

int socat_main(int argc, char **argv)
{
    struct error error;
    struct socat socat;
    int status = run(&socat, argc, argv, &error);
    if (status < 0)
        print_warning_as("socat", "%s", error.text);
    return status < 0 ? 1 : status;
}
