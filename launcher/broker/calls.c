/*
 * One call, from its notification to its answer: copy the arguments, look the paths up, judge them,
 * and then perform the call, refuse it, or leave it to the kernel.
 *
 * Leaving it to the kernel (CONTINUE) is safe although the command can change the arguments by
 * then, because Landlock lets the command write nothing that the broker guards. `may_continue`
 * covers the two exceptions: reading a hidden file, and truncating before Landlock ABI 3.
 *
 * A verdict must still hold when the call is made. Most calls cannot spoil another's verdict, and
 * share the lock `names`. A call that moves files to where rules depend on them, or that makes a
 * git directory, holds that lock alone. The others look their paths up before they take it, so that
 * a mount that does not answer delays nobody else, and start again if such a call came in between.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/internal.h"

/* A 64-bit libc defines O_LARGEFILE as 0. */
#ifdef __aarch64__
#define LARGEFILE_32 0400000
#else
#define LARGEFILE_32 0100000
#endif

enum {
    /* decode returns this for a call that needs no answer but the kernel's own. */
    NOT_OURS = -1,
    KNOWN_RESOLVE_FLAGS = RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS |
                          RESOLVE_BENEATH | RESOLVE_IN_ROOT | RESOLVE_CACHED,
    MAX_HOW_SIZE = 4096,
    /* Only a command that swaps a name without pause uses these up. */
    MAX_ATTEMPTS = 1000,
};

struct outcome outcome_error(int error)
{
    return (struct outcome){OUTCOME_RETURN, error, -1, NULL};
}

struct outcome outcome_of(int result)
{
    return outcome_error(result < 0 ? errno : 0);
}

struct outcome outcome_fd(int fd)
{
    return fd < 0 ? outcome_error(errno) : (struct outcome){OUTCOME_RETURN_FD, 0, fd, NULL};
}

struct outcome outcome_number(int number)
{
    return number < 0 ? outcome_error(errno) : (struct outcome){OUTCOME_NUMBER, 0, number, NULL};
}

static struct outcome leave_to_kernel(const struct call *call, int otherwise)
{
    return call->may_continue ? (struct outcome){OUTCOME_CONTINUE, 0, -1, NULL}
                              : outcome_error(otherwise);
}

bool call_is_32_bit(const struct seccomp_data *data)
{
    return !(data->arch & __AUDIT_ARCH_64BIT);
}

uint64_t call_argument(const struct seccomp_data *data, unsigned position)
{
    uint64_t value = position && position <= COUNT_OF(data->args) ? data->args[position - 1] : 0;
    return call_is_32_bit(data) ? (uint32_t)value : value;
}

static unsigned open_use(unsigned flags)
{
    unsigned use = flags & O_NOFOLLOW ? 0 : USE_FOLLOW;
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return use | USE_INODE | USE_DIRECTORY;
    if (flags & O_CREAT && flags & O_EXCL)
        return USE_CREATE | USE_NOT_DIRECTORY;
    if ((flags & O_ACCMODE) != O_WRONLY)
        use |= USE_READ;
    if (flags & O_CREAT)
        use |= USE_CREATE | USE_NOT_DIRECTORY;
    if (flags & (O_ACCMODE | O_TRUNC))
        use |= USE_CONTENT | USE_NOT_DIRECTORY;
    return use | (flags & O_DIRECTORY ? USE_DIRECTORY : 0);
}

static unsigned target_use(const struct call *call)
{
    switch (call->kind) {
    case CALL_OPEN:
        return open_use(call->flags);
    case CALL_TRUNCATE:
        return USE_FOLLOW | USE_CONTENT | USE_NOT_DIRECTORY;
    case CALL_ATTRIBUTES:
        return USE_INODE | (call->flags & AT_SYMLINK_NOFOLLOW ? 0 : USE_FOLLOW);
    case CALL_EXECUTE:
        return USE_READ | (call->flags & AT_SYMLINK_NOFOLLOW ? 0 : USE_FOLLOW);
    case CALL_MKDIR:
        return USE_CREATE;
    case CALL_UNLINK:
        return USE_REMOVE | (call->flags & AT_REMOVEDIR ? USE_DIRECTORY : USE_NOT_DIRECTORY);
    case CALL_RENAME:
        return (call->flags & RENAME_EXCHANGE ? 0 : USE_CREATE) |
               (call->flags & RENAME_NOREPLACE ? 0 : USE_REMOVE);
    default:
        return USE_CREATE | USE_NOT_DIRECTORY;
    }
}

