/*
 * The bridge process. It parses hostile bytes outside the sandbox with the user's rights, so it
 * confines itself before it accepts a client. One thread then serves every connection from an epoll
 * loop; only name lookups have threads of their own.
 */
#include "netbridge/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "seccomp/filter.h"

enum { SPARE_DESCRIPTORS = 24, FINISH_ACCEPTING_MS = 5000, FINISH_TURN_MS = 10 };

/* ---- Confinement ---- */

/* No socket may get the number of a standard stream, or a warning would go to its peer. */
static int plug_standard_streams(void)
{
    for (;;) {
        int fd = eventfd(0, EFD_NONBLOCK);
        if (fd < 0 || fd > STDERR_FILENO)
            return fd < 0 ? -1 : close(fd);
    }
}

/* Leaves nsbox's terminal, signals and descriptors behind, but dies with it. */
static int detach(const struct bridge *bridge, pid_t parent, struct error *error)
{
    sigset_t all;
    int keep[MAX_LISTENERS + 5] = {bridge->control.fd, bridge->inside, bridge->tls};
    size_t count = 3;
    if (bridge->loopback) {
        keep[count++] = bridge->loopback->servers;
        keep[count++] = bridge->loopback->listing;
    }
    FOR_EACH (spec, &bridge->listeners)
        keep[count++] = spec->fd;
    if (sigfillset(&all) < 0 || sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setsid() < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
        prctl(PR_SET_NAME, "nsbox-bridge") < 0 || chdir("/") < 0 ||
        close_other_fds(0, keep, count) < 0 || plug_standard_streams() < 0)
        return fail_errno(error, "cannot detach it");
    return 0;
}

/*
 * The owner of the sandbox's user namespace can bind low ports inside with no capability. Where the
 * sandbox has no user namespace, the caller has capabilities, and the bridge needs this one.
 */
static int keep_only_low_ports(void)
{
    return capabilities_keep(CAPABILITY_BIT(CAP_NET_BIND_SERVICE));
}

static int allow_reading(int ruleset, const char *directory)
{
    SCOPED_FD fd = open(directory, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : -1;
    return landlock_allow(ruleset, fd, LANDLOCK_READ_FILE);
}

/* A Landlock rule on the file itself would be lost when the host replaces that file. */
static int allow_reading_beside(int ruleset, const char *path)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        return 0;
    real[path_parent_length(real)] = '\0';
    return allow_reading(ruleset, real);
}

/* Where the kernel has Landlock, only the directories that configure lookups stay readable. */
static int restrict_reading(void)
{
    SCOPED_FD ruleset =
        landlock_create(LANDLOCK_READ_FILE | LANDLOCK_READ_DIR | LANDLOCK_MAKE_SOCK, 0);
    if (ruleset < 0)
        return landlock_is_absent(errno) ? 0 : -1;
    if (allow_reading(ruleset, "/etc") < 0 || allow_reading(ruleset, "/run") < 0 ||
        allow_reading_beside(ruleset, "/etc/hosts") < 0 ||
        allow_reading_beside(ruleset, "/etc/resolv.conf") < 0)
        return -1;
    return landlock_enforce(ruleset);
}

static bool dials_unix_sockets(const struct network_plan *plan)
{
    FOR_EACH (rule, &plan->bridges)
        if (rule->target.unix_path)
            return true;
    return plan->http_parent.endpoint.unix_path || plan->tunnel_parent.endpoint.unix_path;
}

/* After this the process cannot be traced, start a program or write a file. */
static int confine(const struct network_plan *plan, struct error *error)
{
    if (keep_only_low_ports() < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || restrict_reading() < 0)
        return fail_errno(error, "cannot drop its rights");
    if (!dials_unix_sockets(plan) && filter_install(FILTER_SOCKETS, error) < 0)
        return -1;
    return filter_install(FILTER_BRIDGE, error);
}

/* ---- Serving ---- */

static void accepted(struct listener *listener, int fd)
{
    struct bridge *bridge = CONTAINER_OF(listener->acceptor, struct bridge, acceptor);
    const struct listener_spec *spec =
        &CONTAINER_OF(listener, struct bridge_listener, listener)->spec;
    struct service service = spec->service;
    struct host local;
    if (!service.host) {
        /* If this fails, the address stays the unspecified one, which the guard refuses. */
        struct address dialled = spec->address;
        if (spec->range)
            (void)socket_local_address(fd, &dialled, &service.port);
        host_from_address(&local, &dialled);
        service.host = stub_real_host(bridge->stub, &local);
    }
    connection_open(bridge, fd, &service);
}

/* nsbox has parsed the same text already. */
static void take_request_rule(struct bridge *bridge, enum network_verdict verdict, const char *text,
                              bool is_once)
{
    struct inspection *lists = &bridge->rules.requests;
    struct request_rule rule = {.origin = "--control-fd"};
    struct arena arena = {0};
    struct error error;
    if (request_rule_parse(&rule, text, &arena, &error) < 0)
        _exit(EXIT_SETUP);
    if (is_once) {
        connections_answer_once(bridge, verdict, &rule);
        arena_free(&arena);
        return;
    }
    ARRAY_PUSH(verdict == VERDICT_ALLOW ? &lists->allowed : &lists->denied, rule);
    connections_settle_asks(bridge);
}

