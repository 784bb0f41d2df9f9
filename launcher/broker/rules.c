/*
 * What the Plan says of a path that a call names. The access rules decide first. The broker adds
 * what no mount can express: names that do not exist yet, globs, the files that editors and git
 * keep beside a denied one, and protected names that the host creates during the run.
 *
 * A protected name below the top of a tree (DENIAL_NESTED) cannot be written or replaced. But it
 * can be removed or moved with its directory, or no run could clean up a clone that another has
 * made. Once that directory is removed, the rule lapses, so that a new clone can take its place.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "launcher/broker/internal.h"
#include "launcher/resolve/resolve.h"

static const struct verdict allowed = {0};

/* ---- Sets of files ---- */

int compare_file_ids(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct file_id));
}

/* The birth time tells a file from a later one that has been given the same inode number. */
struct file_id file_id_of(const struct statx *status)
{
    struct statx_timestamp birth =
        status->stx_mask & STATX_BTIME ? status->stx_btime : (struct statx_timestamp){0};
    return (struct file_id){status->stx_ino, status->stx_dev_major, status->stx_dev_minor,
                            (uint64_t)birth.tv_sec * 1000000000 + birth.tv_nsec};
}

bool file_set_has(struct file_set *set, const struct statx *status)
{
    struct file_id id = file_id_of(status);
    pthread_mutex_lock(&set->lock);
    bool is_listed = tfind(&id, &set->tree, compare_file_ids) != NULL;
    pthread_mutex_unlock(&set->lock);
    return is_listed;
}

/* A failure only leaves the file denied. */
void file_set_add(struct file_set *set, const struct statx *status)
{
    struct file_id *id = allocate(sizeof *id);
    *id = file_id_of(status);
    pthread_mutex_lock(&set->lock);
    struct file_id **node = tsearch(id, &set->tree, compare_file_ids);
    if (!node || *node != id)
        free(id);
    pthread_mutex_unlock(&set->lock);
}

void file_set_remove(struct file_set *set, const struct statx *status)
{
    struct file_id id = file_id_of(status);
    pthread_mutex_lock(&set->lock);
    struct file_id **node = tfind(&id, &set->tree, compare_file_ids);
    struct file_id *kept = node ? *node : NULL;
    (void)tdelete(&id, &set->tree, compare_file_ids);
    free(kept);
    pthread_mutex_unlock(&set->lock);
}

/* ---- The protected names that the command has made itself ---- */

static void note_made(struct server *server, const char *path)
{
    struct statx status;
    if (examine(AT_FDCWD, path, &status) == 0)
        file_set_add(&server->made_files, &status);
}

/* Returns the protected name that starts at `name`, a component of a path, or NULL. */
static const char *protected_name_at(const char *name)
{
    return name[0] == '.' ? protected_name_in_project(name) : NULL;
}

bool rules_is_protected_name(const char *path)
{
    for (const char *name = path; (name = strchr(name, '/'));) {
        const char *protected = protected_name_at(++name);
        if (protected && strcmp(name, protected) == 0)
            return true;
    }
    return false;
}

static bool only_removes(const struct lookup *lookup)
{
    return (lookup->use & USE_ANY_WRITE) == USE_REMOVE && !lookup->is_exchanged;
}

static bool is_older_than_run(const struct server *server, const struct statx *status)
{
    struct statx_timestamp birth =
        status->stx_mask & STATX_BTIME ? status->stx_btime : status->stx_ctime;
    struct timespec start = server->audit->start;
    return birth.tv_sec != start.tv_sec ? birth.tv_sec < start.tv_sec
                                        : birth.tv_nsec < start.tv_nsec;
}

/*
 * A protected name that has no rule and that the command has not made is the host's. An old one may
 * have come with a directory that the command has moved, and so can still be removed.
 */
static bool is_hosts_file(struct server *server, const struct lookup *lookup, const char *path,
                          size_t length)
{
    char prefix[LONG_PATH];
    struct statx status = lookup->status;
    *(char *)mempcpy(prefix, path, length) = '\0';
    if (!path[length] && !lookup->exists)
        return false;
    if (path[length] && examine(AT_FDCWD, prefix, &status) < 0)
        return errno != ENOENT;
    return !file_set_has(&server->made_files, &status) &&
           !(only_removes(lookup) && is_older_than_run(server, &status));
}

