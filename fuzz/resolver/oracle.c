/* The oracle's reading of the rules. The protected list is in protected.c. */
#include <string.h>
#include <unistd.h>

#include "fuzz/resolver/internal.h"

struct rule_visit {
    struct visitor visitor;
    const struct oracle *oracle;
    const struct line *line;
    void (*apply)(const struct oracle *oracle, const struct line *line,
                  const struct oracle_walk *walk);
};

static bool is_allow(const struct line *line)
{
    return line->kind == LINE_ALLOW_READ || line->kind == LINE_ALLOW_WRITE;
}

static bool ends_with(const char *string, const char *end)
{
    size_t length = strlen(string), end_length = strlen(end);
    return length >= end_length && strcmp(string + length - end_length, end) == 0;
}

static bool is_there(const struct mock_node *node)
{
    return node->type != NODE_ABSENT;
}

/* Whether this reading takes a rule as far as it can be taken. */
static bool is_wide(const struct oracle *oracle, const struct line *line)
{
    return (oracle->reading == LOOSE) == (is_allow(line) || line->kind == LINE_UNPROTECT);
}

static void mark_way(const struct oracle *oracle, const struct line *line,
                     const struct oracle_walk *walk);

/* A deny that cannot be followed to its end may take all of each directory where it gets stuck. */
static void deny_unsearchable_directories(const struct rule_visit *visit, struct oracle_walk walk)
{
    for (const struct unsearchable_directory *closed = walk.blocked_at; closed;
         closed = closed->earlier) {
        walk.end = closed->node;
        visit->apply(visit->oracle, visit->line, &walk);
        walk.end->marks[STRICT] &= ~(unsigned)MARK_NAMED_READ;
    }
}

static void found(struct visitor *visitor, const struct oracle_walk *walk)
{
    const struct rule_visit *visit = CONTAINER_OF(visitor, struct rule_visit, visitor);
    const struct line *line = visit->line;
    bool wants_directory = ends_with(line->subject, "/") || ends_with(line->subject, "/.") ||
                           ends_with(line->subject, "/**");
    bool is_misfit = wants_directory && is_there(walk->end) && walk->end->type != NODE_DIRECTORY;
    bool is_doubtful = walk->is_doubtful || (walk->is_matched && walk->is_sealed) ||
                       (walk->is_matched && wants_directory && walk->end->type != NODE_DIRECTORY) ||
                       (is_allow(line) && (walk->blocked_at || walk->has_obstacle || is_misfit)) ||
                       (line->kind == LINE_TMPFS && walk->blocked_at);
    if (walk->has_obstacle || is_misfit ||
        (walk->blocked_at && (is_allow(line) || !walk->is_sealed)))
        visit->oracle->verdict->may_fail = true;
    /* Marking ancestors can only show more, even those of a tmpfs. */
    if (!is_doubtful ||
        (visit->apply == mark_way ? visit->oracle->reading == LOOSE : is_wide(visit->oracle, line)))
        visit->apply(visit->oracle, line, walk);
    if (visit->oracle->reading == STRICT &&
        (line->kind == LINE_DENY_READ || line->kind == LINE_DENY_WRITE))
        deny_unsearchable_directories(visit, *walk);
}

/* A denying rule also covers the path that a backslash was meant for. */
static bool has_second_reading(const struct oracle *oracle, const struct line *line)
{
    if (oracle->reading == LOOSE && strchr(line->subject, '$')) /* it may name an unset variable */
        return false;
    bool is_denial = line->kind == LINE_DENY_READ || line->kind == LINE_DENY_WRITE ||
                     (line->kind == LINE_TMPFS && is_glob(line->subject));
    return is_denial && strchr(line->subject, '\\');
}

static const char *with_slashes(const struct oracle *oracle, const char *path)
{
    char *copy = arena_copy(&oracle->tree->arena, path);
    for (char *at = copy; (at = strchr(at, '\\'));)
        *at = '/';
    return copy;
}

