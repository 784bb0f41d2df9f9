/*
 * Both ends of the network benchmark, and a bare proxy between them.
 *
 *     traffic serve
 *     traffic proxy ADDRESS
 *     traffic fetch|check HOST PORT TARGET CONNECTIONS BYTES
 *
 * A client asks for BYTES on each connection, through CONNECT unless TARGET is "-", and prints the
 * seconds that all took. `check` reads slowly and compares every byte. With 0 bytes, both ends
 * keep the connections, and the client stays until its input ends.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum { PORT = 7000, PROXY_PORT = 7002 };
enum { PERIOD = 1048573 /* a prime, so no lost block goes unseen */ };

static char pattern[PERIOD];

static void fill_pattern(void)
{
    uint64_t state = 1;
    for (size_t i = 0; i < PERIOD; i++)
        pattern[i] = (char)((state = state * 6364136223846793005 + 1) >> 56);
}

static int listen_on(uint16_t port)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons(port)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&place, sizeof place) < 0 || listen(listener, SOMAXCONN) < 0)
        err(1, "listen");
    return listener;
}

static void serve(void)
{
    int listener = listen_on(PORT);
    for (;;) {
        uint64_t size;
        int fd = accept(listener, NULL, NULL);
        if (recv(fd, &size, sizeof size, MSG_WAITALL) != sizeof size)
            errx(1, "no request");
        for (uint64_t sent = 0; sent < size; sent += PERIOD)
            if (send(fd, pattern, MIN(PERIOD, size - sent), 0) < 0)
                err(1, "send");
        if (size)
            close(fd);
    }
}

static bool pass(int from, int to)
{
    char block[4096];
    ssize_t length = read(from, block, sizeof block);
    return length > 0 && write(to, block, (size_t)length) == length;
}

/*
 * This is the least that any CONNECT proxy must do. It parses nothing, looks nothing up, serves one
 * client at a time, and knows whose turn it is to speak.
 */
static void proxy(const char *address)
{
    static const char answer[] = "HTTP/1.1 200 OK\r\n\r\n";
    struct sockaddr_in place = {AF_INET, htons(PORT), {inet_addr(address)}, {0}};
    int listener = listen_on(PROXY_PORT);
    setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int));
    for (char request[512];;) {
        int client = accept(listener, NULL, NULL), server = socket(AF_INET, SOCK_STREAM, 0);
        if (read(client, request, sizeof request) < 0 ||
            connect(server, (void *)&place, sizeof place) < 0 ||
            write(client, answer, strlen(answer)) < 0 || !pass(client, server))
            err(1, "proxy");
        while (pass(server, client))
            continue;
        close(client);
        close(server);
    }
}

/* The name is looked up each time, as a relay must too. */
static int dial(const char *host, const char *port, const char *target)
{
    char text[512];
    struct addrinfo *place;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &place) ||
        connect(fd, place->ai_addr, place->ai_addrlen) < 0)
        err(1, "connect");
    freeaddrinfo(place);
    if (strcmp(target, "-") == 0)
        return fd;
    int length = snprintf(text, sizeof text, "CONNECT %s HTTP/1.1\r\n\r\n", target);
    if (write(fd, text, (size_t)length) < 0 || read(fd, text, sizeof text) < 12 || text[9] != '2')
        errx(1, "no tunnel");
    return fd;
}

static void receive(int fd, uint64_t size, bool checks)
{
    static char block[256 * 1024];
    uint64_t done = 0;
    for (ssize_t length; (length = read(fd, block, MIN(sizeof block, PERIOD - done % PERIOD))) > 0;
         done += (uint64_t)length)
        if (checks && (usleep(500) < 0 || memcmp(block, pattern + done % PERIOD, (size_t)length)))
            errx(1, "wrong bytes");
    if (done != size)
        errx(1, "wrong length");
    close(fd);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    fill_pattern();
    if (argc == 2)
        serve();
    if (argc == 3)
        proxy(argv[2]);
    if (argc != 7)
        errx(1, "bad arguments");
    uint64_t size = strtoull(argv[6], NULL, 10);
    double start = seconds();
    for (long left = strtol(argv[5], NULL, 10); left; left--) {
        int fd = dial(argv[2], argv[3], argv[4]);
        if (write(fd, &size, sizeof size) < 0)
            err(1, "write");
        if (size)
            receive(fd, size, strcmp(argv[1], "check") == 0);
    }
    printf("%f\n", seconds() - start);
    fflush(stdout);
    return size ? 0 : getchar() != EOF;
}
