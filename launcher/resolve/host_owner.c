/* The host's view with an owner's rights: a user namespace lifts the modes of one's own files. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/ids.h"
#include "launcher/resolve/view.h"

enum { STACK_SIZE = 8 * 1024 * 1024 };

struct errand {
    const struct view *view;
    view_work *work;
    void *context;
    struct ids caller;
    struct error *error;
    int result;
};

static int run_errand(void *argument)
{
    struct errand *errand = argument;
    SCOPED_FD self = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (self < 0)
        return fail_errno(errand->error, "cannot open /proc/self");
    if (ids_map_one(self, errand->caller, errand->caller, errand->error) == 0)
        errand->result = errand->work(errand->view, errand->context);
    return 0;
}

/* No process can leave a user namespace, so a child enters it. nsbox lends its memory and waits. */
int host_as_owner(const struct view *view, view_work *work, void *context, struct error *error)
{
    struct errand errand = {view, work, context, {geteuid(), getegid()}, error, -1};
    if (errand.caller.uid == 0) /* root would see less in there, where no other owner exists */
        return work(view, context);
    char *stack =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED)
        return fail_errno(error, "cannot allocate a stack");

    int status = 0;
    pid_t child =
        clone(run_errand, stack + STACK_SIZE, CLONE_NEWUSER | CLONE_VM | CLONE_VFORK, &errand);
    if (child < 0 || waitpid(child, &status, __WALL) < 0)
        errand.result = fail_errno(error, "cannot use a user namespace");
    else if (WIFSIGNALED(status))
        errand.result = fail(error, "a child was killed by signal %d", WTERMSIG(status));
    (void)munmap(stack, STACK_SIZE);
    return errand.result;
}
