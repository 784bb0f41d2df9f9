#include "launcher/placeholder.h"

#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

static bool is_marked_link(int folder, const char *name)
{
    char target[sizeof PLACEHOLDER_LINK_TARGET];
    ssize_t length = readlinkat(folder, name, target, sizeof target);
    return length == sizeof target - 1 &&
           memcmp(target, PLACEHOLDER_LINK_TARGET, sizeof target - 1) == 0;
}

enum placeholder placeholder_of(int folder, const char *name, const struct stat *status)
{
    if (status->st_mode == PLACEHOLDER_SOCKET_MODE)
        return PLACEHOLDER_SOCKET;
    if (S_ISLNK(status->st_mode) && is_marked_link(folder, name))
        return PLACEHOLDER_LINK;
    if (status->st_mode == PLACEHOLDER_COMMONDIR_MODE &&
        status->st_size == sizeof PLACEHOLDER_COMMONDIR_TEXT - 1 &&
        starts_with(path_last_name(name), "commondir"))
        return PLACEHOLDER_COMMONDIR;
    return PLACEHOLDER_NONE;
}
