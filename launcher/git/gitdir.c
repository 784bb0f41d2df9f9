/*
 * The files of a git directory that make git run a program or look elsewhere, and which of them a
 * fresh clone has too. See gitrepository-layout(5), githooks(5) and git-init(1).
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "launcher/git/internal.h"

enum { MAX_INCLUDES = 32 };

const struct git_file git_files[] = {
    {"config", GIT_CONFIG},
    {"config.worktree", GIT_CONFIG},
    {"commondir", GIT_COMMONDIR},
    {"hooks", GIT_HOOKS_DIRECTORY},
    {"remotes", GIT_REMOTES_DIRECTORY},
    {"branches", GIT_REMOTES_DIRECTORY},
    {"rebase-merge", GIT_SEQUENCER_DIRECTORY},
    {"rebase-merge/git-rebase-todo", GIT_TODO},
    {"rebase-merge/strategy", GIT_STRATEGY},
    {"sequencer", GIT_SEQUENCER_DIRECTORY},
    {"sequencer/todo", GIT_TODO},
    {"sequencer/opts", GIT_STRATEGY},
    {NULL, GIT_OTHER},
};

enum git_file_kind git_file_kind(const char *path)
{
    const struct git_file *file = git_files;
    while (file->path && strcasecmp(file->path, path) != 0)
        file++;
    return file->kind;
}

/*
 * Git writes COMMIT_EDITMSG, the reflogs and many more in place, and with text that the repository
 * supplies. Through a symlink, the user's next commit could put that text in ~/.bashrc. `git gc`,
 * which git starts by itself, empties the target of a symlink in `worktrees`.
 */
enum git_area git_area_of(enum git_area parent, bool is_in_git_directory, const char *name)
{
    static const struct {
        const char *name;
        enum git_area area;
    } areas[] = {
        {"logs", GIT_AREA_DATA},         {"refs", GIT_AREA_DATA},
        {"reftable", GIT_AREA_DATA},     {"info", GIT_AREA_DATA},
        {"rr-cache", GIT_AREA_DATA},     {"rebase-apply", GIT_AREA_DATA},
        {"rebase-merge", GIT_AREA_DATA}, {"sequencer", GIT_AREA_DATA},
        {"lfs", GIT_AREA_STORE},         {"worktrees", GIT_AREA_NESTED},
        {"modules", GIT_AREA_NESTED},    {"objects", GIT_AREA_OBJECTS},
    };
    bool is_beside_objects = strcasecmp(name, "info") == 0 || strcasecmp(name, "pack") == 0;
    if (parent == GIT_AREA_DATA)
        return GIT_AREA_DATA;
    if (parent == GIT_AREA_STORE || (parent == GIT_AREA_OBJECTS && is_beside_objects))
        return GIT_AREA_STORE;
    enum git_area area = GIT_AREA_NONE;
    for (size_t i = 0; is_in_git_directory && i < COUNT_OF(areas); i++)
        if (strcasecmp(name, areas[i].name) == 0)
            area = areas[i].area;
    return parent == GIT_AREA_NESTED && area != GIT_AREA_DATA && area != GIT_AREA_STORE ? parent
                                                                                        : area;
}

/* No other command of a todo list starts with "x" or "ex". */
static bool is_exec_line(const char *line, const char *end)
{
    while (line < end && (*line == ' ' || *line == '\t' || *line == '\r'))
        line++;
    if (line < end && *line == 'e')
        line++;
    return line < end && *line == 'x';
}

bool git_filter_sequencer_file(enum git_file_kind kind, const struct text *text, struct text *kept)
{
    const char *text_end = text->bytes + text->length;
    text_add(kept, "");
    /* Git runs git-merge-STRATEGY, and with a slash in it that is a path in the work tree. */
    if (kind == GIT_STRATEGY && memchr(text->bytes, '/', text->length))
        return false;
    for (const char *line = text->bytes, *end; line < text_end; line = end) {
        end = memchr(line, '\n', (size_t)(text_end - line));
        end = end ? end + 1 : text_end;
        if (kind != GIT_TODO || !is_exec_line(line, end))
            text_add_bytes(kept, line, (size_t)(end - line));
    }
    return kept->length == text->length;
}

