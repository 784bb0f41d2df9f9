#include "launcher/monitor/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"

int directories_make(const struct plan *plan, struct error *error)
{
    size_t count = plan->directories_to_make.count;
    for (size_t i = 0; i < count; i++) {
        const struct path_rule *directory = &plan->directories_to_make.items[i];
        mode_t mode = i < count - plan->private_directory_count ? 0777 : 0700;
        SCOPED_FD parent = open_parent(directory->path);
        if (parent < 0 ||
            (mkdirat(parent, path_last_name(directory->path), mode) < 0 && errno != EEXIST))
            return fail_errno(error, "%s: cannot create %s", directory->origin, directory->path);
    }
    return 0;
}

void directories_remove(const struct plan *plan)
{
    for (size_t i = plan->directories_to_make.count; i-- > 0;) {
        const char *path = plan->directories_to_make.items[i].path;
        SCOPED_FD parent = open_parent(path);
        if (parent >= 0)
            (void)unlinkat(parent, path_last_name(path), AT_REMOVEDIR);
    }
}
