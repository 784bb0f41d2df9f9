/*
 * Lists many directories at once, on several cores. The scan of a large project spends nearly all
 * its time in the kernel, reading directories in which it finds nothing. Those need no node.
 *
 * The threads read the tree but never change it, and they leave each failure for tree_list to meet
 * again and interpret. So a listing that is not made here costs only time.
 */
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "launcher/resolve/internal.h"

/* A thread takes this many directories at a time. Starting one costs as much as half of that. */
enum { BATCH_SIZE = 64 };

struct work {
    const struct view *view;
    const listing_array *listings;
    entry_filter *is_wanted;
    atomic_size_t next;
};

struct listing_thread {
    struct work *work;
    struct arena *arena;
    pthread_t thread;
};

static void list_one(const struct listing_thread *worker, struct listing *listing)
{
    const struct view *view = worker->work->view;
    const char *parent = listing->parent->parent ? listing->parent->path : "";
    struct entry_collector collector = {worker->arena, &listing->entries, worker->work->is_wanted};
    char path[PATH_MAX];
    if (strlen(parent) + 1 + strlen(listing->name) >= sizeof path)
        return;
    (void)stpcpy(stpcpy(stpcpy(path, parent), "/"), listing->name);
    listing->is_complete = view->list(view, path, collect_entry, &collector) == 0;
}

static void list_batches(const struct listing_thread *worker)
{
    const listing_array *listings = worker->work->listings;
    for (size_t first;
         (first = atomic_fetch_add(&worker->work->next, BATCH_SIZE)) < listings->count;)
        for (size_t i = first; i < first + BATCH_SIZE && i < listings->count; i++)
            list_one(worker, &listings->items[i]);
}

/* With a descriptor table each, the threads do not compete for its lock. */
static void *worker_main(void *worker)
{
    (void)unshare(CLONE_FILES);
    list_batches(worker);
    return NULL;
}

static size_t count_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) < 0 ? 1 : (size_t)CPU_COUNT(&cores);
}

void tree_list_ahead(struct tree *tree, const listing_array *listings, entry_filter *is_wanted)
{
    struct work work = {tree->view, listings, is_wanted, 0};
    struct listing_thread workers[MAX_LISTING_THREADS] = {{.work = &work, .arena = &tree->arena}};
    if (listings->count < BATCH_SIZE)
        return;
    size_t cores = tree->view->allows_threads ? count_cores() : 1, count = 1;
    for (; count < cores && count < COUNT_OF(workers) && count * BATCH_SIZE < listings->count;
         count++) {
        workers[count] =
            (struct listing_thread){.work = &work, .arena = &tree->thread_arenas[count]};
        if (thread_start(&workers[count].thread, worker_main, &workers[count]) < 0)
            break;
    }
    list_batches(workers);
    while (--count)
        (void)pthread_join(workers[count].thread, NULL);
}