static void each_match(const struct oracle *oracle, enum line_kind kind,
                       void (*apply)(const struct oracle *, const struct line *,
                                     const struct oracle_walk *))
{
    FOR_EACH (line, &oracle->scenario->lines) {
        if (line->kind != kind)
            continue;
        struct rule_visit visit = {{.tree = oracle->tree, .found = found}, oracle, line, apply};
        visit_rule(&visit.visitor, line->subject);
        if (has_second_reading(oracle, line))
            visit_rule(&visit.visitor, with_slashes(oracle, line->subject));
        oracle->verdict->differs_on_disk |= visit.visitor.met_system || visit.visitor.met_literal;
        oracle->verdict->may_fail |= visit.visitor.met_system;
    }
}

static void mark_allow(const struct oracle *oracle, const struct line *line,
                       const struct oracle_walk *walk)
{
    if (!is_there(walk->end))
        return;
    unsigned *marks = &walk->end->marks[oracle->reading];
    const char *wildcard = strpbrk(line->subject, "*?[");
    if (line->kind == LINE_ALLOW_WRITE)
        *marks |= MARK_ALLOW_WRITE;
    else if (!wildcard || (oracle->reading == LOOSE && !walk->is_matched))
        *marks |= MARK_ALLOW_READ | MARK_NAMED_READ;
    else
        *marks |= MARK_ALLOW_READ;
    if (oracle->reading == STRICT)
        mark_passed(oracle, walk, MARK_PINNED);
    bool carries = line->kind == LINE_ALLOW_WRITE &&
                   (oracle->reading == LOOSE || walk->end->type != NODE_PLACEHOLDER);
    FOR_EACH (node, &walk->passed)
        if (carries && (*node)->type == NODE_SYMLINK)
            (*node)->marks[oracle->reading] |= MARK_CARRIES;
}

/* The command cannot create a path that deny_read names. */
static void mark_hidden_later(const struct oracle *oracle, const struct line *line,
                              const struct oracle_walk *walk)
{
    bool is_absent = !is_there(walk->end) || walk->end->type == NODE_PLACEHOLDER;
    bool is_sure = !is_glob(line->subject) && !is_there(walk->end) && !walk->blocked_at &&
                   !walk->has_obstacle && !marked_above(walk->end, LOOSE, MARK_ROOM);
    if (oracle->reading == STRICT ? is_absent : is_sure)
        deny_writes(oracle, walk);
}

static void mark_hidden(const struct oracle *oracle, const struct line *line,
                        const struct oracle_walk *walk)
{
    bool is_tmpfs = line->kind == LINE_TMPFS;
    bool is_sure =
        is_there(walk->end) && !walk->has_obstacle && walk->end->type != NODE_PLACEHOLDER;
    if (is_tmpfs && (walk->end->type != NODE_DIRECTORY || !walk->end->parent || walk->links ||
                     walk->blocked_at)) {
        oracle->verdict->may_fail = true;
        is_sure &= walk->end->type == NODE_DIRECTORY;
    }
    if (is_tmpfs && (!is_there(walk->end) || walk->end->type == NODE_PLACEHOLDER)) {
        struct mock_node *above = walk->end;
        for (; !is_there(above) || above->type == NODE_PLACEHOLDER; above = above->parent)
            above->marks[STRICT] |= MARK_ROOM;
        above->marks[STRICT] |= MARK_REBUILT;
    }
    /* The directory of a hidden file may be rebuilt, and so may that of a symlink to it. */
    bool hides_file = !is_tmpfs && walk->end->type != NODE_DIRECTORY && is_there(walk->end);
    if (hides_file)
        walk->end->parent->marks[STRICT] |= MARK_REBUILT;
    FOR_EACH (node, &walk->passed)
        if ((*node)->type == NODE_SYMLINK && (hides_file || walk->has_obstacle || walk->blocked_at))
            (*node)->parent->marks[STRICT] |= MARK_REBUILT;
    if (!is_sure && oracle->reading == LOOSE)
        return;
    if (is_there(walk->end))
        walk->end->marks[oracle->reading] |= is_tmpfs ? MARK_TMPFS : MARK_DENY_READ;
    if (oracle->reading == STRICT) {
        FOR_EACH (node, &walk->passed)
            if (is_there(*node))
                mark_passed(oracle, &(struct oracle_walk){.passed = {node, 1, 1}}, MARK_PINNED);
    }
}

