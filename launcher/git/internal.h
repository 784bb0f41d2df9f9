/* What the files of launcher/git/ share with each other. */
#pragma once

#include "launcher/git/git.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define ASIDE ".nsbox-aside"

enum { GIT_MAX_INDEX = 1 << 30 };

/* ---- config.c ---- */

bool git_is_same_name(const struct git_setting *one, const struct git_setting *other);
bool git_is_same_setting(const struct git_setting *one, const struct git_setting *other);

/* ---- harmless.c ---- */

/* Returns the path or the file URL that the setting has git fetch from or push to, or NULL. */
const char *git_local_url_of(const struct git_config *config, const struct git_setting *setting);
/* Whether it is a pushurl, or the URL of a remote that says what to push. */
bool git_is_for_pushes(const struct git_config *config, const struct git_setting *setting);

/* ---- files.c ---- */

/* Whether the file was made, written, renamed, linked or given another mode since `start`. */
bool git_changed_since(struct timespec start, const struct stat *status);

bool git_may_be_symlink(const struct dirent *entry);
bool git_lstat(int directory, const char *path, struct stat *status);
/* Opens a regular file for reading, and nothing else. `flags` may be O_NOFOLLOW. */
int git_open_file(int directory, const char *path, int flags);
/* Returns an O_PATH descriptor of the directory that any process would find at the path. */
int git_open_path(int directory, const char *path);
/* The same for the path that follows `prefix` in a file, such as commondir. */
int git_follow_pointer(int directory, const char *name, const char *prefix, int flags);
/* The same for the git directory of a work tree, whether .git is a directory or a file. */
int git_open_git_directory(int work_tree);
/* Opens a directory for listing. If that takes a chmod, *mode is the mode to restore; else -1. */
int git_open_directory(int parent, const char *name, int *mode);
void git_close_directory(int *fd, int mode);
/* Returns the canonical path of an open directory, or NULL. */
const char *git_path_of(struct arena *arena, int directory);

/* Adds one word to a shell command, quoted if it needs that. */
void git_add_word(struct text *command, const char *word);

/* What is set aside in one directory. Paths start there, and the user gets one line for it all. */
struct git_report {
    const struct git_audit *audit;
    int fd;
    const char *path;
    const char *tool; /* It names what would run the files, if that is not git. */
    struct text subjects, restore_command;
    struct arena arena;
};

struct git_entry {
    int parent;
    const char *name;
    const char *path; /* from the report's directory */
    struct stat status;
};

/* `git gc` follows every symlink in such a directory, whatever its name. */
bool git_is_worktrees(const char *path);
/* Names a file or a setting in the line for the user. */
void git_report_add(struct git_report *report, const char *subject);
/* Renames the entry, and puts the replacement in its place unless that is NULL. */
void git_set_aside(struct git_report *report, const struct git_entry *entry,
                   const struct text *replacement);
/* Adds the line to the notices if anything was set aside, and frees the report. */
void git_report_finish(struct git_report *report);

/* ---- remotes.c: the report's directory is a git directory. ---- */

/* Sets aside the command's links that lead its remotes or its alternates to anything hidden. */
void git_check_links(struct git_report *report);
/* Does that for one setting, and returns whether it leads there even without those. */
bool git_leads_to_hidden(struct git_report *report, const struct git_config *config,
                         const struct git_setting *setting, bool is_lazy);
/* Whether a protected config has this setting too, with an absolute path, as after `cp -a`. */
bool git_is_users_remote(const struct git_audit *audit, const struct git_setting *setting);

/* ---- work_tree.c ---- */

/* Sets aside what has changed at a path to which the user's own config or symlink leads git. */
void git_check_target(struct git_report *report, const char *path, const char *protected_name);
/* Does so for core.hooksPath and core.fsmonitor, in a directory that has a .git. */
void git_check_work_tree(const struct git_audit *audit, int directory, const char *path);
/* Sets aside whatever has appeared at the Plan's unreserved names. */
void git_check_unreserved_names(const struct git_audit *audit);

/* ---- repository.c ---- */

enum git_directory_state { GIT_NO_DIRECTORY, GIT_OLD_DIRECTORY, GIT_NEW_DIRECTORY };

/* Whether an entry of this name makes its directory worth a call of git_check_directory. */
bool git_is_marker_name(const char *name);
/* Sets aside what the command has left in the directory for git to run. */
enum git_directory_state git_check_directory(const struct git_audit *audit, int directory,
                                             const char *path, bool has_symlinks);
/* Does the part of that which the broker cannot. Fails if the directory cannot be reached. */
int git_check_written(const struct git_audit *audit, const char *path, bool is_new);
/* Sets aside the symlinks in a directory that has a git_area; old ones too if it `is_new`. */
void git_check_symlinks(const struct git_audit *audit, int directory, const char *path,
                        bool is_new);

/* ---- stale.c ---- */

/* Opens the index of each repository that the launch has found. */
void git_open_indexes(struct git_audit *audit);
/* Adds a notice if the index has moved on and protected files could not follow. */
void git_report_stale_files(const struct git_audit *audit, const struct git_work_tree *work_tree);
