/*
 * Turns refusals into policy lines. The command chooses what it attempts, so no line may undo a
 * deny rule, make a home directory writable, or let the command change what runs on the host. Where
 * only such a line would help, it is printed as a comment, under a note that says what it costs.
 */
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/report/internal.h"

/* The fixes of one section are adjacent. --violations prints the notes too. */
static const struct {
    const char *section, *key;
    bool is_comment;
    const char *note;
} fixes[FIX_COUNT] = {
    [FIX_WRITE] = {"filesystem", "allow_write", false, NULL},
    [FIX_TMPFS] =
        {"filesystem", "tmpfs", false,
         "tmpfs gives the command a temporary directory of its own, and hides the host's"},
    [FIX_TMPFS_OVER_WORK] = {"filesystem", "tmpfs", true,
                             "tmpfs gives the command a temporary directory of its own, but hides "
                             "the working directory unless allow_read names that"},
    [FIX_HOME] = {"filesystem", "home", true,
                  "home gives the command a writable home of its own, private or a directory that "
                  "lasts, and hides yours except what allow_read names"},
    [FIX_PROGRAMS] = {"filesystem", "allow_write", true,
                      "allow_write on programs or their settings lets the command change what runs "
                      "outside the sandbox"},
    [FIX_UNPROTECT] = {"filesystem", "unprotect", true,
                       "unprotect makes a protected name writable, and tools outside the sandbox "
                       "then run what the command puts there"},
    [FIX_HOST] = {"network", "allowed_domains", false, NULL},
    [FIX_LOOPBACK] = {"network", "allowed_domains", false,
                      "allowed_domains with localhost:PORT lets the command use a service of the "
                      "host's, which may trust every local client"},
    [FIX_REMOTE_CONTROL] = {"network", "allowed_domains", true,
                            "allowed_domains with the port of a shell, a debugger or Docker lets "
                            "the command run programs outside the sandbox"},
    [FIX_PRIVATE_SOCKETS] = {"network", "unix_sockets", false,
                             "unix_sockets can allow Unix sockets within the sandbox, and keep the "
                             "host's closed"},
    [FIX_HOST_SOCKET] = {"network", "allow_unix_sockets", true,
                         "allow_unix_sockets lets the command use a service of the host's with "
                         "your rights, which may let it run programs outside the sandbox"},
    [FIX_ALL_SOCKETS] = {"network", "unix_sockets", true,
                         "before Linux 7.1, unix_sockets can only open the host's sockets too, "
                         "through which the command may run programs outside the sandbox"},
    [FIX_NAMESPACES] = {"process", "allow_nested_user_namespaces", false,
                        "allow_nested_user_namespaces lets the command make a user namespace, "
                        "which exposes more of the kernel; mounts stay refused"},
};

/* ---- What is known of the host ---- */

/* These hold programs, or settings that name some. A relative one lies in a home directory. */
static const char *const program_places[] = {
    "bin",
    ".local/bin",
    ".local/lib",
    ".local/share/applications",
    ".config/autostart",
    ".ssh",
    ".gnupg",
    ".emacs.d",
    ".oh-my-zsh",
    ".npmrc",
    ".nvm",
    ".pyenv",
    ".rustup",
    ".cargo/bin",
    ".cargo/env",
    ".cargo/config",
    ".cargo/config.toml",
    ".gradle/init.d",
    ".gradle/init.gradle",
    "go/bin",
    "/boot",
    "/etc",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/lib",
    "/usr/share",
    "/run/systemd",
    "/var/spool/cron",
};

/* SSH, Docker's two, X11, Jupyter, Chrome's DevTools and Node's inspector. */
static const uint16_t remote_control_ports[] = {22, 2375, 2376, 6000, 8888, 9222, 9229};

/* A path that is absent stays as it is. */
static const char *canonical(struct suggestions *suggestions, const char *path)
{
    char real[PATH_MAX];
    return arena_copy(&suggestions->arena, realpath(path, real) ? real : path);
}

static void add_home(struct suggestions *suggestions, const char *home)
{
    if (!home || home[0] != '/')
        return;
    home = canonical(suggestions, home);
    ARRAY_PUSH(&suggestions->homes, home);
    for (size_t i = 0; i < COUNT_OF(program_places); i++) {
        const char *path = arena_printf(&suggestions->arena, "%s/%s", home, program_places[i]);
        if (program_places[i][0] != '/')
            ARRAY_PUSH(&suggestions->programs, canonical(suggestions, path));
    }
}

