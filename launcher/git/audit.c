/*
 * A mount cannot protect a repository that does not exist yet. So where there is no broker, or it
 * has died, those that the command makes are made harmless after the run. This file finds them;
 * repository.c and work_tree.c deal with each.
 *
 * A change leaves no trace in the directories above it, and fanotify(7) lets only root watch a
 * whole mount, so every directory of the writable trees has to be visited. Every run's exit waits
 * for it:
 *
 *  - No file is looked at, only the names and types that getdents64(2) gives.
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
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "launcher/git/internal.h"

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
    bool has_rules;             /* beneath it */
    enum git_directory_state state;
    enum git_area area;
    bool is_new;       /* It, or a parent within the git directory, may have been moved here. */
    struct text names; /* of the subdirectories, each with its NUL */
    size_t next;       /* the offset of the first name that is still to be visited */
};

struct audit_walk {
    const struct git_audit *audit;
    ARRAY(struct level) levels;
    struct text path;
    size_t visits;
    atomic_int *idle_cores; /* shared by all the processes; NULL until the first fork */
    bool is_child;
    int_array children;
};

/* As getdents64(2) writes it. */
struct linux_dirent64 {
    uint64_t inode, offset;
    unsigned short length;
    unsigned char type;
    char name[];
};

static struct level *top(const struct audit_walk *walk)
{
    return &walk->levels.items[walk->levels.count - 1];
}

static void report_error(const struct audit_walk *walk)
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

struct listing_summary {
    bool has_marker, has_dot_git, has_symlinks;
};

static struct listing_summary list(const struct audit_walk *walk, struct level *level)
{
    _Alignas(struct linux_dirent64) char buffer[32768];
    struct listing_summary listing = {0};
    long size;
    while ((size = syscall(SYS_getdents64, level->fd, buffer, sizeof buffer)) > 0) {
        for (const char *at = buffer; at < buffer + size;) {
            const struct linux_dirent64 *entry = (const void *)at;
            const char *name = entry->name;
            at += entry->length;
            listing.has_marker |= git_is_marker_name(name);
            listing.has_dot_git |= *name == '.' && strcasecmp(name, ".git") == 0;
            listing.has_symlinks |= entry->type == DT_LNK || entry->type == DT_UNKNOWN;
            if ((entry->type == DT_DIR || entry->type == DT_UNKNOWN) && strcmp(name, ".") != 0 &&
                strcmp(name, "..") != 0)
                text_add_bytes(&level->names, name, strlen(name) + 1);
        }
    }
    if (size < 0)
        report_error(walk);
    return listing;
}

static void list_and_check(const struct audit_walk *walk, struct level *level)
{
    const char *path = walk->path.bytes;
    struct listing_summary listing = list(walk, level);
    if (listing.has_marker)
        level->state = git_check_directory(walk->audit, level->fd, path, listing.has_symlinks);
    if (listing.has_dot_git)
        git_check_work_tree(walk->audit, level->fd, path);
    /* A submodule's own check has dealt with its symlinks, and allows some. */
    if (listing.has_symlinks && level->area &&
        (level->is_new || git_changed_since(walk->audit->start, &level->status)) &&
        !(level->state != GIT_NO_DIRECTORY && top(walk)->area == GIT_AREA_NESTED &&
          !git_is_worktrees(path)))
        git_check_symlinks(walk->audit, level->fd, path, level->is_new || git_is_worktrees(path));
}

static void enter(struct audit_walk *walk, struct level level)
{
    const struct level *parent = walk->levels.count ? top(walk) : NULL;
    bool is_same_system = parent && parent->status.st_dev == level.status.st_dev;
    level.counts_subdirectories =
        is_same_system ? parent->counts_subdirectories : counts_subdirectories(level.fd);
    level.path_length = walk->path.length;
    list_and_check(walk, &level);
    if (walk->levels.count > MAX_OPEN_LEVELS)
        close_fd(&top(walk)->fd);
    ARRAY_PUSH(&walk->levels, level);
}

static void leave(struct audit_walk *walk)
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

/* All that matters in an unchanged directory comes with a HEAD or with a subdirectory. */
static bool is_plain_leaf(const struct audit_walk *walk, const char *name,
                          const struct stat *status)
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
    return !git_lstat(parent->fd, head, &unused) && errno == ENOENT;
}

/* The command could enter a directory that it may search, or whose mode it has changed. */
static bool was_unsearchable(const struct audit_walk *walk, const char *name,
                             const struct stat *status)
{
    if (status->st_uid == geteuid())
        return !(status->st_mode & S_IXUSR) && !git_changed_since(walk->audit->start, status);
    return faccessat(top(walk)->fd, name, R_OK | X_OK, 0) < 0 &&
           (!git_changed_since(walk->audit->start, status) ||
            faccessat(top(walk)->fd, name, W_OK | X_OK, 0) < 0);
}

