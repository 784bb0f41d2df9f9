/*
 * The git guard keeps the command from leaving anything for git to run, in any repository at any
 * depth, at any moment of the run.
 *
 * The command never gets a descriptor of a file that git runs or obeys. It writes a draft, which
 * the broker judges and copies. A call that would give such a role to files that are already there
 * first has them judged, and replaced by copies to which no descriptor or hard link leads.
 *
 *   guard.c    one call; start reading here
 *   roles.c    what a path is to git
 *   survey.c   where a repository leads git, now or after a call
 *   vet.c      calls that give files a role
 *   search.c   finding the pointers that earlier runs have left
 *   judge.c    what a file with a role may contain
 *   hosts.c    where a new repository's remotes may be
 *   drafts.c   writing such a file
 */
#pragma once

#include "launcher/broker/internal.h"

#define LOCK ".lock"

enum { REMEMBERED_MOVES = 16 };

/* A directory that git leaves by a pointer. It is vetted again when a path on its route changes. */
struct tracked {
    const char *base;
    string_array route;
    struct arena arena;
};

/* The command has written something there that is checked when the run ends. */
struct written_directory {
    int fd;
    struct file_id id;
};

struct git_guard {
    atomic_uint generation; /* It grows whenever a call may have changed some path's role. */
    atomic_int open_drafts; /* So many drafts are published when they are closed. */

    /* server->names guards these. */
    unsigned moves;
    size_t unmoved[REMEMBERED_MOVES]; /* So much of the paths has each recent move left alone. */
    bool has_searched;                /* These two belong to search.c. */
    unsigned listed;

    pthread_mutex_t lock; /* It is recursive, guards the rest, and comes after server->names. */
    LIST_HEAD(, git_draft) drafts;
    ARRAY(struct tracked) tracked;
    void *repositories; /* See judge.c. */
    ARRAY(struct written_directory) written;
    atomic_bool
        has_new_format; /* A repository's object format has changed, so any index may be misread. */
    bool has_lost_track; /* `written` is incomplete. */
    struct git_template template;
    struct git_config global;
    bool has_template, has_global;
    bool limits_hosts; /* These three belong to hosts.c. */
    string_array hosts;
    struct arena arena;
};

/* Why something is refused. An empty one means that it is not. */
struct cause {
    char text[400];
};

/* Returns false. */
bool because(struct cause *cause, const char *format, ...) PRINTF_LIKE(2);

/* ---- roles.c ---- */

enum role {
    ROLE_NONE,
    ROLE_DATA,      /* Git writes to it, or beneath it, and would follow a symlink. */
    ROLE_SEQUENCER, /* It is data too: a rebase's directory, or a file in one. */
    ROLE_APPROACH,  /* It is a directory above a target. */
    /* The content of the others is guarded. */
    ROLE_CONFIG,
    ROLE_LOCK,      /* Git writes the new config here, and then renames it. */
    ROLE_POINTER,   /* It is a .git or a commondir. */
    ROLE_DIRECTORY, /* It is `hooks` or `remotes` itself. */
    ROLE_HOOK,
    ROLE_REMOTE,
    ROLE_TARGET,  /* The user's config, or a symlink of the user's, leads git to it. */
    ROLE_UNKNOWN, /* A directory above it cannot be checked. */
};

struct name {
    char folded[NAME_MAX + 1];
};

/* A name in a directory, and what it is to git. */
struct file {
    int parent;
    const char *path;
    bool is_deep;   /* See struct lookup. */
    bool is_vetted; /* It is there already, and is about to get its role. */

    enum role role;
    struct name name;
    char original[PATH_MAX]; /* A target may be a copy of this file of the main work tree. */
};

/* Fills in the second half of `file`. */
void find_role(struct server *server, struct git_ancestors **cache, struct file *file);
struct name name_of(const char *path);
/* Returns what follows `directory` in `path`, in any spelling, or NULL if it lies elsewhere. */
const char *path_beneath(const char *path, const char *directory);
/* Whether git takes it for a git directory, or would once it had the name `added`, if not NULL. */
bool has_git_layout(int directory, const char *added);
/* Whether it is a work tree or a git directory, or would be with that name. */
bool may_be_repository(int directory, const char *added);
bool is_telling_name(const char *folded);
bool is_name_of_git_file(const char *folded);
/* Whether it lies in one of the host's writable trees, and can be seen. */
bool is_guarded_place(const struct plan *plan, const char *path);
/* `git_name` is the file's path in a git directory, by which `unprotect` can name it too. */
bool is_exempt_in_git(const struct plan *plan, const char *path, const char *git_name);
/* Whether a hooks directory's entry of this name could come to be run. */
bool is_guarded_hook(struct server *server, const char *folded);

/* ---- survey.c ---- */

/* What a call is about to do to the name `to`. One other member is set, or `from` alone. */
struct change {
    const char *to;
    const char *from;              /* It renames this directory. */
    bool is_exchange, is_deep;     /* See struct lookup. */
    bool is_plain;                 /* The name has no role, and what gets it is no repository. */
    const char *symlink, *content; /* It makes a symlink or a pointer with this text. */
    bool is_huskys;        /* It makes the directory "_", whose hooks run the scripts beside it. */
    bool completes_layout; /* It makes the parent a git directory. */
};

enum finding_kind {
    FOUND_ROUTE,  /* A pointer leads through this path. */
    FOUND_ASTRAY, /* It does, and the broker does not guard or cannot see that place. */
    FOUND_TARGET, /* Git runs or obeys what lies at or beneath this path. */
};

