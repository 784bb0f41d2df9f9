/*
 * The kernel takes about half a microsecond to load each instruction of a filter, at every launch.
 * libseccomp repeats the argument tests for each ABI, so this pass points each jump at the last
 * instruction that does the same as its target, and then drops what no jump reaches. Classic BPF
 * jumps only forward, by at most 255 instructions unless the jump is unconditional.
 */
#include "seccomp/generate/compile.h"

static bool is_branch(struct sock_filter at)
{
    return BPF_CLASS(at.code) == BPF_JMP && BPF_OP(at.code) != BPF_JA;
}

/* Where the program goes from an instruction, if its test has this outcome. A return stays. */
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

void shorten(struct program *program)
{
    share_tails(program);
    drop_unreached(program);
}
