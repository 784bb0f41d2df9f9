/*
 * Keeps a local remote, or objects/info/alternates, from leading git to what the command cannot
 * read. The user's next fetch or repack would copy that into the project.
 *
 * The broker refuses such a URL in an existing repository. But the way to a repository can have
 * *links*: symlinks, a commondir, alternates, and a file of any name that starts with "gitdir: ".
 * The broker cannot guard every file, nor see what the host has beneath a tmpfs. So the way is
 * walked again after the run, on the host, and a link that the command has left is set aside.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "launcher/git/internal.h"

enum { MAX_STEPS = 1024, MAX_POINTER = 1 << 20 };

struct remote_walk {
    const struct plan *plan;
    struct git_report *report; /* It is NULL inside the sandbox. */
    const char *base;          /* A relative URL starts here. */
    bool is_lazy;              /* It leaves the writable trees only by a link of the command's. */
    bool is_hidden;            /* This is the result. */
    int steps;
    struct arena arena;
};

struct position {
    const char *path; /* It is canonical, or NULL once the way has ended. */
    const char *link; /* It is the last one on the way that the command may have left. */
};

/* ---- The user's own alternates ---- */

/* A ctime would not do: chmod -R changes it, and FAT has none. */
void git_read_alternates(struct git_audit *audit)
{
    FOR_EACH (rule, &audit->plan->rules) {
        if (strcmp(path_last_name(rule->path), "commondir") != 0)
            continue;
        struct text text = {0};
        const char *path = git_join(&audit->arena, git_parent(&audit->arena, rule->path),
                                    "objects/info/alternates");
        SCOPED_FD parent = open_parent(path);
        if (parent >= 0 && git_read(parent, "alternates", O_NOFOLLOW, &text) == 0 &&
            text.length < PATH_MAX)
            ARRAY_PUSH(&audit->alternates,
                       (struct git_alternates){path, arena_copy(&audit->arena, text.bytes)});
        text_free(&text);
    }
}

static bool is_as_at_launch(const struct git_audit *audit, const char *path,
                            const struct text *text)
{
    FOR_EACH (old, &audit->alternates)
        if (strcmp(old->path, path) == 0)
            return text->length == strlen(old->text) && strcmp(old->text, text->bytes) == 0;
    return false;
}

/* ---- Following a path ---- */

static bool is_unreadable(const struct remote_walk *walk, const char *path)
{
    const struct access_rule *rule = plan_rule(walk->plan, path);
    return rule->access == ACCESS_HIDDEN || rule->is_private;
}

/* The way ends at something hidden, or cannot be followed. */
static struct position give_up(struct remote_walk *walk, struct position at)
{
    SCOPED_FD parent = at.link ? open_parent(at.link) : -1;
    struct git_entry entry = {parent, at.link ? path_last_name(at.link) : "", .path = at.link};
    walk->is_hidden |= !at.link;
    if (git_lstat(parent, entry.name, &entry.status)) {
        git_report_add(walk->report, "a way into a hidden repository");
        git_set_aside(walk->report, &entry, NULL);
    }
    return (struct position){0};
}

/* The broker lets the command remove a protected name below the top, and make it anew. */
static bool may_have_written(const struct access_rule *rule)
{
    return rule_writes_to_host(rule) || (rule->is_brokered && rule->denial == DENIAL_NESTED);
}

/* Whether the command may have put it there. A move of its directory goes unnoticed. */
static bool may_be_new(const struct remote_walk *walk, struct position at,
                       const struct stat *status)
{
    return walk->report && may_have_written(plan_rule(walk->plan, at.path)) &&
           may_have_written(plan_rule_of_parent(walk->plan, at.path)) &&
           git_changed_since(walk->report->audit->start, status);
}

/* With no namespaces, the command's own temporary files are being removed meanwhile. */
static bool is_about_to_go(const struct remote_walk *walk, const char *path,
                           const struct stat *status)
{
    const struct access_rule *rule = plan_rule(walk->plan, path);
    if (walk->report && walk->plan->scratch && path_is_within(path, walk->plan->scratch))
        return true;
    return walk->report && rule->is_in_place && strlen(rule->path) == path_parent_length(path) &&
           !plan_first_rule_within(walk->plan, path) &&
           git_changed_since(walk->report->audit->start, status);
}

