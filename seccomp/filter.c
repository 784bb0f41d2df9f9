/* Loads the BPF programs that generate/ wrote into programs.h. */
#include "seccomp/filter.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "seccomp/file_calls.h"
#include "seccomp/programs.h"

/* Linux 5.19: once the broker has received a call, only a fatal signal interrupts it. */
#define WAIT_KILLABLE_RECV (1UL << 5)
/* Linux 7.4: a call that a signal interrupts before that is restarted, even without SA_RESTART. */
#define RESTART_BEFORE_RECV (1UL << 6)

#define PROGRAM(name) FOR_TARGET(name), COUNT_OF(FOR_TARGET(name))

static const struct named_filter {
    const char *name;
    const struct sock_filter *code;
    unsigned short length;
} filters[] = {
    [FILTER_SOCKETS] = {"sockets", PROGRAM(sockets)},
    [FILTER_SOCKETS_WITH_UNIX] = {"sockets", PROGRAM(sockets_with_unix)},
    [FILTER_SOCKETS_WITH_TRAP] = {"sockets", PROGRAM(sockets_with_trap)},
    [FILTER_NAMESPACES] = {"namespaces", PROGRAM(namespaces)},
    [FILTER_NESTED_NAMESPACES] = {"namespaces", PROGRAM(nested_namespaces)},
    [FILTER_SHARED_GROUP] = {"process group", PROGRAM(shared_group)},
    [FILTER_KNOWN_CALLS] = {"known calls", PROGRAM(known_calls)},
    [FILTER_BRIDGE] = {"bridge", PROGRAM(bridge)},
    [FILTER_TLS] = {"nsbox-tls", PROGRAM(tls)},
    [FILTER_BROKER] = {"broker", PROGRAM(broker)},
    [FILTER_LANDLOCK_BROKER] = {"broker", PROGRAM(landlock_broker)},
};

/*
 * Before Linux 5.16, installing a filter also turns on the slow SSBD and STIBP mitigations. They
 * protect the filtered process, not the host, so SPEC_ALLOW leaves them as the caller had them.
 */
static int install(const struct named_filter *filter, unsigned long flags, struct error *error)
{
    struct sock_fprog program = {filter->length, (struct sock_filter *)filter->code};
    flags |= SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    int result = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (result < 0)
        return fail_errno(error, "cannot install the %s seccomp filter", filter->name);
    return result;
}

int filter_install(enum filter filter, struct error *error)
{
    return install(&filters[filter], 0, error);
}

static const struct exemption *find_exemption(const char *call)
{
    for (size_t i = 0; i < COUNT_OF(FOR_TARGET(exemptions)); i++)
        if (strcasecmp(call, FOR_TARGET(exemptions)[i].call) == 0)
            return &FOR_TARGET(exemptions)[i];
    return NULL;
}

const char *filter_optional_call(const char *name, struct error *error)
{
    const struct exemption *exemption = find_exemption(name);
    if (exemption)
        return exemption->call;
    char word[sizeof exemption->call + 2];
    (void)snprintf(word, sizeof word, " %s ", name);
    if (!strchr(name, ' ') && strcasestr(FIXED_CALLS, word)) {
        fail(error, "the sandbox depends on filtering this call, so it cannot be allowed");
        return NULL;
    }
    fail(error, "not one of the calls that nsbox refuses and can allow, which are");
    for (size_t i = 0; i < COUNT_OF(FOR_TARGET(exemptions)); i++)
        fail(error, "%s%s %s", error->text, i ? "," : "", FOR_TARGET(exemptions)[i].call);
    return NULL;
}

int filter_install_namespaces(bool allows_nesting, const string_array *allowed_calls,
                              struct error *error)
{
    struct named_filter filter =
        filters[allows_nesting ? FILTER_NESTED_NAMESPACES : FILTER_NAMESPACES];
    struct text code = {0};
    FOR_EACH (call, allowed_calls) {
        const struct exemption *exemption = find_exemption(*call);
        if (exemption)
            text_add_bytes(&code, exemption->code, exemption->length * sizeof *filter.code);
    }
    text_add_bytes(&code, filter.code, filter.length * sizeof *filter.code);
    filter.code = (const void *)code.bytes;
    filter.length = (unsigned short)(code.length / sizeof *filter.code);
    int result = install(&filter, 0, error);
    text_free(&code);
    return result;
}

static uint32_t action_for(enum trap trap, unsigned traps)
{
    const uint32_t absent = SECCOMP_RET_ERRNO | ENOSYS;
    if (trap & traps)
        return trap & (TRAP_LANDLOCK | TRAP_UNCHECKED_SIGNALS) ? absent : SECCOMP_RET_USER_NOTIF;
    return trap == TRAP_OPENAT2 && traps & TRAP_WRITES ? absent : SECCOMP_RET_ALLOW;
}

/* A kernel before 5.19 can have no broker, but can still report. */
int filter_install_traps(unsigned traps, struct error *error)
{
    const unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    struct sock_filter code[COUNT_OF(FOR_TARGET(landlock_traps))];
    struct named_filter filter = {"broker's", PROGRAM(traps)};
    if (traps & TRAP_NEIGHBOURS)
        filter = (struct named_filter){filter.name, PROGRAM(landlock_traps)};
    _Static_assert(sizeof code >= sizeof FOR_TARGET(traps), "either filter must fit");
    filter.code = memcpy(code, filter.code, filter.length * sizeof *code);
    for (struct sock_filter *at = code; at < code + filter.length; at++)
        if (at->code == (BPF_RET | BPF_K) && (at->k & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_TRACE)
            at->k = action_for(at->k & SECCOMP_RET_DATA, traps);
    int listener = install(&filter, flags | WAIT_KILLABLE_RECV | RESTART_BEFORE_RECV, error);
    if (listener < 0 && errno == EINVAL)
        listener = install(&filter, flags | WAIT_KILLABLE_RECV, error);
    if (listener < 0 && errno == EINVAL && !(traps & TRAP_LANDLOCK))
        listener = install(&filter, flags, error);
    if (listener < 0 && errno == EBUSY)
        return fail(error, "another program already listens to this process's system calls");
    return listener;
}

const struct file_call *file_call_find(int number, bool is_32_bit)
{
    const short *numbers = FOR_TARGET(file_call_numbers)[is_32_bit];
    for (size_t i = 0; i < file_call_count; i++)
        if (numbers[i] == number)
            return &file_calls[i];
    return NULL;
}
