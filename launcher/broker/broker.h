/*
 * A mount cannot guard a name that does not exist, and it falls off when the host replaces its
 * file. The broker guards names instead, by one rule: Landlock denies, and the broker grants.
 *
 * The command's Landlock domain has no right to write, create or remove anything in the host's
 * writable trees. A seccomp filter sends each such call to the broker, which judges it by the
 * access rules and makes the call itself. A call that the broker misses is therefore refused, not
 * allowed.
 *
 *   process.c   the supervisor's side: starting the broker and receiving its reports
 *   server.c    the broker's confinement and its threads
 *   calls.c     one call, from its notification to its answer; start reading here
 *   task.c      the calling thread: its memory and its state
 *   lookup.c    path resolution, with spelling.c for file systems that ignore case
 *   rules.c     the verdict, with git/ for what git would run
 *   matches.c   what a deny_read glob comes to match during the run
 *   perform.c   making the call, with removals.c for a deletion that has to be undone
 *   refusals.c  reports, with unix.c for Unix sockets
 *
 * With no namespaces it also does the work of the mounts and of the PID, IPC and network
 * namespaces:
 *
 *   attributes.c  modes, owners, times and the like
 *   private.c     tmpfs directories, terminals and /proc
 *   neighbours.c  other processes, and System V IPC
 *   sockets.c     the network
 *
 * The same process serves the reports of a run that has placeholders. It then decides nothing.
 */
#pragma once

#include <limits.h>

#include "launcher/git/git.h"
#include "launcher/sandbox/sandbox.h"

/* This has room for a directory that the kernel can name, and for a caller's path from there. */
enum { LONG_PATH = 2 * PATH_MAX + 8 };

enum refusal_kind { REFUSED_WRITE, REFUSED_UNIX_SOCKET, REFUSED_HOST_SOCKET, REFUSED_NAMESPACE };

/* A call that the sandbox refuses, and that would have worked without it. */
struct refusal {
    enum refusal_kind kind;
    char call[20];
    char origin[512];       /* This is the rule that refuses it. */
    size_t writable_length; /* So much of the path would have to be writable. */
    bool is_removal;
    bool may_be_absent;      /* The path is hidden, and the call works only if it exists. */
    bool fails_anyway;       /* Its directory is absent too, so it serves only for a suggestion. */
    bool has_protected_name; /* The path has one, or a symlink on the way to it does. */
    char path[LONG_PATH];    /* It is canonical as far as it exists. Only a write must have one. */
};

/* The supervisor sets the first group of members, and `view` once init has sent it. */
struct broker {
    const struct plan *plan;
    struct git_audit *audit;
    char **own_arguments;
    void (*on_refusal)(struct broker *broker, const struct refusal *refusal); /* It may be NULL. */
    int cgroup; /* The broker writes to this cgroup.procs, unless it is -1. */
    int log;    /* The command gets this socket for /dev/log, unless it is -1. */
    int view[VIEW_FD_COUNT];
    struct loopback *loopback; /* It is NULL if there are namespaces, and with mode = host. */

    const struct loop *loop;
    struct watch listener, channel;
    pid_t pid; /* With namespaces, it is 0 until the command's first trapped call. */
    struct error failure;
};

/* Fails with the reason if this host cannot run the broker. */
int broker_check_host(struct error *error);
/* Does the same for a launch with no namespaces. */
int broker_check_bare_host(struct error *error);
/* Returns the `enum trap` flags for the command's filter, or 0. Call broker_check next. */
unsigned broker_open(struct broker *broker);
/* For a launch with no namespaces: starts the broker, and init as its child. Returns init's PID. */
pid_t broker_spawn(struct broker *broker, struct sandbox *sandbox, struct error *error);
/* Takes over the filter's listener, which may be -1. */
int broker_watch(struct broker *broker, const struct loop *loop, int listener, struct error *error);
/* Fails once the broker has died, even after broker_finish. The sandbox must then be stopped. */
int broker_check(const struct broker *broker, struct error *error);
/* Call this once the sandbox is empty. It returns when the last refusal has been passed on. */
void broker_finish(struct broker *broker);
/* With no namespaces, the broker removes TMPDIR. Call this in case it was killed. */
void broker_remove_scratch(const struct plan *plan);
