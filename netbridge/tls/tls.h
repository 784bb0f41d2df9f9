/*
 * Rules on HTTP requests, and secrets that the command can use but not read.
 *
 *     command --TLS--> nsbox-tls --TLS--> server
 *                          |
 *                        bridge: decides each request, dials and reports
 *
 * The files in this directory need no library. Those in openssl/ are the program nsbox-tls, which
 * alone holds the secrets and the CA's key. It can open no file and no socket.
 */
#pragma once

#include "conf/conf.h"
#include "netbridge/wire/wire.h"

/* ---- The messages to and from nsbox-tls ---- */

enum tls_message {
    /* From nsbox, on the standard input of nsbox-tls. */
    TLS_SETTINGS, /* The descriptors are a file of tls_settings, and the system's bundle if any. */
    /* The answers to that. */
    TLS_CA,     /* The payload is the next part of the CA's certificate. An empty one ends it. */
    TLS_FAILED, /* The payload is an error. */

    /* From the bridge, on the same channel. Nothing else is accepted after TLS_SETTINGS. */
    TLS_CLIENT, /* The descriptors are a client's socket and a channel for that client alone. */

    /* On a client's channel, from the bridge. */
    TLS_TARGET,      /* It comes first, and its payload is a tls_target. */
    TLS_ALLOWED,     /* The descriptor is the server's socket, if one was asked for. */
    TLS_DENIED,      /* The payload is the reason. */
    TLS_UNREACHABLE, /* The payload is the reason. */
    /* To the bridge, which answers only the first of these. */
    TLS_REQUEST,   /* The payload is "METHOD PATH", and the value a set of request_flags. */
    TLS_REFUSED,   /* The payload is a reason to report, and the value 1 if for that request. */
    TLS_MISPLACED, /* The payload is a placeholder that was sent on as it is. */
    TLS_CONNECTED, /* The server that TLS_ALLOWED brought is ready for the request. */
    TLS_DELIVERED, /* The client has closed its side, and all that it sent has been passed on. */
};

enum tls_setting_type {
    SETTING_NAME,        /* a host_pattern that the CA may certify */
    SETTING_ROOTS,       /* the caller's own certificates that servers may chain to */
    SETTING_SECRET,      /* a value */
    SETTING_PLACEHOLDER, /* what stands for the last value */
    SETTING_SECRET_HOST, /* a host_pattern that gets the last value */
};

struct tls_setting {
    enum tls_setting_type type;
    uint32_t length; /* of the bytes that follow */
};

struct tls_target {
    struct host host;
    uint16_t port;
    bool has_rules;
};

enum request_flags {
    REQUEST_NEEDS_SERVER = 1 << 0,
    REQUEST_IS_OPAQUE = 1 << 1,    /* The client speaks something other than HTTP. */
    REQUEST_HAS_OVERRIDE = 1 << 2, /* A field overrides its method or its path. */
    REQUEST_IS_TOO_LONG = 1 << 3,
    REQUEST_HAS_BODY = 1 << 4,
    REQUEST_NAMES_HOST = 1 << 5, /* A field other than Host says which site is meant. */
};

/* ---- start.c: nsbox's side ---- */

#define TLS_PROGRAM "nsbox-tls"

/*
 * Call this before nsbox forks or prints anything about the policy. It gives each secret a
 * placeholder, writes that over the value wherever the command or its neighbours could read it, and
 * adds to the policy what the command needs to trust the CA. If the command `runs` and a host is
 * inspected, it also looks for nsbox-tls beside `own_binary`, and sets the policy's `process`.
 */
int tls_prepare(struct invocation *invocation, char **arguments, const char *own_binary, bool runs,
                struct error *error);
/*
 * Call this just before the command starts. The loop then starts nsbox-tls, and fills in `failure`
 * if that fails. Returns the channel for TLS_CLIENT messages, which stays the process's own.
 */
int tls_watch(struct tls_process *process, const struct loop *loop, struct error *failure,
              struct error *error);
/* These take NULL too. The second also waits for its end, and removes the files of trust.c. */
void tls_kill(const struct tls_process *process);
void tls_stop(const struct tls_process *process);

/* ---- trust.c: the files of certificates that the command trusts ---- */

enum { TRUST_BUNDLE, TRUST_EXTRA, TRUST_FILE_COUNT };

struct trust_file {
    int fd;
    int system;         /* It is the system's bundle if the file starts with that, or else -1. */
    struct text others; /* These certificates follow. */
};

struct trust {
    const char *path; /* of the directory */
    int directory;    /* It is locked for as long as the run lasts. */
    struct trust_file files[TRUST_FILE_COUNT];
    size_t callers_length; /* So much of the bundle's `others` is good for verifying servers. */
};

/* Fills in a zeroed trust, creates its files empty, and has the policy show them. */
int trust_create(struct trust *trust, struct policy *policy, struct error *error);
/* Makes open(2) wait for trust_publish. Returns false if the kernel cannot. */
bool trust_make_readers_wait(const struct trust *trust);
int trust_publish(struct trust *trust, struct error *error);
void trust_remove(const struct trust *trust);

/* ---- requests.c: the rules on requests. Nothing here does I/O. ---- */

enum { MAX_REQUEST_LINE = 4096 };

/* What the rules look at. */
struct request_summary {
    char line[MAX_REQUEST_LINE]; /* "METHOD PATH", not decoded and without the query */
    int flags;
};

