/*
 * With `user`, all of nsbox becomes that user, so that no helper has to do so itself. It takes
 * three steps, and in none of them does the user's code run:
 *
 *   1. user_assume: the Plan is made with the user's view of the files. The saved user ID stays 0.
 *   2. user_suspend: as root again, the supervisor opens ports and makes cgroups and directories.
 *   3. user_become: the IDs change for good. A few capabilities stay until the namespaces exist,
 *      because many hosts let only root create them.
 *
 * The files are read directly, because a static program cannot load the modules of nsswitch.conf.
 */
#include "launcher/supervise/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* setresuid(2) takes the next number, -1, to mean "leave it as it is". */
static bool parse_id(const char *text, unsigned *id)
{
    unsigned long long number;
    if (!parse_number(text, strlen(text), UINT32_MAX - 1, &number))
        return false;
    *id = (unsigned)number;
    return true;
}

static int set_variables(const struct passwd *entry, struct error *error)
{
    static const char *const names[] = {"USER", "LOGNAME"};
    int result = setenv("HOME", entry && entry->pw_dir[0] == '/' ? entry->pw_dir : "/", true);
    for (size_t i = 0; i < COUNT_OF(names) && result == 0; i++)
        result = entry ? setenv(names[i], entry->pw_name, true) : unsetenv(names[i]);
    return result < 0 ? fail_errno(error, "cannot set HOME and USER") : 0;
}

/* Sets *entry to NULL for a number that has none. */
static int find_user(struct user *user, const char *name, const struct passwd **entry,
                     struct error *error)
{
    bool is_number = parse_id(name, &user->ids.uid);
    FILE *file = fopen("/etc/passwd", "re");
    if (!file && errno != ENOENT)
        return fail_errno(error, "cannot read /etc/passwd");
    while ((*entry = file ? fgetpwent(file) : NULL))
        if (is_number ? (*entry)->pw_uid == user->ids.uid : strcmp((*entry)->pw_name, name) == 0)
            break;
    if (file)
        (void)fclose(file);
    if (!*entry && !is_number)
        return fail(error, "/etc/passwd has no user %s; add one, or write UID:GID", name);
    user->ids = *entry ? (struct ids){(*entry)->pw_uid, (*entry)->pw_gid}
                       : (struct ids){user->ids.uid, user->ids.uid};
    return 0;
}

static bool has_member(const struct group *group, const char *name)
{
    for (char **member = group->gr_mem; *member; member++)
        if (strcmp(*member, name) == 0)
            return true;
    return false;
}

/* A `group` that the policy names is the only one. Otherwise `member` gets all of its groups. */
static int find_groups(struct user *user, const char *member, const char *group,
                       struct error *error)
{
    if (group ? parse_id(group, &user->ids.gid) : !member)
        return 0;
    FILE *file = fopen("/etc/group", "re");
    if (!file && errno != ENOENT)
        return fail_errno(error, "cannot read /etc/group");
    for (const struct group *entry; file && (entry = fgetgrent(file));) {
        if (!group && has_member(entry, member))
            ARRAY_PUSH(&user->groups, entry->gr_gid);
        if (group && strcmp(entry->gr_name, group) == 0) {
            user->ids.gid = entry->gr_gid;
            group = NULL;
            break;
        }
    }
    if (file)
        (void)fclose(file);
    return group ? fail(error, "/etc/group has no group %s", group) : 0;
}

/* The kernel clears the parent-death signal when an ID changes, but the caller relies on it. */
static int set_ids(struct ids ids, uid_t saved)
{
    int death_signal;
    if (prctl(PR_GET_PDEATHSIG, &death_signal) < 0 || setresgid(ids.gid, ids.gid, ids.gid) < 0 ||
        setresuid(ids.uid, ids.uid, saved) < 0)
        return -1;
    return prctl(PR_SET_PDEATHSIG, death_signal);
}

static int assume(struct user *user, const struct user_rule *rule, struct error *error)
{
    const struct passwd *entry = NULL;
    if (getuid() != 0 || geteuid() != 0)
        return fail(error, "only root can run a command as another user; leave the key out");
    if (find_user(user, rule->name, &entry, error) < 0 || set_variables(entry, error) < 0 ||
        find_groups(user, entry ? getenv("USER") : NULL, rule->group, error) < 0)
        return -1;
    if (setgroups(user->groups.count, user->groups.items) < 0 || set_ids(user->ids, 0) < 0)
        return fail_errno(error, "cannot change to %u:%u", user->ids.uid, user->ids.gid);
    return 0;
}

