/* The form in which the generator writes a call that allow_syscalls may name. */
#pragma once

#include <linux/filter.h>

/* BPF jumps are relative, so `code` can stand before a filter, which then allows the call. */
struct exemption {
    char call[24];
    unsigned short length;
    struct sock_filter code[10];
};