struct request_decision {
    enum { REQUEST_ALLOWED, REQUEST_DENIED, REQUEST_NOT_LISTED } outcome;
    const struct request_rule *rule; /* NULL if none matches */
    const char *reason;              /* NULL if it is allowed */
};

bool host_pattern_matches(const struct host_pattern *pattern, const struct host *host,
                          uint16_t port);
bool has_request_rules(const struct inspection *rules, const struct host *host, uint16_t port);
/* Whether a request rule or a secret names the host, so that its connections go to nsbox-tls. */
bool is_inspected(const struct inspection *rules, const struct host *host, uint16_t port);

void request_summarize(struct request_summary *summary, const struct http_request *request);
/* Decides a request to an inspected host that the domain lists admit. */
struct request_decision request_decide(const struct inspection *rules, const struct host *host,
                                       uint16_t port, const struct request_summary *summary);
/*
 * Takes from a request what could carry others past the rules: any upgrade but to WebSocket.
 * Returns whether it must be the last on its connection to the server.
 */
bool request_restrict(struct http_request *request);

/* ---- swap.c: placeholders become secrets on the way out, and back on the way in ---- */

struct secret {
    const char *placeholder, *value;
};
typedef ARRAY(struct secret) secret_array;

/* One way in which a secret can be written, and what the command gets instead. */
struct spelling {
    struct span secret, replacement;
    uint64_t window; /* its last bytes, as the filter sees them */
};

enum { FILTER_BITS = 14 };

/* A set of keyed hashes of windows, which are runs of `width` bytes in the spellings. */
struct window_filter {
    uint64_t key; /* It is 0 until the filter has been built. */
    uint64_t mask;
    size_t width, step;
    bool slots[1 << FILTER_BITS];
};

/* Replaces secrets in a stream. A zeroed scrubber replaces nothing. */
struct scrubber {
    ARRAY(struct spelling) spellings;
    size_t longest;
    bool changes_length;
    bool keeps_length;    /* Each replacement is cut or padded to the length of its echo. */
    bool has_punctuation; /* Some spelling has a byte that tokens do not usually have. */
    struct window_filter filter;
    struct text held;
    size_t replaced; /* This many bytes at the start of `held` have been replaced already. */
    struct arena arena;
};

/* Whether a request's head has the placeholder anywhere, also inside Basic authentication. */
bool head_has_placeholder(struct span head, const char *placeholder);
/*
 * Appends a head that http_write_request wrote, with the secrets in place of their placeholders,
 * and without the fields that would let an echo slip past the scrubber. The scrubber learns how
 * they were sent.
 */
void swap_head(struct text *out, struct span head, const secret_array *secrets,
               struct scrubber *scrubber);

void scrubber_add(struct scrubber *scrubber, const struct secret *secret);
/* Appends the bytes to `out`. Unless they are the last, it may keep a few until the next call. */
void scrub(struct scrubber *scrubber, struct span bytes, bool is_last, struct text *out);
void scrubber_free(struct scrubber *scrubber);

/* ---- range.c: a range is fetched with margins, so that it cuts no echo in two ---- */

struct range {
    uint64_t first, last;           /* as the client gave them */
    size_t margin;                  /* It is 0 unless the server was asked for a range. */
    uint64_t left, skipped, wanted; /* the rest of the server's body, and two parts at its start */
};

/* If the request is a GET for one range of bytes, adds a wider one to a head from swap_head. */
void range_ask(struct range *range, const struct http_request *request, size_t margin,
               struct text *head);
/* Whether the response has a body that may be the whole or only the range, for all that it says. */
bool range_is_unconfirmed(const struct range *range, const struct http_response *response);
/* Appends the client's head for a 206. Returns false if the server's range does not serve. */
bool range_answer(struct range *range, const struct http_response *response, struct text *head);
/* Appends the client's part of a piece. Returns false if the body has another length than said. */
bool range_trim(struct range *range, struct span piece, bool is_last, struct text *out);

/* ---- transfer.c: a body or a stream, unframed, scrubbed and framed again ---- */

enum framing {
    FRAMING_NONE,
    FRAMING_CHUNKED,
    FRAMING_RANGE,
    FRAMING_WEBSOCKET, /* from a server; the input has these frames too */
};

/* Fill in the first four members, and leave the rest zero. */
struct transfer {
    struct body body; /* of the input; BODY_COMPLETE or BODY_MALFORMED at its end */
    enum framing framing;
    struct scrubber *scrubber; /* or NULL */
    struct range range;
    struct text scrubbed;
    uint64_t frame_left;
    uint8_t frame_start; /* The first byte of the WebSocket frame that is being read. */
};

/* Appends the output, and returns how many of the bytes it took. Offer it the rest again. */
size_t transfer_run(struct transfer *transfer, struct span input, struct text *out);
/* The input has ended. That completes a body that lasts until then, and breaks any other. */
void transfer_end(struct transfer *transfer, struct text *out);
void transfer_free(struct transfer *transfer);
/*
 * Appends a scrubbed copy of a head that http_read_response has read, and prepares the transfer of
 * its body. Returns NULL, or why the response must not pass. May set response->head.closes.
 */
const char *transfer_response(struct transfer *transfer, const struct http_request *request,
                              struct http_response *response, struct span head, struct text *out);
