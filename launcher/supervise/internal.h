/* What the files of launcher/supervise/ share among themselves. */
#pragma once

#include "launcher/sandbox/sandbox.h"
#include "launcher/supervise/supervise.h"

/* ---- user.c: the change from root to the policy's user, in the order of the calls ---- */

/* Creates those of the Plan's directories that the user could not. */
int user_make_directories(const struct user *user, const struct plan *plan, struct error *error);
/* Changes the IDs for good, and keeps only the capabilities in the mask. */
int user_become(const struct user *user, uint64_t capabilities, struct error *error);
/* These go around sandbox_spawn. With no user namespace, helpers need the capabilities later. */
int user_begin_spawn(const struct user *user, struct error *error);
int user_end_spawn(const struct user *user, bool keeps_capabilities, struct error *error);

/* ---- cgroup.c: the limits on the whole sandbox ---- */

struct cgroup {
    const uint64_t *totals;
    int command, broker; /* A process joins by writing "0" to one of these. Each may be -1. */
    struct watch events; /* This is memory.events, or -1. */
    unsigned long kills; /* So many kills for lack of memory have been reported. */
    const char *own, *parent, *tree;
    bool moves_out; /* nsbox leaves its `own` cgroup while the run lasts. */
    pid_t cleaner;
    int to_cleaner;
    struct arena arena;
};

/* Call this before any other process is started. It does nothing if the Plan has no total. */
int cgroup_open(struct cgroup *cgroup, const struct launch *launch, struct error *error);
int cgroup_watch(struct cgroup *cgroup, const struct loop *loop);
/* Call this once the sandbox is empty and the other helpers have ended. */
void cgroup_close(struct cgroup *cgroup);

/* ---- syslog.c: copying the command's messages to the host's /dev/log ---- */

struct log_relay {
    const struct loop *loop; /* It is NULL if there is no relay. */
    struct watch inside, host;
    bool is_losing; /* The last message was lost, and the user has been warned. */
};

/* Returns the socket on which the command sends. */
int log_relay_open(struct log_relay *relay, const struct loop *loop, struct error *error);
/* Copies what is left once the sandbox has ended. */
void log_relay_finish(struct log_relay *relay);

/* ---- foreground.c: the sandbox's process group and the terminal ---- */

struct foreground {
    int terminal; /* This is the controlling terminal, or -1. */
    pid_t init;
    pid_t inner_group;  /* This group inside the sandbox had the terminal last. */
    pid_t watchdog;     /* It gives a script its terminal back if nsbox is killed. It may be 0. */
    bool shares_group;  /* The sandbox stays in nsbox's process group. */
    bool serves_script; /* The sandbox takes the terminal from a group that nsbox does not lead. */
    bool is_lent;       /* The sandbox got the terminal when the job last started or resumed. */
};

/* Decides on the group, before init exists. */
void foreground_plan(struct foreground *foreground);
/* Makes the group, before init may go on. */
int foreground_begin(struct foreground *foreground, pid_t init, struct error *error);
/* True if nsbox's group has the terminal and the sandbox, in a group of its own, could have it. */
bool foreground_can_lend(const struct foreground *foreground);
/* Gives the terminal to the sandbox, if the shell has given it to nsbox's group. */
void foreground_lend(struct foreground *foreground);
/* Notes which group inside has the terminal, for the next foreground_lend. False if none has. */
bool foreground_save(struct foreground *foreground);
/* Takes the terminal from a running sandbox, for another process of nsbox's group. */
void foreground_reclaim(struct foreground *foreground);
/* Takes the terminal from a sandbox whose command has ended. False if it did not have it. */
bool foreground_restore(const struct foreground *foreground);
/* Restores the terminal and ends the watchdog, once init is reaped. */
void foreground_end(struct foreground *foreground);

/* ---- job.c: the supervisor forwards signals, and stops and continues with the command ---- */

/* The state table is at the top of job.c. */
enum job_state { JOB_STARTING, JOB_RUNNING, JOB_STOPPED, JOB_RESUMING, JOB_ENDED };

struct job_control {
    enum job_state state;
    int unanswered; /* Init has yet to answer so many requests for SIGCONT. */
    int signals;    /* This is a signalfd for the signals to forward, which are all blocked. */
    int channel;    /* It leads to init. */
    sigset_t early; /* These were pending at the start, and have not been read yet. */
    struct foreground foreground;
};

/* Call this while the command's process waits for MESSAGE_GO. */
void job_start(struct job_control *job);
/* Relays every pending signal. */
void job_receive_signals(struct job_control *job);
/* Takes STOPPED with its pipe, RESUMED, TYPED or ENDED from init. nsbox may stop in this call. */
void job_receive_message(struct job_control *job, const struct message *message, int stop_pipe);
/* Call this last of all: a key that came too late for the command takes effect on nsbox. */
void job_take_late_keys(void);

/* ---- home.c ---- */

void home_make_symlinks(const struct home_plan *home);
