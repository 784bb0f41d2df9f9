/* What the broker's own files share. broker.h explains the design. */
#pragma once

#include <limits.h>
#include <linux/seccomp.h>
#include <linux/stat.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "launcher/broker/broker.h"
#include "launcher/git/git.h"
#include "seccomp/file_calls.h"

/* A writable tree as the host sees it, with none of the sandbox's masks. */
struct unmasked_tree {
    const char *path;
    int fd;
};

/* See removals.c. */
struct deleted_file {
    struct text path, content;
    mode_t mode;
    uint64_t writes; /* It is server->writes just after the deletion. */
};

struct ipc_object {
    const struct family *family;
    int key, id;
};

struct file_set {
    pthread_mutex_t lock;
    void *tree; /* It is a tsearch(3) tree of struct file_id. */
};

/* The state of the broker's process, which all of its threads share. */
struct server {
    const struct plan *plan;
    const struct git_audit *audit;
    int listener, channel;
    int proc;             /* This is the host's /proc, in which a notification's pid is valid. */
    int log, unconnected; /* See unix.c. */
    pid_t init; /* It is 0 if the sandbox has namespaces. Otherwise init is the broker's child. */
    struct loopback *loopback;
    struct sockets *sockets; /* See sockets.c. */
    bool reports;
    atomic_bool needs_capability; /* Yama has refused to let a task's memory be read without it. */
    atomic_int idle_threads;
    ARRAY(struct unmasked_tree) unmasked_trees;
    void *spellings;    /* See spelling.c. */
    struct plan folded; /* It has only the rules, each with its last name in folded form. */
    struct arena arena;

    pthread_rwlock_t names;      /* See calls.c. */
    atomic_uint exclusive_calls; /* So many calls have held `names` alone. */
    _Atomic uint64_t writes;     /* So many writes have got past the rules. */
    pthread_rwlock_t umask_lock;
    mode_t umask;

    pthread_mutex_t lock; /* It guards the rest. */
    LIST_HEAD(, call) blocked_calls;
    int has_blocked_calls;       /* This eventfd wakes the main thread. */
    struct file_set made_files;  /* The protected names and tmpfs entries that the command made. */
    struct file_set own_matches; /* See matches.c. Unlike those, none is taken in by its name. */
    atomic_bool *is_lapsed;      /* There is one for each access rule. */
    struct deleted_file removal;
    void *entries; /* These two belong to private.c. */
    int_array terminals;
    ARRAY(struct ipc_object) ipc_objects;

    struct git_guard *git;
    int lease_breaks; /* This is a signalfd for SIGIO; see git/drafts.c. */
};

enum broker_message { BROKER_REFUSED, BROKER_WARNING, BROKER_FAILED, BROKER_FIRST_CALL };

/* server.c: confines the process, and answers `first` and all later calls. */
_Noreturn void server_main(const struct broker *broker, int channel,
                           const struct seccomp_notif *first);
/* Does the same with no namespaces. It starts init, and gets the first call from the channel. */
_Noreturn void server_spawn(const struct broker *broker, int channel, struct sandbox *sandbox);

/* ---- task.c: the thread that waits in a call. Failure is -1 and errno. ---- */

struct task {
    struct server *server;
    uint64_t id; /* of the notification */
    pid_t tid;
    /* These stay open from one call to the next, which is often the same thread's. */
    pid_t cached_tid;
    int directory, status;
};

int receive_once(int listener, struct seccomp_notif *notification);
/* Waits for the next call. Returns false once no task is left that could make one. */
bool receive_notification(int listener, struct seccomp_notif *notification);
/* Whether the task has waited all along. If not, its tid may by now belong to another. */
bool task_is_waiting(const struct task *task);
/* These end the call. `error` is an errno, or 0. */
void task_return(const struct task *task, int error);
void task_return_number(const struct task *task, int number);
void task_continue(const struct task *task);
void task_return_fd(const struct task *task, int *fd, int open_flags);
/* Puts a copy of `fd` in the place of the task's descriptor `number`, to be closed on exec. */
int task_replace_fd(const struct task *task, int number, int fd);

int task_read(struct task *task, uint64_t address, void *bytes, size_t length);
int task_read_string(struct task *task, uint64_t address, char text[PATH_MAX]);
/* Opens, with O_PATH, what a descriptor of the task refers to. AT_FDCWD is its working directory.
 */
