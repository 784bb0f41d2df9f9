/*
 * The totals are enforced by a tree of cgroups (version 2) that each run makes for itself:
 *
 *   nsbox-PID         the limits of the caller's cgroup, if the tree is beside that one
 *     helpers         nsbox itself, if it had to leave the caller's cgroup
 *     sandbox         total_memory and total_cpu
 *       command       all three totals, where the command's runtime looks for them
 *       broker
 *
 * The broker allocates for the command, so it shares the memory and the processor time. It has a
 * thread for each waiting call, which bounds it, and a fork bomb cannot take those threads away.
 *
 * Only the root cgroup may have both processes and children with limits; see "no internal
 * processes" in cgroups(7). So the tree goes beneath the caller's cgroup if that is the root, or
 * if nsbox is alone there and can move out. Otherwise it goes beside it.
 *
 * A process of its own, the cleaner, removes the tree when the supervisor ends or is killed.
 */
#include "launcher/supervise/internal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FILE_LIMIT = 1 << 20, RETRY_MS = 2, REMOVAL_MS = 10 * 1000 };

#define TREE_PREFIX "nsbox-"

static const char *const directories[] = {"", "/helpers", "/sandbox", "/sandbox/command",
                                          "/sandbox/broker"};

static const struct {
    const char *key, *controller, *file;
} totals[TOTAL_COUNT] = {
    [TOTAL_MEMORY] = {"total_memory", "memory", "memory.max"},
    [TOTAL_PROCESSES] = {"total_processes", "pids", "pids.max"},
    [TOTAL_CPU] = {"total_cpu", "cpu", "cpu.max"},
};

static const char *path_of(struct cgroup *cgroup, const char *directory, const char *name)
{
    return arena_printf(&cgroup->arena, "%s/%s", directory, name);
}

/* Returns NULL if the file cannot be read. */
static char *get(struct cgroup *cgroup, const char *directory, const char *name)
{
    struct text text = {0};
    int result = read_file(AT_FDCWD, path_of(cgroup, directory, name), &text, FILE_LIMIT);
    char *content = result < 0 ? NULL : arena_copy(&cgroup->arena, text.length ? text.bytes : "");
    text_free(&text);
    return content;
}

static int set(struct cgroup *cgroup, const char *directory, const char *name, const char *value,
               struct error *error)
{
    const char *path = path_of(cgroup, directory, name);
    return write_file(AT_FDCWD, path, value) < 0 ? fail_errno(error, "cannot write %s", path) : 0;
}

static bool has_word(const char *list, const char *word)
{
    for (; list && *list; list += strspn(list, " \n")) {
        size_t length = strcspn(list, " \n");
        if (length == strlen(word) && starts_with(list, word))
            return true;
        list += length;
    }
    return false;
}

/* `sign` is '+' to give the children of `directory` the controllers of the totals, or '-'. */
static int set_controllers(struct cgroup *cgroup, const char *directory, char sign,
                           struct error *error)
{
    const char *enabled = get(cgroup, directory, "cgroup.subtree_control");
    for (size_t i = 0; i < TOTAL_COUNT; i++) {
        const char *change = arena_printf(&cgroup->arena, "%c%s", sign, totals[i].controller);
        if (cgroup->totals[i] && has_word(enabled, totals[i].controller) != (sign == '+') &&
            set(cgroup, directory, "cgroup.subtree_control", change, error) < 0)
            return -1;
    }
    return 0;
}

static int move_processes(struct cgroup *cgroup, const char *from, const char *to,
                          struct error *error)
{
    char *rest = get(cgroup, from, "cgroup.procs");
    for (const char *pid; (pid = strsep(&rest, "\n")) && *pid;)
        if (set(cgroup, to, "cgroup.procs", pid, error) < 0 && errno != ESRCH)
            return -1;
    return 0;
}

/* ---- Removing the tree ---- */

