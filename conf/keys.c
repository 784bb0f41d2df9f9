/*
 * The tables of policy keys and command-line options. The file readers, the flags, --help, the
 * manual's tables and the shell completions are all driven by them.
 *
 * To add a key:
 *  1. Add a field to the Policy in conf.h. It starts as zero, which should be the default.
 *  2. Add a row to policy_keys, among those of its section. A VALUE_CHOICE lists its choices in
 *     the order of the field's enum.
 *  3. Only if no value_type fits, add one to internal.h, and its function to `readers` in policy.c.
 *  4. Paste the table that `make reference && build/conf/generate-reference keys` prints into
 *     docs/policy.md, and explain the key there.
 * launcher/resolve/ then carries the field into the Plan.
 */
#include <ctype.h>
#include <string.h>
#include <sys/resource.h>

#include "conf/internal.h"

#define FILES(type, field) SECTION_FILESYSTEM, type, offsetof(struct policy, files.field)
#define NETWORK(type, field) SECTION_NETWORK, type, offsetof(struct policy, network.field)
#define PROCESS(type, field) SECTION_PROCESS, type, offsetof(struct policy, process.field)
#define LIMIT(type, resource) SECTION_PROCESS, type, resource

#define FULL(name, value, summary) .usage = {name, value, summary, false}
#define TERSE(name, value, summary) .usage = {name, value, summary, true}

const char *const section_names[] = {NULL, "filesystem", "network", "process"};

