#include "launcher/monitor/survey.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/placeholder.h"
#include "launcher/sandbox/sandbox.h"

/* The host can also rename another mount point to here, and that mount comes along. */
static int is_masked(const struct mount_tree *tree, int fd, const struct stat *status,
                     enum mount_kind kind)
{
    struct statvfs mount;
    struct stat store;
    int is_top = mount_is_top(fd);
    if (is_top <= 0 || kind == MOUNT_TMPFS)
        return is_top;
    if (fstatvfs(fd, &mount) < 0 || fstat(tree->staging, &store) < 0)
        return -1;
    bool shows_host = status->st_dev != store.st_dev && !S_ISCHR(status->st_mode);
    return (mount.f_flag & ST_RDONLY) && !(kind == MOUNT_HIDE && shows_host);
}

/* Cuts `path` down to the part of it that exists, and opens that. */
static int open_existing_part(const struct mount_tree *tree, const struct mount_op *step,
                              char *path)
{
    size_t shortest = step->kind == MOUNT_PIN ? strlen(tree->pinned_directory) : 1;
    for (;;) {
        int fd = mask_open_target(tree, step, path);
        bool is_absent = fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
        if (!is_absent || strlen(path) <= shortest)
            return fd;
        path[path_parent_length(path)] = '\0';
    }
}

/* Whether `part`, which is the step's path or on the way to it, must not come to be. */
static bool needs_holding(const struct mount_op *step, const char *part)
{
    return step->placeholder != PLACEHOLDER_NONE &&
           (!(step->flags & MOUNT_NESTED) || strcmp(part, step->path) == 0);
}

/* The first absent part is held whole, as at launch. */
static int judge_absence(const struct mount_op *step, int directory, struct finding *finding)
{
    struct statvfs mount;
    if (fstatvfs(directory, &mount) < 0)
        return -1;
    size_t length = strlen(finding->path) + 1;
    length += strcspn(step->path + length, "/");
    memcpy(finding->path, step->path, length);
    finding->path[length] = '\0';
    if (!needs_holding(step, finding->path) || strcmp(path_last_name(finding->path), ".git") == 0)
        return 0;
    finding->state = mount.f_flag & ST_RDONLY ? MASK_DORMANT : MASK_VACANT;
    finding->placeholder = step->path[length] ? PLACEHOLDER_SOCKET : step->placeholder;
    return 0;
}

/* `fd` is the step's own path, or something that is no directory on the way to it. */
static int judge_presence(const struct mount_tree *tree, int fd, const struct stat *status,
                          const struct mount_op *step, struct finding *finding)
{
    bool is_on_the_way = strcmp(finding->path, step->path) != 0;
    if (is_on_the_way) {
        bool may_lead_there = S_ISLNK(status->st_mode) && step->kind == MOUNT_HIDE;
        if (!needs_holding(step, finding->path) && !may_lead_there)
            return 0;
        finding->mend.kind = MOUNT_PROTECT;
    }
    int is_intact = is_masked(tree, fd, status, is_on_the_way ? MOUNT_PROTECT : step->kind);
    if (is_intact < 0)
        return -1;
    if (!is_intact) {
        finding->state = MASK_LOST;
        finding->placeholder = placeholder_of(tree->root, finding->path + 1, status);
    }
    return 0;
}

static int survey_mask(const struct mount_tree *tree, const struct mount_op *step,
                       struct finding *finding)
{
    struct stat status;
    (void)snprintf(finding->path, sizeof finding->path, "%s", step->path);
    finding->state = MASK_INTACT;
    finding->placeholder = PLACEHOLDER_NONE;
    finding->mend = *step;
    finding->mend.path = finding->path;
    if (step->kind == MOUNT_TMPFS) /* what was in it is gone with it */
        finding->mend.kind = MOUNT_HIDE;

    SCOPED_FD fd = open_existing_part(tree, step, finding->path);
    if (fd < 0 && errno == EACCES) {
        finding->state = MASK_UNKNOWN;
        return 0;
    }
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (S_ISDIR(status.st_mode) && strcmp(finding->path, step->path) != 0)
        return judge_absence(step, fd, finding);
    return judge_presence(tree, fd, &status, step, finding);
}

static bool is_same_link(const struct mount_tree *tree, const struct mount_op *step)
{
    char text[PATH_MAX] = "";
    SCOPED_FD link = open_within(tree->root, step->path);
    return link >= 0 && readlinkat(link, "", text, sizeof text - 1) > 0 &&
           strcmp(text, step->symlink_target) == 0;
}

int survey(const struct mount_tree *tree, const struct mount_op *step, struct finding *finding)
{
    struct mount_op mask = *step;
    /* What takes the place of a link needs the mask that the link led to. */
    if (step->kind == MOUNT_PIN && step->symlink_target && !is_same_link(tree, step))
        mask.kind = step->flags & MOUNT_HIDES ? MOUNT_HIDE : MOUNT_PROTECT;
    return survey_mask(tree, &mask, finding);
}
