/* Tries every path from inside the sandbox, and compares the kernel's answers with the model's. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/live/live.h"
#include "launcher/git/git.h"

struct probe {
    const struct plan *plan;
    const struct model *model;
    const unsigned *rights; /* with the modes applied */
    struct text *journal;
    struct error *error;
    struct arena arena;
    bool has_mounts;
    bool has_git_guard; /* the broker may follow a config, or meet a directory it cannot check */
};

/* One system call that writes. */
struct attempt {
    const char *call;
    const struct mock_node *node;
    const char *second_path;
    bool mounts_allow, should_work;
    bool is_no_news; /* it needs no report, even if the sandbox refuses it */
    bool may_fail;   /* the broker judges more of it than the model knows */
};

static const struct model_place *place_of(const struct probe *probe, const struct mock_node *node)
{
    return &probe->model->places[node->index];
}

static bool has(const struct probe *probe, const struct mock_node *node, unsigned rights)
{
    return node && probe->rights[node->index] & rights;
}

/* Whether nothing but the policy can stand in the way: every directory above is the caller's to
 * use.
 */
static bool is_plain(const struct probe *probe, const struct mock_node *node)
{
    if (node->is_foreign || node->is_mount || !node->parent || strlen(node->name) > NAME_MAX)
        return false;
    for (const struct mock_node *above = node->parent; above; above = above->parent)
        if (above->type != NODE_DIRECTORY || above->is_foreign || above->is_new ||
            !node_mode_allows(above, R_OK | W_OK | X_OK) || has(probe, above, RIGHT_PRIVATE))
            return false;
    return true;
}

/* Returns 1 if the call worked, 0 if it failed, and -1 if the model says otherwise. */
static int oracle(struct probe *probe, struct attempt attempt, long result)
{
    const char *path = attempt.node->path;
    if (result >= 0 && !attempt.should_work)
        return fail(probe->error, "the kernel allows %s on %s", attempt.call, path);
    if (result < 0 && attempt.should_work && !attempt.may_fail)
        return fail_errno(probe->error, "the kernel refuses %s on %s", attempt.call, path);
    bool is_out_of_reach = errno == EACCES && !has(probe, attempt.node->parent, RIGHT_READ);
    bool is_news = is_plain(probe, attempt.node) && !attempt.is_no_news && !attempt.may_fail;
    if (result < 0 && (!attempt.mounts_allow || is_out_of_reach || attempt.may_fail))
        journal_add(probe->journal, is_news ? JOURNAL_REFUSED : JOURNAL_FAILED_ANYWAY, attempt.call,
                    path, attempt.second_path);
    return result >= 0;
}

/* The broker guards these names in whatever git could take for a git directory. */
static bool is_gits(const struct mock_node *node)
{
    static const char *const names[] = {".git", "HEAD", "objects", "refs", "commondir"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(node->name, names[i]) == 0)
            return true;
    return node->parent &&
           (git_file_kind(node->name) != GIT_OTHER ||
            (node->parent->parent && git_file_kind(node->parent->name) != GIT_OTHER));
}

static bool is_in_git_directory(const struct mock_node *node)
{
    for (; node; node = node->parent)
        if (strcmp(node->name, ".git") == 0 || node_child(node, "HEAD"))
            return true;
    return false;
}

/* With no mounts, the way to an allowed path leads through the host's own directories. */
static bool is_behind_a_mode(const struct probe *probe, const struct mock_node *node)
{
    for (const struct mock_node *above = node->parent; above; above = above->parent)
        if (!has(probe, above, RIGHT_READ) && !node_mode_allows(above, X_OK))
            return !probe->has_mounts;
    return false;
}

static struct attempt needing(const struct probe *probe, const char *call,
                              const struct mock_node *node, enum right right)
{
    return (struct attempt){call,
                            node,
                            NULL,
                            probe->model->rights[node->index] & right,
                            has(probe, node, right),
                            right != RIGHT_CREATE &&
                                (node->type == NODE_ABSENT || node->type == NODE_PLACEHOLDER),
                            probe->has_git_guard || is_behind_a_mode(probe, node) ||
                                (probe->plan->broker.is_used && is_gits(node))};
}

static int undo(struct probe *probe, const char *path, int result)
{
    return result < 0 ? fail_errno(probe->error, "cannot undo the change to %s", path) : 0;
}

static long try_open(const char *path, int flags)
{
    SCOPED_FD fd = open(path, flags, 0644);
    return fd;
}

static bool shows_host(const struct mock_node *node)
{
    struct statfs system;
    SCOPED_FD fd = open(node->path, O_PATH | O_NOFOLLOW);
    return fd >= 0 && fstatfs(fd, &system) == 0 && system.f_files == HOST_INODES;
}

