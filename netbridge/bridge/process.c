#include "netbridge/bridge/process.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/base.h"
#include "netbridge/bridge/confine.h"
#include "netbridge/bridge/proxy.h"
#include "netbridge/bridge/stub.h"
#include "netbridge/bridge/tail.h"
#include "netbridge/inside.h"
#include "netbridge/io/routing.h"
#include "netbridge/io/socket.h"

enum { SPARE_DESCRIPTORS = 24, FINISH_ACCEPTING_MS = 5000, FINISH_TURN_MS = 10 };

static void send_notice(int control, struct notice *notice, const char *reason)
{
    snprintf(notice->reason, sizeof notice->reason, "%s", reason ? reason : "");
    size_t length = offsetof(struct notice, reason) + strlen(notice->reason);
    if (send_with_fds(control, notice, length, NULL, 0) < 0)
        _exit(EXIT_SETUP);
}

void bridge_report(const struct bridge *bridge, const struct network_event *event)
{
    if (!bridge->reports)
        return;
    struct notice notice = {.verdict = (uint8_t)event->verdict,
                            .can_be_allowed = event->can_be_allowed,
                            .port = event->port};
    snprintf(notice.host, sizeof notice.host, "%s", event->host);
    send_notice(bridge->control.fd, &notice, event->reason);
}

void bridge_report_cut(const struct bridge *bridge, const struct host *host, uint16_t port,
                       const char *reason)
{
    struct notice notice = {.kind = NOTICE_CUT};
    struct text place = {0};
    text_add_authority(&place, host, port);
    snprintf(notice.host, sizeof notice.host, "%s", place.bytes);
    text_free(&place);
    send_notice(bridge->control.fd, &notice, reason);
}

static void accepted(struct listener *listener, int fd)
{
    const struct entrance *entrance = CONTAINER_OF(listener, struct entrance, listener);
    const struct door *door = &entrance->door;
    struct connection *connection = connection_open(entrance->bridge, fd);
    /* A bridged or published port goes by this name in messages. */
    host_from_address(&connection->host, &door->address);
    connection->port = door->port;
    if (door->kind == DOOR_PROXY)
        proxy_await_request(connection);
    else if (door->kind == DOOR_NAMES_TCP)
        stub_await_query(connection);
    else if (door->kind == DOOR_DIRECT)
        connection_request(connection, door->host, door->port);
    else if (door->kind == DOOR_BRIDGE)
        connection_lead_out(connection, door->target);
    else
        connection_lead_in(connection, door->inside_port);
}

struct entrance *bridge_serve(struct bridge *bridge, const struct door *door)
{
    struct entrance *entrance = allocate(sizeof *entrance);
    entrance->bridge = bridge;
    entrance->door = *door;
    listener_start(&entrance->listener, &bridge->gate, door->fd, accepted);
    return entrance;
}

struct entrance *bridge_open_door(struct bridge *bridge, struct door door)
{
    struct error ignored;
    door_open(&door, inside_socket(bridge->inside, address_family(&door.address)), &ignored);
    return door.fd < 0 ? NULL : bridge_serve(bridge, &door);
}

/* What cannot be opened is still reached through the proxy. */
static void open_doors_of(struct bridge *bridge, const struct domain_rule *rule)
{
    size_t opened = bridge->doors.count;
    doors_add_rule(&bridge->doors, rule, &bridge->ports);
    if (opened < bridge->doors.count && door_needs_address(&bridge->doors.items[opened])) {
        SCOPED_FD routing = inside_socket(bridge->inside, AF_NETLINK);
        routing_add_to_loopback(routing, &(struct address_range){rule->pattern.host.address, 128});
    }
    while (opened < bridge->doors.count)
        bridge_open_door(bridge, bridge->doors.items[opened++]);
}

static void amend(struct bridge *bridge, const struct amendment *amendment)
{
    struct domain_rule *rule = allocate(sizeof *rule);
    *rule = (struct domain_rule){.pattern = amendment->pattern, .origin = "--control-fd"};
    rules_add(&bridge->rules, amendment->verdict, rule);
    port_set_add(&bridge->ports, rule->pattern.port);
    if (amendment->verdict == VERDICT_ALLOW)
        open_doors_of(bridge, rule);
    connections_settle_asks(bridge);
}

