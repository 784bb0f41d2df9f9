/*
 * Compiles a table of rules to BPF with libseccomp, and works around three of its limits:
 *  - Version 2.5 has no names for the newest calls, and takes a raw number as the build machine's.
 *    Those calls get a few instructions of their own in front (append_recent_calls).
 *  - It compares all 64 bits of an argument that the kernel cuts to 32 (ignore_upper_halves).
 *  - It repeats the argument tests for each ABI, which slows every launch (share_tails).
 */
#include <err.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "seccomp/generate/rules.h"

enum { BINARY_TREE = 2, MAX_CALL = 512, LOAD = BPF_LD | BPF_W | BPF_ABS };

/* Calls that libseccomp 2.5 may not know. They have the same number in every supported ABI. */
static const struct {
    const char *call;
    int number;
} recent_calls[] = {
    {"cachestat", 451},      {"map_shadow_stack", 453}, {"futex_wake", 454},
    {"futex_wait", 455},     {"futex_requeue", 456},    {"mseal", 462},
    {"fchmodat2", 452},      {"setxattrat", 463},       {"removexattrat", 466},
    {"open_tree_attr", 467}, {"file_setattr", 469},
};

static int recent_number(const char *call)
{
    for (size_t i = 0; i < COUNT_OF(recent_calls); i++)
        if (strcmp(call, recent_calls[i].call) == 0)
            return recent_calls[i].number;
    return -1;
}

int call_number(const char *call, uint32_t abi)
{
    int number = recent_number(call);
    return number >= 0 ? number : seccomp_syscall_resolve_name_arch(abi, call);
}

static void check(int result, const char *what)
{
    if (result < 0)
        errx(1, "libseccomp refuses %s: %s", what, strerror(-result));
}

static void add_comparison(scmp_filter_ctx filter, const struct rule *rule,
                           enum scmp_compare comparison, uint32_t first, uint32_t second)
{
    struct scmp_arg_cmp test = {rule->condition.argument, comparison, first, second};
    unsigned count = rule->condition.test != TEST_NOTHING;
    int number = seccomp_syscall_resolve_name(rule->call);
    check(seccomp_rule_add_array(filter, rule->action, number, count, &test), rule->call);
}

/* libseccomp compares an argument only once per rule, so a set of values takes several rules. */
static void add_rule(scmp_filter_ctx filter, const struct rule *rule)
{
    uint32_t mask = rule->condition.mask, value = rule->condition.value;
    switch (rule->condition.test) {
    case TEST_NOTHING:
    case TEST_IS:
        add_comparison(filter, rule, SCMP_CMP_EQ, value, 0);
        break;
    case TEST_MASKED:
        add_comparison(filter, rule, SCMP_CMP_MASKED_EQ, mask, value);
        break;
    case TEST_ANY_BIT:
        for (uint32_t bit = 1; bit; bit <<= 1)
            if (mask & bit)
                add_comparison(filter, rule, SCMP_CMP_MASKED_EQ, bit, bit);
        break;
    case TEST_NONE_OF:
        for (value = 0; mask > 1; value++, mask >>= 1)
            if (!(mask & 1))
                add_comparison(filter, rule, SCMP_CMP_EQ, value, 0);
        add_comparison(filter, rule, SCMP_CMP_GT, value, 0);
        break;
    }
}

/* An ABI gets only the rules that are added after it. */
static scmp_filter_ctx empty_filter(const struct table *table, const struct target *target)
{
    scmp_filter_ctx filter = seccomp_init(table->otherwise);
    if (!filter)
        errx(1, "libseccomp cannot start a filter");
    check(seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), "to drop the build machine's ABI");
    for (size_t i = 0; i < (table->main_abi_only ? 1 : target->abi_count); i++)
        check(seccomp_arch_add(filter, target->abis[i]), target->machine);
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, KILL), "to kill on a foreign ABI");
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, BINARY_TREE), "a binary tree");
    return filter;
}

static void append(struct program *program, uint16_t code, uint32_t constant)
{
    program->code[program->length++] = (struct sock_filter)BPF_STMT(code, constant);
}

static void append_jump(struct program *program, uint16_t test, uint32_t constant,
                        uint8_t skip_if_true, uint8_t skip_if_false)
{
    program->code[program->length++] =
        (struct sock_filter)BPF_JUMP(BPF_JMP | test | BPF_K, constant, skip_if_true, skip_if_false);
}

/* The instruction after this one runs only if the accumulator equals the constant, or differs. */
static void append_if(struct program *program, bool equals, uint32_t constant)
{
    append_jump(program, BPF_JEQ, constant, !equals, equals);
}

/*
 * On loading a filter the kernel runs it for every call of every ABI, to learn which are always
 * allowed, and gives up on one at the first look at an argument. Such a look for 32-bit programs
 * takes a fifth off the loading time; they then run the filter at each call, which is quick.
 */
