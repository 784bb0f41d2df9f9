/*
 * bubblewrap's command line, read into a struct bwrap_request.
 *
 * One table drives both the parser and --help. Each row names a small handler, which sets a field
 * or appends operations on the new root. Order matters, as it does in bubblewrap: --perms, --size
 * and --overlay-src modify the option that follows them. Once all words are read, the options are
 * checked against one another. Only `read_words` reaches the system, so the file can be fuzzed.
 */
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "launcher/bwrap/internal.h"

#define FIELD(name) offsetof(struct bwrap_request, name)

enum { HELP_COLUMN = 32, ALL_MODE_BITS = 07777 };

/* One option as it was given. */
struct option_use {
    struct bwrap_request *request;
    const struct bwrap_option *option;
    char *const *values;
    struct error *error;
};

struct bwrap_option {
    const char *name;
    const char *values; /* It has one word for each value. */
    int (*apply)(const struct option_use *use);
    unsigned detail; /* `apply` reads this as flags, or as the offset of a field. */
    const char *help;
};

static size_t value_count(const struct bwrap_option *option)
{
    size_t count = option->values[0] != '\0';
    for (const char *at = option->values; *at; at++)
        count += *at == ' ';
    return count;
}

/* Returns a number from 0 to `limit`, written as strtol(3) takes it, or -1. */
static int read_number(const char *word, int base, int limit)
{
    char *end;
    long number = strtol(word, &end, base);
    return end == word || *end || number < 0 || number > limit ? -1 : (int)number;
}

static int use_number(const struct option_use *use, const char *meaning)
{
    int number = read_number(use->values[0], 10, INT_MAX);
    return number < 0 ? fail(use->error, "Invalid %s: %s", meaning, use->values[0]) : number;
}

static int use_descriptor(const struct option_use *use)
{
    return use_number(use, "fd");
}

static void *field_of(const struct option_use *use)
{
    return (char *)use->request + use->option->detail;
}

static void warn_of_repeat(const struct option_use *use)
{
    struct bwrap_request *request = use->request;
    const char *text = arena_printf(&request->arena, "Only the last %s option will take effect",
                                    use->option->name);
    ARRAY_PUSH(&request->warnings, (struct bwrap_warning){text, request->has_level_prefix});
}

static int set_action(const struct option_use *use)
{
    use->request->action = use->option->detail;
    return 0;
}

static int set_flag(const struct option_use *use)
{
    *(bool *)field_of(use) = true;
    return 0;
}

static int set_text(const struct option_use *use)
{
    const char **text = field_of(use);
    if (*text)
        warn_of_repeat(use);
    *text = use->values[0];
    return 0;
}

static int set_number(const struct option_use *use, const char *meaning)
{
    int *number = field_of(use);
    if (*number != UNSET)
        warn_of_repeat(use);
    *number = use_number(use, meaning);
    return *number < 0 ? -1 : 0;
}

static int set_fd(const struct option_use *use)
{
    return set_number(use, "fd");
}

static int set_id(const struct option_use *use)
{
    return set_number(use, use->option->name + strlen("--"));
}

static int set_argv0(const struct option_use *use)
{
    return use->request->argv0 ? fail(use->error, "--argv0 used multiple times") : set_text(use);
}

static int unshare_one(const struct option_use *use)
{
    use->request->unshared |= use->option->detail;
    return 0;
}

static int unshare_try(const struct option_use *use)
{
    use->request->unshared_if_possible |= use->option->detail;
    return 0;
}

static int unshare_all(const struct option_use *use)
{
    use->request->unshared |= CLONE_NEWIPC | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWUTS;
    use->request->unshared_if_possible |= CLONE_NEWUSER | CLONE_NEWCGROUP;
    return 0;
}

static int share(const struct option_use *use)
{
    use->request->unshared &= ~use->option->detail;
    return 0;
}

static int clear_variables(const struct option_use *use)
{
    use->request->environment.count = 0;
    return 0;
}

/* A variable keeps its place, as with setenv(3). A NULL value removes it. */
static void replace_variable(struct bwrap_request *request, const char *name, const char *value)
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

static int set_variable(const struct option_use *use)
{
    const char *name = use->values[0];
    if (!*name || strchr(name, '='))
        return fail(use->error, "%s failed", use->option->name + strlen("--"));
    replace_variable(use->request, name, use->option->detail ? use->values[1] : NULL);
    return 0;
}

static int add_lock(const struct option_use *use)
{
    ARRAY_PUSH(&use->request->lock_files, use->values[0]);
    return 0;
}

