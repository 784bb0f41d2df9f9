/* Reads, prints, generates and mutates scenarios. */
#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "fuzz/resolver/trial.h"

static const struct {
    const char *word, *flag;
} kinds[LINE_KINDS] = {
    [LINE_DIRECTORY] = {"directory", NULL},
    [LINE_FOREIGN] = {"foreign", NULL},
    [LINE_MOUNT] = {"mount", NULL},
    [LINE_FILE] = {"file", NULL},
    [LINE_LINK] = {"link", NULL},
    [LINE_PLACEHOLDER] = {"placeholder", NULL},
    [LINE_SOCKET] = {"socket", NULL},
    [LINE_DEVICE] = {"device", NULL},
    [LINE_BROKEN] = {"broken", NULL},
    [LINE_CWD] = {"cwd", NULL},
    [LINE_HOME] = {"home", NULL},
    [LINE_BINARY] = {"binary", NULL},
    [LINE_CONF] = {"conf", NULL},
    [LINE_UID] = {"uid", NULL},
    [LINE_ENV] = {"env", NULL},
    [LINE_ALLOW_WRITE] = {"allow_write", "--allow-write="},
    [LINE_ALLOW_READ] = {"allow_read", "--allow-read="},
    [LINE_DENY_WRITE] = {"deny_write", "--deny-write="},
    [LINE_DENY_READ] = {"deny_read", "--deny-read="},
    [LINE_TMPFS] = {"tmpfs", "--tmpfs="},
    [LINE_UNPROTECT] = {"unprotect", "--unprotect="},
    [LINE_DEPTH] = {"depth", "--mandatory-deny-search-depth="},
    [LINE_OWN_HOME] = {"own_home", NULL},
    [LINE_FLAG] = {"flag", ""},
};