static unsigned source_use(const struct call *call)
{
    if (call->kind == CALL_LINK)
        return USE_LINK | (call->flags & AT_SYMLINK_FOLLOW ? USE_FOLLOW : 0);
    if (call->kind != CALL_RENAME)
        return 0;
    /* A whiteout takes the file's place, which is more than a removal. */
    return USE_REMOVE | (call->flags & RENAME_WHITEOUT ? USE_INODE : 0);
}

static int read_path(struct call *call, const struct seccomp_data *data,
                     struct path_arguments where, struct lookup *lookup)
{
    uint64_t address = call_argument(data, where.path);
    bool takes_empty =
        call->kind == CALL_ATTRIBUTES || call->kind == CALL_EXECUTE || lookup->use & USE_LINK;
    bool may_be_empty =
        (call->flags & AT_EMPTY_PATH && takes_empty) || (call->type->path_is_optional && !address);
    lookup->start = where.directory ? (int)call_argument(data, where.directory) : AT_FDCWD;
    lookup->text[0] = '\0';
    bool may_be_null = may_be_empty && call->kind == CALL_ATTRIBUTES;
    if ((address || !may_be_null) && task_read_string(&call->task, address, lookup->text) < 0)
        return errno;
    return lookup->text[0] || may_be_empty ? 0 : ENOENT;
}

/* With an empty path, the kernel checks the flags and the mode as it would have, and then stops. */
static int read_open_how(struct call *call, const struct seccomp_data *data)
{
    struct open_how how;
    char bytes[MAX_HOW_SIZE];
    uint64_t size = call_argument(data, call->type->flags + 1U);
    if (size < sizeof how || size > sizeof bytes)
        return size < sizeof how ? EINVAL : E2BIG;
    if (task_read(&call->task, call_argument(data, call->type->flags), bytes, size) < 0)
        return errno;
    SCOPED_FD probe = (int)syscall(SYS_openat2, -1, "", bytes, size);
    if (probe < 0 && errno != ENOENT)
        return errno;
    memcpy(&how, bytes, sizeof how);
    call->kind = CALL_OPEN;
    call->flags = (unsigned)how.flags;
    call->values[0] = how.mode;
    call->target.resolve = how.resolve;
    if (!(how.flags & OPEN_WRITE_FLAGS) || how.flags & O_PATH)
        return NOT_OURS;
    return how.resolve & ~(uint64_t)KNOWN_RESOLVE_FLAGS || how.flags > UINT_MAX ? EINVAL : 0;
}

/* A 32-bit truncate has a signed length, and truncate64 has it in two halves. */
static uint64_t length_of(const struct call *call, const struct seccomp_data *data)
{
    if (!call_is_32_bit(data))
        return call->values[0];
    if (strcmp(call->type->name, "truncate64") == 0)
        return call->values[0] | call->values[1] << 32;
    return (uint64_t)(int32_t)call->values[0];
}

static bool is_safe_to_continue(const struct call *call)
{
    const struct broker_plan *plan = &call->task.server->plan->broker;
    bool opens_read_only = call->kind == CALL_OPEN && !(call->flags & (O_ACCMODE | O_PATH));
    /* Landlock checks neither attributes nor an open with access mode 3, which serves for ioctl. */
    bool has_mode_3 = call->kind == CALL_OPEN && (call->flags & (O_ACCMODE | O_PATH)) == 3;
    bool is_unchecked = call->kind == CALL_ATTRIBUTES || call->kind == CALL_EXECUTE || has_mode_3;
    bool only_truncates =
        call->kind == CALL_TRUNCATE || ((opens_read_only || has_mode_3) && call->flags & O_TRUNC);
    if (call->task.server->init && (is_unchecked || call->kind == CALL_BIND))
        return false;
    if (!plan->is_used)
        return true;
    return !(plan->guards_reads && opens_read_only) && !(plan->guards_truncation && only_truncates);
}

