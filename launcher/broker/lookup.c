/*
 * Resolves a path as the kernel would for the task (path_resolution(7)), down to a descriptor of
 * the parent directory and one name in it. The kernel then says where that directory is. So what
 * is judged is what is acted on, however the command changes its memory or its symlinks meanwhile.
 *
 * A path with no symlink takes one openat2(2). Any other is walked one component at a time, because
 * /proc/self must mean the task and not the broker.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "launcher/resolve/resolve.h"

#define DELETED " (deleted)"

enum {
    MAX_SYMLINKS = 40, /* This is the kernel's MAXSYMLINKS. */
    MAX_FDINFO = 1 << 16,
    PROC_MAGIC = 0x9fa0,
    PROC_ROOT_INODE = 1,
    HANDLE = O_PATH | O_CLOEXEC,
    SCOPES = RESOLVE_BENEATH | RESOLVE_IN_ROOT,
    /* Steps return this, or 0 once the lookup is complete, or an errno. */
    GO_ON = -1,
};

struct walk {
    struct task *task;
    struct lookup *lookup;
    int here;
    int root; /* It is -1 while that is the broker's own root, where the kernel stops "..". */
    struct text text;
    const char *rest; /* It points into `text`. */
    unsigned symlinks;
};

int examine(int directory, const char *name, struct statx *status)
{
    return (int)syscall(SYS_statx, directory, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
                        STATX_BASIC_STATS | STATX_BTIME, status);
}

bool is_same_inode(const struct statx *one, const struct statx *other)
{
    return one->stx_ino == other->stx_ino && one->stx_dev_major == other->stx_dev_major &&
           one->stx_dev_minor == other->stx_dev_minor;
}

mode_t lookup_type(const struct lookup *lookup)
{
    return lookup->exists ? lookup->status.stx_mode & S_IFMT : 0;
}

static int read_symlink(int directory, const char *name, char target[PATH_MAX])
{
    ssize_t length = readlinkat(directory, name, target, PATH_MAX - 1);
    if (length < 0)
        return -1;
    target[length] = '\0';
    return 0;
}

int name_descriptor(const struct server *server, int fd, char path[PATH_MAX])
{
    char name[32];
    (void)snprintf(name, sizeof name, "self/fd/%d", fd);
    return read_symlink(server->proc, name, path);
}

static bool is_on_procfs(int fd)
{
    struct statfs mount;
    return fstatfs(fd, &mount) == 0 && mount.f_type == PROC_MAGIC;
}

static void add_name(char path[LONG_PATH], const char *name)
{
    size_t end = path[1] ? strlen(path) : 0;
    (void)snprintf(path + end, LONG_PATH - end, "/%s", name);
}

/*
 * Where the host's /proc is in view, the command can name the broker's directory in it. procfs lets
 * a process open all of its own files, so the broker would hand over its memory and descriptors.
 * With no namespaces, Landlock lets it open init's too.
 */
static bool is_brokers_own(const struct server *server, int directory, const char *path)
{
    char probe[LONG_PATH + 16];
    for (const char *name = path; *name++ == '/'; name += strcspn(name, "/")) {
        int length = (int)strspn(name, "0123456789");
        if (!length || (name[length] && name[length] != '/'))
            continue;
        if (!is_on_procfs(directory))
            return false;
        (void)snprintf(probe, sizeof probe, "%.*sself/task/%.*s", (int)(name - path), path, length,
                       name);
        if (access(probe, F_OK) == 0 || (server->init && strtol(name, NULL, 10) == server->init))
            return true;
    }
    return false;
}

/* The kernel names no directory deeper than PATH_MAX. No rule is that deep either. */
static int name_directory(const struct server *server, int directory, struct lookup *lookup)
{
    SCOPED_FD ancestor = -1;
    lookup->is_deep = false;
    while (name_descriptor(server, lookup->is_deep ? ancestor : directory, lookup->path) < 0) {
        if (errno != ENAMETOOLONG)
            return errno;
        int above = openat(lookup->is_deep ? ancestor : directory, "..", HANDLE);
        if (above < 0)
            return errno;
        close_fd(&ancestor);
        ancestor = above;
        lookup->is_deep = true;
    }
    if (lookup->path[0] != '/')
        return ENOTDIR;
    if (lookup->is_deep)
        add_name(lookup->path, "...");
    return is_brokers_own(server, directory, lookup->path) ? EACCES : 0;
}

