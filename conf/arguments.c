/* The command line: options, keys given as flags, and the command. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "conf/internal.h"

struct policy_file {
    const char *name;
    bool is_json;
};

struct argument_parser {
    struct invocation *invocation;
    char **next, **end;
    const char *action_flag; /* The option that chose the action, or NULL. */
    ARRAY(struct policy_file) files;
    ARRAY(struct item) flags; /* These apply after the files. */
    struct error *error;
};

static const char *keep(const struct argument_parser *parser, const char *string)
{
    return arena_copy(&parser->invocation->policy.arena, string);
}

/* A word that looks like an option is not taken: it means that a shell variable was empty. */
static char *take_value(struct argument_parser *parser, const char *flag, char *attached)
{
    if (attached)
        return attached;
    if (parser->next < parser->end && !starts_with(*parser->next, "--"))
        return *parser->next++;
    fail(parser->error, "%s needs a value", flag);
    return NULL;
}

/* In `--ask true`, with nothing after it, `true` is the command. */
static const char *take_yes_no(struct argument_parser *parser, const char *attached)
{
    bool is_yes;
    if (attached)
        return attached;
    if (parser->end - parser->next > 1 && parse_yes_no(*parser->next, &is_yes))
        return *parser->next++;
    return "yes";
}

static void wipe_credentials(char *url)
{
    char *scheme_end = strstr(url, "://");
    char *end = strrchr(url, '@');
    char *start = scheme_end && end && scheme_end < end ? scheme_end + strlen("://") : url;
    if (end)
        memset(start, 'x', (size_t)(end - start));
}

static int take_key(struct argument_parser *parser, const struct key *key, char *attached)
{
    struct item item = {
        .key = key, .origin = keep(parser, flag_of(key->usage.name).text), .is_flag = true};
    if (key->type == VALUE_YES_NO) {
        item.text = keep(parser, take_yes_no(parser, attached));
    } else {
        char *value = take_value(parser, item.origin, attached);
        if (!value)
            return -1;
        item.text = keep(parser, value);
        if (key->type == VALUE_PROXY)
            wipe_credentials(value);
    }
    ARRAY_PUSH(&parser->flags, item);
    return 0;
}

static int choose_action(struct argument_parser *parser, enum action action, const char *flag)
{
    if (parser->action_flag && parser->invocation->action != action)
        return fail(parser->error, "%s and %s cannot be used together", parser->action_flag, flag);
    parser->invocation->action = action;
    parser->action_flag = flag;
    return 0;
}

static int set_descriptor(int *fd, const char *flag, const char *value, struct error *error)
{
    unsigned long long number;
    if (!parse_number(value, strlen(value), INT_MAX, &number) || number <= STDERR_FILENO)
        return fail(error, "%s takes a descriptor from 3 up, since the command uses 0, 1 and 2",
                    flag);
    *fd = (int)number;
    return 0;
}

static int apply_option(struct argument_parser *parser, enum option option, const char *flag,
                        const char *value)
{
    struct invocation *invocation = parser->invocation;
    switch (option) {
    case OPTION_CONF:
    case OPTION_SETTINGS:
        ARRAY_PUSH(&parser->files, (struct policy_file){value, option == OPTION_SETTINGS});
        return 0;
    case OPTION_INIT:
        return choose_action(parser, ACTION_INIT, flag);
    case OPTION_PLAN:
        return choose_action(parser, ACTION_PLAN, flag);
    case OPTION_EXPLAIN:
    case OPTION_EXPLAIN_HOST:
        ARRAY_PUSH(&invocation->questions, (struct question){option == OPTION_EXPLAIN_HOST, value});
        return choose_action(parser, ACTION_EXPLAIN, flag);
    case OPTION_DOCTOR:
        return choose_action(parser, ACTION_DOCTOR, flag);
    case OPTION_VIOLATIONS:
        invocation->reports.violations = true;
        return 0;
    case OPTION_SUGGEST:
        invocation->reports.suggest = true;
        return 0;
    case OPTION_EVENTS_FD:
        return set_descriptor(&invocation->reports.events_fd, flag, value, parser->error);
    case OPTION_CONTROL_FD:
        return set_descriptor(&invocation->reports.control_fd, flag, value, parser->error);
    case OPTION_HELP:
    case OPTION_VERSION:
        invocation->action = option == OPTION_HELP ? ACTION_HELP : ACTION_VERSION;
        return 0;
    default:
        return fail(parser->error, "%s must be the first argument", flag);
    }
}

static int take_option(struct argument_parser *parser, enum option option, char *attached)
{
    const char *flag = keep(parser, flag_of(command_options[option].name).text);
    if (!command_options[option].value)
        return attached ? fail(parser->error, "%s takes no value", flag)
                        : apply_option(parser, option, flag, "");
    const char *value = take_value(parser, flag, attached);
    if (!value)
        return -1;
    if (!*value)
        return fail(parser->error, "%s needs a value, and this one is empty", flag);
    return apply_option(parser, option, flag, keep(parser, value));
}

