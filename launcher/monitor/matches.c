/*
 * Finds what a deny_read glob has come to match since the launch, for remask.c to mask. Each pass
 * lists and watches the directories that the glob's components lead through. "**" leads through
 * none, since that could take a watch for every directory of the host's.
 */
#include <string.h>
#include <sys/stat.h>

#include "launcher/monitor/internal.h"
#include "launcher/resolve/resolve.h"

/* A symlink cannot be masked, and its target has a name of its own. */
static void add_if_bare(struct masks *masks, const struct path_glob *glob, const char *path)
{
    const struct access_rule *rule = plan_rule(masks->plan, path);
    struct mount_op op = {MOUNT_HIDE, path, .mode = rule->is_brokered ? 0444 : 0};
    struct mask_check check;
    struct error unused;
    struct stat status;
    if (!read_glob_reach(glob, rule, path, false, LIKE_EXACTLY) ||
        !monitor_masks_matches(masks->plan, rule))
        return;
    SCOPED_FD fd = open_within(masks->tree.root, path);
    if (fd >= 0 && fstat(fd, &status) == 0 && !S_ISLNK(status.st_mode) &&
        read_glob_reach(glob, rule, path, !S_ISDIR(status.st_mode), LIKE_EXACTLY) == GLOB_COVERS &&
        (check_mask(masks, &op, &check, &unused) < 0 || check.state != MASK_INTACT))
        ARRAY_PUSH(&masks->matches, op);
}

static bool search(struct masks *masks, const struct path_glob *glob, const char *directory,
                   const char *const *parts)
{
    string_array names = {0};
    const struct access_rule *rule = plan_rule(masks->plan, directory);
    if (!monitor_masks_matches(masks->plan, rule))
        return true;
    parts += strcmp(*parts, "**") == 0;
    /* Nothing new shows in a hidden directory, which inotify may not be allowed to watch. */
    bool is_watched = !read_glob_reach(glob, rule, directory, false, LIKE_EXACTLY) ||
                      masks_watch_directory(masks, directory, *parts);
    list_within(masks->tree.root, directory, &names, &masks->match_arena);
    FOR_EACH (name, &names) {
        if (!pattern_matches(*parts, *name))
            continue;
        const char *path =
            arena_printf(&masks->match_arena, "%s/%s", directory[1] ? directory : "", *name);
        if (parts[1])
            is_watched &= search(masks, glob, path, parts + 1);
        else
            add_if_bare(masks, glob, path);
    }
    ARRAY_FREE(&names);
    return is_watched;
}

bool matches_find(struct masks *masks)
{
    bool is_watched = true;
    masks->matches.count = 0;
    arena_free(&masks->match_arena);
    FOR_EACH (glob, &masks->plan->read_globs)
        is_watched &= search(masks, glob, glob->base, glob->parts);
    return is_watched;
}