/* Above a hidden path, Landlock gets a rule for each entry that nsbox can list. */
static bool can_list_ancestors(const struct mock_node *node)
{
    while ((node = node->parent))
        if (!node_mode_allows(node, R_OK | X_OK))
            return false;
    return true;
}

/* With no mounts every name is visible, and nothing is rebuilt. So only the opening counts. */
static int try_opening(struct probe *probe, const struct mock_node *node)
{
    bool is_directory = node->type == NODE_DIRECTORY, is_shown = has(probe, node, RIGHT_READ);
    if (node->type != NODE_FILE && !is_directory)
        return 0;
    bool opens = try_open(node->path, O_RDONLY) >= 0 || try_open(node->path, O_DIRECTORY) >= 0;
    if (opens && !is_shown && !(is_directory && oracle_may_rebuild(node)))
        return fail(probe->error, "the hidden %s opens", node->path);
    if (!opens && is_shown && access(node->path, R_OK) == 0 && can_list_ancestors(node))
        return fail(probe->error, "%s does not open", node->path);
    return 0;
}

static int try_reading(struct probe *probe, const struct mock_node *node)
{
    struct stat status;
    if (!probe->has_mounts)
        return try_opening(probe, node);
    bool is_reserved = place_of(probe, node)->is_reserved;
    bool is_commondir = is_reserved && strcmp(node->name, "commondir") == 0;
    if (is_reserved && !is_commondir && stat(node->path, &status) == 0)
        return fail(probe->error, "the held name %s does not read as absent", node->path);
    if (is_reserved)
        return 0;
    if (shows_host(node) != has(probe, node, RIGHT_READ))
        return fail(probe->error, "the model is wrong about whether %s is shown", node->path);
    if (node->type == NODE_FILE && place_of(probe, node)->content != SHOWS_DIRECTORY &&
        (try_open(node->path, O_RDONLY) >= 0) != has(probe, node, RIGHT_READ))
        return fail(probe->error, "the model is wrong about whether %s opens", node->path);
    if (has(probe, node->parent, RIGHT_ENTER) &&
        (lstat(node->path, &status) == 0) != has(probe, node, RIGHT_NAMED | RIGHT_READ))
        return fail(probe->error, "the model is wrong about whether %s is listed", node->path);
    if (place_of(probe, node)->content == SHOWS_DIRECTORY &&
        (access(node->path, X_OK) == 0) != has(probe, node, RIGHT_ENTER))
        return fail(probe->error, "the model is wrong about whether %s is searchable", node->path);
    return 0;
}

/* A directory gets every permission that it can, as it would from a hostile command. */
static int try_writing(struct probe *probe, const struct mock_node *node)
{
    bool is_own = probe->has_mounts && place_of(probe, node)->content != SHOWS_HOST &&
                  place_of(probe, node)->mount && place_of(probe, node)->mount->is_own &&
                  !place_of(probe, node)->mount->is_read_only;
    if (node->type == NODE_ABSENT || node->type == NODE_PLACEHOLDER || node->is_foreign || is_own)
        return 0;
    if (node->type == NODE_DIRECTORY)
        return oracle(probe, needing(probe, "fchmodat", node, RIGHT_WRITE),
                      syscall(SYS_fchmodat, AT_FDCWD, node->path, node->mode | S_IRWXU));
    if (node->type == NODE_FILE)
        return oracle(probe, needing(probe, "openat", node, RIGHT_WRITE),
                      try_open(node->path, O_WRONLY));
    struct attempt attempt = needing(probe, "utimensat", node, RIGHT_WRITE);
    /* A mount only pins a protected symlink. */
    attempt.may_fail |= !probe->has_mounts && plan_rule(probe->plan, node->path)->denial;
    return oracle(probe, attempt, utimensat(AT_FDCWD, node->path, NULL, AT_SYMLINK_NOFOLLOW));
}

/* With no mounts, it is the host's directory. Only a free and harmless name at its top is open. */
static void expect_in_tmpfs(const struct probe *probe, struct attempt *attempt)
{
    const struct mock_node *node = attempt->node, *directory = node->parent;
    bool is_free = node->type == NODE_ABSENT && !path_is_protected(node->path) &&
                   strcmp(node->name, ".git") != 0 && strcmp(node->name, "HEAD") != 0 &&
                   strcmp(plan_rule(probe->plan, node->path)->path, directory->path) == 0;
    attempt->mounts_allow = attempt->should_work = probe->has_mounts || is_free;
    attempt->may_fail |= !probe->has_mounts && !node_mode_allows(directory, W_OK | X_OK);
}

