/*
 * A socket, with or without TLS. OpenSSL reads from the socket itself, but writes into the peer's
 * output. So SSL_write never has to be repeated, and many records leave in one system call.
 */
#include <errno.h>
#include <openssl/err.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "netbridge/tls/openssl/internal.h"

static BIO_METHOD *output_method;

static int add_to_output(BIO *bio, const char *bytes, int length)
{
    text_add_bytes(BIO_get_data(bio), bytes, (size_t)length);
    return length;
}

static long control_output(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void make_output_method(void)
{
    BIO_METHOD *method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "output");
    if (method && BIO_meth_set_write(method, add_to_output) &&
        BIO_meth_set_ctrl(method, control_output))
        output_method = method;
}

void peer_open(struct peer *peer, int fd)
{
    *peer = (struct peer){.fd = fd, .buffer = reallocate(NULL, PEER_BUFFER_SIZE, 1)};
    peer->input.bytes = peer->buffer;
}

static bool await(const struct peer *peer, short events, int64_t deadline)
{
    return ms_until(deadline) != 0 &&
           poll(&(struct pollfd){peer->fd, events, 0}, 1, ms_until(deadline)) > 0;
}

bool peer_await_input(struct peer *peer, int64_t deadline)
{
    bool is_flushed = peer_flush(peer);
    if (peer->is_drained && !await(peer, is_flushed ? POLLIN : POLLIN | POLLOUT, deadline))
        return false;
    peer->is_drained = false;
    return true;
}

bool peer_start_tls(struct peer *peer, SSL *tls, int64_t deadline)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    peer->tls = tls;
    BIO *output = tls && pthread_once(&once, make_output_method) == 0 && output_method
                      ? BIO_new(output_method)
                      : NULL;
    if (!output)
        return false;
    BIO_set_data(output, &peer->output);
    SSL_set0_wbio(tls, output);
    if (!SSL_set_rfd(tls, peer->fd))
        return false;
    int result;
    do {
        ERR_clear_error();
        result = SSL_do_handshake(tls);
        peer->is_drained = result != 1;
    } while (result != 1 && SSL_get_error(tls, result) == SSL_ERROR_WANT_READ &&
             peer_await_input(peer, deadline));
    (void)peer_flush(peer);
    return result == 1;
}

/* Returns what read(2) would. */
static ssize_t read_some(struct peer *peer, char *room, size_t size)
{
    if (!peer->tls)
        return read(peer->fd, room, size);
    ERR_clear_error();
    int length = SSL_read(peer->tls, room, (int)size);
    int failure = length > 0 ? SSL_ERROR_NONE : SSL_get_error(peer->tls, length);
    errno = failure == SSL_ERROR_WANT_READ ? EAGAIN : EPROTO;
    if (failure == SSL_ERROR_ZERO_RETURN)
        return 0;
    return failure == SSL_ERROR_NONE ? length : -1;
}

void peer_read(struct peer *peer)
{
    struct span *input = &peer->input;
    if (peer->is_drained || peer->has_ended)
        return;
    if (input->bytes != peer->buffer)
        input->bytes = memmove(peer->buffer, input->bytes, input->length);
    while (input->length < PEER_BUFFER_SIZE && !peer->is_drained) {
        ssize_t length =
            read_some(peer, peer->buffer + input->length, PEER_BUFFER_SIZE - input->length);
        if (length <= 0) {
            peer->is_drained = length < 0 && errno == EAGAIN;
            peer->has_ended = !peer->is_drained;
            peer->was_reset = peer->has_ended && length < 0;
            return;
        }
        input->length += (size_t)length;
        /* poll(2) does not report what OpenSSL has read ahead. A full record is rarely the last. */
        peer->is_drained =
            !peer->tls || (length < SSL3_RT_MAX_PLAIN_LENGTH && !SSL_has_pending(peer->tls));
    }
}

void peer_take(struct peer *peer, size_t length)
{
    peer->input = (struct span){peer->input.bytes + length, peer->input.length - length};
}

void peer_write(struct peer *peer, struct text *text)
{
    if (!text->length)
        return;
    if (!peer->tls)
        text_add_bytes(&peer->output, text->bytes, text->length);
    else if (!peer->is_deaf && SSL_write(peer->tls, text->bytes, (int)text->length) <= 0)
        peer->is_deaf = true;
    text_cut(text, 0);
}

bool peer_flush(struct peer *peer)
{
    struct text *output = &peer->output;
    if (!peer->is_deaf && peer->sent < output->length) {
        ssize_t length = write(peer->fd, output->bytes + peer->sent, output->length - peer->sent);
        peer->is_deaf = length < 0 && errno != EAGAIN;
        peer->sent += length > 0 ? (size_t)length : 0;
    }
    if (!peer->is_deaf && peer->sent < output->length)
        return false;
    output->length = peer->sent = 0;
    return true;
}

void peer_shut_down(struct peer *peer, int64_t deadline)
{
    if (peer->tls && !peer->was_reset)
        (void)SSL_shutdown(peer->tls);
    while (!peer_flush(peer) && await(peer, POLLOUT, deadline))
        continue;
    (void)shutdown(peer->fd, SHUT_WR);
    peer->is_deaf = true;
}

void peer_close(struct peer *peer)
{
    SSL_free(peer->tls);
    close_fd(&peer->fd);
    free(peer->buffer);
    text_free(&peer->output);
    *peer = (struct peer){.fd = -1};
}