/* rmdir(2) fails with EBUSY for as long as a cgroup has a process. */
static int remove_directories(struct cgroup *cgroup, const char *tree, size_t first, int wait_ms)
{
    int64_t deadline = now_ms() + wait_ms;
    for (size_t i = COUNT_OF(directories); i-- > first;) {
        const char *path = arena_printf(&cgroup->arena, "%s%s", tree, directories[i]);
        while (rmdir(path) < 0 && errno != ENOENT) {
            if (errno != EBUSY || ms_until(deadline) == 0)
                return -1;
            (void)poll(NULL, 0, RETRY_MS);
        }
    }
    return 0;
}

static int remove_tree(struct cgroup *cgroup)
{
    struct error ignored; /* Whatever fails here makes the last step fail. */
    if (cgroup->moves_out) {
        (void)remove_directories(cgroup, cgroup->tree, 2, REMOVAL_MS);
        (void)set_controllers(cgroup, cgroup->tree, '-', &ignored);
        (void)set_controllers(cgroup, cgroup->own, '-', &ignored);
        (void)move_processes(cgroup, path_of(cgroup, cgroup->tree, "helpers"), cgroup->own,
                             &ignored);
    }
    return remove_directories(cgroup, cgroup->tree, 0, REMOVAL_MS);
}

static bool is_abandoned(const struct dirent *entry)
{
    unsigned long long pid;
    if (!starts_with(entry->d_name, TREE_PREFIX))
        return false;
    const char *number = entry->d_name + strlen(TREE_PREFIX);
    return parse_number(number, strlen(number), INT_MAX, &pid) &&
           ((pid_t)pid == getpid() || (kill((pid_t)pid, 0) < 0 && errno == ESRCH));
}

/* These are the trees of runs whose cleaner was killed too. */
static void remove_abandoned_trees(struct cgroup *cgroup)
{
    string_array names = {0};
    SCOPED_FD parent = open(cgroup->parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    (void)list_directory(parent, is_abandoned, &names, &cgroup->arena);
    FOR_EACH (name, &names)
        (void)remove_directories(cgroup, path_of(cgroup, cgroup->parent, *name), 0, 0);
    ARRAY_FREE(&names);
}

/* The cleaner reads no input. It needs the one capability because the tree belongs to root. */
static _Noreturn void cleaner_main(struct cgroup *cgroup, const struct launch *launch, int channel)
{
    struct error error;
    struct message message;
    sigset_t all;
    sigfillset(&all);
    process_rename(launch->own_arguments, "cleaner");
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setsid() < 0 ||
        close_other_fds(0, &channel, 1) < 0 ||
        user_become(&launch->user, CAPABILITY_BIT(CAP_DAC_OVERRIDE), &error) < 0 ||
        message_send(channel, MESSAGE_READY, 0) < 0)
        _exit(EXIT_SETUP);
    (void)message_receive(channel, &message, NULL, 0);
    _exit(remove_tree(cgroup) < 0 ? EXIT_SETUP : 0);
}

static int start_cleaner(struct cgroup *cgroup, const struct launch *launch, struct error *error)
{
    int ends[2] = {-1, -1};
    pid_t pid = message_channel(ends) < 0 ? -1 : fork();
    if (pid == 0)
        cleaner_main(cgroup, launch, ends[1]);
    close_fd(&ends[1]);
    cgroup->to_cleaner = ends[0];
    cgroup->cleaner = pid < 0 ? 0 : pid;
    if (pid < 0 || message_await(ends[0], MESSAGE_READY) < 0)
        return fail_errno(error, "cannot start the process that removes the cgroup");
    return 0;
}

/* ---- Making the tree ---- */

static const char *find_mount(struct cgroup *cgroup)
{
    const char *found = NULL;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    for (const struct mntent *entry; mounts && !found && (entry = getmntent(mounts));)
        if (strcmp(entry->mnt_type, "cgroup2") == 0)
            found = arena_copy(&cgroup->arena, entry->mnt_dir);
    if (mounts)
        endmntent(mounts);
    return found;
}

/* nsbox-tls may be running by now. waitid(2) succeeds only for a child. */
static bool are_nsboxs_own(char *processes)
{
    siginfo_t info;
    for (const char *line; (line = strsep(&processes, "\n")) && *line;) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid != getpid() && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0)
            return false;
    }
    return true;
}

