/*
 * nsbox-tls. nsbox starts it with a channel as its standard input. It confines itself, receives the
 * secrets, makes the run's CA, and then serves each client that the bridge hands over in a thread
 * of its own. It ends when the channel closes.
 */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "netbridge/tls/openssl/internal.h"
#include "seccomp/filter.h"

enum { CHANNEL = STDIN_FILENO, STACK_SIZE = 256 * 1024, MAX_SETTINGS_SIZE = 64 << 20 };

/*
 * A process that is not dumpable leaves no core file, and others of its user can neither trace it
 * nor read its memory. Only then may it give up a real ID of root, which it has under `user`. The
 * filter lets it open no file and make no socket.
 */
static int confine(struct error *error)
{
    sigset_t all;
    (void)raise_fd_limit();
    /* nsbox's caller waits for the end of its pipes, so none may stay open here. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || dup2(CHANNEL, STDOUT_FILENO) < 0 ||
        dup2(CHANNEL, STDERR_FILENO) < 0 || close_other_fds(STDERR_FILENO + 1, NULL, 0) < 0 ||
        chdir("/") < 0 || sigfillset(&all) < 0 || sigprocmask(SIG_SETMASK, &all, NULL) < 0 ||
        (getuid() != geteuid() && setresuid(geteuid(), (uid_t)-1, (uid_t)-1) < 0) ||
        capabilities_keep(0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot drop its privileges");
    return filter_install(FILTER_TLS, error);
}

static int add_pattern(host_patterns *patterns, struct span value)
{
    struct host_pattern pattern;
    if (value.length != sizeof pattern)
        return -1;
    memcpy(&pattern, value.bytes, sizeof pattern);
    ARRAY_PUSH(patterns, pattern);
    return 0;
}

static int send_certificate(const struct text *pem)
{
    for (size_t sent = 0, length = 1; length; sent += length) {
        length = MIN(pem->length - sent, MAX_PAYLOAD);
        if (message_send_payload(CHANNEL, TLS_CA, 0, pem->bytes + sent, length) < 0)
            return -1;
    }
    return 0;
}

/* Takes the next setting from the file's content. Returns -1 unless it is in its place. */
static int take_setting(struct settings *settings, struct span *rest)
{
    size_t count = settings->secrets.count;
    struct scoped_secret *last = count ? &settings->secrets.items[count - 1] : NULL;
    struct tls_setting setting;
    if (rest->length < sizeof setting)
        return -1;
    memcpy(&setting, rest->bytes, sizeof setting);
    if (rest->length - sizeof setting < setting.length)
        return -1;
    struct span value = {rest->bytes + sizeof setting, setting.length};
    *rest = (struct span){value.bytes + value.length, rest->length - sizeof setting - value.length};
    if (setting.type == SETTING_NAME)
        return add_pattern(&settings->names, value);
    if (setting.type == SETTING_SECRET_HOST && last)
        return add_pattern(&last->hosts, value);
    const char *string = arena_copy_part(&settings->arena, value.bytes, value.length);
    if (setting.type == SETTING_ROOTS)
        settings->callers_roots = string;
    else if (setting.type == SETTING_SECRET)
        ARRAY_PUSH(&settings->secrets, (struct scoped_secret){.secret.value = string});
    else if (setting.type == SETTING_PLACEHOLDER && last)
        last->secret.placeholder = string;
    else
        return -1;
    return 0;
}

static int receive_settings(struct settings *settings, struct error *error)
{
    struct text file = {0};
    struct message message;
    int fds[2];
    if (message_receive(CHANNEL, &message, fds, COUNT_OF(fds)) < 0)
        return fail_errno(error, "cannot receive its settings");
    settings->system_bundle = fds[1];
    int result = message.type == TLS_SETTINGS ? read_all(fds[0], &file, MAX_SETTINGS_SIZE) : -1;
    for (struct span rest = {file.bytes, file.length}; result == 0 && rest.length;)
        result = take_setting(settings, &rest);
    text_free(&file);
    close_fd(&fds[0]);
    if (result < 0)
        return fail(error, "it does not understand this nsbox; install the two together");
    return 0;
}

static int set_up(struct settings *settings, struct error *error)
{
    struct text pem = {0};
    if (receive_settings(settings, error) < 0)
        return -1;
    settings->authority = authority_create(settings, &pem, error);
    if (!settings->authority)
        return -1;
    return send_certificate(&pem) < 0 ? fail_errno(error, "cannot send the CA") : 0;
}

struct client {
    const struct settings *settings;
    int fds[2];
};

static void *serve_client(void *argument)
{
    struct client client = *(struct client *)argument;
    free(argument);
    session_run(client.settings, client.fds[0], client.fds[1]);
    return NULL;
}

static void serve(const struct settings *settings)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, STACK_SIZE) ||
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED))
        return;
    for (;;) {
        struct message message;
        pthread_t thread;
        int fds[2];
        if (message_receive(CHANNEL, &message, fds, 2) < 0 && errno != EMFILE)
            return;
        struct client *client = allocate(sizeof *client);
        *client = (struct client){settings, {fds[0], fds[1]}};
        if (fds[1] >= 0 && message.type == TLS_CLIENT &&
            pthread_create(&thread, &attributes, serve_client, client) == 0)
            continue;
        close_fd(&fds[0]);
        close_fd(&fds[1]);
        free(client);
    }
}

int main(void)
{
    struct settings settings = {0};
    struct error error;
    if (getsockname(CHANNEL, &(struct sockaddr){0}, &(socklen_t){0}) < 0) {
        print_warning_as("nsbox-tls", "nsbox starts this program when a policy needs it");
        return EXIT_SETUP;
    }
    if (confine(&error) < 0 || set_up(&settings, &error) < 0) {
        (void)message_send_error(CHANNEL, TLS_FAILED, 0, &error);
        _exit(EXIT_SETUP);
    }
    serve(&settings);
    _exit(0); /* exit(3) would have OpenSSL free what other threads still use. */
}
