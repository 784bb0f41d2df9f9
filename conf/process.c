/* The values of the [process] section, and the checks across its keys. */
#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <unistd.h>

#include "conf/internal.h"
#include "seccomp/filter.h"

#define DIGITS "0123456789"

enum { LEAST_MEMORY = 64 << 10, MOST_PROCESSES = 4 << 20, MOST_PROCESSORS = 8192 };
enum { SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

/* This bound keeps the sums and products in parse_amount far from overflow. */
static const uint64_t largest_amount = 1ULL << 52;

struct unit {
    char name[4];
    uint64_t factor;
};

static const struct unit time_units[] = {
    {"ms", 1},       {"s", SECOND}, {"sec", SECOND}, {"m", MINUTE},
    {"min", MINUTE}, {"h", HOUR},   {"d", DAY},      {"", SECOND},
};

static const struct unit size_units[] = {
    {"k", 1ULL << 10},
    {"kb", 1ULL << 10},
    {"kib", 1ULL << 10},
    {"m", 1ULL << 20},
    {"mb", 1ULL << 20},
    {"mib", 1ULL << 20},
    {"g", 1ULL << 30},
    {"gb", 1ULL << 30},
    {"gib", 1ULL << 30},
    {"t", 1ULL << 40},
    {"tb", 1ULL << 40},
    {"tib", 1ULL << 40},
    {"b", 1},
    {"", 1},
};

static const struct unit cpu_units[] = {{"%", CPU_PERIOD / 100}, {"", CPU_PERIOD}};

/* Returns 0 if there is no such unit. The list ends with the unit that has no name. */
static uint64_t factor_of(const char *name, const struct unit *unit)
{
    for (; strcasecmp(name, unit->name) != 0; unit++)
        if (!unit->name[0])
            return 0;
    return unit->factor;
}

/* Accepts digits, at most six decimals and a unit. Rounds up, so that only zero gives zero. */
static bool parse_amount(const char *string, const struct unit *units, uint64_t *amount)
{
    unsigned long long whole;
    size_t length = strspn(string, DIGITS);
    const char *rest = string + length;
    uint64_t fraction = 0;
    uint64_t scale = 1;
    if (*rest == '.')
        for (rest++; isdigit((unsigned char)*rest) && scale < 1000000; rest++) {
            fraction = fraction * 10 + (uint64_t)(*rest - '0');
            scale *= 10;
        }
    uint64_t factor = factor_of(rest + strspn(rest, BLANKS), units);
    if (!factor || !parse_number(string, length, largest_amount / factor, &whole))
        return false;
    *amount = whole * factor + (fraction * factor + scale - 1) / scale;
    return factor > 1 || scale == 1; /* "1.000" bytes may have been meant as a thousand. */
}

static int read_time(const char *value, uint64_t *ms, struct error *error)
{
    if (!parse_amount(value, time_units, ms))
        return fail(error, "expected a time such as 30, 1.5s, 10m or 2h");
    return 0;
}

int read_timeout(struct draft *draft, const struct item *item, struct error *error)
{
    uint64_t ms = 0;
    if (read_time(item_value(draft, item), &ms, error) < 0)
        return -1;
    draft->policy->process.timeout_ms = (int64_t)ms;
    return 0;
}

static int read_limit_value(enum value_type type, const char *value, uint64_t *limit,
                            struct error *error)
{
    unsigned long long count;
    if (type == VALUE_SIZE_LIMIT || type == VALUE_SIZE)
        return parse_amount(value, size_units, limit)
                   ? 0
                   : fail(error, "expected a size such as 4096, 512M or 1.5G");
    if (type == VALUE_TIME_LIMIT) {
        if (read_time(value, limit, error) < 0)
            return -1;
        *limit = (*limit + SECOND - 1) / SECOND;
        return 0;
    }
    if (!parse_number(value, strlen(value), INT_MAX, &count))
        return fail(error, "expected a whole number");
    *limit = count;
    return 0;
}

int read_limit(struct draft *draft, const struct item *item, struct error *error)
{
    limit_rules *limits = &draft->policy->process.limits;
    struct limit_rule rule = {
        .resource = (int)item->key->place, .key = item->key->usage.name, .origin = item->origin};
    if (read_limit_value(item->key->type, item_value(draft, item), &rule.value, error) < 0)
        return -1;
    if (rule.value == 0 && rule.resource != RLIMIT_FSIZE)
        return fail(error, "nothing can run with a limit of 0; leave the key out for no limit");
    if (rule.resource == RLIMIT_DATA && rule.value < LEAST_MEMORY)
        return fail(error, "nothing can run in so few bytes; give a unit, as in 512M");
    FOR_EACH (earlier, limits) {
        if (earlier->resource == rule.resource) {
            *earlier = rule;
            return 0;
        }
    }
    ARRAY_PUSH(limits, rule);
    return 0;
}

static int read_cpu(struct draft *draft, const struct item *item, struct error *error)
{
    uint64_t *share = draft_field(draft, item);
    const char *value = item_value(draft, item);
    if (!parse_amount(value, cpu_units, share) || *share < CPU_PERIOD / 100 ||
        *share > (uint64_t)MOST_PROCESSORS * CPU_PERIOD)
        return fail(error, "expected a number of processors such as 2 or 0.5, or from 1%% of one");
    if (!strchr(value, '%') && *share > (uint64_t)sysconf(_SC_NPROCESSORS_CONF) * CPU_PERIOD)
        draft_warn(draft, item,
                   arena_printf(&draft->policy->arena,
                                "total_cpu: this machine has fewer than %s processors, so this "
                                "limits nothing; a share of one is written as in 50%%",
                                value));
    return 0;
}

int read_total(struct draft *draft, const struct item *item, struct error *error)
{
    enum value_type type = item->key->type;
    uint64_t *total = draft_field(draft, item);
    if (type == VALUE_CPU)
        return read_cpu(draft, item, error);
    if (read_limit_value(type, item_value(draft, item), total, error) < 0)
        return -1;
    if (*total == 0)
        return fail(error, "a limit of 0 allows nothing; leave the key out for no limit");
    if (type == VALUE_SIZE && *total < LEAST_MEMORY)
        return fail(error, "the least is 64K; give a unit, as in 512M");
    if (type == VALUE_COUNT && *total > MOST_PROCESSES)
        return fail(error, "the kernel allows at most %d", MOST_PROCESSES);
    return 0;
}

static size_t name_length(const char *name, const char *also)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr(also, name[length])))
        length++;
    return length;
}

