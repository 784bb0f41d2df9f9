/* The oracle's reading of the rules. The protected list is in protected.c. */
#include <string.h>
#include <unistd.h>

#include "fuzz/resolver/marks.h"

struct rule_visit {
    struct visitor visitor;
    const struct judge *judge;
    const struct line *line;
    void (*apply)(const struct judge *judge, const struct line *line, const struct trail *trail);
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

static bool is_there(const struct node *node)
{
    return node->type != NODE_ABSENT;
}

/* Whether this reading takes a rule as far as it can be taken. */
static bool is_wide(const struct judge *judge, const struct line *line)
{
    return (judge->reading == LOOSE) == (is_allow(line) || line->kind == LINE_UNPROTECT);
}

static void mark_way(const struct judge *judge, const struct line *line, const struct trail *trail);

/* A deny that cannot be followed to its end may take all of each directory where it gets stuck. */
static void deny_closed_directories(const struct rule_visit *visit, struct trail trail)
{
    for (const struct closed_directory *closed = trail.blind_at; closed; closed = closed->earlier) {
        trail.end = closed->node;
        visit->apply(visit->judge, visit->line, &trail);
        trail.end->marks[STRICT] &= ~(unsigned)MARK_NAMED_READ;
    }
}

static void found(struct visitor *visitor, const struct trail *trail)
{
    const struct rule_visit *visit = CONTAINER_OF(visitor, struct rule_visit, visitor);
    const struct line *line = visit->line;
    bool wants_directory = ends_with(line->subject, "/") || ends_with(line->subject, "/.") ||
                           ends_with(line->subject, "/**");
    bool is_misfit = wants_directory && is_there(trail->end) && trail->end->type != NODE_DIRECTORY;
    bool is_doubtful =
        trail->is_doubtful || (trail->is_matched && trail->is_sealed) ||
        (trail->is_matched && wants_directory && trail->end->type != NODE_DIRECTORY) ||
        (is_allow(line) && (trail->blind_at || trail->has_obstacle || is_misfit)) ||
        (line->kind == LINE_TMPFS && trail->blind_at);
    if (trail->has_obstacle || is_misfit ||
        (trail->blind_at && (is_allow(line) || !trail->is_sealed)))
        visit->judge->verdict->may_fail = true;
    /* A way only ever shows something, even the way to a tmpfs. */
    if (!is_doubtful ||
        (visit->apply == mark_way ? visit->judge->reading == LOOSE : is_wide(visit->judge, line)))
        visit->apply(visit->judge, line, trail);
    if (visit->judge->reading == STRICT &&
        (line->kind == LINE_DENY_READ || line->kind == LINE_DENY_WRITE))
        deny_closed_directories(visit, *trail);
}

/* A denying rule also covers the path that a backslash was meant for. */
static bool has_second_reading(const struct judge *judge, const struct line *line)
{
    if (judge->reading == LOOSE && strchr(line->subject, '$')) /* it may name an unset variable */
        return false;
    bool is_denial = line->kind == LINE_DENY_READ || line->kind == LINE_DENY_WRITE ||
                     (line->kind == LINE_TMPFS && is_glob(line->subject));
    return is_denial && strchr(line->subject, '\\');
}

static const char *with_slashes(const struct judge *judge, const char *path)
{
    char *copy = arena_copy(&judge->tree->arena, path);
    for (char *at = copy; (at = strchr(at, '\\'));)
        *at = '/';
    return copy;
}

static void each_match(const struct judge *judge, enum line_kind kind,
                       void (*apply)(const struct judge *, const struct line *,
                                     const struct trail *))
{
    FOR_EACH (line, &judge->scenario->lines) {
        if (line->kind != kind)
            continue;
        struct rule_visit visit = {{.tree = judge->tree, .found = found}, judge, line, apply};
        visit_rule(&visit.visitor, line->subject);
        if (has_second_reading(judge, line))
            visit_rule(&visit.visitor, with_slashes(judge, line->subject));
        judge->verdict->differs_on_disk |= visit.visitor.met_system || visit.visitor.met_literal;
        judge->verdict->may_fail |= visit.visitor.met_system;
    }
}

static void mark_allow(const struct judge *judge, const struct line *line,
                       const struct trail *trail)
{
    if (!is_there(trail->end))
        return;
    unsigned *marks = &trail->end->marks[judge->reading];
    const char *wildcard = strpbrk(line->subject, "*?[");
    if (line->kind == LINE_ALLOW_WRITE)
        *marks |= MARK_ALLOW_WRITE;
    else if (!wildcard || (judge->reading == LOOSE && !trail->is_matched))
        *marks |= MARK_ALLOW_READ | MARK_NAMED_READ;
    else
        *marks |= MARK_ALLOW_READ;
    if (judge->reading == STRICT)
        mark_passed(judge, trail, MARK_FIXED);
    bool carries = line->kind == LINE_ALLOW_WRITE &&
                   (judge->reading == LOOSE || trail->end->type != NODE_PLACEHOLDER);
    FOR_EACH (node, &trail->passed)
        if (carries && (*node)->type == NODE_LINK)
            (*node)->marks[judge->reading] |= MARK_CARRIES;
}

static void mark_hidden(const struct judge *judge, const struct line *line,
                        const struct trail *trail)
{
    bool is_tmpfs = line->kind == LINE_TMPFS;
    bool is_sure =
        is_there(trail->end) && !trail->has_obstacle && trail->end->type != NODE_PLACEHOLDER;
    if (is_tmpfs && (trail->end->type != NODE_DIRECTORY || !trail->end->parent || trail->links ||
                     trail->blind_at)) {
        judge->verdict->may_fail = true;
        is_sure &= trail->end->type == NODE_DIRECTORY;
    }
    if (is_tmpfs && (!is_there(trail->end) || trail->end->type == NODE_PLACEHOLDER)) {
        struct node *above = trail->end;
        for (; !is_there(above) || above->type == NODE_PLACEHOLDER; above = above->parent)
            above->marks[STRICT] |= MARK_ROOM;
        above->marks[STRICT] |= MARK_REBUILT;
    }
    if (!is_sure && judge->reading == LOOSE)
        return;
    if (is_there(trail->end))
        trail->end->marks[judge->reading] |= is_tmpfs ? MARK_TMPFS : MARK_DENY_READ;
    if (judge->reading == STRICT) {
        FOR_EACH (node, &trail->passed)
            if (is_there(*node))
                mark_passed(judge, &(struct trail){.passed = {node, 1, 1}}, MARK_FIXED);
    }
}

/* An allow_read on the same path may undo a deny_read, and then the way is free. */
static void fix_way_to_hidden(const struct judge *judge, const struct line *line,
                              const struct trail *trail)
{
    (void)line;
    if (trail->end->marks[LOOSE] & MARK_DENY_READ && !is_readable(trail->end, LOOSE) &&
        !trail->is_sealed && !trail->has_obstacle)
        mark_passed(judge, trail, MARK_FIXED);
}

static void mark_deny_write(const struct judge *judge, const struct line *line,
                            const struct trail *trail)
{
    (void)line;
    deny_writes(judge, trail);
}

static void mark_lifted(const struct judge *judge, const struct line *line,
                        const struct trail *trail)
{
    if (judge->reading == LOOSE ||
        (!trail->links && !is_glob(line->subject) && *line->subject == '/'))
        trail->end->marks[judge->reading] |= MARK_LIFTED;
    if (judge->reading == LOOSE)
        FOR_EACH (node, &trail->passed)
            if ((*node)->type == NODE_LINK)
                (*node)->marks[LOOSE] |= MARK_LIFTED;
}

/* A glob in unprotect may match names that are absent, so anything from its first wildcard on. */
static void lift_beneath_globs(const struct judge *judge)
{
    FOR_EACH (line, &judge->scenario->lines) {
        if (line->kind == LINE_UNPROTECT && strstr(line->subject, "/.."))
            judge->tree->top->marks[LOOSE] |= MARK_LIFTED;
        if (line->kind != LINE_UNPROTECT || !is_glob(line->subject))
            continue;
        char *directory =
            arena_copy_part(&judge->tree->arena, line->subject, strcspn(line->subject, "*?["));
        char *slash = strrchr(directory, '/');
        *(slash ? slash + 1 : directory) = '\0';
        struct trail trail = {.end = judge->tree->cwd};
        trail_follow(judge->tree, &trail, directory);
        mark_lifted(judge, line, &trail);
        trail_free(&trail);
    }
}

static bool could_be_planted(const struct node *node)
{
    return node->type == NODE_LINK && marked_above(node->parent, LOOSE, MARK_ALLOW_WRITE);
}

/* A link that could have been planted shows nothing that lies beyond it. */
static void mark_trusted_way(const struct judge *judge, const struct trail *trail)
{
    struct trail trusted = *trail;
    for (size_t i = 0; i < trusted.passed.count && judge->reading == STRICT; i++)
        if (could_be_planted(trusted.passed.items[i]))
            trusted.passed.count = i + 1;
    mark_passed(judge, &trusted, MARK_WAY);
}

static void mark_way(const struct judge *judge, const struct line *line, const struct trail *trail)
{
    if (judge->reading == STRICT && oracle_is_silent(trail->end))
        return;
    bool is_private = line->kind == LINE_TMPFS && trail->end->type == NODE_DIRECTORY &&
                      !marked_above(trail->end, STRICT, MARK_DENY_READ | MARK_DENY_WRITE);
    if (judge->reading == LOOSE ? is_there(trail->end) || line->kind == LINE_TMPFS
                                : is_there(trail->end) && !trail->has_obstacle &&
                                      trail->end->type != NODE_PLACEHOLDER &&
                                      (is_private || is_readable(trail->end, STRICT)))
        mark_trusted_way(judge, trail);
}

/* A link that a hidden directory holds is a way too, if it leads to something allowed. */
static void mark_links_as_ways(const struct judge *judge)
{
    for (size_t i = 0; i < judge->tree->nodes.count; i++) {
        struct node *link = judge->tree->nodes.items[i];
        link->leads_to = link;
        if (link->type != NODE_LINK)
            continue;
        struct trail trail = {0};
        trail_follow(judge->tree, &trail, link->path);
        link->leads_to = trail.has_obstacle || trail.blind_at ? NULL : trail.end;
        bool is_shown = is_there(trail.end) && is_readable(trail.end, judge->reading);
        bool is_merged_usr = !link->parent->parent && strcmp(link->name, "bin") == 0 &&
                             strcmp(link->text, "usr/bin") == 0 && trail.links == 1 &&
                             !trail.blind_at;
        if (judge->reading == LOOSE
                ? is_shown || is_merged_usr || trail.end->marks[LOOSE] & MARK_WAY
                : is_shown && is_merged_usr)
            link->marks[judge->reading] |= MARK_WAY;
        trail_free(&trail);
    }
}

static void mark_way_into_tmpfs(const struct judge *judge, const char *path)
{
    struct trail trail = {.end = judge->tree->cwd};
    trail_follow(judge->tree, &trail, path);
    if (marked_above(trail.end, STRICT, MARK_TMPFS))
        mark_passed(judge, &trail, MARK_WAY);
    trail_free(&trail);
}

static void mark_ways_to_tmpdir(const struct judge *judge)
{
    static const char prefix[] = "TMPDIR=";
    tree_node(judge->tree, "/tmp")->marks[LOOSE] |= MARK_WAY;
    mark_way_into_tmpfs(judge, "/tmp");
    FOR_EACH (line, &judge->scenario->lines)
        if (line->kind == LINE_ENV && starts_with(line->subject, prefix))
            mark_way_into_tmpfs(judge, line->subject + strlen(prefix));
}

static bool share_a_trusted_tree(const struct node *link, const struct node *target)
{
    for (const struct node *tree = link->parent; tree; tree = tree->parent)
        if (tree->marks[LOOSE] & MARK_TRUSTED && node_is_within(target, tree))
            return true;
    return false;
}

static void judge_planted_link(const struct judge *judge, const struct node *link,
                               const struct trail *trail)
{
    const struct node *tree = marked_above(link->parent, LOOSE, MARK_ALLOW_WRITE);
    const struct node *target = trail->end;
    const struct node *denied = marked_above(target, STRICT, MARK_DENY_READ | MARK_TMPFS);
    if (denied || !is_there(target) || trail->links > 1 || !share_a_trusted_tree(link, target) ||
        !node_is_within(target, tree))
        judge->verdict->may_fail = true;
    if (judge->reading == LOOSE || !is_there(target) || target->type == NODE_PLACEHOLDER ||
        !is_writable(link->parent, STRICT) || !is_writable(link->parent, LOOSE))
        return;
    if (!node_is_within(target, tree) && !share_a_trusted_tree(link, target))
        judge->verdict->must_fail = "a link in a writable tree carries an allow rule out of it";
    /* The mark of this very rule is on the target, so look above that. */
    if (target->parent && !is_readable(target->parent, LOOSE) &&
        !marked_above(target, STRICT, MARK_TMPFS) && !(target->marks[LOOSE] & MARK_VOUCHED))
        judge->verdict->must_fail = "a link in a writable tree carries an allow rule into hiding";
}

static void judge_allow(const struct judge *judge, const struct line *line,
                        const struct trail *trail)
{
    FOR_EACH (node, &trail->passed)
        if (could_be_planted(*node))
            judge_planted_link(judge, *node, trail);
    if (line->kind != LINE_ALLOW_WRITE)
        return;
    struct verdict *verdict = judge->verdict;
    bool is_plain = judge->reading == STRICT && !is_glob(line->subject);
    if (!ends_with(line->subject, "/")) {
        verdict->must_warn |= is_plain && !is_there(trail->end) && !trail->end->is_system;
        return;
    }
    const struct node *above = trail->end;
    while (!is_there(above) || above->is_new)
        above = above->parent;
    verdict->differs_on_disk |= above->type == NODE_PLACEHOLDER;
    bool is_possible =
        above->type == NODE_DIRECTORY && tree_allows(judge->tree, above, W_OK | X_OK);
    verdict->may_fail |= above != trail->end && (!is_possible || !is_readable(above, STRICT) ||
                                                 marked_above(trail->end, STRICT, MARK_DENY_WRITE));
    ARRAY_PUSH(&verdict->may_make, trail->end);
    if (is_plain && is_possible &&
        !marked_above(trail->end, STRICT, MARK_DENY_WRITE | MARK_DENY_READ))
        ARRAY_PUSH(&verdict->must_make, trail->end);
}

static void mark_vouched(const struct judge *judge, const struct line *line,
                         const struct trail *trail)
{
    (void)judge;
    FOR_EACH (node, &trail->passed)
        if (could_be_planted(*node))
            return;
    trail->end->marks[LOOSE] |= MARK_VOUCHED | (line->kind == LINE_ALLOW_WRITE ? MARK_TRUSTED : 0);
}

/* nsbox may close a directory that it cannot examine or make placeholders in, or refuse to start.
 */
static void mark_awkward_directories(const struct judge *judge)
{
    FOR_EACH (entry, &judge->tree->nodes) {
        struct node *node = *entry;
        struct trail here = {.end = node, .passed = {entry, 1, 1}};
        if (node->type == NODE_PLACEHOLDER)
            deny_writes(judge, &here);
        int needed = node->is_foreign ? R_OK | X_OK : R_OK | W_OK | X_OK;
        if (node->type != NODE_DIRECTORY || node->is_system || node_mode_allows(node, needed))
            continue;
        if (!marked_above(node, LOOSE, MARK_ALLOW_WRITE))
            continue;
        deny_writes(judge, &here);
        judge->verdict->may_fail |= !node->is_foreign || node_mode_allows(node, X_OK);
    }
}

/* The network's own files are not this oracle's business. */
static void mark_network_files(const struct judge *judge)
{
    static const char *const paths[] = {"/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf",
                                        "/etc/ssh/ssh_config.d"};
    struct node *etc = node_child(judge->tree->top, "etc");
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct trail trail = {0};
        trail_follow(judge->tree, &trail, paths[i]);
        tree_node(judge->tree, paths[i])->marks[judge->reading] |= MARK_OPEN;
        if (etc)
            trail.end->marks[judge->reading] |= MARK_OPEN;
        mark_passed(judge, &trail, judge->reading == STRICT ? MARK_FIXED : MARK_WAY);
        trail_free(&trail);
    }
}

