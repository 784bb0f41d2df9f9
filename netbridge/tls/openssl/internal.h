/* What the files of nsbox-tls share. ../tls.h has the overview. */
#pragma once

#include <openssl/ssl.h>

#include "netbridge/tls/tls.h"

typedef ARRAY(struct host_pattern) host_patterns;

struct scoped_secret {
    struct secret secret;
    host_patterns hosts;
};

/* Nothing changes these once clients are being served. */
struct settings {
    host_patterns names;
    ARRAY(struct scoped_secret) secrets;
    const char *callers_roots;
    int system_bundle; /* or -1 */
    struct authority *authority;
    struct arena arena;
};

/* ---- certificates.c: the run's CA, and the two ends of TLS ---- */

/* Makes a CA that can certify only the settings' names, and appends its certificate in PEM. */
struct authority *authority_create(const struct settings *settings, struct text *pem,
                                   struct error *error);
/* Any thread may call these. They return a connection that awaits its handshake, or NULL. */
SSL *tls_for_client(struct authority *authority, const struct host *host);
SSL *tls_for_server(struct authority *authority, const struct host *host);
/* Describes this thread's last failure in OpenSSL. */
const char *tls_failure(const SSL *tls);

/* ---- peer.c: a socket, with or without TLS, that never blocks ---- */

enum { PEER_BUFFER_SIZE = 256 * 1024 };

struct peer {
    int fd;
    SSL *tls;
    char *buffer;       /* of PEER_BUFFER_SIZE bytes */
    struct span input;  /* what has been read and not yet taken, within the buffer */
    struct text output; /* what the kernel has not yet taken, encrypted already */
    size_t sent;
    bool is_drained; /* The last read found nothing more, so the next must wait for poll. */
    bool has_ended;  /* Nothing more can be read. */
    bool was_reset;  /* It did not end in good order. */
    bool is_deaf;    /* Nothing more can be written. */
};

void peer_open(struct peer *peer, int fd);
/* Takes `tls`, which may be NULL. Waits for the handshake, at most until the deadline. */
bool peer_start_tls(struct peer *peer, SSL *tls, int64_t deadline);
/* Reads what has arrived, as far as there is room. */
void peer_read(struct peer *peer);
void peer_take(struct peer *peer, size_t length);
/* Moves the text to the end of the output. */
void peer_write(struct peer *peer, struct text *text);
/* Returns whether all the output has gone. */
bool peer_flush(struct peer *peer);
/* Flushes, and waits until there may be more to read. Returns false at the deadline. */
bool peer_await_input(struct peer *peer, int64_t deadline);
/* Sends the rest of the output and then ends this side of the stream. */
void peer_shut_down(struct peer *peer, int64_t deadline);
void peer_close(struct peer *peer);

/* ---- session.c: one client ---- */

/* Serves the client to its end, and closes both descriptors. */
void session_run(const struct settings *settings, int client, int channel);
