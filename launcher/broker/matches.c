/*
 * A deny_read glob also hides what the host creates during the run, which has no rule and no mask.
 * But a build must be able to unpack a test.pem. So a path that a glob covers is hidden unless its
 * inode is the command's own: one that it has created there, or has brought there from a name where
 * it was readable anyway. Each file in a directory of its own is judged by itself.
 *
 * The host takes no lock, and can put its file in the place of the command's at any moment. So an
 * inode is never adopted by its new name, perform.c opens or links only the inode that was judged,
 * and a rename is checked once more afterwards, before any other call can see its result.
 *
 * A symlink hides nothing. It is followed, and its target is judged.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher/broker/internal.h"
#include "launcher/resolve/resolve.h"

static const struct verdict allowed = {0};

static bool is_own(struct server *server, const struct statx *status)
{
    return S_ISLNK(status->stx_mode) || file_set_has(&server->own_matches, status);
}

/* ---- One path ---- */

static enum glob_reach reach_of(const struct path_glob *glob, const struct access_rule *rule,
                                const char *path, bool is_file, int directory)
{
    char folded[LONG_PATH];
    enum glob_reach exact = read_glob_reach(glob, rule, path, is_file, LIKE_EXACTLY);
    if (exact == GLOB_COVERS || !path_is_within(path, glob->base))
        return exact;
    enum glob_reach loose = read_glob_reach(glob, rule, path, is_file, LIKE_IN_ANY_CASE);
    size_t base = strlen(glob->base), overruled = glob_overruled_length(glob, path);
    if (loose <= exact && fold_path(path, base > overruled ? base : overruled, folded))
        loose = read_glob_reach(glob, rule, folded, is_file, LIKE_IN_ANY_CASE);
    return loose > exact && directory_may_ignore_case(directory) ? loose : exact;
}

static const struct path_glob *find_glob(const struct plan *plan, const char *path, bool is_file,
                                         int directory)
{
    const struct access_rule *rule = plan_rule(plan, path);
    FOR_EACH (glob, &plan->read_globs)
        if (reach_of(glob, rule, path, is_file, directory) == GLOB_COVERS)
            return glob;
    return plan->broker.guards_reads ? plan_read_glob_of_original(plan, path) : NULL;
}

/*
 * An O_PATH descriptor is had unchecked. Once the host has deleted its file, nothing keeps the
 * command from moving the directory, so the path no longer says whether that was a match.
 */
static bool reads_deleted_file(const struct lookup *lookup)
{
    return lookup->rule->is_brokered && lookup->use & USE_READ && lookup->exists &&
           lookup->parent < 0 && !lookup->is_foreign && !lookup->inherited_access &&
           strcmp(lookup->leaf, "exe") != 0 && fcntl(lookup->file, F_GETFL) & O_PATH;
}

/* Beyond PATH_MAX, the name that a glob matches may be among those that the path leaves out. */
const struct path_glob *matches_find_glob(const struct server *server, const struct lookup *lookup)
{
    const struct plan *plan = server->plan;
    if (!plan->read_globs.count || !plan->broker.is_used)
        return NULL;
    if (reads_deleted_file(lookup))
        return plan->read_globs.items;
    FOR_EACH (glob, &plan->read_globs)
        if (lookup->is_deep && reach_of(glob, lookup->rule, lookup->path, false, lookup->parent))
            return glob;
    bool is_file = lookup->exists ? !S_ISDIR(lookup_type(lookup)) : lookup->use & USE_NOT_DIRECTORY;
    return find_glob(plan, lookup->path, is_file, lookup->parent);
}

/* A deleted file or an O_TMPFILE that the task has open is no secret from it. */
struct verdict matches_check_path(struct server *server, const struct lookup *lookup)
{
    if (!lookup->read_glob || !lookup->exists || lookup->inherited_access & S_IRUSR ||
        (lookup->inherited_access && !(lookup->use & USE_READ)) || is_own(server, &lookup->status))
        return allowed;
    return (struct verdict){EACCES, lookup->read_glob->origin};
}

/* ---- Renames and links ---- */

static bool has_exception_within(const struct path_glob *glob, const char *path)
{
    for (const struct glob_exception *allow = glob->exceptions; allow; allow = allow->next)
        if (path_is_within(allow->path, path))
            return true;
    return false;
}

