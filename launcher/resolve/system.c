/*
 * The paths that differ inside every sandbox: its own /dev and /proc, a /sys that no rule makes
 * writable by accident, and the files in /etc that would mislead a program. The table lists them.
 * Besides, /dev/shm is a tmpfs and /dev/console is the caller's terminal, unless a rule names them.
 *
 * A rule that names something in /dev or /proc is enforced on what the sandbox has, or is refused.
 */
#include <ctype.h>
#include <grp.h>
#include <stdio.h>
#include <string.h>

#include "launcher/resolve/internal.h"

static file_rewriter new_resolv_conf, new_hosts, new_nsswitch, new_passwd, new_group;

const struct system_path system_paths[] = {
    {"/dev/null", .kind = SYSTEM_DEVICE},
    {"/dev/zero", .kind = SYSTEM_DEVICE},
    {"/dev/full", .kind = SYSTEM_DEVICE},
    {"/dev/random", .kind = SYSTEM_DEVICE},
    {"/dev/urandom", .kind = SYSTEM_DEVICE},
    {"/dev/tty", .kind = SYSTEM_DEVICE},
    {"/dev/pts", .kind = SYSTEM_DEVPTS},
    {"/dev/fd", SYSTEM_SYMLINK, .target = "/proc/self/fd"},
    {"/dev/stdin", SYSTEM_SYMLINK, .target = "/proc/self/fd/0"},
    {"/dev/stdout", SYSTEM_SYMLINK, .target = "/proc/self/fd/1"},
    {"/dev/stderr", SYSTEM_SYMLINK, .target = "/proc/self/fd/2"},
    {"/dev/ptmx", SYSTEM_SYMLINK, .target = "pts/ptmx"},
    {"/dev/tmp", .kind = SYSTEM_TMPDIR},
    {"/proc/self", .kind = SYSTEM_PROCESS},
    {"/proc/thread-self", .kind = SYSTEM_PROCESS},
    {"/etc/resolv.conf", SYSTEM_NETWORK_FILE, .rewrite = new_resolv_conf},
    {"/etc/hosts", SYSTEM_NETWORK_FILE, .rewrite = new_hosts},
    {"/etc/nsswitch.conf", SYSTEM_NETWORK_FILE, .rewrite = new_nsswitch},
    {"/etc/passwd", SYSTEM_USER_FILE, .rewrite = new_passwd},
    {"/etc/group", SYSTEM_GROUP_FILE, .rewrite = new_group},
    {0},
};

static const char private_dev[] = "the private /dev";

static const char *const proc_origins[] = {
    [PROC_FRESH] = "proc = fresh",
    [PROC_NONE] = "proc = none",
    [PROC_HOST] = "proc = host",
};

static bool is_in(const struct node *node, const char *directory)
{
    return path_is_within(node->path, directory);
}

bool is_system_path(const struct node *node)
{
    return is_in(node, "/proc") || (is_in(node, "/dev") && !is_in(node, "/dev/shm"));
}

bool is_sandbox_own_path(const char *path)
{
    if (starts_with(path, "/proc/") && isdigit((unsigned char)path[strlen("/proc/")]))
        return true;
    if (!starts_with(path, "/proc/") && !starts_with(path, "/dev/"))
        return false;
    for (const struct system_path *entry = system_paths; entry->path; entry++)
        if (strcmp(path, entry->path) == 0)
            return entry->kind != SYSTEM_DEVICE;
    return false;
}

bool has_own_console(struct resolver *resolver)
{
    return resolver->caller->terminal &&
           !tree_child(&resolver->tree, resolver->dev, "console")->is_kept;
}

static void mark_dev(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    node_mark(resolver->dev, MARK_BOUNDARY, private_dev);
    node_mark(resolver->dev, MARK_HIDE, private_dev);
    for (const struct system_path *entry = system_paths; entry->path; entry++) {
        if (entry->kind != SYSTEM_DEVICE)
            continue;
        struct node *device = tree_child(tree, resolver->dev, path_last_name(entry->path));
        if (node_is(device, FILE_DEVICE))
            node_mark(device, MARK_DEVICE, private_dev);
    }

    /* /dev/shm is a directory inside, whatever it is on the host. */
    struct node *shm = tree_child(tree, resolver->dev, "shm");
    if (!node_is(shm, FILE_DIRECTORY)) {
        shm->presence = ABSENT;
        shm->target = NULL;
    }
}

