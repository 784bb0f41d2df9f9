/*
 * What the resolver learns from the real host: the view of its files, and the facts about the
 * caller. These are the only system calls that the resolver makes, and none changes a file.
 */
#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher/placeholder.h"
#include "launcher/resolve/internal.h"

enum {
    SMALL_FILE_LIMIT = 1024 * 1024,
    STACK_SIZE = 8 * 1024 * 1024,
    /* The caller's uid and gid in as_owner's namespace. It is neither root nor the overflow id. */
    OWNER_ID = 1,
};

static enum file_type type_of(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return FILE_REGULAR;
    case S_IFDIR:
        return FILE_DIRECTORY;
    case S_IFLNK:
        return FILE_SYMLINK;
    case S_IFSOCK:
        return FILE_SOCKET;
    case S_IFCHR:
    case S_IFBLK:
        return FILE_DEVICE;
    default:
        return FILE_OTHER;
    }
}

static int stat_for(uid_t caller, const char *path, struct file_status *status)
{
    struct stat host;
    if (lstat(path, &host) < 0)
        return -1;
    *status = (struct file_status){
        .type = type_of(host.st_mode),
        .permissions = host.st_mode & 07777,
        .is_callers = host.st_uid == caller,
        .placeholder = placeholder_of(AT_FDCWD, path, &host),
    };
    return 0;
}

static int host_stat(const struct view *view, const char *path, struct file_status *status)
{
    static uid_t caller = (uid_t)-1; /* This saves a system call for each path. */
    (void)view;
    if (caller == (uid_t)-1)
        caller = geteuid();
    return stat_for(caller, path, status);
}

static int owners_stat(const struct view *view, const char *path, struct file_status *status)
{
    (void)view;
    return stat_for(OWNER_ID, path, status);
}

static int host_read_link(const struct view *view, const char *path, struct text *target)
{
    (void)view;
    char bytes[PATH_MAX];
    ssize_t length = readlink(path, bytes, sizeof bytes);
    if (length < 0)
        return -1;
    text_add_bytes(target, bytes, (size_t)length);
    return 0;
}