/* getpwuid would make a static program load NSS libraries, so this reads the file itself. */
static void add_account_home(struct suggestions *suggestions)
{
    FILE *accounts = fopen("/etc/passwd", "re");
    if (!accounts)
        return;
    const struct passwd *account = fgetpwent(accounts);
    while (account && account->pw_uid != getuid())
        account = fgetpwent(accounts);
    add_home(suggestions, account ? account->pw_dir : NULL);
    (void)fclose(accounts);
}

/* This waits for the first refused write, so that other runs do not pay for it. */
static void look_at_host(struct suggestions *suggestions)
{
    const char *path = getenv("PATH");
    add_home(suggestions, getenv("HOME"));
    add_account_home(suggestions);
    for (size_t i = 0; i < COUNT_OF(program_places); i++)
        if (program_places[i][0] == '/')
            ARRAY_PUSH(&suggestions->programs, program_places[i]);
    char *rest = arena_printf(&suggestions->arena, "/usr/bin:/usr/sbin:%s", path ? path : "");
    for (const char *entry; (entry = strsep(&rest, ":"));)
        if (entry[0] == '/')
            ARRAY_PUSH(&suggestions->programs, canonical(suggestions, entry));
}

static bool holds_any(const char *path, const string_array *places)
{
    FOR_EACH (place, places)
        if (path_is_within(*place, path))
            return true;
    return false;
}

static bool lies_in_any(const char *path, const string_array *places)
{
    FOR_EACH (place, places)
        if (path_is_within(path, *place))
            return true;
    return false;
}

/* ---- Collecting lines ---- */

static void add_value(struct suggestions *suggestions, enum fix fix, const char *value)
{
    string_array *values = &suggestions->values[fix];
    FOR_EACH (known, values)
        if (strcmp(*known, value) == 0)
            return;
    if (values->count < MAX_SUGGESTIONS)
        ARRAY_PUSH(values, arena_copy(&suggestions->arena, value));
    else
        suggestions->overflowed = true;
}

static void add_quoted(struct suggestions *suggestions, enum fix fix, const char *path)
{
    struct text quoted = {0};
    if (quote_path(&quoted, path))
        add_value(suggestions, fix, quoted.bytes);
    else
        suggestions->withheld = true;
    text_free(&quoted);
}

static void add_path(struct suggestions *suggestions, const char *path, bool is_absent)
{
    FOR_EACH (known, &suggestions->paths)
        if (path_is_within(path, known->path))
            return;
    size_t kept = 0;
    FOR_EACH (known, &suggestions->paths) {
        if (path_is_within(known->path, path))
            free(known->path);
        else
            suggestions->paths.items[kept++] = *known;
    }
    suggestions->paths.count = kept;
    size_t size = strlen(path) + 1;
    if (kept < MAX_SUGGESTIONS)
        ARRAY_PUSH(&suggestions->paths,
                   (struct suggested_path){memcpy(allocate(size), path, size), is_absent});
    else
        suggestions->overflowed = true;
}

/* ---- Writes ---- */

/* Whether the host's own permissions would let the write through. */
static bool host_permits(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) &&
           (access(path, W_OK) == 0 || status.st_uid == getuid());
}

static bool is_only_read_only(const struct plan *plan, const struct refusal *refusal,
                              const char *target)
{
    const char *path = refusal->path;
    if (refusal->has_protected_name || plan_rule(plan, path)->denial ||
        (refusal->is_removal && plan_is_pinned(plan, path)) || path_is_within(target, "/sys"))
        return false;
    return plan_rule(plan, target)->access == ACCESS_READ_ONLY && host_permits(target);
}

/* Returns the path for `unprotect`, if only its name keeps a path in a writable tree closed. */
static const char *protected_part(const struct plan *plan, const struct refusal *refusal)
{
    const struct access_rule *rule = plan_rule(plan, refusal->path);
    if (rule->denial == DENIAL_NESTED || rule->denial == DENIAL_PROTECTED)
        return rule->path;
    return rule->access == ACCESS_WRITABLE && refusal->has_protected_name ? refusal->path : NULL;
}