int task_open(struct task *task, int fd);
int task_open_root(struct task *task);
/* Duplicates a descriptor of the task. */
int task_duplicate(struct task *task, int fd);
/* Returns the number in a line of /proc/PID/status, such as "Umask". `column` counts from 0. */
int task_status(struct task *task, const char *field, int column, int base, uint64_t *number);
bool task_has_free_descriptor(struct task *task);
int task_open_terminal(struct task *task, int flags);
/* Returns the errno with which a signal would now end a sleep of the task, or 0. */
int task_interruption(struct task *task);
/* openat(2) in a task's directory in /proc, even if the task is not dumpable. */
int open_as_tracer(int directory, const char *name, int flags);
/* Opens the file that one of the broker's own descriptors refers to anew. */
int reopen(const struct server *server, int fd, int flags);

/* ---- lookup.c: the path walker ---- */

/* What a call does with one of its paths. */
enum use {
    USE_FOLLOW = 1 << 0,        /* It follows a symlink in the last component. */
    USE_READ = 1 << 1,          /* It reads the file. */
    USE_CREATE = 1 << 2,        /* It creates the name, if that is absent. */
    USE_CONTENT = 1 << 3,       /* It writes to the file. */
    USE_INODE = 1 << 4,         /* It changes attributes, or makes an O_TMPFILE in the directory. */
    USE_REMOVE = 1 << 5,        /* It takes the name from its directory, or replaces it. */
    USE_LINK = 1 << 6,          /* It gives the file another name. */
    USE_DIRECTORY = 1 << 7,     /* It works only on a directory. */
    USE_NOT_DIRECTORY = 1 << 8, /* It works on anything else. */
    USE_ANY_WRITE = USE_CREATE | USE_CONTENT | USE_INODE | USE_REMOVE | USE_LINK,
};

struct lookup {
    /* The caller of lookup_run fills these in. */
    int start; /* a descriptor of the task, or AT_FDCWD */
    unsigned use;
    bool is_exchanged; /* It is either name of a RENAME_EXCHANGE. */
    uint64_t resolve;  /* the RESOLVE_* flags of openat2(2) */
    char text[PATH_MAX];

    /* The result is `leaf` in `parent`, if it has a name. One reached by descriptor is `file`. */
    int parent, file;
    char leaf[PATH_MAX + 1]; /* It is "." if the path ends in "/", "." or "..". */
    bool has_slash;          /* The path ends in a slash. */
    bool exists;
    struct statx status;

    char path[LONG_PATH]; /* It is canonical, and spelt as the rules spell it. */
    size_t existing;      /* This is the length of the part of `path` that exists. */
    const struct access_rule *rule;
    const struct path_glob *read_glob; /* This deny_read glob covers the path, or it is NULL. */
    bool is_deep;            /* The parent is so deep that `path` leaves out some directories. */
    bool is_foreign;         /* `file` lies on a mount of the host's, or is covered by a mask. */
    bool is_own_proc;        /* It lies in the task's own directory in /proc. */
    bool has_protected_name; /* A symlink on the way has one. Only reports ask for this. */
    mode_t inherited_access; /* S_IRUSR and S_IWUSR: what /proc/PID/fd/N is already open for. */
};

/* Returns 0 or an errno. After ENOENT or EACCES, `rule` may be set, for the reports. */
int lookup_run(struct task *task, struct lookup *lookup);
void lookup_release(struct lookup *lookup);
/* Returns the S_IFMT bits of what was found, or 0 if nothing was. */
mode_t lookup_type(const struct lookup *lookup);
/* statx(2) on a name without following it, or on `directory` itself if the name is "". */
int examine(int directory, const char *name, struct statx *status);
bool is_same_inode(const struct statx *one, const struct statx *other);
/* Reads the path of one of the broker's descriptors. */
int name_descriptor(const struct server *server, int fd, char path[PATH_MAX]);

/* ---- spelling.c: names on file systems that ignore letter case ---- */

void spellings_collect(struct server *server);
/* Gives each component the spelling that the rules use, if its directory takes both for one. */
void spell_as_rules(const struct server *server, char path[LONG_PATH]);
/* Does that for the last component alone, which is about to be moved there from `directory`. */
void spell_last_as_rules(const struct server *server, char path[LONG_PATH], int directory);
/* Writes the form of a name that all of its spellings share. */
void fold_name(const char *name, size_t length, char folded[NAME_MAX + 1]);
/* Does that to each name after the first `kept` bytes. Returns whether anything has changed. */
bool fold_path(const char *path, size_t kept, char folded[LONG_PATH]);
bool directory_may_ignore_case(int directory);
bool directory_may_have_short_names(int directory);

