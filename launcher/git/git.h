/*
 * What nsbox knows of git's files. It reads them itself and never runs git.
 *
 * Git runs programs that a repository's own files name, so a command that can write to a repository
 * could run code the next time that the user types `git status`. Mounts protect the repositories
 * that the launch finds. This module says what is harmless in all others. The broker asks it as
 * files are written; without the broker, it checks the repositories after the run.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "base/base.h"
#include "launcher/plan.h"

/* ---- config.c ---- */

/* The syntax of git-config(1). These do no I/O. */

struct git_setting {
    const char *section;    /* in lower case; empty before the first header */
    const char *subsection; /* NULL if there is none */
    const char *key;        /* in lower case */
    const char *value;      /* NULL for a key with no "=" */
    size_t start, end;      /* its bytes in the text, from the key up to the final newline */
};

/* A zeroed config is empty. */
struct git_config {
    ARRAY(struct git_setting) settings; /* in the file's order */
    size_t malformed_line;              /* from 1; 0 if git accepts the whole text */
    bool is_incomplete; /* A lease or a mode has kept a file from git_config_read. */
    struct arena arena;
};

/* Appends the settings. False if git would die on the text; those before the fault are kept. */
bool git_config_parse(struct git_config *config, const char *text, size_t length);
void git_config_free(struct git_config *config);
/* The last setting of that name, which is the one in force, or NULL. `subsection` may be NULL. */
const struct git_setting *git_config_find(const struct git_config *config, const char *section,
                                          const char *subsection, const char *key);
enum { GIT_SHA1_SIZE = 20, GIT_SHA256_SIZE = 32 };
/* Returns the bytes in an object id, by a git directory's own config. */
size_t git_id_size(const struct git_config *config);
/* Adds the name as `git config` spells it. */
void git_add_setting_name(struct text *text, const struct git_setting *setting);
/* Whether the config has a setting with this name and value. */
bool git_config_has(const struct git_config *config, const struct git_setting *setting);
/* 1 or 0 as git reads a value, which may be NULL, as a boolean; -1 if git would die on it. */
int git_boolean(const char *value);

/* ---- harmless.c ---- */

/* Whether a config can make git run a program or send data elsewhere. These do no I/O. */

/* Whether the setting is on the allow list. core.worktree is not: it depends on where it leads. */
bool git_setting_is_harmless(const struct git_setting *setting);

/* The replacement of one config or config.worktree file. */
struct git_change {
    const struct git_config *before; /* NULL if the file does not exist yet */
    const struct git_config *after;
    /*
     * What the repository's config said at launch, with its includes and the global config if they
     * are known. Its remotes are those that cannot be redirected. NULL if the run made the
     * repository.
     */
    const struct git_config *at_launch;
    /* The template's settings pass in a repository that the run made. May be NULL. */
    const struct git_config *template;
    bool is_work_trees; /* It is a config.worktree, so a remote may have an earlier URL. */
    /* The host is as the URL spells it, but an IPv6 address has no brackets. */
    bool (*is_host_allowed)(void *context, const char *host, unsigned port);
    /* A repository that the run made may name these hosts too, or any if this is NULL. */
    bool (*is_host_familiar)(void *context, const char *host);
    /* For core.worktree, which every submodule has. A relative path starts in the git directory. */
    bool (*is_work_tree_allowed)(void *context, const char *path);
    void *context;
};

enum {
    GIT_HOST_SIZE = 264,
    GIT_MAX_SETTINGS = 20000, /* Judging a config takes quadratic time. */
};

/* If git fetches from the setting's URL or pushes to it, writes its host, and any unusual port. */
bool git_host_of(const struct git_setting *setting, char host[GIT_HOST_SIZE]);
/* Whether that host is new to the config, and neither allowed nor familiar. */
bool git_adds_host(const struct git_change *change, const struct git_setting *setting);
/* Returns the remote from which the setting has git fetch any missing object, or NULL. */
const char *git_promisor_of(const struct git_setting *setting);
/* Whether it would have even `git status` call a host that is not allowed. */
bool git_fetches_unasked(const struct git_change *change, const struct git_setting *setting);

/* If not, adds the offending setting's name, or another reason, to `offender`. */
bool git_change_is_harmless(const struct git_change *change, struct text *offender);

/* ---- remotes.c ---- */

/*
 * Says why the command may not add this setting to the config in a git directory, if it names a
 * local repository; else returns NULL. It goes by the files as the sandbox shows them.
 */
const char *git_refuse_local_url(const struct plan *plan, const char *directory,
                                 const struct git_config *before, const struct git_config *after,
                                 const struct git_setting *setting);

