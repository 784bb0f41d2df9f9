/*
 * The standard streams may be files, which epoll refuses, and are shared with the caller, so they
 * must stay blocking. Hence a thread for each direction in place of the relay.
 */
#include "netbridge/socat/forms.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "base/fd.h"
#include "netbridge/io/dial.h"
#include "netbridge/io/message.h"
#include "netbridge/io/socket.h"
#include "netbridge/wire/http.h"

struct outcome {
    bool is_known;
    int fd;
    struct error *error;
};

static void connected(void *context, int fd)
{
    struct outcome *outcome = context;
    outcome->is_known = true;
    outcome->fd = fd;
}

static void failed(void *context, int error, const char *reason)
{
    (void)error;
    struct outcome *outcome = context;
    outcome->is_known = true;
    fail(outcome->error, "cannot connect to the proxy: %s", reason);
}

static int reach_proxy(struct socat *socat, struct error *error)
{
    struct outcome outcome = {.fd = -1, .error = error};
    dial_start(&socat->reactor, &socat->lookups,
               &(struct dial_order){.target = socat->to.endpoint,
                                    .context = &outcome,
                                    .connected = connected,
                                    .failed = failed});
    while (!outcome.is_known)
        reactor_turn(&socat->reactor, -1);
    return outcome.fd;
}

static int check_answer(const struct text *head, enum reading reading, struct error *error)
{
    struct http_response response;
    if (reading != READ_WHOLE || http_parse_response(&response, head->bytes, head->length))
        return fail(error, "the proxy gave no valid answer");
    return response.status / 100 == 2 ? 0 : fail(error, "the proxy answered %u", response.status);
}

static int open_tunnel(int fd, const struct socat_address *address, struct error *error)
{
    struct text authority = {0};
    struct text head = {0};
    text_add_authority(&authority, &address->beyond.host, address->beyond.port);
    http_write_connect(&head, authority.bytes, address->credentials);
    enum reading reading = write_all(fd, head.bytes, head.length) < 0 ? READ_ENDED : READ_PART;
    text_cut(&head, 0);
    while (reading == READ_PART)
        reading = read_message(fd, &head, http_head_length);
    int result = check_answer(&head, reading, error);
    if (result < 0)
        fail_within(error, "CONNECT %s", authority.bytes);
    text_free(&authority);
    text_free(&head);
    return result;
}

/* The caller may have left a stream non-blocking. */
static bool can_retry(int fd, short events)
{
    return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd){fd, events, 0}, 1, -1) > 0);
}

static int copy_to_end(int from, int to)
{
    char block[64 * 1024];
    for (ssize_t length; (length = read(from, block, sizeof block));) {
        if (length < 0 && !can_retry(from, POLLIN))
            return -1;
        for (ssize_t done = 0; done < length;) {
            ssize_t written = write(to, block + done, (size_t)(length - done));
            if (written < 0 && !can_retry(to, POLLOUT))
                return -1;
            done += written < 0 ? 0 : written;
        }
    }
    return 0;
}

static void *send_input(void *context)
{
    int fd = (int)(intptr_t)context;
    (void)copy_to_end(STDIN_FILENO, fd); /* if the tunnel broke, the other direction says so */
    (void)shutdown(fd, SHUT_WR);
    return NULL;
}

int socat_through_proxy(struct socat *socat, struct error *error)
{
    pthread_t sender;
    int fd = reach_proxy(socat, error);
    if (fd < 0)
        return -1;
    if (socat_set_options(fd, &socat->to) < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return fail_errno(error, "cannot set the socket's options");
    if (open_tunnel(fd, &socat->to, error) < 0)
        return -1;
    if ((errno = pthread_create(&sender, NULL, send_input, (void *)(intptr_t)fd)))
        return fail_errno(error, "cannot start a thread");
    return copy_to_end(fd, STDOUT_FILENO) < 0 ? fail_errno(error, "the tunnel broke") : 0;
}