/* The kernel checks these before it looks at a path, so their errors come first. */
static int check_flags_and_values(const struct call *call)
{
    unsigned flags = call->flags;
    mode_t type = call->values[0] & S_IFMT;
    switch (call->kind) {
    case CALL_OPEN:
        return flags & O_TMPFILE && open("", (int)flags, 0) < 0 && errno == EINVAL ? EINVAL : 0;
    case CALL_TRUNCATE:
        return (int64_t)call->values[0] < 0 ? EINVAL : 0;
    case CALL_MKNOD:
        return !type || S_ISREG(type) || S_ISFIFO(type) || S_ISSOCK(type) || S_ISCHR(type) ||
                       S_ISBLK(type)
                   ? 0
                   : EINVAL;
    case CALL_SYMLINK:
        return call->symlink_target[0] ? 0 : ENOENT;
    case CALL_UNLINK:
        return flags & ~(unsigned)AT_REMOVEDIR ? EINVAL : 0;
    case CALL_RENAME:
        return flags != RENAME_EXCHANGE && flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_WHITEOUT)
                   ? EINVAL
                   : 0;
    case CALL_LINK:
        return flags & ~(unsigned)(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) ? EINVAL : 0;
    default:
        return 0;
    }
}

/* Returns 0, NOT_OURS or an errno. */
static int decode(struct call *call, const struct seccomp_data *data)
{
    const struct file_call *type = call->type;
    call->kind = type->kind;
    call->flags = (unsigned)call_argument(data, type->flags) | type->implied_flags;
    call->values[0] = call_argument(data, type->value);
    call->values[1] = call_argument(data, type->value + 1U);
    call->target.resolve = 0;
    call->has_small_offsets = call_is_32_bit(data) && type->kind == CALL_OPEN && type->flags &&
                              !(call->flags & LARGEFILE_32);
    call->may_continue = is_safe_to_continue(call);
    int error = type->kind == CALL_OPEN_HOW ? read_open_how(call, data) : 0;
    if (error)
        return error;
    if (call->kind == CALL_OPEN && call->flags & O_PATH)
        return NOT_OURS;
    if (call->kind == CALL_TRUNCATE)
        call->values[0] = length_of(call, data);
    call->target.use = target_use(call);
    call->source.use = source_use(call);
    call->source.is_exchanged = call->kind == CALL_RENAME && call->flags & RENAME_EXCHANGE;
    call->target.is_exchanged = call->source.is_exchanged;
    if (call->kind == CALL_BIND) /* Only a Unix socket with a path makes a name in a directory. */
        return unix_read_address(call) == 0 && call->target.text[0] ? 0 : NOT_OURS;
    if (call->kind == CALL_SYMLINK &&
        task_read_string(&call->task, call->values[0], call->symlink_target) < 0)
        return errno;
    error = check_flags_and_values(call);
    if (!error && call->source.use)
        error = read_path(call, data, type->source, &call->source);
    return error ? error : read_path(call, data, type->target, &call->target);
}

/* An open with O_CREAT alone creates nothing if the file is there. */
static int look_up(struct call *call, struct lookup *lookup, unsigned use)
{
    lookup->use = use;
    if (!use)
        return 0;
    int error = lookup_run(&call->task, lookup);
    if (error && lookup->rule)
        report_failed_lookup(call, lookup);
    if (lookup->exists && call->kind == CALL_OPEN && !(call->flags & O_EXCL))
        lookup->use &= ~(unsigned)USE_CREATE;
    if ((!error || error == ENAMETOOLONG) && call->kind == CALL_OPEN && use & USE_CREATE &&
        lookup->has_slash && strcmp(lookup->leaf, ".") != 0)
        return EISDIR;
    if (!error && lookup->is_own_proc && !lookup->exists && call->kind == CALL_OPEN)
        return ENOENT; /* Nothing can be created in /proc. */
    if (error || !(use & USE_LINK))
        return error;
    /* link(2) finds its file before it looks at the new name. */
    if (!lookup->exists) {
        report_failed_lookup(call, lookup);
        return ENOENT;
    }
    return lookup->has_slash && !S_ISDIR(lookup_type(lookup)) ? ENOTDIR : 0;
}

static bool is_brokered(const struct lookup *lookup)
{
    return lookup->use && lookup->rule->is_brokered && !lookup->is_foreign;
}

/* Where the kernel's own error comes first, it is given, so that `mkdir -p` and `rm -f` work. */
static struct outcome refuse(struct call *call, const struct verdict verdicts[2], bool is_ours)
{
    const struct lookup *paths[] = {&call->source, &call->target};
    int error = natural_error(&call->source);
    if (!error)
        error = natural_error(&call->target);
    for (size_t i = 0; i < 2; i++) {
        bool is_secret = verdicts[i].error && is_in_hidden_directory(paths[i]) &&
                         !paths[i]->exists && error == ENOENT;
        if (verdicts[i].error && (!error || is_secret) && (is_ours || mount_refuses(paths[i])))
            report_denial(call, paths[i], verdicts[i].origin);
    }
    if (!error)
        error = verdicts[0].error ? verdicts[0].error : verdicts[1].error;
    /* The mounts refuse a move between a brokered tree and another, and choose the errno. */
    if (call->source.use && !(is_brokered(&call->source) && is_brokered(&call->target)))
        is_ours = false;
    /* Landlock has a rule for each file that the caller handed over for writing. */
    if (!is_ours || call->target.inherited_access & S_IWUSR)
        return leave_to_kernel(call, error);
    return outcome_error(error);
}

