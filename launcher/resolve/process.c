/*
 * The part of the Plan that is about the command's process: its working directory, TMPDIR,
 * environment, Unix sockets, descriptors and limits.
 */
#include <ctype.h>
#include <limits.h>
#include <search.h>
#include <string.h>

#include "launcher/resolve/internal.h"

static const char *const proxy_names[] = {"HTTP_PROXY",  "http_proxy", "HTTPS_PROXY",
                                          "https_proxy", "ALL_PROXY",  "all_proxy"};

static const char *value_if_named(const char *variable, const char *name)
{
    size_t length = strlen(name);
    return starts_with(variable, name) && variable[length] == '=' ? variable + length + 1 : NULL;
}

const char *callers_variable(const struct resolver *resolver, const char *name)
{
    const char *value = NULL;
    for (char *const *variable = resolver->caller->environment; *variable && !value; variable++)
        value = value_if_named(*variable, name);
    return value;
}

static const char *policys_variable(const struct resolver *resolver, const char *name)
{
    const string_array *set = &resolver->policy->process.set_env;
    const char *value = NULL;
    for (size_t i = set->count; i > 0 && !value; i--)
        value = value_if_named(set->items[i - 1], name);
    return value;
}

int find_working_directory(struct resolver *resolver)
{
    const struct path_rule *chdir = &resolver->policy->process.chdir;
    const char *path = chdir->path ? chdir->path : resolver->caller->start_directory;
    struct path_walk walk = walk_path(&resolver->tree, resolver->tree.root, path);
    resolver->working = walk.end;
    if (walk.outcome == WALK_ARRIVED)
        return 0;
    return fail(
        resolver->error, "cannot reach the working directory %s: %s %s; set chdir to another", path,
        walk.end->path, walk.outcome == WALK_BLOCKED ? "cannot be searched" : "leads nowhere");
}

int check_working_directory(struct resolver *resolver)
{
    const struct path_rule *chdir = &resolver->policy->process.chdir;
    const struct node *directory = resolver->working;
    struct state state = state_of(directory);
    bool is_in_tmpfs = state.visibility == VISIBILITY_PRIVATE && directory->is_shown;

    if (!node_is(directory, FILE_DIRECTORY) && !(is_in_tmpfs && directory->presence == ABSENT))
        return fail(resolver->error, "%s: the working directory %s %s",
                    chdir->path ? chdir->origin : "start", directory->path,
                    directory->presence == ABSENT ? "does not exist" : "is not a directory");
    if (state.visibility != VISIBILITY_HOST && !is_in_tmpfs && directory != resolver->dev)
        return fail(resolver->error,
                    "the working directory %s is hidden (%s); add it to allow_read, or set chdir",
                    directory->path, state.read_origin);
    if (directory->marks[MARK_TMPFS] && directory->marks[MARK_ALLOW_WRITE])
        add_warning(resolver,
                    "%s: the working directory %s is a tmpfs, so nothing that is written there is "
                    "kept; start in a project's directory",
                    directory->marks[MARK_TMPFS], directory->path);
    resolver->plan->working_directory = plan_copy(resolver, directory->path);
    return 0;
}

enum whose { PRIVATE_ONLY, HOSTS_ONLY, PRIVATE_OR_HOSTS };

static bool use_as_temporary(struct resolver *resolver, const char *path, enum whose whose)
{
    struct path_walk walk = walk_path(&resolver->tree, resolver->working, path);
    struct node *directory = walk.end;
    bool is_directory = node_is(directory, FILE_DIRECTORY);
    if (walk.outcome != WALK_ARRIVED)
        return false;

    struct state state = state_of(directory);
    if (whose != HOSTS_ONLY && state.visibility == VISIBILITY_PRIVATE &&
        (is_directory || directory->marks[MARK_TMPFS]))
        node_show(directory);
    else if (whose == PRIVATE_ONLY || !is_directory || !state_is_writable(state) ||
             tree_create_error(&resolver->tree, directory))
        return false;
    resolver->temporary_directory = plan_copy(resolver, directory->path);
    return true;
}