static int choose_parent(struct cgroup *cgroup, struct error *error)
{
    const char *mount = find_mount(cgroup);
    char *lines = get(cgroup, "/proc/self", "cgroup"), *line = NULL;
    while ((line = strsep(&lines, "\n")) && !starts_with(line, "0::"))
        continue;
    if (!mount || !line)
        return fail(error, "cgroup v2 is not mounted; run `mount -t cgroup2 none /sys/fs/cgroup`");
    const char *path = line + strlen("0::");
    bool is_top = strcmp(path, "/") == 0;
    cgroup->own = cgroup->parent = arena_printf(&cgroup->arena, "%s%s", mount, is_top ? "" : path);
    char *processes = get(cgroup, cgroup->own, "cgroup.procs");
    if (!processes)
        return fail_errno(error, "cannot read the caller's cgroup %s", cgroup->own);
    if (!get(cgroup, cgroup->own, "cgroup.type")) /* Only the root lacks this file. */
        return 0;
    cgroup->moves_out = are_nsboxs_own(processes) && access(cgroup->own, W_OK) == 0;
    if (!cgroup->moves_out && is_top)
        return fail(error, "%s must be writable and hold no other process; move those into a child",
                    cgroup->own);
    if (!cgroup->moves_out)
        cgroup->parent =
            arena_copy_part(&cgroup->arena, cgroup->own, path_parent_length(cgroup->own));
    return 0;
}

static int check_parent(struct cgroup *cgroup, struct error *error)
{
    const char *available = get(cgroup, cgroup->parent, "cgroup.controllers");
    if (access(cgroup->parent, W_OK) < 0) {
        fail_errno(error, "cannot make a cgroup in %s", cgroup->parent);
        return fail(error,
                    "%s; run nsbox as root, or in a delegated cgroup, as with "
                    "`systemd-run --user --scope -p Delegate=yes nsbox ...`",
                    error->text);
    }
    for (size_t i = 0; i < TOTAL_COUNT; i++)
        if (cgroup->totals[i] && !has_word(available, totals[i].controller))
            return fail(error,
                        "the cgroup %s has no %s controller; add it to cgroup.subtree_control "
                        "above that, or boot with cgroup_no_v1=all if cgroup v1 holds it",
                        cgroup->parent, totals[i].controller);
    return 0;
}

/* A tree beside the caller's cgroup would otherwise escape that cgroup's limits. */
static int copy_callers_limits(struct cgroup *cgroup, struct error *error)
{
    static const char *const files[] = {"memory.max", "memory.high", "memory.swap.max", "pids.max",
                                        "cpu.max",    "cpuset.cpus", "cpuset.mems"};
    for (size_t i = 0; i < COUNT_OF(files) && cgroup->parent != cgroup->own; i++) {
        const char *value = get(cgroup, cgroup->own, files[i]);
        if (value && set(cgroup, cgroup->tree, files[i], value, error) < 0)
            return -1;
    }
    return 0;
}

static int set_totals(struct cgroup *cgroup, const char *sandbox, struct error *error)
{
    const char *command = path_of(cgroup, sandbox, "command");
    for (size_t i = 0; i < TOTAL_COUNT; i++) {
        const char *value = arena_printf(&cgroup->arena, "%" PRIu64, cgroup->totals[i]);
        if (!cgroup->totals[i])
            continue;
        if (set(cgroup, command, totals[i].file, value, error) < 0 ||
            (i != TOTAL_PROCESSES && set(cgroup, sandbox, totals[i].file, value, error) < 0))
            return -1;
    }
    /* memory.max does not count what is swapped out. A kernel without swap lacks the file. */
    if (cgroup->totals[TOTAL_MEMORY] && set(cgroup, sandbox, "memory.swap.max", "0", error) < 0)
        return errno == ENOENT ? 0 : -1;
    return 0;
}

