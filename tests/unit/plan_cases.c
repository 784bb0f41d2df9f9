#include "conf/conf.h"
#include "launcher/describe.h"

#include "tests/unit/plan_cases.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/base.h"

struct fake_file {
    const char *path, *text, *letters;
    enum file_type type;
};

struct fake_host {
    struct view view;
    ARRAY(struct fake_file) files;
    bool has_owners_rights;
    struct arena arena;
};

/* Names beneath /fold ignore letter case, as with ext4's casefold. */
static int fake_letter_case(const struct view *view, const char *path)
{
    (void)view;
    return starts_with(path, "/fold/") ? CASE_IGNORED : CASE_MATTERS;
}

static struct fake_file *find(const struct view *view, const char *path, size_t length)
{
    bool ignores_case = fake_letter_case(view, path) == CASE_IGNORED;
    FOR_EACH (file, &CONTAINER_OF(view, struct fake_host, view)->files)
        if (strlen(file->path) == length &&
            (ignores_case ? strncasecmp : strncmp)(file->path, path, length) == 0)
            return file;
    return NULL;
}

static bool has_letter(const struct fake_file *file, char letter)
{
    return file && strchr(file->letters, letter);
}

static bool is_barred(const struct view *view, const struct fake_file *directory, char letter)
{
    bool is_overridden = CONTAINER_OF(view, struct fake_host, view)->has_owners_rights &&
                         !has_letter(directory, 'o') && !has_letter(directory, 'g');
    return has_letter(directory, letter) && !is_overridden;
}

static int failure(int reason)
{
    errno = reason;
    return -1;
}

static const struct fake_file *open_file(const struct view *view, const char *path)
{
    for (size_t length = 1; path[length]; length++)
        if (path[length] == '/' && is_barred(view, find(view, path, length), 'x'))
            return failure(EACCES), NULL;
    const struct fake_file *file = find(view, path, strlen(path));
    errno = file ? EIO : ENOENT;
    return has_letter(file, 'e') ? NULL : file;
}

static int fake_stat(const struct view *view, const char *path, struct file_status *status)
{
    const struct fake_file *file = open_file(view, path);
    if (!file)
        return -1;
    mode_t closed = has_letter(file, 'r') ? 0444 : 0;
    *status = (struct file_status){file->type, (has_letter(file, 't') ? 01777 : 0755) & ~closed,
                                   !has_letter(file, 'o'),
                                   has_letter(file, 'h') ? PLACEHOLDER_SOCKET : PLACEHOLDER_NONE};
    return 0;
}

static int fake_read(const struct view *view, const char *path, struct text *content)
{
    const struct fake_file *file = open_file(view, path);
    if (file)
        text_add(content, file->text);
    return file ? 0 : -1;
}

static int fake_list(const struct view *view, const char *path,
                     void (*found)(void *context, const char *name, enum file_type type),
                     void *context)
{
    const struct fake_file *directory = open_file(view, path);
    if (!directory || is_barred(view, directory, 'r'))
        return directory ? failure(EACCES) : -1;
    FOR_EACH (file, &CONTAINER_OF(view, struct fake_host, view)->files)
        if (file != directory && path_parent_length(file->path) == strlen(path) &&
            starts_with(file->path, path))
            found(context, path_last_name(file->path), file->type);
    return 0;
}

static int fake_can_create(const struct view *view, const char *path)
{
    const struct fake_file *directory = open_file(view, path);
    if (has_letter(directory, 'm'))
        return failure(EROFS);
    return has_letter(directory, 'w') || has_letter(directory, 'x') ? failure(EACCES) : 0;
}

static int fake_as_owner(const struct view *view, view_work *work, void *context,
                         struct error *error)
{
    (void)error;
    struct fake_host owners = *CONTAINER_OF(view, struct fake_host, view);
    owners.has_owners_rights = true;
    return work(&owners.view, context);
}

