/*
 * Visits every directory of the writable trees. A change leaves no trace in the directories above
 * it, and only root can watch a whole mount, so none can be left out. Every launch waits for this:
 *
 *  - No file is looked at, only the names and types that getdents64 gives.
 *  - A directory with no subdirectory, as most are, is not even listed; see is_plain_leaf.
 *  - In a large tree, the process forks and the two share what is left.
 *
 * The walk goes by descriptor and keeps its own stack, so no depth is too great for it.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/git/git.h"

enum {
    MAX_OPEN_LEVELS = 64,  /* Deeper ones are closed on the way down and found again by "..". */
    VISITS_PER_FORK = 400, /* A fork costs about as much as a hundred. */
    MAX_PROCESSES = 8,
};

struct level {
    int fd, mode; /* from git_open_directory */
    struct stat status;
    size_t path_length;
    bool counts_subdirectories; /* in st_nlink, on this file system */
    bool has_zones;             /* beneath it */
    struct text names;          /* of the subdirectories, each with its NUL */
    size_t next;                /* the offset of the first name that is still to be visited */
};

struct walk {
    const struct git_audit *audit;
    ARRAY(struct level) levels;
    struct text path;
    size_t visits;
    atomic_int *idle_cores; /* shared by all the processes; NULL until the first fork */
    bool is_child;
    int_array children;
};

/* As getdents64(2) writes it. */
struct record {
    uint64_t inode, offset;
    unsigned short length;
    unsigned char type;
    char name[];
};

static struct level *top(const struct walk *walk)
{
    return &walk->levels.items[walk->levels.count - 1];
}

static void complain(const struct walk *walk)
{
    /* It was removed or replaced meanwhile, or is a dead mount that git cannot enter either. */
    if (errno != ENOENT && errno != ENOTDIR && errno != ENOTCONN && errno != ESTALE)
        git_notice(walk->audit, "cannot check %.1024s for new git repositories: %s",
                   walk->path.bytes, strerror(errno));
}

/* Btrfs always reports 1, and FUSE and network file systems whatever they like. */
static bool counts_subdirectories(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 &&
           (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
            system.f_type == TMPFS_MAGIC);
}

/* Returns whether any name was telling. */
static bool list(const struct walk *walk, struct level *level)
{
    _Alignas(struct record) char buffer[32768];
    bool is_telling = false;
    long size;
    while ((size = syscall(SYS_getdents64, level->fd, buffer, sizeof buffer)) > 0) {
        for (const char *at = buffer; at < buffer + size;) {
            const struct record *record = (const void *)at;
            at += record->length;
            is_telling |= git_is_telling_name(record->name);
            if ((record->type == DT_DIR || record->type == DT_UNKNOWN) &&
                strcmp(record->name, ".") != 0 && strcmp(record->name, "..") != 0)
                text_add_bytes(&level->names, record->name, strlen(record->name) + 1);
        }
    }
    if (size < 0)
        complain(walk);
    return is_telling;
}

static void enter(struct walk *walk, struct level level)
{
    const struct level *parent = walk->levels.count ? top(walk) : NULL;
    bool is_same_system = parent && parent->status.st_dev == level.status.st_dev;
    level.counts_subdirectories =
        is_same_system ? parent->counts_subdirectories : counts_subdirectories(level.fd);
    level.path_length = walk->path.length;
    if (list(walk, &level))
        git_vet(walk->audit, level.fd, walk->path.bytes);
    if (walk->levels.count > MAX_OPEN_LEVELS)
        close_fd(&top(walk)->fd);
    ARRAY_PUSH(&walk->levels, level);
}

static void leave(struct walk *walk)
{
    struct level level = *top(walk);
    struct stat status;
    walk->levels.count--;
    if (walk->levels.count > 0 && top(walk)->fd < 0) {
        struct level *parent = top(walk);
        parent->fd = openat(level.fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fstat(parent->fd, &status) < 0 || !is_same_file(&status, &parent->status))
            close_fd(&parent->fd); /* It was moved, and ".." may lie outside the tree. */
    }
    git_close_directory(&level.fd, level.mode);
    text_free(&level.names);
}

