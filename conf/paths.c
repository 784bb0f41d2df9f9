/*
 * Paths in rules: ~, variables and globs.
 *
 * A deny rule that matches nothing fails silently, so a path that looks like a typo is refused,
 * unless a file of exactly that name exists. A deny rule also covers what the path may have been
 * meant as. An allow rule never gains a second reading.
 */
#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "conf/internal.h"

struct expansion {
    struct text path;
    struct text pattern;
    struct text typed;    /* The text without quotes, and with a letter for each variable. */
    struct text unquoted; /* The part of `typed` that was outside quotes. */
    bool keeps_dollars;   /* In a flag, the shell has already expanded the variables. */
};

static void add_literal(struct expansion *expansion, const char *string)
{
    text_add(&expansion->path, string);
    for (; *string; string++) {
        if (strchr("*?[\\", *string))
            text_add(&expansion->pattern, "\\");
        text_add_bytes(&expansion->pattern, string, 1);
    }
}

static void add_typed(struct expansion *expansion, char next, bool is_unquoted)
{
    if (next == '\\')
        text_add(&expansion->pattern, "\\");
    text_add_bytes(&expansion->pattern, &next, 1);
    text_add_bytes(&expansion->path, &next, 1);
    text_add_bytes(&expansion->typed, &next, 1);
    if (is_unquoted)
        text_add_bytes(&expansion->unquoted, &next, 1);
}

static int add_variable(struct expansion *expansion, const struct draft *draft, const char *name,
                        size_t length, struct error *error)
{
    const char *value = draft_variable(draft, name, length);
    if (!value)
        return fail(error, "the variable %.*s is unset or empty", (int)length, name);
    add_literal(expansion, value);
    text_add(&expansion->typed, "v");
    return 0;
}

static size_t variable_name_length(const char *name)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    return isdigit((unsigned char)name[0]) ? 0 : length;
}

/* The scan is just after a dollar sign. */
static int add_dollar(struct expansion *expansion, const struct draft *draft, struct scan *scan,
                      struct error *error)
{
    bool has_braces = *scan->at == '{';
    const char *name = scan->at + has_braces;
    size_t length = variable_name_length(name);
    if (*scan->at == '(' || (has_braces && (!length || name[length] != '}')))
        return fail(error, "only $NAME and ${NAME} expand; single quotes keep a $ as it is");
    if (starts_with(name, "env:") && !draft_variable(draft, name, length))
        return fail(error, "$env: is PowerShell's; write $NAME, or ~ for the home directory");
    if (!length) {
        add_typed(expansion, '$', false);
        return 0;
    }
    scan->at = name + length + has_braces;
    return add_variable(expansion, draft, name, length, error);
}

static int expand(struct expansion *expansion, const struct draft *draft, struct scan scan,
                  struct error *error)
{
    for (char next; (next = scan_next(&scan)) && expansion->path.length < PATH_MAX;) {
        struct scan ahead = scan;
        bool is_first = expansion->typed.length == 0;
        int result = 0;
        if (next == '~' && is_first && scan.quote != '\'' && strchr("/", scan_next(&ahead)))
            result = add_variable(expansion, draft, "HOME", strlen("HOME"), error);
        else if (next == '$' && scan.quote != '\'' && !expansion->keeps_dollars)
            result = add_dollar(expansion, draft, &scan, error);
        else
            add_typed(expansion, next, !scan.quote && !scan.is_literal);
        if (result < 0)
            return -1;
    }
    if (expansion->path.length >= PATH_MAX)
        return fail(error, "a path may have at most %d bytes", PATH_MAX - 1);
    return 0;
}

/* Returns the ] that closes the set which opens here, or NULL. */
static const char *end_of_set(const char *open)
{
    const char *first = open + 1 + (open[1] == '!' || open[1] == '^');
    if (!*first || *first == '/')
        return NULL;
    const char *end = first + 1 + strcspn(first + 1, "]/");
    return *end == ']' ? end : NULL;
}

/* Finds glob syntax that other programs accept and nsbox does not. */
static const char *doubt_about_glob(const char *typed, bool may_contain_variables)
{
    for (const char *at = typed; *at; at++) {
        if (*at == '[' && !(at = end_of_set(at)))
            return "its [ is not closed; write [[] for the character";
        if (*at == '{' && !(may_contain_variables && at > typed && at[-1] == '$'))
            return "a glob has no {a,b}; list each path, or write [{] for the character";
        if (strchr("@!+?*", *at) && at[1] == '(')
            return "a glob has no (a|b); list each path, or write [(] for the character";
        if (starts_with(at, "**") && ((at > typed && at[-1] != '/') || !strchr("/", at[2])))
            return "** must stand alone between slashes, as in **/*.key";
    }
    return NULL;
}

