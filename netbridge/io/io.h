/*
 * Non-blocking network I/O, which the bridge and socat share. Nothing here knows of any rule.
 * Unless a comment says otherwise, failure is -1 and errno.
 */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/base.h"
#include "conf/conf.h"
#include "netbridge/wire/wire.h"

/* ---- reactor.c: the event loop, its timers, and accepting clients ---- */

/* A circular list whose nodes are embedded in the items; musl has no <sys/queue.h>. */
struct list {
    struct list *previous, *next; /* Both are NULL in a node that is in no list. */
};

/* Declares `item` as each item in turn. The body may remove that item, but no other. */
#define LIST_FOR_EACH(type, item, list)                                      \
    for (type * item, *item##_next = CONTAINER_OF((list)->next, type, node); \
         (item = item##_next, &item->node != (list)) &&                      \
         (item##_next = CONTAINER_OF(item->node.next, type, node));)

void list_init(struct list *list);
bool list_is_empty(const struct list *list);
/* Moves the node to just before `place`, which is the end if `place` is the list itself. */
void list_append(struct list *place, struct list *node);
void list_remove(struct list *node);

/* Timers of one delay expire in the order in which they began, so each delay is a plain queue. */
enum delay { DELAY_NONE, DELAY_RETRY, DELAY_LINGER, DELAY_PEER, DELAY_ASK, DELAY_COUNT };

struct timer {
    struct list node;
    int64_t deadline;
    void (*expired)(struct timer *timer);
};

/* If epoll fails after reactor_open, the process ends. */
struct reactor {
    struct loop loop;
    struct list timers[DELAY_COUNT];
    ARRAY(void *) discarded;
};

int reactor_open(struct reactor *reactor);
/* Waits once, for at most `timeout_ms` unless that is -1, and handles what is due. */
void reactor_turn(struct reactor *reactor, int timeout_ms);
void reactor_watch(const struct reactor *reactor, struct watch *watch, uint32_t events);
/* Drops the watch and closes its descriptor, if it has one. */
void reactor_close(const struct reactor *reactor, struct watch *watch);
/* Frees the memory at the end of this turn, when no epoll event can point into it any more. */
void reactor_discard(struct reactor *reactor, void *memory);

/* Starts or restarts the timer. DELAY_NONE only stops it. */
void timer_start(struct reactor *reactor, struct timer *timer, enum delay delay,
                 void (*expired)(struct timer *timer));
void timer_stop(struct timer *timer);

enum { MAX_CONNECTIONS = 4096 };

struct listener {
    struct list node; /* It is in a list while it is paused. */
    struct watch watch;
    struct acceptor *acceptor;
};

/* Accepts clients on any number of listeners, up to a limit. The rest wait in the backlog. */
struct acceptor {
    struct reactor *reactor;
    void (*accepted)(struct listener *listener, int fd);
    long room; /* for further connections */
    struct list paused;
    struct timer retry;
};

/* The limit is as many connections as `descriptors` allow, at two for each. */
void acceptor_open(struct acceptor *acceptor, struct reactor *reactor, long descriptors,
                   void (*accepted)(struct listener *listener, int fd));
/* Call this once for each accepted client, when its connection has ended. */
void acceptor_release(struct acceptor *acceptor);
void listener_start(struct listener *listener, struct acceptor *acceptor, int fd);
/* Stops watching it until a connection has ended. */
void listener_pause(struct listener *listener);
void listener_close(struct listener *listener);

/* A signalfd for those of HUP, INT, QUIT and TERM that are not ignored. It blocks them. */
int open_ending_signals(void);

/* ---- socket.c: sockets, and the kernel's routing table ---- */

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

extern const struct address loopback_ipv4, loopback_ipv6, any_ipv4, any_ipv6;

bool address_equals(const struct address *one, const struct address *other);
int address_family(const struct address *address);
struct address address_of_socket(const struct sockaddr *socket_address);
struct socket_address socket_address_of(const struct address *address, uint16_t port);
int socket_address_of_path(struct socket_address *socket_address, const char *path);

/* For an accepted socket, this is what its client dialled. */
int socket_local_address(int fd, struct address *address, uint16_t *port);
int socket_open(int family, int type);
int socket_set(int fd, int level, int option, int value);
int socket_listen(int fd, const struct address *address, uint16_t port);
/* Makes the next close a reset, so that the peer cannot mistake a broken stream for a whole one. */
void socket_abort(int fd);
/* How much the kernel has taken for a TCP socket and not yet sent. It is 0 for any other kind. */
size_t socket_unsent(int fd);
/* Sends a few bytes on a socket whose send buffer is known to be empty. */
int socket_send_all(int fd, const void *bytes, size_t length);
/* Returns what recv(2) would for one byte, and consumes nothing. */
ssize_t socket_peek(int fd);

enum reading { READ_WHOLE, READ_PART, READ_MALFORMED, READ_TOO_LONG, READ_ENDED };

/*
 * Appends what has arrived of one message, and consumes not a byte of what follows it. READ_ENDED
 * stands for a reset too.
 */
enum reading read_message(int fd, struct text *message, message_length *measure);

/* A raw socket that sees each IPv4 connection that the kernel refuses. It takes CAP_NET_RAW. */
int socket_open_for_resets(void);
/* Gives the address and port of the next one. */
int socket_read_reset(int fd, struct address *address, uint16_t *port);

/* Opens the rtnetlink(7) socket that the functions below take. */
int routing_open(void);
/* Gives `lo` the first address of the range. For IPv4, the rest of it becomes local too. */
int routing_add_to_loopback(int fd, const struct address_range *range);
/* Makes every address of the range local, without giving any of them to an interface. */
int routing_add_local_route(int fd, const struct address_range *range);
/* Whether packets for the address stay on this host. Also true if the kernel cannot be asked. */
bool routing_is_local(int fd, const struct address *address);

/* ---- lookup.c: host names to addresses ---- */

struct address_list {
    struct address items[32];
    size_t count;
};

struct lookup_pool {
    struct watch answers;
    int answer_writer, question_reader, question_writer; /* These pipes carry pointers. */
    size_t idle_threads;
    struct list queries;          /* that threads are working on */
    struct recent_answer *recent; /* a small table, by the hash of the name */
};

/* One caller's wait for a name. Removing `node` from its list cancels the wait. */
struct host_lookup {
    struct list node;
    struct address_list addresses;
    const char *failure; /* why there are no addresses */
    void (*answered)(struct host_lookup *lookup);
};

/* Whether it is "localhost" or a name beneath that, which mean loopback (RFC 6761, section 6.3). */
bool host_is_localhost(const struct host *host);
int lookup_pool_open(struct lookup_pool *pool, const struct reactor *reactor);
/*
 * Returns true if the lookup is complete already; otherwise `answered` is called later. An absolute
 * name is not tried under the host's search domains.
 */
bool lookup_start(struct lookup_pool *pool, const struct host *host, bool is_absolute,
                  struct host_lookup *lookup);

/* ---- dial.c: making one connection ---- */

struct dial_order {
    struct endpoint target;
    bool is_absolute;      /* The name is not tried under the search domains. */
    bool pauses;           /* The dial stops at DIAL_RESOLVED, until dial_connect. */
    bool follows_symlinks; /* in the path of a Unix socket */
    void *context;
    /* Is called from the event loop when the dial has stopped being DIAL_BUSY. */
    void (*wake)(void *context);
    /* Makes the TCP sockets. If it is NULL, socket(2) does. */
    int (*open_socket)(void *context, int family);
};

enum dial_status { DIAL_BUSY, DIAL_RESOLVED, DIAL_CONNECTED, DIAL_FAILED };
enum { MAX_DIAL_ATTEMPTS = 4 };

struct dial {
    enum dial_status status;
    struct host_lookup lookup; /* At DIAL_RESOLVED the caller may remove addresses from it. */
    int fd;                    /* At DIAL_CONNECTED the caller takes this socket. */
    int error;                 /* At DIAL_FAILED these two give the cause. */
    const char *reason;

    struct reactor *reactor;
    struct dial_order order;
    size_t tried;
    struct dial_attempt {
        struct watch watch;
        struct dial *dial;
        const struct address *address;
    } attempts[MAX_DIAL_ATTEMPTS];
    struct timer next, deadline;
};

/* These two go as far as they can at once, without calling `wake`. Check the status after them. */
struct dial *dial_start(struct reactor *reactor, struct lookup_pool *lookups,
                        const struct dial_order *order);
void dial_connect(struct dial *dial);
/* Ends the dial at any stage, and leaves NULL. It does nothing if *dial is NULL already. */
void dial_close(struct dial **dial);

/* ---- relay.c: moving bytes between two sockets ---- */

enum { MAX_PIPES = 16 };

struct pipe {
    int reader, writer;
};

/* The pipes for splice(2). A zeroed pool lends none. */
struct pipe_pool {
    size_t room; /* for further loans */
    bool has_spare;
    struct pipe spare;
};

enum flow_state {
    FLOW_IDLE, /* It has not started, or is at the end of its body. */
    FLOW_WANTS_INPUT,
    FLOW_WANTS_ROOM,
    FLOW_ENDED,     /* The source closed its side. */
    FLOW_UNWANTED,  /* The destination takes no more. */
    FLOW_RESET,     /* The destination was reset. */
    FLOW_FAILED,    /* The source was reset. */
    FLOW_MALFORMED, /* The body's framing is wrong. */
};

/* One direction of a stream. */
struct flow {
    enum flow_state state;
    struct text head; /* It is sent before anything from the source. */
    size_t head_sent;
    struct body body;
    struct pipe pipe; /* It is borrowed while `piped` is not 0. */
    size_t piped;
    bool fixes_line_ends; /* A bare LF between chunks is passed on as CRLF. */
    uint64_t sent;        /* in all */
};

/* The epoll events of a relay's two sockets. */
struct relay_events {
    uint32_t client, server;
};

/* Two sockets and a flow each way. SIGPIPE must be blocked or ignored, since splice raises it. */
struct relay {
    struct reactor *reactor;
    struct pipe_pool *pipes;
    struct watch client, server;
    struct flow up, down; /* `up` runs from the client to the server. */
    void (*ready)(struct relay *relay, struct relay_events events);
};

enum tunnel_status { TUNNEL_OPEN, TUNNEL_FINISHED, TUNNEL_BROKEN };

bool flow_is_active(const struct flow *flow);
/* Whether the destination has stopped taking bytes. */
bool flow_is_refused(const struct flow *flow);
/* Starts to pass on `head`, if the caller has filled it, and then the body. */
void flow_start(struct flow *flow, struct body body);
/* Drops what was not sent, and leaves the flow idle. */
void flow_clear(struct flow *flow, struct pipe_pool *pool);

/* Takes the client's socket. The caller puts the server's in `server.fd` once there is one. */
void relay_open(struct relay *relay, struct reactor *reactor, struct pipe_pool *pipes, int client,
                void (*ready)(struct relay *relay, struct relay_events events));
/* Moves each flow that these events let move, and passes a half-close on. */
void relay_move(struct relay *relay, struct relay_events events);
/* Waits for what the flows need, and for these events besides. */
void relay_wait(struct relay *relay, uint32_t client_events, uint32_t server_events);
/* The client's events that mean it is gone for good. There are none while it has more to send. */
uint32_t relay_hangup_events(const struct relay *relay);
/* A tunnel passes everything, after the flows' heads, until both directions have ended. */
enum tunnel_status tunnel_start(struct relay *relay);
enum tunnel_status tunnel_move(struct relay *relay, struct relay_events events);
/* Closes both sockets, with a reset if `aborts` is set. */
void relay_close(struct relay *relay, bool aborts);
