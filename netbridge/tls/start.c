/*
 * nsbox's side of nsbox-tls. Loading OpenSSL and making a key take half as much work as a whole
 * launch, so nsbox-tls starts beside the command, not before it. Until then its settings wait in
 * its channel, where no process has the secrets in its memory or among its files. trust.c makes a
 * command that is quicker than the CA wait for it.
 */
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "netbridge/tls/tls.h"

/* A value shorter than this may be a part of any other string by chance. */
enum { DISTINCTIVE_LENGTH = 8, PREFIXED_LENGTH = 16, SHORT_PLACEHOLDER = 18 };

struct tls_process {
    const char *program;
    pid_t pid;
    struct watch channel;
    int its_end; /* of the channel, until it has started */
    const struct loop *loop;
    struct error *failure;
    struct trust trust;
};

/* ---- The process ---- */

/* The secrets are this user's. Under `user` it is root, which is then only the saved ID. */
static uid_t callers_uid(void)
{
    uid_t real, effective, saved = 0;
    (void)getresuid(&real, &effective, &saved);
    return saved;
}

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
    else if (its.st_uid != own.st_uid && its.st_uid != 0 && its.st_uid != callers_uid())
        fail(error, "%s belongs to another user than nsbox does; install the two together", path);
    else if (access(path, X_OK) < 0)
        fail_errno(error, "cannot start %s", path);
    else
        return path;
    return NULL;
}

