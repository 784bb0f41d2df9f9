/*
 * conf/ turns text (flags and policy files) into a Policy: what the user asked for, checked for
 * form, with no path resolved yet. To add a key, follow the steps at the top of keys.c.
 */
#pragma once

#include "base/base.h"

/* ---- host.c: hosts, addresses and the patterns that match them. Nothing here uses DNS. ---- */

/* An IPv4 address is stored in its IPv6-mapped form, ::ffff:a.b.c.d. */
struct address {
    uint8_t bytes[16];
};

struct address_range {
    struct address first;
    unsigned prefix; /* The prefix length, out of 128 bits. */
};

/* A host that was validated and made canonical. These bytes are matched, resolved and sent on. */
struct host {
    char name[254]; /* In lower case with no final dot, or an address as inet_ntop writes it. */
    bool is_address;
    struct address address;
};

enum host_pattern_kind {
    PATTERN_EXACT,      /* name, IPv4 or [IPv6] */
    PATTERN_SUBDOMAINS, /* *.name */
    PATTERN_ANY,        /* * */
    PATTERN_RANGE,      /* ADDRESS/BITS */
};

struct host_pattern {
    enum host_pattern_kind kind;
    struct host host;
    uint16_t port;   /* Zero matches every port. */
    unsigned prefix; /* A range has this many of 128 bits, and `host` is its first address. */
};

/* Accepts a name, IPv4 in any spelling that getaddrinfo reads, and IPv6 in optional brackets. */
bool host_parse(struct host *host, const char *bytes, size_t length);
/* Accepts HOST or HOST:PORT, with IPv6 in brackets. *port is 0 if there is none. */
bool host_parse_with_port(struct host *host, uint16_t *port, const char *bytes, size_t length);
/* Accepts 1 to 65535. */
bool port_parse(uint16_t *port, const char *bytes, size_t length);
void host_from_address(struct host *host, const struct address *address);
/* Appends HOST:PORT, or HOST alone for port 0, with IPv6 in brackets. */
void text_add_authority(struct text *text, const struct host *host, uint16_t port);
/* Here and below, the error gives the cause and does not repeat the string. */
int host_pattern_parse(struct host_pattern *pattern, const char *string, struct error *error);

bool address_is_ipv4(const struct address *address);
/* Takes four bytes in network order. */
struct address address_from_ipv4(const void *bytes);
/* Returns the address with every bit after the prefix cleared. */
struct address address_masked(const struct address *address, unsigned prefix);
bool address_in_range(const struct address *address, const struct address_range *range);
/* Accepts ADDRESS or ADDRESS/BITS. */
int address_range_parse(struct address_range *range, const char *string, struct error *error);

/* ---- policy.c: the Policy. ---- */

/* An `origin` says where a rule was written, ready to print: "FILE:LINE" or "--flag". */

struct path_rule {
    const char *path;     /* It is absolute, but may still contain symlinks, "." and "..". */
    const char *pattern;  /* `path` as a glob, with each literal *?[\ escaped; or NULL. */
    bool names_directory; /* The path was written with a final slash. */
    const char *origin;
};
typedef ARRAY(struct path_rule) path_rules;

/* An `unprotect` item is a protected name, the path of one, or a directory to exempt whole. */
struct unprotect_rule {
    const char *text;      /* The item as written, without a final slash. */
    struct path_rule path; /* The same item, read as a path. */
};

enum proc_mode { PROC_FRESH, PROC_NONE, PROC_HOST };

enum home_kind { HOME_HOST, HOME_PRIVATE, HOME_LASTING };

struct home_rule {
    enum home_kind kind;
    /* Only a lasting home has a path. That same rule is also the last one in `allow_write`. */
    struct path_rule directory;
};

struct file_policy {
    struct home_rule home;
    path_rules allow_write, deny_write, allow_read, deny_read, tmpfs, devices;
    ARRAY(struct unprotect_rule) unprotect;
    unsigned search_depth;
    enum proc_mode proc;
    uint64_t tmpfs_size;     /* Zero leaves the kernel's default. */
    path_rules policy_files; /* The --conf files, which the command must not change. */
};

struct domain_rule {
    struct host_pattern pattern;
    const char *reason; /* NULL if the rule gives none. */
    const char *origin;
};
typedef ARRAY(struct domain_rule) domain_rules;

struct request_rule {
    const char *methods; /* "GET|HEAD", "!GET|HEAD" for all others, or NULL for any. */
    struct host_pattern pattern;
    const char *path;   /* A glob, with its %XX decoded. */
    const char *reason; /* NULL if the rule gives none. */
    const char *origin;
};
typedef ARRAY(struct request_rule) request_rules;

/* A secret_env item becomes one of these for each of its hosts. */
struct secret_rule {
    const char *name;
    struct host_pattern pattern;
    const char *origin;
    const char *placeholder; /* tls_prepare chooses it. It stays NULL if the variable is unset. */
    char *value; /* tls_prepare points a secret's first rule at its value in the environment. */
};

/* The rules for which nsbox looks inside HTTP and TLS. */
struct inspection {
    request_rules allowed, denied;
    ARRAY(struct secret_rule) secrets;
    struct tls_process *process; /* tls_prepare starts it, if there is any such rule. */
};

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
    struct host host; /* Unless this is an address, the port is on the host's loopback. */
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
    size_t user_length;      /* A SOCKS user name may itself contain a colon. */
    const char *origin;      /* For an inherited proxy, this is the variable's name. */
};