/* ---- targets.c ---- */

/* The paths from which a config has git run programs. These do no I/O, and expand no "~". */

enum git_runner { GIT_RUNS_NOTHING, GIT_RUNS_HOOKS, GIT_RUNS_MONITOR };

struct git_target {
    enum {
        GIT_TARGET_HOOKS,    /* a directory of hooks */
        GIT_TARGET_SCRIPTS,  /* one of scripts that they run, while it has a HUSKY_HOOKS */
        GIT_TARGET_PROGRAM,  /* a file that a shell runs */
        GIT_TARGET_ARGUMENT, /* a word that may name a script, or no file at all */
    } kind;
    const char *path;
};

typedef ARRAY(struct git_target) git_targets;

#define HUSKY_HOOKS "_"

/* Says whether it is a core.hooksPath, or a core.fsmonitor that names a program. */
enum git_runner git_runner_of(const struct git_setting *setting);
/* Lists the targets of such a setting's value. The caller frees the array. */
git_targets git_targets_of(struct arena *arena, enum git_runner runner, const char *value);

/* ---- gitdir.c ---- */

/* The files of a git directory that make git run a program or look elsewhere. */

enum git_file_kind {
    GIT_OTHER,     /* data, which nobody needs to check */
    GIT_CONFIG,    /* see git_change_is_harmless */
    GIT_COMMONDIR, /* names the directory that has the config and the hooks */
    GIT_HOOKS_DIRECTORY,
    GIT_REMOTES_DIRECTORY,   /* Each file defines a remote in an old format. Git writes none. */
    GIT_SEQUENCER_DIRECTORY, /* holds files of the next two kinds */
    GIT_TODO,                /* a list of steps, which may have exec lines */
    GIT_STRATEGY,            /* names a merge strategy, which is a program */
};

struct git_file {
    const char *path; /* from the git directory */
    enum git_file_kind kind;
};

extern const struct git_file git_files[]; /* ends with a NULL path */

/* Looks a path up in git_files. Case is ignored, since some file systems ignore it. */
enum git_file_kind git_file_kind(const char *path);
/* For a GIT_TODO or GIT_STRATEGY file. Returns whether it is harmless; `kept` gets what is. */
bool git_filter_sequencer_file(enum git_file_kind kind, const struct text *text, struct text *kept);
/* Whether git itself would run a file of this name in a hooks directory. */
bool git_is_hook_name(const char *name);

struct git_hook {
    const char *path; /* "hooks/NAME", or "hooks" if that is itself a symlink */
    bool is_symlink;
    struct text content; /* of a symlink, its target */
};

/* What the user's template directory gives to every fresh clone; see git-init(1). */
struct git_template {
    struct git_config config;
    ARRAY(struct git_hook) hooks; /* but for the samples */
};

/* Fills a zeroed template from the disk. Files that have changed since `start` are left out. */
void git_template_read(struct git_template *template, struct timespec start);
void git_template_free(struct git_template *template);
bool git_is_same_hook(const struct git_hook *one, const struct git_hook *other);
/* Whether a fresh clone has this very hook, from the template or from Git LFS. Does no I/O. */
bool git_hook_is_expected(const struct git_template *template, const struct git_hook *hook);
/* Whether the template or Git LFS has a hook of this name. */
bool git_hook_may_be_expected(const struct git_template *template, const char *name);
/* Fills in all of `hook` but its path. The caller frees the content, even if this fails. */
bool git_read_hook(int directory, const char *name, struct git_hook *hook);
/* A filter for list_directory. It leaves out dot files, samples and what has been set aside. */
bool git_may_be_hook(const struct dirent *entry);
bool git_may_serve_hooks(const char *name); /* the same, for a name */

/* The subdirectories of a git directory in which git writes or deletes through a symlink. */
enum git_area {
    GIT_AREA_NONE,
    GIT_AREA_DATA,    /* It does so at any depth. */
    GIT_AREA_STORE,   /* The same, but users link what is there to other disks. */
    GIT_AREA_NESTED,  /* The same, but it holds git directories, which have hooks. */
    GIT_AREA_OBJECTS, /* Only `info` and `pack` count beneath it. OSTree has symlinks in others. */
};

enum git_area git_area_of(enum git_area parent, bool is_in_git_directory, const char *name);

/* This starts the origin of each access rule for a place that git's config leads to. */
#define GIT_TARGET_ORIGIN "git's "

/* Expands "~/" as git does. */
const char *git_expand_path(struct arena *arena, const char *path);
/*
 * Appends a config file and all that it includes. Each include's value becomes a path from
 * `directory`. With `is_certain`, includeIf is passed over; otherwise each condition counts as met.
 */