int read_user(struct draft *draft, const struct item *item, struct error *error)
{
    static const char also[] = "_.-@$";
    const char *value = item_value(draft, item);
    size_t length = name_length(value, also);
    const char *group = value[length] == ':' ? value + length + 1 : NULL;
    if (!length || (group ? !*group || group[name_length(group, also)] : value[length]))
        return fail(error, "expected a name such as www-data, a number, or either with :GROUP");
    draft->policy->process.user = (struct user_rule){
        arena_copy_part(&draft->policy->arena, value, length), group, item->origin};
    return 0;
}

/* Says whether a value has $NAME or ${NAME} in it. */
static bool refers_to(const char *value, const char *name)
{
    for (const char *at = value; (at = strchr(at, '$'));) {
        at += at[1] == '{' ? 2 : 1;
        if (starts_with(at, name) && name_length(at, "_") == strlen(name))
            return true;
    }
    return false;
}

/* Quotes are dropped only from around all of the item or all of its value. */
int read_assignment(struct draft *draft, const struct item *item, struct error *error)
{
    bool is_wrapped = !item->is_flag && is_quoted(item->text);
    const char *text = is_wrapped ? item_value(draft, item) : item->text;
    size_t length = name_length(text, "_.-");
    if (!length || text[length] != '=')
        return fail(error, "expected NAME=VALUE, with no space before the =");
    struct item value = {.text = text + length + 1};
    if (!item->is_flag && !is_wrapped && is_quoted(value.text))
        value.text = item_value(draft, &value);
    const char *name = arena_copy_part(&draft->policy->arena, text, length);
    if (refers_to(value.text, "PATH") || refers_to(value.text, name) ||
        starts_with(value.text, "$HOME/"))
        draft_warn(draft, item, "set_env does not expand variables; write the value out in full");
    ARRAY_PUSH(&draft->policy->process.set_env,
               arena_printf(&draft->policy->arena, "%.*s=%s", (int)length, text, value.text));
    return 0;
}

