/*
 * What the files of netbridge/ share. Each file calls only those that are declared above it here.
 *
 *     init                       nsbox                        bridge process
 *      |-- BRIDGE_LISTENERS ------>|                              |
 *      |                           |  (a client arrives: fork) -->|
 *      |                           |-- BRIDGE_ADD_RULE, _ONCE --->|
 *      |                           |<-- BRIDGE_EVENT -------------|
 *      |<------------------------------ BRIDGE_NEEDS_SOCKET ------|
 *      |-- BRIDGE_SOCKET or BRIDGE_NO_SOCKET -------------------->|
 *      x                           |-- BRIDGE_FINISH ------------>|
 *                                  |<-- BRIDGE_UPLOAD_CUT --------|
 */
#pragma once

#include "netbridge/io/io.h"
#include "netbridge/netbridge.h"
#include "netbridge/tls/tls.h"

enum bridge_message {
    BRIDGE_LISTENERS,    /* The value's bits say which of the next MAX_PASSED_FDS are attached. */
    BRIDGE_NEEDS_SOCKET, /* The value is the address family. */
    BRIDGE_SOCKET,       /* The value is the address family. */
    BRIDGE_NO_SOCKET,    /* The value is errno. */
    BRIDGE_ADD_RULE,     /* The value is a verdict, and the payload a host_pattern. */
    BRIDGE_ONCE,         /* Likewise. */
    BRIDGE_ADD_REQUEST,  /* The value is a verdict, and the payload the text of a request rule. */
    BRIDGE_REQUEST_ONCE, /* Likewise. */
    BRIDGE_FINISH,       /* The command has ended. Closing the channel then leaves HURRY_MS. */
    BRIDGE_EVENT,        /* The value is a verdict, and the payload a bridge_report. */
    BRIDGE_UPLOAD_CUT,   /* The payload is a bridge_report. */
    BRIDGE_FAILED,       /* The payload is the error that kept the bridge from starting. */
    /* With no namespace, the broker sends these two. Each has a port and an address. */
    BRIDGE_MAY_CONNECT, /* It brings a channel for the answer, whose value is an errno or 0. */
    BRIDGE_CLIENT,      /* It brings the accepted socket. */
};

enum { HURRY_MS = 1000 };

/*
 * nsbox does not trust it. It is sent without the unused end of `reason`, in which the request, if
 * any, follows the reason's NUL.
 */
struct bridge_report {
    uint16_t port;
    uint8_t can_be_allowed;
    char host[320];
    char reason[8192];
};

/* ---- rules.c ---- */

/* A hash table, so that a decision costs the same with ten rules and with ten thousand. */
struct rule_table {
    const struct domain_rule **slots;
    size_t count, size;
    bool has_prefix[128]; /* Some range has a prefix of this length. */
};

typedef uint8_t port_set[(UINT16_MAX + 1) / 8];

void ports_add(port_set ports, uint16_t port);
bool ports_have(const port_set ports, uint16_t port);

enum { USUAL_PORT_COUNT = 3 };

struct rules {
    const struct network_plan *plan;
    struct rule_table allowed, denied;
    struct inspection requests; /* the plan's request rules, and those added since */
    /* A rule without a port gets listeners on the usual ports, then on each that a rule names. */
    ARRAY(uint16_t) ports;
    port_set listed_ports;
};

struct decision {
    enum network_verdict verdict;
    const struct domain_rule *rule; /* It is NULL if none matches. */
    const char *reason;             /* It is NULL if the host is allowed. */
};

extern const char reason_malformed[];

/* The plan, and each rule that is added, must outlive `rules`. */
void rules_open(struct rules *rules, const struct network_plan *plan);
void rules_add(struct rules *rules, enum network_verdict verdict, const struct domain_rule *rule);
void rules_close(struct rules *rules);
/* With port 0, here and below, only the rules that cover every port count. */
struct decision rules_decide(const struct rules *rules, const struct host *host, uint16_t port);
/* Decides on a name lookup, which is denied only if the name is denied on every port. */
struct decision rules_decide_name(const struct rules *rules, const struct host *name);
/* Returns the narrowest rule that matches, or NULL. */
const struct domain_rule *rule_matching(const struct rule_table *table, const struct host *host,
                                        uint16_t port);
/* Returns the rule that names exactly this host, or NULL. */
const struct domain_rule *rule_naming(const struct rule_table *table, const struct host *host,
                                      uint16_t port);