int mark_system_directories(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    enum proc_mode mode = resolver->policy->files.proc;
    if (!node_is(tree->root, FILE_DIRECTORY))
        return fail(resolver->error, "cannot look at /");
    resolver->dev = tree_child(tree, tree->root, "dev");
    resolver->proc = tree_child(tree, tree->root, "proc");
    if (mode == PROC_HOST && !node_is(resolver->proc, FILE_DIRECTORY))
        return fail(resolver->error, "proc = host: there is no /proc here; use proc = fresh");

    mark_dev(resolver);
    node_mark(resolver->proc, MARK_BOUNDARY, proc_origins[mode]);
    node_mark(resolver->proc, mode == PROC_NONE ? MARK_HIDE : MARK_SHOW, proc_origins[mode]);
    struct node *sys = tree_child(tree, tree->root, "sys");
    if (node_is(sys, FILE_DIRECTORY))
        node_mark(sys, MARK_BOUNDARY, "the kernel's /sys");
    return 0;
}

int mark_shared_memory(struct resolver *resolver)
{
    struct node *shm = tree_child(&resolver->tree, resolver->dev, "shm");
    if (!shm->marks[MARK_ALLOW_WRITE] && !shm->marks[MARK_ALLOW_READ] && !shm->marks[MARK_SHOW])
        node_mark(shm, MARK_TMPFS, private_dev);
    node_show(shm);
    return 0;
}

int show_system_directories(struct resolver *resolver)
{
    FOR_EACH (node, &resolver->dev->children)
        if (state_of(*node).visibility == VISIBILITY_DEVICE)
            node_show(*node);
    if (make_mount_point(resolver, resolver->dev, private_dev) < 0)
        return -1;
    return make_mount_point(resolver, resolver->proc, resolver->proc->marks[MARK_BOUNDARY]);
}

static int refuse(struct resolver *resolver, const struct match *match, const char *why)
{
    const struct node *symlink = walk_last_symlink(match->walk);
    if (symlink)
        return fail(resolver->error, "%s: %s, where the symlink %s leads, %s", match->rule->origin,
                    match->walk.end->path, symlink->path, why);
    return fail(resolver->error, "%s: %s %s", match->rule->origin, match->walk.end->path, why);
}

static int admit_device(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->walk.end;
    if (!node->is_sandbox_own && (node->presence == ABSENT || node_is(node, FILE_DEVICE)))
        return 1;
    if (!match->is_named)
        return 0;
    if (node->is_sandbox_own)
        return refuse(resolver, match, "is the sandbox's own; drop it from devices");
    return refuse(resolver, match,
                  "is no device; name each node, or use a glob such as /dev/dri/*");
}

/* Says whether any rule passes this device node through. */
static bool is_passed(const struct resolver *resolver, const struct node *device)
{
    FOR_EACH (allow, &resolver->allows)
        if (allow->mark == MARK_DEVICE && allow->match.walk.end == device)
            return true;
    return device->marks[MARK_DEVICE];
}

int admit_allow(struct resolver *resolver, const struct allow *allow)
{
    const struct match *match = &allow->match;
    const struct node *node = match->walk.end;
    bool is_write = allow->mark == MARK_ALLOW_WRITE;

    if (allow->mark == MARK_DEVICE)
        return admit_device(resolver, match);
    if (!is_system_path(node))
        /* A glob never opens /sys. */
        return !(is_write && node->marks[MARK_BOUNDARY] && !match->is_named);
    if (allow->mark == MARK_TMPFS)
        return refuse(resolver, match,
                      "cannot be a tmpfs: the sandbox's /dev and /proc are private already");
    if (node->is_sandbox_own || node == resolver->dev || (is_write && node == resolver->proc))
        return 0;
    if (node->presence == ABSENT)
        return 1;
    if (is_in(node, "/proc"))
        return is_write ? refuse(resolver, match,
                                 "is the whole host's and stays read-only; drop the rule")
                        : 1;
    if (is_passed(resolver, node))
        return 0;
    if (allow->is_socket && node_is(node, FILE_SOCKET))
        return 1;
    return refuse(resolver, match,
                  "is not in the sandbox's /dev; list the device nodes under devices");
}

/* People link a history file to /dev/null. A rule for the file does not mean the device. */
static bool is_symlink_to_null(const struct match *match)
{
    return strcmp(match->walk.end->path, "/dev/null") == 0 && walk_last_symlink(match->walk);
}

static const char cannot_deny_dev[] = "is the sandbox's own and cannot be denied; the host's "
                                      "devices are absent unless they are listed under devices";

int admit_deny_read(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->walk.end;
    if (is_symlink_to_null(match))
        return 0;
    if (node->is_sandbox_own && is_in(node, "/proc")) {
        if (resolver->policy->files.proc == PROC_NONE)
            return 0;
        return refuse(resolver, match,
                      "differs for each process and cannot be hidden alone; use proc = none");
    }
    if (node->is_sandbox_own || node == resolver->dev || strcmp(node->path, "/dev/null") == 0)
        return refuse(resolver, match, cannot_deny_dev);
    return 1;
}

