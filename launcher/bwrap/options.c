#include "launcher/bwrap/options.h"

#include <limits.h>
#include <sched.h>
#include <string.h>

#include "launcher/bwrap/capability.h"

#define FIELD(name) offsetof(struct request, name)

enum { HELP_COLUMN = 32 };

int bwrap_number(const char *word, int base, int limit)
{
    char *end;
    long number = strtol(word, &end, base);
    return end == word || *end || number < 0 || number > limit ? -1 : (int)number;
}

static int use_number(const struct use *use, const char *meaning)
{
    int number = bwrap_number(use->values[0], 10, INT_MAX);
    return number < 0 ? fail(use->error, "Invalid %s: %s", meaning, use->values[0]) : number;
}

int use_descriptor(const struct use *use)
{
    return use_number(use, "fd");
}

static void *field_of(const struct use *use)
{
    return (char *)use->request + use->option->detail;
}

static void warn_of_repeat(const struct use *use)
{
    struct request *request = use->request;
    const char *text = arena_printf(&request->arena, "Only the last %s option will take effect",
                                    use->option->name);
    ARRAY_PUSH(&request->warnings, (struct warning){text, request->has_level_prefix});
}

static int set_action(const struct use *use)
{
    use->request->action = use->option->detail;
    return 0;
}

static int set_flag(const struct use *use)
{
    *(bool *)field_of(use) = true;
    return 0;
}

static int set_text(const struct use *use)
{
    const char **text = field_of(use);
    if (*text)
        warn_of_repeat(use);
    *text = use->values[0];
    return 0;
}

static int set_number(const struct use *use, const char *meaning)
{
    int *number = field_of(use);
    if (*number != UNSET)
        warn_of_repeat(use);
    *number = use_number(use, meaning);
    return *number < 0 ? -1 : 0;
}

static int set_fd(const struct use *use)
{
    return set_number(use, "fd");
}

static int set_id(const struct use *use)
{
    return set_number(use, use->option->name + strlen("--"));
}

static int set_argv0(const struct use *use)
{
    return use->request->argv0 ? fail(use->error, "--argv0 used multiple times") : set_text(use);
}

static int unshare_one(const struct use *use)
{
    use->request->unshared |= use->option->detail;
    return 0;
}

static int unshare_try(const struct use *use)
{
    use->request->unshared_if_possible |= use->option->detail;
    return 0;
}

static int unshare_all(const struct use *use)
{
    use->request->unshared |= CLONE_NEWIPC | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWUTS;
    use->request->unshared_if_possible |= CLONE_NEWUSER | CLONE_NEWCGROUP;
    return 0;
}

static int share(const struct use *use)
{
    use->request->unshared &= ~use->option->detail;
    return 0;
}

static int clear_variables(const struct use *use)
{
    use->request->environment.count = 0;
    return 0;
}

/* As setenv does, so a variable keeps its place. With no value, as unsetenv does. */
static void replace_variable(struct request *request, const char *name, const char *value)
{
    const char *entry = value ? arena_printf(&request->arena, "%s=%s", name, value) : NULL;
    size_t length = strlen(name), kept = 0;
    FOR_EACH (old, &request->environment) {
        bool is_named = strncmp(*old, name, length) == 0 && (*old)[length] == '=';
        if (!is_named || entry)
            request->environment.items[kept++] = is_named ? entry : *old;
        if (is_named)
            entry = NULL;
    }
    request->environment.count = kept;
    if (entry)
        ARRAY_PUSH(&request->environment, entry);
}

static int set_variable(const struct use *use)
{
    const char *name = use->values[0];
    if (!*name || strchr(name, '='))
        return fail(use->error, "%s failed", use->option->name + strlen("--"));
    replace_variable(use->request, name, use->option->detail ? use->values[1] : NULL);
    return 0;
}

static int add_lock(const struct use *use)
{
    ARRAY_PUSH(&use->request->lock_files, use->values[0]);
    return 0;
}

static int add_filter(const struct use *use)
{
    struct request *request = use->request;
    bool adds = use->option->detail;
    if (request->filter_fds.count && request->filters_are_added != adds)
        return fail(use->error, "%s cannot be combined with %s", use->option->name,
                    adds ? "--seccomp" : "--add-seccomp-fd");
    if (request->filter_fds.count && !adds) {
        warn_of_repeat(use);
        request->filter_fds.count = 0;
    }
    int fd = use_descriptor(use);
    if (fd < 0)
        return -1;
    request->filters_are_added = adds;
    ARRAY_PUSH(&request->filter_fds, fd);
    return 0;
}

