/* The locks through which runs on one kernel share placeholders. Failure is -1 and errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Each is a byte of the directory. Names share 1,024 of them, as the kernel keeps locks in a list.
 */
enum { LOCK_SWEEPING = 0, LOCK_FIRST_NAME = 1, LOCK_NAMES = 1024, LOCK_MAKING = 1025 };

struct locks {
    int directory;
    int dev;         /* borrowed: the host's /dev, or -1 if it cannot be opened */
    uint64_t domain; /* equal for the runs that have this /dev and this view of the directory */
};

int locks_open_dev(void);
int locks_init(struct locks *locks, int directory, int dev);
off_t lock_of_name(const char *name);

/* On the directory and on /dev. `type` is F_RDLCK or F_UNLCK. */
int locks_set(const struct locks *locks, short type, off_t start, off_t length);
/* On the directory alone, for runs of other domains. */
int locks_set_public(const struct locks *locks, short type, off_t byte);
/* 1 if another run of this domain has the byte. No sandboxed command can make it seem so. */
int locks_test(const struct locks *locks, off_t byte);
/* 1 if anybody has the byte: a run of any domain, or any process that can read the directory. */
int locks_test_public(const struct locks *locks, off_t byte);