int choose_temporary_directory(struct resolver *resolver)
{
    const char *set = policys_variable(resolver, "TMPDIR");
    const char *scratch = resolver->plan->scratch;
    enum whose whose = scratch && !set ? HOSTS_ONLY : PRIVATE_OR_HOSTS;
    const char *wanted = set ? set : callers_variable(resolver, "TMPDIR");
    if (use_as_temporary(resolver, wanted && *wanted ? wanted : "/tmp", whose))
        return 0;
    if (set && strcmp(set, "/dev/tmp") != 0)
        return fail(resolver->error,
                    "set_env: TMPDIR=%s is no writable directory; add it to allow_write or tmpfs",
                    set);
    resolver->temporary_directory = scratch;
    if (scratch || (!set && use_as_temporary(resolver, "/tmp", PRIVATE_ONLY)))
        return 0;

    struct node *directory = tree_child(&resolver->tree, resolver->dev, "tmp");
    node_mark(directory, MARK_TMPFS, "TMPDIR");
    node_show(directory);
    resolver->temporary_directory = "/dev/tmp";
    return 0;
}

/* These come before "_proxy" in the variables that programs read as a proxy, in any letter case. */
static const char *const proxy_prefixes[] = {
    /* curl has a variable for each URL scheme. */
    "all", "no", "http", "https", "ftp", "ftps", "dict", "gopher", "gophers", "imap", "imaps",
    "ldap", "ldaps", "mqtt", "pop3", "pop3s", "rtmp", "rtsp", "scp", "sftp", "smb", "smbs", "smtp",
    "smtps", "telnet", "tftp", "ws", "wss",
    /* Other programs read these. */
    "socks", "socks4", "socks5", "auto", "rsync", "grpc", "no_grpc", "pip", "yarn", "npm_config",
    "npm_config_no", "pnpm_config", "pnpm_config_no", "global_agent_no"};

static bool ends_with(const char *string, const char *suffix)
{
    size_t length = strlen(string);
    return length >= strlen(suffix) && strcmp(string + length - strlen(suffix), suffix) == 0;
}

/* Such a variable names a proxy that is out of reach inside, and may hold its password. */
static bool is_proxy_variable(const char *variable)
{
    char name[128] = "";
    size_t length = strcspn(variable, "=");
    for (size_t i = 0; i < length && length < sizeof name; i++)
        name[i] = (char)tolower((unsigned char)variable[i]);
    if (ends_with(name, "npm_config_noproxy"))
        return true;
    if (!ends_with(name, "_proxy"))
        return false;
    name[length - strlen("_proxy")] = '\0';
    for (size_t i = 0; i < COUNT_OF(proxy_prefixes); i++)
        if (strcmp(name, proxy_prefixes[i]) == 0)
            return true;
    /* Many tools add their own name, as in CARGO_HTTP_PROXY. USE_HTTP_PROXY=1 names no proxy. */
    bool is_a_tools =
        ends_with(name, "_http") || ends_with(name, "_https") || ends_with(name, "_all");
    return is_a_tools && strpbrk(variable + length, ":.");
}

static bool matches_any(const string_array *patterns, const char *name)
{
    FOR_EACH (pattern, patterns)
        if (pattern_matches(*pattern, name))
            return true;
    return false;
}

static bool is_kept(const struct plan *plan, int fd)
{
    FOR_EACH (kept, &plan->kept_fds)
        if (*kept == fd)
            return true;
    return false;
}

/* Returns 0 for NULL, and for anything else that is no number. */
static int number_in(const char *value)
{
    unsigned long long number;
    return value && parse_number(value, strlen(value), INT_MAX, &number) ? (int)number : 0;
}

/* Socket activation passes LISTEN_FDS descriptors, from 3 on, to the process LISTEN_PID. */
static bool is_activated(struct resolver *resolver)
{
    enum { FIRST_FD = 3 };
    int pid = number_in(callers_variable(resolver, "LISTEN_PID"));
    if (!pid || pid != resolver->caller->pid)
        return false;
    int count = number_in(callers_variable(resolver, "LISTEN_FDS"));
    for (int fd = FIRST_FD; fd - FIRST_FD < count; fd++) {
        if (!is_kept(resolver->plan, fd)) {
            add_warning(resolver, "socket activation is off, because keep_fds lacks %d", fd);
            return false;
        }
    }
    return count > 0;
}

