/*
 * nsbox's side of nsbox-tls. Making a key takes OpenSSL longer than nsbox takes to build a sandbox,
 * so the two run side by side. The files that the command trusts are created first, in a directory
 * that an ordinary allow_read rule shows, and get the CA just before the command starts. That
 * needs no mount of its own.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "netbridge/tls/tls.h"

#define DIRECTORY_PREFIX "nsbox-ca-"

enum { MAX_PEM_SIZE = 16 << 20 };
/* A value shorter than this may be a part of any other string by chance. */
enum { DISTINCTIVE_LENGTH = 8, PREFIXED_LENGTH = 16, SHORT_PLACEHOLDER = 18 };

enum trust_file { TRUST_BUNDLE, TRUST_EXTRA, TRUST_FILE_COUNT };
static const char *const trust_files[] = {"bundle.pem", "extra.pem"};

/* Node adds its file to the roots that it has built in. For the others, a file replaces theirs. */
static const char extra_variable[] = "NODE_EXTRA_CA_CERTS";
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE", "CURL_CA_BUNDLE",    "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT",      "NIX_SSL_CERT_FILE"};

/* Where Debian, Fedora, openSUSE and Alpine keep the roots that the host trusts. */
static const char *const system_bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                             "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

/* By default no other sandbox can write in the first. */
static const char *const scratch_directories[] = {"/dev/shm", "/tmp"};

struct tls_process {
    pid_t pid;
    int channel;
    const char *path; /* of the directory of the trust files */
    int directory;    /* It is locked for as long as the run lasts. */
    int files[TRUST_FILE_COUNT];
};

/* ---- The process ---- */

/* Returns its path or NULL. In a directory such as /tmp, anybody could have put it there. */
static const char *find_program(const char *own_binary, struct arena *arena, struct error *error)
{
    char real[PATH_MAX];
    struct stat own, its;
    if (!own_binary || !realpath(own_binary, real) || stat(real, &own) < 0) {
        fail(error, "cannot find nsbox's own binary, beside which " TLS_PROGRAM " lies");
        return NULL;
    }
    char *path = arena_printf(arena, "%.*s/" TLS_PROGRAM, (int)path_parent_length(real), real);
    if (lstat(path, &its) < 0)
        fail(error,
             "request rules and secret_env need %s, which is missing; install OpenSSL 3 "
             "(libssl-dev), and run make install again",
             path);
    else if (its.st_uid != own.st_uid && its.st_uid != 0 && its.st_uid != geteuid())
        fail(error, "%s belongs to another user than nsbox does; install the two together", path);
    else
        return path;
    return NULL;
}

static int spawn(struct tls_process *process, const char *path, struct error *error)
{
    int ends[2];
    if (message_channel(ends) < 0)
        return fail_errno(error, "cannot make a channel to " TLS_PROGRAM);
    SCOPED_FD its_end = ends[1];
    process->channel = ends[0];
    /* With no environment, no variable can make it load a library or a configuration. */
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    if ((errno = posix_spawn_file_actions_init(&actions)) ||
        (errno = posix_spawnattr_init(&attributes)) ||
        (errno = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID)) ||
        (errno = posix_spawn_file_actions_adddup2(&actions, its_end, STDIN_FILENO)))
        return fail_errno(error, "cannot start " TLS_PROGRAM);
    errno = posix_spawn(&process->pid, path, &actions, &attributes, (char *[]){TLS_PROGRAM, NULL},
                        (char *[]){NULL});
    int result = errno ? fail_errno(error, "cannot start %s", path) : 0;
    (void)posix_spawn_file_actions_destroy(&actions);
    return result;
}

/* If nsbox-tls has failed meanwhile, tls_await receives the cause. */
static int sent(int result, struct error *error)
{
    bool has_left = errno == EPIPE || errno == ECONNRESET;
    return result < 0 && !has_left ? fail_errno(error, "cannot reach " TLS_PROGRAM) : 0;
}

static int send_pattern(int channel, enum tls_message type, const struct host_pattern *pattern,
                        struct error *error)
{
    return sent(message_send_payload(channel, (int)type, 0, pattern, sizeof *pattern), error);
}

