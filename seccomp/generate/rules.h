/* How the rules of a filter are written down, and how compile.c turns them into BPF. */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <seccomp.h>

#include "seccomp/filter.h"

#define ALLOW SCMP_ACT_ALLOW
#define REFUSE SCMP_ACT_ERRNO(EPERM)
#define PRETEND_ABSENT SCMP_ACT_ERRNO(ENOSYS)
/* The loader replaces this by what the Plan wants for that `enum trap`. */
#define TRAP(group) SCMP_ACT_TRACE(group)
#define KILL SCMP_ACT_KILL_PROCESS

enum test { TEST_NOTHING, TEST_IS, TEST_MASKED, TEST_ANY_BIT, TEST_NONE_OF };

/* A test of one argument, counted from 0. Only its low 32 bits are ever looked at. */
struct condition {
    enum test test;
    unsigned argument;
    uint32_t mask, value;
};

/* clang-format off */
#define ALWAYS {TEST_NOTHING, 0, 0, 0}
#define IF_IS(argument, value) {TEST_IS, argument, 0, value}
#define IF_MASKED(argument, mask, value) {TEST_MASKED, argument, mask, value}
#define IF_ANY_BIT(argument, bits) {TEST_ANY_BIT, argument, bits, 0}
/* `set` is a union of MEMBER(value), each value below 32. */
#define UNLESS_IN(argument, set) {TEST_NONE_OF, argument, set, 0}
#define MEMBER(value) (1U << (value))
/* The rest of an ioctl request holds its argument's size, which differs for 32-bit programs. */
#define IF_REQUEST(type, number) IF_MASKED(1, 0xffff, (type) << 8 | (number))
#define IF_REQUEST_TYPE(type) IF_MASKED(1, 0xff00, (type) << 8)
/* clang-format on */

/* A call that an ABI lacks is skipped for that ABI. Rules for one call must not overlap. */
struct rule {
    const char *call;
    uint32_t action;
    struct condition condition;
};

struct table {
    const struct rule *rules;
    size_t count;
    uint32_t otherwise;
    bool main_abi_only; /* This suits nsbox's own code, which is never 32-bit. */
    /* These calls are refused too, unless allow_syscalls names them. */
    const char *const *optional_calls;
    size_t optional_count;
    const struct table *base; /* Its rules count too. It may be NULL. */
};

extern const struct table sockets_table, sockets_with_unix_table, sockets_with_trap_table,
    namespaces_table, nested_namespaces_table, shared_group_table, bridge_table, tls_table,
    broker_table, landlock_broker_table;
extern const char known_calls[]; /* Spaces separate the names. */

/* A machine's ABIs as AUDIT_ARCH_ values, the main one first. Any other kills the process. */
struct target {
    const char *machine;
    uint32_t abis[2];
    size_t abi_count;
    uint32_t o_directory; /* O_DIRECTORY differs between machines. */
};

struct program {
    struct sock_filter code[BPF_MAXINSNS];
    size_t length;
};

/* Any failure in these functions ends the generator. */
void compile(struct program *program, const struct table *table, const struct target *target);
/* Allows the named calls and the table's optional ones. Any other gets ENOSYS. */
void compile_allow_list(struct program *program, const char *calls, const struct table *table,
                        const struct target *target);
void compile_traps(struct program *program, bool is_for_landlock, const struct target *target);
/* Writes instructions to put before a filter. They allow this call and pass every other on. */
void compile_exemption(struct program *program, const char *call, const struct target *target);
/* Returns a negative number if the ABI lacks the call. */
int call_number(const char *call, uint32_t abi);