/* Takes all that wait, so that no client is judged without a rule that came before it. */
static void control_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct bridge *bridge = CONTAINER_OF(watch, struct bridge, control);
    struct amendment amendment;
    ssize_t length;
    while ((length = recv(watch->fd, &amendment, sizeof amendment, MSG_DONTWAIT)) > 0) {
        if (length == sizeof amendment)
            amend(bridge, &amendment);
        else
            bridge->is_finishing = true;
    }
    if (length == 0 || errno != EAGAIN) {
        bridge->is_finishing = true;
        reactor_watch(&bridge->reactor, watch, 0);
    }
}

/* An eighth of the descriptors is for stand-in listeners, a little for pipes, the rest for clients.
 */
static int bridge_open(struct bridge *bridge, struct error *error)
{
    long descriptors = raise_fd_limit();
    descriptors = MAX(0, descriptors - SPARE_DESCRIPTORS - (long)bridge->doors.count);
    long for_names = descriptors / 8;
    bridge->pipes.room = (size_t)MIN(descriptors / 64, MAX_PIPES);
    bridge->guard = (struct guard){&bridge->rules, routing_is_local, routing_open()};
    if (bridge->guard.routing < 0 || reactor_open(&bridge->reactor) < 0 ||
        lookups_open(&bridge->lookups, &bridge->reactor) < 0)
        return fail_errno(error, "cannot set it up");
    gate_open(&bridge->gate, &bridge->reactor,
              descriptors - for_names - 2 * (long)bridge->pipes.room);
    struct utsname system;
    if (uname(&system) < 0 ||
        !host_parse(&bridge->own_name, system.nodename, strlen(system.nodename)))
        bridge->own_name = (struct host){0};
    rules_open(&bridge->rules, bridge->policy);
    port_set_open(&bridge->ports, bridge->policy);
    list_init(&bridge->connections);
    list_init(&bridge->asking);
    reactor_watch(&bridge->reactor, &bridge->control, EPOLLIN);
    FOR_EACH (door, &bridge->doors) {
        if (door->kind == DOOR_NAMES)
            bridge->stub = stub_open(bridge, door->fd, (size_t)for_names);
        else if (door->fd >= 0)
            bridge_serve(bridge, door);
    }
    return 0;
}

/* Clients may still wait in a listener's queue, and those of a published port may keep coming. */
static void finish(struct bridge *bridge)
{
    int64_t start = now_ms();
    int64_t deadline = 0;
    for (int timeout = 0;;) {
        size_t accepted_before = bridge->accepted;
        reactor_turn(&bridge->reactor, timeout);
        if (!deadline && !bridge->control.events)
            deadline = now_ms() + HURRY_MS;
        bool is_late = ms_until(deadline) == 0;
        tails_check(bridge, is_late);
        bool is_quiet = list_is_empty(&bridge->connections);
        bool may_have_more =
            bridge->accepted != accepted_before && now_ms() - start < FINISH_ACCEPTING_MS;
        if (is_late || (is_quiet && !may_have_more))
            return;
        timeout = is_quiet ? 0 : FINISH_TURN_MS;
    }
}

void bridge_main(const struct bridge_setup *setup)
{
    struct error error;
    struct bridge bridge = {.policy = setup->policy,
                            .doors = setup->doors,
                            .control = {.fd = setup->control, .ready = control_ready},
                            .inside = setup->inside,
                            .reports = setup->reports};
    if (detach_from_nsbox(setup, &error) < 0 || bridge_open(&bridge, &error) < 0 ||
        confine_bridge(setup->policy, &error) < 0) {
        send_notice(setup->control, &(struct notice){.kind = NOTICE_FAILURE}, error.text);
        _exit(EXIT_SETUP);
    }
    FOR_EACH (amendment, &setup->amendments)
        amend(&bridge, amendment);
    while (!bridge.is_finishing)
        reactor_turn(&bridge.reactor, -1);
    finish(&bridge);
    _exit(0);
}
