/*
 * What the kernel's round trip costs: a seccomp listener that makes a command's openat(2) calls for
 * it and checks nothing. It hands each file over in one step, which nsbox cannot; see task.c.
 *
 * usage: listener creates|opens COMMAND...
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <spawn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)
#define SYNC_WAKE_UP 1UL
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))

static int open_for(const struct seccomp_notif *call)
{
    char path[512] = "", name[64];
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): The address is another process's. */
    struct iovec here = {path, sizeof path - 1}, there = {(void *)call->data.args[1], here.iov_len};
    int start = (int)call->data.args[0];
    if (process_vm_readv((pid_t)call->pid, &here, 1, &there, 1, 0) < 0)
        return -1;
    (void)snprintf(name, sizeof name, start == AT_FDCWD ? "/proc/%u/cwd" : "/proc/%u/fd/%d",
                   call->pid, start);
    int directory = open(name, O_PATH);
    int fd = openat(directory, path, (int)call->data.args[2], (mode_t)call->data.args[3]);
    close(directory);
    return fd;
}

static void *answer(void *context)
{
    int listener;
    if (read(*(int *)context, &listener, sizeof listener) != sizeof listener)
        _exit(1);
    (void)syscall(SYS_ioctl, listener, NOTIF_SET_FLAGS, SYNC_WAKE_UP);
    for (;;) {
        struct seccomp_notif call = {0};
        if (syscall(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
            continue;
        int fd = open_for(&call);
        struct seccomp_notif_resp failure = {call.id, .error = -errno};
        struct seccomp_notif_addfd file = {call.id, SECCOMP_ADDFD_FLAG_SEND, (uint32_t)fd, 0,
                                           call.data.args[2] & O_CLOEXEC};
        if (fd < 0)
            (void)syscall(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_SEND, &failure);
        else
            (void)syscall(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_ADDFD, &file);
        close(fd);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int ends[2], status;
    pthread_t thread;
    pid_t child;
    if (argc < 3 || pipe2(ends, O_CLOEXEC) < 0 || pthread_create(&thread, NULL, answer, ends) != 0)
        return 1;
    uint32_t wanted = strcmp(argv[1], "creates") == 0 ? O_CREAT : 0;
    struct sock_filter code[] = {LOAD(nr),
                                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 4),
                                 LOAD(args[2]),
                                 BPF_STMT(BPF_ALU | BPF_AND | BPF_K, wanted | O_PATH),
                                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, wanted, 0, 1),
                                 BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
                                 BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return 1;
    int listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    return listener < 0 || write(ends[1], &listener, sizeof listener) < 0 ||
           posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) != 0 ||
           waitpid(child, &status, 0) < 0 || status != 0;
}
