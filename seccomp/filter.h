/* The filters, which were turned into BPF when nsbox was built. Each needs no_new_privs. */
#pragma once

#include <stddef.h>

#include "base/base.h"

enum filter {
    FILTER_SOCKETS,
    FILTER_SOCKETS_WITH_UNIX, /* in its place where Unix sockets are allowed */
    FILTER_NAMESPACES,
    FILTER_SHARED_GROUP, /* refuses kill(0), where Landlock cannot keep signals inside */
    FILTER_BRIDGE,       /* the allow list of the bridge process */
    FILTER_OBSERVER,     /* passes write-intent calls to a listener */
};

int filter_install(enum filter filter, struct error *error);
/* The call's own spelling if a policy may allow it. Otherwise NULL, and the error says why not. */
const char *filter_optional_call(const char *name, struct error *error);
/* Installs FILTER_NAMESPACES, less its rules for these optional calls, each given once. */
int filter_install_namespaces(const string_array *allowed_calls, struct error *error);
/* Installs FILTER_OBSERVER and returns its listener. Allocates nothing. */
int filter_install_observer(struct error *error);
