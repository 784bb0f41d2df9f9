/*
 * The entry point, and the decisions that depend on the caller as well as on the options: which
 * namespaces to create, which ids and capabilities the command gets, and which of the inherited
 * descriptors the options use up. They follow what bubblewrap 0.12 does without setuid.
 */
#include "launcher/bwrap/bwrap.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/bwrap/internal.h"
#include "launcher/doctor/doctor.h"

enum {
    MAX_ARGS_SIZE = 64 << 20,
    /* Replaces the number of a closed descriptor, which this process might otherwise reuse. */
    NEVER_OPEN = INT_MAX,
};

static unsigned choose_namespaces(const struct bwrap_request *request)
{
    unsigned flags = CLONE_NEWNS | request->unshared;
    if ((request->unshared_if_possible & CLONE_NEWUSER) ||
        (getuid() != 0 && request->userns_fd == UNSET))
        flags |= CLONE_NEWUSER;
    if ((request->unshared_if_possible & CLONE_NEWCGROUP) &&
        access("/proc/self/ns/cgroup", F_OK) == 0)
        flags |= CLONE_NEWCGROUP;
    return flags;
}

static bool mounts_devpts(const struct bwrap_request *request)
{
    FOR_EACH (op, &request->ops)
        if (op->kind == OP_DEVPTS)
            return true;
    return false;
}

static int choose_ids(struct bwrap_sandbox *sandbox, struct error *error)
{
    const struct bwrap_request *request = sandbox->request;
    struct ids own = {getuid(), getgid()};
    struct ids final = {request->uid == UNSET ? own.uid : (uid_t)request->uid,
                        request->gid == UNSET ? own.gid : (gid_t)request->gid};
    bool differs = final.uid != own.uid || final.gid != own.gid;
    if (!(sandbox->namespaces & CLONE_NEWUSER)) {
        if (differs && request->userns_fd == UNSET)
            return fail(error, "Specifying --%cid requires --unshare-user or --userns",
                        final.uid != own.uid ? 'u' : 'g');
        return 0;
    }
    sandbox->needs_user_namespace = own.uid != 0 || differs || (request->unshared & CLONE_NEWUSER);
    /* With --dev, bubblewrap mounts as root and nests the command's namespace in that one. */
    sandbox->mapped = mounts_devpts(request) ? (struct ids){0, 0} : final;
    sandbox->final = final;
    sandbox->nests = request->userns_block_fd == UNSET &&
                     (request->disables_userns || sandbox->mapped.uid != final.uid ||
                      sandbox->mapped.gid != final.gid);
    return 0;
}

/* Root starts from the capabilities that it has, and anybody else from none. */
static int choose_capabilities(struct bwrap_sandbox *sandbox, struct error *error)
{
    const struct bwrap_request *request = sandbox->request;
    bool is_root = getuid() == 0;
    uint64_t usual = 0;
    if (is_root && capabilities_in_effect(&usual) < 0)
        return fail_errno(error, "Can't read the capabilities");
    sandbox->capabilities = (usual & ~request->dropped_capabilities) | request->added_capabilities;
    sandbox->sets_capabilities =
        !is_root || request->added_capabilities || request->dropped_capabilities;
    return 0;
}

static int check_labels(const struct bwrap_request *request, struct error *error)
{
    struct statfs status;
    if (!request->exec_label && !request->file_label)
        return 0;
    if (statfs("/sys/fs/selinux", &status) < 0 || (uint32_t)status.f_type != SELINUX_MAGIC)
        return fail(error, "labeling not supported on this system");
    return 0;
}

/* This process takes on the command's environment, so HOME and PWD are as the options left them. */
static void choose_command(struct bwrap_sandbox *sandbox, struct bwrap_request *request)
{
    sandbox->program = request->command.items[0];
    FOR_EACH (word, &request->command)
        ARRAY_PUSH(&sandbox->command, *word);
    ARRAY_PUSH(&sandbox->command, NULL);
    if (request->argv0)
        sandbox->command.items[0] = request->argv0;
    ARRAY_PUSH(&request->environment, NULL);
    environ = (char **)request->environment.items;
    if (request->chdir) {
        ARRAY_PUSH(&sandbox->working_directories, request->chdir);
        return;
    }
    const char *choices[] = {get_current_dir_name(), getenv("HOME"), "/"};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (choices[i])
            ARRAY_PUSH(&sandbox->working_directories, choices[i]);
}

/* The command inherits this descriptor as well. */
static void borrow_fd(int *fd)
{
    if (*fd != UNSET && fcntl(*fd, F_GETFD) < 0)
        *fd = NEVER_OPEN;
}