static const char *doubt_about_unquoted(struct arena *arena, const char *unquoted)
{
    const char *equals = strchr(unquoted, '=');
    if (equals && key_find(arena_copy_part(arena, unquoted, (size_t)(equals - unquoted))))
        return "it looks like a key; give each key a line of its own";
    if (unquoted[0] == '[' && strchr(unquoted, '.') && end_of_set(unquoted) &&
        !end_of_set(unquoted)[1])
        return "it is a glob for one character; a list takes no brackets";
    if (strpbrk(unquoted, BLANKS))
        return "it contains a space; put a comma between two paths, or quotes around one";
    if (strpbrk(unquoted, ";:|#\\\"'`"))
        return "it contains one of ;:|#\\\"'`; put a comma between two paths, or quotes around one";
    if (has_typography(unquoted))
        return "it is not in plain quotes";
    return NULL;
}

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static bool is_denial(const struct item *item)
{
    return item->key->type == VALUE_DENIED_PATHS;
}

/* Returns what follows the last directory that exists. Odd characters before it are no typo. */
static const char *absent_part(struct draft *draft, const char *path)
{
    if (exists(path))
        return "";
    char *directory = arena_copy(&draft->policy->arena, path);
    char *name = directory + 1;
    for (char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        *slash = '\0';
        if (!exists(directory))
            break;
        *slash = '/';
    }
    return path + (name - directory);
}

/* Whether several paths stand where one belongs: in a flag, or in one pair of double quotes. */
static bool looks_like_list(struct draft *draft, const struct item *item, const char *path)
{
    const char *comma = strchr(path, ',');
    if (!comma || !is_denial(item) || (!item->is_flag && item->text[0] != '"'))
        return false;
    char next = comma[1 + strspn(comma + 1, BLANKS)];
    if (next && strchr("~/.*", next))
        return true;
    const char *first = arena_copy_part(&draft->policy->arena, path, (size_t)(comma - path));
    bool is_real = item->is_flag && !strchr(absent_part(draft, absolute_path(draft, path)), ',');
    return !is_real && (*first || !item->is_flag) && exists(absolute_path(draft, first));
}

/* Returns why the path is more likely a typo than the name of something absent, or NULL. */
static const char *doubt_about(struct draft *draft, const struct expansion *expansion,
                               const struct item *item, const char *text)
{
    const char *typed = expansion->typed.bytes;
    const char *doubt = doubt_about_glob(typed, is_denial(item));
    if (!doubt && expansion->unquoted.length)
        doubt = doubt_about_unquoted(&draft->policy->arena, expansion->unquoted.bytes);
    if (doubt)
        return doubt;
    if (looks_like_list(draft, item, expansion->path.bytes))
        return item->is_flag ? "it looks like a list; give one path for each flag"
                             : "it looks like a list; single quotes would make it one path";
    if (typed[0] == '~' && (item->is_flag || text[0] != '\''))
        return "~ expands only alone or before a slash; write out another user's home";
    if (text[0] == '!')
        return "! makes no exception; use the opposite key, or write ./! for the character";
    if (!item->is_flag && !is_printable(typed))
        return "it contains a control character or is not UTF-8; save the file as UTF-8";
    return NULL;
}

static size_t length_without_final_slash(const char *path)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length;
}

static const char *join(struct draft *draft, const char *directory, const char *path)
{
    size_t length = length_without_final_slash(path);
    if (path[0] == '/')
        return arena_copy_part(&draft->policy->arena, path, length);
    return arena_printf(&draft->policy->arena, "%s/%.*s", directory[1] ? directory : "",
                        (int)length, path);
}

const char *absolute_path(struct draft *draft, const char *path)
{
    return join(draft, draft->start_directory, path);
}

static void expansion_free(struct expansion *expansion)
{
    text_free(&expansion->path);
    text_free(&expansion->pattern);
    text_free(&expansion->typed);
    text_free(&expansion->unquoted);
}

