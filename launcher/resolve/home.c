/*
 * The `home` key: which directory is the command's home, and which are hidden in its favour.
 *
 * No path means one thing inside and another outside. If it did, a symlink or a .git file in the
 * project would lead the command and the user to different files, and nsbox would check the wrong
 * one. So a lasting home is an allow_write path like any other, which HOME and /etc/passwd name,
 * and the caller's home is a deny_read. A private home is a tmpfs on the caller's or, with no
 * mounts, a directory in TMPDIR.
 *
 * Tools look for ~/.rustup and the like beneath HOME. So a lasting home gets a symlink to each
 * path that the policy shows in the caller's home.
 */
#include <string.h>

#include "launcher/resolve/internal.h"

struct passwd_field passwd_home_field(const char *passwd, uid_t uid)
{
    enum { UID_FIELD = 2, HOME_FIELD = 5 };
    for (const char *at = passwd; *at; at += *at == '\n') {
        bool is_wanted = false;
        for (int field = 0; *at && *at != '\n'; field++) {
            size_t length = strcspn(at, ":\n");
            unsigned long long id;
            if (field == UID_FIELD)
                is_wanted = parse_number(at, length, UINT32_MAX, &id) && id == uid;
            if (field == HOME_FIELD && is_wanted)
                return (struct passwd_field){at, length};
            at += length + (at[length] == ':');
        }
    }
    return (struct passwd_field){0};
}

/* In a container HOME may be "/" or /dev/null, and neither is anybody's home. */
static struct node *home_at(struct tree *tree, const char *path)
{
    if (!path || *path != '/')
        return NULL;
    struct node *node = walk_path(tree, tree->root, path).end;
    bool is_file = node->presence == PRESENT && !node_is(node, FILE_DIRECTORY);
    return is_file || !node->parent || is_system_path(node) ? NULL : node;
}

/* A system account may have a home such as /usr/sbin, which is not its own. */
void find_callers_homes(struct resolver *resolver, const char *paths[MAX_HOMES])
{
    struct tree *tree = &resolver->tree;
    const char *variable = callers_variable(resolver, "HOME");
    const char *passwd = tree_read(tree, walk_path(tree, tree->root, "/etc/passwd").end);
    struct passwd_field field = passwd_home_field(passwd ? passwd : "", resolver->caller->uid);
    const char *listed =
        field.start ? arena_copy_part(&tree->arena, field.start, field.length) : "";
    const struct node *first = home_at(tree, variable), *second = home_at(tree, listed);
    bool has_second = second && second != first && second->status.is_callers;
    paths[0] = paths[1] = NULL;
    if (first)
        *paths++ = variable;
    if (has_second)
        *paths = listed;
}

static int find_lasting_home(struct resolver *resolver, const struct path_rule *rule)
{
    struct path_walk walk = walk_path(&resolver->tree, resolver->tree.root, rule->path);
    struct node *home = walk.end;
    const struct node *existing = home->presence == ABSENT ? node_first_absent(home)->parent : home;
    if (walk.outcome != WALK_ARRIVED || !node_is(existing, FILE_DIRECTORY) || is_system_path(home))
        return fail(resolver->error, "%s: home: %s is not a directory that can be used",
                    rule->origin, existing->path);
    if (resolver->policy->process.user.name)
        plan_user_directory(resolver, walk);
    if (home->presence == ABSENT)
        plan_private_directory(resolver, home, rule->origin);
    node_mark(home, MARK_HOME, rule->origin);
    resolver->lasting_home = walk;
    resolver->plan->home.directory = plan_copy(resolver, home->path);
    return 0;
}

int choose_home(struct resolver *resolver)
{
    const struct home_rule *home = &resolver->policy->files.home;
    const char *origin = home->directory.origin, *paths[MAX_HOMES];
    if (home->kind == HOME_HOST)
        return 0;
    find_callers_homes(resolver, paths);
    bool is_tmpfs = home->kind == HOME_PRIVATE && resolver->caller->back_end == BACK_END_NAMESPACES;
    for (size_t i = is_tmpfs; i < MAX_HOMES && paths[i]; i++)
        ARRAY_PUSH(&resolver->hidden_homes, (struct path_rule){paths[i], .origin = origin});
    if (home->kind == HOME_LASTING)
        return find_lasting_home(resolver, &home->directory);
    if (!is_tmpfs)
        return 0;

    const char *path = plan_copy(resolver, paths[0] ? paths[0] : "/dev/shm/home");
    ARRAY_PUSH(&resolver->private_home, (struct path_rule){path, .origin = origin});
    resolver->plan->home.directory = path;
    return 0;
}