static int add_filter(const struct option_use *use)
{
    struct bwrap_request *request = use->request;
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

/* Returns the mask for "cap_chown", a number or "all", in any letter case, and otherwise 0. */
static uint64_t capability_mask(const char *word)
{
    unsigned long long number;
    if (strcasecmp(word, "all") == 0)
        return UINT64_MAX;
    if (parse_number(word, strlen(word), 63, &number)) /* bubblewrap reads 010 as octal. */
        return word[0] == '0' && word[1] ? 0 : CAPABILITY_BIT(number);
    int named = capability_from_name(word);
    return named < 0 ? 0 : CAPABILITY_BIT(named);
}

static int change_capabilities(const struct option_use *use)
{
    uint64_t named = capability_mask(use->values[0]);
    if (!named)
        return fail(use->error, "unknown cap: %s", use->values[0]);
    use->request->added_capabilities &= ~named;
    use->request->dropped_capabilities &= ~named;
    *(uint64_t *)field_of(use) |= named;
    return 0;
}

/* Every mount is attached whole or not at all, so there is no partial failure to put up with. */
static int ignore(const struct option_use *use)
{
    (void)use;
    return 0;
}

/* New ancestors shut out whoever `mode` gives nothing. A bind has no mode, so they get 0700. */
static mode_t parent_mode_for(mode_t mode)
{
    return S_IRWXU | (mode & S_IRWXG ? S_IRGRP | S_IXGRP : 0) |
           (mode & S_IRWXO ? S_IROTH | S_IXOTH : 0);
}

/* The last value is the destination. A final slash would make the kernel follow a symlink. */
static const char *destination(const struct option_use *use)
{
    const char *path = use->values[value_count(use->option) - 1];
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    return arena_printf(&use->request->arena, "%s%.*s", length && path[0] == '/' ? "" : "/",
                        (int)length, path);
}

static int add(const struct option_use *use, struct bwrap_op op)
{
    op.flags |= use->option->detail;
    op.path = op.path ? op.path : destination(use);
    op.parent_mode = op.parent_mode ? op.parent_mode : parent_mode_for(op.mode);
    ARRAY_PUSH(&use->request->ops, op);
    return 0;
}

static int add_beneath(const struct option_use *use, const char *name, struct bwrap_op op)
{
    op.path = arena_printf(&use->request->arena, "%s/%s", destination(use), name);
    return add(use, op);
}

static int use_mode(const struct option_use *use)
{
    int mode = read_number(use->values[0], 8, ALL_MODE_BITS);
    return mode < 0 ? fail(use->error, "%s takes an octal argument <= 07777", use->option->name)
                    : mode;
}

static mode_t take_mode(const struct option_use *use, mode_t usual)
{
    int given = use->request->next_mode;
    use->request->next_mode = UNSET;
    return given == UNSET ? usual : (mode_t)given;
}

static int apply_perms(const struct option_use *use)
{
    if (use->request->next_mode != UNSET)
        return fail(use->error, "--perms given twice for the same action");
    use->request->next_mode = use_mode(use);
    return use->request->next_mode < 0 ? -1 : 0;
}

static int apply_size(const struct option_use *use)
{
    unsigned long long size;
    if (use->request->next_size)
        return fail(use->error, "--size given twice for the same action");
    if (!parse_number(use->values[0], strlen(use->values[0]), UINT64_MAX, &size) || !size)
        return fail(use->error, "--size takes a non-zero number of bytes");
    if (size > INT64_MAX)
        return fail(use->error, "--size (for tmpfs) is limited to %lld", (long long)INT64_MAX);
    use->request->next_size = size;
    return 0;
}

static int apply_bind(const struct option_use *use)
{
    return add(use, (struct bwrap_op){.kind = OP_BIND, .source = use->values[0]});
}

static int add_from_descriptor(const struct option_use *use, enum bwrap_op_kind kind, mode_t mode)
{
    int fd = use_descriptor(use);
    return fd < 0 ? -1 : add(use, (struct bwrap_op){.kind = kind, .fd = fd, .mode = mode});
}

static int apply_bind_fd(const struct option_use *use)
{
    int fd = use_descriptor(use);
    if (fd < 0)
        return -1;
    const char *source = arena_copy(&use->request->arena, fd_path(fd).text);
    return add(use, (struct bwrap_op){.kind = OP_BIND_FD, .source = source, .fd = fd});
}

static int apply_file(const struct option_use *use)
{
    return add_from_descriptor(use, OP_FILE, take_mode(use, 0666));
}

static int apply_bind_data(const struct option_use *use)
{
    return add_from_descriptor(use, OP_BIND_DATA, take_mode(use, 0600));
}

static int apply_remount(const struct option_use *use)
{
    return add(use, (struct bwrap_op){.kind = OP_REMOUNT_RO});
}

static int apply_overlay_source(const struct option_use *use)
{
    ARRAY_PUSH(&use->request->next_layers, use->values[0]);
    return 0;
}

static int apply_overlay(const struct option_use *use)
{
    struct bwrap_request *request = use->request;
    size_t count = request->next_layers.count;
    bool is_read_only = use->option->detail & OP_READ_ONLY;
    if (count < (is_read_only ? 2 : 1))
        return fail(use->error, "%s requires at least %s --overlay-src", use->option->name,
                    is_read_only ? "two" : "one");
    struct overlay_layers *layers = arena_allocate(&request->arena, sizeof *layers);
    layers->lower = arena_allocate(&request->arena, (count + 1) * sizeof *layers->lower);
    for (size_t i = 0; i < count; i++)
        layers->lower[i] = request->next_layers.items[count - 1 - i];
    request->next_layers.count = 0;
    if (value_count(use->option) > 1) {
        layers->upper = use->values[0];
        layers->work = use->values[1];
    }
    return add(use, (struct bwrap_op){.kind = OP_OVERLAY, .layers = layers});
}

static int apply_file_system(const struct option_use *use)
{
    const char *type = use->option->name + strlen("--");
    return add(use, (struct bwrap_op){.kind = OP_FILE_SYSTEM, .source = type});
}

static int apply_proc(const struct option_use *use)
{
    static const char *const kernel_settings[] = {"sys", "sysrq-trigger", "irq", "bus"};
    apply_file_system(use);
    for (size_t i = 0; i < COUNT_OF(kernel_settings); i++)
        add_beneath(use, kernel_settings[i], (struct bwrap_op){.kind = OP_COVER_RO});
    return 0;
}

static int apply_dev(const struct option_use *use)
{
    const struct {
        const char *name;
        enum bwrap_op_kind kind;
        const char *source;
    } entries[] = {
        {"null", OP_BIND, "/dev/null"},
        {"zero", OP_BIND, "/dev/zero"},
        {"full", OP_BIND, "/dev/full"},
        {"random", OP_BIND, "/dev/random"},
        {"urandom", OP_BIND, "/dev/urandom"},
        {"tty", OP_BIND, "/dev/tty"},
        {"stdin", OP_SYMLINK, "/proc/self/fd/0"},
        {"stdout", OP_SYMLINK, "/proc/self/fd/1"},
        {"stderr", OP_SYMLINK, "/proc/self/fd/2"},
        {"fd", OP_SYMLINK, "/proc/self/fd"},
        {"core", OP_SYMLINK, "/proc/kcore"},
        {"shm", OP_DIR, NULL},
        {"pts", OP_DEVPTS, NULL},
        {"ptmx", OP_SYMLINK, "pts/ptmx"},
        {"console", OP_BIND, use->request->terminal},
    };
    add(use, (struct bwrap_op){.kind = OP_TMPFS, .mode = 0755, .parent_mode = parent_mode_for(0)});
    for (size_t i = 0; i < COUNT_OF(entries) - !use->request->terminal; i++)
        add_beneath(use, entries[i].name,
                    (struct bwrap_op){.kind = entries[i].kind,
                                      .source = entries[i].source,
                                      .flags = OP_DEVICES,
                                      .mode = 0755});
    return 0;
}

static int apply_tmpfs(const struct option_use *use)
{
    uint64_t size = use->request->next_size;
    use->request->next_size = 0;
    return add(use,
               (struct bwrap_op){.kind = OP_TMPFS, .mode = take_mode(use, 0755), .size = size});
}

static int apply_dir(const struct option_use *use)
{
    return add(use, (struct bwrap_op){.kind = OP_DIR, .mode = take_mode(use, 0755)});
}

static int apply_symlink(const struct option_use *use)
{
    return add(use, (struct bwrap_op){.kind = OP_SYMLINK, .source = use->values[0]});
}

static int apply_chmod(const struct option_use *use)
{
    int mode = use_mode(use);
    return mode < 0 ? -1 : add(use, (struct bwrap_op){.kind = OP_CHMOD, .mode = (mode_t)mode});
}

static int apply_args(const struct option_use *use);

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
    {"--bind-try", "SRC DEST", apply_bind, OP_OPTIONAL, "the same, if SRC exists"},
    {"--dev-bind", "SRC DEST", apply_bind, OP_DEVICES, "a bind in which devices can be opened"},
    {"--dev-bind-try", "SRC DEST", apply_bind, OP_DEVICES | OP_OPTIONAL,
     "the same, if SRC exists"},
    {"--ro-bind", "SRC DEST", apply_bind, OP_READ_ONLY, "a read-only bind"},
    {"--ro-bind-try", "SRC DEST", apply_bind, OP_READ_ONLY | OP_OPTIONAL,
     "the same, if SRC exists"},
    {"--bind-fd", "FD DEST", apply_bind_fd, 0, "bind the file or directory that FD has open"},
    {"--ro-bind-fd", "FD DEST", apply_bind_fd, OP_READ_ONLY, "the same, read-only"},
    {"--remount-ro", "DEST", apply_remount, 0, "make this one mount read-only"},
    {"--overlay-src", "SRC", apply_overlay_source, 0, "a layer of the next overlay, lowest first"},
    {"--overlay", "RWSRC WORKDIR DEST", apply_overlay, 0, "an overlay whose writes go to RWSRC"},
    {"--tmp-overlay", "DEST", apply_overlay, 0, "an overlay whose writes are thrown away"},
    {"--ro-overlay", "DEST", apply_overlay, OP_READ_ONLY, "an overlay that takes no writes"},
    {"--exec-label", "LABEL", set_text, FIELD(exec_label), "the command's SELinux context"},
    {"--file-label", "LABEL", set_text, FIELD(file_label), "that of the files made for it"},
    {"--proc", "DEST", apply_proc, 0, "the processes that the sandbox can see"},
    {"--dev", "DEST", apply_dev, 0, "a minimal /dev with terminals of its own"},
    {"--tmpfs", "DEST", apply_tmpfs, 0, "an empty file system in memory"},
    {"--mqueue", "DEST", apply_file_system, 0, "the POSIX message queues"},
    {"--dir", "DEST", apply_dir, 0, "make a directory, unless it exists"},
    {"--file", "FD DEST", apply_file, 0, "write what FD holds to a file"},
    {"--bind-data", "FD DEST", apply_bind_data, 0, "cover a file with what FD holds"},
    {"--ro-bind-data", "FD DEST", apply_bind_data, OP_READ_ONLY, "the same, read-only"},
    {"--symlink", "SRC DEST", apply_symlink, 0, "make DEST a symlink to SRC"},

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

static const struct bwrap_option *find_option(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (strcmp(options[i].name, name) == 0)
            return &options[i];
    return NULL;
}

void bwrap_help(struct text *text, const char *program)
{
    text_add(text, "usage: ");
    text_add_escaped(text, program, "");
    text_add(text, " [OPTIONS...] [--] COMMAND [ARGS...]\n\n");
    for (const struct bwrap_option *option = options; option < options + COUNT_OF(options);
         option++)
        text_printf(text, "    %s %-*s%s\n", option->name,
                    HELP_COLUMN - (int)strlen(option->name) - 4, option->values, option->help);
    text_add(text, "\nThis is nsbox " NSBOX_VERSION ", standing in for bubblewrap.\n");
}

static int count_word(struct bwrap_request *request, struct error *error)
{
    if (++request->word_count > MAX_WORDS)
        return fail(error, "Exceeded maximum number of arguments %d", MAX_WORDS);
    return 0;
}

static int refuse_missing_values(const struct bwrap_option *option, struct error *error)
{
    static const char *const amounts[] = {"an argument", "two arguments", "three arguments"};
    static const char *const spelt_with_one[] = {"--argv0", "--chdir", "--remount-ro"};
    const char *amount = amounts[value_count(option) - 1];
    for (size_t i = 0; i < COUNT_OF(spelt_with_one); i++)
        if (strcmp(option->name, spelt_with_one[i]) == 0)
            amount = "one argument";
    return fail(error, "%s takes %s", option->name, amount);
}

static int check_no_layers_pending(const struct bwrap_request *request, struct error *error)
{
    if (!request->next_layers.count)
        return 0;
    return fail(error, "--overlay-src must be followed by another --overlay-src or one of "
                       "--overlay, --tmp-overlay, or --ro-overlay");
}

/* An option that is entitled to a pending mode, size or layer has taken it by now. */
static int check_nothing_pending(const struct bwrap_request *request,
                                 const struct bwrap_option *last, struct error *error)
{
    bool is_modifier = last->apply == apply_perms || last->apply == apply_size;
    if (!is_modifier && request->next_mode != UNSET)
        return fail(error, "--perms must be followed by an option that creates a file");
    if (!is_modifier && request->next_size)
        return fail(error, "--size must be followed by --tmpfs");
    return last->apply == apply_overlay_source ? 0 : check_no_layers_pending(request, error);
}

/* Returns the words after the option's own, or NULL. */
static char *const *take_option(struct bwrap_request *request, char *const *words,
                                struct error *error)
{
    const struct bwrap_option *option = find_option(words[0]);
    if (!option) {
        fail(error, "Unknown option %s", words[0]);
        return NULL;
    }
    size_t count = value_count(option);
    for (size_t i = 1; i <= count; i++)
        if (!words[i]) {
            refuse_missing_values(option, error);
            return NULL;
        }
    if (option->apply(&(struct option_use){request, option, words + 1, error}) < 0 ||
        (request->action == REQUEST_RUN && check_nothing_pending(request, option, error) < 0))
        return NULL;
    return words + 1 + count;
}

/* Returns the words that are left for the command, or NULL. */
static char *const *take_options(struct bwrap_request *request, char *const *words,
                                 struct error *error)
{
    while (*words && **words == '-' && strcmp(*words, "--") != 0) {
        words = take_option(request, words, error);
        if (!words || request->action != REQUEST_RUN)
            return words;
    }
    if (check_no_layers_pending(request, error) < 0)
        return NULL;
    return *words && strcmp(*words, "--") == 0 ? words + 1 : words;
}

/* The first word that is no option ends the list, and the rest of it is passed over. */
static int take_listed_options(struct bwrap_request *request, const struct text *list,
                               struct error *error)
{
    char *bytes = arena_copy_part(&request->arena, list->length ? list->bytes : "", list->length);
    ARRAY(char *) words = {0};
    int result = 0;
    for (size_t at = 0; at < list->length && result == 0; at += strlen(bytes + at) + 1) {
        ARRAY_PUSH(&words, bytes + at);
        result = count_word(request, error);
    }
    ARRAY_PUSH(&words, NULL);
    request->is_in_args = true;
    if (result == 0 && !take_options(request, words.items, error))
        result = -1;
    request->is_in_args = false;
    ARRAY_FREE(&words);
    return result;
}

static int apply_args(const struct option_use *use)
{
    if (use->request->is_in_args)
        return fail(use->error, "--args not supported in arguments file");
    int fd = use_descriptor(use);
    if (fd < 0)
        return -1;
    struct text list = {0};
    int result = use->request->read_words(fd, &list) < 0
                     ? fail_errno(use->error, "Can't read --args data")
                     : take_listed_options(use->request, &list, use->error);
    text_free(&list);
    return result;
}

static int check_combinations(const struct bwrap_request *request, struct error *error)
{
    bool has_user = request->unshared & CLONE_NEWUSER;
    bool joins = request->userns_fd != UNSET;
    bool blocks = request->userns_block_fd != UNSET;
    const struct {
        bool is_broken;
        const char *rule;
    } rules[] = {
        {blocks && !has_user, "--userns-block-fd requires --unshare-user"},
        {blocks && request->info_fd == UNSET, "--userns-block-fd requires --info-fd"},
        {joins && has_user, "--userns is not compatible with --unshare-user"},
        {joins && (request->unshared_if_possible & CLONE_NEWUSER),
         "--userns is not compatible with --unshare-user-try"},
        {request->disables_userns && !has_user, "--disable-userns requires --unshare-user"},
        {request->disables_userns && blocks,
         "--disable-userns is not compatible with --userns-block-fd"},
        {request->host_name && !(request->unshared & CLONE_NEWUTS),
         "Specifying --hostname requires --unshare-uts"},
        {request->is_pid_1 && !(request->unshared & CLONE_NEWPID),
         "Specifying --as-pid-1 requires --unshare-pid"},
        {request->is_pid_1 && request->lock_files.count,
         "Specifying --as-pid-1 and --lock-file is not permitted"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].is_broken)
            return fail(error, "%s", rules[i].rule);
    return 0;
}

int request_parse(struct bwrap_request *request, char *const *words, char *const *environment,
                  struct error *error)
{
    request->userns_fd = request->userns2_fd = request->pidns_fd = request->userns_block_fd = UNSET;
    request->info_fd = request->status_fd = request->block_fd = request->sync_fd = UNSET;
    request->uid = request->gid = request->next_mode = UNSET;
    for (; *environment; environment++)
        ARRAY_PUSH(&request->environment, *environment);
    for (size_t i = 0; words[i]; i++)
        if (count_word(request, error) < 0)
            return -1;

    words = take_options(request, words, error);
    if (!words)
        return -1;
    if (request->action != REQUEST_RUN)
        return 0;
    for (; *words; words++)
        ARRAY_PUSH(&request->command, *words);
    if (!request->command.count)
        request->action = REQUEST_NO_COMMAND;
    return check_combinations(request, error);
}
