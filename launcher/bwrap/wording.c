#include "launcher/bwrap/wording.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* clang-format off */
static const struct {
    const char *own, *bubblewraps;
} openings[] = {
    {"cannot create the namespaces: Operation not permitted",
     "No permissions to create a new namespace, likely because the kernel does not allow "
     "non-privileged user namespaces"},
    {"cannot create the namespaces: Invalid argument",
     "Creating new namespace failed, likely because the kernel does not support user namespaces"},
    {"cannot create the namespaces: No space left on device",
     "Creating new namespace failed: nesting depth or /proc/sys/user/max_*_namespaces exceeded "
     "(ENOSPC)"},
    {"cannot create the namespaces in the caller's user namespace", "Creating new namespace failed"},
    {"cannot create the namespaces", "Creating new namespace failed"},
    {"cannot join the user namespace: Invalid argument",
     "Joining the specified user namespace failed, it might not be a descendant of the current "
     "user namespace."},
    {"cannot join the user namespace", "Joining specified user namespace failed"},
    {"cannot join the inner user namespace", "Setting userns2 failed"},
    {"cannot join the PID namespace", "Setting pidns failed"},
    {"cannot write the user namespace's uid_map", "setting up uid map"},
    {"cannot write the user namespace's gid_map", "setting up gid map"},
    {"cannot switch to", "unable to switch to"},
    {"cannot rule out further user namespaces",
     "creation of new user namespaces was not disabled as requested"},
    {"cannot make the mounts slaves", "Failed to make / slave"},
    {"cannot bring up the loopback interface", "loopback: Failed RTM_NEWADDR"},
    {"cannot bind", "Can't bind mount on"},
    {"cannot mount a tmpfs on", "Can't mount tmpfs on"},
    {"cannot seal", "Can't remount readonly on"},
    {"cannot mount on a link:", "Can't mount on symlink destination"},
    {"not a folder:", "Destination is not a directory"},
    {"not a file:", "Destination is not a file"},
    {"cannot write the report", "Write to info_fd"},
    {"cannot open the lock file", "Unable to open lock file"},
    {"cannot lock", "Unable to lock file"},
    {"a seccomp filter's size must be a multiple of 8", "Invalid seccomp data, must be multiple of 8"},
    {"cannot install the seccomp filter: Invalid argument",
     "Unable to set up system call filtering as requested: prctl(PR_SET_SECCOMP) reported EINVAL."},
    {"cannot install the seccomp filter", "prctl(PR_SET_SECCOMP)"},
    {"cannot enter the working folder", "Can't chdir to"},
    {"cannot run", "execvp"},
    {"cannot", "Can't"},
};
/* clang-format on */

void reword_as_bubblewrap(struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(openings); i++)
        if (starts_with(error->text, openings[i].own)) {
            fail(error, "%s%s", openings[i].bubblewraps, error->text + strlen(openings[i].own));
            return;
        }
}