/* Returns false for what is read-only, hidden or exempt. */
static bool step_to(struct audit_walk *walk, const char *name, struct level *level)
{
    const struct git_audit *audit = walk->audit;
    text_cut(&walk->path, top(walk)->path_length);
    text_add(&walk->path, walk->path.length > 1 ? "/" : "");
    text_add(&walk->path, name);
    const char *path = walk->path.bytes;
    const struct access_rule *rule =
        top(walk)->has_rules ? plan_first_rule_within(audit->plan, path) : NULL;
    level->has_rules = rule != NULL;
    if (rule && !rule_writes_to_host(rule) && strcmp(rule->path, path) == 0)
        return false;
    return walk->levels.count > MAX_OPEN_LEVELS || !path_is_exempt(audit->plan, path, "");
}

static void note_place_in_git_directory(const struct audit_walk *walk, const char *name,
                                        struct level *level)
{
    const struct level *parent = top(walk);
    bool is_in_git_directory = parent->state != GIT_NO_DIRECTORY;
    level->area = git_area_of(parent->area, is_in_git_directory, name);
    if (level->area == GIT_AREA_NESTED && is_in_git_directory && strcmp(name, "hooks") == 0)
        level->area = GIT_AREA_NONE;
    /* A move and a new entry change the ctime alike. To take a commit for a move would cost the
     * user a symlinked objects/pack, so only the areas where symlinks are rare are held to it. */
    bool may_have_moved =
        level->area == GIT_AREA_DATA && git_changed_since(walk->audit->start, &level->status);
    level->is_new =
        level->area && (parent->is_new || parent->state == GIT_NEW_DIRECTORY || may_have_moved);
}

static void visit(struct audit_walk *walk, const char *name)
{
    struct level level = {.fd = -1, .mode = -1};
    int parent = top(walk)->fd;
    if (!step_to(walk, name, &level))
        return;
    if (!git_lstat(parent, name, &level.status)) {
        report_error(walk);
        return;
    }
    note_place_in_git_directory(walk, name, &level);
    if (!S_ISDIR(level.status.st_mode) ||
        (!level.is_new && is_plain_leaf(walk, name, &level.status)))
        return;
    if (level.status.st_mode & S_IXUSR)
        level.fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (level.fd < 0 && was_unsearchable(walk, name, &level.status))
        return;
    if (level.fd < 0)
        level.fd = git_open_directory(parent, name, &level.mode);
    if (level.fd < 0)
        report_error(walk);
    else
        enter(walk, level);
}

static bool take_core(struct audit_walk *walk)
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

static void keep_every_other_name(struct audit_walk *walk, bool keeps)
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

