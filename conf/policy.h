/* The Policy: what the user asked for, checked for form, with no path resolved yet. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/base.h"
#include "conf/host.h"

/* An `origin` says where a rule was written, ready to print: "FILE:LINE" or "--flag". */

struct path_rule {
    const char *path;     /* absolute and expanded; may still hold links, "." and ".." */
    const char *pattern;  /* NULL, or `path` as a glob, with a backslash before each literal *?[\ */
    bool names_directory; /* it was written with a final slash */
    const char *origin;
};
typedef ARRAY(struct path_rule) path_rules;

/* An `unprotect` item is a protected name, a directory in which all are lifted, or a name's path.
 */
struct unprotect_rule {
    const char *text;      /* as written, less a final slash */
    struct path_rule path; /* the same, read as a path */
};

enum proc_mode { PROC_FRESH, PROC_NONE, PROC_HOST };

struct file_policy {
    path_rules allow_write, deny_write, allow_read, deny_read, tmpfs, devices;
    ARRAY(struct unprotect_rule) unprotect;
    unsigned search_depth;
    enum proc_mode proc;
    path_rules policy_files; /* the --conf files themselves */
};

struct domain_rule {
    struct host_pattern pattern;
    const char *reason; /* NULL if none was given */
    const char *origin;
};
typedef ARRAY(struct domain_rule) domain_rules;

/* A place outside the sandbox: a Unix socket if `unix_path` is set, or else host and port. */
struct endpoint {
    const char *unix_path;
    struct host host;
    uint16_t port;
};

struct bridge_rule {
    uint16_t inside_port;
    struct endpoint target;
    const char *origin;
};

struct publish_rule {
    uint16_t host_port, inside_port;
    const char *origin;
};

/* As in curl, socks5:// is given addresses, and socks5h:// resolves names itself. */
enum parent_kind { PARENT_HTTP, PARENT_SOCKS5, PARENT_SOCKS5H };

struct parent_proxy {
    bool is_set;
    enum parent_kind kind;
    struct endpoint endpoint;
    const char *credentials; /* "user:password", decoded, or NULL. Never printed. */
    size_t user_length;      /* since a SOCKS user name may hold a colon */
    const char *origin;      /* also the name of the caller's variable */
};

/* Where the proxy listens inside, on 127.0.0.1. */
enum { HTTP_PROXY_PORT = 3128, SOCKS_PROXY_PORT = 1080 };

enum network_mode { NETWORK_FILTERED, NETWORK_NONE, NETWORK_HOST };
enum unix_sockets { UNIX_NONE, UNIX_PRIVATE, UNIX_AUTO, UNIX_ALL };

struct network_policy {
    enum network_mode mode;
    domain_rules allowed, denied;
    ARRAY(struct address_range) denied_addresses;
    struct parent_proxy http_parent;   /* for plain HTTP requests */
    struct parent_proxy tunnel_parent; /* for everything else */
    const char *no_proxy;              /* the caller's list of hosts that skip them, or NULL */
    ARRAY(struct bridge_rule) bridges;
    ARRAY(struct publish_rule) published;
    enum unix_sockets unix_sockets; /* already UNIX_PRIVATE where `allowed_sockets` implies it */
    const char *unix_sockets_origin;
    path_rules allowed_sockets;
    bool ask;
};

struct limit_rule {
    int resource; /* RLIMIT_... */
    uint64_t value;
    const char *key, *origin;
};
typedef ARRAY(struct limit_rule) limit_rules;

struct process_policy {
    struct path_rule chdir; /* `path` is NULL if it is not set */
    string_array set_env;   /* NAME=VALUE; a later one replaces an earlier one */
    string_array unset_env, keep_env;
    bool has_keep_env; /* an empty keep_env keeps nothing */
    int_array keep_fds;
    string_array allow_syscalls; /* each once */
    int64_t timeout_ms;          /* 0: none */
    limit_rules limits;          /* one a resource */
};

struct policy {
    struct file_policy files;
    struct network_policy network;
    struct process_policy process;
    struct arena arena; /* owns every string above */
};

/* Sets the defaults. */
void policy_init(struct policy *policy);
void policy_free(struct policy *policy);
