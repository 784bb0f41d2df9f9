/*
 * One random sequence of the calls in seccomp/file_calls.c. Each prints a line with its arguments
 * and its result, and the tree is printed at the end. Paths are made of a few names, so that calls
 * often meet what earlier ones have made.
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/differential/differential.h"
#include "seccomp/file_calls.h"

/* The calls start this far down, so that ".." stays in the writable tree. */
#define PADDING "p/p/p/p/p/p/p/p/p/p/p/p/"
#define DEFAULT_ACL "system.posix_acl_default"
#define PICK(...) pick((const long[]){__VA_ARGS__}, sizeof((long[]){__VA_ARGS__}) / sizeof(long))

/* The sequence keeps what it opens in a few descriptors, its slots, and starts in HOME. */
enum {
    HOME = 19,
    FIRST_SLOT = 20,
    SLOTS = 5,
    PATH_ROOM = 2 * PATH_MAX,
    PAGE = 1 << 16,
    MAX_NUMBER = 512,
    MAX_ATTEMPTS = 100
};

static unsigned short state[3];
static char top[PATH_MAX];
static char *unreadable; /* The page before it can be written. */

struct call {
    const struct file_call *type;
    int number;
    long arguments[7]; /* They count from 1, as in struct file_call. */
    char target[PATH_ROOM], source[PATH_ROOM];
    struct open_how how[2]; /* The second is room for a larger struct. */
    struct sockaddr_un address;
    bool ends_in_symlink;
};

static long below(long limit)
{
    return nrand48(state) % limit;
}

static long pick(const long *choices, size_t count)
{
    return choices[below((long)count)];
}

static long sometimes(long one_in, long value)
{
    return below(one_in) ? 0 : value;
}

static int any_slot(void)
{
    return FIRST_SLOT + (int)below(SLOTS);
}

/* ---- Paths ---- */

static char *add_start(char *end)
{
    static const char *const fd_directories[] = {"/proc/self/fd", "/proc/thread-self/fd",
                                                 "/dev/fd"};
    switch (below(24)) {
    case 0:
        return end + sprintf(end, "%s/" PADDING, top);
    case 1:
        return end + sprintf(end, "/proc/self/root%s/" PADDING, top);
    case 2:
        return stpcpy(end, "/proc/self/cwd/");
    case 3:
    case 4:
        end = stpcpy(end, fd_directories[below(COUNT_OF(fd_directories))]);
        return end + sprintf(end, "/%d/", any_slot());
    default:
        return end;
    }
}

static char *add_name(char *end)
{
    static const char *const names[] = {"a", "b", "c", "d", "e (deleted)", "a", "b",
                                        "c", "d", "a", "b", ".",           ".."};
    if (below(100))
        return stpcpy(end, names[below(COUNT_OF(names))]);
    size_t length = (size_t)PICK(NAME_MAX, NAME_MAX + 1);
    return (char *)memset(end, 'n', length) + length;
}

static void make_path(char path[PATH_ROOM])
{
    char *end = add_start(path);
    if (!below(80))
        for (long length = PATH_MAX - below(8); end - path < length;)
            end = stpcpy(end, "./");
    for (long names = end > path ? PICK(0, 0, 1, 2) : PICK(1, 1, 1, 1, 2, 2, 3); names; names--)
        end = stpcpy(add_name(end), below(20) ? "/" : "//");
    end[below(10) ? -1 : 0] = '\0';
    if (!below(60))
        path[0] = '\0';
}

/* The two sides have different directories, whose names are equally long. */
static void print_path(const char *path)
{
    const char *in_top = strstr(path, top);
    size_t length = strlen(path);
    if (length > 150)
        printf(" (%zu bytes)%s", length, path + length - 12);
    else if (in_top)
        printf(" '%.*sTOP%s'", (int)(in_top - path), path, in_top + strlen(top));
    else
        printf(" '%s'", path);
}

/* A string may end where its page does, or run on into a page that cannot be read. */
static long place(const char *text, bool may_move)
{
    size_t size = strlen(text) + 1;
    long choice = below(100);
    print_path(text);
    if (choice > 3 || !may_move)
        return (long)text;
    printf("@%ld", choice);
    if (choice == 0)
        return PICK(0, (long)unreadable, -1);
    size -= choice == 1;
    return (long)memcpy(unreadable - size, text, size);
}

static mode_t type_at(int directory, const char *path, int flags)
{
    struct stat status;
    return fstatat(directory, path, &status, flags) == 0 ? status.st_mode & S_IFMT : 0;
}

