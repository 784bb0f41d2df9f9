/*
 * Access rules -> Landlock rules, for the back end that has no namespaces and so no mounts.
 *
 * Landlock cannot subtract: a right on a directory holds for all that lies beneath it. So a
 * directory that leads to a hidden path gets no right to read, and its other entries get it one by
 * one. That cannot work where new entries appear, as in a writable tree. Such a tree is readable as
 * a whole, and the broker makes every open (`guards_reads`). Two things still bypass the broker:
 * execve(2), and the address in a sendmsg(2). Each has a section below.
 *
 * TMPDIR is a directory of the run's own, in a parent that is hidden from every run. A `tmpfs` is
 * the host's directory itself, where the broker keeps the command to the entries that it has made.
 */
#include <errno.h>
#include <string.h>
#include <sys/resource.h>

#include "launcher/resolve/internal.h"

enum {
    READ = LANDLOCK_READ_FILE,
    LIST = LANDLOCK_READ_DIR,
    CONNECT = LANDLOCK_RESOLVE_UNIX,
    WRITE = LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE,
    CHANGE = WRITE | LANDLOCK_CHANGE_DIRECTORY,
    TMPFS_SEARCH_LIMIT = 500, /* A busy /tmp must not slow every launch. */
};

static int refuse(struct resolver *resolver, const char *rule, const char *why)
{
    return fail(resolver->error, "%s cannot be enforced without namespaces: %s", rule, why);
}

static int check_tmpfs(struct resolver *resolver, const struct allow *allow)
{
    const struct node *node = allow->match.walk.end;
    const char *rule = arena_printf(&resolver->tree.arena, "%s: tmpfs = %s",
                                    allow->match.rule->origin, node->path);
    if (!node_is(node, FILE_DIRECTORY))
        return refuse(resolver, rule, "there is no such directory; create it first");
    if (node == resolver->home || !node->parent)
        return refuse(resolver, rule, "the host would run what the command puts there; use home");
    return path_is_protected(node->path)
               ? refuse(resolver, rule, "the host would run what the command puts there")
               : 0;
}

int check_enforceable(struct resolver *resolver)
{
    const struct policy *policy = resolver->policy;
    if (policy->process.broker == TRISTATE_NO)
        return refuse(resolver, "broker = no", "only the broker can then guard the files");
    if (policy->process.allow_nested_user_namespaces)
        return refuse(resolver, "allow_nested_user_namespaces", "leave it out");
    if (policy->network.syslog)
        return refuse(resolver, "syslog", "there is no /dev/log of the sandbox's own");
    if (policy->files.tmpfs_size)
        return refuse(resolver, "tmpfs_size", "no file system is the sandbox's own");
    FOR_EACH (limit, &policy->process.limits)
        if (limit->resource == RLIMIT_NPROC)
            return refuse(resolver,
                          arena_printf(&resolver->tree.arena, "%s: %s", limit->origin, limit->key),
                          "the kernel would count all of the user's processes");
    FOR_EACH (allow, &resolver->allows)
        if (allow->mark == MARK_TMPFS && check_tmpfs(resolver, allow) < 0)
            return -1;
    return 0;
}

/* ---- The run's own directory ---- */

static struct node *scratch_parent_in(struct resolver *resolver, const char *path)
{
    struct tree *tree = &resolver->tree;
    if (!path || *path != '/')
        return NULL;
    struct node *directory = walk_path(tree, tree->root, path).end;
    if (!node_is(directory, FILE_DIRECTORY) || tree_create_error(tree, directory))
        return NULL;
    struct node *parent =
        tree_child(tree, directory, arena_printf(&tree->arena, "nsbox-%u", resolver->caller->uid));
    bool is_callers = node_is(parent, FILE_DIRECTORY) && parent->status.is_callers;
    return is_callers || parent->presence == ABSENT ? parent : NULL;
}

/* /var/tmp comes first: its entries are allowed one by one, and it has fewer than /tmp. */
int choose_scratch(struct resolver *resolver)
{
    const char *const places[] = {"/var/tmp", "/tmp", callers_variable(resolver, "TMPDIR"),
                                  "/dev/shm"};
    const struct node *best = NULL;
    for (size_t i = 0; i < COUNT_OF(places) && (!best || state_of(best).allow_write); i++) {
        const struct node *parent = scratch_parent_in(resolver, places[i]);
        if (parent && (!best || !state_of(parent).allow_write))
            best = parent;
    }
    if (!best)
        return fail(
            resolver->error,
            "without namespaces, nsbox needs a writable /var/tmp, /tmp, TMPDIR or /dev/shm");
    resolver->plan->scratch =
        arena_printf(&resolver->plan->arena, "%s/%s", best->path, resolver->caller->run_name);
    return 0;
}