/* A remote of the user's may lie on a network mount, which would keep every run from ending. */
static bool is_out_of_reach(const struct remote_walk *walk, struct position at)
{
    if (!walk->is_lazy || at.link || may_have_written(plan_rule(walk->plan, at.path)))
        return false;
    FOR_RULES_WITHIN (rule, walk->plan, at.path)
        if (rule_writes_to_host(rule))
            return false;
    return true;
}

/*
 * The host has other files in /proc, and may have a symlink wherever the sandbox shows nothing.
 * Setting a link aside must not complete another way.
 */
static bool is_unknowable(struct remote_walk *walk, const char *path)
{
    bool is_unseen = !walk->report && is_unreadable(walk, path);
    if (is_unseen)
        FOR_RULES_WITHIN (rule, walk->plan, path)
            is_unseen &= is_unreadable(walk, rule->path);
    return is_unseen || ++walk->steps > MAX_STEPS || path_is_within(path, "/proc") ||
           strstr(path, ASIDE);
}

static const char *step(struct arena *arena, const char *path, const char *name)
{
    if (strcmp(name, "..") == 0)
        return git_parent(arena, path);
    return *name && strcmp(name, ".") != 0 ? git_join(arena, path, name) : path;
}

static const char *normalize(struct arena *arena, const char *start, char *text)
{
    const char *path = *text == '/' ? "/" : start;
    while (text)
        path = step(arena, path, strsep(&text, "/"));
    return path;
}

/* Looks at the position, and ends the way there if it must. A symlink's text goes to `target`. */
static struct position arrive(struct remote_walk *walk, struct position at, char target[PATH_MAX])
{
    static const struct position end;
    struct stat status;
    *target = '\0';
    if (is_unknowable(walk, at.path))
        return give_up(walk, at);
    if (!git_lstat(AT_FDCWD, at.path, &status))
        return errno == ENOENT || errno == ENOTDIR ? end : give_up(walk, at);
    if (is_about_to_go(walk, at.path, &status))
        return end;
    if (!S_ISLNK(status.st_mode))
        return at;
    at.link = may_be_new(walk, at, &status) ? at.path : at.link;
    return git_read_symlink(AT_FDCWD, at.path, target) ? at : give_up(walk, at);
}

/* Returns where the text leads. That has no path if it is absent or hidden. */
static struct position follow(struct remote_walk *walk, struct position at, const char *text)
{
    char target[PATH_MAX];
    if (at.path && *text == '/')
        at.path = "/";
    for (char *rest = arena_copy(&walk->arena, text); rest && at.path;) {
        const char *parent = at.path;
        if (strlen(rest) >= PATH_MAX)
            return give_up(walk, at);
        at.path = step(&walk->arena, parent, strsep(&rest, "/"));
        if (is_out_of_reach(walk, at) && !(rest && strstr(rest, "..")))
            return (struct position){0};
        at = arrive(walk, at, target);
        if (!*target)
            continue;
        rest = arena_printf(&walk->arena, "%s/%s", target, rest ? rest : "");
        at.path = *target == '/' ? "/" : parent;
    }
    return at.path && is_unreadable(walk, at.path) ? give_up(walk, at) : at;
}

/*
 * Reads a file as a link, and returns whether it is a file. One that is none of git's is never set
 * aside, since a deny_read glob might miss its new name.
 */
static bool read_link(struct remote_walk *walk, struct position *at, struct text *text,
                      bool may_be_bundle)
{
    struct stat status;
    text_add(text, "");
    if (!at->path || !git_lstat(AT_FDCWD, at->path, &status) || !S_ISREG(status.st_mode))
        return false;
    const char *name = path_last_name(at->path);
    SCOPED_FD parent = open_parent(at->path);
    bool is_read = status.st_size <= MAX_POINTER && git_read(parent, name, O_NOFOLLOW, text) == 0;
    bool is_gits = strcmp(name, "alternates") == 0 || strcmp(name, "commondir") == 0 ||
                   starts_with(text->bytes, "gitdir: ");
    if (is_gits && may_be_new(walk, *at, &status) &&
        !(is_read && is_as_at_launch(walk->report->audit, at->path, text)))
        at->link = at->path;
    if (!is_read && !may_be_bundle)
        give_up(walk, *at);
    return true;
}

/* ---- Following what git would read ---- */

static void visit_objects(struct remote_walk *walk, struct position objects);

