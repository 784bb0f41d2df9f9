/*
 * The bridge's side of loopback.c. With no network namespace it has no listeners inside. The broker
 * asks it about each address that the command dials, and then passes it the accepted socket.
 */
#include "netbridge/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum { MAX_HOSTS_SIZE = 16 << 20 };

/* Takes the next word of a line of /etc/hosts. */
static bool take_host(char **line, struct host *host)
{
    *line += strspn(*line, " \t\r");
    size_t length = strcspn(*line, " \t\r#");
    *line += length;
    return length && host_parse(host, *line - length, length);
}

/*
 * A client that finds a name in /etc/hosts dials the real address, which no mount can prevent here.
 * If the rules allow every name of that address, the client is treated as asking for the first that
 * is inspected, or else for the first.
 */
static void name_from_hosts_file(const struct rules *rules, struct host *dialled, uint16_t port)
{
    struct text file = {0};
    const struct inspection *inspection = &rules->plan->inspection;
    struct host name, first = *dialled;
    bool is_allowed = read_file(AT_FDCWD, "/etc/hosts", &file, MAX_HOSTS_SIZE) == 0;
    for (char *rest = file.bytes, *line; is_allowed && (line = strsep(&rest, "\n"));) {
        if (!take_host(&line, &name) || strcmp(name.name, dialled->name) != 0)
            continue;
        while (is_allowed && take_host(&line, &name)) {
            is_allowed = rules_decide(rules, &name, port).verdict == VERDICT_ALLOW;
            if (first.is_address ||
                (is_inspected(inspection, &name, port) && !is_inspected(inspection, &first, port)))
                first = name;
        }
    }
    text_free(&file);
    if (is_allowed)
        *dialled = first;
}

/* Whichever name server /etc/resolv.conf names, the stub resolver answers in its place. */
static bool is_for_stub(const struct bridge *bridge, const struct host *host, uint16_t port)
{
    const struct domain_rule *rule = rule_matching(&bridge->rules.allowed, host, port);
    return port == DNS_PORT && host->is_address && !(rule && rule->pattern.port);
}

/* Returns false if nothing would listen there. The service may point to `dialled`. */
static bool find_service(const struct bridge *bridge, struct host *dialled, uint16_t port,
                         struct service *service)
{
    const struct address *address = &dialled->address;
    const struct host *host = stub_real_host(bridge->stub, dialled);
    const struct listener_spec *spec = listeners_find(&bridge->listeners, address, port);
    *service = (struct service){SERVICE_DIRECT, host, port, NULL};
    if (spec) {
        *service = spec->service;
        service->host = service->host ? service->host : dialled;
        return true;
    }
    if (is_for_stub(bridge, host, port)) {
        service->kind = SERVICE_DNS;
        return true;
    }
    if (host != dialled || address_is_loopback(address))
        return host != dialled;
    if (address_in_range(address, &synthetic_range)) /* The stub resolver has forgotten it. */
        return rule_naming(&bridge->rules.allowed, host, port);
    if (!rules_decide(&bridge->rules, host, port).rule)
        name_from_hosts_file(&bridge->rules, dialled, port);
    return true;
}

/* Returns the errno of the command's connect(2). An allowed connection is decided again later. */
static int answer_for(const struct bridge *bridge, const struct service *service)
{
    const struct host *host = service->host;
    if (service->kind != SERVICE_DIRECT)
        return 0;
    struct decision decision = rules_decide(&bridge->rules, host, service->port);
    if (decision.verdict != VERDICT_DENY)
        return 0;
    bool can_be_allowed = !decision.rule && is_worth_allowing(&bridge->guard, host, service->port);
    bridge_report(bridge, &(struct network_event){VERDICT_DENY, host->name, service->port,
                                                  decision.reason, can_be_allowed, NULL});
    return host->is_address ? ENETUNREACH : ECONNREFUSED;
}

static void message_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    struct bridge *bridge = CONTAINER_OF(listener->acceptor, struct bridge, acceptor);
    struct message message;
    struct address address;
    struct host dialled;
    struct service service;
    SCOPED_FD fd = -1;
    if (bridge->acceptor.room <= 0) {
        listener_pause(listener);
        return;
    }
    if (message_receive(watch->fd, &message, &fd, 1) < 0 || fd < 0 ||
        message.length != sizeof address)
        return;
    memcpy(&address, message.payload, sizeof address);
    host_from_address(&dialled, &address);
    bool is_served = find_service(bridge, &dialled, (uint16_t)message.value, &service);
    if (message.type == BRIDGE_MAY_CONNECT) {
        if (!is_served)
            resets_report(bridge, &address, (uint16_t)message.value);
        (void)message_send(fd, BRIDGE_MAY_CONNECT,
                           is_served ? answer_for(bridge, &service) : ECONNREFUSED);
    } else if (is_served) {
        bridge->acceptor.room--;
        connection_open(bridge, take_fd(&fd), &service);
    }
}

void handover_start(struct bridge *bridge, const struct listener_spec *spec)
{
    bridge_listen(bridge, spec)->listener.watch.ready = message_came;
}