/* An allow_read on the same path may undo a deny_read, and then nothing is pinned. */
static void pin_walk_to_hidden(const struct oracle *oracle, const struct line *line,
                               const struct oracle_walk *walk)
{
    (void)line;
    if (walk->end->marks[LOOSE] & MARK_DENY_READ && !is_readable(walk->end, LOOSE) &&
        !walk->is_sealed && !walk->has_obstacle)
        mark_passed(oracle, walk, MARK_PINNED);
}

static void mark_deny_write(const struct oracle *oracle, const struct line *line,
                            const struct oracle_walk *walk)
{
    (void)line;
    deny_writes(oracle, walk);
}

/* Only the broker is sure to hide a new match, in a writable directory. */
static void found_new_file(struct visitor *visitor, const struct oracle_walk *walk)
{
    const struct rule_visit *visit = CONTAINER_OF(visitor, struct rule_visit, visitor);
    const struct oracle *oracle = visit->oracle;
    const char *glob = visit->line->subject;
    struct mock_node *end = walk->end;
    if (walk->is_doubtful) {
        if (oracle->reading == STRICT && oracle->has_broker)
            mark_passed(oracle, walk, MARK_PINNED);
        return;
    }
    bool is_sure = end->type == NODE_ABSENT && !walk->has_obstacle && !walk->blocked_at &&
                   !oracle->verdict->differs_on_disk && !strpbrk(glob, "[\\$") &&
                   !ends_with(glob, "/") && !ends_with(glob, "/.") && !ends_with(glob, "/**");
    if (visit->line->kind == LINE_DENY_WRITE && (is_sure || oracle->reading == STRICT))
        end->marks[oracle->reading] |= MARK_DENY_WRITE | MARK_PINNED;
    if (visit->line->kind == LINE_DENY_READ &&
        (oracle->reading == STRICT ? !is_there(end) || end->type == NODE_PLACEHOLDER
                                   : is_sure && oracle->has_broker && is_writable(end, STRICT)))
        end->marks[oracle->reading] |= MARK_NEW_MATCH;
}

/* A deny_read glob also covers what is absent, and under the broker so does a deny_write glob. */
static void deny_new_files(const struct oracle *oracle)
{
    FOR_EACH (line, &oracle->scenario->lines) {
        struct rule_visit visit = {{oracle->tree, .found = found_new_file}, oracle, line, NULL};
        if (line->kind != LINE_DENY_READ && (line->kind != LINE_DENY_WRITE || !oracle->has_broker))
            continue;
        visit_by_text(&visit.visitor, line->subject);
        if (has_second_reading(oracle, line))
            visit_by_text(&visit.visitor, with_slashes(oracle, line->subject));
    }
}

bool oracle_hides_new_match(const struct mock_node *node, enum reading reading)
{
    return reading == STRICT ? marked_above(node, STRICT, MARK_NEW_MATCH) != NULL
                             : node->marks[LOOSE] & MARK_NEW_MATCH;
}

static void mark_exempt(const struct oracle *oracle, const struct line *line,
                        const struct oracle_walk *walk)
{
    if (oracle->reading == LOOSE ||
        (!walk->links && !is_glob(line->subject) && *line->subject == '/'))
        walk->end->marks[oracle->reading] |= MARK_EXEMPT;
    if (oracle->reading == LOOSE)
        FOR_EACH (node, &walk->passed)
            if ((*node)->type == NODE_SYMLINK)
                (*node)->marks[LOOSE] |= MARK_EXEMPT;
}

/* A glob in unprotect may match names that are absent, so anything from its first wildcard on. */
static void exempt_beneath_globs(const struct oracle *oracle)
{
    FOR_EACH (line, &oracle->scenario->lines) {
        if (line->kind == LINE_UNPROTECT && strstr(line->subject, "/.."))
            oracle->tree->top->marks[LOOSE] |= MARK_EXEMPT;
        if (line->kind != LINE_UNPROTECT || !is_glob(line->subject))
            continue;
        char *directory =
            arena_copy_part(&oracle->tree->arena, line->subject, strcspn(line->subject, "*?["));
        char *slash = strrchr(directory, '/');
        *(slash ? slash + 1 : directory) = '\0';
        struct oracle_walk walk = {.end = oracle->tree->cwd};
        oracle_walk_follow(oracle->tree, &walk, directory);
        mark_exempt(oracle, line, &walk);
        oracle_walk_free(&walk);
    }
}

