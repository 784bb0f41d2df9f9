/* The calls that name a file. The broker's filter is built from this table, and decodes by it. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OPEN_WRITE_FLAGS (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)

enum file_call_kind {
    CALL_OPEN,     /* Its value is the mode. */
    CALL_OPEN_HOW, /* In place of flags it has a struct open_how, and then that struct's size. */
    CALL_TRUNCATE, /* Its value is the length. */
    CALL_ATTRIBUTES,
    CALL_MKDIR,   /* Its value is the mode. */
    CALL_MKNOD,   /* Its value is the mode, and the next argument is the device. */
    CALL_SYMLINK, /* Its value is the symlink's target. */
    CALL_BIND,    /* Its value is the socket. In place of a path it has an address and a length. */
    CALL_CONNECT, /* Its arguments are those of CALL_BIND. */
    CALL_SOCKET,  /* Its value is the type. It names no file, but comes before a CALL_CONNECT. */
    CALL_UNLINK,
    CALL_RENAME,
    CALL_LINK,
};

/* Arguments are counted from 1, so that 0 says that the call has no such argument. */
struct path_arguments {
    uint8_t directory, path;
};

struct file_call {
    char name[20];
    enum file_call_kind kind;
    struct path_arguments target; /* For rename and link, this is the new name. */
    struct path_arguments source;
    uint8_t flags, value;
    bool path_is_optional; /* With a null path it acts on an open file, and is not trapped. */
    uint16_t implied_flags;
};

extern const struct file_call file_calls[];
extern const size_t file_call_count;

/* Returns NULL if the table lacks the call. This is in filter.c, which knows the numbers. */
const struct file_call *file_call_find(int number, bool is_32_bit);