/* Returns the type of the file that the path leads to. */
static mode_t choose_path(struct call *call, struct path_arguments where, char path[PATH_ROOM])
{
    int directory = AT_FDCWD;
    if (where.directory && !below(3))
        directory = below(20) ? any_slot() : (int)PICK(-1, 999);
    make_path(path);
    if (where.directory)
        printf(" %d", directory);
    call->arguments[where.directory] = directory;
    call->arguments[where.path] = place(path, path == call->target || !below(2));
    mode_t type = type_at(directory, path, 0);
    call->ends_in_symlink = S_ISLNK(type_at(directory, path, AT_SYMLINK_NOFOLLOW));
    printf("[%stype %o]", call->ends_in_symlink ? "symlink to " : "", type >> 12);
    return type;
}

/* ---- The other arguments ---- */

static long any_mode(void)
{
    return below(8) ? PICK(0777, 0777, 0755, 0666, 02775, 01777) | 0700 : below(010000);
}

static long open_flags(void)
{
    static const long rare[] = {O_APPEND, O_NONBLOCK, O_CLOEXEC, O_NOFOLLOW, O_DIRECTORY, O_TRUNC,
                                O_EXCL,   O_SYNC,     O_DSYNC,   O_NOATIME,  O_NOCTTY,    O_ASYNC};
    long flags = PICK(O_RDONLY, O_RDONLY, O_WRONLY, O_RDWR);
    flags |= PICK(0, 0, 0, O_CREAT, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_TMPFILE);
    for (size_t i = 0; i < COUNT_OF(rare); i++)
        flags |= sometimes(10, rare[i]);
    return flags | sometimes(6, PICK(O_PATH, O_DIRECT, O_ACCMODE, 1L << 30, 1L << 40));
}

static long any_flags(enum file_call_kind kind)
{
    long unknown = sometimes(30, 1 << 20);
    if (kind == CALL_UNLINK)
        return unknown | sometimes(2, AT_REMOVEDIR);
    if (kind == CALL_RENAME)
        return unknown | PICK(0, RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_EXCHANGE, below(8));
    return unknown | PICK(0, AT_EMPTY_PATH) |
           sometimes(2, kind == CALL_LINK ? AT_SYMLINK_FOLLOW : AT_SYMLINK_NOFOLLOW);
}

static void choose_how(struct call *call, long flags)
{
    struct open_how *how = call->how;
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE || !below(30);
    how->flags = (uint64_t)flags;
    how->mode = has_mode ? (uint64_t)any_mode() : 0;
    how->resolve = (uint64_t)(PICK(0, 0, RESOLVE_BENEATH, RESOLVE_IN_ROOT) |
                              sometimes(2, PICK(RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS,
                                                RESOLVE_NO_SYMLINKS, 1L << below(10))));
    how->resolve &= ~(uint64_t)RESOLVE_CACHED; /* Its result depends on the kernel's caches. */
    if (how->resolve & RESOLVE_IN_ROOT && !(flags & O_PATH))
        how->flags |= O_NONBLOCK;
    how[1].flags = !below(2);
    call->arguments[3] = below(50) ? (long)how : (long)unreadable;
    call->arguments[4] = below(15) ? (long)sizeof *how : PICK(0, sizeof call->how, 1 << 20);
    printf(" %#llo %#llo resolve %#llx size %ld", how->flags, how->mode, how->resolve,
           call->arguments[4]);
}

/* Without O_NONBLOCK, opening one end of a FIFO would wait for ever. */
static void choose_open(struct call *call, mode_t type)
{
    long flags = open_flags();
    if (S_ISFIFO(type) && (flags & O_ACCMODE) != O_RDWR)
        flags |= O_NONBLOCK;
    /* POSIX leaves this undefined, and the broker may refuse it for a file that has no name. */
    if (!(flags & O_ACCMODE) && call->ends_in_symlink)
        flags &= ~O_TRUNC;
    if (S_ISFIFO(type) && !call->type->flags)
        call->arguments[call->type->target.path] = 0;
    call->arguments[call->type->flags] = flags;
    call->arguments[call->type->value] = any_mode() | sometimes(20, S_IFDIR);
    if (call->type->kind == CALL_OPEN_HOW)
        choose_how(call, flags);
}

static void choose_attributes(struct call *call)
{
    /* This is version 2 of the format, with rwx for the owner and the group and r for others. */
    static const uint32_t acl[] = {2, 0x70001, -1U, 0x70004, -1U, 0x40020, -1U};
    static uint64_t value[2] = {0, sizeof acl}, no_attributes[3];
    const struct file_call *type = call->type;
    long *next = &call->arguments[type->target.path + 1 + (type->flags == 3)];
    value[0] = (uintptr_t)acl;
    if (strstr(type->name, "chmod"))
        next[0] = any_mode();
    else if (strstr(type->name, "chown"))
        memcpy(next, (long[]){-1, getgid()}, 2 * sizeof *next);
    else if (strcmp(type->name, "file_setattr") == 0)
        memcpy(next, (long[]){(long)no_attributes, sizeof no_attributes}, 2 * sizeof *next);
    else if (strstr(type->name, "xattrat"))
        memcpy(next, (long[]){(long)DEFAULT_ACL, (long)value, sizeof value}, 3 * sizeof *next);
    else if (strstr(type->name, "xattr"))
        memcpy(next, (long[]){(long)DEFAULT_ACL, (long)acl, sizeof acl}, 3 * sizeof *next);
}

