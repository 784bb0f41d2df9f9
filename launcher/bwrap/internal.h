/*
 * The parts of the bubblewrap front end, in the order in which they run:
 *
 *   options.c     the command line -> struct bwrap_request; touches nothing else
 *   bwrap.c       the request and the caller's ids and descriptors -> struct bwrap_sandbox
 *   parent.c      creates the child, writes its id maps, reports on it and waits for it
 *   child.c       the stages that lead from the new namespaces to the command
 *   filesystem.c  the stage that builds the new root
 *
 * As in bubblewrap, the caller's options are the whole policy: no Landlock rule or seccomp filter
 * of nsbox's own applies. Scripts match bubblewrap's error messages, so these files use its words.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/base.h"

enum {
    MAX_WORDS = 9000, /* bubblewrap allows so many in the command line and --args together. */
    UNSET = -1,       /* This marks a descriptor, ID or mode that no option gave. */
};

/* One operation on the new root. An option such as --dev expands to several. */
enum bwrap_op_kind {
    OP_BIND,        /* Binds the host's `source` recursively. */
    OP_BIND_FD,     /* Does the same if `source` is still the file that `fd` has open. */
    OP_BIND_MAGIC,  /* Binds `fd`, a file that only a magic link leads to. */
    OP_BIND_DATA,   /* Binds a new file with `mode` and the contents of `fd`. */
    OP_TMPFS,       /* Mounts a tmpfs with `mode` and `size`. */
    OP_DEVPTS,      /* Mounts a new devpts instance. */
    OP_FILE_SYSTEM, /* Mounts a new file system of the type `source`. */
    OP_OVERLAY,     /* Mounts an overlay of `layers`. */
    OP_REMOUNT_RO,  /* Makes one mount read-only. */
    OP_COVER_RO,    /* Binds the path onto itself read-only, if it exists and is writable. */
    OP_DIR,         /* Makes a directory with `mode`, unless there is one. */
    OP_SYMLINK,     /* Makes a symlink to `source`, unless the same one is there. */
    OP_FILE,        /* Writes the contents of `fd` to a file, which gets `mode` if it is new. */
    OP_CHMOD,
};

enum bwrap_op_flag {
    OP_READ_ONLY = 1 << 0,
    OP_DEVICES = 1 << 1,  /* Device nodes can be opened. */
    OP_OPTIONAL = 1 << 2, /* A missing source is no error. */
};

struct overlay_layers {
    const char **lower;       /* The topmost comes first, and NULL last. */
    const char *upper, *work; /* They are NULL if writes are refused or thrown away. */
};

struct bwrap_op {
    enum bwrap_op_kind kind;
    unsigned flags;
    const char *path; /* It is absolute in the new root, has no final slash, and may have "..". */
    const char *source;
    int fd;
    mode_t mode;
    mode_t parent_mode; /* The missing ancestors of `path` get this. */
    uint64_t size;      /* 0 leaves it to the kernel. */
    struct overlay_layers *layers;
};

enum request_action { REQUEST_RUN, REQUEST_HELP, REQUEST_VERSION, REQUEST_NO_COMMAND };

struct bwrap_warning {
    const char *text;
    bool has_level; /* --level-prefix came before it. */
};

/* What the options ask for. */
struct bwrap_request {
    /* The caller sets these two. read_words appends the contents of `fd`, and closes it. */
    int (*read_words)(int fd, struct text *words);
    const char *terminal; /* This is standard output's terminal, or NULL. */

    enum request_action action;
    ARRAY(struct bwrap_warning) warnings;
    bool has_level_prefix;

    unsigned unshared, unshared_if_possible; /* These are CLONE_NEW* flags. */
    int userns_fd, userns2_fd, pidns_fd, userns_block_fd;
    int uid, gid;
    bool disables_userns, asserts_userns_disabled;
    uint64_t added_capabilities, dropped_capabilities;
    const char *host_name, *exec_label, *file_label;

    ARRAY(struct bwrap_op) ops;

    string_array command, environment; /* The parser adds no final NULL. */
    const char *argv0, *chdir;
    string_array lock_files;
    int_array filter_fds;
    bool filters_are_added; /* They came from --add-seccomp-fd. */
    int info_fd, status_fd, block_fd, sync_fd;
    bool has_new_session, dies_with_parent, is_pid_1;

    /* --perms, --size and --overlay-src wait here for the option that they modify. */
    int next_mode;
    uint64_t next_size;
    string_array next_layers;

    size_t word_count;
    bool is_in_args;
    struct arena arena;
};

/* `words` leaves out the program's name. Both lists end in NULL and must outlive the request. */
int request_parse(struct bwrap_request *request, char *const *words, char *const *environment,
                  struct error *error);
void bwrap_help(struct text *text, const char *program);

/* What follows from a request, given who makes it. */
struct bwrap_sandbox {
    const struct bwrap_request *request;

    unsigned namespaces;       /* These CLONE_NEW* flags say which to create. */
    bool needs_user_namespace; /* Otherwise a caller with CAP_SYS_ADMIN may go without. */
    struct ids mapped;         /* The caller has these IDs in the new user namespace. */
    struct ids final;          /* The command has these. */
    bool nests;                /* The command gets a second user namespace, with the final ids. */

    uint64_t capabilities;  /* This is the bounding set in a new or joined user namespace. */
    bool sets_capabilities; /* The command has exactly those, not what execve gives its uid. */

    bool has_reaper; /* The child stays to reap and to hold locks, and forks the command. */
    const char *program;
    string_array command;             /* It ends in NULL. */
    string_array working_directories; /* The first that can be entered is used. */
};

/* parent.c draws the order of these messages. */
enum bwrap_message {
    BWRAP_CREATED, /* It carries the child's directory in /proc, for the ID maps. */
    BWRAP_READY,   /* The child's next step is execve(2). */
    BWRAP_GO,      /* The parent answers each of the two above with this. */
    BWRAP_FAILED,  /* It carries an error. */
    BWRAP_REAPED,  /* The value is the command's wait status. Only a reaper sends it. */
};

/* Returns the command's exit status as a shell gives it, or -1 if the command never ran. */
int bwrap_run_parent(struct bwrap_sandbox *sandbox, struct error *error);
_Noreturn void bwrap_run_child(const struct bwrap_sandbox *sandbox, int channel);
/* Maps one uid and one gid. `process` is the directory in /proc of a member of the namespace. */
int bwrap_map_ids(int process, struct ids inside, struct ids outside, struct error *error);
/* Builds the new root and enters it. `self` is this process's directory in /proc. */
int bwrap_build_root(const struct bwrap_request *request, int self, struct error *error);
