/* What bubblewrap's arguments ask for, checked for form. Reading them looks at nothing else. */
#pragma once

#include "base/text.h"
#include "launcher/plan.h"

enum {
    MAX_WORDS = 9000, /* bubblewrap's limit, on the command line and in --args together */
    UNSET = -1,
};

enum request_action { REQUEST_RUN, REQUEST_HELP, REQUEST_VERSION, REQUEST_NO_COMMAND };

struct warning {
    const char *text;
    bool has_level; /* --level-prefix came before it */
};

struct request {
    /* The caller sets these two. read_words appends what a descriptor holds, and closes it. */
    int (*read_words)(int fd, struct text *words);
    const char *terminal; /* that of standard output, or NULL */

    enum request_action action;
    ARRAY(struct warning) warnings;
    bool has_level_prefix;

    unsigned unshared, unshared_if_possible; /* CLONE_NEW... */
    int userns_fd, userns2_fd, pidns_fd, userns_block_fd;
    int uid, gid;
    bool disables_userns, asserts_userns_disabled;
    uint64_t added_capabilities, dropped_capabilities;
    const char *host_name, *exec_label, *file_label;

    ARRAY(struct step) steps;

    string_array command, environment; /* with no final NULL */
    const char *argv0, *chdir;
    string_array lock_files;
    int_array filter_fds;
    bool filters_are_added; /* by --add-seccomp-fd */
    int info_fd, status_fd, block_fd, sync_fd;
    bool has_new_session, dies_with_parent, is_pid_1;

    /* These wait for the option that they belong to. */
    int next_mode;
    uint64_t next_size;
    string_array next_layers;

    size_t word_count;
    bool is_in_args;
    struct arena arena;
};

/* `words` leaves out the program's name. Both lists end in NULL and must outlive the request. */
int request_parse(struct request *request, char *const *words, char *const *environment,
                  struct error *error);
void request_free(struct request *request);
