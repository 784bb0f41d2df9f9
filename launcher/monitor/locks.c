/*
 * Runs use read locks on directories. A directory cannot be opened for writing, so nobody can block
 * such a lock; the kernel drops it when its owner dies; and F_OFD_GETLK for a write lock tells
 * whether somebody else has one.
 *
 * A sandboxed command can take the same locks on any directory that it can read. So each lock is
 * repeated on the host's /dev, at an offset that stands for the directory. Every user can open
 * /dev, but no command can, as a sandbox has its own. A container has its own too, and so is
 * another "domain", whose runs can only be seen by their locks on the directory itself.
 */
#include "launcher/monitor/locks.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/base.h"

int locks_open_dev(void)
{
    return open("/dev", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int mix_identity(uint64_t *hash, int fd)
{
    char text[48];
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    (void)snprintf(text, sizeof text, "%llx:%llx", (unsigned long long)status.st_dev,
                   (unsigned long long)status.st_ino);
    *hash = hash_string(*hash, text);
    return 0;
}

int locks_init(struct locks *locks, int directory, int dev)
{
    *locks = (struct locks){directory, dev, 0};
    if (dev >= 0 && mix_identity(&locks->domain, dev) < 0)
        return -1;
    return mix_identity(&locks->domain, directory);
}

off_t lock_of_name(const char *name)
{
    return LOCK_FIRST_NAME + (off_t)(hash_string(0, name) % LOCK_NAMES);
}

/* Each directory has 2,048 bytes of /dev, somewhere below 2^62. */
static off_t offset_in_dev(const struct locks *locks)
{
    return (off_t)(locks->domain >> 13 << 11);
}

static int set(int fd, short type, off_t start, off_t length)
{
    struct flock lock = {.l_type = type, .l_start = start, .l_len = length};
    return fcntl(fd, F_OFD_SETLK, &lock);
}

static int test(int fd, off_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 ? -1 : lock.l_type != F_UNLCK;
}

int locks_set(const struct locks *locks, short type, off_t start, off_t length)
{
    if (set(locks->directory, type, start, length) < 0)
        return -1;
    return locks->dev < 0 ? 0 : set(locks->dev, type, offset_in_dev(locks) + start, length);
}

int locks_set_public(const struct locks *locks, short type, off_t byte)
{
    return set(locks->directory, type, byte, 1);
}

/* Both must be locked, so that a process on the host that locks all of /dev stops nobody either. */
int locks_test(const struct locks *locks, off_t byte)
{
    int is_locked = test(locks->directory, byte);
    if (is_locked <= 0 || locks->dev < 0)
        return is_locked;
    return test(locks->dev, offset_in_dev(locks) + byte);
}

int locks_test_public(const struct locks *locks, off_t byte)
{
    return test(locks->directory, byte);
}