static void find_rule(const struct server *server, struct lookup *lookup)
{
    spell_as_rules(server, lookup->path);
    lookup->rule = plan_rule(server->plan, lookup->path);
    lookup->read_glob = matches_find_glob(server, lookup);
    lookup->existing = lookup->exists ? strlen(lookup->path) : path_parent_length(lookup->path);
}

/* Ends the lookup at `leaf` in the directory, which it takes over. */
static int finish(const struct server *server, struct lookup *lookup, int *directory)
{
    lookup->parent = take_fd(directory);
    int error = name_directory(server, lookup->parent, lookup);
    if (error)
        return error;
    if (strcmp(lookup->leaf, ".") != 0)
        add_name(lookup->path, lookup->leaf);
    find_rule(server, lookup);
    return 0;
}

/* Returns 0 or an errno. */
static int examine_leaf(struct lookup *lookup, int directory)
{
    lookup->exists = examine(directory, lookup->leaf, &lookup->status) == 0;
    return lookup->exists || errno == ENOENT ? 0 : errno;
}

/* The calls that create or remove a name never follow it, even with a trailing slash. */
static bool must_follow(const struct lookup *lookup)
{
    bool slash_follows = !(lookup->use & (USE_CREATE | USE_REMOVE));
    return S_ISLNK(lookup_type(lookup)) &&
           (lookup->has_slash ? slash_follows : lookup->use & USE_FOLLOW);
}