enum address_class {
    ADDRESS_ORDINARY,
    ADDRESS_LOOPBACK,
    ADDRESS_UNSPECIFIED,
    ADDRESS_LINK_LOCAL,
    ADDRESS_MULTICAST,
    ADDRESS_BROADCAST,
    ADDRESS_METADATA,
    ADDRESS_OWN,
    ADDRESS_DENIED,
};

/* The caller says which addresses are this host's own, so that the guard itself stays pure. */
struct address_guard {
    const struct rules *rules;
    bool (*is_own)(int routing, const struct address *address);
    int routing;
};

/* Returns what the address is on every host and under every policy. */
enum address_class address_classify(const struct address *address);
/* Whether a rule of denied_domains covers this address, whichever name led to it. */
bool address_is_denied(const struct rules *rules, const struct address *address, uint16_t port);
/* Returns NULL if a connection to `host` may dial this address of it, or else the reason. */
const char *guard_objection(const struct address_guard *guard, const struct host *host,
                            const struct address *address, uint16_t port);
/* Whether a report may propose to allow the host. */
bool is_worth_allowing(const struct address_guard *guard, const struct host *host, uint16_t port);
/* Returns NULL if the host is dialled directly. */
const struct parent_proxy *parent_for(const struct network_plan *plan, bool is_plain_http,
                                      const struct host *host, uint16_t port);

/* ---- The bridge process's state ---- */

/* What a client has connected to. This is all that a connection knows of its origin. */
struct service {
    enum service_kind {
        SERVICE_PROXY,     /* The client names a host in HTTP or SOCKS. */
        SERVICE_DNS,       /* The stub resolver, over TCP. */
        SERVICE_DNS_UDP,   /* The same over UDP, which makes no connections. */
        SERVICE_DIRECT,    /* The client wants `host` and `port`, and the rules decide. */
        SERVICE_BRIDGED,   /* The client is led to `target`; `port` is the one that it dialled. */
        SERVICE_PUBLISHED, /* The client is on the host, and is led to `port` inside. */
        SERVICE_HANDOVER,  /* This is no listener, but the channel on which the broker sends. */
        SERVICE_RESETS,    /* Nor is this, which is the raw socket of resets.c. */
    } kind;
    const struct host *host;
    uint16_t port;
    const struct endpoint *target;
};

struct listener_spec {
    struct service service;
    struct address address;
    uint16_t port;
    /* If this is set, it listens on every address for the range's sake. */
    const struct host_pattern *range;
    bool is_required; /* The user named the address, so a lack of IPv6 is a failure. */
    const char *origin;
    int fd; /* It is -1 until it is open, and for good if it needs an IPv6 that is not there. */
};
typedef ARRAY(struct listener_spec) listener_specs;

struct resets {
    struct watch watch;
    int listings[2]; /* the host's /proc/net/tcp and tcp6 */
    int64_t listing_expires;
    port_set listening, dialled_by_bridge;
};

struct bridge {
    const struct network_plan *plan;
    listener_specs listeners;
    struct watch control;            /* the channel to nsbox */
    int inside;                      /* the channel to init */
    const struct loopback *loopback; /* It is NULL unless the sandbox has no namespace. */
    int tls;                         /* the channel to nsbox-tls, or -1 */
    bool reports;                    /* nsbox wants events. */
    uint32_t restarts;               /* how many bridge processes came before this one */

    struct rules rules;
    struct address_guard guard;
    struct host own_name; /* The host name means loopback inside the sandbox. */
    struct reactor reactor;
    struct acceptor acceptor;
    struct lookup_pool lookups;
    struct pipe_pool pipes;
    struct stub *stub;
    struct resets resets;
    struct list connections;
    size_t accepted;   /* in all */
    bool is_finishing; /* The command has ended. */
};

/* connection.c has the table that says what happens in each state, and a diagram. */
enum connection_state {
    STATE_SAME, /* A handler returns this to stay where it is and wait. */
    STATE_QUERY,
    STATE_REQUEST,
    STATE_TARGET,
    STATE_DECIDE,
    STATE_ASK,
    STATE_INSPECT,
    STATE_INSPECTED,
    STATE_ALLOWED,
    STATE_DIAL_INSIDE, /* The states from here to STATE_ESTABLISHED wait for a server. */
    STATE_RESOLVE,
    STATE_DIAL_FIXED,
    STATE_DIAL_PARENT,
    STATE_DIAL,
    STATE_PARENT_CONNECT,
    STATE_PARENT_GREETING,
    STATE_PARENT_PASSWORD,
    STATE_PARENT_REQUEST,
    STATE_ESTABLISHED,
    STATE_EXCHANGE,
    STATE_TUNNEL,
    STATE_LINGER,
    STATE_DRAIN,
    STATE_CLOSED,
    STATE_ABORTED,
};

