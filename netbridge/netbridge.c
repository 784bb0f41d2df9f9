/*
 * nsbox's side of the bridge. Most commands never use the network, so nsbox only watches the
 * listeners, and forks the bridge process when the first client arrives. It keeps its own copies of
 * the listeners and of the rule updates, so that it can start another if that process dies.
 */
#include "netbridge/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SEND_LIMIT_MS = 5000, MAX_CUTS_NAMED = 5 };
/* A bridge that dies this often within this time is not started again. */
enum { MAX_DEATHS = 5, DEATH_WINDOW_MS = 10 * 1000 };

struct activation_watch {
    struct watch watch;
    struct netbridge *bridge;
};

struct netbridge {
    const struct network_plan *plan;
    const struct loopback *loopback; /* It is NULL unless the sandbox has no namespace. */
    listener_specs listeners;
    int outer_end, inner_end; /* of the channel to init */
    int tls;                  /* the channel to nsbox-tls, or -1 */
    const struct loop *loop;
    struct network_subscriber subscriber;
    struct activation_watch *activations; /* one for each listener */
    rule_updates updates;
    struct arena arena;   /* It owns the text of the request rules among them. */
    struct watch control; /* Its descriptor is -1 while there is no bridge process. */
    pid_t pid;
    uint32_t deaths;
    int64_t died_at[MAX_DEATHS]; /* a ring */
    bool is_closing;
    size_t cuts;
    struct error failure; /* Its text is empty until nsbox gives up on the bridge. */
};

static bool is_running(const struct netbridge *bridge)
{
    return bridge->control.fd >= 0;
}

static int open_channel(struct netbridge *bridge, struct error *error)
{
    int ends[2];
    if (message_channel(ends) < 0)
        return fail_errno(error, "cannot make the channel for the listeners");
    bridge->outer_end = ends[0];
    bridge->inner_end = ends[1];
    return 0;
}

static struct netbridge *open_bridge(const struct network_plan *plan,
                                     const struct loopback *loopback, struct error *error)
{
    struct netbridge *bridge = allocate(sizeof *bridge);
    bridge->outer_end = bridge->inner_end = bridge->control.fd = bridge->tls = -1;
    bridge->plan = plan;
    bridge->loopback = loopback;
    if (listeners_plan(&bridge->listeners, plan, loopback, error) == 0 &&
        (loopback || open_channel(bridge, error) == 0))
        return bridge;
    netbridge_close(bridge, 0);
    return NULL;
}

struct netbridge *netbridge_open(const struct network_plan *plan, struct error *error)
{
    return open_bridge(plan, NULL, error);
}

struct netbridge *netbridge_open_shared(const struct loopback *loopback, struct error *error)
{
    return open_bridge(loopback->plan, loopback, error);
}

void netbridge_expect_subscriber(struct netbridge *bridge)
{
    if (!bridge->loopback && bridge->listeners.count < MAX_LISTENERS)
        ARRAY_PUSH(&bridge->listeners,
                   (struct listener_spec){.service.kind = SERVICE_RESETS, .fd = -1});
}

int netbridge_enter(struct netbridge *bridge, struct error *error)
{
    close_fd(&bridge->outer_end);
    if (listeners_send(bridge->inner_end, &bridge->listeners, error) < 0)
        return -1;
    return bridge->inner_end;
}

/* ---- Starting and restarting the bridge process ---- */

static int watch_listeners(struct netbridge *bridge, uint32_t events)
{
    for (size_t i = 0; bridge->activations && i < bridge->listeners.count; i++) {
        struct watch *watch = &bridge->activations[i].watch;
        if (watch->fd >= 0 && loop_watch(bridge->loop, watch, events) < 0)
            return -1;
    }
    return 0;
}

static void close_control(struct netbridge *bridge)
{
    (void)loop_watch(bridge->loop, &bridge->control, 0);
    close_fd(&bridge->control.fd);
}

static int fork_bridge(struct netbridge *bridge)
{
    int ends[2];
    if (watch_listeners(bridge, 0) < 0 || message_channel(ends) < 0)
        return -1;
    SCOPED_FD its_end = ends[1];
    pid_t self = getpid();
    bridge->control.fd = ends[0];
    if (fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0 ||
        loop_watch(bridge->loop, &bridge->control, EPOLLIN) < 0)
        return -1;
    bridge->pid = fork();
    if (bridge->pid != 0)
        return bridge->pid < 0 ? -1 : 0;
    struct bridge process = {.plan = bridge->plan,
                             .listeners = bridge->listeners,
                             .control.fd = its_end,
                             .inside = bridge->outer_end,
                             .loopback = bridge->loopback,
                             .tls = bridge->tls,
                             .reports = bridge->subscriber.notify,
                             .restarts = bridge->deaths};
    bridge_main(&process, &bridge->updates, self);
}

static void start_process(struct netbridge *bridge)
{
    if (is_running(bridge) || bridge->failure.text[0] || fork_bridge(bridge) == 0)
        return;
    fail_errno(&bridge->failure, "the network bridge cannot start");
    close_control(bridge);
}