static bool holds_device(const struct node *node)
{
    FOR_EACH (child, &node->children)
        if (holds_device(*child))
            return true;
    return node->marks[MARK_DEVICE] && state_of(node).visibility == VISIBILITY_DEVICE;
}

int admit_deny_write(struct resolver *resolver, const struct match *match)
{
    const struct node *node = match->walk.end;
    if (is_symlink_to_null(match))
        return 0;
    if (is_in(node, "/proc")) {
        resolver->proc_deny_write = match->rule->origin;
        return 0;
    }
    if (node->is_sandbox_own || node == resolver->dev)
        return refuse(resolver, match, cannot_deny_dev);
    if ((is_system_path(node) || node->marks[MARK_DEVICE]) && holds_device(node))
        return refuse(resolver, match,
                      "cannot be read-only: a device that opens can be written; use deny_read");
    return 1;
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

static bool is_files_then_dns(const char *sources)
{
    static const char *const wanted[] = {":", "files", "dns"};
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        sources = skip_blanks(sources);
        if (!starts_with(sources, wanted[i]))
            return false;
        sources += strlen(wanted[i]);
    }
    return strchr("#\n", *skip_blanks(sources)) != NULL;
}

/* Copies nsswitch.conf with "files dns" as the sources of hosts. Returns whether that changed
 * it. */
static bool rewrite_hosts_line(struct text *copy, const char *line)
{
    bool is_changed = false;
    while (*line) {
        size_t length = strcspn(line, "\n");
        length += line[length] == '\n';
        const char *key = skip_blanks(line);
        size_t key_length = strcspn(key, ": \t\n");
        if (key_length == strlen("hosts") && starts_with(key, "hosts") &&
            !is_files_then_dns(key + key_length)) {
            text_add(copy, "hosts: files dns\n");
            is_changed = true;
        } else {
            text_add_bytes(copy, line, length);
        }
        line += length;
    }
    return is_changed;
}

static const char *new_nsswitch(struct resolver *resolver, struct node *file)
{
    const char *original = tree_read(&resolver->tree, file), *content = NULL;
    struct text copy = {0};
    if (original && rewrite_hosts_line(&copy, original))
        content = plan_copy(resolver, copy.bytes);
    text_free(&copy);
    return content;
}

/* Without a search line, glibc takes one from the host name. An older musl then needs ndots. */
static const char *new_resolv_conf(struct resolver *resolver, struct node *file)
{
    (void)resolver, (void)file;
    return "nameserver 127.0.0.1\nsearch .\noptions ndots:0\n";
}

static const char *new_hosts(struct resolver *resolver, struct node *file)
{
    (void)file;
    const char *name = resolver->caller->host_name;
    if (!name || !*name || strpbrk(name, " \t\r\n#"))
        return "127.0.0.1 localhost\n::1 localhost\n";
    return arena_printf(&resolver->plan->arena,
                        "127.0.0.1 localhost\n::1 localhost\n127.0.0.1 %s\n", name);
}

/* Says whether the text has this id or this name, which may be NULL. A line of passwd(5) begins as
 * one of group(5) does, with a name, a password and an id, so one parser reads both. */
static bool has_entry(const char *text, unsigned id, const char *name)
{
    if (!*text) /* Older versions of fmemopen(3) refuse an empty buffer. */
        return false;
    FILE *stream = fmemopen((void *)text, strlen(text), "r");
    if (!stream)
        return true;
    const struct group *entry = fgetgrent(stream);
    while (entry && entry->gr_gid != id && !(name && strcmp(entry->gr_name, name) == 0))
        entry = fgetgrent(stream);
    (void)fclose(stream);
    return entry != NULL;
}

static const char *missing_newline(const char *text)
{
    return *text && text[strlen(text) - 1] != '\n' ? "\n" : "";
}

/* Returns one of the caller's variables, or NULL if it would not stay one field of one line. */
static const char *field_from(const struct resolver *resolver, const char *variable)
{
    const char *value = callers_variable(resolver, variable);
    for (const char *at = value; at && *at; at++)
        if (*at == ':' || iscntrl((unsigned char)*at))
            return NULL;
    return value;
}

static const char *path_from(const struct resolver *resolver, const char *variable,
                             const char *fallback)
{
    const char *path = field_from(resolver, variable);
    return path && *path == '/' ? path : fallback;
}

