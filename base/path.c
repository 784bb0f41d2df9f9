#include "base/base.h"

#include <string.h>

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

static int rank(char character)
{
    if (character == '/')
        return 1;
    return character ? (unsigned char)character + 1 : 0;
}

int path_compare(const char *left, const char *right)
{
    while (*left && *left == *right)
        left++, right++;
    return rank(*left) - rank(*right);
}

const char *path_last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t path_parent_length(const char *path)
{
    size_t length = (size_t)(path_last_name(path) - path);
    return length > 1 ? length - 1 : length;
}
