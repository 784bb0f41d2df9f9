/* Creating namespaces, and the first steps inside them. Failure is -1 and errno. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Like fork, but the child starts in the new namespaces that the CLONE_NEW* flags name. */
pid_t fork_into_namespaces(unsigned flags);
/* An O_PATH descriptor of this process's directory in /proc, even if /proc is not mounted. */
int open_proc_self(void);
int bring_up_loopback(void);

/* Sets the propagation of every mount beneath this process's root. */
int root_make_private(void);
int root_make_slave(void);
/*
 * Stacks a detached mount on "/". Lookups still start in the old root until root_enter. The first
 * such mount is made unbindable, so that a recursive bind of the old root leaves out all of them.
 */
int root_attach(int mount, bool is_first);
/* Makes the topmost of those mounts this process's root, and detaches all that lay beneath it. */
int root_enter(int mount, bool is_first);