int read_name(struct draft *draft, const struct item *item, struct error *error)
{
    string_array *names = draft_field(draft, item);
    const char *name = item_value(draft, item);
    if (!*name && item->key->type == VALUE_KEPT_NAMES)
        return 0; /* This is how a flag says to keep nothing. */
    const char *set = strrchr(name, '[');
    if (!*name || *name == '!' || name[name_length(name, "_.-%*?[]!^")] ||
        (set && !strchr(set, ']')) || name[strlen(name) - 1] == '.')
        return fail(error, "expected one variable's name, or a glob such as *_TOKEN");
    ARRAY_PUSH(names, name);
    return 0;
}

int read_descriptor(struct draft *draft, const struct item *item, struct error *error)
{
    const char *value = item_value(draft, item);
    unsigned long long fd;
    if (!parse_number(value, strlen(value), INT_MAX, &fd))
        return fail(error, "expected the number of one descriptor");
    if (fd > STDERR_FILENO)
        ARRAY_PUSH(&draft->policy->process.keep_fds, (int)fd);
    return 0;
}

int read_syscall(struct draft *draft, const struct item *item, struct error *error)
{
    string_array *calls = draft_field(draft, item);
    const char *call = filter_optional_call(item_value(draft, item), error);
    if (!call)
        return -1;
    FOR_EACH (earlier, calls)
        if (strcmp(*earlier, call) == 0)
            return 0;
    ARRAY_PUSH(calls, call);
    return 0;
}

/* Only * is a wildcard. As a glob, [::1]:80 would also match 192.0.2.1:80. */
static void add_to_glob(struct text *glob, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        text_printf(glob, strchr("[?", text[i]) ? "[%c]" : "%c", text[i]);
}

/* The text may occur anywhere in a path or a host. `dir/` and a final ** match `dir` itself too. */
int read_ignored_violation(struct draft *draft, const struct item *item, struct error *error)
{
    const char *text = item_value(draft, item);
    const char *home = draft_variable(draft, "HOME", strlen("HOME"));
    bool is_in_home = home && starts_with(text, "~/");
    if (!*text)
        return fail(error, "the text is empty; write * to ignore every refusal");
    if (is_in_home || starts_with(text, "./"))
        text++;
    size_t length = strlen(text);
    while (length > 1 && strchr("/*", text[length - 1]))
        length--;
    struct text glob = {0};
    if (is_in_home)
        add_to_glob(&glob, home, strlen(home));
    add_to_glob(&glob, text, length);
    ARRAY_PUSH(&draft->policy->process.ignore_violations,
               arena_printf(&draft->policy->arena, "*%s*", glob.bytes));
    text_free(&glob);
    return 0;
}

int process_finish(const struct draft *draft, const struct invocation *invocation,
                   struct error *error)
{
    const struct report_options *reports = &invocation->reports;
    FOR_EACH (fd, &draft->policy->process.keep_fds) {
        if (*fd == reports->events_fd || *fd == reports->control_fd)
            return fail(error,
                        "%s: keep_fds: the command may not inherit descriptor %d, which is %s",
                        draft_origin(draft, "keep_fds"), *fd,
                        *fd == reports->events_fd ? "--events-fd" : "--control-fd");
    }
    const char *origin = draft_origin(draft, "limit_processes");
    const char *user = draft->policy->process.user.name;
    if (origin && (user ? strcmp(user, "root") == 0 || strcmp(user, "0") == 0 : getuid() == 0))
        return fail(error,
                    "%s: limit_processes: the kernel ignores this limit for root; use "
                    "total_processes, or run as another user",
                    origin);
    return 0;
}
