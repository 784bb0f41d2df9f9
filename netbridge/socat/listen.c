#include "netbridge/socat/forms.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/base.h"
#include "netbridge/io/dial.h"
#include "netbridge/io/listener.h"
#include "netbridge/io/relay.h"
#include "netbridge/io/socket.h"

enum { RUNNING = -1, SPARE_DESCRIPTORS = 16 + 2 * MAX_PIPES };

struct server {
    struct socat *socat;
    struct gate gate;
    struct listener listener;
    struct pipe_pool pipes;
    struct watch signals;
    int status;
};

struct client {
    struct server *server;
    struct relay relay;
    bool was_connected;
};

static bool serves_many(const struct server *server)
{
    return server->socat->from.options[SOCAT_FORK] > 0;
}

static void client_ended(struct relay *relay)
{
    struct client *client = CONTAINER_OF(relay, struct client, relay);
    if (!serves_many(client->server)) {
        if (relay->was_aborted)
            print_warning_as("socat",
                             "the connection was reset, so the stream may have been cut short");
        client->server->status = !client->was_connected || relay->was_aborted;
    }
    gate_leave(&client->server->gate);
    reactor_discard(relay->reactor, client);
}

static void failed(void *context, int error, const char *reason)
{
    (void)error;
    struct client *client = context;
    const struct endpoint *target = &client->server->socat->to.endpoint;
    print_warning_as("socat", "cannot connect to %s: %s",
                     target->unix_path ? target->unix_path : target->host.name, reason);
    relay_close(&client->relay);
}

static void connected(void *context, int fd)
{
    struct client *client = context;
    client->relay.server.fd = fd;
    client->was_connected = socat_set_options(fd, &client->server->socat->to) == 0;
    if (client->was_connected)
        relay_tunnel(&client->relay);
    else
        failed(client, errno, strerror(errno));
}

static void accepted(struct listener *listener, int fd)
{
    struct server *server = CONTAINER_OF(listener, struct server, listener);
    struct socat *socat = server->socat;
    struct client *client = allocate(sizeof *client);
    if (!serves_many(server))
        listener_close(listener);
    client->server = server;
    relay_open(&client->relay, &socat->reactor, &server->pipes, fd, client_ended);
    dial_start(&socat->reactor, &socat->lookups,
               &(struct dial_order){.target = socat->to.endpoint,
                                    .follows_links = true,
                                    .context = client,
                                    .connected = connected,
                                    .failed = failed});
}

static int open_listener(const struct socat_address *address)
{
    static const struct address any_ipv4 = {{[10] = 0xff, 0xff}};
    static const struct address any_ipv6;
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
        CONTAINER_OF(watch, struct server, signals)->status = 128 + (int)signal.ssi_signo;
}

/* So that the socket's file is removed. A signal that the caller ignores stays ignored. */
static int catch_signals(void)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&caught, endings[i]);
    }
    return sigprocmask(SIG_BLOCK, &caught, NULL) < 0 ? -1 : signalfd(-1, &caught, SFD_CLOEXEC);
}

int socat_relay(struct socat *socat, struct error *error)
{
    const struct endpoint *place = &socat->from.endpoint;
    struct server server = {.socat = socat,
                            .pipes.room = MAX_PIPES,
                            .signals = {.fd = catch_signals(), .ready = signal_came},
                            .status = RUNNING};
    int fd = server.signals.fd < 0 ? -1 : open_listener(&socat->from);
    if (fd < 0 && place->unix_path)
        return fail_errno(error, "cannot listen on %s", place->unix_path);
    if (fd < 0)
        return fail_errno(error, "cannot listen on port %u", place->port);
    gate_open(&server.gate, &socat->reactor, raise_fd_limit() - SPARE_DESCRIPTORS);
    listener_start(&server.listener, &server.gate, fd, accepted);
    reactor_watch(&socat->reactor, &server.signals, EPOLLIN);
    while (server.status == RUNNING)
        reactor_turn(&socat->reactor, -1);
    if (place->unix_path)
        (void)unlink(place->unix_path);
    return server.status;
}
