/*
 * The life of a Policy. It starts as a draft with the defaults. Each policy file, and then each
 * flag, is cut into items, and draft_add passes every item to the reader of its key's type.
 * draft_finish then checks the keys against each other.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "conf/internal.h"

void policy_init(struct policy *policy)
{
    *policy = (struct policy){.files.search_depth = 3};
}

void policy_free(struct policy *policy)
{
    for (const struct key *key = policy_keys; key < policy_keys + key_count; key++) {
        void *items = NULL;
        if (key_is_list(key)) /* Every ARRAY starts with the pointer to its items. */
            memcpy(&items, (char *)policy + key->place, sizeof items);
        free(items);
    }
    free(policy->files.policy_files.items);
    free(policy->process.limits.items);
    ARRAY_FREE(&policy->process.safe_directories);
    ARRAY_FREE(&policy->warnings);
    arena_free(&policy->arena);
    policy_init(policy);
}

static item_reader *const readers[] = {
    [VALUE_PATHS] = read_paths,
    [VALUE_DENIED_PATHS] = read_paths,
    [VALUE_UNPROTECT] = read_unprotect,
    [VALUE_DOMAINS] = read_domain,
    [VALUE_DENIED_DOMAINS] = read_domain,
    [VALUE_REQUESTS] = read_request,
    [VALUE_SECRETS] = read_secret,
    [VALUE_RANGES] = read_range,
    [VALUE_BRIDGES] = read_bridge,
    [VALUE_PUBLISHED] = read_published,
    [VALUE_ASSIGNMENTS] = read_assignment,
    [VALUE_NAMES] = read_name,
    [VALUE_KEPT_NAMES] = read_name,
    [VALUE_DESCRIPTORS] = read_descriptor,
    [VALUE_SYSCALLS] = read_syscall,
    [VALUE_IGNORED] = read_ignored_violation,
    [VALUE_CHOICE] = read_choice,
    [VALUE_YES_NO] = read_yes_no,
    [VALUE_DEPTH] = read_depth,
    [VALUE_DIRECTORY] = read_directory,
    [VALUE_HOME] = read_home,
    [VALUE_PROXY] = read_proxy,
    [VALUE_TIMEOUT] = read_timeout,
    [VALUE_USER] = read_user,
    [VALUE_SIZE] = read_total,
    [VALUE_COUNT] = read_total,
    [VALUE_CPU] = read_total,
    [VALUE_SIZE_LIMIT] = read_limit,
    [VALUE_TIME_LIMIT] = read_limit,
    [VALUE_COUNT_LIMIT] = read_limit,
};

void draft_name_list(struct draft *draft, const struct key *key)
{
    if (key->type == VALUE_KEPT_NAMES)
        draft->policy->process.has_keep_env = true;
}

void draft_warn(struct draft *draft, const struct item *item, const char *text)
{
    struct policy *policy = draft->policy;
    ARRAY_PUSH(&policy->warnings, arena_printf(&policy->arena, "%s: %s", item->origin, text));
}

int draft_add(struct draft *draft, const struct item *item, struct error *error)
{
    draft_name_list(draft, item->key);
    draft->origins[item->key - policy_keys] = item->origin;
    return readers[item->key->type](draft, item, error);
}

/*
 * Returns the descriptor that a name such as /dev/fd/3 stands for, or -1. The descriptor is read
 * directly, because open(2) on such a name fails for a socket, for another user's pipe, and
 * where there is no /proc.
 */
static int descriptor_named(const char *name)
{
    unsigned long long fd;
    if (strcmp(name, "/dev/stdin") == 0)
        return STDIN_FILENO;
    if (!starts_with(name, "/dev/fd/") && !starts_with(name, "/proc/self/fd/"))
        return -1;
    const char *number = strstr(name, "/fd/") + strlen("/fd/");
    return parse_number(number, strlen(number), INT_MAX, &fd) ? (int)fd : -1;
}

/* Returns the path of the file behind a descriptor, or NULL if it has none. */
static const char *path_behind(struct arena *arena, int fd, const struct stat *status)
{
    char path[PATH_MAX];
    if (!S_ISREG(status->st_mode) || status->st_nlink == 0)
        return NULL;
    ssize_t length = readlink(fd_path(fd).text, path, sizeof path);
    return length > 0 && path[0] == '/' ? arena_copy_part(arena, path, (size_t)length) : NULL;
}

/* Reads the file, and lists it among those that the command must not change. */
static int load(struct draft *draft, const char *name, struct text *text)
{
    int given = descriptor_named(name);
    SCOPED_FD opened = given < 0 ? open(name, O_RDONLY | O_NOCTTY | O_CLOEXEC) : -1;
    int fd = given < 0 ? opened : given;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || read_all(fd, text, MAX_FILE_SIZE) < 0)
        return -1;
    struct path_rule rule = {
        .path = given < 0 ? absolute_path(draft, name)
                          : path_behind(&draft->policy->arena, fd, &status),
        .origin = "--conf",
    };
    if (rule.path && !S_ISCHR(status.st_mode))
        ARRAY_PUSH(&draft->policy->files.policy_files, rule);
    return 0;
}

/* No INI file can start with a brace. */
static bool looks_like_json(const char *name, const struct text *text)
{
    const char *extension = strrchr(name, '.');
    const char *start = text->length ? text->bytes : "";
    if (starts_with(start, BYTE_ORDER_MARK))
        start += strlen(BYTE_ORDER_MARK);
    return start[strspn(start, JSON_SPACE)] == '{' ||
           (extension && strcmp(extension, ".json") == 0);
}

int draft_read_file(struct draft *draft, const char *name, bool is_json, struct error *error)
{
    struct text text = {0};
    int result = load(draft, name, &text);
    if (result == 0 && (is_json || looks_like_json(name, &text)))
        result = settings_read(draft, name, &text, error);
    else if (result == 0)
        result = ini_read(draft, name, text.bytes, text.length, error);
    else if (errno == EFBIG)
        fail(error, "%s: a policy file may have at most 4 MiB", name);
    else
        fail_errno(error, "cannot read the policy file %s", name);
    text_free(&text);
    return result;
}

static void warn_about_foreign_paths(const struct draft *draft)
{
    struct policy *policy = draft->policy;
    size_t count = draft->foreign_path_count;
    if (count == 0)
        return;
    const char *rest =
        count == 1 ? "does"
                   : arena_printf(&policy->arena, "and %zu more in the settings do", count - 1);
    ARRAY_PUSH(&policy->warnings, arena_printf(&policy->arena, "%s %s not exist on this machine",
                                               draft->first_foreign_path, rest));
}

int draft_finish(struct draft *draft, const struct invocation *invocation, struct error *error)
{
    struct file_policy *files = &draft->policy->files;
    if (files->home.kind == HOME_LASTING)
        ARRAY_PUSH(&files->allow_write, files->home.directory);
    warn_about_foreign_paths(draft);
    if (network_finish(draft, invocation, error) < 0)
        return -1;
    return process_finish(draft, invocation, error);
}