static int spawn(struct tls_process *process, struct error *error)
{
    const char *path = process->program;
    SCOPED_FD its_end = take_fd(&process->its_end);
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

/* Under `user`, only root's real ID keeps that user from tracing it while it loads. */
static int spawn_as_caller(struct tls_process *process, struct error *error)
{
    uid_t user = getuid();
    if (setresuid(callers_uid(), (uid_t)-1, (uid_t)-1) < 0)
        return fail_errno(error, "cannot change back to root");
    int result = spawn(process, error);
    if (setresuid(user, (uid_t)-1, (uid_t)-1) < 0)
        return fail_errno(error, "cannot change to the user %u", user);
    return result;
}

static int receive_ca(struct tls_process *process, struct error *error)
{
    struct message message;
    do {
        if (message_receive(process->channel.fd, &message, NULL, 0) < 0)
            return fail(error, TLS_PROGRAM " ended as it started; it needs OpenSSL 3 (libssl3)");
        if (message.type != TLS_CA) {
            message_to_error(&message, error);
            return fail_within(error, TLS_PROGRAM " cannot start");
        }
        for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
            text_add_bytes(&process->trust.files[i].others, message.payload, message.length);
    } while (message.length);
    return trust_publish(&process->trust, error);
}

/* The channel is writable at once, so the loop's first turn after the launch starts nsbox-tls. */
static void channel_ready(struct watch *channel, uint32_t events)
{
    (void)events;
    struct tls_process *process = CONTAINER_OF(channel, struct tls_process, channel);
    bool starts = !process->pid;
    if (loop_watch(process->loop, channel, starts ? EPOLLIN : 0) < 0)
        fail_errno(process->failure, "cannot watch " TLS_PROGRAM);
    else
        (void)(starts ? spawn : receive_ca)(process, process->failure);
}

/* ---- Its settings ---- */

/* Written straight to a file, a secret leaves no copy that nsbox's children would inherit. */
static int add_setting(int file, enum tls_setting_type type, const void *bytes, size_t length)
{
    struct tls_setting setting = {type, (uint32_t)length};
    return write_all(file, &setting, sizeof setting) < 0 ? -1 : write_all(file, bytes, length);
}

static int add_pattern(int file, enum tls_setting_type type, const struct host_pattern *pattern)
{
    return add_setting(file, type, pattern, sizeof *pattern);
}

static int add_names(int file, const struct inspection *rules)
{
    const request_rules *lists[] = {&rules->allowed, &rules->denied};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        FOR_EACH (rule, lists[i]) {
            bool is_repeat = rule > lists[i]->items &&
                             rule[-1].pattern.kind == rule->pattern.kind &&
                             strcmp(rule[-1].pattern.host.name, rule->pattern.host.name) == 0;
            if (!is_repeat && add_pattern(file, SETTING_NAME, &rule->pattern) < 0)
                return -1;
        }
    FOR_EACH (rule, &rules->secrets)
        if (add_pattern(file, SETTING_NAME, &rule->pattern) < 0)
            return -1;
    return 0;
}

/* A secret has a rule for each of its hosts, and what concerns its value is done for the first. */
static bool continues_secret(const struct inspection *rules, const struct secret_rule *rule)
{
    return rule > rules->secrets.items && strcmp(rule[-1].name, rule->name) == 0;
}

/* Unless an earlier rule has the same value, adds that and the hosts of all that share it. */
static int add_secret(int file, const struct inspection *rules, const struct secret_rule *rule)
{
    const char *value = rule->value, *placeholder = rule->placeholder;
    const struct secret_rule *first = rules->secrets.items;
    while (first->placeholder != placeholder)
        first++;
    if (!placeholder || first != rule)
        return 0;
    if (add_setting(file, SETTING_SECRET, value, strlen(value)) < 0 ||
        add_setting(file, SETTING_PLACEHOLDER, placeholder, strlen(placeholder)) < 0)
        return -1;
    FOR_EACH (other, &rules->secrets)
        if (other->placeholder == placeholder &&
            add_pattern(file, SETTING_SECRET_HOST, &other->pattern) < 0)
            return -1;
    return 0;
}

static int send_settings(const struct tls_process *process, const struct inspection *rules)
{
    const struct trust *trust = &process->trust;
    const struct trust_file *bundle = &trust->files[TRUST_BUNDLE];
    SCOPED_FD file = memfd_create(TLS_PROGRAM, MFD_CLOEXEC);
    if (file < 0 || add_names(file, rules) < 0 ||
        add_setting(file, SETTING_ROOTS, bundle->others.bytes, trust->callers_length) < 0)
        return -1;
    FOR_EACH (rule, &rules->secrets)
        if (!continues_secret(rules, rule) && add_secret(file, rules, rule) < 0)
            return -1;
    if (lseek(file, 0, SEEK_SET) < 0)
        return -1;
    return message_send_fds(process->channel.fd, TLS_SETTINGS, 0, (int[]){file, bundle->system},
                            bundle->system < 0 ? 1 : 2);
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

/* Gives the rule its placeholder, unless the variable is unset. An earlier rule may have it. */
static int choose_placeholder(struct policy *policy, struct secret_rule *rule, bool warns,
                              struct error *error)
{
    char *found = getenv(rule->name);
    const char *value = rule->value = found ? found : "";
    bool is_first = true;
    for (struct secret_rule *other = policy->network.inspection.secrets.items; other < rule;
         other++) {
        if (!other->value)
            continue;
        is_first &= strcmp(other->name, rule->name) != 0;
        if (strcmp(other->value, value) == 0)
            rule->placeholder = other->placeholder;
    }
    FOR_EACH (variable, &policy->process.set_env)
        if (starts_with(*variable, rule->name) && (*variable)[strlen(rule->name)] == '=')
            return fail(error,
                        "%s: set_env must not set the secret %s; put its value in nsbox's "
                        "own environment",
                        rule->origin, rule->name);
    if (!*value) {
        if (is_first && warns)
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

static void hide_secrets(struct invocation *invocation, char **arguments)
{
    struct policy *policy = &invocation->policy;
    const struct inspection *rules = &policy->network.inspection;
    FOR_EACH (rule, &rules->secrets)
        if (rule->placeholder && !continues_secret(rules, rule))
            conceal(invocation, arguments, rule->value, rule->placeholder);
    FOR_EACH (rule, &rules->secrets)
        if (rule->placeholder && !continues_secret(rules, rule))
            ARRAY_PUSH(&policy->process.set_env,
                       arena_printf(&policy->arena, "%s=%s", rule->name, rule->placeholder));
}

/* ---- The run ---- */

static int prepare_process(struct policy *policy, const char *own_binary, struct error *error)
{
    struct inspection *rules = &policy->network.inspection;
    const char *program = find_program(own_binary, &policy->arena, error);
    int ends[2];
    if (!program)
        return -1;
    if (message_channel(ends) < 0)
        return fail_errno(error, "cannot make a channel to " TLS_PROGRAM);
    struct tls_process *process = rules->process = arena_allocate(&policy->arena, sizeof *process);
    *process = (struct tls_process){program, .channel = {ends[0], 0, channel_ready}, ends[1]};
    if (trust_create(&process->trust, policy, error) < 0)
        return -1;
    if (send_settings(process, rules) < 0)
        return fail_errno(error, "cannot pass its settings to " TLS_PROGRAM);
    if (callers_uid() != geteuid())
        return spawn_as_caller(process, error);
    return trust_make_readers_wait(&process->trust) ? 0 : spawn(process, error);
}

int tls_prepare(struct invocation *invocation, char **arguments, const char *own_binary, bool runs,
                struct error *error)
{
    struct policy *policy = &invocation->policy;
    struct inspection *rules = &policy->network.inspection;
    bool inspects = runs && policy->network.mode == NETWORK_FILTERED &&
                    (rules->allowed.count || rules->denied.count || rules->secrets.count);
    FOR_EACH (rule, &rules->secrets) {
        if (continues_secret(rules, rule))
            rule->placeholder = rule[-1].placeholder;
        else if (choose_placeholder(policy, rule, inspects, error) < 0)
            return -1;
    }
    if (inspects && prepare_process(policy, own_binary, error) < 0)
        return -1;
    hide_secrets(invocation, arguments);
    return 0;
}

int tls_watch(struct tls_process *process, const struct loop *loop, struct error *failure,
              struct error *error)
{
    process->loop = loop;
    process->failure = failure;
    if (process->pid)
        return receive_ca(process, error) < 0 ? -1 : process->channel.fd;
    if (loop_watch(loop, &process->channel, EPOLLOUT) < 0)
        return fail_errno(error, "cannot watch " TLS_PROGRAM);
    return process->channel.fd;
}

/* Under `user` and no_new_privs, execve(2) may have left it with root's ID alone. */
void tls_kill(const struct tls_process *process)
{
    if (process && process->pid > 0 && kill(process->pid, SIGKILL) < 0)
        (void)shutdown(process->channel.fd, SHUT_RDWR);
}

void tls_stop(const struct tls_process *process)
{
    if (!process)
        return;
    tls_kill(process);
    trust_remove(&process->trust);
    if (process->pid > 0)
        (void)process_wait(process->pid);
}
