/* This process and its children. */
#pragma once

#include <signal.h>
#include <sys/types.h>

/* For a fork: replaces the name and wipes the arguments that others can read in /proc. */
void process_rename(char **arguments, const char *name);
/* The blocked signals, also those that musl's sigprocmask leaves out. 0, or -1 and errno. */
int process_signal_mask(sigset_t *mask);
/* Blocks or unblocks one signal, as `how` tells sigprocmask. */
void process_set_blocked(int how, int number);
/* execvp as a shell does it, with any libc. Returns only if that fails, and then sets errno. */
void process_execute(const char *program, const char *const *arguments);
/* Waits for a child's end. Returns its wait status, or -1 and errno. */
int process_wait(pid_t child);
/* Ends this process as the wait status says, by the same signal if it was one. */
_Noreturn void process_end_as(int wait_status);