/* An alternate need not lie in a git directory, where the command can make no symlink. */
static void visit_alternate(struct remote_walk *walk, struct position objects)
{
    const struct position directories[] = {objects, follow(walk, objects, "pack")};
    for (size_t i = 0; i < COUNT_OF(directories) && directories[i].path; i++) {
        string_array names = {0};
        SCOPED_FD fd = open(directories[i].path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 || list_directory(fd, git_may_be_symlink, &names, &walk->arena) < 0)
            give_up(walk, directories[i]);
        FOR_EACH (name, &names)
            follow(walk, directories[i], *name);
        ARRAY_FREE(&names);
    }
    visit_objects(walk, objects);
}

/* Older versions of git take the ".." out of each line before they follow any symlink. */
static void visit_objects(struct remote_walk *walk, struct position objects)
{
    struct text text = {0};
    struct position file = follow(walk, objects, "info/alternates");
    read_link(walk, &file, &text, false);
    objects.link = file.link;
    for (char *rest = text.bytes, *line;
         walk->steps <= MAX_STEPS && (line = strsep(&rest, "\n"));) {
        if (!*line || *line == '#')
            continue;
        if (*line == '"' || strlen(line) >= PATH_MAX) {
            give_up(walk, objects);
            break;
        }
        visit_alternate(walk, follow(walk, objects, line));
        if (strstr(line, ".."))
            visit_alternate(walk,
                            follow(walk, objects, normalize(&walk->arena, objects.path, line)));
    }
    if (walk->steps > MAX_STEPS)
        give_up(walk, objects);
    text_free(&text);
}

/* If the name is that of a file, this goes on to the path that follows `prefix` in it. */
static struct position follow_pointer(struct remote_walk *walk, struct position start,
                                      const char *name, const char *prefix)
{
    struct text text = {0};
    struct position at = follow(walk, start, name);
    if (read_link(walk, &at, &text, *prefix != '\0')) {
        const char *value = git_pointer_value(&text, prefix);
        const char *slash = strrchr(name, '/');
        int length = slash && value && *value != '/' ? (int)(slash + 1 - name) : 0;
        start.link = at.link;
        at.path = NULL;
        if (value)
            at = follow(walk, start, arena_printf(&walk->arena, "%.*s%s", length, name, value));
    }
    text_free(&text);
    return at;
}

static void visit_repository(struct remote_walk *walk, const char *path)
{
    walk->steps = 0;
    struct position own =
        follow_pointer(walk, (struct position){.path = walk->base}, path, "gitdir: ");
    visit_objects(walk, follow(walk, own, "objects"));
    visit_objects(walk, follow(walk, follow_pointer(walk, own, "commondir", ""), "objects"));
}

/* Git tries each suffix until it finds a repository or a bundle; see enter_repo in its path.c. */
static void visit_path(struct remote_walk *walk, const char *path)
{
    static const char *const suffixes[] = {"/.git", "", ".git/.git", ".git", ".bundle"};
    const struct position base = {.path = walk->base};
    size_t length = strlen(path), count = COUNT_OF(suffixes);
    while (length > 1 && path[length - 1] == '/')
        length--;
    walk->steps = 0;
    struct position first = follow(walk, base, path);
    if (first.path && !rule_writes_to_host(plan_rule_of_parent(walk->plan, first.path)) &&
        (follow(walk, first, ".git").path || follow(walk, first, "HEAD").path))
        count = 2;
    for (size_t i = 0; i < count; i++)
        visit_repository(walk,
                         arena_printf(&walk->arena, "%.*s%s", (int)length, path, suffixes[i]));
}

/* Git decodes a file URL, and ignores its host. */
static const char *path_of_url(struct arena *arena, const char *url)
{
    if (!starts_with(url, "file://"))
        return url;
    char *path = arena_copy(arena, url + strlen("file://")), *out = path;
    for (const char *in = path; *in; in++, out++) {
        *out = *in;
        if (*in == '%' && strspn(in + 1, "0123456789abcdefABCDEF") >= 2 &&
            !starts_with(in, "%00")) {
            *out = (char)strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
            in += 2;
        }
    }
    *out = '\0';
    return path + strcspn(path, "/");
}

