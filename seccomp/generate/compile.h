/* A table -> BPF, through libseccomp. Any failure ends the generator. */
#pragma once

#include <linux/filter.h>

#include "seccomp/generate/rules.h"

/* A machine's ABIs as AUDIT_ARCH_ values, the main one first. Any other kills the process. */
struct target {
    const char *machine;
    uint32_t abis[2];
    size_t abi_count;
};

struct program {
    struct sock_filter code[BPF_MAXINSNS];
    size_t length;
};

void compile(struct program *program, const struct table *table, const struct target *target);
/* Instructions to put before a filter: they allow this call, and pass every other on. */
void compile_exemption(struct program *program, const char *call, const struct target *target);
/* Makes a whole filter shorter, and changes none of its answers. */
void shorten(struct program *program);
/* Negative if the ABI lacks the call. */
int call_number(const char *call, uint32_t abi);