/* getdents64(2) returns records that match struct dirent in both glibc and musl on 64 bits. */
static int report_entry(int directory, const struct dirent *entry,
                        void (*found)(void *context, const char *name, enum file_type type),
                        void *context)
{
    struct stat status;
    status.st_mode = (mode_t)DTTOIF(entry->d_type);
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
        return 0;
    if (entry->d_type == DT_UNKNOWN &&
        fstatat(directory, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    found(context, entry->d_name, type_of(status.st_mode));
    return 0;
}

/* opendir(3) is avoided because it adds an fstat and a large allocation for each directory. */
static int host_list(const struct view *view, const char *path,
                     void (*found)(void *context, const char *name, enum file_type type),
                     void *context)
{
    (void)view;
    SCOPED_FD directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0)
        return -1;
    alignas(struct dirent) char block[8192];
    long length;
    while ((length = syscall(SYS_getdents64, directory, block,
                             sizeof block - sizeof(struct dirent))) > 0) {
        for (long at = 0; at < length;) {
            const struct dirent *entry = (const void *)(block + at);
            if (report_entry(directory, entry, found, context) < 0)
                return -1;
            if (entry->d_off == INT64_MAX) /* ext4 marks the end so, which saves the last call. */
                return 0;
            at += entry->d_reclen;
        }
    }
    return (int)length;
}

static int host_read(const struct view *view, const char *path, struct text *content)
{
    (void)view;
    /* O_NONBLOCK is needed in case a FIFO has taken the file's place. */
    SCOPED_FD fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -1 : read_all(fd, content, SMALL_FILE_LIMIT);
}

/* Any failure other than the directory's own refusal counts as success, so that the name is
 * reserved. */
static int host_can_create(const struct view *view, const char *path)
{
    (void)view;
    SCOPED_FD directory = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    /* glibc would try faccessat2, and a container's filter may answer that with EPERM. */
    if (directory < 0 || syscall(SYS_faccessat, directory, ".", W_OK | X_OK) == 0)
        return 0;
    return errno == EACCES || errno == EPERM || errno == EROFS ? -1 : 0;
}

struct owner_job {
    const struct view *view;
    view_work *work;
    void *context;
    struct ids caller;
    struct error *error;
    int result;
};

static int run_job(void *argument)
{
    struct owner_job *job = argument;
    SCOPED_FD self = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (self < 0)
        fail_errno(job->error, "cannot open /proc/self");
    else if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        fail_errno(job->error, "cannot tie a child to nsbox");
    else if (ids_map_one(self, (struct ids){OWNER_ID, OWNER_ID}, job->caller, job->error) == 0)
        job->result = job->work(job->view, job->context);
    return 0;
}

/* If job control stopped the child, nsbox would sleep on in clone(2) and could not stop too. */
static pid_t clone_unstoppable(struct owner_job *job, char *stack_top)
{
    sigset_t callers;
    if (process_signal_mask(&callers) < 0)
        return -1;
    process_set_blocked(SIG_BLOCK, SIGTSTP);
    process_set_blocked(SIG_BLOCK, SIGTTIN);
    process_set_blocked(SIG_BLOCK, SIGTTOU);
    pid_t child = clone(run_job, stack_top, CLONE_NEWUSER | CLONE_VM | CLONE_VFORK, job);
    return sigprocmask(SIG_SETMASK, &callers, NULL) < 0 ? -1 : child;
}

/* No process can leave a user namespace, so a child enters it. With CLONE_VM the child writes its
 * results straight into this process's memory. */
static int run_as_owner(const struct view *view, view_work *work, void *context,
                        struct error *error)
{
    struct owner_job job = {view, work, context, {geteuid(), getegid()}, error, -1};
    char *stack =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED)
        return fail_errno(error, "cannot allocate a stack");

    int status = 0;
    pid_t child = clone_unstoppable(&job, stack + STACK_SIZE);
    if (child < 0 || waitpid(child, &status, __WALL) < 0)
        job.result = fail_errno(error, "cannot use a user namespace");
    else if (status)
        job.result = fail(error, "a child was killed or ran out of memory");
    (void)munmap(stack, STACK_SIZE);
    return job.result;
}

static int host_as_owner(const struct view *view, view_work *work, void *context,
                         struct error *error)
{
    if (geteuid() == 0) /* Root would see less in a namespace that maps no other owner. */
        return work(view, context);
    /* Under `user`, a child in a user namespace could be traced while it shares root's memory. */
    if (capability_set_effective(CAP_DAC_READ_SEARCH, true) == 0) {
        int result = work(view, context);
        return capability_set_effective(CAP_DAC_READ_SEARCH, false) < 0
                   ? fail_errno(error, "cannot lower a capability")
                   : result;
    }
    struct view owners = *view;
    owners.stat = owners_stat;
    owners.allows_threads = false; /* The child is no process of libc's own making. */
    return run_as_owner(&owners, work, context, error);
}

struct spellings {
    const char *name;
    unsigned count;
};

static void count_spelling(void *context, const char *name, enum file_type type)
{
    struct spellings *spellings = context;
    (void)type;
    spellings->count += equals_ignoring_case(name, spellings->name);
}

/* Inode numbers alone cannot tell, since a FUSE server may give each spelling its own. */
static bool are_two_files(const char *path, const struct stat *other)
{
    char directory[PATH_MAX];
    struct stat status;
    struct spellings spellings = {path_last_name(path), 0};
    (void)snprintf(directory, sizeof directory, "%.*s", (int)path_parent_length(path), path);
    if (host_list(NULL, directory, count_spelling, &spellings) == 0)
        return spellings.count > 1;
    return errno == EACCES && lstat(path, &status) == 0 && !is_same_file(&status, other);
}

/* Opens `path`, and reads the name of its dentry. */
static int open_dentry(const char *path, char name[PATH_MAX])
{
    SCOPED_FD fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 || readlink(fd_path(fd).text, name, PATH_MAX - 1) < 0 ? -1 : take_fd(&fd);
}

/*
 * The first name is read before the second lookup, because d_splice_alias renames a directory's one
 * dentry to each new spelling, which it does for no file.
 */
