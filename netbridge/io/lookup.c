/*
 * Looks host names up. getaddrinfo(3) blocks, so each name in flight has a thread of its own, and
 * a slow name delays no other. Callers that want the same name at the same time share one query.
 *
 * Handing a query to a thread and back costs two wake-ups, a third of a short connection's time. So
 * an answer is reused, but getaddrinfo gives no TTL, and the rule is therefore cautious: only an
 * answer that has come three times in a row, and only for a tenth of a second. A name whose
 * addresses rotate is looked up every time.
 */
#include "netbridge/io/io.h"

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

enum { MAX_IDLE_THREADS = 2, THREAD_STACK_SIZE = 256 * 1024 };
enum { RECENT_SLOTS = 16, REPEATS_BEFORE_REUSE = 2, REUSE_MS = 100 };

/* Its thread owns `addresses` and `status` from the question until the answer. */
struct query {
    struct list node;
    struct list lookups; /* that wait for it */
    struct host host;
    bool is_absolute;
    struct address_list addresses;
    int status;
};

struct recent_answer {
    struct query query;
    size_t repeats;
    int64_t came_at;
};

static bool asks_for(const struct query *query, const struct host *host, bool is_absolute)
{
    return query->is_absolute == is_absolute && strcmp(query->host.name, host->name) == 0;
}

static struct recent_answer *recent_slot(const struct lookup_pool *pool, const struct host *host)
{
    return &pool->recent[hash_string(0, host->name) % RECENT_SLOTS];
}

static void remember(const struct lookup_pool *pool, const struct query *query)
{
    struct recent_answer *recent = recent_slot(pool, &query->host);
    bool is_repeat =
        query->addresses.count && asks_for(&recent->query, &query->host, query->is_absolute) &&
        memcmp(&recent->query.addresses, &query->addresses, sizeof query->addresses) == 0;
    *recent = (struct recent_answer){*query, is_repeat ? recent->repeats + 1 : 0, now_ms()};
}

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

static void pass(int pipe, struct query *query)
{
    if (write_all(pipe, (const void *)&query, sizeof query) < 0)
        abort();
}

static struct query *receive(int pipe)
{
    struct query *query;
    if (read(pipe, (void *)&query, sizeof query) != sizeof query)
        abort();
    return query;
}

static bool is_in_hosts_file(const char *name)
{
    SCOPED_FD fd = open("/etc/hosts", O_RDONLY | O_CLOEXEC);
    char block[4096];
    const char *rest = name; /* What the current word still lacks, or NULL if it differs. */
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
static void resolve(struct query *query)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    char name[sizeof query->host.name + 1];
    struct addrinfo *found;
    bool needs_dot = query->is_absolute && !is_in_hosts_file(query->host.name);
    snprintf(name, sizeof name, "%s%s", query->host.name, needs_dot ? "." : "");
    query->status = getaddrinfo(name, NULL, &hints, &found);
    if (query->status == 0) {
        collect(&query->addresses, found);
        freeaddrinfo(found);
    }
}

/* This is the body of each thread. NULL as a question ends it. */
static void *answer_questions(void *context)
{
    const struct lookup_pool *pool = context;
    for (struct query *query; (query = receive(pool->question_reader));) {
        resolve(query);
        pass(pool->answer_writer, query);
    }
    return NULL;
}

static void answer_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct lookup_pool *pool = CONTAINER_OF(watch, struct lookup_pool, answers);
    struct query *query = receive(watch->fd);
    list_remove(&query->node);
    remember(pool, query);
    if (pool->idle_threads < MAX_IDLE_THREADS)
        pool->idle_threads++;
    else
        pass(pool->question_writer, NULL);
    while (!list_is_empty(&query->lookups)) {
        struct host_lookup *lookup = CONTAINER_OF(query->lookups.next, struct host_lookup, node);
        list_remove(&lookup->node);
        lookup->addresses = query->addresses;
        lookup->failure = gai_strerror(query->status);
        lookup->answered(lookup);
    }
    free(query);
}

int lookup_pool_open(struct lookup_pool *pool, const struct reactor *reactor)
{
    int questions[2];
    int answers[2];
#ifdef __GLIBC__
    /* Any other NSS source is a shared library, which a static program must not load. */
    if (__nss_configure_lookup("hosts", "files dns") < 0)
        return -1;
#endif
    if (pipe2(questions, O_CLOEXEC) < 0 || pipe2(answers, O_CLOEXEC) < 0)
        return -1;
    *pool = (struct lookup_pool){.answers = {.fd = answers[0], .ready = answer_came},
                                 .answer_writer = answers[1],
                                 .question_reader = questions[0],
                                 .question_writer = questions[1],
                                 .recent = allocate(RECENT_SLOTS * sizeof *pool->recent)};
    list_init(&pool->queries);
    reactor_watch(reactor, &pool->answers, EPOLLIN);
    return 0;
}

/* Returns 0 or an error number. */
static int claim_thread(struct lookup_pool *pool)
{
    pthread_attr_t attributes;
    pthread_t thread;
    if (pool->idle_threads) {
        pool->idle_threads--;
        return 0;
    }
    if (pthread_attr_init(&attributes) ||
        pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE) ||
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED))
        return EINVAL;
    int error = pthread_create(&thread, &attributes, answer_questions, pool);
    pthread_attr_destroy(&attributes);
    return error;
}

static struct query *find_query(struct lookup_pool *pool, const struct host *host, bool is_absolute)
{
    LIST_FOR_EACH (struct query, query, &pool->queries)
        if (asks_for(query, host, is_absolute))
            return query;
    return NULL;
}

bool host_is_localhost(const struct host *host)
{
    const char *dot = strrchr(host->name, '.');
    return strcmp(dot ? dot + 1 : host->name, "localhost") == 0;
}

bool lookup_start(struct lookup_pool *pool, const struct host *host, bool is_absolute,
                  struct host_lookup *lookup)
{
    if (host->is_address) {
        lookup->addresses = (struct address_list){{host->address}, 1};
        return true;
    }
    if (host_is_localhost(host)) {
        lookup->addresses = (struct address_list){{loopback_ipv4, loopback_ipv6}, 2};
        return true;
    }
    const struct recent_answer *recent = recent_slot(pool, host);
    if (recent->repeats >= REPEATS_BEFORE_REUSE && now_ms() - recent->came_at < REUSE_MS &&
        asks_for(&recent->query, host, is_absolute)) {
        lookup->addresses = recent->query.addresses;
        return true;
    }
    struct query *query = find_query(pool, host, is_absolute);
    if (!query) {
        int error = claim_thread(pool);
        if (error) {
            lookup->failure = strerror(error);
            return true;
        }
        query = allocate(sizeof *query);
        query->host = *host;
        query->is_absolute = is_absolute;
        list_init(&query->lookups);
        list_append(&pool->queries, &query->node);
        pass(pool->question_writer, query);
    }
    list_append(&query->lookups, &lookup->node);
    return false;
}