/* Looks where the scan would have looked, had the name been there at the launch. */
static bool has_hosts_name(struct server *server, const struct lookup *lookup, const char *path,
                           size_t top_length)
{
    const char *name = path + top_length;
    for (unsigned depth = server->plan->broker.search_depth; depth && *name++ == '/'; depth--) {
        const char *protected = protected_name_at(name);
        if (protected && !path_is_exempt(server->plan, path, protected) &&
            is_hosts_file(server, lookup, path, (size_t)(name - path) + strlen(protected)))
            return true;
        if (path_is_within(name, "node_modules"))
            break;
        name += strcspn(name, "/");
    }
    return false;
}

static bool is_lapsed(const struct server *server, const struct access_rule *rule)
{
    return server->is_lapsed[rule - server->plan->rules.items];
}

/* A lapsed rule counts for nothing, and one that only anchors a path begins no writable tree. */
static const struct access_rule *top_rule(const struct server *server,
                                          const struct access_rule *rule)
{
    while (rule->path[1] && (is_lapsed(server, rule) || rule->is_anchor))
        rule = plan_rule_of_parent(server->plan, rule->path);
    return rule;
}

static struct verdict check_hosts_names(struct server *server, const struct lookup *lookup)
{
    char folded[LONG_PATH];
    const struct access_rule *top = top_rule(server, lookup->rule);
    if (top->access != ACCESS_WRITABLE || top->is_home)
        return allowed;
    size_t top_length = top->path[1] ? strlen(top->path) : 0;
    if (has_hosts_name(server, lookup, lookup->path, top_length) ||
        (fold_path(lookup->path, top_length, folded) &&
         has_hosts_name(server, lookup, folded, top_length) &&
         directory_may_ignore_case(lookup->parent)))
        return (struct verdict){EROFS, "a protected name that the command has not created"};
    return allowed;
}

/* ---- Rules and globs ---- */

bool rules_allow_writing(const struct server *server, const char *path)
{
    const struct access_rule *rule = plan_rule(server->plan, path);
    return rule->access == ACCESS_WRITABLE || is_lapsed(server, rule);
}

/* FAT takes "a.sql." for "a.sql". This is never inlined, since check_directory recurses. */
__attribute__((noinline)) static enum glob_reach reach_in_any_spelling(const struct path_glob *glob,
                                                                       const char *path)
{
    char folded[LONG_PATH];
    enum glob_reach reach = path_glob_reach(glob, path, LIKE_IN_ANY_CASE);
    if (!path_is_within(path, glob->base) || !fold_path(path, strlen(glob->base), folded))
        return reach;
    enum glob_reach other = path_glob_reach(glob, folded, LIKE_IN_ANY_CASE);
    return other > reach ? other : reach;
}

/* Returns how far the globs reach, and sets *origin to the one that reaches farthest. */
static enum glob_reach reach_of_globs(const struct plan *plan, const char *path, int directory,
                                      const char **origin)
{
    enum glob_reach farthest = GLOB_MISSES;
    FOR_EACH (glob, &plan->broker.write_globs) {
        enum glob_reach reach = reach_in_any_spelling(glob, path);
        if (reach > farthest && reach != path_glob_reach(glob, path, LIKE_EXACTLY) &&
            directory >= 0 && !directory_may_ignore_case(directory))
            reach = path_glob_reach(glob, path, LIKE_EXACTLY);
        if (reach > farthest) {
            farthest = reach;
            *origin = glob->origin;
        }
    }
    return farthest;
}

struct verdict rules_check_globs(const struct plan *plan, const char *path, int directory)
{
    const char *origin = NULL;
    return reach_of_globs(plan, path, directory, &origin) == GLOB_COVERS
               ? (struct verdict){EROFS, origin}
               : allowed;
}

/* FAT and NTFS give a long name a second one, such as GIT~1, which no rule can know. */
static bool has_short_name(const struct lookup *lookup)
{
    const char *path = lookup->path;
    for (const char *tilde = path; (tilde = strchr(tilde + 1, '~'));) {
        const char *name = (const char *)memrchr(path, '/', (size_t)(tilde - path)) + 1;
        const char *end = tilde + 1 + strspn(tilde + 1, "0123456789");
        if (tilde > name && end > tilde + 1 && end - name <= 8 && strchr("./", *end) &&
            name > path + strlen(lookup->rule->path))
            return directory_may_have_short_names(lookup->parent < 0 ? lookup->file
                                                                     : lookup->parent);
    }
    return false;
}

