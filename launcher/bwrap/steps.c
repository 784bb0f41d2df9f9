/* The options that build the file tree, each as the steps of a Plan. */
#include <string.h>
#include <sys/stat.h>

#include "launcher/bwrap/options.h"

enum { ALL_MODE_BITS = 07777 };

/* Folders on the way are closed to whom `mode` gives nothing. A bind has no mode, so 0700. */
static mode_t parent_mode_for(mode_t mode)
{
    return S_IRWXU | (mode & S_IRWXG ? S_IRGRP | S_IXGRP : 0) |
           (mode & S_IRWXO ? S_IROTH | S_IXOTH : 0);
}

/* The last value is the destination. A final slash would make the kernel follow a link there. */
static const char *destination(const struct use *use)
{
    const char *path = use->values[bwrap_option_value_count(use->option) - 1];
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    return arena_printf(&use->request->arena, "%s%.*s", length && path[0] == '/' ? "" : "/",
                        (int)length, path);
}

static int add(const struct use *use, struct step step)
{
    step.flags |= STEP_AS_TYPED | use->option->detail;
    step.path = step.path ? step.path : destination(use);
    step.parent_mode = step.parent_mode ? step.parent_mode : parent_mode_for(step.mode);
    ARRAY_PUSH(&use->request->steps, step);
    return 0;
}

static int add_beneath(const struct use *use, const char *name, struct step step)
{
    step.path = arena_printf(&use->request->arena, "%s/%s", destination(use), name);
    return add(use, step);
}

static int use_mode(const struct use *use)
{
    int mode = bwrap_number(use->values[0], 8, ALL_MODE_BITS);
    return mode < 0 ? fail(use->error, "%s takes an octal argument <= 07777", use->option->name)
                    : mode;
}

static mode_t take_mode(const struct use *use, mode_t usual)
{
    int given = use->request->next_mode;
    use->request->next_mode = UNSET;
    return given == UNSET ? usual : (mode_t)given;
}

int apply_perms(const struct use *use)
{
    if (use->request->next_mode != UNSET)
        return fail(use->error, "--perms given twice for the same action");
    use->request->next_mode = use_mode(use);
    return use->request->next_mode < 0 ? -1 : 0;
}

int apply_size(const struct use *use)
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

int apply_bind(const struct use *use)
{
    return add(use, (struct step){.kind = STEP_BIND, .source = use->values[0]});
}

static int add_from_descriptor(const struct use *use, enum step_kind kind, mode_t mode)
{
    int fd = use_descriptor(use);
    return fd < 0 ? -1 : add(use, (struct step){.kind = kind, .fd = fd, .mode = mode});
}

int apply_bind_fd(const struct use *use)
{
    int fd = use_descriptor(use);
    if (fd < 0)
        return -1;
    const char *source = arena_printf(&use->request->arena, "/proc/self/fd/%d", fd);
    return add(use, (struct step){.kind = STEP_BIND_OPEN, .source = source, .fd = fd});
}

int apply_file(const struct use *use)
{
    return add_from_descriptor(use, STEP_COPY, take_mode(use, 0666));
}

int apply_bind_data(const struct use *use)
{
    return add_from_descriptor(use, STEP_BIND_COPY, take_mode(use, 0600));
}

int apply_remount(const struct use *use)
{
    return add(use, (struct step){.kind = STEP_SEAL});
}

int apply_overlay_source(const struct use *use)
{
    ARRAY_PUSH(&use->request->next_layers, use->values[0]);
    return 0;
}

int apply_overlay(const struct use *use)
{
    struct request *request = use->request;
    size_t count = request->next_layers.count;
    bool is_read_only = use->option->detail & STEP_READ_ONLY;
    if (count < (is_read_only ? 2 : 1))
        return fail(use->error, "%s requires at least %s --overlay-src", use->option->name,
                    is_read_only ? "two" : "one");
    struct layers *layers = arena_allocate(&request->arena, sizeof *layers);
    layers->lower = arena_allocate(&request->arena, (count + 1) * sizeof *layers->lower);
    for (size_t i = 0; i < count; i++)
        layers->lower[i] = request->next_layers.items[count - 1 - i];
    request->next_layers.count = 0;
    if (bwrap_option_value_count(use->option) > 1) {
        layers->upper = use->values[0];
        layers->work = use->values[1];
    }
    return add(use, (struct step){.kind = STEP_OVERLAY, .layers = layers});
}

int apply_file_system(const struct use *use)
{
    const char *type = use->option->name + strlen("--");
    return add(use, (struct step){.kind = STEP_FILE_SYSTEM, .source = type});
}

int apply_proc(const struct use *use)
{
    static const char *const knobs[] = {"sys", "sysrq-trigger", "irq", "bus"};
    apply_file_system(use);
    for (size_t i = 0; i < COUNT_OF(knobs); i++)
        add_beneath(use, knobs[i], (struct step){.kind = STEP_FREEZE});
    return 0;
}

int apply_dev(const struct use *use)
{
    const struct {
        const char *name;
        enum step_kind kind;
        const char *source;
    } entries[] = {
        {"null", STEP_BIND, "/dev/null"},
        {"zero", STEP_BIND, "/dev/zero"},
        {"full", STEP_BIND, "/dev/full"},
        {"random", STEP_BIND, "/dev/random"},
        {"urandom", STEP_BIND, "/dev/urandom"},
        {"tty", STEP_BIND, "/dev/tty"},
        {"stdin", STEP_HAVE_LINK, "/proc/self/fd/0"},
        {"stdout", STEP_HAVE_LINK, "/proc/self/fd/1"},
        {"stderr", STEP_HAVE_LINK, "/proc/self/fd/2"},
        {"fd", STEP_HAVE_LINK, "/proc/self/fd"},
        {"core", STEP_HAVE_LINK, "/proc/kcore"},
        {"shm", STEP_HAVE_FOLDER, NULL},
        {"pts", STEP_DEVPTS, NULL},
        {"ptmx", STEP_HAVE_LINK, "pts/ptmx"},
        {"console", STEP_BIND, use->request->terminal},
    };
    add(use, (struct step){.kind = STEP_TMPFS, .mode = 0755, .parent_mode = parent_mode_for(0)});
    for (size_t i = 0; i < COUNT_OF(entries) - !use->request->terminal; i++)
        add_beneath(use, entries[i].name,
                    (struct step){.kind = entries[i].kind,
                                  .source = entries[i].source,
                                  .flags = STEP_DEVICES,
                                  .mode = 0755});
    return 0;
}

int apply_tmpfs(const struct use *use)
{
    uint64_t size = use->request->next_size;
    use->request->next_size = 0;
    return add(use, (struct step){.kind = STEP_TMPFS, .mode = take_mode(use, 0755), .size = size});
}

int apply_dir(const struct use *use)
{
    return add(use, (struct step){.kind = STEP_HAVE_FOLDER, .mode = take_mode(use, 0755)});
}

int apply_symlink(const struct use *use)
{
    return add(use, (struct step){.kind = STEP_HAVE_LINK, .source = use->values[0]});
}

int apply_chmod(const struct use *use)
{
    int mode = use_mode(use);
    return mode < 0 ? -1 : add(use, (struct step){.kind = STEP_CHMOD, .mode = (mode_t)mode});
}