static bool is_inherited(struct resolver *resolver, const char *variable)
{
    const struct process_policy *process = &resolver->policy->process;
    const char *name = arena_copy_part(&resolver->tree.arena, variable, strcspn(variable, "="));
    if (resolver->policy->network.mode != NETWORK_HOST && is_proxy_variable(variable))
        return false;
    /* These name a process outside. The command's process sets LISTEN_PID anew. */
    if (strcmp(name, "LISTEN_PID") == 0 || strcmp(name, "LISTEN_PIDFDID") == 0)
        return false;
    if (resolver->plan->is_activated && starts_with(name, "LISTEN_FD"))
        return true;
    /* XDG_CACHE_HOME and its like would send tools back to the caller's own directories. */
    if (resolver->plan->home.directory && pattern_matches("XDG_*_HOME", name))
        return false;
    return (!process->has_keep_env || matches_any(&process->keep_env, name)) &&
           !matches_any(&process->unset_env, name);
}

static int compare_names(const void *left, const void *right)
{
    size_t left_length = strcspn(left, "="), right_length = strcspn(right, "=");
    if (left_length != right_length)
        return left_length < right_length ? -1 : 1;
    return memcmp(left, right, left_length);
}

static void free_nothing(void *variable)
{
    (void)variable;
}

/* Returns the value that the command gets from the policy or the caller, or NULL. */
static const char *commands_variable(struct resolver *resolver, const char *name)
{
    const char *set = policys_variable(resolver, name);
    return set || !is_inherited(resolver, name) ? set : callers_variable(resolver, name);
}

/* Git reads settings from numbered variables. These follow any that the command gets anyway. */
static void add_safe_directories(struct resolver *resolver, string_array *own)
{
    static const char name[] = "GIT_CONFIG_COUNT";
    const string_array *directories = &resolver->policy->process.safe_directories;
    struct arena *arena = &resolver->plan->arena;
    if (!directories->count)
        return;
    long count = number_in(commands_variable(resolver, name));
    FOR_EACH (directory, directories) {
        ARRAY_PUSH(own, arena_printf(arena, "GIT_CONFIG_KEY_%ld=safe.directory", count));
        ARRAY_PUSH(own, arena_printf(arena, "GIT_CONFIG_VALUE_%ld=%s", count, *directory));
        count++;
    }
    ARRAY_PUSH(own, arena_printf(arena, "%s=%ld", name, count));
}

/* With no mask, a hidden file gives EACCES, and git dies of that. So it is told what to read. */
static void avoid_hidden_git_config(struct resolver *resolver, string_array *own)
{
    struct tree *tree = &resolver->tree;
    const char *home = commands_variable(resolver, "HOME");
    const char *xdg = commands_variable(resolver, "XDG_CONFIG_HOME");
    if (!home || commands_variable(resolver, "GIT_CONFIG_GLOBAL"))
        return;
    const char *const paths[] = {xdg && *xdg
                                     ? arena_printf(&tree->arena, "%s/git/config", xdg)
                                     : arena_printf(&tree->arena, "%s/.config/git/config", home),
                                 arena_printf(&tree->arena, "%s/.gitconfig", home)};
    const char *readable = "/dev/null";
    bool is_hidden = false;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct path_walk walk = walk_path(tree, resolver->working, paths[i]);
        if (!walk_exists(walk))
            continue;
        const struct access_rule *rule = plan_rule(resolver->plan, walk.end->path);
        if (rule->access == ACCESS_HIDDEN || rule->is_private)
            is_hidden = true;
        else
            readable = walk.end->path;
    }
    if (is_hidden)
        ARRAY_PUSH(own, arena_printf(&resolver->plan->arena, "GIT_CONFIG_GLOBAL=%s", readable));
}

