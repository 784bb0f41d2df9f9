#include "launcher/resolve/host_owner.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"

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
    process_set_blocked(SIG_BLOCK, SIGTSTP); /* nsbox cannot stop until this child has ended */
    SCOPED_FD self = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (self < 0)
        fail_errno(errand->error, "cannot open /proc/self");
    else if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        fail_errno(errand->error, "cannot tie a child to nsbox");
    else if (ids_map_one(self, (struct ids){OWNER_ID, OWNER_ID}, errand->caller, errand->error) ==
             0)
        errand->result = errand->work(errand->view, errand->context);
    return 0;
}

/* No process can leave a user namespace, so a child enters it. nsbox lends its memory and waits. */
int run_as_owner(const struct view *view, view_work *work, void *context, struct error *error)
{
    struct errand errand = {view, work, context, {geteuid(), getegid()}, error, -1};
    char *stack =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED)
        return fail_errno(error, "cannot allocate a stack");

    int status = 0;
    pid_t child =
        clone(run_errand, stack + STACK_SIZE, CLONE_NEWUSER | CLONE_VM | CLONE_VFORK, &errand);
    if (child < 0 || waitpid(child, &status, __WALL) < 0)
        errand.result = fail_errno(error, "cannot use a user namespace");
    else if (status)
        errand.result = fail(error, "a child was killed or ran out of memory");
    (void)munmap(stack, STACK_SIZE);
    return errand.result;
}