static int take_shell_text(struct argument_parser *parser)
{
    string_array *command = &parser->invocation->command;
    if (parser->next == parser->end || command->count)
        return fail(parser->error, "-c takes one shell text, in quotes");
    ARRAY_PUSH(command, "/bin/sh");
    ARRAY_PUSH(command, "-c");
    ARRAY_PUSH(command, keep(parser, *parser->next++));
    return 0;
}

static int take_word(struct argument_parser *parser, char *word)
{
    if (strcmp(word, "-c") == 0)
        return take_shell_text(parser);
    if (strcmp(word, "-h") == 0)
        return take_option(parser, OPTION_HELP, NULL);
    size_t length = strcspn(word, "=");
    char *attached = word[length] ? word + length + 1 : NULL;
    char *name = arena_copy_part(&parser->invocation->policy.arena, word, length);
    const struct key *key = key_find(name);
    enum option option = option_find(name);
    if (key && starts_with(name, "--"))
        return take_key(parser, key, attached);
    if (option != OPTION_COUNT && starts_with(name, "--"))
        return take_option(parser, option, attached);
    name[strcspn(name, ":")] = '\0'; /* A password could follow. */
    return fail(parser->error, "unknown option %.*s; did you mean %s? See nsbox --help",
                MAX_NAME_LENGTH, name, flag_of(key_nearest(name, true)).text);
}

static bool only_prints_text(const struct invocation *invocation)
{
    return invocation->action == ACTION_HELP || invocation->action == ACTION_VERSION;
}

static int take_command(struct argument_parser *parser)
{
    string_array *command = &parser->invocation->command;
    if (parser->invocation->action == ACTION_INIT &&
        (command->count || parser->next < parser->end || parser->files.count ||
         parser->flags.count))
        return fail(parser->error, "--init takes no other argument; use nsbox --init > FILE");
    if (command->count && parser->next < parser->end)
        return fail(parser->error, "-c takes one shell text, in quotes, and no other command");
    while (parser->next < parser->end)
        ARRAY_PUSH(command, keep(parser, *parser->next++));
    if (command->count)
        ARRAY_PUSH(command, NULL);
    else if (parser->invocation->action == ACTION_RUN)
        return fail(parser->error, "no command to run; see nsbox --help");
    return 0;
}

static int take_words(struct argument_parser *parser)
{
    while (parser->next < parser->end && (*parser->next)[0] == '-' && (*parser->next)[1]) {
        char *word = *parser->next++;
        if (strcmp(word, "--") == 0)
            break;
        if (take_word(parser, word) < 0)
            return -1;
        if (only_prints_text(parser->invocation))
            return 0;
    }
    return take_command(parser);
}

static int apply_flag(struct draft *draft, const struct item *item, struct error *error)
{
    if (draft_add(draft, item, error) == 0)
        return 0;
    if (item->key->type == VALUE_PROXY || may_hold_password(item->text) || !*item->text)
        return fail_within(error, "%s", item->origin);
    return fail_within(error, "%s %.200s", item->origin, item->text);
}

static int read_policy(struct argument_parser *parser, char *const *environment)
{
    struct invocation *invocation = parser->invocation;
    char directory[PATH_MAX];
    if (!getcwd(directory, sizeof directory))
        return fail_errno(parser->error, "cannot find the working directory");
    invocation->start_directory = keep(parser, directory);
    struct draft draft = {.policy = &invocation->policy,
                          .start_directory = invocation->start_directory,
                          .environment = environment,
                          .command = invocation->command};
    FOR_EACH (file, &parser->files) {
        if (draft_read_file(&draft, file->name, file->is_json, parser->error) < 0)
            return -1;
    }
    FOR_EACH (flag, &parser->flags) {
        if (apply_flag(&draft, flag, parser->error) < 0)
            return -1;
    }
    invocation->reports.ignored = invocation->policy.process.ignore_violations;
    return draft_finish(&draft, invocation, parser->error);
}

int invocation_parse(struct invocation *invocation, int argc, char **argv, char *const *environment,
                     struct error *error)
{
    *invocation = (struct invocation){.reports = {.events_fd = -1, .control_fd = -1}};
    policy_init(&invocation->policy);
    struct argument_parser parser = {
        .invocation = invocation, .next = argv + (argc > 0), .end = argv + argc, .error = error};
    int result = take_words(&parser);
    if (result == 0 && !only_prints_text(invocation))
        result = read_policy(&parser, environment);
    ARRAY_FREE(&parser.files);
    ARRAY_FREE(&parser.flags);
    return result;
}

void invocation_free(struct invocation *invocation)
{
    ARRAY_FREE(&invocation->command);
    ARRAY_FREE(&invocation->questions);
    policy_free(&invocation->policy);
}
