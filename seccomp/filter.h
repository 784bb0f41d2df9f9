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
    FILTER_NAMESPACES,
    FILTER_NESTED_NAMESPACES, /* It replaces that if user namespaces are allowed. */
    FILTER_SHARED_GROUP,      /* It refuses kill(0) where Landlock cannot scope signals. */
    FILTER_BRIDGE,            /* It is the allow list of the network bridge. */
    FILTER_OBSERVER,          /* passes write-intent calls to a listener */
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
/* Installs FILTER_OBSERVER and returns its listener. Allocates nothing. */
int filter_install_observer(struct error *error);
