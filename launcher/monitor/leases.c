/*
 * NFS, FUSE and the like pass locks on regular files to the server, but keep those on a directory
 * in the client. A regular file would show in git status, so a lease is a socket inode whose name
 * says who took it: PREFIX MACHINE-BOOT-DOMAIN-RANDOM, with ".sweep" added during a sweep.
 *
 * An arriving run makes its lease and then lists the directory for sweeps. A leaving run renames
 * its lease and then lists the directory for leases. A client drops its cached listing when it
 * changes a directory, so at least one of the two sees the other.
 */
#include "launcher/monitor/leases.h"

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

#define SWEEP_SUFFIX ".sweep"

enum {
    FIELD = sizeof "12345678-" - 1,
    MACHINE_END = sizeof LEASE_PREFIX - 1 + FIELD,
    BOOT_END = MACHINE_END + FIELD,
    DOMAIN_END = BOOT_END + FIELD,
    NAME_END = DOMAIN_END + FIELD - 1,
    LEASE_SECONDS = 600, /* far above the renewal period plus NFS's 60 s attribute cache */
    SWEEP_SECONDS = 5,
};

int lease_is_needed(int directory)
{
    static const uint32_t shared_types[] = {
        0x6969,     /* NFS */
        0x65735546, /* FUSE, and so virtiofs, sshfs and GlusterFS */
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
    if (fstatfs(directory, &file_system) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(shared_types); i++)
        if ((uint32_t)file_system.f_type == shared_types[i])
            return 1;
    return 0;
}

bool is_lease_name(const char *name)
{
    return starts_with(name, LEASE_PREFIX) && strlen(name) >= NAME_END &&
           strspn(name + strlen(LEASE_PREFIX), "0123456789abcdef-") ==
               NAME_END - strlen(LEASE_PREFIX) &&
           (!name[NAME_END] || strcmp(name + NAME_END, SWEEP_SUFFIX) == 0);
}

bool lease_is_of_sweep(const char *name)
{
    return name[NAME_END] != '\0';
}

/* Without the file, the result is random, so that this run takes nobody's lease for its own. */
static uint32_t hash_file(uint64_t seed, const char *path, uint32_t random)
{
    struct text text = {0};
    bool is_read = read_file(AT_FDCWD, path, &text, 256) == 0 && text.length > 0;
    uint32_t hash = is_read ? (uint32_t)hash_string(seed, text.bytes) : random;
    text_free(&text);
    return hash;
}

void lease_choose_name(struct lease *lease, uint64_t domain)
{
    struct utsname host = {0};
    uint32_t random;
    if (getrandom(&random, sizeof random, GRND_INSECURE) != sizeof random)
        random = (uint32_t)now_ms() ^ (uint32_t)getpid() << 10;
    (void)uname(&host);
    uint32_t machine = hash_file(hash_string(0, host.nodename), "/etc/machine-id", random);
    uint32_t boot = hash_file(0, "/proc/sys/kernel/random/boot_id", random);
    (void)snprintf(lease->name, sizeof lease->name, LEASE_PREFIX "%08x-%08x-%08x-%08x", machine,
                   boot, (uint32_t)domain, random);
}

int lease_renew(const struct lease *lease, int directory)
{
    if (utimensat(directory, lease->name, NULL, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    if (errno != ENOENT)
        return -1;
    if (mknodat(directory, lease->name, S_IFSOCK, 0) == 0)
        return 0;
    return symlinkat(lease->name, directory, lease->name); /* where there are no special files */
}

int lease_announce_sweep(struct lease *lease, int directory)
{
    struct lease sweep = *lease;
    memcpy(sweep.name + NAME_END, SWEEP_SUFFIX, sizeof SWEEP_SUFFIX);
    if (lease_renew(lease, directory) < 0 ||
        renameat(directory, lease->name, directory, sweep.name) < 0)
        return -1;
    *lease = sweep;
    return 0;
}

/* A lease that was just renewed tells the server's time, whatever this client's clock says. */
static time_t server_time(const struct lease *own, int directory)
{
    struct stat status;
    if (own->name[0] && fstatat(directory, own->name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return status.st_mtime;
    return time(NULL);
}

enum lease_state lease_state_of(const char *name, const struct lease *own, int directory,
                                uint64_t domain)
{
    struct lease local;
    struct stat status;
    lease_choose_name(&local, domain);
    bool is_this_boot = memcmp(name + MACHINE_END, local.name + MACHINE_END, FIELD) == 0;
    if (is_this_boot && memcmp(name + BOOT_END, local.name + BOOT_END, FIELD) == 0)
        return LEASE_LOCAL;
    if (!is_this_boot && memcmp(name, local.name, MACHINE_END) == 0)
        return LEASE_EXPIRED; /* this machine has restarted since */
    bool is_sweep = lease_is_of_sweep(name);
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? LEASE_EXPIRED : LEASE_LIVE;
    if (status.st_mtime < server_time(own, directory) - (is_sweep ? SWEEP_SECONDS : LEASE_SECONDS))
        return LEASE_EXPIRED;
    return is_sweep ? LEASE_SWEEPING : LEASE_LIVE;
}

static bool is_lease_entry(const struct dirent *entry)
{
    return is_lease_name(entry->d_name);
}

static int is_being_swept(const struct lease *own, int directory, uint64_t domain)
{
    string_array names = {0};
    struct arena arena = {0};
    /* Opening the directory anew makes NFS revalidate it; see "close-to-open" in nfs(5). */
    SCOPED_FD listing = openat(directory, ".", O_RDONLY | O_CLOEXEC);
    int result = listing < 0 ? -1 : list_directory(listing, is_lease_entry, &names, &arena);
    FOR_EACH (name, &names)
        if (result == 0 && lease_state_of(*name, own, directory, domain) == LEASE_SWEEPING)
            result = 1;
    ARRAY_FREE(&names);
    arena_free(&arena);
    return result;
}

int lease_await_sweeps(const struct lease *own, int directory, uint64_t domain)
{
    /* A sweep that outlasts this has expired: its client has died. */
    for (int64_t deadline = now_ms() + (int64_t)SWEEP_SECONDS * 1000; ms_until(deadline) > 0;) {
        int is_swept = is_being_swept(own, directory, domain);
        if (is_swept <= 0)
            return is_swept;
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    }
    return 0;
}