static void share_work(struct audit_walk *walk)
{
    if (walk->levels.count > MAX_OPEN_LEVELS)
        return;
    FOR_EACH (level, &walk->levels)
        if (level->mode >= 0) /* The first process to restore the mode would lock the other out. */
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

static void walk_tree(struct audit_walk *walk, const struct git_tree *tree)
{
    struct level root = {.has_rules = true};
    text_add(&walk->path, tree->path);
    root.fd = git_open_directory(tree->fd, "", &root.mode);
    if (root.fd >= 0 && fstat(root.fd, &root.status) == 0)
        enter(walk, root);
    else if (errno != EPERM) /* It is another user's, and unsearchable. */
        report_error(walk);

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

static void walk_trees(const struct git_audit *audit)
{
    struct audit_walk walk = {.audit = audit};
    FOR_EACH (tree, &audit->trees)
        if (!walk.is_child && !path_is_exempt(audit->plan, tree->path, ""))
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

/* ---- Before and after the walk ---- */

bool git_audit_is_needed(const struct plan *plan)
{
    FOR_EACH (rule, &plan->rules)
        if (rule_writes_to_host(rule) && !path_is_within(rule->path, "/dev"))
            return true;
    return plan->broker.is_used;
}

/*
 * The start is read off a file, since files are stamped by a clock that lags by up to a tick. From
 * Linux 6.13, a change that follows a stat gets an exact stamp, and no later stamp is below it. So
 * what the user wrote just before the launch does not pass for the command's.
 */
int git_audit_open(struct git_audit *audit, struct error *error)
{
    struct stat status;
    audit->channel[0] = audit->channel[1] = -1;
    audit->notices = memfd_create("notices", MFD_CLOEXEC);
    if (audit->notices < 0 ||
        (audit->plan->broker.is_used && message_channel(audit->channel) < 0) ||
        fcntl(audit->notices, F_SETFL, O_APPEND) < 0 || fstat(audit->notices, &status) < 0 ||
        futimens(audit->notices, NULL) < 0 || fstat(audit->notices, &status) < 0)
        return fail_errno(error, "cannot prepare the check of new git repositories");
    audit->start = status.st_ctim;
    return 0;
}

/* A writable rule directly within another is reached by the walk of that one. */
static bool is_top_of_tree(const struct git_audit *audit, const struct access_rule *rule)
{
    if (!rule_writes_to_host(rule))
        return false;
    const struct access_rule *outer = plan_rule_of_parent(audit->plan, rule->path);
    return outer == rule || !rule_writes_to_host(outer);
}

int git_audit_prepare(struct git_audit *audit, struct error *error)
{
    FOR_EACH (rule, &audit->plan->rules) {
        if (!is_top_of_tree(audit, rule))
            continue;
        int fd = open_resolved(AT_FDCWD, rule->path, O_PATH | O_DIRECTORY | O_CLOEXEC, 0,
                               RESOLVE_NO_SYMLINKS);
        if (fd >= 0)
            ARRAY_PUSH(&audit->trees, (struct git_tree){rule->path, fd});
        else if (errno != ENOTDIR && errno != ENOENT)
            return fail_errno(error, "cannot open %s", rule->path);
    }
    git_open_indexes(audit);
    if (audit->channel[1] >= 0 && message_send(audit->channel[1], GIT_MONITOR_PREPARED, 0) < 0)
        return fail_errno(error, "the mount monitor cannot reach the broker");
    return 0;
}

int git_audit_send(const struct git_audit *audit, enum git_broker_message type, const char *path)
{
    return message_send_payload(audit->channel[0], (int)type, 0, path, strlen(path));
}

const char *git_directory_of_rule(struct arena *arena, const struct access_rule *rule)
{
    bool is_commondir = rule->is_brokered && strcmp(path_last_name(rule->path), "commondir") == 0;
    return is_commondir ? git_parent(arena, rule->path) : NULL;
}

/* A write anywhere may have changed the way to a remote. */
static void check_links_of_launch(const struct git_audit *audit)
{
    FOR_EACH (rule, &audit->plan->rules) {
        struct git_report report = {.audit = audit};
        report.path = git_directory_of_rule(&report.arena, rule);
        SCOPED_FD fd = report.path ? git_open_path(AT_FDCWD, report.path) : -1;
        report.fd = fd;
        if (fd >= 0)
            git_check_links(&report);
        git_report_finish(&report);
    }
}

/*
 * Returns whether the broker has guarded the whole run. It sends its first message before it makes
 * any call, so with none there, the command has written nothing.
 */
static bool check_after_broker(const struct git_audit *audit)
{
    struct pollfd channel = {audit->channel[1], POLLIN, 0};
    struct message message;
    bool has_started = false, is_complete = true;
    if (channel.fd < 0)
        return false;
    if (poll(&channel, 1, 0) == 0)
        return true;
    while (message_receive(channel.fd, &message, NULL, 0) == 0) {
        has_started = true;
        if (message.type == GIT_BROKER_FINISHED) {
            check_links_of_launch(audit);
            return is_complete;
        }
        bool is_new = message.type == GIT_BROKER_MADE;
        if (is_new || message.type == GIT_BROKER_WROTE)
            is_complete &=
                *message.payload == '/' && git_check_written(audit, message.payload, is_new) == 0;
    }
    return !has_started;
}

void git_audit_await_broker(struct git_audit *audit)
{
    audit->was_guarded = check_after_broker(audit);
}

void git_audit_run(const struct git_audit *audit)
{
    if (!audit->was_guarded)
        walk_trees(audit);
    git_check_unreserved_names(audit);
    FOR_EACH (work_tree, &audit->work_trees)
        git_report_stale_files(audit, work_tree);
}

static void print_notices(int notices)
{
    struct text lines = {0};
    if (lseek(notices, 0, SEEK_CUR) <= 0) /* The writers share this offset. */
        return;
    if (lseek(notices, 0, SEEK_SET) < 0 || read_all(notices, &lines, GIT_MAX_TEXT) < 0)
        print_warning("cannot list all that was set aside in git repositories: %s",
                      strerror(errno));
    for (size_t at = 0; at < lines.length; at += strlen(lines.bytes + at) + 1)
        print_warning("%s", lines.bytes + at);
    text_free(&lines);
}

void git_audit_close(struct git_audit *audit)
{
    print_notices(audit->notices);
    close_fd(&audit->notices);
    close_fd(&audit->channel[0]);
    FOR_EACH (tree, &audit->trees)
        close_fd(&tree->fd);
    FOR_EACH (work_tree, &audit->work_trees) {
        close_fd(&work_tree->directory);
        close_fd(&work_tree->index);
    }
    ARRAY_FREE(&audit->trees);
    ARRAY_FREE(&audit->work_trees);
    ARRAY_FREE(&audit->alternates);
    arena_free(&audit->arena);
}
