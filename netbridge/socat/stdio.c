/*
 * The standard streams may be files, which epoll refuses, and are shared with the caller, so they
 * must stay blocking. Each direction therefore has a thread, in place of the relay.
 */
#include "netbridge/socat/socat.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum { IDLE_INPUT_NS = 500 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };

/* One direction of the stream. */
struct stream_copy {
    int from, to;
    atomic_uint steps; /* odd while a block is being read or written */
    int write_error;
};

static void ignore_wake(void *context)
{
    (void)context;
}

static int reach_proxy(struct socat *socat, struct error *error)
{
    struct dial_order order = {.target = socat->to.endpoint, .wake = ignore_wake};
    struct dial *dial = dial_start(&socat->reactor, &socat->lookups, &order);
    while (dial->status == DIAL_BUSY)
        reactor_turn(&socat->reactor, -1);
    if (dial->status == DIAL_FAILED)
        fail(error, "cannot connect to the proxy: %s", dial->reason);
    int fd = take_fd(&dial->fd);
    dial_close(&dial);
    return fd;
}

static int check_answer(struct text *head, enum reading reading, struct error *error)
{
    struct http_response response;
    if (reading != READ_WHOLE || http_read_response(&response, head))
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
        reading = read_message(fd, &head, http_response_length);
    int result = check_answer(&head, reading, error);
    if (result < 0)
        fail_within(error, "CONNECT %s", authority.bytes);
    text_free(&authority);
    text_free(&head);
    return result;
}

/* The caller may have left a stream non-blocking. */
static bool can_retry(int fd)
{
    return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1) > 0);
}

static int write_block(int to, const char *block, ssize_t length)
{
    for (ssize_t done = 0; done < length;) {
        ssize_t written = write(to, block + done, (size_t)(length - done));
        if (written < 0 && !can_retry(to))
            return -1;
        done += written < 0 ? 0 : written;
    }
    return 0;
}

static bool has_input(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) != 0;
}

static int copy_to_end(struct stream_copy *copy)
{
    char block[64 * 1024];
    for (ssize_t length = -1; length != 0;) {
        (void)has_input(copy->from, -1);
        copy->steps++;
        length = read(copy->from, block, sizeof block);
        if (length < 0 && errno != EINTR && errno != EAGAIN)
            return -1;
        if (write_block(copy->to, block, length) < 0) {
            copy->write_error = errno;
            return -1;
        }
        copy->steps++;
    }
    return 0;
}

static void *send_input(void *context)
{
    struct stream_copy *upload = context;
    (void)copy_to_end(upload); /* finish_upload reports a failed write */
    (void)shutdown(upload->to, SHUT_WR);
    return NULL;
}

static bool ends_soon(pthread_t thread)
{
    struct timespec limit = {0};
    (void)clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += (limit.tv_nsec + IDLE_INPUT_NS) / SECOND_NS;
    limit.tv_nsec = (limit.tv_nsec + IDLE_INPUT_NS) % SECOND_NS;
    return pthread_timedjoin_np(thread, NULL, &limit) == 0;
}

/*
 * A peer that has closed its side may still read. Like socat, this goes on until input pauses. A
 * sender that is only late has either left its input unread or counted a step, in that order.
 */
static int finish_upload(pthread_t sender, struct stream_copy *upload, struct error *error)
{
    for (unsigned before = upload->steps; !ends_soon(sender); before = upload->steps)
        if (!has_input(upload->from, 0) && before % 2 == 0 && before == upload->steps)
            return 0;
    errno = upload->write_error;
    return errno ? fail_errno(error, "the upload was cut short") : 0;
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
    /* The sender may outlive this function, blocked on its input. */
    struct stream_copy *upload = allocate(sizeof *upload);
    upload->from = STDIN_FILENO;
    upload->to = fd;
    if ((errno = pthread_create(&sender, NULL, send_input, upload)))
        return fail_errno(error, "cannot start a thread");
    if (copy_to_end(&(struct stream_copy){.from = fd, .to = STDOUT_FILENO}) < 0)
        return fail_errno(error, "the tunnel broke");
    (void)close(STDOUT_FILENO); /* so that its reader need not wait for the upload */
    return finish_upload(sender, upload, error);
}