/* This is never inlined either. The copies of a nested name go with it. */
__attribute__((noinline)) static struct verdict
check_copy(const struct server *server, const char *path, int directory, bool is_removal)
{
    char folded[LONG_PATH];
    const struct access_rule *original = plan_rule_of_original(server->plan, path);
    if (original && is_lapsed(server, original))
        return allowed;
    if (!original) {
        fold_path(path, (size_t)(path_last_name(path) - path), folded);
        original = plan_rule_of_original(&server->folded, folded);
        if (!original || !directory_may_ignore_case(directory))
            return allowed;
    }
    if (is_removal && original->denial == DENIAL_NESTED)
        return allowed;
    return (struct verdict){rule_hides_file(original) ? EACCES : EROFS, original->origin};
}

static struct verdict check_reading(const struct server *server, const struct lookup *lookup)
{
    bool has_no_mask = server->init && strcmp(lookup->path, "/dev") != 0;
    if (lookup->inherited_access & S_IRUSR ||
        (!has_no_mask && (!server->plan->broker.guards_reads || S_ISDIR(lookup_type(lookup)))))
        return allowed;
    if (lookup->rule->access == ACCESS_HIDDEN ||
        (lookup->rule->if_replaced == ACCESS_HIDDEN && !S_ISLNK(lookup_type(lookup))))
        return (struct verdict){EACCES, lookup->rule->origin};
    if (lookup->rule->is_brokered && has_short_name(lookup))
        return (struct verdict){EACCES, "a short name"};
    struct verdict verdict = check_copy(server, lookup->path, lookup->parent, false);
    return verdict.error == EACCES ? verdict : allowed;
}

/* ---- Names that must stay where they are ---- */

/* Whether the rule needs its path, and so each directory above it, to stay in place. */
static bool anchors(const struct plan *plan, const struct access_rule *rule)
{
    struct statx status;
    if (rule->access == ACCESS_WRITABLE)
        return plan_is_pinned(plan, rule->path);
    if (rule->denial == DENIAL_NESTED)
        return false;
    return !rule->is_absent || examine(AT_FDCWD, rule->path, &status) == 0 ||
           (errno != ENOENT && errno != ENOTDIR);
}

/* A pinned path with no rule within it is a symlink that leads to a denied path. */
static bool is_anchored(const struct plan *plan, const char *path)
{
    FOR_RULES_WITHIN (rule, plan, path)
        if (anchors(plan, rule))
            return true;
    if (!plan_is_pinned(plan, path))
        return false;
    FOR_EACH (pinned, &plan->pinned_paths)
        if (path_is_within(*pinned, path) && !plan_first_rule_within(plan, *pinned))
            return true;
    return false;
}

/* ---- One path of a call ---- */

/* The errno is the one that the mask gives, or would give. */
static struct verdict deny_by_rule(const struct lookup *lookup)
{
    const struct access_rule *rule = lookup->rule;
    bool is_mask = lookup->exists && strcmp(lookup->path, rule->path) == 0;
    int error = EROFS;
    if (lookup->use & USE_LINK)
        error = EXDEV;
    else if (is_mask && lookup->use & USE_REMOVE)
        error = EBUSY;
    else if (is_mask && rule->access == ACCESS_HIDDEN && lookup->use & USE_CONTENT)
        error = EACCES;
    return (struct verdict){error, rule->origin};
}

static bool rule_yields(const struct server *server, const struct lookup *lookup)
{
    const struct access_rule *rule = lookup->rule;
    return rule->is_brokered && rule->denial == DENIAL_NESTED &&
           (only_removes(lookup) || is_lapsed(server, rule));
}