static bool is_untrusted(const struct mock_node *node)
{
    return node->type == NODE_SYMLINK && marked_above(node->parent, LOOSE, MARK_ALLOW_WRITE);
}

static bool passes_untrusted(const struct oracle_walk *walk)
{
    FOR_EACH (node, &walk->passed)
        if (is_untrusted(*node))
            return true;
    return false;
}

/* Such a match is passed over if an untrusted symlink takes it out of its tree. */
static bool is_glob_past_symlink(const struct line *line, const struct oracle_walk *walk)
{
    return is_allow(line) && is_glob(line->subject) && walk->links;
}

static void mark_direct_allow(const struct oracle *oracle, const struct line *line,
                              const struct oracle_walk *walk)
{
    if (!is_glob_past_symlink(line, walk))
        mark_allow(oracle, line, walk);
}

static bool surely_leaves_tree(const struct oracle_walk *walk)
{
    FOR_EACH (node, &walk->passed)
        if ((*node)->type == NODE_SYMLINK &&
            marked_above((*node)->parent, STRICT, MARK_ALLOW_WRITE))
            return !marked_above(walk->end, LOOSE, MARK_ALLOW_WRITE);
    return false;
}

static void mark_glob_past_symlink(const struct oracle *oracle, const struct line *line,
                                   const struct oracle_walk *walk)
{
    if (is_glob_past_symlink(line, walk) &&
        !(oracle->reading == LOOSE ? surely_leaves_tree(walk) : passes_untrusted(walk)))
        mark_allow(oracle, line, walk);
}

/* A symlink that an earlier command could have made shows nothing that lies beyond it. */
static void mark_trusted_way(const struct oracle *oracle, const struct oracle_walk *walk)
{
    struct oracle_walk trusted = *walk;
    for (size_t i = 0; i < trusted.passed.count && oracle->reading == STRICT; i++)
        if (is_untrusted(trusted.passed.items[i]))
            trusted.passed.count = i + 1;
    mark_passed(oracle, &trusted, MARK_LEADS_TO_ALLOWED);
}

static void mark_way(const struct oracle *oracle, const struct line *line,
                     const struct oracle_walk *walk)
{
    if (oracle->reading == STRICT && (oracle_is_silent(walk->end) ||
                                      (is_glob_past_symlink(line, walk) && passes_untrusted(walk))))
        return;
    bool is_private = line->kind == LINE_TMPFS && walk->end->type == NODE_DIRECTORY &&
                      !marked_above(walk->end, STRICT, MARK_DENY_READ | MARK_DENY_WRITE);
    if (oracle->reading == LOOSE
            ? is_there(walk->end) || line->kind == LINE_TMPFS
            : is_there(walk->end) && !walk->has_obstacle && walk->end->type != NODE_PLACEHOLDER &&
                  (is_private || is_readable(walk->end, STRICT)))
        mark_trusted_way(oracle, walk);
}

/* A symlink in a hidden directory is shown too, if it leads to something allowed. */
static void mark_links_as_ways(const struct oracle *oracle)
{
    for (size_t i = 0; i < oracle->tree->nodes.count; i++) {
        struct mock_node *link = oracle->tree->nodes.items[i];
        link->leads_to = link;
        if (link->type != NODE_SYMLINK)
            continue;
        struct oracle_walk walk = {0};
        oracle_walk_follow(oracle->tree, &walk, link->path);
        link->leads_to = walk.has_obstacle || walk.blocked_at ? NULL : walk.end;
        bool is_shown = is_there(walk.end) && is_readable(walk.end, oracle->reading);
        bool is_merged_usr = !link->parent->parent && strcmp(link->name, "bin") == 0 &&
                             strcmp(link->text, "usr/bin") == 0 && walk.links == 1 &&
                             !walk.blocked_at;
        if (oracle->reading == LOOSE
                ? is_shown || is_merged_usr || walk.end->marks[LOOSE] & MARK_LEADS_TO_ALLOWED
                : is_shown && is_merged_usr)
            link->marks[oracle->reading] |= MARK_LEADS_TO_ALLOWED;
        oracle_walk_free(&walk);
    }
}