/* Git takes what is in brackets for a host, and "~USER" for a home, except in a bundle's path. */
static void visit_url(struct remote_walk *walk, const char *url)
{
    const char *path = path_of_url(&walk->arena, url);
    const char *expanded = git_expand_path(&walk->arena, path);
    bool has_bracket = strchr(url, '[') || (path != url && strcasestr(url, "%5b"));
    bool may_name_host = has_bracket && (path != url || *url == '[' || strchr(url, '@'));
    walk->is_hidden |= *expanded == '~' || may_name_host;
    visit_path(walk, path);
    if (expanded != path)
        visit_path(walk, expanded);
}

/* ---- Configs ---- */

/* Git fetches from the top of the work tree, if there is one. */
static struct remote_walk start_walk(const struct plan *plan, const char *directory,
                                     const struct git_config *config)
{
    struct remote_walk walk = {plan, .base = directory};
    const struct git_setting *work_tree = git_config_find(config, "core", NULL, "worktree");
    const char *base = NULL;
    if (work_tree && work_tree->value) {
        SCOPED_FD own = git_open_path(AT_FDCWD, directory);
        SCOPED_FD top = git_open_path(own, work_tree->value);
        base = git_path_of(&walk.arena, top);
    }
    if (base)
        walk.base = base;
    else if (strcmp(path_last_name(directory), ".git") == 0)
        walk.base = git_parent(&walk.arena, directory);
    return walk;
}

const char *git_refuse_local_url(const struct plan *plan, const char *directory,
                                 const struct git_config *before, const struct git_config *after,
                                 const struct git_setting *setting)
{
    const char *url = git_local_url_of(after, setting);
    bool pushes = git_is_for_pushes(after, setting);
    if (!url || (git_config_has(before, setting) && git_local_url_of(before, setting) &&
                 (!pushes || git_is_for_pushes(before, setting))))
        return NULL;
    struct remote_walk walk = start_walk(plan, directory, after);
    visit_url(&walk, url);
    const char *path = git_expand_path(&walk.arena, path_of_url(&walk.arena, url));
    const char *why = walk.is_hidden ? "leads to what the command cannot read" : NULL;
    if (!why && pushes) {
        const struct position base = {.path = walk.base};
        const char *found = follow(&walk, base, path).path;
        path = found ? found : follow(&walk, base, arena_printf(&walk.arena, "%s.git", path)).path;
        if (path && !rule_writes_to_host(plan_rule(plan, path)))
            why = "would have git push to what the command cannot write";
    }
    arena_free(&walk.arena);
    return why;
}

/* The command can replace a nested repository, whose new config must not vouch for itself. */
bool git_is_users_remote(const struct git_audit *audit, const struct git_setting *setting)
{
    struct git_config known = {0};
    struct stat status;
    FOR_EACH (rule, &audit->plan->rules)
        if (rule->access == ACCESS_READ_ONLY && strcmp(path_last_name(rule->path), "config") == 0 &&
            git_lstat(AT_FDCWD, rule->path, &status) && !git_changed_since(audit->start, &status))
            git_config_read(&known, AT_FDCWD, rule->path, false);
    bool is_known = setting->value && *setting->value == '/' && git_config_has(&known, setting);
    git_config_free(&known);
    return is_known;
}

bool git_leads_to_hidden(struct git_report *report, const struct git_config *config,
                         const struct git_setting *setting, bool is_lazy)
{
    const char *url = git_local_url_of(config, setting);
    if (!url)
        return false;
    struct remote_walk walk = start_walk(report->audit->plan, report->path, config);
    walk.report = report;
    walk.is_lazy = is_lazy;
    visit_url(&walk, url);
    arena_free(&walk.arena);
    return walk.is_hidden;
}

void git_check_links(struct git_report *report)
{
    const struct git_audit *audit = report->audit;
    struct git_config config = {0};
    struct stat status;
    if (path_is_exempt(audit->plan, report->path, ".git/config"))
        return;
    bool is_old =
        git_lstat(report->fd, "config", &status) && !git_changed_since(audit->start, &status);
    git_config_read(&config, report->fd, "config", false);
    git_config_read(&config, report->fd, "config.worktree", false);
    FOR_EACH (setting, &config.settings)
        if (config.settings.count <= GIT_MAX_SETTINGS)
            git_leads_to_hidden(report, &config, setting, is_old);
    git_config_free(&config);

    struct remote_walk walk = {audit->plan, report, .is_lazy = true};
    visit_objects(&walk, follow(&walk, (struct position){.path = report->path}, "objects"));
    arena_free(&walk.arena);
}
