/* Runs the BPF that is built into nsbox, for both machines, in a small interpreter. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <errno.h>
#include <linux/audit.h>
#include <linux/net.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/base.h"
#include "seccomp/file_calls.h"
#include "seccomp/programs.h"

#define ALLOWED SECCOMP_RET_ALLOW
#define REFUSED (SECCOMP_RET_ERRNO | EPERM)
#define KILLED SECCOMP_RET_KILL_PROCESS
#define UPPER_HALF 0xdead000100000000

enum { UNIX = 1, INET = 2, INET6 = 10, NETLINK = 16, DATAGRAM = 2, RAW = 3 };
enum { X32_BIT = 0x40000000, SOCKETCALL = 102, CLONE3 = 435, LAST_CALL = 1024 };

struct test_filter {
    const struct sock_filter *code;
    size_t length;
};

enum { SOCKETS, WITH_UNIX, WITH_TRAP, NAMESPACES, SHARED_GROUP, TRAPS, BRIDGE, FILTER_COUNT };

/* clang-format off */
#define FILTER(code) {code, COUNT_OF(code)}
#define FILTERS(machine) { \
    FILTER(machine##_sockets), FILTER(machine##_sockets_with_unix), \
    FILTER(machine##_sockets_with_trap), FILTER(machine##_namespaces), \
    FILTER(machine##_shared_group), FILTER(machine##_traps), FILTER(machine##_bridge)}

/* The numbers are the kernel's, written out so that they do not come from libseccomp again. */
static const struct abi {
    uint32_t arch;
    struct test_filter filters[FILTER_COUNT];
    const short *file_calls;
    int socket, socketpair, unshare, clone, ioctl, kill, open, openat, execve, connect;
    int refused[10]; /* setns, mount, umount2, pivot_root, keyrings, open_by_handle_at, umount */
    const struct exemption *exemptions;
} abis[] = {
    {AUDIT_ARCH_X86_64, FILTERS(x86_64), x86_64_file_call_numbers[0],
     41, 53, 272, 56, 16, 62, 2, 257, 59, 42, {308, 165, 166, 155, 248, 249, 250, 304},
     x86_64_exemptions},
    {AUDIT_ARCH_I386, FILTERS(x86_64), x86_64_file_call_numbers[1],
     359, 360, 310, 120, 54, 37, 5, 295, 11, 362, {346, 21, 52, 217, 286, 287, 288, 342, 22},
     x86_64_exemptions},
    {AUDIT_ARCH_AARCH64, FILTERS(aarch64), aarch64_file_call_numbers[0],
     198, 199, 97, 220, 29, 129, -1, 56, 221, 203, {268, 40, 39, 41, 217, 218, 219, 265},
     aarch64_exemptions},
};

/* The calls that a policy may allow, in the order of `abis`. 0 where the ABI has none. */
static const struct optional {
    const char *call;
    int numbers[3];
} optional[] = {
    {"bpf", {321, 357, 280}},             {"perf_event_open", {298, 336, 241}},
    {"userfaultfd", {323, 374, 282}},     {"fanotify_init", {300, 338, 262}},
    {"syslog", {103, 103, 116}},          {"quotactl", {179, 131, 60}},
    {"quotactl_fd", {443, 443, 443}},     {"pidfd_getfd", {438, 438, 438}},
    {"process_madvise", {440, 440, 440}}, {"move_pages", {279, 317, 239}},
    {"migrate_pages", {256, 294, 238}},   {"uselib", {134, 86, 0}},
    {"ustat", {136, 62, 0}},              {"sysfs", {139, 135, 0}},
    {"kexec_load", {246, 283, 104}},      {"kexec_file_load", {320, 0, 294}},
    {"init_module", {175, 128, 105}},     {"finit_module", {313, 350, 273}},
    {"delete_module", {176, 129, 106}},   {"reboot", {169, 88, 142}},
    {"swapon", {167, 87, 224}},           {"swapoff", {168, 115, 225}},
    {"acct", {163, 51, 89}},              {"settimeofday", {164, 79, 170}},
    {"stime", {0, 25, 0}},                {"clock_settime", {227, 264, 112}},
    {"clock_settime64", {0, 404, 0}},     {"sethostname", {170, 74, 161}},
    {"setdomainname", {171, 121, 162}},   {"iopl", {172, 110, 0}},
    {"ioperm", {173, 101, 0}},            {"vhangup", {153, 111, 58}},
};
/* clang-format on */

static bool jumps(uint16_t code, uint32_t accumulator, uint32_t constant)
{
    assert_int_equal(BPF_SRC(code), BPF_K);
    if (BPF_OP(code) == BPF_JEQ)
        return accumulator == constant;
    if (BPF_OP(code) == BPF_JGT)
        return accumulator > constant;
    assert_int_equal(BPF_OP(code), BPF_JGE);
    return accumulator >= constant;
}

static uint32_t run(struct test_filter filter, const struct seccomp_data *data)
{
    uint32_t accumulator = 0;
    for (size_t next = 0;;) {
        assert_true(next < filter.length);
        struct sock_filter at = filter.code[next++];
        switch (at.code) {
        case BPF_LD | BPF_W | BPF_ABS:
            assert_true(at.k % 4 == 0 && at.k < sizeof *data);
            memcpy(&accumulator, (const char *)data + at.k, sizeof accumulator);
            break;
        case BPF_LD | BPF_IMM:
            accumulator = at.k;
            break;
        case BPF_ALU | BPF_AND | BPF_K:
            accumulator &= at.k;
            break;
        case BPF_JMP | BPF_JA:
            next += at.k;
            break;
        case BPF_RET | BPF_K:
            return at.k;
        default:
            assert_int_equal(BPF_CLASS(at.code), BPF_JMP);
            next += jumps(at.code, accumulator, at.k) ? at.jt : at.jf;
        }
    }
}

static bool is_among(int number, const int *list)
{
    while (*list && *list != number)
        list++;
    return *list;
}

static bool refuses_socket(const struct abi *abi, const struct seccomp_data *call, int filter)
{
    uint32_t first = (uint32_t)call->args[0], type = call->args[1] & 0xf;
    if (call->nr == abi->socket)
        return first != INET && first != INET6 && first != NETLINK &&
               !(filter != SOCKETS && first == UNIX);
    if (call->nr == abi->socketpair)
        return first != UNIX || (filter != WITH_UNIX && (type == DATAGRAM || type == RAW));
    if (abi->arch == AUDIT_ARCH_I386 && call->nr == SOCKETCALL)
        return first == SYS_SOCKET || first == SYS_SOCKETPAIR;
    return is_among(call->nr, (const int[]){425, 426, 427, 0});
}

static bool refuses_request(uint32_t request)
{
    static const int btrfs[] = {1, 15, 17, 18, 23, 26, 35, 36, 37, 38, 59, 61, 62, 63, 0};
    static const int xfs[] = {62, 63, 101, 102, 103, 107, 108, 122, 123, 127, 128, 0};
    int type = _IOC_TYPE(request), number = _IOC_NR(request);
    return request == TIOCSTI || request == TIOCLINUX || type == 0xbc ||
           (type == 0x94 && is_among(number, btrfs)) || (type == 'X' && is_among(number, xfs)) ||
           (type == 'f' && (number == 23 || number == 24));
}

static bool refuses_namespace(const struct abi *abi, const struct seccomp_data *call)
{
    if (call->nr == abi->unshare || call->nr == abi->clone)
        return call->args[0] & (CLONE_NEWUSER | CLONE_NEWNS);
    if (call->nr == abi->ioctl)
        return refuses_request((uint32_t)call->args[1]);
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        if (call->nr && call->nr == optional[i].numbers[abi - abis])
            return true;
    return is_among(call->nr, abi->refused) ||
           is_among(call->nr, (const int[]){428, 429, 430, 431, 432, 433, 442, 467, 0});
}

static uint32_t trap_of_socket_call(const struct abi *abi, const struct seccomp_data *call)
{
    enum { IPV4_LENGTH = 16, IPV6_LENGTH = 28 };
    uint32_t first = (uint32_t)call->args[0], length = (uint32_t)call->args[2];
    if (call->nr == abi->socket)
        return first == UNIX ? TRAP_UNIX_SOCKET : 0;
    if (call->nr == abi->connect || first == SYS_CONNECT)
        return length == IPV4_LENGTH || length == IPV6_LENGTH ? 0 : TRAP_UNIX_CONNECT;
    if (first == SYS_SOCKET)
        return TRAP_UNIX_SOCKET;
    return first == SYS_BIND ? TRAP_BIND : 0;
}

static uint32_t trap_of_request(const struct abi *abi, const struct seccomp_data *call)
{
    if (call->nr != abi->ioctl)
        return call->args[0] & CLONE_NEWUSER ? TRAP_USER_NAMESPACE : 0;
    bool makes_subvolume = _IOC_TYPE(call->args[1]) == 0x94 &&
                           is_among(_IOC_NR(call->args[1]), (const int[]){14, 24, 0});
    return makes_subvolume ? TRAP_LANDLOCK : 0;
}

static uint32_t trap_of_open(const struct abi *abi, const struct seccomp_data *call)
{
    const uint32_t o_directory = abi->arch == AUDIT_ARCH_AARCH64 ? 040000 : 0200000;
    uint64_t flags = call->args[call->nr == abi->open ? 1 : 2];
    if (flags & OPEN_WRITE_FLAGS)
        return TRAP_WRITES;
    return flags & (O_PATH | o_directory) ? 0 : TRAP_READS;
}

/* Returns the `enum trap` that the loader later turns into an action, or 0. */
static uint32_t trap_of(const struct abi *abi, const struct seccomp_data *call)
{
    enum { LANDLOCK_CREATE = 444, LANDLOCK_RESTRICT = 446, I386_BIND = 361 };
    if (call->nr == abi->open || call->nr == abi->openat)
        return trap_of_open(abi, call);
    if (call->nr == LANDLOCK_CREATE || call->nr == LANDLOCK_RESTRICT)
        return TRAP_LANDLOCK;
    if (call->nr == abi->ioctl || call->nr == abi->unshare || call->nr == abi->clone)
        return trap_of_request(abi, call);
    if (call->nr == abi->socket || call->nr == abi->connect ||
        (abi->arch == AUDIT_ARCH_I386 && call->nr == SOCKETCALL))
        return trap_of_socket_call(abi, call);
    if (abi->arch == AUDIT_ARCH_I386 && call->nr == I386_BIND)
        return TRAP_BIND;
    static const uint32_t traps[CALL_LINK + 1] = {[CALL_OPEN_HOW] = TRAP_OPENAT2,
                                                  [CALL_ATTRIBUTES] = TRAP_ATTRIBUTES,
                                                  [CALL_BIND] = TRAP_BIND};
    for (size_t i = 0; i < file_call_count; i++)
        if (abi->file_calls[i] == call->nr && file_calls[i].kind <= CALL_LINK &&
            file_calls[i].target.path &&
            (!file_calls[i].path_is_optional || (uint32_t)call->args[1]))
            return traps[file_calls[i].kind] ? traps[file_calls[i].kind] : TRAP_WRITES;
    return 0;
}

static uint32_t expected(const struct abi *abi, int filter, const struct seccomp_data *call)
{
    int seccomp = abi->arch == AUDIT_ARCH_I386 ? 354 : abi->arch == AUDIT_ARCH_X86_64 ? 317 : 277;
    if (filter == TRAPS && call->nr == seccomp && call->args[1] & SECCOMP_FILTER_FLAG_NEW_LISTENER)
        return SECCOMP_RET_ERRNO | EBUSY;
    if (filter == TRAPS)
        return trap_of(abi, call) ? SECCOMP_RET_TRACE | trap_of(abi, call) : ALLOWED;
    if (filter == SHARED_GROUP)
        return call->nr == abi->kill && (uint32_t)call->args[0] == 0 ? REFUSED : ALLOWED;
    if (filter != NAMESPACES)
        return refuses_socket(abi, call, filter) ? REFUSED : ALLOWED;
    if (call->nr == CLONE3)
        return SECCOMP_RET_ERRNO | ENOSYS;
    return refuses_namespace(abi, call) ? REFUSED : ALLOWED;
}

static void check_call(const struct abi *abi, int number, uint64_t first, uint64_t second)
{
    struct seccomp_data call = {number, abi->arch, 0, {first, second, second ^ first}};
    for (int filter = 0; filter < BRIDGE; filter++) {
        uint32_t answer = run(abi->filters[filter], &call);
        if (answer != expected(abi, filter, &call))
            print_error("filter %d, ABI %x: call %d(%llx, %llx)\n", filter, abi->arch, number,
                        call.args[0], call.args[1]);
        assert_int_equal(answer, expected(abi, filter, &call));
    }
}

static void every_call_gets_its_answer(void **state)
{
    (void)state;
    for (const struct abi *abi = abis; abi < abis + COUNT_OF(abis); abi++)
        for (int number = 0; number <= LAST_CALL; number++) {
            check_call(abi, number, 0, 0);
            check_call(abi, number, UNIX, DATAGRAM);
            check_call(abi, number, CLONE_NEWUSER, TIOCSTI);
            check_call(abi, number, UINT64_MAX, UINT64_MAX);
        }
}

static void arguments_count_by_their_low_halves(void **state)
{
    (void)state;
    uint32_t values[128] = {TIOCSTI, TIOCLINUX, TIOCGWINSZ, UINT32_MAX};
    for (uint32_t i = 0; i < 32; i++) {
        values[4 + i] = 1U << i;
        values[36 + i] = 1U << i | DATAGRAM;
    }
    for (uint32_t i = 68; i < COUNT_OF(values); i++)
        values[i] = i - 68;
    for (const struct abi *abi = abis; abi < abis + COUNT_OF(abis); abi++) {
        const int numbers[] = {
            abi->socket, abi->socketpair, abi->unshare, abi->clone, abi->ioctl, abi->kill,
            abi->openat, abi->connect,    SOCKETCALL,   2,          5};
        for (size_t call = 0; call < COUNT_OF(numbers); call++)
            for (size_t i = 0; i < COUNT_OF(values) * COUNT_OF(values); i++) {
                uint64_t first = values[i / COUNT_OF(values)];
                uint64_t second = values[i % COUNT_OF(values)];
                check_call(abi, numbers[call], first, second);
                check_call(abi, numbers[call], first | UPPER_HALF, second | UPPER_HALF << 1);
            }
    }
}

static void requests_count_by_type_and_number(void **state)
{
    (void)state;
    for (const struct abi *abi = abis; abi < abis + COUNT_OF(abis); abi++)
        for (uint64_t request = 0; request <= UINT16_MAX; request++) {
            check_call(abi, abi->ioctl, 0, request);
            check_call(abi, abi->ioctl, 0, request | 0x50000000 | UPPER_HALF);
        }
}

static void an_exemption_allows_its_call_and_no_other(void **state)
{
    (void)state;
    assert_int_equal(COUNT_OF(x86_64_exemptions), COUNT_OF(optional));
    for (const struct abi *abi = abis; abi < abis + COUNT_OF(abis); abi++)
        for (size_t i = 0; i < COUNT_OF(optional); i++) {
            const struct exemption *exemption = &abi->exemptions[i];
            struct test_filter plain = abi->filters[NAMESPACES];
            struct sock_filter code[BPF_MAXINSNS];
            assert_string_equal(exemption->call, optional[i].call);
            memcpy(code, exemption->code, exemption->length * sizeof *code);
            memcpy(code + exemption->length, plain.code, plain.length * sizeof *code);
            struct test_filter joined = {code, exemption->length + plain.length};
            for (int number = 0; number <= LAST_CALL; number++) {
                struct seccomp_data call = {number, abi->arch, 0, {CLONE_NEWUSER, TIOCSTI}};
                bool is_exempt = number && number == optional[i].numbers[abi - abis];
                assert_int_equal(run(joined, &call), is_exempt ? ALLOWED : run(plain, &call));
                call.arch = AUDIT_ARCH_ARM;
                assert_int_not_equal(run(joined, &call), ALLOWED);
            }
        }
}

static void no_other_abi_gets_past(void **state)
{
    (void)state;
    const struct abi *x86 = &abis[0], *arm = &abis[2];
    const struct {
        const struct abi *on;
        uint32_t arch;
        int bits;
    } foreign[] = {
        {x86, AUDIT_ARCH_X86_64, X32_BIT},
        {x86, AUDIT_ARCH_AARCH64, 0},
        {arm, AUDIT_ARCH_ARM, 0},
        {arm, AUDIT_ARCH_X86_64, 0},
    };
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        for (int number = 0; number <= LAST_CALL; number++) {
            struct seccomp_data call = {.nr = number | foreign[i].bits, foreign[i].arch};
            assert_int_equal(run(foreign[i].on->filters[SOCKETS], &call), KILLED);
            assert_int_equal(run(foreign[i].on->filters[WITH_UNIX], &call), KILLED);
            assert_int_not_equal(run(foreign[i].on->filters[NAMESPACES], &call), ALLOWED);
            assert_int_not_equal(run(foreign[i].on->filters[BRIDGE], &call), ALLOWED);
        }
}

static bool bridge_may(const struct abi *abi, int number, uint64_t first, uint64_t others)
{
    struct seccomp_data call = {number, abi->arch, 0, {first, others, others}};
    return run(abi->filters[BRIDGE], &call) == ALLOWED;
}

static void the_bridge_starts_nothing_and_writes_no_file(void **state)
{
    (void)state;
    for (const struct abi *abi = abis; abi < abis + COUNT_OF(abis); abi++) {
        bool is_main = abi->arch != AUDIT_ARCH_I386;
        assert_int_equal(bridge_may(abi, abi->socket, INET, 0), is_main);
        assert_int_equal(bridge_may(abi, abi->openat, 0, O_RDONLY | O_CLOEXEC), is_main);
        assert_int_equal(bridge_may(abi, abi->ioctl, 0, SIOCGIFINDEX), is_main);
        assert_false(bridge_may(abi, abi->ioctl, 0, TIOCSTI));
        assert_false(bridge_may(abi, abi->execve, 0, 0));
        assert_false(bridge_may(abi, abi->clone, CLONE_VM | CLONE_VFORK, 0));
        for (size_t i = 0; i < file_call_count; i++)
            if (abi->file_calls[i] >= 0 && !is_socket_call(file_calls[i].kind))
                assert_false(bridge_may(abi, abi->file_calls[i], 0, O_WRONLY));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_call_gets_its_answer),
        cmocka_unit_test(arguments_count_by_their_low_halves),
        cmocka_unit_test(requests_count_by_type_and_number),
        cmocka_unit_test(an_exemption_allows_its_call_and_no_other),
        cmocka_unit_test(no_other_abi_gets_past),
        cmocka_unit_test(the_bridge_starts_nothing_and_writes_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