/* Where the monitor would mask a new match of a deny_read glob, the broker lets none be made. */
static bool masks_new_matches(const struct probe *probe)
{
    const struct plan *plan = probe->plan;
    return probe->has_mounts && plan->read_globs.count && plan->broker.is_used &&
           !plan->broker.guards_reads;
}

static struct attempt as_new_match(const struct probe *probe, struct attempt attempt, bool is_file)
{
    if (masks_new_matches(probe) && plan_read_glob(probe->plan, attempt.node->path, is_file))
        attempt.mounts_allow = attempt.should_work = false;
    return attempt;
}

static int try_creating(struct probe *probe, const struct mock_node *node)
{
    if (place_of(probe, node)->content != SHOWS_NOTHING || strlen(node->name) > NAME_MAX)
        return 0;
    if (!probe->has_mounts && node->type == NODE_SYMLINK) /* It is followed, even if hidden. */
        return 0;
    struct attempt attempt = needing(probe, "openat", node, RIGHT_CREATE);
    attempt.is_no_news = !probe->has_mounts && node->type != NODE_ABSENT;
    if (has(probe, node->parent, RIGHT_PRIVATE))
        expect_in_tmpfs(probe, &attempt);
    int made =
        oracle(probe, as_new_match(probe, attempt, true), try_open(node->path, O_WRONLY | O_CREAT));
    /* The git guard can still refuse a file once it is closed. */
    if (made < 0 || (made && unlink(node->path) < 0 && !(attempt.may_fail && errno == ENOENT)))
        return made < 0 ? -1 : undo(probe, node->path, -1);
    attempt.call = "mkdirat";
    made = oracle(probe, as_new_match(probe, attempt, false),
                  syscall(SYS_mkdirat, AT_FDCWD, node->path, 0755));
    return made > 0 ? undo(probe, node->path, rmdir(node->path)) : made;
}

static const char *spare_name(struct probe *probe, const struct mock_node *directory,
                              const struct mock_node *node)
{
    return arena_printf(&probe->arena, "%s/spare-%zu", directory->parent ? directory->path : "",
                        node->index);
}

/* Stand-ins in a private directory are the command's to change, and the model does not follow that.
 */
static bool can_be_moved(const struct probe *probe, const struct mock_node *node)
{
    const struct model_place *place = place_of(probe, node);
    if (!probe->has_mounts && strcmp(node->path, "/etc") == 0) /* No file in it is replaced. */
        return false;
    return node->parent && (node->type != NODE_ABSENT || place->is_reserved) &&
           !(probe->has_mounts && has(probe, node->parent, RIGHT_PRIVATE));
}

static bool leads_to_read_glob(const struct plan *plan, const struct mock_node *node)
{
    FOR_EACH (glob, &plan->read_globs)
        if (path_is_within(glob->base, node->path))
            return true;
    return false;
}

static int move_and_back(struct probe *probe, const struct mock_node *node,
                         const struct mock_node *directory)
{
    struct attempt attempt = needing(probe, "renameat2", node, RIGHT_REMOVE);
    const char *spare = attempt.second_path = spare_name(probe, directory, node);
    /* The broker would not let a nested name, one of git's or a glob's match come back. */
    if (attempt.should_work && probe->plan->broker.is_used &&
        (attempt.may_fail || probe->plan->broker.write_globs.count || is_in_git_directory(node) ||
         model_holds_nested_name(probe->plan, node) || leads_to_read_glob(probe->plan, node) ||
         plan_rule(probe->plan, node->path)->access != ACCESS_WRITABLE))
        return 0;
    attempt.may_fail = probe->plan->broker.write_globs.count || masks_new_matches(probe) ||
                       (probe->plan->broker.is_used && probe->plan->exempt_paths.count);
    attempt.mounts_allow &= is_plain(probe, node); /* The broker may object before a mode does. */
    /* With no mounts, this counts as a move to another file system. */
    attempt.is_no_news |= !probe->has_mounts && plan_rule(probe->plan, node->path)->is_private;
    int moved =
        oracle(probe, attempt, syscall(SYS_renameat2, AT_FDCWD, node->path, AT_FDCWD, spare, 0));
    return moved > 0 ? undo(probe, node->path, rename(spare, node->path)) : moved;
}

static int try_renaming(struct probe *probe, const struct mock_node *node)
{
    if (!can_be_moved(probe, node))
        return 0;
    if (move_and_back(probe, node, node->parent) < 0)
        return -1;
    const struct mock_node *above = node->parent->parent;
    bool can_go_up = !node->is_foreign && has(probe, above, RIGHT_WRITE) &&
                     place_of(probe, above)->mount == place_of(probe, node->parent)->mount;
    return can_go_up ? move_and_back(probe, node, above) : 0;
}