static void mark_settings_in(const struct judge *judge, const char *path);

static void mark_settings(const struct judge *judge, struct node *node)
{
    if (node->marks[LOOSE] & MARK_SETTINGS)
        return;
    node->marks[LOOSE] |= MARK_SETTINGS;
    if (node->type == NODE_LINK)
        mark_settings_in(judge, node->path);
    FOR_EACH_CHILD (child, node)
        mark_settings(judge, child);
}

static void mark_settings_in(const struct judge *judge, const char *path)
{
    struct trail trail = {0};
    trail_follow(judge->tree, &trail, path);
    mark_settings(judge, trail.end);
    trail_free(&trail);
}

/* Settings are in /etc, in XDG_CONFIG_HOME and in the dotfiles of the home directory. */
static void find_settings(const struct judge *judge)
{
    static const char prefix[] = "XDG_CONFIG_HOME=";
    mark_settings_in(judge, "/etc");
    FOR_EACH (line, &judge->scenario->lines)
        if (line->kind == LINE_ENV && starts_with(line->subject, prefix))
            mark_settings_in(judge, line->subject + strlen(prefix));
    if (judge->tree->home)
        FOR_EACH_CHILD (child, judge->tree->home)
            if (child->name[0] == '.')
                mark_settings(judge, child);
}