static void append_cache_limit(struct program *program, uint32_t main_abi)
{
    append(program, LOAD, offsetof(struct seccomp_data, arch));
    append_if(program, false, main_abi);
    append(program, LOAD, offsetof(struct seccomp_data, args));
}

/* These come before the ABI is checked, so they must never allow. */
static void append_recent_calls(struct program *program, const struct table *table)
{
    size_t start = program->length;
    for (const struct rule *rule = table->rules; rule < table->rules + table->count; rule++) {
        int number = recent_number(rule->call);
        if (number < 0)
            continue;
        if (rule->action == ALLOW || rule->condition.test != TEST_NOTHING)
            errx(1, "%s can be neither allowed nor tested", rule->call);
        if (program->length == start)
            append(program, LOAD, offsetof(struct seccomp_data, nr));
        append_if(program, true, (uint32_t)number);
        append(program, BPF_RET | BPF_K, rule->action);
    }
}

static void append_exported(struct program *program, scmp_filter_ctx filter)
{
    int fd = memfd_create("filter", 0);
    if (fd < 0)
        err(1, "memfd_create");
    check(seccomp_export_bpf(filter, fd), "to export");
    size_t room = sizeof program->code - program->length * sizeof *program->code;
    ssize_t size = pread(fd, program->code + program->length, room, 0);
    if (size <= 0 || (size_t)size == room || close(fd) < 0)
        errx(1, "cannot read the exported filter whole");
    program->length += (size_t)size / sizeof *program->code;
}

/*
 * The kernel drops the upper half of an int argument, but libseccomp compares it, so a stray bit
 * there would slip past a rule. Have the program read that half as zero.
 */
static void ignore_upper_halves(struct program *program)
{
    for (struct sock_filter *at = program->code; at < program->code + program->length; at++)
        if (at->code == LOAD && at->k >= offsetof(struct seccomp_data, args) &&
            at->k % sizeof(uint64_t) != 0)
            *at = (struct sock_filter)BPF_STMT(BPF_LD | BPF_IMM, 0);
}

static bool is_branch(struct sock_filter at)
{
    return BPF_CLASS(at.code) == BPF_JMP && BPF_OP(at.code) != BPF_JA;
}

/* Returns the next instruction if the test has this outcome. A return is its own successor. */
static size_t successor(const struct program *program, size_t index, bool outcome)
{
    struct sock_filter at = program->code[index];
    if (BPF_CLASS(at.code) == BPF_RET)
        return index;
    if (is_branch(at))
        return index + 1 + (outcome ? at.jt : at.jf);
    return index + 1 + (BPF_CLASS(at.code) == BPF_JMP ? at.k : 0);
}

/* An upper half is loaded as zero, so its tests can be run now, up to the next load or return. */
static size_t past_tests_of_zero(const struct program *program, size_t start)
{
    if (program->code[start].code != (BPF_LD | BPF_IMM) || program->code[start].k != 0)
        return start;
    for (size_t index = start + 1;;) {
        struct sock_filter at = program->code[index];
        if (BPF_CLASS(at.code) == BPF_LD || BPF_CLASS(at.code) == BPF_RET)
            return index;
        if (BPF_CLASS(at.code) != BPF_JMP && at.code != (BPF_ALU | BPF_AND | BPF_K))
            return start;
        bool holds_if_equal = BPF_OP(at.code) == BPF_JEQ || BPF_OP(at.code) == BPF_JGE;
        index = successor(program, index, holds_if_equal && at.k == 0);
    }
}

static bool does_the_same(const struct program *program, const size_t *last, size_t a, size_t b)
{
    if (program->code[a].code != program->code[b].code || program->code[a].k != program->code[b].k)
        return false;
    return BPF_CLASS(program->code[a].code) == BPF_RET ||
           (last[successor(program, a, true)] == last[successor(program, b, true)] &&
            last[successor(program, a, false)] == last[successor(program, b, false)]);
}

static uint8_t redirected(const size_t *last, size_t index, uint8_t skip)
{
    size_t farther = last[index + 1 + skip] - index - 1;
    return farther <= UINT8_MAX ? (uint8_t)farther : skip;
}

/*
 * The kernel takes about half a microsecond to load each instruction of a filter, at every launch.
 * This pass points each jump at the last instruction that does the same as its target, so that
 * drop_unreached can remove the others. A conditional jump goes forward by at most 255.
 */
static void share_tails(struct program *program)
{
    size_t last[BPF_MAXINSNS] = {0};
    for (size_t index = program->length; index-- > 0;) {
        size_t past = past_tests_of_zero(program, index);
        last[index] = past == index ? index : last[past];
        for (size_t other = index + 1; last[index] == index && other < program->length; other++)
            if (does_the_same(program, last, index, other))
                last[index] = last[other];
        struct sock_filter *at = &program->code[index];
        if (is_branch(*at)) {
            at->jt = redirected(last, index, at->jt);
            at->jf = redirected(last, index, at->jf);
        }
    }
}

