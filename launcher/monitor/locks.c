/*
 * How runs that share a directory tell each other which placeholders they need.
 *
 * A run that needs a name locks the name's byte, and then waits until nobody has LOCK_SWEEPING. A
 * run that leaves takes LOCK_SWEEPING, and then sweeps: it removes the placeholders whose byte
 * nobody has. Each announces itself before it looks, so at least one of the two sees the other.
 *
 * Locks. These are F_OFD_SETLK read locks on the directory. A directory cannot be opened for
 * writing, so nobody can block one, and the kernel drops it when its owner dies. But any sandboxed
 * command that can read the directory can take these "public" locks too. So each is repeated on the
 * host's /dev, which every user can open but a sandbox replaces. Runs with the same /dev form a
 * "domain", and trust each other's "private" locks there. A container is another domain.
 *
 * Leases. NFS and FUSE keep locks on a directory in the client, so there a run also creates a
 * lease: a socket, which git ignores, named PREFIX MACHINE-BOOT-DOMAIN-RANDOM. It keeps other
 * domains from sweeping the directory. A leaving run announces its sweep by adding ".sweep" to that
 * name. A client drops its cached listing when it changes a directory, so the argument above holds.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/monitor/internal.h"

#define SWEEP_SUFFIX ".sweep"

enum {
    SWEEP_SECONDS = 5,   /* A sweep that takes longer than this is stuck, or its client has died. */
    LEASE_SECONDS = 600, /* This is far above the renewal period plus NFS's 60 s attribute cache. */
};

/* The offsets of the fields in a lease's name. */
enum {
    FIELD_SIZE = sizeof "12345678-" - 1,
    MACHINE_AT = sizeof LEASE_PREFIX - 1,
    BOOT_AT = MACHINE_AT + FIELD_SIZE,
    DOMAIN_AT = BOOT_AT + FIELD_SIZE,
    SUFFIX_AT = DOMAIN_AT + 2 * FIELD_SIZE - 1,
};

enum lease_state {
    LEASE_LOCAL, /* Its run is in this domain, so private locks show whether it is alive. */
    LEASE_LIVE,
    LEASE_SWEEPING,
    LEASE_EXPIRED,
};

void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

static bool is_candidate(const struct dirent *entry)
{
    return entry->d_type == DT_SOCK || entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN ||
           starts_with(entry->d_name, "commondir");
}

/* It takes a new descriptor: btrfs lists no entry that was created after the open(2), and NFS only
 * revalidates its cache then ("close-to-open" in nfs(5)). */
int list_candidates(int directory, string_array *names, struct arena *arena)
{
    SCOPED_FD listing = openat(directory, ".", O_RDONLY | O_CLOEXEC);
    return listing < 0 ? -1 : list_directory(listing, is_candidate, names, arena);
}

/* ---- Locks ---- */

off_t lock_of_name(const char *name)
{
    return LOCK_FIRST_NAME + (off_t)(hash_string(0, name) % LOCK_NAME_COUNT);
}

/* Each directory has 2,048 bytes of /dev, somewhere below 2^62. */
static off_t offset_in_dev(const struct locks *locks)
{
    return (off_t)(locks->domain >> 13 << 11);
}

static int set_lock(int fd, short type, off_t start, off_t length)
{
    struct flock lock = {.l_type = type, .l_start = start, .l_len = length};
    return fcntl(fd, F_OFD_SETLK, &lock);
}

static int test_lock(int fd, off_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 ? -1 : lock.l_type != F_UNLCK;
}

static int set_both(const struct locks *locks, short type, off_t start, off_t length)
{
    if (set_lock(locks->fd, type, start, length) < 0)
        return -1;
    return locks->dev < 0 ? 0 : set_lock(locks->dev, type, offset_in_dev(locks) + start, length);
}

int lock_set_public(const struct locks *locks, short type, off_t byte)
{
    return set_lock(locks->fd, type, byte, 1);
}

int lock_test_public(const struct locks *locks, off_t byte)
{
    return test_lock(locks->fd, byte);
}