/* Returns its wait status. */
static int end_process(struct netbridge *bridge)
{
    close_control(bridge);
    (void)kill(bridge->pid, SIGKILL);
    return process_wait(bridge->pid);
}

static void restart_process(struct netbridge *bridge, const char *cause)
{
    int64_t now = now_ms();
    bridge->died_at[bridge->deaths % MAX_DEATHS] = now;
    bridge->deaths++;
    int64_t oldest = bridge->died_at[bridge->deaths % MAX_DEATHS];
    if (bridge->is_closing) {
        print_warning("the network bridge ended (%s); an upload may have been cut short", cause);
    } else if (oldest && now - oldest < DEATH_WINDOW_MS) {
        fail(&bridge->failure, "the network bridge ended %d times in %d s (%s)", MAX_DEATHS,
             DEATH_WINDOW_MS / 1000, cause);
    } else {
        print_warning(
            "the network bridge ended (%s) and its connections were lost; starting it again",
            cause);
        start_process(bridge);
    }
}

int netbridge_check(const struct netbridge *bridge, struct error *error)
{
    if (!bridge || !bridge->failure.text[0])
        return 0;
    *error = bridge->failure;
    return -1;
}

/* ---- Messages from and to the bridge process ---- */

static void take_report(struct netbridge *bridge, const struct message *message)
{
    struct bridge_report report = {0};
    memcpy(&report, message->payload, MIN(message->length, sizeof report));
    report.host[sizeof report.host - 1] = '\0';
    memset(report.reason + sizeof report.reason - 2, 0, 2);
    const char *request = strchr(report.reason, '\0') + 1;
    if (message->type == BRIDGE_UPLOAD_CUT) {
        bridge->cuts++;
        if (bridge->cuts <= MAX_CUTS_NAMED)
            print_warning("the upload to %s was cut short after the command ended: %s", report.host,
                          report.reason);
    } else if (bridge->subscriber.notify && message->value >= 0 && message->value <= VERDICT_ASK) {
        struct network_event event = {(enum network_verdict)message->value,
                                      report.host,
                                      report.port,
                                      message->value == VERDICT_DENY ? report.reason : NULL,
                                      report.can_be_allowed,
                                      *request ? request : NULL};
        bridge->subscriber.notify(bridge->subscriber.context, &event);
    }
}

/* Takes one message, if there is one. */
static void receive(struct netbridge *bridge)
{
    struct message message;
    if (message_receive(bridge->control.fd, &message, NULL, 0) < 0) {
        if (errno == EAGAIN)
            return;
        int status = end_process(bridge);
        if (status || !bridge->is_closing)
            restart_process(bridge,
                            WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it failed");
    } else if (message.type == BRIDGE_FAILED) {
        message_to_error(&message, &bridge->failure);
        fail_within(&bridge->failure, "the network bridge cannot start");
        end_process(bridge);
    } else {
        take_report(bridge, &message);
    }
}

static void control_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    receive(CONTAINER_OF(watch, struct netbridge, control));
}

static void client_waits(struct watch *watch, uint32_t events)
{
    (void)events;
    start_process(CONTAINER_OF(watch, struct activation_watch, watch)->bridge);
}

int netbridge_watch(struct netbridge *bridge, const struct loop *loop,
                    struct network_subscriber subscriber, struct error *error)
{
    close_fd(&bridge->inner_end);
    if (!bridge->loopback && listeners_receive(bridge->outer_end, &bridge->listeners, error) < 0)
        return -1;
    struct tls_process *tls = bridge->plan->inspection.process;
    if (tls && (bridge->tls = tls_watch(tls, loop, &bridge->failure, error)) < 0)
        return -1;
    bridge->loop = loop;
    bridge->subscriber = subscriber;
    bridge->control.ready = control_ready;
    bridge->activations = allocate(bridge->listeners.count * sizeof *bridge->activations);
    for (size_t i = 0; i < bridge->listeners.count; i++)
        bridge->activations[i] =
            (struct activation_watch){{bridge->listeners.items[i].fd, 0, client_waits}, bridge};
    if (watch_listeners(bridge, EPOLLIN) < 0)
        return fail_errno(error, "cannot watch the listeners");
    return 0;
}

/* It receives meanwhile, since the bridge may be blocked in a send. Returns false at `deadline`. */
static bool wait_for_bridge(struct netbridge *bridge, short events, int64_t deadline)
{
    struct pollfd control = {bridge->control.fd, (short)(POLLIN | events), 0};
    if (ms_until(deadline) == 0 || poll(&control, 1, ms_until(deadline)) == 0)
        return false;
    receive(bridge);
    return true;
}

static void send_to_bridge(struct netbridge *bridge, enum bridge_message type,
                           const struct rule_update *update)
{
    int64_t deadline = now_ms() + SEND_LIMIT_MS;
    const void *payload = update->request ? update->request : (const void *)&update->pattern;
    size_t length = update->request ? strlen(update->request) : sizeof update->pattern;
    while (is_running(bridge) && message_send_payload(bridge->control.fd, (int)type,
                                                      (int)update->verdict, payload, length) < 0) {
        if (!wait_for_bridge(bridge, POLLOUT, deadline)) {
            end_process(bridge);
            restart_process(bridge, "it did not take a message");
        }
    }
}

