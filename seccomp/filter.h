/*
 * The seccomp filters. Their rules are tables in generate/, which become BPF when nsbox is built,
 * so a launch only loads them. Installing a filter requires no_new_privs.
 */
#pragma once

#include <linux/filter.h>

#include "base/base.h"

enum filter {
    FILTER_SOCKETS,
    FILTER_SOCKETS_WITH_UNIX, /* It replaces FILTER_SOCKETS if Unix sockets are allowed. */
    FILTER_SOCKETS_WITH_TRAP, /* It leaves socket(AF_UNIX) to TRAP_UNIX_SOCKET. */
    FILTER_NAMESPACES,
    FILTER_NESTED_NAMESPACES, /* It replaces that if user namespaces are allowed. */
    FILTER_SHARED_GROUP,      /* It refuses kill(0) where Landlock cannot scope signals. */
    FILTER_KNOWN_CALLS,       /* It is the command's allow list where there are no namespaces. */
    FILTER_BRIDGE,            /* It is the allow list of the network bridge. */
    FILTER_TLS,               /* It is the allow list of nsbox-tls. */
    FILTER_BROKER,            /* It is the allow list of the broker. */
    FILTER_LANDLOCK_BROKER,   /* It replaces that where there are no namespaces. */
};

/* The groups of calls that the broker's listener can get. Each that is not asked for passes. */
enum trap {
    TRAP_WRITES = 1 << 0,     /* These open a file for writing, or create or remove a name. */
    TRAP_READS = 1 << 1,      /* These open a file for reading. */
    TRAP_ATTRIBUTES = 1 << 2, /* These change a file's mode, owner, times or attributes by path. */
    TRAP_BIND = 1 << 3,
    TRAP_OPENAT2 = 1 << 4,     /* Its flags are in memory. With TRAP_WRITES alone it gets ENOSYS. */
    TRAP_LANDLOCK = 1 << 5,    /* These get ENOSYS: the broker or they would bypass Landlock. */
    TRAP_UNIX_SOCKET = 1 << 6, /* This is socket(2) for AF_UNIX. */
    TRAP_UNIX_CONNECT =
        1 << 7, /* This is connect(2), unless the address has the length of an IP one. */
    TRAP_USER_NAMESPACE = 1 << 13, /* These make one. Only the filter for namespaces has them. */

    /* TRAP_NEIGHBOURS selects the filter for a launch with no namespaces, which alone has these. */
    TRAP_NEIGHBOURS = 1 << 8, /* These change another process, or use System V IPC. */
    TRAP_LISTING = 1 << 9,    /* These open a directory. */
    TRAP_SIGNALS = 1 << 10,
    TRAP_UNCHECKED_SIGNALS = 1 << 11, /* These get ENOSYS, since the broker cannot check them. */
    TRAP_SOCKETS = 1 << 12,           /* These make a socket, or give it an address or a peer. */
};

/*
 * A call that allow_syscalls may name, as the generator writes it. BPF jumps are relative, so
 * `code` can be put in front of a filter, which then allows the call.
 */
struct exemption {
    char call[24];
    unsigned short length;
    struct sock_filter code[10];
};

int filter_install(enum filter filter, struct error *error);
/* Returns the call's canonical name if allow_syscalls may name it, or else NULL and an error. */
const char *filter_optional_call(const char *name, struct error *error);
/* Installs one of the two namespace filters, without its rules for these optional calls. */
int filter_install_namespaces(bool allows_nesting, const string_array *allowed_calls,
                              struct error *error);
/* Installs the filter for a set of `enum trap`, and returns its listener. */
int filter_install_traps(unsigned traps, struct error *error);