/* It requires both locks, so that a host process that locks all of /dev stops nobody either. */
int lock_test_private(const struct locks *locks, off_t byte)
{
    int is_locked = test_lock(locks->fd, byte);
    if (is_locked <= 0 || locks->dev < 0)
        return is_locked;
    return test_lock(locks->dev, offset_in_dev(locks) + byte);
}

int locks_claim(const struct locks *locks, const char *name)
{
    if (set_both(locks, F_RDLCK, lock_of_name(name), 1) < 0)
        return -1;
    for (int64_t deadline = now_ms() + (int64_t)SWEEP_SECONDS * 1000; ms_until(deadline) > 0;) {
        int is_sweeping = lock_test_private(locks, LOCK_SWEEPING);
        if (is_sweeping <= 0)
            return is_sweeping;
        pause_briefly();
    }
    errno = EBUSY;
    return -1;
}

/* ---- Leases ---- */

static bool is_lease_name(const char *name)
{
    return starts_with(name, LEASE_PREFIX) &&
           strspn(name + MACHINE_AT, "0123456789abcdef-") == SUFFIX_AT - MACHINE_AT &&
           (!name[SUFFIX_AT] || strcmp(name + SUFFIX_AT, SWEEP_SUFFIX) == 0);
}

/* Without the file the result is random, so that no other run's lease seems to be local. */
static uint32_t hash_file(uint64_t seed, const char *path, uint32_t random)
{
    struct text text = {0};
    bool is_read = read_file(AT_FDCWD, path, &text, 256) == 0 && text.length > 0;
    uint32_t hash = is_read ? (uint32_t)hash_string(seed, text.bytes) : random;
    text_free(&text);
    return hash;
}

static void choose_lease_name(struct locks *locks)
{
    struct utsname host = {0};
    uint32_t random;
    if (getrandom(&random, sizeof random, GRND_INSECURE) != sizeof random)
        random = (uint32_t)now_ms() ^ (uint32_t)getpid() << 10;
    (void)uname(&host);
    uint32_t machine = hash_file(hash_string(0, host.nodename), "/etc/machine-id", random);
    uint32_t boot = hash_file(0, "/proc/sys/kernel/random/boot_id", random);
    (void)snprintf(locks->lease, sizeof locks->lease, LEASE_PREFIX "%08x-%08x-%08x-%08x", machine,
                   boot, (uint32_t)locks->domain, random);
}

