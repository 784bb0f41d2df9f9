/*
 * Builds the new root from the request's operations, in the order in which they were given.
 *
 * Paths are as the caller wrote them. A source is resolved on the host, with realpath. A
 * destination may lead through symlinks that came in with a bind, so each is resolved with
 * RESOLVE_IN_ROOT, and every file is then made or mounted on by descriptor. No symlink can make
 * this file create anything outside the new root (compare bubblewrap's CVE-2026-87766).
 *
 * --bind-data and --tmp-overlay need files that the command cannot reach by name. Those live on a
 * staging tmpfs, which the new root covers.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/bwrap/internal.h"

enum {
    LOOKUP_ATTEMPTS = 128,
    OPTION_SIZE_LIMIT = 256, /* fsconfig(2) takes no longer value. */
    NUMBER_SIZE = 24,
};

struct root_builder {
    const struct bwrap_request *request;
    int self;    /* This is the process's own directory in /proc. */
    int host;    /* This is the old root. */
    int root;    /* This is the topmost mount on "/". */
    int staging; /* It is -1 unless an operation needs it. */
    unsigned root_count, staged_count;
};

/* Sources. */

static int resolve_source(const char **source, struct error *error)
{
    const char *found = realpath(*source, NULL);
    if (!found)
        return fail_errno(error, "Can't find source path %s", *source);
    *source = found;
    return 0;
}

static int resolve_layers(struct overlay_layers *layers, struct error *error)
{
    if (layers->upper &&
        (resolve_source(&layers->upper, error) < 0 || resolve_source(&layers->work, error) < 0))
        return -1;
    for (const char **lower = layers->lower; *lower; lower++)
        if (resolve_source(lower, error) < 0)
            return -1;
    return 0;
}

/* A new /proc needs a PID namespace of the sandbox's own. Without one, the host's is bound. */
static void choose_proc(const struct bwrap_request *request, struct bwrap_op *op)
{
    bool has_own_pids = (request->unshared & CLONE_NEWPID) || request->pidns_fd != UNSET;
    if (op->kind == OP_FILE_SYSTEM && !has_own_pids && strcmp(op->source, "proc") == 0) {
        op->kind = OP_BIND;
        op->source = "/proc";
    }
}

/*
 * An optional source that does not exist becomes NULL.
 *
 * A magic link in /proc can lead to a file that has no path, such as a namespace; see symlink(7).
 * realpath(3) then fails with ENOENT, but open(2) works. bubblewrap binds such a source only for
 * the -try options, and Flatpak relies on that for /proc/self/ns/user.
 */
static int resolve_bind_source(struct bwrap_op *op, struct error *error)
{
    if (resolve_source(&op->source, error) == 0)
        return 0;
    if (!(op->flags & OP_OPTIONAL) || error->errno_value != ENOENT)
        return -1;
    op->fd = open(op->source, O_PATH | O_CLOEXEC);
    if (op->fd >= 0)
        op->kind = OP_BIND_MAGIC;
    else if (errno != ENOENT)
        return fail_errno(error, "Can't find source path %s", op->source);
    op->source = NULL;
    return 0;
}

/*
 * Rewrites the sources in the child's copy of the request. This must precede the first mount on
 * "/", after which ".." in a source could lead into the new root.
 */
static int resolve_sources(const struct bwrap_request *request, struct error *error)
{
    /* Callers mask files by the thousand with one source, so the last answer is remembered. */
    const char *last_given = "", *last_found = NULL;
    FOR_EACH (op, &request->ops) {
        choose_proc(request, op);
        if (op->layers && resolve_layers(op->layers, error) < 0)
            return -1;
        if (op->kind != OP_BIND && op->kind != OP_BIND_FD)
            continue;
        const char *given = op->source;
        if (last_found && strcmp(given, last_given) == 0)
            op->source = last_found;
        else if (resolve_bind_source(op, error) < 0)
            return -1;
        last_given = given;
        last_found = op->source;
    }
    return 0;
}

/* Destinations. */

