/*
 * The only way out of the sandbox's network namespace, as the launcher sees it. Init opens the
 * listeners inside and passes them out. A confined process outside, the bridge, serves them.
 * With no namespace, the broker brings the bridge its clients instead.
 */
#pragma once

#include <pthread.h>

#include "base/base.h"
#include "conf/conf.h"

/* The network's part of the Plan. All that it points to lies in the Plan's arena. */
struct network_plan {
    enum network_mode mode;
    domain_rules allowed, denied;
    struct inspection inspection;
    bool ask; /* A host that is on neither list is asked about. */
    ARRAY(struct address_range) denied_addresses;
    /* Each Unix socket's path below is canonical, and the bridge follows no symlink in it. */
    struct parent_proxy http_parent;   /* for plain HTTP requests */
    struct parent_proxy tunnel_parent; /* for everything else */
    const char *no_proxy;              /* the hosts that skip both, or NULL */
    ARRAY(struct bridge_rule) bridges;
    ARRAY(struct publish_rule) published;
};

enum network_verdict { VERDICT_ALLOW, VERDICT_DENY, VERDICT_ASK };

/* The strings may hold any bytes. */
struct network_event {
    enum network_verdict verdict;
    const char *host;
    uint16_t port;       /* It is 0 for a name lookup. */
    const char *reason;  /* Only a deny has one. */
    bool can_be_allowed; /* Adding the host to allowed_domains would undo this deny. */
    const char *request; /* "METHOD PATH" if it is about one request, and otherwise NULL. */
};

struct network_subscriber {
    void (*notify)(void *context, const struct network_event *event); /* It may be NULL. */
    void *context;
};

/* ---- Pure questions about a plan ---- */

bool host_is_loopback(const struct host *host);
/* Whether the domain lists allow the host on that port, or on any port if `port` is 0. */
bool netbridge_allows_host(const struct network_plan *plan, const char *name, uint16_t port);
/* Appends the line that --explain-host prints for HOST:PORT or [METHOD] URL. */
int netbridge_explain(struct text *text, const struct network_plan *plan, const char *target,
                      struct error *error);
/* Appends the network's part of --plan. */
void netbridge_describe(struct text *text, const struct network_plan *plan);

/* ---- loopback.c: TCP with no network namespace, in filtered mode and with mode = none ---- */

struct loopback {
    const struct network_plan *plan;
    int servers, listing; /* an epoll set of the command's listeners, and its file in fdinfo */
    int channel[2];       /* The broker has the first end, and the bridge the second. */
    int listener;         /* This is the broker's own listener, once it needs one. */
    pthread_mutex_t lock; /* It guards the listener. */
    uid_t user;           /* The caller sets this if the policy names a user other than root. */
};

/* The broker's copy of a socket of the command's. */
struct loopback_socket {
    int fd, family;
    bool is_bound;
    uint16_t port, aliases;
};

/* In nsbox, before the broker and the bridge exist. */
int loopback_open(struct loopback *loopback, const struct network_plan *plan, struct error *error);
/*
 * Looks for a server of the command's that answers at this address and port. Replaces the address
 * with the one to dial, which is also done for 0.0.0.0 and :: if there is no server.
 */
bool loopback_find_server(const struct loopback *loopback, struct address *address, uint16_t port);
/* These four return what the command's own call should, with errno. */
int loopback_bind(const struct loopback *loopback, struct loopback_socket *socket,
                  const struct address *wanted, uint16_t port);
int loopback_listen(const struct loopback *loopback, struct loopback_socket *socket, int backlog);
/* Connects to a server that loopback_find_server has found. */
int loopback_connect(const struct loopback_socket *socket, const struct address *address,
                     uint16_t port);
/* Connects to the bridge, if that serves the address. */
int loopback_hand_over(struct loopback *loopback, const struct loopback_socket *socket,
                       const struct address *address, uint16_t port);

/* ---- A run in filtered mode, in the order of the calls ---- */

struct netbridge;

/*
 * In nsbox, before init exists and before any privilege is dropped. It binds the published ports.
 * The plan must outlive the result.
 */
struct netbridge *netbridge_open(const struct network_plan *plan, struct error *error);
/* Does the same for a sandbox with no network namespace, whose init then has nothing to do. */
struct netbridge *netbridge_open_shared(const struct loopback *loopback, struct error *error);
/* In nsbox, before init exists. Connections that the kernel refuses inside become events too. */
void netbridge_expect_subscriber(struct netbridge *bridge);

/*
 * In init, once `lo` is up. It opens the listeners and passes them out. Returns the channel on
 * which the bridge asks for sockets of this namespace, the only descriptor that init need keep.
 */
int netbridge_enter(struct netbridge *bridge, struct error *error);
/* In init, whenever that channel is readable. Returns -1 once no more will be asked. */
int netbridge_serve_inside(int channel);

/* In nsbox, after netbridge_enter has returned. From now on a client starts the bridge process. */
int netbridge_watch(struct netbridge *bridge, const struct loop *loop,
                    struct network_subscriber subscriber, struct error *error);
/* Adds to a domain list at once, and settles the asks that this decides. */
void netbridge_add_rule(struct netbridge *bridge, enum network_verdict verdict,
                        const struct host_pattern *pattern);
/* Settles the oldest ask that the pattern matches, for that one connection. No list changes. */
void netbridge_answer_once(struct netbridge *bridge, enum network_verdict verdict,
                           const struct host_pattern *pattern);
/* Does either for a request rule. It fails unless the rule names one host that is inspected. */
int netbridge_add_request(struct netbridge *bridge, enum network_verdict verdict, const char *rule,
                          bool is_once, struct error *error);
/*
 * A bridge process that dies is started again. This fails once one cannot be started or keeps
 * dying, and nsbox should then end. It takes NULL too.
 */
int netbridge_check(const struct netbridge *bridge, struct error *error);
/*
 * Waits while what the command sent is still being delivered, then ends and reaps the bridge
 * process. It takes NULL too. The wait is cut short at `deadline`, unless that is 0, or by HUP,
 * INT, QUIT or TERM. Returns that signal if data was lost by it, and otherwise 0.
 */
int netbridge_close(struct netbridge *bridge, int64_t deadline);

/* ---- tls/trust.c: which files of SSL_CERT_DIR nsbox-tls verifies servers against ---- */

/* No file in the system's own directory counts. The system's bundle is read in their place. */
bool is_system_certificates(const char *directory);
/* OpenSSL reads only names such as 5ad8a5d6.0, which `openssl rehash` makes. */
bool is_hashed_certificate(const char *name);
