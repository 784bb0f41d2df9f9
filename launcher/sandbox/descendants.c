/*
 * With no PID namespace, the sandbox's processes are the descendants of a subreaper
 * (PR_SET_CHILD_SUBREAPER), which none of them can leave. They are found in /proc, and signalled
 * through their directories there, so a PID that has been reused meanwhile is never hit.
 */
#include "launcher/sandbox/internal.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct kin {
    pid_t parent, group;
};

static int open_process(pid_t pid)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d", pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* The name, which may hold any byte, is followed by the state, the parent and the group. */
static int read_kin(int process, struct kin *kin)
{
    char line[256] = "";
    SCOPED_FD fd = openat(process, "stat", O_RDONLY | O_CLOEXEC);
    char *at = fd < 0 || read(fd, line, sizeof line - 1) < 0 ? NULL : strrchr(line, ')');
    if (!at || strlen(at) < strlen(") S 0 0"))
        return -1;
    kin->parent = (pid_t)strtol(at + strlen(") S"), &at, 10);
    kin->group = (pid_t)strtol(at, NULL, 10);
    return 0;
}

/* If an ancestor exits during the walk, the process has a new parent, and the walk starts over. */
static int descends(int process, pid_t ancestor)
{
    enum { ATTEMPTS = 4 };
    struct kin kin;
    for (int i = 0; i < ATTEMPTS; i++) {
        int result = read_kin(process, &kin);
        if (result < 0)
            return -1;
        while (result == 0 && kin.parent > 1 && kin.parent != ancestor) {
            SCOPED_FD parent = open_process(kin.parent);
            result = read_kin(parent, &kin);
        }
        if (result == 0)
            return kin.parent == ancestor;
    }
    return 0;
}

int descendants_include(pid_t ancestor, pid_t pid)
{
    SCOPED_FD process = open_process(pid);
    return descends(process, ancestor);
}

static bool is_number(const struct dirent *entry)
{
    return isdigit((unsigned char)entry->d_name[0]);
}

int descendants_signal(pid_t ancestor, pid_t group, pid_t spared, int number)
{
    string_array names = {0};
    struct arena arena = {0};
    int count = 0;
    SCOPED_FD proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    (void)list_directory(proc, is_number, &names, &arena);
    for (size_t i = 0; i < names.count; i++) {
        struct kin kin;
        /* A parent should get its signal before it sees a child die of the same. But SIGKILL
         * starts with the newest, to catch a process that keeps forking and exiting. */
        const char *name = names.items[number == SIGKILL ? names.count - 1 - i : i];
        pid_t pid = (pid_t)strtol(name, NULL, 10);
        SCOPED_FD process = pid == spared ? -1 : open_process(pid);
        if (group && (read_kin(process, &kin) < 0 || kin.group != group))
            continue;
        if (descends(process, ancestor) > 0)
            count += syscall(SYS_pidfd_send_signal, process, number, NULL, 0) == 0;
    }
    ARRAY_FREE(&names);
    arena_free(&arena);
    return count;
}

/*
 * Under hidepid, /proc does not list a process that is not dumpable, but its parent's entry does.
 * A child keeps its PID until it is reaped.
 */
static void kill_children(void)
{
    struct text list = {0};
    if (read_file(AT_FDCWD, "/proc/thread-self/children", &list, INT_MAX) == 0) {
        char *at = list.bytes;
        for (pid_t pid; at && (pid = (pid_t)strtol(at, &at, 10)) > 0;)
            kill(pid, SIGKILL);
    }
    text_free(&list);
}

int descendants_kill(void)
{
    int killed = 0, status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) >= 0;) {
        if (pid > 0) {
            killed += WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        } else {
            (void)descendants_signal(getpid(), 0, 0, SIGKILL);
            kill_children();
            (void)poll(NULL, 0, 1);
        }
    }
    return killed;
}
