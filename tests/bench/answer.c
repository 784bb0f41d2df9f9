/*
 * answer at-once|reading COMMAND...: runs the command under the observer's filter, with a listener
 * that judges nothing. What that adds is the least that any observer can cost on this kernel.
 */
#include <err.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/base.h"
#include "seccomp/filter.h"
#include "seccomp/observer.h"

static void *answer_at_once(void *context)
{
    int listener = *(int *)context;
    for (struct write_attempt attempt;;) {
        struct seccomp_notif notice = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
            continue;
        attempt.id = notice.id;
        (void)observer_release(listener, &attempt);
    }
    return NULL;
}

static void *answer_after_reading(void *context)
{
    int listener = *(int *)context;
    for (struct write_attempt attempt; observer_receive(listener, &attempt);)
        (void)observer_release(listener, &attempt);
    return NULL;
}

int main(int argc, char **argv)
{
    struct error error;
    pthread_t thread;
    if (argc < 3)
        errx(1, "usage: answer at-once|reading COMMAND...");
    int listener = filter_install_observer(&error);
    if (listener < 0)
        errx(1, "%s", error.text);
    observer_tune(listener);
    bool reads = strcmp(argv[1], "reading") == 0;
    if (pthread_create(&thread, NULL, reads ? answer_after_reading : answer_at_once, &listener))
        errx(1, "cannot start the listener");
    pid_t command = fork();
    if (command == 0)
        execvp(argv[2], argv + 2);
    if (command <= 0)
        err(1, "%s", argv[2]);
    process_end_as(process_wait(command));
}
