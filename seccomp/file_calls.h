/* The calls that the broker can get. Its filter is built from this table, and it decodes by it. */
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
    CALL_NAMESPACE, /* It makes a user namespace, and is trapped only to be refused and reported. */

    /* The rest are trapped only where there are no namespaces. */
    CALL_LISTEN,
    CALL_SET_OPTION, /* It is setsockopt(2), and its value is the option. */
    CALL_SEND,       /* It is trapped only if its flags have MSG_FASTOPEN. */
    CALL_EXECUTE,
    /* The value of each of these is the ID of a process. */
    CALL_KILL, /* That may also be a process group, and the signal comes next. */
    CALL_SIGNAL,
    CALL_SET_OWNER, /* It is fcntl(F_SETOWN). */
    CALL_PRIORITY,  /* The argument before it says what kind of ID it is. */
    CALL_ON_PROCESS,
    CALL_JOIN_GROUP, /* It is setpgid(2), and its value is the process group. */
    CALL_IPC,        /* Its value is a System V key or ID. */
    CALL_KIND_COUNT,
};

/* What a CALL_ATTRIBUTES changes. */
enum attribute {
    ATTRIBUTE_UNSUPPORTED, /* The broker only ever reports this call. */
    ATTRIBUTE_MODE,
    ATTRIBUTE_OWNER,
    ATTRIBUTE_TIMESPEC,
    ATTRIBUTE_TIMEVAL,
    ATTRIBUTE_UTIMBUF,
    ATTRIBUTE_XATTR,
    ATTRIBUTE_NO_XATTR,
    ATTRIBUTE_IOCTL,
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
    bool path_is_optional; /* With a null path it acts on an open file. */
    uint8_t attribute;
    uint16_t implied_flags;
};

extern const struct file_call file_calls[];
extern const size_t file_call_count;

bool is_socket_call(enum file_call_kind kind);
/* Returns NULL if the table lacks the call. This is in filter.c, which knows the numbers. */
const struct file_call *file_call_find(int number, bool is_32_bit);