/* ---- calls.c: one call, from its notification to its answer ---- */

struct call {
    struct task task;
    const struct seccomp_data *data;
    const struct file_call *type;
    enum file_call_kind kind; /* It is never CALL_OPEN_HOW. */
    unsigned flags;           /* O_, AT_ or RENAME_ flags, according to `kind` */
    uint64_t values[2];       /* See struct file_call. */
    int socket;               /* This is the broker's copy of the one to bind, or -1. */
    char symlink_target[PATH_MAX];
    struct lookup target, source;
    bool may_continue; /* The kernel would enforce the policy, whatever the arguments become. */
    bool has_small_offsets;              /* It is a 32-bit open without O_LARGEFILE. */
    bool is_exclusive;                   /* It holds server->names for writing. */
    struct git_ancestors *git_ancestors; /* The thread keeps them from one call to the next. */

    /* These belong to a call that waits for the other end of a FIFO. */
    LIST_ENTRY(call) link;
    pthread_t thread;
    int seen_interruption;
    atomic_int interruption;
};

enum outcome_kind {
    OUTCOME_RETURN,    /* The call returns `error`, which may be 0. */
    OUTCOME_RETURN_FD, /* It returns `fd`. */
    OUTCOME_NUMBER,    /* It returns the number in `fd`, which is no descriptor. */
    OUTCOME_CONTINUE,  /* The kernel makes the call, under the command's Landlock domain. */
    OUTCOME_REOPEN,    /* `fd` is to be opened with no lock held, since that may block. */
    OUTCOME_RETRY,     /* The files changed since the lookup, or the call needs to be exclusive. */
};

struct outcome {
    enum outcome_kind kind;
    int error, fd;
    struct git_draft *draft; /* The thread waits until the command closes this draft. */
};

void call_answer(struct call *call, const struct seccomp_notif *notification);
/* Judges and makes a call that names a file. */
struct outcome call_decide_on_path(struct call *call);
struct outcome outcome_error(int error);
/* Turns a system call's result and errno into an outcome. */
struct outcome outcome_of(int result);
struct outcome outcome_fd(int fd);
struct outcome outcome_number(int number);
bool call_is_32_bit(const struct seccomp_data *data);
/* Positions count from 1. Position 0 is an argument that the call lacks, and reads as 0. */
uint64_t call_argument(const struct seccomp_data *data, unsigned position);

/* ---- rules.c: what the access rules say of a call ---- */

struct verdict {
    int error;          /* It is 0 if nothing denies the call. */
    const char *origin; /* the rule */
};

struct file_id {
    uint64_t inode;
    uint32_t major, minor;
    uint64_t birth;
};

struct file_id file_id_of(const struct statx *status);
int compare_file_ids(const void *left, const void *right);
bool file_set_has(struct file_set *set, const struct statx *status);
void file_set_add(struct file_set *set, const struct statx *status);
void file_set_remove(struct file_set *set, const struct statx *status);
struct verdict rules_check_path(struct server *server, const struct lookup *lookup);
/* These two ask the access rules alone, and the globs alone. `directory` is the path's parent. */
bool rules_allow_writing(const struct server *server, const char *path);
struct verdict rules_check_globs(const struct plan *plan, const char *path, int directory);
/* Whether the path ends in a name that is protected in any project. */
bool rules_is_protected_name(const char *path);
/* Whether it matters what kind of file gets this name, or what lies beneath it. */
bool rules_depend_on_type(const struct server *server, const struct lookup *name);
/* Checks a new symlink, or all that a rename or link would bring to `to`. `from` may be NULL. */
struct verdict rules_check_arrival(struct server *server, const struct lookup *from,
                                   const struct lookup *to);
/* A filter for list_directory, which leaves out only "." and "..". */
bool is_any_entry(const struct dirent *entry);
/* Takes note of a call that has succeeded. */
void rules_note_success(struct server *server, const struct call *call);

/* ---- matches.c: what a deny_read glob comes to match during the run ---- */

/* Returns the value for `read_glob`, once the rest of the lookup is filled in. */
const struct path_glob *matches_find_glob(const struct server *server, const struct lookup *lookup);
/* Refuses any use of a match that is the host's. */
struct verdict matches_check_path(struct server *server, const struct lookup *lookup);
/* Whether the call creates, moves or removes what may be a match. It must then be exclusive. */
bool matches_are_changed_by(const struct call *call);
/* These come before and after such a call. The second comes after any other that succeeds, too. */
struct verdict matches_check_call(const struct call *call);
struct outcome matches_note_success(const struct call *call, struct outcome outcome);
/* The call has just created this file, or has brought it from a readable name. */
void matches_note_file(const struct call *call, int fd);

