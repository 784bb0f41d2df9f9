/* nsbox's side: it holds the listeners until the first client, then starts and hears the bridge. */
#include "netbridge/netbridge.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"
#include "netbridge/bridge/process.h"
#include "netbridge/control.h"
#include "netbridge/decide/guard.h"
#include "netbridge/inside.h"
#include "netbridge/io/socket.h"

enum { SEND_LIMIT_MS = 5000, MAX_CUTS_NAMED = 5 };

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

struct doorbell {
    struct watch watch;
    struct netbridge *bridge;
};

struct netbridge {
    const struct network_policy *policy;
    door_array doors;
    int outer_end, inner_end; /* of the channel to init */
    const struct loop *loop;
    struct network_listener listener;
    struct doorbell *doorbells; /* one a door, until the bridge process starts */
    amendment_array amendments; /* likewise */
    struct watch control;
    pid_t pid;
    size_t cuts;
};

static int open_channel(int *one_end, int *other_end)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    *one_end = ends[0];
    *other_end = ends[1];
    return 0;
}

static int open_outside(struct netbridge *bridge, struct error *error)
{
    if (doors_plan(&bridge->doors, bridge->policy, error) < 0)
        return -1;
    FOR_EACH (door, &bridge->doors)
        if (door->kind == DOOR_PUBLISH &&
            door_open(door, socket_open(address_family(&door->address), SOCK_STREAM), error) < 0)
            return -1;
    if (open_channel(&bridge->outer_end, &bridge->inner_end) < 0)
        return fail_errno(error, "cannot make the channel for the listeners");
    return 0;
}

struct netbridge *netbridge_open(const struct network_policy *policy, struct error *error)
{
    struct netbridge *bridge = allocate(sizeof *bridge);
    bridge->outer_end = bridge->inner_end = bridge->control.fd = -1;
    bridge->policy = policy;
    if (open_outside(bridge, error) == 0)
        return bridge;
    netbridge_close(bridge, 0);
    return NULL;
}

int netbridge_enter(struct netbridge *bridge, struct error *error)
{
    close_fd(&bridge->outer_end);
    return inside_send_doors(bridge->inner_end, &bridge->doors, error) < 0 ? -1 : bridge->inner_end;
}

/* With no copy left here, a client is refused at once if the bridge process is gone. */
static void let_go_of_doors(struct netbridge *bridge)
{
    for (size_t i = 0; i < bridge->doors.count; i++) {
        if (bridge->doorbells)
            (void)loop_watch(bridge->loop, &bridge->doorbells[i].watch, 0);
        close_fd(&bridge->doors.items[i].fd);
    }
    ARRAY_FREE(&bridge->doors);
    ARRAY_FREE(&bridge->amendments);
    close_fd(&bridge->outer_end);
}

static void say_closed(const char *cause, const char *detail)
{
    print_warning("the network bridge %s: %s; the network stays closed", cause, detail);
}

/* Returns its wait status. */
static int end_process(struct netbridge *bridge)
{
    (void)loop_watch(bridge->loop, &bridge->control, 0);
    close_fd(&bridge->control.fd);
    (void)kill(bridge->pid, SIGKILL);
    return process_wait(bridge->pid);
}

static void deliver(struct netbridge *bridge, struct notice *notice)
{
    notice->host[sizeof notice->host - 1] = '\0';
    if (notice->kind == NOTICE_FAILURE) {
        say_closed("cannot start", notice->reason);
        end_process(bridge);
    } else if (notice->kind == NOTICE_CUT) {
        bridge->cuts++;
        if (bridge->cuts <= MAX_CUTS_NAMED)
            print_warning("the upload to %s was cut short after the command ended: %s",
                          notice->host, notice->reason);
    } else if (bridge->listener.heard && notice->verdict <= VERDICT_ASK) {
        struct network_event event = {notice->verdict, notice->host, notice->port,
                                      notice->verdict == VERDICT_DENY ? notice->reason : NULL,
                                      notice->can_be_allowed};
        bridge->listener.heard(bridge->listener.context, &event);
    }
}

/* Takes one notice, if there is one. */
static void hear(struct netbridge *bridge)
{
    struct notice notice;
    ssize_t length = recv(bridge->control.fd, &notice, sizeof notice - 1, MSG_DONTWAIT);
    if (length >= (ssize_t)offsetof(struct notice, reason)) {
        ((char *)&notice)[length] = '\0';
        deliver(bridge, &notice);
    } else if (length >= 0 || errno != EAGAIN) {
        int status = end_process(bridge);
        if (status)
            say_closed("has ended",
                       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it failed");
    }
}

static void control_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    hear(CONTAINER_OF(watch, struct netbridge, control));
}