static void judge_working_directory(const struct judge *judge)
{
    const struct node *cwd = judge->tree->cwd;
    if (!is_readable(cwd, STRICT) || marked_above(cwd, STRICT, MARK_OPEN))
        judge->verdict->may_fail = true;
    if (!is_readable(cwd, LOOSE) && !(cwd->marks[LOOSE] & MARK_WAY) &&
        !marked_above(cwd, STRICT, MARK_TMPFS))
        judge->verdict->must_fail = "the working directory is hidden";
    for (const struct node *node = cwd; node; node = node->parent)
        judge->verdict->may_fail |= !node_mode_allows(node, X_OK);
}

/* These flags name sockets or paths in /dev, or ask for what the kernel may lack. */
static void judge_other_lines(const struct judge *judge)
{
    static const char *const flags[] = {"--devices=",         "--allow-unix-sockets=",
                                        "--limit-processes=", "--unix-sockets=private",
                                        "--set-env=TMPDIR=",  "--bridge="};
    FOR_EACH (line, &judge->scenario->lines) {
        bool is_beyond = line->kind == LINE_BROKEN;
        /* A repository whose work tree is elsewhere is refused. */
        judge->verdict->may_fail |= line->kind == LINE_FILE &&
                                    starts_with(line->detail, "[core]") &&
                                    strstr(line->detail, "worktree");
        for (size_t i = 0; i < COUNT_OF(flags); i++)
            is_beyond |= line->kind == LINE_FLAG && starts_with(line->subject, flags[i]);
        judge->verdict->may_fail |= is_beyond;
        judge->verdict->differs_on_disk |= is_beyond;
    }
}