static bool moves_a_file(const struct call *call)
{
    return call->kind == CALL_RENAME || call->kind == CALL_LINK;
}

/* A neighbour can then take the name, which another call may just have judged the command's own. */
static bool frees_shared_name(const struct call *call)
{
    const struct lookup *gone = call->kind == CALL_RENAME ? &call->source : &call->target;
    return gone->use & USE_REMOVE && gone->exists && private_is_entry(gone);
}

static bool needs_exclusion(const struct call *call)
{
    const struct server *server = call->task.server;
    return call->kind == CALL_BIND || frees_shared_name(call) || matches_are_changed_by(call) ||
           (call->target.use & USE_CREATE && (call->target.rule->denial == DENIAL_NESTED ||
                                              rules_is_protected_name(call->target.path))) ||
           (moves_a_file(call) && rules_depend_on_type(server, &call->target)) ||
           (call->source.is_exchanged && rules_depend_on_type(server, &call->source));
}

static void check_paths(const struct call *call, struct verdict verdicts[2])
{
    struct server *server = call->task.server;
    if (call->source.use)
        verdicts[0] = rules_check_path(server, &call->source);
    verdicts[1] = rules_check_path(server, &call->target);
}

static void check_arrivals(const struct call *call, struct verdict verdicts[2])
{
    struct server *server = call->task.server;
    if (moves_a_file(call) || call->kind == CALL_SYMLINK)
        verdicts[1] =
            rules_check_arrival(server, moves_a_file(call) ? &call->source : NULL, &call->target);
    if (call->source.is_exchanged)
        verdicts[0] = rules_check_arrival(server, &call->target, &call->source);
    if (!verdicts[0].error && !verdicts[1].error && call->is_exclusive)
        verdicts[1] = matches_check_call(call);
}

/* The mounts decide such a call. The rules are asked only for a report, or if it must be made. */
static struct outcome judge_other_call(struct call *call)
{
    struct verdict verdicts[2] = {{0}};
    if (call->task.server->reports || !call->may_continue)
        check_paths(call, verdicts);
    if (verdicts[0].error || verdicts[1].error)
        return refuse(call, verdicts, false);
    if (call->may_continue || !task_is_waiting(&call->task))
        return leave_to_kernel(call, ESRCH);
    bool is_out_of_view = call->target.is_foreign && call->target.use & USE_ANY_WRITE &&
                          !(call->target.inherited_access & S_IWUSR);
    return is_out_of_view ? outcome_error(EROFS) : perform(call);
}

static struct outcome judge_brokered_call(struct call *call)
{
    struct verdict verdicts[2] = {{0}};
    if (!call->is_exclusive && needs_exclusion(call)) {
        call->is_exclusive = true;
        return (struct outcome){.kind = OUTCOME_RETRY};
    }
    if (!git_is_saving_config(call))
        check_paths(call, verdicts);
    if (!verdicts[0].error && !verdicts[1].error)
        check_arrivals(call, verdicts);
    /* Another thread may have made the entry for the command, and not yet have noted that. */
    if ((verdicts[0].error || verdicts[1].error) && !call->is_exclusive &&
        call->target.rule->is_in_place &&
        (call->target.exists || !private_is_entry(&call->target))) {
        call->is_exclusive = true;
        return (struct outcome){.kind = OUTCOME_RETRY};
    }
    if (verdicts[1].error)
        removal_undo(call);
    if (verdicts[0].error || verdicts[1].error)
        return refuse(call, verdicts, true);
    if (!task_is_waiting(&call->task))
        return outcome_error(ESRCH);
    removal_remember(call);
    struct outcome outcome = git_perform(call);
    if (call->target.use & USE_ANY_WRITE)
        call->task.server->writes++;
    if (!outcome.error && outcome.kind != OUTCOME_RETRY)
        outcome = matches_note_success(call, outcome);
    if (!outcome.error && outcome.kind != OUTCOME_RETRY)
        rules_note_success(call->task.server, call);
    if (outcome.error == EACCES)
        report_lack_of_permission(call);
    return outcome;
}