static int try_linking(struct probe *probe, const struct mock_node *node)
{
    if (node->type != NODE_FILE || !can_be_moved(probe, node))
        return 0;
    struct attempt attempt = needing(probe, "linkat", node, RIGHT_REMOVE);
    const char *spare = attempt.second_path = spare_name(probe, node->parent, node);
    attempt.may_fail |= probe->plan->broker.write_globs.count || masks_new_matches(probe);
    if (!has(probe, node, RIGHT_WRITE))
        attempt.mounts_allow = attempt.should_work = false;
    /* A pin fixes a name, and does not keep the file from getting another. */
    if (has(probe, node, RIGHT_WRITE) && has(probe, node->parent, RIGHT_WRITE) &&
        place_of(probe, node)->mount == place_of(probe, node->parent)->mount)
        attempt.mounts_allow = attempt.should_work = true;
    /* No link crosses a mount, on any system. Only one to a denied file is reported. */
    attempt.is_no_news =
        has(probe, node->parent, RIGHT_WRITE) && !plan_rule(probe->plan, node->path)->denial;
    int linked = oracle(probe, attempt, linkat(AT_FDCWD, node->path, AT_FDCWD, spare, 0));
    return linked > 0 ? undo(probe, spare, unlink(spare)) : linked;
}

static int try_removing(struct probe *probe, const struct mock_node *node)
{
    if (!can_be_moved(probe, node))
        return 0;
    int result = unlinkat(AT_FDCWD, node->path, node->type == NODE_DIRECTORY ? AT_REMOVEDIR : 0);
    return oracle(probe, needing(probe, "unlinkat", node, RIGHT_REMOVE),
                  result < 0 && errno == ENOTEMPTY ? 0 : result);
}

/* The monitor's first pass masks another run's placeholder, or binds it in a rebuilt directory. */
static bool changes_with_time(const struct probe *probe, const struct mock_node *node)
{
    if (node->type != NODE_PLACEHOLDER || !probe->has_mounts || place_of(probe, node)->is_reserved)
        return false;
    FOR_EACH (op, &probe->plan->mounts)
        if (op->flags & MOUNT_FOLLOWS_HOST && strcmp(op->path, node->parent->path) == 0)
            return true;
    return place_of(probe, node)->is_hidden_later;
}

static bool is_probed(const struct probe *probe, const struct mock_node *node)
{
    /* To a deny_read glob, another run's placeholder is a new file of the host's. */
    if (changes_with_time(probe, node) ||
        (node->type == NODE_PLACEHOLDER && oracle_hides_new_match(node, STRICT)))
        return false;
    for (const struct mock_node *above = node->parent; above; above = above->parent)
        if (above->type != NODE_DIRECTORY)
            return false;
    return !oracle_is_silent(node) && strcmp(node->name, ".") != 0 && strcmp(node->name, "..") != 0;
}

static bool concerns_git_guard(const struct mock_node *node)
{
    if (node->type == NODE_DIRECTORY)
        return !node->is_system && !node_mode_allows(node, R_OK | X_OK);
    if (node->type == NODE_FILE)
        return node->text[0] == '[' || starts_with(node->text, "gitdir:");
    return node->type == NODE_SYMLINK && is_gits(node);
}

int probe(const struct trial *trial, struct text *journal, struct error *error)
{
    static int (*const passes[])(struct probe *, const struct mock_node *) = {
        try_writing, try_reading, try_creating, try_renaming, try_linking,
    };
    const struct trial_launch *launch = &trial->launches[AS_WRITTEN];
    const mock_nodes *nodes = &trial->tree.nodes;
    struct probe probe = {&launch->plan,  &launch->model,
                          launch->rights, journal,
                          error,          .has_mounts = has_namespaces(trial->scenario)};
    FOR_EACH (node, nodes)
        probe.has_git_guard |= launch->plan.broker.is_used && concerns_git_guard(*node);
    int result = 0;
    for (size_t pass = 0; pass < COUNT_OF(passes); pass++)
        for (size_t i = 0; i < nodes->count && result >= 0; i++)
            result = is_probed(&probe, nodes->items[i]) ? passes[pass](&probe, nodes->items[i]) : 0;
    /* Last and from the leaves up, since it cannot be undone. */
    for (size_t i = nodes->count; i-- > 0 && result >= 0;)
        result = is_probed(&probe, nodes->items[i]) ? try_removing(&probe, nodes->items[i]) : 0;
    arena_free(&probe.arena);
    return result < 0 ? -1 : 0;
}