/* ---- Access rules ---- */

static void add_rule(struct plan *plan, struct access_rule rule)
{
    FOR_EACH (old, &plan->rules) {
        if (strcmp(old->path, rule.path) == 0) {
            *old = rule;
            return;
        }
    }
    ARRAY_PUSH(&plan->rules, rule);
}

/* /dev and /proc are the host's. broker/private.c opens what is the command's own in them. */
static void adapt_private_rule(struct access_rule *rule)
{
    if (strcmp(rule->path, "/dev/ptmx") == 0)
        *rule = (struct access_rule){rule->path, .is_device = true, .origin = rule->origin};
    else if (strcmp(rule->path, "/dev/pts") == 0 || strcmp(rule->path, "/dev/console") == 0)
        *rule =
            (struct access_rule){rule->path, ACCESS_HIDDEN, DENIAL_SYSTEM, .origin = rule->origin};
    else if (path_is_within(rule->path, "/proc") ||
             (path_is_within(rule->path, "/dev") && !path_is_within(rule->path, "/dev/shm")))
        *rule = (struct access_rule){rule->path, ACCESS_READ_ONLY, DENIAL_SYSTEM,
                                     .origin = rule->origin};
    else
        rule->is_in_place = true;
}

static void adapt_rules(struct plan *plan)
{
    const char *parent =
        arena_copy_part(&plan->arena, plan->scratch, path_parent_length(plan->scratch));
    const struct access_rule ptmx = {"/dev/pts/ptmx", .is_device = true,
                                     .origin = plan_rule(plan, "/dev/ptmx")->origin};
    FOR_EACH (rule, &plan->rules)
        if (rule->is_private)
            adapt_private_rule(rule);
    add_rule(plan, ptmx);
    add_rule(plan, (struct access_rule){parent, ACCESS_HIDDEN, DENIAL_SYSTEM, .is_directory = true,
                                        .origin = "other runs' TMPDIR"});
    add_rule(plan, (struct access_rule){plan->scratch, .is_private = true, .is_directory = true,
                                        .origin = "TMPDIR"});
    sort_rules(plan);
}

static bool is_closed(const struct access_rule *rule)
{
    return rule->access == ACCESS_HIDDEN || rule->is_in_place;
}

static void mark_brokered(struct plan *plan)
{
    FOR_EACH (rule, &plan->rules)
        if (rule->is_private)
            rule->is_brokered = rule->is_in_place;
        else if (!rule->is_device && rule->denial != DENIAL_SYSTEM)
            rule->is_brokered =
                rule_writes_to_host(rule) || plan_rule_of_parent(plan, rule->path)->is_brokered;
}

/* ---- Landlock rules ---- */

static void allow(struct resolver *resolver, const char *path, uint32_t command, uint32_t broker)
{
    if (command | broker)
        ARRAY_PUSH(&resolver->plan->landlock_rules,
                   (struct landlock_rule){plan_copy(resolver, path), command, command | broker});
}

/* No tmpfs rule names it. shm_open(3) is all that has to work there, and its opens are trapped. */
static bool is_plain_shm(const struct resolver *resolver, const struct access_rule *rule)
{
    return strcmp(rule->path, "/dev/shm") == 0 &&
           strcmp(rule->origin, plan_rule(resolver->plan, "/dev")->origin) == 0;
}

/* Returns the rights that a rule takes from the directories above it. /dev may be listed. */
static uint32_t withheld_by(struct resolver *resolver, const struct access_rule *rule)
{
    struct tree *tree = &resolver->tree;
    if (!is_closed(rule)) /* The host can put a file in the place of a symlink to a hidden one. */
        return rule_hides_file(rule) ? READ : 0;
    if (!rule->is_directory)
        return node_is(walk_path(tree, tree->root, rule->path).end, FILE_SOCKET) ? READ | CONNECT
                                                                                 : READ;
    bool is_nsboxs_own = rule->denial == DENIAL_SYSTEM && !path_is_within(rule->path, "/proc");
    /* Withholding LIST keeps tar(1) from the directories above, too much for what may never be. */
    bool may_be_listed = is_nsboxs_own || is_plain_shm(resolver, rule) || rule->is_absent;
    return READ | CONNECT | (may_be_listed ? 0 : LIST);
}

/* Says whether a deny_read glob may come to match in the directory, where no broker would see. */
static bool leads_to_new_match(const struct resolver *resolver, const char *path)
{
    const struct view *view = resolver->tree.view;
    struct file_status status;
    if (plan_rule(resolver->plan, path)->is_brokered)
        return false;
    FOR_EACH (glob, &resolver->plan->read_globs)
        if (path_glob_reach(glob, path, LIKE_EXACTLY) == GLOB_LEADS_THROUGH &&
            !plan_rule(resolver->plan, glob->base)->is_brokered)
            return view->stat(view, path, &status) == 0 && status.type == FILE_DIRECTORY;
    return false;
}