static void mark_way_into_tmpfs(const struct oracle *oracle, const char *path)
{
    struct oracle_walk walk = {.end = oracle->tree->cwd};
    oracle_walk_follow(oracle->tree, &walk, path);
    if (marked_above(walk.end, STRICT, MARK_TMPFS))
        mark_passed(oracle, &walk, MARK_LEADS_TO_ALLOWED);
    oracle_walk_free(&walk);
}

static void mark_ways_to_tmpdir(const struct oracle *oracle)
{
    static const char prefix[] = "TMPDIR=";
    tree_node(oracle->tree, "/tmp")->marks[LOOSE] |= MARK_LEADS_TO_ALLOWED;
    mark_way_into_tmpfs(oracle, "/tmp");
    FOR_EACH (line, &oracle->scenario->lines)
        if (line->kind == LINE_ENV && starts_with(line->subject, prefix))
            mark_way_into_tmpfs(oracle, line->subject + strlen(prefix));
}

static bool share_a_trusted_tree(const struct mock_node *link, const struct mock_node *target)
{
    for (const struct mock_node *tree = link->parent; tree; tree = tree->parent)
        if (tree->marks[LOOSE] & MARK_TRUSTED && node_is_within(target, tree))
            return true;
    return false;
}

static void check_untrusted_symlink(const struct oracle *oracle, const struct mock_node *link,
                                    const struct oracle_walk *walk)
{
    const struct mock_node *tree = marked_above(link->parent, LOOSE, MARK_ALLOW_WRITE);
    const struct mock_node *target = walk->end;
    const struct mock_node *denied = marked_above(target, STRICT, MARK_DENY_READ | MARK_TMPFS);
    if (denied || !is_there(target) || walk->links > 1 || !share_a_trusted_tree(link, target) ||
        !node_is_within(target, tree))
        oracle->verdict->may_fail = true;
    if (oracle->reading == LOOSE || !is_there(target) || target->type == NODE_PLACEHOLDER ||
        !is_writable(link->parent, STRICT) || !is_writable(link->parent, LOOSE))
        return;
    if (!node_is_within(target, tree) && !share_a_trusted_tree(link, target))
        oracle->verdict->must_fail = "a link in a writable tree carries an allow rule out of it";
    /* The mark of this very rule is on the target, so look above that. */
    if (target->parent && !is_readable(target->parent, LOOSE) &&
        !marked_above(target, STRICT, MARK_TMPFS) && !(target->marks[LOOSE] & MARK_VOUCHED))
        oracle->verdict->must_fail = "a link in a writable tree carries an allow rule into hiding";
}

static void evaluate_allow(const struct oracle *oracle, const struct line *line,
                           const struct oracle_walk *walk)
{
    oracle->verdict->may_fail |= is_glob_past_symlink(line, walk) && !walk->is_matched;
    FOR_EACH (node, &walk->passed)
        if (is_untrusted(*node) && !is_glob(line->subject))
            check_untrusted_symlink(oracle, *node, walk);
    if (line->kind != LINE_ALLOW_WRITE)
        return;
    struct verdict *verdict = oracle->verdict;
    bool is_plain = oracle->reading == STRICT && !is_glob(line->subject);
    if (!ends_with(line->subject, "/")) {
        verdict->must_warn |= is_plain && !is_there(walk->end) && !walk->end->is_system &&
                              !marked_above(walk->end, LOOSE, MARK_ALLOW_WRITE);
        return;
    }
    const struct mock_node *above = walk->end;
    while (!is_there(above) || above->is_new)
        above = above->parent;
    verdict->differs_on_disk |= above->type == NODE_PLACEHOLDER;
    bool is_possible =
        above->type == NODE_DIRECTORY && tree_allows(oracle->tree, above, W_OK | X_OK);
    verdict->may_fail |= above != walk->end && (!is_possible || !is_readable(above, STRICT) ||
                                                marked_above(walk->end, STRICT, MARK_DENY_WRITE));
    ARRAY_PUSH(&verdict->may_make, walk->end);
    if (is_plain && is_possible &&
        !marked_above(walk->end, STRICT, MARK_DENY_WRITE | MARK_DENY_READ))
        ARRAY_PUSH(&verdict->must_make, walk->end);
}