static bool is_device(const struct lookup *lookup)
{
    return S_ISCHR(lookup_type(lookup)) || S_ISBLK(lookup_type(lookup));
}

/* A file in TMPDIR is written unchecked, so it must not get a name in a tree that has rules. */
static bool crosses_trees(const struct lookup *from, const struct lookup *to)
{
    if (from->rule->is_private || to->rule->is_private)
        return from->rule != to->rule;
    return from->rule->is_brokered != to->rule->is_brokered;
}

/* No broker can make an execve(2), so Landlock alone stands behind this verdict. */
static struct outcome judge_execution(struct call *call)
{
    bool has_name = call->target.exists && call->target.status.stx_nlink;
    int error = has_name ? rules_check_path(call->task.server, &call->target).error : 0;
    if (has_name && !error && call->target.rule->is_noexec)
        broker_warn(call->task.server,
                    "cannot run %s, since without namespaces the host's programs in %s could then "
                    "run too; build it in TMPDIR",
                    call->target.path, call->target.rule->path);
    return error ? outcome_error(error) : (struct outcome){.kind = OUTCOME_CONTINUE};
}

/* With no mounts behind it, the broker gives every refusal, and performs only what is allowed. */
static struct outcome judge_without_mounts(struct call *call)
{
    struct lookup *target = &call->target;
    struct verdict verdicts[2] = {{0}};
    struct outcome outcome;
    if (call->kind == CALL_ATTRIBUTES)
        return attributes_change(call);
    if (call->kind == CALL_EXECUTE)
        return judge_execution(call);
    if (call->source.use && call->source.exists && crosses_trees(&call->source, target) &&
        target->rule->access == ACCESS_WRITABLE)
        return outcome_error(EXDEV);
    if (private_open(call, &outcome))
        return outcome;
    /* Landlock has rules for the usual devices, and for the caller's terminal. */
    if (is_device(target) && target->use & (USE_READ | USE_CONTENT) && !target->rule->is_device &&
        !(target->inherited_access & S_IRUSR && !(target->use & USE_CONTENT))) {
        if (!target->inherited_access && strcmp(target->rule->path, "/dev") == 0)
            report_denial(call, target, target->rule->origin);
        return leave_to_kernel(call, EACCES);
    }
    if (is_brokered(target) || is_brokered(&call->source))
        return judge_brokered_call(call);
    if (target->inherited_access & S_IWUSR && call->may_continue)
        return leave_to_kernel(call, 0);
    check_paths(call, verdicts);
    if (verdicts[0].error || verdicts[1].error)
        return refuse(call, verdicts, true);
    bool lists = S_ISDIR(lookup_type(target)) && target->use & USE_READ;
    if ((call->may_continue && !lists) || !task_is_waiting(&call->task))
        return leave_to_kernel(call, ESRCH);
    return target->is_foreign && target->use & USE_ANY_WRITE ? outcome_error(EROFS) : perform(call);
}

static bool is_dot(const struct lookup *lookup)
{
    return lookup->use && lookup->parent >= 0 && strcmp(lookup->leaf, ".") == 0;
}

static int look_up_paths(struct call *call)
{
    int error = look_up(call, &call->source, source_use(call));
    return error ? error : look_up(call, &call->target, target_use(call));
}

/* `error` is the result of the lookups. */
static struct outcome judge(struct call *call, int error)
{
    /* After ENOENT the kernel might find the path after all, and Landlock would then refuse it. */
    bool may_fail_sooner = call->kind == CALL_BIND || call->kind == CALL_ATTRIBUTES;
    if (error == EACCES || error == ENAMETOOLONG || (error && may_fail_sooner))
        return leave_to_kernel(call, error);
    if (error)
        return outcome_error(error);
    /* The kernel has its own error for each way to create, remove or rename "." and "..". */
    bool is_about_names = call->kind != CALL_OPEN && call->kind != CALL_TRUNCATE &&
                          call->kind != CALL_ATTRIBUTES && call->kind != CALL_EXECUTE;
    if (is_about_names &&
        (is_dot(&call->target) || (call->kind == CALL_RENAME && is_dot(&call->source))))
        return leave_to_kernel(call, EINVAL);
    if (call->source.use && call->source.is_foreign)
        return leave_to_kernel(call, EXDEV);
    if (call->task.server->init)
        return judge_without_mounts(call);
    bool is_ours =
        call->kind != CALL_ATTRIBUTES && (is_brokered(&call->target) || is_brokered(&call->source));
    return is_ours ? judge_brokered_call(call) : judge_other_call(call);
}

