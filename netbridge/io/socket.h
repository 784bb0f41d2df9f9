/* Sockets that never block, by struct address. Failure is -1 and errno. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/base.h"
#include "conf/host.h"

enum { MAX_CONNECTIONS = 4096 };

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

int address_family(const struct address *address);
struct address address_of_socket(const struct sockaddr *socket_address);
struct socket_address socket_address_of(const struct address *address, uint16_t port);
int socket_address_of_path(struct socket_address *socket_address, const char *path);

int socket_open(int family, int type);
int socket_set(int fd, int level, int option, int value);
int socket_listen(int fd, const struct address *address, uint16_t port);
/* Makes the close that follows a reset, so that the peer cannot take a broken stream for whole. */
void socket_abort(int fd);
/* How much the kernel has taken for a TCP socket and not yet sent. 0 for any other kind. */
size_t socket_unsent(int fd);
/* For a few bytes, on a socket whose buffer is known to be empty. */
int socket_send_all(int fd, const void *bytes, size_t length);
