/*
 * A mount cannot guard a repository that does not exist yet, so those that the command makes are
 * made harmless after the run. walk.c finds them and vet.c deals with each.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/git/git.h"

bool git_audit_is_needed(const struct plan *plan)
{
    FOR_EACH (zone, &plan->rules)
        if (git_zone_is_writable(zone) && !path_is_within(zone->path, "/dev"))
            return true;
    return false;
}

/*
 * The start is read off a file, since files are stamped by a clock that lags by up to a tick. From
 * Linux 6.13, a change that follows a stat gets an exact stamp, and no later stamp is below it. So
 * what the user wrote just before the launch does not pass for the command's.
 */
int git_audit_open(struct git_audit *audit, struct error *error)
{
    struct stat status;
    audit->notices = memfd_create("notices", MFD_CLOEXEC);
    if (audit->notices < 0 || fcntl(audit->notices, F_SETFL, O_APPEND) < 0 ||
        fstat(audit->notices, &status) < 0 || futimens(audit->notices, NULL) < 0 ||
        fstat(audit->notices, &status) < 0)
        return fail_errno(error, "cannot prepare the check of new git repositories");
    audit->start = status.st_ctim;
    return 0;
}

/* A writable zone directly within another is reached by the walk of that one. */
static bool is_top_of_tree(struct git_audit *audit, const struct access_rule *zone)
{
    if (!git_zone_is_writable(zone))
        return false;
    const char *parent = arena_copy_part(&audit->arena, zone->path, path_parent_length(zone->path));
    const struct access_rule *outer = plan_rule(audit->plan, parent);
    return outer == zone || !git_zone_is_writable(outer);
}

int git_audit_prepare(struct git_audit *audit, struct error *error)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    FOR_EACH (zone, &audit->plan->rules) {
        if (!is_top_of_tree(audit, zone))
            continue;
        int fd = (int)syscall(SYS_openat2, AT_FDCWD, zone->path, &how, sizeof how);
        if (fd >= 0)
            ARRAY_PUSH(&audit->trees, (struct git_tree){zone->path, fd});
        else if (errno != ENOTDIR && errno != ENOENT)
            return fail_errno(error, "cannot open %s", zone->path);
    }
    git_remember_work_trees(audit);
    return 0;
}

void git_audit_run(const struct git_audit *audit)
{
    git_walk(audit);
    FOR_EACH (work_tree, &audit->work_trees)
        git_report_stale_files(audit, work_tree);
}

static void print_notices(int notices)
{
    struct text lines = {0};
    if (lseek(notices, 0, SEEK_CUR) <= 0) /* The writers share this offset. */
        return;
    if (lseek(notices, 0, SEEK_SET) < 0 || read_all(notices, &lines, GIT_MAX_TEXT) < 0)
        print_warning("cannot list all that was set aside in git repositories: %s",
                      strerror(errno));
    for (size_t at = 0; at < lines.length; at += strlen(lines.bytes + at) + 1)
        print_warning("%s", lines.bytes + at);
    text_free(&lines);
}

void git_audit_close(struct git_audit *audit)
{
    print_notices(audit->notices);
    close_fd(&audit->notices);
    FOR_EACH (tree, &audit->trees)
        close_fd(&tree->fd);
    FOR_EACH (work_tree, &audit->work_trees) {
        close_fd(&work_tree->directory);
        close_fd(&work_tree->index);
    }
    ARRAY_FREE(&audit->trees);
    ARRAY_FREE(&audit->work_trees);
    arena_free(&audit->arena);
}
