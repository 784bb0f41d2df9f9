/*
 * A pointer is only the text of a path, so a move or a symlink anywhere on that path changes where
 * it leads. To vet such a call the broker must know the pointers that earlier runs have left, and
 * only a visit to every writable directory finds them all.
 *
 * Most runs need no such search. A pointer gains nothing from a file, or from a tree of files and
 * directories, unless it could leave that tree by "..", which survey.c does not allow. So the
 * search is put off until a call brings something else to a name, and is made at most once. All
 * other calls wait for it, so it lists no mount that could keep it waiting, unless that is a
 * writable tree. It does follow a pointer into one, as git would. It also tells hosts.c of each
 * repository.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "launcher/broker/git/internal.h"
#include "launcher/resolve/resolve.h"

/* A run that has looked into so many directories does better to search once and for all. */
enum { MAX_LISTED = 4096 };

struct pointer_search {
    string_array pending;
    struct arena arena;
};

static bool may_be_directory_or_symlink(const struct dirent *entry)
{
    return entry->d_type != DT_REG && is_any_entry(entry);
}

/* Opens a directory, and queues all that it holds but the regular files. */
static int visit(struct pointer_search *walk, const char *path)
{
    size_t first = walk->pending.count;
    SCOPED_FD fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || list_directory(fd, may_be_directory_or_symlink, &walk->pending, &walk->arena) < 0)
        return -1;
    for (size_t i = first; i < walk->pending.count; i++)
        walk->pending.items[i] = git_join(&walk->arena, path, walk->pending.items[i]);
    return take_fd(&fd);
}

static const char *take_next(struct pointer_search *walk)
{
    return walk->pending.count ? walk->pending.items[--walk->pending.count] : NULL;
}

static void free_walk(struct pointer_search *walk)
{
    ARRAY_FREE(&walk->pending);
    arena_free(&walk->arena);
}

/* ---- The search ---- */

/* After these errors git finds nothing there either. A dead FUSE mount gives ENOTCONN. */
static bool is_dead_end(struct arena *arena, const char *path)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENAMETOOLONG ||
           errno == ENOTCONN || errno == ESTALE ||
           (errno == EACCES && is_closed_by_another(arena, path));
}

static bool search_directory(struct server *server, struct pointer_search *walk, const char *path)
{
    const struct plan *plan = server->plan;
    if (!is_guarded_place(plan, path) || is_exempt_in_git(plan, path, "") ||
        may_not_answer(plan, &walk->arena, path))
        return true;
    SCOPED_FD fd = visit(walk, path);
    if (fd < 0)
        return is_dead_end(&walk->arena, path);
    struct survey survey = {server, &walk->arena, .base = path};
    survey_run(&survey, fd);
    track(&survey);
    if (survey.is_git_directory)
        learn_hosts(server, git_join(&walk->arena, path, "config"));
    ARRAY_FREE(&survey.findings);
    return !survey.is_unreadable && (!survey.is_git_directory || !server->git->has_new_format ||
                                     note_written(server, fd, "."));
}

bool track_all(struct server *server, struct cause *cause)
{
    const struct plan *plan = server->plan;
    struct pointer_search walk = {0};
    if (server->git->has_searched)
        return true;
    FOR_EACH (rule, &plan->rules)
        if (!rule->path[1] || !is_guarded_place(plan, git_parent(&walk.arena, rule->path)))
            ARRAY_PUSH(&walk.pending, rule->path);
    const char *path = take_next(&walk);
    while (path && search_directory(server, &walk, path))
        path = take_next(&walk);
    server->git->has_searched =
        !path || because(cause, "%.300s cannot be searched for git's files", path);
    free_walk(&walk);
    return server->git->has_searched;
}

/* ---- What needs no search ---- */

static bool is_plain_tree(struct server *server, struct pointer_search *walk, const char *top)
{
    for (const char *path = top; path; path = take_next(walk)) {
        SCOPED_FD fd = may_not_answer(server->plan, &walk->arena, path) ? -1 : visit(walk, path);
        if (fd < 0 || ++server->git->listed > MAX_LISTED || may_be_repository(fd, NULL))
            return false;
    }
    return true;
}

/* Whether all that lies at and beneath the path is writable and guarded. */
static bool is_plain_place(const struct plan *plan, const char *path)
{
    FOR_EACH (exempt, &plan->exempt_paths)
        if (path_glob_reach(exempt, path, LIKE_EXACTLY) != GLOB_MISSES)
            return false;
    return plan_rule(plan, path)->access == ACCESS_WRITABLE && !plan_first_rule_within(plan, path);
}

static bool is_plain_symlink(struct server *server, struct pointer_search *walk,
                             const struct change *change)
{
    struct statx status;
    struct survey survey = {server, &walk->arena, .base = git_parent(&walk->arena, change->to),
                            .avoids_mounts = true};
    const char *end = survey_follow(survey, change->symlink);
    if (!end)
        return false;
    if (examine(AT_FDCWD, end, &status) < 0)
        return errno == ENOENT && is_plain_place(server->plan, end);
    return !S_ISDIR(status.stx_mode) ||
           (is_plain_place(server->plan, end) && is_plain_tree(server, walk, end));
}

bool track_affected(struct server *server, const struct change *change, struct cause *cause)
{
    struct pointer_search walk = {0};
    if (server->git->has_searched || (!change->from && !change->symlink))
        return true;
    bool is_plain = change->from
                        ? !change->is_exchange && is_plain_tree(server, &walk, change->from)
                        : is_plain_symlink(server, &walk, change);
    free_walk(&walk);
    return is_plain || track_all(server, cause);
}