static void choose_address(struct call *call)
{
    size_t length = strnlen(call->target, sizeof call->address.sun_path);
    call->address.sun_family = AF_UNIX;
    memcpy(call->address.sun_path, call->target, length);
    call->arguments[1] = below(10) ? socket(AF_UNIX, SOCK_STREAM, 0) : any_slot();
    call->arguments[2] = length ? (long)&call->address : 0;
    call->arguments[3] = PICK(sizeof call->address, (long)(sizeof(sa_family_t) + length));
}

static void choose_arguments(struct call *call)
{
    const struct file_call *type = call->type;
    long *value = &call->arguments[type->value];
    if (type->source.path)
        choose_path(call, type->source, call->source);
    mode_t found = choose_path(call, type->target, call->target);
    call->arguments[type->flags] = any_flags(type->kind);
    if (type->kind == CALL_OPEN || type->kind == CALL_OPEN_HOW)
        choose_open(call, found);
    else if (type->kind == CALL_TRUNCATE)
        *value = PICK(0, 1, 5000, -1);
    else if (type->kind == CALL_ATTRIBUTES)
        choose_attributes(call);
    else if (type->kind == CALL_MKDIR)
        *value = any_mode();
    else if (type->kind == CALL_MKNOD)
        *value = any_mode() | PICK(0, S_IFREG, S_IFIFO, S_IFIFO, S_IFSOCK, S_IFDIR, S_IFLNK);
    else if (type->kind == CALL_BIND)
        choose_address(call);
    if (type->kind == CALL_SYMLINK) {
        make_path(call->source);
        *value = place(call->source, true);
    } else if (type->value) {
        printf(" value %#lo", *value);
    }
    if (type->flags && type->kind != CALL_OPEN_HOW)
        printf(" flags %#lo", call->arguments[type->flags]);
}

/* ---- Making the calls ---- */

static void print_status(const struct stat *status)
{
    printf(" mode %o links %ld size %ld", status->st_mode, (long)status->st_nlink,
           S_ISREG(status->st_mode) ? (long)status->st_size : 0);
}

static void keep(int fd)
{
    if (dup2(fd, any_slot()) < 0 || close(fd) < 0)
        err(2, "cannot keep a descriptor");
}

/* The broker cannot judge an open file whose path is too long or cannot be searched. */
static void forget_unreachable_files(void)
{
    for (int slot = FIRST_SLOT; slot < FIRST_SLOT + SLOTS; slot++) {
        char name[32], path[PATH_MAX + 1] = "";
        (void)snprintf(name, sizeof name, "/proc/self/fd/%d", slot);
        bool is_unreachable = readlink(name, path, PATH_MAX) < 0 ||
                              (!type_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) && errno == EACCES);
        if (is_unreachable && !S_ISDIR(type_at(slot, "", AT_EMPTY_PATH)))
            close(slot);
    }
}

static void use_descriptor(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        err(2, "fstat");
    printf(" F_GETFL %#o F_GETFD %d", fcntl(fd, F_GETFL), fcntl(fd, F_GETFD));
    print_status(&status);
    if (S_ISREG(status.st_mode))
        printf(" wrote %zd", write(fd, "x", 1));
    keep(fd);
}

static void make_call(struct call *call)
{
    const long *given = call->arguments;
    enum file_call_kind kind = call->type->kind;
    printf("%s", call->type->name);
    choose_arguments(call);
    long result;
    int attempts = MAX_ATTEMPTS;
    /* A scoped openat2(2) fails at ".." if anything on the machine is renamed or mounted then. */
    do
        result = syscall(call->number, given[1], given[2], given[3], given[4], given[5], given[6]);
    while (result < 0 && errno == EAGAIN && --attempts);
    /* The kernel has another errno for AT_EMPTY_PATH on a descriptor that the broker opened. */
    bool has_errno =
        result < 0 && !(kind == CALL_LINK && call->type->flags && given[5] & AT_EMPTY_PATH);
    printf(" = %ld %s", result, has_errno ? strerror(errno) : "");
    if (result >= 0 && (kind == CALL_OPEN || kind == CALL_OPEN_HOW))
        use_descriptor((int)result);
    if (kind == CALL_BIND && given[1] >= 0 && given[1] < FIRST_SLOT)
        keep((int)given[1]);
    putchar('\n');
}