static void put_file(struct fake_host *host, struct fake_file file)
{
    size_t parent_length = path_parent_length(file.path);
    if (file.path[1] && !find(&host->view, file.path, parent_length))
        put_file(host, (struct fake_file){arena_copy_part(&host->arena, file.path, parent_length),
                                          "", "", FILE_DIRECTORY});
    struct fake_file *existing = find(&host->view, file.path, strlen(file.path));
    if (existing)
        *existing = file;
    else
        ARRAY_PUSH(&host->files, file);
}

static void put_word(struct fake_host *host, char *word)
{
    struct fake_file file = {.path = word, .text = "", .letters = "", .type = FILE_REGULAR};
    char *text = strpbrk(word, ">="), *letters = strchr(word, ':');
    if (text) {
        file.type = *text == '>' ? FILE_SYMLINK : FILE_REGULAR;
        *text = '\0';
        file.text = ++text;
        while ((text = strchr(text, '_')))
            *text = ' ';
    } else if (letters) {
        *letters = '\0';
        file.letters = letters + 1;
    }
    if (word[strlen(word) - 1] == '/') {
        word[strlen(word) - 1] = '\0';
        file.type = FILE_DIRECTORY;
    } else if (strpbrk(file.letters, "dsh")) {
        file.type = has_letter(&file, 'd') ? FILE_DEVICE : FILE_SOCKET;
    }
    if (*word == '-')
        *find(&host->view, word + 1, strlen(word + 1)) = host->files.items[--host->files.count];
    else
        put_file(host, file);
}

static void show_step(struct text *text, const struct mount_op *step)
{
    static const char *const kinds[] = {
        [MOUNT_BIND] = "bind",     [MOUNT_TMPFS] = "tmpfs",     [MOUNT_PROC] = "proc",
        [MOUNT_DEVPTS] = "devpts", [MOUNT_STAGING] = "store",   [MOUNT_DIRECTORY] = "directory",
        [MOUNT_FILE] = "file",     [MOUNT_SYMLINK] = "link",    [MOUNT_SEAL] = "seal",
        [MOUNT_DATA] = "data",     [MOUNT_PROTECT] = "protect", [MOUNT_HIDE] = "hide",
        [MOUNT_RESERVE] = "hold",  [MOUNT_PIN] = "pin",
    };
    static const char *const forms[] = {"", "", " link", " commondir"};
    text_printf(text, "%s %s",
                step->kind == MOUNT_TMPFS && step->flags & MOUNT_HIDES ? "cover"
                                                                       : kinds[step->kind],
                step->path);
    if (step->kind == MOUNT_BIND)
        text_add(text, step->flags & MOUNT_DEVICES     ? " device"
                       : step->flags & MOUNT_READ_ONLY ? " ro"
                                                       : " rw");
    if (step->kind == MOUNT_HIDE)
        text_printf(text, " %o%s", step->mode, step->flags & MOUNT_OPTIONAL ? " optional" : "");
    if (step->kind == MOUNT_DATA)
        text_printf(text, " <%s>", step->content);
    text_printf(text, "%s; ", step->kind == MOUNT_RESERVE ? forms[step->placeholder] : "");
}

/* Only the mount monitor reads these. */
static void show_mending(struct text *text, const struct mount_op *step)
{
    if (step->flags & MOUNT_NESTED)
        text_printf(text, "scanned %s; ", step->path);
    if (step->kind == MOUNT_PIN && step->symlink_target)
        text_printf(text, "watch %s>%s%s%s; ", step->path, step->symlink_target,
                    step->flags & MOUNT_HIDES ? " hides" : "", step->placeholder ? " held" : "");
}

