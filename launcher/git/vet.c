/*
 * Makes one git directory as harmless as a fresh clone. Git takes any directory with a HEAD and
 * either a commondir or objects and refs for one, whatever its name. As the walk comes to them all,
 * no .git file or symlink has to be followed.
 *
 * A file is the user's own if its ctime is older than the run, since writing or renaming it would
 * have changed that. But a command could also leave a config in one run and build a git directory
 * around it in the next. So an old file is trusted only where an earlier run would have vetted it:
 * two of git's usual entries are enough to have a directory vetted, and two old ones prove that it
 * was. Likewise, a directory with git's sample hooks is vetted wherever it is.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/git/git.h"

#define ASIDE ".nsbox-aside"
#define SAMPLE_HOOK "pre-applypatch.sample"

enum { MAX_LISTED = 400, MAX_COMMAND = 900, MAX_SHOWN_PATH = 500 };

enum entry { HEAD, OBJECTS, REFS, COMMONDIR, DESCRIPTION, INFO, BRANCHES, ENTRY_COUNT };

/* Each pair of witnesses includes HEAD or a directory, which the walk relies on. */
static const struct {
    const char *name;
    mode_t witness_type; /* 0 if it is none */
} entries[ENTRY_COUNT] = {
    [HEAD] = {"HEAD", S_IFREG},
    [OBJECTS] = {"objects", S_IFDIR},
    [REFS] = {"refs", S_IFDIR},
    [COMMONDIR] = {"commondir", 0},
    [DESCRIPTION] = {"description", S_IFREG},
    [INFO] = {"info", S_IFDIR},
    [BRANCHES] = {"branches", S_IFDIR},
};

typedef ARRAY(const struct git_setting *) git_settings;

struct vetting {
    const struct git_audit *audit;
    const char *path;
    int fd;
    bool is_git_directory, was_git_directory; /* now, and for certain before the run */
    bool was_vetted;                          /* by any earlier run that could write to it */
    struct text what, restore;                /* for the notice */
    struct arena arena;
};

/* A file in the git directory or in one of its subdirectories. */
struct item {
    int parent;
    const char *name;
    const char *path; /* from the git directory */
    struct stat status;
};

/* Case is ignored, since some file systems ignore it. */
bool git_is_telling_name(const char *name)
{
    int first = name[0] | 0x20;
    for (size_t i = 0; i < ENTRY_COUNT; i++)
        if (first == (entries[i].name[0] | 0x20) && strcasecmp(name, entries[i].name) == 0)
            return true;
    return first == 'p' && strcasecmp(name, SAMPLE_HOOK) == 0;
}