/*
 * In a file, the bytes need no copy on nsbox's stack, which its children would inherit. `other` is
 * a second descriptor to send, or -1.
 */
static int send_file(int channel, enum tls_message type, struct span content, int other,
                     struct error *error)
{
    SCOPED_FD file = memfd_create(TLS_PROGRAM, MFD_CLOEXEC);
    if (file < 0 || write_all(file, content.bytes, content.length) < 0 ||
        lseek(file, 0, SEEK_SET) < 0)
        return fail_errno(error, "cannot pass a file to " TLS_PROGRAM);
    return sent(message_send_fds(channel, (int)type, 0, (int[]){file, other}, other < 0 ? 1 : 2),
                error);
}

static int send_names(int channel, const struct inspection *rules, struct error *error)
{
    const request_rules *lists[] = {&rules->allowed, &rules->denied};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        FOR_EACH (rule, lists[i]) {
            bool is_repeat = rule > lists[i]->items &&
                             rule[-1].pattern.kind == rule->pattern.kind &&
                             strcmp(rule[-1].pattern.host.name, rule->pattern.host.name) == 0;
            if (!is_repeat && send_pattern(channel, TLS_NAME, &rule->pattern, error) < 0)
                return -1;
        }
    FOR_EACH (rule, &rules->secrets)
        if (send_pattern(channel, TLS_NAME, &rule->pattern, error) < 0)
            return -1;
    return 0;
}

/* ---- The secrets ---- */

/*
 * With the value's own length, it fits in the value's place, and an echo keeps its length. A short
 * value's is longer by whole groups of base64, so that the digits after it stay the same.
 */
static const char *make_placeholder(size_t length, struct arena *arena)
{
    static const char prefix[] = "nsbox", digits[] = "abcdefghijklmnopqrstuvwxyz234567";
    length = length < DISTINCTIVE_LENGTH ? SHORT_PLACEHOLDER + length % 3 : length;
    char *placeholder = arena_allocate(arena, length + 1);
    if (getrandom(placeholder, length, 0) != (ssize_t)length)
        return NULL;
    for (size_t i = 0; i < length; i++)
        placeholder[i] = digits[(uint8_t)placeholder[i] % strlen(digits)];
    if (length >= PREFIXED_LENGTH)
        memcpy(placeholder, prefix, strlen(prefix)); // NOLINT(bugprone-not-null-terminated-result)
    return placeholder;
}

/* A server would trim or convert anything else, and its echo would then not be recognized. */
static bool is_plain_value(const char *value)
{
    size_t length = strlen(value);
    for (size_t i = 0; i < length; i++)
        if (value[i] < ' ' || value[i] > '~')
            return false;
    return value[0] != ' ' && value[length - 1] != ' ' && length <= MAX_PAYLOAD;
}

static void overwrite_in(const char *const *strings, size_t count, const char *value,
                         const char *placeholder)
{
    size_t length = strlen(value);
    for (size_t i = 0; i < count && strings[i]; i++)
        for (char *at = (char *)strings[i]; (at = strstr(at, value)); at += length)
            if (at != value)
                memcpy(at, placeholder, length);
}

/* These strings are what /proc/PID/environ and cmdline show, for nsbox and for its forks. */
static void conceal(struct invocation *invocation, char **arguments, char *value,
                    const char *placeholder)
{
    const string_array *set_env = &invocation->policy.process.set_env;
    if (strlen(value) >= DISTINCTIVE_LENGTH) {
        overwrite_in((const char **)environ, SIZE_MAX, value, placeholder);
        overwrite_in((const char **)arguments, SIZE_MAX, value, placeholder);
        overwrite_in(invocation->command.items, invocation->command.count, value, placeholder);
        overwrite_in(set_env->items, set_env->count, value, placeholder);
    }
    memcpy(value, placeholder, strlen(value)); // NOLINT(bugprone-not-null-terminated-result)
}

static char *value_of(const struct secret_rule *rule)
{
    char *value = getenv(rule->name);
    return value ? value : "";
}