int user_assume(struct user *user, const struct user_rule *rule, struct error *error)
{
    if (rule->name && assume(user, rule, error) < 0)
        return fail_within(error, "%s: user", rule->origin);
    return 0;
}

int user_suspend(const struct user *user, struct error *error)
{
    if (user->ids.uid && set_ids((struct ids){0, user->ids.gid}, 0) < 0)
        return fail_errno(error, "cannot change back to root");
    return 0;
}

int user_resume(const struct user *user, struct error *error)
{
    if (user->ids.uid && set_ids(user->ids, 0) < 0)
        return fail_errno(error, "cannot change to the user %u", user->ids.uid);
    return 0;
}

static bool is_roots_alone(int directory)
{
    struct stat status;
    return fstat(directory, &status) == 0 && status.st_uid == 0 &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Root acts only where nobody else can swap a name. The user creates the other directories. */
static int make_directory(const struct user *user, const char *path, bool is_users)
{
    const char *name = path_last_name(path);
    SCOPED_FD parent = open_parent(path);
    if (parent < 0 || !is_roots_alone(parent))
        return 0;
    if (mkdirat(parent, name, 0755) < 0)
        return errno == EEXIST ? 0 : -1;
    if (is_users)
        return fchownat(parent, name, user->ids.uid, user->ids.gid, 0);
    /* The user must be able to pass through, whatever the umask. */
    return fchownat(parent, name, 0, 0, 0) < 0 ? -1 : fchmodat(parent, name, 0755, 0);
}

int user_make_directories(const struct user *user, const struct plan *plan, struct error *error)
{
    FOR_EACH (directory, &plan->directories_to_make) {
        bool is_needed = false, is_users = false;
        FOR_EACH (named, &plan->user_directories) {
            is_needed |= path_is_within(*named, directory->path);
            is_users |= strcmp(*named, directory->path) == 0;
        }
        if (is_needed && make_directory(user, directory->path, is_users) < 0)
            return fail_errno(error, "%s: cannot create %s", directory->origin, directory->path);
    }
    return 0;
}

static int become(const struct user *user, uint64_t capabilities)
{
    uint64_t held;
    if (capabilities_in_effect(&held) < 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 ||
        set_ids(user->ids, user->ids.uid) < 0 || prctl(PR_SET_KEEPCAPS, 0) < 0)
        return -1;
    for (int number = 0; number <= CAP_LAST_CAP; number++)
        if (held & capabilities & CAPABILITY_BIT(number) &&
            capability_set_effective(number, true) < 0)
            return -1;
    return capabilities_keep(capabilities);
}

int user_become(const struct user *user, uint64_t capabilities, struct error *error)
{
    if (user->ids.uid && become(user, capabilities) < 0)
        return fail_errno(error, "cannot change to the user %u", user->ids.uid);
    return 0;
}

/*
 * The ID maps of a process that is not dumpable belong to root. The user cannot trace nsbox in the
 * meantime, because ptrace(2) demands every capability that its target has.
 */
int user_begin_spawn(const struct user *user, struct error *error)
{
    const uint64_t capabilities = CAPABILITY_BIT(CAP_SYS_ADMIN) | CAPABILITY_BIT(CAP_SYS_CHROOT) |
                                  CAPABILITY_BIT(CAP_SYS_PTRACE) | CAPABILITY_BIT(CAP_SETPCAP) |
                                  CAPABILITY_BIT(CAP_NET_ADMIN) |
                                  CAPABILITY_BIT(CAP_NET_BIND_SERVICE);
    if (user_become(user, capabilities, error) < 0)
        return -1;
    if (user->ids.uid && prctl(PR_SET_DUMPABLE, 1) < 0)
        return fail_errno(error, "cannot prepare the user's ID maps");
    return 0;
}

int user_end_spawn(const struct user *user, bool keeps_capabilities, struct error *error)
{
    if (user->ids.uid &&
        (prctl(PR_SET_DUMPABLE, 0) < 0 || (!keeps_capabilities && capabilities_keep(0) < 0)))
        return fail_errno(error, "cannot drop root's capabilities");
    return 0;
}