static const char *absolute_pattern(struct draft *draft, const char *pattern)
{
    struct expansion directory = {0};
    add_literal(&directory, draft->start_directory);
    const char *absolute = join(draft, directory.pattern.bytes, pattern);
    expansion_free(&directory);
    return absolute;
}

static struct path_rule literal_rule(struct draft *draft, const struct item *item, const char *path)
{
    return (struct path_rule){.path = absolute_path(draft, path),
                              .names_directory = path[strlen(path) - 1] == '/',
                              .origin = item->origin};
}

/* An allow rule that matches nothing exposes nothing, so either kind of quote makes it literal. */
static enum quoting quoting_of(const struct item *item, const char *text)
{
    if (item->is_flag || !strpbrk(text, "'\""))
        return QUOTING_NONE;
    return text[0] == '\'' || !is_denial(item) ? QUOTING_SINGLE : QUOTING_DOUBLE;
}

static int check_spelling(struct draft *draft, const struct item *item, const char *text,
                          const char *path, struct error *error)
{
    struct arena *arena = &draft->policy->arena;
    enum quoting quoting = quoting_of(item, text);
    if (is_plainly_spelt(text) || (quoting == QUOTING_SINGLE && !is_denial(item)))
        return 0;
    const char *value = scan_rest((struct scan){.at = text, .is_literal = item->is_flag}, arena);
    const char *doubt = doubt_about_spelling(arena, value, quoting, is_denial(item));
    if (doubt && doubt_about_spelling(arena, absent_part(draft, path), quoting, is_denial(item)))
        return fail(error, "no such path exists, and %s", doubt);
    return 0;
}

static int read_expanded(struct draft *draft, const struct item *item, const char *text,
                         struct path_rule *rule, struct error *error)
{
    __attribute__((cleanup(expansion_free))) struct expansion expansion = {0};
    struct scan scan = {.at = text, .is_literal = item->is_flag};
    expansion.keeps_dollars = item->is_flag;
    if (expand(&expansion, draft, scan, error) < 0)
        return -1;
    if (!expansion.path.bytes || !expansion.typed.bytes)
        return fail(error, "the path is empty");
    *rule = literal_rule(draft, item, expansion.path.bytes);
    if (item->is_never_glob)
        return 0;
    const char *doubt = doubt_about(draft, &expansion, item, text);
    if (doubt)
        return exists(rule->path) ? 0 : fail(error, "no such path exists, and %s", doubt);
    if (strpbrk(expansion.typed.bytes, "*?["))
        rule->pattern = absolute_pattern(draft, expansion.pattern.bytes);
    return check_spelling(draft, item, text, rule->path, error);
}

/* A flag's path is not expanded if it exists as it stands. */
static bool exists_as_typed(struct draft *draft, const struct item *item, const char *text)
{
    return item->is_flag && !item->is_never_glob && (text[0] == '~' || strpbrk(text, "*?[")) &&
           exists(absolute_path(draft, text));
}

static int read_path(struct draft *draft, const struct item *item, const char *text,
                     struct path_rule *rule, struct error *error)
{
    if (!exists_as_typed(draft, item, text))
        return read_expanded(draft, item, text, rule, error);
    *rule = literal_rule(draft, item, text);
    return 0;
}

int read_one_path(struct draft *draft, const struct item *item, const char *text,
                  struct path_rule *rule, struct error *error)
{
    if (read_path(draft, item, text, rule, error) < 0)
        return -1;
    if (rule->pattern && !exists(rule->path))
        return fail(error, "this takes one path, not a glob");
    rule->pattern = NULL;
    return 0;
}

/* Reads a path in which ~, variables and globs all count, and quotes are ordinary characters. */
static int read_respelled(struct draft *draft, const struct item *item, const char *text,
                          struct path_rule *rule, struct error *error)
{
    __attribute__((cleanup(expansion_free))) struct expansion expansion = {0};
    if (expand(&expansion, draft, (struct scan){.at = text, .is_literal = true}, error) < 0)
        return -1;
    if (!expansion.path.bytes || !expansion.typed.bytes)
        return fail(error, "the path is empty");
    *rule = literal_rule(draft, item, expansion.path.bytes);
    if (strpbrk(expansion.typed.bytes, "*?[") && !doubt_about_glob(expansion.typed.bytes, false))
        rule->pattern = absolute_pattern(draft, expansion.pattern.bytes);
    return 0;
}

