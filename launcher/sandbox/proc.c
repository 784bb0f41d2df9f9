#include "launcher/sandbox/proc.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"

/* The copy is as read-only as `proc` still is. */
static int freeze(int proc, const char *name)
{
    SCOPED_FD mount = mount_copy(proc, name, 0);
    if (mount < 0)
        return errno == ENOENT ? 0 : -1;
    return mount_attach(mount, proc, name);
}

static bool is_shared(const struct dirent *entry)
{
    return entry->d_type != DT_LNK && entry->d_name[0] != '.' &&
           !isdigit((unsigned char)entry->d_name[0]);
}

/* Their owner needs no capability to write any of them, or to chmod them for the whole host. */
static int freeze_all(int proc)
{
    SCOPED_FD directory = openat(proc, ".", O_RDONLY | O_CLOEXEC);
    string_array names = {0};
    struct arena arena = {0};
    int result = directory < 0 ? -1 : list_directory(directory, is_shared, &names, &arena);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = freeze(proc, names.items[i]);
    ARRAY_FREE(&names);
    arena_free(&arena);
    return result;
}

int proc_thaw_processes(int proc, bool shares_network)
{
    struct stat status;
    if (fstat(proc, &status) < 0)
        return -1;
    bool is_owner = status.st_uid == geteuid();
    if (is_owner && shares_network) /* whose knobs are in every process's directory */
        return 0;
    return (is_owner ? freeze_all(proc) : freeze(proc, "sys")) < 0 ? -1 : mount_make_writable(proc);
}
