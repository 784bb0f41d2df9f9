#include "base/base.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

enum { HEADER_SIZE = offsetof(struct message, payload) };

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

static int send_with_fds(int socket, const void *bytes, size_t length, const int *fds, size_t count)
{
    union control control = {.room = {0}};
    struct iovec data = {(void *)bytes, length};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (count > MAX_PASSED_FDS) {
        errno = E2BIG;
        return -1;
    }
    if (count) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = (socklen_t)CMSG_LEN(count * sizeof *fds);
        memcpy(control.room + CMSG_LEN(0), fds, count * sizeof *fds);
        message.msg_control = &control;
        message.msg_controllen = (socklen_t)CMSG_SPACE(count * sizeof *fds);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -1 : 0;
}

static ssize_t receive_with_fds(int socket, void *bytes, size_t size, int *fds, size_t count)
{
    union control control = {.room = {0}};
    struct iovec data = {bytes, size};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control};
    /* CMSG_LEN, not CMSG_SPACE: padding would let the kernel fit in one descriptor too many. */
    if (count && count <= MAX_PASSED_FDS)
        message.msg_controllen = (socklen_t)CMSG_LEN(count * sizeof *fds);
    for (size_t i = 0; i < count; i++)
        fds[i] = -1;
    ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    if (length < 0)
        return -1;
    if (count && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, control.room + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
    if (!(message.msg_flags & (MSG_CTRUNC | MSG_TRUNC)))
        return length;
    for (size_t i = 0; i < count; i++)
        close_fd(&fds[i]);
    errno = message.msg_flags & MSG_TRUNC ? EMSGSIZE : EMFILE;
    return -1;
}

int message_channel(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
}

/* Returns the size of the packet. The unused part of the payload is neither cleared nor sent. */
static size_t compose(struct message *message, int type, int value, const void *payload,
                      size_t length)
{
    message->type = type;
    message->value = value;
    message->length = length;
    memcpy(message->payload, payload, length);
    return HEADER_SIZE + length;
}

static size_t error_size(const struct error *error)
{
    return offsetof(struct error, text) + strlen(error->text);
}

static int send_packet(int channel, int type, int value, const void *payload, size_t length,
                       const int *fds, size_t count)
{
    struct message message;
    if (length > MAX_PAYLOAD) {
        errno = EMSGSIZE;
        return -1;
    }
    size_t size = compose(&message, type, value, payload, length);
    return send_with_fds(channel, &message, size, fds, count);
}

int message_send(int channel, int type, int value)
{
    return send_packet(channel, type, value, "", 0, NULL, 0);
}

int message_send_fd(int channel, int type, int value, int fd)
{
    return send_packet(channel, type, value, "", 0, &fd, fd < 0 ? 0 : 1);
}

int message_send_fds(int channel, int type, int value, const int *fds, size_t count)
{
    return send_packet(channel, type, value, "", 0, fds, count);
}

int message_send_payload(int channel, int type, int value, const void *payload, size_t length)
{
    return send_packet(channel, type, value, payload, length, NULL, 0);
}

int message_send_with_fd(int channel, int type, int value, const void *payload, size_t length,
                         int fd)
{
    return send_packet(channel, type, value, payload, length, &fd, 1);
}

int message_send_error(int channel, int type, int value, const struct error *error)
{
    return send_packet(channel, type, value, error, error_size(error), NULL, 0);
}

int message_write(int channel, int type, int value, const struct error *error)
{
    struct message message;
    size_t size = compose(&message, type, value, error, error_size(error));
    return write_all(channel, &message, size);
}

int message_receive(int channel, struct message *message, int *fds, size_t count)
{
    ssize_t size = receive_with_fds(channel, message, HEADER_SIZE + MAX_PAYLOAD, fds, count);
    /*
     * If the peer closed its end with packets unread, recvmsg(2) fails once with ECONNRESET. The
     * packets that the peer sent before that are still queued, and may say why it left.
     */
    if (size < 0 && errno == ECONNRESET)
        size = receive_with_fds(channel, message, HEADER_SIZE + MAX_PAYLOAD, fds, count);
    if (size < 0)
        return -1;
    if (size < HEADER_SIZE || message->length != (size_t)size - HEADER_SIZE) {
        for (size_t i = 0; i < count; i++)
            close_fd(&fds[i]);
        errno = size == 0 ? EPIPE : EPROTO;
        return -1;
    }
    /* These zeros terminate any text, and make an empty payload read as an empty error. */
    memset(message->payload + message->length, 0, PAYLOAD_PADDING);
    return 0;
}

int message_await(int channel, int type)
{
    struct message message;
    if (message_receive(channel, &message, NULL, 0) < 0)
        return -1;
    errno = EPROTO;
    return message.type == type ? 0 : -1;
}

int message_to_error(const struct message *message, struct error *error)
{
    error_set_text(error, "%s", message->payload + offsetof(struct error, text));
    error->errno_value = message->error.errno_value;
    return fail_as(error, message->error.code);
}