const struct key policy_keys[] = {
    {FILES(VALUE_PATHS, allow_write), FULL("allow_write", "PATH", "make a path writable")},
    {FILES(VALUE_DENIED_PATHS, deny_write),
     FULL("deny_write", "PATH", "keep a path read-only, or absent")},
    {FILES(VALUE_DENIED_PATHS, deny_read), FULL("deny_read", "PATH", "hide a path")},
    {FILES(VALUE_PATHS, allow_read),
     FULL("allow_read", "PATH", "reveal a path beneath a hidden one")},
    {FILES(VALUE_HOME, home),
     FULL("home", "DIRECTORY", "use this home, or \"private\", and hide yours"), .preset = "host"},
    {FILES(VALUE_DENIED_PATHS, tmpfs),
     FULL("tmpfs", "DIRECTORY", "replace a directory with a private, empty one")},
    {FILES(VALUE_SIZE, tmpfs_size), TERSE("tmpfs_size", "SIZE", "size of each private tmpfs"),
     .preset = "half the memory"},
    {FILES(VALUE_PATHS, devices), FULL("devices", "PATH", "pass a device node through")},
    {FILES(VALUE_UNPROTECT, unprotect),
     FULL("unprotect", "PATH", "let a protected name, such as .vscode, be written")},
    {FILES(VALUE_DEPTH, search_depth),
     TERSE("mandatory_deny_search_depth", "N", "how deep to look for protected names, 0 to 10"),
     .preset = "3"},
    {FILES(VALUE_CHOICE, proc), TERSE("proc", "fresh|none|host", "what /proc shows"),
     .preset = "fresh"},

    {NETWORK(VALUE_CHOICE, mode),
     FULL("mode", "filtered|none|host", "which network the command gets"), .preset = "filtered"},
    {NETWORK(VALUE_DOMAINS, allowed),
     FULL("allowed_domains", "HOST", "allow a host, its subdomains or a range")},
    {NETWORK(VALUE_DENIED_DOMAINS, denied),
     FULL("denied_domains", "HOST", "refuse a host, even if a rule allows it")},
    {NETWORK(VALUE_REQUESTS, inspection.allowed),
     FULL("allowed_requests", "RULE", "allow requests, such as GET example.com/api")},
    {NETWORK(VALUE_REQUESTS, inspection.denied),
     FULL("denied_requests", "RULE", "refuse requests, even if a rule allows them")},
    {NETWORK(VALUE_SECRETS, inspection.secrets),
     FULL("secret_env", "SECRET", "hide a variable from all but its hosts: NAME HOST")},
    {NETWORK(VALUE_RANGES, denied_addresses),
     FULL("denied_resolved_addresses", "CIDR", "refuse a name that resolves into this range")},
    {NETWORK(VALUE_PROXY, tunnel_parent),
     FULL("parent_proxy", "URL", "an http://, socks5:// or socks5h:// proxy, or none"),
     .preset = "the caller's"},
    {NETWORK(VALUE_BRIDGES, bridges),
     FULL("bridge", "PORT", "forward a port in the sandbox to the outside")},
    {NETWORK(VALUE_PUBLISHED, published),
     FULL("publish", "PORT", "forward a port of the host into the sandbox")},
    {NETWORK(VALUE_CHOICE, unix_sockets),
     TERSE("unix_sockets", "none|private|auto|all", "which Unix sockets work"), .preset = "none"},
    {NETWORK(VALUE_PATHS, allowed_sockets),
     FULL("allow_unix_sockets", "PATH", "allow a Unix socket of the host")},
    {NETWORK(VALUE_YES_NO, syslog), TERSE("syslog", NULL, "carry /dev/log to the host's"),
     .preset = "no"},
    {NETWORK(VALUE_YES_NO, ask), FULL("ask", NULL, "ask about unlisted hosts on --events-fd"),
     .preset = "no"},

    {PROCESS(VALUE_DIRECTORY, chdir), TERSE("chdir", "DIRECTORY", "the working directory"),
     .preset = "the caller's"},
    {PROCESS(VALUE_USER, user), TERSE("user", "USER[:GROUP]", "for root: run as this user"),
     .preset = "the caller"},
    {PROCESS(VALUE_ASSIGNMENTS, set_env),
     FULL("set_env", "NAME=VALUE", "set an environment variable")},
    {PROCESS(VALUE_NAMES, unset_env),
     FULL("unset_env", "GLOB", "remove these environment variables")},
    {PROCESS(VALUE_KEPT_NAMES, keep_env),
     FULL("keep_env", "GLOB", "remove all environment variables but these")},
    {PROCESS(VALUE_DESCRIPTORS, keep_fds),
     TERSE("keep_fds", "N", "pass a descriptor on to the command")},
    {PROCESS(VALUE_SYSCALLS, allow_syscalls),
     TERSE("allow_syscalls", "NAME", "allow a system call that is refused by default")},
    {PROCESS(VALUE_YES_NO, allow_nested_user_namespaces),
     TERSE("allow_nested_user_namespaces", NULL, "let a browser start its own sandbox"),
     .preset = "no"},
    {PROCESS(VALUE_IGNORED, ignore_violations),
     TERSE("ignore_violations", "TEXT", "do not report refusals whose path or host contains this")},
    {PROCESS(VALUE_CHOICE, namespaces),
     TERSE("namespaces", "auto|yes|no", "whether to isolate the command with namespaces"),
     .preset = "auto"},
    {PROCESS(VALUE_CHOICE, broker),
     TERSE("broker", "auto|yes|no", "whether a broker guards the protected names"),
     .preset = "auto"},
    {PROCESS(VALUE_TIMEOUT, timeout_ms),
     FULL("timeout", "TIME", "send SIGTERM after this long, SIGKILL 2 s later")},
    {LIMIT(VALUE_SIZE_LIMIT, RLIMIT_DATA),
     TERSE("limit_memory", "SIZE", "data memory of each process")},
    {LIMIT(VALUE_TIME_LIMIT, RLIMIT_CPU),
     TERSE("limit_cpu", "TIME", "processor time of each process")},
    {LIMIT(VALUE_COUNT_LIMIT, RLIMIT_NPROC),
     TERSE("limit_processes", "N", "processes and threads")},
    {LIMIT(VALUE_COUNT_LIMIT, RLIMIT_NOFILE),
     TERSE("limit_files", "N", "open descriptors of each process")},
    {LIMIT(VALUE_SIZE_LIMIT, RLIMIT_FSIZE),
     TERSE("limit_file_size", "SIZE", "size of any file that is written")},
    {PROCESS(VALUE_SIZE, totals[TOTAL_MEMORY]),
     TERSE("total_memory", "SIZE", "memory of the whole sandbox")},
    {PROCESS(VALUE_COUNT, totals[TOTAL_PROCESSES]),
     TERSE("total_processes", "N", "processes and threads of the whole sandbox")},
    {PROCESS(VALUE_CPU, totals[TOTAL_CPU]),
     TERSE("total_cpu", "SHARE", "processors for the whole sandbox, such as 50% or 2")},
};
const size_t key_count = COUNT_OF(policy_keys);
_Static_assert(COUNT_OF(policy_keys) <= MAX_KEYS, "raise MAX_KEYS");

