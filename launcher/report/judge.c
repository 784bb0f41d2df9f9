/*
 * A path is listed when the Plan closes it, the mounts agree, and the call makes sense for what is
 * there: making a name that exists or removing one that does not fails with no sandbox too. What a
 * hidden directory holds is not looked up on the host, since the reports would then give it away.
 */
#include "launcher/report/judge.h"

#include <linux/fs.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/base.h"

/* What a call does with one of its paths. */
enum use {
    USE_FOLLOW = 1 << 0,        /* a link in the last place is followed */
    USE_CREATE = 1 << 1,        /* makes it, if it is absent */
    USE_CONTENT = 1 << 2,       /* writes to it, if it exists */
    USE_INODE = 1 << 3,         /* changes its attributes, or makes a nameless file in it */
    USE_REMOVE = 1 << 4,        /* takes it from its directory, or replaces it */
    USE_ALIAS = 1 << 5,         /* gives it another name */
    USE_DIRECTORY = 1 << 6,     /* only if it is a directory */
    USE_NOT_DIRECTORY = 1 << 7, /* only if it is none */
};

static unsigned open_use(unsigned flags)
{
    unsigned use = flags & O_NOFOLLOW ? 0 : USE_FOLLOW;
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return use | USE_INODE | USE_DIRECTORY;
    if (flags & O_DIRECTORY)
        return 0;
    if (flags & O_CREAT && flags & O_EXCL)
        return USE_CREATE | USE_NOT_DIRECTORY;
    if (flags & O_CREAT)
        use |= USE_CREATE;
    if (flags & (O_WRONLY | O_RDWR | O_TRUNC))
        use |= USE_CONTENT;
    return use | USE_NOT_DIRECTORY;
}

static unsigned target_use(const struct write_attempt *attempt)
{
    switch (attempt->kind) {
    case WRITE_OPEN:
    case WRITE_OPEN_HOW:
        return open_use(attempt->flags);
    case WRITE_TRUNCATE:
        return USE_FOLLOW | USE_CONTENT | USE_NOT_DIRECTORY;
    case WRITE_ATTRIBUTES:
        return USE_INODE | (attempt->flags & AT_SYMLINK_NOFOLLOW ? 0 : USE_FOLLOW);
    case WRITE_MAKE_DIRECTORY:
        return USE_CREATE;
    case WRITE_MAKE_NODE:
    case WRITE_LINK:
        return USE_CREATE | USE_NOT_DIRECTORY;
    case WRITE_UNLINK:
        return USE_REMOVE | USE_NOT_DIRECTORY;
    case WRITE_REMOVE_DIRECTORY:
        return USE_REMOVE | USE_DIRECTORY;
    case WRITE_RENAME:
        return (attempt->flags & RENAME_EXCHANGE ? 0 : USE_CREATE) |
               (attempt->flags & RENAME_NOREPLACE ? 0 : USE_REMOVE);
    }
    return 0;
}

static unsigned source_use(const struct write_attempt *attempt)
{
    if (attempt->kind == WRITE_LINK)
        return USE_ALIAS | USE_NOT_DIRECTORY |
               (attempt->flags & AT_SYMLINK_FOLLOW ? USE_FOLLOW : 0);
    return attempt->kind == WRITE_RENAME ? USE_REMOVE : 0;
}

static bool is_writable(const struct plan *plan, const char *path)
{
    const struct access_rule *zone = plan_rule(plan, path);
    return zone->access == ACCESS_WRITABLE && !zone->is_reserved;
}

/* Unpacking makes many new files in one directory, and one look at that directory serves for them
 * all. */
static bool is_in_plain_directory(struct viewpoint *from, const char *spelt)
{
    size_t length = path_parent_length(spelt);
    if (strncmp(from->plain_directory, spelt, length) == 0 && !from->plain_directory[length])
        return true;
    if (!has_no_link(from, spelt))
        return false;
    memcpy(from->plain_directory, spelt, length);
    from->plain_directory[length] = '\0';
    return true;
}

/* The common case, which takes a fraction of the system calls. */
static bool is_plainly_allowed(struct viewpoint *from, const struct named_path *path, unsigned use,
                               enum write_kind kind)
{
    char spelt[PATH_MAX];
    if (!use)
        return true;
    if (!spell_out(from, path, spelt) || !is_writable(from->plan, spelt) ||
        (use & USE_REMOVE && plan_is_pinned(from->plan, spelt)))
        return false;
    return kind == WRITE_OPEN && !(use & USE_FOLLOW) ? is_in_plain_directory(from, spelt)
                                                     : has_no_link(from, spelt);
}