static void read_allows(const struct judge *judge)
{
    tree_node(judge->tree, TOOLS_DIRECTORY)->marks[judge->reading] |=
        MARK_ALLOW_READ | MARK_NAMED_READ;
    judge->tree->top->marks[judge->reading] |= MARK_WAY;
    each_match(judge, LINE_ALLOW_WRITE, mark_allow);
    each_match(judge, LINE_ALLOW_READ, mark_allow);
}

static void read_denies(const struct judge *judge)
{
    each_match(judge, LINE_DENY_READ, mark_hidden);
    each_match(judge, LINE_TMPFS, mark_hidden);
    each_match(judge, LINE_DENY_READ, fix_way_to_hidden);
    each_match(judge, LINE_DENY_WRITE, mark_deny_write);
    each_match(judge, LINE_UNPROTECT, mark_lifted);
    lift_beneath_globs(judge);
    apply_protected_list(judge);
    if (judge->reading == STRICT)
        mark_awkward_directories(judge);
}

static void follow_ways(const struct judge *judge)
{
    each_match(judge, LINE_ALLOW_WRITE, mark_way);
    each_match(judge, LINE_ALLOW_READ, mark_way);
    each_match(judge, LINE_TMPFS, mark_way);
    mark_links_as_ways(judge);
    if (judge->reading == LOOSE)
        mark_ways_to_tmpdir(judge);
    mark_network_files(judge);
}

void oracle_judge(struct verdict *verdict, struct tree *tree, const struct scenario *scenario)
{
    const struct judge judges[] = {{tree, scenario, LOOSE, verdict},
                                   {tree, scenario, STRICT, verdict}};
    *verdict = (struct verdict){0};
    for (size_t i = 0; i < COUNT_OF(judges); i++)
        read_allows(&judges[i]);
    for (size_t i = 0; i < COUNT_OF(judges); i++)
        read_denies(&judges[i]);
    each_match(&judges[LOOSE], LINE_ALLOW_WRITE, mark_vouched);
    each_match(&judges[LOOSE], LINE_ALLOW_READ, mark_vouched);
    for (size_t i = 0; i < COUNT_OF(judges); i++) {
        follow_ways(&judges[i]);
        each_match(&judges[i], LINE_ALLOW_WRITE, judge_allow);
        each_match(&judges[i], LINE_ALLOW_READ, judge_allow);
    }
    find_settings(&judges[LOOSE]);
    judge_working_directory(&judges[STRICT]);
    judge_other_lines(&judges[STRICT]);
}

void verdict_free(struct verdict *verdict)
{
    ARRAY_FREE(&verdict->may_make);
    ARRAY_FREE(&verdict->must_make);
}