/* Gives the rule its placeholder, unless the variable is unset. An earlier rule may have it. */
static int choose_placeholder(struct policy *policy, struct secret_rule *rule, struct error *error)
{
    const char *value = value_of(rule);
    bool is_first = true;
    for (struct secret_rule *other = policy->network.inspection.secrets.items; other < rule;
         other++) {
        is_first &= strcmp(other->name, rule->name) != 0;
        if (other->placeholder && strcmp(value_of(other), value) == 0)
            rule->placeholder = other->placeholder;
    }
    FOR_EACH (variable, &policy->process.set_env)
        if (starts_with(*variable, rule->name) && (*variable)[strlen(rule->name)] == '=')
            return fail(error,
                        "%s: set_env must not set the secret %s; put its value in nsbox's "
                        "own environment",
                        rule->origin, rule->name);
    if (!*value) {
        if (is_first && policy->network.inspection.process)
            print_warning("%s: the secret %s is not set", rule->origin, rule->name);
        return 0;
    }
    if (!is_plain_value(value))
        return fail(error,
                    "%s: the secret %s must be one line of at most 9 KiB in ASCII, with no "
                    "blank at either end",
                    rule->origin, rule->name);
    if (!rule->placeholder &&
        !(rule->placeholder = make_placeholder(strlen(value), &policy->arena)))
        return fail_errno(error, "cannot make a placeholder");
    return 0;
}

/* Sends the first rule's value, and the hosts of all the rules that share it. */
static int send_secret(const struct inspection *rules, const struct secret_rule *first,
                       struct error *error)
{
    int channel = rules->process->channel;
    const char *value = value_of(first), *placeholder = first->placeholder;
    if (send_file(channel, TLS_SECRET, (struct span){value, strlen(value)}, -1, error) < 0 ||
        sent(message_send_payload(channel, TLS_PLACEHOLDER, 0, placeholder, strlen(placeholder)),
             error) < 0)
        return -1;
    FOR_EACH (rule, &rules->secrets)
        if (rule->placeholder == placeholder &&
            send_pattern(channel, TLS_SECRET_HOST, &rule->pattern, error) < 0)
            return -1;
    return 0;
}

static int hide_secrets(struct invocation *invocation, char **arguments, struct error *error)
{
    struct policy *policy = &invocation->policy;
    struct inspection *rules = &policy->network.inspection;
    FOR_EACH (rule, &rules->secrets)
        if (choose_placeholder(policy, rule, error) < 0)
            return -1;
    /* All are sent before any is overwritten, since one value may contain another. */
    FOR_EACH (rule, &rules->secrets) {
        if (!rule->placeholder || !rules->process)
            continue;
        const struct secret_rule *first = rules->secrets.items;
        while (first->placeholder != rule->placeholder)
            first++;
        if (rule == first && send_secret(rules, rule, error) < 0)
            return -1;
    }
    FOR_EACH (rule, &rules->secrets)
        if (rule->placeholder)
            conceal(invocation, arguments, value_of(rule), rule->placeholder);
    FOR_EACH (rule, &rules->secrets)
        if (rule->placeholder)
            ARRAY_PUSH(&policy->process.set_env,
                       arena_printf(&policy->arena, "%s=%s", rule->name, rule->placeholder));
    return 0;
}

/* ---- What the command trusts ---- */