/*
 * A commit stops at the first write that fails, but needs objects and refs too. So a write in a git
 * directory, or in a linked worktree's part of one, leads to the whole. Its hooks stay protected.
 */
static void widen_to_git_directory(const struct plan *plan, char *target)
{
    char path[LONG_PATH + 16];
    char *end = strstr(target, "/worktrees/");
    for (char *at = target; (at = strstr(at, "/.git/")); at++)
        end = at + strlen("/.git");
    if (!end)
        return;
    int length = (int)(end - target);
    (void)snprintf(path, sizeof path, "%.*s/objects/info", length, target);
    if (access(path, F_OK) < 0)
        return;
    path[length] = '\0';
    const struct access_rule *rule = plan_rule(plan, path);
    if (rule->access == ACCESS_READ_ONLY && !rule->denial) /* allow_write also shows a path. */
        *end = '\0';
}

static bool is_too_wide(const struct suggestions *suggestions, const char *path)
{
    return strcmp(path, "/") == 0 || holds_any(path, &suggestions->homes);
}

/* Adds the path's next directory, which is absent, to `target`. Returns false if there is none. */
static bool narrow(char *target, const struct refusal *refusal)
{
    const char *rest = refusal->path + strlen(target);
    if (!*rest || refusal->is_removal)
        return false;
    size_t length = 1 + strcspn(rest + 1, "/");
    if (!rest[length] && !starts_with(refusal->call, "mkdir"))
        return false;
    strncat(target, rest, length);
    return true;
}

static bool can_be_quoted(const char *path)
{
    struct text quoted = {0};
    bool can = quote_path(&quoted, path);
    text_free(&quoted);
    return can;
}

static void suggest_tmpfs(struct suggestions *suggestions, const struct plan *plan,
                          const char *directory)
{
    const char *work = plan->working_directory;
    bool hides_work =
        path_is_within(work, directory) && plan_rule(plan, work)->access != ACCESS_WRITABLE;
    add_value(suggestions, hides_work ? FIX_TMPFS_OVER_WORK : FIX_TMPFS, directory);
}

/* `target` exists, and is the least that would have to be writable. */
static void suggest_writable(struct suggestions *suggestions, const struct refusal *refusal,
                             char *target)
{
    const string_array *programs = &suggestions->programs;
    bool is_absent = false;
    while ((is_too_wide(suggestions, target) || holds_any(target, programs)) &&
           narrow(target, refusal))
        is_absent = true;
    bool is_wide = is_too_wide(suggestions, target);
    bool has_programs = holds_any(target, programs) || lies_in_any(target, programs);
    if (!is_wide && !has_programs && can_be_quoted(target)) {
        add_path(suggestions, target, is_absent);
        return;
    }
    if (refusal->fails_anyway && !is_absent)
        return;
    if ((is_wide || has_programs) && lies_in_any(target, &suggestions->homes))
        add_value(suggestions, FIX_HOME, "private");
    else
        suggestions->withheld |= is_wide || !has_programs;
    if (is_absent)
        memcpy(strchr(target, '\0'), "/", 2);
    if (!is_wide && has_programs)
        add_quoted(suggestions, FIX_PROGRAMS, target);
}

void suggest_for_write(struct suggestions *suggestions, const struct plan *plan,
                       const struct refusal *refusal)
{
    char target[sizeof refusal->path + 1];
    memcpy(target, refusal->path, refusal->writable_length);
    target[refusal->writable_length] = '\0';
    if (!suggestions->programs.count)
        look_at_host(suggestions);
    const char *protected = protected_part(plan, refusal);
    if (protected) {
        add_quoted(suggestions, FIX_UNPROTECT, protected);
    } else if (!is_only_read_only(plan, refusal, target)) {
        suggestions->withheld |= !refusal->fails_anyway;
    } else if (strcmp(target, "/tmp") == 0 || strcmp(target, "/var/tmp") == 0) {
        suggest_tmpfs(suggestions, plan, target);
    } else {
        widen_to_git_directory(plan, target);
        suggest_writable(suggestions, refusal, target);
    }
}

/* ---- Sockets, namespaces and hosts ---- */

