#include "seccomp/filter.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "seccomp/programs.h"

/* Linux 5.19: once the observer has a call in hand, only a fatal signal interrupts it. */
#define WAIT_KILLABLE_RECV (1UL << 5)

#define PROGRAM(name) FOR_TARGET(name), COUNT_OF(FOR_TARGET(name))

static const struct {
    const char *name;
    const struct sock_filter *code;
    unsigned short length;
} filters[] = {
    [FILTER_SOCKETS] = {"sockets", PROGRAM(sockets)},
    [FILTER_SOCKETS_WITH_UNIX] = {"sockets", PROGRAM(sockets_with_unix)},
    [FILTER_NAMESPACES] = {"namespaces", PROGRAM(namespaces)},
    [FILTER_SHARED_GROUP] = {"process group", PROGRAM(shared_group)},
    [FILTER_BRIDGE] = {"bridge", PROGRAM(bridge)},
    [FILTER_OBSERVER] = {"observer", PROGRAM(observer)},
};

/*
 * Before Linux 5.16 a filter also switches on slow speculation defences. They guard the filtered
 * process, not the host, so SPEC_ALLOW leaves them as they are outside.
 */
static int install(enum filter filter, unsigned long flags, struct error *error)
{
    struct sock_fprog program = {filters[filter].length,
                                 (struct sock_filter *)filters[filter].code};
    flags |= SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    int result = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (result < 0)
        return fail_errno(error, "cannot install the %s seccomp filter", filters[filter].name);
    return result;
}

int filter_install(enum filter filter, struct error *error)
{
    return install(filter, 0, error);
}

int filter_install_observer(struct error *error)
{
    const unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    int listener = install(FILTER_OBSERVER, flags | WAIT_KILLABLE_RECV, error);
    if (listener < 0 && errno == EINVAL)
        listener = install(FILTER_OBSERVER, flags, error);
    if (listener < 0 && errno == EBUSY)
        return fail(error, "another program already listens to this process's system calls");
    return listener;
}

int filter_install_program(const void *program, size_t size, struct error *error)
{
    size_t length = size / sizeof(struct sock_filter);
    if (size % sizeof(struct sock_filter) != 0 || length > BPF_MAXINSNS)
        return fail(error, "a seccomp filter is at most %d instructions of 8 bytes", BPF_MAXINSNS);
    /* By prctl, which is all that a filter installed before this one is expected to allow. */
    struct sock_fprog described = {(unsigned short)length, (struct sock_filter *)program};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &described) < 0)
        return fail_errno(error, "cannot install the seccomp filter");
    return 0;
}