/* Only certificates are copied: the file may be hidden from the command, and may hold a key. */
static void add_certificates(struct text *pem, int directory, const char *path)
{
    static const char begin[] = "-----BEGIN CERTIFICATE-----", end[] = "-----END CERTIFICATE-----";
    struct text file = {0};
    SCOPED_FD fd =
        path ? openat(directory, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    const char *at = fd >= 0 && read_all(fd, &file, MAX_PEM_SIZE) == 0 ? file.bytes : NULL;
    for (const char *stop; at && (at = strstr(at, begin)); at = stop) {
        stop = strchr(at + strlen(begin), '-');
        if (stop && starts_with(stop, end)) {
            text_add_bytes(pem, at, (size_t)(stop - at) + strlen(end));
            text_add(pem, "\n");
        }
    }
    text_free(&file);
}

/* OpenSSL looks only at names such as 5ad8a5d6.0 there, which `openssl rehash` makes. */
static void add_hashed_directory(struct text *pem, const char *path)
{
    DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (strspn(entry->d_name, "0123456789abcdef") == 8 && entry->d_name[8] == '.')
            add_certificates(pem, dirfd(directory), entry->d_name);
    if (directory)
        closedir(directory);
}

static void add_path_rule(path_rules *rules, const char *path)
{
    ARRAY_PUSH(rules,
               (struct path_rule){.path = path, .origin = "the trust files of " TLS_PROGRAM});
}

/* Returns its descriptor and gives its path, or returns -1. */
static int open_system_bundle(const char **path)
{
    int fd = -1;
    for (size_t i = 0; i < COUNT_OF(system_bundles) && fd < 0; i++)
        fd = open(*path = system_bundles[i], O_RDONLY | O_CLOEXEC);
    return fd;
}

/* The resolver keeps these read-only in every run. */
static void read_callers_roots(struct text *pem, const char *system, struct arena *arena)
{
    const char *file = getenv("SSL_CERT_FILE"), *list = getenv("SSL_CERT_DIR");
    if (file && strcmp(file, system) != 0)
        add_certificates(pem, AT_FDCWD, file);
    for (char *rest = arena_copy(arena, list ? list : ""), *path; (path = strsep(&rest, ":"));)
        if (!starts_with(system, path) || system[strlen(path)] != '/')
            add_hashed_directory(pem, path);
}

/* A tool's own roots stay good for the hosts that are not inspected. */
static void add_roots_of_tools(struct text *pem, const char *system)
{
    for (size_t i = 1; i < COUNT_OF(bundle_variables); i++) {
        const char *path = getenv(bundle_variables[i]);
        bool is_new = path && strcmp(path, system) != 0;
        for (size_t j = 0; j < i && is_new; j++) {
            const char *earlier = getenv(bundle_variables[j]);
            is_new = !earlier || strcmp(path, earlier) != 0;
        }
        if (is_new)
            add_certificates(pem, AT_FDCWD, path);
    }
}

/* The files are made after the lock is taken, so a directory without them may be in use. */
static void remove_trust_files(int parent, const char *name, int directory)
{
    if (unlinkat(directory, trust_files[TRUST_BUNDLE], 0) < 0)
        return;
    (void)unlinkat(directory, trust_files[TRUST_EXTRA], 0);
    (void)unlinkat(parent, name, AT_REMOVEDIR);
}

/* A run that was killed has left its directory, but not its lock. */
static void remove_stale_directories(const char *path)
{
    DIR *parent = opendir(path);
    for (const struct dirent *entry; parent && (entry = readdir(parent));) {
        if (!starts_with(entry->d_name, DIRECTORY_PREFIX))
            continue;
        struct stat status;
        SCOPED_FD fd = openat(dirfd(parent), entry->d_name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
            faccessat(fd, trust_files[TRUST_BUNDLE], F_OK, 0) == 0 &&
            flock(fd, LOCK_EX | LOCK_NB) == 0)
            remove_trust_files(dirfd(parent), entry->d_name, fd);
    }
    if (parent)
        closedir(parent);
}

/* What a trust file starts with. */
struct trust_content {
    int system; /* The system's bundle is public, and is copied as it is. This is it, or -1. */
    struct text others;
};

static int write_content(int file, const struct trust_content *content)
{
    if (content->system >= 0 && (sendfile(file, content->system, &(off_t){0}, MAX_PEM_SIZE) < 0 ||
                                 write_all(file, "\n", 1) < 0))
        return -1;
    return write_all(file, content->others.bytes, content->others.length);
}

static int create_trust_files(struct tls_process *process, const struct trust_content *contents,
                              struct arena *arena, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(scratch_directories) && !process->path; i++) {
        remove_stale_directories(scratch_directories[i]);
        process->path =
            mkdtemp(arena_printf(arena, "%s/" DIRECTORY_PREFIX "XXXXXX", scratch_directories[i]));
    }
    if (!process->path)
        return fail_errno(error, "cannot make a directory for the CA in /dev/shm or /tmp");
    process->directory = open(process->path, O_DIRECTORY | O_CLOEXEC);
    if (process->directory < 0 || flock(process->directory, LOCK_SH) < 0)
        return fail_errno(error, "cannot lock %s", process->path);
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++) {
        process->files[i] = openat(process->directory, trust_files[i],
                                   O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
        if (process->files[i] < 0 || write_content(process->files[i], &contents[i]) < 0)
            return fail_errno(error, "cannot write %s/%s", process->path, trust_files[i]);
    }
    return 0;
}