/* How the client asked, and so how it is answered. */
enum protocol {
    PROTOCOL_NONE,
    PROTOCOL_HTTP,
    PROTOCOL_CONNECT,
    PROTOCOL_SOCKS4,
    PROTOCOL_SOCKS5,
    PROTOCOL_INSPECTED, /* nsbox-tls has the client, and speaks for it in messages. */
};

/* One plain HTTP request and its response. */
struct exchange {
    struct http_request request; /* Its spans point into the connection's `from_client`. */
    bool is_head;
    bool reuses_server;
    bool is_answered;       /* The final response has begun. */
    bool client_has_closed; /* It has shut down its sending side. */
    bool is_last_of_client, is_last_of_server;
};

/* The progress of what the command had sent, but the server had not received, when it ended. */
struct drain {
    int64_t moved_at;
    uint64_t sent;
    bool is_owed;      /* Some data was seen waiting, so the user is warned if it is lost. */
    bool was_reset;    /* The command's socket was reset, which discards what it held. */
    bool is_delivered; /* nsbox-tls has passed on all that the client sent. */
};

struct connection {
    struct list node;
    struct bridge *bridge;
    enum connection_state state;
    struct timer timer; /* the time limit of the state */
    struct relay relay;
    struct text from_client, from_server; /* the messages that are being read */
    enum protocol protocol;

    struct host host; /* where the client wants to go */
    uint16_t port;
    const struct endpoint *target;   /* of a bridged port */
    bool is_inbound;                 /* The sandbox holds the server's end. */
    bool stays_inside;               /* The sandbox holds both ends. */
    bool is_allowed_once;            /* An ask about this host and port was answered so. */
    struct request_summary *request; /* the latest, if the host is inspected, or else NULL */
    bool asks_about_request, is_request_allowed_once;

    struct dial *dial;
    const struct parent_proxy *parent;
    bool server_is_proxy;           /* The server is the parent, and forwards plain HTTP. */
    struct address_list *addresses; /* A socks5:// parent is yet to be asked for these. */
    struct exchange exchange;
    struct drain drain;
};

/* The handlers of the states. Each returns the next state. */
typedef enum connection_state state_handler(struct connection *connection);
typedef enum connection_state event_handler(struct connection *connection,
                                            struct relay_events events);

/* ---- loopback.c, whose other functions are in netbridge.h ---- */

/* Unlike address_classify, this does not count the NAT64 and 6to4 forms. */
bool address_is_loopback(const struct address *address);

/* ---- listeners.c ---- */

enum { MAX_LISTENERS = 512, DNS_PORT = 53 };

/* Every address in it is local inside. `lo` has the first, and the stub resolver the rest. */
extern const struct address_range synthetic_range;

struct bridge_listener {
    struct list node; /* for its owner */
    struct listener listener;
    struct listener_spec spec;
};

/* In nsbox: lists the listeners that the command needs at its start, and opens those outside. */
int listeners_plan(listener_specs *specs, const struct network_plan *plan,
                   const struct loopback *loopback, struct error *error);
/* Returns the listener inside that has this TCP port, or NULL. */
const struct listener_spec *listeners_find(const listener_specs *specs,
                                           const struct address *address, uint16_t port);
/* In init: opens the rest, and passes them out. */
int listeners_send(int channel, listener_specs *specs, struct error *error);
/* In nsbox: fills in their descriptors. */
int listeners_receive(int channel, listener_specs *specs, struct error *error);

/* Returns an unbound TCP or routing socket of the sandbox. It blocks, as init answers at once. */
int bridge_socket_inside(const struct bridge *bridge, int family);
/* Accepts clients on a listener that is open. */
struct bridge_listener *bridge_listen(struct bridge *bridge, const struct listener_spec *spec);
/* Opens it first. Returns NULL if that fails, as when the command has taken the port. */
struct bridge_listener *bridge_listen_inside(struct bridge *bridge, struct listener_spec spec);
/* Opens the listeners of an allow rule that came during the run, as far as it can. */
void bridge_listen_for_rule(struct bridge *bridge, const struct domain_rule *rule);

/* ---- reply.c ---- */

