#include "launcher/sandbox/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/base.h"

static const size_t header_size = offsetof(struct message, error.text);

int message_channel(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
}

int message_send(int channel, enum message_kind kind, int value)
{
    return message_send_with_fd(channel, kind, value, -1);
}

int message_send_with_fd(int channel, enum message_kind kind, int value, int fd)
{
    struct message message = {.kind = kind, .value = value};
    return send_with_fds(channel, &message, header_size, &fd, fd < 0 ? 0 : 1);
}

int message_send_fds(int channel, enum message_kind kind, const int *fds, size_t count)
{
    return send_with_fds(channel, &(struct message){.kind = kind}, header_size, fds, count);
}

int message_send_error(int channel, enum message_kind kind, int value, const struct error *error)
{
    struct message message = {kind, value, *error};
    return send_with_fds(channel, &message, header_size + strlen(error->text), NULL, 0);
}

int message_receive(int channel, struct message *message, int *fds, size_t count)
{
    ssize_t length = receive_with_fds(channel, message, sizeof *message - 1, fds, count);
    /* A peer that left with mail unread is reported once, ahead of its own last words. */
    if (length < 0 && errno == ECONNRESET)
        length = receive_with_fds(channel, message, sizeof *message - 1, fds, count);
    if (length < (ssize_t)header_size) {
        errno = length < 0 ? errno : EPIPE;
        return -1;
    }
    message->error.text[(size_t)length - header_size] = '\0';
    return 0;
}

int message_await(int channel, enum message_kind kind)
{
    struct message message;
    if (message_receive(channel, &message, NULL, 0) < 0)
        return -1;
    errno = EPROTO;
    return message.kind == kind ? 0 : -1;
}
