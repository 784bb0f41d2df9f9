/* What every reader of a value uses, and the readers of the simplest types. */
#include <string.h>
#include <strings.h>

#include "conf/internal.h"

enum { MAX_SEARCH_DEPTH = 10 };

char scan_next(struct scan *scan)
{
    while (*scan->at) {
        char next = *scan->at++;
        bool may_open = !scan->quote && !scan->in_word && !scan->is_literal;
        if (next == scan->quote) {
            scan->quote = '\0';
            scan->in_word = false;
        } else if (may_open && (next == '"' || next == '\'')) {
            scan->quote = next;
        } else {
            scan->in_word = !strchr(BLANKS ",/=:", next);
            return next;
        }
    }
    return '\0';
}

char *scan_rest(struct scan scan, struct arena *arena)
{
    char *rest = arena_allocate(arena, strlen(scan.at) + 1);
    for (char *end = rest; (*end = scan_next(&scan));)
        end++;
    return rest;
}

bool is_quoted(const char *string)
{
    const char *close = *string == '"' || *string == '\'' ? strchr(string + 1, *string) : NULL;
    return close && !close[1];
}

void *draft_field(const struct draft *draft, const struct item *item)
{
    return (char *)draft->policy + item->key->place;
}

const char *draft_origin(const struct draft *draft, const char *name)
{
    return draft->origins[key_find(name) - policy_keys];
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

/* Returns the index of the word among choices that are separated by |, or -1. */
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

int read_yes_no(struct draft *draft, const struct item *item, struct error *error)
{
    if (!parse_yes_no(item_value(draft, item), draft_field(draft, item)))
        return fail(error, "expected yes or no");
    return 0;
}

int read_choice(struct draft *draft, const struct item *item, struct error *error)
{
    const char *word = item_value(draft, item);
    bool is_yes;
    if (parse_yes_no(word, &is_yes))
        word = is_yes ? "yes" : "no";
    int index = find_choice(word, item->key->usage.value);
    if (index < 0)
        return fail(error, "expected one of %s", item->key->usage.value);
    _Static_assert(sizeof(enum proc_mode) == sizeof index, "a choice is stored as an int");
    memcpy(draft_field(draft, item), &index, sizeof index);
    return 0;
}

int read_depth(struct draft *draft, const struct item *item, struct error *error)
{
    const char *value = item_value(draft, item);
    unsigned long long depth;
    if (!parse_number(value, strlen(value), MAX_SEARCH_DEPTH, &depth))
        return fail(error, "expected a number from 0 to %d", MAX_SEARCH_DEPTH);
    draft->policy->files.search_depth = (unsigned)depth;
    return 0;
}
