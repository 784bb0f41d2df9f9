#include "launcher/supervise/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/open.h"
#include "base/path.h"

int folders_make(const struct plan *plan, struct error *error)
{
    size_t count = plan->folders_to_make.count;
    for (size_t i = 0; i < count; i++) {
        const struct path_rule *folder = &plan->folders_to_make.items[i];
        mode_t mode = i < count - plan->private_folder_count ? 0777 : 0700;
        SCOPED_FD parent = open_parent(folder->path);
        if (parent < 0 ||
            (mkdirat(parent, path_last_name(folder->path), mode) < 0 && errno != EEXIST))
            return fail_errno(error, "%s: cannot create %s", folder->origin, folder->path);
    }
    return 0;
}

void folders_remove(const struct plan *plan)
{
    for (size_t i = plan->folders_to_make.count; i-- > 0;) {
        const char *path = plan->folders_to_make.items[i].path;
        SCOPED_FD parent = open_parent(path);
        if (parent >= 0)
            (void)unlinkat(parent, path_last_name(path), AT_REMOVEDIR);
    }
}