void suggest_for_call(struct suggestions *suggestions, const struct plan *plan,
                      const struct refusal *refusal)
{
    struct error ignored;
    const struct access_rule *rule = plan_rule(plan, refusal->path[0] ? refusal->path : "/");
    if (refusal->kind == REFUSED_NAMESPACE)
        add_value(suggestions, FIX_NAMESPACES, "yes");
    else if (landlock_query_abi(&ignored) < LANDLOCK_ABI_UNIX_SOCKETS)
        add_value(suggestions, FIX_ALL_SOCKETS, "all");
    else if (refusal->kind == REFUSED_UNIX_SOCKET)
        add_value(suggestions, FIX_PRIVATE_SOCKETS, "private");
    else if (rule->denial)
        suggestions->withheld = true;
    else
        add_quoted(suggestions, FIX_HOST_SOCKET, refusal->path);
}

static enum fix fix_for_host(const struct host_pattern *pattern)
{
    if (!host_is_loopback(&pattern->host))
        return FIX_HOST;
    for (size_t i = 0; i < COUNT_OF(remote_control_ports); i++)
        if (pattern->port == remote_control_ports[i])
            return FIX_REMOTE_CONTROL;
    return FIX_LOOPBACK;
}

void suggest_for_host(struct suggestions *suggestions, const struct network_event *denial)
{
    struct host_pattern wanted = {.kind = PATTERN_EXACT, .port = denial->port};
    if (!denial->can_be_allowed || !host_parse(&wanted.host, denial->host, strlen(denial->host))) {
        suggestions->withheld = true;
        return;
    }
    /* A DNS query has no port. A rule with any port permits the query too, and is narrower. */
    FOR_EACH (known, &suggestions->hosts) {
        if (strcmp(known->host.name, wanted.host.name) != 0)
            continue;
        if (!known->port)
            known->port = wanted.port;
        if (!wanted.port || known->port == wanted.port)
            return;
    }
    if (suggestions->hosts.count < MAX_SUGGESTIONS)
        ARRAY_PUSH(&suggestions->hosts, wanted);
    else
        suggestions->overflowed = true;
}

/* ---- Printing ---- */

void suggestions_close(struct suggestions *suggestions)
{
    FOR_EACH (known, &suggestions->paths)
        add_quoted(
            suggestions, FIX_WRITE,
            arena_printf(&suggestions->arena, "%s%s", known->path, known->is_absent ? "/" : ""));
    FOR_EACH (pattern, &suggestions->hosts) {
        struct text authority = {0};
        text_add_authority(&authority, &pattern->host, pattern->port);
        add_value(suggestions, fix_for_host(pattern), authority.bytes);
        text_free(&authority);
    }
}

void suggestions_print_hints(const struct suggestions *suggestions, struct text *text)
{
    for (size_t i = 0; i < FIX_COUNT; i++)
        if (suggestions->values[i].count && fixes[i].note)
            text_printf(text, "hint: %s\n", fixes[i].note);
}

/* Each section starts with a newline, in case the policy's last line has none. */
void suggestions_print(const struct suggestions *suggestions, struct text *text)
{
    const char *section = "";
    for (size_t i = 0; i < FIX_COUNT; i++) {
        if (!suggestions->values[i].count)
            continue;
        if (strcmp(section, fixes[i].section) != 0)
            text_printf(text, "\n[%s]\n", fixes[i].section);
        section = fixes[i].section;
        if (fixes[i].note)
            text_printf(text, "# %s\n", fixes[i].note);
        FOR_EACH (value, &suggestions->values[i])
            text_printf(text, "%s%s = %s\n", fixes[i].is_comment ? "# " : "", fixes[i].key, *value);
    }
    if (suggestions->overflowed)
        text_printf(text, "\n# Only the first %d lines of a key are shown.\n", MAX_SUGGESTIONS);
    if (suggestions->withheld)
        text_add(text, "\n# For some refusals no line is offered; --violations lists them.\n");
}

void suggestions_free(struct suggestions *suggestions)
{
    FOR_EACH (known, &suggestions->paths)
        free(known->path);
    for (size_t i = 0; i < FIX_COUNT; i++)
        ARRAY_FREE(&suggestions->values[i]);
    ARRAY_FREE(&suggestions->paths);
    ARRAY_FREE(&suggestions->hosts);
    ARRAY_FREE(&suggestions->homes);
    ARRAY_FREE(&suggestions->programs);
    arena_free(&suggestions->arena);
}
