/*
 * The library that every other module uses: errors, memory, strings, and thin wrappers of the
 * kernel's interfaces. It knows nothing about policies. Each section names the file behind it.
 *
 * A function that takes a struct error fills it in and returns -1 when it fails. The others
 * return -1 and set errno, as a system call does.
 */
#pragma once

#include <linux/capability.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/types.h>

/* ---- error.c: errors and warnings ---- */

/*
 * An error's text is for the user alone. A caller that has to tell failures apart looks at the code
 * or at the errno.
 */

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

enum exit_status {
    EXIT_TIMEOUT = 124,
    EXIT_SETUP = 125, /* the command never ran */
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
};

enum error_code {
    ERROR_OTHER,
    /* The first use of a namespace or a privilege failed. launcher/doctor/ can find out why. */
    ERROR_HOST_REFUSED,
};

/* It holds no pointer and the text comes last, so that it can be sent to another process. */
struct error {
    enum error_code code;
    int errno_value; /* 0 if no system call failed */
    char text[2048];
};

/* All of these return -1 and leave errno alone. The arguments may include error->text itself. */
int fail(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Records errno, and appends ": " and its description. */
int fail_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Like fail_errno, with the code ERROR_HOST_REFUSED. */
int fail_refused(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* These change one part of an error that is already there, and keep the rest. */
int fail_as(struct error *error, enum error_code code);
/* Puts the text and ": " before the old text. */
int fail_within(struct error *error, const char *format, ...) PRINTF_LIKE(2);
void error_set_text(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Prints "nsbox: " and one line on standard error, escaped so that it cannot drive a terminal. */
void print_warning(const char *format, ...) PRINTF_LIKE(1);
/* Does the same under another program's name. */
void print_warning_as(const char *program, const char *format, ...) PRINTF_LIKE(2);

/* ---- memory.c: allocation, arenas and arrays ---- */

/* None of these can fail. Running out of memory ends the process with EXIT_SETUP. */

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

void *allocate(size_t size); /* zeroed */
void *reallocate(void *memory, size_t count, size_t size);

/* An arena is memory that is freed all at once. A zeroed arena is empty. */
struct arena {
    struct arena_block *newest;
};

void *arena_allocate(struct arena *arena, size_t size); /* zeroed */
char *arena_copy(struct arena *arena, const char *string);
char *arena_copy_part(struct arena *arena, const char *bytes, size_t length); /* adds a NUL */
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);
void arena_free(struct arena *arena);

/* A zeroed array is empty. A push may move the items, so its value must not point into them. */
#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

void *array_with_room(void *items, size_t count, size_t *capacity, size_t size);

#define ARRAY_PUSH(array, ...)                                                            \
    ((array)->items = array_with_room((array)->items, (array)->count, &(array)->capacity, \
                                      sizeof(__typeof__(*(array)->items))),               \
     (array)->items[(array)->count] = (__VA_ARGS__), (void)(array)->count++)

#define ARRAY_FREE(array) \
    (free((void *)(array)->items), (array)->items = NULL, (array)->count = (array)->capacity = 0)

/* Declares `item` as a pointer to each element in turn. */
#define FOR_EACH(item, array)                                  \
    for (__typeof__((array)->items + 0) item = (array)->items; \
         item && item < (array)->items + (array)->count; item++)

typedef ARRAY(const char *) string_array;
typedef ARRAY(int) int_array;

/* ---- text.c: strings ---- */

/*
 * A text is a growing string, and a zeroed one is empty. After any add, `bytes` ends in a NUL that
 * `length` does not count.
 */
struct text {
    char *bytes;
    size_t length, capacity;
};

void text_add(struct text *text, const char *string);
void text_add_bytes(struct text *text, const void *bytes, size_t length);
void text_printf(struct text *text, const char *format, ...) PRINTF_LIKE(2);
/* Writes control characters, invalid UTF-8 and the ASCII characters in `also` as \xNN. */
void text_add_escaped(struct text *text, const char *string, const char *also);
/* Adds a JSON string (RFC 8259) with its quotes. A byte that is not UTF-8 becomes U+FFFD. */
void text_add_json(struct text *text, const char *string);
void text_cut(struct text *text, size_t length);
void text_free(struct text *text);

/* Returns the length of the character at `at`, or 0 if it is not UTF-8. */
size_t decode_utf8(const char *at, uint32_t *code);
/* This hash is for tables, not for secrets. Its low bits are as good as the others. */
uint64_t hash_string(uint64_t seed, const char *string);
bool starts_with(const char *string, const char *prefix);
/* Accepts only decimal digits whose value is at most `limit`. */
bool parse_number(const char *bytes, size_t length, unsigned long long limit,
                  unsigned long long *number);

/* ---- letters.c: letters in UTF-8 file names ---- */

/* A static program has no locale, so libc can classify and convert only ASCII. */

/* Takes one character, with its bytes packed into a number, which keeps characters in order. */
uint32_t take_character(const char **at);
/* Takes the combining marks that come next, and returns how many there were. */
unsigned take_combining_marks(const char **at);
/* Whether `base` and the marks can be one letter. Past U+017F, only the scripts are compared. */
bool may_compose_to(uint32_t composed, uint32_t base, const char *marks);
/* Returns the other case of a Latin, Greek or Cyrillic letter, and any other character as it is. */
uint32_t other_case(uint32_t character);

bool is_ascii(const char *text);
bool has_ascii_letter(const char *text);
bool equals_ignoring_case(const char *left, const char *right);
/* Changes the case of one letter, an ASCII one if there is any. False if there is no letter. */
bool change_one_case(char *name);

/* ---- path.c: paths and their lookup ---- */

/* These take canonical paths: absolute, with no symlink, ".", "..", doubled or final slash. */

/* Whether `path` is `directory` or lies beneath it. */
bool path_is_within(const char *path, const char *directory);
/* Orders paths so that everything beneath a directory comes straight after it. */
int path_compare(const char *left, const char *right);
const char *path_last_name(const char *path);
/* Returns the length of the part that names the parent directory. The parent of "/" is "/". */
size_t path_parent_length(const char *path);

/* Calls openat2(2) with no flag added and no retry. `resolve` is a set of RESOLVE_* flags. */
int open_resolved(int directory, const char *path, uint64_t flags, uint64_t mode, uint64_t resolve);

/*
 * These return an O_PATH descriptor, treat `root` as "/", and refuse any symlink before the last
 * name. open_within opens a final symlink itself; open_real_within refuses that too.
 */
int open_within(int root, const char *path);
int open_real_within(int root, const char *path);
/* Opens the directory that contains `path`. */
int open_parent_within(int root, const char *path);
/* Does the same within this process's own root. */
int open_parent(const char *path);

/* ---- fd.c: file descriptors ---- */

struct dirent;
struct stat;

/* Declares a local descriptor that is closed at the end of its scope. */
#define SCOPED_FD __attribute__((cleanup(close_fd))) int

/* Closes *fd if it is open and leaves -1. Keeps errno. */
void close_fd(int *fd);
/* Hands *fd over and leaves -1. */
int take_fd(int *fd);
/* Closes every descriptor from `lowest` up but those listed. Negative entries are passed over. */
int close_other_fds(int lowest, const int *keep, size_t count);
/* Opens /dev/null on each closed standard stream, so that no other file gets its number. */
int fill_closed_streams(struct error *error);
/* Raises the soft limit on open descriptors to the hard one. Returns the limit then in force. */
long raise_fd_limit(void);

struct fd_path {
    char text[32];
};

/* Names the descriptor's magic link in /proc. That leads to its inode, even a symlink's. */
struct fd_path fd_path(int fd);

int write_all(int fd, const void *bytes, size_t length);
/* Appends the rest of the file. EFBIG if that is more than `limit` bytes. */
int read_all(int fd, struct text *text, size_t limit);
int read_file(int directory, const char *path, struct text *text, size_t limit);
/* Writes to a file that exists, such as a knob in /proc. */
int write_file(int directory, const char *path, const char *string);

bool is_same_file(const struct stat *one, const struct stat *other);
/* Adds the wanted names of a directory that is open for reading, from its present offset on. */
int list_directory(int directory, bool (*is_wanted)(const struct dirent *entry),
                   string_array *names, struct arena *arena);

/* ---- message.c: messages between processes ---- */

/*
 * The one format in which nsbox's processes talk to each other: a packet on a SOCK_SEQPACKET socket
 * pair, with a type, a number, an optional payload and optional descriptors (SCM_RIGHTS). Each
 * protocol defines its own enum of types. Only message_write can raise SIGPIPE.
 */

enum {
    MAX_PASSED_FDS = 16,
    MAX_PAYLOAD = 9 * 1024,
    PAYLOAD_PADDING = offsetof(struct error, text) + 1,
};

struct message {
    int type;
    int value;
    size_t length; /* of the payload, which message_receive follows with a NUL */
    union {
        char payload[MAX_PAYLOAD + PAYLOAD_PADDING];
        struct error error; /* Read it with message_to_error. */
    };
};

/* Makes a channel: a pair of connected sockets that close on exec. */
int message_channel(int ends[2]);
int message_send(int channel, int type, int value);
/* Sends no descriptor if `fd` is negative. */
int message_send_fd(int channel, int type, int value, int fd);
int message_send_fds(int channel, int type, int value, const int *fds, size_t count);
int message_send_payload(int channel, int type, int value, const void *payload, size_t length);
int message_send_with_fd(int channel, int type, int value, const void *payload, size_t length,
                         int fd);
int message_send_error(int channel, int type, int value, const struct error *error);
/* Does the same with write(2), which a foreign seccomp filter is likelier to allow than sendmsg. */
int message_write(int channel, int type, int value, const struct error *error);

/*
 * Fills `fds` in order with close-on-exec descriptors, and the rest of its `count` places with -1.
 * EPIPE means that the peer has closed the channel. The peer need not be trusted: a malformed
 * packet, or one with too many descriptors, is a failure that leaves none of them open.
 */
int message_receive(int channel, struct message *message, int *fds, size_t count);
/* Receives one message, and fails with EPROTO if it has another type. */
int message_await(int channel, int type);
/* Copies out the error that message_send_error sent. Returns -1, as fail does. */
int message_to_error(const struct message *message, struct error *error);

/* ---- loop.c: the event loop ---- */

/*
 * A watch is a descriptor in an epoll(7) set. Embed it in its owner and find the owner with
 * CONTAINER_OF. A watch that has been dropped is not called again, but it must stay in memory until
 * the current loop_wait returns.
 */
struct watch {
    int fd;
    uint32_t events; /* what the loop waits for; 0 while it is not in the loop */
    void (*ready)(struct watch *watch, uint32_t events);
};

struct loop {
    int fd;
};

int loop_open(struct loop *loop);
/* Adds the watch or changes its events; with none, drops it. */
int loop_watch(const struct loop *loop, struct watch *watch, uint32_t events);
/* Waits once, for at most `timeout_ms` unless that is -1, and calls the watches that are ready. */
int loop_wait(const struct loop *loop, int timeout_ms);

/* Returns milliseconds on the monotonic clock. */
int64_t now_ms(void);
/* Returns a timeout for loop_wait or poll that ends at `deadline`, where 0 is no deadline. */
int ms_until(int64_t deadline);

/* ---- process.c: processes and signals ---- */

/* Gives a forked helper its own name, and wipes the arguments that others can read in /proc. */
void process_rename(char **arguments, const char *name);
/* Gets the blocked signals, including those that musl's sigprocmask leaves out. */
int process_signal_mask(sigset_t *mask);
/* Blocks or unblocks one signal, as `how` tells sigprocmask. */
void process_set_blocked(int how, int number);
/* Runs a program as a shell would, with any libc. Returns only if that fails, and sets errno. */
void process_execute(const char *program, const char *const *arguments);
/* Waits for a child's end. Returns its wait status. */
int process_wait(pid_t child);
/* Ends this process as the wait status says, by the same signal if it was one. */
_Noreturn void process_end_as(int wait_status);
/* Starts a thread with a small stack. */
int thread_start(pthread_t *thread, void *(*run)(void *context), void *context);

/* ---- namespaces.c: namespaces ---- */

/* Like fork, but the child starts in the new namespaces that the CLONE_NEW* flags name. */
pid_t fork_into_namespaces(unsigned flags);
/* Opens this process's directory in /proc with O_PATH, even if /proc is not mounted. */
int open_proc_self(void);
int bring_up_loopback(void);

/* These set the propagation of every mount beneath this process's root. */
int root_make_private(void);
int root_make_slave(void);
/*
 * Stacks a detached mount on "/". Lookups still start in the old root until root_enter. The first
 * such mount is made unbindable, so that a recursive bind of the old root leaves out all of them.
 */
int root_attach(int mount, bool is_first);
/* Makes the topmost of those mounts this process's root, and detaches all that lay beneath it. */
int root_enter(int mount, bool is_first);

struct ids {
    uid_t uid;
    gid_t gid;
};

/*
 * These write the ID maps of a new user namespace, in which `process` is a member's directory in
 * /proc. A map has lines of the form "inside outside count"; see user_namespaces(7).
 */
int ids_write_maps(int process, const char *uid_map, const char *gid_map, struct error *error);
int ids_map_one(int process, struct ids inside, struct ids outside, struct error *error);

/* ---- mount.c: mounts ---- */

/*
 * The kernel's descriptor-based mount API (open_tree, fsopen, move_mount, mount_setattr). A mount
 * is made detached, given its attributes, and only then attached, so it is never visible with
 * fewer restrictions than it should have.
 */

#ifndef AT_RECURSIVE
#define AT_RECURSIVE 0x8000
#endif

enum {
    MOUNT_NOSUID_NODEV = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    MOUNT_RO_NOSUID_NODEV = MOUNT_ATTR_RDONLY | MOUNT_NOSUID_NODEV,
};

/* These return a detached mount. `attributes` is a set of MOUNT_ATTR_* flags. */

/* Makes a recursive bind mount. A final symlink is not followed, but mounted itself. */
int mount_copy(int directory, const char *name, unsigned attributes);
/* Does the same for a path within `root`, which must have no symlink in it. */
int mount_copy_path(int root, const char *path, unsigned attributes);
/* `options` is name, value, name, value ... and NULL. A flag's value is "". */
int mount_new(const char *type, const char *const *options, unsigned attributes);
/* Makes a private set of pseudo-terminals. */
int mount_new_devpts(void);

int mount_attach(int mount, int directory, const char *name);
/* Returns 1 if the name leads to the root of `mount`, and 0 if it leads anywhere else. */
int mount_is_at(int mount, int directory, const char *name);
/* Returns 1 if the descriptor is the root of any mount. */
int mount_is_top(int fd);
/* These two change one mount, not those beneath it. */
int mount_restrict(int mount, unsigned attributes);
int mount_make_writable(int mount);

/* These repeat MS_* from <sys/mount.h>, which clashes with <linux/mount.h>. */
enum propagation {
    PROPAGATION_UNBINDABLE = 1 << 17,
    PROPAGATION_PRIVATE = 1 << 18,
    PROPAGATION_SLAVE = 1 << 19,
};
int mount_set_propagation(int mount, enum propagation propagation, int at_flags);

/* ---- privileges.c: capabilities and Landlock ---- */

/* These act on the capabilities(7) of the calling thread alone. A mask has one bit for each. */

#define CAPABILITY_BIT(number) (UINT64_C(1) << (number))

int capabilities_in_effect(uint64_t *mask);
bool has_capability(int number);
/* Returns the number of a name such as "cap_chown", in any letter case, or -1. */
int capability_from_name(const char *name);
/* Raises or lowers one capability in the effective set. It stays in the permitted set. */
int capability_set_effective(int number, bool is_raised);

/* Leaves only the effective capabilities that are in `mask`, and none inheritable or ambient. */
int capabilities_keep(uint64_t mask);
/* Does the same, but makes them inheritable and ambient too, so that they survive execve. */
int capabilities_keep_across_exec(uint64_t mask);
/* Removes all others from the bounding set. Needs CAP_SETPCAP. */
int capabilities_bound(uint64_t mask);
/*
 * Does what capabilities_keep does, and also empties the bounding set and locks the securebits, so
 * that not even uid 0 gains anything from execve. Needs CAP_SETPCAP.
 */
int capabilities_drop_all_except(uint64_t mask);

/*
 * A landlock(7) ruleset names the rights that it handles, and denies each of them except beneath
 * the files and directories that its rules allow. Enforcing a second ruleset nests it in the first:
 * an access then needs the consent of both.
 *
 * The constants repeat <linux/landlock.h>, which lacks the newer ones on many build machines.
 */

/* The first ABI version that has each feature. */
enum {
    LANDLOCK_ABI_REFER = 2,
    LANDLOCK_ABI_TRUNCATE = 3,
    LANDLOCK_ABI_SCOPES = 6,
    LANDLOCK_ABI_UNIX_SOCKETS = 9,
};

enum landlock_right {
    LANDLOCK_WRITE_FILE = 1 << 1,
    LANDLOCK_READ_FILE = 1 << 2,
    LANDLOCK_READ_DIR = 1 << 3,
    LANDLOCK_REMOVE_DIR = 1 << 4,
    LANDLOCK_REMOVE_FILE = 1 << 5,
    LANDLOCK_MAKE_CHAR = 1 << 6,
    LANDLOCK_MAKE_DIR = 1 << 7,
    LANDLOCK_MAKE_REG = 1 << 8,
    LANDLOCK_MAKE_SOCK = 1 << 9,
    LANDLOCK_MAKE_FIFO = 1 << 10,
    LANDLOCK_MAKE_BLOCK = 1 << 11,
    LANDLOCK_MAKE_SYM = 1 << 12,
    LANDLOCK_REFER = 1 << 13, /* Without it, rename and link between directories give EXDEV. */
    LANDLOCK_TRUNCATE = 1 << 14,
    LANDLOCK_RESOLVE_UNIX = 1 << 16,
    LANDLOCK_CHANGE_DIRECTORY = LANDLOCK_REMOVE_DIR | LANDLOCK_REMOVE_FILE | LANDLOCK_MAKE_CHAR |
                                LANDLOCK_MAKE_DIR | LANDLOCK_MAKE_REG | LANDLOCK_MAKE_SOCK |
                                LANDLOCK_MAKE_FIFO | LANDLOCK_MAKE_BLOCK | LANDLOCK_MAKE_SYM |
                                LANDLOCK_REFER,
};

/* What a process can no longer reach outside its own Landlock domain. */
enum landlock_scope {
    LANDLOCK_SCOPED_ABSTRACT_SOCKETS = 1 << 0,
    LANDLOCK_SCOPED_SIGNALS = 1 << 1,
};

/* Whether this errno means that Landlock is not built, not enabled, or refused by a filter. */
bool landlock_is_absent(int errno_value);
/* Returns the kernel's ABI version, or 0 if Landlock is absent. */
int landlock_query_abi(struct error *error);
/* Returns a new ruleset's descriptor. */
int landlock_create(uint64_t handled_rights, uint64_t scopes);
/* EBADFD means that `fd` is a pipe or a socket, which Landlock never restricts. */
int landlock_allow(int ruleset, int fd, uint64_t rights);
/* Restricts the calling thread and its future children. Needs no_new_privs or CAP_SYS_ADMIN. */
int landlock_enforce(int ruleset);