/* Undoes \xNN in place. */
static const char *unescape(char *word)
{
    char *to = word;
    for (const char *from = word; *from; to++) {
        bool is_escape = starts_with(from, "\\x") && isxdigit((unsigned char)from[2]) &&
                         isxdigit((unsigned char)from[3]);
        *to = (char)(is_escape ? strtol((char[]){from[2], from[3], '\0'}, NULL, 16) : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return word;
}

static void parse_line(struct scenario *scenario, char *rest)
{
    const char *word = strsep(&rest, " ");
    char *subject = strsep(&rest, " ");
    for (enum line_kind kind = 0; subject && *subject && kind < LINE_KINDS; kind++)
        if (strcmp(word, kinds[kind].word) == 0)
            ARRAY_PUSH(&scenario->lines,
                       (struct line){kind, unescape(subject), rest ? unescape(rest) : ""});
}

void scenario_parse(struct scenario *scenario, const char *bytes, size_t length)
{
    char *rest = arena_copy_part(&scenario->arena, length ? bytes : "", length);
    while (rest)
        parse_line(scenario, strsep(&rest, "\n"));
}

void scenario_print(struct text *text, const struct scenario *scenario)
{
    text_add(text, "");
    FOR_EACH (line, &scenario->lines) {
        text_add(text, kinds[line->kind].word);
        text_add(text, " ");
        text_add_escaped(text, line->subject, " \\");
        text_add(text, *line->detail ? " " : "");
        text_add_escaped(text, line->detail, "\\");
        text_add(text, "\n");
    }
}

void scenario_free(struct scenario *scenario)
{
    ARRAY_FREE(&scenario->lines);
    arena_free(&scenario->arena);
}

void scenario_remove(struct scenario *scenario, size_t index)
{
    struct line *line = &scenario->lines.items[index];
    memmove(line, line + 1, (--scenario->lines.count - index) * sizeof *line);
}

const char *scenario_value(const struct scenario *scenario, enum line_kind kind,
                           const char *otherwise)
{
    FOR_EACH (line, &scenario->lines)
        if (line->kind == kind)
            otherwise = line->subject;
    return otherwise;
}

bool scenario_has_broker(const struct scenario *scenario)
{
    FOR_EACH (line, &scenario->lines)
        if (line->kind == LINE_FLAG && strcmp(line->subject, BROKER_FLAG) == 0)
            return true;
    return false;
}

char *line_flag(struct arena *arena, const struct line *line)
{
    const char *flag = kinds[line->kind].flag;
    return flag ? arena_printf(arena, "%s%s", flag, line->subject) : NULL;
}

enum { MAX_LINES = 48, MAX_PATH = 1500 };

struct dice {
    uint64_t state;
    struct scenario *scenario;
    struct arena *arena;
    struct mock_tree tree; /* of the scenario as it stands */
};

#define ONE_OF(dice, ...) \
    ((const char *const[]){__VA_ARGS__})[roll(dice, COUNT_OF(((const char *const[]){__VA_ARGS__})))]

static size_t roll(struct dice *dice, size_t sides)
{
    dice->state = dice->state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)((dice->state >> 33) % sides);
}

static bool one_in(struct dice *dice, size_t sides)
{
    return roll(dice, sides) == 0;
}

static const char *protected_name(struct dice *dice)
{
    return ONE_OF(dice, ".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile", ".gitconfig",
                  ".gitmodules", ".ripgreprc", ".mcp.json", ".vscode", ".idea", ".claude/commands",
                  ".claude/agents", ".claude/settings.json", ".claude/settings.local.json",
                  ".git/hooks", ".git/config", ".git", ".claude", ".bashrc", ".envrc", ".zshenv",
                  ".config", ".config/git/config", ".ssh", ".codex/config.toml", ".github",
                  ".github/hooks");
}

static const char *name(struct dice *dice)
{
    switch (roll(dice, 16)) {
    case 0:
    case 1:
    case 2:
        return protected_name(dice);
    case 3:
        return ONE_OF(dice, "HEAD", "hooks", "config", "commondir", "config.worktree", "modules",
                      "worktrees", "objects", "refs", "node_modules", "commands");
    case 4:
        return ONE_OF(dice, "a b", "a\nforged", "\033[2J", "\377\376", "-", "...", "[ab]", "a*",
                      "a\\b", "\303\251", "~", "$a", "a,b", "usr", "etc", "tmp");
    case 5:
        if (one_in(dice, 4))
            return memset(arena_allocate(dice->arena, NAME_MAX + 2), 'n',
                          NAME_MAX + one_in(dice, 8));
        /* Names that sort between "a" and "a/", or start as it does. */
        return ONE_OF(dice, "a.", "a-b", "a0", "a!");
    default:
        return ONE_OF(dice, "a", "a", "ab", "b", "c", "d", "x.key");
    }
}

static const char *join(struct dice *dice, const char *directory, const char *last)
{
    return arena_printf(dice->arena, "%s/%s", strcmp(directory, "/") == 0 ? "" : directory, last);
}

/* Any node that exists if `type` is NODE_ABSENT. Falls back to the top. */
static const struct mock_node *some_node(struct dice *dice, enum node_type type)
{
    for (int tries = 0; tries < 24; tries++) {
        const struct mock_node *node = dice->tree.nodes.items[roll(dice, dice->tree.nodes.count)];
        bool fits = type == NODE_ABSENT ? node->type != NODE_ABSENT : node->type == type;
        if (fits && !node->is_system && (node->parent || one_in(dice, 3)))
            return node;
    }
    return dice->tree.top;
}

static const char *some_path(struct dice *dice, enum node_type type)
{
    return arena_copy(dice->arena, some_node(dice, type)->path);
}

static const char *new_path(struct dice *dice)
{
    const char *path = join(dice, some_path(dice, NODE_DIRECTORY), name(dice));
    while (one_in(dice, 4))
        path = join(dice, path, name(dice));
    return path;
}

/* Mostly a path that exists; also absent ones, and ones that go through symlinks and "..". */
static const char *any_path(struct dice *dice)
{
    switch (roll(dice, 12)) {
    case 0:
    case 1:
        return new_path(dice);
    case 2:
        return join(dice, some_path(dice, NODE_SYMLINK), name(dice));
    case 3:
        return some_path(dice, NODE_SYMLINK);
    case 4: {
        const char *path = any_path(dice);
        return join(dice, path,
                    one_in(dice, 2) ? name(dice) : ONE_OF(dice, "..", ".", "../a", "/"));
    }
    case 5:
    case 6:
    case 7:
        return some_path(dice, NODE_DIRECTORY);
    default:
        return some_path(dice, NODE_ABSENT);
    }
}

static const char *relative_path(struct dice *dice, const char *from, const char *to)
{
    for (const char *slash = strchr(from + 1, '/'); slash; slash = strchr(slash + 1, '/'))
        to = arena_printf(dice->arena, "/..%s", to);
    return to[1] ? to + 1 : ".";
}

static const char *rule_path(struct dice *dice)
{
    if (one_in(dice, 60))
        return ONE_OF(dice, "/dev", "/dev/*", "/dev/null", "/dev/kvm", "/dev/pts/0", "/dev/shm",
                      "/dev/shm/a", "/dev/log", "/proc", "/proc/sys", "/proc/self/a", "/*",
                      "/**/a");
    if (one_in(dice, 5)) {
        const char *directory = some_path(dice, one_in(dice, 8) ? NODE_SYMLINK : NODE_DIRECTORY);
        return join(dice, directory,
                    ONE_OF(dice, "*", "*", "**", "a*", "?", "[ab]", "[!a]*", "*/a", "*/*", "**/a",
                           "**/*.key", "**/*", "**/a/**", "*/", ".*", "*/../b", "**/**/b"));
    }
    const char *path = any_path(dice);
    return one_in(dice, 8) ? join(dice, path, "") : path;
}

static void add(struct dice *dice, enum line_kind kind, const char *subject, const char *detail)
{
    if (strlen(subject) < MAX_PATH && strlen(detail) < MAX_PATH)
        ARRAY_PUSH(&dice->scenario->lines, (struct line){kind, subject, detail});
}

static void add_link(struct dice *dice, const char *path)
{
    const char *target = one_in(dice, 16) ? path : any_path(dice);
    if (one_in(dice, 6))
        target = name(dice);
    else if (one_in(dice, 2))
        target = relative_path(dice, path, target);
    add(dice, LINE_LINK, path, target);
}

/* A file that sends git to a path. An include may get such a file of its own. */
static void add_git_reference(struct dice *dice, const char *file, const char *start)
{
    const char *path =
        one_in(dice, 2) ? any_path(dice) : ONE_OF(dice, "a", "../a", "b/_", "a/b/c", "..");
    if (strspn(path, "abcdefghijklmnopqrstuvwxyz./_-") != strlen(path))
        return;
    add(dice, LINE_FILE, file, arena_printf(dice->arena, "%s%s\n", start, path));
    if (starts_with(start, "[include]") && *path == '/' && !strstr(path, "/.") && one_in(dice, 2))
        add_git_reference(dice, path, ONE_OF(dice, "[include]\npath = ", "[core]\nhooksPath = "));
}

static void add_git_config(struct dice *dice, const char *file)
{
    add_git_reference(
        dice, file,
        ONE_OF(dice, "[include]\npath = ", "[include]\npath = ", "[core]\nhooksPath = ",
               "[core]\nhooksPath = ", "[core]\nfsmonitor = ", "[init]\ntemplateDir = "));
}

static void add_git_directory(struct dice *dice, const char *path)
{
    add(dice, LINE_FILE, join(dice, path, "HEAD"), "");
    if (!strstr(path, "/.git")) {
        add(dice, LINE_DIRECTORY, join(dice, path, "objects"), "");
        add(dice, LINE_DIRECTORY, join(dice, path, "refs"), "");
    }
    if (one_in(dice, 4))
        add_git_config(dice, join(dice, path, "config"));
    else if (one_in(dice, 2))
        add(dice, LINE_FILE, join(dice, path, "config"),
            ONE_OF(dice, "", "[extensions]\n\tworktreeConfig = true\n", "worktreeConfig = off\n",
                   "[core]\n\tworktree = \"..\" ; a\n", "[core]\nworktree=\\b\n"));
    if (one_in(dice, 3))
        add(dice, LINE_FILE,
            join(dice, path, ONE_OF(dice, "hooks/a", "commondir", "config.worktree")),
            ONE_OF(dice, "", "../..\n"));
    if (one_in(dice, 3))
        add_git_directory(
            dice, join(dice, path, ONE_OF(dice, "modules/a", "modules/a/b", "worktrees/a")));
}

static void add_git(struct dice *dice)
{
    const char *top = some_path(dice, NODE_DIRECTORY), *path = join(dice, top, ".git");
    if (one_in(dice, 6))
        add_git_reference(dice, join(dice, top, ".gitmodules"), "[submodule \"a\"]\npath = ");
    if (one_in(dice, 4)) {
        const char *target = any_path(dice);
        target = one_in(dice, 2) ? relative_path(dice, path, target) : target;
        add(dice, LINE_FILE, path, arena_printf(dice->arena, "gitdir: %s\n", target));
    } else {
        add_git_directory(dice, one_in(dice, 5) ? new_path(dice) : path);
    }
}

static void add_odd_directory(struct dice *dice)
{
    const char *path = one_in(dice, 2) ? new_path(dice) : some_path(dice, NODE_DIRECTORY);
    if (one_in(dice, 3))
        add(dice, LINE_MOUNT, path, "");
    else if (one_in(dice, 2))
        add(dice, LINE_FOREIGN, path, ONE_OF(dice, "755", "700", "711", "744", "777", "1777"));
    else
        add(dice, LINE_DIRECTORY, path, ONE_OF(dice, "0", "300", "600", "555", "1777"));
}

static void add_file(struct dice *dice)
{
    size_t choice = roll(dice, 20);
    if (choice < 5)
        add(dice, LINE_DIRECTORY, new_path(dice), "");
    else if (choice < 10)
        add(dice, LINE_FILE, new_path(dice), "");
    else if (choice < 15)
        add_link(dice, new_path(dice));
    else if (choice < 17)
        add_git(dice);
    else if (choice < 19)
        add_odd_directory(dice);
    else
        add(dice, one_in(dice, 4) ? LINE_SOCKET : LINE_PLACEHOLDER, new_path(dice), "");
}

static void add_rule(struct dice *dice)
{
    static const enum line_kind rule_kinds[] = {
        LINE_ALLOW_WRITE, LINE_ALLOW_WRITE, LINE_ALLOW_WRITE, LINE_ALLOW_READ,
        LINE_ALLOW_READ,  LINE_DENY_WRITE,  LINE_DENY_WRITE,  LINE_DENY_WRITE,
        LINE_DENY_READ,   LINE_DENY_READ,   LINE_DENY_READ,   LINE_TMPFS,
    };
    enum line_kind kind = rule_kinds[roll(dice, COUNT_OF(rule_kinds))];
    bool wants_directory = (kind == LINE_TMPFS || kind == LINE_ALLOW_WRITE) && one_in(dice, 2);
    add(dice, kind, wants_directory ? some_path(dice, NODE_DIRECTORY) : rule_path(dice), "");
}

static void add_system_files(struct dice *dice)
{
    const char *path = ONE_OF(dice, "/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf",
                              "/etc/ssh/ssh_config.d/a.conf");
    if (one_in(dice, 3)) {
        add(dice, LINE_DIRECTORY, "/usr/bin", "");
        add(dice, LINE_LINK, "/bin", "usr/bin");
    } else if (one_in(dice, 3)) {
        add_link(dice, path);
    } else {
        add(dice, LINE_FILE, path,
            ONE_OF(dice, "", "hosts: files dns # a\n", "passwd: files\n hosts: resolve"));
        if (one_in(dice, 2))
            add(dice, LINE_FOREIGN, "/etc/ssh/ssh_config.d", "");
    }
}

static void add_flag(struct dice *dice)
{
    add(dice, LINE_FLAG,
        ONE_OF(dice, "--mode=none", "--mode=host", "--proc=none", "--proc=host",
               "--allowed-domains=a.example", "--allowed-domains=*.example:8080",
               "--unix-sockets=auto", "--unix-sockets=all", "--set-env=A=b", "--unset-env=A*",
               "--keep-env=A", "--timeout=10m", "--limit-files=512"),
        "");
}

/* The oracle does not check these, but they must not disturb the rest. */
static void add_rare_line(struct dice *dice)
{
    if (one_in(dice, 3))
        add(dice, LINE_BROKEN, some_path(dice, NODE_ABSENT), "");
    else
        add(dice, LINE_FLAG,
            ONE_OF(dice, "--devices=/dev/kvm", "--devices=/dev/*", "--devices=/dev/log",
                   "--devices=/dev/pts/0", "--allow-unix-sockets=/dev/log",
                   "--unix-sockets=private", "--limit-processes=99", "--set-env=TMPDIR=/dev/shm",
                   "--set-env=TMPDIR=/dev/a"),
            "");
}

static void add_home(struct dice *dice)
{
    const char *home = some_path(dice, NODE_DIRECTORY);
    add(dice, LINE_HOME, home, "");
    if (one_in(dice, 2))
        add(dice, LINE_OWN_HOME, one_in(dice, 3) ? "private" : any_path(dice), "");
    if (one_in(dice, 4))
        add_git_config(dice, join(dice, home, ONE_OF(dice, ".gitconfig", ".config/git/config")));
    if (one_in(dice, 4))
        add(dice, LINE_ENV,
            arena_printf(dice->arena, "%s=%s",
                         ONE_OF(dice, "XDG_CONFIG_HOME", "ZDOTDIR", "CODEX_HOME", "BASH_ENV"),
                         any_path(dice)),
            "");
}

static void add_setting(struct dice *dice)
{
    switch (roll(dice, 12)) {
    case 0:
    case 1:
        add(dice, LINE_CWD, some_path(dice, NODE_DIRECTORY), "");
        break;
    case 2:
        add_home(dice);
        break;
    case 3:
        add(dice, one_in(dice, 2) ? LINE_BINARY : LINE_CONF, new_path(dice), "");
        break;
    case 4:
        add(dice, LINE_UID, ONE_OF(dice, "0", "1000"), "");
        break;
    case 5:
        add(dice, LINE_DEPTH, ONE_OF(dice, "0", "1", "2", "4", "10"), "");
        break;
    case 6:
        add(dice, LINE_UNPROTECT, one_in(dice, 2) ? protected_name(dice) : rule_path(dice), "");
        break;
    case 7:
        add(dice, LINE_ENV, arena_printf(dice->arena, "TMPDIR=%s", some_path(dice, NODE_ABSENT)),
            "");
        break;
    case 8:
        add(dice, LINE_ENV,
            ONE_OF(dice, "A=a", "AB=\033", "http_proxy=http://a.example:1", "PWD=/a"), "");
        break;
    case 9:
        add_system_files(dice);
        break;
    case 10:
        add_flag(dice);
        break;
    default:
        (one_in(dice, 2) ? add_flag : add_rare_line)(dice);
    }
}

static void drop_line(struct dice *dice)
{
    if (dice->scenario->lines.count)
        scenario_remove(dice->scenario, roll(dice, dice->scenario->lines.count));
}

/* Turns a file into a symlink, an allow into a deny, and the like. */
static void change_line(struct dice *dice)
{
    if (!dice->scenario->lines.count)
        return;
    size_t index = roll(dice, dice->scenario->lines.count);
    struct line line = dice->scenario->lines.items[index];
    if (line.kind <= LINE_SOCKET) {
        scenario_remove(dice->scenario, index);
        add_link(dice, line.subject);
    } else if (line.kind >= LINE_ALLOW_WRITE && line.kind <= LINE_DENY_READ) {
        add(dice, (enum line_kind)(LINE_ALLOW_WRITE + roll(dice, 4)), line.subject, "");
    }
}

static void apply(struct dice *dice, void (*change)(struct dice *dice), size_t times)
{
    while (times--) {
        tree_build(&dice->tree, dice->scenario);
        change(dice);
        tree_release(&dice->tree);
    }
    while (dice->scenario->lines.count > MAX_LINES)
        drop_line(dice);
}

static struct dice new_dice(struct scenario *scenario, uint64_t seed)
{
    seed *= 0x9e3779b97f4a7c15U;
    return (struct dice){
        .state = seed ^ seed >> 32, .scenario = scenario, .arena = &scenario->arena};
}

void scenario_generate(struct scenario *scenario, uint64_t seed)
{
    struct dice dice = new_dice(scenario, seed);
    add(&dice, LINE_DIRECTORY, "/a/a", "");
    if (!one_in(&dice, 4))
        add(&dice, LINE_ALLOW_WRITE, "/a", "");
    apply(&dice, add_file, 2 + roll(&dice, 16));
    if (one_in(&dice, 3))
        apply(&dice, add_odd_directory, 1 + roll(&dice, 3));
    apply(&dice, add_rule, 1 + roll(&dice, 6));
    apply(&dice, add_setting, roll(&dice, 4));
    apply(&dice, add_home, one_in(&dice, 8));
    if (one_in(&dice, 2))
        add(&dice, LINE_FLAG, BROKER_FLAG, "");
}

void scenario_mutate(struct scenario *scenario, uint64_t seed)
{
    static void (*const changes[])(struct dice *) = {
        add_file, add_file, add_rule, add_rule, add_setting, drop_line, drop_line, change_line,
    };
    struct dice dice = new_dice(scenario, seed);
    if (one_in(&dice, 8)) {
        scenario->lines.count = 0;
        scenario_generate(scenario, dice.state);
        return;
    }
    do
        apply(&dice, changes[roll(&dice, COUNT_OF(changes))], 1);
    while (one_in(&dice, 2));
}