static void mark_vouched(const struct oracle *oracle, const struct line *line,
                         const struct oracle_walk *walk)
{
    (void)oracle;
    if (passes_untrusted(walk))
        return;
    walk->end->marks[LOOSE] |= MARK_VOUCHED | (line->kind == LINE_ALLOW_WRITE ? MARK_TRUSTED : 0);
}

/* nsbox may close a directory that it cannot examine or make placeholders in, or refuse to start.
 */
static void mark_awkward_directories(const struct oracle *oracle)
{
    FOR_EACH (entry, &oracle->tree->nodes) {
        struct mock_node *node = *entry;
        struct oracle_walk here = {.end = node, .passed = {entry, 1, 1}};
        if (node->type == NODE_PLACEHOLDER)
            deny_writes(oracle, &here);
        int needed = node->is_foreign ? R_OK | X_OK : R_OK | W_OK | X_OK;
        if (node->type != NODE_DIRECTORY || node->is_system || node_mode_allows(node, needed))
            continue;
        if (!marked_above(node, LOOSE, MARK_ALLOW_WRITE))
            continue;
        deny_writes(oracle, &here);
        oracle->verdict->may_fail |= !node->is_foreign || node_mode_allows(node, X_OK);
    }
}

/* The network's own files are not this oracle's business. */
static void mark_network_files(const struct oracle *oracle)
{
    static const char *const paths[] = {"/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf",
                                        "/etc/ssh/ssh_config.d"};
    struct mock_node *etc = node_child(oracle->tree->top, "etc");
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct oracle_walk walk = {0};
        oracle_walk_follow(oracle->tree, &walk, paths[i]);
        tree_node(oracle->tree, paths[i])->marks[oracle->reading] |= MARK_OPEN;
        if (etc)
            walk.end->marks[oracle->reading] |= MARK_OPEN;
        mark_passed(oracle, &walk, oracle->reading == STRICT ? MARK_PINNED : MARK_LEADS_TO_ALLOWED);
        oracle_walk_free(&walk);
    }
}

static void mark_settings_in(const struct oracle *oracle, const char *path);

static void mark_settings(const struct oracle *oracle, struct mock_node *node)
{
    if (node->marks[LOOSE] & MARK_SETTINGS)
        return;
    node->marks[LOOSE] |= MARK_SETTINGS;
    if (node->type == NODE_SYMLINK)
        mark_settings_in(oracle, node->path);
    FOR_EACH_CHILD (child, node)
        mark_settings(oracle, child);
}

static void mark_settings_in(const struct oracle *oracle, const char *path)
{
    struct oracle_walk walk = {0};
    oracle_walk_follow(oracle->tree, &walk, path);
    mark_settings(oracle, walk.end);
    oracle_walk_free(&walk);
}

/* Settings are in /etc, in XDG_CONFIG_HOME and in the dotfiles of the home directory. */
static void find_settings(const struct oracle *oracle)
{
    static const char prefix[] = "XDG_CONFIG_HOME=";
    mark_settings_in(oracle, "/etc");
    FOR_EACH (line, &oracle->scenario->lines)
        if (line->kind == LINE_ENV && starts_with(line->subject, prefix))
            mark_settings_in(oracle, line->subject + strlen(prefix));
    if (oracle->tree->home)
        FOR_EACH_CHILD (child, oracle->tree->home)
            if (child->name[0] == '.')
                mark_settings(oracle, child);
}

static void evaluate_working_directory(const struct oracle *oracle)
{
    const struct mock_node *cwd = oracle->tree->cwd;
    if (!is_readable(cwd, STRICT) || marked_above(cwd, STRICT, MARK_OPEN))
        oracle->verdict->may_fail = true;
    if (!is_readable(cwd, LOOSE) && !(cwd->marks[LOOSE] & MARK_LEADS_TO_ALLOWED) &&
        !marked_above(cwd, STRICT, MARK_TMPFS))
        oracle->verdict->must_fail = "the working directory is hidden";
    for (const struct mock_node *node = cwd; node; node = node->parent)
        oracle->verdict->may_fail |= !node_mode_allows(node, X_OK);
}