void git_config_read(struct git_config *config, int directory, const char *path, bool is_certain);
/* Does that for the system's config and the user's. */
void git_config_read_global(struct git_config *config, bool is_certain);
bool git_is_include(const struct git_setting *setting);

/* ---- files.c ---- */

enum { GIT_MAX_TEXT = 16 << 20 };

const char *git_join(struct arena *arena, const char *directory, const char *name);
const char *git_parent(struct arena *arena, const char *path);
/* Appends a regular file to `text`, which then ends in a NUL. `flags` may be O_NOFOLLOW. */
int git_read(int directory, const char *path, int flags, struct text *text);
/* Returns `text`, filled with the symlink's target, or NULL. */
const char *git_read_symlink(int directory, const char *name, char text[PATH_MAX]);
/* Returns the path in the text of a .git file or a commondir, or NULL. It trims the text. */
const char *git_pointer_value(struct text *text, const char *prefix);

/* ---- index.c ---- */

/* The entries of gitformat-index(5), versions 2 to 4. */

struct git_index_entry {
    const char *path;
    const unsigned char *id; /* points into the bytes that were parsed */
    uint32_t mode, size, mtime;
    bool is_checked_out; /* not in conflict, and not left out by a sparse checkout */
};

/* A zeroed index is empty. */
struct git_index {
    ARRAY(struct git_index_entry) entries;
    size_t id_size;
    bool matches_a_tree; /* its cached tree is valid, as it is while nothing is staged */
    struct arena arena;
};

/* Keeps the entries that `is_wanted`. False for a malformed or a split index. */
bool git_index_parse(struct git_index *index, const void *bytes, size_t length,
                     bool (*is_wanted)(const void *context, const char *path), const void *context);
void git_index_free(struct git_index *index);
/* Whether a file in a git directory may be the index, or the shared part of a split one. */
bool git_is_index_name(const char *name);
/*
 * Git checks a path when it adds it to the index, but not when it reads it. So `git restore .`
 * would write to "../x" or ".git/hooks/x". What git refuses to read as an index is harmless.
 */
bool git_index_is_harmless(const void *bytes, size_t length, size_t id_size);

/* ---- audit.c ---- */

/* The check of what a run has left in the writable trees. */

struct git_tree {
    const char *path;
    int fd; /* O_PATH */
};

struct git_work_tree {
    const char *path;
    int directory, index; /* its git directory, and the index as it was before the run */
    off_t log_size;       /* of HEAD's reflog before the run; -1 if there was none */
};

struct git_alternates {
    const char *path, *text;
};

struct git_audit {
    const struct plan *plan;
    struct timespec start; /* nothing that the command changes has an earlier ctime */
    int notices;           /* a memfd of lines for the user */
    int channel[2];        /* The broker sends on the first, and the monitor receives. */
    bool was_guarded;      /* The broker has lasted to the end, so no walk is needed. */
    ARRAY(struct git_tree) trees;
    ARRAY(struct git_work_tree) work_trees;
    ARRAY(struct git_alternates) alternates; /* as they were before the run */
    struct arena arena;
};

/* Under the broker, only rebases, indexes and the ways to local remotes are left to check. */
enum git_broker_message {
    GIT_MONITOR_PREPARED,
    GIT_BROKER_STARTED,
    GIT_BROKER_WROTE,
    GIT_BROKER_MADE, /* The same, and the directory is a new repository. */
    GIT_BROKER_FINISHED
};

int git_audit_send(const struct git_audit *audit, enum git_broker_message type, const char *path);
/* The launch gives each git directory that it finds one rule for which this returns its path. */
const char *git_directory_of_rule(struct arena *arena, const struct access_rule *rule);
bool git_audit_is_needed(const struct plan *plan);
/* Sets `start`, `notices` and `channel`. A process that is forked afterwards can do the rest. */
int git_audit_open(struct git_audit *audit, struct error *error);
/* Notes the user's own alternates. Call it only before the command can write. */
void git_read_alternates(struct git_audit *audit);
/* Opens the trees and indexes, before the command can rename them or make them unsearchable. */
int git_audit_prepare(struct git_audit *audit, struct error *error);
/* Call these two only when no process of the sandbox is left. The broker needs the sandbox's mounts
 * until the first has returned. */
void git_audit_await_broker(struct git_audit *audit);
void git_audit_run(const struct git_audit *audit);
/* Adds a line for the user. */
void git_notice(const struct git_audit *audit, const char *format, ...) PRINTF_LIKE(2);
/* Prints the notices on standard error, and releases everything. */
void git_audit_close(struct git_audit *audit);
