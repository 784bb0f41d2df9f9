#include "launcher/report/suggest.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "conf/quote.h"

enum { PASSWD_UID = 2, PASSWD_HOME = 5, PASSWD_SIZE_LIMIT = 4 << 20 };

/* Not by getpwuid, which in a static program would load libraries. */
static char *find_account_home(void)
{
    struct text accounts = {0};
    char *home = NULL;
    (void)read_file(AT_FDCWD, "/etc/passwd", &accounts, PASSWD_SIZE_LIMIT); /* there may be none */
    for (char *rest = accounts.bytes, *line; !home && (line = strsep(&rest, "\n"));) {
        const char *fields[PASSWD_HOME + 1];
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            fields[i] = strsep(&line, ":");
        if (fields[PASSWD_HOME] && strtoul(fields[PASSWD_UID], NULL, 10) == getuid())
            home = realpath(fields[PASSWD_HOME], NULL);
    }
    text_free(&accounts);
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

static bool is_safe_cure(const struct plan *plan, const struct refusal *refusal, const char *cure)
{
    const char *path = refusal->place.path;
    bool is_removal = refusal->cure < refusal->place.existing;
    if (refusal->place.has_protected_name || plan_rule(plan, path)->denial ||
        (is_removal && plan_is_pinned(plan, path)))
        return false;
    return plan_rule(plan, cure)->access == ACCESS_READ_ONLY && host_permits(cure);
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
    char cure[PATH_MAX];
    memcpy(cure, refusal->place.path, refusal->cure);
    cure[refusal->cure] = '\0';
    if (is_safe_cure(plan, refusal, cure) && !is_too_wide(suggestions, cure) && can_be_quoted(cure))
        add_path(suggestions, cure);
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
    /* A lookup has no port. Any port that is known lets the lookup through, and is narrower. */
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
        (void)quote_path(text, *path); /* it was tried before it was taken */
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