/* Goes deeper than the kernel can name a directory. */
static void descend(void)
{
    char name[NAME_MAX + 1] = "";
    memset(name, 'n', NAME_MAX);
    for (long depth = 15 + below(4); depth && mkdir(name, 0777) == 0 && chdir(name) == 0;)
        depth--;
}

/* Changes the state that the calls depend on. */
static void change_state(void)
{
    int ends[2];
    long choice = below(100);
    if (choice < 30)
        umask((mode_t)PICK(0, 022, 077, 027, below(01000)));
    else if (choice < 45)
        printf("fchdir = %d\n", fchdir(any_slot()));
    else if (choice < 70)
        printf("chdir = %d\n", fchdir(HOME));
    else if (choice < 90)
        close(any_slot());
    else if (choice < 94)
        keep(memfd_create("memory", 0));
    else if (choice < 98 && pipe(ends) == 0 && close(ends[1]) == 0)
        keep(ends[0]);
    else
        descend();
}

/* The policies that lack openat2(2) include those that lack setxattrat(2) and its like. */
static bool is_worth_making(const struct file_call *type, bool has_openat2)
{
    bool is_recent =
        type->kind == CALL_OPEN_HOW || (type->kind == CALL_ATTRIBUTES && !type->attribute);
    return type->kind <= CALL_LINK && type->kind != CALL_CONNECT && type->target.path &&
           (has_openat2 || !is_recent);
}

/* The many calls that change attributes would crowd out the others. */
static void *make_calls(void *has_openat2)
{
    for (int made = 0; made < CALLS_PER_SEQUENCE;) {
        int number = (int)below(MAX_NUMBER);
        const struct file_call *type = file_call_find(number, false);
        if (!type || !is_worth_making(type, *(bool *)has_openat2))
            continue;
        bool is_open = type->kind == CALL_OPEN_HOW || (type->kind == CALL_OPEN && type->flags);
        if (!is_open && below(type->kind == CALL_ATTRIBUTES ? 12 : 3))
            continue;
        if (!below(15))
            change_state();
        make_call(&(struct call){.type = type, .number = number});
        forget_unreachable_files();
        made++;
    }
    return NULL;
}

static void print_and_remove(int parent, const char *name)
{
    char target[PATH_MAX] = "";
    struct stat status;
    struct dirent **entries;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        err(2, "cannot examine %s", name);
    print_path(name);
    print_status(&status);
    if (readlinkat(parent, name, target, sizeof target - 1) > 0)
        print_path(target);
    putchar('\n');
    if (S_ISDIR(status.st_mode)) {
        if (fchmodat(parent, name, 0700, 0) < 0)
            err(2, "cannot open up %s", name);
        SCOPED_FD directory = openat(parent, name, O_RDONLY | O_DIRECTORY);
        int count = fchdir(directory) < 0 ? -1 : scandir(".", &entries, NULL, alphasort);
        printf("%d entries, ACL of %zd\n", count, fgetxattr(directory, DEFAULT_ACL, NULL, 0));
        for (int i = 0; i < count; i++)
            if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0)
                print_and_remove(directory, entries[i]->d_name);
    }
    if (unlinkat(parent, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) < 0)
        err(2, "cannot remove %s", name);
}

/* Some sequences run in a second thread, and some in a process that is not dumpable. */
static void run_in_child(bool has_openat2)
{
    pthread_t thread;
    char *pages = mmap(NULL, (size_t)2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, PAGE, PROT_READ | PROT_WRITE) < 0 ||
        !getcwd(top, sizeof top) || prctl(PR_SET_DUMPABLE, below(4) != 0) < 0)
        err(2, "cannot prepare a sequence");
    unreadable = pages + PAGE;
    for (size_t i = 0; i < strlen(PADDING) / 2; i++)
        if (mkdir("p", 0777) < 0 || chdir("p") < 0)
            err(2, "cannot make a directory");
    SCOPED_FD home = open(".", O_PATH);
    if (dup2(home, HOME) < 0)
        err(2, "cannot keep the directory");
    if (below(3))
        make_calls(&has_openat2);
    else if (pthread_create(&thread, NULL, make_calls, &has_openat2) || pthread_join(thread, NULL))
        errx(2, "cannot run a thread");
    print_and_remove(open(top, O_PATH), "p");
    (void)fputs(END_OF_SEQUENCE, stdout);
}

void run_sequence(unsigned seed, bool has_openat2)
{
    (void)fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        memcpy(state, (unsigned short[]){1, (uint16_t)seed, (uint16_t)(seed >> 16)}, sizeof state);
        run_in_child(has_openat2);
        exit(0);
    }
    if (child < 0 || process_wait(child) != 0)
        errx(2, "the sequence of seed %u did not end", seed);
}