static int open_files(struct cgroup *cgroup, const char *sandbox, struct error *error)
{
    cgroup->command = open(path_of(cgroup, sandbox, "command/cgroup.procs"), O_WRONLY | O_CLOEXEC);
    cgroup->broker = open(path_of(cgroup, sandbox, "broker/cgroup.procs"), O_WRONLY | O_CLOEXEC);
    if (cgroup->totals[TOTAL_MEMORY])
        cgroup->events.fd = open(path_of(cgroup, sandbox, "memory.events"), O_RDONLY | O_CLOEXEC);
    if (cgroup->command < 0 || cgroup->broker < 0 ||
        (cgroup->totals[TOTAL_MEMORY] && cgroup->events.fd < 0))
        return fail_errno(error, "cannot open the cgroup %s", sandbox);
    return 0;
}

static int make_tree(struct cgroup *cgroup, const struct launch *launch, struct error *error)
{
    if (choose_parent(cgroup, error) < 0 || check_parent(cgroup, error) < 0)
        return -1;
    cgroup->tree = arena_printf(&cgroup->arena, "%s/" TREE_PREFIX "%d", cgroup->parent, getpid());
    const char *sandbox = path_of(cgroup, cgroup->tree, "sandbox");
    remove_abandoned_trees(cgroup);
    if (start_cleaner(cgroup, launch, error) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        if (mkdir(arena_printf(&cgroup->arena, "%s%s", cgroup->tree, directories[i]), 0755) < 0)
            return fail_errno(error, "cannot make the cgroup %s%s", cgroup->tree, directories[i]);
    if (cgroup->moves_out &&
        move_processes(cgroup, cgroup->own, path_of(cgroup, cgroup->tree, "helpers"), error) < 0)
        return -1;
    const char *const levels[] = {cgroup->parent, cgroup->tree, sandbox};
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (set_controllers(cgroup, levels[i], '+', error) < 0)
            return -1;
    if (copy_callers_limits(cgroup, error) < 0 || set_totals(cgroup, sandbox, error) < 0)
        return -1;
    return open_files(cgroup, sandbox, error);
}

int cgroup_open(struct cgroup *cgroup, const struct launch *launch, struct error *error)
{
    *cgroup = (struct cgroup){launch->plan->totals, .command = -1, .broker = -1, .events.fd = -1};
    for (size_t i = 0; i < TOTAL_COUNT; i++)
        if (cgroup->totals[i])
            return make_tree(cgroup, launch, error) < 0 ? fail_within(error, "%s", totals[i].key)
                                                        : 0;
    return 0;
}

/* ---- While the command runs, and after it ---- */

static void report_kills(struct cgroup *cgroup)
{
    static const char label[] = "\noom_kill ";
    char events[512] = "";
    const char *line =
        pread(cgroup->events.fd, events, sizeof events - 1, 0) > 0 ? strstr(events, label) : NULL;
    unsigned long kills = line ? strtoul(line + strlen(label), NULL, 10) : 0;
    if (kills <= cgroup->kills)
        return;
    print_warning("out of memory: the kernel killed %lu of the sandbox's processes "
                  "(total_memory is %" PRIu64 "K)",
                  kills - cgroup->kills, cgroup->totals[TOTAL_MEMORY] >> 10);
    cgroup->kills = kills;
}

static void on_events(struct watch *watch, uint32_t events)
{
    (void)events;
    report_kills(CONTAINER_OF(watch, struct cgroup, events));
}

int cgroup_watch(struct cgroup *cgroup, const struct loop *loop)
{
    cgroup->events.ready = on_events;
    return cgroup->events.fd < 0 ? 0 : loop_watch(loop, &cgroup->events, EPOLLPRI);
}

void cgroup_close(struct cgroup *cgroup)
{
    if (!cgroup->cleaner)
        return;
    report_kills(cgroup);
    (void)shutdown(cgroup->to_cleaner, SHUT_WR);
    if (process_wait(cgroup->cleaner) != 0 && remove_tree(cgroup) < 0)
        print_warning("cannot remove the cgroup %s: %s; the next run will", cgroup->tree,
                      strerror(errno));
    arena_free(&cgroup->arena);
}