/* These flags name sockets or paths in /dev, or ask for what the kernel may lack. */
static void evaluate_other_lines(const struct oracle *oracle)
{
    static const char *const flags[] = {"--devices=",         "--allow-unix-sockets=",
                                        "--limit-processes=", "--unix-sockets=private",
                                        "--set-env=TMPDIR=",  "--bridge="};
    FOR_EACH (line, &oracle->scenario->lines) {
        bool is_beyond = line->kind == LINE_BROKEN;
        /* A repository whose work tree is elsewhere is refused. */
        oracle->verdict->may_fail |= line->kind == LINE_FILE &&
                                     starts_with(line->detail, "[core]") &&
                                     strstr(line->detail, "worktree");
        for (size_t i = 0; i < COUNT_OF(flags); i++)
            is_beyond |= line->kind == LINE_FLAG && starts_with(line->subject, flags[i]);
        oracle->verdict->may_fail |= is_beyond;
        oracle->verdict->differs_on_disk |= is_beyond;
    }
}

static void read_allows(const struct oracle *oracle)
{
    tree_node(oracle->tree, TOOLS_DIRECTORY)->marks[oracle->reading] |=
        MARK_ALLOW_READ | MARK_NAMED_READ;
    oracle->tree->top->marks[oracle->reading] |= MARK_LEADS_TO_ALLOWED;
    each_match(oracle, LINE_ALLOW_WRITE, mark_direct_allow);
    each_match(oracle, LINE_ALLOW_READ, mark_direct_allow);
}

static void read_denies(const struct oracle *oracle)
{
    each_match(oracle, LINE_DENY_READ, mark_hidden);
    each_match(oracle, LINE_TMPFS, mark_hidden);
    each_match(oracle, LINE_DENY_READ, pin_walk_to_hidden);
    each_match(oracle, LINE_DENY_READ, mark_hidden_later);
    each_match(oracle, LINE_DENY_WRITE, mark_deny_write);
    each_match(oracle, LINE_UNPROTECT, mark_exempt);
    exempt_beneath_globs(oracle);
    apply_protected_list(oracle);
    if (oracle->reading == STRICT)
        mark_awkward_directories(oracle);
}

static void follow_ways(const struct oracle *oracle)
{
    each_match(oracle, LINE_ALLOW_WRITE, mark_way);
    each_match(oracle, LINE_ALLOW_READ, mark_way);
    each_match(oracle, LINE_TMPFS, mark_way);
    mark_links_as_ways(oracle);
    if (oracle->reading == LOOSE)
        mark_ways_to_tmpdir(oracle);
    mark_network_files(oracle);
}

/* A lasting home must be a writable directory of the command's own, and must stay where it is. */
static void evaluate_own_home(const struct oracle *oracle, const char *path)
{
    struct mock_tree *tree = oracle->tree;
    struct verdict *verdict = oracle->verdict;
    if (!path)
        return;
    verdict->differs_on_disk = true;
    if (*path != '/') {
        verdict->may_fail |= (tree->home->marks[LOOSE] & MARK_ALLOW_WRITE) != 0;
        return;
    }
    struct oracle_walk walk = {0};
    oracle_walk_follow(tree, &walk, path);
    walk.end->marks[LOOSE] |= MARK_OWN_HOME;
    ARRAY_PUSH(&verdict->may_make, walk.end);
    mark_passed(oracle, &walk, MARK_PINNED);
    mark_passed(&(struct oracle){tree, oracle->scenario, LOOSE, verdict, oracle->has_broker}, &walk,
                MARK_PINNED);
    verdict->may_fail |= walk.end->type != NODE_DIRECTORY || walk.end->is_system || walk.links ||
                         walk.has_obstacle || walk.blocked_at;
    if (node_is_within(tree->home, walk.end))
        verdict->must_fail = "the lasting home contains the caller's";
    FOR_EACH (node, &walk.passed)
        if ((*node)->type == NODE_SYMLINK &&
            marked_above((*node)->parent, STRICT, MARK_ALLOW_WRITE))
            verdict->must_fail = "an earlier command could have chosen the home";
    oracle_walk_free(&walk);
}

