/*
 * look_around PROC_FD TOP STATUS: prints all that a process can see of its sandbox, a fact a line,
 * with the files beneath TOP, and exits with STATUS. PROC_FD is the caller's /proc, since the
 * sandbox may have none. Link it statically.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { FD_LIMIT = 256, SMALL_FILE = 64 };

static void show_lines(int self, const char *name)
{
    char line[8192];
    FILE *file = fdopen(openat(self, name, O_RDONLY), "r");
    while (file && fgets(line, sizeof line, file))
        printf("%s %s", name, line);
    if (!file || fclose(file) != 0)
        printf("%s unreadable\n", name);
}

static void show_namespaces(int self)
{
    static const char *const names[] = {"cgroup", "ipc", "mnt", "net", "pid", "user", "uts"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char path[16];
        struct stat status = {0};
        (void)snprintf(path, sizeof path, "ns/%s", names[i]);
        fstatat(self, path, &status, 0);
        printf("namespace %s %lu\n", names[i], status.st_ino);
    }
}

static void show_process(void)
{
    char directory[PATH_MAX];
    struct utsname system;
    struct ifreq loopback = {.ifr_name = "lo"};
    int death_signal = 0;
    for (int fd = 0; fd < FD_LIMIT; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf("descriptor %d\n", fd);
    for (char **variable = environ; *variable; variable++)
        printf("variable %s\n", *variable);
    uname(&system);
    prctl(PR_GET_PDEATHSIG, &death_signal);
    ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFFLAGS, &loopback);
    printf("directory %s\n", getcwd(directory, sizeof directory) ? directory : strerror(errno));
    printf("ids %d %d\n", getuid(), getgid());
    printf("pid %d\n", getpid() <= 2 ? getpid() : -1);
    printf("session %d %d\n", getsid(0) == getpid(), getsid(0) == getppid());
    printf("host %s\n", system.nodename);
    printf("death-signal %d\n", death_signal);
    printf("loopback %d\n", loopback.ifr_flags & IFF_UP);
}

static void show_tree(const char *path)
{
    char content[SMALL_FILE] = "";
    struct stat status;
    struct statfs system;
    if (lstat(path, &status) < 0) {
        printf("file %s %s\n", path, strerror(errno));
        return;
    }
    int file = S_ISREG(status.st_mode) && status.st_size < SMALL_FILE ? open(path, O_RDONLY) : -1;
    if ((file < 0 ? readlink(path, content, SMALL_FILE - 1) : read(file, content, SMALL_FILE - 1)) <
        0)
        content[0] = '\0';
    close(file);
    printf("file %s %o %d:%d %lx %s\n", path, status.st_mode, status.st_uid, status.st_gid,
           status.st_rdev, content);
    if (!S_ISDIR(status.st_mode) || statfs(path, &system) < 0 || system.f_type == PROC_SUPER_MAGIC)
        return;
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char inner[PATH_MAX];
        const char *name = entries[i]->d_name;
        (void)snprintf(inner, sizeof inner, "%s/%s", strcmp(path, "/") == 0 ? "" : path, name);
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            show_tree(inner);
    }
}

int main(int argc, char **argv)
{
    struct stat root = {0}, above = {0};
    if (argc != 4)
        return EXIT_FAILURE;
    printf("name %s\n", argv[0]);
    show_process();
    int self = openat((int)strtol(argv[1], NULL, 10), "self", O_PATH);
    show_namespaces(self);
    show_lines(self, "status");
    show_lines(self, "uid_map");
    show_lines(self, "gid_map");
    show_lines(self, "setgroups");
    show_lines(self, "mountinfo");
    show_tree(argv[2]);
    stat("/", &root);
    stat("/..", &above);
    printf("above-root %d\n", root.st_dev != above.st_dev || root.st_ino != above.st_ino);
    printf("can-nest %d\n", unshare(CLONE_NEWUSER) == 0);
    return (int)strtol(argv[3], NULL, 10);
}
