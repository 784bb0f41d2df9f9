/* The calls that write to a path. The observer's filter is built from them, and decodes by them. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OPEN_WRITE_FLAGS (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)

enum write_kind {
    WRITE_OPEN,     /* its flags are O_ flags; creat has none */
    WRITE_OPEN_HOW, /* its flags are a struct open_how */
    WRITE_TRUNCATE,
    WRITE_ATTRIBUTES, /* mode, owner, times or extended attributes */
    WRITE_MAKE_DIRECTORY,
    WRITE_MAKE_NODE, /* a special file or a symbolic link */
    WRITE_UNLINK,
    WRITE_REMOVE_DIRECTORY,
    WRITE_RENAME,
    WRITE_LINK,
};

/* Arguments are counted from 1, so that 0 says that the call has no such argument. */
struct path_arguments {
    uint8_t directory, path;
};

struct write_call {
    char name[20];
    enum write_kind kind;
    struct path_arguments target; /* for rename and link, the new name */
    struct path_arguments source;
    uint8_t flags;
    bool path_is_optional; /* with none it acts on an open file, which is not watched */
    uint16_t implied_flags;
};

extern const struct write_call write_calls[];
extern const size_t write_call_count;