static void add_rule(struct bridge *bridge, const struct rule_update *update)
{
    if (update->request) {
        take_request_rule(bridge, update->verdict, update->request, false);
        return;
    }
    struct domain_rule *rule = allocate(sizeof *rule);
    *rule = (struct domain_rule){.pattern = update->pattern, .origin = "--control-fd"};
    rules_add(&bridge->rules, update->verdict, rule);
    if (update->verdict == VERDICT_ALLOW)
        bridge_listen_for_rule(bridge, rule);
    connections_settle_asks(bridge);
}

static void take_message(struct bridge *bridge, const struct message *message)
{
    struct rule_update update = {.verdict = (enum network_verdict)message->value};
    memcpy(&update.pattern, message->payload, sizeof update.pattern);
    if (message->type == BRIDGE_ADD_RULE)
        add_rule(bridge, &update);
    else if (message->type == BRIDGE_ONCE)
        connections_answer_once(bridge, update.verdict,
                                &(struct request_rule){.pattern = update.pattern});
    else if (message->type == BRIDGE_ADD_REQUEST || message->type == BRIDGE_REQUEST_ONCE)
        take_request_rule(bridge, update.verdict, message->payload,
                          message->type == BRIDGE_REQUEST_ONCE);
    else
        bridge->is_finishing = true;
}

/* Takes every waiting message, so that no client is decided without a rule that came before it. */
static void control_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct bridge *bridge = CONTAINER_OF(watch, struct bridge, control);
    struct message message;
    while (poll(&(struct pollfd){watch->fd, POLLIN, 0}, 1, 0) > 0) {
        if (message_receive(watch->fd, &message, NULL, 0) < 0) {
            bridge->is_finishing = true;
            reactor_watch(&bridge->reactor, watch, 0);
            return;
        }
        take_message(bridge, &message);
    }
}

/* Synthetic addresses get an eighth of the descriptors, pipes a few, and clients the rest. */
static int bridge_open(struct bridge *bridge, struct error *error)
{
    long descriptors = raise_fd_limit();
    descriptors = MAX(0, descriptors - SPARE_DESCRIPTORS - (long)bridge->listeners.count);
    long for_names = descriptors / 8;
    bridge->pipes.room = (size_t)MIN(descriptors / 64, MAX_PIPES);
    bridge->guard = (struct address_guard){&bridge->rules, routing_is_local, routing_open()};
    if (bridge->guard.routing < 0 || reactor_open(&bridge->reactor) < 0 ||
        lookup_pool_open(&bridge->lookups, &bridge->reactor) < 0)
        return fail_errno(error, "cannot set it up");
    acceptor_open(&bridge->acceptor, &bridge->reactor,
                  descriptors - for_names - 2 * (long)bridge->pipes.room, accepted);
    struct utsname system;
    if (uname(&system) < 0 ||
        !host_parse(&bridge->own_name, system.nodename, strlen(system.nodename)))
        bridge->own_name = (struct host){0};
    rules_open(&bridge->rules, bridge->plan);
    list_init(&bridge->connections);
    resets_open(bridge);
    bridge->control.ready = control_ready;
    reactor_watch(&bridge->reactor, &bridge->control, EPOLLIN);
    FOR_EACH (spec, &bridge->listeners) {
        /* A proxy's client speaks first, so one wake-up can accept it and read its request. */
        if (spec->service.kind == SERVICE_PROXY)
            (void)socket_set(spec->fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
        if (spec->service.kind == SERVICE_DNS_UDP)
            bridge->stub = stub_open(bridge, spec->fd, (size_t)for_names);
        else if (spec->service.kind == SERVICE_HANDOVER)
            handover_start(bridge, spec);
        else if (spec->service.kind == SERVICE_RESETS)
            resets_watch(bridge, spec->fd);
        else if (spec->fd >= 0)
            bridge_listen(bridge, spec);
    }
    return 0;
}

/* Clients may still wait in a listener's backlog, and those of a published port may keep coming. */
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
        connections_drain(bridge, is_late);
        bool is_quiet = list_is_empty(&bridge->connections);
        bool may_have_more =
            bridge->accepted != accepted_before && now_ms() - start < FINISH_ACCEPTING_MS;
        if (is_late || (is_quiet && !may_have_more))
            return;
        timeout = is_quiet ? 0 : FINISH_TURN_MS;
    }
}

void bridge_main(struct bridge *bridge, const rule_updates *updates, pid_t parent)
{
    struct error error;
    if (detach(bridge, parent, &error) < 0 || bridge_open(bridge, &error) < 0 ||
        confine(bridge->plan, &error) < 0) {
        (void)message_send_error(bridge->control.fd, BRIDGE_FAILED, 0, &error);
        _exit(EXIT_SETUP);
    }
    FOR_EACH (update, updates)
        add_rule(bridge, update);
    while (!bridge->is_finishing)
        reactor_turn(&bridge->reactor, -1);
    finish(bridge);
    _exit(0);
}