static void drop_unreached(struct program *program)
{
    bool is_reached[BPF_MAXINSNS] = {true};
    size_t place[BPF_MAXINSNS] = {0};
    size_t length = 0;
    for (size_t index = 0; index < program->length; index++) {
        if (!is_reached[index])
            continue;
        place[index] = length++;
        is_reached[successor(program, index, true)] = true;
        is_reached[successor(program, index, false)] = true;
    }
    for (size_t index = 0; index < program->length; index++) {
        if (!is_reached[index])
            continue;
        struct sock_filter at = program->code[index];
        if (is_branch(at)) {
            at.jt = (uint8_t)(place[successor(program, index, true)] - place[index] - 1);
            at.jf = (uint8_t)(place[successor(program, index, false)] - place[index] - 1);
        } else if (BPF_CLASS(at.code) == BPF_JMP) {
            at.k = (uint32_t)(place[successor(program, index, true)] - place[index] - 1);
        }
        program->code[place[index]] = at;
    }
    program->length = length;
}

void compile(struct program *program, const struct table *table, const struct target *target)
{
    scmp_filter_ctx filter = empty_filter(table, target);
    for (const struct rule *rule = table->rules; rule < table->rules + table->count; rule++)
        if (recent_number(rule->call) < 0)
            add_rule(filter, rule);
    for (size_t i = 0; table->base && i < table->base->count; i++)
        add_rule(filter, &table->base->rules[i]);
    for (size_t i = 0; i < table->optional_count; i++)
        add_rule(filter, &(struct rule){table->optional_calls[i], REFUSE, ALWAYS});
    program->length = 0;
    if (target->abi_count > 1)
        append_cache_limit(program, target->abis[0]);
    append_recent_calls(program, table);
    append_exported(program, filter);
    ignore_upper_halves(program);
    share_tails(program);
    drop_unreached(program);
    seccomp_release(filter);
}

void compile_exemption(struct program *program, const char *call, const struct target *target)
{
    program->length = 0;
    for (size_t i = 0; i < target->abi_count; i++) {
        int number = call_number(call, target->abis[i]);
        if (number < 0)
            continue;
        append(program, LOAD, offsetof(struct seccomp_data, arch));
        append_jump(program, BPF_JEQ, target->abis[i], 0, 3);
        append(program, LOAD, offsetof(struct seccomp_data, nr));
        append_if(program, true, (uint32_t)number);
        append(program, BPF_RET | BPF_K, ALLOW);
    }
}

static void mark_call(bool is_allowed[MAX_CALL], const char *call, uint32_t abi)
{
    int number = call_number(call, abi);
    if (number == __NR_SCMP_ERROR || number >= MAX_CALL)
        errx(1, "there is no call %s", call);
    if (number >= 0)
        is_allowed[number] = true;
}

/* libseccomp would test each of some 700 numbers, but they lie in a few dozen runs. */
static void append_runs(struct program *program, const bool is_allowed[MAX_CALL])
{
    size_t start = program->length;
    append(program, LOAD, offsetof(struct seccomp_data, nr));
    for (uint32_t number = 1; number < MAX_CALL; number++)
        if (is_allowed[number] != is_allowed[number - 1])
            append_jump(program, BPF_JGE, number, 0, is_allowed[number - 1]);
    if (program->length - start >= UINT8_MAX)
        errx(1, "the allow list has too many gaps");
    for (size_t at = start + 1; at < program->length; at++)
        program->code[at].jf += (uint8_t)(program->length - at - 1);
    append(program, BPF_RET | BPF_K, PRETEND_ABSENT);
    append(program, BPF_RET | BPF_K, ALLOW);
}

void compile_allow_list(struct program *program, const char *calls, const struct table *table,
                        const struct target *target)
{
    program->length = 0;
    if (target->abi_count > 1)
        append_cache_limit(program, target->abis[0]);
    append(program, LOAD, offsetof(struct seccomp_data, arch));
    for (size_t i = 0; i < target->abi_count; i++) {
        bool is_allowed[MAX_CALL] = {false};
        char call[32];
        int length;
        for (const char *at = calls; sscanf(at, "%31s%n", call, &length) == 1; at += length)
            mark_call(is_allowed, call, target->abis[i]);
        for (size_t j = 0; j < table->optional_count; j++)
            mark_call(is_allowed, table->optional_calls[j], target->abis[i]);
        size_t test = program->length;
        append_jump(program, BPF_JEQ, target->abis[i], 0, 0);
        append_runs(program, is_allowed);
        program->code[test].jf = (uint8_t)(program->length - test - 1);
    }
    append(program, BPF_RET | BPF_K, KILL);
}