static bool is_dots(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* Keeps the path as far as it is known, since a report should name all of it. */
static int stop_short(struct walk *walk, int error)
{
    struct lookup *lookup = walk->lookup;
    const struct server *server = walk->task->server;
    if (!server->reports || (error != ENOENT && error != EACCES) ||
        name_directory(server, walk->here, lookup) != 0)
        return error;
    size_t existing = strlen(lookup->path);
    add_name(lookup->path, lookup->leaf);
    char *state = NULL;
    for (char *name = strtok_r((char *)walk->rest, "/", &state); name;
         name = strtok_r(NULL, "/", &state)) {
        if (strcmp(name, "..") == 0)
            return error;
        if (strcmp(name, ".") != 0)
            add_name(lookup->path, name);
    }
    lookup->exists = false;
    find_rule(server, lookup);
    lookup->existing = existing;
    return error;
}

static int move_to(struct walk *walk, int fd)
{
    if (fd < 0)
        return errno;
    close_fd(&walk->here);
    walk->here = fd;
    return GO_ON;
}

static int move_to_root(struct walk *walk)
{
    walk->lookup->is_own_proc = false;
    if (walk->lookup->resolve & RESOLVE_BENEATH)
        return EXDEV;
    return move_to(walk,
                   walk->root < 0 ? open("/", HANDLE) : fcntl(walk->root, F_DUPFD_CLOEXEC, 0));
}

static int step(const struct walk *walk, const char *name)
{
    return open_resolved(walk->here, name, HANDLE | O_NOFOLLOW | O_DIRECTORY, 0,
                         walk->lookup->resolve & RESOLVE_NO_XDEV);
}

static int move_up(struct walk *walk)
{
    struct statx here, root;
    walk->lookup->is_own_proc = false;
    if (walk->root < 0)
        return move_to(walk, step(walk, ".."));
    if (examine(walk->here, "", &here) < 0 || examine(walk->root, "", &root) < 0)
        return errno;
    if (!is_same_inode(&here, &root))
        return move_to(walk, step(walk, ".."));
    if (examine(walk->here, ".", &here) < 0) /* Even this takes the right to search. */
        return errno;
    return walk->lookup->resolve & RESOLVE_BENEATH ? EXDEV : GO_ON;
}

static int push_text(struct walk *walk, const char *target)
{
    struct text joined = {0};
    text_add(&joined, target);
    text_add(&joined, walk->rest);
    text_free(&walk->text);
    walk->text = joined;
    walk->rest = joined.bytes;
    if (target[0] != '/')
        return GO_ON;
    uint64_t limits = walk->lookup->resolve & (RESOLVE_NO_XDEV | RESOLVE_IN_ROOT);
    return walk->symlinks && limits == RESOLVE_NO_XDEV ? EXDEV : move_to_root(walk);
}

/* The broker has a /proc/self only in a procfs of its own PID namespace. */
static int follow_self(struct walk *walk, bool is_thread)
{
    char target[PATH_MAX];
    uint64_t process, thread;
    int level = read_symlink(walk->here, "self", target) == 0 ? 0 : 1;
    if (task_status(walk->task, "NStgid", level, 10, &process) < 0 ||
        task_status(walk->task, "NSpid", level, 10, &thread) < 0)
        return ENOENT;
    int length = snprintf(target, sizeof target, "%d", (int)process);
    if (is_thread)
        (void)snprintf(target + length, sizeof target - (size_t)length, "/task/%d", (int)thread);
    walk->lookup->is_own_proc = true;
    return push_text(walk, target);
}

/* Tries to find a file that was reached through a descriptor under its own name. */
static bool find_by_name(const struct server *server, struct lookup *lookup)
{
    struct statx named;
    const char *name = path_last_name(lookup->path);
    SCOPED_FD parent = open_parent(lookup->path);
    if (parent < 0 || examine(parent, name, &named) < 0 ||
        !is_same_inode(&named, &lookup->status) || is_brokers_own(server, parent, lookup->path))
        return false;
    (void)snprintf(lookup->leaf, sizeof lookup->leaf, "%s", name);
    lookup->parent = take_fd(&parent);
    return true;
}

/* A deleted file is judged by the name that it had, since the host may have saved over it. */
static int finish_at_file(const struct server *server, struct lookup *lookup, int *fd)
{
    lookup->file = take_fd(fd);
    lookup->exists = true;
    if (name_descriptor(server, lookup->file, lookup->path) < 0)
        return errno;
    size_t length = strlen(lookup->path), mark = strlen(DELETED);
    if (lookup->path[0] != '/') { /* It is a pipe or a socket. */
        (void)snprintf(lookup->path, sizeof lookup->path, "/dev/fd");
        lookup->is_foreign = true;
    } else if (!find_by_name(server, lookup)) {
        bool is_deleted = length > mark && strcmp(lookup->path + length - mark, DELETED) == 0;
        if (is_deleted)
            lookup->path[length - mark] = '\0';
        lookup->is_foreign = !is_deleted;
        if (is_brokers_own(server, lookup->file, lookup->path))
            return EACCES;
    }
    find_rule(server, lookup);
    return 0;
}

static int arrive_at(struct walk *walk, int fd)
{
    SCOPED_FD found = fd;
    struct lookup *lookup = walk->lookup;
    if (found < 0 || examine(found, "", &lookup->status) < 0)
        return errno;
    lookup->is_own_proc = false;
    if (*walk->rest || S_ISDIR(lookup->status.stx_mode))
        return move_to(walk, take_fd(&found));
    return finish_at_file(walk->task->server, lookup, &found);
}

static int check_jump(const struct lookup *lookup)
{
    if (lookup->resolve & RESOLVE_NO_MAGICLINKS)
        return ELOOP;
    return lookup->resolve & (SCOPES | RESOLVE_NO_XDEV) ? EXDEV : 0;
}

/*
 * Returns what the task's descriptor `leaf` is open for. The task may have replaced it since `file`
 * was opened through it, so its fdinfo must name the same mount and inode.
 */
static mode_t access_of_descriptor(const struct walk *walk, int file)
{
    static const mode_t modes[] = {S_IRUSR, S_IWUSR, S_IRUSR | S_IWUSR, 0};
    char tasks_name[32], own_name[32], *rest = NULL;
    struct text tasks = {0}, own = {0};
    mode_t access = 0;
    (void)snprintf(tasks_name, sizeof tasks_name, "../fdinfo/%.16s", walk->lookup->leaf);
    (void)snprintf(own_name, sizeof own_name, "self/fdinfo/%d", file);
    if (read_file(walk->here, tasks_name, &tasks, MAX_FDINFO) == 0 &&
        read_file(walk->task->server->proc, own_name, &own, MAX_FDINFO) == 0) {
        const char *line = strstr(tasks.bytes, "flags:"), *inode = strstr(own.bytes, "\nmnt_id:");
        unsigned long flags = line ? strtoul(line + strlen("flags:"), &rest, 8) : O_PATH;
        if (!(flags & O_PATH) && inode && starts_with(rest, inode))
            access = modes[flags & (O_WRONLY | O_RDWR)];
    }
    text_free(&tasks);
    text_free(&own);
    return access;
}

/* A magic link in /proc leads to an open file itself, whatever its text says. */
static int jump(struct walk *walk)
{
    struct lookup *lookup = walk->lookup;
    int error = check_jump(lookup);
    if (!error)
        error = name_directory(walk->task->server, walk->here, lookup);
    if (error)
        return error;
    int file = lookup->is_own_proc ? open_as_tracer(walk->here, lookup->leaf, O_PATH)
                                   : openat(walk->here, lookup->leaf, HANDLE);
    if (file >= 0 && !*walk->rest)
        lookup->inherited_access = access_of_descriptor(walk, file);
    return arrive_at(walk, file);
}

static int follow_in_procfs(struct walk *walk, const char *target)
{
    const char *name = walk->lookup->leaf;
    struct statx directory;
    if (examine(walk->here, "", &directory) < 0)
        return errno;
    if (directory.stx_ino != PROC_ROOT_INODE)
        return jump(walk);
    if (strcmp(name, "self") == 0 || strcmp(name, "thread-self") == 0)
        return follow_self(walk, name[0] == 't');
    return target ? push_text(walk, target) : ENOENT;
}

static void note_protected_symlink(const struct walk *walk)
{
    struct lookup *lookup = walk->lookup;
    if (!walk->task->server->reports || name_directory(walk->task->server, walk->here, lookup) != 0)
        return;
    add_name(lookup->path, lookup->leaf);
    lookup->has_protected_name |= path_is_protected(lookup->path);
}

/* fs.protected_symlinks forbids following some symlinks of other users. The kernel knows which. */
static bool is_forbidden_to_follow(const struct walk *walk, const struct statx *symlink)
{
    return symlink->stx_uid != geteuid() &&
           faccessat(walk->here, walk->lookup->leaf, F_OK, 0) < 0 && errno == EACCES;
}

static int follow(struct walk *walk, const struct statx *symlink, bool is_last)
{
    char target[PATH_MAX];
    struct lookup *lookup = walk->lookup;
    if (++walk->symlinks > MAX_SYMLINKS || lookup->resolve & RESOLVE_NO_SYMLINKS)
        return ELOOP;
    bool has_target = read_symlink(walk->here, lookup->leaf, target) == 0;
    if (is_on_procfs(walk->here))
        return follow_in_procfs(walk, has_target ? target : NULL);
    if (!has_target) /* It has just been replaced, so the same name is looked at again. */
        return push_text(walk, lookup->leaf);
    if (is_last && is_forbidden_to_follow(walk, symlink))
        return EACCES;
    if (strcmp(target, ABSENT_TARGET) != 0) {
        note_protected_symlink(walk);
        return push_text(walk, target);
    }
    lookup->exists = false; /* It is a mask, which stands for a name that is absent. */
    return is_last ? finish(walk->task->server, lookup, &walk->here) : stop_short(walk, ENOENT);
}

/* Only the task itself can search its /proc/PID/fd if it is not dumpable. */
static int recover(struct walk *walk, int error, bool is_last)
{
    struct lookup *lookup = walk->lookup;
    unsigned long long number;
    if (error != EACCES || !lookup->is_own_proc ||
        !parse_number(lookup->leaf, strlen(lookup->leaf), INT_MAX, &number))
        return stop_short(walk, error);
    SCOPED_FD fd = task_open(walk->task, (int)number);
    lookup->exists = fd >= 0;
    lookup->status = (struct statx){.stx_mode = S_IFLNK};
    if (is_last && !must_follow(lookup))
        return finish(walk->task->server, lookup, &walk->here);
    if (fd < 0)
        return ENOENT;
    error = check_jump(lookup);
    return error ? error : arrive_at(walk, take_fd(&fd));
}

static int visit_directory(struct walk *walk)
{
    struct statx status;
    int fd = step(walk, walk->lookup->leaf);
    if (fd >= 0)
        return move_to(walk, fd);
    if (errno != ENOTDIR)
        return recover(walk, errno, false);
    if (examine(walk->here, walk->lookup->leaf, &status) < 0)
        return errno;
    return S_ISLNK(status.stx_mode) ? follow(walk, &status, false) : ENOTDIR;
}

static int visit_leaf(struct walk *walk)
{
    struct lookup *lookup = walk->lookup;
    lookup->has_slash = *walk->rest == '/';
    int error = examine_leaf(lookup, walk->here);
    if (error)
        return recover(walk, error, true);
    if (must_follow(lookup))
        return follow(walk, &lookup->status, true);
    return finish(walk->task->server, lookup, &walk->here);
}

/* Unlike a final ".", this takes no right to search the directory. */
static int end_at_directory(struct walk *walk)
{
    struct lookup *lookup = walk->lookup;
    memcpy(lookup->leaf, ".", 2);
    lookup->has_slash = false;
    if (examine(walk->here, "", &lookup->status) < 0)
        return errno;
    lookup->exists = S_ISDIR(lookup->status.stx_mode);
    return lookup->exists ? finish(walk->task->server, lookup, &walk->here) : ENOTDIR;
}

static int visit_next(struct walk *walk)
{
    char *leaf = walk->lookup->leaf;
    const char *name = walk->rest + strspn(walk->rest, "/");
    size_t length = strcspn(name, "/");
    walk->rest = name + length;
    if (length >= PATH_MAX)
        return ENAMETOOLONG;
    memcpy(leaf, name, length);
    leaf[length] = '\0';
    if (!length)
        return end_at_directory(walk);
    if (strcmp(leaf, "..") == 0)
        return move_up(walk);
    bool is_last = !walk->rest[strspn(walk->rest, "/")];
    return is_last ? visit_leaf(walk) : visit_directory(walk);
}

/* In a nested user namespace, a task can call chroot(2). */
static int choose_root(struct walk *walk)
{
    if (walk->lookup->resolve & RESOLVE_BENEATH && walk->lookup->text[0] == '/')
        return EXDEV;
    if (walk->lookup->resolve & SCOPES)
        walk->root = task_open(walk->task, walk->lookup->start);
    else if (walk->task->server->plan->allows_user_namespaces)
        walk->root = task_open_root(walk->task);
    else
        return GO_ON;
    return walk->root < 0 ? errno : GO_ON;
}

static int walk_path(struct task *task, struct lookup *lookup)
{
    struct walk walk = {task, lookup, .here = -1, .root = -1, .rest = ""};
    int result = choose_root(&walk);
    if (result == GO_ON && !lookup->text[0]) /* The call had AT_EMPTY_PATH. */
        result = arrive_at(&walk, task_open(task, lookup->start));
    else if (result == GO_ON && lookup->text[0] != '/')
        result = move_to(&walk, task_open(task, lookup->start));
    if (result == GO_ON)
        result = push_text(&walk, lookup->text);
    while (result == GO_ON)
        result = visit_next(&walk);
    close_fd(&walk.here);
    close_fd(&walk.root);
    text_free(&walk.text);
    return result;
}

/* Returns GO_ON for anything but a path with no symlink that ends in an ordinary name. */
static int look_up_plainly(struct task *task, struct lookup *lookup)
{
    char directory[PATH_MAX];
    const char *slash = strrchr(lookup->text, '/');
    const char *name = slash ? slash + 1 : lookup->text;
    if (!*name || is_dots(name) || lookup->resolve || task->server->plan->allows_user_namespaces)
        return GO_ON;
    bool is_absolute = lookup->text[0] == '/';
    SCOPED_FD parent = is_absolute ? -1 : task_open(task, lookup->start);
    if (!is_absolute && parent < 0)
        return errno;
    if (slash) {
        SCOPED_FD start = take_fd(&parent);
        *(char *)mempcpy(directory, lookup->text, (size_t)(name - lookup->text)) = '\0';
        parent = open_resolved(start, directory, HANDLE | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
        if (parent < 0)
            return errno == ENOENT && !task->server->reports ? ENOENT : GO_ON;
    }
    memcpy(lookup->leaf, name, strlen(name) + 1);
    if (examine_leaf(lookup, parent) != 0 || must_follow(lookup))
        return GO_ON;
    return finish(task->server, lookup, &parent);
}

int lookup_run(struct task *task, struct lookup *lookup)
{
    lookup->rule = NULL;
    lookup->read_glob = NULL;
    lookup->has_slash = lookup->exists = lookup->is_deep = lookup->is_foreign = false;
    lookup->is_own_proc = lookup->has_protected_name = false;
    lookup->inherited_access = 0;
    int result = look_up_plainly(task, lookup);
    return result == GO_ON ? walk_path(task, lookup) : result;
}

void lookup_release(struct lookup *lookup)
{
    close_fd(&lookup->parent);
    close_fd(&lookup->file);
}