const struct usage command_options[] = {
    [OPTION_CONF] = {"conf", "FILE", "read a policy file; may be repeated", false},
    [OPTION_INIT] = {"init", NULL, "print a starter policy for this project", false},
    [OPTION_SETTINGS] = {"settings", "FILE", "read the JSON settings of srt or Claude Code", false},
    [OPTION_PLAN] = {"plan", NULL, "print what would be set up, and run nothing", false},
    [OPTION_EXPLAIN] = {"explain", "PATH", "print the rule that applies to a path", false},
    [OPTION_EXPLAIN_HOST] = {"explain-host", "HOST:PORT",
                             "print the rule that applies to a host or a URL", false},
    [OPTION_DOCTOR] = {"doctor", NULL, "check what this machine supports", false},
    [OPTION_VIOLATIONS] = {"violations", NULL, "list what was refused when the command ends",
                           false},
    [OPTION_SUGGEST] = {"suggest", NULL, "print policy lines that allow what was refused", false},
    [OPTION_EVENTS_FD] = {"events-fd", "N", "write JSON events to a descriptor", false},
    [OPTION_CONTROL_FD] = {"control-fd", "N", "read allow and deny lines from a descriptor", false},
    [OPTION_BWRAP] = {"bwrap", NULL, "accept bubblewrap's arguments; must come first", false},
    [OPTION_HELP] = {"help", NULL, "print a summary of the options", true},
    [OPTION_VERSION] = {"version", NULL, "print the version", true},
};

static const char *skip_joiners(const char *name)
{
    while (*name == '_' || *name == '-')
        name++;
    return name;
}

static bool same_name(const char *typed, const char *known)
{
    for (;; typed++, known++) {
        typed = skip_joiners(typed);
        known = skip_joiners(known);
        if (tolower((unsigned char)*typed) != *known)
            return false;
        if (!*known)
            return true;
    }
}

enum section section_find(const char *name)
{
    for (enum section section = SECTION_FILESYSTEM; section < SECTION_END; section++)
        if (same_name(name, section_names[section]))
            return section;
    return SECTION_NONE;
}

const struct key *key_find(const char *name)
{
    for (size_t i = 0; i < key_count; i++)
        if (same_name(name, policy_keys[i].usage.name))
            return &policy_keys[i];
    return NULL;
}

enum option option_find(const char *name)
{
    enum option option = OPTION_CONF;
    while (option < OPTION_COUNT && !same_name(name, command_options[option].name))
        option++;
    return option;
}

/* Returns the length of the longest common subsequence of the two names. */
static size_t letters_in_common(const char *typed, const char *known)
{
    size_t row[MAX_NAME_LENGTH] = {0};
    for (; *typed; typed++) {
        size_t diagonal = 0;
        for (size_t i = 0; known[i]; i++) {
            size_t above = row[i + 1];
            if (tolower((unsigned char)*typed) == tolower((unsigned char)known[i]))
                row[i + 1] = diagonal + 1;
            else if (row[i] > above)
                row[i + 1] = row[i];
            diagonal = above;
        }
    }
    return row[strlen(known)];
}

void consider_name(struct best_match *best, const char *typed, const char *known)
{
    size_t likeness = 1000 * letters_in_common(typed, known) / (strlen(typed) + strlen(known));
    if (!best->name || likeness > best->likeness)
        *best = (struct best_match){known, likeness};
}

const char *section_nearest(const char *name)
{
    struct best_match best = {0};
    for (enum section section = SECTION_FILESYSTEM; section < SECTION_END; section++)
        consider_name(&best, name, section_names[section]);
    return best.name;
}

const char *key_nearest(const char *name, bool or_option)
{
    struct best_match best = {0};
    for (size_t i = 0; i < key_count; i++)
        consider_name(&best, name, policy_keys[i].usage.name);
    for (size_t i = 0; or_option && i < OPTION_COUNT; i++)
        consider_name(&best, name, command_options[i].name);
    return best.name;
}

bool key_is_list(const struct key *key)
{
    return key->type < VALUE_FIRST_SINGLE;
}

struct flag flag_of(const char *name)
{
    struct flag flag = {"--"};
    for (size_t i = 0; name[i]; i++)
        flag.text[i + 2] = (char)(name[i] == '_' ? '-' : name[i]);
    return flag;
}