static bool look(int directory, const char *name, struct stat *status)
{
    return fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool is_fresh(const struct vetting *vetting, const struct item *item)
{
    return git_changed_since(vetting->audit->start, &item->status);
}

/* False if it is absent, a placeholder, read-only for the command, or exempt. */
static bool find_item(struct vetting *vetting, int parent, const char *path, struct item *item)
{
    const struct git_audit *audit = vetting->audit;
    const char *slash = strrchr(path, '/');
    *item = (struct item){.parent = parent, .name = slash ? slash + 1 : path, .path = path};
    if (!look(parent, item->name, &item->status) || S_ISSOCK(item->status.st_mode))
        return false;
    bool is_loose_hook = starts_with(path, "./");
    const char *whole =
        arena_printf(&vetting->arena, "%s/%s", vetting->path[1] ? vetting->path : "",
                     is_loose_hook ? item->name : path);
    const char *name = arena_printf(&vetting->arena, ".git/%s", is_loose_hook ? "hooks" : path);
    /* No zone's path is longer, and plan_rule takes a search for each name. */
    const char *start = arena_copy_part(&vetting->arena, whole, strnlen(whole, 2 * PATH_MAX));
    return git_zone_is_writable(plan_rule(audit->plan, start)) &&
           !audit->is_exempt(audit->plan, whole, name);
}

static void note(struct vetting *vetting, const char *what)
{
    if (vetting->what.length > MAX_LISTED)
        return;
    text_printf(&vetting->what, "%s%.100s", vetting->what.length ? ", " : "", what);
    if (vetting->what.length > MAX_LISTED)
        text_add(&vetting->what, " and any more");
}

/* The command may have taken the plain name, but cannot foresee a random one. */
static const char *free_suffix(struct vetting *vetting, const struct item *item)
{
    struct stat status;
    unsigned long long number = 0;
    if (!look(item->parent, arena_printf(&vetting->arena, "%s" ASIDE, item->name), &status))
        return ASIDE;
    if (getrandom(&number, sizeof number, 0) < 0)
        number = (unsigned long long)vetting->audit->start.tv_nsec;
    return arena_printf(&vetting->arena, ASIDE "-%llx", number);
}

/* A new file, since the old one may be a hard link to any other. */
static int write_anew(const struct item *item, const struct text *text)
{
    SCOPED_FD file =
        openat(item->parent, item->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || write_all(file, text->bytes, text->length) < 0)
        return -1;
    (void)fchmod(file, item->status.st_mode & 0666); /* Not every file system has modes. */
    return 0;
}

/* Renames the item, and puts the replacement in its place unless that is NULL. */
static void set_aside(struct vetting *vetting, const struct item *item,
                      const struct text *replacement)
{
    const char *suffix = free_suffix(vetting, item);
    const char *aside = arena_printf(&vetting->arena, "%s%s", item->name, suffix);
    struct stat parent;
    bool is_opened = fstat(item->parent, &parent) == 0 && !(parent.st_mode & S_IWUSR) &&
                     fchmod(item->parent, (parent.st_mode & 07777) | S_IWUSR) == 0;
    if (renameat(item->parent, item->name, item->parent, aside) < 0) {
        git_notice(vetting->audit, "cannot set aside %s in %.1024s, so do not run git there: %s",
                   item->path, vetting->path, strerror(errno));
    } else {
        if (replacement && write_anew(item, replacement) < 0)
            git_notice(vetting->audit, "cannot write the harmless part of %s in %.1024s: %s",
                       item->path, vetting->path, strerror(errno));
        text_add(&vetting->restore, " && mv ");
        git_add_word(&vetting->restore, arena_printf(&vetting->arena, "%s%s", item->path, suffix));
        text_add(&vetting->restore, " ");
        git_add_word(&vetting->restore, item->path);
    }
    if (is_opened)
        (void)fchmod(item->parent, parent.st_mode & 07777);
}

static void set_aside_whole(struct vetting *vetting, const struct item *item)
{
    note(vetting, item->path);
    set_aside(vetting, item, NULL);
}

static bool is_this_directory(const struct vetting *vetting, int fd)
{
    struct stat one, other;
    return fstat(fd, &one) == 0 && fstat(vetting->fd, &other) == 0 && is_same_file(&one, &other);
}

/*
 * A checkout writes wherever core.worktree leads. A symlink or a rename can change that place while
 * the config stays as it is, so even a trusted one must not have come to lead out of the trees.
 */
static bool is_own_work_tree(struct vetting *vetting, const char *value, bool is_trusted)
{
    const struct plan *plan = vetting->audit->plan;
    if (is_trusted && *value == '/' && !git_zone_is_writable(plan_rule(plan, value)))
        return true;
    SCOPED_FD work_tree = git_find_directory(vetting->fd, value);
    if (work_tree < 0)
        return is_trusted || (errno == ENOENT && *value != '/');
    SCOPED_FD named = git_find_directory(work_tree, ".git");
    SCOPED_FD pointed = git_follow_pointer(work_tree, ".git", "gitdir: ");
    if (is_this_directory(vetting, named) || is_this_directory(vetting, pointed))
        return true;
    char path[PATH_MAX] = "";
    const char *link = arena_printf(&vetting->arena, "/proc/self/fd/%d", work_tree);
    return readlink(link, path, sizeof path - 1) > 0 &&
           git_zone_is_writable(plan_rule(plan, path)) &&
           (is_trusted || !git_zone_within(plan, path));
}

static void find_offending(struct vetting *vetting, const struct git_config *config,
                           bool is_trusted, git_settings *offending)
{
    struct git_template template = {0};
    git_template_read(&template, vetting->audit->start);
    FOR_EACH (setting, &config->settings) {
        bool is_work_tree =
            git_is_same_name(setting, &(struct git_setting){.section = "core", .key = "worktree"});
        bool stays = is_work_tree && setting->value
                         ? is_own_work_tree(vetting, setting->value, is_trusted)
                         : is_trusted || git_setting_is_harmless(setting) ||
                               git_config_has(&template.config, setting);
        if (!stays)
            ARRAY_PUSH(offending, setting);
    }
    git_template_free(&template);
}

/* All else stays byte for byte, up to the last setting that git could read. */
static void remove_settings(struct vetting *vetting, const struct item *item, const char *text,
                            size_t length, const git_settings *offending)
{
    struct text kept = {0};
    size_t from = 0;
    FOR_EACH (each, offending) {
        const struct git_setting *setting = *each;
        note(vetting, arena_printf(&vetting->arena, "%s.%s%s%s", setting->section,
                                   setting->subsection ? setting->subsection : "",
                                   setting->subsection ? "." : "", setting->key));
        text_add_bytes(&kept, text + from, setting->start - from);
        from = setting->end;
    }
    text_add_bytes(&kept, text + from, length - from);
    set_aside(vetting, item, &kept);
    text_free(&kept);
}

static void vet_settings(struct vetting *vetting, const struct item *item, const struct text *text)
{
    struct git_config config = {0};
    git_settings offending = {0};
    size_t length = text->length;
    bool is_valid = git_config_parse(&config, text->bytes, length);
    /* Other programs have files named "config" too. */
    bool is_gits = strcmp(item->name, "config") != 0 ||
                   git_config_find(&config, "core", NULL, "repositoryformatversion");
    bool is_trusted = !is_fresh(vetting, item) &&
                      (vetting->was_git_directory || (vetting->was_vetted && is_gits));
    if (vetting->is_git_directory || (is_gits && !is_trusted))
        find_offending(vetting, &config, is_trusted, &offending);
    bool is_cut = !is_valid && !is_trusted && (vetting->is_git_directory || is_gits);
    if (is_cut) {
        length = config.settings.count ? config.settings.items[config.settings.count - 1].end : 0;
        note(vetting, arena_printf(&vetting->arena, "%s from its malformed line %zu on", item->name,
                                   config.malformed_line));
    }
    if (is_cut || offending.count)
        remove_settings(vetting, item, text->bytes, length, &offending);
    ARRAY_FREE(&offending);
    git_config_free(&config);
}

static bool is_users(const struct vetting *vetting, const struct item *item)
{
    return vetting->was_vetted && !is_fresh(vetting, item);
}

static void vet_config(struct vetting *vetting, const char *name)
{
    struct item item;
    struct text text = {0};
    if (!find_item(vetting, vetting->fd, name, &item) || S_ISDIR(item.status.st_mode))
        return;
    if (git_read(vetting->fd, name, O_NOFOLLOW, &text) == 0)
        vet_settings(vetting, &item, &text);
    else if (!is_users(vetting, &item))
        set_aside_whole(vetting, &item);
    text_free(&text);
}

/* Git takes the config and hooks from where it leads. With a HEAD, that is vetted in its turn. */
static void vet_commondir(struct vetting *vetting)
{
    struct item item;
    struct stat head;
    if (!vetting->is_git_directory || !find_item(vetting, vetting->fd, "commondir", &item))
        return;
    SCOPED_FD common = git_follow_pointer(vetting->fd, "commondir", "");
    if (common < 0 && errno == ENOENT && !is_fresh(vetting, &item))
        return;
    if (common >= 0 && look(common, "HEAD", &head))
        return;
    if (look(vetting->fd, "commondir", &head)) /* Another run's placeholder may just have gone. */
        set_aside_whole(vetting, &item);
}

static bool may_be_hook(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && strlen(entry->d_name) < NAME_MAX - 2 * sizeof ASIDE - 8 &&
           !(dot && (strcmp(dot, ".sample") == 0 || starts_with(dot, ASIDE)));
}

static bool is_expected_hook(struct vetting *vetting, const struct item *item)
{
    struct git_template template = {0};
    struct git_hook hook = {.path = arena_printf(&vetting->arena, "hooks/%s", item->name)};
    git_template_read(&template, vetting->audit->start);
    bool is_expected =
        git_read_hook(item->parent, item->name, &hook) && git_hook_is_expected(&template, &hook);
    text_free(&hook.content);
    git_template_free(&template);
    return is_expected;
}

static bool could_run(const struct item *hook)
{
    return git_is_hook_name(hook->name) && !S_ISDIR(hook->status.st_mode) &&
           (hook->status.st_mode & 0111);
}

static void vet_hooks(struct vetting *vetting, int hooks, const char *path, bool is_trusted)
{
    string_array names = {0};
    struct stat sample;
    if (look(hooks, SAMPLE_HOOK, &sample) && !git_changed_since(vetting->audit->start, &sample))
        is_trusted = true;
    if (lseek(hooks, 0, SEEK_SET) < 0 ||
        list_directory(hooks, may_be_hook, &names, &vetting->arena) < 0)
        git_notice(vetting->audit, "cannot list the hooks in %.1024s: %s", vetting->path,
                   strerror(errno));
    FOR_EACH (name, &names) {
        struct item hook;
        if (!find_item(vetting, hooks, arena_printf(&vetting->arena, "%s/%s", path, *name), &hook))
            continue;
        /* A hook of the user's may run or read any file beside it. */
        bool matters = could_run(&hook) || vetting->is_git_directory;
        if (matters && (!is_trusted || is_fresh(vetting, &hook)) &&
            !is_expected_hook(vetting, &hook))
            set_aside_whole(vetting, &hook);
    }
    ARRAY_FREE(&names);
}

/* Git runs `git-merge-STRATEGY`, and with a slash in it that is a path in the work tree. */
static void vet_sequencer_file(struct vetting *vetting, const struct item *item, bool is_todo)
{
    struct text text = {0}, kept = {0};
    if (git_read(item->parent, item->name, O_NOFOLLOW, &text) < 0 ||
        (!is_todo && memchr(text.bytes, '/', text.length))) {
        set_aside_whole(vetting, item);
    } else if (is_todo && !git_filter_sequencer_file(GIT_TODO, &text, &kept)) {
        note(vetting, arena_printf(&vetting->arena, "the exec lines of %s", item->path));
        set_aside(vetting, item, &kept);
    }
    text_free(&text);
    text_free(&kept);
}

static void vet_sequencer(struct vetting *vetting, int fd, const char *path, bool is_trusted)
{
    static const char *const names[] = {"git-rebase-todo", "todo", "strategy", "opts"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct item item;
        if (find_item(vetting, fd, arena_printf(&vetting->arena, "%s/%s", path, names[i]), &item) &&
            (!is_trusted || is_fresh(vetting, &item)))
            vet_sequencer_file(vetting, &item, strstr(names[i], "todo") != NULL);
    }
}

static void vet_subdirectory(struct vetting *vetting, const char *name,
                             void (*vet)(struct vetting *, int, const char *, bool))
{
    struct item item;
    int mode;
    if (!find_item(vetting, vetting->fd, name, &item) || S_ISREG(item.status.st_mode))
        return;
    int fd = git_open_directory(vetting->fd, name, &mode);
    if (fd >= 0)
        vet(vetting, fd, name, is_users(vetting, &item));
    else if (!is_users(vetting, &item))
        set_aside_whole(vetting, &item);
    git_close_directory(&fd, mode);
}

static bool makes_git_directory(const bool has[ENTRY_COUNT])
{
    return has[HEAD] && (has[COMMONDIR] || (has[OBJECTS] && has[REFS]));
}

/* Returns whether it is a git directory or well on the way to one. */
static bool recognise(struct vetting *vetting, const struct stat *directory)
{
    bool has[ENTRY_COUNT], had[ENTRY_COUNT];
    int witnesses = 0, old_witnesses = 0;
    bool is_unchanged = !git_changed_since(vetting->audit->start, directory);
    for (size_t i = 0; i < ENTRY_COUNT; i++) {
        struct stat status;
        has[i] = look(vetting->fd, entries[i].name, &status);
        had[i] = has[i] && (is_unchanged || !git_changed_since(vetting->audit->start, &status));
        bool is_witness = has[i] && (status.st_mode & S_IFMT) == entries[i].witness_type;
        witnesses += is_witness;
        old_witnesses += is_witness && had[i];
    }
    vetting->is_git_directory = makes_git_directory(has);
    vetting->was_git_directory = makes_git_directory(had);
    vetting->was_vetted = vetting->was_git_directory || old_witnesses >= 2;
    return vetting->is_git_directory || witnesses >= 2;
}

static void tell(const struct vetting *vetting)
{
    struct text how = {0};
    size_t length = strlen(vetting->path);
    size_t cut = length > MAX_SHOWN_PATH ? length - MAX_SHOWN_PATH : 0;
    text_add(&how, "(cd ");
    git_add_word(&how, vetting->path);
    text_printf(&how, "%s)", vetting->restore.bytes);
    git_notice(vetting->audit, "set aside what git could run in %s%s: %s; to restore: %s",
               cut ? "..." : "", vetting->path + cut, vetting->what.bytes,
               how.length > MAX_COMMAND ? "take " ASIDE " off the files' names" : how.bytes);
    text_free(&how);
}

void git_vet(const struct git_audit *audit, int directory, const char *path)
{
    struct vetting vetting = {.audit = audit, .path = path, .fd = directory};
    struct stat status, sample;
    if (fstat(directory, &status) < 0)
        return;
    /* Root has no capability in the sandbox, so what another user keeps private is not its work. */
    if (status.st_uid != geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
        return;
    if (recognise(&vetting, &status)) {
        vet_config(&vetting, "config");
        vet_config(&vetting, "config.worktree");
        vet_commondir(&vetting);
        vet_subdirectory(&vetting, "hooks", vet_hooks);
        vet_subdirectory(&vetting, "rebase-merge", vet_sequencer);
        vet_subdirectory(&vetting, "sequencer", vet_sequencer);
    }
    if (git_changed_since(audit->start, &status) && look(directory, SAMPLE_HOOK, &sample)) {
        vetting.is_git_directory = false;
        vet_hooks(&vetting, directory, ".", false);
    }
    if (vetting.restore.length)
        tell(&vetting);
    text_free(&vetting.what);
    text_free(&vetting.restore);
    arena_free(&vetting.arena);
}
