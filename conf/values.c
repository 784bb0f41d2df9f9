/* Hands each item to the reader of its type, and reads the simplest types. */
#include <string.h>
#include <strings.h>

#include "conf/draft.h"

enum { MAX_SEARCH_DEPTH = 10 };

void *draft_field(const struct draft *draft, const struct item *item)
{
    return (char *)draft->policy + item->key->place;
}

const char *draft_variable(const struct draft *draft, const char *name, size_t length)
{
    for (char *const *entry = draft->environment; *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return (*entry)[length + 1] ? *entry + length + 1 : NULL;
    return NULL;
}

const char *item_value(struct draft *draft, const struct item *item)
{
    struct scan scan = {.at = item->text, .is_literal = item->is_flag};
    return scan_rest(scan, &draft->policy->arena);
}

bool may_hold_password(const char *text)
{
    const char *colon = strchr(text, ':');
    return colon && strchr(colon, '@');
}

/* The word's place among choices that have | between them, or -1. */
static int find_choice(const char *word, const char *choices)
{
    for (int index = 0;; index++) {
        size_t length = strcspn(choices, "|");
        if (strncasecmp(word, choices, length) == 0 && !word[length])
            return index;
        if (!choices[length])
            return -1;
        choices += length + 1;
    }
}

bool parse_yes_no(const char *word, bool *is_yes)
{
    int index = find_choice(word, "no|yes|false|true|off|on|0|1");
    *is_yes = index % 2 == 1;
    return index >= 0;
}

static int read_yes_no(struct draft *draft, const struct item *item, struct error *error)
{
    if (!parse_yes_no(item_value(draft, item), draft_field(draft, item)))
        return fail(error, "expected yes or no");
    return 0;
}

static int read_choice(struct draft *draft, const struct item *item, struct error *error)
{
    int index = find_choice(item_value(draft, item), item->key->usage.value);
    if (index < 0)
        return fail(error, "expected one of %s", item->key->usage.value);
    _Static_assert(sizeof(enum proc_mode) == sizeof index, "a choice is stored as an int");
    memcpy(draft_field(draft, item), &index, sizeof index);
    return 0;
}

static int read_depth(struct draft *draft, const struct item *item, struct error *error)
{
    const char *value = item_value(draft, item);
    unsigned long long depth;
    if (!parse_number(value, strlen(value), MAX_SEARCH_DEPTH, &depth))
        return fail(error, "expected a number from 0 to %d", MAX_SEARCH_DEPTH);
    draft->policy->files.search_depth = (unsigned)depth;
    return 0;
}

static item_reader *const readers[] = {
    [VALUE_PATHS] = read_paths,
    [VALUE_DENIED_PATHS] = read_paths,
    [VALUE_UNPROTECT] = read_unprotect,
    [VALUE_DOMAINS] = read_domain,
    [VALUE_DENIED_DOMAINS] = read_domain,
    [VALUE_RANGES] = read_range,
    [VALUE_BRIDGES] = read_bridge,
    [VALUE_PUBLISHED] = read_published,
    [VALUE_ASSIGNMENTS] = read_assignment,
    [VALUE_NAMES] = read_name,
    [VALUE_KEPT_NAMES] = read_name,
    [VALUE_DESCRIPTORS] = read_descriptor,
    [VALUE_SYSCALLS] = read_syscall,
    [VALUE_CHOICE] = read_choice,
    [VALUE_YES_NO] = read_yes_no,
    [VALUE_DEPTH] = read_depth,
    [VALUE_DIRECTORY] = read_directory,
    [VALUE_PROXY] = read_proxy,
    [VALUE_TIMEOUT] = read_timeout,
    [VALUE_SIZE_LIMIT] = read_limit,
    [VALUE_TIME_LIMIT] = read_limit,
    [VALUE_COUNT_LIMIT] = read_limit,
};

void draft_add_nothing(struct draft *draft, const struct key *key)
{
    if (key->type == VALUE_KEPT_NAMES)
        draft->policy->process.has_keep_env = true;
}

int draft_add(struct draft *draft, const struct item *item, struct error *error)
{
    draft_add_nothing(draft, item->key);
    draft->origins[item->key - policy_keys] = item->origin;
    return readers[item->key->type](draft, item, error);
}