/* An option uses this descriptor up. No inherited one is close-on-exec, so that marks it. */
static void claim_fd(int *fd)
{
    if (*fd != UNSET && (fcntl(*fd, F_GETFD) != 0 || fcntl(*fd, F_SETFD, FD_CLOEXEC) < 0))
        *fd = NEVER_OPEN;
}

/* A report's descriptor is closed early, which must not free the number of a standard stream. */
static int move_off_streams(int *fd, struct error *error)
{
    int stream = *fd;
    if (stream == UNSET || stream > STDERR_FILENO)
        return 0;
    *fd = fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (*fd < 0 || close(stream) < 0)
        return fail_errno(error, "Can't move descriptor %d", stream);
    return 0;
}

/* Must run before this process opens anything. A bad descriptor fails later, where it is used. */
static int take_descriptors(struct bwrap_request *request, bool has_reaper, struct error *error)
{
    borrow_fd(&request->userns_fd);
    borrow_fd(&request->userns2_fd);
    borrow_fd(&request->pidns_fd);
    borrow_fd(&request->userns_block_fd);
    claim_fd(&request->info_fd);
    claim_fd(&request->status_fd);
    claim_fd(&request->block_fd);
    if (has_reaper) /* Otherwise the command itself holds it open. */
        claim_fd(&request->sync_fd);
    FOR_EACH (fd, &request->filter_fds)
        claim_fd(fd);
    FOR_EACH (op, &request->ops)
        if (op->kind == OP_FILE || op->kind == OP_BIND_DATA || op->kind == OP_BIND_FD)
            claim_fd(&op->fd);
    if (move_off_streams(&request->info_fd, error) < 0 ||
        move_off_streams(&request->status_fd, error) < 0)
        return -1;
    return fill_closed_streams(error);
}

static bool needs_reaper(const struct bwrap_request *request)
{
    return !request->is_pid_1 && ((request->unshared & CLONE_NEWPID) || request->lock_files.count ||
                                  request->sync_fd != UNSET);
}

static int run_sandbox(struct bwrap_request *request, struct error *error)
{
    struct bwrap_sandbox sandbox = {.request = request,
                                    .namespaces = choose_namespaces(request),
                                    .has_reaper = needs_reaper(request)};
    if (check_labels(request, error) < 0 || choose_capabilities(&sandbox, error) < 0 ||
        choose_ids(&sandbox, error) < 0)
        return -1;
    choose_command(&sandbox, request);
    if (take_descriptors(request, sandbox.has_reaper, error) < 0)
        return -1;
    return bwrap_run_parent(&sandbox, error);
}

static int read_words(int fd, struct text *words)
{
    return read_all(fd, words, MAX_ARGS_SIZE) < 0 ? -1 : close(fd);
}

static int print(enum request_action action, const char *program, struct error *error)
{
    struct text text = {0};
    bool is_mistake = action == REQUEST_NO_COMMAND;
    if (action == REQUEST_VERSION)
        text_add(&text, "bubblewrap 0.12.0\n");
    else
        bwrap_help(&text, program);
    int result = write_all(is_mistake ? STDERR_FILENO : STDOUT_FILENO, text.bytes, text.length);
    text_free(&text);
    return result < 0 ? fail_errno(error, "Can't print") : is_mistake;
}

/* Returns the exit status, or -1. */
static int run(struct bwrap_request *request, const char *program, char *const *words,
               struct error *error)
{
    if (getuid() != geteuid())
        return fail(error, "setuid use of bubblewrap is not supported");
    int result = request_parse(request, words, environ, error);
    FOR_EACH (warning, &request->warnings)
        print_warning_as(warning->has_level ? "<4>bwrap" : "bwrap", "%s", warning->text);
    if (result < 0)
        return -1;
    if (request->action != REQUEST_RUN)
        return print(request->action, program, error);
    return run_sandbox(request, error);
}

int bwrap_main(int argc, char **argv)
{
    char terminal[PATH_MAX];
    struct bwrap_request request = {.read_words = read_words};
    struct error error;
    if (ttyname_r(STDOUT_FILENO, terminal, sizeof terminal) == 0)
        request.terminal = terminal;
    int status = run(&request, argc ? argv[0] : "bwrap", argv + (argc > 0), &error);
    if (status >= 0)
        return status;
    diagnosis_append(&error);
    print_warning_as(request.has_level_prefix ? "<3>bwrap" : "bwrap", "%s", error.text);
    return EXIT_FAILURE;
}
