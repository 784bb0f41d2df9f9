/* without CALL ERROR COMMAND...: runs the command with that system call failing with that error. */
#include <err.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

static unsigned error_named(const char *name)
{
    for (int number = 1; number < 256; number++)
        if (strerrorname_np(number) && strcmp(strerrorname_np(number), name) == 0)
            return (unsigned)number;
    errx(99, "no error is named %s", name);
}

int main(int count, char **words)
{
    if (count < 4)
        errx(99, "too few arguments");
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (!filter ||
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(error_named(words[2])),
                         seccomp_syscall_resolve_name(words[1]), 0) < 0 ||
        seccomp_load(filter) < 0)
        errx(99, "cannot refuse %s", words[1]);
    execvp(words[3], words + 3);
    err(99, "%s", words[3]);
}