/* The mtime of a lease that was just renewed is the server's time, whatever this clock says. */
static time_t server_time(const struct locks *locks)
{
    struct stat status;
    if (locks->lease[0] && fstatat(locks->fd, locks->lease, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return status.st_mtime;
    return time(NULL);
}

static enum lease_state state_of_lease(const struct locks *locks, const char *name)
{
    struct stat status;
    struct locks local = *locks;
    if (!local.lease[0])
        choose_lease_name(&local);
    bool is_this_boot = memcmp(name + BOOT_AT, local.lease + BOOT_AT, FIELD_SIZE) == 0;
    if (is_this_boot && memcmp(name + DOMAIN_AT, local.lease + DOMAIN_AT, FIELD_SIZE) == 0)
        return LEASE_LOCAL;
    if (!is_this_boot && memcmp(name, local.lease, BOOT_AT) == 0)
        return LEASE_EXPIRED; /* This machine has restarted since. */
    if (fstatat(locks->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? LEASE_EXPIRED : LEASE_LIVE;
    bool is_sweep = name[SUFFIX_AT] != '\0';
    if (status.st_mtime < server_time(locks) - (is_sweep ? SWEEP_SECONDS : LEASE_SECONDS))
        return LEASE_EXPIRED;
    return is_sweep ? LEASE_SWEEPING : LEASE_LIVE;
}

static int is_other_domain_sweeping(const struct locks *locks)
{
    string_array names = {0};
    struct arena arena = {0};
    int result = list_candidates(locks->fd, &names, &arena);
    FOR_EACH (name, &names)
        if (result == 0 && is_lease_name(*name) && state_of_lease(locks, *name) == LEASE_SWEEPING)
            result = 1;
    ARRAY_FREE(&names);
    arena_free(&arena);
    return result;
}

int lease_take(struct locks *locks)
{
    if (locks->lease[0])
        return 0;
    choose_lease_name(locks);
    if (locks_claim(locks, locks->lease) < 0 || lease_renew(locks) < 0)
        return -1;
    for (int64_t deadline = now_ms() + (int64_t)SWEEP_SECONDS * 1000; ms_until(deadline) > 0;) {
        int is_sweeping = is_other_domain_sweeping(locks);
        if (is_sweeping <= 0)
            return is_sweeping;
        pause_briefly();
    }
    return 0;
}

/* A symlink serves on a file system that has no special files. */
int lease_renew(const struct locks *locks)
{
    if (!locks->lease[0] || utimensat(locks->fd, locks->lease, NULL, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    if (errno != ENOENT) /* Some FUSE servers cannot set times. The lease then simply expires. */
        return errno == ENOSYS || errno == EOPNOTSUPP ? 0 : -1;
    if (mknodat(locks->fd, locks->lease, S_IFSOCK, 0) == 0)
        return 0;
    return symlinkat(locks->lease, locks->fd, locks->lease);
}

int lease_remove(const struct locks *locks)
{
    return locks->lease[0] && unlinkat(locks->fd, locks->lease, 0) < 0 && errno != ENOENT ? -1 : 0;
}

int lease_blocks_sweep(const struct locks *locks, const char *name)
{
    if (!is_lease_name(name) || strcmp(name, locks->lease) == 0)
        return 0;
    enum lease_state state = state_of_lease(locks, name);
    if (state == LEASE_LIVE || state == LEASE_SWEEPING)
        return state == LEASE_LIVE;
    off_t byte = name[SUFFIX_AT] ? LOCK_SWEEPING : lock_of_name(name);
    int is_alive = state == LEASE_LOCAL ? lock_test_private(locks, byte) : 0;
    if (is_alive)
        return is_alive < 0 ? -1 : 0;
    return unlinkat(locks->fd, name, 0) < 0 && errno != ENOENT ? -1 : 0;
}

/* ---- Arriving and leaving ---- */

static bool is_shared_between_kernels(int directory)
{
    static const uint32_t types[] = {
        0x6969,     /* NFS */
        0x65735546, /* FUSE, which includes virtiofs, sshfs and GlusterFS */
        0x01021997, /* 9p */
        0xff534d42, /* CIFS */
        0xfe534d42, /* SMB2 */
        0x00c36400, /* Ceph */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x5346414f, /* OpenAFS */
        0x6b414653, /* kAFS */
        0x01161970, /* GFS2 */
        0x7461636f, /* OCFS2 */
    };
    struct statfs file_system;
    if (fstatfs(directory, &file_system) < 0) /* A FUSE server need not implement statfs(2). */
        return true;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((uint32_t)file_system.f_type == types[i])
            return true;
    return false;
}

static int hash_identity(uint64_t *hash, int fd)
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

int locks_open(struct locks *locks, int directory, int dev)
{
    *locks = (struct locks){.fd = directory, .dev = dev};
    if ((dev >= 0 && hash_identity(&locks->domain, dev) < 0) ||
        hash_identity(&locks->domain, directory) < 0)
        return -1;
    return is_shared_between_kernels(directory) ? lease_take(locks) : 0;
}

int locks_begin_sweep(struct locks *locks)
{
    if (set_both(locks, F_RDLCK, LOCK_SWEEPING, 1) < 0)
        return -1;
    if (locks->lease[0]) {
        struct locks renamed = *locks;
        memcpy(renamed.lease + SUFFIX_AT, SWEEP_SUFFIX, sizeof SWEEP_SUFFIX);
        if (lease_renew(locks) < 0 ||
            renameat(locks->fd, locks->lease, locks->fd, renamed.lease) < 0)
            return -1;
        *locks = renamed;
    }
    return set_both(locks, F_UNLCK, LOCK_FIRST_NAME, LOCK_NAME_COUNT);
}