void netbridge_add_rule(struct netbridge *bridge, enum network_verdict verdict,
                        const struct host_pattern *pattern)
{
    struct rule_update update = {verdict, *pattern, NULL};
    ARRAY_PUSH(&bridge->updates, update);
    send_to_bridge(bridge, BRIDGE_ADD_RULE, &update);
    /* Such a host needs listeners that no lookup will open. */
    if (verdict == VERDICT_ALLOW && (pattern->host.is_address || host_is_localhost(&pattern->host)))
        start_process(bridge);
}

void netbridge_answer_once(struct netbridge *bridge, enum network_verdict verdict,
                           const struct host_pattern *pattern)
{
    send_to_bridge(bridge, BRIDGE_ONCE, &(struct rule_update){verdict, *pattern, NULL});
}

/* The CA was limited to its names at launch, so no further host can be inspected. */
int netbridge_add_request(struct netbridge *bridge, enum network_verdict verdict, const char *rule,
                          bool is_once, struct error *error)
{
    struct request_rule parsed = {0};
    if (request_rule_parse(&parsed, rule, &bridge->arena, error) < 0)
        return -1;
    const struct host_pattern *pattern = &parsed.pattern;
    if (pattern->kind != PATTERN_EXACT || !is_inspected(&bridge->plan->inspection, &pattern->host,
                                                        pattern->port ? pattern->port : HTTPS_PORT))
        return fail(error,
                    "it must name one host that has a request rule or a secret in the policy");
    struct rule_update update = {.verdict = verdict, .request = arena_copy(&bridge->arena, rule)};
    if (!is_once)
        ARRAY_PUSH(&bridge->updates, update);
    send_to_bridge(bridge, is_once ? BRIDGE_REQUEST_ONCE : BRIDGE_ADD_REQUEST, &update);
    return 0;
}

/* ---- After the command has ended ---- */

static bool has_waiting_client(const struct netbridge *bridge)
{
    struct pollfd listeners[MAX_LISTENERS];
    for (size_t i = 0; i < bridge->listeners.count; i++)
        listeners[i] = (struct pollfd){bridge->listeners.items[i].fd, POLLIN, 0};
    return bridge->listeners.count && poll(listeners, bridge->listeners.count, 0) > 0;
}

/* Waits until the bridge ends, the deadline passes or a signal comes. Returns that signal. */
static int wait_for_delivery(struct netbridge *bridge, int64_t deadline)
{
    SCOPED_FD signals = open_ending_signals();
    struct signalfd_siginfo info;
    if (signals < 0) /* Nothing could end the wait. */
        return 0;
    send_to_bridge(bridge, BRIDGE_FINISH, &(struct rule_update){0});
    while (is_running(bridge) && ms_until(deadline) != 0) {
        struct pollfd watched[] = {{bridge->control.fd, POLLIN, 0}, {signals, POLLIN, 0}};
        if (poll(watched, COUNT_OF(watched), ms_until(deadline)) < 0 && errno != EINTR)
            break;
        if (watched[1].revents && read(signals, &info, sizeof info) == sizeof info)
            return (int)info.ssi_signo;
        receive(bridge);
    }
    return 0;
}

static int finish_process(struct netbridge *bridge, int64_t deadline)
{
    int ending = wait_for_delivery(bridge, deadline);
    deadline = now_ms() + 2 * (int64_t)HURRY_MS;
    if (is_running(bridge))
        (void)shutdown(bridge->control.fd, SHUT_WR);
    while (is_running(bridge)) {
        if (!wait_for_bridge(bridge, 0, deadline)) {
            print_warning(
                "the network bridge did not finish in time; an upload may have been cut short");
            end_process(bridge);
        }
    }
    if (bridge->cuts > MAX_CUTS_NAMED)
        print_warning("%zu more uploads were cut short", bridge->cuts - MAX_CUTS_NAMED);
    if (ending && !bridge->cuts)
        (void)raise(ending); /* It stays blocked, for the caller to deal with. */
    return bridge->cuts ? ending : 0;
}

int netbridge_close(struct netbridge *bridge, int64_t deadline)
{
    if (!bridge)
        return 0;
    bridge->is_closing = true;
    if (bridge->loop && has_waiting_client(bridge))
        start_process(bridge);
    int ending = is_running(bridge) ? finish_process(bridge, deadline) : 0;
    (void)watch_listeners(bridge, 0);
    FOR_EACH (spec, &bridge->listeners)
        close_fd(&spec->fd);
    ARRAY_FREE(&bridge->listeners);
    ARRAY_FREE(&bridge->updates);
    arena_free(&bridge->arena);
    tls_kill(bridge->plan->inspection.process); /* It ends while nsbox waits for init. */
    close_fd(&bridge->outer_end);
    close_fd(&bridge->inner_end);
    free(bridge->activations);
    free(bridge);
    return ending;
}