static struct verdict check_writing(struct server *server, const struct lookup *lookup)
{
    const struct plan *plan = server->plan;
    const struct access_rule *rule = lookup->rule;
    /* No hard link crosses a mount, and tools then copy. That is not worth a report. */
    if (lookup->use & USE_LINK && !rule->denial && !rule->is_brokered)
        return allowed;
    if ((rule->access != ACCESS_WRITABLE || (rule->is_brokered && rule->if_replaced)) &&
        !rule_yields(server, lookup))
        return deny_by_rule(lookup);
    if (lookup->use & USE_REMOVE && lookup->exists &&
        (rule->is_brokered ? is_anchored(plan, lookup->path) : plan_is_pinned(plan, lookup->path)))
        return (struct verdict){EBUSY, "it leads to a path that has a rule"};
    if (!rule->is_brokered || rule->is_private)
        return allowed;
    if (has_short_name(lookup))
        return (struct verdict){EROFS, "a short name"};
    struct verdict verdict = check_copy(server, lookup->path, lookup->parent, only_removes(lookup));
    if (!verdict.error)
        verdict = rules_check_globs(plan, lookup->path, lookup->parent);
    if (!verdict.error)
        verdict = check_hosts_names(server, lookup);
    if (verdict.error && lookup->use & USE_LINK)
        verdict.error = EXDEV;
    return verdict;
}

struct verdict rules_check_path(struct server *server, const struct lookup *lookup)
{
    struct verdict verdict = lookup->rule->is_in_place ? private_check(server, lookup) : allowed;
    if (verdict.error)
        return verdict;
    verdict =
        lookup->use & USE_ANY_WRITE ? check_writing(server, lookup) : check_reading(server, lookup);
    return verdict.error ? verdict : matches_check_path(server, lookup);
}

/* ---- What a rename, a link or a symlink brings to a name ---- */

static bool has_rules_beneath(const struct plan *plan, const char *path, int directory)
{
    const char *origin;
    return plan_first_rule_within(plan, path) ||
           reach_of_globs(plan, path, directory, &origin) != GLOB_MISSES;
}

bool rules_depend_on_type(const struct server *server, const struct lookup *name)
{
    return has_rules_beneath(server->plan, name->path, name->parent) ||
           server->plan->exempt_paths.count;
}

/* Through a symlink, each denied name beneath it would lead to a file that can be written. */
static struct verdict check_symlink(const struct server *server, const char *path, int directory)
{
    const char *origin = NULL;
    FOR_RULES_WITHIN (rule, server->plan, path)
        if (rule->access != ACCESS_WRITABLE && !is_lapsed(server, rule))
            return (struct verdict){EROFS, rule->origin};
    return reach_of_globs(server->plan, path, directory, &origin) >= GLOB_LEADS_THROUGH
               ? (struct verdict){EROFS, origin}
               : allowed;
}

/* A walk over a directory that is about to be renamed. */
struct move {
    const struct server *server;
    bool is_departure; /* `path` is the old one, for which only the globs are still to be asked. */
    char path[LONG_PATH];
};

static struct verdict check_directory(struct move *move, int parent, const char *name);

static struct verdict check_entry(struct move *move, int directory, const char *name)
{
    const struct plan *plan = move->server->plan;
    struct statx status;
    if (examine(directory, name, &status) < 0)
        return errno == ENOENT ? allowed
                               : (struct verdict){EXDEV, "a directory that cannot be read"};
    struct verdict verdict = rules_check_globs(plan, move->path, directory);
    if (!verdict.error && !move->is_departure)
        verdict = check_copy(move->server, move->path, directory, false);
    if (verdict.error)
        return verdict;
    if (!move->is_departure && !rules_allow_writing(move->server, move->path)) {
        /* A name that still has its mask is the user's own, and is coming back. */
        const struct access_rule *rule = plan_rule(plan, move->path);
        bool has_mask = status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
        return rule->denial == DENIAL_NESTED && has_mask ? allowed
                                                         : (struct verdict){EROFS, rule->origin};
    }
    if (S_ISDIR(status.stx_mode))
        return check_directory(move, directory, name);
    return S_ISLNK(status.stx_mode) && !move->is_departure
               ? check_symlink(move->server, move->path, directory)
               : allowed;
}

bool is_any_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* The entries may have come from a casefold directory, so they are compared in folded form too. */
static struct verdict check_named_entry(struct move *move, int directory, const char *name)
{
    size_t length = strlen(move->path);
    if (length + 1 + strlen(name) >= PATH_MAX)
        return (struct verdict){EXDEV, "a directory that is too deep to check"};
    (void)snprintf(move->path + length, LONG_PATH - length, "/%s", name);
    spell_last_as_rules(move->server, move->path, directory);
    struct verdict verdict = check_entry(move, directory, name);
    move->path[length] = '\0';
    return verdict;
}