/* ---- removals.c: nested protected files that a tool deletes in order to replace them ---- */

/* Call the first before a call that the rules allow, and the second for one that they refuse. */
void removal_remember(const struct call *call);
void removal_undo(const struct call *call);

/* ---- perform.c: making the call ---- */

struct outcome perform(struct call *call);
/* Creates a name with the task's umask in force. */
struct outcome create_file(struct call *call, int flags);
/* Opens the same directory as the lookup's parent, on a mount that has no masks. */
int open_unmasked_parent(const struct server *server, const struct lookup *lookup);
/* Finishes an OUTCOME_REOPEN. */
struct outcome perform_reopen(struct call *call, int fd);
/* While a call is marked so, a signal for its task interrupts this thread's system calls. */
void call_set_blocked(struct call *call, bool is_blocked);
/* Ends the waits of calls whose tasks have a signal or have died. Returns whether any are left. */
bool interrupt_blocked_calls(struct server *server);

/* ---- git/: what git would run; see git/internal.h ---- */

int git_start(struct server *server);
/* Whether the call saves a config the way git does, which a protected name does not forbid. */
bool git_is_saving_config(struct call *call);
/* Performs or refuses a call that the rules allow. */
struct outcome git_perform(struct call *call);
void git_forget_ancestors(struct git_ancestors **cache);
/* Call this after changing a file other than by git_perform. */
void git_forget_roles(struct server *server);
/* Once the sandbox has ended, publishes the drafts and names the rebases that it wrote to. */
void git_finish(struct server *server);
/* Publishes each draft that the command has closed. The caller of these two holds no lock. */
void drafts_publish(struct server *server);
void draft_await_close(struct server *server, struct git_draft *draft);

/* ---- attributes.c, private.c and neighbours.c: only where there are no namespaces ---- */

/* Answers an ioctl that needs no lookup, and returns whether it has. */
bool attributes_answer_early(struct call *call, struct outcome *outcome);
/* Judges a CALL_ATTRIBUTES that has been looked up, and makes it. */
struct outcome attributes_change(struct call *call);

/* These take a path whose rule has `is_in_place`. An entry lies directly in that rule's path. */
struct verdict private_check(struct server *server, const struct lookup *lookup);
bool private_is_entry(const struct lookup *lookup);
/* A call has just made, removed or moved this entry. */
void private_note_entry(struct server *server, const struct lookup *lookup);
/* Opens a terminal or a file in /proc that is the command's own. Returns false for any other. */
bool private_open(struct call *call, struct outcome *outcome);
bool terminal_is_own(struct server *server, const struct lookup *lookup);

struct outcome neighbours_answer(struct call *call);
/* These two remove what the command has made. Call them once the sandbox is empty. */
void private_finish(struct server *server);
void neighbours_finish(struct server *server);

/* ---- sockets.c: only where there are no namespaces ---- */

void sockets_open(struct server *server);
struct outcome sockets_answer(struct call *call);

/* ---- unix.c: Unix sockets, for syslog and the reports ---- */

/* Puts the path of a bind or a connect in call->target. Fails unless the address is AF_UNIX. */
int unix_read_address(struct call *call);
/* Returns whether the call, which may be of any kind, is settled by `outcome`. */
bool unix_answer(struct call *call, struct outcome *outcome);

/* ---- refusals.c: reports ---- */

/* A path in a hidden directory may exist on the host although it seems absent. */
bool is_in_hidden_directory(const struct lookup *lookup);
/* Returns the errno with which the call fails at this path with no sandbox too, or 0. */
int natural_error(const struct lookup *lookup);
/* Whether the mount that the lookup ended on will refuse what the rules deny. */
bool mount_refuses(const struct lookup *lookup);
void report_denial(const struct call *call, const struct lookup *lookup, const char *origin);
/* Reports a lookup that stopped before the last component. */
void report_failed_lookup(const struct call *call, const struct lookup *lookup);
/* Explains an EACCES of the kernel's, in a call that the rules allow. */
void report_lack_of_permission(const struct call *call);
/* Reports a call that is no write. `path` may be empty. */
void report_other(const struct call *call, enum refusal_kind kind, const char *path);
void broker_warn(const struct server *server, const char *format, ...) PRINTF_LIKE(2);
