/* Job control: nsbox relays signals to the command, and stops and continues with it. */
#pragma once

#include "launcher/sandbox/message.h"
#include "launcher/supervise/foreground.h"

/* The state table is at the top of job.c. */
enum job_state { JOB_STARTING, JOB_RUNNING, JOB_STOPPED, JOB_RESUMING, JOB_ENDED };

struct job {
    enum job_state state;
    int unanswered; /* requests for SIGCONT that init has yet to answer; nonzero in JOB_RESUMING */
    int signals;    /* a signalfd for the signals to relay, all of them blocked */
    int channel;    /* to init */
    struct foreground foreground;
};

/* Call this once init may start the command. */
void job_start(struct job *job);
/* Relays every pending signal. */
void job_receive_signals(struct job *job);
/* Takes STOPPED with its pipe, RESUMED, TYPED or ENDED from init. nsbox may stop in this call. */
void job_receive_message(struct job *job, const struct message *message, int stop_pipe);
/* Call this last of all: a key that came too late for the command takes effect on nsbox. */
void job_take_late_keys(void);