/* With EXDEV, mv(1) copies the files one by one, and each is then judged by itself. */
static struct verdict check_directory(struct move *move, int parent, const char *name)
{
    if (!has_rules_beneath(move->server->plan, move->path, parent))
        return allowed;
    string_array names = {0};
    struct arena arena = {0};
    struct verdict verdict = allowed;
    SCOPED_FD directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0 || list_directory(directory, is_any_entry, &names, &arena) < 0)
        verdict = (struct verdict){EXDEV, "a directory that cannot be read"};
    for (size_t i = 0; i < names.count && !verdict.error; i++)
        verdict = check_named_entry(move, directory, names.items[i]);
    ARRAY_FREE(&names);
    arena_free(&arena);
    return verdict;
}

static struct verdict check_move(const struct server *server, const struct lookup *from,
                                 const char *path, bool is_departure)
{
    struct move move = {server, is_departure, ""};
    memcpy(move.path, path, strlen(path) + 1);
    return check_directory(&move, from->parent, from->leaf);
}

struct verdict rules_check_arrival(struct server *server, const struct lookup *from,
                                   const struct lookup *to)
{
    const struct plan *plan = server->plan;
    if (!from || S_ISLNK(lookup_type(from)))
        return check_symlink(server, to->path, to->parent);
    if (!S_ISDIR(lookup_type(from)) || from->use & USE_LINK)
        return allowed;
    if (path_leaves_exemption(plan, from->path, to->path))
        return (struct verdict){EXDEV, "a directory that unprotect names"};
    struct verdict verdict = allowed;
    if (plan->broker.write_globs.count)
        verdict = check_move(server, from, from->path, true);
    return verdict.error ? verdict : check_move(server, from, to->path, false);
}

/* ---- After a call ---- */

/* The git guard watches whatever takes the place of these, so a removed clone can be made anew. */
static bool is_gits_own(const struct access_rule *rule)
{
    const char *name = path_last_name(rule->path);
    return strcmp(name, ".git") == 0 ||
           (strstr(rule->path, "/.git/") && git_file_kind(name) != GIT_OTHER) ||
           (starts_with(rule->origin, GIT_TARGET_ORIGIN) && !path_is_protected(rule->path));
}

/* A directory that is renamed to .github, say, makes protected names of its entries. */
static void note_entries(struct server *server, const struct lookup *lookup)
{
    string_array names = {0};
    struct arena arena = {0};
    SCOPED_FD directory =
        openat(lookup->parent, lookup->leaf, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory >= 0)
        (void)list_directory(directory, is_any_entry, &names, &arena);
    FOR_EACH (name, &names)
        if (rules_is_protected_name(
                arena_printf(&arena, "/%s/%s", path_last_name(lookup->path), *name)) &&
            !protected_name_at(*name))
            note_made(server, arena_printf(&arena, "%s/%s", lookup->path, *name));
    ARRAY_FREE(&names);
    arena_free(&arena);
}

static void note_name(struct server *server, const struct lookup *lookup)
{
    if (!(lookup->use & (USE_CREATE | USE_REMOVE)))
        return;
    bool is_entry = private_is_entry(lookup), is_new = lookup->use & USE_CREATE;
    if (is_entry ? is_new || lookup->is_exchanged : is_new && rules_is_protected_name(lookup->path))
        note_made(server, lookup->path);
    if (is_entry)
        private_note_entry(server, lookup);
}

/* Other names stay denied after a rename, since the directory may come back with them changed. */
static bool lapses(const struct access_rule *rule, const struct call *call, const char *directory)
{
    const char *rest = rule->path + strlen(directory);
    return rule->denial == DENIAL_NESTED && *rest &&
           (is_gits_own(rule) || (call->kind == CALL_UNLINK && path_is_protected(rest)));
}

void rules_note_success(struct server *server, const struct call *call)
{
    const struct plan *plan = server->plan;
    const struct lookup *gone = call->kind == CALL_RENAME ? &call->source : &call->target;
    if (gone->use & USE_REMOVE && S_ISDIR(lookup_type(gone))) {
        FOR_RULES_WITHIN (rule, plan, gone->path)
            if (lapses(rule, call, gone->path))
                server->is_lapsed[rule - plan->rules.items] = true;
        if (call->kind == CALL_RENAME && call->target.leaf[0] == '.')
            note_entries(server, &call->target);
    }
    note_name(server, &call->source);
    note_name(server, &call->target);
}