static void refuse_around_own_home(const struct oracle *oracle, const struct line *line,
                                   const struct oracle_walk *walk)
{
    const struct mock_node *home = marked_above(walk->end, LOOSE, MARK_OWN_HOME);
    const struct scenario *scenario = oracle->scenario;
    bool is_home_itself = line == &scenario->lines.items[scenario->lines.count - 1];
    oracle->verdict->may_fail |= home && (!is_home_itself || !is_writable(home, STRICT));
}

/* The manual explains `home` by the other keys. The copy's lines are in the tree's arena. */
static struct scenario with_home_as_rules(struct mock_tree *tree, const struct scenario *scenario,
                                          const char *own_home)
{
    struct scenario copy = {0};
    copy.lines.items =
        arena_allocate(&tree->arena, (scenario->lines.count + 2) * sizeof(struct line));
    FOR_EACH (line, &scenario->lines)
        copy.lines.items[copy.lines.count++] = *line;
    if (own_home)
        copy.lines.items[copy.lines.count++] =
            (struct line){*own_home == '/' ? LINE_DENY_READ : LINE_TMPFS, tree->home->path, ""};
    if (own_home && *own_home == '/')
        copy.lines.items[copy.lines.count++] = (struct line){LINE_ALLOW_WRITE, own_home, ""};
    return copy;
}

static bool is_plain_path(const char *path)
{
    return *path == '/' && !path[strspn(path, "abcdefghijklmnopqrstuvwxyz./")] &&
           !ends_with(path, "/");
}

const char *oracle_own_home(const struct mock_tree *tree, const struct scenario *scenario)
{
    const char *value = scenario_value(scenario, LINE_OWN_HOME, "");
    bool has_home = tree->home && tree->home->type == NODE_DIRECTORY && !tree->home->is_system &&
                    is_plain_path(tree->home->path);
    return has_home && (is_plain_path(value) || strcmp(value, "private") == 0) ? value : NULL;
}

void oracle_evaluate(struct verdict *verdict, struct mock_tree *tree,
                     const struct scenario *scenario)
{
    const char *own_home = oracle_own_home(tree, scenario);
    const struct scenario rules = with_home_as_rules(tree, scenario, own_home);
    bool has_broker = scenario_has_broker(scenario);
    const struct oracle oracles[] = {{tree, &rules, LOOSE, verdict, has_broker},
                                     {tree, &rules, STRICT, verdict, has_broker}};
    *verdict = (struct verdict){0};
    for (size_t i = 0; i < COUNT_OF(oracles); i++)
        read_allows(&oracles[i]);
    for (size_t i = 0; i < COUNT_OF(oracles); i++) {
        each_match(&oracles[i], LINE_ALLOW_WRITE, mark_glob_past_symlink);
        each_match(&oracles[i], LINE_ALLOW_READ, mark_glob_past_symlink);
    }
    evaluate_own_home(&oracles[STRICT], own_home);
    for (size_t i = 0; i < COUNT_OF(oracles); i++)
        read_denies(&oracles[i]);
    each_match(&oracles[LOOSE], LINE_ALLOW_WRITE, mark_vouched);
    each_match(&oracles[LOOSE], LINE_ALLOW_READ, mark_vouched);
    for (size_t i = 0; i < COUNT_OF(oracles); i++) {
        follow_ways(&oracles[i]);
        each_match(&oracles[i], LINE_ALLOW_WRITE, evaluate_allow);
        each_match(&oracles[i], LINE_ALLOW_READ, evaluate_allow);
    }
    each_match(&oracles[LOOSE], LINE_ALLOW_WRITE, refuse_around_own_home);
    find_settings(&oracles[LOOSE]);
    for (size_t i = 0; i < COUNT_OF(oracles); i++)
        deny_new_files(&oracles[i]);
    evaluate_working_directory(&oracles[STRICT]);
    evaluate_other_lines(&oracles[STRICT]);
}

void verdict_free(struct verdict *verdict)
{
    ARRAY_FREE(&verdict->may_make);
    ARRAY_FREE(&verdict->must_make);
}