static int change_capabilities(const struct use *use)
{
    uint64_t named = capability_mask(use->values[0]);
    if (!named)
        return fail(use->error, "unknown cap: %s", use->values[0]);
    use->request->added_capabilities &= ~named;
    use->request->dropped_capabilities &= ~named;
    *(uint64_t *)field_of(use) |= named;
    return 0;
}

/* Every mount step of a plan is atomic, so there is no partial failure to put up with. */
static int ignore(const struct use *use)
{
    (void)use;
    return 0;
}

/* clang-format off */
static const struct bwrap_option options[] = {
    {"--help", "", set_action, REQUEST_HELP, "show this list"},
    {"--version", "", set_action, REQUEST_VERSION, "show which bubblewrap this stands in for"},
    {"--args", "FD", apply_args, 0, "read more options, each word ended by a NUL"},
    {"--argv0", "VALUE", set_argv0, FIELD(argv0), "the name that the command sees as its own"},
    {"--level-prefix", "", set_flag, FIELD(has_level_prefix), "start messages with a syslog level"},

    {"--unshare-all", "", unshare_all, 0, "all six below; user and cgroup in their -try form"},
    {"--share-net", "", share, CLONE_NEWNET, "stay on the caller's network after all"},
    {"--unshare-user", "", unshare_one, CLONE_NEWUSER, "own users; always so unless run by root"},
    {"--unshare-user-try", "", unshare_try, CLONE_NEWUSER, "the same, where the kernel allows it"},
    {"--unshare-ipc", "", unshare_one, CLONE_NEWIPC, "own System V objects and message queues"},
    {"--unshare-pid", "", unshare_one, CLONE_NEWPID, "own process ids"},
    {"--unshare-net", "", unshare_one, CLONE_NEWNET, "own network, with loopback alone"},
    {"--unshare-uts", "", unshare_one, CLONE_NEWUTS, "own host name"},
    {"--unshare-cgroup", "", unshare_one, CLONE_NEWCGROUP, "own view of the control groups"},
    {"--unshare-cgroup-try", "", unshare_try, CLONE_NEWCGROUP, "the same, where the kernel can"},
    {"--userns", "FD", set_fd, FIELD(userns_fd), "join this user namespace first"},
    {"--userns2", "FD", set_fd, FIELD(userns2_fd), "join this one once the files are set up"},
    {"--disable-userns", "", set_flag, FIELD(disables_userns), "allow no user namespace inside"},
    {"--assert-userns-disabled", "", set_flag, FIELD(asserts_userns_disabled),
     "refuse to start if one can be made inside"},
    {"--pidns", "FD", set_fd, FIELD(pidns_fd), "start in this PID namespace, or beneath it"},
    {"--uid", "UID", set_id, FIELD(uid), "the user id inside; needs a user namespace"},
    {"--gid", "GID", set_id, FIELD(gid), "the group id inside, likewise"},
    {"--hostname", "NAME", set_text, FIELD(host_name), "the host name inside; needs --unshare-uts"},

    {"--chdir", "DIR", set_text, FIELD(chdir), "where the command starts"},
    {"--clearenv", "", clear_variables, 0, "drop every variable so far"},
    {"--setenv", "VAR VALUE", set_variable, true, "give a variable this value"},
    {"--unsetenv", "VAR", set_variable, false, "drop one variable"},
    {"--lock-file", "DEST", add_lock, 0, "hold a read lock on it until the sandbox ends"},
    {"--sync-fd", "FD", set_fd, FIELD(sync_fd), "hold it open until the sandbox ends"},

    {"--bind", "SRC DEST", apply_bind, 0, "show the host's SRC at DEST"},
    {"--bind-try", "SRC DEST", apply_bind, STEP_OPTIONAL, "the same, if SRC exists"},
    {"--dev-bind", "SRC DEST", apply_bind, STEP_DEVICES, "a bind in which devices can be opened"},
    {"--dev-bind-try", "SRC DEST", apply_bind, STEP_DEVICES | STEP_OPTIONAL,
     "the same, if SRC exists"},
    {"--ro-bind", "SRC DEST", apply_bind, STEP_READ_ONLY, "a read-only bind"},
    {"--ro-bind-try", "SRC DEST", apply_bind, STEP_READ_ONLY | STEP_OPTIONAL,
     "the same, if SRC exists"},
    {"--bind-fd", "FD DEST", apply_bind_fd, 0, "bind the file or folder that FD has open"},
    {"--ro-bind-fd", "FD DEST", apply_bind_fd, STEP_READ_ONLY, "the same, read-only"},
    {"--remount-ro", "DEST", apply_remount, 0, "make this one mount read-only"},
    {"--overlay-src", "SRC", apply_overlay_source, 0, "a layer of the next overlay, lowest first"},
    {"--overlay", "RWSRC WORKDIR DEST", apply_overlay, 0, "an overlay whose writes go to RWSRC"},
    {"--tmp-overlay", "DEST", apply_overlay, 0, "an overlay whose writes are thrown away"},
    {"--ro-overlay", "DEST", apply_overlay, STEP_READ_ONLY, "an overlay that takes no writes"},
    {"--exec-label", "LABEL", set_text, FIELD(exec_label), "the command's SELinux context"},
    {"--file-label", "LABEL", set_text, FIELD(file_label), "that of the files made for it"},
    {"--proc", "DEST", apply_proc, 0, "the processes that the sandbox can see"},
    {"--dev", "DEST", apply_dev, 0, "a minimal /dev with terminals of its own"},
    {"--tmpfs", "DEST", apply_tmpfs, 0, "an empty file system in memory"},
    {"--mqueue", "DEST", apply_file_system, 0, "the POSIX message queues"},
    {"--dir", "DEST", apply_dir, 0, "make a folder, unless it exists"},
    {"--file", "FD DEST", apply_file, 0, "write what FD holds to a file"},
    {"--bind-data", "FD DEST", apply_bind_data, 0, "cover a file with what FD holds"},
    {"--ro-bind-data", "FD DEST", apply_bind_data, STEP_READ_ONLY, "the same, read-only"},
    {"--symlink", "SRC DEST", apply_symlink, 0, "make DEST a link to SRC"},

    {"--seccomp", "FD", add_filter, false, "install the BPF filter that FD holds"},
    {"--add-seccomp-fd", "FD", add_filter, true, "the same, for any number of filters"},
    {"--block-fd", "FD", set_fd, FIELD(block_fd), "start the command once FD is readable"},
    {"--userns-block-fd", "FD", set_fd, FIELD(userns_block_fd),
     "wait on FD while the caller writes the id maps"},
    {"--info-fd", "FD", set_fd, FIELD(info_fd), "write the child's pid and namespaces, as JSON"},
    {"--json-status-fd", "FD", set_fd, FIELD(status_fd), "the same in a line, then the exit code"},
    {"--new-session", "", set_flag, FIELD(has_new_session), "leave the caller's terminal session"},
    {"--die-with-parent", "", set_flag, FIELD(dies_with_parent), "end when the caller ends"},
    {"--as-pid-1", "", set_flag, FIELD(is_pid_1), "make the command itself PID 1"},
    {"--cap-add", "CAP", change_capabilities, FIELD(added_capabilities),
     "give the command a capability, or ALL"},
    {"--cap-drop", "CAP", change_capabilities, FIELD(dropped_capabilities), "take one, or ALL"},

    {"--perms", "OCTAL", apply_perms, 0, "the mode of what the next option makes"},
    {"--size", "BYTES", apply_size, 0, "the size of the next --tmpfs"},
    {"--chmod", "OCTAL PATH", apply_chmod, 0, "change the mode of something that exists"},
    {"--not-a-security-boundary", "", ignore, 0, "accepted, and changes nothing"},
};
/* clang-format on */

const struct bwrap_option *bwrap_option_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (strcmp(options[i].name, name) == 0)
            return &options[i];
    return NULL;
}

size_t bwrap_option_value_count(const struct bwrap_option *option)
{
    size_t count = option->values[0] != '\0';
    for (const char *at = option->values; *at; at++)
        count += *at == ' ';
    return count;
}

void bwrap_help(struct text *text)
{
    text_add(text, "usage: bwrap [OPTIONS...] [--] COMMAND [ARGS...]\n\n");
    for (const struct bwrap_option *option = options; option < options + COUNT_OF(options);
         option++)
        text_printf(text, "    %s %-*s%s\n", option->name,
                    HELP_COLUMN - (int)strlen(option->name) - 4, option->values, option->help);
    text_add(text, "\nThis is nsbox " NSBOX_VERSION ", standing in for bubblewrap.\n");
}