/* Work that is done there would be discarded, although a rule seems to say otherwise. */
static int check_private_home(struct resolver *resolver, const struct path_rule *rule)
{
    const struct node *home = walk_path(&resolver->tree, resolver->tree.root, rule->path).end;
    if (!home->marks[MARK_ALLOW_WRITE])
        return 0;
    return fail(resolver->error,
                "%s: %s cannot be both writable and replaced by home = private; start in a "
                "project's directory, or name that",
                home->marks[MARK_ALLOW_WRITE], home->path);
}

/* No name is protected in a lasting home, so it must contain nothing that the user works in. */
static int check_lasting_home(struct resolver *resolver, const struct path_rule *rule)
{
    struct tree *tree = &resolver->tree;
    const struct node *home = resolver->lasting_home.end, *inner = NULL;
    FOR_EACH (hidden, &resolver->hidden_homes) {
        const struct node *callers = walk_path(tree, tree->root, hidden->path).end;
        if (path_is_within(callers->path, home->path))
            inner = callers;
    }
    FOR_EACH (allow, &resolver->allows) {
        const struct node *end = allow->match.walk.end;
        if (allow->match.rule->path == rule->path && allow->untrusted)
            return fail(resolver->error,
                        "%s: home: the symlink %s lies in a writable directory, where an earlier "
                        "command could have made it; if you trust it, name %s itself",
                        rule->origin, allow->untrusted->node->path, home->path);
        if (allow->match.rule->path != rule->path && allow->mark == MARK_ALLOW_WRITE &&
            end->marks[MARK_ALLOW_WRITE] && path_is_within(end->path, home->path))
            inner = end;
    }
    if (inner)
        return fail(resolver->error,
                    "%s: home: %s is or contains %s; give the command a directory of its own",
                    rule->origin, home->path, inner->path);
    pin_walk(resolver, resolver->lasting_home, DENIAL_PROTECTED, rule->origin);
    return 0;
}

int check_home(struct resolver *resolver)
{
    if (resolver->private_home.count)
        return check_private_home(resolver, resolver->private_home.items);
    if (resolver->lasting_home.end)
        return check_lasting_home(resolver, &resolver->policy->files.home.directory);
    return 0;
}

/* `shown` is in the caller's home, and `twin` has the same name in the lasting one. */
static void plan_symlinks(struct resolver *resolver, const struct node *shown, struct node *twin)
{
    struct home_plan *home = &resolver->plan->home;
    bool is_only_an_ancestor = !shown->target && state_of(shown).visibility == VISIBILITY_HIDDEN;
    if (!shown->is_shown || shown->marks[MARK_HOME] || twin->presence == UNSEEN)
        return;
    if (is_only_an_ancestor) {
        if (twin->presence == ABSENT || node_is(twin, FILE_DIRECTORY))
            FOR_EACH (child, &shown->children)
                plan_symlinks(resolver, *child, tree_child(&resolver->tree, twin, (*child)->name));
    } else if (twin->presence == ABSENT) {
        ARRAY_PUSH(&home->symlinks, (struct home_symlink){plan_copy(resolver, twin->path),
                                                          plan_copy(resolver, shown->path)});
    } else if (!twin->target || strcmp(twin->target, shown->path) != 0) {
        add_warning(resolver,
                    "the command's home has its own %s; remove that, and it sees %s there",
                    twin->path, shown->path);
    }
}

int furnish_home(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    struct node *home = resolver->lasting_home.end;
    struct plan *plan = resolver->plan;
    if (plan->scratch && resolver->policy->files.home.kind == HOME_PRIVATE) {
        plan->home.directory = arena_printf(&plan->arena, "%s/home", plan->scratch);
        home = walk_path(tree, tree->root, plan->home.directory).end;
    }
    if (!home)
        return 0;
    if (resolver->lasting_home.end && !state_is_writable(state_of(home)))
        return fail(resolver->error, "%s: home: %s is not writable (%s)", home->marks[MARK_HOME],
                    home->path,
                    state_of(home).deny_write ? state_of(home).deny_write
                                              : state_of(home).read_origin);
    if (!resolver->hidden_homes.count)
        return 0;
    const struct node *callers =
        walk_path(tree, tree->root, resolver->hidden_homes.items->path).end;
    FOR_EACH (child, &callers->children)
        plan_symlinks(resolver, *child, tree_child(tree, home, (*child)->name));
    return 0;
}