/* Each name in githooks(5) starts with one of these, and has no dot. */
bool git_is_hook_name(const char *name)
{
    static const char *const prefixes[] = {
        "pre-",  "post-", "prepare-", "applypatch-", "commit-",    "update",
        "push-", "proc-", "p4-",      "reference-",  "sendemail-", "fsmonitor-",
    };
    const char *dot = strchr(name, '.');
    if (dot && dot[strspn(dot, ".")]) /* FAT drops the dots at the end of a name. */
        return false;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncasecmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return !is_ascii(name); /* Unicode case folding turns U+017F into "s". */
}

static bool skip(const char **text, const char *prefix)
{
    if (!starts_with(*text, prefix))
        return false;
    *text += strlen(prefix);
    return true;
}

/* Git LFS installs these during a clone. Their message varies, so any plain words pass there. */
static bool is_lfs_hook(const char *name, const char *text)
{
    if (name[strspn(name, ALPHANUMERIC "-")] ||
        !skip(&text, "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { "))
        return false;
    if (!skip(&text, "echo >&2 \"") && !skip(&text, "printf >&2 \"\\n%s\\n\\n\" \""))
        return false;
    do
        text += strspn(text, ALPHANUMERIC " .,'/()-");
    while (skip(&text, "\\n"));
    return skip(&text, "\"; exit 2; }\ngit lfs ") && skip(&text, name) &&
           strcmp(text, " \"$@\"\n") == 0;
}

bool git_is_same_hook(const struct git_hook *one, const struct git_hook *other)
{
    size_t length = one->content.length;
    return one->is_symlink == other->is_symlink && length == other->content.length &&
           (!length || memcmp(one->content.bytes, other->content.bytes, length) == 0);
}

bool git_hook_may_be_expected(const struct git_template *template, const char *name)
{
    static const char *const of_lfs[] = {"pre-push", "post-checkout", "post-commit", "post-merge"};
    for (size_t i = 0; i < COUNT_OF(of_lfs); i++)
        if (strcmp(name, of_lfs[i]) == 0)
            return true;
    FOR_EACH (original, &template->hooks)
        if (strcmp(path_last_name(original->path), name) == 0)
            return true;
    return false;
}

bool git_hook_is_expected(const struct git_template *template, const struct git_hook *hook)
{
    const struct text *content = &hook->content;
    FOR_EACH (original, &template->hooks)
        if (strcmp(original->path, hook->path) == 0 && git_is_same_hook(original, hook))
            return true;
    return !hook->is_symlink && content->length && strlen(content->bytes) == content->length &&
           starts_with(hook->path, "hooks/") &&
           is_lfs_hook(hook->path + strlen("hooks/"), content->bytes);
}

/* ---- Config files and the template directory ---- */

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

const char *git_expand_path(struct arena *arena, const char *path)
{
    if (!starts_with(path, "~/"))
        return path;
    return arena_printf(arena, "%s%s", variable("HOME", ""), path + 1);
}

bool git_is_include(const struct git_setting *setting)
{
    const char *section = setting->subsection ? "includeif" : "include";
    return setting->value && strcmp(setting->section, section) == 0 &&
           strcmp(setting->key, "path") == 0;
}

/* A relative include starts in the directory of the file that has it. */
static void read_config_file(struct git_config *config, int directory, const char *path)
{
    struct text text = {0};
    const char *slash = strrchr(path, '/');
    size_t first = config->settings.count;
    if (git_read(directory, path, 0, &text) == 0)
        git_config_parse(config, text.bytes, text.length);
    else /* Git itself passes over a global config that the user may not read. */
        config->is_incomplete |= errno == EWOULDBLOCK || (errno == EACCES && directory >= 0);
    for (size_t i = first; i < config->settings.count; i++) {
        struct git_setting *setting = &config->settings.items[i];
        if (!git_is_include(setting))
            continue;
        const char *value = git_expand_path(&config->arena, setting->value);
        int length = slash && *value != '/' ? (int)(slash + 1 - path) : 0;
        setting->value = arena_printf(&config->arena, "%.*s%s", length, path, value);
    }
    text_free(&text);
}

