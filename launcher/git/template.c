/* The template directory of git-init(1). What it holds would be in a fresh clone too. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/base.h"
#include "launcher/git/git.h"

enum { MAX_INCLUDE_DEPTH = 3 };

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static const char *expand_home(struct arena *arena, const char *path)
{
    if (!starts_with(path, "~/"))
        return path;
    return arena_printf(arena, "%s%s", variable("HOME", ""), path + 1);
}

/* Returns init.templateDir as the file and its includes leave it, given its value so far. */
static const char *configured(struct arena *arena, const char *path, const char *value, int depth)
{
    struct text text = {0};
    struct git_config config = {0};
    path = expand_home(arena, path);
    if (*path == '/' && git_read(AT_FDCWD, path, 0, &text) == 0)
        git_config_parse(&config, text.bytes, text.length);
    FOR_EACH (setting, &config.settings) {
        if (!setting->value || setting->subsection)
            continue;
        if (strcmp(setting->section, "init") == 0 && strcmp(setting->key, "templatedir") == 0)
            value = arena_copy(arena, setting->value);
        if (strcmp(setting->section, "include") != 0 || depth == MAX_INCLUDE_DEPTH)
            continue;
        int base = strchr("/~", *setting->value) ? 0 : (int)(strrchr(path, '/') + 1 - path);
        const char *included = arena_printf(arena, "%.*s%s", base, path, setting->value);
        value = configured(arena, included, value, depth + 1);
    }
    git_config_free(&config);
    text_free(&text);
    return value;
}

static int open_template(void)
{
    struct arena arena = {0};
    const char *files[] = {
        variable("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
        arena_printf(&arena, "%s/git/config", variable("XDG_CONFIG_HOME", "~/.config")),
        variable("GIT_CONFIG_GLOBAL", "~/.gitconfig"),
    };
    const char *path = "/usr/share/git-core/templates";
    for (size_t i = 0; i < COUNT_OF(files); i++)
        path = configured(&arena, files[i], path, 0);
    path = expand_home(&arena, variable("GIT_TEMPLATE_DIR", path));
    int fd = *path == '/' ? git_find_directory(AT_FDCWD, path) : -1;
    arena_free(&arena);
    return fd;
}

static bool is_old(const struct git_audit *audit, int directory, const char *name)
{
    struct stat status;
    return fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           !git_is_fresh(audit, &status);
}

/* Git copies a symlink as a symlink. The first letter tells the two kinds apart. */
static bool read_hook(int hooks, const char *name, struct text *text)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(hooks, name, target, sizeof target);
    text_add(text, length < 0 ? "f" : "l");
    if (length < 0)
        return git_read(hooks, name, O_NOFOLLOW, text) == 0;
    text_add_bytes(text, target, (size_t)length);
    return true;
}

bool git_template_has_hook(const struct git_audit *audit, int hooks, const char *name)
{
    struct text original = {0}, copy = {0};
    SCOPED_FD template = open_template();
    SCOPED_FD originals = git_find_directory(template, "hooks");
    bool is_same = is_old(audit, originals, name) && read_hook(originals, name, &original) &&
                   read_hook(hooks, name, &copy) && original.length == copy.length &&
                   memcmp(original.bytes, copy.bytes, copy.length) == 0;
    text_free(&original);
    text_free(&copy);
    return is_same;
}

void git_template_config(const struct git_audit *audit, struct git_config *config)
{
    struct text text = {0};
    SCOPED_FD template = open_template();
    if (is_old(audit, template, "config") && git_read(template, "config", 0, &text) == 0)
        git_config_parse(config, text.bytes, text.length);
    text_free(&text);
}