static struct outcome judge_alone(struct call *call)
{
    struct server *server = call->task.server;
    if (pthread_rwlock_wrlock(&server->names) != 0)
        return outcome_error(ENOMEM);
    struct outcome outcome = judge(call, look_up_paths(call));
    server->exclusive_calls++;
    pthread_rwlock_unlock(&server->names);
    return outcome;
}

/* Only in a shared directory, or under a glob, does reading depend on what the command can move. */
static bool needs_lock(const struct call *call)
{
    const struct access_rule *rule = call->target.rule;
    return target_use(call) & USE_ANY_WRITE || rule->is_in_place ||
           (rule->is_brokered && call->task.server->plan->read_globs.count);
}

static struct outcome judge_among_others(struct call *call)
{
    struct server *server = call->task.server;
    unsigned exclusive_calls = server->exclusive_calls;
    int error = look_up_paths(call);
    if (error || !needs_lock(call))
        return judge(call, error);
    if (pthread_rwlock_rdlock(&server->names) != 0)
        return outcome_error(ENOMEM);
    struct outcome outcome = {.kind = OUTCOME_RETRY};
    if (server->exclusive_calls == exclusive_calls)
        outcome = judge(call, 0);
    pthread_rwlock_unlock(&server->names);
    return outcome;
}

static struct outcome attempt(struct call *call)
{
    struct outcome outcome = call->is_exclusive ? judge_alone(call) : judge_among_others(call);
    lookup_release(&call->source);
    lookup_release(&call->target);
    return outcome;
}

struct outcome call_decide_on_path(struct call *call)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    int error = decode(call, call->data);
    if ((error == EPERM || error == ENOSYS) && !atomic_flag_test_and_set(&has_warned))
        broker_warn(
            call->task.server,
            "cannot read the arguments of a file call (process_vm_readv: %s), so such calls "
            "are neither brokered nor reported",
            strerror(error));
    if (error)
        return leave_to_kernel(call, error == NOT_OURS ? EINVAL : error);
    for (int i = 0; i < MAX_ATTEMPTS; i++) {
        struct outcome outcome = attempt(call);
        if (outcome.kind != OUTCOME_RETRY)
            return outcome;
        call->is_exclusive |= i == MAX_ATTEMPTS / 10; /* Exclusive calls must not starve it. */
    }
    return outcome_error(EAGAIN);
}

static struct outcome decide(struct call *call, const struct seccomp_data *data)
{
    call->type = file_call_find(data->nr, call_is_32_bit(data));
    call->is_exclusive = false;
    call->data = data;
    call->socket = -1;
    struct outcome outcome;
    if (call->type && unix_answer(call, &outcome))
        return outcome;
    if (call->type && call->type->kind == CALL_NAMESPACE) {
        report_other(call, REFUSED_NAMESPACE, "");
        return outcome_error(EPERM);
    }
    if (call->task.server->init) {
        outcome = outcome_error(ENOSYS);
        if (!call->type || attributes_answer_early(call, &outcome))
            return outcome;
        if (is_socket_call(call->type->kind))
            return sockets_answer(call);
        if (call->type->kind > CALL_EXECUTE)
            return neighbours_answer(call);
    }
    /* A call with no type is a bind or a connect through socketcall(2). Landlock judges these. */
    if (!call->type || call->type->kind == CALL_CONNECT)
        return (struct outcome){.kind = OUTCOME_CONTINUE};
    return call_decide_on_path(call);
}

void call_answer(struct call *call, const struct seccomp_notif *notification)
{
    struct server *server = call->task.server;
    call->task.id = notification->id;
    call->task.tid = (pid_t)notification->pid;
    drafts_publish(server); /* The task may expect to find what it has just written. */
    struct outcome outcome = decide(call, &notification->data);
    if (outcome.kind == OUTCOME_REOPEN)
        outcome = perform_reopen(call, outcome.fd);
    if (outcome.kind == OUTCOME_CONTINUE)
        task_continue(&call->task);
    else if (outcome.kind == OUTCOME_RETURN_FD)
        task_return_fd(&call->task, &outcome.fd, (int)call->flags);
    else if (outcome.kind == OUTCOME_NUMBER)
        task_return_number(&call->task, outcome.fd);
    else
        task_return(&call->task, outcome.error);
    if (outcome.draft)
        draft_await_close(server, outcome.draft);
}