/* openat2(2) gives EAGAIN for ".." if anything on the machine is renamed or mounted meanwhile. */
static int look_up(const struct root_builder *builder, const char *path, unsigned flags)
{
    for (int attempt = 1;; attempt++) {
        int fd = open_resolved(builder->root, path, flags | O_PATH | O_CLOEXEC, 0,
                               RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
        if (fd >= 0 || errno != EAGAIN || attempt == LOOKUP_ATTEMPTS)
            return fd;
    }
}

/* Like mkdir -p. `path` is cut short at each slash in turn. Returns the last directory. */
static int make_directories(const struct root_builder *builder, char *path, mode_t mode)
{
    SCOPED_FD directory = look_up(builder, "/", O_DIRECTORY);
    for (char *name = path + 1, *end; directory >= 0 && (end = strchr(name, '/')); name = end + 1) {
        *end = '\0';
        if (*name && mkdirat(directory, name, mode) < 0 && errno != EEXIST)
            return -1;
        close_fd(&directory);
        directory = look_up(builder, path, O_DIRECTORY);
        *end = '/';
    }
    return take_fd(&directory);
}

/* Returns the directory that contains the destination, which is made if it is missing. */
static int ensure_parent(const struct root_builder *builder, const struct bwrap_op *op,
                         struct error *error)
{
    char path[PATH_MAX];
    if (strlen(op->path) >= sizeof path)
        return fail(error, "Can't mkdir parents for a path of more than %d bytes", PATH_MAX - 1);
    (void)snprintf(path, sizeof path, "%.*s/", (int)path_parent_length(op->path), op->path);
    int parent = look_up(builder, path, O_DIRECTORY);
    if (parent < 0 && errno == ENOENT)
        parent = make_directories(builder, path, op->parent_mode);
    return parent < 0 ? fail_errno(error, "Can't mkdir parents for %s", op->path) : parent;
}

enum node_type { NODE_EXISTING, NODE_FILE, NODE_DIRECTORY };

static int create_destination(const struct root_builder *builder, const struct bwrap_op *op,
                              enum node_type type, struct error *error)
{
    const char *name = path_last_name(op->path);
    SCOPED_FD parent = ensure_parent(builder, op, error);
    if (parent < 0)
        return -1;
    int made = 0;
    if (type == NODE_DIRECTORY)
        made = mkdirat(parent, name, op->kind == OP_DIR ? op->mode : 0755);
    else if (type == NODE_FILE)
        made = mknodat(parent, name, S_IFREG | 0444, 0);
    int target = made < 0 && errno != EEXIST ? -1 : look_up(builder, op->path, O_NOFOLLOW);
    return target < 0 ? fail_errno(error, "Can't create file %s", op->path) : target;
}

/* Returns an O_PATH descriptor of the destination, which is made if it is missing. */
static int ensure_destination(const struct root_builder *builder, const struct bwrap_op *op,
                              enum node_type type, struct error *error)
{
    struct stat status;
    SCOPED_FD target = look_up(builder, op->path, O_NOFOLLOW);
    if (target < 0)
        target = create_destination(builder, op, type, error);
    if (target < 0)
        return -1;
    if (fstat(target, &status) < 0)
        return fail_errno(error, "Can't examine %s", op->path);
    if (S_ISLNK(status.st_mode) && op->kind != OP_DIR)
        return fail(error, "Can't mount on symlink destination %s", op->path);
    if (type == NODE_DIRECTORY && !S_ISDIR(status.st_mode))
        return fail(error, "Destination is not a directory %s", op->path);
    if (type == NODE_FILE && S_ISDIR(status.st_mode))
        return fail(error, "Destination is not a file %s", op->path);
    return take_fd(&target);
}

static int replace_root(struct root_builder *builder, int *mount)
{
    if (*mount < 0 || root_attach(*mount, builder->root_count == 0) < 0)
        return -1;
    close_fd(&builder->root);
    builder->root = take_fd(mount);
    builder->root_count++;
    return 0;
}

/* A final symlink is never followed, so only a path that ends in "/", "." or ".." can be "/". */
static bool is_root(const struct root_builder *builder, const char *path, int target)
{
    const char *name = path_last_name(path);
    if (*name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
        return false;
    return strcmp(path, "/") == 0 || mount_is_at(builder->root, target, "") == 1;
}

/* Attaches and closes a detached mount. A `mount` of -1 passes its failure on, with its errno. */
static int attach(struct root_builder *builder, const struct bwrap_op *op, int target, int mount)
{
    SCOPED_FD owned = mount;
    if (owned < 0)
        return -1;
    if (is_root(builder, op->path, target))
        return replace_root(builder, &owned);
    return mount_attach(owned, target, "");
}

/* Mounts. */

static unsigned attributes_of(const struct bwrap_op *op)
{
    return MOUNT_ATTR_NOSUID | (op->flags & OP_DEVICES ? 0 : MOUNT_ATTR_NODEV) |
           (op->flags & OP_READ_ONLY ? MOUNT_ATTR_RDONLY : 0);
}

static int ensure_bind_destination(const struct root_builder *builder, const struct bwrap_op *op,
                                   struct error *error)
{
    struct stat source;
    if (stat(op->source, &source) < 0)
        return fail_errno(error, "Can't find source path %s", op->source);
    return ensure_destination(builder, op, S_ISDIR(source.st_mode) ? NODE_DIRECTORY : NODE_FILE,
                              error);
}

static int fail_to_bind(const struct bwrap_op *op, struct error *error)
{
    return fail_errno(error, "Can't bind mount on %s", op->path);
}

static int bind_path(struct root_builder *builder, const struct bwrap_op *op, struct error *error)
{
    if (!op->source)
        return 0; /* It is optional, and missing. */
    SCOPED_FD target = ensure_bind_destination(builder, op, error);
    if (target < 0)
        return -1;
    int mount = mount_copy_path(builder->host, op->source, attributes_of(op));
    return attach(builder, op, target, mount) < 0 ? fail_to_bind(op, error) : 0;
}

/* open_tree refuses a descriptor from another mount namespace, so the file is found by name. */
static int bind_fd(struct root_builder *builder, const struct bwrap_op *op, struct error *error)
{
    struct stat wanted, found;
    SCOPED_FD target = ensure_bind_destination(builder, op, error);
    if (target < 0)
        return -1;
    SCOPED_FD mount = mount_copy_path(builder->host, op->source, attributes_of(op));
    if (mount < 0 || fstat(mount, &found) < 0 || fstat(op->fd, &wanted) < 0)
        return fail_to_bind(op, error);
    if (!is_same_file(&found, &wanted))
        return fail(error, "Can't bind mount on %s: another file is now at %s", op->path,
                    op->source);
    return attach(builder, op, target, take_fd(&mount)) < 0 ? fail_to_bind(op, error) : 0;
}

static int bind_magic(struct root_builder *builder, const struct bwrap_op *op, struct error *error)
{
    SCOPED_FD source = op->fd;
    SCOPED_FD target = ensure_destination(builder, op, NODE_FILE, error);
    if (target < 0)
        return -1;
    int mount = mount_copy(source, "", attributes_of(op));
    return attach(builder, op, target, mount) < 0 ? fail_to_bind(op, error) : 0;
}

static int copy_data(int file, const struct bwrap_op *op, struct error *error)
{
    for (;;) {
        char block[16384];
        ssize_t length = read(op->fd, block, sizeof block);
        if (length == 0)
            return 0;
        if (length < 0 || write_all(file, block, (size_t)length) < 0)
            return fail_errno(error, "Can't write data to file %s", op->path);
    }
}

static void name_staged_file(struct root_builder *builder, char name[static NUMBER_SIZE])
{
    (void)snprintf(name, NUMBER_SIZE, "%u", builder->staged_count);
    builder->staged_count++;
}

static int bind_data(struct root_builder *builder, const struct bwrap_op *op, struct error *error)
{
    char name[NUMBER_SIZE];
    SCOPED_FD target = ensure_destination(builder, op, NODE_FILE, error);
    if (target < 0)
        return -1;
    name_staged_file(builder, name);
    SCOPED_FD file =
        openat(builder->staging, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, op->mode);
    if (file < 0)
        return fail_errno(error, "Can't keep the data for %s", op->path);
    if (copy_data(file, op, error) < 0)
        return -1;
    int mount = mount_copy(builder->staging, name, attributes_of(op));
    return attach(builder, op, target, mount) < 0 ? fail_to_bind(op, error) : 0;
}

static int new_tmpfs(const struct root_builder *builder, mode_t mode, uint64_t size)
{
    char mode_text[NUMBER_SIZE], size_text[NUMBER_SIZE];
    (void)snprintf(mode_text, sizeof mode_text, "%o", mode);
    (void)snprintf(size_text, sizeof size_text, "%llu", (unsigned long long)size);
    const char *label = builder->request->file_label;
    const char *context = label ? "context" : NULL;
    const char *options[] = {"size", size_text, "mode", mode_text, context, label, NULL};
    return mount_new("tmpfs", size ? options : options + 2, MOUNT_NOSUID_NODEV);
}

static int mount_tmpfs(struct root_builder *builder, const struct bwrap_op *op, struct error *error)
{
    SCOPED_FD target = ensure_destination(builder, op, NODE_DIRECTORY, error);
    if (target < 0)
        return -1;
    if (attach(builder, op, target, new_tmpfs(builder, op->mode, op->size)) < 0)
        return fail_errno(error, "Can't mount tmpfs on %s", op->path);
    return 0;
}

static int mount_devpts(struct root_builder *builder, const struct bwrap_op *op,
                        struct error *error)
{
    SCOPED_FD target = ensure_destination(builder, op, NODE_DIRECTORY, error);
    if (target < 0)
        return -1;
    if (attach(builder, op, target, mount_new_devpts()) < 0)
        return fail_errno(error, "Can't mount %s", op->path);
    return 0;
}

static int mount_file_system(struct root_builder *builder, const struct bwrap_op *op,
                             struct error *error)
{
    bool is_proc = strcmp(op->source, "proc") == 0;
    SCOPED_FD target = ensure_destination(builder, op, NODE_DIRECTORY, error);
    if (target < 0)
        return -1;
    int mount = mount_new(op->source, NULL, is_proc ? MOUNT_NOSUID_NODEV | MOUNT_ATTR_NOEXEC : 0);
    if (attach(builder, op, target, mount) < 0)
        return fail_errno(error, "Can't mount %s on %s", op->source, op->path);
    return 0;
}

static int remount_read_only(struct root_builder *builder, const struct bwrap_op *op,
                             struct error *error)
{
    SCOPED_FD target = ensure_destination(builder, op, NODE_EXISTING, error);
    if (target < 0)
        return -1;
    if (mount_restrict(target, MOUNT_RO_NOSUID_NODEV) < 0)
        return fail_errno(error, "Can't remount readonly on %s", op->path);
    return 0;
}

static int cover_read_only(struct root_builder *builder, const struct bwrap_op *op,
                           struct error *error)
{
    const char *name = path_last_name(op->path);
    SCOPED_FD parent = ensure_parent(builder, op, error);
    if (parent < 0)
        return -1;
    bool is_writable = faccessat(parent, name, W_OK, 0) == 0;
    if (!is_writable && (errno == ENOENT || errno == EACCES || errno == EROFS))
        return 0;
    SCOPED_FD mount = mount_copy(parent, name, MOUNT_RO_NOSUID_NODEV);
    if (mount < 0 || mount_attach(mount, parent, name) < 0)
        return fail_errno(error, "Can't make %s read-only", op->path);
    return 0;
}

/* Overlays. */

/* The kernel gets each layer as a name in /proc/self/fd, which is short and needs no quoting. */
struct overlay {
    int_array fds;
    string_array options;
    struct text lower; /* It has the names, with colons between them. */
    struct arena arena;
};

static const char *name_layer(struct overlay *overlay, int fd)
{
    if (fd < 0)
        return NULL;
    ARRAY_PUSH(&overlay->fds, fd);
    return arena_printf(&overlay->arena, "%d", fd);
}

static int add_option(struct overlay *overlay, const char *name, const char *value)
{
    ARRAY_PUSH(&overlay->options, name);
    ARRAY_PUSH(&overlay->options, value);
    return value ? 0 : -1;
}

/* Without a path, the directory is a new one on the staging tmpfs. */
static int add_writable(struct overlay *overlay, struct root_builder *builder, const char *option,
                        const char *path)
{
    char name[NUMBER_SIZE];
    if (!path) {
        name_staged_file(builder, name);
        if (mkdirat(builder->staging, name, 0755) < 0)
            return -1;
    }
    int fd = path ? open_within(builder->host, path) : open_within(builder->staging, name);
    return add_option(overlay, option, name_layer(overlay, fd));
}

/* One option for each layer needs Linux 6.8, so that form is kept for lists too long for one. */
static int add_lower(struct overlay *overlay, const struct root_builder *builder,
                     const char *const *paths)
{
    size_t before = overlay->options.count;
    for (; *paths; paths++) {
        const char *name = name_layer(overlay, open_within(builder->host, *paths));
        if (add_option(overlay, "lowerdir+", name) < 0)
            return -1;
        text_printf(&overlay->lower, "%s%s", overlay->lower.length ? ":" : "", name);
    }
    if (overlay->lower.length >= OPTION_SIZE_LIMIT)
        return 0;
    overlay->options.count = before;
    return add_option(overlay, "lowerdir", overlay->lower.bytes);
}

static int make_overlay(struct overlay *overlay, struct root_builder *builder,
                        const struct bwrap_op *op)
{
    const struct overlay_layers *layers = op->layers;
    if (!(op->flags & OP_READ_ONLY) &&
        (add_writable(overlay, builder, "upperdir", layers->upper) < 0 ||
         add_writable(overlay, builder, "workdir", layers->work) < 0))
        return -1;
    if (add_lower(overlay, builder, layers->lower) < 0 || fchdir(builder->self) < 0 ||
        chdir("fd") < 0)
        return -1;
    add_option(overlay, "userxattr", "");
    ARRAY_PUSH(&overlay->options, NULL);
    return mount_new("overlay", overlay->options.items, MOUNT_NOSUID_NODEV);
}

static int mount_overlay(struct root_builder *builder, const struct bwrap_op *op,
                         struct error *error)
{
    struct overlay overlay = {0};
    SCOPED_FD target = ensure_destination(builder, op, NODE_DIRECTORY, error);
    if (target < 0)
        return -1;
    int result = attach(builder, op, target, make_overlay(&overlay, builder, op));
    if (result < 0)
        fail(error, "Can't make overlay mount on %s: %s", op->path,
             errno == ELOOP ? "Overlay directories may not overlap" : strerror(errno));
    FOR_EACH (fd, &overlay.fds)
        close(*fd);
    ARRAY_FREE(&overlay.fds);
    ARRAY_FREE(&overlay.options);
    text_free(&overlay.lower);
    arena_free(&overlay.arena);
    return result;
}

/* Files. These change whatever is mounted at the destination, even a directory of the host's. */

static const char *name_in_parent(const struct bwrap_op *op)
{
    const char *name = path_last_name(op->path);
    return *name ? name : ".";
}

static int make_directory(struct root_builder *builder, const struct bwrap_op *op,
                          struct error *error)
{
    SCOPED_FD directory = ensure_destination(builder, op, NODE_DIRECTORY, error);
    return directory < 0 ? -1 : 0;
}

static int make_symlink(struct root_builder *builder, const struct bwrap_op *op,
                        struct error *error)
{
    char existing[PATH_MAX] = "";
    SCOPED_FD parent = ensure_parent(builder, op, error);
    if (parent < 0)
        return -1;
    if (symlinkat(op->source, parent, name_in_parent(op)) == 0)
        return 0;
    if (errno != EEXIST)
        return fail_errno(error, "Can't make symlink at %s", op->path);
    if (readlinkat(parent, name_in_parent(op), existing, sizeof existing - 1) < 0)
        fail(error, "destination exists and is not a symlink");
    else if (strcmp(existing, op->source) != 0)
        fail(error, "existing destination is %s", existing);
    else
        return 0;
    return fail_within(error, "Can't make symlink at %s", op->path);
}

static int make_file(struct root_builder *builder, const struct bwrap_op *op, struct error *error)
{
    SCOPED_FD parent = ensure_parent(builder, op, error);
    if (parent < 0)
        return -1;
    SCOPED_FD file =
        openat(parent, name_in_parent(op),
               O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC, op->mode);
    if (file < 0)
        return fail_errno(error, "Can't create file %s", op->path);
    return copy_data(file, op, error);
}

static int change_mode(struct root_builder *builder, const struct bwrap_op *op, struct error *error)
{
    char name[NUMBER_SIZE];
    SCOPED_FD target = look_up(builder, op->path, O_NOFOLLOW);
    if (target < 0)
        return fail_errno(error, "Can't open %s", op->path);
    (void)snprintf(name, sizeof name, "fd/%d", target); /* fchmod takes no O_PATH descriptor. */
    if (fchmodat(builder->self, name, op->mode, 0) < 0)
        return fail_errno(error, "Can't chmod %#o %s", op->mode, op->path);
    return 0;
}

/* The whole. */

static int (*const performers[])(struct root_builder *builder, const struct bwrap_op *op,
                                 struct error *error) = {
    [OP_BIND] = bind_path,           [OP_BIND_FD] = bind_fd,
    [OP_BIND_DATA] = bind_data,      [OP_TMPFS] = mount_tmpfs,
    [OP_DEVPTS] = mount_devpts,      [OP_FILE_SYSTEM] = mount_file_system,
    [OP_OVERLAY] = mount_overlay,    [OP_REMOUNT_RO] = remount_read_only,
    [OP_COVER_RO] = cover_read_only, [OP_DIR] = make_directory,
    [OP_SYMLINK] = make_symlink,     [OP_FILE] = make_file,
    [OP_CHMOD] = change_mode,        [OP_BIND_MAGIC] = bind_magic,
};

static int start_empty_root(struct root_builder *builder, struct error *error)
{
    SCOPED_FD mount = new_tmpfs(builder, 0755, 0);
    return replace_root(builder, &mount) < 0 ? fail_refused(error, "Can't mount tmpfs on /") : 0;
}

static bool needs_staging(const struct bwrap_request *request)
{
    FOR_EACH (op, &request->ops)
        if (op->kind == OP_BIND_DATA || op->kind == OP_OVERLAY)
            return true;
    return false;
}

/* open_tree(2) clones only from an attached, bindable mount, so this one gets a root to sit on. */
static int mount_staging(struct root_builder *builder, struct error *error)
{
    if (start_empty_root(builder, error) < 0)
        return -1;
    builder->staging = mount_new("tmpfs", NULL, MOUNT_NOSUID_NODEV);
    if (builder->staging < 0 || mkdirat(builder->root, "staging", 0) < 0 ||
        mount_attach(builder->staging, builder->root, "staging") < 0)
        return fail_errno(error, "Can't mount the staging tmpfs");
    return 0;
}

static int perform_all(struct root_builder *builder, struct error *error)
{
    if (needs_staging(builder->request) && mount_staging(builder, error) < 0)
        return -1;
    if (start_empty_root(builder, error) < 0)
        return -1;
    FOR_EACH (op, &builder->request->ops)
        if (performers[op->kind](builder, op, error) < 0)
            return -1;
    return 0;
}

int bwrap_build_root(const struct bwrap_request *request, int self, struct error *error)
{
    struct root_builder builder = {.request = request, .self = self, .root = -1, .staging = -1};
    builder.host = open("/", O_PATH | O_CLOEXEC);
    if (builder.host < 0)
        return fail_errno(error, "Can't open /");
    mode_t callers_umask = umask(0);
    if (resolve_sources(request, error) < 0 || perform_all(&builder, error) < 0)
        return -1;
    umask(callers_umask);
    close_fd(&builder.host);
    if (root_enter(builder.root, builder.root_count == 1) < 0)
        return fail_refused(error, "Can't enter the new root");
    return chdir("/") < 0 ? fail_errno(error, "Can't chdir to /") : 0;
}
