/*
 * `syslog = yes` gives the command the host's log and no other socket, on any kernel.
 *
 * A datagram socket would not do, since sendto(2) can aim it at any path. The command gets one end
 * of a SOCK_SEQPACKET pair instead, which ignores addresses: the broker puts it in the place of
 * each socket that connects to /dev/log. The supervisor copies the messages from the other end.
 *
 * While the host's log is full, messages stay in the pair, so the command waits as it would
 * outside.
 */
#include "launcher/supervise/internal.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    MAX_MESSAGE = 64 * 1024,
    MESSAGES_PER_TURN = 64, /* A flood must not keep signals from being forwarded. */
    LAST_MESSAGES_MS = 1000,
};

/* A daemon that has restarted has a new socket, so a failed send is tried on a new connection. */
static int send_to_host(int fd, const char *bytes, size_t length)
{
    const struct sockaddr_un address = {AF_UNIX, SYSLOG_PATH};
    if (send(fd, bytes, length, MSG_NOSIGNAL) >= 0)
        return 0;
    if (errno == EAGAIN || connect(fd, (const void *)&address, sizeof address) < 0)
        return -1;
    return send(fd, bytes, length, MSG_NOSIGNAL) < 0 ? -1 : 0;
}

enum progress { COPIED_ALL, COPIED_SOME, HOST_IS_FULL };

static enum progress copy_messages(struct log_relay *relay)
{
    char bytes[MAX_MESSAGE];
    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        ssize_t length = recv(relay->inside.fd, bytes, sizeof bytes, MSG_PEEK | MSG_DONTWAIT);
        if (length < 0)
            return COPIED_ALL;
        bool is_lost = length > 0 && send_to_host(relay->host.fd, bytes, (size_t)length) < 0;
        if (is_lost && errno == EAGAIN)
            return HOST_IS_FULL;
        if (is_lost && !relay->is_losing)
            print_warning("syslog: messages are lost: " SYSLOG_PATH ": %s", strerror(errno));
        relay->is_losing = is_lost;
        (void)recv(relay->inside.fd, bytes, 1, MSG_DONTWAIT);
        int waiting; /* An empty message looks like the end, but others may follow it. */
        if (length == 0 && (ioctl(relay->inside.fd, FIONREAD, &waiting) < 0 || waiting == 0))
            return COPIED_ALL;
    }
    return COPIED_SOME;
}

static void take_turn(struct log_relay *relay, bool has_ended)
{
    enum progress progress = copy_messages(relay);
    bool waits_for_command = progress == COPIED_SOME || (progress == COPIED_ALL && !has_ended);
    if (progress == COPIED_ALL && has_ended)
        print_warning("syslog: the command has shut its log down; later messages are lost");
    if (loop_watch(relay->loop, &relay->inside, waits_for_command ? EPOLLIN | EPOLLRDHUP : 0) < 0 ||
        loop_watch(relay->loop, &relay->host, progress == HOST_IS_FULL ? EPOLLOUT : 0) < 0)
        print_warning("syslog: cannot wait for messages: %s", strerror(errno));
}

static void on_message(struct watch *watch, uint32_t events)
{
    take_turn(CONTAINER_OF(watch, struct log_relay, inside), events & EPOLLRDHUP);
}

static void on_room(struct watch *watch, uint32_t events)
{
    (void)events;
    take_turn(CONTAINER_OF(watch, struct log_relay, host), false);
}

int log_relay_open(struct log_relay *relay, const struct loop *loop, struct error *error)
{
    int ends[2];
    if (message_channel(ends) < 0)
        return fail_errno(error, "syslog: cannot make a socket pair");
    int host = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    *relay = (struct log_relay){loop, {ends[0], 0, on_message}, {host, 0, on_room}, false};
    if (host < 0 || loop_watch(loop, &relay->inside, EPOLLIN | EPOLLRDHUP) < 0)
        return fail_errno(error, "syslog: cannot prepare the socket for " SYSLOG_PATH);
    return ends[1];
}

void log_relay_finish(struct log_relay *relay)
{
    int64_t deadline = now_ms() + LAST_MESSAGES_MS;
    while (relay->loop && copy_messages(relay) != COPIED_ALL) {
        struct pollfd host = {relay->host.fd, POLLOUT, 0};
        if (ms_until(deadline) == 0 || poll(&host, 1, ms_until(deadline)) <= 0) {
            print_warning("syslog: the last messages are lost, because " SYSLOG_PATH " is full");
            return;
        }
    }
}