struct finding {
    enum finding_kind kind;
    const char *path;
    const char *git_name; /* See is_exempt_in_git. */
    const char *original; /* It is the same path in the main work tree, or NULL. */
    bool is_relative;     /* It would be another path if the base were elsewhere. */
    bool is_own;          /* The config or the hook that leads to it lies within the base. */
};

/* The caller sets the first five members. `change` is NULL for a survey of the present. */
struct survey {
    struct server *server;
    struct arena *arena;
    const struct change *change;
    const char *base;   /* It is a work tree, a git directory, or neither. */
    bool avoids_mounts; /* What may_not_answer counts as unreadable. */

    ARRAY(struct finding) findings;
    const char *common; /* The base is a git directory whose commondir leads here, or it is NULL. */
    bool is_git_directory, is_unreadable;
};

/* `fd` is the base as it is now, or -1. The caller frees the findings. */
void survey_run(struct survey *survey, int fd);
/* Returns where a pointer in the base would lead, or NULL if that or its route is astray. */
const char *survey_follow(struct survey survey, const char *text);
/* Whether a mount such as FUSE or NFS starts here, and is no writable tree. This never waits. */
bool may_not_answer(const struct plan *plan, struct arena *arena, const char *path);
/* Whether an EACCES is due to another user's mode, which keeps git out too. */
bool is_closed_by_another(struct arena *arena, const char *path);
/* Returns where the file is now that the change will put at `path`, or NULL. */
const char *path_before(struct arena *arena, const struct change *change, const char *path);
const char *path_after(struct arena *arena, const struct change *change, const char *path);
/* Whether core.worktree may have this value in the config at that path. */
bool survey_allows_work_tree(struct server *server, const char *config, const char *value);

/* ---- vet.c: the caller of the vet_ functions holds server->names alone. ---- */

void track(const struct survey *survey);
/* Whether the change concerns any repository. The next two do nothing otherwise. */
bool change_matters(struct server *server, const struct change *change);
/* Takes note of a change that has been made. */
void track_change(struct server *server, const struct change *change);
/* Vets each repository that the change would lead elsewhere. */
bool vet_change(struct server *server, const struct change *change, struct cause *cause);
/* Vets a directory that is about to become a git directory at `path`. */
bool vet_git_directory(struct server *server, int directory, const char *path, struct cause *cause);
bool replace_by_copy(int directory, const char *name, const struct statx *status,
                     const struct text *content);
/* Vets what is about to be moved to `to`, which has ROLE_DATA. */
bool vet_data(int directory, const char *name, struct cause *cause);
/* Judges a regular file as the content of `to`, and replaces it by a copy. */
bool vet_file(struct server *server, int directory, const char *name, const struct file *to,
              struct cause *cause);

/* ---- search.c: the caller holds server->names alone. ---- */

/* Tracks each pointer in the writable trees. Fails if a directory could be hiding one. */
bool track_all(struct server *server, struct cause *cause);
/* Does that if the move or the symlink could lead a pointer to a repository, or astray. */
bool track_affected(struct server *server, const struct change *change, struct cause *cause);

/* ---- judge.c ---- */

struct repository {
    struct file_id id;
    bool is_new; /* The command has made it. */
    struct git_config at_launch;
};

/* Returns NULL if the directory cannot be examined. Call this before the config changes. */
struct repository *find_repository(struct server *server, int directory, const char *path);
const struct git_template *template_of(struct server *server);
/* Returns NULL while it cannot be read. */
const struct git_config *global_config_of(struct server *server);
/* Whether the file may get this content, or become a symlink with this text. */
bool judge(struct server *server, const struct file *file, const struct text *content,
           bool is_symlink, struct cause *cause);
/* Judges a config that is new to the repository in `common`. */
bool judge_new_config(struct server *server, const struct file *file, const char *common,
                      const struct text *content, struct cause *cause);
/* Whether judge could accept any content that is written in place. */
bool is_worth_a_draft(struct server *server, const struct file *file, bool exists,
                      struct cause *cause);
/* Adds what is left of a config without the settings that a new repository may not have. */
void keep_harmless_settings(struct server *server, const struct text *content, struct text *kept);

/* ---- hosts.c ---- */

/* Whether a new repository may name this host, even if the policy does not allow it. This may call
 * track_all, so whoever judges a config holds server->names alone. */
bool is_host_familiar(struct server *server, const char *host);
/* Makes the hosts of the file familiar, if it is a repository's config. */
void learn_hosts(struct server *server, const char *path);
/* The call creates a file named "config", perhaps as a copy of a repository's. */
void learn_hosts_of_original(struct call *call);

/* ---- drafts.c ---- */

struct outcome draft_open(struct call *call, bool is_lock);
/* These two end the draft of a lock file. */
struct outcome draft_commit(struct call *call, const struct file *config);
struct outcome draft_discard(struct call *call);
/* Does what git_read does, even while the file has a draft. */
int read_despite_draft(struct server *server, int directory, const char *path, struct text *text);
void drafts_finish(struct server *server);
int copy_mode_and_times(int fd, const struct statx *status);

/* ---- guard.c ---- */

/* Lets the thread read the user's files whatever their modes. Perform no call meanwhile. */
bool start_seeing_past_modes(void);
void stop_seeing_past_modes(bool has_started);
struct outcome git_refuse(const struct call *call, const struct lookup *lookup,
                          const struct cause *cause);
void warn_of_refusal(const struct server *server, const char *path, const struct cause *cause);
/* Reads a directory's path, if that leads to it. ENOENT means that it has been removed. */
int name_reachable(const struct server *server, int directory, char path[PATH_MAX]);
/* Has a directory's rebase, index and local remotes checked when the run ends. */
bool note_written(struct server *server, int directory, const char *name);