void git_config_read(struct git_config *config, int directory, const char *path, bool is_certain)
{
    size_t i = config->settings.count;
    read_config_file(config, directory, path);
    for (int includes = 0; i < config->settings.count && includes < MAX_INCLUDES; i++) {
        struct git_setting setting = config->settings.items[i];
        if (git_is_include(&setting) && !(is_certain && setting.subsection)) {
            read_config_file(config, directory, setting.value);
            includes++;
        }
    }
}

void git_config_read_global(struct git_config *config, bool is_certain)
{
    struct arena *arena = &config->arena;
    const char *files[] = {
        variable("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
        arena_printf(arena, "%s/git/config", variable("XDG_CONFIG_HOME", "~/.config")),
        variable("GIT_CONFIG_GLOBAL", "~/.gitconfig"),
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) /* With -1, only an absolute path is read. */
        git_config_read(config, -1, git_expand_path(arena, files[i]), is_certain);
}

static int open_template(void)
{
    struct git_config config = {0};
    struct arena *arena = &config.arena;
    git_config_read_global(&config, true);
    const struct git_setting *setting = git_config_find(&config, "init", NULL, "templatedir");
    const char *path = setting && setting->value ? setting->value : "/usr/share/git-core/templates";
    int fd = git_open_path(-1, git_expand_path(arena, variable("GIT_TEMPLATE_DIR", path)));
    git_config_free(&config);
    return fd;
}

static bool is_older(struct timespec start, int directory, const char *path)
{
    struct stat status;
    return git_lstat(directory, path, &status) && !git_changed_since(start, &status);
}

bool git_read_hook(int directory, const char *name, struct git_hook *hook)
{
    char target[PATH_MAX];
    hook->is_symlink = git_read_symlink(directory, name, target) != NULL;
    if (!hook->is_symlink)
        return git_read(directory, name, O_NOFOLLOW, &hook->content) == 0;
    text_add(&hook->content, target);
    return true;
}

bool git_may_serve_hooks(const char *name)
{
    const char *dot = strrchr(name, '.');
    return name[0] != '.' && !(dot && (strcmp(dot, ".sample") == 0 || starts_with(dot, ASIDE)));
}

bool git_may_be_hook(const struct dirent *entry)
{
    return git_may_serve_hooks(entry->d_name);
}

/* Git copies a symlink as a symlink, even if it is the hooks directory itself. */
void git_template_read(struct git_template *template, struct timespec start)
{
    struct arena *arena = &template->config.arena;
    struct text text = {0};
    string_array paths = {0};
    SCOPED_FD directory = open_template();
    if (is_older(start, directory, "config") && git_read(directory, "config", 0, &text) == 0)
        git_config_parse(&template->config, text.bytes, text.length);

    SCOPED_FD hooks = openat(directory, "hooks", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (hooks >= 0)
        (void)list_directory(hooks, git_may_be_hook, &paths, arena);
    FOR_EACH (path, &paths)
        *path = arena_printf(arena, "hooks/%s", *path);
    ARRAY_PUSH(&paths, "hooks");
    FOR_EACH (path, &paths) {
        struct git_hook hook = {.path = *path};
        if (is_older(start, directory, *path) && git_read_hook(directory, *path, &hook))
            ARRAY_PUSH(&template->hooks, hook);
        else
            text_free(&hook.content);
    }
    ARRAY_FREE(&paths);
    text_free(&text);
}

void git_template_free(struct git_template *template)
{
    FOR_EACH (hook, &template->hooks)
        text_free(&hook->content);
    ARRAY_FREE(&template->hooks);
    git_config_free(&template->config);
}
