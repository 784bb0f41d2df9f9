/*
 * floor COMMAND [FILE...]
 *
 * The least that any launcher pays: one clone into nsbox's namespaces, and the command's exec. To
 * hide a file it must also examine that, and mount on it without following a symlink.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int hide(const char *file)
{
    struct stat status;
    int mask = open_tree(AT_FDCWD, "/dev/null", OPEN_TREE_CLONE);
    if (mask < 0 || lstat(file, &status) < 0 ||
        move_mount(mask, "", AT_FDCWD, file, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return -1;
    return close(mask);
}

int main(int argc, char **argv)
{
    long flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC |
                 CLONE_NEWUTS | SIGCHLD;
    int status;
    pid_t child = argc < 2 ? -1 : (pid_t)syscall(SYS_clone, flags, NULL, NULL, NULL, NULL);
    if (child != 0)
        return child < 0 || waitpid(child, &status, 0) < 0 || status != 0;
    for (int i = 2; i < argc; i++)
        if (hide(argv[i]) < 0)
            return 1;
    return execl(argv[1], argv[1], NULL);
}