static void start_process(struct netbridge *bridge)
{
    SCOPED_FD its_end = -1;
    pid_t self = getpid();
    bridge->control.ready = control_ready;
    if (open_channel(&bridge->control.fd, &its_end) < 0 ||
        loop_watch(bridge->loop, &bridge->control, EPOLLIN) < 0 || (bridge->pid = fork()) < 0) {
        say_closed("cannot start", strerror(errno));
        (void)loop_watch(bridge->loop, &bridge->control, 0);
        close_fd(&bridge->control.fd);
    } else if (bridge->pid == 0) {
        bridge_main(&(struct bridge_setup){.policy = bridge->policy,
                                           .doors = bridge->doors,
                                           .amendments = bridge->amendments,
                                           .control = its_end,
                                           .inside = bridge->outer_end,
                                           .parent = self,
                                           .reports = bridge->listener.heard});
    }
    let_go_of_doors(bridge);
}

static void doorbell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    start_process(CONTAINER_OF(watch, struct doorbell, watch)->bridge);
}

int netbridge_watch(struct netbridge *bridge, const struct loop *loop,
                    struct network_listener listener, struct error *error)
{
    close_fd(&bridge->inner_end);
    if (inside_receive_doors(bridge->outer_end, &bridge->doors, error) < 0)
        return -1;
    bridge->loop = loop;
    bridge->listener = listener;
    bridge->doorbells = allocate(bridge->doors.count * sizeof *bridge->doorbells);
    for (size_t i = 0; i < bridge->doors.count; i++) {
        struct doorbell *doorbell = &bridge->doorbells[i];
        *doorbell = (struct doorbell){{bridge->doors.items[i].fd, 0, doorbell_rang}, bridge};
        if (doorbell->watch.fd >= 0 && loop_watch(loop, &doorbell->watch, EPOLLIN) < 0)
            return fail_errno(error, "cannot watch the listeners");
    }
    return 0;
}

/* Hears the bridge meanwhile, since it may itself be waiting to be heard. False past `deadline`. */
static bool wait_for_bridge(struct netbridge *bridge, short events, int64_t deadline)
{
    struct pollfd control = {bridge->control.fd, (short)(POLLIN | events), 0};
    if (ms_until(deadline) == 0 || poll(&control, 1, ms_until(deadline)) == 0)
        return false;
    hear(bridge);
    return true;
}

static void send_to_bridge(struct netbridge *bridge, const void *packet, size_t length)
{
    int64_t deadline = now_ms() + SEND_LIMIT_MS;
    while (bridge->control.fd >= 0 &&
           send(bridge->control.fd, packet, length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        if (!wait_for_bridge(bridge, POLLOUT, deadline)) {
            say_closed("was ended", "it did not take a message");
            end_process(bridge);
        }
    }
}

void netbridge_amend(struct netbridge *bridge, enum verdict verdict,
                     const struct host_pattern *pattern)
{
    struct amendment amendment = {verdict, *pattern};
    if (bridge->doors.count) {
        ARRAY_PUSH(&bridge->amendments, amendment);
        /* Such a host has doors that no lookup will open. */
        if (verdict == VERDICT_ALLOW &&
            (pattern->host.is_address || host_is_localhost(&pattern->host)))
            start_process(bridge);
        return;
    }
    send_to_bridge(bridge, &amendment, sizeof amendment);
}

static bool has_waiting_client(const struct netbridge *bridge)
{
    struct pollfd doors[MAX_DOORS];
    for (size_t i = 0; i < bridge->doors.count; i++)
        doors[i] = (struct pollfd){bridge->doors.items[i].fd, POLLIN, 0};
    return bridge->doors.count && poll(doors, bridge->doors.count, 0) > 0;
}

/* The kernel queues a blocked signal even if it is ignored, as HUP is under nohup. */
static int open_ending_signals(void)
{
    sigset_t endings;
    sigemptyset(&endings);
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++) {
        struct sigaction action;
        if (sigaction(ending_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&endings, ending_signals[i]);
    }
    return signalfd(-1, &endings, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* Ends when the bridge does, at the deadline, or at a signal, which it takes and returns. */
static int wait_for_delivery(struct netbridge *bridge, int64_t deadline)
{
    SCOPED_FD signals = open_ending_signals();
    struct signalfd_siginfo info;
    if (signals < 0) /* Nothing could end the wait. */
        return 0;
    send_to_bridge(bridge, "", 1);
    while (bridge->control.fd >= 0 && ms_until(deadline) != 0) {
        struct pollfd watched[] = {{bridge->control.fd, POLLIN, 0}, {signals, POLLIN, 0}};
        if (poll(watched, COUNT_OF(watched), ms_until(deadline)) < 0 && errno != EINTR)
            break;
        if (watched[1].revents && read(signals, &info, sizeof info) == sizeof info)
            return (int)info.ssi_signo;
        hear(bridge);
    }
    return 0;
}

static int finish_process(struct netbridge *bridge, int64_t deadline)
{
    int ending = wait_for_delivery(bridge, deadline);
    deadline = now_ms() + 2 * (int64_t)HURRY_MS;
    if (bridge->control.fd >= 0)
        (void)shutdown(bridge->control.fd, SHUT_WR);
    while (bridge->control.fd >= 0) {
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
    if (bridge->loop && has_waiting_client(bridge))
        start_process(bridge);
    int ending = bridge->control.fd >= 0 ? finish_process(bridge, deadline) : 0;
    let_go_of_doors(bridge);
    close_fd(&bridge->inner_end);
    free(bridge->doorbells);
    free(bridge);
    return ending;
}