/* "." and ".." cannot be removed, and only a directory is made with a final slash. */
static bool is_well_spelt(const char *text, unsigned use)
{
    const char *name = path_last_name(text);
    if (use & USE_REMOVE && (strcmp(name, ".") == 0 || strcmp(name, "..") == 0))
        return false;
    return !(use & USE_NOT_DIRECTORY) || *name || !*text;
}

/* The host's devices are no secret, and programs try many that no host has. */
static bool may_be_hidden(const struct plan *plan, const char *path)
{
    return plan_rule(plan, path)->access == ACCESS_HIDDEN &&
           (!path_is_within(path, "/dev") || access(path, F_OK) == 0);
}

/* Whether the call could work with no sandbox. */
static bool is_possible(const struct plan *plan, const struct place *place, unsigned use)
{
    if (place->presence != PLACE_EXISTS)
        return use & USE_CREATE || may_be_hidden(plan, place->path);
    if (use & (S_ISDIR(place->type) ? USE_NOT_DIRECTORY : USE_DIRECTORY))
        return false;
    if (use & USE_CONTENT)
        return !S_ISLNK(place->type) && !S_ISSOCK(place->type);
    return use & (USE_INODE | USE_REMOVE | USE_ALIAS);
}

/* An inherited descriptor leads to the host's own mount, where the Plan does not hold. */
static bool mount_refuses(const struct place *place, unsigned use)
{
    if (use & USE_CONTENT && (S_ISCHR(place->type) || S_ISBLK(place->type)))
        return place->mount_flags & ST_NODEV;
    if (use & USE_CONTENT && S_ISFIFO(place->type))
        return false;
    return place->mount_flags & ST_RDONLY;
}

static bool is_refused(const struct plan *plan, const struct place *place, unsigned use)
{
    const struct access_rule *zone = plan_rule(plan, place->path);
    if (zone->is_reserved || (use & USE_REMOVE && plan_is_pinned(plan, place->path)))
        return true;
    /* No link ever crosses a mount, and tools then copy. Only one to a denied file is news. */
    if (use & USE_ALIAS && !zone->denial)
        return false;
    return zone->access != ACCESS_WRITABLE && mount_refuses(place, use);
}

/* Returns false if the call is bound to fail at this path, with or without the sandbox. */
static bool judge_path(const struct viewpoint *from, const struct named_path *path, unsigned use,
                       unsigned flags, struct judgement *judgement)
{
    struct refusal *refusal = &judgement->refusals[judgement->count];
    struct place *place = &refusal->place;
    if (!is_well_spelt(path->text, use) ||
        !locate(from, path, flags | (use & USE_FOLLOW ? LOCATE_FOLLOW : 0), place) ||
        !is_possible(from->plan, place, use))
        return false;
    bool in_its_directory = use & USE_REMOVE && place->presence == PLACE_EXISTS;
    refusal->cure = in_its_directory ? path_parent_length(place->path) : place->existing;
    refusal->fails_anyway =
        place->presence == PLACE_PARENT_ABSENT && !may_be_hidden(from->plan, place->path);
    if (is_refused(from->plan, place, use)) {
        judgement->count++;
        return true;
    }
    return !refusal->fails_anyway;
}

void judge(struct viewpoint *from, const struct write_attempt *attempt, struct judgement *judgement)
{
    unsigned source = source_use(attempt), target = target_use(attempt);
    unsigned flags = attempt->directory_is_root ? LOCATE_IN_DIRECTORY : 0;
    judgement->count = 0;
    if (attempt->kind != WRITE_OPEN && attempt->kind != WRITE_ATTRIBUTES)
        from->plain_directory[0] = '\0'; /* this call may put a link in its way */
    if (!flags && is_plainly_allowed(from, &attempt->source, source, attempt->kind) &&
        is_plainly_allowed(from, &attempt->target, target, attempt->kind))
        return;
    if ((source && !judge_path(from, &attempt->source, source, flags, judgement)) ||
        !judge_path(from, &attempt->target, target, flags, judgement))
        judgement->count = 0;
}