/* Sends nsbox an event. It waits if nsbox is behind, since an ask must not get lost. */
void bridge_report(const struct bridge *bridge, const struct network_event *event);
void report_verdict(const struct connection *connection, enum network_verdict verdict);
/* Reports that an upload was cut short, if the connection still owes its server any data. */
void report_cut(struct connection *connection, const char *reason);

void report_refusal(const struct connection *connection, const char *reason, bool can_be_allowed);

/* Answers nsbox-tls with a reason or, if that is NULL, with the server's socket if there is one. */
enum connection_state reply_inspected(struct connection *connection, enum tls_message type,
                                      const char *reason);
/* Queues the answer that opens a tunnel. */
void reply_connected(struct connection *connection);
/* These queue a last answer in the client's protocol. The first also reports the deny. */
enum connection_state reply_denied(struct connection *connection, const char *reason,
                                   bool can_be_allowed);
enum connection_state reply_unreachable(struct connection *connection, int error,
                                        const char *reason);
/* `status` is a code and its phrase. */
enum connection_state reply_http_error(struct connection *connection, const char *status,
                                       const char *reason);
state_handler reply_socks_unsupported, linger_enter;
event_handler linger_ready;

/* ---- stub.c ---- */

/* Serves the UDP socket, if there is one, and keeps at most `max_listeners` open for names. */
struct stub *stub_open(struct bridge *bridge, int fd, size_t max_listeners);
/* Returns the name that `host` stands for if it is a synthetic address, and otherwise `host`. */
const struct host *stub_real_host(const struct stub *stub, const struct host *host);
state_handler query_enter;
event_handler query_ready;

/* ---- resets.c ---- */

/* In the bridge process, before it is confined. */
void resets_open(struct bridge *bridge);
/* `fd` is the raw socket, or -1. */
void resets_watch(struct bridge *bridge, int fd);
/* Reports that nothing listened inside, if something would have answered with no sandbox. */
void resets_report(struct bridge *bridge, const struct address *address, uint16_t port);
/* The bridge dials this port of loopback inside, and reports for itself what comes of it. */
void resets_ignore_port(struct bridge *bridge, uint16_t port);

/* ---- request.c ---- */

state_handler request_enter, request_expired;
event_handler request_ready;

/* ---- inspect.c ---- */

state_handler inspect_enter, inspected_enter;
event_handler inspected_ready;
struct request_decision decide_request(const struct connection *connection);

/* ---- decide.c ---- */

state_handler target_enter, decide_enter, ask_enter, ask_expired, allowed_enter;
state_handler dial_inside_enter, resolve_enter, dial_fixed_enter, dial_parent_enter, dial_enter;
event_handler ask_ready, dial_inside_ready, resolve_ready, dial_ready;
/* Returns another connection that waits for an answer about the same host and port, or NULL. */
struct connection *ask_twin(const struct connection *connection);

/* ---- parent.c ---- */

state_handler parent_enter, parent_expired;
event_handler parent_ready;

/* ---- exchange.c ---- */

state_handler exchange_enter;
event_handler exchange_ready;

/* ---- drain.c ---- */

state_handler drain_enter;
event_handler drain_ready;
/* Returns the state that a connection should move to, now that the command has ended. */
enum connection_state drain_check(struct connection *connection, bool is_out_of_time);

/* ---- connection.c ---- */

/*
 * Takes a connected, non-blocking socket, wherever it came from, and runs it to its end. The
 * caller has taken one place from the acceptor's `room`.
 */
void connection_open(struct bridge *bridge, int fd, const struct service *service);
/* Goes on with each connection that waits for an answer and that the rules now decide. */
void connections_settle_asks(struct bridge *bridge);
void connections_answer_once(struct bridge *bridge, enum network_verdict verdict,
                             const struct request_rule *rule);
/* Closes each connection that has nothing left to deliver or has stalled, or else all of them. */
void connections_drain(struct bridge *bridge, bool is_out_of_time);

/* ---- handover.c ---- */

void handover_start(struct bridge *bridge, const struct listener_spec *spec);

/* ---- process.c ---- */

/* The rules that came through --control-fd before this bridge process started. */
struct rule_update {
    enum network_verdict verdict;
    struct host_pattern pattern;
    const char *request; /* A request rule as it was written, or NULL for a domain rule. */
};
typedef ARRAY(struct rule_update) rule_updates;

/* In a fresh child of `parent`. The caller has filled in the first group of the bridge's fields. */
_Noreturn void bridge_main(struct bridge *bridge, const rule_updates *updates, pid_t parent);