static const char *choose_user_name(struct resolver *resolver, const char *passwd)
{
    static const char *const variables[] = {"USER", "LOGNAME"};
    unsigned uid = resolver->caller->uid;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *name = field_from(resolver, variables[i]);
        /* These characters would start a comment or a directive of nss_compat. */
        if (name && !strchr("#+- ", *name) && !has_entry(passwd, uid, name))
            return name;
    }
    return arena_printf(&resolver->tree.arena, "user%u", uid);
}

/* Returns NULL if the command has the caller's home, or if passwd(5) cannot express its own. */
static const char *own_home(const struct resolver *resolver)
{
    const char *home = resolver->plan->home.directory;
    return home && !strpbrk(home, ":\n") ? home : NULL;
}

/* Java and ssh take the home directory from here, and ignore HOME. */
static const char *with_own_home(struct resolver *resolver, const char *text)
{
    const char *home = own_home(resolver);
    if (!home)
        return NULL;
    struct span field = passwd_home_field(text, resolver->caller->uid);
    if (!field.start || (field.length == strlen(home) && starts_with(field.start, home)))
        return NULL;
    return arena_printf(&resolver->plan->arena, "%.*s%s%s", (int)(field.start - text), text, home,
                        field.start + field.length);
}

/* The sockets of sssd, nslcd and systemd-userdbd cannot be reached from inside, so a user from a
 * directory service would have no name there, and ssh refuses to run without one. */
static const char *new_passwd(struct resolver *resolver, struct node *file)
{
    unsigned uid = resolver->caller->uid, gid = resolver->caller->gid;
    const char *text = tree_read(&resolver->tree, file);
    if (!text)
        return NULL;
    if (has_entry(text, uid, NULL))
        return with_own_home(resolver, text);
    const char *home = own_home(resolver) ? own_home(resolver) : path_from(resolver, "HOME", "/");
    resolver->added_user = choose_user_name(resolver, text);
    return arena_printf(&resolver->plan->arena, "%s%s%s:x:%u:%u::%s:%s\n", text,
                        missing_newline(text), resolver->added_user, uid, gid, home,
                        path_from(resolver, "SHELL", "/bin/sh"));
}

static const char *new_group(struct resolver *resolver, struct node *file)
{
    unsigned gid = resolver->caller->gid;
    const char *name = resolver->added_user, *text = tree_read(&resolver->tree, file);
    if (!text || has_entry(text, gid, NULL))
        return NULL;
    if (gid != resolver->caller->uid || has_entry(text, gid, name))
        name = arena_printf(&resolver->tree.arena, "group%u", gid);
    return arena_printf(&resolver->plan->arena, "%s%s%s:x:%u:\n", text, missing_newline(text), name,
                        gid);
}

static bool is_replaced(const struct resolver *resolver, const struct system_path *entry)
{
    if (entry->kind == SYSTEM_NETWORK_FILE)
        return resolver->policy->network.mode == NETWORK_FILTERED;
    return entry->kind == SYSTEM_USER_FILE ||
           (entry->kind == SYSTEM_GROUP_FILE && resolver->added_user);
}

/* The name itself is covered even if it is a symlink, so nothing depends on where that leads. */
int replace_system_files(struct resolver *resolver)
{
    struct tree *tree = &resolver->tree;
    for (const struct system_path *entry = system_paths; entry->path; entry++) {
        if (!is_replaced(resolver, entry))
            continue;
        struct path_walk walk = walk_on(tree, walk_at(tree->root), entry->path);
        struct node *name = walk.end;
        if (!walk_exists(walk) || node_is(name, FILE_DIRECTORY))
            continue;
        struct node *file = walk_follow(tree, walk).end;
        if (state_shows_host(state_of(file)) &&
            (name->is_shown || state_shows_host(state_of(name))))
            name->content = entry->rewrite(resolver, file);
        name->content_origin = entry->kind == SYSTEM_NETWORK_FILE ? "network mode filtered"
                               : resolver->added_user             ? "the caller has no entry"
                                                                  : "the command's home";
        if (name->content)
            node_keep(name);
    }
    return 0;
}

/* In the user namespace root's files seem to be nobody's, and ssh refuses to include such a
 * file. */
int hide_ssh_includes(struct resolver *resolver)
{
    if (resolver->caller->uid == 0)
        return 0;
    struct path_walk walk =
        walk_path(&resolver->tree, resolver->tree.root, "/etc/ssh/ssh_config.d");
    if (!walk_exists(walk) || walk.end->status.is_callers || !tree_list(&resolver->tree, walk.end))
        return 0;
    for (const struct directory_entry *entry = walk.end->entries; entry; entry = entry->next)
        if (pattern_matches("*.conf", entry->name))
            node_mark(walk.end, MARK_DENY_READ, "ssh would refuse these files");
    return 0;
}
