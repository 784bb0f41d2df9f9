/* Descriptors: ownership, whole reads and writes, passing them on. Failure is -1 and errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/memory.h"

struct dirent;
struct stat;
struct text;

/* A local descriptor that is closed at the end of its scope. */
#define SCOPED_FD __attribute__((cleanup(close_fd))) int

enum { MAX_PASSED_FDS = 16 };

/* Closes *fd if it is open and leaves -1. Keeps errno. */
void close_fd(int *fd);
/* Hands *fd over and leaves -1. */
int take_fd(int *fd);
/* Closes every descriptor from `lowest` up but those listed. Negative entries are passed over. */
int close_other_fds(int lowest, const int *keep, size_t count);
/* Lifts the soft limit on open descriptors to the hard one. Returns the limit then in force. */
long raise_fd_limit(void);

int write_all(int fd, const void *bytes, size_t length);
/* Appends the rest of the file. EFBIG if that is more than `limit` bytes. */
int read_all(int fd, struct text *text, size_t limit);
int read_file(int folder, const char *path, struct text *text, size_t limit);
/* Writes to a file that exists, such as a knob in /proc. */
int write_file(int folder, const char *path, const char *string);

bool is_same_file(const struct stat *one, const struct stat *other);
/* Adds the wanted names of a folder that is open for reading, from its present offset on. */
int list_folder(int folder, bool (*is_wanted)(const struct dirent *entry), string_array *names,
                struct arena *arena);

/* One packet on a Unix socket, with descriptors. Never raises SIGPIPE. */
int send_with_fds(int socket, const void *bytes, size_t length, const int *fds, size_t count);
/* Fills `fds` in order, close-on-exec, and the rest of its `count` places with -1. */
ssize_t receive_with_fds(int socket, void *bytes, size_t size, int *fds, size_t count);