static void show_plan(struct text *text, const struct plan *plan)
{
    FOR_EACH (rule, &plan->directories_to_make)
        text_printf(text, "create %s; ", rule->path);
    FOR_EACH (step, &plan->mounts)
        show_step(text, step);
    FOR_EACH (step, &plan->mounts)
        show_mending(text, step);
    FOR_EACH (rule, &plan->absent_rules)
        text_printf(text, "absent %s; ", rule->path);
    FOR_EACH (warning, &plan->warnings)
        text_printf(text, "warning %s; ", *warning);
    FOR_EACH (path, &plan->host_sockets)
        text_printf(text, "socket %s; ", *path);
    text_printf(text, "sockets %d; cwd %s; ", plan->sockets, plan->working_directory);
    for (const char **variable = plan->environment.items; *variable; variable++)
        text_printf(text, "env %s; ", *variable);
}

static void show_rule(struct text *text, const char *path, const struct access_rule *rule)
{
    static const char *const denials[] = {"none", "nested", "protected", "rule", "system"};
    describe_rule(text, path, rule);
    text_printf(text, "at %s; denial %s; %s%s%s", rule->path, denials[rule->denial],
                rule->is_reserved ? "reserved; " : "", rule->is_directory ? "directory; " : "",
                rule->is_device ? "device; " : "");
}

static void show_case(struct text *text, struct fake_host *host, struct plan_case *plan_case,
                      const char *explained)
{
    char *words[64] = {"nsbox", "--plan"}, *variables[8] = {"HOME=/home/me"};
    int count = 2;
    for (char *rest = arena_copy(&host->arena, plan_case->flags); rest && *rest;)
        words[count++] = strsep(&rest, " ");
    memcpy(variables + 1, plan_case->variables, sizeof plan_case->variables);

    struct invocation invocation;
    struct plan plan = {0};
    struct error error;
    const struct access_rule *rule = NULL;
    struct caller caller = {.start_directory = "/p",
                            .environment = variables,
                            .own_binary = "/p/bin/nsbox",
                            .host_name = "box",
                            .uid = plan_case->is_root ? 0 : 1000,
                            .landlock_abi = plan_case->landlock_abi};
    assert_int_equal(invocation_parse(&invocation, count, words, (char *[]){NULL}, &error), 0);
    int result = resolve(&plan, &invocation.policy, &caller, &host->view, &error);
    invocation_free(&invocation); /* The sanitizer then catches any pointer into the Policy. */
    if (result < 0 || (explained && !(rule = resolve_explain(&plan, &caller, &host->view, explained,
                                                             &explained, &error))))
        text_printf(text, "error: %s", error.text);
    else if (rule)
        show_rule(text, explained, rule);
    else
        show_plan(text, &plan);
    plan_free(&plan);
}

void check_explain(struct plan_case plan_case, const char *path, const char *expected)
{
    struct fake_host host = {.view = {.stat = fake_stat,
                                      .read_link = fake_read,
                                      .list = fake_list,
                                      .read = fake_read,
                                      .can_create = fake_can_create,
                                      .as_owner = fake_as_owner,
                                      .letter_case = fake_letter_case}};
    char *files = arena_printf(&host.arena, "/dev/null:d /proc/ /home/me/ /p/ %s", plan_case.files);
    while (files && *files)
        put_word(&host, strsep(&files, " "));
    struct text seen = {0};
    show_case(&seen, &host, &plan_case, path);

    if (starts_with(seen.bytes, "error") && !starts_with(expected, "error"))
        fail_msg("%s: %s", plan_case.flags, seen.bytes);
    for (char *rest = arena_copy(&host.arena, expected), *part; (part = strsep(&rest, "|"));)
        if ((strstr(seen.bytes, part + (*part == '!')) != NULL) == (*part == '!'))
            fail_msg("%s: wanted \"%s\" in: %s", plan_case.flags, part, seen.bytes);
    text_free(&seen);
    ARRAY_FREE(&host.files);
    arena_free(&host.arena);
}

void check_plan(struct plan_case plan_case, const char *expected)
{
    check_explain(plan_case, NULL, expected);
}
