#include "launcher/report/writes.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/base.h"

/* The kernel names a caller by its pid in nsbox's namespace, which another /proc would mistake. */
bool write_watch_is_possible(void)
{
    char name[16];
    unsigned long long pid;
    ssize_t length = readlink("/proc/self", name, sizeof name);
    if (length > 0 && parse_number(name, (size_t)length, INT_MAX, &pid) && (pid_t)pid == getpid())
        return true;
    print_warning(
        "file reports are off: they need a /proc of the PID namespace that nsbox was started in");
    return false;
}

static void pass_unread(struct write_watch *watch, const struct write_attempt *attempt)
{
    if (!watch->has_warned)
        print_warning(
            "file reports are off where the command's memory cannot be read (process_vm_readv: %s)",
            strerror(attempt->read_error));
    watch->has_warned = true;
    (void)observer_release(watch->listener, attempt);
}

static void answer(struct write_watch *watch, const struct write_attempt *attempt)
{
    if (watch->viewpoint.root < 0) {
        SCOPED_FD root = open_root_of(attempt->thread);
        if (observer_is_waiting(watch->listener, attempt))
            watch->viewpoint.root = take_fd(&root);
    }
    struct judgement judgement;
    watch->viewpoint.thread = attempt->thread;
    judge(&watch->viewpoint, attempt, &judgement);
    if (!observer_release(watch->listener, attempt))
        return;
    for (size_t i = 0; i < judgement.count; i++)
        watch->refused(watch, attempt->call, &judgement.refusals[i]);
}

/*
 * Only a thread that sleeps in the receive itself gets the kernel's fast hand-over, and an older
 * kernel never ends that sleep. So the thread is cancelled there, where it holds nothing.
 */
static void *serve(void *context)
{
    struct write_watch *watch = context;
    struct write_attempt attempt;
    /* NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous) */
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    while (observer_receive(watch->listener, &attempt)) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        if (attempt.read_error)
            pass_unread(watch, &attempt);
        else
            answer(watch, &attempt);
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    }
    /* Should a caller be left, it must fail, not wait for ever. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    close_fd(&watch->listener);
    return NULL;
}

int write_watch_start(struct write_watch *watch, int listener, struct error *error)
{
    watch->listener = listener;
    watch->viewpoint.root = watch->viewpoint.last_link.fd = -1;
    observer_tune(listener);
    errno = pthread_create(&watch->thread, NULL, serve, watch);
    watch->is_running = errno == 0;
    if (watch->is_running)
        return 0;
    close_fd(&watch->listener);
    return fail_errno(error, "cannot start the thread that reports writes");
}

void write_watch_stop(struct write_watch *watch)
{
    if (!watch->is_running)
        return;
    (void)pthread_cancel(watch->thread); /* it may have ended by itself */
    if (pthread_join(watch->thread, NULL) != 0)
        abort();
    watch->is_running = false;
    close_fd(&watch->listener);
    close_fd(&watch->viewpoint.root);
    close_fd(&watch->viewpoint.last_link.fd);
}