/* All that vet.c looks for in an unchanged directory comes with a HEAD or with a subdirectory. */
static bool is_plain_leaf(const struct walk *walk, const char *name, const struct stat *status)
{
    const struct level *parent = top(walk);
    char head[NAME_MAX + sizeof "/HEAD"];
    struct stat unused;
    size_t length = strlen(name);
    if (status->st_nlink != 2 || status->st_dev != parent->status.st_dev ||
        !parent->counts_subdirectories || length > NAME_MAX ||
        git_changed_since(walk->audit->start, status))
        return false;
    memcpy(mempcpy(head, name, length), "/HEAD", sizeof "/HEAD");
    return fstatat(parent->fd, head, &unused, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT;
}

/* The command could enter a directory that it may search, or whose mode it has changed. */
static bool was_closed(const struct walk *walk, const char *name, const struct stat *status)
{
    if (status->st_uid == geteuid())
        return !(status->st_mode & S_IXUSR) && !git_changed_since(walk->audit->start, status);
    return faccessat(top(walk)->fd, name, R_OK | X_OK, 0) < 0 &&
           (!git_changed_since(walk->audit->start, status) ||
            faccessat(top(walk)->fd, name, W_OK | X_OK, 0) < 0);
}

/* Returns false for what is read-only, hidden or exempt. */
static bool step_to(struct walk *walk, const char *name, struct level *level)
{
    const struct git_audit *audit = walk->audit;
    text_cut(&walk->path, top(walk)->path_length);
    text_add(&walk->path, walk->path.length > 1 ? "/" : "");
    text_add(&walk->path, name);
    const char *path = walk->path.bytes;
    const struct access_rule *zone =
        top(walk)->has_zones ? git_zone_within(audit->plan, path) : NULL;
    level->has_zones = zone != NULL;
    if (zone && !git_zone_is_writable(zone) && strcmp(zone->path, path) == 0)
        return false;
    return walk->levels.count > MAX_OPEN_LEVELS || !audit->is_exempt(audit->plan, path, "");
}

static void visit(struct walk *walk, const char *name)
{
    struct level level = {.fd = -1, .mode = -1};
    int parent = top(walk)->fd;
    if (!step_to(walk, name, &level))
        return;
    if (fstatat(parent, name, &level.status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0) {
        complain(walk);
        return;
    }
    if (!S_ISDIR(level.status.st_mode) || is_plain_leaf(walk, name, &level.status))
        return;
    if (level.status.st_mode & S_IXUSR)
        level.fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (level.fd < 0 && was_closed(walk, name, &level.status))
        return;
    if (level.fd < 0)
        level.fd = git_open_directory(parent, name, &level.mode);
    if (level.fd < 0)
        complain(walk);
    else
        enter(walk, level);
}

static bool take_core(struct walk *walk)
{
    cpu_set_t cores;
    if (!walk->idle_cores) {
        void *shared = mmap(NULL, sizeof *walk->idle_cores, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (shared == MAP_FAILED)
            return false;
        int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
        walk->idle_cores = shared;
        atomic_store(walk->idle_cores, (count < MAX_PROCESSES ? count : MAX_PROCESSES) - 1);
    }
    int idle = atomic_load(walk->idle_cores);
    return idle > 0 && atomic_compare_exchange_strong(walk->idle_cores, &idle, idle - 1);
}

static void keep_every_other_name(struct walk *walk, bool keeps)
{
    FOR_EACH (level, &walk->levels) {
        struct text kept = {0};
        for (size_t size; level->next < level->names.length; level->next += size) {
            const char *name = level->names.bytes + level->next;
            size = strlen(name) + 1;
            if (keeps)
                text_add_bytes(&kept, name, size);
            keeps = !keeps;
        }
        text_free(&level->names);
        level->names = kept;
        level->next = 0;
    }
}

static void share_work(struct walk *walk)
{
    if (walk->levels.count > MAX_OPEN_LEVELS)
        return;
    FOR_EACH (level, &walk->levels)
        if (level->mode >= 0) /* The first to leave would shut the other out. */
            return;
    pid_t child = take_core(walk) ? fork() : -1;
    if (child < 0)
        return;
    if (child > 0) {
        ARRAY_PUSH(&walk->children, child);
    } else {
        walk->is_child = true;
        walk->children.count = 0;
    }
    keep_every_other_name(walk, child == 0);
}

static void walk_tree(struct walk *walk, const struct git_tree *tree)
{
    struct level root = {.has_zones = true};
    text_add(&walk->path, tree->path);
    root.fd = git_open_directory(tree->fd, "", &root.mode);
    if (root.fd >= 0 && fstat(root.fd, &root.status) == 0)
        enter(walk, root);
    else if (errno != EPERM) /* Another user's, and closed. */
        complain(walk);

    while (walk->levels.count > 0) {
        struct level *level = top(walk);
        if (level->next == level->names.length) {
            leave(walk);
            continue;
        }
        const char *name = level->names.bytes + level->next;
        level->next += strlen(name) + 1;
        visit(walk, name);
        if (++walk->visits % VISITS_PER_FORK == 0)
            share_work(walk);
    }
    text_free(&walk->path);
}

void git_walk(const struct git_audit *audit)
{
    struct walk walk = {.audit = audit};
    FOR_EACH (tree, &audit->trees)
        if (!walk.is_child && !audit->is_exempt(audit->plan, tree->path, ""))
            walk_tree(&walk, tree);
    if (walk.idle_cores)
        atomic_fetch_add(walk.idle_cores, 1);
    FOR_EACH (child, &walk.children)
        if (process_wait(*child) != 0)
            git_notice(audit, "the check for new git repositories was cut short");
    if (walk.is_child)
        _exit(0);
    if (walk.idle_cores)
        munmap(walk.idle_cores, sizeof *walk.idle_cores);
    ARRAY_FREE(&walk.levels);
    ARRAY_FREE(&walk.children);
}