/* Returns the variables that nsbox and the policy set. Of two with one name, the later counts. */
static string_array own_variables(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    string_array own = {0};
    ARRAY_PUSH(&own, "NSBOX=1");
    ARRAY_PUSH(&own, arena_printf(&plan->arena, "PWD=%s", plan->working_directory));
    if (plan->home.directory)
        ARRAY_PUSH(&own, arena_printf(&plan->arena, "HOME=%s", plan->home.directory));
    if (resolver->policy->network.mode == NETWORK_FILTERED) {
        for (size_t i = 0; i < COUNT_OF(proxy_names); i++)
            ARRAY_PUSH(&own, arena_printf(&plan->arena, "%s=http://127.0.0.1:%d", proxy_names[i],
                                          HTTP_PROXY_PORT));
        ARRAY_PUSH(&own, "NO_PROXY=localhost,127.0.0.1,::1,0.0.0.0");
        ARRAY_PUSH(&own, "no_proxy=localhost,127.0.0.1,::1,0.0.0.0");
    }
    /* With no UDP, glibc must ask the stub resolver over TCP, and under no search domain. */
    if (resolver->policy->network.mode == NETWORK_FILTERED && plan->back_end == BACK_END_LANDLOCK) {
        ARRAY_PUSH(&own, "RES_OPTIONS=use-vc attempts:1");
        ARRAY_PUSH(&own, "LOCALDOMAIN=.");
    }
    if (plan->back_end == BACK_END_LANDLOCK && !plan->home.directory)
        avoid_hidden_git_config(resolver, &own);
    FOR_EACH (variable, &resolver->policy->process.set_env)
        ARRAY_PUSH(&own, plan_copy(resolver, *variable));
    add_safe_directories(resolver, &own);
    ARRAY_PUSH(&own, arena_printf(&plan->arena, "TMPDIR=%s", resolver->temporary_directory));
    return own;
}

static int write_environment(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    string_array own = own_variables(resolver);
    void *names = NULL;
    int result = 0;
    for (size_t i = own.count; i > 0 && result == 0; i--) {
        const char *const *latest = tsearch(own.items[i - 1], &names, compare_names);
        if (!latest)
            result = fail(resolver->error, "out of memory");
        else if (*latest != own.items[i - 1])
            own.items[i - 1] = NULL;
    }

    /* These are copied, so that nsbox can wipe its own environment. */
    for (char *const *variable = resolver->caller->environment; *variable; variable++)
        if (is_inherited(resolver, *variable) && !tfind(*variable, &names, compare_names))
            ARRAY_PUSH(&plan->environment, arena_copy(&plan->arena, *variable));
    plan->inherited_count = plan->environment.count;
    FOR_EACH (variable, &own)
        if (*variable)
            ARRAY_PUSH(&plan->environment, *variable);
    ARRAY_PUSH(&plan->environment, NULL);

    tdestroy(names, free_nothing);
    ARRAY_FREE(&own);
    return result;
}

static int choose_socket_rule(struct resolver *resolver)
{
    const struct network_policy *network = &resolver->policy->network;
    int abi = resolver->caller->landlock_abi;
    if (network->unix_sockets == UNIX_ALL)
        resolver->plan->sockets = SOCKETS_ALL_UNIX;
    else if (network->unix_sockets != UNIX_NONE && abi >= LANDLOCK_ABI_UNIX_SOCKETS)
        resolver->plan->sockets = SOCKETS_PRIVATE_UNIX;
    else if (network->unix_sockets == UNIX_PRIVATE)
        return fail(resolver->error,
                    "%s: private Unix sockets need Landlock ABI 9 (Linux 7.1), and this kernel has "
                    "%d; set unix_sockets to auto, none or all",
                    network->unix_sockets_origin, abi);
    return 0;
}

int write_process(struct resolver *resolver)
{
    const struct process_policy *process = &resolver->policy->process;
    struct plan *plan = resolver->plan;
    plan->timeout_ms = process->timeout_ms;
    FOR_EACH (fd, &process->keep_fds)
        ARRAY_PUSH(&plan->kept_fds, *fd);
    plan->is_activated = is_activated(resolver);
    plan->has_syslog = resolver->policy->network.syslog;
    plan->tmpfs_size = resolver->policy->files.tmpfs_size;
    memcpy(plan->totals, process->totals, sizeof plan->totals);
    if (process->user.name)
        plan->user =
            arena_printf(&plan->arena, "%u:%u", resolver->caller->uid, resolver->caller->gid);
    plan->allows_user_namespaces = process->allow_nested_user_namespaces;
    FOR_EACH (call, &process->allow_syscalls)
        ARRAY_PUSH(&plan->allowed_syscalls, plan_copy(resolver, *call));
    FOR_EACH (limit, &process->limits)
        ARRAY_PUSH(&plan->limits, (struct limit_rule){limit->resource, limit->value,
                                                      plan_copy(resolver, limit->key),
                                                      plan_copy(resolver, limit->origin)});
    return choose_socket_rule(resolver) < 0 ? -1 : write_environment(resolver);
}
