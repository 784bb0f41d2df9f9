/*
 * Turns refusals into policy lines. The command chooses what it attempts, so no line may undo a
 * deny rule, expose a protected name, or make a home directory writable.
 */
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/report/internal.h"

/* getpwuid would make a static program load NSS libraries, so this reads the file itself. */
static char *find_account_home(void)
{
    FILE *accounts = fopen("/etc/passwd", "re");
    if (!accounts)
        return NULL;
    const struct passwd *account = fgetpwent(accounts);
    while (account && account->pw_uid != getuid())
        account = fgetpwent(accounts);
    char *home = account && account->pw_dir ? realpath(account->pw_dir, NULL) : NULL;
    (void)fclose(accounts);
    return home;
}

void suggestions_open(struct suggestions *suggestions)
{
    const char *home = getenv("HOME");
    *suggestions =
        (struct suggestions){.homes = {home ? realpath(home, NULL) : NULL, find_account_home()}};
}

static bool is_too_wide(const struct suggestions *suggestions, const char *path)
{
    for (size_t i = 0; i < COUNT_OF(suggestions->homes); i++)
        if (suggestions->homes[i] && path_is_within(suggestions->homes[i], path))
            return true;
    return strcmp(path, "/") == 0 || path_is_within(path, "/sys");
}

/* Whether the host's own permissions would let the write through. */
static bool host_permits(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) &&
           (access(path, W_OK) == 0 || status.st_uid == getuid());
}

static bool is_safe_to_allow(const struct plan *plan, const struct refusal *refusal,
                             const char *target)
{
    const char *path = refusal->path;
    if (refusal->has_protected_name || plan_rule(plan, path)->denial ||
        (refusal->is_removal && plan_is_pinned(plan, path)))
        return false;
    return plan_rule(plan, target)->access == ACCESS_READ_ONLY && host_permits(target);
}

static bool can_be_quoted(const char *path)
{
    struct text quoted = {0};
    bool can = quote_path(&quoted, path);
    text_free(&quoted);
    return can;
}

static void add_path(struct suggestions *suggestions, const char *path)
{
    FOR_EACH (known, &suggestions->paths)
        if (path_is_within(path, *known))
            return;
    size_t kept = 0;
    FOR_EACH (known, &suggestions->paths) {
        if (path_is_within(*known, path))
            free(*known);
        else
            suggestions->paths.items[kept++] = *known;
    }
    suggestions->paths.count = kept;
    size_t size = strlen(path) + 1;
    if (kept < MAX_SUGGESTIONS)
        ARRAY_PUSH(&suggestions->paths, memcpy(allocate(size), path, size));
    else
        suggestions->overflowed = true;
}

void suggest_for_write(struct suggestions *suggestions, const struct plan *plan,
                       const struct refusal *refusal)
{
    char target[sizeof refusal->path];
    memcpy(target, refusal->path, refusal->writable_length);
    target[refusal->writable_length] = '\0';
    if (is_safe_to_allow(plan, refusal, target) && !is_too_wide(suggestions, target) &&
        can_be_quoted(target))
        add_path(suggestions, target);
    else if (!refusal->fails_anyway)
        suggestions->withheld = true;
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

/* Each part starts with a newline, in case the policy's last line has none. */
void suggestions_print(const struct suggestions *suggestions, struct text *text)
{
    if (suggestions->paths.count)
        text_add(text, "\n[filesystem]\n");
    FOR_EACH (path, &suggestions->paths) {
        text_add(text, "allow_write = ");
        (void)quote_path(text, *path); /* can_be_quoted has checked this. */
        text_add(text, "\n");
    }
    if (suggestions->hosts.count)
        text_add(text, "\n[network]\n");
    FOR_EACH (pattern, &suggestions->hosts) {
        text_add(text, "allowed_domains = ");
        text_add_authority(text, &pattern->host, pattern->port);
        text_add(text, "\n");
    }
    if (suggestions->overflowed)
        text_printf(text, "\n# Only the first %d lines of a key are shown.\n", MAX_SUGGESTIONS);
    if (suggestions->withheld)
        text_add(text, "\n# For some refusals no line is offered; --violations lists them.\n");
}

void suggestions_free(struct suggestions *suggestions)
{
    FOR_EACH (path, &suggestions->paths)
        free(*path);
    ARRAY_FREE(&suggestions->paths);
    ARRAY_FREE(&suggestions->hosts);
    for (size_t i = 0; i < COUNT_OF(suggestions->homes); i++)
        free(suggestions->homes[i]);
}
