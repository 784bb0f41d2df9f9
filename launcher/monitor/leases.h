/*
 * A lease is an entry in a directory that tells runs which cannot see this run's locks, such as
 * other NFS clients, to leave the directory's placeholders alone. Failure is -1 and errno.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LEASE_PREFIX ".nsbox-lease-"

enum { LEASE_RENEWAL_MS = 60000 };

/* A zeroed one is not taken. */
struct lease {
    char name[80];
};

enum lease_state {
    LEASE_LOCAL, /* its run shares this one's locks, which tell whether it is alive */
    LEASE_LIVE,
    LEASE_SWEEPING,
    LEASE_EXPIRED,
};

/* Whether other kernels, or other mounts of a FUSE server, may be using the directory. */
int lease_is_needed(int directory);
bool is_lease_name(const char *name);
bool lease_is_of_sweep(const char *name);
/* `domain` is the same for all runs that see each other's locks on the directory. */
void lease_choose_name(struct lease *lease, uint64_t domain);
/* Makes the entry, or refreshes its mtime. */
int lease_renew(const struct lease *lease, int directory);
/* Renames the lease, so that it tells arriving runs to wait and leaving ones to go ahead. */
int lease_announce_sweep(struct lease *lease, int directory);
/* Returns once no run of another domain is sweeping. */
int lease_await_sweeps(const struct lease *own, int directory, uint64_t domain);
enum lease_state lease_state_of(const char *name, const struct lease *own, int directory,
                                uint64_t domain);