static bool share_a_dentry(const char *path, const char *other)
{
    char first_name[PATH_MAX] = "", second_name[PATH_MAX] = "";
    SCOPED_FD first = open_dentry(path, first_name);
    SCOPED_FD second = open_dentry(other, second_name);
    return first >= 0 && second >= 0 && strcmp(first_name, second_name) == 0;
}

/* On an ordinary file system this costs one failed lstat(2). */
static int host_letter_case(const struct view *view, const char *path)
{
    (void)view;
    char other[PATH_MAX];
    struct stat status;
    const char *name = path_last_name(path);
    memcpy(other, path, strlen(path) + 1);
    if (!change_one_case(other + (name - path)))
        return CASE_UNKNOWN;
    bool is_found = lstat(other, &status) == 0;
    if (!is_found && errno != ENOENT)
        return -1;
    if (!is_found || are_two_files(path, &status)) /* Some servers fold only ASCII. */
        return has_ascii_letter(name) ? CASE_MATTERS : CASE_UNKNOWN;
    return share_a_dentry(path, other) ? CASE_IGNORED : CASE_IGNORED_BY_SERVER;
}

/* open(2) with O_PATH sends the file system no request. fstat(2) may still succeed from the
 * kernel's cache, so the directory is listed too. */
static bool host_is_dead_mount(const struct view *view, const char *path)
{
    struct stat status;
    struct spellings unused = {"", 0};
    SCOPED_FD root = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (root < 0 || mount_is_top(root) != 1)
        return false;
    if (fstat(root, &status) < 0)
        return true;
    return host_list(view, path, count_spelling, &unused) < 0 && errno != EACCES;
}

static bool host_may_be_elf(const struct view *view, const char *path)
{
    (void)view;
    char magic[SELFMAG] = "";
    SCOPED_FD fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || read(fd, magic, sizeof magic) < 0)
        return access(path, X_OK) == 0;
    return memcmp(magic, ELFMAG, SELFMAG) == 0;
}

const struct view host_view = {
    .stat = host_stat,
    .read_link = host_read_link,
    .list = host_list,
    .read = host_read,
    .can_create = host_can_create,
    .as_owner = host_as_owner,
    .allows_threads = true,
    .letter_case = host_letter_case,
    .is_dead_mount = host_is_dead_mount,
    .may_be_elf = host_may_be_elf,
};

int caller_check_descriptors(const int_array *kept, struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        struct stat status;
        if (fstat(fd, &status) < 0)
            return fail_errno(error, "cannot examine descriptor %d", fd);
        if (S_ISDIR(status.st_mode))
            return fail(error, "descriptor %d is a directory, and would lead around the mounts",
                        fd);
    }
    FOR_EACH (fd, kept)
        if (fcntl(*fd, F_GETFD) < 0)
            return fail_errno(error, "keep_fds: descriptor %d", *fd);
    return 0;
}

/* AT_EXECFN is the name that execve(2) was given, so a symlink in it gets protected too. */
static const char *own_binary(const char *start_directory, struct arena *arena)
{
    char path[PATH_MAX];
    const char *name = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    if (path_is_within(name, "/dev/fd") || path_is_within(name, "/proc"))
        return realpath("/proc/self/exe", path) ? arena_copy(arena, path) : NULL;
    return name[0] == '/' ? name : arena_printf(arena, "%s/%s", start_directory, name);
}

static const char *terminal(struct arena *arena)
{
    char path[PATH_MAX];
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (ttyname_r(fd, path, sizeof path) == 0)
            return arena_copy(arena, path);
    return NULL;
}

int caller_describe(struct caller *caller, const char *start_directory, struct arena *arena,
                    struct error *error)
{
    struct utsname system;
    if (uname(&system) < 0)
        return fail_errno(error, "cannot read the host name");
    *caller = (struct caller){
        .start_directory = start_directory,
        .environment = environ,
        .own_binary = own_binary(start_directory, arena),
        .terminal = terminal(arena),
        .host_name = arena_copy(arena, system.nodename),
        .pid = getpid(),
        .uid = geteuid(),
        .gid = getegid(),
        .landlock_abi = landlock_query_abi(error),
    };
    return caller->landlock_abi < 0 ? -1 : 0;
}