/* Where only its one "**" takes both names, a glob matches the same files beneath each. */
__attribute__((noinline)) static bool changes_matches_beneath(const struct plan *plan,
                                                              const char *from, int from_parent,
                                                              const char *to, int to_parent)
{
    const struct access_rule *from_rule = plan_rule(plan, from), *to_rule = plan_rule(plan, to);
    FOR_EACH (glob, &plan->read_globs) {
        enum glob_reach reach = reach_of(glob, from_rule, from, false, from_parent);
        if (reach != reach_of(glob, to_rule, to, false, to_parent) || reach == GLOB_LEADS_THROUGH ||
            (reach == GLOB_MAY_MATCH_BENEATH && glob_count_any_depth(glob) > 1) ||
            (reach && (has_exception_within(glob, from) || has_exception_within(glob, to))))
            return true;
    }
    return false;
}

/* A walk over what a call moves, with the old and the new path of each file. */
struct move {
    struct server *server;
    struct text from, to;
    int from_parent, to_parent; /* These say whether letter case counts. */
    bool is_done;
};

static struct verdict check_file(struct move *move, int parent, const char *name);

/* With EXDEV, mv(1) copies the files one by one, and each is then judged by itself. */
static struct verdict check_entries(struct move *move, int parent, const char *name)
{
    size_t from = move->from.length, to = move->to.length;
    string_array names = {0};
    struct arena arena = {0};
    struct verdict verdict = allowed;
    SCOPED_FD directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (from >= PATH_MAX || to >= PATH_MAX || directory < 0 ||
        list_directory(directory, is_any_entry, &names, &arena) < 0)
        verdict = (struct verdict){EXDEV, "a directory that cannot be read"};
    for (size_t i = 0; i < names.count && !verdict.error; i++) {
        text_printf(&move->from, "/%s", names.items[i]);
        text_printf(&move->to, "/%s", names.items[i]);
        verdict = check_file(move, directory, names.items[i]);
        text_cut(&move->from, from);
        text_cut(&move->to, to);
    }
    ARRAY_FREE(&names);
    arena_free(&arena);
    return verdict;
}

/* This and changes_matches_beneath are never inlined, since check_file recurses. */
__attribute__((noinline)) static struct verdict check_inode(const struct move *move,
                                                            const struct statx *status, int parent)
{
    const struct plan *plan = move->server->plan;
    bool is_file = !S_ISDIR(status->stx_mode);
    const struct path_glob *old = find_glob(plan, move->from.bytes, is_file, parent);
    const struct path_glob *new = find_glob(plan, move->to.bytes, is_file, parent);
    if (old && !new && !is_own(move->server, status))
        return (struct verdict){EACCES, old->origin};
    if (old || !new || move->is_done)
        return allowed;
    if (!plan->broker.guards_reads)
        return (struct verdict){EROFS, new->origin};
    file_set_add(&move->server->own_matches, status);
    return allowed;
}

static struct verdict check_file(struct move *move, int parent, const char *name)
{
    struct statx status;
    if (examine(parent, name, &status) < 0)
        return errno == ENOENT ? allowed
                               : (struct verdict){EXDEV, "a directory that cannot be read"};
    struct verdict verdict = check_inode(move, &status, parent);
    bool descends = !verdict.error && S_ISDIR(status.stx_mode) &&
                    changes_matches_beneath(move->server->plan, move->from.bytes, move->from_parent,
                                            move->to.bytes, move->to_parent);
    return descends ? check_entries(move, parent, name) : verdict;
}

static struct verdict check_move(struct server *server, const struct lookup *from,
                                 const struct lookup *to, bool is_done)
{
    const struct lookup *place = is_done ? to : from;
    struct move move = {server, .from_parent = from->parent, .to_parent = to->parent,
                        .is_done = is_done};
    text_add(&move.from, from->path);
    text_add(&move.to, to->path);
    struct verdict verdict = place->parent < 0 ? check_inode(&move, &place->status, to->parent)
                                               : check_file(&move, place->parent, place->leaf);
    text_free(&move.from);
    text_free(&move.to);
    return verdict;
}

static struct verdict check_moves(const struct call *call, bool is_done)
{
    struct server *server = call->task.server;
    struct verdict verdict = check_move(server, &call->source, &call->target, is_done);
    return !verdict.error && call->source.is_exchanged
               ? check_move(server, &call->target, &call->source, is_done)
               : verdict;
}

/* ---- One call ---- */

/*
 * Through a symlink on the way to a glob's base, the host would save its files elsewhere. `type` is
 * what the name is to become. A directory could bring such a symlink along.
 */
