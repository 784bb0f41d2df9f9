#include "netbridge/io/lookup.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <nss.h>
#endif

#include "base/base.h"
#include "netbridge/decide/guard.h"
#include "netbridge/io/socket.h"

enum { MAX_IDLE_THREADS = 2, THREAD_STACK_SIZE = 256 * 1024 };

/* Its thread owns `addresses` and `status` from the question until the answer. */
struct lookup {
    struct link link, clients;
    struct host host;
    bool is_absolute;
    struct address_list addresses;
    int status;
};

/* The two families take turns, so that one which is broken here costs one attempt. */
static void collect(struct address_list *list, const struct addrinfo *found)
{
    const struct addrinfo *next[2] = {found, found};
    for (size_t turn = 0; (next[0] || next[1]) && list->count < COUNT_OF(list->items); turn ^= 1) {
        while (next[turn] && (next[turn]->ai_family != found->ai_family) != turn)
            next[turn] = next[turn]->ai_next;
        if (next[turn]) {
            list->items[list->count++] = address_of_socket(next[turn]->ai_addr);
            next[turn] = next[turn]->ai_next;
        }
    }
}

static void pass(int pipe, struct lookup *lookup)
{
    if (write_all(pipe, (const void *)&lookup, sizeof lookup) < 0)
        abort();
}

static struct lookup *receive(int pipe)
{
    struct lookup *lookup;
    if (read(pipe, (void *)&lookup, sizeof lookup) != sizeof lookup)
        abort();
    return lookup;
}

static bool is_in_hosts_file(const char *name)
{
    SCOPED_FD fd = open("/etc/hosts", O_RDONLY | O_CLOEXEC);
    char block[4096];
    const char *rest = name; /* what the word at hand still lacks, or NULL if it is another */
    bool is_comment = false;
    for (ssize_t length; fd >= 0 && (length = read(fd, block, sizeof block)) > 0;) {
        for (ssize_t i = 0; i < length; i++) {
            int byte = tolower((uint8_t)block[i]);
            if (byte > ' ' && byte != '#') {
                rest = rest && *rest == byte ? rest + 1 : NULL;
                continue;
            }
            if (rest && !*rest)
                return true;
            is_comment = byte == '#' || (is_comment && byte != '\n');
            rest = is_comment ? NULL : name;
        }
    }
    return rest && !*rest;
}

/* A final dot keeps libc from the search domains, but from the hosts file too. */
static void resolve(struct lookup *lookup)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    char name[sizeof lookup->host.name + 1];
    struct addrinfo *found;
    bool needs_dot = lookup->is_absolute && !is_in_hosts_file(lookup->host.name);
    snprintf(name, sizeof name, "%s%s", lookup->host.name, needs_dot ? "." : "");
    lookup->status = getaddrinfo(name, NULL, &hints, &found);
    if (lookup->status == 0) {
        collect(&lookup->addresses, found);
        freeaddrinfo(found);
    }
}

/* A thread. NULL as a question ends it. */
static void *answer_questions(void *context)
{
    const struct lookups *lookups = context;
    for (struct lookup *lookup; (lookup = receive(lookups->question_reader));) {
        resolve(lookup);
        pass(lookups->answer_writer, lookup);
    }
    return NULL;
}

static void answer_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct lookups *lookups = CONTAINER_OF(watch, struct lookups, answers);
    struct lookup *lookup = receive(watch->fd);
    list_remove(&lookup->link);
    if (lookups->idle_threads < MAX_IDLE_THREADS)
        lookups->idle_threads++;
    else
        pass(lookups->question_writer, NULL);
    while (!list_is_empty(&lookup->clients)) {
        struct lookup_client *client =
            CONTAINER_OF(lookup->clients.next, struct lookup_client, link);
        list_remove(&client->link);
        client->answered(client, &lookup->addresses, gai_strerror(lookup->status));
    }
    free(lookup);
}

int lookups_open(struct lookups *lookups, const struct reactor *reactor)
{
    int questions[2];
    int answers[2];
#ifdef __GLIBC__
    /* Any other source is a shared library. This is what makes the linker's warning moot. */
    if (__nss_configure_lookup("hosts", "files dns") < 0)
        return -1;
#endif
    if (pipe2(questions, O_CLOEXEC) < 0 || pipe2(answers, O_CLOEXEC) < 0)
        return -1;
    *lookups = (struct lookups){.answers = {.fd = answers[0], .ready = answer_came},
                                .answer_writer = answers[1],
                                .question_reader = questions[0],
                                .question_writer = questions[1]};
    list_init(&lookups->in_flight);
    reactor_watch(reactor, &lookups->answers, EPOLLIN);
    return 0;
}

/* Returns 0 or an error number. */
static int claim_thread(struct lookups *lookups)
{
    pthread_attr_t attributes;
    pthread_t thread;
    if (lookups->idle_threads) {
        lookups->idle_threads--;
        return 0;
    }
    if (pthread_attr_init(&attributes) ||
        pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE) ||
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED))
        return EINVAL;
    int error = pthread_create(&thread, &attributes, answer_questions, lookups);
    pthread_attr_destroy(&attributes);
    return error;
}

static struct lookup *find_in_flight(struct lookups *lookups, const struct host *host,
                                     bool is_absolute)
{
    for (struct link *at = lookups->in_flight.next; at != &lookups->in_flight; at = at->next) {
        struct lookup *lookup = CONTAINER_OF(at, struct lookup, link);
        if (lookup->is_absolute == is_absolute && strcmp(lookup->host.name, host->name) == 0)
            return lookup;
    }
    return NULL;
}

void lookup_start(struct lookups *lookups, const struct host *host, bool is_absolute,
                  struct lookup_client *client)
{
    if (host->is_address) {
        client->answered(client, &(struct address_list){{host->address}, 1}, NULL);
        return;
    }
    if (host_is_localhost(host)) {
        client->answered(client, &(struct address_list){{loopback_ipv4, loopback_ipv6}, 2}, NULL);
        return;
    }
    struct lookup *lookup = find_in_flight(lookups, host, is_absolute);
    if (!lookup) {
        int error = claim_thread(lookups);
        if (error) {
            client->answered(client, &(struct address_list){0}, strerror(error));
            return;
        }
        lookup = allocate(sizeof *lookup);
        lookup->host = *host;
        lookup->is_absolute = is_absolute;
        list_init(&lookup->clients);
        list_append(&lookups->in_flight, &lookup->link);
        pass(lookups->question_writer, lookup);
    }
    list_append(&lookup->clients, &client->link);
}
