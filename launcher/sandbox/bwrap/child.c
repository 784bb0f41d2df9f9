/*
 * The Plan's filters come from the caller and may allow very little. So they are installed last,
 * and after them the command's process only calls exec, and the waiter only waits and writes.
 */
#include "launcher/sandbox/bwrap/child.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "launcher/sandbox/command.h"
#include "launcher/sandbox/message.h"
#include "seccomp/filter.h"

struct child {
    const struct init *init;
    const struct plain_child *plan;
    ARRAY(struct text) filters;
};

static int read_filters(struct child *child, struct error *error)
{
    FOR_EACH (fd, &child->plan->filter_fds) {
        struct text filter = {0};
        if (read_all(*fd, &filter, BPF_MAXINSNS * sizeof(struct sock_filter)) < 0)
            return fail_errno(error, "cannot read seccomp data");
        if (filter.length % sizeof(struct sock_filter))
            return fail(error, "a seccomp filter's size must be a multiple of 8");
        ARRAY_PUSH(&child->filters, filter);
    }
    return 0;
}

static int install_filters(const struct child *child, struct error *error)
{
    FOR_EACH (filter, &child->filters)
        if (filter_install_program(filter->bytes, filter->length, error) < 0)
            return -1;
    return 0;
}

static int enter_working_folder(const string_array *folders, struct error *error)
{
    FOR_EACH (folder, folders) {
        if (chdir(*folder) == 0)
            return setenv("PWD", *folder, true) < 0 ? fail_errno(error, "cannot set PWD") : 0;
        fail_errno(error, "cannot enter the working folder %s", *folder);
    }
    return -1;
}

/* Replaces the tie that init had for the set-up. If nsbox died earlier, command_prepare fails. */
static int choose_lifetime(const struct plain_child *plan, struct error *error)
{
    if (prctl(PR_SET_PDEATHSIG, plan->dies_with_parent ? SIGKILL : 0) < 0)
        return fail_errno(error, "cannot tie the sandbox to its parent");
    return 0;
}

static _Noreturn void become_command(const struct child *child)
{
    const struct init *init = child->init;
    struct error error;
    if (command_prepare(init, &error) == 0 && install_filters(child, &error) == 0)
        command_execute(child->plan->program, init->plan, &error);
    message_write(init->channel, MESSAGE_FAILED, EXIT_SETUP, error.text);
    _exit(EXIT_SETUP);
}

static int take_lock(const char *path, struct error *error)
{
    int file =
        open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC); /* open for as long as the waiter lives */
    if (file < 0)
        return fail_errno(error, "cannot open the lock file %s", path);
    if (fcntl(file, F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_whence = SEEK_SET}) < 0)
        return fail_errno(error, "cannot lock %s", path);
    return 0;
}

/* The command can trace the waiter, so it starts only once the waiter has nothing more than it. */
static int prepare_waiter(const struct child *child, int gate, struct error *error)
{
    const int keep[] = {child->init->channel, child->plan->held_fd, gate};
    if (close_other_fds(STDERR_FILENO + 1, keep, COUNT_OF(keep)) < 0)
        return fail_errno(error, "cannot close the inherited descriptors");
    FOR_EACH (path, &child->plan->lock_files)
        if (take_lock(*path, error) < 0)
            return -1;
    (void)signal(SIGPIPE, SIG_IGN);
    if (install_filters(child, error) < 0)
        return -1;
    return write_all(gate, "", 1) < 0 ? fail_errno(error, "cannot start the command") : 0;
}

static int start_and_wait(const struct child *child, struct error *error)
{
    int gate[2], status;
    pid_t command = pipe2(gate, O_CLOEXEC) < 0 ? -1 : fork();
    if (command < 0)
        return fail_errno(error, "cannot start the command");
    if (command == 0) {
        char byte;
        close(gate[1]);
        if (choose_lifetime(child->plan, error) < 0 || read(gate[0], &byte, 1) != 1)
            _exit(EXIT_SETUP);
        become_command(child);
    }
    if (prepare_waiter(child, gate[1], error) < 0)
        return -1;
    for (pid_t pid; (pid = wait(&status)) > 0;)
        if (pid == command)
            message_write(child->init->channel, MESSAGE_ENDED, status, "");
    return 0;
}

int child_run(const struct init *init, struct error *error)
{
    struct child child = {.init = init, .plan = init->plan->plain_child};
    environ = (char **)init->plan->environment.items;
    if (prctl(PR_SET_DUMPABLE, 1) < 0) /* a change of ids has cleared it */
        return fail_errno(error, "cannot open the sandbox to its owner");
    if (child.plan->start_fd >= 0 && read(child.plan->start_fd, &(char){0}, 1) < 0)
        return fail_errno(error, "cannot wait for the word to start");
    if (read_filters(&child, error) < 0 ||
        enter_working_folder(&child.plan->working_folders, error) < 0 ||
        choose_lifetime(child.plan, error) < 0)
        return -1;
    if (child.plan->has_own_session && setsid() < 0)
        return fail_errno(error, "cannot start a new session");
    if (!child.plan->has_waiter)
        become_command(&child);
    return start_and_wait(&child, error);
}
