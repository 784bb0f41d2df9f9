#include "launcher/describe.h"

#include <inttypes.h>
#include <string.h>

#include "netbridge/netbridge.h"

/* Returns NULL for an operation that only prepares for another. */
static const char *word_for(const struct mount_op *op)
{
    static const char *const words[] = {
        [MOUNT_PROC] = "proc",    [MOUNT_DEVPTS] = "devpts",   [MOUNT_DATA] = "replace",
        [MOUNT_SYMLINK] = "link", [MOUNT_PROTECT] = "protect", [MOUNT_HIDE] = "hide",
        [MOUNT_RESERVE] = "hold", [MOUNT_PIN] = "pin",         [MOUNT_SEAL] = "seal",
    };
    if (op->kind == MOUNT_HIDE && op->flags & MOUNT_DEFERRED) /* It is listed as absent. */
        return NULL;
    if (op->kind == MOUNT_TMPFS)
        return op->flags & MOUNT_HIDES ? "hide" : "tmpfs";
    if (op->kind != MOUNT_BIND)
        return words[op->kind];
    if (op->flags & MOUNT_DEVICES)
        return "device";
    return op->flags & MOUNT_READ_ONLY ? "readonly" : "writable";
}

static void add_entry(struct text *text, const char *word, const char *path, const char *origin)
{
    text_printf(text, "%-8s ", word);
    text_add_escaped(text, path, "");
    text_add(text, "  (");
    text_add_escaped(text, origin, "");
    text_add(text, ")\n");
}

static void add_item(struct text *text, const char *word, const char *path, const char *origin)
{
    text_add(text, "  ");
    add_entry(text, word, path, origin);
}

static void add_line(struct text *text, const char *start, const char *value)
{
    text_printf(text, "  %s", start);
    text_add_escaped(text, value, "");
    text_add(text, "\n");
}

static void describe_mounts(struct text *text, const struct plan *plan)
{
    text_add(text, "mounts\n");
    FOR_EACH (rule, &plan->directories_to_make)
        add_item(text, "create", rule->path, rule->origin);
    FOR_EACH (symlink, &plan->home.symlinks)
        add_item(text, "create", symlink->path, "a symlink to the same name in your home");
    FOR_EACH (op, &plan->mounts)
        if (word_for(op))
            add_item(text, word_for(op), op->path, op->origin);
    FOR_EACH (rule, &plan->absent_rules)
        add_item(text, "absent", rule->path, rule->origin);
}

static const char *word_for_rule(const struct access_rule *rule)
{
    static const char *const words[] = {
        [ACCESS_WRITABLE] = "writable",
        [ACCESS_READ_ONLY] = "readonly",
        [ACCESS_HIDDEN] = "hidden",
    };
    return words[rule->access];
}

static void describe_rules(struct text *text, const struct plan *plan)
{
    text_add(text, "rules, enforced with no namespaces\n");
    FOR_EACH (rule, &plan->directories_to_make)
        add_item(text, "create", rule->path, rule->origin);
    FOR_EACH (rule, &plan->rules)
        add_item(text,
                 rule->is_device    ? "device"
                 : rule->is_private ? "private"
                                    : word_for_rule(rule),
                 rule->path, rule->origin);
    FOR_EACH (rule, &plan->absent_rules)
        add_item(text, "absent", rule->path, rule->origin);
}

static void describe_filters(struct text *text, const struct plan *plan)
{
    static const char *const unix_sockets[] = {
        [SOCKETS_NO_UNIX] = "no Unix sockets",
        [SOCKETS_PRIVATE_UNIX] = "Unix sockets within the sandbox",
        [SOCKETS_ALL_UNIX] = "all Unix sockets",
    };
    text_add(text, "filters\n");
    text_printf(text, "  sockets: INET, INET6, NETLINK and %s; no io_uring\n",
                unix_sockets[plan->sockets]);
    FOR_EACH (path, &plan->host_sockets)
        add_line(text, "host socket: ", *path);
    if (plan->has_syslog)
        add_line(text, "syslog: ", SYSLOG_PATH);
    text_add(text,
             "  namespaces: no user or mount namespace, mount, keyring or faked terminal input\n");
    text_add(text, "  also refused: snapshots, file handles and rare calls such as bpf\n");
    if (plan->allows_user_namespaces)
        text_add(text, "  allowed: nested user namespaces, but no mounts in them\n");
    FOR_EACH (call, &plan->allowed_syscalls)
        add_line(text, "allowed system call: ", *call);
}

static void describe_process(struct text *text, const struct plan *plan)
{
    text_add(text, "process\n");
    if (plan->broker.is_used)
        add_line(text,
                 "broker: ", plan->broker.guards_reads ? "for writes and reads" : "for writes");
    else
        add_line(text, "placeholders, and no broker: ", plan->broker.why_unused);
    if (plan->user)
        add_line(text, "user: ", plan->user);
    add_line(text, "working directory: ", plan->working_directory);
    FOR_EACH (fd, &plan->kept_fds)
        text_printf(text, "  kept descriptor: %d\n", *fd);
    FOR_EACH (limit, &plan->limits)
        text_printf(text, "  %s: %" PRIu64 "\n", limit->key, limit->value);
    if (plan->totals[TOTAL_MEMORY])
        text_printf(text, "  total_memory: %" PRIu64 "\n", plan->totals[TOTAL_MEMORY]);
    if (plan->totals[TOTAL_PROCESSES])
        text_printf(text, "  total_processes: %" PRIu64 "\n", plan->totals[TOTAL_PROCESSES]);
    if (plan->totals[TOTAL_CPU])
        text_printf(text, "  total_cpu: %" PRIu64 "%%\n",
                    plan->totals[TOTAL_CPU] * 100 / CPU_PERIOD);
    if (plan->tmpfs_size)
        text_printf(text, "  tmpfs_size: %" PRIu64 "\n", plan->tmpfs_size);
    if (plan->timeout_ms)
        text_printf(text, "  timeout: %" PRId64 " ms\n", plan->timeout_ms);
}

/* Inherited values may be secrets, and a plan is the kind of thing that people paste. */
static void describe_environment(struct text *text, const struct plan *plan)
{
    struct text names = {0};
    text_add(text, "environment\n");
    for (size_t i = 0; i < plan->inherited_count; i++) {
        text_add(&names, " ");
        text_add_bytes(&names, plan->environment.items[i],
                       strcspn(plan->environment.items[i], "="));
    }
    add_line(text, "inherited:", names.length ? names.bytes : " none");
    text_free(&names);
    for (size_t i = plan->inherited_count; plan->environment.items[i]; i++)
        add_line(text, "", plan->environment.items[i]);
}

void describe_plan(struct text *text, const struct plan *plan)
{
    if (plan->back_end == BACK_END_LANDLOCK)
        describe_rules(text, plan);
    else
        describe_mounts(text, plan);
    netbridge_describe(text, plan->network);
    describe_filters(text, plan);
    describe_process(text, plan);
    describe_environment(text, plan);
}

void describe_rule(struct text *text, const char *path, const struct access_rule *rule)
{
    add_entry(text, word_for_rule(rule), path, rule->origin);
}