/* Adds a further reading of a denying item. An absent tmpfs would hide nothing, and be made. */
static void add_reading(struct draft *draft, const struct item *item, struct path_rule rule)
{
    path_rules *rules = draft_field(draft, item);
    const struct path_rule *last = &rules->items[rules->count - 1];
    if (strcmp(rule.path, last->path) == 0 && (last->pattern || !rule.pattern))
        return;
    if (rules != &draft->policy->files.tmpfs || rule.pattern || exists(rule.path))
        ARRAY_PUSH(rules, rule);
}

/*
 * Denies what the item may have been meant as, besides what it says. This holds even if the literal
 * name exists. Otherwise one run could create ./~/.ssh or a file named *.key, and so disable the
 * rule for the next run.
 */
static int deny_respelled(struct draft *draft, const struct item *item, const char *literal,
                          enum respelling respelling, struct error *error)
{
    struct arena *arena = &draft->policy->arena;
    const char *meant = respell(arena, item_value(draft, item), respelling);
    struct path_rule rule = {.path = ""};
    if (read_respelled(draft, item, meant, &rule, error) == 0) {
        add_reading(draft, item, rule);
        return 0;
    }
    /* A dollar sign is common in real names, such as $RECYCLE.BIN and Outer$Inner.class. */
    bool has_variable = strstr(meant, "${") || (meant[0] == '$' && strchr(meant, '/'));
    if (has_variable && strchr(respell(arena, absent_part(draft, literal), respelling), '$'))
        return fail(error, "no such path exists, and %s; the home directory is ~", error->text);
    return 0;
}

/* With a full-width comma or space in it, an absent name may be a list. Denies each part too. */
static int deny_parts(struct draft *draft, const struct item *item, const char *literal,
                      struct error *error)
{
    struct arena *arena = &draft->policy->arena;
    if (quoting_of(item, item->text) != QUOTING_NONE || !has_wide_separator(item->text) ||
        !has_wide_separator(absent_part(draft, literal)))
        return 0;
    char *rest = respell(arena, item->text, RESPELL_SEPARATORS);
    for (const char *part; (part = strsep(&rest, "\n"));) {
        struct path_rule rule = {.path = ""};
        if (read_respelled(draft, item, part, &rule, error) < 0)
            continue;
        if (exists(rule.path))
            return fail(error, "no such path exists, and " WIDE_LIST);
        add_reading(draft, item, rule);
    }
    return 0;
}

int read_paths(struct draft *draft, const struct item *item, struct error *error)
{
    path_rules *rules = draft_field(draft, item);
    struct path_rule rule = {.path = ""};
    if (read_path(draft, item, item->text, &rule, error) < 0)
        return -1;
    ARRAY_PUSH(rules, rule);
    if (!is_denial(item) || item->is_never_glob || (!item->is_flag && is_plainly_spelt(item->text)))
        return 0;
    if (deny_respelled(draft, item, rule.path, RESPELL_SYNTAX, error) < 0 ||
        deny_respelled(draft, item, rule.path, RESPELL_ALL, error) < 0)
        return -1;
    return deny_parts(draft, item, rule.path, error);
}

int read_unprotect(struct draft *draft, const struct item *item, struct error *error)
{
    struct unprotect_rule rule;
    if (read_path(draft, item, item->text, &rule.path, error) < 0)
        return -1;
    const char *value = item_value(draft, item);
    rule.text = arena_copy_part(&draft->policy->arena, value, length_without_final_slash(value));
    ARRAY_PUSH(&draft->policy->files.unprotect, rule);
    return 0;
}

int read_directory(struct draft *draft, const struct item *item, struct error *error)
{
    return read_one_path(draft, item, item->text, draft_field(draft, item), error);
}

int read_home(struct draft *draft, const struct item *item, struct error *error)
{
    struct home_rule *home = draft_field(draft, item);
    const char *value = item_value(draft, item);
    *home = (struct home_rule){.directory.origin = item->origin};
    if (equals_ignoring_case(value, "host"))
        return 0;
    home->kind = equals_ignoring_case(value, "private") ? HOME_PRIVATE : HOME_LASTING;
    if (home->kind == HOME_PRIVATE)
        return 0;
    /* A misspelt "private" must not become a directory in the project. */
    if (!strpbrk(value, "/.~$"))
        return fail(error, "expected host, private, or a directory such as ./NAME");
    if (read_one_path(draft, item, item->text, &home->directory, error) < 0)
        return -1;
    home->directory.names_directory = false; /* The resolver creates it, with mode 0700. */
    return 0;
}