static void add_entry(void *context, const char *name, enum file_type type)
{
    struct text *names = context;
    if (type != FILE_SYMLINK && type != FILE_DEVICE)
        text_add_bytes(names, name, strlen(name) + 1);
}

static void allow_reading(struct resolver *resolver, const char *path, uint32_t wanted);

/* Where a directory cannot be listed, only the way to the other rules is known. */
static void allow_entries(struct resolver *resolver, const char *path, uint32_t wanted)
{
    const struct view *view = resolver->tree.view;
    struct arena *arena = &resolver->tree.arena;
    struct text names = {0};
    size_t start = path[1] ? strlen(path) + 1 : 1;
    if (is_closed(plan_rule(resolver->plan, path)) ||
        view->list(view, path, add_entry, &names) < 0) {
        const char *last = "/";
        FOR_RULES_WITHIN (rule, resolver->plan, path) {
            if (strlen(rule->path) <= start || (last[1] && path_is_within(rule->path, last)))
                continue;
            last = arena_copy_part(arena, rule->path, start + strcspn(rule->path + start, "/"));
            text_add_bytes(&names, last + start, strlen(last + start) + 1);
        }
    }
    for (size_t at = 0; at < names.length; at += strlen(names.bytes + at) + 1)
        allow_reading(resolver, arena_printf(arena, "%s/%s", path[1] ? path : "", names.bytes + at),
                      wanted);
    text_free(&names);
}

static void allow_reading(struct resolver *resolver, const char *path, uint32_t wanted)
{
    struct broker_plan *broker = &resolver->plan->broker;
    const struct access_rule *rule = plan_rule(resolver->plan, path);
    uint32_t withheld = is_closed(rule) ? wanted : 0;
    FOR_RULES_WITHIN (inner, resolver->plan, path)
        withheld |= withheld_by(resolver, inner);
    if (wanted & ~withheld & READ && resolver->plan->read_globs.count &&
        leads_to_new_match(resolver, path))
        withheld |= READ;
    withheld &= wanted;
    bool grows = rule_writes_to_host(rule) ||
                 (rule->is_in_place && !is_plain_shm(resolver, rule)) ||
                 (strcmp(path, "/proc") == 0 && rule->access != ACCESS_HIDDEN);
    if (grows && withheld & (READ | LIST)) {
        broker->guards_reads = true;
        if (!rule->is_noexec) {
            allow(resolver, path, wanted & READ, 0);
            wanted &= CONNECT;
            withheld &= CONNECT;
        }
    }
    /* Java opens "." without O_DIRECTORY, and if that fails it goes on in another directory. */
    if (withheld & LIST && !is_closed(rule) && strcmp(path, resolver->working->path) == 0)
        broker->guards_reads = true;
    if (!rule->is_device && !rule->is_private)
        allow(resolver, path, wanted & ~withheld, 0);
    if (withheld)
        allow_entries(resolver, path, withheld);
}

static void allow_writing(struct resolver *resolver, const struct access_rule *rule)
{
    if (strcmp(path_last_name(rule->path), "ptmx") == 0 && rule->is_device)
        allow(resolver, rule->path, 0, READ | WRITE);
    else if (rule->is_device)
        allow(resolver, rule->path, READ | WRITE, 0);
    else if (rule->is_private && !rule->is_in_place)
        allow(resolver, rule->path, READ | LIST | CHANGE, 0);
    else if (rule->access == ACCESS_WRITABLE)
        allow(resolver, rule->path, 0, READ | CHANGE);
}

/* ---- Hidden programs ---- */

/*
 * The kernel itself opens a program, and the interpreter that a script or a program names. In a
 * tree that is readable as a whole, the command could so run any ELF file that has an x bit, and
 * then read its memory. A hidden one must therefore not lie in such a tree.
 */

/* Returns a path that the rule covers and that is, or may hold, such a file. Or returns NULL. */
static const char *find_program(struct resolver *resolver, const struct access_rule *rule,
                                const char *path, size_t *budget)
{
    const struct view *view = resolver->tree.view;
    struct arena *arena = &resolver->tree.arena;
    struct file_status status;
    if (plan_rule(resolver->plan, path) != rule)
        return NULL;
    if (view->stat(view, path, &status) < 0)
        return errno == ENAMETOOLONG || errno == ENOMEM ? path : NULL;
    if (status.type == FILE_REGULAR && status.permissions & 0111 && view->may_be_elf)
        return view->may_be_elf(view, path) ? path : NULL;
    if (status.type != FILE_DIRECTORY)
        return NULL;
    struct text names = {0};
    const char *found = NULL;
    /* A directory that cannot be listed is safe if it cannot be searched, or does not answer. */
    if (view->list(view, path, add_entry, &names) < 0 &&
        view->stat(view, arena_printf(arena, "%s/.", path), &status) == 0 &&
        !(view->is_dead_mount && view->is_dead_mount(view, path)))
        found = path;
    for (size_t at = 0; at < names.length && !found; at += strlen(names.bytes + at) + 1) {
        const char *entry = arena_printf(arena, "%s/%s", path, names.bytes + at);
        found = --*budget ? find_program(resolver, rule, entry, budget) : path;
    }
    text_free(&names);
    return found;
}

