/* A Policy as one line of text, so that tests and fuzz harnesses can compare two. */
#pragma once

#include <inttypes.h>

#include "base/base.h"
#include "conf/conf.h"

/* A path ends in "/" if it names a directory, and a glob is shown as its pattern in <>. */
static inline void add_path(struct text *text, const char *key, const struct path_rule *rule)
{
    if (rule->pattern)
        text_printf(text, "%s <%s>; ", key, rule->pattern);
    else if (rule->path)
        text_printf(text, "%s %s%s; ", key, rule->path, rule->names_directory ? "/" : "");
}

static inline void add_paths(struct text *text, const char *key, path_rules rules)
{
    FOR_EACH (rule, &rules)
        add_path(text, key, rule);
}

static inline void add_files(struct text *text, struct file_policy files)
{
    add_paths(text, "write", files.allow_write);
    add_paths(text, "keep", files.deny_write);
    add_paths(text, "read", files.allow_read);
    add_paths(text, "hide", files.deny_read);
    add_paths(text, "tmpfs", files.tmpfs);
    add_paths(text, "device", files.devices);
    FOR_EACH (rule, &files.unprotect) {
        text_printf(text, "unprotect %s ", rule->text);
        add_path(text, "or", &rule->path);
    }
    if (files.search_depth != 3)
        text_printf(text, "depth %u; ", files.search_depth);
    if (files.proc != PROC_FRESH)
        text_printf(text, "proc %s; ", files.proc == PROC_HOST ? "host" : "none");
}

static inline void add_domains(struct text *text, const char *key, domain_rules rules)
{
    static const char *const marks[] = {"", "*.", "*", "range "};
    FOR_EACH (rule, &rules) {
        text_printf(text, "%s %s%s", key, marks[rule->pattern.kind], rule->pattern.host.name);
        if (rule->pattern.port)
            text_printf(text, " %u", rule->pattern.port);
        if (rule->reason)
            text_printf(text, " (%s)", rule->reason);
        text_add(text, "; ");
    }
}

static inline void add_endpoint(struct text *text, const struct endpoint *endpoint)
{
    if (endpoint->unix_path)
        text_printf(text, "%s; ", endpoint->unix_path);
    else
        text_printf(text, "%s %u; ", endpoint->host.name, endpoint->port);
}

static inline void add_proxy(struct text *text, const char *key, const struct parent_proxy *proxy)
{
    if (!proxy->is_set)
        return;
    text_printf(text, "%s ", key);
    if (proxy->credentials)
        text_printf(text, "(%s) ", proxy->credentials);
    add_endpoint(text, &proxy->endpoint);
}

static inline void add_network(struct text *text, struct network_policy network)
{
    static const char *const sockets[] = {"none", "private", "auto", "all"};
    if (network.mode != NETWORK_FILTERED)
        text_printf(text, "mode %s; ", network.mode == NETWORK_HOST ? "host" : "none");
    add_domains(text, "allow", network.allowed);
    add_domains(text, "deny", network.denied);
    FOR_EACH (range, &network.denied_addresses) {
        struct host first;
        host_from_address(&first, &range->first);
        text_printf(text, "range %s %u; ", first.name, range->prefix);
    }
    add_proxy(text, "http", &network.http_parent);
    add_proxy(text, "tunnel", &network.tunnel_parent);
    if (network.no_proxy)
        text_printf(text, "direct %s; ", network.no_proxy);
    FOR_EACH (rule, &network.bridges) {
        text_printf(text, "bridge %u ", rule->inside_port);
        add_endpoint(text, &rule->target);
    }
    FOR_EACH (rule, &network.published)
        text_printf(text, "publish %s%s%u %u; ", rule->host.name, rule->host.is_address ? " " : "",
                    rule->host_port, rule->inside_port);
    if (network.unix_sockets != UNIX_NONE)
        text_printf(text, "unix %s; ", sockets[network.unix_sockets]);
    add_paths(text, "socket", network.allowed_sockets);
    text_add(text, network.ask ? "ask; " : "");
}

static inline void add_strings(struct text *text, const char *key, string_array strings)
{
    FOR_EACH (string, &strings)
        text_printf(text, "%s %s; ", key, *string);
}

static inline void add_process(struct text *text, struct process_policy process)
{
    add_path(text, "chdir", &process.chdir);
    add_strings(text, "set", process.set_env);
    add_strings(text, "unset", process.unset_env);
    text_add(text, process.has_keep_env ? "drop others; " : "");
    add_strings(text, "pass", process.keep_env);
    FOR_EACH (fd, &process.keep_fds)
        text_printf(text, "fd %d; ", *fd);
    add_strings(text, "call", process.allow_syscalls);
    add_strings(text, "ignore", process.ignore_violations);
    text_add(text, process.allow_nested_user_namespaces ? "nested; " : "");
    if (process.timeout_ms)
        text_printf(text, "timeout %" PRId64 "; ", process.timeout_ms);
    FOR_EACH (limit, &process.limits)
        text_printf(text, "%s %" PRIu64 "; ", limit->key, limit->value);
}

/* Appends all that differs from the defaults, with "; " between. */
static inline void add_policy(struct text *text, const struct policy *policy)
{
    size_t start = text->length;
    add_files(text, policy->files);
    add_network(text, policy->network);
    add_process(text, policy->process);
    text_cut(text, text->length > start ? text->length - 2 : start);
}
