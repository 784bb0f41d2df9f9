#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/live/live.h"
#include "launcher/placeholder.h"

#define ASIDE_ENDING ".nsbox-aside~"

enum { USER_ID = 4242, FOREIGN_ID = 4243 };

static uid_t caller_id(const struct mock_tree *tree)
{
    return tree->caller_is_root ? 0 : USER_ID;
}

static int enter_namespaces(const struct mock_tree *tree, struct error *error)
{
    struct ids inside = {caller_id(tree), caller_id(tree)}, outside = {getuid(), getgid()};
    if (unshare(CLONE_NEWNS | (outside.uid ? CLONE_NEWUSER : 0)) < 0)
        return fail_errno(error, "cannot make namespaces for the scenario");
    if (outside.uid == 0)
        return setgroups(0, NULL) < 0 ? fail_errno(error, "cannot drop root's groups") : 0;
    SCOPED_FD self = open("/proc/self", O_PATH | O_CLOEXEC);
    return self < 0 ? fail_errno(error, "cannot open /proc/self")
                    : ids_map_one(self, inside, outside, error);
}

static int mount_host_tmpfs(const char *path)
{
    char options[48];
    (void)snprintf(options, sizeof options, "mode=755,nr_inodes=%d", HOST_INODES);
    return mount("tmpfs", path, "tmpfs", 0, options);
}

static int bind_over(int source, const char *path, mode_t type)
{
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", source);
    if ((type == S_IFDIR ? mkdir(path, 0755) : mknod(path, type, 0)) < 0)
        return -1;
    return mount(link, path, NULL, MS_BIND | MS_REC, NULL);
}

static int enter_empty_root(const char *nsbox)
{
    char self[PATH_MAX];
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 || !realpath("/proc/self/exe", self))
        return -1;
    /* Opened first, since the new root covers /tmp, where the programs may be. */
    SCOPED_FD program = open(nsbox, O_PATH);
    SCOPED_FD probe = open(self, O_PATH);
    SCOPED_FD dev = open("/dev", O_PATH);
    SCOPED_FD proc = open("/proc", O_PATH);
    if (program < 0 || probe < 0 || dev < 0 || proc < 0 || mount_host_tmpfs("/tmp") < 0 ||
        chdir("/tmp") < 0 || mkdir("." TOOLS_DIRECTORY, 0755) < 0)
        return -1;
    if (bind_over(program, "." NSBOX_PATH, S_IFREG) < 0 ||
        bind_over(probe, "." PROBE_PATH, S_IFREG) < 0 || bind_over(dev, "dev", S_IFDIR) < 0 ||
        bind_over(proc, "proc", S_IFDIR) < 0 || mount("tmpfs", "dev/shm", "tmpfs", 0, NULL) < 0)
        return -1;
    return syscall(SYS_pivot_root, ".", ".") < 0 ? -1 : umount2(".", MNT_DETACH);
}

static int create(const struct mock_node *node)
{
    switch (node->type) {
    case NODE_DIRECTORY:
        if (!node->parent)
            return 0;
        if (mkdir(node->path, 0) < 0 || (node->is_mount && mount_host_tmpfs(node->path) < 0))
            return -1;
        return chmod(node->path, node->mode);
    case NODE_FILE:
        return mknod(node->path, S_IFREG | node->mode, 0) < 0
                   ? -1
                   : write_file(AT_FDCWD, node->path, node->text);
    case NODE_SYMLINK:
        return symlink(node->text, node->path);
    case NODE_PLACEHOLDER:
        return mknod(node->path, PLACEHOLDER_SOCKET_MODE, 0);
    default:
        return mknod(node->path, S_IFSOCK | node->mode, 0);
    }
}

int disk_enter(const struct mock_tree *tree, const char *nsbox, struct error *error)
{
    umask(022);
    if (enter_namespaces(tree, error) < 0)
        return -1;
    if (enter_empty_root(nsbox) < 0)
        return fail_errno(error, "cannot make a root for the scenario");
    FOR_EACH (entry, &tree->nodes) {
        const struct mock_node *node = *entry;
        uid_t owner = node->is_foreign ? FOREIGN_ID : caller_id(tree);
        if (node->type != NODE_ABSENT && !node->is_system && !node->is_new &&
            (create(node) < 0 || lchown(node->path, owner, owner) < 0))
            return fail_errno(error, "cannot make %s", node->path);
    }
    return 0;
}

int disk_become_caller(const struct mock_tree *tree, struct error *error)
{
    uid_t id = caller_id(tree);
    if (chdir(tree->cwd->path) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0)
        return fail_errno(error, "cannot become the caller");
    return 0;
}

/* With no broker, the git audit takes a symlink that the probe has touched for a planted one. */
static bool is_set_aside(const struct plan *plan, const struct mock_node *node)
{
    char aside[PATH_MAX];
    struct stat status;
    return node && node->type == NODE_SYMLINK && !plan->broker.is_used &&
           snprintf(aside, sizeof aside, "%s" ASIDE_ENDING, node->path) < PATH_MAX &&
           lstat(aside, &status) == 0;
}

static bool is_expected(const struct plan *plan, const struct mock_node *directory,
                        const char *name)
{
    char original[NAME_MAX + 1];
    const char *ending = strstr(name, ASIDE_ENDING);
    if (!ending)
        return node_child(directory, name) != NULL;
    (void)snprintf(original, sizeof original, "%.*s", (int)(ending - name), name);
    return is_set_aside(plan, node_child(directory, original));
}

/* With no namespaces, the parent of each run's TMPDIR stays. */
static int check_entries(const struct plan *plan, const struct mock_node *directory,
                         struct error *error)
{
    DIR *listing = opendir(directory->path);
    if (!listing)
        return fail_errno(error, "cannot list %s", directory->path);
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            !is_expected(plan, directory, entry->d_name) && !starts_with(entry->d_name, "nsbox-"))
            result = fail(error, "%s is left behind in %s", entry->d_name, directory->path);
    closedir(listing);
    return result;
}

int disk_check(const struct trial *trial, struct error *error)
{
    const struct trial_launch *launch = &trial->launches[AS_WRITTEN];
    FOR_EACH (entry, &trial->tree.nodes) {
        const struct mock_node *node = *entry;
        struct stat status;
        if (node->type == NODE_ABSENT || node->type == NODE_PLACEHOLDER || node->is_system)
            continue;
        if (lstat(node->path, &status) < 0) {
            if (!node->is_new && !is_set_aside(&launch->plan, node) &&
                !(launch->starts && launch->rights[node->index] & RIGHT_REMOVE))
                return fail_errno(error, "%s is lost", node->path);
        } else if (node->type == NODE_DIRECTORY && check_entries(&launch->plan, node, error) < 0) {
            return -1;
        }
    }
    return 0;
}