/* The policy's own set_env comes later in the list, and so still wins. */
static void show_trust_files(struct policy *policy, const char *path)
{
    string_array set_env = {0};
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++)
        ARRAY_PUSH(&set_env, arena_printf(&policy->arena, "%s=%s/%s", bundle_variables[i], path,
                                          trust_files[TRUST_BUNDLE]));
    ARRAY_PUSH(&set_env, arena_printf(&policy->arena, "%s=%s/%s", extra_variable, path,
                                      trust_files[TRUST_EXTRA]));
    FOR_EACH (variable, &policy->process.set_env)
        ARRAY_PUSH(&set_env, *variable);
    ARRAY_FREE(&policy->process.set_env);
    policy->process.set_env = set_env;
    add_path_rule(&policy->files.allow_read, path);
    add_path_rule(&policy->files.deny_write, path);
}

static int set_up_trust(struct invocation *invocation, struct error *error)
{
    struct policy *policy = &invocation->policy;
    struct tls_process *process = policy->network.inspection.process;
    const char *path, *extra = getenv(extra_variable);
    SCOPED_FD system = open_system_bundle(&path);
    struct trust_content contents[] = {[TRUST_BUNDLE].system = system, [TRUST_EXTRA].system = -1};
    struct text *bundle = &contents[TRUST_BUNDLE].others;
    if (system >= 0)
        add_path_rule(&policy->files.deny_write, path);
    read_callers_roots(bundle, path, &policy->arena);
    int result = send_file(process->channel, TLS_ROOTS,
                           (struct span){bundle->bytes, bundle->length}, system, error);
    add_roots_of_tools(bundle, path);
    if (extra && strcmp(extra, path) == 0)
        contents[TRUST_EXTRA].system = system;
    else
        add_certificates(&contents[TRUST_EXTRA].others, AT_FDCWD, extra);
    if (result == 0)
        result = create_trust_files(process, contents, &policy->arena, error);
    if (result == 0)
        show_trust_files(policy, process->path);
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        text_free(&contents[i].others);
    return result;
}

/* ---- The run ---- */

int tls_prepare(struct invocation *invocation, char **arguments, const char *own_binary,
                bool starts, struct error *error)
{
    struct policy *policy = &invocation->policy;
    struct inspection *rules = &policy->network.inspection;
    if (!starts || policy->network.mode != NETWORK_FILTERED ||
        !(rules->allowed.count || rules->denied.count || rules->secrets.count))
        return hide_secrets(invocation, arguments, error);
    rules->process = arena_allocate(&policy->arena, sizeof *rules->process);
    *rules->process = (struct tls_process){.channel = -1, .directory = -1, .files = {-1, -1}};
    const char *program = find_program(own_binary, &policy->arena, error);
    if (!program || spawn(rules->process, program, error) < 0 ||
        send_names(rules->process->channel, rules, error) < 0 ||
        hide_secrets(invocation, arguments, error) < 0)
        return -1;
    return set_up_trust(invocation, error);
}

int tls_await(struct tls_process *process, struct error *error)
{
    struct message message;
    do {
        if (message_receive(process->channel, &message, NULL, 0) < 0)
            return fail(error, TLS_PROGRAM " ended as it started; it needs OpenSSL 3 (libssl3)");
        if (message.type != TLS_CA) {
            message_to_error(&message, error);
            return fail_within(error, TLS_PROGRAM " cannot start");
        }
        for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
            if (write_all(process->files[i], message.payload, message.length) < 0)
                return fail_errno(error, "cannot write %s/%s", process->path, trust_files[i]);
    } while (message.length);
    return take_fd(&process->channel);
}

void tls_stop(struct tls_process *process)
{
    if (!process)
        return;
    if (process->pid > 0)
        (void)kill(process->pid, SIGKILL);
    if (process->directory >= 0)
        remove_trust_files(AT_FDCWD, process->path, process->directory);
    if (process->pid > 0)
        (void)process_wait(process->pid);
}