/* Where the proxy listens inside, on 127.0.0.1. */
enum { HTTP_PROXY_PORT = 3128, SOCKS_PROXY_PORT = 1080 };

enum network_mode { NETWORK_FILTERED, NETWORK_NONE, NETWORK_HOST };
enum unix_sockets { UNIX_NONE, UNIX_PRIVATE, UNIX_AUTO, UNIX_ALL };

struct network_policy {
    enum network_mode mode;
    domain_rules allowed, denied;
    struct inspection inspection;
    ARRAY(struct address_range) denied_addresses;
    struct parent_proxy http_parent;   /* It carries plain HTTP requests. */
    struct parent_proxy tunnel_parent; /* It carries everything else. */
    const char *no_proxy;              /* The caller's $no_proxy, or NULL. */
    ARRAY(struct bridge_rule) bridges;
    ARRAY(struct publish_rule) published;
    enum unix_sockets unix_sockets; /* `allowed_sockets` turns UNIX_NONE into UNIX_PRIVATE. */
    const char *unix_sockets_origin;
    path_rules allowed_sockets;
    bool syslog;
    bool ask;
};

struct limit_rule {
    int resource; /* One of the RLIMIT_* constants. */
    uint64_t value;
    const char *key, *origin;
};
typedef ARRAY(struct limit_rule) limit_rules;

/* The limits on the whole sandbox: bytes, threads, and microseconds in each CPU_PERIOD. */
enum total { TOTAL_MEMORY, TOTAL_PROCESSES, TOTAL_CPU, TOTAL_COUNT };
enum { CPU_PERIOD = 100000 }; /* This is the default in a cgroup's cpu.max. */

/* Each part is a name or a number. `name` is NULL without the key, and `group` without a colon. */
struct user_rule {
    const char *name, *group, *origin;
};

/* Whether to use a mechanism: where the machine allows it, always, or never. */
enum tristate { TRISTATE_AUTO, TRISTATE_YES, TRISTATE_NO };

struct process_policy {
    enum tristate namespaces, broker;
    struct path_rule chdir; /* Its path is NULL if the key is not set. */
    string_array set_env;   /* Each is NAME=VALUE, and a later one replaces an earlier one. */
    string_array unset_env, keep_env;
    bool has_keep_env;             /* An empty keep_env differs from none: it keeps nothing. */
    string_array safe_directories; /* Git gets these as safe.directory. Only JSON sets them. */
    int_array keep_fds;
    string_array ignore_violations; /* Each is a glob for a whole path or HOST:PORT. */
    bool allow_nested_user_namespaces;
    string_array allow_syscalls;  /* No name is repeated. */
    int64_t timeout_ms;           /* Zero means no timeout. */
    limit_rules limits;           /* There is at most one for each resource. */
    uint64_t totals[TOTAL_COUNT]; /* Zero means no limit. */
    struct user_rule user;
};

struct policy {
    struct file_policy files;
    struct network_policy network;
    struct process_policy process;
    string_array warnings; /* They are about valid rules that may not do what was meant. */
    struct arena arena;    /* It owns every string above. */
};

/* Sets the defaults. */
void policy_init(struct policy *policy);
void policy_free(struct policy *policy);

/* ---- requests.c: request rules, and the paths that they match. ---- */

/* Accepts [METHODS] HOST[/PATH]. The rule's strings go into the arena. */
int request_rule_parse(struct request_rule *rule, const char *string, struct arena *arena,
                       struct error *error);
/* Decodes each %XX. Returns NULL, or why servers might disagree on what the path means. */
const char *url_path_decode(struct text *decoded, const char *bytes, size_t length);

/* ---- arguments.c: the command line, with the policy files that it names. ---- */

enum action {
    ACTION_RUN,
    ACTION_PLAN,
    ACTION_EXPLAIN,
    ACTION_INIT,
    ACTION_DOCTOR,
    ACTION_HELP,
    ACTION_VERSION
};

/* One --explain or --explain-host. */
struct question {
    bool is_host;
    const char *text;
};

struct report_options {
    bool violations, suggest;
    int events_fd, control_fd; /* Each is -1 if it was not given. */
    string_array ignored;      /* The Policy's ignore_violations, which the Policy owns. */
};

/* Holds copies of the arguments, so that the originals can be wiped. */
struct invocation {
    enum action action;
    struct policy policy;
    const char *start_directory;
    string_array command; /* Unless it is empty, it ends in a NULL that `count` includes. */
    ARRAY(struct question) questions;
    struct report_options reports;
};

/* Also overwrites a proxy password in `argv`, which other processes can read. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, char *const *environment,
                     struct error *error);
void invocation_free(struct invocation *invocation);

/* ---- help.c ---- */

void help_text(struct text *text);

/* ---- ini.c: writing a policy. ---- */

/* Whether a terminal shows every byte of the string as text. */
bool is_printable(const char *string);
/*
 * Appends an absolute path as an item of a path list that means this path and no other.
 * Returns false, and appends nothing, if it holds a control character or is not UTF-8.
 */
bool quote_path(struct text *text, const char *path);