static const struct path_glob *find_diverted(const struct plan *plan, const char *path, mode_t type)
{
    FOR_EACH (glob, &plan->read_globs)
        if (path_is_within(glob->base, path) &&
            (S_ISLNK(type) || (S_ISDIR(type) && strcmp(glob->base, path) != 0)))
            return glob;
    return NULL;
}

static const struct path_glob *find_diverted_glob(const struct call *call)
{
    const struct plan *plan = call->task.server->plan;
    const struct lookup *source = &call->source, *target = &call->target;
    if (!source->use)
        return call->kind == CALL_SYMLINK ? find_diverted(plan, target->path, S_IFLNK) : NULL;
    const struct path_glob *glob = find_diverted(plan, target->path, lookup_type(source));
    return glob || !source->is_exchanged ? glob
                                         : find_diverted(plan, source->path, lookup_type(target));
}

bool matches_are_changed_by(const struct call *call)
{
    const struct plan *plan = call->task.server->plan;
    const struct lookup *source = &call->source, *target = &call->target;
    if (!plan->read_globs.count || (source->use & USE_LINK && S_ISDIR(lookup_type(source))))
        return false; /* No directory can be linked. */
    if (!source->use)
        return (target->read_glob && target->use & (USE_CREATE | USE_REMOVE)) ||
               find_diverted_glob(call);
    return source->read_glob || target->read_glob ||
           changes_matches_beneath(plan, source->path, source->parent, target->path,
                                   target->parent);
}

/* Where reads are not the broker's, the monitor would mask the command's directory too. */
static struct verdict check_creation(const struct call *call)
{
    struct server *server = call->task.server;
    const struct lookup *target = &call->target;
    char parent[LONG_PATH];
    struct statx status;
    if (!target->read_glob || !(target->use & USE_CREATE))
        return allowed;
    *(char *)mempcpy(parent, target->path, path_parent_length(target->path)) = '\0';
    bool is_in_hosts = find_glob(server->plan, parent, false, target->parent) &&
                       (examine(target->parent, "", &status) < 0 || !is_own(server, &status));
    return is_in_hosts || (!server->plan->broker.guards_reads && !call->source.use)
               ? (struct verdict){EROFS, target->read_glob->origin}
               : allowed;
}

struct verdict matches_check_call(const struct call *call)
{
    if (!matches_are_changed_by(call))
        return allowed;
    const struct path_glob *diverted = find_diverted_glob(call);
    if (diverted)
        return (struct verdict){call->source.use ? EXDEV : EROFS, diverted->origin};
    struct verdict verdict = check_creation(call);
    return verdict.error || !call->source.use ? verdict : check_moves(call, false);
}

/* If the file cannot be put back, the broker's end stops the sandbox before it can be read. */
static struct outcome undo_rename(const struct call *call, int error)
{
    struct statx status;
    if (syscall(SYS_renameat2, call->target.parent, call->target.leaf, call->source.parent,
                call->source.leaf, call->flags & RENAME_EXCHANGE) < 0 &&
        (examine(call->target.parent, call->target.leaf, &status) == 0 || errno != ENOENT))
        _exit(EXIT_SETUP);
    return outcome_error(error);
}

void matches_note_file(const struct call *call, int fd)
{
    struct statx status;
    if (call->target.read_glob && examine(fd, "", &status) == 0 && status.stx_nlink)
        file_set_add(&call->task.server->own_matches, &status);
}

/* What is no regular file has no content, so it does no harm if that is the host's by now. */
static void note_other_file(const struct call *call)
{
    struct statx status;
    if (examine(call->target.parent, call->target.leaf, &status) == 0 && !S_ISREG(status.stx_mode))
        file_set_add(&call->task.server->own_matches, &status);
}

struct outcome matches_note_success(const struct call *call, struct outcome outcome)
{
    const struct lookup *target = &call->target;
    if (!call->task.server->plan->read_globs.count)
        return outcome;
    /* The host's next file may get the same number, and within one tick the same birth time. */
    if (target->use & USE_REMOVE && target->exists && !target->is_exchanged &&
        (S_ISDIR(lookup_type(target)) || target->status.stx_nlink == 1) &&
        !(call->source.use && is_same_inode(&call->source.status, &target->status)))
        file_set_remove(&call->task.server->own_matches, &target->status);
    if (target->read_glob && target->use & USE_CREATE && !target->exists && !call->source.use)
        note_other_file(call);
    bool may_reveal = call->kind == CALL_RENAME && matches_are_changed_by(call);
    int error = may_reveal ? check_moves(call, true).error : 0;
    return error ? undo_rename(call, error) : outcome;
}