static int refuse_hiding(struct resolver *resolver, const struct access_rule *rule,
                         const char *path, const char *why)
{
    return refuse(resolver,
                  arena_printf(&resolver->tree.arena, "%s: hiding %s", rule->origin, path), why);
}

/* What is built in a writable tree has to run. A tmpfs can do without, as under MS_NOEXEC. */
static int check_hidden_programs(struct resolver *resolver)
{
    const char *checked = NULL; /* Whatever lies within this tree has been searched. */
    FOR_EACH (top, &resolver->plan->rules) {
        bool is_tmpfs = top->is_in_place && !is_plain_shm(resolver, top);
        if (!(is_tmpfs || rule_writes_to_host(top)) ||
            (checked && path_is_within(top->path, checked)))
            continue;
        size_t budget = is_tmpfs ? TMPFS_SEARCH_LIMIT : SIZE_MAX;
        FOR_RULES_WITHIN (rule, resolver->plan, top->path) {
            if (!is_closed(rule) || rule->denial == DENIAL_SYSTEM || top->is_noexec)
                continue;
            const char *program = find_program(resolver, rule, rule->path, &budget);
            if (program && !is_tmpfs)
                return refuse_hiding(resolver, rule, program,
                                     "a writable directory can hide no program, and no directory "
                                     "that cannot be listed; move it out, or take its x bits away");
            top->is_noexec = program != NULL;
        }
        checked = top->is_noexec ? NULL : top->path;
    }
    return 0;
}

/* ---- Hidden sockets ---- */

/*
 * The broker refuses a connect(2) to a hidden socket, but it cannot see where a datagram goes. With
 * mode = host it also leaves connect(2) to the kernel for any socket that it has no copy of.
 */
static int check_hidden_sockets(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    if (resolver->policy->network.unix_sockets != UNIX_ALL)
        return 0;
    plan->limits_all_sockets = resolver->caller->landlock_abi >= LANDLOCK_ABI_UNIX_SOCKETS;
    FOR_EACH (rule, &plan->rules) {
        if (plan->limits_all_sockets || !(withheld_by(resolver, rule) & CONNECT) ||
            rule->denial == DENIAL_SYSTEM || is_plain_shm(resolver, rule))
            continue;
        if (resolver->policy->network.mode == NETWORK_HOST)
            return refuse_hiding(resolver, rule, rule->path,
                                 "before Linux 7.1, mode = host with unix_sockets = all reaches "
                                 "every socket");
        plan->refuses_unix_datagrams = true;
    }
    return 0;
}

/* The mounts have served to find the pinned paths. */
int write_landlock_rules(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    plan->mounts.count = 0;
    adapt_rules(plan);
    mark_brokered(plan);
    if (check_hidden_programs(resolver) < 0 || check_hidden_sockets(resolver) < 0)
        return -1;
    uint32_t wanted = READ | LIST | (plan->limits_all_sockets ? CONNECT : 0);
    allow_reading(resolver, "/", wanted);
    FOR_EACH (directory, &plan->directories_to_make) /* No listing has shown these. */
        allow_reading(resolver, directory->path, wanted);
    FOR_EACH (socket, &plan->host_sockets)
        allow_reading(resolver, *socket, CONNECT);
    FOR_EACH (rule, &plan->rules) {
        allow_writing(resolver, rule);
        plan->broker.guards_listing |= withheld_by(resolver, rule) & LIST;
        /* The host can put a file in the place of a hidden directory, and beside a hidden file. */
        plan->broker.guards_reads |= rule->is_brokered && rule->access == ACCESS_HIDDEN;
    }
    FOR_EACH (glob, &plan->read_globs)
        plan->broker.guards_reads |= glob_reaches_writable(plan, glob);
    allow(resolver, "/dev/pts", 0, READ | WRITE);
    allow(resolver, "/proc", 0, READ | WRITE);
    allow(resolver, plan_rule_of_parent(plan, plan->scratch)->path, 0, LANDLOCK_REMOVE_DIR);
    return 0;
}
